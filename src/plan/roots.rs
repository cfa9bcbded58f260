//! Picks the pending nodes that begin a kernel, the *roots*. All others are computed inside their consumers.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::notes::{CHEAP, Cause, Effort, LARGE, Need, Note, Notes, Reading, SHALLOW, Weight, own_cost};
use crate::backend::{Backend, Specs};
use crate::graph::{Graph, Kind, NodeId, Stamp, View};
use crate::layout::Layout;

/// On a GPU, a value without a name that is read through two views is computed twice if it takes no more than this.
/// The two load neighbouring elements, which costs less than a pass through memory. On a CPU the arithmetic costs more.
const TWICE_COST: u32 = 32;
const TWICE_LOADS: u32 = 10;
/// A value that is worth more than this is stored before it is broadcast to `LARGE` elements or more.
const COSTLY: u32 = 12;
/// A value is *vast* if it has so many times the elements of its largest input.
const VAST: usize = 16;
/// A flush leaves a vast value of so many bytes pending, once a consumer has used it.
const UNFLUSHED_BYTES: usize = 16 << 20;
/// One of so many bytes is computed again wherever it is read, if that is worth at most `RECOMPUTED` additions, and
/// `RECOMPUTED_IN_ALL` for all its consumers together.
const RECOMPUTED_BYTES: usize = 4 << 20;
const RECOMPUTED: u32 = 24;
const RECOMPUTED_IN_ALL: usize = 64;
/// But a broadcast repeats that work. The most additions that an element may then come to, if it has a division or a
/// function, and on a CPU if it has not.
const REPEATED_FUNCTIONS: usize = 48;
const REPEATED_ON_CPU: usize = 512;
/// Gathers of less than one element in so many of a pending node compute only those.
pub(super) const SPARSE: usize = 8;
/// Each view of a join tests its pieces again. A CPU is faster to store a join that is read more than so many times over.
const JOIN_READS: usize = 5;

impl Notes {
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
            if can_wait && cause != Cause::Read && self.has_served(graph, node) {
                continue;
            }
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

    /// Whether a weighed node is too large to be stored only for having a name, now that a consumer has used it.
    fn has_served(&self, graph: &Graph, id: NodeId) -> bool {
        let node = &graph[id];
        let Weight { largest_input, largest_orphan, .. } = self[id].weight;
        node.is_used
            && node.bytes() >= UNFLUSHED_BYTES
            && node.len() / VAST >= largest_input
            && node.len() > largest_orphan
    }

    /// What it takes to compute a node, whose operands have been reconsidered.
    fn effort(&self, graph: &Graph, id: NodeId) -> Effort {
        let recipe = graph.recipe(id);
        let (cost, is_join) = (own_cost(&recipe.kind), matches!(recipe.kind, Kind::Join(_)));
        let mut effort = Effort {
            cost,
            has_function: matches!(recipe.kind, Kind::Map(_)) && cost > 1,
            has_join: is_join,
            ..Effort::default()
        };
        for View { node, layout, .. } in recipe.views().map(|view| &graph[view]) {
            let part = if graph[*node].recipe().is_some() && !self[*node].is_root {
                self[*node].effort
            } else {
                Effort { loads: 1, largest_input: layout.distinct().len(), ..Effort::default() }
            };
            effort.cost = effort.cost.saturating_add(part.cost);
            effort.loads = if is_join { effort.loads.max(part.loads) } else { effort.loads.saturating_add(part.loads) };
            effort.largest_input = effort.largest_input.max(part.largest_input);
            effort.has_function |= part.has_function;
            effort.has_join |= part.has_join;
        }
        effort
    }

