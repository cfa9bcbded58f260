//! The part of a stream that its pending nodes need.

use std::sync::Arc;

use super::id::StreamId;
use crate::error::Error;
use crate::failure::{CheckIssuer, CheckResult, StreamFailures};
use crate::runtime::{Runtime, Timeline};

struct Shared {
    runtime: &'static Runtime,
    timeline: &'static Timeline,
    failures: Arc<StreamFailures>,
    issuer: CheckIssuer,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.runtime.return_timeline(self.timeline);
    }
}

/// Where a stream's work is queued, and where its failures go. The queue is the stream's for as long as a clone lives.
#[derive(Clone)]
pub(crate) struct StreamRef(Arc<Shared>, StreamId);

impl PartialEq for StreamRef {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for StreamRef {}

impl StreamRef {
    pub fn new(runtime: &'static Runtime, timeline: &'static Timeline) -> Self {
        Self(
            Arc::new(Shared { runtime, timeline, failures: Arc::default(), issuer: CheckIssuer::default() }),
            StreamId(timeline.id as u32),
        )
    }

    #[inline]
    pub fn id(&self) -> StreamId {
        self.1
    }

    pub fn runtime(&self) -> &'static Runtime {
        self.0.runtime
    }

    pub fn timeline(&self) -> &'static Timeline {
        self.0.timeline
    }

    pub fn failures(&self) -> &Arc<StreamFailures> {
        &self.0.failures
    }

    /// Keeps a failure for the next sync.
    pub fn report(&self, error: &Error) {
        self.0.failures.report(error);
    }

    /// The result of a new check, whose failure this stream's next sync reports.
    pub fn new_check(&self) -> CheckResult {
        self.0.issuer.issue(&self.0.failures)
    }
}
