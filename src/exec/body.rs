//! Turns the program of a loop's body into a list of launches on numbered buffers, which needs no graph to be run.
//! The first buffers hold the state, and the next the constants.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::kernel::{Compiled, Runner, scalars, take_check};
use super::merged::{KindId, Merger};
use crate::backend::Function;
use crate::error::Result;
use crate::failure::IndexCheck;
use crate::graph::{Detail, Graph, NodeId, Stamp, TraceId, ViewId};
use crate::ir::{Prologue, Word, header};
use crate::layout::Layout;
use crate::plan::{
    Arguments, Bindings, Fused, Geometry, Lowered, Merging, Program, Slot, Step, Survey, Sweep, least_points,
};
use crate::runtime::{Routine, Runtime};

/// How long a loop goes on.
#[derive(Clone)]
pub(crate) enum Steps {
    Over(Range<i64>),
    /// While it has taken fewer than this, and fewer than the first array of its state says. That is one `i64`, which a step
    /// raises if there is to be another.
    AtMost(i64),
}

/// A loop that is ready to run.
pub(crate) struct Loop {
    /// It names the loop's index.
    pub(super) trace: TraceId,
    pub(super) steps: Steps,
    /// The number of the state's arrays and the constants.
    pub(super) inputs: usize,
    pub(super) actions: Vec<Action>,
    /// By buffer: the bytes that a kernel allocates for it.
    pub(super) sizes: Vec<usize>,
    /// For each array of the state, the buffer that holds it after a step.
    pub(super) results: Vec<usize>,
    /// Whether a step too many does no harm, beyond overwriting the state: it cannot fail, and it surely ends.
    pub(super) is_pure: bool,
    /// Whether it is pure and overwrites no state, so that steps can run before it is known that they are wanted.
    pub(super) may_run_ahead: bool,
}

pub(super) struct Action {
    pub work: Work,
    pub buffers: SmallVec<[usize; 6]>,
    /// The buffers that no later action of the step needs.
    pub freed: SmallVec<[usize; 2]>,
}

pub(super) enum Work {
    Kernel(Box<Kernel>),
    /// With the layout of each buffer. Its result becomes a buffer of its own.
    Call {
        routine: Arc<dyn Routine>,
        layouts: Vec<Layout>,
        result: usize,
    },
    /// Its buffers are its state and its constants. A gradient puts one loop into several bodies.
    Loop(Arc<Mutex<Loop>>),
}

pub(super) struct Kernel {
    pub lowered: Lowered,
    pub launch: Launch,
    /// A bit for each of its buffers that is new.
    pub fresh: u64,
    /// The words that are the index of this loop, or of one around it.
    pub index_words: SmallVec<[(Word, TraceId); 2]>,
    pub prologue: Prologue,
    /// If it might share a pass.
    pub sweep: Option<Sweep>,
    pub checks: Vec<Option<Arc<IndexCheck>>>,
}

pub(super) enum Launch {
    Alone(Arc<dyn Function>, Geometry),
    Merged {
        /// With the [generation](Merger::generation) that it is of.
        kind: (KindId, u64),
        /// The serial number of the latest batch that it has joined, and its fault records there.
        records: Option<(u64, Range<usize>)>,
    },
}

/// The nodes at the edge of a closed trace.
pub(super) struct Edge<'a> {
    /// The placeholders of the state, and then of the constants.
    pub inputs: &'a [Stamp],
    pub trace: TraceId,
    /// For each array of the state, a view of all of the node that holds it after a step.
    pub results: &'a [ViewId],
}

/// Follows a program's steps, and notes which buffer each node lies in.
pub(super) struct Builder<'a> {
    graph: &'a mut Graph,
    merger: &'a mut Merger,
    runtime: &'static Runtime,
    edge: Edge<'a>,
    actions: Vec<Action>,
    sizes: Vec<usize>,
    /// By slot, and by node for those that have none.
    buffers: Vec<Option<usize>>,
    inputs: FxHashMap<NodeId, usize>,
    /// Each result's buffer, where that is known.
    results: Vec<Option<usize>>,
    /// The buffers of the calls that have overwritten some, by the buffer of the call's own result.
    overwritten: FxHashMap<usize, SmallVec<[usize; 6]>>,
}

impl<'a> Builder<'a> {
    pub fn new(graph: &'a mut Graph, merger: &'a mut Merger, runtime: &'static Runtime, edge: Edge<'a>) -> Self {
        let alive = edge.inputs.iter().enumerate().filter(|(_, stamp)| graph.is_alive(**stamp));
        let inputs = FxHashMap::from_iter(alive.map(|(buffer, stamp)| (stamp.node, buffer)));
        let results = edge.results.iter().map(|&view| inputs.get(&graph[view].node).copied()).collect();
        let (sizes, overwritten) = (vec![0; edge.inputs.len()], FxHashMap::default());
        Self {
            graph,
            merger,
            runtime,
            edge,
            actions: Vec::new(),
            sizes,
            buffers: Vec::new(),
            inputs,
            results,
            overwritten,
        }
    }

