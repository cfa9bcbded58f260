//! Runs narrow writes in place, and first moves out of their way whatever still needs the old values.

use super::Scheduler;
use crate::graph::{FEW_VIEWS, Kind, NodeId, State, StreamRef, View, ViewId, long_axes, may_be_overwritten};
use crate::layout::{Layout, Region};
use crate::plan::{Cause, Extras, Obstacle};

/// A node of fewer elements is simply copied before a write, since avoiding the copy would cost a launch too.
const WORTH_SPARING: usize = 1 << 12;

impl Scheduler {
    /// Runs a narrow write, or else moves something that stands in its way.
    pub(super) fn write_in_place(&mut self, update: NodeId, base: ViewId, extras: Extras) -> Result<(), Obstacle> {
        let (owner, stream) = (self.graph[base].node, self.graph.recipe(update).stream.clone());
        let is_lent = match &self.graph[owner].state {
            State::Stored(allocation) => !allocation.can_be_overwritten(),
            State::Failed(error) => return Err(Obstacle::Inherited((**error).clone())),
            _ => return Err(Obstacle::Needs(owner)),
        };
        self.builder.begin(&self.graph, &self.notes, update, stream.runtime().specs.parameter_bytes)?;
        let outputs = self.builder.choose_outputs(&self.graph, &mut self.notes, extras)?;

        let Self { graph, builder, .. } = self;
        let target = builder.layout_of(builder.visits[builder.visits.len() - 1].walk);
        let bounds = target.bounds().expect("a region is not empty");
        let mut readers = graph.views_near(owner, &target);
        readers.retain(|&mut view| builder.outlives(graph, view) && may_be_overwritten(graph, view, update, bounds));
        let readers_len =
            readers.iter().fold(0, |len: usize, &view| len.saturating_add(graph[view].layout.distinct().len()));
        if is_lent || readers_len >= graph[owner].len() {
            return self.copy_out(base, &stream);
        }
        if !readers.is_empty() {
            return readers.into_iter().try_for_each(|view| self.copy_out(view, &stream));
        }
        let region = Region::covering(&target, &graph[update].shape);
        let mut loads = builder.visits_of(owner).map(|visit| builder.layout_of(builder.visits[visit].walk));
        if loads.any(|load| load != target && Region::covering(&load, &graph[update].shape).may_meet(&region)) {
            drop(loads);
            // One point would read what another writes, so the new values go through a temporary.
            let values = graph.recipe(update).view(1).expect("only an array loads anything");
            let View { node, .. } = graph[values];
            return if node == owner { self.copy_out(values, &stream) } else { Err(Obstacle::Needs(node)) };
        }
        drop(loads);

        builder.add_stores(graph, &outputs, Some(owner));
        self.launch().map_err(Obstacle::Failure)?;
        // The result lies in the base's memory, and no two nodes may share that. So if views of other parts keep the base
        // alive, the result's views join them there.
        while let (Some(&view), false) = (self.graph[update].views.last(), self.graph[owner].views.is_empty()) {
            self.graph.move_view(view, owner, None);
        }
        Ok(())
    }

    /// Starts the small gathers from a node that is about to be written. They may read any of its elements, so the
    /// write would have to copy them all.
    pub fn start_gathers(&mut self, target: ViewId) {
        let node = &self.graph[self.graph[target].node];
        if node.len() < WORTH_SPARING || node.views.len() > FEW_VIEWS {
            return;
        }
        self.evaluate(Cause::Read, |graph, targets| {
            let node = &graph[graph[target].node];
            let consumers = node.views.iter().filter_map(|&view| graph[view].consumer);
            let is_small =
                |&id: &NodeId| matches!(graph.recipe(id).kind, Kind::Gather) && graph[id].len() < node.len() / 4;
            targets.extend(consumers.filter(is_small).map(|id| graph.stamp(id)));
            targets.sort_unstable_by_key(|target| target.birth);
            targets.dedup_by_key(|target| target.birth);
        });
    }

    /// Before a kernel writes a whole array: copies out the node's other views, if they are few and small, so that the
    /// array itself need not be copied.
    pub fn move_readers(&mut self, target: ViewId, stream: &StreamRef) {
        let (graph, View { node, layout, .. }) = (&self.graph, &self.graph[target]);
        let (node, views) = (&graph[*node], &graph[*node].views);
        if node.len() < WORTH_SPARING || views.len() > FEW_VIEWS || !layout.is_contiguous() || layout.len() < node.len()
        {
            return;
        }
        let readers: Vec<ViewId> = views.iter().copied().filter(|&view| view != target).collect();
        let lens = || readers.iter().map(|&view| graph[view].layout.distinct().len());
        if lens().all(|len| len > 0) && lens().fold(0, usize::saturating_add) < node.len() / 2 {
            self.programs.abandon();
            // Where a copy fails, the target is copied after all.
            let _ = readers.into_iter().try_for_each(|view| self.copy_out(view, stream));
        }
    }

    /// Points a view of a stored node at a copy of its elements.
    fn copy_out(&mut self, view: ViewId, stream: &StreamRef) -> Result<(), Obstacle> {
        let View { node, ref layout, .. } = self.graph[view];
        let distinct = layout.distinct();
        let order = long_axes(&distinct.shape, &distinct.axis_order());
        let moved = Layout::dense_in(&distinct.shape, &order).broadcast(&layout.shape);
        let copy = self.graph.add_copy(stream, node, &distinct.permuted(&order));
        let holder = self.graph.add_view(copy, moved.clone(), None);
        self.notes.add_new_root(&self.graph, copy);
        let copied = self.run(copy, Extras::Refused);
        if copied.is_ok() {
            self.graph.move_view(view, copy, Some(moved));
        }
        self.graph.remove_views(|views| views.push(holder));
        copied
    }
}
