//! The values of one device, and who reads them.
//! Invariants: a node lives exactly as long as it has a view; a pending node is younger than its pending operands;
//! no two nodes share an allocation.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Lane;
use super::backlog::Backlog;
use super::indexing::Stray;
use super::plan::Notes;
use super::spans::Spans;
use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::ir::{Op, Reducer};
use crate::layout::{Layout, Region, Shape, Strides};
use crate::runtime::{Allocation, Timeline};

/// So many views of a node can be searched one by one.
pub(super) const FEW_VIEWS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ViewId(u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names a node even after its place has gone to another. Sorts from the oldest to the youngest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    pub birth: u64,
    pub node: NodeId,
}

/// One bit for each axis of a shape.
pub(super) type AxisSet = u32;

/// Folds `axes` of an operand. `positions` number its elements for a reducer that locates.
#[derive(Clone)]
pub(super) struct Fold {
    pub reducer: Reducer,
    pub axes: AxisSet,
    pub positions: Strides,
}

#[derive(Clone, Copy)]
pub(super) struct Join {
    pub axis: usize,
    /// Whether it is a stage of a larger join, and so never inlined.
    pub is_stored: bool,
}

#[derive(Clone)]
pub(super) enum Kind {
    /// The operands have the node's shape.
    Map(Op),
    /// Each element's own number.
    Indices,
    Reduce(Box<Fold>),
    /// The first operand, which is all of a node, with a region replaced by the second.
    Update(Box<Region>),
    /// The operands end to end along an axis. On that one they may have length 1.
    Join(Join),
    /// The first operand's indices, with 0 for those that are not below the second, a scalar. The first kernel that
    /// computes it takes its judge, so any kernel must compute all of it.
    Check(Arc<Mutex<Option<Arc<Stray>>>>),
    /// The second operand at the first one's indices. It has length 1 on their axes, and the indexed axis last.
    Gather,
}

impl Kind {
    /// Whether it can be computed inside its consumers.
    pub fn is_inlined(&self) -> bool {
        !matches!(self, Self::Reduce(_) | Self::Update(_) | Self::Join(Join { is_stored: true, .. }))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    View(ViewId),
    Scalar(Scalar),
}

pub(super) struct Recipe {
    pub kind: Kind,
    pub operands: SmallVec<[Operand; 3]>,
    pub lane: Lane,
}

impl Recipe {
    pub fn view(&self, operand: usize) -> Option<ViewId> {
        if let Operand::View(view) = self.operands[operand] { Some(view) } else { None }
    }

    pub fn views(&self) -> impl Iterator<Item = ViewId> + '_ {
        self.operands.iter().filter_map(|operand| if let Operand::View(view) = operand { Some(*view) } else { None })
    }
}

pub(super) enum State {
    Pending(Recipe),
    Stored(Arc<Allocation>),
    Failed(Box<Error>),
    /// It has no elements, or its place is free.
    Empty,
}

/// A dense value in C order. A pending one has no axis of length 1.
pub(super) struct Node {
    pub shape: Shape,
    pub dtype: DType,
    pub birth: u64,
    pub state: State,
    pub views: SmallVec<[ViewId; 4]>,
    /// The same views by their offsets, once a write has had to search more than `FEW_VIEWS`.
    spans: Option<Box<Spans>>,
    /// How many of its views are arrays of the user's.
    pub names: u32,
    pub notes: Notes,
}

impl Node {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its elements, whether or not they are stored.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        if let State::Pending(recipe) = &self.state { Some(recipe) } else { None }
    }

    /// Its memory, if only pending work keeps that alive.
    fn orphaned_bytes(&self) -> usize {
        match &self.state {
            State::Stored(allocation) if self.names == 0 => allocation.bytes,
            _ => 0,
        }
    }
}

