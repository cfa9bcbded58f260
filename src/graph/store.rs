//! Holds the nodes and views of one device, and removes a node with its last view.
//! Invariants: a node lives exactly as long as it has a view; a pending node is younger than its pending operands;
//! no two nodes share an allocation.

use std::ops::{Index, IndexMut};
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::backlog::Backlog;
use super::id::{NodeId, Stamp, TraceId, ViewId};
use super::node::{Detail, Kind, Node, Operand, Recipe, State, View};
use super::spans::Spans;
use super::stream::StreamRef;
use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::failure::PendingChecks;
use crate::ir::Op;
use crate::layout::{AxisOrder, Layout, Shape};
use crate::runtime::Allocation;

/// So many views of a node can be searched one by one.
pub(crate) const FEW_VIEWS: usize = 16;

/// An operand of a node that is still to be added.
pub(crate) enum Source {
    View(NodeId, Layout),
    /// The node and the layout of a view that exists.
    Like(ViewId),
    Scalar(Scalar),
}

/// A pending node that is still to be added, but for its operands.
pub(crate) struct Operation {
    pub kind: Kind,
    pub detail: Detail,
    pub shape: Shape,
    pub dtype: DType,
}

impl Operation {
    /// One of a kind that has no detail.
    pub fn plain(kind: Kind, shape: Shape, dtype: DType) -> Self {
        Self { kind, detail: Detail::None, shape, dtype }
    }
}

/// The axes of `order` that a pending node keeps: those whose length is not 1.
pub(crate) fn long_axes(shape: &[usize], order: &[usize]) -> AxisOrder {
    order.iter().copied().filter(|&axis| shape[axis] != 1).collect()
}

#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    views: Vec<View>,
    free_nodes: Vec<NodeId>,
    free_views: Vec<ViewId>,
    /// Views that are about to be removed.
    doomed: Vec<ViewId>,
    pub(super) births: u64,
    /// The nodes of all open traces, some of which are gone. Then the views of those that run though no result needs them.
    pub(super) traced: Vec<Stamp>,
    pub(super) effects: Vec<(ViewId, PendingChecks)>,
    /// By the number of a stream's timeline.
    pub backlogs: Vec<Backlog>,
    /// The memory of *orphans*, the stored nodes that only pending work keeps alive. Then the largest orphan since there
    /// was last none.
    pub orphaned_bytes: usize,
    pub largest_orphan: usize,
    /// While work is scheduled, a node that must be stored in memory which its caller brings.
    pub destination: Option<(NodeId, Arc<Allocation>)>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

impl Index<ViewId> for Graph {
    type Output = View;

    fn index(&self, id: ViewId) -> &View {
        &self.views[id.0 as usize]
    }
}

fn last_place<T>(items: &[T]) -> u32 {
    u32::try_from(items.len() - 1).expect("host memory ends before 2³² arrays")
}

fn is_pending(nodes: &[Node], stamp: Stamp) -> bool {
    let node = &nodes[stamp.node.index()];
    node.birth == stamp.birth && node.recipe().is_some()
}

impl Graph {
    /// Every node's index is below this.
    pub fn places(&self) -> usize {
        self.nodes.len()
    }

    pub fn stamp(&self, node: NodeId) -> Stamp {
        Stamp { birth: self[node].birth, node }
    }

    pub fn is_pending(&self, stamp: Stamp) -> bool {
        is_pending(&self.nodes, stamp)
    }

    pub fn destination_of(&self, node: NodeId) -> Option<&Arc<Allocation>> {
        self.destination.as_ref().filter(|(own, _)| *own == node).map(|(_, allocation)| allocation)
    }

    /// The recipe of a node that is known to be pending.
    #[inline]
    pub fn recipe(&self, node: NodeId) -> &Recipe {
        self[node].recipe().expect("the node is pending")
    }

    #[inline]
    pub fn recipe_mut(&mut self, node: NodeId) -> &mut Recipe {
        if let State::Pending(recipe) = &mut self[node].state { recipe } else { unreachable!("the node is pending") }
    }

    /// The stream that has recorded a pending node.
    pub fn stream_of(&self, node: NodeId) -> &StreamRef {
        self.backlogs[self.recipe(node).stream.index()].stream.as_ref().expect("it has a pending node")
    }

