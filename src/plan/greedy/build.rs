//! Makes the kernel of a node and all that is pending below it, straight from the graph.

use super::rules::{Greedy, Placing};
use crate::backend::{Backend, Specs};
use crate::dtype::DType;
use crate::graph::{Graph, Kind, NodeId, Operand, Recipe, points};
use crate::ir::{Buffer, Expr, Guard, Inst, Kernel, Op, Store, Value, header};
use crate::layout::{Layout, Span};
use crate::plan::lower::{Reach, Space};
use crate::plan::lowered::Lowered;
use crate::plan::merging::Merging;
use crate::plan::tune::NARROW_LIMIT;

/// The latest kernel. Its memory serves the next.
#[derive(Default)]
pub(crate) struct GreedyKernel {
    pub lowered: Lowered,
    /// The node of each buffer. That of new memory is the root.
    pub buffers: Vec<NodeId>,
    /// The nodes that check indices, in the order of their fault records.
    pub checks: Vec<NodeId>,
    space: Space,
    /// The number of its elements.
    largest_buffer: usize,
}

/// How a kind of step was last lowered. In a loop over rows, the next differs only in its offsets and scalars.
#[derive(Default)]
pub(crate) struct Precedent {
    space: Space,
    words: Vec<u64>,
}

/// Where a node is computed.
#[derive(Clone, Copy)]
struct Site {
    guard: Guard,
    /// Whether its axes are only those that the kernel's reductions keep.
    is_per_output: bool,
}

impl GreedyKernel {
    /// Builds the kernel of a weighed node. It must then [follow](Self::follow) a precedent, or be [lowered](Self::lower).
    pub fn build(&mut self, graph: &Graph, greedy: &Greedy, root: NodeId, placing: Placing) {
        let Lowered { kernel, words } = &mut self.lowered;
        kernel.insts.clear();
        kernel.stores.clear();
        kernel.buffers.clear();
        words.clear();
        words.resize(header::LEN, 0);
        self.buffers.clear();
        self.largest_buffer = 0;
        self.checks.clear();

        let recipe = graph.recipe(root);
        let dense;
        let (owner, layout) = match placing {
            Placing::InPlace => (graph[recipe.view(0).expect("an array is written")].node, &greedy.target),
            Placing::New => {
                dense = Layout::dense(&graph[root].shape);
                (root, &dense)
            }
        };
        let (shape, reduced) =
            greedy.reduction(graph, root).map_or((&layout.shape, 0), |reduction| points(graph, reduction));
        self.space.reset(shape, reduced);
        let site = Site { guard: Guard::Always, is_per_output: reduced != 0 };
        let value = match placing {
            Placing::InPlace => self.operand(graph, recipe.operands[1], site),
            Placing::New => self.compute(graph, root, site),
        };
        let buffer = self.buffer(graph, owner);
        let access = self.access(Some(buffer), layout, site);
        let kernel = &mut self.lowered.kernel;
        (kernel.buffers[buffer].written, kernel.checks) = (true, self.checks.len());
        kernel.stores.push(Store { access, value, index: None });
    }

    /// Tells whether it can be a step.
    pub fn lower(&mut self, specs: &Specs, merging: &Merging) -> bool {
        let is_host = specs.backend == Backend::Cpu;
        self.lowered.describe(&self.space, is_host);
        is_host || merging.generalise(&mut self.lowered)
    }

    pub fn set_precedent(&mut self, precedent: &mut Precedent) {
        std::mem::swap(&mut self.space, &mut precedent.space);
        precedent.words.clone_from(&self.lowered.words);
    }

    /// Completes its words as those of some kind, if lowering would give that. Its other fields stay incomplete.
    pub fn follow(&mut self, kind: &Kernel, precedent: &Precedent) -> bool {
        let Lowered { kernel, words } = &mut self.lowered;
        // Far offsets may need more bits than a step has.
        if precedent.words.is_empty()
            || self.largest_buffer >= NARROW_LIMIT / 4
            || !self.space.differs_only_in_offsets(&precedent.space)
            || (&kernel.insts, &kernel.stores, &kernel.buffers) != (&kind.insts, &kind.stores, &kind.buffers)
        {
            return false;
        }
        words[..header::LEN].copy_from_slice(&precedent.words[..header::LEN]);
        words.extend_from_slice(&precedent.words[words.len()..]);
        kind.accesses
            .iter()
            .zip(&self.space.reaches)
            .for_each(|(access, reach)| words[access.offset] = reach.offset as u64);
        true
    }

    #[inline(always)]
    fn emit(&mut self, expr: Expr, dtype: DType) -> Value {
        self.lowered.kernel.insts.push(Inst { expr, dtype });
        self.lowered.kernel.insts.len() - 1
    }

    #[inline(always)]
    fn buffer(&mut self, graph: &Graph, node: NodeId) -> usize {
        self.buffers.iter().position(|&known| known == node).unwrap_or_else(|| {
            self.lowered.kernel.buffers.push(Buffer { dtype: graph[node].dtype, written: false });
            self.buffers.push(node);
            self.largest_buffer = self.largest_buffer.max(graph[node].len);
            self.buffers.len() - 1
        })
    }

