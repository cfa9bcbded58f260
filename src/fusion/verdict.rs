//! Failures that are known only later: a kernel written in Rust may panic long after it was queued.

use std::sync::{Arc, OnceLock};

use crate::error::Result;

/// How a queued kernel ended, once it has.
pub(crate) type Verdict = Arc<OnceLock<Result<()>>>;

/// The verdicts that an array depends on, except those known to be good.
#[derive(Clone, Default)]
pub(crate) struct Doubts(Vec<Verdict>);

impl Doubts {
    pub fn of(verdict: &Verdict) -> Self {
        Self(vec![verdict.clone()])
    }

    pub fn add(&mut self, other: &Self) {
        for verdict in &other.0 {
            let is_new = !self.0.iter().any(|own| Arc::ptr_eq(own, verdict));
            // One failure is enough to report.
            if is_new && !matches!(verdict.get(), Some(Ok(()))) && self.known().is_ok() {
                self.0.push(verdict.clone());
            }
        }
    }

    /// The first failure among the kernels that have ended.
    pub fn known(&self) -> Result<()> {
        self.0.iter().filter_map(|verdict| verdict.get()).try_for_each(Clone::clone)
    }

    /// Waits for all the kernels, and returns the first failure.
    pub fn wait(&self) -> Result<()> {
        self.0.iter().try_for_each(|verdict| verdict.wait().clone())
    }
}
