//! Writes the table of one merged launch, and finds which of its steps must wait for which.
//!
//! Runs that need not wait for one another form a *phase*, which waits for all before it. Steps depend on each other if they share
//! a buffer that either writes. A wait costs more than finishing a short reduction does, so each task of the next step does that for itself.

use super::batch::{Batch, Entry};
use super::kinds::Kind;
use crate::ir::header;
use crate::ir::merged::{Capacity, head, run, step};
use crate::plan::Division;

/// The first of the board's two places for partial results, among the buffers.
const SCRATCH: u64 = 1 << 62;
const UNUSED: u8 = u8::MAX;

/// A step as it runs. A reduction with several splits is two: the second is `finishing`.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub step: usize,
    pub division: Division,
    pub is_finishing: bool,
    /// Which of the board's places its partial results have.
    pub scratch: u32,
}

impl Part {
    /// Which of its kind's buffers it uses and writes, with a bit for each.
    fn buffers(&self, kind: &Kind) -> [u64; 2] {
        match (self.division.splits, self.is_finishing) {
            (1, _) => [u64::MAX; 2],
            (_, false) => [u64::MAX, kind.first_written],
            (_, true) => kind.finishing,
        }
    }
}

/// A bit for each buffer that some steps use, and for each that they write.
#[derive(Clone, Copy, Default)]
struct Footprint {
    used: u64,
    written: u64,
}

impl Footprint {
    fn conflicts_with(self, other: Self) -> bool {
        (self.used & other.written) | (self.written & other.used) != 0
    }

    fn add(&mut self, other: Self) {
        (self.used, self.written) = (self.used | other.used, self.written | other.written);
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub cells: Vec<u32>,
    /// The launch's buffers, by their places in the batch; and the reverse.
    pub places: Vec<usize>,
    numbers: Vec<u8>,
    /// The cells that hold the number of a step's first fault record, which is counted from the batch's first.
    pub record_cells: Vec<usize>,
    /// Where the last run starts.
    run: usize,
    /// The number of all tasks, of those before the last phase, and of the widest phase's.
    tasks: usize,
    awaited: usize,
    widest: usize,
    /// Of all steps, of the last run if that has one task, and of the other runs of its phase.
    all: Footprint,
    chain: Option<Footprint>,
    others: Footprint,
    /// Whether the last run is one step, which each task of the next may repeat.
    is_repeatable: bool,
}

impl Table {
    pub fn begin(&mut self, batch: &Batch) {
        self.places.drain(..).for_each(|place| self.numbers[place] = UNUSED);
        self.numbers.resize(self.numbers.len().max(batch.buffers.len()), UNUSED);
        self.cells.clear();
        self.cells.resize(head::LEN, 0);
        self.record_cells.clear();
        (self.tasks, self.awaited, self.widest) = (0, 0, 0);
        (self.all, self.chain, self.others, self.is_repeatable) = Default::default();
    }

    pub fn is_written(&self, buffer: usize) -> bool {
        self.all.written >> buffer & 1 != 0
    }

