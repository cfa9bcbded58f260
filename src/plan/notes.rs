//! What planning notes of each node: what it takes to compute, and so whether it is worth storing.

use std::ops::{Index, IndexMut};

use crate::graph::{Graph, Kind, NodeId, Stamp, State};

/// A value that is worth at most this many additions, and loads one array, is computed again for each view of it.
pub(super) const CHEAP: u32 = 8;
/// The same for a value that loads nothing.
const CHEAP_GENERATOR: u32 = 32;
/// Below so many elements, it matters little what is stored.
pub(super) const LARGE: usize = 1 << 15;
/// A broadcast with this many times the elements of its largest input is not stored just because the user holds it,
/// until it has been computed `PATIENCE` times.
const FAR_LARGER: usize = 8;
const PATIENCE: u8 = 8;
/// A cut leaves such a broadcast pending while its expression is no deeper than this.
pub(super) const SHALLOW: u32 = 32;
/// Why work is started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    /// One array is wanted. Other names may be the temporaries of the statement that asks for it.
    #[default]
    Read,
    Flush,
    /// Too much is pending.
    Cut,
    /// Memory is short. Nothing fails for that: it stays pending.
    MemoryPressure,
}

/// What it takes to compute a node with everything below it inlined. A cost is counted in additions.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub cost: u32,
    pub loads: u32,
    pub depth: u32,
    /// The distinct elements of the largest array that it loads.
    pub largest_input: usize,
    /// How often it, or a part that only it keeps alive, has been computed without being stored.
    pub age: u8,
    /// The number of elements of the largest stored array that has no name, and that it keeps alive.
    pub largest_orphan: usize,
}

impl Weight {
    pub(super) fn is_generator(self) -> bool {
        self.loads == 0 && self.cost <= CHEAP_GENERATOR
    }

    pub(super) fn is_cheap(self) -> bool {
        self.is_generator() || (self.loads == 1 && self.cost <= CHEAP)
    }
}

/// What it takes to compute a node from the roots below it.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub cost: u32,
    pub loads: u32,
    pub largest_input: usize,
    /// Whether it has any arithmetic that is dearer than an addition.
    pub has_function: bool,
    pub has_join: bool,
}

/// How far a root must be stored.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Need {
    /// It is asked for, or its consumers cannot compute it.
    #[default]
    Required,
    /// Its consumers would compute it several times. They do if no memory can be found for it.
    Preferred,
    /// Storing it may help later work, and is given up at the first failure.
    Optional,
}

/// Through which views the roots reach a node. Inlining it costs one computation for each distinct chain of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reading {
    #[default]
    Unread,
    /// Through one chain of views, with this hash. A root's own is 0.
    One(u64),
    Several,
}

/// What the last plan found out about a node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Note {
    pub is_root: bool,
    pub need: Need,
    /// Whether its consumers must compute it, since storing it has failed.
    pub is_too_large: bool,
    pub(super) reading: Reading,
    /// Whether it is costly, and a consumer broadcasts it widely.
    pub(super) is_spread: bool,
    /// How many elements its consumers read, counting repeats.
    pub(super) reads: usize,
    /// How many of them gather from it, and how many elements those take.
    pub(super) gathers: usize,
    pub(super) gathered: usize,
    /// Whether it is a root only for being read in several ways.
    pub(super) is_shared: bool,
    pub(super) weight: Weight,
    pub(super) effort: Effort,
}

/// A note for each node, by its index. Only those of the last plan's nodes mean anything.
#[derive(Default)]
pub(crate) struct Notes(Vec<Note>);

impl Index<NodeId> for Notes {
    type Output = Note;

    fn index(&self, id: NodeId) -> &Note {
        &self.0[id.index()]
    }
}

impl IndexMut<NodeId> for Notes {
    fn index_mut(&mut self, id: NodeId) -> &mut Note {
        &mut self.0[id.index()]
    }
}

pub(super) fn own_cost(kind: &Kind) -> u32 {
    match kind {
        Kind::Map(op) => op.cost(),
        Kind::Gather | Kind::Check(_) => CHEAP,
        _ => 1,
    }
}