    /// A node was weighed as if everything below it were inlined. With the roots there known, it may be cheap after all.
    fn reconsider(&mut self, graph: &Graph, specs: &Specs, id: NodeId) {
        let (node, effort, note) = (&graph[id], self.effort(graph, id), &mut self[id]);
        let consumers = node.views.len() - node.names as usize;
        let is_cheap = (effort.loads == 1 && effort.cost <= CHEAP)
            || (specs.is_gpu && node.views.len() == 2 && effort.loads <= TWICE_LOADS && effort.cost <= TWICE_COST);
        let (repeats, cost) = (note.reads / node.len(), effort.cost as usize);
        let most_work = match effort.has_function {
            true => REPEATED_FUNCTIONS,
            false if specs.is_gpu => usize::MAX,
            false => REPEATED_ON_CPU,
        };
        let is_recomputed = node.bytes() >= RECOMPUTED_BYTES
            && node.len() / VAST >= effort.largest_input
            && effort.cost <= RECOMPUTED
            && consumers * cost <= RECOMPUTED_IN_ALL
            && repeats.saturating_mul(cost) <= most_work;
        let is_slow_join = specs.backend == Backend::Cpu
            && effort.has_join
            && note.reading == Reading::Several
            && note.reads / JOIN_READS > node.len()
            && node.len() >= LARGE;
        note.effort = effort;
        if note.is_root && note.need == Need::Required {
            return;
        }
        let is_spared = is_recomputed || (note.is_shared && node.names == 0 && is_cheap);
        (note.is_root, note.need) = (is_slow_join || (note.is_root && !is_spared), Need::Preferred);
    }

    /// Whether a node's gathers had better find it stored: they take much of it, or other work will compute all of it.
    fn is_gathered_whole(&self, graph: &Graph, id: NodeId) -> bool {
        let (node, Note { gathers, gathered, weight, .. }) = (&graph[id], self[id]);
        let has_other_consumers = node.views.len() - node.names as usize > gathers;
        let is_wanted_later = has_other_consumers && !weight.is_generator() && !self.is_far_larger(graph, id);
        gathers > 0 && (gathered > node.len() / SPARSE || is_wanted_later)
    }

    /// Notes whether a node whose consumers are all decided is a root, and how it reads its operands.
    fn decide(&mut self, graph: &Graph, id: NodeId) {
        let (recipe, is_gathered_whole, note) = (graph.recipe(id), self.is_gathered_whole(graph, id), &mut self[id]);
        note.is_root |= !recipe.kind.is_inlined();
        if !note.is_root {
            let is_spread = note.is_spread || is_gathered_whole;
            note.is_shared = !is_spread && note.reading == Reading::Several && !note.weight.is_cheap();
            (note.is_root, note.need) = (is_spread || note.is_shared, Need::Preferred);
        }
        let own = if note.is_root { Reading::One(0) } else { note.reading };
        for operand in 0..recipe.operands.len() {
            let Some(view) = recipe.view(operand) else { continue };
            let (layout, node): (&Layout, _) = (&graph[view].layout, graph[view].node);
            if graph[node].recipe().is_none() {
                continue;
            }
            let is_whole = layout.is_contiguous() && layout.len() == graph[node].len();
            let is_gathered = matches!(recipe.kind, Kind::Gather) && operand == 1;
            let reading = match own {
                // A few elements cost little, however many gathers take them.
                Reading::One(_) if is_gathered => Reading::One(1),
                Reading::One(chain) if !is_whole => {
                    Reading::One(FxBuildHasher.hash_one((chain, &layout.shape[..], &layout.strides[..], layout.offset)))
                }
                same => same,
            };
            let note = &mut self[node];
            note.reads = note.reads.saturating_add(if is_gathered { graph[id].len() } else { layout.len() });
            if is_gathered {
                (note.gathers, note.gathered) = (note.gathers + 1, note.gathered.saturating_add(graph[id].len()));
            } else {
                note.is_spread |= layout.repeats() && layout.len() >= LARGE && note.weight.cost > COSTLY;
            }
            note.reading = if [Reading::Unread, reading].contains(&note.reading) { reading } else { Reading::Several };
        }
    }
}
