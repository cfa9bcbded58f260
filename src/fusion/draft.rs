//! Inlines pending nodes into the body of one kernel.

use smallvec::SmallVec;

use super::graph::{AxisSet, Fold, Graph, Kind, NodeId, Operand, State, ViewId};
use super::write::is_wide;
use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::ir::{AxisWords, Expr, Guard, Inst, Op, Store, Value, header};
use crate::layout::{Layout, Region, Shape, Strides, compose};

const MAX_INSTS: usize = 768;
const MAX_BUFFERS: usize = 48;
const MAX_PARAMETER_BYTES: usize = 4000;

/// Why a node cannot be computed in this kernel.
pub(super) enum Obstacle {
    /// This node must be stored first.
    Needs(NodeId),
    /// This node had better be stored first.
    Wants(NodeId),
    /// Its shape is not the kernel's, or the kernel is full.
    Unfit,
    /// An operand has failed.
    Inherited(Error),
    /// The kernel cannot be built or launched.
    Failure(Error),
}

/// The offset in some node that each point of the kernel stands for.
#[derive(PartialEq)]
pub(super) struct Walk {
    pub strides: Strides,
    /// At the first point, even if the guard does not hold there.
    pub offset: isize,
    pub guard: Guard,
}

/// The number of a walk.
pub(super) type WalkId = usize;
/// The walk through a node of the kernel's own shape.
pub(super) const DENSE: WalkId = 0;

pub(super) struct Access {
    pub buffer: Option<usize>,
    pub walk: WalkId,
}

/// The memory of a stored node, or new memory for a pending one.
pub(super) struct Buffer {
    pub node: NodeId,
    pub dtype: DType,
    pub written: bool,
}

/// A node, computed or loaded along a walk.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub node: NodeId,
    pub walk: WalkId,
    pub value: Value,
    /// The node's visit before this one.
    pub earlier: Option<usize>,
    /// The number of instructions that it added.
    size: usize,
    /// Of the first visit: whether the node is still needed, in its present state, after the kernel.
    pub stays: bool,
}

/// A visit whose operands are being visited.
struct Frame {
    node: NodeId,
    walk: WalkId,
    first_inst: usize,
    values: SmallVec<[Value; 3]>,
}

/// A state that a draft can go back to.
pub(super) struct Mark {
    lens: [usize; 8],
    scalar_words: usize,
    reduced: AxisSet,
    is_resident: bool,
}

#[derive(Default)]
pub(super) struct Draft {
    /// The space of points, without axes of length 1, and the axes that reductions fold.
    pub shape: Shape,
    pub reduced: AxisSet,
    /// Whether some point is needed again after a reduction over it.
    pub is_resident: bool,
    pub insts: Vec<Inst>,
    /// The node and the operand of each scalar argument, and the number of their words, which follow the header.
    pub scalars: Vec<(NodeId, usize)>,
    pub scalar_words: usize,
    pub walks: Vec<Walk>,
    pub windows: Vec<Region>,
    pub accesses: Vec<Access>,
    pub buffers: Vec<Buffer>,
    pub stores: Vec<Store>,
    /// The node that each store makes.
    pub outputs: Vec<NodeId>,
    /// Operands come before their consumers.
    pub visits: Vec<Visit>,
    pub roots: Vec<NodeId>,
    /// Kept for its capacity.
    pub chosen: Vec<Visit>,
    /// For each instruction, whether it needs the result of a reduction.
    is_late: Vec<bool>,
    /// Each node's last visit, by the node's index.
    latest: Vec<Option<usize>>,
    /// The oldest visit whose node the last root met again.
    oldest_shared: usize,
    stack: Vec<Frame>,
    max_words: usize,
}

impl Draft {
    /// Starts a kernel for `root`, on a device that takes so many bytes of parameters.
    pub fn begin(&mut self, graph: &Graph, root: NodeId, parameter_bytes: usize) -> Result<(), Obstacle> {
        self.rewind(&Mark { lens: [0; 8], scalar_words: 0, reduced: 0, is_resident: false });
        self.max_words = parameter_bytes.min(MAX_PARAMETER_BYTES) / 8;
        let (node, recipe) = (&graph[root], graph.recipe(root));
        let target = match &recipe.kind {
            Kind::Update(region) if !is_wide(region, node) => Some(region.layout(&node.shape).squeezed()),
            _ => None,
        };
        let dense = Layout::dense(match (&target, &recipe.kind, recipe.views().next()) {
            (Some(target), ..) => &target.shape,
            (_, Kind::Reduce(_), Some(operand)) => &graph[operand].layout.shape,
            _ => &node.shape,
        });
        self.walks.push(Walk { strides: dense.strides, offset: 0, guard: Guard::Always });
        self.shape = dense.shape;
        match target {
            Some(target) => {
                let walk = self.walk_of(&target);
                self.inline(graph, root, walk)
            }
            None => self.add_root(graph, root),
        }
    }

