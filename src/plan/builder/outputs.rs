//! Decides which nodes of a kernel are stored, and which of them take over the memory of an input.

use super::{DENSE, Extras, KernelBuilder, Obstacle, Visit};
use crate::graph::{Graph, NodeId, State, ViewId};
use crate::ir::{Store, Value};
use crate::plan::notes::{Cause, Notes};

impl KernelBuilder {
    fn first_visit(&self, node: NodeId) -> Option<&Visit> {
        self.visits_of(node).last().map(|visit| &self.visits[visit])
    }

    /// Whether a view is still there after the kernel. It must have been decided whether its consumer stays.
    pub fn outlives(&self, graph: &Graph, view: ViewId) -> bool {
        graph[view].consumer.and_then(|consumer| self.first_visit(consumer)).is_none_or(|visit| visit.stays)
    }

    /// Decides for every node whether it is stored, stays pending or goes. Returns the visits to store, youngest first.
    pub fn choose_outputs(&mut self, graph: &Graph, notes: &mut Notes, extras: Extras) -> Result<Vec<Visit>, Obstacle> {
        let mut chosen = Vec::new();
        let mut is_weighed = false;
        for index in (0..self.visits.len()).rev() {
            let visit @ Visit { node, earlier: None, .. } = self.visits[index] else { continue };
            let is_needed = graph[node].views.iter().any(|&view| self.outlives(graph, view));
            let output = match extras {
                _ if !is_needed || graph[node].recipe().is_none() => None,
                _ if notes[node].is_root => Some(visit),
                Extras::Welcome(cause) if self.has_room(self.roots.len() + chosen.len() + 1) => {
                    if !std::mem::replace(&mut is_weighed, true) {
                        self.weigh(graph, notes);
                    }
                    self.extra_output(graph, notes, node, cause)?
                }
                _ => None,
            };
            self.visits[index].stays = is_needed && output.is_none();
            chosen.extend(output);
        }
        Ok(chosen)
    }

    fn weigh(&self, graph: &Graph, notes: &mut Notes) {
        for visit in self.visits.iter().filter(|visit| visit.earlier.is_none()) {
            if graph[visit.node].recipe().is_some() {
                notes.weigh(graph, visit.node);
            }
        }
    }

    /// The visit from which an inlined node that is needed afterwards is stored, if it should be.
    fn extra_output(
        &mut self,
        graph: &Graph,
        notes: &Notes,
        id: NodeId,
        cause: Cause,
    ) -> Result<Option<Visit>, Obstacle> {
        let node = &graph[id];
        let is_foreign =
            |&view: &ViewId| graph[view].consumer.is_none_or(|consumer| self.first_visit(consumer).is_none());
        let is_own = graph.recipe(id).stream == graph.recipe(self.roots[0]).stream;
        if !is_own || !node.views.iter().any(is_foreign) || !notes.is_worth_storing(graph, id, cause) {
            return Ok(None);
        }
        let whole = if node.len() == self.shape.iter().product() {
            Some(DENSE)
        } else {
            (self.reduced != 0 && node.len() == self.kept_lens().product()).then(|| self.output_walk())
        };
        match self.visits_of(id).map(|visit| self.visits[visit]).find(|visit| Some(visit.walk) == whole) {
            None if node.names > 0 || node.computed > 1 => Err(Obstacle::Wants(id)),
            visit => Ok(visit),
        }
    }

    /// Adds the stores. Each goes to new memory, to that of an input which is not needed afterwards, or for the
    /// first root to `target`.
    pub fn add_stores(&mut self, graph: &Graph, chosen: &[Visit], target: Option<NodeId>) {
        for &Visit { node, walk, value, .. } in chosen.iter().rev() {
            let target = target.filter(|_| node == self.roots[0]);
            let donor =
                || (0..self.buffers.len()).find(|&buffer| walk == DENSE && self.can_donate(graph, buffer, node));
            let owner = target.or_else(|| donor().map(|buffer| self.buffers[buffer].node)).unwrap_or(node);
            self.add_store(owner, graph, node, walk, value);
        }
    }

    fn add_store(&mut self, owner: NodeId, graph: &Graph, node: NodeId, walk: usize, value: Value) {
        let buffer = self.buffer_of(owner, graph[node].dtype);
        self.buffers[buffer].written = true;
        let access = self.access(Some(buffer), walk);
        self.stores.push(Store { access, value });
        self.outputs.push(node);
    }

    /// Whether `output` can overwrite a buffer: each element is read only by the point that then writes it.
    fn can_donate(&self, graph: &Graph, buffer: usize, output: NodeId) -> bool {
        let id = self.buffers[buffer].node;
        let (donor, dense) = (&graph[id], &self.walks[DENSE]);
        let mut walks = self.visits_of(id).map(|visit| &self.walks[self.visits[visit].walk]);
        !self.buffers[buffer].written
            && graph.destination_of(output).is_none()
            && matches!(&donor.state, State::Stored(allocation) if allocation.can_be_overwritten())
            && (donor.dtype, donor.len()) == (graph[output].dtype, graph[output].len())
            && self.first_visit(id).is_some_and(|visit| !visit.stays)
            && walks.all(|walk| walk.offset == 0 && walk.strides == dense.strides && walk.jump.is_none())
    }
}
