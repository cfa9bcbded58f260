//! Starts a long backlog of small operations through the greedy planner, as steps of merged launches.
//! Invariant: the graph is whole after each step, so whatever this leaves pending can be planned as usual.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Scheduler;
use crate::backend::Backend;
use crate::exec::kernel::take_check;
use crate::exec::merged::Step;
use crate::exec::run::call;
use crate::graph::{Kind, NodeId, Stamp, State, StreamRef, points};
use crate::plan::{Cause, Hindrance, Merging, Placing};

/// A shorter backlog is likely to be one step of a loop, which a program fuses better.
const MANY_NODES: usize = 96;
/// The nodes that are too large to be steps may together have as many points as so many steps.
const LARGE_STEPS: usize = 4;
/// A value with several consumers is stored, where a program might keep it in registers. Unless it is tiny, that costs as much as
/// planning so many nodes, or on the CPU device more in proportion to its size.
const SHARED_SHARE: usize = 4;
/// A cut leaves a named value pending if it is among so many of the youngest, since its statement may not have ended.
const UNFINISHED: usize = 4;

/// The pass cannot go on. The planner, which can recover from errors, takes the rest.
struct Stuck;

/// What a pass works on.
#[derive(Clone, Copy)]
struct Pass<'a> {
    stream: &'a StreamRef,
    merging: &'a Merging,
}

impl Scheduler {
    fn points(&self, node: NodeId) -> usize {
        let recipe = self.graph.recipe(node);
        match recipe.kind {
            Kind::Update { .. } if recipe.is_indexed_write() => {
                recipe.view(2).map_or(1, |index| self.graph[index].layout.len())
            }
            Kind::Update { is_wide: false } => recipe.region().len(),
            Kind::Reduce(..) => points(&self.graph, node).0.product(),
            _ => self.graph[node].len,
        }
    }

    /// Starts what it can of a backlog, if that is long and its nodes are small. Tells whether it has got to the end. The nodes that
    /// are then [postponed](crate::plan::Greedy::is_postponed) may stay pending.
    pub(super) fn start_backlog_greedily(&mut self, id: usize, cause: Cause) -> bool {
        let (stamps, loop_end) = (self.graph.backlogs[id].stamps(), self.graph.backlogs[id].loop_end);
        let is_loop = stamps.len() >= MANY_NODES || stamps.first().is_some_and(|oldest| oldest.birth < loop_end);
        if !is_loop || !matches!(cause, Cause::Cut | Cause::Flush) {
            return false;
        }
        let mut nodes = std::mem::take(&mut self.targets);
        stamps.clone_into(&mut nodes);
        self.graph.skip_traced(&mut nodes);
        let has_ended =
            !nodes.is_empty() && self.start_greedily(&nodes, if cause == Cause::Cut { UNFINISHED } else { 0 });
        self.targets = nodes;
        has_ended
    }

    /// Before a read of a pending node: starts what that needs, if it stems from a loop whose other steps the greedy planner has taken.
    pub fn end_loop(&mut self, node: NodeId) {
        let (backlog, is_pending) = self.graph.backlog_at(self.graph.recipe(node).stream.index());
        if backlog.loop_end == 0 {
            return;
        }
        backlog.retain(is_pending);
        let (mut nodes, Some(youngest)) = (backlog.stamps().to_vec(), backlog.stamps().last()) else { return };
        let loop_end = backlog.loop_end.min(youngest.birth + 1);
        backlog.loop_end = if nodes[0].birth < loop_end { loop_end } else { 0 };
        let mut needed = FxHashSet::from_iter([node]);
        for stamp in nodes.iter().rev() {
            if needed.contains(&stamp.node) {
                needed.extend(self.graph.recipe(stamp.node).views().map(|view| self.graph[view].node));
            }
        }
        nodes.retain(|stamp| needed.contains(&stamp.node));
        if nodes.first().is_some_and(|oldest| oldest.birth < loop_end) {
            self.start_greedily(&nodes, 0);
        }
    }

    /// Visits some pending nodes of one stream, from the oldest on, unless too many are large. So many of the youngest may be unfinished.
    fn start_greedily(&mut self, stamps: &[Stamp], unfinished: usize) -> bool {
        let stream = self.graph.stream_of(stamps[0].node).clone();
        let Some(merging) = Merging::of(&stream.runtime().specs) else { return false };
        let (mut large, mut shared, is_host) = (0_usize, 0, stream.runtime().specs.backend == Backend::Cpu);
        for stamp in stamps {
            let (node, points) = (&self.graph[stamp.node], self.points(stamp.node));
            if points > merging.tiny_points {
                large = large.saturating_add(if points > merging.points { points } else { 0 });
                let is_shared = node.views.len() > 1 && self.graph.recipe(stamp.node).kind.is_inlined();
                // On a GPU, storing a small value costs a phase, whatever its size.
                let cost = if is_host { points.min(merging.points) / merging.tiny_points } else { 1 };
                shared += usize::from(is_shared) * cost;
            }
        }
        if large > LARGE_STEPS * merging.points || shared * SHARED_SHARE > stamps.len() {
            return false;
        }
        let (pass, finished) = (Pass { stream: &stream, merging: &merging }, stamps.len().saturating_sub(unfinished));
        self.bound_caches();
        self.greedy.begin(&self.graph);
        let outcome = stamps.iter().enumerate().try_for_each(|(number, &node)| match self.graph.is_pending(node) {
            true if large > 0 && self.points(node.node) > merging.points => {
                match self.graph.recipe(node.node).kind.is_inlined() {
                    true => Ok(()),
                    false => self.plan_alone(node),
                }
            }
            true => self.visit(node, number >= finished, pass),
            false => Ok(()),
        });
        self.merger.launch(&mut self.graph, &mut self.started).is_ok() && outcome.is_ok()
    }

