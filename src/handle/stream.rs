//! The private side of a stream.

use std::ops::Deref;

use super::caller::Caller;
use super::engine::Engine;
pub(crate) use super::engine::StreamState;
use crate::error::Result;
use crate::graph::StreamRef;
use crate::runtime::Allocation;

impl Deref for StreamState {
    type Target = StreamRef;

    fn deref(&self) -> &StreamRef {
        &self.stream
    }
}

impl PartialEq for StreamState {
    fn eq(&self, other: &Self) -> bool {
        self.stream == other.stream
    }
}

impl Eq for StreamState {}

impl StreamState {
    pub(crate) fn new(engine: &'static Engine) -> Result<Self> {
        engine.with(|scheduler| scheduler.bound_streams());
        let stream = StreamRef::new(&engine.runtime, engine.runtime.take_timeline()?);
        engine.with(|scheduler| scheduler.flush(&stream));
        Ok(Self { engine, stream })
    }

    pub(crate) fn engine(&self) -> &'static Engine {
        self.engine
    }

    pub(crate) fn check_device(&self, operation: &'static str, other: &Self) -> Result<()> {
        self.engine.check_same(operation, other.engine)
    }

    pub(crate) fn flush(&self) {
        self.engine.with(|scheduler| scheduler.flush(self));
    }

    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        Caller::check_outside_bodies("waits for a stream")?;
        self.runtime().check_can_wait()?;
        self.flush();
        let receipt = self.timeline().receipt();
        receipt.request();
        self.timeline().checkpoint()?.wait()?;
        receipt.settle();
        self.failures().take()
    }

    /// A buffer of unspecified bytes. If memory is short, pending work is started to free some.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let (engine, timeline) = (self.engine(), self.timeline());
        engine.with(|scheduler| scheduler.bound_memory(&engine.runtime));
        engine.runtime.allocate(bytes, timeline).or_else(|_| {
            engine.with(|scheduler| scheduler.free_memory());
            engine.runtime.allocate(bytes, timeline)
        })
    }
}