/// Some elements of a node: an array of the user's, or an operand of a pending node.
pub(super) struct View {
    pub node: NodeId,
    pub layout: Layout,
    pub consumer: Option<NodeId>,
    /// Its place in the node's list.
    place: usize,
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    views: Vec<View>,
    free_nodes: Vec<NodeId>,
    free_views: Vec<ViewId>,
    doomed: Vec<ViewId>,
    births: u64,
    /// The timelines that were given work under the lock.
    pub started: SmallVec<[&'static Timeline; 2]>,
    /// By the number of a lane's timeline.
    pub backlogs: Vec<Backlog>,
    /// The memory that only pending work keeps alive, and its largest piece since there was none.
    pub orphaned_bytes: usize,
    pub largest_orphan: usize,
    /// While work is scheduled, a power of two near the memory that no named array takes; else 0.
    pub room: usize,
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

impl Graph {
    pub fn stamp(&self, node: NodeId) -> Stamp {
        Stamp { birth: self[node].birth, node }
    }

    pub fn is_pending(&self, stamp: Stamp) -> bool {
        self[stamp.node].birth == stamp.birth && self[stamp.node].recipe().is_some()
    }

    pub fn destination_of(&self, node: NodeId) -> Option<&Arc<Allocation>> {
        self.destination.as_ref().filter(|(own, _)| *own == node).map(|(_, allocation)| allocation)
    }

    /// The recipe of a node that is known to be pending.
    pub fn recipe(&self, node: NodeId) -> &Recipe {
        self[node].recipe().expect("the node is pending")
    }

    pub fn backlog(&mut self, lane: &Lane) -> &mut Backlog {
        let id = lane.timeline().id;
        if self.backlogs.len() <= id {
            self.backlogs.resize_with(id + 1, Backlog::default);
        }
        &mut self.backlogs[id]
    }

    /// Adds an empty node, which the caller must give a view.
    pub fn add_node(&mut self, shape: Shape, dtype: DType) -> NodeId {
        self.births += 1;
        let (birth, notes) = (self.births, Notes::default());
        if let Some(id) = self.free_nodes.pop() {
            let node = &mut self[id];
            (node.shape, node.dtype, node.birth, node.notes) = (shape, dtype, birth, notes);
            return id;
        }
        self.nodes.push(Node {
            shape,
            dtype,
            birth,
            state: State::Empty,
            views: SmallVec::new(),
            spans: None,
            names: 0,
            notes,
        });
        NodeId(last_place(&self.nodes))
    }

    pub fn add_view(&mut self, node: NodeId, layout: Layout, consumer: Option<NodeId>) -> ViewId {
        let view = View { node, layout, consumer, place: 0 };
        let id = if let Some(id) = self.free_views.pop() {
            self.views[id.0 as usize] = view;
            id
        } else {
            self.views.push(view);
            ViewId(last_place(&self.views))
        };
        self.attach(id, node);
        id
    }

    /// Gives a node another state. The operands of a pending one are let go.
    pub fn set_state(&mut self, id: NodeId, state: State) {
        self.replace_state(id, state);
        self.remove_views(|_| ());
    }

    /// Points a view at the same elements in another node.
    pub fn move_view(&mut self, view: ViewId, node: NodeId, layout: Option<Layout>) {
        self.detach(view);
        if let Some(layout) = layout {
            self.views[view.0 as usize].layout = layout;
        }
        self.attach(view, node);
        self.remove_views(|_| ());
    }

    /// A node's views, without most of those that lie apart from `target`.
    pub fn views_near(&mut self, id: NodeId, target: &Layout) -> SmallVec<[ViewId; 4]> {
        let len = self[id].len();
        let Node { views, spans, .. } = &mut self.nodes[id.index()];
        if spans.is_none() && views.len() > FEW_VIEWS {
            let spans = spans.insert(Box::new(Spans::new(len)));
            views.iter().for_each(|&view| spans.insert(view, &self.views[view.0 as usize].layout));
        }
        spans.as_ref().map_or_else(|| views.clone(), |spans| spans.near(target))
    }

    /// Removes the views that `choose` lists, and all that only they kept alive.
    pub fn remove_views(&mut self, choose: impl FnOnce(&mut Vec<ViewId>)) {
        choose(&mut self.doomed);
        while let Some(view) = self.doomed.pop() {
            self.detach(view);
            self.free_views.push(view);
        }
    }

    fn replace_state(&mut self, id: NodeId, state: State) {
        if let State::Pending(recipe) = &state {
            let stamp = self.stamp(id);
            self.backlog(&recipe.lane).add(stamp);
        }
        if let State::Pending(recipe) = &self.nodes[id.index()].state {
            self.backlogs[recipe.lane.timeline().id].forget_one();
            recipe.views().for_each(|view| self.doomed.push(view));
        }
        self.change(id, |node| node.state = state);
    }

    fn attach(&mut self, id: ViewId, node: NodeId) {
        let place = self[node].views.len();
        let view = &mut self.views[id.0 as usize];
        (view.node, view.place) = (node, place);
        let named = u32::from(view.consumer.is_none());
        if let Some(spans) = &mut self.nodes[node.index()].spans {
            spans.insert(id, &view.layout);
        }
        self.change(node, |node| {
            node.views.push(id);
            node.names += named;
        });
    }

    fn detach(&mut self, id: ViewId) {
        let View { node, consumer, place, .. } = self[id];
        if let Some(spans) = &mut self.nodes[node.index()].spans {
            spans.remove(id, &self.views[id.0 as usize].layout);
        }
        self.change(node, |node| {
            node.views.swap_remove(place);
            node.names -= u32::from(consumer.is_none());
        });
        if let Some(&moved) = self[node].views.get(place) {
            self.views[moved.0 as usize].place = place;
        } else if place == 0 {
            self.replace_state(node, State::Empty);
            self[node].spans = None;
            self.free_nodes.push(node);
        }
    }

    /// Changes a node, and keeps the count of orphaned memory.
    #[inline]
    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id.index()];
        self.orphaned_bytes -= node.orphaned_bytes();
        change(node);
        if let bytes @ 1.. = node.orphaned_bytes() {
            self.largest_orphan = if self.orphaned_bytes == 0 { bytes } else { self.largest_orphan.max(bytes) };
            self.orphaned_bytes += bytes;
        }
    }
}
