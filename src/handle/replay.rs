//! Keeps the nodes of a loop's body, so that they can be recorded again in other loops. A gradient needs that, since it must take
//! the steps once more, and the body's closure is gone by then.

use std::panic::Location;

use rustc_hash::{FxHashMap, FxHashSet};

use super::array::Handle;
use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::graph::{Detail, Graph, Kind, NodeId, Operand, Operation, Source, TraceId, ViewId};
use crate::layout::{Layout, Shape, c_order};

/// A node, without the graph.
#[derive(Clone, Copy)]
enum Name {
    Index,
    State(usize),
    Constant(usize),
    Node(usize),
}

enum Argument {
    View(Name, Layout),
    Scalar(Scalar),
}

struct Node {
    kind: Kind,
    detail: Detail,
    shape: Shape,
    dtype: DType,
    place: &'static Location<'static>,
    operands: Vec<Argument>,
}

/// Some arrays as functions of a body's index, state and constants.
pub(super) struct Replay {
    nodes: Vec<Node>,
    outputs: Vec<(Name, Layout)>,
    constants: usize,
}

/// The nodes of a trace that stand for what it gets.
pub(super) struct Inputs {
    pub trace: TraceId,
    pub index: Handle,
    pub state: Vec<Handle>,
}

impl Replay {
    /// For some outputs of an open trace. Also gives the constants: all of each node outside that they read.
    pub fn of(stream: &StreamState, inputs: &Inputs, outputs: &[Handle]) -> (Self, Vec<Handle>) {
        stream.engine().with_state(|state| {
            let graph = &state.scheduler.graph;
            let given = inputs.state.iter().enumerate().map(|(number, array)| (array, Name::State(number)));
            let given = given.chain([(&inputs.index, Name::Index)]);
            let mut names = FxHashMap::from_iter(given.map(|(array, name)| (graph[array.id()].node, name)));
            let mut found = Vec::from_iter(outputs.iter().map(|output| graph[output.id()].node));
            let (mut seen, mut inside, mut outside) = (FxHashSet::default(), Vec::new(), Vec::<NodeId>::new());
            while let Some(node) = found.pop() {
                if names.contains_key(&node) || !seen.insert(node) {
                    continue;
                } else if graph[node].trace == Some(inputs.trace) {
                    found.extend(graph.recipe(node).views().map(|view| graph[view].node));
                    inside.push(node);
                } else {
                    outside.push(node);
                }
            }
            inside.sort_by_key(|&node| graph[node].birth);
            names.extend(inside.iter().enumerate().map(|(number, &node)| (node, Name::Node(number))));
            names.extend(outside.iter().enumerate().map(|(number, &node)| (node, Name::Constant(number))));
            let named = |view: ViewId| (names[&graph[view].node], Layout::clone(&graph[view].layout));
            let copy = |&id: &NodeId| {
                let (node, recipe) = (&graph[id], graph.recipe(id));
                let operands = recipe.operands.iter().map(|operand| match *operand {
                    Operand::View(view) => {
                        let (name, layout) = named(view);
                        Argument::View(name, layout)
                    }
                    Operand::Scalar(scalar) => Argument::Scalar(scalar),
                });
                let (detail, shape, operands) = (recipe.detail.repeated(), node.shape.clone(), operands.collect());
                Node { kind: recipe.kind, detail, shape, dtype: node.dtype, place: recipe.caller, operands }
            };
            let (nodes, outputs) =
                (inside.iter().map(copy).collect(), outputs.iter().map(|own| named(own.id())).collect());
            let whole =
                |node: NodeId| Handle::new(state, stream, node, Layout::dense(&[state.scheduler.graph[node].len]));
            (Self { nodes, outputs, constants: outside.len() }, outside.into_iter().map(whole).collect())
        })
    }

    /// Records the nodes again, in the body of a loop that the state is traced by. Its own constants are the last ones.
    pub fn record(&self, index: &Handle, state: &[Handle], constants: &[Handle]) -> Vec<Handle> {
        let stream = index.stream();
        let given = [index].into_iter().chain(state).chain(&constants[constants.len() - self.constants..]);
        let given = Vec::from_iter(given.map(Handle::as_a_node));
        stream.engine().with_state(|own| {
            let mut views = Vec::from_iter(given.iter().map(Handle::id));
            let node = |graph: &Graph, views: &[ViewId], name: Name| {
                let number = match name {
                    Name::Index => 0,
                    Name::State(number) => 1 + number,
                    Name::Constant(number) => 1 + state.len() + number,
                    Name::Node(number) => given.len() + number,
                };
                graph[views[number]].node
            };
            for Node { kind, detail, shape, dtype, place, operands } in &self.nodes {
                let operation =
                    Operation { kind: *kind, detail: detail.repeated(), shape: shape.clone(), dtype: *dtype };
                let graph = &mut own.scheduler.graph;
                graph.backlog(stream).note(*kind, place);
                let added = graph.add_pending((stream, place), operation, |graph, number| {
                    Some(match operands.get(number)? {
                        Argument::View(name, layout) => Source::View(node(graph, &views, *name), layout.clone()),
                        Argument::Scalar(scalar) => Source::Scalar(*scalar),
                    })
                });
                views.push(graph.add_whole_view(added));
            }
            let output = |(name, layout): &(Name, Layout)| {
                Handle::new(own, stream, node(&own.scheduler.graph, &views, *name), layout.clone())
            };
            let outputs = self.outputs.iter().map(output).collect();
            views[given.len()..].iter().rev().for_each(|&view| own.scheduler.graph.remove_view(view));
            outputs
        })
    }
}

impl Handle {
    /// The same elements as all of a node, in C order.
    fn as_a_node(&self) -> Self {
        let is_whole = self.with(|scheduler| {
            let view = &scheduler.graph[self.id()];
            view.layout.is_contiguous() && scheduler.graph[view.node].len == self.len()
        });
        if is_whole { self.clone() } else { self.copied(&c_order(self.shape().len())) }
    }
}
