//! Puts a user's kernel on a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::argument::{Bound, BoundList};
use super::host::{self, HostFunction, Passed};
use super::library::Code;
use super::{Arguments, Kernel, Launch};
use crate::backend::cpu::CpuQueue;
use crate::backend::{Arg, Queue, Slot};
use crate::dtype::DType;
use crate::error::Result;
use crate::fusion::{Doubts, Verdict};
use crate::runtime::Allocation;
use crate::stream::Stream;

/// The memory of each argument that has some, and whether the kernel writes it.
type Loans = SmallVec<[Option<(Arc<Allocation>, bool)>; 8]>;

impl Stream {
    /// Queues a kernel with a tuple of [`Argument`](crate::Argument)s. It waits only if host memory is borrowed
    /// with `&mut`.
    ///
    /// The kernel sees each array dense, in C order, from offset 0. An array that is borrowed with `&mut` is unshared
    /// first, so it aliases no other argument. After an error nothing has run.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let source = Source::new()
    ///     .opencl("kernel void twice(global float *x, uint n) { uint i = get_global_id(0); if (i < n) x[i] *= 2; }")
    ///     .cuda(r#"extern "C" __global__ void twice(float *x, unsigned n) {
    ///                  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    ///                  if (i < n) x[i] *= 2;
    ///              }"#)
    ///     .rust("twice", |args| {
    ///         let (x, _n): (&mut [f32], u32) = args.unpack()?;
    ///         x.iter_mut().for_each(|x| *x *= 2.0);
    ///         Ok(())
    ///     });
    /// let device = Device::best()?;
    /// let (stream, twice) = (device.new_stream()?, device.compile(&source)?.kernel("twice")?);
    /// let mut x = stream.array(&[1.0_f32, 2.0, 3.0])?;
    /// // SAFETY: the kernel touches n = 3 elements of a buffer that holds 3.
    /// unsafe { stream.invoke(&twice, Launch::global([3]), (&mut x, 3_u32))? };
    /// assert_eq!(x.to_vec()?, [2.0, 4.0, 6.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Safety
    /// The arguments must be of the types that the kernel declares. It must stay inside their elements, and write
    /// only those that are borrowed with `&mut`.
    pub unsafe fn invoke(&self, kernel: &Kernel, launch: Launch, arguments: impl Arguments) -> Result<()> {
        self.lane.check_engine("invoke a kernel", kernel.device.engine)?;
        let mut bound = BoundList::new();
        arguments.bind_all(&self.lane, &mut bound)?;
        // SAFETY: the caller vouches for the kernel.
        unsafe { self.invoke_bound(kernel, launch, bound) }
    }

