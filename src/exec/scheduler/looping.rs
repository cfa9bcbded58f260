//! Queues the launches of a loop's body for each step. The host thus knows each step's index, and no launch runs for longer than
//! it would in a plain loop.
//! Invariant: a buffer that a step overwrites belongs to the loop alone.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Scheduler;
use crate::error::{Error, Result};
use crate::exec::body::{Action, Kernel, Launch, Loop, Steps, Work};
use crate::exec::kernel::{Refusal, launch_alone};
use crate::exec::loop_passes::LoopPasses;
use crate::exec::merged::Step;
use crate::exec::pass::Shared;
use crate::exec::run::run_routine;
use crate::failure::PendingChecks;
use crate::graph::{StreamRef, TraceId};
use crate::runtime::{Allocation, Checkpoint, Held};

/// The lock is let go after each full batch, and after so many other launches.
const LAUNCHES_A_PAUSE: usize = 64;
/// The same for the steps of a body that launches nothing.
const STEPS_A_PAUSE: i64 = 1 << 16;
/// The host stays at most so many pauses ahead of the device.
const PAUSES_AHEAD: usize = 4;
/// A loop that may run ahead does so by one in so many of the steps that it has taken. It keeps the state of each such step, and
/// so stops at `MOST_AHEAD` of them or at `BYTES_AHEAD`.
const AHEAD_SHARE: i64 = 8;
const MOST_AHEAD: i64 = 32;
const BYTES_AHEAD: usize = 32 << 20;

/// A scheduler whose lock is held.
pub(crate) trait Locked {
    fn scheduler(&mut self) -> &mut Scheduler;

    /// Lets go of the lock, hands the queued work to the device, calls `wait`, and takes the lock again.
    fn pause(&mut self, wait: &mut dyn FnMut());
}

/// By buffer.
type Buffers = Vec<Option<Arc<Allocation>>>;

fn held(buffers: &Buffers, buffer: usize) -> &Arc<Allocation> {
    buffers[buffer].as_ref().expect("a buffer is kept until its last use")
}

impl Loop {
    /// Queues all steps on the memory of the state and then of the constants, and gives that of the last state.
    /// A failure among its `checks` soon ends a loop that has a condition, which might else hold for ever.
    pub fn run(
        &mut self,
        locked: &mut dyn Locked,
        (stream, checks): (&StreamRef, &PendingChecks),
        inputs: Vec<Arc<Allocation>>,
    ) -> Result<Vec<Arc<Allocation>>> {
        let (indices, checkpoints, passes, shared) = Default::default();
        let mut run = Run { locked, stream, checks, indices, reads: 0, launches: 0, checkpoints, passes, shared };
        let state = run.all_steps(self, inputs);
        let launched = run.launch_batch();
        state.and_then(|state| launched.map(|()| state))
    }
}

struct Run<'a> {
    locked: &'a mut dyn Locked,
    stream: &'a StreamRef,
    checks: &'a PendingChecks,
    /// Of the loops that are under way, from the outermost on.
    indices: Vec<(TraceId, i64)>,
    reads: u64,
    /// Since the last pause.
    launches: usize,
    /// One for each of the latest pauses.
    checkpoints: VecDeque<Checkpoint>,
    passes: FxHashMap<TraceId, LoopPasses>,
    /// The results of the next kernels, which a pass has stood for.
    shared: VecDeque<Shared>,
}

