//! A buffer object as elements of one type and shape.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::num::NonZeroU32;
use std::rc::Rc;

use glow::HasContext;

use super::Gl;
use super::context::{Binding, COPY_READ, COPY_WRITE, Context, OwnBuffer};
use super::sharing::Shared;
use crate::array::{IntoShape, Number, OffloadArray, Operand, PinnedBuffer, as_bytes, lengths_and_order};
use crate::error::{Error, Result};
use crate::failure::PendingChecks;
use crate::handle::{Caller, Handle};
use crate::kernel::portable::{self, Buf, BufMut, Fills, Portable};
use crate::kernel::{Argument, Bind, Binder, Bound, Contents, Launch};
use crate::layout::{Shape, check_broadcast, checked_len};
use crate::stream::Stream;

/// An OpenGL buffer, such as one of vertices, as dense elements in C order. Made by [`Gl::buffer`].
///
/// With `&` or `&mut` it is also an argument of [`Stream::invoke`] and [`Stream::run`].
pub struct Buffer<T: Number> {
    context: Rc<Context>,
    name: u32,
    stream: Stream,
    shape: Shape,
    route: Route<T>,
    /// What may yet turn out to have gone wrong in its latest writes.
    checks: PendingChecks,
}

enum Route<T: Number> {
    /// Fused kernels load whole vectors, which may reach past OpenGL's memory. So a portable one copies out of it.
    Shared(Rc<Shared>, Portable<(BufMut<T>, Buf<T>)>),
    /// A buffer with immutable storage may refuse data from the host, so that goes through one of our own.
    Copied { staging: RefCell<PinnedBuffer<T>>, detour: Option<OwnBuffer> },
}

/// The size of a shape that OpenGL is to hold.
pub(super) fn checked_bytes<T: Number>(operation: &'static str, shape: &[usize]) -> Result<usize> {
    match checked_len(operation, shape, T::DTYPE)? * size_of::<T>() {
        bytes @ 1..=0x7fff_ffff => Ok(bytes),
        bytes => Err(Error::shape(operation, shape, format!("it has {bytes} bytes, and must have from 1 to 2³¹ − 1"))),
    }
}

impl Gl {
    /// The buffer object with the name `name`, whose size must be that of `shape`.
    ///
    /// # Safety
    /// While the result lives, the buffer must not be deleted, given new storage, mapped, or passed here again.
    pub unsafe fn buffer<T: Number>(&self, stream: &Stream, name: u32, shape: impl IntoShape) -> Result<Buffer<T>> {
        const OPERATION: &str = "take an OpenGL buffer as";
        let ((shape, order), gl) = (lengths_and_order(shape), self.context.check_current()?);
        let (bytes, device) = (checked_bytes::<T>(OPERATION, &shape)?, stream.device());
        let refusal = |reason: String| {
            Err(Error::argument("take an OpenGL buffer", format!("as shape {:?}, {reason}", &shape[..])))
        };
        device.engine.runtime.check_type(T::DTYPE)?;
        if !order.is_sorted() {
            return refusal("it must be in C order".into());
        }
        // SAFETY: the context is current.
        if !NonZeroU32::new(name).is_some_and(|name| unsafe { gl.is_buffer(glow::NativeBuffer(name)) }) {
            return refusal(format!("{name} is not the name of a buffer that has been bound"));
        }
        let bound = Binding::new(gl, COPY_WRITE, name);
        // SAFETY: the context is current, and each parameter is one number.
        let parameter = |parameter| unsafe { gl.get_buffer_parameter_i32(COPY_WRITE.0, parameter) };
        if parameter(glow::BUFFER_SIZE) as usize != bytes {
            let found = parameter(glow::BUFFER_SIZE);
            return refusal(format!("as {} that has {bytes} bytes, and buffer {name} has {found}", T::DTYPE));
        }
        if parameter(glow::BUFFER_MAPPED) != 0 {
            return refusal(format!("buffer {name} is mapped"));
        }
        let has_storage = (gl.version().major, gl.version().minor) >= (4, 4)
            || gl.supported_extensions().contains("GL_ARB_buffer_storage");
        let refuses_data = has_storage && parameter(glow::BUFFER_STORAGE_FLAGS) as u32 & glow::DYNAMIC_STORAGE_BIT == 0;
        drop(bound);
        // SAFETY: the device can use the context's buffers, and this is one. OpenCL wants OpenGL idle.
        let registered = self.sharer(&device).map(|graphics| unsafe {
            gl.finish();
            graphics.register(name)
        });
        // On a laptop with two GPUs, a driver may claim the context and still refuse its buffers.
        let refused = |error: &Error| tracing::warn!(%error, "an OpenGL buffer is not shared, so it is copied");
        let route = match registered.and_then(|memory| memory.inspect_err(refused).ok()) {
            Some(memory) => {
                let copy = Portable::new("read_gl", |k, (to, from): (BufMut<T>, Buf<T>)| {
                    to.set(k.global_id(0), from.get(k.global_id(0)));
                })?;
                Route::Shared(Shared::new(self.context.clone(), memory), copy)
            }
            None => Route::Copied {
                staging: RefCell::new(device.pinned(bytes / size_of::<T>())?),
                detour: refuses_data.then(|| OwnBuffer::new(&self.context, bytes)).transpose()?,
            },
        };
        let (context, stream) = (self.context.clone(), stream.clone());
        Ok(Buffer { context, name, stream, shape, route, checks: PendingChecks::default() })
    }
}

