//! Launches a kernel, and marks its outputs as stored.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Lane;
use super::graph::{Graph, Kind, NodeId, Operand, State};
use super::schedule::Scheduler;
use super::tune::Geometry;
use crate::backend::{Arg, Function, Grid, Memory, with_fitting_group};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::ir::{Finish, header};
use crate::runtime::{Activity, Allocation, Judge};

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
    checks: Vec<N>,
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
            checks: self.checks.into_iter().map(&name).collect(),
        }
    }
}

impl Scheduler {
    /// The nodes that the draft computes and leaves pending, except those that could never be stored.
    pub fn passed_nodes(&self) -> Vec<NodeId> {
        let Self { graph, draft, .. } = self;
        let specs = &graph.recipe(draft.roots[0]).lane.engine().runtime.specs;
        let room = specs.buffer_bytes.min(specs.memory_bytes / 2);
        let staying =
            draft.visits.iter().filter(|visit| visit.earlier.is_none() && visit.stays).map(|visit| visit.node);
        staying.filter(|&id| graph[id].recipe().is_some() && graph[id].bytes() <= room).collect()
    }

    /// Launches the finished draft.
    pub fn launch(&mut self) -> Result<()> {
        if self.explanation.is_some() {
            self.pretend_to_launch();
            return Ok(());
        }
        let passed = self.passed_nodes();
        let Self { graph, draft, lowered, .. } = self;
        let runtime = &graph.recipe(draft.roots[0]).lane.engine().runtime;
        let (geometry, function) = with_fitting_group(runtime.specs.max_items, |max_items| {
            let geometry = lowered.lower(draft, &runtime.specs, max_items);
            let function = runtime.function(&lowered.kernel)?;
            function.profile().check_group(geometry.items).map(|()| (geometry, function))
        })?;
        let buffers = draft.stores.iter().filter_map(|store| draft.accesses[store.access].buffer);
        let mut step = Step {
            function,
            geometry,
            words: lowered.words.clone(),
            scalars: draft.scalars.clone(),
            buffers: draft.buffers.iter().map(|buffer| (buffer.node, buffer.written)).collect(),
            outputs: draft.outputs.iter().copied().zip(buffers).collect(),
            passed,
            checks: draft.checks.clone(),
        };
        step.run(graph, |node| node)?;
        self.routines.record(step);
        Ok(())
    }
}

impl<N: Copy> Step<N> {
    /// After an error the outputs are still pending, and their inputs unchanged. But a kernel that overwrites an input
    /// must never run twice, and a driver may have run one that it returns an error for. Then the outputs that
    /// read such an input have failed.
    pub fn run(&mut self, graph: &mut Graph, node: impl Fn(N) -> NodeId) -> Result<()> {
        let lane = &graph.recipe(node(self.outputs[0].0)).lane;
        let (runtime, timeline) = (&lane.engine().runtime, lane.timeline());
        let mut buffers: SmallVec<[Arc<Allocation>; 8]> = SmallVec::new();
        for owner in self.buffers.iter().map(|&(owner, _)| node(owner)) {
            buffers.push(match (&graph[owner].state, graph.destination_of(owner)) {
                (State::Stored(allocation), _) | (_, Some(allocation)) => allocation.clone(),
                _ => Arc::new(runtime.allocate(graph[owner].bytes(), timeline)?),
            });
        }
        if self.geometry.finish != Finish::Alone {
            buffers.push(Arc::new(runtime.allocate(self.geometry.scratch_bytes, timeline)?));
        }
        let tickets = (self.geometry.finish == Finish::LastGroup).then(|| runtime.tickets(timeline)).transpose()?;
        let mut words = std::mem::take(&mut self.words);
        for (word, bits) in words[header::LEN..].iter_mut().zip(self.scalars(graph, &node).flat_map(Scalar::into_words))
        {
            *word = bits;
        }
        let arguments = || self.describe(&buffers, self.scalars(graph, &node));
        let mut may_have_run = false;
        let mut enqueue = |records: Option<&Arc<dyn Memory>>, first_record: usize| {
            (may_have_run, words[header::RECORD]) = (true, first_record as u64);
            self.enqueue(lane, &buffers, [tickets, records], &mut words, &arguments)
        };
        let queued = if self.checks.is_empty() {
            enqueue(None, 0)
        } else {
            self.checking(graph, &node, lane, |page, first| enqueue(Some(page), first))
        };
        self.words = words;
        if let Err(error) = queued {
            if may_have_run {
                self.fail_spoilt_outputs(graph, &node, &error);
            }
            return Err(error);
        }

        if graph.started.iter().all(|known| known.id != timeline.id) {
            graph.started.push(timeline);
        }
        self.passed.iter().for_each(|&passed| graph.note_computed(node(passed)));
        for &(output, buffer) in &self.outputs {
            graph.set_state(node(output), State::Stored(buffers[buffer].clone()));
        }
        Ok(())
    }

