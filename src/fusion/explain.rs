//! Finds the kernels that an array would become, by scheduling a copy of its pending work with no memory behind it.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Handle;
use super::graph::{Graph, NodeId, Operand, Recipe, State};
use super::plan::Cause;
use super::schedule::Scheduler;
use crate::error::Result;
use crate::ir::Finish;
use crate::layout::Shape;
use crate::runtime::Runtime;

/// The kernels that computing an array would launch, in order. Made by
/// [`OffloadArray::explain`](crate::OffloadArray::explain). It prints one line a kernel, and with `{:#}` their sources.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// None if the array is computed already.
    pub kernels: Vec<PlannedKernel>,
}

/// One kernel of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedKernel {
    /// The name that profilers show: its first operations, its type and its loop shape.
    pub name: String,
    /// The points that it visits.
    pub points: usize,
    /// The number of arrays that it reads.
    pub inputs: usize,
    /// The number of arrays that it writes.
    pub outputs: usize,
    /// The memory that its outputs take, beyond that of inputs which they overwrite.
    pub new_bytes: usize,
    /// 2 for a reduction that needs a second launch to end; else 1.
    pub launches: usize,
    /// Its OpenCL or CUDA text. The CPU device has none.
    pub source: Option<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return write!(f, "no kernels: the array is computed already");
        }
        for (number, kernel) in (1..).zip(&self.kernels) {
            let PlannedKernel { name, points, inputs, outputs, new_bytes, .. } = kernel;
            let separator = if number > 1 { "\n" } else { "" };
            write!(
                f,
                "{separator}{number}. {name}: {points} points, {inputs} in, {outputs} out, {new_bytes} new bytes"
            )?;
            if let Some(source) = kernel.source.as_ref().filter(|_| f.alternate()) {
                write!(f, "\n{source}")?;
            }
        }
        Ok(())
    }
}

impl Handle {
    pub(crate) fn explain(&self) -> Result<Explanation> {
        let (runtime, mut twin) = (&self.lane().engine().runtime, Scheduler::default());
        let target = self.with(|Scheduler { graph, routines, .. }| {
            routines.survey(graph, std::iter::once(graph[self.id()].node), Cause::Read);
            twin.graph.imitate(graph, &routines.nodes, runtime)
        });
        twin.explanation = Some(Explanation { kernels: Vec::new() });
        twin.evaluate(Cause::Read, |graph, targets| targets.push(graph.stamp(target)));
        match &twin.graph[target].state {
            State::Failed(error) => Err((**error).clone()),
            _ => self.doubts().known().map(|()| twin.explanation.expect("it has been set")),
        }
    }
}

impl Graph {
    /// Copies some nodes and all their views into this empty graph. Returns the copy of the first.
    fn imitate(&mut self, graph: &Graph, nodes: &[NodeId], runtime: &'static Runtime) -> NodeId {
        let mut oldest_first = nodes.to_vec();
        oldest_first.sort_unstable_by_key(|&node| graph[node].birth);
        let add = |node: NodeId| (node, self.add_node(graph[node].shape.clone(), graph[node].dtype));
        let copies: FxHashMap<NodeId, NodeId> = oldest_first.iter().copied().map(add).collect();
        let (outsider, mut views) = (self.add_node(Shape::new(), graph[nodes[0]].dtype), FxHashMap::default());
        for (node, &view) in
            oldest_first.iter().flat_map(|node| graph[*node].views.iter().map(move |view| (node, view)))
        {
            let consumer = graph[view].consumer.map(|consumer| *copies.get(&consumer).unwrap_or(&outsider));
            views.insert(view, self.add_view(copies[node], graph[view].layout.clone(), consumer));
        }
        for node in oldest_first {
            let state = match &graph[node].state {
                State::Pending(Recipe { kind, operands, lane }) => {
                    let copy = |operand: &Operand| {
                        if let Operand::View(view) = operand { Operand::View(views[view]) } else { *operand }
                    };
                    State::Pending(Recipe {
                        kind: kind.clone(),
                        operands: operands.iter().map(copy).collect(),
                        lane: lane.clone(),
                    })
                }
                State::Stored(allocation) => State::Stored(Arc::new(runtime.placeholder(allocation.bytes))),
                State::Failed(error) => State::Failed(error.clone()),
                State::Empty => State::Empty,
            };
            self.set_state(copies[&node], state);
            self[copies[&node]].notes.computed = graph[node].notes.computed;
        }
        copies[&nodes[0]]
    }
}

impl Scheduler {
    /// Describes the finished draft, and goes on as if it had been launched.
    pub fn pretend_to_launch(&mut self) {
        let passed = self.passed_nodes();
        let Self { graph, draft, lowered, explanation, .. } = self;
        let runtime = &graph.recipe(draft.roots[0]).lane.engine().runtime;
        let finish = lowered.lower(draft, &runtime.specs, runtime.specs.max_items).finish;
        let new: SmallVec<[_; 4]> =
            draft.buffers.iter().map(|buffer| &graph[buffer.node]).filter(|node| node.recipe().is_some()).collect();
        explanation.as_mut().expect("only an explanation pretends").kernels.push(PlannedKernel {
            name: lowered.kernel.name(),
            points: draft.shape.iter().product(),
            inputs: draft
                .buffers
                .iter()
                .filter(|buffer| graph[buffer.node].recipe().is_none() && draft.visits_of(buffer.node).next().is_some())
                .count(),
            outputs: draft.outputs.len(),
            new_bytes: new.iter().fold(0, |bytes: usize, node| bytes.saturating_add(node.bytes())),
            launches: 1 + usize::from(finish == Finish::Relaunch),
            source: runtime.source(&lowered.kernel),
        });
        drop(new);
        passed.into_iter().for_each(|node| graph.note_computed(node));
        for &node in &draft.outputs {
            let bytes = graph[node].bytes().min(runtime.specs.memory_bytes);
            graph.set_state(node, State::Stored(Arc::new(runtime.placeholder(bytes))));
        }
    }
}
