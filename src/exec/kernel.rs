//! Compiles and launches one fused kernel, which stores some pending nodes. A small one joins the batch for a merged launch.
//! Invariant: a kernel that overwrites an input is queued at most once.

use std::sync::Arc;

use smallvec::SmallVec;

use super::merged::{KindId, Merger, Step};
use super::started::Started;
use crate::backend::{Arg, Function, Grid, Memory, with_fitting_group};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::failure::IndexCheck;
use crate::graph::{Detail, Graph, NodeId, Operand, State, StreamRef, find_below};
use crate::ir::{Finish, header};
use crate::plan::{Bindings, Fused, Geometry, Lowered, Lowering, Survey};
use crate::runtime::{Activity, Allocation, FaultHandler, Receipt, Runtime};

/// How a lowered kernel runs.
enum Runner {
    Alone(Arc<dyn Function>, Geometry),
    Merged(KindId),
}

/// A kernel that is ready for one version of its program's bindings.
pub(super) struct Compiled {
    lowering: Lowering,
    runner: Runner,
    version: u64,
}

/// Why a program cannot go on.
pub(super) enum Stop {
    /// Its present step has failed.
    Failed(Error),
    /// Earlier steps have been launched only now. That has failed some of their nodes, or freed memory that was lacking.
    Outdated,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Compiled {
    /// Brings what a kernel was last compiled to up to date.
    fn renew<'a>(
        known: &'a mut Option<Self>,
        (kernel, bindings): (&Fused, &Bindings),
        (runtime, merger): (&Runtime, &mut Merger),
    ) -> Result<&'a mut Self> {
        let (values, version, specs) = (bindings.values(), bindings.version(), &runtime.specs);
        if !known.as_mut().is_some_and(|known| known.version == version || known.lowering.shift(kernel, values, specs))
        {
            let mut lowering = known.take().map_or_else(|| Lowering::new(kernel), |known| known.lowering);
            let runner = with_fitting_group(specs.max_items, |max_items| {
                lowering.lower(kernel, values, specs, max_items);
                let Some(geometry) = lowering.geometry else {
                    return merger.kinds.find(&lowering.lowered.kernel, runtime).map(Runner::Merged);
                };
                let function = runtime.function(&lowering.lowered.kernel)?;
                function.profile().check_group(geometry.items).map(|()| Runner::Alone(function, geometry))
            })?;
            *known = Some(Self { lowering, runner, version });
        }
        let compiled = known.as_mut().expect("it has been compiled");
        compiled.version = version;
        Ok(compiled)
    }
}

