//! Several kernels as one job, which the queue's thread runs while the caller records the next. Large ones may share a pass
//! over memory.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::both_ways::{self, BothWays};
use super::evaluate::Traffic;
use super::sweeps::{Footprint, Pass, SWEEP_POINTS};
use super::{CpuFunction, Task};
use crate::backend::{Function, own};
use crate::host::threads::{self, parallel, tasks_for};
use crate::ir::header;
use crate::layout::share;

/// Each step counts as so many additions beside its own, so that a few dozen tiny ones go to the queue's thread.
const START_WORK: usize = 1 << 14;

struct Step {
    /// Its place in `functions`, and its ranges of the other lists.
    function: usize,
    buffers: Range<usize>,
    words: Range<usize>,
}

/// Its parameters are the buffers of all its steps.
pub(crate) struct Sequence {
    functions: Vec<Arc<dyn Function>>,
    steps: Vec<Step>,
    buffers: Vec<usize>,
    words: Vec<u64>,
    work: usize,
}

fn task(function: &Arc<dyn Function>) -> &dyn Task {
    &*own::<CpuFunction>(&**function).task
}

impl Sequence {
    /// One with room for so many steps, and for so many buffers and words of all those.
    pub fn with_capacity(steps: usize, buffers: usize, words: usize) -> Self {
        let (steps, buffers, words) =
            (Vec::with_capacity(steps), Vec::with_capacity(buffers), Vec::with_capacity(words));
        Self { functions: Vec::new(), steps, buffers, words, work: 0 }
    }

    /// Adds a kernel, with the numbers of its buffers among the parameters. Gives its own copy of its words.
    pub fn push(
        &mut self,
        function: &Arc<dyn Function>,
        buffers: impl Iterator<Item = usize>,
        words: &[u64],
    ) -> &mut [u64] {
        self.work = self.work.saturating_add(task(function).work(words)).saturating_add(START_WORK);
        let known = self.functions.iter().rposition(|known| Arc::ptr_eq(known, function));
        let function = known.unwrap_or_else(|| (self.functions.len(), self.functions.push(function.clone())).0);
        let (first_buffer, first_word) = (self.buffers.len(), self.words.len());
        self.buffers.extend(buffers);
        self.words.extend_from_slice(words);
        self.steps.push(Step {
            function,
            buffers: first_buffer..self.buffers.len(),
            words: first_word..self.words.len(),
        });
        &mut self.words[first_word..]
    }

    fn parts(&self, step: &Step) -> (&dyn Task, &[usize], &[u64]) {
        (task(&self.functions[step.function]), &self.buffers[step.buffers.clone()], &self.words[step.words.clone()])
    }

    fn footprint(&self, step: &Step) -> Option<Footprint> {
        let (task, buffers, words) = self.parts(step);
        task.as_fused()?.footprint(buffers, words)
    }

    fn both_ways(&self, steps: &[Step]) -> Option<BothWays<'_>> {
        let fused = |step: &Step| {
            let (task, buffers, words) = self.parts(step);
            task.as_fused().map(|program| both_ways::Step { program, buffers, words })
        };
        BothWays::of(fused(steps.first()?)?, fused(steps.get(1)?)?)
    }

    /// # Safety
    /// As for [`Task::run`]. The pass is that of these steps.
    unsafe fn run_pass(&self, pass: &Pass, steps: &[Step], addresses: &[usize]) {
        let run = |number: usize, rows: Range<usize>, traffic: Traffic| {
            let (task, buffers, words) = self.parts(&steps[number]);
            let own = SmallVec::<[usize; 16]>::from_iter(buffers.iter().map(|&buffer| addresses[buffer]));
            // SAFETY: the caller vouches for the arguments. Rows that run side by side touch nothing that either writes.
            unsafe { task.as_fused().expect("it has a footprint").run_rows(&own, words, rows, traffic) };
        };
        let tiles = Vec::from_iter((0..pass.tiles).map(|number| pass.tile(number)));
        parallel(tiles.len(), &|tile| {
            pass.each_band(&tiles[tile], |number, rows| {
                run(number, rows, if number == 0 { Traffic::Inward } else { Traffic::Cached })
            });
        });
        for (number, kernel) in pass.kernels.iter().enumerate() {
            let ((task, _, words), seams) = (self.parts(&steps[number]), pass.seams(number, &tiles));
            let rows: usize = seams.iter().map(Range::len).sum();
            let tasks = tasks_for(task.work(words) / kernel.rows * rows);
            if tasks == 1 {
                seams.into_iter().for_each(|seam| run(number, seam, Traffic::Inward));
                continue;
            }
            let pieces = |seam: &Range<usize>| {
                let (start, len, count) = (seam.start, seam.len(), (seam.len() * tasks).div_ceil(rows).min(seam.len()));
                (0..count).map(move |piece| share(len, piece, count)).map(move |own| start + own.start..start + own.end)
            };
            let pieces = Vec::from_iter(seams.iter().flat_map(pieces));
            parallel(pieces.len(), &|piece| run(number, pieces[piece].clone(), Traffic::Inward));
        }
    }
}

impl Task for Sequence {
    fn work(&self, _: &[u64]) -> usize {
        self.work
    }

    unsafe fn run(&self, addresses: &[usize], _: &[u64]) {
        let (mut own, mut steps) = (SmallVec::<[usize; 16]>::new(), &self.steps[..]);
        // The steps that have been looked at for a pass in vain are not tried again.
        let mut tried = 0_usize;
        while let Some(step) = steps.first() {
            let (task, buffers, words) = self.parts(step);
            if tried == 0 && words[header::KEPT] >= SWEEP_POINTS {
                let candidates = steps.iter().map_while(|step| self.footprint(step)).inspect(|_| tried += 1);
                if let Some(pass) = Pass::of(candidates, threads::count()) {
                    // SAFETY: the caller vouches for each step's arguments.
                    unsafe { self.run_pass(&pass, steps, addresses) };
                    (steps, tried) = (&steps[pass.kernels.len()..], 0);
                    continue;
                }
                // The last may be what has ended it, and start one of its own.
                tried = tried.saturating_sub(1);
            }
            if words[header::REDUCED] > 1
                && words[header::KEPT].saturating_mul(words[header::REDUCED]) >= SWEEP_POINTS
                && let Some(pair) = self.both_ways(steps)
            {
                // SAFETY: the caller vouches for each step's arguments.
                unsafe { pair.run(addresses) };
                (steps, tried) = (&steps[2..], 0);
                continue;
            }
            own.clear();
            own.extend(buffers.iter().map(|&buffer| addresses[buffer]));
            // SAFETY: the caller vouches for each step's arguments, and the steps run one after another.
            unsafe { task.run(&own, words) };
            (steps, tried) = (&steps[1..], tried.saturating_sub(1));
        }
    }
}
