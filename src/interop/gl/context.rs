//! The user's context, and bindings that are put back as they were.

use std::ffi::{c_char, c_void};
use std::num::NonZeroU32;
use std::rc::Rc;

use glow::HasContext;

use crate::backend::graphics::GlContext;
use crate::error::{Error, Result};

pub(super) struct Context {
    functions: glow::Context,
    pub native: Option<GlContext>,
    pub renderer: String,
}

impl Context {
    /// # Safety
    /// As for [`Gl::current`](super::Gl::current).
    pub unsafe fn current(mut get_proc_address: impl FnMut(&str) -> *const c_void) -> Result<Self> {
        type GetString = Option<unsafe extern "system" fn(u32) -> *const c_char>;
        let refusal = |reason: String| Err(Error::argument("adopt an OpenGL context", reason));
        // SAFETY: the caller vouches for the functions, and this one gives null without a context. `glow` would panic.
        unsafe {
            let get_string = std::mem::transmute::<*const c_void, GetString>(get_proc_address("glGetString"));
            if get_string.is_none_or(|get_string| get_string(glow::VERSION).is_null()) {
                return refusal("this thread has no current one".into());
            }
            let functions = glow::Context::from_loader_function(get_proc_address);
            let version = functions.version();
            if version.is_embedded || (version.major, version.minor) < (3, 1) {
                let found = functions.get_parameter_string(glow::VERSION);
                return refusal(format!("it must be of desktop OpenGL 3.1 or later, and is `{found}`"));
            }
            Ok(Self {
                renderer: functions.get_parameter_string(glow::RENDERER),
                functions,
                native: GlContext::current(),
            })
        }
    }

    pub fn check_current(&self) -> Result<&glow::Context> {
        let handle = |context: Option<GlContext>| context.map(|context| context.handle);
        if handle(GlContext::current()) != handle(self.native) {
            return Err(Error::argument("use OpenGL", "the context that was adopted is not the current one"));
        }
        Ok(&self.functions)
    }

    /// The same, once what shaders have stored is visible to every later command.
    pub fn settled(&self) -> Result<&glow::Context> {
        let gl = self.check_current()?;
        if (gl.version().major, gl.version().minor) >= (4, 2) {
            // SAFETY: the context is current, and has the function.
            unsafe { gl.memory_barrier(glow::ALL_BARRIER_BITS) };
        }
        Ok(gl)
    }
}

/// A place where an object can be bound, and the parameter that tells what is.
#[derive(Clone, Copy)]
pub(super) struct Target(pub u32, u32);

pub(super) const COPY_READ: Target = Target(glow::COPY_READ_BUFFER, glow::COPY_READ_BUFFER_BINDING);
pub(super) const COPY_WRITE: Target = Target(glow::COPY_WRITE_BUFFER, glow::COPY_WRITE_BUFFER_BINDING);
pub(super) const PACK: Target = Target(glow::PIXEL_PACK_BUFFER, glow::PIXEL_PACK_BUFFER_BINDING);
pub(super) const UNPACK: Target = Target(glow::PIXEL_UNPACK_BUFFER, glow::PIXEL_UNPACK_BUFFER_BINDING);
pub(super) const TEXTURE: Target = Target(glow::TEXTURE_2D, glow::TEXTURE_BINDING_2D);

/// Binds what was bound before when it is dropped.
pub(super) struct Binding<'a> {
    gl: &'a glow::Context,
    target: Target,
    before: u32,
}

impl<'a> Binding<'a> {
    /// `gl` must come from [`Context::check_current`].
    pub fn new(gl: &'a glow::Context, target: Target, name: u32) -> Self {
        let mut binding = Self { gl, target, before: 0 };
        binding.before = binding.bound();
        binding.bind(name);
        binding
    }

    pub fn bound(&self) -> u32 {
        // SAFETY: the context is current, and the parameter is one number.
        unsafe { self.gl.get_parameter_i32(self.target.1) as u32 }
    }

    fn bind(&self, name: u32) {
        // SAFETY: the context is current, and OpenGL checks the name.
        unsafe {
            match self.target.0 {
                glow::TEXTURE_2D => {
                    self.gl.bind_texture(glow::TEXTURE_2D, NonZeroU32::new(name).map(glow::NativeTexture))
                }
                target => self.gl.bind_buffer(target, NonZeroU32::new(name).map(glow::NativeBuffer)),
            }
        }
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        self.bind(self.before);
    }
}

/// A buffer of our own, which is deleted with this value.
pub(super) struct OwnBuffer {
    context: Rc<Context>,
    pub name: u32,
}

impl OwnBuffer {
    pub fn new(context: &Rc<Context>, bytes: usize) -> Result<Self> {
        let gl = context.check_current()?;
        // SAFETY: the context is current, and no pointer is passed.
        unsafe {
            let name = gl.create_buffer().map_err(|message| Error::Driver { call: "glGenBuffers", message })?.0.get();
            let (own, _bound) = (Self { context: context.clone(), name }, Binding::new(gl, COPY_WRITE, name));
            gl.buffer_data_size(COPY_WRITE.0, bytes as i32, glow::STREAM_COPY);
            let has_room = gl.get_buffer_parameter_i32(COPY_WRITE.0, glow::BUFFER_SIZE) as usize == bytes;
            has_room.then_some(own).ok_or_else(|| Error::out_of_memory(&context.renderer, bytes))
        }
    }
}

impl Drop for OwnBuffer {
    fn drop(&mut self) {
        if let (Ok(gl), Some(name)) = (self.context.check_current(), NonZeroU32::new(self.name)) {
            // SAFETY: the context is current, and this value owns the buffer.
            unsafe { gl.delete_buffer(glow::NativeBuffer(name)) };
        }
    }
}
