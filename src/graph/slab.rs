//! A *slab* of a pending node is a range of one of its axes. It can be computed from parts of the nodes below, so that those need
//! never be stored whole.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::id::NodeId;
use super::node::{AxisSet, Detail, Kind, Operand};
use super::store::{Graph, Operation, Source};
use crate::layout::{Layout, Region, Shape, Span, compose};

/// A box of a node's points, and the boxes of the pending nodes that it needs only in part.
pub(crate) struct Slab {
    /// From the youngest to the oldest. No box has an axis of length 1.
    parts: Vec<(NodeId, Region)>,
}

/// The shape of a pending node with any axes that it folds, and those axes.
pub(crate) fn points(graph: &Graph, node: NodeId) -> (&Shape, AxisSet) {
    match graph.recipe(node).kind {
        Kind::Reduce(_, axes) => (&graph[graph.recipe(node).view(0).expect("an array is folded")].layout.shape, axes),
        _ => (&graph[node].shape, 0),
    }
}

/// Whether a node is pending, and a box of it is the same operation on boxes of its operands.
pub(crate) fn is_divisible(graph: &Graph, node: NodeId) -> bool {
    let kind = graph[node].recipe().map(|recipe| recipe.kind);
    matches!(kind, Some(Kind::Map(_) | Kind::Reduce(..) | Kind::Gather | Kind::Join { .. }))
}

/// The elements of a node that a box of its points gives.
fn kept(part: &Region, folded: AxisSet) -> Region {
    Region((0..).zip(&part.0).filter(|(axis, _)| folded >> axis & 1 == 0).map(|(_, &span)| span).collect())
}

/// What a box of a node's points reads of an operand. An axis that the box has whole may have another length there.
fn narrowed(operand: &Layout, part: &Region, points: &[usize]) -> Layout {
    let mut layout = operand.clone();
    for (axis, span) in part.0.iter().enumerate() {
        if span.len < points[axis] && layout.shape[axis] > 1 {
            layout.offset = layout.offset.wrapping_add_signed(span.start as isize * layout.strides[axis]);
            layout.shape[axis] = span.len;
        }
    }
    layout
}

/// The points that give some elements of a divisible node, and more where they must.
fn points_for(graph: &Graph, node: NodeId, elements: &Region) -> Region {
    let ((shape, folded), mut spans) = (points(graph, node), elements.0.iter());
    let joined = if let Kind::Join { axis, .. } = graph.recipe(node).kind { Some(usize::from(axis)) } else { None };
    let span = |(axis, &len): (usize, &usize)| match (folded >> axis & 1 == 0)
        .then(|| spans.next())
        .flatten()
        .filter(|_| joined != Some(axis))
    {
        Some(span) => Span { start: span.start.min(len - 2), step: 1, len: span.len.max(2) },
        None => Span { start: 0, step: 1, len },
    };
    Region(shape.iter().enumerate().map(span).collect())
}

impl Slab {
    /// `part` is a box of a divisible node's points. It has all of a joined axis, and two or more of any other.
    pub fn new(graph: &Graph, node: NodeId, part: Region) -> Self {
        // By birth, the least box of each node that holds all that is read of it.
        let mut wanted = BTreeMap::<u64, (NodeId, Region)>::new();
        let (mut parts, mut next) = (Vec::new(), Some((node, part)));
        while let Some((node, part)) = next {
            let views = graph.recipe(node).views().map(|view| &graph[view]);
            for view in views.filter(|view| is_divisible(graph, view.node)) {
                let read = narrowed(&view.layout, &part, points(graph, node).0);
                let read = Region::covering(&read, &graph[view.node].shape);
                let (_, all) = wanted.entry(graph[view.node].birth).or_insert_with(|| (view.node, read.clone()));
                *all = all.hull(&read);
            }
            parts.push((node, part));
            next = std::iter::from_fn(|| wanted.pop_last())
                .map(|(_, (node, elements))| (node, points_for(graph, node, &elements)))
                .find(|(node, part)| part.shape() != *points(graph, *node).0);
        }
        Self { parts }
    }

    /// The size of what it needs of a node below.
    pub fn bytes_of(&self, graph: &Graph, node: NodeId) -> usize {
        let part = self.parts.iter().find(|part| part.0 == node);
        part.map_or(graph[node].len, |(_, part)| kept(part, points(graph, node).1).len()) * graph[node].dtype.size()
    }

    /// Adds a pending node for each box. Gives that of the slab itself, which the caller must give a view.
    pub fn add(&self, graph: &mut Graph) -> NodeId {
        // For each node its part, and where all its elements would lie if that went on.
        let mut added = FxHashMap::<NodeId, (NodeId, Layout)>::default();
        for (node, part) in self.parts.iter().rev() {
            let (recipe, (shape, folded)) = (graph.recipe(*node), points(graph, *node));
            let source = |operand: &Operand| match *operand {
                Operand::Scalar(scalar) => Source::Scalar(scalar),
                Operand::View(view) => {
                    let read = narrowed(&graph[view].layout, part, shape);
                    let Some((own, all)) = added.get(&graph[view].node) else {
                        return Source::View(graph[view].node, read);
                    };
                    let (strides, offset) = compose(&read.shape, &read.strides, read.offset as isize, all)
                        .expect("a box is narrow only along axes that no view wraps around");
                    Source::View(*own, Layout { shape: read.shape, strides, offset: offset as usize })
                }
            };
            let mut sources = Vec::from_iter(recipe.operands.iter().map(source)).into_iter();
            let detail = match &recipe.detail {
                Detail::Positions(positions) => Detail::Positions(Box::new(narrowed(positions, part, shape))),
                _ => Detail::None,
            };
            let elements = kept(part, folded);
            let operation = Operation { kind: recipe.kind, detail, shape: elements.shape(), dtype: graph[*node].dtype };
            let strides = Layout::dense(&operation.shape).strides;
            let all = Layout { shape: graph[*node].shape.clone(), offset: -elements.lead(&strides) as usize, strides };
            let own =
                graph.add_pending((&graph.stream_of(*node).clone(), recipe.caller), operation, |_, _| sources.next());
            added.insert(*node, (own, all));
        }
        added[&self.parts[0].0].0
    }
}
