//! The last remedy for a node that does not fit in memory: computes a smaller one that needs it, a slab at a time.

use super::Scheduler;
use crate::dtype::Scalar;
use crate::graph::{Detail, Graph, Kind, NodeId, Operation, Slab, Source, is_divisible, points};
use crate::ir::Op;
use crate::layout::{Layout, Region, Shape, Span};
use crate::plan::Cause;

/// A slab is meant to need so small a share of the free memory for the node that does not fit. Others may be as large.
const SHARE: usize = 4;

/// How a node's points are divided: into slabs with so many `rows` of an axis. The last takes the rest, if that is one row.
#[derive(Clone, Copy)]
struct Division {
    node: NodeId,
    axis: usize,
    rows: usize,
}

impl Division {
    /// A node without axes is one slab.
    fn len(self, graph: &Graph) -> usize {
        points(graph, self.node).0.get(self.axis).copied().unwrap_or(1)
    }

    fn count(self, graph: &Graph) -> usize {
        (self.len(graph) - 1).div_ceil(self.rows).max(1)
    }

    fn is_folded(self, graph: &Graph) -> bool {
        points(graph, self.node).1 >> self.axis & 1 != 0
    }

    fn span(self, graph: &Graph, number: usize) -> Span {
        let start = number * self.rows;
        Span { start, step: 1, len: if number + 1 == self.count(graph) { self.len(graph) - start } else { self.rows } }
    }

    fn slab(self, graph: &Graph, number: usize) -> Slab {
        Slab::new(graph, self.node, along(points(graph, self.node).0, self.axis, self.span(graph, number)))
    }

    fn halved(self) -> Option<Self> {
        (self.rows > 2).then_some(Self { rows: self.rows.div_ceil(2), ..self })
    }

    /// The widest slabs of a node that need no more than `bytes` of `large`. Failing that, those that need the least.
    fn choose(graph: &Graph, node: NodeId, large: NodeId, bytes: usize) -> Option<Self> {
        let (shape, folded) = points(graph, node);
        let can_divide = |&axis: &usize| match graph.recipe(node).kind {
            Kind::Reduce(reducer, _) => !reducer.locates() || folded >> axis & 1 == 0,
            Kind::Join { axis: joined, .. } => axis != usize::from(joined),
            _ => true,
        };
        let widest = |axis: usize| Some(Self { node, axis, rows: shape.get(axis).copied().unwrap_or(1) });
        let all = (0..shape.len().max(1)).filter(can_divide);
        all.flat_map(|axis| std::iter::successors(widest(axis), |own| own.halved()))
            .map(|own| (own, own.slab(graph, 0).bytes_of(graph, large)))
            .filter(|&(_, needed)| needed < graph[large].bytes())
            .min_by_key(|&(own, needed)| (needed.max(bytes), own.is_folded(graph), own.count(graph)))
            .map(|(own, _)| own)
    }
}

/// All of a shape, but for a span of one axis.
fn along(shape: &[usize], axis: usize, span: Span) -> Region {
    let mut region = Region::whole(shape);
    region.0.iter_mut().skip(axis).take(1).for_each(|own| *own = span);
    region
}

impl Scheduler {
    /// Makes one of a large node's `dependents` do without it, and tells whether it could. They are listed from the oldest on.
    pub(super) fn compute_in_slabs(&mut self, large: NodeId, dependents: &[NodeId]) -> bool {
        let (graph, bytes) = (&self.graph, self.graph[large].bytes());
        let room = graph.stream_of(large).runtime().largest_buffer(0);
        let division = [room / SHARE, room].into_iter().find_map(|most| {
            let fits = |&&node: &&NodeId| graph[node].bytes() <= most.min(bytes - 1);
            let &node = dependents.iter().find(fits).filter(|&&node| is_divisible(graph, node))?;
            Division::choose(graph, node, large, room / SHARE)
        });
        std::iter::successors(division, |own| own.halved()).any(|division| self.try_slabs(division))
    }

    /// Writes the slabs to a new array, and has the node read that. Those of a folded axis are stacked, and folded once more.
    fn try_slabs(&mut self, division: Division) -> bool {
        let (node, count, graph) = (division.node, division.count(&self.graph), &mut self.graph);
        let (recipe, dtype, mut shape) = (graph.recipe(node), graph[node].dtype, graph[node].shape.clone());
        let (origin, mut kind) = ((&graph.stream_of(node).clone(), recipe.caller), Kind::Map(Op::Cast));
        let is_stacked = count > 1 && division.is_folded(graph);
        if let (Kind::Reduce(reducer, _), true) = (recipe.kind, is_stacked) {
            (kind, shape) =
                (Kind::Reduce(reducer, 1), [count].into_iter().chain(shape.iter().copied()).collect::<Shape>());
        }
        let kept_before = (0..division.axis).filter(|axis| points(graph, node).1 >> axis & 1 == 0).count();
        let (whole, zeros) = (Layout::dense(&shape), Operation::plain(Kind::Map(Op::Cast), shape.clone(), dtype));
        let zeros =
            graph.add_pending(origin, zeros, |_, k| (k == 0).then(|| Source::Scalar(Scalar::integer(dtype, 0))));
        let mut result = graph.add_view(zeros, whole.clone(), None);
        for number in 0..count {
            let graph = &mut self.graph;
            let mut written = division.slab(graph, number).add(graph);
            if count > 1 {
                let region = match is_stacked {
                    true => along(&shape, 0, Span { start: number, step: 1, len: 1 }),
                    false => along(&shape, kept_before, division.span(graph, number)),
                };
                let (kind, detail) = (Kind::Update { is_wide: false }, Detail::Region(Box::new(region)));
                let operands = [(graph[result].node, whole.clone()), (written, Layout::dense(&graph[written].shape))];
                let mut sources = operands.into_iter().map(|(node, layout)| Source::View(node, layout));
                let update = Operation { kind, detail, shape: shape.clone(), dtype };
                written = graph.add_pending(origin, update, |_, _| sources.next());
            }
            let earlier = std::mem::replace(&mut result, graph.add_view(written, whole.clone(), None));
            graph.remove_view(earlier);
            self.evaluate(Cause::Precaution, |graph, targets| targets.push(graph.stamp(written)));
            if self.graph[self.graph[result].node].allocation().is_none() {
                break;
            }
        }
        // A failure is passed on like a value. What has found no memory is still pending.
        let outcome = self.graph[result].node;
        let is_settled = self.graph[outcome].recipe().is_none();
        if is_settled {
            self.graph.redefine(node, kind, outcome, whole);
        }
        self.graph.remove_view(result);
        is_settled
    }
}
