//! An array without its element type: a view of a node.

use std::borrow::Cow;
use std::sync::Arc;

use super::graph::{Graph, NodeId, ViewId};
use super::schedule::Scheduler;
use super::{Doubts, Lane};
use crate::dtype::{DType, Scalar};
use crate::layout::{Layout, Shape};

struct Shared {
    lane: Lane,
    view: ViewId,
    shape: Shape,
    dtype: DType,
    doubts: Doubts,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.lane.engine().drop_view(self.view);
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
    pub(super) fn new(graph: &mut Graph, lane: &Lane, node: NodeId, layout: Layout, doubts: Doubts) -> Self {
        let (shape, dtype) = (layout.shape.clone(), graph[node].dtype);
        let view = graph.add_view(node, layout, None);
        Self(Arc::new(Shared { lane: lane.clone(), view, shape, dtype, doubts }))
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

    pub(crate) fn lane(&self) -> &Lane {
        &self.0.lane
    }

    pub(crate) fn doubts(&self) -> &Doubts {
        &self.0.doubts
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.lane().engine().with(work)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.with(|scheduler| scheduler.graph[self.id()].layout.clone())
    }

    /// Some of the same elements, in the layout that `choose` makes from this one's.
    pub(crate) fn view<E>(&self, choose: impl FnOnce(&Layout) -> Result<Layout, E>) -> Result<Self, E> {
        self.with(|Scheduler { graph, .. }| {
            let (node, layout) = (graph[self.id()].node, choose(&graph[self.id()].layout)?);
            Ok(Self::new(graph, self.lane(), node, layout, self.doubts().clone()))
        })
    }

    pub(crate) fn moved_to(&self, lane: &Lane) -> Self {
        self.with(|Scheduler { graph, .. }| graph.invite(lane, graph[self.id()].node));
        self.reissued(lane, self.doubts().clone())
    }

    /// The same elements on a lane of the same device, and with other doubts.
    pub(crate) fn reissued(&self, lane: &Lane, doubts: Doubts) -> Self {
        self.with(|Scheduler { graph, .. }| {
            let (node, layout) = (graph[self.id()].node, graph[self.id()].layout.clone());
            Self::new(graph, lane, node, layout, doubts)
        })
    }

    /// Whether no other array is a clone of this one.
    pub(super) fn is_only_clone(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    pub(crate) fn set_doubts(&mut self, doubts: &Doubts) {
        if doubts.is_empty() && self.doubts().is_empty() {
            return;
        }
        match Arc::get_mut(&mut self.0) {
            Some(own) => own.doubts.clone_from(doubts),
            None => *self = self.reissued(self.lane(), doubts.clone()),
        }
    }
}