/// The buffers are the kernel's own, and then any for its partial results, which is written.
fn enqueue(
    (Lowered { kernel, words }, function, geometry): (&mut Lowered, &Arc<dyn Function>, Geometry),
    stream: &StreamRef,
    buffers: &[&Allocation],
    [board, records]: [Option<&Arc<dyn Memory>>; 2],
) -> Result<()> {
    let (runtime, timeline, Geometry { groups, items, finish, blocks, .. }) =
        (stream.runtime(), stream.timeline(), geometry);
    let uses =
        buffers.iter().enumerate().map(|(k, buffer)| (*buffer, kernel.buffers.get(k).is_none_or(|own| own.written)));
    timeline.enqueue(uses, |queue| {
        for (finishing, &groups) in (0..).zip(&[groups, blocks][..1 + usize::from(finish == Finish::Relaunch)]) {
            words[header::FINISHING] = finishing;
            let mut args: SmallVec<[Arg<'_>; 10]> = SmallVec::new();
            for memory in buffers.iter().map(|buffer| &buffer.memory).chain(board).chain(records) {
                args.push(Arg::Buffer(memory));
            }
            args.push(Arg::Bytes(bytemuck::cast_slice(words)));
            let grid = Grid { groups: [groups, 1, 1], items: [items, 1, 1], rank: 1, local_bytes: 0 };
            let arguments = &|| kernel.describe_arguments(buffers.iter().map(|buffer| buffer.bytes), words);
            let activity =
                Activity::Launch { name: &function.profile().name, grid: (groups > 0).then_some(&grid), arguments };
            // SAFETY: the arguments are those that the kernel was lowered with, and every view lies in its node.
            runtime.observe(timeline, activity, || unsafe { queue.launch(function, &grid, &args) })?;
        }
        Ok(())
    })
}

/// Takes the check from its node, so that no later kernel reports the same index.
pub(super) fn take_check(graph: &mut Graph, node: NodeId) -> Option<Arc<IndexCheck>> {
    let detail = std::mem::replace(&mut graph.recipe_mut(node).detail, Detail::None);
    if let Detail::Check(check) = detail { Some(check) } else { None }
}

type Results = SmallVec<[Arc<Allocation>; 2]>;

/// The memory of each output: an input's, or new.
#[inline]
fn results(
    (graph, survey): (&Graph, &Survey),
    kernel: &Fused,
    mut allocate: impl FnMut(usize) -> Result<Arc<Allocation>>,
) -> Result<Results> {
    let mut results = SmallVec::new();
    for output in &kernel.outputs {
        let node = survey.node(kernel.buffers[output.buffer].node);
        let stored = graph[node].allocation();
        debug_assert!(
            stored.is_none_or(Allocation::can_be_overwritten),
            "a kernel overwrites only memory that nobody else holds"
        );
        results.push(match stored.or_else(|| graph.destination_of(node)) {
            Some(allocation) => allocation.clone(),
            None => allocate(graph[node].bytes())?,
        });
    }
    Ok(results)
}

/// The memory of each of a kernel's buffers.
fn buffers<'a>(
    (graph, survey): (&'a Graph, &'a Survey),
    kernel: &'a Fused,
    results: &'a Results,
) -> impl Iterator<Item = &'a Arc<Allocation>> {
    kernel.buffers.iter().enumerate().map(|(number, buffer)| {
        let result = || Some(&results[kernel.outputs.iter().position(|output| output.buffer == number)?]);
        graph[survey.node(buffer.node)].allocation().or_else(result).expect("it has memory")
    })
}

/// The work that a program runs on.
pub(super) struct Site<'a> {
    pub graph: &'a mut Graph,
    pub survey: &'a mut Survey,
    pub started: &'a mut Started,
    pub merger: &'a mut Merger,
}

