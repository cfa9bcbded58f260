//! Decides which pending operands a node takes into its kernel, and where a write goes.
//! Invariant: a write runs in place only if no view that outlives it holds an element that it writes, and if each point reads
//! no written element but its own.

use crate::graph::{FEW_VIEWS, Graph, Kind, NodeId, Operand, State, ViewId, Written};
use crate::layout::Layout;

/// The most instructions of a kernel. A long chain of operations thus becomes many steps of one kind.
const MAX_SIZE: u16 = 48;
const MAX_REDUCTIONS: u8 = 2;

/// What a node's kernel would hold, with all that is pending below it.
#[derive(Clone, Copy, Default)]
struct Note {
    /// The pass in which the node was left for its consumer to compute.
    pass: u64,
    size: u16,
    reductions: u8,
    /// Whether it chooses among pieces at its own points.
    has_windows: bool,
    has_gathers: bool,
    has_loads: bool,
}

/// Why a node has no kernel yet.
pub(crate) enum Hindrance {
    /// This node, which has been [postponed](Greedy::postpone), must be stored first.
    Store(NodeId),
    /// It needs the full planner.
    Unsupported,
}

/// Where a kernel's result goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placing {
    New,
    /// Into the region of an update's base.
    InPlace,
}

#[derive(Default)]
pub(crate) struct Greedy {
    /// By a node's index.
    notes: Vec<Note>,
    pass: u64,
    /// The elements of its base that the latest [placed](Self::place) update writes, without axes of length 1.
    pub target: Layout,
}

impl Greedy {
    pub fn begin(&mut self, graph: &Graph) {
        self.pass += 1;
        self.notes.resize(graph.places(), Note::default());
    }

    /// The note of a node that is pending and has been postponed.
    fn note(&self, graph: &Graph, node: NodeId) -> Option<Note> {
        self.notes.get(node.index()).copied().filter(|note| note.pass == self.pass && graph[node].recipe().is_some())
    }

    pub fn is_postponed(&self, graph: &Graph, node: NodeId) -> bool {
        self.note(graph, node).is_some()
    }

    /// Leaves a node that has been [weighed](Self::weigh) for its consumer to compute.
    pub fn postpone(&mut self, node: NodeId) {
        self.notes[node.index()].pass = self.pass;
    }

    /// Whether a weighed node is a generator, such as `zeros`, that nothing uses yet. It takes no memory while it is pending.
    pub fn is_unused_generator(&self, graph: &Graph, node: NodeId) -> bool {
        let note = self.notes[node.index()];
        !note.has_loads
            && note.reductions == 0
            && !note.has_gathers
            && graph.recipe(node).kind.is_inlined()
            && graph[node].views.iter().all(|&view| graph[view].consumer.is_none())
    }

    /// A pending reduction among a weighed node and those that it takes in. All of them fold alike.
    pub fn reduction(&self, graph: &Graph, node: NodeId) -> Option<NodeId> {
        let recipe = graph[node].recipe().filter(|_| self.notes[node.index()].reductions > 0)?;
        match recipe.kind {
            Kind::Reduce(..) => Some(node),
            _ => recipe.views().find_map(|view| self.reduction(graph, graph[view].node)),
        }
    }

    fn fold_alike(&self, graph: &Graph, nodes: [NodeId; 2]) -> bool {
        let [a, b] =
            nodes.map(|node| self.reduction(graph, node).map(|reduction| crate::graph::points(graph, reduction)));
        a.is_none() || b.is_none() || a == b
    }

