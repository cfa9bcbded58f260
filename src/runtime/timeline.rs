//! Numbers the work of each queue, and orders queues that share a buffer.
//! Invariant: work starts only after the last write of what it reads, and after every use of what it writes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::faults::Ledger;
use super::trace::TRACE;
use super::{Allocation, Runtime};
use crate::backend::{Memory, Queue, Signal};
use crate::error::Result;
use crate::ir::merged::board;

/// A checkpoint is recorded after this many pieces of work, and callers wait while more than `MAX_CHECKPOINTS` are open.
const CHECKPOINT_INTERVAL: u64 = 256;
const MAX_CHECKPOINTS: usize = 2;
/// With more queues than this put aside, a new stream takes one even if it is busy.
const MAX_SPARE: usize = 16;

/// A queue, and how far it has come. Each piece of work gets the next ticket.
pub(crate) struct Timeline {
    pub queue: Box<dyn Queue>,
    /// Its number among the device's timelines.
    pub id: usize,
    /// Whether it is the device's only one, and so has no other to wait for.
    is_alone: AtomicBool,
    issued: AtomicU64,
    /// All work up to this ticket is known to have ended.
    done: AtomicU64,
    /// For each other timeline, the ticket up to which this one already waits for it.
    awaited: Mutex<Vec<u64>>,
    checkpoints: Mutex<VecDeque<Checkpoint>>,
    open_checkpoints: AtomicUsize,
    board: OnceLock<Arc<dyn Memory>>,
    pub(super) ledger: Mutex<Ledger>,
}

/// The moment when a timeline's work up to a ticket has ended.
pub(crate) struct Checkpoint {
    timeline: &'static Timeline,
    ticket: u64,
    signal: Box<dyn Signal>,
}

impl Checkpoint {
    pub fn wait(&self) -> Result<()> {
        self.signal.wait().map(|()| self.pass())
    }

    pub fn has_passed(&self) -> Result<bool> {
        Ok(self.signal.has_fired()?.then(|| self.pass()).is_some())
    }

    fn pass(&self) {
        self.timeline.done.fetch_max(self.ticket, Ordering::AcqRel);
        if let Some(trace) = &*TRACE {
            trace.collect();
        }
    }

    /// Both must be timed, and have passed.
    pub fn time_since(&self, earlier: &Self) -> Result<Duration> {
        self.signal.time_since(&*earlier.signal)
    }
}

#[derive(Clone, Copy)]
struct Mark {
    timeline: &'static Timeline,
    ticket: u64,
}

impl Mark {
    /// Whether work on `timeline` may have to wait for it.
    fn holds_up(self, timeline: &Timeline) -> bool {
        self.timeline.id != timeline.id && self.timeline.done.load(Ordering::Acquire) < self.ticket
    }
}

/// A buffer's last write, and each timeline's last read since.
#[derive(Default)]
pub(super) struct Uses {
    write: Option<Mark>,
    reads: SmallVec<[Mark; 2]>,
}

impl Uses {
    pub fn hold_up(&self, timeline: &Timeline) -> bool {
        self.write.iter().chain(&self.reads).any(|mark| mark.holds_up(timeline))
    }
}

impl Timeline {
    pub fn checkpoint(&'static self) -> Result<Checkpoint> {
        // Read first: a ticket is issued after its work is queued, so the signal covers this one.
        let ticket = self.issued.load(Ordering::Acquire);
        Ok(Checkpoint { timeline: self, ticket, signal: self.queue.record()? })
    }

    pub fn timed_checkpoint(&'static self) -> Result<Checkpoint> {
        let ticket = self.issued.load(Ordering::Acquire);
        Ok(Checkpoint { timeline: self, ticket, signal: self.queue.record_time()? })
    }

    /// Holds back later work until a checkpoint of the same device.
    pub fn wait_for(&'static self, checkpoint: &Checkpoint) -> Result<()> {
        self.enqueue(std::iter::empty(), |queue| queue.wait_for(&*checkpoint.signal))
    }

