//! A device's graph behind its lock.
//! Invariant: dropping an array never takes the lock, and nothing waits for the device under it, except a driver that
//! commits or frees memory, and PoCL at a launch that it compiles for.

use parking_lot::{Mutex, MutexGuard};

use super::origin::Origin;
use super::shared::{Dropped, Recycled, Spares};
use crate::backend::Driver;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::exec::{Locked, Scheduler};
use crate::failure::PendingChecks;
use crate::graph::{StreamRef, ViewId};
use crate::layout::Shape;
use crate::runtime::{Runtime, Stats};

/// A device and all its arrays. It lives as long as the process.
pub(crate) struct Engine {
    pub runtime: Runtime,
    state: Mutex<State>,
    /// The arrays whose views the next holder of the lock removes.
    pub(super) dropped: Dropped<Array>,
}

/// A stream with its device's engine, so that it can record and start work.
#[derive(Clone)]
pub(crate) struct StreamState {
    pub(super) engine: &'static Engine,
    pub(super) stream: StreamRef,
}

/// What an array's clones share.
pub(super) struct Array {
    pub stream: StreamState,
    pub view: ViewId,
    pub shape: Shape,
    pub len: usize,
    /// Whether its layout [was so](crate::layout::Layout::is_plain). Moving its elements to a copy keeps their order.
    pub is_plain: bool,
    pub dtype: DType,
    pub checks: PendingChecks,
    pub origin: Option<Origin>,
    #[cfg(debug_assertions)]
    pub watch: super::watch::Watch,
}

impl Recycled for Array {
    #[inline]
    fn dropped(&self) -> &'static Dropped<Self> {
        &self.stream.engine.dropped
    }

    #[inline]
    fn leave(&mut self) {
        #[cold]
        fn forget(origin: &mut Option<Origin>) {
            *origin = None;
        }
        if self.origin.is_some() {
            forget(&mut self.origin);
        }
        #[cfg(debug_assertions)]
        self.watch.end();
    }
}

/// What the lock guards.
#[derive(Default)]
pub(super) struct State {
    pub scheduler: Scheduler,
    /// By the number of a stream's timeline.
    pub spares: Vec<Spares<Array>>,
}

struct Held<'a> {
    engine: &'a Engine,
    state: MutexGuard<'a, State>,
}

impl Locked for Held<'_> {
    fn scheduler(&mut self) -> &mut Scheduler {
        &mut self.state.scheduler
    }

    fn pause(&mut self, wait: &mut dyn FnMut()) {
        let started = std::mem::take(&mut self.state.scheduler.started);
        MutexGuard::unlocked_fair(&mut self.state, || {
            started.0.iter().for_each(|timeline| self.engine.runtime.submit(timeline));
            wait();
        });
        self.engine.remove_dropped(&mut self.state);
    }
}

impl Engine {
    pub fn leak(driver: Box<dyn Driver>) -> &'static Self {
        Box::leak(Box::new(Self { runtime: Runtime::new(driver), state: Mutex::default(), dropped: Dropped::new() }))
    }

    /// Runs `work` under the lock, then hands what it launched to the device.
    #[inline]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.with_state(|state| work(&mut state.scheduler))
    }

    /// The same for work that makes arrays.
    #[inline]
    pub(super) fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        if !self.dropped.is_empty() {
            self.remove_dropped(&mut state);
        }
        let result = work(&mut state);
        if !state.scheduler.started.0.is_empty() {
            self.submit(state);
        }
        result
    }

    /// Runs `work` under the lock, which it may let go of now and then.
    pub(super) fn with_pauses<R>(&self, work: impl FnOnce(&mut dyn Locked) -> R) -> R {
        let mut held = Held { engine: self, state: self.state.lock() };
        self.remove_dropped(&mut held.state);
        let result = work(&mut held);
        self.submit(held.state);
        result
    }

    fn remove_dropped(&self, State { scheduler, spares }: &mut State) {
        for mut shared in self.dropped.take() {
            scheduler.graph.remove_view(shared.value.view);
            shared.value.checks.clear();
            spares[shared.value.stream.stream.id().index()].give_back(shared);
        }
    }

    fn submit(&self, mut state: MutexGuard<'_, State>) {
        let started = std::mem::take(&mut state.scheduler.started);
        drop(state);
        started.0.iter().for_each(|timeline| self.runtime.submit(timeline));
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
