//! The steps that wait for a merged launch. The graph counts their results as stored already.
//! Invariant: the batch holds every buffer that its steps use, so none goes back to the pool before they are queued.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::kinds::KindId;
use crate::error::Result;
use crate::failure::IndexCheck;
use crate::graph::{Stamp, StreamRef};
use crate::runtime::{Allocation, RECORDS};

/// A batch is full with so many steps, or once it has taken so much from the pool.
const MAX_STEPS: usize = 2048;
const MAX_BYTES: usize = 32 << 20;
/// A result looks for a buffer that has become free among those of so many earlier ones.
const RECENT: usize = 16;
/// A result of more bytes looks among all. It does not count as taken, since the batch is launched rather than [hoard](Batch::hoards).
const LARGE_BYTES: usize = 8 << 20;

/// A kernel that is to run in a merged launch.
pub(crate) struct Step<'a> {
    pub kind: KindId,
    pub words: &'a [u64],
    /// A bit for each of its buffers that it fills anew, whatever that has held.
    pub fresh: u64,
    /// What [`Batch::add_checks`] gave for its checks. Repeats of a step may share those.
    pub checks: Range<usize>,
}

/// A step in a batch. Its ranges are of the batch's lists.
#[derive(Clone)]
pub(super) struct Entry {
    pub kind: KindId,
    pub fresh: u64,
    pub words: Range<usize>,
    pub places: Range<usize>,
    pub checks: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(super) stream: Option<StreamRef>,
    pub(super) steps: Vec<Entry>,
    pub(super) words: Vec<u64>,
    /// Of each step's buffers, in `buffers`.
    pub(super) places: Vec<usize>,
    pub(super) buffers: Vec<Arc<Allocation>>,
    /// `None` for a check that an earlier kernel has reported.
    pub(super) checks: Vec<Option<Arc<IndexCheck>>>,
    /// The nodes that its steps have written. Most are gone again.
    pub(super) results: Vec<Stamp>,
    /// The places of the latest results, from the oldest on.
    recent: Vec<usize>,
    new_bytes: usize,
    /// How many batches have come before it.
    pub serial: u64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.stream.is_none()
    }

    /// Whether it can take a step of a stream with so many checks.
    pub fn has_room(&self, stream: &StreamRef, checks: usize) -> bool {
        self.stream.as_ref().is_none_or(|own| own == stream)
            && self.steps.len() < MAX_STEPS
            && self.new_bytes < MAX_BYTES
            && self.checks.len() + checks <= RECORDS
    }

    /// The large buffers that only the batch still needs.
    fn idle(&self) -> impl Iterator<Item = usize> {
        let is_idle = |buffer: &Arc<Allocation>| buffer.bytes > LARGE_BYTES && Arc::strong_count(buffer) == 1;
        (0..self.buffers.len()).filter(move |&place| is_idle(&self.buffers[place]))
    }

    /// Whether a result of so many bytes would be large, and need new memory while the batch holds some that it could give back.
    #[inline]
    pub fn hoards(&self, bytes: usize) -> bool {
        bytes > LARGE_BYTES
            && self.idle().next().is_some()
            && !self.idle().any(|place| self.buffers[place].suits(bytes))
    }

    /// Memory for a result of the next step: that of an earlier one which is no longer needed, or else the pool's.
    pub fn allocate(&mut self, bytes: usize, stream: &StreamRef) -> Result<Arc<Allocation>> {
        let is_free = |&place: &usize| Arc::strong_count(&self.buffers[place]) == 1 && self.buffers[place].suits(bytes);
        let known = match bytes > LARGE_BYTES {
            true => self.idle().find(is_free),
            false => self.recent.iter().position(is_free).map(|age| self.recent.remove(age)),
        };
        let place = match known {
            Some(place) => place,
            None => {
                let allocation = Arc::new(stream.runtime().allocate(bytes, stream.timeline())?);
                self.new_bytes += if bytes > LARGE_BYTES { 0 } else { bytes };
                self.recent.drain(..self.recent.len() / RECENT);
                self.stream.get_or_insert_with(|| stream.clone());
                self.place_of(&allocation)
            }
        };
        self.recent.extend((bytes <= LARGE_BYTES).then_some(place));
        if self.buffers[place].bytes != bytes {
            Arc::get_mut(&mut self.buffers[place]).expect("nothing else holds it").resize(bytes);
        }
        Ok(self.buffers[place].clone())
    }

    fn place_of(&mut self, buffer: &Arc<Allocation>) -> usize {
        if buffer.place.load(Relaxed) == 0 {
            self.buffers.push(buffer.clone());
            buffer.place.store(self.buffers.len() as u32, Relaxed);
        }
        buffer.place.load(Relaxed) as usize - 1
    }

    /// Notes a node that fails if its buffer cannot be written.
    pub fn add_result(&mut self, node: Stamp) {
        if !self.is_empty() {
            self.results.push(node);
        }
    }

    /// Gives a step's checks their fault records.
    #[inline]
    pub fn add_checks(&mut self, checks: impl Iterator<Item = Option<Arc<IndexCheck>>>) -> Range<usize> {
        let first = self.checks.len();
        self.checks.extend(checks);
        first..self.checks.len()
    }

    /// There must be [room](Self::has_room) for it.
    pub fn push<'a>(&mut self, stream: &StreamRef, step: Step<'_>, buffers: impl Iterator<Item = &'a Arc<Allocation>>) {
        self.stream.get_or_insert_with(|| stream.clone());
        let (first_word, first_place) = (self.words.len(), self.places.len());
        self.words.extend_from_slice(step.words);
        for buffer in buffers {
            let place = self.place_of(buffer);
            self.places.push(place);
        }
        let (words, places) = (first_word..self.words.len(), first_place..self.places.len());
        self.steps.push(Entry { kind: step.kind, fresh: step.fresh, words, places, checks: step.checks });
    }

    pub(super) fn clear(&mut self) {
        self.buffers.drain(..).for_each(|buffer| buffer.place.store(0, Relaxed));
        self.steps.clear();
        self.words.clear();
        self.places.clear();
        self.checks.clear();
        self.results.clear();
        self.recent.clear();
        (self.stream, self.new_bytes, self.serial) = (None, 0, self.serial + 1);
    }
}
