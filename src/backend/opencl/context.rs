//! A device's context, and whether its queued work has gone well.
//! Invariant: after one failure no wait succeeds. A driver need not report it again, and all later work is in doubt.

use std::sync::OnceLock;

use cl3::error_codes::{
    CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
};
use cl3::event;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Object, failure};
use crate::error::{Error, Result};

pub(super) struct Context {
    /// The device, as errors name it.
    device: String,
    pub object: Object,
    /// Commits and maps buffers, without waiting for any stream.
    pub service: Object,
    /// The events of the copies that are not known to have ended, each with its queue. A later marker need not tell
    /// that one has failed.
    copies: Mutex<Vec<(usize, Object)>>,
    loss: OnceLock<Error>,
    pub understates_groups: OnceLock<bool>,
}

/// Whether a command has ended, or the code of its failure.
fn status(command: &Object) -> Result<bool, i32> {
    match event::get_event_info(command.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS)?.to_int() {
        code if code < 0 => Err(code),
        status => Ok(status == event::CL_COMPLETE),
    }
}

/// Waits for a command. The wait tells only that it has failed, so the code is asked of the command.
pub(super) fn wait(command: &Object) -> Result<(), i32> {
    event::wait_for_events(&[command.raw]).map_err(|code| match code {
        CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => status(command).err().unwrap_or(code),
        _ => code,
    })
}

impl Context {
    pub fn new(device: String, service: Object, object: Object) -> Self {
        Self {
            device,
            object,
            service,
            copies: Mutex::default(),
            loss: OnceLock::new(),
            understates_groups: OnceLock::new(),
        }
    }

    /// A driver that commits memory lazily reports a lack of it only as the failure of some command. The third code that
    /// may mean that, `CL_OUT_OF_RESOURCES`, is also NVIDIA's for a stray access.
    pub fn failure(&self, call: &'static str, code: i32) -> Error {
        let failure = failure(call)(code);
        match code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => {
                Error::OutOfMemory { device: self.device.clone(), requested: 0, detail: Some(failure.to_string()) }
            }
            _ => failure,
        }
    }

    pub fn has_ended(&self, command: &Object) -> Result<bool> {
        self.watch(status(command).map_err(|code| self.failure("a queued command", code)))
    }

    pub fn wait(&self, command: &Object) -> Result<()> {
        self.watch(wait(command).map_err(|code| self.failure("a queued command", code)))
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
            if !busy.contains(queue) && matches!(self.has_ended(copy), Ok(false)) {
                busy.push(*queue);
            }
            busy.contains(queue)
        });
        self.watch(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{OpenCl, queue};
    use super::*;

    #[test]
    #[ignore = "needs an OpenCL device"]
    fn opencl_reports_a_command_without_memory_as_that() {
        let platforms = opencl3::platform::get_platforms().unwrap();
        let mut ids =
            platforms.iter().flat_map(|own| own.get_devices(cl3::device::CL_DEVICE_TYPE_ALL).unwrap_or_default());
        let driver = OpenCl::describe(ids.next().unwrap().into(), 0).unwrap().unwrap();
        let context = driver.shared().unwrap();
        let command = queue::event(event::create_user_event(context.object.raw).unwrap());
        event::set_user_event_status(command.raw, CL_MEM_OBJECT_ALLOCATION_FAILURE).unwrap();
        for outcome in [context.has_ended(&command).map(drop), context.wait(&command)] {
            assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");
        }
        assert_ne!(wait(&command), Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST));
    }
}