    #[inline]
    pub fn backlog(&mut self, stream: &StreamRef) -> &mut Backlog {
        let id = stream.id().index();
        if self.backlogs.len() <= id {
            self.backlogs.resize_with(id + 1, Backlog::default);
        }
        &mut self.backlogs[id]
    }

    /// A backlog by its number, with what tells whether a node of it is still pending.
    pub fn backlog_at(&mut self, id: usize) -> (&mut Backlog, impl Fn(Stamp) -> bool + Copy) {
        let nodes = &self.nodes[..];
        (&mut self.backlogs[id], move |stamp| is_pending(nodes, stamp))
    }

    /// Lets a stream's flush start a pending node of another stream, whose array has moved to it.
    pub fn invite(&mut self, stream: &StreamRef, node: NodeId) {
        if self[node].recipe().is_some_and(|recipe| recipe.stream != stream.id()) {
            let (stamp, id) = (self.stamp(node), stream.timeline().id);
            self.backlog(stream);
            let (backlog, is_pending) = self.backlog_at(id);
            backlog.add_guest(stamp, is_pending);
        }
    }

    /// Notes that a kernel has computed a node without storing it.
    pub fn note_computed(&mut self, id: NodeId, could_be_stored: bool) {
        let node = &mut self[id];
        (node.is_used, node.computed) = (true, node.computed.saturating_add(could_be_stored.into()));
    }

    /// Adds a dense copy of some of a node's elements, and a view of that. `source` has no axis of length 1.
    pub fn add_copy(
        &mut self,
        origin: (&StreamRef, &'static Location<'static>),
        node: NodeId,
        source: &Layout,
    ) -> ViewId {
        let operation = Operation::plain(Kind::Map(Op::Cast), source.shape.clone(), self[node].dtype);
        let copy = self.add_pending(origin, operation, |_, k| (k == 0).then(|| Source::View(node, source.clone())));
        self.add_view(copy, Layout::dense(&source.shape), None)
    }

    /// Adds a pending node, which the caller must give its operands and a view.
    #[inline(always)]
    pub fn begin_pending(
        &mut self,
        (stream, caller): (&StreamRef, &'static Location<'static>),
        (kind, detail): (Kind, Detail),
        shape: &Shape,
        dtype: DType,
    ) -> NodeId {
        debug_assert!(shape.shortest() > 1, "a pending node has only long axes");
        let node = self.add_node(shape, dtype);
        let recipe = Recipe { kind, detail, operands: SmallVec::new(), stream: stream.id(), caller };
        // The old state is `Empty`, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut self[node].state, State::Pending(recipe)));
        let stamp = Stamp { birth: self.births, node };
        self.backlog(stream).add(stamp, stream);
        node
    }

    /// The same with its operands. `sources` gives each by its number, and then `None`.
    pub fn add_pending(
        &mut self,
        origin: (&StreamRef, &'static Location<'static>),
        Operation { kind, detail, shape, dtype }: Operation,
        mut sources: impl FnMut(&Self, usize) -> Option<Source>,
    ) -> NodeId {
        let node = self.begin_pending(origin, (kind, detail), &shape, dtype);
        for number in 0.. {
            let operand = match sources(self, number) {
                Some(Source::View(operand, layout)) => Operand::View(self.add_view(operand, layout, Some(node))),
                Some(Source::Like(view)) => Operand::View(self.add_like(view, Some(node))),
                Some(Source::Scalar(scalar)) => Operand::Scalar(scalar),
                None => break,
            };
            self.recipe_mut(node).operands.push(operand);
        }
        node
    }

    /// Adds an empty node, which the caller must give a view.
    #[inline(always)]
    pub fn add_node(&mut self, shape: &Shape, dtype: DType) -> NodeId {
        self.births += 1;
        let id = self.free_nodes.pop().unwrap_or_else(|| self.new_node());
        let node = &mut self.nodes[id.index()];
        node.shape.clone_from(shape);
        (node.len, node.dtype, node.birth, node.is_used, node.computed) =
            (shape.product(), dtype, self.births, false, 0);
        node.trace = None;
        id
    }

    /// A place for one more node.
    #[cold]
    fn new_node(&mut self) -> NodeId {
        self.nodes.push(Node {
            shape: Shape::new(),
            len: 0,
            dtype: DType::Bool,
            birth: 0,
            state: State::Empty,
            trace: None,
            views: Vec::new(),
            spans: None,
            names: 0,
            is_used: false,
            computed: 0,
        });
        NodeId(last_place(&self.nodes))
    }

