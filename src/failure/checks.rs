//! The results of checks that are still under way: of an index that a kernel may find out of range, or of a kernel in Rust
//! that may panic. An array lists those that it depends on, and its read waits for them.
//!
//! Results are issued in batches of 64, so that an array which depends on hundreds of queued kernels lists them as a few
//! masks of bits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::stream::StreamFailures;
use crate::error::{Error, Result};
use crate::runtime::Receipt;

const BATCH: usize = u64::BITS as usize;
/// One stream's queue never has so many batches open, so an array with more has some from streams that are idle.
const MAX_BATCHES: usize = 32;

/// Where the work that is being checked runs.
#[derive(Clone, Copy)]
pub(crate) enum RunsOn {
    /// In a job of the CPU device, which holds the [`CheckResult`] until it ends.
    Host,
    /// In a kernel, which leaves a fault record.
    Device(Receipt),
}

struct Batch {
    outcomes: [OnceLock<Option<Box<Error>>>; BATCH],
    /// `None` for work that has not started. No value that has been computed depends on that.
    places: Mutex<[Option<RunsOn>; BATCH]>,
    /// One bit for each outcome that is known to be good, and for each that is known to be bad.
    cleared: AtomicU64,
    failed: AtomicU64,
    /// Where the stream keeps its first failure.
    stream: Arc<StreamFailures>,
}

/// A stream's present batch, and how many of its results have been issued.
#[derive(Default)]
pub(crate) struct CheckIssuer(Mutex<Option<(Arc<Batch>, usize)>>);

impl CheckIssuer {
    pub fn issue(&self, stream: &Arc<StreamFailures>) -> CheckResult {
        let mut present = self.0.lock();
        present.take_if(|(_, issued)| *issued == BATCH);
        let (batch, issued) = present.get_or_insert_with(|| {
            let (outcomes, places) = ([const { OnceLock::new() }; BATCH], Mutex::new([None; BATCH]));
            (Arc::new(Batch { outcomes, places, cleared: 0.into(), failed: 0.into(), stream: stream.clone() }), 0)
        });
        *issued += 1;
        CheckResult { batch: batch.clone(), number: *issued - 1 }
    }
}

/// The right to say how one check has ended. Dropping it without a failure says that the check has passed.
pub(crate) struct CheckResult {
    batch: Arc<Batch>,
    number: usize,
}

impl CheckResult {
    /// A list of this check alone.
    pub fn checks(&self) -> PendingChecks {
        PendingChecks(vec![(self.batch.clone(), 1 << self.number)])
    }

    pub fn start(&self, place: RunsOn) {
        self.batch.places.lock()[self.number] = Some(place);
    }

    pub(super) fn stream(&self) -> &Arc<StreamFailures> {
        &self.batch.stream
    }

    /// Fails the work, and its stream's next sync.
    pub fn fail(&self, error: Error) {
        self.batch.stream.report(&error);
        self.inherit(error);
    }

    /// Fails the work for an earlier failure.
    pub fn inherit(&self, error: Error) {
        self.batch.outcomes[self.number].get_or_init(|| Some(Box::new(error)));
        self.batch.failed.fetch_or(1 << self.number, Ordering::AcqRel);
    }
}

impl Drop for CheckResult {
    fn drop(&mut self) {
        if self.batch.outcomes[self.number].set(None).is_ok() {
            self.batch.cleared.fetch_or(1 << self.number, Ordering::AcqRel);
        }
    }
}

/// The checks that an array depends on, a bit each, except those that are known to have passed.
#[derive(Clone, Default)]
pub(crate) struct PendingChecks(Vec<(Arc<Batch>, u64)>);

impl PendingChecks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.0.clear();
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        if !(self.is_empty() && other.is_empty()) {
            self.merge(other);
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.0.len() > MAX_BATCHES {
            // A dropped stream never syncs, so its records must be fetched here, or the list would grow for ever.
            for (batch, number) in other.open().take(2) {
                let place = batch.places.lock()[number];
                if let Some(RunsOn::Device(receipt)) = place {
                    receipt.poll();
                }
            }
        }
        self.0.retain(|(batch, bits)| bits & !batch.cleared.load(Ordering::Acquire) != 0);
        let has_failed = |(batch, bits): &(Arc<Batch>, u64)| bits & batch.failed.load(Ordering::Acquire) != 0;
        let (known, mut next, mut is_lost) = (self.0.len(), 0, self.0.iter().any(has_failed));
        for (batch, bits) in &other.0 {
            let open = bits & !batch.cleared.load(Ordering::Acquire);
            // One failure is enough to report.
            if open == 0 || is_lost {
                continue;
            }
            // Both lists are likely to have their batches in the same order.
            let place = (next..known).chain(0..next).find(|&place| Arc::ptr_eq(&self.0[place].0, batch));
            match place {
                Some(place) => (self.0[place].1, next) = (self.0[place].1 | open, place + 1),
                None => self.0.push((batch.clone(), open)),
            }
            is_lost = has_failed(&self.0[place.unwrap_or(self.0.len() - 1)]);
        }
    }

    fn open(&self) -> impl Iterator<Item = (&Batch, usize)> {
        self.0.iter().flat_map(|(batch, bits)| {
            let open = bits & !batch.cleared.load(Ordering::Acquire);
            (0..BATCH).filter(move |number| open >> number & 1 != 0).map(move |number| (&**batch, number))
        })
    }

    /// The first failure among the checks that have ended.
    pub fn known(&self) -> Result<()> {
        let failure = self.open().find_map(|(batch, number)| batch.outcomes[number].get()?.as_deref());
        failure.cloned().map_or(Ok(()), Err)
    }

    /// The checks that have started, for a job on the host to wait for. It queues the copies of their fault records, since a
    /// job that queued them itself would wait for its own queue.
    pub fn requested(mut self) -> Self {
        for (batch, bits) in &mut self.0 {
            let places = *batch.places.lock();
            for (number, place) in places.into_iter().enumerate() {
                match place {
                    Some(RunsOn::Device(receipt)) if *bits >> number & 1 != 0 => receipt.request(),
                    None => *bits &= !(1 << number),
                    _ => (),
                }
            }
        }
        self
    }

    /// Waits for all the checks, and returns the first failure.
    pub fn wait(&self) -> Result<()> {
        for (batch, number) in self.open().filter(|&(batch, number)| batch.outcomes[number].get().is_none()) {
            let place = batch.places.lock()[number];
            match place {
                Some(RunsOn::Host) => _ = batch.outcomes[number].wait(),
                Some(RunsOn::Device(receipt)) => receipt.settle(),
                None => (),
            }
        }
        self.known()
    }
}
