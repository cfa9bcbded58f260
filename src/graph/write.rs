//! The write rule. A write to most of an array is *wide*: an elementwise choice between old and new values. Any other is
//! *narrow*: it runs over its region alone, in place, once nothing else can see the old values there.

use super::id::{NodeId, ViewId};
use super::node::{Kind, Node};
use super::store::Graph;
use crate::layout::Region;

pub(crate) fn is_wide(region: &Region, node: &Node) -> bool {
    region.0.iter().all(|span| span.step == 1) && region.len() >= node.len() - node.len() / 4
}

/// The array that a pending node writes into, if it is a narrow write.
pub(crate) fn base_of_narrow_update(graph: &Graph, id: NodeId) -> Option<ViewId> {
    let recipe = graph.recipe(id);
    matches!(&recipe.kind, Kind::Update(region) if !is_wide(region, &graph[id])).then(|| recipe.view(0))?
}

/// Whether a view of a write's base may hold an element that it writes. Those lie between the two offsets.
pub(crate) fn may_be_overwritten(graph: &Graph, view: ViewId, update: NodeId, (first, last): (usize, usize)) -> bool {
    let (layout, Kind::Update(region)) = (&graph[view].layout, &graph.recipe(update).kind) else { return false };
    layout.bounds().is_some_and(|(least, greatest)| least <= last && first <= greatest)
        && Region::covering(layout, &graph[update].shape).may_meet(region)
}