    /// Finds whether one kernel can compute a node with all its pending operands.
    pub fn weigh(&mut self, graph: &Graph, node: NodeId) -> Result<(), Hindrance> {
        let recipe = graph.recipe(node);
        let (kind, is_join) = (recipe.kind, matches!(recipe.kind, Kind::Join { .. }));
        if matches!(kind, Kind::Call(overwrites) if overwrites.operands > 0) || recipe.is_indexed_write() {
            return Err(Hindrance::Unsupported);
        }
        let operands = recipe.operands.len() as u16;
        let size = 1 + if is_join { 3 * operands } else { operands };
        let has_gathers = matches!(kind, Kind::Check | Kind::Gather);
        let mut own = Note { pass: 0, size, reductions: 0, has_windows: is_join, has_gathers, has_loads: false };
        let (mut largest, mut folding) = ((0, node), None);
        for (number, operand) in recipe.operands.iter().enumerate() {
            let Operand::View(view) = *operand else { continue };
            let (view, operand) = (&graph[view], graph[view].node);
            let note = match graph[operand].state {
                State::Stored(_) => {
                    own.has_loads = true;
                    continue;
                }
                State::Pending(_) if self.notes[operand.index()].pass == self.pass => self.notes[operand.index()],
                _ => return Err(Hindrance::Unsupported),
            };
            let (has_reductions, is_plain) =
                (note.reductions > 0, note.reductions == 0 && !note.has_windows && !note.has_gathers);
            let suits = match (kind, number) {
                (Kind::Update { .. }, 0) | (Kind::Gather, 1) | (Kind::Call(_), _) => false,
                (Kind::Join { .. } | Kind::Update { is_wide: true }, _) => is_plain,
                (Kind::Reduce(..) | Kind::Check | Kind::Gather, _) => !has_reductions,
                _ if has_reductions => {
                    !own.has_windows
                        && own.reductions + note.reductions <= MAX_REDUCTIONS
                        && folding.is_none_or(|other| self.fold_alike(graph, [other, operand]))
                }
                _ => !note.has_windows || own.reductions == 0,
            };
            let is_whole =
                |layout: &Layout| layout.offset == 0 && layout.shape == graph[operand].shape && layout.is_contiguous();
            if !suits || !(view.is_whole || is_whole(&view.layout)) {
                return Err(Hindrance::Store(operand));
            }
            (own.size, own.reductions) = (own.size + note.size - 1, own.reductions + note.reductions);
            own.has_windows |= note.has_windows;
            own.has_gathers |= note.has_gathers;
            own.has_loads |= note.has_loads;
            folding = folding.or(has_reductions.then_some(operand));
            largest = if note.size > largest.0 { (note.size, operand) } else { largest };
        }
        if own.size > MAX_SIZE && largest.1 != node {
            return Err(Hindrance::Store(largest.1));
        }
        if matches!(kind, Kind::Reduce(..)) {
            (own.reductions, own.has_windows) = (1, false);
        }
        self.notes[node.index()] = own;
        Ok(())
    }

    /// Whether an update's kernel loads a view, and if so whether it does that at the points that it writes.
    fn reading(&self, graph: &Graph, mut view: ViewId, update: NodeId) -> Option<bool> {
        let mut is_pointwise = true;
        loop {
            let consumer = graph[view].consumer?;
            if consumer == update {
                return Some(is_pointwise);
            }
            self.note(graph, consumer)?;
            is_pointwise &= matches!(graph.recipe(consumer).kind, Kind::Map(_));
            view = graph[consumer].views[0];
        }
    }

    /// Where the result of a weighed node goes. The graph changes only in how it finds views.
    #[inline]
    pub fn place(&mut self, graph: &mut Graph, node: NodeId) -> Result<Placing, Hindrance> {
        let Kind::Update { is_wide } = graph.recipe(node).kind else { return Ok(Placing::New) };
        graph.recipe(node).region().squeeze_into(&graph[node].shape, &mut self.target);
        self.place_update(graph, node, is_wide)
    }

    fn place_update(&self, graph: &mut Graph, node: NodeId, is_wide: bool) -> Result<Placing, Hindrance> {
        let base = graph.recipe(node).view(0).expect("an array is written");
        let (owner, target) = (graph[base].node, &self.target);
        let is_own = graph[owner].allocation().is_some_and(|memory| memory.can_be_overwritten());
        let near = (graph[owner].views.len() > FEW_VIEWS).then(|| graph.views_near(owner, target));
        let (graph, recipe) = (&*graph, graph.recipe(node));
        let views = near.as_deref().unwrap_or(&graph[owner].views).iter().filter(|&&view| view != base);
        let is_pointwise = |view: ViewId| {
            graph[view].layout.offset == target.offset
                && graph[view].layout == *target
                && self.reading(graph, view, node) == Some(true)
        };
        let mut others = views.copied().filter(|&view| !is_pointwise(view));
        let written = Written::new(recipe.region(), &graph[node].shape);
        let met = match others.find(|&view| written.may_meet(&graph[view].layout)) {
            None if is_own => return Ok(Placing::InPlace),
            _ if is_wide => return Ok(Placing::New),
            met => met.ok_or(Hindrance::Unsupported)?,
        };
        // Whatever reads the old values runs first: the new values' expression as a whole, or another's part.
        let reader = match self.reading(graph, met, node) {
            Some(_) => recipe.view(1).map(|values| graph[values].node),
            None => graph[met].consumer,
        };
        Err(reader.filter(|&reader| self.is_postponed(graph, reader)).map_or(Hindrance::Unsupported, Hindrance::Store))
    }
}
