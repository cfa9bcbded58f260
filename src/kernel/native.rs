//! Hands the driver's own handles to another library.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Arguments;
use super::argument::{Binder, Bound, BoundList};
use super::loan::Loans;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::failure::PendingChecks;
use crate::handle::Caller;
use crate::stream::Stream;

/// The driver's handles for a stream and some arrays, inside [`Stream::with_native`].
///
/// | back end | `queue` | `context` | a buffer |
/// |---|---|---|---|
/// | CUDA | `CUstream` | the primary `CUcontext`, which is current | a device pointer |
/// | OpenCL | `cl_command_queue` | `cl_context` | a `cl_mem` |
/// | CPU | null | null | a host pointer |
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NativeHandles<'a> {
    /// The stream.
    pub queue: *mut c_void,
    /// The device's context.
    pub context: *mut c_void,
    /// One for each argument. That of an empty array is null.
    pub buffers: &'a [*mut c_void],
}

impl Stream {
    /// Calls `work` with the native handles of this stream and of a tuple of arrays, for a library such as cuBLAS or
    /// CLBlast. The arrays are lent as to [`invoke`](Self::invoke): dense, in C order, and unshared if `&mut`.
    ///
    /// What `work` puts on the native queue runs after all that the arrays depend on, and before any later use of
    /// them, on any stream. The CPU device waits first, so there `work` uses the memory directly.
    ///
    /// # Errors
    /// [`Error::Argument`] for an argument that has no memory, an array of another device, and the failure of any
    /// array.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::cpu().new_stream()?;
    /// let mut x = stream.ones::<f32>(3)? * 2.0;
    /// // SAFETY: on the CPU device the buffer is a host pointer to three elements.
    /// unsafe { stream.with_native((&mut x,), |native| *native.buffers[0].cast::<f32>() += 5.0)? };
    /// assert_eq!(x.to_vec()?, [7.0, 2.0, 2.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Safety
    /// `work` must stay inside the arrays' elements, write only those that are borrowed with `&mut`, reach device
    /// memory only through the given queue, release no handle, and keep no buffer for later.
    #[track_caller]
    pub unsafe fn with_native<R>(
        &self,
        arrays: impl Arguments,
        work: impl FnOnce(NativeHandles<'_>) -> R,
    ) -> Result<R> {
        Caller::check_outside_bodies("lends memory to the host's code")?;
        let (runtime, timeline) = (&self.state.engine().runtime, self.state.timeline());
        let (mut binder, mut bound) = (Binder::copying(&self.state), BoundList::new());
        arrays.bind_all(&mut binder, &mut bound)?;
        for (number, argument) in (1..).zip(&bound) {
            if let Bound::Scalar(_) | Bound::Local(_) = argument {
                return Err(Error::argument("lend memory", format!("argument {number} is {argument}, which has none")));
            }
            argument.handle().map_or(Ok(()), |handle| handle.check_untracked("lends"))?;
            argument.handle().map_or(Ok(()), |handle| self.state.check_device("lend memory", handle.stream()))?;
        }
        runtime.check_can_wait()?;
        let loans = Loans::take(&mut bound)?;
        Loans::checks(&bound).wait()?;
        let (buffers, mut outcome): (Vec<_>, _) =
            (loans.for_driver(&bound).map(|arg| arg.raw() as *mut c_void).collect(), None);
        timeline.enqueue(loans.uses(), |queue| {
            if runtime.specs.backend == Backend::Cpu {
                queue.finish()?;
            }
            let [queue, context] = queue.native()?.map(|handle| handle as *mut c_void);
            // What was queued before a panic must still be ordered.
            outcome =
                Some(catch_unwind(AssertUnwindSafe(|| work(NativeHandles { queue, context, buffers: &buffers }))));
            Ok(())
        })?;
        runtime.submit(timeline);
        let returned = loans.give_back(&mut bound, &PendingChecks::default(), false);
        let result = outcome.expect("the work has been called").unwrap_or_else(|panic| resume_unwind(panic));
        returned.map(|()| result)
    }
}
