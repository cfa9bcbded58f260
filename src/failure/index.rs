//! Turns the record of an index that a fused kernel has found out of range into an error.

use std::panic::Location;
use std::sync::{Arc, OnceLock};

use super::checks::{CheckResult, RunsOn};
use super::stream::StreamFailures;
use crate::backend::Memory;
use crate::error::{Error, Result};
use crate::ir::Fault;
use crate::runtime::{FaultHandler, Receipt, Runtime, Timeline};

/// The error for a number that a check has found out of range.
pub(crate) enum Complaint {
    /// The number is an index. `subject` says what it is for, up to the axis's number.
    Index { subject: &'static str, axis: usize, len: usize, place: &'static Location<'static> },
    /// The number is the code of some other failure.
    Coded(Box<dyn Fn(i64) -> Error + Send + Sync>),
}

/// The check of one call's indices against the length of an axis.
pub(crate) struct IndexCheck {
    result: CheckResult,
    complaint: Complaint,
    /// The stream that runs the check, if another one has recorded it. A stray index fails the next sync of both.
    runner: OnceLock<Arc<StreamFailures>>,
}

impl IndexCheck {
    pub fn new(result: CheckResult, complaint: Complaint) -> Self {
        Self { result, complaint, runner: OnceLock::new() }
    }

    /// Notes the stream that is about to launch it.
    pub fn assign_to(&self, runner: &Arc<StreamFailures>) {
        if !Arc::ptr_eq(runner, self.result.stream()) {
            self.runner.get_or_init(|| runner.clone());
        }
    }

    /// Fails it for a stray index.
    #[cold]
    pub fn refuse(&self, index: i64) {
        self.fail(match self.complaint {
            Complaint::Index { subject, axis, len, place } => {
                Error::OutOfRange { target: format!("{subject} {axis} at {place}"), index, len }
            }
            Complaint::Coded(ref decode) => decode(index),
        });
    }

    fn fail(&self, error: Error) {
        self.runner.get().inspect(|runner| runner.report(&error));
        self.result.fail(error);
    }

    /// Gives some checks their fault records, and calls `launch` with the page and the first of those. `None` keeps a record unused.
    pub fn launch_all<'a>(
        checks: impl ExactSizeIterator<Item = Option<&'a Arc<Self>>> + Clone,
        (runtime, timeline, runner): (&Runtime, &'static Timeline, &Arc<StreamFailures>),
        launch: impl FnOnce(&Arc<dyn Memory>, usize) -> Result<()>,
    ) -> Result<()> {
        checks.clone().flatten().for_each(|check| check.assign_to(runner));
        let handlers = checks.clone().map(|check| check.map(|check| check.clone() as Arc<dyn FaultHandler>));
        let receipt = runtime.with_fault_records(timeline, handlers, launch)?;
        checks.flatten().for_each(|check| check.start(receipt));
        Ok(())
    }

    /// Notes that it has been launched, and where its record will be.
    fn start(&self, receipt: Receipt) {
        self.result.start(RunsOn::Device(receipt));
        if self.runner.get().is_some() {
            self.result.stream().expect_from(receipt);
        }
    }
}

impl FaultHandler for IndexCheck {
    fn handle(&self, fault: Result<&Fault>) {
        match fault {
            Ok(fault) => self.refuse(fault.index),
            Err(error) => self.fail(error),
        }
    }
}
