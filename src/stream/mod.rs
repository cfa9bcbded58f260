//! The public devices, streams and events.

mod device;
mod event;
mod info;
mod registry;

use std::fmt;

pub use device::Device;
pub use event::Event;
pub use info::DeviceInfo;

use crate::error::Result;
use crate::handle::StreamState;

/// A queue of work on a [`Device`]. Clones are the same queue.
///
/// Streams run side by side. Arrays of two streams of one device mix freely: the library orders their work, and the
/// result belongs to the left operand's stream.
///
/// ```
/// # use offload_array::prelude::*;
/// let stream = Device::best()?.new_stream()?;
/// let squares = stream.arange(0.0_f32, 1000.0, 1.0)?.pow(2.0);
/// let event = stream.record()?; // starts the work
/// // … the host is free here …
/// event.wait()?;
/// assert_eq!(squares.get([12])?, 144.0);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Stream {
    pub(crate) state: StreamState,
}

impl Stream {
    /// The device that it runs on.
    pub fn device(&self) -> Device {
        Device { engine: self.state.engine() }
    }

    /// Starts computing each array of this stream that no other pending array depends on, without waiting.
    /// Failures are returned by the arrays' reads, and by [`sync`](Self::sync).
    pub fn flush(&self) -> Result<()> {
        self.state.flush();
        Ok(())
    }

    /// Flushes, and waits for all the stream's work. Returns its first failure since the last `sync`.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.state.sync()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream {} on {}", self.state.timeline().id, self.device())
    }
}
