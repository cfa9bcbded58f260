//! Points in a stream's work.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use crate::error::Result;
use crate::handle::{Caller, Engine};
use crate::runtime::Checkpoint;

/// A point in a stream's work. Made by [`Stream::record`].
///
/// ```
/// # use offload_array::prelude::*;
/// let stream = Device::best()?.new_stream()?;
/// let start = stream.record()?;
/// let roots = stream.arange(0.0_f32, 1e6, 1.0)?.sqrt();
/// let end = stream.record()?;
/// println!("{} roots took {:?}", roots.len(), end.duration_since(&start)?);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    checkpoint: Arc<Checkpoint>,
    engine: &'static Engine,
}

impl Stream {
    /// Flushes, and marks the end of the work so far.
    pub fn record(&self) -> Result<Event> {
        self.state.flush();
        Ok(Event { checkpoint: Arc::new(self.state.timeline().timed_checkpoint()?), engine: self.state.engine() })
    }

    /// Flushes, and holds back the stream's later work until an event of the same device. The host does not wait.
    ///
    /// Arrays need none of this: the library orders the streams that share one.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.state.engine().check_same("wait for an event", event.engine)?;
        self.state.flush();
        self.state.timeline().wait_for(&event.checkpoint)
    }
}

impl Event {
    /// Waits until the work before it has ended.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        Caller::check_outside_bodies("waits for an event")?;
        self.engine.runtime.check_can_wait()?;
        self.checkpoint.wait()
    }

    /// Whether the work before it has ended.
    pub fn is_done(&self) -> Result<bool> {
        self.checkpoint.has_passed()
    }

    /// Waits for both events, and gives the time between them by their device's clock; 0 if `earlier` is later.
    #[track_caller]
    pub fn duration_since(&self, earlier: &Self) -> Result<Duration> {
        self.engine.check_same("compare events", earlier.engine)?;
        earlier.wait()?;
        self.wait()?;
        self.checkpoint.time_since(&earlier.checkpoint)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event on {}", self.engine.runtime.specs)
    }
}