    /// Takes the routines and the checks from the program's nodes.
    pub fn add_program(&mut self, Program { steps, bindings, .. }: &Program, survey: &Survey) -> Result<()> {
        self.buffers.extend(survey.nodes.iter().map(|node| self.inputs.get(node).copied()));
        for step in steps {
            match *step {
                Step::Kernel(_, ref kernel) => self.add_kernel((kernel, bindings), survey, None)?,
                Step::Copy { view, source, ref kernel, .. } => {
                    self.buffers.push(None);
                    self.add_kernel((kernel, bindings), survey, Some(bindings.values()[source].len()))?;
                    let result = self.edge.results.iter().position(|&own| own == survey.views[view.index()]);
                    result.inspect(|&result| self.results[result] = self.buffers[self.buffers.len() - 1]);
                }
                Step::Call(goal, _, ref operands) => {
                    let operands = operands.iter().map(|&(slot, layout)| (slot, &bindings.values()[layout]));
                    self.add_call(survey.node(goal.node), goal.node, operands);
                }
                // Both lie in one buffer already.
                Step::Rebind { .. } => (),
                Step::Inherit { .. } => unreachable!("what has failed is a constant, and has a placeholder"),
            }
        }
        let slots = FxHashMap::from_iter(survey.nodes.iter().zip(&self.buffers));
        for (result, &view) in self.results.iter_mut().zip(self.edge.results) {
            *result = result.or_else(|| *slots[&self.graph[view].node]);
        }
        Ok(())
    }

    fn new_buffer(&mut self, bytes: usize) -> usize {
        self.sizes.push(bytes);
        self.sizes.len() - 1
    }

    /// A copy has a node of its own, which is not in the graph, and has `copied` elements.
    fn add_kernel(
        &mut self,
        work @ (kernel, bindings): (&Fused, &Bindings),
        survey: &Survey,
        copied: Option<usize>,
    ) -> Result<()> {
        let mut compiled = None;
        Compiled::renew(&mut compiled, work, (self.runtime, self.merger))?;
        let Compiled { lowering, runner, .. } = compiled.expect("it has been compiled");
        let is_step = Merging::on_host(&self.runtime.specs).is_some();
        let mut lowered = lowering.lowered;
        let mut prologue = Prologue::default();
        let launch = match runner {
            Runner::Alone(function, geometry) if !is_step => Launch::Alone(function, geometry),
            _ => {
                prologue = Prologue::take(&mut lowered.kernel, &lowered.words);
                let kind = self.merger.kinds.find(&lowered.kernel, self.runtime)?;
                Launch::Merged { kind: (kind, self.merger.generation), records: None }
            }
        };
        let (mut word, mut index_words) = (header::LEN, SmallVec::new());
        for (node, scalar) in scalars((self.graph, survey), kernel) {
            index_words.extend(self.graph.index_of(node).map(|trace| (word, trace)));
            lowered.words[word..][..scalar.words().len()].copy_from_slice(scalar.words());
            word += scalar.words().len();
        }
        let (mut buffers, mut fresh) = (SmallVec::new(), 0);
        for (number, buffer) in kernel.buffers.iter().enumerate() {
            buffers.push(self.buffers[buffer.node.index()].unwrap_or_else(|| {
                fresh |= 1 << number;
                let len = copied.unwrap_or_else(|| self.graph[survey.node(buffer.node)].len);
                self.new_buffer(len * buffer.dtype.size())
            }));
        }
        kernel.outputs.iter().for_each(|output| self.buffers[output.node.index()] = Some(buffers[output.buffer]));
        let checks = kernel.checks.iter().map(|&check| self.check_of(survey.node(check))).collect();
        let nodes = Arguments { graph: self.graph, survey };
        let sweep = least_points(&self.runtime.specs).and_then(|_| Sweep::new(kernel, bindings.values(), nodes));
        let work = Work::Kernel(Box::new(Kernel { lowered, launch, fresh, index_words, prologue, sweep, checks }));
        self.actions.push(Action { work, buffers, freed: SmallVec::new() });
        Ok(())
    }

    /// A node outside the trace keeps its check, since the loop may take no step.
    fn check_of(&mut self, node: NodeId) -> Option<Arc<IndexCheck>> {
        match &self.graph.recipe(node).detail {
            Detail::Check(check) if self.graph[node].trace != Some(self.edge.trace) => Some(check.clone()),
            _ => take_check(self.graph, node),
        }
    }

    fn add_call<'l>(&mut self, node: NodeId, slot: Slot, operands: impl Iterator<Item = (Slot, &'l Layout)> + Clone) {
        let buffers = operands.clone().map(|(slot, _)| self.buffers[slot.index()].expect("an operand is stored"));
        let buffers = SmallVec::from_iter(buffers);
        let detail = std::mem::replace(&mut self.graph.recipe_mut(node).detail, Detail::None);
        if let Detail::Outcome(number) = detail {
            self.buffers[slot.index()] = Some(self.overwritten[&buffers[0]][number]);
            return;
        }
        let result = self.new_buffer(0);
        let work = match detail {
            Detail::Routine(routine) => {
                Work::Call { routine, layouts: operands.map(|own| own.1.clone()).collect(), result }
            }
            Detail::Loop(inner) => Work::Loop(inner.downcast().expect("a node holds no other loop")),
            _ => unreachable!("the node is a call"),
        };
        self.buffers[slot.index()] = Some(result);
        self.overwritten.insert(result, buffers.clone());
        self.actions.push(Action { work, buffers, freed: SmallVec::new() });
    }

    pub fn finish(self, steps: Steps, [is_pure, may_run_ahead]: [bool; 2]) -> Loop {
        let Self { mut actions, sizes, results, edge, .. } = self;
        let results = Vec::from_iter(results.into_iter().map(|buffer| buffer.expect("a result is stored")));
        let mut is_needed = vec![false; sizes.len()];
        (results.len()..edge.inputs.len()).chain(results.iter().copied()).for_each(|buffer| is_needed[buffer] = true);
        for Action { work, buffers, freed } in actions.iter_mut().rev() {
            let result = if let Work::Call { result, .. } = *work { Some(result) } else { None };
            let used = buffers.iter().copied().chain(result);
            freed.extend(used.filter(|&buffer| !std::mem::replace(&mut is_needed[buffer], true)));
        }
        Loop { trace: edge.trace, steps, inputs: edge.inputs.len(), actions, sizes, results, is_pure, may_run_ahead }
    }
}
