//! A device's graph behind its lock.
//! Invariant: dropping an array never takes the lock, and nothing waits for the device under it, except a driver that
//! commits or frees memory, and PoCL at a launch that it compiles for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::backend::Driver;
use crate::error::{Error, Result};
use crate::exec::Scheduler;
use crate::graph::ViewId;
use crate::runtime::{Runtime, Stats};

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
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut scheduler = self.scheduler.lock();
        if self.has_dropped.load(Acquire) {
            let mut dropped = self.dropped.lock();
            self.has_dropped.store(false, Release);
            scheduler.graph.remove_views(move |views| std::mem::swap(views, &mut dropped));
        }
        let result = work(&mut scheduler);
        if !scheduler.started.0.is_empty() {
            let started = std::mem::take(&mut scheduler.started);
            drop(scheduler);
            started.0.iter().for_each(|timeline| self.runtime.submit(timeline));
        }
        result
    }

    pub(super) fn drop_view(&self, view: ViewId) {
        let mut dropped = self.dropped.lock();
        dropped.push(view);
        self.has_dropped.store(true, Release);
    }

    #[inline]
    pub fn check_same(&self, operation: &'static str, other: &Self) -> Result<()> {
        if std::ptr::eq(self, other) { Ok(()) } else { self.refuse(operation, other) }
    }

    #[cold]
    fn refuse(&self, operation: &'static str, other: &Self) -> Result<()> {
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