    /// Queues `work`, in order with all other uses of its buffers. The flag tells whether it writes the buffer.
    pub fn enqueue<'a>(
        &'static self,
        buffers: impl Iterator<Item = (&'a Allocation, bool)> + Clone,
        work: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        if !self.is_alone.load(Ordering::Acquire) {
            for (buffer, writes) in buffers.clone() {
                let uses = buffer.uses();
                let marks = uses.write.iter().chain(if writes { &uses.reads[..] } else { &[] });
                marks.filter(|mark| mark.holds_up(self)).try_for_each(|mark| self.follow(*mark))?;
            }
        }
        // A failed call may have queued a part of its work, so the buffers are marked either way.
        let queued = work(&*self.queue);
        let mark = Mark { timeline: self, ticket: self.issued.fetch_add(1, Ordering::AcqRel) + 1 };
        for (buffer, writes) in buffers {
            let mut uses = buffer.uses();
            if writes {
                uses.write = Some(mark);
                uses.reads.clear();
            } else if let Some(own) = uses.reads.iter_mut().find(|read| read.timeline.id == self.id) {
                own.ticket = own.ticket.max(mark.ticket);
            } else {
                uses.reads.push(mark);
            }
        }
        // The work has been queued, so a failed checkpoint must not look like its failure. A lost device reports itself
        // again at the next read.
        if mark.ticket.is_multiple_of(CHECKPOINT_INTERVAL)
            && let Ok(checkpoint) = self.checkpoint()
        {
            let mut checkpoints = self.checkpoints.lock();
            // Copies are never throttled, and a later checkpoint stands for an earlier one.
            if checkpoints.len() > MAX_CHECKPOINTS {
                checkpoints.pop_front();
            }
            checkpoints.push_back(checkpoint);
            self.open_checkpoints.store(checkpoints.len(), Ordering::Relaxed);
        }
        queued
    }

    fn follow(&self, mark: Mark) -> Result<()> {
        let mut awaited = self.awaited.lock();
        if awaited.len() <= mark.timeline.id {
            awaited.resize(mark.timeline.id + 1, 0);
        }
        if awaited[mark.timeline.id] < mark.ticket {
            let checkpoint = mark.timeline.checkpoint()?;
            self.queue.wait_for(&*checkpoint.signal)?;
            awaited[mark.timeline.id] = checkpoint.ticket;
        }
        Ok(())
    }

    /// Waits while too much work is queued, which bounds the memory that a loop's queue takes.
    pub fn throttle(&self) {
        while self.open_checkpoints.load(Ordering::Relaxed) > MAX_CHECKPOINTS {
            let mut checkpoints = self.checkpoints.lock();
            let Some(oldest) = checkpoints.pop_front() else { return };
            self.open_checkpoints.store(checkpoints.len(), Ordering::Relaxed);
            drop(checkpoints);
            // A lost device reports itself again at the next read.
            let _ = oldest.wait();
        }
    }
}

/// Timelines are never freed, since buffers' marks name them. A dropped stream's is put aside for the next.
#[derive(Default)]
pub(super) struct Timelines {
    count: usize,
    first: Option<&'static Timeline>,
    spare: VecDeque<&'static Timeline>,
}

impl Runtime {
    pub fn take_timeline(&self) -> Result<&'static Timeline> {
        let mut timelines = self.timelines.lock();
        let is_idle = |timeline: &&'static Timeline| {
            timeline.done.load(Ordering::Acquire) == timeline.issued.load(Ordering::Acquire)
                || timeline.checkpoint().and_then(|end| end.has_passed()).unwrap_or(false)
        };
        let idle = timelines.spare.iter().position(is_idle);
        let chosen = idle.or((timelines.spare.len() > MAX_SPARE).then_some(0));
        if let Some(timeline) = chosen.and_then(|position| timelines.spare.remove(position)) {
            return Ok(timeline);
        }
        let timeline = Timeline {
            queue: self.driver.new_queue()?,
            id: timelines.count,
            is_alone: AtomicBool::new(timelines.count == 0),
            issued: AtomicU64::new(0),
            done: AtomicU64::new(0),
            awaited: Mutex::default(),
            checkpoints: Mutex::default(),
            open_checkpoints: AtomicUsize::new(0),
            board: OnceLock::new(),
            ledger: Mutex::default(),
        };
        timelines.count += 1;
        self.origin.get_or_init(|| TRACE.as_ref()?.origin(&timeline));
        let timeline = &*Box::leak(Box::new(timeline));
        match timelines.first {
            Some(first) => first.is_alone.store(false, Ordering::Release),
            None => timelines.first = Some(timeline),
        }
        Ok(timeline)
    }

    /// The [`board`] of a timeline's kernels.
    pub fn board(&self, timeline: &'static Timeline) -> Result<&'static Arc<dyn Memory>> {
        static ZEROS: [u8; board::SCRATCH] = [0; _];
        if let Some(board) = timeline.board.get() {
            return Ok(board);
        }
        let memory = self.driver.allocate(board::BYTES)?;
        // SAFETY: the buffer is larger than the zeros, which never change.
        unsafe { timeline.queue.upload(&memory, 0, ZEROS.as_ptr(), ZEROS.len())? };
        Ok(timeline.board.get_or_init(|| memory))
    }

    pub fn return_timeline(&self, timeline: &'static Timeline) {
        self.timelines.lock().spare.push_back(timeline);
    }
}
