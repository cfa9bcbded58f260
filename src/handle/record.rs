//! The one door through which every operation enters the graph.

use super::array::{Handle, Input};
use super::caller::Caller;
use super::stream::StreamState;
use crate::failure::PendingChecks;
use crate::graph::{Graph, Operation, Source};
use crate::layout::{AxisOrder, Layout};

impl StreamState {
    /// Adds a pending node, and makes an array of it that has these checks. `describe` gives the operation, the array's layout,
    /// and each operand by its number. It is called last, since starting other work first may move the operands.
    #[track_caller]
    #[inline]
    pub(super) fn record<S: FnMut(&Graph, usize) -> Option<Source>>(
        &self,
        checks: PendingChecks,
        describe: impl FnOnce(&Graph) -> (Operation, Layout, S),
    ) -> Handle {
        let caller = Caller::location();
        self.engine().with(|scheduler| {
            scheduler.make_room(self);
            let graph = &mut scheduler.graph;
            let (operation, layout, sources) = describe(graph);
            graph.backlog(self).note(operation.kind, caller);
            let node = graph.add_pending((self, caller), operation, sources);
            Handle::new(graph, self, node, layout, checks)
        })
    }
}

/// An input as an operand: broadcast to `shape`, and then with its axes in some other order, if one is given.
#[inline(always)]
pub(super) fn operand(graph: &Graph, input: &Input<'_>, shape: &[usize], order: Option<&AxisOrder>) -> Source {
    let view = match input {
        Input::Scalar(scalar) => return Source::Scalar(*scalar),
        Input::Array(handle) => handle.id(),
    };
    let (node, layout) = (graph[view].node, &graph[view].layout);
    match (layout.shape == *shape, order) {
        (true, None) => Source::Like(view),
        (true, Some(order)) => Source::View(node, layout.permuted(order)),
        (false, None) => Source::View(node, layout.broadcast(shape)),
        (false, Some(order)) => Source::View(node, layout.broadcast(shape).permuted(order)),
    }
}

/// The checks that a result of some arrays depends on.
pub(super) fn checks_of<'a>(arrays: impl IntoIterator<Item = &'a Handle>) -> PendingChecks {
    let mut checks = PendingChecks::default();
    arrays.into_iter().for_each(|array| checks.add(array.checks()));
    checks
}