    /// Stores a node, or leaves it for its consumer to compute.
    fn visit(&mut self, stamp: Stamp, is_unfinished: bool, pass: Pass<'_>) -> Result<(), Stuck> {
        let (graph, node) = (&self.graph, stamp.node);
        let is_taken_in = match graph[node].views[..] {
            _ if matches!(graph.recipe(node).kind, Kind::Update { .. } | Kind::Call(_)) => false,
            [view] => {
                graph[view].consumer.map_or(is_unfinished, |consumer| graph.recipe(consumer).stream == pass.stream.id())
            }
            _ => false,
        };
        loop {
            let weighed = self.greedy.weigh(&self.graph, node);
            let placing = match weighed {
                Ok(()) if is_taken_in || self.greedy.is_unused_generator(&self.graph, node) => {
                    self.greedy.postpone(node);
                    return Ok(());
                }
                _ => weighed.and_then(|()| self.greedy.place(&mut self.graph, node)),
            };
            match placing {
                Ok(_) if matches!(self.graph.recipe(node).kind, Kind::Call(_)) => return self.call(node),
                Ok(placing) => return self.add_step(node, placing, pass),
                Err(Hindrance::Store(other)) => self.add_step(other, Placing::New, pass)?,
                Err(Hindrance::Unsupported)
                    if is_taken_in && self.graph[self.graph[node].views[0]].consumer.is_some() =>
                {
                    return Ok(());
                }
                Err(Hindrance::Unsupported) => return self.plan_alone(stamp),
            }
            // The planner may have taken it along with the other.
            if !self.graph.is_pending(stamp) {
                return Ok(());
            }
        }
    }

    /// Runs a routine whose operands are stored.
    fn call(&mut self, node: NodeId) -> Result<(), Stuck> {
        let Self { graph, started, merger, .. } = self;
        (merger.launch(graph, started).is_ok() && call(graph, node, started).is_ok()).then_some(()).ok_or(Stuck)
    }

    /// Has the planner store one node. Its small kernels join the batch.
    fn plan_alone(&mut self, node: Stamp) -> Result<(), Stuck> {
        self.run_program(&[node], Cause::Precaution, &FxHashMap::default()).map_err(|_| Stuck)
    }

    /// Stores a node that has been weighed.
    fn add_step(&mut self, node: NodeId, placing: Placing, Pass { stream, merging }: Pass<'_>) -> Result<(), Stuck> {
        let Self { graph, started, merger, greedy, kernel, .. } = self;
        kernel.build(graph, greedy, node, placing);
        let Some(kind) = merger.kinds.find_greedy(kernel, stream.runtime(), merging).map_err(|_| Stuck)? else {
            return self.plan_alone(self.graph.stamp(node));
        };
        merger.make_room(graph, started, (stream, kernel.checks.len())).map_err(|_| Stuck)?;
        let (batch, base) =
            (&mut merger.batch, graph.recipe(node).views().next().filter(|_| placing == Placing::InPlace));
        let base = base.map(|base| graph.stamp(graph[base].node));
        let (result, fresh) = match base {
            Some(base) => (graph[base.node].allocation().expect("a base is stored").clone(), 0),
            None => (batch.allocate(graph[node].bytes(), stream).map_err(|_| Stuck)?, 1 << (kernel.buffers.len() - 1)),
        };
        let checks = batch.add_checks(kernel.checks.iter().map(|&check| take_check(graph, check)));
        let buffers = kernel
            .buffers
            .iter()
            .map(|&own| if own == node { &result } else { graph[own].allocation().expect("an operand is stored") });
        batch.push(stream, Step { kind, words: &kernel.lowered.words, fresh, checks }, buffers);
        batch.add_result(graph.stamp(node));
        graph.set_state(node, State::Stored(result));
        // No two nodes may share memory. So if views of other parts keep the base alive, the result's views join them there.
        if let Some(base) = base.filter(|base| !graph[base.node].views.is_empty()) {
            graph.move_views(node, base.node);
            batch.add_result(base);
        }
        Ok(())
    }
}
