//! Starts work early so that memory is let go: when pending work holds too much, and before an allocation fails.

use super::Scheduler;
use crate::graph::{Graph, NodeId, Stamp};
use crate::plan::{Cause, Need};
use crate::runtime::Runtime;

/// Pending work may keep this much memory alive, or `ORPHAN_FACTOR` times its largest array.
const ORPHAN_BUDGET: usize = 256 << 20;
const ORPHAN_FACTOR: usize = 4;
/// Less than this is freed only when an allocation asks for it.
const LEAST_PRESSURE: usize = 64 << 10;
/// Pending work keeps a stream's queue alive. With so many streams pending, it is started before another is made.
const MAX_PENDING_STREAMS: usize = 64;

/// Whether orphans take too much memory, with `more` bytes of new ones, whose largest has `largest`. `room` is the
/// scheduler's.
pub(super) fn holds_too_much(graph: &Graph, room: usize, (more, largest): (usize, usize)) -> bool {
    let bytes = graph.orphaned_bytes.saturating_add(more);
    let is_over_budget = bytes >= ORPHAN_BUDGET && bytes / ORPHAN_FACTOR > graph.largest_orphan.max(largest);
    // Whatever consumes them needs room too.
    is_over_budget || (bytes > room / ORPHAN_FACTOR && room > 0)
}

impl Scheduler {
    /// Starts the work of all streams. What does not fit stays pending.
    pub fn free_memory(&mut self) {
        (0..self.graph.backlogs.len()).for_each(|backlog| self.start_backlog(backlog, Cause::MemoryPressure));
    }

    /// Starts pending work that holds more than its budget, or so much that it would soon have no room to run.
    pub fn bound_memory(&mut self, runtime: &Runtime) {
        let Graph { orphaned_bytes: bytes, largest_orphan, .. } = self.graph;
        self.left_by_pressure = self.left_by_pressure.min(bytes);
        // Starting everything has just failed to free so much, so it is tried again only once there is a quarter more.
        if bytes < LEAST_PRESSURE.max(self.left_by_pressure + self.left_by_pressure / 4) || bytes <= largest_orphan {
            return;
        }
        if holds_too_much(&self.graph, self.room, (0, 0)) || bytes > runtime.free_bytes() / 2 {
            self.free_memory();
            self.left_by_pressure = self.graph.orphaned_bytes;
        }
    }

    pub fn bound_streams(&mut self) {
        if self.graph.backlogs.iter().filter(|backlog| !backlog.is_empty()).count() >= MAX_PENDING_STREAMS {
            self.free_memory();
        }
    }

    /// Makes roots of the nodes that are older than `next`, are needed after it, and hold the temporaries of earlier
    /// kernels. Tells whether there were any.
    pub(super) fn consume_temporaries(&mut self, next: Stamp) -> bool {
        let pending = self.notes.weigh_all(&self.graph, &self.survey.nodes);
        let graph = &self.graph;
        let is_later = |consumer: NodeId| graph[consumer].birth > next.birth;
        let is_needed_later =
            |stamp: &Stamp| graph[stamp.node].views.iter().any(|&view| graph[view].consumer.is_some_and(is_later));
        let older = pending.into_iter().take_while(|stamp| stamp.birth < next.birth);
        let chosen: Vec<Stamp> =
            older.filter(|stamp| self.notes.would_free_memory(graph, stamp.node)).filter(is_needed_later).collect();
        chosen.iter().for_each(|stamp| self.add_root(stamp.node, Need::Optional));
        !chosen.is_empty()
    }
}
