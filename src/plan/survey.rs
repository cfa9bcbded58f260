//! Lists some pending work, and makes the key under which its program is kept.
//! Invariant: a key holds all that planning reads of the graph, but for the values of scalars and the order of births.
//! Those change no result.

use super::notes::Cause;
use crate::graph::{Graph, Kind, NodeId, Operand, State};

#[derive(Default)]
pub(crate) struct Survey {
    /// The targets, then all that they read, each once. A program names a node by its place here.
    pub nodes: Vec<NodeId>,
    /// Each node's place in `nodes`, by the node's index. Other entries are left over from earlier work.
    places: Vec<usize>,
    pub key: Vec<u64>,
}

impl Survey {
    /// The place of one of its nodes.
    pub fn place_of(&self, node: NodeId) -> usize {
        let place = self.places[node.index()];
        debug_assert_eq!(self.nodes[place], node, "the node has been surveyed");
        place
    }

    /// A node's place, which it is given if it has none.
    fn place(&mut self, node: NodeId) -> usize {
        if self.places.len() <= node.index() {
            self.places.resize(node.index() + 1, 0);
        }
        let place = &mut self.places[node.index()];
        if self.nodes.get(*place) != Some(&node) {
            *place = self.nodes.len();
            self.nodes.push(node);
        }
        *place
    }

    /// Lists the targets and what they depend on, and makes their key. `room` is a power of two near the free memory.
    pub fn take(&mut self, graph: &Graph, targets: impl Iterator<Item = NodeId>, cause: Cause, room: usize) {
        self.nodes.clear();
        targets.for_each(|target| _ = self.place(target));
        self.key.clear();
        self.key.push((self.nodes.len() as u64) << 16 | u64::from(room.trailing_zeros()) << 8 | cause as u64);
        let mut next = 0;
        while let Some(&node) = self.nodes.get(next) {
            self.describe(graph, node);
            next += 1;
        }
    }

    fn describe(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        let (state, computed) = match &node.state {
            State::Pending(_) => {
                (4 * u8::from(graph.destination_of(id).is_some()) + 8 * u8::from(node.is_used), node.computed)
            }
            State::Stored(allocation) => (1 + u8::from(!allocation.can_be_overwritten()), 0),
            State::Failed(_) | State::Empty => (3, 0),
        };
        let facts = [state, computed, node.dtype as u8, node.shape.len() as u8, u8::from(node.names > 0), 0, 0, 0];
        // With the operands below, the number of its consumers tells whether it has any outside this work.
        self.key.extend([u64::from_le_bytes(facts), (node.views.len() - node.names as usize) as u64]);
        node.shape.iter().for_each(|&len| self.key.push(len as u64));
        let Some(recipe) = node.recipe() else { return };
        let stream = (recipe.stream.timeline().id as u64) << 32;
        match &recipe.kind {
            Kind::Map(op) => self.key.push(stream | (*op as u64) << 8),
            Kind::Indices => self.key.push(stream | 1),
            Kind::Reduce(fold) => {
                self.key.extend([stream | (fold.reducer as u64) << 8 | 2, fold.axes.into()]);
                let operand = recipe.views().flat_map(|view| &graph[view].layout.shape);
                self.key.push(fold.positions.len() as u64);
                operand.zip(&fold.positions).for_each(|(&len, &stride)| self.key.extend([len as u64, stride as u64]));
            }
            Kind::Update(region) => {
                self.key.push(stream | 3);
                region.0.iter().for_each(|span| self.key.extend([span.start, span.step, span.len].map(|n| n as u64)));
            }
            Kind::Join(join) => {
                self.key.extend([
                    stream | (join.axis as u64) << 16 | u64::from(join.is_stored) << 8 | 4,
                    recipe.operands.len() as u64,
                ]);
                recipe.views().for_each(|view| self.key.push(graph[view].layout.shape[join.axis] as u64));
            }
            Kind::Check(_) => self.key.push(stream | 5),
            Kind::Gather => {
                self.key.push(stream | 6);
                recipe
                    .views()
                    .skip(1)
                    .flat_map(|view| &graph[view].layout.shape)
                    .for_each(|&len| self.key.push(len as u64));
            }
        }
        // The kind tells the number of operands, and their shapes.
        for operand in &recipe.operands {
            match operand {
                Operand::Scalar(scalar) => self.key.push(!(scalar.dtype as u64)),
                Operand::View(view) => {
                    let (place, layout) = (self.place(graph[*view].node), &graph[*view].layout);
                    self.key.extend([place as u64, layout.offset as u64]);
                    layout.strides.iter().for_each(|&stride| self.key.push(stride as u64));
                }
            }
        }
    }
}
