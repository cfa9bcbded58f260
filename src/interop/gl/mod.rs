//! Computes straight into the buffers and textures that OpenGL draws. It needs the feature `gl`.
//!
//! ```no_run
//! # use offload_array::gl::Gl;
//! # fn frame(get_proc_address: fn(&str) -> *const std::ffi::c_void, vbo: u32) -> offload_array::Result<()> {
//! // SAFETY: the window's context is current, and outlives `gl` and `points`.
//! let gl = unsafe { Gl::current(get_proc_address)? };
//! let stream = gl.best_device()?.new_stream()?;
//! // SAFETY: nothing deletes, resizes or maps the buffer while `points` lives.
//! let mut points = unsafe { gl.buffer::<f32>(&stream, vbo, [1024, 2])? };
//! let moved = points.read()? + &[0.0, -0.01];
//! points.write(moved)?; // the next draw call sees it
//! # Ok(())
//! # }
//! ```
//!
//! OpenGL's memory never becomes an [`OffloadArray`](crate::OffloadArray), since a clone could outlive the device's
//! turn with it. Each call takes that turn and gives it back, whether it succeeds, fails or panics. It sees all earlier
//! OpenGL commands of the context, and later ones see it. It leaves the context's bindings as it found them.

mod buffer;
mod context;
mod sharing;
mod texture;

use std::cell::RefCell;
use std::ffi::c_void;
use std::fmt;
use std::rc::Rc;

pub use buffer::Buffer;
use context::Context;
pub use texture::Texture;

use crate::backend::graphics::Graphics;
use crate::error::Result;
use crate::handle::Engine;
use crate::settings;
use crate::stream::Device;

/// An OpenGL context, and the devices that can share its memory. It stays on its thread.
pub struct Gl {
    context: Rc<Context>,
    /// Each device that has been asked to open anew for this context, and what came of that.
    reopened: RefCell<Vec<(Device, Option<Device>)>>,
}

/// `None` if the back end never shares, or if `OFFLOAD_GL_SHARING=0`.
fn graphics(device: &Device) -> Option<&'static dyn Graphics> {
    device.engine.runtime.driver.graphics().filter(|_| settings::is_on("OFFLOAD_GL_SHARING"))
}

impl Gl {
    /// Adopts the calling thread's context, of OpenGL 3.1 or later, whichever library made it.
    ///
    /// # Safety
    /// `get_proc_address` must give that context's function of each name, or null. The context must not be destroyed
    /// while the result, or anything made from it, is used. That includes an OpenCL device that shares with it, and
    /// that device's streams and arrays.
    pub unsafe fn current(get_proc_address: impl FnMut(&str) -> *const c_void) -> Result<Self> {
        // SAFETY: the caller vouches for the functions.
        let context = Rc::new(unsafe { Context::current(get_proc_address) }?);
        Ok(Self { context, reopened: RefCell::default() })
    }

    /// The first of: the device that `OFFLOAD_DEVICE` names; the CUDA GPU that draws this context; an OpenCL device
    /// that can share with it, GPUs first; [`Device::best`].
    pub fn best_device(&self) -> Result<Device> {
        self.context.check_current()?;
        if settings::device().is_some() {
            return Device::best().map(|device| self.fitted(device));
        }
        let mut devices = Device::all();
        devices.retain(|device| device.engine.runtime.specs.can_compile);
        devices.sort_by_key(|device| !device.is_gpu());
        let sharing = devices.into_iter().map(|device| self.fitted(device)).find(|own| self.sharer(own).is_some());
        sharing.map_or_else(Device::best, Ok)
    }

    /// As [`Device::open`], but so that the device shares with this context if it can.
    ///
    /// An OpenCL device that does is a device of its own: its arrays do not mix with those of [`Device::open`]'s.
    pub fn open(&self, name: &str) -> Result<Device> {
        self.context.check_current()?;
        Device::open(name).map(|device| self.fitted(device))
    }

    /// The device as it has been opened anew for this context, or else itself.
    fn fitted(&self, device: Device) -> Device {
        let mut reopened = self.reopened.borrow_mut();
        let place = reopened.iter().position(|(own, _)| *own == device).unwrap_or_else(|| {
            let driver = graphics(&device).zip(self.context.native).and_then(|(own, native)| own.reopened_for(native));
            reopened.push((device.clone(), driver.map(|driver| Device { engine: Engine::leak(driver) })));
            reopened.len() - 1
        });
        reopened[place].1.clone().unwrap_or(device)
    }

    /// The device's back end, if that can use this context's buffers.
    fn sharer(&self, device: &Device) -> Option<&'static dyn Graphics> {
        let is_reopened = self.reopened.borrow().iter().any(|(_, own)| own.as_ref() == Some(device));
        graphics(device).filter(|graphics| is_reopened || graphics.drives_current_context())
    }
}

impl fmt::Debug for Gl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gl({})", self.context.renderer)
    }
}