    /// The layout has the site's axes, and may have more after those.
    #[inline(always)]
    fn access(&mut self, buffer: Option<usize>, layout: &Layout, Site { guard, is_per_output }: Site) -> usize {
        let Space { shape, reduced, strides, .. } = &mut self.space;
        let (absent, own, mut next) = (if is_per_output { *reduced } else { 0 }, &layout.strides[..], 0);
        for axis in 0..shape.len() {
            let is_absent = absent >> axis & 1 != 0;
            strides.push(if is_absent { 0 } else { own[next] });
            next += usize::from(!is_absent);
        }
        let offset = layout.offset as isize - self.space.lead(guard, &layout.strides);
        self.space.reaches.push(Reach { buffer, guard, offset, jump: None });
        self.space.reaches.len() - 1
    }

    #[inline(always)]
    fn operand(&mut self, graph: &Graph, operand: Operand, site: Site) -> Value {
        match operand {
            Operand::Scalar(scalar) => {
                let first = self.lowered.words.len();
                scalar.words().iter().for_each(|&word| self.lowered.words.push(word));
                self.emit(Expr::Argument(first), scalar.dtype)
            }
            Operand::View(view) if graph[graph[view].node].recipe().is_some() => {
                self.compute(graph, graph[view].node, site)
            }
            Operand::View(view) => {
                let buffer = self.buffer(graph, graph[view].node);
                let access = self.access(Some(buffer), &graph[view].layout, site);
                self.emit(Expr::Load(access), graph[graph[view].node].dtype)
            }
        }
    }

    fn offsets(&mut self, layout: &Layout, site: Site) -> Value {
        let access = self.access(None, layout, site);
        self.emit(Expr::Offset(access), DType::I64)
    }

    fn compute(&mut self, graph: &Graph, node: NodeId, site: Site) -> Value {
        let (recipe, dtype) = (graph.recipe(node), graph[node].dtype);
        let operands = &recipe.operands[..];
        match recipe.kind {
            Kind::Map(op) => {
                let mut values = [0; 3];
                for (value, &operand) in values.iter_mut().zip(operands) {
                    *value = self.operand(graph, operand, site);
                }
                let is_copy = op == Op::Cast && self.lowered.kernel.insts[values[0]].dtype == dtype;
                if is_copy { values[0] } else { self.emit(Expr::Apply(op, values), dtype) }
            }
            Kind::Indices => self.offsets(&Layout::dense(&graph[node].shape), site),
            Kind::Reduce(reducer, _) => {
                let site = Site { is_per_output: false, ..site };
                let value = self.operand(graph, operands[0], site);
                let position = if reducer.locates() { self.offsets(recipe.positions(), site) } else { 0 };
                self.emit(Expr::Reduce(reducer, [value, position]), dtype)
            }
            Kind::Update { .. } => {
                let window = self.window(recipe.region().0.iter().copied());
                let new = self.operand(graph, operands[1], Site { guard: Guard::Inside(window), ..site });
                let old = self.operand(graph, operands[0], Site { guard: Guard::Outside(window), ..site });
                self.choose(window, [new, old], dtype)
            }
            Kind::Join { axis, .. } => self.join(graph, recipe, axis.into(), (site, dtype)),
            Kind::Check => {
                let values = [0, 1].map(|number| self.operand(graph, operands[number], site));
                self.checks.push(node);
                self.emit(Expr::Check(self.checks.len() - 1, values), dtype)
            }
            Kind::Gather => {
                let index = self.operand(graph, operands[0], site);
                let source = &graph[recipe.view(1).expect("a gather has a source")];
                let buffer = self.buffer(graph, source.node);
                let (mut layout, (len, stride)) =
                    (source.layout.clone(), source.layout.axes().next_back().expect("it has the indexed axis"));
                // Unlike other operands, a gather's source has not been broadcast.
                layout
                    .strides
                    .iter_mut()
                    .zip(&source.layout.shape)
                    .for_each(|(own, &len)| *own *= isize::from(len > 1));
                let access = self.access(Some(buffer), &layout, site);
                self.space.reaches[access].jump = Some([stride as u64, len as u64]);
                self.emit(Expr::Gather(access, [index]), dtype)
            }
            Kind::Call(_) => unreachable!("a routine is no kernel"),
        }
    }

    fn window(&mut self, spans: impl Iterator<Item = Span>) -> usize {
        self.space.windows.extend(spans);
        self.space.windows.len() / self.space.shape.len() - 1
    }

    /// The first value inside a window, and the second outside.
    fn choose(&mut self, window: usize, [inside, outside]: [Value; 2], dtype: DType) -> Value {
        let is_inside = self.emit(Expr::Inside(window), DType::Bool);
        self.emit(Expr::Apply(Op::Select, [is_inside, inside, outside]), dtype)
    }

    fn join(&mut self, graph: &Graph, recipe: &Recipe, axis: usize, (site, dtype): (Site, DType)) -> Value {
        let (mut start, mut joined) = (0, None);
        for view in recipe.views() {
            let shape = &graph[view].layout.shape;
            let span = |(own, &len)| Span { start: if own == axis { start } else { 0 }, step: 1, len };
            let window = self.window(shape.iter().enumerate().map(span));
            let piece = self.operand(graph, Operand::View(view), Site { guard: Guard::Inside(window), ..site });
            joined = Some(joined.map_or(piece, |others| self.choose(window, [piece, others], dtype)));
            start += shape[axis];
        }
        joined.expect("a join has pieces")
    }
}
