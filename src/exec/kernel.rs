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
use crate::runtime::{Activity, Allocation, Runtime};

/// How a lowered kernel runs.
pub(super) enum Runner {
    Alone(Arc<dyn Function>, Geometry),
    Merged(KindId),
}

/// A kernel that is ready for one version of its program's bindings.
pub(super) struct Compiled {
    pub lowering: Lowering,
    pub runner: Runner,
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
    pub fn renew<'a>(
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

/// A launch of one kernel has failed.
pub(super) struct Refusal {
    pub error: Error,
    /// A driver may run a kernel that it returns an error for.
    pub may_have_run: bool,
}

/// Gives a kernel a launch of its own, with any scratch memory and a fault record for each check.
#[inline]
pub(super) fn launch_alone<'a>(
    (lowered, function, geometry): (&mut Lowered, &Arc<dyn Function>, Geometry),
    stream: &StreamRef,
    buffers: impl Iterator<Item = &'a Arc<Allocation>>,
    checks: impl ExactSizeIterator<Item = Option<&'a Arc<IndexCheck>>> + Clone,
) -> Result<(), Refusal> {
    let (runtime, timeline, Geometry { finish, scratch_bytes, .. }) = (stream.runtime(), stream.timeline(), geometry);
    let early = |error| Refusal { error, may_have_run: false };
    let scratch =
        (finish != Finish::Alone).then(|| runtime.allocate(scratch_bytes, timeline)).transpose().map_err(early)?;
    let mut memory: SmallVec<[&Allocation; 8]> = SmallVec::new();
    buffers.for_each(|buffer| memory.push(buffer));
    memory.extend(&scratch);
    let board = (finish == Finish::LastGroup).then(|| runtime.board(timeline)).transpose().map_err(early)?;
    let mut may_have_run = false;
    let mut enqueue = |records: Option<&Arc<dyn Memory>>, first_record: usize| {
        (may_have_run, lowered.words[header::RECORD]) = (true, first_record as u64);
        enqueue((lowered, function, geometry), stream, &memory, [board, records])
    };
    let queued = if checks.len() == 0 {
        enqueue(None, 0)
    } else {
        IndexCheck::launch_all(checks, (runtime, timeline, stream.failures()), |page, first| enqueue(Some(page), first))
    };
    queued.map_err(|error| Refusal { error, may_have_run })
}

/// A kernel's scalar arguments in order, each with its node.
pub(super) fn scalars<'a>(
    (graph, survey): (&'a Graph, &'a Survey),
    kernel: &'a Fused,
) -> impl Iterator<Item = (NodeId, Scalar)> {
    kernel.scalars.iter().filter_map(|&(slot, operand)| match graph.recipe(survey.node(slot)).operands[operand] {
        Operand::Scalar(scalar) => Some((survey.node(slot), scalar)),
        Operand::View(_) => None,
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
        self.merger.launch(self.graph, self.started).map_err(|_| Stop::Outdated)
    }

    /// After an error the outputs are still pending, and their inputs unchanged. But a kernel that overwrites an input
    /// must never run twice, and a driver may have run one that it returns an error for. Then the outputs that
    /// read such an input have failed.
    ///
    /// A large kernel on the CPU device that `may_share` a pass over memory joins the batch, where it meets the others.
    pub fn launch(
        &mut self,
        kernel: &Fused,
        bindings: &Bindings,
        known: &mut Option<Compiled>,
        may_share: bool,
    ) -> Result<(), Stop> {
        let runtime = self.stream(kernel).runtime();
        let Compiled { lowering, runner, .. } = Compiled::renew(known, (kernel, bindings), (runtime, self.merger))?;
        let words = lowering.lowered.words[header::LEN..].iter_mut();
        words
            .zip(scalars((self.graph, self.survey), kernel).flat_map(|own| own.1.into_words()))
            .for_each(|(word, bits)| *word = bits);
        let results = match runner {
            Runner::Merged(kind) => self.add_step(kernel, *kind, &lowering.lowered.words)?,
            Runner::Alone(..) if may_share => {
                let kind = self.merger.kinds.find(&lowering.lowered.kernel, runtime)?;
                self.add_step(kernel, kind, &lowering.lowered.words)?
            }
            Runner::Alone(function, geometry) => {
                self.launch_batch()?;
                self.launch_alone(kernel, (&mut lowering.lowered, function, *geometry))?
            }
        };
        self.note_passed(kernel);
        for (output, result) in kernel.outputs.iter().zip(results) {
            self.graph.set_state(self.survey.node(output.node), State::Stored(result));
        }
        Ok(())
    }

    pub fn note_passed(&mut self, kernel: &Fused) {
        for &(node, could_be_stored) in &kernel.passed {
            self.graph.note_computed(self.survey.node(node), could_be_stored);
        }
    }

    pub fn stream(&self, kernel: &Fused) -> &StreamRef {
        self.graph.stream_of(self.survey.node(kernel.outputs[0].node))
    }

    fn add_step(&mut self, kernel: &Fused, kind: KindId, words: &[u64]) -> Result<Results, Stop> {
        let new = || kernel.outputs.iter().filter(|output| kernel.buffers[output.buffer].node == output.node);
        let (batch, mut sizes) =
            (&self.merger.batch, new().map(|output| self.graph[self.survey.node(output.node)].bytes()));
        if !batch.has_room(self.stream(kernel), kernel.checks.len()) || sizes.any(|bytes| batch.hoards(bytes)) {
            self.launch_batch()?;
        }
        let (had_steps, Self { graph, survey, merger, .. }) = (!self.merger.batch.is_empty(), &mut *self);
        let first = survey.node(kernel.outputs[0].node);
        let allocate = |bytes| merger.batch.allocate(bytes, graph.stream_of(first));
        let results = match results((graph, survey), kernel, allocate) {
            Err(_) if had_steps => return self.launch_batch().and(Err(Stop::Outdated)),
            results => results?,
        };
        let checks = merger.batch.add_checks(kernel.checks.iter().map(|&check| take_check(graph, survey.node(check))));
        let step = Step { kind, words, fresh: new().map(|output| 1 << output.buffer).sum(), checks };
        merger.batch.push(graph.stream_of(first), step, buffers((graph, survey), kernel, &results));
        kernel.outputs.iter().for_each(|output| merger.batch.add_result(graph.stamp(survey.node(output.node))));
        Ok(results)
    }

    fn launch_alone(
        &mut self,
        kernel: &Fused,
        launch: (&mut Lowered, &Arc<dyn Function>, Geometry),
    ) -> Result<Results> {
        let (stream, work @ (graph, survey)) = (self.stream(kernel), (&*self.graph, &*self.survey));
        let (runtime, timeline) = (stream.runtime(), stream.timeline());
        let results = results(work, kernel, |bytes| runtime.allocate(bytes, timeline).map(Arc::new))?;
        let checks = kernel.checks.iter().map(|&node| match &graph.recipe(survey.node(node)).detail {
            Detail::Check(check) => Some(check),
            _ => None,
        });
        if let Err(Refusal { error, may_have_run }) =
            launch_alone(launch, stream, buffers(work, kernel, &results), checks)
        {
            if may_have_run {
                self.fail_spoilt_outputs(kernel, &error);
            }
            return Err(error);
        }
        kernel.checks.iter().for_each(|&node| drop(take_check(self.graph, self.survey.node(node))));
        self.started.add(timeline);
        Ok(results)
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
