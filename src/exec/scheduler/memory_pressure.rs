//! Starts work early so that memory is let go: when pending work holds too much, and before an allocation fails.

use super::Scheduler;
use crate::graph::Graph;
use crate::plan::{Cause, is_over_budget};
use crate::runtime::Runtime;

/// Less than this is freed only when an allocation asks for it.
const LEAST_PRESSURE: usize = 64 << 10;
/// Pending work keeps a stream's queue alive. With so many streams pending, it is started before another is made.
const MAX_PENDING_STREAMS: usize = 64;

impl Scheduler {
    /// Starts the work of all streams. What does not fit stays pending.
    pub fn free_memory(&mut self) {
        (0..self.graph.backlogs.len()).for_each(|backlog| self.start_backlog(backlog, Cause::MemoryPressure));
    }

    /// `false` only if [`bound_memory`](Self::bound_memory) would do nothing.
    #[inline]
    pub(super) fn is_memory_watched(&self) -> bool {
        self.left_by_pressure > 0 || self.graph.orphaned_bytes >= LEAST_PRESSURE.max(self.graph.largest_orphan + 1)
    }

    /// Starts pending work that holds more than its budget, or so much that it would soon have no room to run.
    pub fn bound_memory(&mut self, runtime: &Runtime) {
        let Graph { orphaned_bytes: bytes, largest_orphan, .. } = self.graph;
        self.left_by_pressure = self.left_by_pressure.min(bytes);
        // Starting everything has just failed to free so much, so it is tried again only once there is a quarter more.
        if bytes < LEAST_PRESSURE.max(self.left_by_pressure + self.left_by_pressure / 4) || bytes <= largest_orphan {
            return;
        }
        if is_over_budget(bytes, largest_orphan) || bytes > runtime.free_bytes() / 2 {
            self.free_memory();
            self.left_by_pressure = self.graph.orphaned_bytes;
        }
    }

    pub fn bound_streams(&mut self) {
        if self.graph.backlogs.iter().filter(|backlog| !backlog.is_empty()).count() >= MAX_PENDING_STREAMS {
            self.free_memory();
        }
    }
}
