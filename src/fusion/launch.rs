//! Launches a kernel, and marks its outputs as stored.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Lane;
use super::graph::{Graph, NodeId, Operand, State};
use super::schedule::Scheduler;
use super::tune::Geometry;
use crate::backend::{Arg, Function, Grid};
use crate::error::Result;
use crate::ir::{Finish, header};
use crate::runtime::Allocation;

/// All that one kernel's launch needs. `N` names a node.
pub(super) struct Step<N> {
    function: Arc<dyn Function>,
    geometry: Geometry,
    pub words: Vec<u64>,
    /// The node and the operand that each scalar argument comes from.
    scalars: Vec<(N, usize)>,
    /// The memory of a stored node, or new memory for a pending one, and whether it is written.
    buffers: Vec<(N, bool)>,
    /// The nodes that it stores, each with its buffer.
    outputs: Vec<(N, usize)>,
    /// The nodes that it computes, and that stay pending.
    passed: Vec<N>,
}

impl Step<NodeId> {
    pub fn renamed<N>(self, name: impl Fn(NodeId) -> N) -> Step<N> {
        Step {
            function: self.function,
            geometry: self.geometry,
            words: self.words,
            scalars: self.scalars.into_iter().map(|(node, operand)| (name(node), operand)).collect(),
            buffers: self.buffers.into_iter().map(|(node, written)| (name(node), written)).collect(),
            outputs: self.outputs.into_iter().map(|(node, buffer)| (name(node), buffer)).collect(),
            passed: self.passed.into_iter().map(&name).collect(),
        }
    }
}

impl Scheduler {
    /// Launches the finished draft.
    pub fn launch(&mut self) -> Result<()> {
        let Self { graph, draft, lowered, .. } = self;
        let runtime = &graph.recipe(draft.roots[0]).lane.engine().runtime;
        let geometry = lowered.lower(draft, &runtime.specs);
        let buffers = draft.stores.iter().filter_map(|store| draft.accesses[store.access].buffer);
        let staying = draft.visits.iter().filter(|visit| visit.earlier.is_none() && visit.stays);
        // A node that could never be stored does not become more worth storing.
        let could_store = |&id: &NodeId| {
            graph[id].recipe().is_some() && graph[id].len() * graph[id].dtype.size() <= runtime.specs.memory_bytes / 2
        };
        let mut step = Step {
            function: runtime.function(&lowered.kernel)?,
            geometry,
            words: lowered.words.clone(),
            scalars: draft.scalars.clone(),
            buffers: draft.buffers.iter().map(|buffer| (buffer.node, buffer.written)).collect(),
            outputs: draft.outputs.iter().copied().zip(buffers).collect(),
            passed: staying.map(|visit| visit.node).filter(could_store).collect(),
        };
        step.run(graph, |node| node)?;
        self.routines.record(step);
        Ok(())
    }
}

impl<N: Copy> Step<N> {
    /// After an error nothing has changed.
    pub fn run(&mut self, graph: &mut Graph, node: impl Fn(N) -> NodeId) -> Result<()> {
        let lane = &graph.recipe(node(self.outputs[0].0)).lane;
        let (runtime, timeline) = (&lane.engine().runtime, lane.timeline());
        let mut buffers: SmallVec<[Arc<Allocation>; 8]> = SmallVec::new();
        for owner in self.buffers.iter().map(|&(owner, _)| &graph[node(owner)]) {
            buffers.push(match &owner.state {
                State::Stored(allocation) => allocation.clone(),
                _ => Arc::new(runtime.allocate(owner.len() * owner.dtype.size(), timeline)?),
            });
        }
        if self.geometry.finish != Finish::Alone {
            buffers.push(Arc::new(runtime.allocate(self.geometry.scratch_bytes, timeline)?));
        }
        let mut word = header::LEN;
        for &(source, operand) in &self.scalars {
            let Operand::Scalar(scalar) = &graph.recipe(node(source)).operands[operand] else { continue };
            for &bits in scalar.words() {
                self.words[word] = bits;
                word += 1;
            }
        }
        self.enqueue(lane, &buffers)?;

        if graph.started.iter().all(|known| known.id != timeline.id) {
            graph.started.push(timeline);
        }
        for &passed in &self.passed {
            let computed = &mut graph[node(passed)].notes.computed;
            *computed = computed.saturating_add(1);
        }
        for &(output, buffer) in &self.outputs {
            graph.set_state(node(output), State::Stored(buffers[buffer].clone()));
        }
        Ok(())
    }

    fn enqueue(&mut self, lane: &Lane, buffers: &[Arc<Allocation>]) -> Result<()> {
        let (runtime, timeline) = (&lane.engine().runtime, lane.timeline());
        let Geometry { groups, items, finish, blocks, .. } = self.geometry;
        let tickets = if finish == Finish::LastGroup { Some(runtime.tickets(timeline)?) } else { None };
        let is_written = |buffer: usize| self.buffers.get(buffer).is_none_or(|&(_, written)| written);
        timeline.enqueue(buffers.iter().enumerate().map(|(k, buffer)| (&**buffer, is_written(k))), |queue| {
            for (finishing, &groups) in (0..).zip(&[groups, blocks][..1 + usize::from(finish == Finish::Relaunch)]) {
                self.words[header::FINISHING] = finishing;
                let mut args: SmallVec<[Arg<'_>; 10]> = SmallVec::new();
                buffers
                    .iter()
                    .map(|buffer| &buffer.memory)
                    .chain(tickets)
                    .for_each(|memory| args.push(Arg::Buffer(memory)));
                args.push(Arg::Bytes(bytemuck::cast_slice(&self.words)));
                let grid = Grid { groups: [groups, 1, 1], items: [items, 1, 1], rank: 1 };
                // SAFETY: the arguments are those that the kernel was lowered with, and every view lies in its node.
                unsafe { queue.launch(&self.function, &grid, &args)? };
                runtime.counters.launches.fetch_add(1, Relaxed);
            }
            Ok(())
        })
    }
}
