//! The one door through which every operation enters the graph.

use std::convert::Infallible;
use std::panic::Location;

use super::array::{Handle, Input};
use super::caller::Caller;
use super::stream::StreamState;
use crate::dtype::DType;
use crate::exec::Scheduler;
use crate::failure::PendingChecks;
use crate::graph::{Detail, Graph, Kind, NodeId, Operand, Operation, Source, ViewId};
use crate::layout::{AxisOrder, Layout, Shape, permute};

/// A node that is being added, under the lock.
pub(super) struct Recorder<'a> {
    pub graph: &'a mut Graph,
    stream: &'a StreamState,
    caller: &'static Location<'static>,
}

impl Recorder<'_> {
    /// Adds a pending node, still without operands.
    #[inline(always)]
    pub fn begin(&mut self, (kind, detail): (Kind, Detail), shape: &Shape, dtype: DType) -> NodeId {
        self.graph.backlog(self.stream).note(kind, self.caller);
        self.graph.begin_pending((self.stream, self.caller), (kind, detail), shape, dtype)
    }

    /// Gives a node its next operand: an input as it lies.
    #[inline(always)]
    pub fn add_input(&mut self, node: NodeId, input: &Input<'_>) {
        let operand = match input {
            Input::Scalar(scalar) => Operand::Scalar(*scalar),
            Input::Array(handle) => Operand::View(self.graph.add_like(handle.id(), Some(node))),
        };
        self.graph.recipe_mut(node).operands.push(operand);
    }

    /// The same for an array in the layout that `change` makes of its own.
    #[inline]
    pub fn add_changed(&mut self, node: NodeId, array: &Handle, change: impl FnOnce(&Layout, &mut Layout)) {
        let Ok(view) = self.graph.add_changed_view(array.id(), Some(node), |old, new| {
            change(old, new);
            Ok::<_, Infallible>(())
        });
        self.graph.recipe_mut(node).operands.push(Operand::View(view));
    }

    /// Adds a node with all its operands, and gives the view of its array. `sources` gives each operand by its number.
    pub fn add(
        &mut self,
        operation: Operation,
        layout: Layout,
        sources: impl FnMut(&Graph, usize) -> Option<Source>,
    ) -> ViewId {
        self.graph.backlog(self.stream).note(operation.kind, self.caller);
        let node = self.graph.add_pending((self.stream, self.caller), operation, sources);
        self.graph.add_view(node, layout, None)
    }
}

impl StreamState {
    /// Has `add` add a pending node and a view of that, unless it declines, and makes an array of the view. Starting other work
    /// may move the operands, so that comes first: what has piled up, and what `prepare` starts.
    #[track_caller]
    #[inline]
    pub(super) fn try_record(
        &self,
        prepare: impl FnOnce(&mut Scheduler),
        add: impl FnOnce(&mut Recorder<'_>) -> Option<ViewId>,
    ) -> Option<Handle> {
        let caller = Caller::location();
        self.engine().with_state(|state| {
            prepare(&mut state.scheduler);
            state.scheduler.make_room(self);
            let view = add(&mut Recorder { graph: &mut state.scheduler.graph, stream: self, caller })?;
            Some(Handle::of(state, self, view))
        })
    }

    /// As [`try_record`](Self::try_record), for an array that depends on the checks of some others.
    #[track_caller]
    #[inline]
    pub(super) fn record_from<'a>(
        &self,
        arrays: impl IntoIterator<Item = &'a Handle>,
        add: impl FnOnce(&mut Recorder<'_>) -> ViewId,
    ) -> Handle {
        let mut result = self.try_record(|_| (), |recorder| Some(add(recorder))).expect("it has not declined");
        arrays.into_iter().for_each(|array| result.depend_on(array.checks()));
        result
    }

    /// Adds a pending node, and makes an array of it that has these checks. `describe` gives the operation, the array's layout,
    /// and each operand by its number.
    #[track_caller]
    pub(super) fn record<S: FnMut(&Graph, usize) -> Option<Source>>(
        &self,
        checks: PendingChecks,
        describe: impl FnOnce(&Graph) -> (Operation, Layout, S),
    ) -> Handle {
        let mut result = self.record_from([], |recorder| {
            let (operation, layout, sources) = describe(recorder.graph);
            recorder.add(operation, layout, sources)
        });
        result.depend_on(&checks);
        result
    }
}

/// An input as an operand: broadcast to `shape`, and then with its axes in some order.
pub(super) fn operand(graph: &Graph, input: &Input<'_>, shape: &[usize], order: &AxisOrder) -> Source {
    let view = match input {
        Input::Scalar(scalar) => return Source::Scalar(*scalar),
        Input::Array(handle) => &graph[handle.id()],
    };
    let (own, lacking) = (&view.layout, shape.len() - view.layout.rank());
    let stride = |&axis: &usize| {
        axis.checked_sub(lacking).filter(|&axis| own.shape[axis] > 1).map_or(0, |axis| own.strides[axis])
    };
    Source::View(
        view.node,
        Layout { shape: permute(shape, order), strides: order.iter().map(stride).collect(), offset: own.offset },
    )
}

/// The checks that a result of some arrays depends on.
pub(super) fn checks_of<'a>(arrays: impl IntoIterator<Item = &'a Handle>) -> PendingChecks {
    let mut checks = PendingChecks::default();
    arrays.into_iter().for_each(|array| checks.add(array.checks()));
    checks
}
