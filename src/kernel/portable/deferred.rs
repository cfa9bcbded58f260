//! Records a run of a portable kernel as a node, so that it is deferred like any operation. Those of the library always are.

use std::sync::Arc;

use super::host::{Passed, Run};
use super::variants::Variants;
use super::{Arguments, Plan, Portable};
use crate::dtype::Scalar;
use crate::error::Result;
use crate::failure::CheckResult;
use crate::handle::{Caller, Handle, StreamState};
use crate::kernel::Launch;
use crate::kernel::argument::{Binder, Bound, BoundList};
use crate::kernel::traced::operand_numbers;
use crate::layout::{Layout, Shape};
use crate::runtime::{Allocation, Held, LaunchContext, Overwrites, Routine};
use crate::stream::Stream;

pub(super) struct Deferred<L> {
    pub plan: Arc<Plan>,
    pub variants: Arc<Variants>,
    pub launch: L,
    /// By argument: its shape, its value if it is a scalar, and its number among the operands if it has elements.
    pub shapes: Vec<Shape>,
    pub scalars: Vec<Option<Scalar>>,
    pub operands: Vec<Option<usize>>,
    pub written: u8,
    pub check: Arc<CheckResult>,
    pub is_users: bool,
}

impl<L> Deferred<L> {
    pub fn new(
        state: &StreamState,
        (plan, variants): (&Arc<Plan>, &Arc<Variants>),
        launch: L,
        bound: &[Bound<'_>],
    ) -> Self {
        let (operands, written) = operand_numbers(bound);
        Self {
            plan: plan.clone(),
            variants: variants.clone(),
            launch,
            shapes: bound.iter().map(Bound::shape).collect(),
            scalars: bound.iter().map(Bound::scalar).collect(),
            operands,
            written,
            check: Arc::new(state.new_check()),
            is_users: false,
        }
    }
}

impl<L: Fn(usize) -> Launch + Send + Sync> Routine for Deferred<L> {
    fn name(&self) -> &str {
        &self.plan.name
    }

    fn overwrites(&self) -> Overwrites {
        Overwrites { operands: self.written.into(), is_in_place: true }
    }

    fn is_users(&self) -> bool {
        self.is_users
    }

    fn run(&self, context: &LaunchContext<'_>, operands: &[Held]) -> Result<Arc<Allocation>> {
        let launch = (self.launch)(context.max_items);
        if let Some(run) = Run::prepare((&self.plan, &self.variants), context.runtime, launch, self.shapes.clone())? {
            let memories: Vec<_> = self.operands.iter().map(|&operand| Some(&*operands[operand?].allocation)).collect();
            let describe =
                || self.shapes.iter().map(|shape| format!("{:?}", &shape[..])).collect::<Vec<_>>().join(", ");
            run.queue(
                context,
                Passed { memories: &memories, scalars: &self.scalars, describe: &describe },
                self.check.clone(),
            )?;
        }
        Ok(operands[0].allocation.clone())
    }
}

impl Stream {
    /// As [`run`](Self::run), for arrays of this device and scalars, but it only records a node. `launch` is given the largest
    /// group to ask for.
    ///
    /// The `&mut` arrays come first. Only the very first gets its new values. Any other is the kernel's scratch memory, and is
    /// copied if it is still alive when the kernel starts.
    #[track_caller]
    pub(crate) fn defer<P>(
        &self,
        kernel: &Portable<P>,
        launch: impl Fn(usize) -> Launch + Send + Sync + 'static,
        arguments: impl Arguments<P>,
    ) {
        let (_caller, mut binder, mut bound) = (Caller::pin(), Binder::copying(&self.state), BoundList::new());
        arguments.bind_all(&mut binder, &mut bound).expect("nothing is copied");
        let arrays: Vec<Handle> = bound.iter().filter_map(Bound::handle).map(Handle::packed).collect();
        let routine = Deferred::new(&self.state, (&kernel.plan, &kernel.variants), launch, &bound);
        let (mut checks, target) = (routine.check.checks(), bound[0].written().expect("the result comes first"));
        let result = (Layout::dense(target.shape()), target.dtype());
        *target = self.state.call(routine, &Vec::from_iter(&arrays), result);
        checks.add(target.checks());
        target.set_checks(&checks);
    }
}
