//! CUDA streams and events.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream_flags};
use smallvec::SmallVec;

use super::library::{NOT_FOUND, Status};
use super::module::CudaFunction;
use super::vendor::{Libraries, Toolkit};
use super::{Context, call, check, status};
use crate::backend::{Arg, Function, Grid, Memory, Queue, Signal, Vendor, own};
use crate::error::{Error, Result};

/// A stream. The runtime reuses its queues, so none is ever destroyed.
pub(super) struct CudaQueue {
    context: Context,
    raw: usize,
    libraries: Libraries,
}

impl CudaQueue {
    pub fn new(context: Context, toolkit: Arc<Toolkit>) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { context, raw: raw as usize, libraries: Libraries::new(context, raw as usize, toolkit) })
    }

    fn bound(&self) -> Result<sys::CUstream> {
        self.context.bind().map(|()| self.raw as _)
    }

    fn event(&self, flags: CUevent_flags) -> Result<Box<dyn Signal>> {
        let (stream, mut raw) = (self.bound()?, null_mut());
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(cuEventCreate(&mut raw, flags as u32)) }?;
        let event = CudaEvent { context: self.context, raw: raw as usize };
        // SAFETY: the event and the stream are live.
        unsafe { call!(cuEventRecord(raw, stream)) }?;
        Ok(Box::new(event))
    }
}

impl Queue for CudaQueue {
    unsafe fn upload(&self, to: &Arc<dyn Memory>, offset: usize, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { call!(cuMemcpyHtoDAsync_v2((to.raw() + offset) as _, from.cast(), bytes, self.bound()?)) }
    }

    unsafe fn download(&self, from: &Arc<dyn Memory>, offset: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), (from.raw() + offset) as _, bytes, self.bound()?)) }
    }

    unsafe fn launch(&self, function: &Arc<dyn Function>, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let mut addresses: SmallVec<[usize; 16]> = SmallVec::new();
        args.iter().for_each(|arg| addresses.push(arg.raw()));
        let mut pointers: SmallVec<[*mut c_void; 16]> = SmallVec::new();
        for (arg, address) in std::iter::zip(args, &addresses) {
            pointers.push(if let Arg::Bytes(bytes) = arg { bytes.as_ptr() as _ } else { &raw const *address as _ });
        }
        if let Some(groups) = grid.groups.into_iter().find(|&groups| i32::try_from(groups).is_err()) {
            let reason = format!("it needs {groups} groups, and CUDA allows {}", i32::MAX);
            return Err(Error::Launch { kernel: function.profile().name.clone(), reason });
        }
        let (kernel, stream) = (own::<CudaFunction>(&**function).raw as _, self.bound()?);
        let ([gx, gy, gz], [x, y, z]) = (grid.groups.map(|n| n as u32), grid.items.map(|n| n as u32));
        let (shared, pointers) = (grid.local_bytes as u32, pointers.as_mut_ptr());
        // SAFETY: the driver copies the arguments before it returns, and the caller vouches for the kernel.
        unsafe { call!(cuLaunchKernel(kernel, gx, gy, gz, x, y, z, shared, stream, pointers, null_mut())) }
    }

    fn record(&self) -> Result<Box<dyn Signal>> {
        self.event(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn record_time(&self) -> Result<Box<dyn Signal>> {
        self.event(CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.bound()?)) }
    }

    fn native(&self) -> Result<[usize; 2]> {
        self.bound().map(|_| [self.raw, self.context.0])
    }

    fn vendor(&self) -> Option<&dyn Vendor> {
        Some(&self.libraries)
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<()> {
        // SAFETY: the event and the stream are live.
        unsafe { call!(cuStreamWaitEvent(self.bound()?, own::<CudaEvent>(signal).raw as _, 0)) }
    }
}

struct CudaEvent {
    context: Context,
    raw: usize,
}

impl Signal for CudaEvent {
    fn wait(&self) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the event is live.
        unsafe { call!(cuEventSynchronize(self.raw as _)) }
    }

    fn has_fired(&self) -> Result<bool> {
        self.context.bind()?;
        // SAFETY: the event is live.
        match unsafe { status!(cuEventQuery(self.raw as _)) } {
            status if status == CUresult::CUDA_ERROR_NOT_READY as Status => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    fn time_since(&self, earlier: &dyn Signal) -> Result<Duration> {
        self.context.bind()?;
        // The bindings offer only a variant that came with CUDA 12.8.
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> Status;
        let (name, mut milliseconds) = ("cuEventElapsedTime", 0.0);
        // SAFETY: that is the function's type, both events are live, and the pointer is to a live number.
        check(name, unsafe {
            let call = |elapsed: &Elapsed| elapsed(&mut milliseconds, own::<Self>(earlier).raw as _, self.raw as _);
            sys::culib().get(name).as_deref().map_or(NOT_FOUND, call)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: this value owns the event. The driver keeps one that has not fired until it does.
        let destroyed = self.context.bind().and_then(|()| unsafe { call!(cuEventDestroy_v2(self.raw as _)) });
        destroyed.unwrap_or_else(|error| tracing::warn!(%error, "cannot release a CUDA event"));
    }
}
