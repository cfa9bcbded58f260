//! Finds the kernels that an array would become, by scheduling a copy of its pending work with no memory behind it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Scheduler;
use crate::error::Result;
use crate::exec::explanation::{Explanation, PlannedKernel};
use crate::graph::{Graph, NodeId, Operand, Recipe, State};
use crate::ir::Finish;
use crate::layout::Shape;
use crate::plan::{Cause, lower};
use crate::runtime::Runtime;

/// Copies some nodes and all their views into an empty graph. Returns the copy of the first.
fn imitate(twin: &mut Graph, graph: &Graph, nodes: &[NodeId], runtime: &'static Runtime) -> NodeId {
    let mut oldest_first = nodes.to_vec();
    oldest_first.sort_unstable_by_key(|&node| graph[node].birth);
    let add = |node: NodeId| (node, twin.add_node(graph[node].shape.clone(), graph[node].dtype));
    let copies: FxHashMap<NodeId, NodeId> = oldest_first.iter().copied().map(add).collect();
    let (outsider, mut views) = (twin.add_node(Shape::new(), graph[nodes[0]].dtype), FxHashMap::default());
    for (node, &view) in oldest_first.iter().flat_map(|node| graph[*node].views.iter().map(move |view| (node, view))) {
        let consumer = graph[view].consumer.map(|consumer| *copies.get(&consumer).unwrap_or(&outsider));
        views.insert(view, twin.add_view(copies[node], graph[view].layout.clone(), consumer));
    }
    for node in oldest_first {
        let state = match &graph[node].state {
            State::Pending(Recipe { kind, operands, stream }) => {
                let copy = |operand: &Operand| {
                    if let Operand::View(view) = operand { Operand::View(views[view]) } else { *operand }
                };
                State::Pending(Recipe {
                    kind: kind.clone(),
                    operands: operands.iter().map(copy).collect(),
                    stream: stream.clone(),
                })
            }
            State::Stored(allocation) => State::Stored(Arc::new(runtime.placeholder(allocation.bytes))),
            State::Failed(error) => State::Failed(error.clone()),
            State::Empty => State::Empty,
        };
        twin.set_state(copies[&node], state);
        twin[copies[&node]].computed = graph[node].computed;
    }
    copies[&nodes[0]]
}

impl Scheduler {
    /// A scheduler with a copy of the work that a node needs, and that node's copy.
    pub fn twin_for(&mut self, node: NodeId, runtime: &'static Runtime) -> (Self, NodeId) {
        let mut twin = Self::default();
        self.survey.take(&self.graph, std::iter::once(node), Cause::Read, 0);
        let target = imitate(&mut twin.graph, &self.graph, &self.survey.nodes, runtime);
        (twin, target)
    }

    /// Goes through a twin's work without running it.
    pub fn explain(mut self, target: NodeId) -> Result<Explanation> {
        self.explanation = Some(Explanation { kernels: Vec::new() });
        self.evaluate(Cause::Read, |graph, targets| targets.push(graph.stamp(target)));
        match &self.graph[target].state {
            State::Failed(error) => Err((**error).clone()),
            _ => Ok(self.explanation.expect("it has been set")),
        }
    }

    /// Describes the kernel that has been built, and goes on as if it had been launched.
    pub(super) fn pretend_to_launch(&mut self) {
        let passed = self.passed_nodes();
        let Self { graph, builder, lowered, explanation, .. } = self;
        let runtime = graph.recipe(builder.roots[0]).stream.runtime();
        let finish = lower(builder, &runtime.specs, runtime.specs.max_items, lowered).finish;
        let new: SmallVec<[_; 4]> =
            builder.buffers.iter().map(|buffer| &graph[buffer.node]).filter(|node| node.recipe().is_some()).collect();
        explanation.as_mut().expect("only an explanation pretends").kernels.push(PlannedKernel {
            name: lowered.kernel.name(),
            points: builder.shape.iter().product(),
            inputs: builder
                .buffers
                .iter()
                .filter(|buffer| {
                    graph[buffer.node].recipe().is_none() && builder.visits_of(buffer.node).next().is_some()
                })
                .count(),
            outputs: builder.outputs.len(),
            new_bytes: new.iter().fold(0, |bytes: usize, node| bytes.saturating_add(node.bytes())),
            launches: 1 + usize::from(finish == Finish::Relaunch),
            source: runtime.source(&lowered.kernel),
        });
        drop(new);
        passed.into_iter().for_each(|node| graph.note_computed(node));
        for &node in &builder.outputs {
            let bytes = graph[node].bytes().min(runtime.specs.memory_bytes);
            graph.set_state(node, State::Stored(Arc::new(runtime.placeholder(bytes))));
        }
    }
}
