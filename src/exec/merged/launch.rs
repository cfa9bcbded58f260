//! Hands a batch to its device.
//! Invariant: a step runs at most once.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::batch::Batch;
use super::kinds::{KindId, Kinds};
use super::modules::Modules;
use super::table::{Part, Table};
use crate::backend::cpu::{CpuFunction, Sequence};
use crate::backend::{Arg, Backend, Function, Grid, Memory, Queue};
use crate::error::{Error, Result};
use crate::exec::started::Started;
use crate::failure::IndexCheck;
use crate::graph::{Graph, State, StreamRef};
use crate::ir::header;
use crate::ir::merged::{Capacity, board, head, run};
use crate::plan::{Division, Merging};
use crate::runtime::Activity;

/// A device's batch, and all that it keeps from one batch to the next.
#[derive(Default)]
pub(crate) struct Merger {
    pub batch: Batch,
    pub kinds: Kinds,
    /// How often the kinds have been forgotten.
    pub generation: u64,
    modules: Modules,
    /// How often the driver has refused a module its group, which has then been halved.
    refusals: u32,
    serial: u32,
    /// The place on the board of the latest partial results.
    scratch: u32,
    /// Of the batch that is being launched: its parts, and their kinds.
    pub(super) parts: Vec<Part>,
    pub(super) sequence: Vec<KindId>,
    table: Table,
}

/// A page of fault records, and the first of the batch's.
pub(super) type Records<'a> = Option<(&'a Arc<dyn Memory>, usize)>;

/// Some parts whose launch has failed. No later one has been launched.
pub(super) struct Mishap {
    pub parts: Range<usize>,
    /// Whether they are known not to have run.
    pub is_clean: bool,
    pub error: Error,
}

impl Merger {
    /// Roughly the memory that its kinds and modules hold.
    pub fn bytes(&self) -> usize {
        self.kinds.bytes + self.modules.bytes
    }

    /// The batch must be empty.
    pub fn forget_kinds(&mut self) {
        debug_assert!(self.batch.is_empty());
        (self.kinds, self.modules) = Default::default();
        self.generation += 1;
    }

    /// [Launches](Self::launch) the batch if it cannot take a step of a stream with so many checks.
    pub fn make_room(
        &mut self,
        graph: &mut Graph,
        started: &mut Started,
        (stream, checks): (&StreamRef, usize),
    ) -> Result<()> {
        if self.batch.has_room(stream, checks) { Ok(()) } else { self.launch(graph, started) }
    }

    /// Queues the batch's steps. After an error, some nodes that were stored have failed.
    #[inline]
    pub fn launch(&mut self, graph: &mut Graph, started: &mut Started) -> Result<()> {
        self.batch.stream.take().map_or(Ok(()), |stream| self.launch_on(&stream, graph, started))
    }

    fn launch_on(&mut self, stream: &StreamRef, graph: &mut Graph, started: &mut Started) -> Result<()> {
        // By buffer: why it lacks its values.
        let mut failures = Vec::new();
        if !self.batch.checks.is_empty() {
            let checks = self.batch.checks.clone();
            let launch = |page: &Arc<dyn Memory>, first| {
                failures = self.launch_all(stream, Some((page, first)), None);
                Ok(())
            };
            let place = (stream.runtime(), stream.timeline(), stream.failures());
            if let Err(error) = IndexCheck::launch_all(checks.iter().map(Option::as_ref), place, launch) {
                failures = self.launch_all(stream, None, Some(error));
            }
        } else if !self.batch.steps.is_empty() {
            failures = self.launch_all(stream, None, None);
        }
        started.add(stream.timeline());
        let outcome = failures.iter().flatten().next().cloned().map_or(Ok(()), Err);
        for &result in self.batch.results.iter().filter(|_| outcome.is_err()) {
            let buffer = graph[result.node].allocation().filter(|_| graph[result.node].birth == result.birth);
            let place = buffer.and_then(|own| self.batch.buffers.iter().position(|buffer| Arc::ptr_eq(buffer, own)));
            if let Some(error) = place.and_then(|place| failures[place].clone()) {
                stream.report(&error);
                graph.set_state(result.node, State::Failed(Box::new(error)));
            }
        }
        self.batch.clear();
        outcome
    }

    /// Lists the batch's parts, for groups that the driver has not refused.
    fn divide(&mut self, stream: &StreamRef) -> Merging {
        let specs = &stream.runtime().specs;
        let mut merging = Merging::of(specs).expect("only a device that merges has steps");
        merging.items >>= self.refusals;
        self.parts.clear();
        self.sequence.clear();
        for step in 0..self.batch.steps.len() {
            let entry = &self.batch.steps[step];
            let division = match specs.backend {
                Backend::Cpu => Division::WHOLE,
                _ => merging.divide(&self.kinds[entry.kind].kernel, &self.batch.words[entry.words.clone()]),
            };
            self.add_parts(step, division);
        }
        merging
    }