    /// # Safety
    /// As for [`invoke`](Self::invoke).
    unsafe fn invoke_bound(&self, kernel: &Kernel, launch: Launch, mut bound: BoundList<'_>) -> Result<()> {
        let (runtime, timeline) = (&self.lane.engine().runtime, self.lane.timeline());
        let mut handles = bound.iter().filter_map(Bound::handle);
        handles.try_for_each(|handle| self.lane.check_device("invoke a kernel", handle.lane()))?;
        let max_items = match &kernel.code {
            Code::Compiled(function) => check(function.slots(), &bound).map(|()| function.max_items()),
            Code::Host(_) => Ok(usize::MAX),
        };
        let grid = max_items.and_then(|max_items| launch.grid(&runtime.specs, max_items));
        let grid = grid.map_err(|reason| kernel.refusal(reason))?;
        if grid.groups.contains(&0) {
            return Ok(());
        }

        let loans = bound.iter_mut().map(borrow).collect::<Result<Loans>>()?;
        let mut verdict = None;
        timeline.enqueue(loans.iter().flatten().map(|(allocation, writes)| (&**allocation, *writes)), |queue| {
            match &kernel.code {
                Code::Compiled(function) => {
                    let args: SmallVec<[Arg<'_>; 8]> = bound.iter().zip(&loans).map(driver_argument).collect();
                    // SAFETY: the caller vouches for the kernel.
                    unsafe { queue.launch(function, &grid, &args) }
                }
                Code::Host(function) => {
                    verdict = Some(self.queue_on_host(queue, kernel, function, &bound, &loans)?);
                    Ok(())
                }
            }
        })?;
        runtime.counters.launches.fetch_add(1, Relaxed);
        drop(loans);
        runtime.submit(timeline);

        for handle in bound.iter_mut().filter_map(Bound::written) {
            if let Some(verdict) = &verdict {
                *handle = handle.reissued(handle.lane(), Doubts::of(verdict));
            } else if handle.dtype() == DType::Bool {
                *handle = handle.normalised()?;
            }
        }
        let take_back = |bound| if let Bound::Staged(copy, take_back) = bound { take_back(copy) } else { Ok(()) };
        bound.into_iter().map(take_back).fold(Ok(()), Result::and)
    }

    fn queue_on_host(
        &self,
        queue: &dyn Queue,
        kernel: &Kernel,
        function: &HostFunction,
        bound: &[Bound<'_>],
        loans: &Loans,
    ) -> Result<Verdict> {
        let mut doubts = Doubts::default();
        bound.iter().filter_map(Bound::handle).for_each(|handle| doubts.add(handle.doubts()));
        let passed: Vec<Passed> = bound.iter().zip(loans).map(host_argument).collect();
        let (name, function, lane, verdict) =
            (kernel.name.clone(), function.clone(), self.lane.clone(), Verdict::default());
        let decided = verdict.clone();
        CpuQueue::of(queue).push(move || {
            let run = || host::run(&name, &function, &passed).inspect_err(|error| lane.report(error));
            decided.get_or_init(|| doubts.wait().and_then(|()| run()));
        })?;
        Ok(verdict)
    }
}

/// Compares the arguments with what the driver can tell about the parameters.
fn check(slots: &[Slot], bound: &[Bound<'_>]) -> Result<(), String> {
    if slots.len() != bound.len() {
        return Err(format!("it takes {} arguments, and got {}", slots.len(), bound.len()));
    }
    for (number, (slot, argument)) in (1..).zip(slots.iter().zip(bound)) {
        match (argument, slot.is_pointer, slot.size) {
            (Bound::Scalar(scalar), Some(true), _) => {
                return Err(format!("argument {number} is a pointer, got a scalar {}", scalar.dtype));
            }
            (Bound::Scalar(scalar), _, Some(size)) if size != scalar.dtype.size() => {
                return Err(format!("argument {number} has {size} bytes, got a scalar {}", scalar.dtype));
            }
            (Bound::Scalar(_), ..) => (),
            (_, Some(false), _) => return Err(format!("argument {number} is a scalar, got a pointer")),
            _ => (),
        }
    }
    Ok(())
}

fn borrow(bound: &mut Bound<'_>) -> Result<Option<(Arc<Allocation>, bool)>> {
    if let Some(handle) = bound.written() {
        return Ok(handle.lend_mut()?.map(|allocation| (allocation, true)));
    }
    Ok(bound.handle().map_or(Ok(None), |handle| handle.lend())?.map(|allocation| (allocation, false)))
}

fn driver_argument<'a>((bound, loan): (&'a Bound<'_>, &'a Option<(Arc<Allocation>, bool)>)) -> Arg<'a> {
    match (bound, loan) {
        (Bound::Scalar(scalar), _) => Arg::Bytes(scalar.bytes()),
        (_, Some((allocation, _))) => Arg::Buffer(&allocation.memory),
        (_, None) => Arg::Null,
    }
}

fn host_argument((bound, loan): (&Bound<'_>, &Option<(Arc<Allocation>, bool)>)) -> Passed {
    match (bound, bound.handle()) {
        (Bound::Scalar(scalar), _) => Passed::Scalar(*scalar),
        (_, None) => Passed::Null,
        (_, Some(handle)) => Passed::Array {
            memory: loan.as_ref().map(|(allocation, _)| allocation.memory.clone()),
            dtype: handle.dtype(),
            len: handle.len(),
            is_written: !matches!(bound, Bound::Shared(_)),
        },
    }
}
