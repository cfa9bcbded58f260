//! The write rule. A write to most of an array is an elementwise choice between old and new values. Any other is
//! *narrow*: it runs over its region alone, in place, once nothing else can see the old values there.

use super::draft::Obstacle;
use super::graph::{FEW_VIEWS, Graph, Kind, Node, NodeId, State, ViewId};
use super::outputs::Extras;
use super::plan::Cause;
use super::record::long_axes;
use super::schedule::Scheduler;
use super::{Lane, graph::View};
use crate::layout::{Layout, Region};

/// A node of fewer elements is copied faster than a launch would spare it that.
const WORTH_SPARING: usize = 1 << 12;

pub(super) fn is_wide(region: &Region, node: &Node) -> bool {
    region.0.iter().all(|span| span.step == 1) && region.len() >= node.len() - node.len() / 4
}

impl Graph {
    /// The first operand of a node, if it is a narrow write.
    pub fn base_of_narrow_update(&self, id: NodeId) -> Option<ViewId> {
        let recipe = self.recipe(id);
        matches!(&recipe.kind, Kind::Update(region) if !is_wide(region, &self[id])).then(|| recipe.view(0))?
    }

    /// Whether a view of a write's base may hold an element of its region.
    fn meets(&self, view: ViewId, update: NodeId, (first, last): (usize, usize)) -> bool {
        let (layout, Kind::Update(region)) = (&self[view].layout, &self.recipe(update).kind) else { return false };
        layout.bounds().is_some_and(|(least, greatest)| least <= last && first <= greatest)
            && Region::covering(layout, &self[update].shape).may_meet(region)
    }
}

impl Scheduler {
    /// Runs a narrow write, or else moves something that stands in its way.
    pub fn write_in_place(&mut self, update: NodeId, base: ViewId, extras: Extras) -> Result<(), Obstacle> {
        let (owner, lane) = (self.graph[base].node, self.graph.recipe(update).lane.clone());
        let is_lent = match &self.graph[owner].state {
            State::Stored(allocation) => !allocation.can_be_overwritten(),
            State::Failed(error) => return Err(Obstacle::Inherited((**error).clone())),
            _ => return Err(Obstacle::Needs(owner)),
        };
        self.draft.begin(&self.graph, update, lane.engine().runtime.specs.parameter_bytes)?;
        let outputs = self.draft.choose_outputs(&mut self.graph, extras)?;

        let Self { graph, draft, .. } = self;
        let target = draft.layout_of(draft.visits[draft.visits.len() - 1].walk);
        let bounds = target.bounds().expect("a region is not empty");
        let mut readers = graph.views_near(owner, &target);
        readers.retain(|&mut view| draft.outlives(graph, view) && graph.meets(view, update, bounds));
        let readers_len =
            readers.iter().fold(0, |len: usize, &view| len.saturating_add(graph[view].layout.distinct().len()));
        if is_lent || readers_len >= graph[owner].len() {
            return self.copy_out(base, &lane);
        }
        if !readers.is_empty() {
            return readers.into_iter().try_for_each(|view| self.copy_out(view, &lane));
        }
        let region = Region::covering(&target, &graph[update].shape);
        let mut loads = draft.visits_of(owner).map(|visit| draft.layout_of(draft.visits[visit].walk));
        if loads.any(|load| load != target && Region::covering(&load, &graph[update].shape).may_meet(&region)) {
            drop(loads);
            // One point would read what another writes, so the new values go through a temporary.
            let values = graph.recipe(update).view(1).expect("only an array loads anything");
            let View { node, .. } = graph[values];
            return if node == owner { self.copy_out(values, &lane) } else { Err(Obstacle::Needs(node)) };
        }
        drop(loads);

        draft.add_stores(graph, &outputs, Some(owner));
        self.launch().map_err(Obstacle::Failure)?;
        // Views of other parts may remain on the base, and one allocation has one node.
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

    /// Leaves a view of all of a stored node alone with it, if the other views are few and small.
    pub fn move_readers(&mut self, target: ViewId, lane: &Lane) {
        let (graph, View { node, layout, .. }) = (&self.graph, &self.graph[target]);
        let (node, views) = (&graph[*node], &graph[*node].views);
        if node.len() < WORTH_SPARING || views.len() > FEW_VIEWS || !layout.is_contiguous() || layout.len() < node.len()
        {
            return;
        }
        let readers: Vec<ViewId> = views.iter().copied().filter(|&view| view != target).collect();
        let lens = || readers.iter().map(|&view| graph[view].layout.distinct().len());
        if lens().all(|len| len > 0) && lens().fold(0, usize::saturating_add) < node.len() / 2 {
            self.routines.abandon();
            // Where a copy fails, the target is copied after all.
            let _ = readers.into_iter().try_for_each(|view| self.copy_out(view, lane));
        }
    }

    /// Points a view of a stored node at a copy of its elements.
    fn copy_out(&mut self, view: ViewId, lane: &Lane) -> Result<(), Obstacle> {
        let View { node, ref layout, .. } = self.graph[view];
        let distinct = layout.distinct();
        let order = long_axes(&distinct.shape, &distinct.axis_order());
        let moved = Layout::dense_in(&distinct.shape, &order).broadcast(&layout.shape);
        let copy = self.graph.add_copy(lane, node, &distinct.permuted(&order));
        let holder = self.graph.add_view(copy, moved.clone(), None);
        self.graph[copy].notes.is_root = true;
        let copied = self.run(copy, Extras::Refused);
        if copied.is_ok() {
            self.graph.move_view(view, copy, Some(moved));
        }
        self.graph.remove_views(|views| views.push(holder));
        copied
    }
}
