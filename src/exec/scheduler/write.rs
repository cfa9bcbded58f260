//! Starts the readers of an array that is about to be written, so that the array need not be copied for their sake.

use std::panic::Location;

use super::Scheduler;
use crate::graph::{
    FEW_VIEWS, Kind, NodeId, StreamRef, ViewId, WORTH_SPARING, copied_out, is_spared, list_routines_above,
};
use crate::plan::Cause;

impl Scheduler {
    /// Starts the small gathers from a node that is about to be written. They may read any of its elements, so the
    /// write would have to copy them all.
    pub fn start_gathers(&mut self, target: ViewId) {
        let node = &self.graph[self.graph[target].node];
        if node.len < WORTH_SPARING || node.views.len() > FEW_VIEWS {
            return;
        }
        self.evaluate(Cause::Read, |graph, targets| {
            let node = &graph[graph[target].node];
            let consumers = node.views.iter().filter_map(|&view| graph[view].consumer);
            let is_small = |&id: &NodeId| matches!(graph.recipe(id).kind, Kind::Gather) && graph[id].len < node.len / 4;
            targets.extend(consumers.filter(is_small).map(|id| graph.stamp(id)));
        });
    }

    /// Before a user's kernel writes a whole stored array: starts the routines that read it, and copies out the node's other views,
    /// if they are few and small. Where a copy fails, the target is copied after all.
    pub fn move_readers(&mut self, target: ViewId, stream: &StreamRef) {
        if !(2..=FEW_VIEWS).contains(&self.graph[self.graph[target].node].views.len()) {
            return;
        }
        self.evaluate(Cause::Precaution, |graph, targets| {
            graph[graph[target].node].views.iter().for_each(|&view| list_routines_above(graph, view, targets));
        });
        let (graph, node) = (&self.graph, self.graph[target].node);
        let readers: Vec<ViewId> = graph[node].views.iter().copied().filter(|&view| view != target).collect();
        if !is_spared(&graph[target].layout, graph[node].len, readers.iter().map(|&view| &graph[view].layout)) {
            return;
        }
        for view in readers {
            let (source, moved) = copied_out(&self.graph[view].layout);
            let holder = self.graph.add_copy((stream, Location::caller()), node, &source);
            let copy = self.graph[holder].node;
            self.evaluate(Cause::Precaution, |graph, targets| targets.push(graph.stamp(copy)));
            if self.graph[copy].allocation().is_some() {
                self.graph.move_view(view, copy, Some(moved));
            }
            self.graph.remove_view(holder);
        }
    }
}
