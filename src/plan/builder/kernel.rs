//! One kernel under construction: its points, its instructions, and the nodes that they stand for.
//!
//! A *walk* says which element of a node each point of the kernel needs. A node that is reached along two walks is
//! *visited*, and so computed or loaded, twice.

use rustc_hash::FxHashMap;

use crate::backend::Backend;
use crate::dtype::{DType, Scalar};
use crate::graph::AxisSet;
use crate::ir::{AxisWords, Expr, Guard, Inst, MAX_COMPILE_COST, Value, header};
use crate::layout::{AxisOrder, Layout, Region};
use crate::plan::merging::Merging;
use crate::plan::outline::{Slot, ViewSlot};
use crate::plan::program::{Access, Buffer};
use crate::plan::terms::Term;
use crate::plan::tune::{fits_partials, most_resident_points};
use crate::plan::work::{Holder, Work};

const MAX_INSTS: usize = 768;
const MAX_BUFFERS: usize = 48;
const MAX_PARAMETER_BYTES: usize = 4000;
/// A kernel is tiny with at most one in so many of the points that a step may have.
const TINY_SHARE: usize = 32;
/// All stores of a kernel have one of so many patterns of strides.
const STORE_PATTERNS: usize = 2;

/// Why a node cannot be computed in this kernel.
pub(crate) enum Obstacle {
    /// This node must be stored first.
    Needs(Slot),
    /// This node had better be stored first.
    Wants(Slot),
    /// Its shape is not the kernel's, or the kernel is full.
    Unfit,
    /// It depends on this node, which has failed.
    Inherited(Slot),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Walk {
    /// The elements that the points need, of those points that lie in the window of an `Inside` guard.
    pub layout: Term<Layout>,
    pub guard: Guard,
    /// Below a gather, and for an indexed write, the layout has one more axis, its last, along which each point goes on by this index.
    pub index: Option<Value>,
}

impl Walk {
    pub fn plain(layout: Term<Layout>) -> Self {
        Self { layout, guard: Guard::Always, index: None }
    }
}

/// A node, computed or loaded along a walk.
#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub(super) node: Slot,
    pub(super) walk: Walk,
    pub(super) value: Value,
    /// The node's visit before this one.
    pub(super) earlier: Option<usize>,
    /// The number of instructions that it added.
    pub(super) size: usize,
    /// Of the first visit: whether the node is still needed, in its present state, after the kernel.
    pub(super) stays: bool,
}

/// A state that a builder can go back to: the lengths of its lists, and the rest.
pub(crate) struct Mark {
    lens: [usize; 7],
    visits: usize,
    scalar_words: usize,
    classified: usize,
    reduced: AxisSet,
    is_resident: bool,
}

pub(crate) struct KernelBuilder<'a> {
    pub(super) work: &'a Work<'a>,
    /// The walk through a node of the kernel's own shape, which has no axis of length 1.
    pub(super) dense: Walk,
    /// The axes that reductions fold.
    pub(super) reduced: AxisSet,
    /// Whether some point is needed again after a reduction over it, so that the points must stay in registers.
    pub(super) is_resident: bool,
    pub(super) insts: Vec<Inst>,
    /// The node and the operand of each scalar argument, and the number of their words, which follow the header.
    pub(super) scalars: Vec<(Slot, usize)>,
    pub(super) scalar_words: usize,
    pub(super) windows: Vec<Term<Region>>,
    pub(super) accesses: Vec<Access>,
    pub(super) buffers: Vec<Buffer>,
    /// Operands come before their consumers.
    pub(super) visits: Vec<Visit>,
    pub roots: Vec<Slot>,
    /// The node of each check.
    pub(super) checks: Vec<Slot>,
    /// For each instruction, whether it needs the result of a reduction.
    pub(super) is_late: Vec<bool>,
    /// For each instruction, what compiling all up to it costs.
    compile_costs: Vec<usize>,
    /// The earliest visit whose node the latest root has reached too. Roots that share no node gain nothing from one kernel.
    pub(super) oldest_shared: usize,
    rank: usize,
    /// Each node's last visit.
    latest: FxHashMap<Slot, usize>,
    /// One layout for each pattern of strides among so many of the first accesses.
    patterns: Vec<Term<Layout>>,
    classified: usize,
}

/// The axes of a shape that are not among `reduced`.
pub(super) fn kept_axes(shape: &[usize], reduced: AxisSet) -> AxisOrder {
    (0..shape.len()).filter(|axis| reduced >> axis & 1 == 0).collect()
}

