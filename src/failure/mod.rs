//! Failures that are known only after their work has been queued, and which arrays and streams inherit them.

mod checks;
mod index;
mod stream;

pub(crate) use checks::{CheckIssuer, CheckResult, PendingChecks, RunsOn};
pub(crate) use index::{Complaint, IndexCheck};
pub(crate) use stream::StreamFailures;
