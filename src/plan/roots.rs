//! Picks the pending nodes that begin a kernel, the *roots*. All others are computed inside their consumers.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use rustc_hash::FxBuildHasher;

use crate::backend::Specs;
use crate::graph::{Graph, Kind, NodeId, Stamp, State};
use crate::layout::Layout;

/// A value that is worth at most this many additions, and loads one array, is computed again for each view of it.
const CHEAP: u32 = 8;
/// The same for a value that loads nothing.
const CHEAP_GENERATOR: u32 = 32;
/// On a GPU, a value without a name that is read through two views is computed twice if it takes no more than this.
/// The two load neighbouring elements, which costs less than a pass through memory. On a CPU the arithmetic costs more.
const TWICE: Effort = Effort { cost: 32, loads: 10 };
/// A value that is worth more than this is stored before it is broadcast to `LARGE` elements or more.
const COSTLY: u32 = 12;
const LARGE: usize = 1 << 15;
/// A broadcast with this many times the elements of its largest input is not stored just because the user holds it,
/// until it has been computed `PATIENCE` times.
const FAR_LARGER: usize = 8;
const PATIENCE: u8 = 8;
/// A cut leaves such a broadcast pending while its expression is no deeper than this.
const SHALLOW: u32 = 32;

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
struct Weight {
    cost: u32,
    loads: u32,
    depth: u32,
    /// The distinct elements of the largest array that it loads.
    largest_input: usize,
    /// How often it, or a part that only it keeps alive, has been computed without being stored.
    age: u8,
    /// The number of elements of the largest stored array that has no name, and that it keeps alive.
    largest_orphan: usize,
}

impl Weight {
    fn is_generator(self) -> bool {
        self.loads == 0 && self.cost <= CHEAP_GENERATOR
    }

    fn is_cheap(self) -> bool {
        self.is_generator() || (self.loads == 1 && self.cost <= CHEAP)
    }
}

/// What it takes to compute a node from the roots below it.
#[derive(Clone, Copy, Default)]
struct Effort {
    cost: u32,
    loads: u32,
}

/// Through which views the roots reach a node. Inlining it costs one computation for each distinct chain of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Reading {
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
    /// Whether it is a root that its consumers could also compute inline.
    pub is_optional: bool,
    /// Whether they must, since storing it has failed.
    pub is_too_large: bool,
    reading: Reading,
    /// Whether it is a root only for being read in several ways.
    is_shared: bool,
    weight: Weight,
    effort: Effort,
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

fn own_cost(kind: &Kind) -> u32 {
    match kind {
        Kind::Map(op) => op.cost(),
        Kind::Gather | Kind::Check(_) => CHEAP,
        _ => 1,
    }
}

impl Notes {
    /// Makes room for every node, and forgets what was noted of some.
    fn forget(&mut self, graph: &Graph, nodes: &[NodeId]) {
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

    fn is_far_larger(&self, graph: &Graph, id: NodeId) -> bool {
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

    /// Replaces the targets in `roots` by all the roots that they need, from the youngest to the oldest. `nodes` are the
    /// targets and all that they depend on.
    pub fn choose_roots(
        &mut self,
        (graph, specs): (&Graph, &Specs),
        nodes: &[NodeId],
        roots: &mut Vec<Stamp>,
        cause: Cause,
    ) {
        self.forget(graph, nodes);
        let pending = self.weigh_all(graph, nodes);
        roots.retain(|&target| graph.is_pending(target));
        for Stamp { node, .. } in roots.drain(..) {
            let can_wait = graph.recipe(node).kind.is_inlined()
                && self.is_far_larger(graph, node)
                && self[node].weight.depth <= SHALLOW;
            let is_root = matches!(cause, Cause::Read | Cause::Flush) || !can_wait;
            (self[node].is_root, self[node].reading) = (is_root, Reading::One(0));
        }
        for stamp in pending.iter().rev() {
            if self[stamp.node].reading != Reading::Unread {
                self.decide(graph, stamp.node);
            }
        }
        pending.iter().for_each(|stamp| self.reconsider(graph, specs, stamp.node));
        roots.extend(pending.into_iter().rev().filter(|stamp| self[stamp.node].is_root));
    }

    /// A node was weighed as if everything below it were inlined. With the roots there known, it may be cheap after all.
    fn reconsider(&mut self, graph: &Graph, specs: &Specs, id: NodeId) {
        let (node, recipe) = (&graph[id], graph.recipe(id));
        let mut effort = Effort { cost: own_cost(&recipe.kind), loads: 0 };
        for operand in recipe.views().map(|view| graph[view].node) {
            let is_inlined = graph[operand].recipe().is_some() && !self[operand].is_root;
            let part = if is_inlined { self[operand].effort } else { Effort { cost: 0, loads: 1 } };
            effort.cost = effort.cost.saturating_add(part.cost);
            effort.loads = if let Kind::Join(_) = recipe.kind {
                effort.loads.max(part.loads)
            } else {
                effort.loads.saturating_add(part.loads)
            };
        }
        let is_cheap = (effort.loads == 1 && effort.cost <= CHEAP)
            || (specs.is_gpu && node.views.len() == 2 && effort.loads <= TWICE.loads && effort.cost <= TWICE.cost);
        let is_spared = self[id].is_shared && node.names == 0 && is_cheap;
        let note = &mut self[id];
        (note.effort, note.is_root) = (effort, note.is_root && !is_spared);
    }

    /// Notes whether a node whose consumers are all decided is a root, and how it reads its operands.
    fn decide(&mut self, graph: &Graph, id: NodeId) {
        let note = self[id];
        let is_needed = note.is_root || !graph.recipe(id).kind.is_inlined();
        let is_root = is_needed || (note.reading == Reading::Several && !note.weight.is_cheap());
        (self[id].is_root, self[id].is_shared) = (is_root, is_root && !is_needed);
        let own = if is_root { Reading::One(0) } else { note.reading };
        for operand in 0..graph.recipe(id).operands.len() {
            let Some(view) = graph.recipe(id).view(operand) else { continue };
            let (layout, node): (&Layout, _) = (&graph[view].layout, graph[view].node);
            if graph[node].recipe().is_none() {
                continue;
            }
            let is_whole = layout.is_contiguous() && layout.len() == graph[node].len();
            let reading = match own {
                Reading::One(chain) if !is_whole => {
                    Reading::One(FxBuildHasher.hash_one((chain, &layout.shape[..], &layout.strides[..], layout.offset)))
                }
                same => same,
            };
            let is_spread = layout.repeats() && layout.len() >= LARGE;
            let is_indexed = matches!(graph.recipe(id).kind, Kind::Gather) && operand == 1;
            let is_costly = self[node].weight.cost > COSTLY;
            let note = &mut self[node];
            note.is_root |= is_indexed || (is_spread && is_costly);
            note.reading = if [Reading::Unread, reading].contains(&note.reading) { reading } else { Reading::Several };
        }
    }
}