    #[inline]
    pub(super) fn add_parts(&mut self, step: usize, division: Division) {
        self.scratch ^= u32::from(division.splits > 1);
        for &is_finishing in &[false, true][..1 + usize::from(division.splits > 1)] {
            self.parts.push(Part { step, division, is_finishing, scratch: self.scratch });
            self.sequence.push(self.batch.steps[step].kind);
        }
    }

    /// Gives each buffer's failure, or nothing. With `no_records`, the steps that check indices fail for that reason.
    fn launch_all(
        &mut self,
        stream: &StreamRef,
        records: Records<'_>,
        no_records: Option<Error>,
    ) -> Vec<Option<Error>> {
        let mut merging = self.divide(stream);
        let mut mishap = None;
        while no_records.is_none() {
            match self.launch_parts(stream, &merging, records, 0..self.parts.len()) {
                Ok(()) => return Vec::new(),
                Err(Mishap { parts, is_clean: true, error: Error::Launch { .. } })
                    if parts.start == 0 && merging.items > 1 =>
                {
                    (self.refusals, self.modules) = (self.refusals + 1, Modules::default());
                    merging = self.divide(stream);
                }
                Err(other) => {
                    mishap = Some(other);
                    break;
                }
            }
        }
        self.salvage(stream, &merging, (records, no_records), mishap)
    }

    pub(super) fn launch_parts(
        &mut self,
        stream: &StreamRef,
        merging: &Merging,
        records: Records<'_>,
        parts: Range<usize>,
    ) -> Result<(), Mishap> {
        let runtime = stream.runtime();
        let most = if runtime.is_traced() { 1 } else { parts.len() };
        if runtime.specs.backend == Backend::Cpu {
            return parts
                .clone()
                .step_by(most)
                .try_for_each(|first| self.run_on_host(stream, records, first..first + most));
        }
        let unstarted = |error| Mishap { parts: parts.clone(), is_clean: true, error };
        let (sequence, [.., greatest]) = (&self.sequence[parts.clone()], merging.capacities);
        let cells = head::LEN + sequence.iter().map(|&kind| run::LEN + self.kinds[kind].cells).sum::<usize>();
        let fits = |own: &Capacity| cells <= own.cells && self.batch.buffers.len() <= own.buffers;
        let capacity = merging.capacities.into_iter().find(fits).unwrap_or(greatest);
        let board = runtime.board(stream.timeline()).map_err(unstarted)?;
        let pieces = self.modules.cover((&self.kinds, merging, runtime), sequence, capacity).map_err(unstarted)?;
        let mut next = parts.start;
        for (module, len) in pieces {
            let (end, capacity) = (next + len, self.modules.modules[module].capacity);
            while next < end {
                let first = next;
                self.table.begin(&self.batch);
                while next < end.min(first + most) {
                    let kind = self.sequence[next];
                    let case = self.modules.case(module, kind).expect("the module has the kind");
                    if !self.table.add(
                        &self.batch,
                        (self.parts[next], &self.kinds[kind], case),
                        (capacity, merging.can_wait),
                    ) {
                        break;
                    }
                    next += 1;
                }
                assert!(next > first, "a launch has room for any one step");
                self.launch_table(stream, merging, (module, board, records), first..next)?;
            }
        }
        Ok(())
    }

