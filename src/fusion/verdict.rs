//! Failures that are known only later: an index that a kernel finds out of range, or a panic in one written in Rust.
//! Verdicts are issued in sheets, so that an array which depends on hundreds of queued kernels names them in a few words.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::lane::Failure;
use crate::error::{Error, Result};
use crate::runtime::Receipt;

const SHEET: usize = u64::BITS as usize;
/// More than the queued work of one stream has open.
const MAX_SHEETS: usize = 32;

/// Where the work that a verdict is about runs.
#[derive(Clone, Copy)]
pub(crate) enum Venue {
    /// In a job that holds the verdict until it ends.
    Host,
    Device(Receipt),
}

struct Sheet {
    outcomes: [OnceLock<Option<Box<Error>>>; SHEET],
    /// `None` for work that has not started. No value that has been computed depends on that.
    venues: Mutex<[Option<Venue>; SHEET]>,
    /// One bit for each outcome that is known to be good, and for each that is known to be bad.
    cleared: AtomicU64,
    failed: AtomicU64,
    /// Where the stream keeps its first failure.
    stream: Arc<Failure>,
}

/// A stream's present sheet, and the number of its verdicts that have been issued.
#[derive(Default)]
pub(super) struct Docket(Mutex<Option<(Arc<Sheet>, usize)>>);

impl Docket {
    pub fn issue(&self, stream: &Arc<Failure>) -> Verdict {
        let mut present = self.0.lock();
        present.take_if(|(_, issued)| *issued == SHEET);
        let (sheet, issued) = present.get_or_insert_with(|| {
            let (outcomes, venues) = ([const { OnceLock::new() }; SHEET], Mutex::new([None; SHEET]));
            (Arc::new(Sheet { outcomes, venues, cleared: 0.into(), failed: 0.into(), stream: stream.clone() }), 0)
        });
        *issued += 1;
        Verdict { sheet: sheet.clone(), number: *issued - 1 }
    }
}

/// How some work ends. Dropping it says that nothing more can go wrong.
pub(crate) struct Verdict {
    sheet: Arc<Sheet>,
    number: usize,
}

impl Verdict {
    pub fn doubts(&self) -> Doubts {
        Doubts(vec![(self.sheet.clone(), 1 << self.number)])
    }

    pub fn start(&self, venue: Venue) {
        self.sheet.venues.lock()[self.number] = Some(venue);
    }

    pub(super) fn stream(&self) -> &Arc<Failure> {
        &self.sheet.stream
    }

    /// Fails the work, and its stream's next sync.
    pub fn fail(&self, error: Error) {
        self.sheet.stream.report(&error);
        self.inherit(error);
    }

    /// Fails the work for an earlier failure.
    pub fn inherit(&self, error: Error) {
        self.sheet.outcomes[self.number].get_or_init(|| Some(Box::new(error)));
        self.sheet.failed.fetch_or(1 << self.number, Ordering::AcqRel);
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        if self.sheet.outcomes[self.number].set(None).is_ok() {
            self.sheet.cleared.fetch_or(1 << self.number, Ordering::AcqRel);
        }
    }
}

/// The verdicts that an array depends on, a bit each, except those known to be good.
#[derive(Clone, Default)]
pub(crate) struct Doubts(Vec<(Arc<Sheet>, u64)>);

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        if other.0.len() > MAX_SHEETS {
            // Nobody else may ever ask for the records of a stream that has been dropped.
            for (sheet, number) in other.open().take(2) {
                let venue = sheet.venues.lock()[number];
                if let Some(Venue::Device(receipt)) = venue {
                    receipt.poll();
                }
            }
        }
        self.0.retain(|(sheet, bits)| bits & !sheet.cleared.load(Ordering::Acquire) != 0);
        for (sheet, bits) in &other.0 {
            let open = bits & !sheet.cleared.load(Ordering::Acquire);
            let has_failed = |(sheet, bits): &(Arc<Sheet>, u64)| bits & sheet.failed.load(Ordering::Acquire) != 0;
            // One failure is enough to report.
            if open == 0 || self.0.iter().any(has_failed) {
                continue;
            }
            match self.0.iter_mut().find(|own| Arc::ptr_eq(&own.0, sheet)) {
                Some(own) => own.1 |= open,
                None => self.0.push((sheet.clone(), open)),
            }
        }
    }

    fn open(&self) -> impl Iterator<Item = (&Sheet, usize)> {
        self.0.iter().flat_map(|(sheet, bits)| {
            let open = bits & !sheet.cleared.load(Ordering::Acquire);
            (0..SHEET).filter(move |number| open >> number & 1 != 0).map(move |number| (&**sheet, number))
        })
    }

    /// The first failure among the verdicts that are in.
    pub fn known(&self) -> Result<()> {
        let failure = self.open().find_map(|(sheet, number)| sheet.outcomes[number].get()?.as_deref());
        failure.cloned().map_or(Ok(()), Err)
    }

    /// Those that a job which is queued next can wait for, now that the device has been asked for its part.
    pub fn requested(mut self) -> Self {
        for (sheet, bits) in &mut self.0 {
            let venues = *sheet.venues.lock();
            for (number, venue) in venues.into_iter().enumerate() {
                match venue {
                    Some(Venue::Device(receipt)) if *bits >> number & 1 != 0 => receipt.request(),
                    None => *bits &= !(1 << number),
                    _ => (),
                }
            }
        }
        self
    }

    /// Waits for all the verdicts, and returns the first failure.
    pub fn wait(&self) -> Result<()> {
        for (sheet, number) in self.open().filter(|&(sheet, number)| sheet.outcomes[number].get().is_none()) {
            let venue = sheet.venues.lock()[number];
            match venue {
                Some(Venue::Host) => _ = sheet.outcomes[number].wait(),
                Some(Venue::Device(receipt)) => receipt.settle(),
                None => (),
            }
        }
        self.known()
    }
}