impl Notes {
    /// Makes room for every node, and forgets what was noted of some.
    pub(super) fn forget(&mut self, graph: &Graph, nodes: &[NodeId]) {
        self.0.resize(graph.places(), Note::default());
        nodes.iter().for_each(|&node| self[node] = Note::default());
    }

    /// Makes a root of a node that has been added since the last plan.
    pub fn add_new_root(&mut self, graph: &Graph, node: NodeId) {
        self.forget(graph, &[node]);
        self[node].is_root = true;
    }

    /// Weighs a pending node whose pending operands have been weighed.
    pub fn weigh(&mut self, graph: &Graph, id: NodeId) {
        let (node, recipe) = (&graph[id], graph.recipe(id));
        let mut weight = Weight { cost: own_cost(&recipe.kind), age: node.computed, ..Weight::default() };
        for view in recipe.views().map(|view| &graph[view]) {
            let operand = &graph[view.node];
            let part = match &operand.state {
                State::Pending(recipe) if recipe.kind.is_inlined() => self[view.node].weight,
                _ => {
                    let largest_input = view.layout.distinct().len();
                    Weight { loads: 1, largest_input, largest_orphan: operand.len(), ..Weight::default() }
                }
            };
            // A point of a join loads only one of its pieces.
            (weight.cost, weight.loads) = match recipe.kind {
                Kind::Join(_) => (weight.cost.saturating_add(part.cost), weight.loads.max(part.loads)),
                _ => (weight.cost.saturating_add(part.cost), weight.loads.saturating_add(part.loads)),
            };
            weight.depth = weight.depth.max(part.depth + 1);
            weight.largest_input = weight.largest_input.max(part.largest_input);
            if operand.names == 0 {
                weight.age = weight.age.max(part.age);
                weight.largest_orphan = weight.largest_orphan.max(part.largest_orphan);
            }
        }
        self[id].weight = weight;
    }

    pub(super) fn is_far_larger(&self, graph: &Graph, id: NodeId) -> bool {
        let node = &graph[id];
        node.len() >= LARGE && node.len() / FAR_LARGER >= self[id].weight.largest_input
    }

    /// Whether a cut may leave a weighed node pending, without letting the pending work grow from step to step.
    pub fn can_stay(&self, graph: &Graph, id: NodeId) -> bool {
        let is_last = graph[id].views.len() == graph[id].names as usize;
        is_last && self[id].weight.depth <= SHALLOW
    }

    /// Whether a weighed node that was to be inlined holds an unnamed array of about its own size.
    pub fn would_free_memory(&self, graph: &Graph, id: NodeId) -> bool {
        let Note { is_root, is_too_large, weight, .. } = self[id];
        !is_root && !is_too_large && weight.largest_orphan >= graph[id].len() / 2 && weight.largest_orphan > 0
    }

    /// Whether a weighed node that a kernel computes on its way, and that is needed afterwards, should be stored.
    pub fn is_worth_storing(&self, graph: &Graph, id: NodeId, cause: Cause) -> bool {
        let (weight, computed) = (self[id].weight, graph[id].computed);
        if self[id].is_too_large {
            false
        } else if weight.is_generator() {
            // A value that loads nothing is stored only if a loop keeps building on it, which would grow without end.
            weight.age >= PATIENCE && weight.age > computed
        } else if self.is_far_larger(graph, id) {
            weight.age >= PATIENCE
        } else {
            weight.largest_orphan >= graph[id].len() || weight.age > 0 || (graph[id].names > 0 && cause != Cause::Read)
        }
    }

    /// Weighs the pending ones of some nodes, which include all their operands, and lists them from the oldest on.
    pub fn weigh_all(&mut self, graph: &Graph, nodes: &[NodeId]) -> Vec<Stamp> {
        let mut pending: Vec<Stamp> =
            nodes.iter().map(|&node| graph.stamp(node)).filter(|&stamp| graph.is_pending(stamp)).collect();
        pending.sort_unstable_by_key(|stamp| stamp.birth);
        pending.iter().for_each(|stamp| self.weigh(graph, stamp.node));
        pending
    }
}
