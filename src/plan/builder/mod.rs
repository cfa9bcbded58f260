//! One kernel under construction: its points, its instructions, and the nodes that they stand for.
//!
//! A *walk* says which element of a node each point of the kernel needs. A node that is reached along two walks is
//! *visited*, and so computed or loaded, twice.

mod inline;
mod outputs;
mod pieces;

use smallvec::SmallVec;

use super::notes::{Cause, Notes};
use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::graph::{AxisSet, Graph, Kind, NodeId, is_wide};
use crate::ir::{AxisWords, Expr, Guard, Inst, Store, Value, header};
use crate::layout::{Layout, Region, Shape, Span, Strides};

const MAX_INSTS: usize = 768;
const MAX_BUFFERS: usize = 48;
const MAX_PARAMETER_BYTES: usize = 4000;

/// Why a node cannot be computed in this kernel.
pub(crate) enum Obstacle {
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
#[derive(Clone, PartialEq)]
pub(crate) struct Walk {
    pub strides: Strides,
    /// At the first point, even if the guard does not hold there.
    pub offset: isize,
    pub guard: Guard,
    pub jump: Option<Jump>,
}

/// Below a gather, each point goes on from its offset by `index` steps along an axis.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Jump {
    pub index: Value,
    pub stride: isize,
    pub len: usize,
}

impl Walk {
    pub fn plain(strides: &[isize], offset: isize) -> Self {
        Self { strides: Strides::from_slice(strides), offset, guard: Guard::Always, jump: None }
    }
}

/// The number of a walk.
pub(crate) type WalkId = usize;
/// The walk through a node of the kernel's own shape.
pub(crate) const DENSE: WalkId = 0;

pub(crate) struct Access {
    pub buffer: Option<usize>,
    pub walk: WalkId,
}

/// The memory of a stored node, or new memory for a pending one.
pub(crate) struct Buffer {
    pub node: NodeId,
    pub dtype: DType,
    pub written: bool,
}

/// A node, computed or loaded along a walk.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub node: NodeId,
    pub walk: WalkId,
    pub value: Value,
    /// The node's visit before this one.
    pub earlier: Option<usize>,
    /// The number of instructions that it added.
    pub size: usize,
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

/// Whether a kernel may take in other roots, and store more than its first one. A second try after a failure may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extras {
    Welcome(Cause),
    Refused,
}

/// A state that a builder can go back to: the lengths of its lists, and the rest.
pub(crate) struct Mark {
    lens: [usize; 9],
    scalar_words: usize,
    reduced: AxisSet,
    is_resident: bool,
}

#[derive(Default)]
pub(crate) struct KernelBuilder {
    /// The space of points, without axes of length 1, and the axes that reductions fold.
    pub shape: Shape,
    pub reduced: AxisSet,
    /// Whether some point is needed again after a reduction over it, so that the points must stay in registers.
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
    /// The node of each check.
    pub checks: Vec<NodeId>,
    /// Whether the root that is being added has one element for each output of the reductions.
    pub is_per_output: bool,
    /// For each instruction, whether it needs the result of a reduction.
    pub is_late: Vec<bool>,
    /// Each node's last visit, by the node's index.
    latest: Vec<Option<usize>>,
    /// The earliest visit whose node the latest root has reached too. Roots that share no node gain nothing from one kernel.
    pub oldest_shared: usize,
    stack: Vec<Frame>,
    max_words: usize,
}

impl KernelBuilder {
    /// Starts a kernel for `root`, on a device that takes so many bytes of parameters.
    pub fn begin(
        &mut self,
        graph: &Graph,
        notes: &Notes,
        root: NodeId,
        parameter_bytes: usize,
    ) -> Result<(), Obstacle> {
        self.rewind(&Mark { lens: [0; 9], scalar_words: 0, reduced: 0, is_resident: false });
        self.is_per_output = false;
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
        self.walks.push(Walk::plain(&dense.strides, 0));
        self.shape = dense.shape;
        match target {
            Some(target) => {
                let walk = self.walk_of(&target);
                self.inline(graph, notes, root, walk)
            }
            None => self.add_root(graph, notes, root),
        }
    }

    /// Computes another root. After an obstacle the builder must be rewound.
    pub fn add_root(&mut self, graph: &Graph, notes: &Notes, root: NodeId) -> Result<(), Obstacle> {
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
        (self.oldest_shared, self.is_per_output) =
            (usize::MAX, walk != DENSE && !matches!(recipe.kind, Kind::Reduce(_)));
        self.inline(graph, notes, root, walk)
    }