impl Run<'_> {
    fn all_steps(&mut self, body: &mut Loop, inputs: Vec<Arc<Allocation>>) -> Result<Vec<Arc<Allocation>>> {
        let mut buffers: Buffers = inputs.into_iter().map(Some).collect();
        buffers.resize(body.sizes.len(), None);
        match body.steps.clone() {
            Steps::Over(all) => {
                self.expect_steps(body, all.clone().size_hint().0);
                all.clone().try_for_each(|index| self.step(body, &mut buffers, index..all.end))?
            }
            Steps::AtMost(limit) => self.wanted_steps(body, &mut buffers, limit)?,
        }
        Ok(buffers.into_iter().take(body.results.len()).flatten().collect())
    }

    fn wanted_steps(&mut self, body: &mut Loop, buffers: &mut Buffers, limit: i64) -> Result<()> {
        let arrays = body.results.len();
        let bytes: usize = buffers[..arrays].iter().flatten().map(|buffer| buffer.bytes).sum();
        // The state after each of the latest steps but the last.
        let (mut taken, mut earlier) = (0, Vec::<Buffers>::new());
        while taken < limit || !earlier.is_empty() {
            let wanted = self.read(held(buffers, 0))?;
            if wanted <= taken {
                if wanted < taken {
                    let place = earlier.len() - (taken - wanted) as usize;
                    buffers[..arrays].swap_with_slice(&mut earlier[place]);
                }
                break;
            }
            earlier.clear();
            let room = BYTES_AHEAD.min(self.stream.runtime().free_bytes() / 4) / bytes;
            let ahead = if body.may_run_ahead { (taken / AHEAD_SHARE).min(MOST_AHEAD).min(room as i64) } else { 0 };
            for step in 0..(1 + ahead).min(limit - taken) {
                earlier.extend((step > 0).then(|| buffers[..arrays].to_vec()));
                self.expect_steps(body, 1);
                self.step(body, buffers, taken..taken + 1)?;
                taken += 1;
            }
        }
        Ok(())
    }

    /// Waits for a buffer's first element, and ever more rarely for the checks.
    fn read(&mut self, buffer: &Allocation) -> Result<i64> {
        self.launch_batch()?;
        (self.reads, self.launches) = (self.reads + 1, 0);
        let (runtime, timeline) = (self.stream.runtime(), self.stream.timeline());
        let (looks, mut value, mut outcome) = (self.reads.is_power_of_two() && !self.checks.is_empty(), 0_i64, Ok(()));
        runtime.check_can_wait()?;
        self.locked.pause(&mut || {
            // SAFETY: the buffer holds an `i64`, and the copy has ended before `value` is read.
            outcome = unsafe { runtime.download(timeline, buffer, 0, (&raw mut value).cast(), 8) };
            if looks {
                timeline.receipt().settle();
            }
        });
        outcome.and_then(|()| self.checks.known()).map(|()| value)
    }

    /// Takes the first of some steps, which are all sure to be taken.
    fn step(&mut self, body: &mut Loop, buffers: &mut Buffers, steps: Range<i64>) -> Result<()> {
        let index = steps.start;
        if body.actions.is_empty() && index % STEPS_A_PAUSE == 0 {
            self.pause()?;
        }
        self.indices.push((body.trace, index));
        for action in 0..body.actions.len() {
            if matches!(&body.actions[action].work, Work::Kernel(own) if own.sweep.is_some()) && self.shared.is_empty()
            {
                self.try_pass(body, (action, steps.end.abs_diff(index) as usize), buffers)?;
            }
            let Action { work, buffers: own, freed } = &mut body.actions[action];
            match work {
                Work::Kernel(kernel) => match self.shared.pop_front().zip(kernel.sweep.as_ref()) {
                    Some((results, sweep)) => {
                        sweep.targets().zip(results).for_each(|(target, result)| buffers[own[target]] = result)
                    }
                    None => self.kernel(kernel, (own, &body.sizes), buffers)?,
                },
                Work::Call { routine, layouts, result } => {
                    let hold = |(&buffer, layout)| Held {
                        allocation: held(buffers, buffer).clone(),
                        layout: Clone::clone(layout),
                    };
                    let operands: SmallVec<[Held; 3]> = own.iter().zip(&*layouts).map(hold).collect();
                    let stream = self.stream;
                    self.before_a_launch()?;
                    buffers[*result] = Some(self.with_memory(|| run_routine(&**routine, stream, &operands))?);
                }
                Work::Loop(inner) => {
                    let inner = &mut *inner.lock();
                    let (state, constants) = own[..inner.inputs].split_at(inner.results.len());
                    let mut inputs = Vec::from_iter(state.iter().filter_map(|&buffer| buffers[buffer].take()));
                    inputs.extend(constants.iter().map(|&buffer| held(buffers, buffer).clone()));
                    state
                        .iter()
                        .zip(self.all_steps(inner, inputs)?)
                        .for_each(|(&buffer, own)| buffers[buffer] = Some(own));
                }
            }
            freed.iter().for_each(|&buffer| buffers[buffer] = None);
        }
        self.indices.pop();
        if body.results.iter().enumerate().any(|(number, &buffer)| number != buffer) {
            let state: SmallVec<[_; 8]> = body.results.iter().map(|&buffer| buffers[buffer].take()).collect();
            buffers.iter_mut().zip(state).for_each(|(buffer, own)| *buffer = own);
        }
        Ok(())
    }

    fn expect_steps(&mut self, body: &Loop, steps: usize) {
        self.passes.entry(body.trace).or_default().expect(steps);
    }

    /// Queues the pass that begins with an action and stays within so many steps, if there is one and it can run.
    fn try_pass(&mut self, body: &Loop, (action, steps): (usize, usize), buffers: &Buffers) -> Result<()> {
        let (round, runtime) = ((&body.actions[..], &body.results[..]), self.stream.runtime());
        if self.passes.entry(body.trace).or_default().at(round, action, steps, runtime).is_some() {
            self.before_a_launch()?;
            let pass = self.passes.get_mut(&body.trace).and_then(|passes| passes.at(round, action, steps, runtime));
            let launched =
                pass.and_then(|own| own.launch_in_loop((round.0, action), (self.stream, &self.indices), buffers));
            self.shared = launched.unwrap_or_default();
        }
        Ok(())
    }

    fn kernel(&mut self, kernel: &mut Kernel, (own, sizes): (&[usize], &[usize]), buffers: &mut Buffers) -> Result<()> {
        let (Kernel { lowered, launch, fresh, index_words, prologue, checks, .. }, stream) = (kernel, self.stream);
        for &(word, trace) in &*index_words {
            let index = self.indices.iter().rfind(|own| own.0 == trace).expect("a loop runs inside those that it uses");
            lowered.words[word] = index.1 as u64;
        }
        prologue.run(&mut lowered.words, |number, index| {
            if let Some(check) = &checks[number] {
                check.assign_to(stream.failures());
                check.refuse(index);
            }
        });
        let checks = &checks[..lowered.kernel.checks];
        let is_merged = matches!(launch, Launch::Merged { .. });
        if !is_merged {
            self.before_a_launch()?;
        } else if !self.locked.scheduler().merger.batch.has_room(stream, checks.len()) {
            self.pause()?;
        }
        for (_, &buffer) in own.iter().enumerate().filter(|(number, _)| *fresh >> number & 1 != 0) {
            buffers[buffer] = Some(self.allocate(sizes[buffer], is_merged)?);
        }
        let memory = own.iter().map(|&buffer| held(buffers, buffer));
        match launch {
            Launch::Alone(function, geometry) => {
                let checks = checks.iter().map(Option::as_ref);
                self.with_memory(|| {
                    launch_alone((lowered, function, *geometry), stream, memory.clone(), checks.clone())
                })
            }
            Launch::Merged { kind, records } => {
                let merger = &mut self.locked.scheduler().merger;
                if kind.1 != merger.generation {
                    *kind = (merger.kinds.find(&lowered.kernel, stream.runtime())?, merger.generation);
                }
                let batch = &mut merger.batch;
                records.take_if(|(serial, _)| *serial != batch.serial);
                let (_, records) =
                    records.get_or_insert_with(|| (batch.serial, batch.add_checks(checks.iter().cloned())));
                batch.push(
                    stream,
                    Step { kind: kind.0, words: &lowered.words, fresh: *fresh, checks: records.clone() },
                    memory,
                );
                Ok(())
            }
        }
    }

    fn allocate(&mut self, bytes: usize, is_merged: bool) -> Result<Arc<Allocation>> {
        let stream = self.stream;
        if self.locked.scheduler().merger.batch.hoards(bytes) {
            self.pause()?;
        }
        let batch = &mut self.locked.scheduler().merger.batch;
        is_merged.then(|| batch.allocate(bytes, stream).ok()).flatten().map(Ok).unwrap_or_else(|| {
            let refusal = |error| Refusal { error, may_have_run: false };
            self.with_memory(|| stream.runtime().allocate(bytes, stream.timeline()).map(Arc::new).map_err(refusal))
        })
    }

    /// If some work finds no memory, tries it again once the batch and all other pending work have let go of theirs.
    fn with_memory<T>(&mut self, mut work: impl FnMut() -> Result<T, Refusal>) -> Result<T> {
        match work() {
            Err(Refusal { error: Error::OutOfMemory { .. }, may_have_run: false }) => {
                self.launch_batch()?;
                self.locked.scheduler().free_memory();
                work()
            }
            outcome => outcome,
        }
        .map_err(|refusal| refusal.error)
    }

    fn launch_batch(&mut self) -> Result<()> {
        let Scheduler { graph, started, merger, .. } = self.locked.scheduler();
        started.add(self.stream.timeline());
        merger.launch(graph, started)
    }

    /// Queues the steps before a launch that is not merged.
    fn before_a_launch(&mut self) -> Result<()> {
        if self.launches == LAUNCHES_A_PAUSE {
            self.pause()?;
        }
        self.launches += 1;
        self.launch_batch()
    }

    /// Gives other threads a turn, and bounds the memory that the queue takes.
    fn pause(&mut self) -> Result<()> {
        self.launch_batch()?;
        self.launches = 0;
        if self.stream.runtime().check_can_wait().is_ok() {
            self.checkpoints.push_back(self.stream.timeline().checkpoint()?);
        }
        let (oldest, mut outcome) =
            ((self.checkpoints.len() > PAUSES_AHEAD).then(|| self.checkpoints.pop_front()), Ok(()));
        self.locked.pause(&mut || outcome = oldest.iter().flatten().try_for_each(Checkpoint::wait));
        outcome
    }
}
