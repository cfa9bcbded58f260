//! CUDA's graphics interop. Mapping and unmapping order a stream against OpenGL, with no wait on the host.

use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice, CUgraphicsResource};

use super::library::{NOT_FOUND, Status};
use super::{Context, Cuda, call, check};
use crate::backend::graphics::{GlMemory, Graphics};
use crate::backend::{Foreign, Memory, Queue};
use crate::error::{Error, Result};

// The bindings lack these two.
type GetDevices = unsafe extern "system" fn(*mut c_uint, *mut CUdevice, c_uint, c_uint) -> Status;
type RegisterBuffer = unsafe extern "system" fn(*mut CUgraphicsResource, c_uint, c_uint) -> Status;

const CU_GL_DEVICE_LIST_ALL: c_uint = 1;

impl Graphics for Cuda {
    fn drives_current_context(&self) -> bool {
        let (mut count, mut devices) = (0, [0; 16]);
        // SAFETY: that is the function's type, and the list's length is given.
        let status = unsafe {
            let list = |list: &GetDevices| list(&mut count, devices.as_mut_ptr(), 16, CU_GL_DEVICE_LIST_ALL);
            sys::culib().get("cuGLGetDevices_v2").as_deref().map_or(NOT_FOUND, list)
        };
        status == 0 && devices.iter().take(count as usize).any(|&device| device == self.device)
    }

    unsafe fn register(&self, buffer: u32) -> Result<Box<dyn GlMemory>> {
        let (name, context, mut raw) = ("cuGraphicsGLRegisterBuffer", self.context()?, null_mut());
        // SAFETY: that is the function's type, the pointer is to a live handle, and the caller vouches for the buffer.
        check(name, unsafe {
            let register = |register: &RegisterBuffer| register(&mut raw, buffer, 0);
            sys::culib().get(name).as_deref().map_or(NOT_FOUND, register)
        })?;
        Ok(Box::new(Resource { context, raw }))
    }
}

struct Resource {
    context: Context,
    raw: CUgraphicsResource,
}

impl GlMemory for Resource {
    fn needs_waits(&self) -> bool {
        false
    }

    fn acquire(&self, queue: &dyn Queue) -> Result<Arc<dyn Memory>> {
        let (mut raw, mut address, mut bytes) = (self.raw, 0, 0);
        // SAFETY: the resource and the stream are live, and so is what each pointer points at.
        let found = unsafe {
            call!(cuGraphicsMapResources(1, &mut raw, queue.native()?[0] as _))?;
            call!(cuGraphicsResourceGetMappedPointer_v2(&mut address, &mut bytes, raw))
        };
        let misaligned = || Error::Driver { call: "mapping an OpenGL buffer", message: "it is not aligned".into() };
        let aligned = found.and_then(|()| address.is_multiple_of(16).then_some(()).ok_or_else(misaligned));
        aligned.inspect_err(|_| _ = self.release(queue))?;
        Ok(Arc::new(Foreign(address as usize)))
    }

    fn release(&self, queue: &dyn Queue) -> Result<()> {
        let mut raw = self.raw;
        // SAFETY: the resource and the stream are live.
        unsafe { call!(cuGraphicsUnmapResources(1, &mut raw, queue.native()?[0] as _)) }
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        // SAFETY: this value owns the registration, and the device is idle.
        self.context.release_when_idle(|| unsafe { call!(cuGraphicsUnregisterResource(self.raw)) });
    }
}