    /// Computes another root. After an obstacle the draft must be rewound.
    pub fn add_root(&mut self, graph: &Graph, root: NodeId) -> Result<(), Obstacle> {
        let (node, recipe) = (&graph[root], graph.recipe(root));
        let walk = match &recipe.kind {
            Kind::Reduce(fold) => {
                let has_shape = recipe.views().all(|operand| graph[operand].layout.shape == self.shape);
                if !has_shape || ![0, fold.axes].contains(&self.reduced) {
                    return Err(Obstacle::Unfit);
                }
                self.reduced = fold.axes;
                self.output_walk()
            }
            Kind::Update(region) if node.shape != self.shape || !is_wide(region, node) => return Err(Obstacle::Unfit),
            _ if node.shape == self.shape => DENSE,
            _ if self.reduced != 0 && self.kept_lens().eq(node.shape.iter().copied()) => self.output_walk(),
            _ => return Err(Obstacle::Unfit),
        };
        self.oldest_shared = usize::MAX;
        self.inline(graph, root, walk)
    }

    pub fn mark(&self) -> Mark {
        let Self { insts, scalars, walks, windows, accesses, buffers, visits, roots, .. } = self;
        let lens = [
            insts.len(),
            scalars.len(),
            walks.len(),
            windows.len(),
            accesses.len(),
            buffers.len(),
            visits.len(),
            roots.len(),
        ];
        Mark { lens, scalar_words: self.scalar_words, reduced: self.reduced, is_resident: self.is_resident }
    }

    pub fn rewind(&mut self, mark: &Mark) {
        let [insts, scalars, walks, windows, accesses, buffers, visits, roots] = mark.lens;
        self.insts.truncate(insts);
        self.is_late.truncate(insts);
        self.scalars.truncate(scalars);
        self.walks.truncate(walks);
        self.windows.truncate(windows);
        self.accesses.truncate(accesses);
        self.buffers.truncate(buffers);
        self.visits.drain(visits..).rev().for_each(|visit| self.latest[visit.node.index()] = visit.earlier);
        self.roots.truncate(roots);
        self.stores.clear();
        self.outputs.clear();
        self.stack.clear();
        (self.scalar_words, self.reduced, self.is_resident) = (mark.scalar_words, mark.reduced, mark.is_resident);
    }

    /// Whether the last root reads a node that the draft had at `mark`.
    pub fn shares_with(&self, mark: &Mark) -> bool {
        self.oldest_shared < mark.lens[6]
    }

    pub fn is_reduced(&self, axis: usize) -> bool {
        self.reduced >> axis & 1 != 0
    }