    /// Fails the outputs that are computed from an input which the kernel may have overwritten.
    fn fail_spoilt_outputs(&self, graph: &mut Graph, node: &impl Fn(N) -> NodeId, error: &Error) {
        let written = self.buffers.iter().filter(|buffer| buffer.1).map(|buffer| node(buffer.0));
        let overwritten: Vec<NodeId> = written.filter(|&id| graph[id].recipe().is_none()).collect();
        let is_spoilt = |&output: &NodeId| !graph.find_below(output, |id| overwritten.contains(&id)).is_empty();
        let spoilt: Vec<NodeId> = self.outputs.iter().map(|output| node(output.0)).filter(is_spoilt).collect();
        for output in spoilt {
            graph.recipe(output).lane.report(error);
            graph.set_state(output, State::Failed(Box::new(error.clone())));
        }
    }

    /// Calls `launch` with a fault record for each check.
    fn checking(
        &self,
        graph: &Graph,
        node: &impl Fn(N) -> NodeId,
        lane: &Lane,
        launch: impl FnOnce(&Arc<dyn Memory>, usize) -> Result<()>,
    ) -> Result<()> {
        let strays = self.checks.iter().map(|&check| match &graph.recipe(node(check)).kind {
            Kind::Check(stray) => stray,
            _ => unreachable!("the node is a check"),
        });
        strays.clone().for_each(|stray| _ = stray.lock().as_ref().inspect(|stray| stray.assign_to(lane)));
        let judges = strays.clone().map(|stray| stray.lock().clone().map(|stray| stray as Arc<dyn Judge>));
        let receipt = lane.engine().runtime.with_fault_records(lane.timeline(), judges, launch)?;
        strays.filter_map(|stray| stray.lock().take()).for_each(|stray| stray.start(receipt));
        Ok(())
    }

    fn scalars(&self, graph: &Graph, node: &impl Fn(N) -> NodeId) -> impl Iterator<Item = Scalar> {
        let operands = self.scalars.iter().map(|&(source, operand)| graph.recipe(node(source)).operands[operand]);
        operands.filter_map(|operand| if let Operand::Scalar(scalar) = operand { Some(scalar) } else { None })
    }

    /// The scratch buffer comes after those of the nodes, and is written.
    fn is_written(&self, buffer: usize) -> bool {
        self.buffers.get(buffer).is_none_or(|&(_, written)| written)
    }

    /// The arguments as a log shows them.
    fn describe(&self, buffers: &[Arc<Allocation>], scalars: impl Iterator<Item = Scalar>) -> String {
        let borrow = |buffer: usize| if self.is_written(buffer) { "&mut " } else { "&" };
        let buffers = buffers.iter().enumerate().map(|(k, buffer)| format!("{}{} bytes", borrow(k), buffer.bytes));
        buffers.chain(scalars.map(|scalar| scalar.to_string())).collect::<Vec<_>>().join(", ")
    }

    fn enqueue(
        &self,
        lane: &Lane,
        buffers: &[Arc<Allocation>],
        [tickets, records]: [Option<&Arc<dyn Memory>>; 2],
        words: &mut [u64],
        arguments: &dyn Fn() -> String,
    ) -> Result<()> {
        let (runtime, timeline) = (&lane.engine().runtime, lane.timeline());
        let Geometry { groups, items, finish, blocks, .. } = self.geometry;
        timeline.enqueue(buffers.iter().enumerate().map(|(k, buffer)| (&**buffer, self.is_written(k))), |queue| {
            for (finishing, &groups) in (0..).zip(&[groups, blocks][..1 + usize::from(finish == Finish::Relaunch)]) {
                words[header::FINISHING] = finishing;
                let mut args: SmallVec<[Arg<'_>; 10]> = SmallVec::new();
                for memory in buffers.iter().map(|buffer| &buffer.memory).chain(tickets).chain(records) {
                    args.push(Arg::Buffer(memory));
                }
                args.push(Arg::Bytes(bytemuck::cast_slice(words)));
                let grid = Grid { groups: [groups, 1, 1], items: [items, 1, 1], rank: 1, local_bytes: 0 };
                let name = &self.function.profile().name;
                let activity = Activity::Launch { name, grid: (groups > 0).then_some(&grid), arguments };
                // SAFETY: the arguments are those that the kernel was lowered with, and every view lies in its node.
                runtime.observe(timeline, activity, || unsafe { queue.launch(&self.function, &grid, &args) })?;
            }
            Ok(())
        })
    }
}
