//! Starts work early so that memory is let go: when pending work holds too much, and before an allocation fails.

use super::graph::{Graph, NodeId, Stamp};
use super::plan::{Cause, weigh_all};
use super::schedule::Scheduler;
use crate::runtime::Runtime;

/// Pending work may keep this much memory alive, or `ORPHAN_FACTOR` times its largest array.
const ORPHAN_BUDGET: usize = 256 << 20;
const ORPHAN_FACTOR: usize = 4;
/// Less than this is freed only when an allocation asks for it.
const LEAST_RELIEF: usize = 64 << 10;
/// Pending work keeps a lane's queue alive. With so many lanes pending, it is started before another is made.
const MAX_PENDING_LANES: usize = 64;

impl Graph {
    /// Whether unnamed arrays take too much, with `more` bytes of new ones, whose largest has `largest`.
    pub fn holds_too_much(&self, more: usize, largest: usize) -> bool {
        let bytes = self.orphaned_bytes.saturating_add(more);
        let is_over_budget = bytes >= ORPHAN_BUDGET && bytes / ORPHAN_FACTOR > self.largest_orphan.max(largest);
        // Whatever consumes them needs room too.
        is_over_budget || (bytes > self.room / ORPHAN_FACTOR && self.room > 0)
    }
}

impl Scheduler {
    /// Starts the work of all lanes. What does not fit stays pending.
    pub fn free_memory(&mut self) {
        (0..self.graph.backlogs.len()).for_each(|backlog| self.start_backlog(backlog, Cause::Relief));
    }

    /// Starts pending work that holds more than its budget, or so much that it would soon have no room to run.
    pub fn bound_memory(&mut self, runtime: &Runtime) {
        let Graph { orphaned_bytes: bytes, largest_orphan, .. } = self.graph;
        self.unrelieved = self.unrelieved.min(bytes);
        // What the last relief could not free is no reason for another.
        if bytes < LEAST_RELIEF.max(self.unrelieved + self.unrelieved / 4) || bytes <= largest_orphan {
            return;
        }
        if self.graph.holds_too_much(0, 0) || bytes > runtime.free_bytes() / 2 {
            self.free_memory();
            self.unrelieved = self.graph.orphaned_bytes;
        }
    }

    pub fn bound_lanes(&mut self) {
        if self.graph.backlogs.iter().filter(|backlog| !backlog.is_empty()).count() >= MAX_PENDING_LANES {
            self.free_memory();
        }
    }

    /// Makes roots of the nodes that are older than `next`, are needed after it, and hold the temporaries of earlier
    /// kernels. Tells whether there were any.
    pub fn consume_temporaries(&mut self, next: Stamp) -> bool {
        let pending = weigh_all(&mut self.graph, &self.routines.nodes);
        let graph = &self.graph;
        let is_later = |consumer: NodeId| graph[consumer].birth > next.birth;
        let is_needed_later =
            |stamp: &Stamp| graph[stamp.node].views.iter().any(|&view| graph[view].consumer.is_some_and(is_later));
        let older = pending.into_iter().take_while(|stamp| stamp.birth < next.birth);
        let chosen: Vec<Stamp> =
            older.filter(|stamp| graph.would_free_memory(stamp.node)).filter(is_needed_later).collect();
        chosen.iter().for_each(|stamp| self.add_root(stamp.node, true));
        !chosen.is_empty()
    }
}
