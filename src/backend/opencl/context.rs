//! A device's context, and whether its queued work has gone well.
//! Invariant: after one failure no wait succeeds. A driver need not report it again, and all later work is in doubt.

use std::sync::OnceLock;

use cl3::event;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Object, failure};
use crate::error::{Error, Result};

pub(super) struct Context {
    pub object: Object,
    /// Commits and maps buffers, without waiting for any stream.
    pub service: Object,
    /// The events of the copies that are not known to have ended, each with its queue. A later marker need not tell
    /// that one has failed.
    copies: Mutex<Vec<(usize, Object)>>,
    loss: OnceLock<Error>,
}

pub(super) fn has_ended(command: &Object) -> Result<bool> {
    let status = event::get_event_info(command.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
    match status.map_err(failure("clGetEventInfo"))?.to_int() {
        code if code < 0 => Err(failure("a queued command")(code)),
        status => Ok(status == event::CL_COMPLETE),
    }
}

impl Context {
    pub fn new(service: Object, object: Object) -> Self {
        Self { object, service, copies: Mutex::default(), loss: OnceLock::new() }
    }

    /// Passes on the outcome of a call that tells how queued work has gone, unless some has failed before.
    pub fn watch<T>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(value) => self.loss.get().cloned().map_or(Ok(value), Err),
            Err(error) => Err(self.loss.get_or_init(|| error).clone()),
        }
    }

    pub fn note_copy(&self, queue: &Object, copy: Object) {
        self.copies.lock().push((queue.raw as usize, copy));
    }

    /// Looks at each queue's copies up to the first that has not ended.
    pub fn check_copies(&self) -> Result<()> {
        let mut busy: SmallVec<[usize; 4]> = SmallVec::new();
        self.copies.lock().retain(|(queue, copy)| {
            if !busy.contains(queue) && matches!(self.watch(has_ended(copy)), Ok(false)) {
                busy.push(*queue);
            }
            busy.contains(queue)
        });
        self.watch(Ok(()))
    }
}