    #[inline]
    pub fn add_view(&mut self, node: NodeId, layout: Layout, consumer: Option<NodeId>) -> ViewId {
        let id = self.free_view();
        let view = &mut self.views[id.0 as usize];
        (view.layout, view.consumer, view.is_whole) = (layout, consumer, false);
        self.attach(id, node);
        id
    }

    /// Adds an array of the user's that is all of a node, in the node's shape.
    #[inline(always)]
    pub fn add_whole_view(&mut self, node: NodeId) -> ViewId {
        let id = self.free_view();
        let view = &mut self.views[id.0 as usize];
        view.layout.shape.clone_from(&self.nodes[node.index()].shape);
        view.layout.pack();
        (view.consumer, view.is_whole) = (None, true);
        self.attach(id, node);
        id
    }

    /// Adds a view of the same elements as another.
    #[inline(always)]
    pub fn add_like(&mut self, other: ViewId, consumer: Option<NodeId>) -> ViewId {
        let id = self.free_view();
        let [old, new] =
            self.views.get_disjoint_mut([other.0 as usize, id.0 as usize]).expect("a free view is no other");
        new.layout.clone_from(&old.layout);
        let node;
        (new.consumer, new.is_whole, node) = (consumer, old.is_whole, old.node);
        self.attach(id, node);
        id
    }

    /// Adds a view of the same node as another. `change` is given the other's layout, and one to overwrite.
    /// That is written straight to its place, since every operation adds a few views.
    #[inline]
    pub fn add_changed_view<E>(
        &mut self,
        other: ViewId,
        consumer: Option<NodeId>,
        change: impl FnOnce(&Layout, &mut Layout) -> Result<(), E>,
    ) -> Result<ViewId, E> {
        let id = self.free_view();
        let [old, new] =
            self.views.get_disjoint_mut([other.0 as usize, id.0 as usize]).expect("a free view is no other");
        (new.consumer, new.is_whole) = (consumer, false);
        let node = old.node;
        match change(&old.layout, &mut new.layout) {
            Ok(()) => self.attach(id, node),
            Err(error) => {
                self.free_views.push(id);
                return Err(error);
            }
        }
        Ok(id)
    }

    #[inline]
    fn free_view(&mut self) -> ViewId {
        self.free_views.pop().unwrap_or_else(|| self.new_view())
    }

    /// A place for one more view.
    #[cold]
    fn new_view(&mut self) -> ViewId {
        self.views.push(View {
            node: NodeId(0),
            layout: Layout::dense(&[]),
            consumer: None,
            is_whole: false,
            place: 0,
        });
        ViewId(last_place(&self.views))
    }

    /// Gives a node another state. The operands of a pending one are let go.
    pub fn set_state(&mut self, id: NodeId, state: State) {
        self.replace_state(id, state);
        self.remove_doomed();
    }

    /// Gives a pending node another way to its value: an operation on one view of a node that is not pending.
    pub fn redefine(&mut self, id: NodeId, kind: Kind, operand: NodeId, layout: Layout) {
        let view = self.add_view(operand, layout, Some(id));
        let State::Pending(recipe) = &mut self.nodes[id.index()].state else { unreachable!("the node is pending") };
        self.doomed.extend(recipe.views());
        (recipe.kind, recipe.detail, recipe.operands) = (kind, Detail::None, [Operand::View(view)][..].into());
        self.remove_doomed();
    }

    /// Fails a pending node, and its stream's next sync.
    pub fn fail(&mut self, id: NodeId, error: &Error) {
        self.stream_of(id).report(error);
        self.set_state(id, State::Failed(Box::new(error.clone())));
    }

    /// Points a view at the same elements in another node.
    pub fn move_view(&mut self, view: ViewId, node: NodeId, layout: Option<Layout>) {
        self.detach(view);
        if let Some(layout) = layout {
            let own = &mut self.views[view.0 as usize];
            (own.layout, own.is_whole) = (layout, false);
        }
        self.attach(view, node);
        self.remove_doomed();
    }

    /// Points all views of one node at another, which has the same elements.
    pub fn move_views(&mut self, from: NodeId, to: NodeId) {
        while let Some(&view) = self[from].views.last() {
            self.move_view(view, to, None);
        }
    }

