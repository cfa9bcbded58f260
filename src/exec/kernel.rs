//! Compiles and launches one fused kernel, which stores some pending nodes.
//! Invariant: a kernel that overwrites an input is queued at most once.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Arg, Function, Grid, Memory, with_fitting_group};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::failure::IndexCheck;
use crate::graph::{Detail, Graph, NodeId, Operand, State, StreamRef, find_below};
use crate::ir::{Finish, header};
use crate::plan::{Bindings, Fused, Geometry, Lowering, Survey};
use crate::runtime::{Activity, Allocation, FaultHandler, Receipt, Runtime, Timeline};

/// The timelines that have been given work, and must hand it to the device once the engine's lock is let go.
#[derive(Default)]
pub(crate) struct Started(pub SmallVec<[&'static Timeline; 2]>);

impl Started {
    pub(super) fn add(&mut self, timeline: &'static Timeline) {
        if self.0.iter().all(|known| known.id != timeline.id) {
            self.0.push(timeline);
        }
    }
}

/// A kernel that is ready for one version of its program's bindings.
pub(super) struct Compiled {
    lowering: Lowering,
    function: Arc<dyn Function>,
    version: u64,
}

impl Compiled {
    /// Brings what a kernel was last compiled to up to date.
    fn renew<'a>(
        known: &'a mut Option<Self>,
        kernel: &Fused,
        bindings: &Bindings,
        runtime: &Runtime,
    ) -> Result<&'a mut Self> {
        let (values, version, specs) = (bindings.values(), bindings.version(), &runtime.specs);
        if !known.as_mut().is_some_and(|known| known.version == version || known.lowering.shift(kernel, values, specs))
        {
            let mut lowering = known.take().map_or_else(|| Lowering::new(kernel), |known| known.lowering);
            let function = with_fitting_group(specs.max_items, |max_items| {
                lowering.lower(kernel, values, specs, max_items);
                let function = runtime.function(&lowering.lowered.kernel)?;
                function.profile().check_group(lowering.geometry.items).map(|()| function)
            })?;
            *known = Some(Self { lowering, function, version });
        }
        let compiled = known.as_mut().expect("it has been compiled");
        compiled.version = version;
        Ok(compiled)
    }

    /// The buffers are the kernel's own, and then any for its partial results.
    fn enqueue(
        &mut self,
        (kernel, stream): (&Fused, &StreamRef),
        buffers: &[&Allocation],
        [tickets, records]: [Option<&Arc<dyn Memory>>; 2],
        arguments: &dyn Fn() -> String,
    ) -> Result<()> {
        let (runtime, timeline, words) = (stream.runtime(), stream.timeline(), &mut self.lowering.lowered.words);
        let Geometry { groups, items, finish, blocks, .. } = self.lowering.geometry;
        let uses = buffers.iter().enumerate().map(|(k, buffer)| (*buffer, is_written(kernel, k)));
        timeline.enqueue(uses, |queue| {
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

/// The buffer of partial results comes after those of the nodes, and is written.
fn is_written(kernel: &Fused, buffer: usize) -> bool {
    kernel.buffers.get(buffer).is_none_or(|buffer| buffer.written)
}

/// The work that a program runs on.
pub(super) struct Site<'a> {
    pub graph: &'a mut Graph,
    pub survey: &'a Survey,
    pub started: &'a mut Started,
}

impl Site<'_> {
    /// After an error the outputs are still pending, and their inputs unchanged. But a kernel that overwrites an input
    /// must never run twice, and a driver may have run one that it returns an error for. Then the outputs that
    /// read such an input have failed.
    pub fn launch(mut self, kernel: &Fused, bindings: &Bindings, known: &mut Option<Compiled>) -> Result<()> {
        let stream = &self.graph.recipe(self.survey.node(kernel.outputs[0].node)).stream;
        let (runtime, timeline) = (stream.runtime(), stream.timeline());
        let compiled = Compiled::renew(known, kernel, bindings, runtime)?;
        let Geometry { finish, scratch_bytes, .. } = compiled.lowering.geometry;
        let results = self.results(kernel, stream)?;
        let scratch = (finish != Finish::Alone).then(|| runtime.allocate(scratch_bytes, timeline)).transpose()?;
        let mut buffers: SmallVec<[&Allocation; 8]> = SmallVec::new();
        for (number, buffer) in kernel.buffers.iter().enumerate() {
            let result = || Some(&results[kernel.outputs.iter().position(|output| output.buffer == number)?]);
            buffers
                .push(self.graph[self.survey.node(buffer.node)].allocation().or_else(result).expect("it has memory"));
        }
        if let Some(scratch) = &scratch {
            buffers.push(scratch);
        }
        let tickets = (finish == Finish::LastGroup).then(|| runtime.tickets(timeline)).transpose()?;
        let words = compiled.lowering.lowered.words[header::LEN..].iter_mut();
        words.zip(self.scalars(kernel).flat_map(Scalar::into_words)).for_each(|(word, bits)| *word = bits);

        let (arguments, mut may_have_run) = (|| self.describe(kernel, &buffers), false);
        let mut enqueue = |records: Option<&Arc<dyn Memory>>, first_record: usize| {
            (may_have_run, compiled.lowering.lowered.words[header::RECORD]) = (true, first_record as u64);
            compiled.enqueue((kernel, stream), &buffers, [tickets, records], &arguments)
        };
        let queued = if kernel.checks.is_empty() {
            enqueue(None, 0).map(|()| None)
        } else {
            self.checking(kernel, stream, |page, first| enqueue(Some(page), first)).map(Some)
        };
        drop(buffers);
        match queued {
            Ok(receipt) => receipt.into_iter().for_each(|receipt| self.start_checks(kernel, receipt)),
            Err(error) => {
                if may_have_run {
                    self.fail_spoilt_outputs(kernel, &error);
                }
                return Err(error);
            }
        }

        self.started.add(timeline);
        for &(node, could_be_stored) in &kernel.passed {
            self.graph.note_computed(self.survey.node(node), could_be_stored);
        }
        for (output, result) in kernel.outputs.iter().zip(results) {
            self.graph.set_state(self.survey.node(output.node), State::Stored(result));
        }
        Ok(())
    }

    /// The memory of each output: an input's, or new.
    #[inline]
    fn results(&self, kernel: &Fused, stream: &StreamRef) -> Result<SmallVec<[Arc<Allocation>; 2]>> {
        let mut buffers = SmallVec::new();
        for output in &kernel.outputs {
            let node = self.survey.node(kernel.buffers[output.buffer].node);
            let stored = self.graph[node].allocation();
            debug_assert!(
                stored.is_none_or(Allocation::can_be_overwritten),
                "a kernel overwrites only memory that nobody else holds"
            );
            buffers.push(match stored.or_else(|| self.graph.destination_of(node)) {
                Some(allocation) => allocation.clone(),
                None => Arc::new(stream.runtime().allocate(self.graph[node].bytes(), stream.timeline())?),
            });
        }
        Ok(buffers)
    }

    fn scalars(&self, kernel: &Fused) -> impl Iterator<Item = Scalar> {
        let operand = |&(node, operand): &(_, usize)| self.graph.recipe(self.survey.node(node)).operands[operand];
        kernel
            .scalars
            .iter()
            .map(operand)
            .filter_map(|own| if let Operand::Scalar(scalar) = own { Some(scalar) } else { None })
    }

    /// The arguments as a log shows them.
    fn describe(&self, kernel: &Fused, buffers: &[&Allocation]) -> String {
        let borrow = |buffer: usize| if is_written(kernel, buffer) { "&mut " } else { "&" };
        let buffers = buffers.iter().enumerate().map(|(k, buffer)| format!("{}{} bytes", borrow(k), buffer.bytes));
        buffers.chain(self.scalars(kernel).map(|scalar| scalar.to_string())).collect::<Vec<_>>().join(", ")
    }

    /// Calls `launch` with a fault record for each check.
    fn checking(
        &self,
        kernel: &Fused,
        stream: &StreamRef,
        launch: impl FnOnce(&Arc<dyn Memory>, usize) -> Result<()>,
    ) -> Result<Receipt> {
        let checks = kernel.checks.iter().map(|&node| match &self.graph.recipe(self.survey.node(node)).detail {
            Detail::Check(check) => Some(check),
            _ => None,
        });
        checks.clone().flatten().for_each(|check| check.assign_to(stream.failures()));
        let handlers = checks.map(|check| check.map(|check| Arc::<IndexCheck>::clone(check) as Arc<dyn FaultHandler>));
        stream.runtime().with_fault_records(stream.timeline(), handlers, launch)
    }

    /// Takes the checks from their nodes, so that no later kernel reports the same index.
    fn start_checks(&mut self, kernel: &Fused, receipt: Receipt) {
        for &node in &kernel.checks {
            let detail = &mut self.graph.recipe_mut(self.survey.node(node)).detail;
            if let Detail::Check(check) = std::mem::replace(detail, Detail::None) {
                check.start(receipt);
            }
        }
    }

    /// Fails the outputs that are computed from an input which the kernel may have overwritten.
    fn fail_spoilt_outputs(&mut self, kernel: &Fused, error: &Error) {
        let (graph, survey) = (&*self.graph, self.survey);
        let written = kernel.buffers.iter().filter(|buffer| buffer.written).map(|buffer| survey.node(buffer.node));
        let overwritten: Vec<NodeId> = written.filter(|&id| graph[id].recipe().is_none()).collect();
        let is_spoilt = |&output: &NodeId| !find_below(graph, output, |id| overwritten.contains(&id)).is_empty();
        let spoilt: Vec<NodeId> =
            kernel.outputs.iter().map(|output| survey.node(output.node)).filter(is_spoilt).collect();
        spoilt.into_iter().for_each(|output| self.graph.fail(output, error));
    }
}
