//! Runs a program's steps on the graph. Invariant: the graph is whole after each step, so what a failure leaves can be planned anew.

use smallvec::SmallVec;

use super::kernel::{Compiled, Site, Started};
use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Stamp, State, ViewId};
use crate::plan::{Goal, Program, Step, Survey};
use crate::runtime::{Held, LaunchContext};

/// A step that has failed. Its goal is still pending, unless the step may have overwritten what that is computed from.
pub(super) struct Setback {
    pub goal: Goal,
    pub node: Stamp,
    pub error: Error,
}

/// A program, with what each of its kernels was last compiled to.
pub(super) struct Executable {
    pub program: Program,
    /// By step.
    compiled: Vec<Option<Compiled>>,
}

impl Executable {
    pub fn new(program: Program) -> Self {
        Self { compiled: program.steps.iter().map(|_| None).collect(), program }
    }

    /// Runs it on the work that it has been bound to, up to the first step that fails.
    pub fn run(&mut self, graph: &mut Graph, survey: &mut Survey, started: &mut Started) -> Result<(), Box<Setback>> {
        let Program { steps, bindings, .. } = &self.program;
        let values = bindings.values();
        for (step, compiled) in steps.iter().zip(&mut self.compiled) {
            let outcome = match *step {
                Step::Kernel(_, ref kernel) => Site { graph, survey, started }.launch(kernel, bindings, compiled),
                Step::Copy { goal, view, source, moved, ref kernel } => {
                    let (view, recipe) = (survey.views[view.index()], graph.recipe(survey.node(goal.node)));
                    let origin = (&recipe.stream.clone(), recipe.caller);
                    let holder = graph.add_copy(origin, graph[view].node, &values[source]);
                    survey.nodes.push(graph[holder].node);
                    let copied = Site { graph, survey, started }.launch(kernel, bindings, compiled);
                    if copied.is_ok() {
                        graph.move_view(view, graph[holder].node, Some(values[moved].clone()));
                    }
                    graph.remove_views(|views| views.push(holder));
                    copied
                }
                Step::Call(goal, ..) => call(graph, survey.node(goal.node), started),
                Step::Rebind { from, to } => {
                    graph.move_views(survey.node(from), survey.node(to));
                    Ok(())
                }
                Step::Inherit { node, from } => {
                    let error = graph[survey.node(from)].failure().expect("it has failed").clone();
                    graph.set_state(survey.node(node), State::Failed(Box::new(error)));
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                let goal = step.goal().expect("no other step fails");
                // No node has been added since, so even one that is gone has kept its stamp.
                let node = graph.stamp(survey.node(goal.node));
                return Err(Box::new(Setback { goal, node, error }));
            }
        }
        Ok(())
    }
}

/// Runs the routine of a node whose operands are stored. One that is refused a launch starts again with smaller groups.
fn call(graph: &mut Graph, node: NodeId, started: &mut Started) -> Result<()> {
    let recipe = graph.recipe(node);
    let (routine, runtime, timeline) = (recipe.routine(), recipe.stream.runtime(), recipe.stream.timeline());
    let hold = |view: ViewId| {
        let allocation = graph[graph[view].node].allocation().expect("an operand is stored");
        Held { allocation: allocation.clone(), layout: graph[view].layout.clone() }
    };
    let overwritten = usize::from(routine.overwrites().operands);
    debug_assert!(
        recipe.views().take(overwritten).map(|view| &graph[graph[view].node]).all(|operand| {
            operand.views.len() == 1 && operand.allocation().is_some_and(|memory| memory.can_be_overwritten())
        }),
        "a routine overwrites only memory that nobody else sees"
    );
    let operands: SmallVec<[Held; 3]> = recipe.views().map(hold).collect();
    let allocate = |bytes| runtime.allocate(bytes, timeline);
    let mut context = LaunchContext::new(runtime, timeline, &allocate);
    started.add(timeline);
    let state = loop {
        match routine.run(&context, &operands) {
            Ok(result) => break State::Stored(result),
            Err(error) if overwritten > 0 && context.has_queued.get() => {
                graph.fail(node, &error);
                return Err(error);
            }
            Err(Error::Launch { .. }) if context.max_items > 1 => context.max_items /= 2,
            Err(error) => return Err(error),
        }
    };
    graph.set_state(node, state);
    Ok(())
}
