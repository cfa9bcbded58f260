//! Searches what a node is computed from.

use rustc_hash::FxHashSet;

use super::id::{NodeId, Stamp, ViewId};
use super::node::{Kind, State};
use super::store::Graph;
use super::write::WORTH_SPARING;

/// A search for the routines that read a view gives up after so many views.
const NEAR: usize = 32;

/// The wanted ones among a node and all that it depends on. It does not look below those.
pub(crate) fn find_below(graph: &Graph, node: NodeId, is_wanted: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
    let (mut found, mut seen, mut stack) = (Vec::new(), FxHashSet::default(), vec![node]);
    while let Some(node) = stack.pop() {
        if is_wanted(node) {
            found.push(node);
        } else if let Some(recipe) = graph[node].recipe() {
            stack.extend(recipe.views().map(|view| graph[view].node).filter(|&node| seen.insert(node)));
        }
    }
    found
}

/// The failed nodes and the pending ones that may fail, among a node and all that it depends on.
pub(crate) fn risks(graph: &Graph, node: NodeId) -> Vec<NodeId> {
    find_below(graph, node, |node| match &graph[node].state {
        State::Pending(recipe) => recipe.kind.is_risk(),
        state => matches!(state, State::Failed(_)),
    })
}

/// The pending nodes through which some targets depend on a node, with those targets, from the oldest on.
pub(crate) fn dependents(graph: &Graph, node: NodeId, targets: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    let mut below = FxHashSet::default();
    let mut stack = Vec::from_iter(targets.filter(|&target| below.insert(target)));
    while let Some(next) = stack.pop() {
        let operands = graph.recipe(next).views().map(|view| graph[view].node);
        stack.extend(operands.filter(|&operand| graph[operand].recipe().is_some() && below.insert(operand)));
    }
    let (mut found, mut stack) = (Vec::new(), vec![node]);
    while let Some(next) = stack.pop() {
        let consumers = graph[next].views.iter().filter_map(|&view| graph[view].consumer);
        stack.extend(consumers.filter(|consumer| below.remove(consumer)).inspect(|&consumer| found.push(consumer)));
    }
    found.sort_unstable_by_key(|&node| graph[node].birth);
    found
}

/// Lists the pending routines that read a large view, at once or through a few other nodes. If they run before its buffer is
/// written, it need not be copied out.
pub(crate) fn list_routines_above(graph: &Graph, view: ViewId, routines: &mut Vec<Stamp>) {
    if graph[view].consumer.is_none() || graph[view].layout.distinct().len() < WORTH_SPARING {
        return;
    }
    let (mut views, mut next) = (vec![view], 0);
    while let Some(&view) = views.get(next) {
        match graph[view].consumer {
            Some(node) if matches!(graph.recipe(node).kind, Kind::Call(_)) => routines.push(graph.stamp(node)),
            Some(node) => views.extend(graph[node].views.iter().take(NEAR - views.len())),
            None => (),
        }
        next += 1;
    }
}