impl<'a> KernelBuilder<'a> {
    /// One without instructions, whose points are those of a dense layout.
    pub(super) fn new(work: &'a Work<'a>, dense: Term<Layout>) -> Self {
        Self {
            work,
            dense: Walk::plain(dense),
            reduced: 0,
            is_resident: false,
            insts: Vec::new(),
            scalars: Vec::new(),
            scalar_words: 0,
            windows: Vec::new(),
            accesses: Vec::new(),
            buffers: Vec::new(),
            visits: Vec::new(),
            roots: Vec::new(),
            checks: Vec::new(),
            is_late: Vec::new(),
            compile_costs: Vec::new(),
            oldest_shared: usize::MAX,
            rank: work.terms.ask("how many axes has a kernel", dense, |dense| dense.rank()),
            latest: FxHashMap::default(),
            patterns: Vec::new(),
            classified: 0,
        }
    }

    pub fn mark(&self) -> Mark {
        let Self { insts, scalars, windows, accesses, buffers, roots, checks, .. } = self;
        let Self { scalar_words, classified, reduced, is_resident, .. } = *self;
        let lens =
            [insts.len(), scalars.len(), windows.len(), accesses.len(), buffers.len(), roots.len(), checks.len()];
        Mark { lens, visits: self.visits.len(), scalar_words, classified, reduced, is_resident }
    }

    pub fn rewind(&mut self, mark: &Mark) {
        let [insts, scalars, windows, accesses, buffers, roots, checks] = mark.lens;
        self.insts.truncate(insts);
        self.is_late.truncate(insts);
        self.compile_costs.truncate(insts);
        self.scalars.truncate(scalars);
        self.windows.truncate(windows);
        self.accesses.truncate(accesses);
        self.buffers.truncate(buffers);
        self.roots.truncate(roots);
        self.checks.truncate(checks);
        for visit in self.visits.drain(mark.visits..).rev() {
            match visit.earlier {
                Some(earlier) => self.latest.insert(visit.node, earlier),
                None => self.latest.remove(&visit.node),
            };
        }
        if self.classified != mark.classified {
            (self.patterns, self.classified) = (Vec::new(), 0);
        }
        (self.scalar_words, self.reduced, self.is_resident) = (mark.scalar_words, mark.reduced, mark.is_resident);
    }

    /// Whether the last root reads a node that the kernel had at `mark`.
    pub fn shares_with(&self, mark: &Mark) -> bool {
        self.oldest_shared < mark.visits
    }

    /// Whether its reductions fit a work-item's registers.
    pub fn can_fold(&self) -> bool {
        let holds_points = || {
            let (reduced, is_rows) = (self.reduced, self.reduced >> (self.rank - 1) & 1 != 0);
            let most = most_resident_points(&self.insts, is_rows, self.work.specs);
            // Such a kernel cannot be a step of a merged launch. If it is tiny, several steps cost less than its own launch.
            let least = Merging::on_device(self.work.specs).map_or(0, |merging| merging.points / TINY_SHARE);
            self.work.terms.holds("do a reduction's points fit in registers", self.dense.layout, move |dense| {
                dense.len() > least && dense.len() / dense.permuted(&kept_axes(&dense.shape, reduced)).len() <= most
            })
        };
        fits_partials(&self.insts) && (!self.is_resident || holds_points())
    }

    /// The walk through a node that has one element for each output of the reductions.
    pub(super) fn output_walk(&self) -> Walk {
        let reduced = self.reduced;
        let layout = move |dense: &Layout| Layout::dense_in(&dense.shape, &kept_axes(&dense.shape, reduced));
        Walk::plain(self.work.terms.derive(self.dense.layout, layout))
    }

    /// Whether a node has as many elements as the kernel has points.
    pub(super) fn is_full_size(&self, node: Slot) -> bool {
        let inputs = (self.work[node].len, self.dense.layout);
        self.work.terms.holds("has a value an element for each point", inputs, |(&len, dense)| len == dense.len())
    }

