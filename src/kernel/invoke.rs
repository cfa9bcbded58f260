//! Puts a user's kernel on a stream.

use smallvec::SmallVec;

use super::argument::{Binder, Bound, BoundList};
use super::check::check;
use super::host::{self, HostFunction, Passed};
use super::library::Code;
use super::loan::{Loans, note_no_rule};
use super::{Arguments, Kernel, Launch, traced};
use crate::backend::cpu::CpuQueue;
use crate::backend::{Arg, Backend, Passing, Queue};
use crate::error::Result;
use crate::failure::{PendingChecks, RunsOn};
use crate::handle::Caller;
use crate::runtime::Activity;
use crate::stream::Stream;

impl Stream {
    /// Queues a kernel with a tuple of [`Argument`](crate::Argument)s. It waits for the kernel only if host memory is
    /// borrowed: with `&mut`, or on the CPU device, which uses dense host data where it lies. Copying other host memory
    /// in may wait for earlier work.
    ///
    /// The kernel sees each array dense, in C order, from offset 0. An array that is borrowed with `&mut` is unshared
    /// first, so it aliases no other argument. A launch that is refused changes nothing.
    ///
    /// # Errors
    /// [`Error::Launch`](crate::Error::Launch) if the arguments or the sizes do not fit the kernel, as far as the
    /// driver can tell. Also a kernel or an array of another device, and the failure of an argument if that is known
    /// already.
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
    #[track_caller]
    pub unsafe fn invoke(&self, kernel: &Kernel, launch: Launch, arguments: impl Arguments) -> Result<()> {
        let _caller = Caller::pin();
        self.state.engine().check_same("invoke a kernel", kernel.0.device.engine)?;
        let (mut binder, mut bound) = (Binder::lending(&self.state), BoundList::new());
        arguments.bind_all(&mut binder, &mut bound)?;
        // SAFETY: the caller vouches for the kernel.
        unsafe { self.invoke_bound(kernel, &launch, &mut bound) }
    }

    /// # Safety
    /// As for [`invoke`](Self::invoke).
    unsafe fn invoke_bound(&self, kernel: &Kernel, launch: &Launch, bound: &mut BoundList<'_>) -> Result<()> {
        let (runtime, timeline, profile) = (&self.state.engine().runtime, self.state.timeline(), kernel.profile());
        let mut handles = bound.iter().filter_map(Bound::handle);
        handles.try_for_each(|handle| self.state.check_device("invoke a kernel", handle.stream()))?;
        let mut shared_bytes = launch.dynamic_bytes();
        if runtime.specs.backend == Backend::OpenCl && shared_bytes > 0 {
            place_local_memory(kernel, std::mem::take(&mut shared_bytes), bound)?;
        }
        let local_bytes =
            check(profile, bound, shared_bytes, &runtime.specs).map_err(|reason| kernel.refusal(reason))?;
        let mut grid = launch.to_grid(&runtime.specs, profile).map_err(|reason| kernel.refusal(reason))?;
        if grid.groups.contains(&0) {
            return Ok(());
        }
        grid.local_bytes = shared_bytes;
        note_no_rule(&profile.name, bound)?;
        if traced::is_traced(bound) {
            kernel.note_launch(&grid, local_bytes);
            // SAFETY: the caller vouches for the kernel.
            return unsafe { traced::record_invocation(&self.state, (kernel, grid), bound) };
        }

        let (loans, mut checks) = (Loans::take(bound)?, Loans::checks(bound));
        let arguments = || bound.iter().map(Bound::to_string).collect::<Vec<_>>().join(", ");
        let has_grid = matches!(kernel.0.code, Code::Compiled(_));
        let activity = Activity::Launch { name: &profile.name, grid: has_grid.then_some(&grid), arguments: &arguments };
        timeline.enqueue(loans.uses(), |queue| {
            runtime.observe(timeline, activity, || match &kernel.0.code {
                Code::Compiled(function) => {
                    let mut args: SmallVec<[Arg<'_>; 8]> = SmallVec::new();
                    loans.for_driver(bound).for_each(|arg| args.push(arg));
                    // SAFETY: the caller vouches for the kernel.
                    unsafe { queue.launch(function, &grid, &args) }
                }
                Code::Host { function, .. } => {
                    self.queue_on_host(queue, kernel, function, loans.for_host(bound), &mut checks)
                }
            })
        })?;
        kernel.note_launch(&grid, local_bytes);
        runtime.submit(timeline);
        loans.give_back(bound, &checks, matches!(kernel.0.code, Code::Host { is_rust: true, .. }))
    }

    /// The kernel runs only if its arguments' pending `checks` pass. If one fails, the kernel's own result has that failure.
    fn queue_on_host(
        &self,
        queue: &dyn Queue,
        kernel: &Kernel,
        function: &HostFunction,
        passed: Vec<Passed>,
        checks: &mut PendingChecks,
    ) -> Result<()> {
        let (kernel, function, check) = (kernel.clone(), function.clone(), self.state.new_check());
        let inherited = std::mem::replace(checks, check.checks()).requested();
        check.start(RunsOn::Host);
        CpuQueue::of(queue).push(move || match inherited.wait() {
            Ok(()) => host::run(kernel.name(), &function, &passed).unwrap_or_else(|error| check.fail(error)),
            Err(error) => check.inherit(error),
        })
    }
}

/// Makes a launch's dynamic local memory the argument of an OpenCL kernel's only `local` pointer.
fn place_local_memory(kernel: &Kernel, bytes: usize, bound: &mut BoundList<'_>) -> Result<()> {
    let slots = kernel.profile().slots.as_deref().unwrap_or_default();
    let mut places = (0..slots.len()).filter(|&place| slots[place].passing == Some(Passing::Local));
    let (Some(place), None) = (places.next(), places.next()) else {
        return Err(
            kernel.refusal("`local_bytes` needs exactly one `local` pointer; for several, pass `LocalBytes` arguments")
        );
    };
    if bound.len() + 1 != slots.len() {
        let (wanted, given) = (slots.len() - 1, bound.len());
        return Err(kernel.refusal(format!("it takes {wanted} arguments besides its local memory, and got {given}")));
    }
    bound.insert(place, Bound::Local(bytes));
    Ok(())
}
