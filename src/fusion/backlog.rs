//! A lane's pending nodes, and when there are so many that they must be started.

use super::Lane;
use super::graph::{Graph, Stamp};
use super::plan::Cause;
use super::schedule::Scheduler;

/// With this many pending nodes a lane is cut at the same place in a loop's step as last time, so that the same
/// kernels come out. With twice as many it is cut anywhere.
const NODE_BUDGET: usize = 256;
/// Pending work may keep this much memory alive, or `ORPHAN_FACTOR` times its largest array.
const ORPHAN_BUDGET: usize = 256 << 20;
const ORPHAN_FACTOR: usize = 4;

#[derive(Default)]
pub(super) struct Backlog {
    /// From the oldest to the youngest. Some may be pending no longer.
    stamps: Vec<Stamp>,
    pending: usize,
    /// How many of them the last cut left.
    left: usize,
    /// The latest operations, a byte each, and what they were at the last cut.
    history: u64,
    history_at_cut: Option<u64>,
}

impl Backlog {
    pub fn add(&mut self, stamp: Stamp) {
        self.stamps.push(stamp);
        self.pending += 1;
    }

    pub fn forget_one(&mut self) {
        self.pending -= 1;
        self.left = self.left.min(self.pending);
        if self.pending == 0 {
            self.stamps.clear();
        }
    }

    /// Notes the next operation, and tells whether to cut before it.
    fn is_due(&mut self, operation: u8) -> bool {
        self.history = self.history << 8 | u64::from(operation);
        let added = self.pending - self.left;
        let is_due = added >= 2 * NODE_BUDGET
            || (added >= NODE_BUDGET && self.history_at_cut.is_none_or(|history| history == self.history));
        if is_due {
            self.history_at_cut = Some(self.history);
        }
        is_due
    }
}

impl Graph {
    /// Takes the nodes that are no longer pending out of a backlog.
    fn prune(&mut self, backlog: usize) {
        let mut stamps = std::mem::take(&mut self.backlogs[backlog].stamps);
        stamps.retain(|&stamp| self.is_pending(stamp));
        self.backlogs[backlog].stamps = stamps;
    }
}

impl Scheduler {
    /// Starts a lane's arrays that no pending node depends on.
    pub fn flush(&mut self, lane: &Lane) {
        self.graph.backlog(lane);
        self.start_backlog(lane.timeline().id, Cause::Flush);
    }

    /// Starts the work of all lanes, which lets go of the memory that it holds.
    pub fn free_memory(&mut self) {
        (0..self.graph.backlogs.len()).for_each(|backlog| self.start_backlog(backlog, Cause::Flush));
    }

    pub fn bound_memory(&mut self) {
        let Graph { orphaned_bytes, largest_orphan, .. } = self.graph;
        if orphaned_bytes >= ORPHAN_BUDGET && orphaned_bytes / ORPHAN_FACTOR > largest_orphan {
            self.free_memory();
        }
    }

    /// Starts pending work if there is too much to add a node. `operation` tells kinds of nodes apart.
    pub fn make_room(&mut self, lane: &Lane, operation: u8) {
        self.bound_memory();
        let (backlog, id) = (self.graph.backlog(lane), lane.timeline().id);
        if backlog.is_due(operation) {
            self.start_backlog(id, Cause::Cut);
        } else if backlog.stamps.len() > 2 * backlog.pending + NODE_BUDGET {
            self.graph.prune(id);
        }
    }

    fn start_backlog(&mut self, backlog: usize, cause: Cause) {
        if self.graph.backlogs[backlog].pending == 0 {
            return;
        }
        self.graph.prune(backlog);
        self.evaluate(cause, |graph, targets| {
            // A node that another lane depends on is started too: that lane's flush may never come.
            let is_last = |stamp: &&Stamp| {
                let mut consumers = graph[stamp.node].views.iter().filter_map(|&view| graph[view].consumer);
                consumers.all(|consumer| graph.recipe(consumer).lane.timeline().id != backlog)
            };
            let is_wanted = |stamp: &&Stamp| graph[stamp.node].names > 0 || cause == Cause::Cut;
            targets.extend(graph.backlogs[backlog].stamps.iter().filter(is_wanted).filter(is_last));
        });
        let backlog = &mut self.graph.backlogs[backlog];
        backlog.left = backlog.pending;
    }
}