    pub fn mark(&self) -> Mark {
        let Self { insts, scalars, walks, windows, accesses, buffers, visits, roots, checks, .. } = self;
        let lens = [
            insts.len(),
            scalars.len(),
            walks.len(),
            windows.len(),
            accesses.len(),
            buffers.len(),
            visits.len(),
            roots.len(),
            checks.len(),
        ];
        Mark { lens, scalar_words: self.scalar_words, reduced: self.reduced, is_resident: self.is_resident }
    }

    pub fn rewind(&mut self, mark: &Mark) {
        let [insts, scalars, walks, windows, accesses, buffers, visits, roots, checks] = mark.lens;
        self.insts.truncate(insts);
        self.is_late.truncate(insts);
        self.scalars.truncate(scalars);
        self.walks.truncate(walks);
        self.windows.truncate(windows);
        self.accesses.truncate(accesses);
        self.buffers.truncate(buffers);
        self.visits.drain(visits..).rev().for_each(|visit| self.latest[visit.node.index()] = visit.earlier);
        self.roots.truncate(roots);
        self.checks.truncate(checks);
        self.stores.clear();
        self.outputs.clear();
        self.stack.clear();
        (self.scalar_words, self.reduced, self.is_resident) = (mark.scalar_words, mark.reduced, mark.is_resident);
    }

    /// Whether the last root reads a node that the kernel had at `mark`.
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
        let fixed = fixed
            + self.checks.len().min(1)
            + 2 * self.accesses.iter().filter(|access| self.walks[access.walk].jump.is_some()).count();
        let fits = |patterns: usize| fixed + patterns * rank + self.accesses.len() + stores + buffers < self.max_words;
        let is_new = |&walk: &usize| self.walks[..walk].iter().all(|other| other.strides != self.walks[walk].strides);
        self.insts.len() <= MAX_INSTS
            && buffers.max(self.checks.len()) <= MAX_BUFFERS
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

    /// A box that holds the points which a walk's guard lets through.
    pub fn points_of(&self, walk: WalkId) -> Region {
        match self.walks[walk].guard {
            Guard::Inside(window) => self.windows[window].clone(),
            _ => Region(self.shape.iter().map(|&len| Span { start: 0, step: 1, len }).collect()),
        }
    }

    /// All that a walk reaches. A gather has its indexed axis last.
    pub fn layout_of(&self, walk: WalkId) -> Layout {
        let Walk { ref strides, offset, guard, jump } = self.walks[walk];
        let shape = self.points_of(walk).0.iter().map(|span| span.len).chain(jump.map(|jump| jump.len)).collect();
        let offset = (offset + self.lead(guard, strides)) as usize;
        Layout { shape, strides: strides.iter().copied().chain(jump.map(|jump| jump.stride)).collect(), offset }
    }

    pub fn intern(&mut self, walk: Walk) -> WalkId {
        self.walks.iter().position(|known| *known == walk).unwrap_or_else(|| {
            self.walks.push(walk);
            self.walks.len() - 1
        })
    }

    /// The walk that a layout of the kernel's shape is.
    fn walk_of(&mut self, layout: &Layout) -> WalkId {
        self.intern(Walk::plain(&layout.strides, layout.offset as isize))
    }

    pub fn emit(&mut self, expr: Expr, dtype: DType) -> Value {
        let is_late = matches!(expr, Expr::Reduce(..)) || expr.operands().iter().any(|&value| self.is_late[value]);
        self.is_late.push(is_late);
        self.insts.push(Inst { expr, dtype });
        self.insts.len() - 1
    }

    pub fn argument(&mut self, source: (NodeId, usize), scalar: Scalar) -> Value {
        let word = header::LEN + self.scalar_words;
        self.scalars.push(source);
        self.scalar_words += scalar.words().len();
        self.emit(Expr::Argument(word), scalar.dtype)
    }

    pub fn note_visit(&mut self, node: NodeId, walk: WalkId, value: Value, size: usize) {
        if self.latest.len() <= node.index() {
            self.latest.resize(node.index() + 1, None);
        }
        let earlier = self.latest[node.index()].replace(self.visits.len());
        self.visits.push(Visit { node, walk, value, earlier, size, stays: true });
    }
}