    pub fn kept_lens(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.shape.len()).filter(|&axis| !self.is_reduced(axis)).map(|axis| self.shape[axis])
    }

    /// The walk through a node that has one element for each output of the reductions.
    pub fn output_walk(&mut self) -> WalkId {
        let kept: SmallVec<[usize; 4]> = (0..self.shape.len()).filter(|&axis| !self.is_reduced(axis)).collect();
        self.walk_of(&Layout::dense_in(&self.shape, &kept))
    }

    /// A node's visits, from the last to the first.
    pub fn visits_of(&self, node: NodeId) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(self.latest.get(node.index()).copied().flatten(), |&visit| self.visits[visit].earlier)
    }

    /// Whether the kernel, with so many stores, stays within its limits.
    pub fn has_room(&self, stores: usize) -> bool {
        let (rank, buffers) = (self.shape.len() + 1, self.buffers.len() + stores);
        let fixed = header::LEN + self.scalar_words + rank * (AxisWords::LEN + 2 * self.windows.len());
        let fits = |patterns: usize| fixed + patterns * rank + self.accesses.len() + stores + buffers < self.max_words;
        let is_new = |&walk: &usize| self.walks[..walk].iter().all(|other| other.strides != self.walks[walk].strides);
        self.insts.len() <= MAX_INSTS
            && buffers <= MAX_BUFFERS
            && (fits(self.walks.len()) || fits((0..self.walks.len()).filter(is_new).count()))
    }

    pub fn buffer_of(&mut self, node: NodeId, dtype: DType) -> usize {
        self.buffers.iter().position(|buffer| buffer.node == node).unwrap_or_else(|| {
            self.buffers.push(Buffer { node, dtype, written: false });
            self.buffers.len() - 1
        })
    }

    pub fn access(&mut self, buffer: Option<usize>, walk: WalkId) -> usize {
        self.accesses.push(Access { buffer, walk });
        self.accesses.len() - 1
    }

    /// An unguarded walk as a layout.
    pub fn layout_of(&self, walk: WalkId) -> Layout {
        let Walk { strides, offset, .. } = &self.walks[walk];
        Layout { shape: self.shape.clone(), strides: strides.clone(), offset: *offset as usize }
    }

    fn intern(&mut self, walk: Walk) -> WalkId {
        self.walks.iter().position(|known| *known == walk).unwrap_or_else(|| {
            self.walks.push(walk);
            self.walks.len() - 1
        })
    }

    /// The walk that a layout of the kernel's shape is.
    fn walk_of(&mut self, layout: &Layout) -> WalkId {
        let strides = Strides::from_slice(&layout.strides);
        self.intern(Walk { strides, offset: layout.offset as isize, guard: Guard::Always })
    }

    fn emit(&mut self, expr: Expr, dtype: DType) -> Value {
        let is_late = matches!(expr, Expr::Reduce(..)) || expr.operands().iter().any(|&value| self.is_late[value]);
        self.is_late.push(is_late);
        self.insts.push(Inst { expr, dtype });
        self.insts.len() - 1
    }

    fn argument(&mut self, source: (NodeId, usize), scalar: Scalar) -> Value {
        let word = header::LEN + self.scalar_words;
        self.scalars.push(source);
        self.scalar_words += scalar.words().len();
        self.emit(Expr::Argument(word), scalar.dtype)
    }

    fn note_visit(&mut self, node: NodeId, walk: WalkId, value: Value, size: usize) {
        if self.latest.len() <= node.index() {
            self.latest.resize(node.index() + 1, None);
        }
        let earlier = self.latest[node.index()].replace(self.visits.len());
        self.visits.push(Visit { node, walk, value, earlier, size, stays: true });
    }

    fn enter(&mut self, node: NodeId, walk: WalkId) {
        self.stack.push(Frame { node, walk, first_inst: self.insts.len(), values: SmallVec::new() });
    }

    /// Computes a root and everything pending below it, depth first.
    fn inline(&mut self, graph: &Graph, root: NodeId, walk: WalkId) -> Result<(), Obstacle> {
        self.roots.push(root);
        self.enter(root, walk);
        while let Some(frame) = self.stack.last() {
            let value = match self.next_operand(graph, frame.node, frame.walk, frame.values.len())? {
                Some(Next::Scalar(source, scalar)) => self.argument(source, scalar),
                Some(Next::Node(node, walk)) => match self.reach(graph, node, walk)? {
                    Some(value) => value,
                    None => continue,
                },
                None => self.leave(graph),
            };
            match self.stack.last_mut() {
                Some(frame) => frame.values.push(value),
                None => self.is_resident |= walk == DENSE && self.is_late[value],
            }
            if !self.has_room(self.roots.len()) {
                self.split(graph).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    /// Where to cut a kernel that has grown too large, if it can be cut.
    fn split(&self, graph: &Graph) -> Option<Obstacle> {
        if self.roots.len() > 1 {
            return Some(Obstacle::Unfit);
        }
        let inlined =
            self.visits.iter().filter(|visit| graph[visit.node].recipe().is_some() && visit.node != self.roots[0]);
        let largest = inlined.max_by_key(|visit| visit.size);
        let middle = self.stack.get(1..).and_then(|frames| frames.get(frames.len() / 2)).map(|frame| frame.node);
        let large = largest.filter(|visit| 4 * visit.size >= self.insts.len() || middle.is_none());
        large.map(|visit| visit.node).or(middle).map(Obstacle::Needs)
    }

    /// The value of a node along a walk; `None` if its operands must be visited first.
    fn reach(&mut self, graph: &Graph, node: NodeId, mut walk: WalkId) -> Result<Option<Value>, Obstacle> {
        let Walk { strides, offset, guard } = &self.walks[walk];
        let is_dense = || *offset == 0 && *strides == self.walks[DENSE].strides;
        // A guard is not needed where every point has an element; it only spares loading most of an update's base.
        if *guard != Guard::Always && is_dense() && graph[node].len() == self.shape.iter().product() {
            let is_loaded = self.visits_of(node).any(|visit| self.visits[visit].walk == DENSE);
            if matches!(guard, Guard::Inside(_)) || is_loaded || graph[node].recipe().is_some() {
                walk = DENSE;
            }
        }
        self.oldest_shared = self.visits_of(node).fold(self.oldest_shared, usize::min);
        if let Some(visit) = self.visits_of(node).find(|&visit| self.visits[visit].walk == walk) {
            return Ok(Some(self.visits[visit].value));
        }
        match &graph[node].state {
            State::Pending(_) if graph[node].notes.is_root => Err(Obstacle::Needs(node)),
            State::Pending(_) => {
                self.enter(node, walk);
                Ok(None)
            }
            State::Stored(_) => {
                let buffer = self.buffer_of(node, graph[node].dtype);
                let access = self.access(Some(buffer), walk);
                let value = self.emit(Expr::Load(access), graph[node].dtype);
                self.note_visit(node, walk, value, 1);
                Ok(Some(value))
            }
            State::Failed(error) => Err(Obstacle::Inherited((**error).clone())),
            State::Empty => unreachable!("no operand is empty"),
        }
    }

    /// What a node needs after `done` of its operands. An update visits its new values before its base.
    fn next_operand(&mut self, graph: &Graph, id: NodeId, walk: WalkId, done: usize) -> Result<Option<Next>, Obstacle> {
        let (node, recipe) = (&graph[id], graph.recipe(id));
        let (operand, guard) = match (&recipe.kind, done) {
            (Kind::Update(region), 0) if is_wide(region, node) => (1, Guard::Inside(self.window(region))),
            (Kind::Update(region), 1) if is_wide(region, node) => (0, Guard::Outside(self.window(region))),
            (Kind::Update(_), 0) => (1, Guard::Always),
            (Kind::Update(_), _) => return Ok(None),
            _ => (done, Guard::Always),
        };
        let view = match recipe.operands.get(operand) {
            Some(Operand::View(view)) => *view,
            Some(Operand::Scalar(scalar)) => return Ok(Some(Next::Scalar((id, operand), *scalar))),
            None => return Ok(None),
        };
        let layout = &graph[view].layout;
        let walk = if matches!(recipe.kind, Kind::Map(_)) && (walk != DENSE || node.shape != self.shape) {
            self.through(graph, walk, view).ok_or(Obstacle::Needs(id))?
        } else {
            let offset = layout.offset as isize - self.lead(guard, &layout.strides);
            self.intern(Walk { strides: Strides::from_slice(&layout.strides), offset, guard })
        };
        Ok(Some(Next::Node(graph[view].node, walk)))
    }

    fn window(&mut self, region: &Region) -> usize {
        self.windows.iter().position(|window| window == region).unwrap_or_else(|| {
            self.windows.push(region.clone());
            self.windows.len() - 1
        })
    }

    /// How far strides lead from the first point to the first that a guard is sure to let through.
    fn lead(&self, guard: Guard, strides: &[isize]) -> isize {
        let Guard::Inside(window) = guard else { return 0 };
        self.windows[window].0.iter().zip(strides).map(|(span, stride)| span.start as isize * stride).sum()
    }

    /// Continues a walk through a node into one of its operands, if fixed strides can.
    fn through(&mut self, graph: &Graph, walk: WalkId, operand: ViewId) -> Option<WalkId> {
        let Walk { ref strides, offset, guard } = self.walks[walk];
        let shape: Shape = match guard {
            Guard::Inside(window) => self.windows[window].0.iter().map(|span| span.len).collect(),
            _ => Shape::from_slice(&self.shape),
        };
        let (strides, first) = compose(&shape, strides, offset + self.lead(guard, strides), &graph[operand].layout)?;
        let offset = first - self.lead(guard, &strides);
        Some(self.intern(Walk { strides, offset, guard }))
    }

    /// Ends the visit on top of the stack, whose operands are all known.
    fn leave(&mut self, graph: &Graph) -> Value {
        let Frame { node, walk, first_inst, values } = self.stack.pop().expect("a visit is open");
        let dtype = graph[node].dtype;
        let value = match &graph.recipe(node).kind {
            Kind::Map(Op::Cast) if self.insts[values[0]].dtype == dtype => values[0],
            Kind::Map(op) => self.emit(Expr::Apply(*op, std::array::from_fn(|k| *values.get(k).unwrap_or(&0))), dtype),
            Kind::Indices => self.offsets(walk),
            Kind::Reduce(fold) => {
                let Fold { reducer, positions, .. } = &**fold;
                self.is_resident |= self.is_late[values[0]];
                let walk = || Walk { strides: positions.clone(), offset: 0, guard: Guard::Always };
                let positions = reducer.locates().then(|| self.intern(walk())).map_or(0, |walk| self.offsets(walk));
                self.emit(Expr::Reduce(*reducer, [values[0], positions]), dtype)
            }
            Kind::Update(_) if values.len() == 1 => values[0],
            Kind::Update(region) => {
                let window = self.window(region);
                let inside = self.emit(Expr::Inside(window), DType::Bool);
                self.emit(Expr::Apply(Op::Select, [inside, values[0], values[1]]), dtype)
            }
        };
        self.note_visit(node, walk, value, self.insts.len() - first_inst);
        value
    }

    fn offsets(&mut self, walk: WalkId) -> Value {
        let access = self.access(None, walk);
        self.emit(Expr::Offset(access), DType::I64)
    }
}

enum Next {
    Scalar((NodeId, usize), Scalar),
    Node(NodeId, WalkId),
}
