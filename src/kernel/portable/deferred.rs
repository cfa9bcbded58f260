//! Records a run of one of the library's own portable kernels as a node, so that it is deferred like any operation.

use std::sync::Arc;

use super::host::{Passed, Run};
use super::variants::Variants;
use super::{Arguments, Plan, Portable};
use crate::dtype::Scalar;
use crate::error::Result;
use crate::failure::CheckResult;
use crate::handle::{Caller, Handle};
use crate::kernel::Launch;
use crate::kernel::argument::{Binder, Bound, BoundList};
use crate::layout::{Layout, Shape};
use crate::runtime::{Allocation, Held, LaunchContext, Overwrites, Routine};
use crate::stream::Stream;

struct Deferred<L> {
    plan: Arc<Plan>,
    variants: Arc<Variants>,
    launch: L,
    /// By argument: its shape, its value if it is a scalar, and its number among the operands if it has elements.
    shapes: Vec<Shape>,
    scalars: Vec<Option<Scalar>>,
    operands: Vec<Option<usize>>,
    written: u8,
    check: Arc<CheckResult>,
}

impl<L: Fn(usize) -> Launch + Send> Routine for Deferred<L> {
    fn name(&self) -> &str {
        &self.plan.name
    }

    fn overwrites(&self) -> Overwrites {
        Overwrites { operands: self.written, is_in_place: true }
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
        launch: impl Fn(usize) -> Launch + Send + 'static,
        arguments: impl Arguments<P>,
    ) {
        let (_caller, mut binder, mut bound) = (Caller::pin(), Binder::copying(&self.state), BoundList::new());
        arguments.bind_all(&mut binder, &mut bound).expect("nothing is copied");
        let arrays: Vec<Handle> = bound.iter().filter_map(Bound::handle).map(Handle::packed).collect();
        let mut numbers = 0..;
        let routine = Deferred {
            plan: kernel.plan.clone(),
            variants: kernel.variants.clone(),
            launch,
            shapes: bound.iter().map(Bound::shape).collect(),
            scalars: bound.iter().map(Bound::scalar).collect(),
            operands: bound
                .iter()
                .map(|own| own.handle().filter(|array| array.len() > 0).and_then(|_| numbers.next()))
                .collect(),
            written: bound
                .iter()
                .filter(|own| own.is_written() && own.handle().is_some_and(|array| array.len() > 0))
                .count() as u8,
            check: Arc::new(self.state.new_check()),
        };
        let (mut checks, target) = (routine.check.checks(), bound[0].written().expect("the result comes first"));
        let result = (Layout::dense(target.shape()), target.dtype());
        *target = self.state.call(routine, &Vec::from_iter(&arrays), result);
        checks.add(target.checks());
        target.set_checks(&checks);
    }
}
