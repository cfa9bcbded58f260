//! One launch of a fused kernel, which stores some pending nodes.
//! Invariant: a kernel that overwrites an input is queued at most once.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Arg, Function, Grid, Memory};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::graph::{Graph, Kind, NodeId, Operand, State, StreamRef, find_below};
use crate::ir::{Finish, header};
use crate::plan::{Geometry, KernelBuilder};
use crate::runtime::{Activity, Allocation, FaultHandler, Timeline};

/// The timelines that have been given work, and must hand it to the device once the engine's lock is let go.
pub(crate) type Started = SmallVec<[&'static Timeline; 2]>;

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
    /// The nodes that check indices, in the order of their fault records.
    checks: Vec<N>,
}

impl Step<NodeId> {
    pub fn new(
        builder: &KernelBuilder,
        (function, geometry, words): (Arc<dyn Function>, Geometry, Vec<u64>),
        passed: Vec<NodeId>,
    ) -> Self {
        let buffers = builder.stores.iter().filter_map(|store| builder.accesses[store.access].buffer);
        Self {
            function,
            geometry,
            words,
            scalars: builder.scalars.clone(),
            buffers: builder.buffers.iter().map(|buffer| (buffer.node, buffer.written)).collect(),
            outputs: builder.outputs.iter().copied().zip(buffers).collect(),
            passed,
            checks: builder.checks.clone(),
        }
    }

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

impl<N: Copy> Step<N> {
    /// After an error the outputs are still pending, and their inputs unchanged. But a kernel that overwrites an input
    /// must never run twice, and a driver may have run one that it returns an error for. Then the outputs that
    /// read such an input have failed.
    pub fn run(&mut self, graph: &mut Graph, started: &mut Started, node: impl Fn(N) -> NodeId) -> Result<()> {
        let stream = &graph.recipe(node(self.outputs[0].0)).stream;
        let (runtime, timeline) = (stream.runtime(), stream.timeline());
        let mut buffers: SmallVec<[Arc<Allocation>; 8]> = SmallVec::new();
        for owner in self.buffers.iter().map(|&(owner, _)| node(owner)) {
            buffers.push(match (&graph[owner].state, graph.destination_of(owner)) {
                (State::Stored(allocation), _) | (_, Some(allocation)) => allocation.clone(),
                _ => Arc::new(runtime.allocate(graph[owner].bytes(), timeline)?),
            });
        }
        debug_assert!(
            self.buffers.iter().zip(&buffers).all(|(&(owner, written), buffer)| {
                // Its node holds one reference, and this list the other.
                !written
                    || graph[node(owner)].recipe().is_some()
                    || (Arc::strong_count(buffer) == 2 && !buffer.is_borrowed)
            }),
            "a kernel overwrites only memory that nobody else holds"
        );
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
            self.enqueue(stream, &buffers, [tickets, records], &mut words, &arguments)
        };
        let queued = if self.checks.is_empty() {
            enqueue(None, 0)
        } else {
            self.checking(graph, &node, stream, |page, first| enqueue(Some(page), first))
        };
        self.words = words;
        if let Err(error) = queued {
            if may_have_run {
                self.fail_spoilt_outputs(graph, &node, &error);
            }
            return Err(error);
        }

        if started.iter().all(|known| known.id != timeline.id) {
            started.push(timeline);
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
        let is_spoilt = |&output: &NodeId| !find_below(graph, output, |id| overwritten.contains(&id)).is_empty();
        let spoilt: Vec<NodeId> = self.outputs.iter().map(|output| node(output.0)).filter(is_spoilt).collect();
        for output in spoilt {
            graph.recipe(output).stream.report(error);
            graph.set_state(output, State::Failed(Box::new(error.clone())));
        }
    }

    /// Calls `launch` with a fault record for each check.
    fn checking(
        &self,
        graph: &Graph,
        node: &impl Fn(N) -> NodeId,
        stream: &StreamRef,
        launch: impl FnOnce(&Arc<dyn Memory>, usize) -> Result<()>,
    ) -> Result<()> {
        let strays = self.checks.iter().map(|&check| match &graph.recipe(node(check)).kind {
            Kind::Check(stray) => stray,
            _ => unreachable!("the node is a check"),
        });
        strays.clone().for_each(|stray| _ = stray.lock().as_ref().inspect(|stray| stray.assign_to(stream.failures())));
        let handlers = strays.clone().map(|stray| stray.lock().clone().map(|stray| stray as Arc<dyn FaultHandler>));
        let receipt = stream.runtime().with_fault_records(stream.timeline(), handlers, launch)?;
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
        stream: &StreamRef,
        buffers: &[Arc<Allocation>],
        [tickets, records]: [Option<&Arc<dyn Memory>>; 2],
        words: &mut [u64],
        arguments: &dyn Fn() -> String,
    ) -> Result<()> {
        let (runtime, timeline) = (stream.runtime(), stream.timeline());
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
