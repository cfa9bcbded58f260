//! Checks a launch of a portable kernel, and queues its sub-kernels.

use std::sync::Arc;

use smallvec::SmallVec;

use super::deferred::Deferred;
use super::host::{Passed, Run};
use super::lower::Part;
use super::trace::Extent;
use super::variants::Variants;
use super::{Arguments, Plan, Portable};
use crate::backend::{Grid, Profile, Specs};
use crate::dtype::DType;
use crate::error::Result;
use crate::handle::{Caller, StreamState};
use crate::ir::procedure::{Formula, Space, Statement, contains};
use crate::kernel::argument::{Binder, Bound, BoundList};
use crate::kernel::loan::{Loans, note_no_rule};
use crate::kernel::{Launch, traced};
use crate::layout::{Shape, checked_len};
use crate::runtime::LaunchContext;
use crate::stream::Stream;

/// No device is asked for larger groups, so that what runs on one runs on the others.
const MAX_ITEMS: usize = 1024;
/// The same for the private arrays of a whole group.
const MAX_GROUP_PRIVATE_BYTES: usize = 4 << 20;
/// A group that the library picks is a multiple of this, on every device.
const MULTIPLE: usize = 32;

impl Stream {
    /// Queues a portable kernel, with a tuple of [`Argument`](super::Argument)s. Exactly the launch's `global`
    /// work-items run. It waits for them only if host memory is borrowed with `&mut`.
    ///
    /// A launch that is refused changes nothing. An index that is out of range fails all `&mut` arguments, so that
    /// their reads, and the stream's next `sync`, return the error.
    ///
    /// # Errors
    /// [`Error::Launch`](crate::Error::Launch) if the sizes or the arrays' axes do not fit the kernel or the device,
    /// [`Error::DeviceMismatch`](crate::Error::DeviceMismatch) for an array of another device, and the failure of an argument if that is known
    /// already.
    #[track_caller]
    pub fn run<P>(&self, kernel: &Portable<P>, launch: Launch, arguments: impl Arguments<P>) -> Result<()> {
        let (_caller, mut binder, mut bound) = (Caller::pin(), Binder::copying(&self.state), BoundList::new());
        arguments.bind_all(&mut binder, &mut bound)?;
        run(&self.state, &kernel.plan, &kernel.variants, launch, &mut bound)
    }
}

impl Plan {
    pub(super) fn check_shapes(&self, shapes: &[Shape]) -> Result<(), String> {
        for traced in &self.trace.arrays {
            let Extent::Parameter { number, rank, least_rank } = traced.extent else { continue };
            let shape = &shapes[number][..];
            if rank.is_some_and(|rank| rank != shape.len()) || shape.len() < least_rank {
                let wanted = rank
                    .filter(|&rank| rank >= least_rank)
                    .map_or(format!("at least {least_rank}"), |rank| rank.to_string());
                return Err(format!("argument {} must have {wanted} axes, and has shape {shape:?}", number + 1));
            }
        }
        Ok(())
    }

    /// The exact work-items of a launch, and its groups of at most `max_items`.
    pub(super) fn grid(&self, launch: Launch, specs: &Specs, max_items: usize) -> Result<([usize; 3], Grid), String> {
        let profile =
            Profile { max_items: max_items.min(MAX_ITEMS), multiple: MULTIPLE, ..Profile::unlimited(String::new()) };
        let grid = launch.to_grid(specs, &profile)?;
        let (global, items) = (launch.items(grid.items), grid.items.iter().product::<usize>());
        if checked_len("launch", &global, DType::U8).is_err() {
            return Err(format!("{:?} work-items are too many to count", &global[..grid.rank]));
        }
        if launch.dynamic_bytes() > 0 {
            return Err("it takes no `local_bytes`; its closure makes local arrays".into());
        }
        let divides = (0..3).all(|axis| global[axis].is_multiple_of(grid.items[axis]));
        if self.trace.has_groups() && !(launch.group().is_some() && divides) {
            let (global, local) = (&global[..grid.rank], launch.group().map(|group| group[..grid.rank].to_vec()));
            let given = local.map_or("none".into(), |local| format!("{local:?}"));
            return Err(format!(
                "its local arrays or barriers need a `local` that divides {global:?}, and it has {given}"
            ));
        }
        for Part { procedure, buffers, .. } in &self.parts {
            let is_wide_atomic = |statement: &Statement| matches!(*statement, Statement::Let(value, Formula::Atomic(..)) if procedure.types[value].size() == 8);
            if !specs.has_wide_atomics && contains(&procedure.body, &is_wide_atomic) {
                return Err(format!("it changes 64-bit elements atomically; {} has only 32-bit atomics", specs.name));
            }
            let private = procedure.arrays.iter().filter(|array| matches!(array.space, Space::Private(_)));
            let private = items * private.map(|array| array.bytes()).sum::<usize>();
            // Across a barrier, each work-item has its own copy of any value.
            let values = procedure.types.iter().filter(|_| self.trace.has_groups()).map(|dtype| dtype.size());
            let needs = [
                ("local memory", procedure.local_bytes(), specs.local_bytes),
                ("private arrays a group", private, MAX_GROUP_PRIVATE_BYTES),
                ("stack a group", private + items * values.sum::<usize>(), specs.stack_bytes.unwrap_or(usize::MAX)),
                ("arguments", size_of::<u64>() * (procedure.words + buffers.len() + 1), specs.parameter_bytes),
            ];
            if let Some((what, bytes, limit)) = needs.into_iter().find(|&(_, bytes, limit)| bytes > limit) {
                return Err(format!("it asks for {bytes} bytes of {what}; {} allows {limit}", specs.name));
            }
        }
        Ok((global, grid))
    }
}

fn run(
    state: &StreamState,
    plan: &Arc<Plan>,
    variants: &Arc<Variants>,
    launch: Launch,
    bound: &mut BoundList<'_>,
) -> Result<()> {
    let runtime = &state.engine().runtime;
    bound
        .iter()
        .filter_map(Bound::handle)
        .try_for_each(|handle| state.check_device("run a kernel", handle.stream()))?;
    let Some(run) = Run::prepare((plan, variants), runtime, launch, bound.iter().map(Bound::shape).collect())? else {
        return Ok(());
    };
    note_no_rule(&plan.name, bound)?;
    if traced::is_traced(bound) {
        let routine = Deferred { is_users: true, ..Deferred::new(state, (plan, variants), move |_| launch, bound) };
        let checks = routine.check.checks();
        return traced::record(state, (routine, checks), bound, true);
    }
    let loans = Loans::take(bound)?;
    let memories: SmallVec<[_; 8]> = (0..bound.len()).map(|number| loans.of(number)).collect();
    let scalars: SmallVec<[_; 8]> = bound.iter().map(Bound::scalar).collect();
    let describe = || bound.iter().map(Bound::to_string).collect::<Vec<_>>().join(", ");
    let (mut checks, check) = (Loans::checks(bound), Arc::new(state.new_check()));
    checks.add(&check.checks());
    let allocate = |bytes| state.allocate(bytes);
    let context = LaunchContext::new(runtime, state.timeline(), &allocate);
    let queued =
        run.queue(&context, Passed { memories: &memories, scalars: &scalars, describe: &describe }, check.clone());
    match &queued {
        Err(_) if !context.has_queued.get() => return queued,
        // The sub-kernels before one that cannot be built or launched have run.
        Err(error) => check.inherit(error.clone()),
        Ok(()) => (),
    }
    drop((check, memories));
    runtime.submit(state.timeline());
    queued.and(loans.give_back(bound, &checks, true))
}