    /// Adds a part as some case of the launch's module, unless it needs another launch.
    pub fn add(
        &mut self,
        batch: &Batch,
        (part, kind, case): (Part, &Kind, u32),
        (capacity, can_wait): (Capacity, bool),
    ) -> bool {
        let (Part { division, is_finishing, .. }, entry) = (part, &batch.steps[part.step]);
        let places = &batch.places[entry.places.clone()];
        let (mut own, mut buffers, [used, written]) = (Footprint::default(), self.places.len(), part.buffers(kind));
        for (bit, (&place, buffer)) in places.iter().zip(&kind.kernel.buffers).enumerate() {
            let number =
                if self.numbers[place] == UNUSED { (buffers, buffers += 1).0 } else { self.numbers[place].into() };
            if buffers > capacity.buffers {
                return false;
            }
            own.add(Footprint {
                used: (used >> bit & 1) << number,
                written: (written >> bit & u64::from(buffer.written)) << number,
            });
        }
        if division.splits > 1 {
            let scratch = SCRATCH << part.scratch;
            own.add(Footprint { used: scratch, written: if is_finishing { 0 } else { scratch } });
        }
        let tasks = if is_finishing { division.finishing_groups } else { division.groups };
        let may_chain = tasks == 1 && self.chain.is_some();
        let repeated = self.chain.filter(|&chain| {
            self.is_repeatable && tasks > 1 && own.written & chain.used == 0 && !own.conflicts_with(self.others)
        });
        let must_wait = own.conflicts_with(self.others)
            || (!may_chain && repeated.is_none() && self.chain.is_some_and(|chain| own.conflicts_with(chain)));
        if self.cells.len() + run::LEN + kind.cells > capacity.cells || (must_wait && !can_wait) {
            return false;
        }
        if must_wait {
            (self.awaited, self.chain, self.others) = (self.tasks, None, Footprint::default());
        }
        let begins_run = repeated.is_none() && (must_wait || !may_chain);
        if begins_run {
            self.begin_run(tasks);
        } else if repeated.is_some() {
            self.repeat_run(tasks);
        }
        self.is_repeatable = can_wait && begins_run && is_finishing && kind.is_repeatable;
        self.chain.as_mut().unwrap_or(&mut self.others).add(own);
        self.all.add(own);
        self.write_step(batch, entry, (part, kind, case));
        true
    }

    fn begin_run(&mut self, tasks: usize) {
        self.others.add(self.chain.take().unwrap_or_default());
        self.chain = (tasks == 1).then(Footprint::default);
        self.run = self.cells.len();
        self.cells.resize(self.run + run::LEN, 0);
        self.cells[self.run + run::AWAITED] = self.awaited as u32;
        self.add_tasks(tasks);
    }

    /// Gives the last run so many tasks, each of which does all of its one step.
    fn repeat_run(&mut self, tasks: usize) {
        self.others.add(self.chain.take().unwrap_or_default());
        self.cells[self.run + run::LEN] |= 1 << step::REPEATED;
        self.add_tasks(tasks - 1);
    }

    fn add_tasks(&mut self, tasks: usize) {
        self.cells[self.run + run::TASKS] += tasks as u32;
        self.tasks += tasks;
        self.widest = self.widest.max(self.tasks - self.awaited);
    }

    fn write_step(
        &mut self,
        batch: &Batch,
        entry: &Entry,
        (Part { division, is_finishing, scratch, .. }, kind, case): (Part, &Kind, u32),
    ) {
        let (start, words) = (self.cells.len(), &batch.words[entry.words.clone()]);
        self.cells.resize(start + kind.cells, 0);
        self.cells[self.run + run::END] = self.cells.len() as u32;
        let cells = &mut self.cells[start..];
        cells[0] = case
            | division.team.ilog2() << step::TEAM
            | u32::from(is_finishing) << step::FINISHING
            | scratch << step::SCRATCH;
        for (buffer, &place) in batch.places[entry.places.clone()].iter().enumerate() {
            if self.numbers[place] == UNUSED {
                self.numbers[place] = self.places.len() as u8;
                self.places.push(place);
            }
            cells[1 + buffer / 4] |= u32::from(self.numbers[place]) << (buffer % 4 * 8);
        }
        let mut cell = kind.kernel.leading_cells();
        for field in &kind.fields {
            let word = match field.word {
                header::LEN.. | header::KEPT | header::REDUCED => words[field.word],
                header::SPLITS => division.splits as u64,
                header::SHARE => division.share as u64,
                _ => {
                    self.record_cells.push(start + cell);
                    entry.checks.start as u64
                }
            };
            cells[cell] = word as u32;
            if field.is_wide {
                cells[cell + 1] = (word >> 32) as u32;
            }
            cell += 1 + usize::from(field.is_wide);
        }
    }

    /// Completes it, and gives the number of the launch's groups. Those of the next phase draw their tasks during the last.
    pub fn end(&mut self, serial: u32, most_groups: usize) -> usize {
        self.cells[head::SERIAL] = serial;
        if self.awaited == 0 {
            return self.tasks;
        }
        self.cells[head::TASKS] = self.tasks as u32;
        self.tasks.min(2 * self.widest).min(most_groups)
    }
}
