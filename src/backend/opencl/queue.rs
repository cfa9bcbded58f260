//! OpenCL command queues and events.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cl3::{command_queue, error_codes, event, kernel};

use super::context::Context;
use super::program::ClFunction;
use super::{Object, failure};
use crate::backend::{Arg, Function, Grid, Memory, Queue, Signal, own};
use crate::error::Result;

pub(super) struct ClQueue {
    pub queue: Object,
    pub context: Arc<Context>,
    pub has_clock: bool,
}

impl ClQueue {
    fn marker(&self) -> Result<Marker> {
        // SAFETY: the wait list is empty.
        let marker = unsafe { command_queue::enqueue_marker_with_wait_list(self.queue.raw, 0, null()) };
        let marker = self.context.watch(marker.map(event).map_err(failure("clEnqueueMarkerWithWaitList")))?;
        Ok(Marker { marker, context: self.context.clone(), host_time: None })
    }

    fn note_copy(&self, call: &'static str, result: Result<*mut c_void, i32>) -> Result<()> {
        result
            .map(|raw| self.context.note_copy(&self.queue, event(raw)))
            .map_err(|code| self.context.failure(call, code))
    }
}

/// Takes over the event that every queued command returns.
pub(super) fn event(raw: *mut c_void) -> Object {
    Object { raw, release: event::release_event }
}

pub(super) fn queued(call: &'static str, result: Result<*mut c_void, i32>) -> Result<()> {
    result.map(|raw| drop(event(raw))).map_err(failure(call))
}

impl Queue for ClQueue {
    unsafe fn upload(&self, to: &Arc<dyn Memory>, offset: usize, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.note_copy("clEnqueueWriteBuffer", unsafe {
            command_queue::enqueue_write_buffer(self.queue.raw, to.raw() as _, 0, offset, bytes, from.cast(), 0, null())
        })
    }

    unsafe fn download(&self, from: &Arc<dyn Memory>, offset: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        self.note_copy("clEnqueueReadBuffer", unsafe {
            command_queue::enqueue_read_buffer(self.queue.raw, from.raw() as _, 0, offset, bytes, to.cast(), 0, null())
        })
    }

    unsafe fn launch(&self, function: &Arc<dyn Function>, grid: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let function = own::<ClFunction>(&**function);
        let kernel = function.kernel.lock();
        // A merged kernel seldom uses all its buffers, and each argument that is set costs a fiftieth of a launch.
        let (were_null, mut nulls) = (function.nulls.swap(0, Relaxed), 0);
        for (index, arg) in args.iter().enumerate() {
            let bit = if matches!(arg, Arg::Null) { 1_u64.unbounded_shl(index as u32) } else { 0 };
            nulls |= bit;
            if were_null & bit != 0 {
                continue;
            }
            let handle = arg.raw();
            let (size, value) = match arg {
                Arg::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Arg::Local(bytes) => (*bytes, null()),
                Arg::Buffer(_) | Arg::Null => (size_of_val(&handle), (&raw const handle).cast()),
            };
            // SAFETY: the kernel is locked, and the driver copies the value before it returns.
            unsafe { kernel::set_kernel_arg(kernel.raw, index as u32, size, value) }
                .map_err(failure("clSetKernelArg"))?;
        }
        function.nulls.store(nulls, Relaxed);
        let global: [usize; 3] = std::array::from_fn(|axis| grid.groups[axis] * grid.items[axis]);
        let compiles = function.compiles_for(grid.items, global);
        let (rank, global, local) = (grid.rank as u32, global.as_ptr(), grid.items.as_ptr());
        // The bindings' own function always asks for an event, which costs as much as the launch.
        let enqueue = |driver: &cl3::OpenClRuntime| {
            driver.clEnqueueNDRangeKernel(
                self.queue.raw,
                kernel.raw,
                rank,
                null(),
                global,
                local,
                0,
                null(),
                null_mut(),
            )
        };
        match cl3::load_library().as_ref().ok().and_then(enqueue).unwrap_or(error_codes::CL_INVALID_OPERATION) {
            error_codes::CL_SUCCESS if compiles => self.finish(),
            error_codes::CL_SUCCESS => Ok(()),
            code => Err(self.context.failure("clEnqueueNDRangeKernel", code)),
        }
    }

