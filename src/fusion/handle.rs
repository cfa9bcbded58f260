//! An array without its element type: a view of a node, and the ways to reach its elements.

use std::borrow::Cow;
use std::sync::Arc;

use super::graph::{Graph, NodeId, State, ViewId};
use super::plan::Cause;
use super::schedule::Scheduler;
use super::{Doubts, Held, Lane};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::ir::Op;
use crate::layout::{Layout, Shape, c_order};
use crate::runtime::Allocation;

/// A read of less than one element in so many of a pending node computes those elements alone.
const SPARSE: usize = 1 << 24;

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

    pub(crate) fn set_doubts(&mut self, doubts: &Doubts) {
        if doubts.is_empty() && self.doubts().is_empty() {
            return;
        }
        match Arc::get_mut(&mut self.0) {
            Some(own) => own.doubts.clone_from(doubts),
            None => *self = self.reissued(self.lane(), doubts.clone()),
        }
    }

    pub(crate) fn eval(&self) -> Result<()> {
        self.with(|scheduler| self.store(scheduler).map(drop))?;
        self.doubts().known()
    }

    /// Starts computing the node, and gives its memory unless it is empty.
    fn store<'a>(&self, scheduler: &'a mut Scheduler) -> Result<Option<&'a Arc<Allocation>>> {
        let node = scheduler.graph[self.id()].node;
        if scheduler.graph[node].recipe().is_some() {
            scheduler.evaluate(Cause::Read, |graph, targets| targets.push(graph.stamp(node)));
        }
        match &scheduler.graph[scheduler.graph[self.id()].node].state {
            State::Stored(allocation) => Ok(Some(allocation)),
            State::Failed(error) => Err((**error).clone()),
            State::Empty => Ok(None),
            State::Pending(_) => unreachable!("a target ends stored or failed"),
        }
    }

    /// Whether it had better be computed alone than with all of its node.
    fn is_sparse(&self, graph: &Graph) -> bool {
        let node = &graph[graph[self.id()].node];
        node.recipe().is_some() && node.len() / SPARSE > self.len()
    }

    /// The memory that holds the elements in C order, and the offset of the first, if `accept` takes that offset.
    /// Nothing overwrites memory while a caller holds it.
    fn pin(&self, accept: fn(usize) -> bool) -> Result<Option<(Arc<Allocation>, usize)>> {
        if self.len() == 0 {
            return self.probe().map(|()| None);
        }
        let fits = |layout: &Layout| layout.is_contiguous() && accept(layout.offset);
        let pinned = self.with(|scheduler| {
            if self.is_sparse(&scheduler.graph) {
                return Ok(None);
            }
            let allocation = self.store(scheduler)?.cloned();
            let layout = &scheduler.graph[self.id()].layout;
            Result::<_>::Ok(allocation.filter(|_| fits(layout)).map(|allocation| (allocation, layout.offset)))
        })?;
        if pinned.is_some() { Ok(pinned) } else { self.copied(&c_order(self.shape().len())).pin(accept) }
    }

    /// Starts computing it, and gives its memory unless it is empty.
    pub(super) fn hold(&self) -> Result<Option<Held>> {
        if self.len() == 0 {
            return self.pin(|_| true).map(|_| None);
        }
        self.with(|scheduler| {
            let allocation = self.store(scheduler)?.cloned();
            Ok(allocation.map(|allocation| Held { allocation, layout: scheduler.graph[self.id()].layout.clone() }))
        })
    }

    /// The same elements in C order from offset 0: itself if computing it gives just that, else a deferred copy.
    pub(crate) fn packed(&self) -> Self {
        let is_packed = self.with(|Scheduler { graph, .. }| {
            let (view, node) = (&graph[self.id()], &graph[graph[self.id()].node]);
            view.layout.is_contiguous()
                && view.layout.offset == 0
                && (node.recipe().is_none() || node.len() == self.len())
        });
        if is_packed { self.clone() } else { self.copied(&c_order(self.shape().len())) }
    }

    /// Waits for the elements, and copies them to the host in logical C order.
    ///
    /// # Safety
    /// `to` must be valid for writing all of them, and nothing else may touch that range during the call.
    pub(crate) unsafe fn read(&self, to: *mut u8) -> Result<()> {
        let (runtime, size) = (&self.lane().engine().runtime, self.dtype().size());
        runtime.check_can_wait()?;
        let pinned = self.pin(|_| true)?;
        self.doubts().wait()?;
        let Some((allocation, offset)) = pinned else { return Ok(()) };
        // SAFETY: the caller vouches for the range.
        unsafe { runtime.download(self.lane().timeline(), &allocation, offset * size, to, self.len() * size) }
    }

    /// Memory that starts with the elements in C order, for a user's kernel to read. `None` if there are none.
    pub(crate) fn lend(&self) -> Result<Option<Arc<Allocation>>> {
        Ok(self.pin(|offset| offset == 0)?.map(|(allocation, _)| allocation))
    }

    /// The same bytes as elements of another type and shape. They must be all of a node that no other array sees,
    /// as after [`lend_mut`](Self::lend_mut). Any bytes become valid `bool`s.
    pub(crate) fn reinterpreted(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let retyped = self.with(|Scheduler { graph, .. }| {
            let node = graph[self.id()].node;
            graph[node].dtype = if dtype == DType::Bool { DType::U8 } else { dtype };
            graph[node].shape = Shape::filled(layout.len(), 1);
            Self::new(graph, self.lane(), node, layout, self.doubts().clone())
        });
        match dtype {
            DType::Bool => self.lane().map("read", Op::Cast, &[Input::Array(Cow::Owned(retyped))], dtype),
            _ => Ok(retyped),
        }
    }

    /// As [`lend`](Self::lend), but no other array sees that memory, so the kernel may write it.
    pub(crate) fn lend_mut(&mut self) -> Result<Option<Arc<Allocation>>> {
        let is_only_clone = Arc::get_mut(&mut self.0).is_some();
        let own = self.with(|scheduler| {
            if self.is_sparse(&scheduler.graph) {
                return Ok(None);
            }
            let allocation = self.store(scheduler)?.filter(|allocation| Arc::strong_count(allocation) == 1).cloned();
            let (graph, view) = (&scheduler.graph, &scheduler.graph[self.id()]);
            let is_alone = is_only_clone && graph[view.node].views.len() == 1;
            Result::<_>::Ok(allocation.filter(|_| is_alone && view.layout.is_contiguous() && view.layout.offset == 0))
        })?;
        if own.is_some() {
            return Ok(own);
        }
        let copy = self.copied(&c_order(self.shape().len()));
        let allocation = copy.lend()?;
        *self = copy;
        Ok(allocation)
    }
}
