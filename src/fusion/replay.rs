//! Remembers the launches that some pending work became, so that a loop plans its step once.
//! Invariant: a key holds all that planning reads of the graph, but for the values of scalars and the order of births.
//! Those change no result.

use rustc_hash::FxHashMap;

use super::graph::{Graph, Kind, NodeId, Operand, State};
use super::launch::Step;
use super::plan::Cause;

/// When the keys and arguments that are remembered have more words than this, all are forgotten.
const MAX_WORDS: usize = 1 << 20;
/// What a step counts for beyond its arguments.
const STEP_WORDS: usize = 64;

/// Steps name a node by its place in [`Routines::nodes`].
type Routine = Vec<Step<usize>>;

#[derive(Default)]
pub(super) struct Routines {
    known: FxHashMap<Box<[u64]>, Routine>,
    words: usize,
    /// The pending work at hand: the targets, then all that they read, each once.
    pub nodes: Vec<NodeId>,
    /// Each node's place in `nodes`, by the node's index. Other entries are left over from earlier work.
    places: Vec<usize>,
    key: Vec<u64>,
    /// The steps of the work at hand, while it can be replayed.
    recording: Option<Routine>,
}

impl Routines {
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

    /// Lists the targets and what they depend on, and makes their key.
    pub fn survey(&mut self, graph: &Graph, targets: impl Iterator<Item = NodeId>, cause: Cause) {
        self.nodes.clear();
        targets.for_each(|target| _ = self.place(target));
        self.key.clear();
        self.key.push((self.nodes.len() as u64) << 16 | u64::from(graph.room.trailing_zeros()) << 8 | cause as u64);
        let mut next = 0;
        while let Some(&node) = self.nodes.get(next) {
            self.describe(graph, node);
            next += 1;
        }
    }

    fn describe(&mut self, graph: &Graph, id: NodeId) {
        let node = &graph[id];
        let (state, computed) = match &node.state {
            State::Pending(_) => (4 * u8::from(graph.destination_of(id).is_some()), node.notes.computed),
            State::Stored(allocation) => (1 + u8::from(!allocation.can_be_overwritten()), 0),
            State::Failed(_) | State::Empty => (3, 0),
        };
        let facts = [state, computed, node.dtype as u8, node.shape.len() as u8, u8::from(node.names > 0), 0, 0, 0];
        // With the operands below, the number of its consumers tells whether it has any outside this work.
        self.key.extend([u64::from_le_bytes(facts), (node.views.len() - node.names as usize) as u64]);
        node.shape.iter().for_each(|&len| self.key.push(len as u64));
        let Some(recipe) = node.recipe() else { return };
        let lane = (recipe.lane.timeline().id as u64) << 32;
        match &recipe.kind {
            Kind::Map(op) => self.key.push(lane | (*op as u64) << 8),
            Kind::Indices => self.key.push(lane | 1),
            Kind::Reduce(fold) => {
                self.key.extend([lane | (fold.reducer as u64) << 8 | 2, fold.axes.into()]);
                let operand = recipe.views().flat_map(|view| &graph[view].layout.shape);
                self.key.push(fold.positions.len() as u64);
                operand.zip(&fold.positions).for_each(|(&len, &stride)| self.key.extend([len as u64, stride as u64]));
            }
            Kind::Update(region) => {
                self.key.push(lane | 3);
                region.0.iter().for_each(|span| self.key.extend([span.start, span.step, span.len].map(|n| n as u64)));
            }
            Kind::Join(join) => {
                self.key.extend([
                    lane | (join.axis as u64) << 16 | u64::from(join.is_stored) << 8 | 4,
                    recipe.operands.len() as u64,
                ]);
                recipe.views().for_each(|view| self.key.push(graph[view].layout.shape[join.axis] as u64));
            }
            Kind::Check(_) => self.key.push(lane | 5),
            Kind::Gather => {
                self.key.push(lane | 6);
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

    /// Launches the surveyed work as the same work was launched before. `false` if some of it is still to do.
    pub fn replay(&mut self, graph: &mut Graph) -> bool {
        let known = self.known.get_mut(&self.key[..]);
        self.recording = known.is_none().then(Vec::new);
        known.is_some_and(|steps| steps.iter_mut().all(|step| step.run(graph, |place| self.nodes[place]).is_ok()))
    }

    pub fn record(&mut self, step: Step<NodeId>) {
        if let Some(steps) = &mut self.recording {
            steps.push(step.renamed(|node| self.places[node.index()]));
        }
    }

    /// The work at hand does something besides launching, so it cannot be replayed.
    pub fn abandon(&mut self) {
        self.recording = None;
    }

    pub fn remember(&mut self) {
        let Some(steps) = self.recording.take() else { return };
        if self.words > MAX_WORDS {
            (self.words, self.known) = (0, FxHashMap::default());
        }
        self.words += self.key.len() + steps.iter().map(|step| STEP_WORDS + step.words.len()).sum::<usize>();
        self.known.insert(self.key[..].into(), steps);
    }
}
