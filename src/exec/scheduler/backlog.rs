//! Starts all of a stream's pending work: at a flush, and when there is too much of it.

use super::Scheduler;
use crate::graph::{Stamp, StreamRef};
use crate::plan::Cause;

impl Scheduler {
    /// Starts a stream's arrays that no pending node depends on.
    pub fn flush(&mut self, stream: &StreamRef) {
        self.graph.backlog(stream).forget_history();
        self.start_backlog(stream.timeline().id, Cause::Flush);
        self.graph.backlog(stream).loop_end = 0;
    }

    /// Starts pending work if there is too much to add a node.
    #[inline]
    pub fn make_room(&mut self, stream: &StreamRef) {
        if self.is_memory_watched() || self.graph.backlog(stream).is_long() {
            self.bound_backlog(stream);
        }
    }

    fn bound_backlog(&mut self, stream: &StreamRef) {
        self.bound_memory(stream.runtime());
        if self.graph.backlog(stream).is_due() {
            self.start_backlog(stream.timeline().id, Cause::Cut);
        } else {
            let (backlog, is_pending) = self.graph.backlog_at(stream.timeline().id);
            backlog.tidy(is_pending);
        }
    }

    pub(super) fn start_backlog(&mut self, id: usize, cause: Cause) {
        if self.graph.backlogs[id].is_empty() {
            return;
        }
        let guests = {
            let (backlog, is_pending) = self.graph.backlog_at(id);
            backlog.begin(cause == Cause::Cut, is_pending)
        };
        let leaves_unfinished = self.start_backlog_greedily(id, cause) && cause == Cause::Cut;
        self.graph.backlogs[id].loop_end = if leaves_unfinished { u64::MAX } else { 0 };
        let greedy = std::mem::take(&mut self.greedy);
        self.evaluate(cause, |graph, targets| {
            // A node that only another stream depends on is started too: that stream's flush may never come.
            let is_last = |stamp: &&Stamp| {
                let mut consumers = graph[stamp.node].views.iter().filter_map(|&view| graph[view].consumer);
                consumers.all(|consumer| graph.recipe(consumer).stream.index() != id)
            };
            let is_wanted = |stamp: &&Stamp| graph[stamp.node].names > 0 || cause != Cause::Flush;
            let is_left = |stamp: &Stamp| {
                !graph.is_pending(*stamp) || leaves_unfinished && greedy.is_postponed(graph, stamp.node)
            };
            let stamps = graph.backlogs[id].stamps().iter().chain(&guests).filter(|stamp| !is_left(stamp));
            targets.extend(stamps.filter(is_wanted).filter(is_last));
        });
        self.greedy = greedy;
        let (backlog, is_pending) = self.graph.backlog_at(id);
        backlog.end(cause == Cause::Cut, is_pending);
    }
}
