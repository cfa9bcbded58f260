//! Sharing buffers with OpenGL. Some drivers abort in these calls, so none is made without the extension.

use std::ptr::null;
use std::sync::{Arc, OnceLock};

use cl3::{gl, memory};

use super::queue::queued;
use super::{Object, OpenCl, failure};
use crate::backend::graphics::{GlContext, GlMemory, Graphics, WindowSystem};
use crate::backend::{Driver, Memory, Queue, Specs};
use crate::error::Result;

// The names of a context's properties, from `cl_gl.h` and Apple's `cl_gl_ext.h`.
const PLATFORM: isize = 0x1084;
const GL_CONTEXT: isize = 0x2008;
const EGL_DISPLAY: isize = 0x2009;
const GLX_DISPLAY: isize = 0x200a;
const WGL_DEVICE_CONTEXT: isize = 0x200b;
const CGL_SHARE_GROUP: isize = 0x1000_0000;

impl Graphics for OpenCl {
    fn reopened_for(&self, GlContext { system, handle, display }: GlContext) -> Option<Box<dyn Driver>> {
        let extension = if system == WindowSystem::Cgl { "cl_APPLE_gl_sharing" } else { "cl_khr_gl_sharing" };
        self.specs.extensions.iter().find(|own| *own == extension)?;
        let (platform, handle, display) = (self.device.platform().ok()? as isize, handle as isize, display as isize);
        let with = |name| [PLATFORM, platform, GL_CONTEXT, handle, name, display, 0];
        let properties = match system {
            WindowSystem::Egl => with(EGL_DISPLAY),
            WindowSystem::Glx => with(GLX_DISPLAY),
            WindowSystem::Wgl => with(WGL_DEVICE_CONTEXT),
            WindowSystem::Cgl => [CGL_SHARE_GROUP, display, 0, 0, 0, 0, 0],
        };
        let context = self
            .new_context(properties.as_ptr())
            .inspect_err(|error| tracing::debug!(%error, device = %self.specs, "OpenCL refuses the OpenGL context"))
            .ok()?;
        Some(Box::new(Self {
            specs: Specs { name: format!("{}, sharing with OpenGL", self.specs.name), ..self.specs.clone() },
            context: OnceLock::from(context),
            ..*self
        }))
    }

    unsafe fn register(&self, buffer: u32) -> Result<Box<dyn GlMemory>> {
        // SAFETY: the caller vouches that the context shares this buffer.
        let raw = unsafe { gl::create_from_gl_buffer(self.context()?, memory::CL_MEM_READ_WRITE, buffer) };
        let raw = raw.map_err(failure("clCreateFromGLBuffer"))?;
        Ok(Box::new(Arc::new(Object { raw, release: memory::release_mem_object })))
    }
}

impl GlMemory for Arc<Object> {
    fn needs_waits(&self) -> bool {
        true
    }

    fn acquire(&self, queue: &dyn Queue) -> Result<Arc<dyn Memory>> {
        // SAFETY: the list is one live buffer of the queue's context.
        let event = unsafe { gl::enqueue_acquire_gl_objects(queue.native()?[0] as _, 1, &self.raw, 0, null()) };
        queued("clEnqueueAcquireGLObjects", event)?;
        Ok(self.clone())
    }

    fn release(&self, queue: &dyn Queue) -> Result<()> {
        // SAFETY: as in `acquire`.
        let event = unsafe { gl::enqueue_release_gl_objects(queue.native()?[0] as _, 1, &self.raw, 0, null()) };
        queued("clEnqueueReleaseGLObjects", event)
    }
}