    /// A node's views, without most of those that lie apart from `target`.
    pub fn views_near(&mut self, id: NodeId, target: &Layout) -> SmallVec<[ViewId; 4]> {
        let len = self[id].len;
        let Node { views, spans, .. } = &mut self.nodes[id.index()];
        if spans.is_none() && views.len() > FEW_VIEWS {
            let spans = spans.insert(Box::new(Spans::new(len)));
            views.iter().for_each(|&view| spans.insert(view, &self.views[view.0 as usize].layout));
        }
        spans.as_ref().map_or_else(|| views[..].into(), |spans| spans.near(target))
    }

    /// Removes a view, and all that only it kept alive.
    #[inline]
    pub fn remove_view(&mut self, view: ViewId) {
        self.detach(view);
        self.free_views.push(view);
        if !self.doomed.is_empty() {
            self.remove_doomed();
        }
    }

    fn remove_doomed(&mut self) {
        while let Some(view) = self.doomed.pop() {
            self.detach(view);
            self.free_views.push(view);
        }
    }

    #[inline(always)]
    fn replace_state(&mut self, id: NodeId, state: State) {
        debug_assert!(!matches!(state, State::Pending(_)), "a node is pending only from its birth");
        let node = &mut self.nodes[id.index()];
        if let State::Pending(recipe) = &node.state {
            self.backlogs[recipe.stream.index()].forget_one();
            for operand in &recipe.operands {
                if let Operand::View(view) = *operand {
                    self.doomed.push(view);
                }
            }
        }
        self.orphaned_bytes -= node.orphaned_bytes();
        node.state = state;
        let bytes = node.orphaned_bytes();
        self.add_orphan(bytes);
    }

    /// Counts the memory of a node that has just become an orphan, if it has.
    #[inline]
    fn add_orphan(&mut self, bytes: usize) {
        if bytes > 0 {
            self.largest_orphan = if self.orphaned_bytes == 0 { bytes } else { self.largest_orphan.max(bytes) };
            self.orphaned_bytes += bytes;
        }
    }

    #[inline(always)]
    fn attach(&mut self, id: ViewId, node: NodeId) {
        debug_assert!(
            self[id]
                .consumer
                .is_none_or(|consumer| self[node].recipe().is_none() || self[node].birth < self[consumer].birth),
            "a pending node is younger than its pending operands"
        );
        let (view, own) = (&mut self.views[id.0 as usize], &mut self.nodes[node.index()]);
        (view.node, view.place) = (node, own.views.len());
        own.views.push(id);
        if let Some(spans) = &mut own.spans {
            spans.insert(id, &view.layout);
        }
        match (view.consumer, own.trace) {
            (None, _) => {
                self.orphaned_bytes -= own.orphaned_bytes();
                own.names += 1;
            }
            (Some(consumer), Some(trace)) => {
                self.enter(consumer, self[consumer].trace.map_or(trace, |own| own.max(trace)))
            }
            (Some(_), None) => (),
        }
    }

    /// Makes a node that has no consumer one of a trace's.
    #[cold]
    pub(super) fn enter(&mut self, node: NodeId, trace: TraceId) {
        if self[node].trace.replace(trace).is_none() {
            self.traced.push(self.stamp(node));
        }
    }

    #[inline(always)]
    fn detach(&mut self, id: ViewId) {
        let View { node, consumer, place, ref layout, .. } = self.views[id.0 as usize];
        let own = &mut self.nodes[node.index()];
        debug_assert_eq!(own.views[place], id, "a view is removed once");
        if let Some(spans) = &mut own.spans {
            spans.remove(id, layout);
        }
        let last = own.views.pop().expect("it has the view");
        if last != id {
            (own.views[place], self.views[last.0 as usize].place) = (last, place);
        }
        if consumer.is_none() {
            own.names -= 1;
            let bytes = own.orphaned_bytes();
            self.add_orphan(bytes);
        }
        if last == id && place == 0 {
            self.free(node);
        }
    }

    /// Frees the place of a node that has no view.
    #[inline]
    fn free(&mut self, node: NodeId) {
        let own = &mut self[node];
        if own.views.capacity() > FEW_VIEWS {
            (own.views, own.spans) = (Vec::new(), None);
        }
        self.replace_state(node, State::Empty);
        self.free_nodes.push(node);
    }
}
