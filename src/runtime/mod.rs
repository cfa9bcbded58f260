//! A device's private state: its queues, memory, transfers, compiled kernels and counters; and how routines launch there.

mod disk;
mod faults;
mod kernels;
mod observe;
mod pinned;
mod plans;
mod pool;
mod routine;
mod staging;
mod template;
mod timeline;
mod trace;
mod transfer;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) use faults::{FaultHandler, RECORDS, Receipt};
pub(crate) use kernels::{Buildable, dialect};
pub(crate) use observe::Activity;
use parking_lot::Mutex;
pub(crate) use pinned::Pinned;
pub(crate) use plans::Counted;
pub(crate) use pool::Allocation;
pub(crate) use routine::{Held, LaunchContext, MIN_ITEMS, MIN_LOCAL_BYTES, Overwrites, Routine, Use, declarable_bytes};
pub(crate) use template::Template;
pub(crate) use timeline::{Checkpoint, Timeline};
pub(crate) use transfer::fresh_host_memory;

use crate::backend::{Backend, Driver, Specs};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::host::threads::is_pool_thread;

/// A device's counters since the process started. Made by [`Device::stats`](crate::Device::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Launches of kernels, generated or invoked. Many small kernels may share one.
    pub launches: u64,
    /// Kernels run, whether in a launch of their own or as the steps of a merged one.
    pub kernels: u64,
    /// Generated kernels and users' sources first seen, whether compiled or found in the disk cache.
    pub compiles: u64,
    /// Bytes copied from the host.
    pub bytes_up: u64,
    /// Bytes copied to the host.
    pub bytes_down: u64,
    /// Bytes that arrays hold, without idle blocks of the pool and staging memory.
    pub bytes_in_use: u64,
    /// The maximum of `bytes_in_use`.
    pub peak_bytes: u64,
}

#[derive(Default)]
struct Counters {
    launches: AtomicU64,
    kernels: AtomicU64,
    compiles: AtomicU64,
    plans: AtomicU64,
    reused_plans: AtomicU64,
    bytes_up: AtomicU64,
    bytes_down: AtomicU64,
}

/// It lives as long as the process, so nothing is torn down while a driver is unloading.
pub(crate) struct Runtime {
    pub driver: Box<dyn Driver>,
    pub specs: Specs,
    counters: Counters,
    /// Set with the first timeline, if a trace is written.
    origin: OnceLock<Option<Arc<trace::Origin>>>,
    pool: Mutex<pool::Pool>,
    /// It follows the pool's counts, and is read without their lock.
    free_bytes: AtomicUsize,
    /// From the latest used to the earliest.
    plans: Mutex<Vec<plans::Entry>>,
    kernels: Mutex<kernels::Kernels>,
    timelines: Mutex<timeline::Timelines>,
    staging: staging::Rings,
    pinned: Mutex<pinned::Ranges>,
}

impl Runtime {
    pub fn new(driver: Box<dyn Driver>) -> Self {
        Self {
            specs: driver.specs().clone(),
            free_bytes: driver.specs().memory_bytes.into(),
            driver,
            counters: Counters::default(),
            origin: OnceLock::new(),
            pool: Mutex::default(),
            plans: Mutex::default(),
            kernels: Mutex::default(),
            timelines: Mutex::default(),
            staging: staging::Rings::default(),
            pinned: Mutex::default(),
        }
    }

    pub fn stats(&self) -> Stats {
        let pool = self.pool.lock();
        Stats {
            launches: self.counters.launches.load(Relaxed),
            kernels: self.counters.kernels.load(Relaxed),
            compiles: self.counters.compiles.load(Relaxed),
            bytes_up: self.counters.bytes_up.load(Relaxed),
            bytes_down: self.counters.bytes_down.load(Relaxed),
            bytes_in_use: pool.in_use as u64,
            peak_bytes: pool.peak as u64,
        }
    }

    /// How often pending work has been planned, and how often it has had the launches of an earlier plan.
    #[cfg(test)]
    pub fn plans(&self) -> [u64; 2] {
        [&self.counters.plans, &self.counters.reused_plans].map(|counter| counter.load(Relaxed))
    }

    pub fn check_type(&self, dtype: DType) -> Result<()> {
        if !self.specs.supports(dtype) {
            return Err(Error::UnsupportedType { device: self.specs.to_string(), dtype });
        }
        Ok(())
    }

    /// Hands a timeline's work to the device, and waits if too much is queued.
    pub fn submit(&self, timeline: &Timeline) {
        // A lost device reports itself again at the next read.
        let _ = timeline.queue.submit();
        if self.check_can_wait().is_ok() {
            timeline.throttle();
        }
    }

    /// Refuses to wait for the CPU device from inside one of its kernels.
    pub fn check_can_wait(&self) -> Result<()> {
        if self.specs.backend == Backend::Cpu && is_pool_thread() { Err(Error::Reentrant) } else { Ok(()) }
    }
}