impl Site<'_> {
    /// Queues the steps that wait for a merged launch.
    pub fn launch_batch(&mut self) -> Result<(), Stop> {
        self.merger.launch(self.graph, self.started).then_some(()).ok_or(Stop::Outdated)
    }

    /// After an error the outputs are still pending, and their inputs unchanged. But a kernel that overwrites an input
    /// must never run twice, and a driver may have run one that it returns an error for. Then the outputs that
    /// read such an input have failed.
    pub fn launch(&mut self, kernel: &Fused, bindings: &Bindings, known: &mut Option<Compiled>) -> Result<(), Stop> {
        let runtime = self.stream(kernel).runtime();
        let Compiled { lowering, runner, .. } = Compiled::renew(known, (kernel, bindings), (runtime, self.merger))?;
        let words = lowering.lowered.words[header::LEN..].iter_mut();
        words.zip(self.scalars(kernel).flat_map(Scalar::into_words)).for_each(|(word, bits)| *word = bits);
        let results = match runner {
            Runner::Merged(kind) => self.add_step(kernel, *kind, &lowering.lowered.words)?,
            Runner::Alone(function, geometry) => {
                self.launch_batch()?;
                self.launch_alone(kernel, (&mut lowering.lowered, function, *geometry))?
            }
        };
        for &(node, could_be_stored) in &kernel.passed {
            self.graph.note_computed(self.survey.node(node), could_be_stored);
        }
        for (output, result) in kernel.outputs.iter().zip(results) {
            self.graph.set_state(self.survey.node(output.node), State::Stored(result));
        }
        Ok(())
    }

    fn stream(&self, kernel: &Fused) -> &StreamRef {
        self.graph.stream_of(self.survey.node(kernel.outputs[0].node))
    }

    fn add_step(&mut self, kernel: &Fused, kind: KindId, words: &[u64]) -> Result<Results, Stop> {
        if !self.merger.batch.has_room(self.stream(kernel), kernel.checks.len()) {
            self.launch_batch()?;
        }
        let (had_steps, Self { graph, survey, merger, .. }) = (!self.merger.batch.is_empty(), &mut *self);
        let first = survey.node(kernel.outputs[0].node);
        let allocate = |bytes| merger.batch.allocate(bytes, graph.stream_of(first));
        let results = match results((graph, survey), kernel, allocate) {
            Err(_) if had_steps => return self.launch_batch().and(Err(Stop::Outdated)),
            results => results?,
        };
        kernel.checks.iter().for_each(|&check| merger.batch.add_check(take_check(graph, survey.node(check))));
        let new = kernel.outputs.iter().filter(|output| kernel.buffers[output.buffer].node == output.node);
        let step = Step { kind, words, fresh: new.map(|output| 1 << output.buffer).sum() };
        merger.batch.push(graph.stream_of(first), step, buffers((graph, survey), kernel, &results));
        kernel.outputs.iter().for_each(|output| merger.batch.add_result(graph.stamp(survey.node(output.node))));
        Ok(results)
    }

    fn launch_alone(
        &mut self,
        kernel: &Fused,
        (lowered, function, geometry): (&mut Lowered, &Arc<dyn Function>, Geometry),
    ) -> Result<Results> {
        let (stream, work) = (self.stream(kernel), (&*self.graph, &*self.survey));
        let (runtime, timeline, Geometry { finish, scratch_bytes, .. }) =
            (stream.runtime(), stream.timeline(), geometry);
        let results = results(work, kernel, |bytes| runtime.allocate(bytes, timeline).map(Arc::new))?;
        let scratch = (finish != Finish::Alone).then(|| runtime.allocate(scratch_bytes, timeline)).transpose()?;
        let mut memory: SmallVec<[&Allocation; 8]> = SmallVec::new();
        buffers(work, kernel, &results).map(|buffer| &**buffer).chain(&scratch).for_each(|buffer| memory.push(buffer));
        let board = (finish == Finish::LastGroup).then(|| runtime.board(timeline)).transpose()?;
        let mut may_have_run = false;
        let mut enqueue = |records: Option<&Arc<dyn Memory>>, first_record: usize| {
            (may_have_run, lowered.words[header::RECORD]) = (true, first_record as u64);
            enqueue((lowered, function, geometry), stream, &memory, [board, records])
        };
        let queued = if kernel.checks.is_empty() {
            enqueue(None, 0).map(|()| None)
        } else {
            self.checking(kernel, stream, |page, first| enqueue(Some(page), first)).map(Some)
        };
        drop(memory);
        if may_have_run && let Err(error) = &queued {
            self.fail_spoilt_outputs(kernel, error);
        }
        if let Some(receipt) = queued? {
            let checks = kernel.checks.iter().filter_map(|&node| take_check(self.graph, self.survey.node(node)));
            checks.for_each(|check| check.start(receipt));
        }
        self.started.add(timeline);
        Ok(results)
    }

    fn scalars(&self, kernel: &Fused) -> impl Iterator<Item = Scalar> {
        let operand = |&(node, operand): &(_, usize)| self.graph.recipe(self.survey.node(node)).operands[operand];
        kernel
            .scalars
            .iter()
            .map(operand)
            .filter_map(|own| if let Operand::Scalar(scalar) = own { Some(scalar) } else { None })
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

    /// Fails the outputs that are computed from an input which the kernel may have overwritten.
    fn fail_spoilt_outputs(&mut self, kernel: &Fused, error: &Error) {
        let (graph, survey) = (&*self.graph, &*self.survey);
        let written = kernel.buffers.iter().filter(|buffer| buffer.written).map(|buffer| survey.node(buffer.node));
        let overwritten: Vec<NodeId> = written.filter(|&id| graph[id].recipe().is_none()).collect();
        let is_spoilt = |&output: &NodeId| !find_below(graph, output, |id| overwritten.contains(&id)).is_empty();
        let spoilt: Vec<NodeId> =
            kernel.outputs.iter().map(|output| survey.node(output.node)).filter(is_spoilt).collect();
        spoilt.into_iter().for_each(|output| self.graph.fail(output, error));
    }
}
