//! Searches what a node is computed from.

use rustc_hash::FxHashSet;

use super::id::NodeId;
use super::node::State;
use super::store::Graph;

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
