//! A lane's pending nodes, and when there are so many that they must be started.

use super::Lane;
use super::graph::{Graph, NodeId, Stamp};
use super::plan::Cause;
use super::schedule::Scheduler;

/// With this many pending nodes a lane is cut at the same place in a loop's step as last time, so that the same
/// kernels come out. With twice as many it is cut anywhere.
const NODE_BUDGET: usize = 256;

#[derive(Default)]
pub(super) struct Backlog {
    /// From the oldest to the youngest. Some may be pending no longer.
    stamps: Vec<Stamp>,
    /// Older ones, which a cut has left pending, and the operations for which cuts will not look at them: at first as
    /// many as there are of them.
    parked: Vec<Stamp>,
    parked_for: usize,
    pending: usize,
    /// Other lanes' pending nodes whose arrays have moved to this one.
    guests: Vec<Stamp>,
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

    pub fn is_empty(&self) -> bool {
        self.pending == 0 && self.guests.is_empty()
    }

    pub fn forget_one(&mut self) {
        self.pending -= 1;
        self.left = self.left.min(self.pending);
        if self.pending == 0 {
            self.stamps.clear();
            self.parked.clear();
        }
    }

    /// Makes the next cuts independent of earlier work.
    pub fn forget_history(&mut self) {
        (self.history, self.history_at_cut) = (0, None);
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
    /// Lets a lane's flush start a node whose array has moved to it.
    pub fn invite(&mut self, lane: &Lane, node: NodeId) {
        if self[node].recipe().is_some_and(|recipe| recipe.lane != *lane) {
            let mut guests = std::mem::take(&mut self.backlog(lane).guests);
            if guests.len() == guests.capacity() {
                guests.retain(|&guest| self.is_pending(guest) && guest.node != node);
                guests.reserve(guests.len());
            }
            guests.push(self.stamp(node));
            self.backlog(lane).guests = guests;
        }
    }

    fn park(&mut self, backlog: usize) {
        self.prune(backlog);
        let Backlog { stamps, parked, parked_for, .. } = &mut self.backlogs[backlog];
        if parked.is_empty() {
            *parked_for = stamps.len();
        }
        parked.append(stamps);
    }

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
        self.graph.backlog(lane).forget_history();
        self.start_backlog(lane.timeline().id, Cause::Flush);
    }

    /// Starts pending work if there is too much to add a node. `operation` tells kinds of nodes apart.
    pub fn make_room(&mut self, lane: &Lane, operation: u8) {
        self.bound_memory(&lane.engine().runtime);
        let (backlog, id) = (self.graph.backlog(lane), lane.timeline().id);
        if backlog.is_due(operation) {
            self.start_backlog(id, Cause::Cut);
        } else if backlog.stamps.len() > 2 * backlog.pending + NODE_BUDGET {
            self.graph.prune(id);
        }
    }

    pub fn start_backlog(&mut self, backlog: usize, cause: Cause) {
        if self.graph.backlogs[backlog].is_empty() {
            return;
        }
        let Backlog { stamps, parked, parked_for, .. } = &mut self.graph.backlogs[backlog];
        *parked_for = parked_for.saturating_sub(NODE_BUDGET);
        if !parked.is_empty() && (cause != Cause::Cut || *parked_for == 0) {
            stamps.splice(..0, parked.drain(..));
        }
        self.graph.prune(backlog);
        let mut guests = std::mem::take(&mut self.graph.backlogs[backlog].guests);
        guests.retain(|&guest| self.graph.is_pending(guest));
        guests.sort_unstable_by_key(|guest| guest.birth);
        guests.dedup_by_key(|guest| guest.birth);
        self.evaluate(cause, |graph, targets| {
            // A node that another lane depends on is started too: that lane's flush may never come.
            let is_last = |stamp: &&Stamp| {
                let mut consumers = graph[stamp.node].views.iter().filter_map(|&view| graph[view].consumer);
                consumers.all(|consumer| graph.recipe(consumer).lane.timeline().id != backlog)
            };
            let is_wanted = |stamp: &&Stamp| graph[stamp.node].names > 0 || cause != Cause::Flush;
            targets.extend(graph.backlogs[backlog].stamps.iter().chain(&guests).filter(is_wanted).filter(is_last));
        });
        let own = &mut self.graph.backlogs[backlog];
        own.left = own.pending;
        if cause == Cause::Cut && own.left > NODE_BUDGET {
            self.graph.park(backlog);
        }
    }
}