impl<T: Number> Buffer<T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether the device uses OpenGL's own memory. If not, each use copies the elements through the host, and waits.
    pub fn is_shared(&self) -> bool {
        matches!(self.route, Route::Shared(..))
    }

    /// A copy of the present elements, on the buffer's stream.
    pub fn read(&self) -> Result<OffloadArray<T>> {
        match &self.route {
            Route::Shared(shared, copy) => {
                let mut elements = self.stream.empty(self.shape())?;
                self.stream.run(copy, Launch::global([elements.len()]), (&mut elements, self))?;
                shared.check_released().map(|()| elements)
            }
            Route::Copied { staging, .. } => {
                let gl = self.context.settled()?;
                let (mut staging, _bound) = (staging.borrow_mut(), Binding::new(gl, COPY_READ, self.name));
                // SAFETY: the context is current, and any bytes are a number.
                unsafe {
                    let bytes = std::slice::from_raw_parts_mut(staging.as_mut_ptr().cast(), size_of_val(&**staging));
                    gl.get_buffer_sub_data(COPY_READ.0, 0, bytes);
                }
                self.stream.array(&*staging)?.reshape(self.shape())
            }
        }
    }

    /// Overwrites every element with `source`, broadcast to the buffer's shape.
    ///
    /// If the buffer is shared, deferred work is computed straight into it. After an error the buffer is as it was.
    /// But an index that turns out to be out of range is known too late for that: [`read`](Self::read)'s result and
    /// the stream's next `sync` return it, the first until the next `write`.
    pub fn write(&mut self, source: impl Operand<T>) -> Result<()> {
        self.context.check_current()?;
        let state = &self.stream.state;
        let source = OffloadArray::operand(state, source)?;
        state.check_device("write an OpenGL buffer", source.handle.stream())?;
        check_broadcast("assign", &self.shape, source.shape())?;
        source.handle.check_untracked("hands OpenGL")?;
        let source = source.broadcast(self.shape())?;
        match &mut self.route {
            Route::Shared(shared, _) => {
                source.handle.checks().known()?;
                let turn = shared.take_turn(state)?;
                // SAFETY: the memory has this shape, and the turn outlasts the call.
                unsafe { state.store_into(turn.memory.clone(), &source.handle) }?;
                self.checks.clone_from(source.handle.checks());
                drop(turn);
                shared.check_released()?;
            }
            Route::Copied { staging, detour } => {
                source.copy_to(staging.get_mut())?;
                let gl = self.context.settled()?;
                let (bytes, first) = (as_bytes(staging.get_mut()), detour.as_ref().map(|own| own.name));
                let _bound =
                    [Binding::new(gl, COPY_READ, first.unwrap_or(self.name)), Binding::new(gl, COPY_WRITE, self.name)];
                // SAFETY: the context is current, and both buffers have this size.
                unsafe {
                    gl.buffer_sub_data_u8_slice(COPY_READ.0, 0, bytes);
                    if first.is_some() {
                        gl.copy_buffer_sub_data(COPY_READ.0, COPY_WRITE.0, 0, 0, bytes.len() as i32);
                    }
                }
            }
        }
        Ok(())
    }

    /// The elements for a kernel: the shared memory until the binder is dropped, or else a copy.
    fn lend(&self, binder: &mut Binder<'_>) -> Result<Handle> {
        Caller::check_outside_bodies("borrows a buffer of OpenGL's")?;
        let state = binder.stream().clone();
        state.check_device("launch a kernel", &self.stream.state)?;
        let Route::Shared(shared, _) = &self.route else { return self.read().map(|array| array.handle) };
        let turn = shared.take_turn(&state)?;
        // SAFETY: the memory has this shape, and is aligned. The array is dense and has no clone, so no fused kernel copies
        // it. It is dropped with the arguments, which the binder outlives.
        let mut handle = unsafe { state.borrow(turn.memory.clone(), &self.shape, T::DTYPE) };
        handle.set_checks(&self.checks);
        binder.keep(turn);
        Ok(handle)
    }
}

impl<T: Number> Argument for &Buffer<T> {}
impl<T: Number> portable::Argument<Buf<T>> for &Buffer<T> {}
impl<T: Number> Fills<Buf<T>> for &Buffer<T> {}
impl<T: Number> Bind for &Buffer<T> {
    fn bind<'a>(self, binder: &mut Binder<'_>) -> Result<Bound<'a>>
    where
        Self: 'a,
    {
        Ok(Bound::Shared(Cow::Owned(self.lend(binder)?), Contents::Elements))
    }
}

impl<T: Number> Argument for &mut Buffer<T> {}
impl<T: Number> portable::Argument<BufMut<T>> for &mut Buffer<T> {}
impl<T: Number> Fills<BufMut<T>> for &mut Buffer<T> {}
impl<T: Number> Bind for &mut Buffer<T> {
    fn bind<'a>(self, binder: &mut Binder<'_>) -> Result<Bound<'a>>
    where
        Self: 'a,
    {
        let lent = self.lend(binder)?;
        let take_back = move |written: Handle| match self.route {
            Route::Shared(..) => {
                self.checks.clone_from(written.checks());
                Ok(())
            }
            Route::Copied { .. } => self.write(OffloadArray::<T>::new(written)),
        };
        Ok(Bound::Staged(lent, Box::new(take_back)))
    }
}

impl<T: Number> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OpenGL buffer {} as {}{:?} for {}", self.name, T::DTYPE, self.shape(), self.stream.device())
    }
}