    fn launch_table(
        &mut self,
        stream: &StreamRef,
        merging: &Merging,
        (module, board, records): (usize, &Arc<dyn Memory>, Records<'_>),
        parts: Range<usize>,
    ) -> Result<(), Mishap> {
        let module = &self.modules.modules[module];
        self.serial = self.serial.wrapping_add(1).max(1);
        let groups = self.table.end(self.serial, merging.groups);
        if !merging.copies_tables {
            self.table.cells.resize(module.capacity.cells, 0);
        }
        for &cell in &self.table.record_cells {
            self.table.cells[cell] += records.map_or(0, |(_, first)| first as u32);
        }
        let (table, grid) =
            (&self.table, Grid { groups: [groups, 1, 1], items: [merging.items, 1, 1], rank: 1, local_bytes: 0 });
        let buffers = table.places.iter().map(|&place| &*self.batch.buffers[place]);
        let mut args = SmallVec::<[Arg<'_>; 52]>::from_iter(buffers.clone().map(|buffer| Arg::Buffer(&buffer.memory)));
        args.resize(module.capacity.buffers, Arg::Null);
        let records = records.map_or(Arg::Null, |(page, _)| Arg::Buffer(page));
        let cells = bytemuck::cast_slice(&table.cells);
        args.extend(
            [Arg::Buffer(board), records].into_iter().chain((!merging.copies_tables).then_some(Arg::Bytes(cells))),
        );
        if merging.copies_tables {
            // SAFETY: the board has room for a table, and only this queue uses it.
            let copied = unsafe { stream.runtime().stage_up(&*stream.timeline().queue, board, board::TABLE, cells) };
            copied.map_err(|error| Mishap { parts: parts.clone(), is_clean: true, error })?;
        }
        let uses = buffers.enumerate().map(|(number, buffer)| (buffer, table.is_written(number)));
        // SAFETY: the table lists kinds that the module has, with the buffers and the words that they were lowered with.
        let launch = |queue: &dyn Queue| unsafe { queue.launch(&module.function, &grid, &args) };
        let observed =
            |queue: &dyn Queue| self.observe(stream, (&*module.function, Some(&grid)), parts.clone(), || launch(queue));
        let Err(error) = stream.timeline().enqueue(uses, observed) else { return Ok(()) };
        // A driver may run a kernel that it returns an error for.
        let (queue, mut serial) = (&stream.timeline().queue, 0_u32);
        // SAFETY: the board holds the number, and the copy has ended before `serial` is read.
        let read = unsafe { queue.download(board, board::SERIAL, (&raw mut serial).cast(), 4) }.and(queue.finish());
        if read.is_ok() && serial == self.serial {
            Ok(())
        } else {
            Err(Mishap { parts, is_clean: read.is_ok(), error })
        }
    }

    /// Gives the CPU device one job of some steps.
    fn run_on_host(&self, stream: &StreamRef, records: Records<'_>, steps: Range<usize>) -> Result<(), Mishap> {
        let (batch, share) = (&self.batch, |len: usize| len * steps.len() / self.batch.steps.len());
        let mut sequence = Sequence::with_capacity(steps.len(), share(batch.places.len()), share(batch.words.len()));
        let mut is_written = vec![false; batch.buffers.len()];
        for entry in &batch.steps[steps.clone()] {
            let (kind, places) = (&self.kinds[entry.kind], &batch.places[entry.places.clone()]);
            places.iter().zip(&kind.kernel.buffers).for_each(|(&place, buffer)| is_written[place] |= buffer.written);
            let page = (!entry.checks.is_empty()).then_some(batch.buffers.len());
            let function = kind.on_host.as_ref().expect("it is the CPU device's");
            let words = sequence.push(function, places.iter().copied().chain(page), &batch.words[entry.words.clone()]);
            words[header::RECORD] = (records.map_or(0, |(_, first)| first) + entry.checks.start) as u64;
        }
        let function: Arc<dyn Function> = Arc::new(CpuFunction::new("merged".into(), sequence));
        let memories = batch.buffers.iter().map(|buffer| &buffer.memory).chain(records.map(|(page, _)| page));
        let args = Vec::from_iter(memories.map(Arg::Buffer).chain([Arg::Bytes(bytemuck::cast_slice::<u64, u8>(&[]))]));
        let grid = Grid { groups: [0; 3], items: [0; 3], rank: 1, local_bytes: 0 };
        // SAFETY: each step has the buffers and the words that it was lowered with.
        let launch = |queue: &dyn Queue| unsafe { queue.launch(&function, &grid, &args) };
        let uses = batch.buffers.iter().map(|buffer| &**buffer).zip(is_written.iter().copied());
        let observed = |queue: &dyn Queue| self.observe(stream, (&*function, None), steps.clone(), || launch(queue));
        stream.timeline().enqueue(uses, observed).map_err(|error| Mishap { parts: steps, is_clean: false, error })
    }

    /// Counts and reports a launch of some parts. One that is alone goes by the name of its kind.
    fn observe(
        &self,
        stream: &StreamRef,
        (function, grid): (&dyn Function, Option<&Grid>),
        parts: Range<usize>,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let kind = |number: usize| &self.kinds[self.sequence[parts.start + number]];
        let arguments = |number: usize| {
            let entry = &self.batch.steps[self.parts[parts.start + number].step];
            let buffers = self.batch.places[entry.places.clone()].iter().map(|&place| self.batch.buffers[place].bytes);
            kind(number).kernel.describe_arguments(buffers, &self.batch.words[entry.words.clone()])
        };
        let (steps, only) = (|number| (kind(number).name.clone(), arguments(number)), || arguments(0));
        let activity = match parts.len() {
            1 => Activity::Launch { name: &kind(0).name, grid, arguments: &only },
            count => Activity::Merged { name: &function.profile().name, grid, count, steps: &steps },
        };
        stream.runtime().observe(stream.timeline(), activity, launch)
    }
}