    /// A node's visits, from the last to the first.
    pub(super) fn visits_of(&self, node: Slot) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(self.latest.get(&node).copied(), |&visit| self.visits[visit].earlier)
    }

    pub(super) fn first_visit(&self, node: Slot) -> Option<&Visit> {
        self.visits_of(node).last().map(|visit| &self.visits[visit])
    }

    /// A node's visit along the same walk.
    pub(super) fn visit_along(&self, node: Slot, walk: Walk) -> Option<Visit> {
        let visits = self.visits_of(node).map(|visit| self.visits[visit]);
        let alike: Vec<Visit> =
            visits.filter(|own| (own.walk.guard, own.walk.index) == (walk.guard, walk.index)).collect();
        let layouts = alike.iter().map(|visit| visit.walk.layout).collect();
        self.work.terms.position("which views of an array are the same", walk.layout, layouts).map(|place| alike[place])
    }

    /// All that the kernel reads of a node, for each visit.
    pub fn layouts_of(&self, node: Slot) -> Vec<Term<Layout>> {
        self.visits_of(node).map(|visit| self.visits[visit].walk.layout).collect()
    }

    /// Whether a view is still there after the kernel. It must have been decided whether its consumer stays.
    pub fn outlives(&self, view: ViewSlot) -> bool {
        let Holder::Consumer(consumer) = self.work[view].holder else { return true };
        self.first_visit(consumer).is_none_or(|visit| visit.stays)
    }

    /// Whether the kernel, with so many stores, stays within its limits.
    pub(super) fn has_room(&mut self, stores: usize) -> bool {
        let (rank, buffers) = (self.rank + 1, self.buffers.len() + stores);
        let fixed = header::LEN + self.scalar_words + rank * (AxisWords::LEN + 2 * self.windows.len());
        let gathers = self.accesses.iter().filter(|access| access.is_gather).count()
            + usize::from(self.work[self.roots[0]].is_indexed_write());
        let fixed = fixed + self.checks.len().min(1) + 2 * gathers + self.accesses.len() + stores + buffers;
        let most = self.work.specs.parameter_bytes.min(MAX_PARAMETER_BYTES) / size_of::<u64>();
        let fits = |patterns: usize| fixed + (patterns + STORE_PATTERNS) * rank < most;
        self.insts.len() <= MAX_INSTS
            && (self.work.specs.backend == Backend::Cpu || self.compile_costs.last() <= Some(&MAX_COMPILE_COST))
            && buffers.max(self.checks.len()) <= MAX_BUFFERS
            && (fits(self.accesses.len()) || fits(self.count_patterns()))
    }

    /// The number of the accesses' distinct strides, each of which takes words of the arguments.
    fn count_patterns(&mut self) -> usize {
        let rank = self.rank;
        for access in &self.accesses[self.classified..] {
            let inputs = (access.layout, self.patterns.clone());
            if self.work.terms.holds("has a view strides of its own", inputs, move |(own, mut others)| {
                others.all(|other| other.strides[..rank] != own.strides[..rank])
            }) {
                self.patterns.push(access.layout);
            }
        }
        self.classified = self.accesses.len();
        self.patterns.len()
    }

    pub(super) fn buffer_of(&mut self, node: Slot, dtype: DType) -> usize {
        self.buffers.iter().position(|buffer| buffer.node == node).unwrap_or_else(|| {
            self.buffers.push(Buffer { node, dtype, written: false });
            self.buffers.len() - 1
        })
    }

    pub(super) fn access(&mut self, buffer: Option<usize>, Walk { layout, guard, index }: Walk) -> usize {
        self.accesses.push(Access { buffer, layout, guard, is_gather: index.is_some() });
        self.accesses.len() - 1
    }

    pub(super) fn window(&mut self, region: Term<Region>) -> usize {
        self.work.terms.position("which windows are the same", region, self.windows.clone()).unwrap_or_else(|| {
            self.windows.push(region);
            self.windows.len() - 1
        })
    }

    /// A box that holds the points which a guard lets through.
    pub(super) fn points_of(&self, guard: Guard) -> Term<Region> {
        match guard {
            Guard::Inside(window) => self.windows[window],
            _ => self.work.terms.derive(self.dense.layout, |dense| Region::whole(&dense.shape)),
        }
    }

    pub(super) fn emit(&mut self, expr: Expr, dtype: DType) -> Value {
        let is_late = matches!(expr, Expr::Reduce(..)) || expr.operands().iter().any(|&value| self.is_late[value]);
        self.is_late.push(is_late);
        let inst = Inst { expr, dtype };
        self.compile_costs.push(self.compile_costs.last().unwrap_or(&0) + inst.compile_cost(&self.insts));
        self.insts.push(inst);
        self.insts.len() - 1
    }

    pub(super) fn argument(&mut self, source: (Slot, usize), dtype: DType) -> Value {
        let word = header::LEN + self.scalar_words;
        self.scalars.push(source);
        self.scalar_words += Scalar::integer(dtype, 0).words().len();
        self.emit(Expr::Argument(word), dtype)
    }

    pub(super) fn note_visit(&mut self, node: Slot, walk: Walk, value: Value, size: usize) {
        let earlier = self.latest.insert(node, self.visits.len());
        self.visits.push(Visit { node, walk, value, earlier, size, stays: true });
    }
}
