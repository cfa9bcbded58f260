//! An array without its element type: a view of a node.

use std::borrow::Cow;
use std::sync::Arc;

use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::exec::Scheduler;
use crate::failure::PendingChecks;
use crate::graph::{Graph, NodeId, ViewId};
use crate::layout::{Layout, Shape};

struct Shared {
    stream: StreamState,
    view: ViewId,
    shape: Shape,
    dtype: DType,
    checks: PendingChecks,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stream.engine().drop_view(self.view);
    }
}

/// Its layout is kept in the graph, since a write to the same buffer may move its elements elsewhere.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Shared>);

/// An operand of an operation.
pub(crate) enum Input<'a> {
    Array(Cow<'a, Handle>),
    Scalar(Scalar),
}

impl Input<'_> {
    pub(crate) fn shape(&self) -> &[usize] {
        self.handle().map_or(&[], Handle::shape)
    }

    pub(super) fn handle(&self) -> Option<&Handle> {
        if let Self::Array(handle) = self { Some(handle) } else { None }
    }
}

impl Handle {
    #[inline]
    pub(super) fn new(
        graph: &mut Graph,
        stream: &StreamState,
        node: NodeId,
        layout: Layout,
        checks: PendingChecks,
    ) -> Self {
        let (shape, dtype) = (layout.shape.clone(), graph[node].dtype);
        let view = graph.add_view(node, layout, None);
        Self(Arc::new(Shared { stream: stream.clone(), view, shape, dtype, checks }))
    }

    pub(super) fn id(&self) -> ViewId {
        self.0.view
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub(crate) fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub(crate) fn stream(&self) -> &StreamState {
        &self.0.stream
    }

    pub(crate) fn checks(&self) -> &PendingChecks {
        &self.0.checks
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.stream().engine().with(work)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.with(|scheduler| scheduler.graph[self.id()].layout.clone())
    }

    /// Some of the same elements, in the layout that `choose` makes from this one's.
    pub(crate) fn view<E>(&self, choose: impl FnOnce(&Layout) -> Result<Layout, E>) -> Result<Self, E> {
        self.with(|Scheduler { graph, .. }| {
            let (node, layout) = (graph[self.id()].node, choose(&graph[self.id()].layout)?);
            Ok(Self::new(graph, self.stream(), node, layout, self.checks().clone()))
        })
    }

    pub(crate) fn moved_to(&self, stream: &StreamState) -> Self {
        self.with(|Scheduler { graph, .. }| graph.invite(stream, graph[self.id()].node));
        self.reissued(stream, self.checks().clone())
    }

    /// The same elements on a stream of the same device, and with other checks.
    pub(crate) fn reissued(&self, stream: &StreamState, checks: PendingChecks) -> Self {
        self.with(|Scheduler { graph, .. }| {
            let (node, layout) = (graph[self.id()].node, graph[self.id()].layout.clone());
            Self::new(graph, stream, node, layout, checks)
        })
    }

    /// Whether no other array is a clone of this one.
    pub(super) fn is_only_clone(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    pub(crate) fn set_checks(&mut self, checks: &PendingChecks) {
        if checks.is_empty() && self.checks().is_empty() {
            return;
        }
        match Arc::get_mut(&mut self.0) {
            Some(own) => own.checks.clone_from(checks),
            None => *self = self.reissued(self.stream(), checks.clone()),
        }
    }
}
