//! Pending values, and how they become kernels.
//!
//! An operation only adds a node to its device's [`graph`]. When a result is wanted, [`plan`] picks the nodes that
//! begin a kernel, [`schedule`] groups them, [`inline`] takes in everything else, and [`lower`] chooses the loops.
//! Work that has been seen before skips all that, through [`replay`].
//! Invariant: dropping an array never takes an engine's lock, and nothing waits for the device under it, except a
//! driver that commits or frees memory, and PoCL at a launch that it compiles for.

mod access;
mod backlog;
mod draft;
mod explain;
#[cfg(feature = "gl")]
mod foreign;
mod graph;
mod handle;
mod indexing;
mod inline;
mod lane;
mod launch;
mod lineage;
mod lower;
mod outputs;
mod pieces;
mod plan;
mod produce;
mod record;
mod relief;
mod replay;
mod schedule;
mod spans;
mod tune;
mod verdict;
mod write;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

pub use explain::{Explanation, PlannedKernel};
pub(crate) use handle::{Handle, Input};
pub(crate) use lane::Lane;
use parking_lot::Mutex;
pub(crate) use produce::Held;
pub(crate) use verdict::{Doubts, Venue, Verdict};

use crate::backend::Driver;
use crate::error::{Error, Result};
use crate::runtime::{Runtime, Stats};
use graph::ViewId;
use schedule::Scheduler;

/// A device and all its arrays. It lives as long as the process.
pub(crate) struct Engine {
    pub runtime: Runtime,
    scheduler: Mutex<Scheduler>,
    /// The views of dropped arrays, which the next holder of the lock removes.
    dropped: Mutex<Vec<ViewId>>,
    has_dropped: AtomicBool,
}

impl Engine {
    pub fn leak(driver: Box<dyn Driver>) -> &'static Self {
        let runtime = Runtime::new(driver);
        Box::leak(Box::new(Self {
            runtime,
            scheduler: Mutex::default(),
            dropped: Mutex::default(),
            has_dropped: false.into(),
        }))
    }

    /// Runs `work` under the lock, then hands what it launched to the device.
    fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut scheduler = self.scheduler.lock();
        if self.has_dropped.load(Acquire) {
            let mut dropped = self.dropped.lock();
            self.has_dropped.store(false, Release);
            scheduler.graph.remove_views(move |views| std::mem::swap(views, &mut dropped));
        }
        let result = work(&mut scheduler);
        if !scheduler.graph.started.is_empty() {
            let started = std::mem::take(&mut scheduler.graph.started);
            drop(scheduler);
            started.iter().for_each(|timeline| self.runtime.submit(timeline));
        }
        result
    }

    fn drop_view(&self, view: ViewId) {
        let mut dropped = self.dropped.lock();
        dropped.push(view);
        self.has_dropped.store(true, Release);
    }

    #[inline]
    pub fn check_same(&self, operation: &'static str, other: &Self) -> Result<()> {
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        let (left, right) = (self.runtime.specs.to_string(), other.runtime.specs.to_string());
        Err(Error::DeviceMismatch { operation, left, right })
    }

    /// The runtime, once the memory of dropped arrays has gone back to it.
    pub fn settled(&self) -> &Runtime {
        self.with(|_| &self.runtime)
    }

    pub fn stats(&self) -> Stats {
        self.settled().stats()
    }
}
