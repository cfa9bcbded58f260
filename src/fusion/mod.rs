//! Pending values, and how they become kernels.
//!
//! An operation only adds a node to its device's [`graph`]. When a result is wanted, [`plan`] picks the nodes that
//! begin a kernel, [`schedule`] groups them, [`draft`] inlines everything else, and [`lower`] chooses the loops.
//! Invariant: nothing waits for the device under an engine's lock, and dropping an array never takes it.

mod backlog;
mod draft;
mod graph;
mod handle;
mod lane;
mod launch;
mod lower;
mod outputs;
mod plan;
mod record;
mod schedule;
mod tune;
mod verdict;
mod write;

pub use handle::{Handle, Input};
pub use lane::Lane;
use parking_lot::Mutex;
pub(crate) use verdict::{Doubts, Verdict};

use crate::backend::Driver;
use crate::runtime::{Runtime, Stats};
use graph::ViewId;
use schedule::Scheduler;

/// A device and all its arrays. It lives as long as the process.
pub(crate) struct Engine {
    pub runtime: Runtime,
    scheduler: Mutex<Scheduler>,
    /// The views of dropped arrays, which the next holder of the lock removes.
    dropped: Mutex<Vec<ViewId>>,
}

impl Engine {
    pub fn leak(driver: Box<dyn Driver>) -> &'static Self {
        let runtime = Runtime::new(driver);
        Box::leak(Box::new(Self { runtime, scheduler: Mutex::default(), dropped: Mutex::default() }))
    }

    /// Runs `work` under the lock, then hands what it launched to the device.
    fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        let mut scheduler = self.scheduler.lock();
        scheduler.graph.remove_views(|views| std::mem::swap(views, &mut self.dropped.lock()));
        let result = work(&mut scheduler);
        let started = std::mem::take(&mut scheduler.started);
        drop(scheduler);
        started.into_iter().for_each(|timeline| self.runtime.submit(timeline));
        result
    }

    /// The runtime, once the memory of dropped arrays has gone back to it.
    pub fn settled(&self) -> &Runtime {
        self.with(|_| &self.runtime)
    }

    pub fn stats(&self) -> Stats {
        self.settled().stats()
    }
}