    fn native(&self) -> Result<[usize; 2]> {
        Ok([self.queue.raw as usize, self.context.object.raw as usize])
    }

    fn record(&self) -> Result<Box<dyn Signal>> {
        let marker = self.marker()?;
        self.submit()?;
        Ok(Box::new(marker))
    }

    fn record_time(&self) -> Result<Box<dyn Signal>> {
        if self.has_clock {
            return self.record();
        }
        let (marker, time) = (self.marker()?, Arc::new(OnceLock::new()));
        let shared = Arc::into_raw(time.clone()).cast_mut().cast();
        event::set_event_callback(marker.marker.raw, event::CL_COMPLETE, note_time, shared)
            .map_err(failure("clSetEventCallback"))?;
        self.submit()?;
        Ok(Box::new(Marker { host_time: Some(time), ..marker }))
    }

    fn finish(&self) -> Result<()> {
        self.record().and_then(|signal| signal.wait()).inspect_err(|_| _ = command_queue::finish(self.queue.raw))
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<()> {
        // SAFETY: the wait list is one live event.
        queued("clEnqueueBarrierWithWaitList", unsafe {
            command_queue::enqueue_barrier_with_wait_list(self.queue.raw, 1, &own::<Marker>(signal).marker.raw)
        })
    }

    fn submit(&self) -> Result<()> {
        self.context.watch(command_queue::flush(self.queue.raw).map_err(failure("clFlush")))
    }
}

struct Marker {
    marker: Object,
    context: Arc<Context>,
    /// When it fired, where the driver has no clock.
    host_time: Option<Arc<OnceLock<Instant>>>,
}

extern "C" fn note_time(_: *mut c_void, _: i32, time: *mut c_void) {
    // SAFETY: `record_time` has given this callback one reference, and the driver calls it once.
    unsafe { Arc::from_raw(time.cast::<OnceLock<Instant>>()) }.get_or_init(Instant::now);
}

impl Signal for Marker {
    fn wait(&self) -> Result<()> {
        self.context.wait(&self.marker)?;
        self.context.check_copies()
    }

    fn has_fired(&self) -> Result<bool> {
        Ok(self.context.has_ended(&self.marker)? && self.context.check_copies().map(|()| true)?)
    }

    fn time_since(&self, earlier: &dyn Signal) -> Result<Duration> {
        if let (Some(later), Some(earlier)) = (&self.host_time, &own::<Self>(earlier).host_time) {
            return Ok(later.wait().duration_since(*earlier.wait()));
        }
        let end = |signal: &Self| event::get_event_profiling_info(signal.marker.raw, event::CL_PROFILING_COMMAND_END);
        let end = |signal| end(signal).map(|time| time.to_ulong()).map_err(failure("clGetEventProfilingInfo"));
        Ok(duration(end(self)?.saturating_sub(end(own(earlier))?)))
    }
}

/// The time that so many ticks of an event's clock take. They are nanoseconds, except in Apple's driver.
#[cfg(not(target_os = "macos"))]
fn duration(ticks: u64) -> Duration {
    Duration::from_nanos(ticks)
}

/// Apple's driver counts in the system's ticks, which take 125 / 3 ns on its own processors.
#[cfg(target_os = "macos")]
fn duration(ticks: u64) -> Duration {
    unsafe extern "C" {
        safe fn mach_timebase_info(fraction: &mut [u32; 2]) -> i32;
    }
    let mut fraction = [1; 2];
    mach_timebase_info(&mut fraction);
    Duration::from_nanos(ticks) * fraction[0] / fraction[1]
}
