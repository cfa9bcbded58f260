//! Runs a program's steps on the graph. Invariant: the graph is whole after each step, so what a failure leaves can be planned anew.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::kernel::{Compiled, Refusal, Site, Stop};
use super::program_passes::Passes;
use super::started::Started;
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Stamp, State, StreamRef, ViewId};
use crate::plan::{Fused, Goal, Lowering, Merging, Program, Step};
use crate::runtime::{Allocation, Held, LaunchContext, Routine, Runtime};

/// Why a program has not run to its end.
pub(super) enum Setback {
    /// A step has failed. Its goal is still pending, unless the step may have overwritten what that is computed from.
    Failed { goal: Goal, node: Stamp, error: Error },
    /// See [`Stop::Outdated`].
    Outdated,
}

/// A program, with what each of its kernels was last compiled to.
pub(super) struct Executable {
    pub program: Program,
    /// By step.
    compiled: Vec<Option<Compiled>>,
    pub passes: Passes,
}

impl Executable {
    pub fn new(program: Program) -> Self {
        Self { compiled: program.steps.iter().map(|_| None).collect(), program, passes: Passes::default() }
    }

    /// Compiles side by side the kernels that have launches of their own. An error comes again at the launch.
    pub fn compile(&self, runtime: &Runtime) {
        let (specs, mut alone) = (&runtime.specs, Vec::new());
        let kernels = || self.passes.others(&self.program.steps);
        for kernel in kernels().filter(|_| specs.backend != Backend::Cpu && kernels().nth(1).is_some()) {
            let mut lowering = Lowering::new(kernel);
            lowering.lower(kernel, self.program.bindings.values(), specs, 1 << specs.max_items.ilog2());
            alone.extend(lowering.geometry.map(|_| lowering.lowered.kernel));
        }
        runtime.compile_ahead(&alone);
    }

    /// Runs it on the work that it has been bound to, up to the first step that fails. Its last small kernels stay in the batch.
    pub fn run(&mut self, runtime: &Runtime, mut site: Site<'_>) -> Result<(), Box<Setback>> {
        let Program { steps, bindings, .. } = &self.program;
        let (values, specs) = (bindings.values(), &runtime.specs);
        let small = (steps.len() > 1).then(|| Merging::on_host(specs)).flatten().map(|own| own.points);
        let has_sweeps = small.is_some_and(|small| self.program.has_sweeps(3, small));
        let may_share = |number: usize, kernel: &Fused| match kernel.is_map() {
            true => has_sweeps,
            false => small.is_some_and(|small| self.program.reduces_with_a_neighbour(number, small)),
        };
        // The results of the next kernels, which a pass has stood for.
        let mut shared = VecDeque::new();
        for (number, (step, compiled)) in steps.iter().zip(&mut self.compiled).enumerate() {
            if let Some(pass) = self.passes.at(number) {
                site.launch_batch().map_err(|_| Box::new(Setback::Outdated))?;
                shared = site.launch_pass(pass, &steps[number..]).unwrap_or_default();
            }
            let Site { graph, survey, merger, .. } = &mut site;
            let outcome = match *step {
                Step::Kernel(_, ref kernel) => match shared.pop_front() {
                    Some(results) => {
                        site.take_shared(kernel, results);
                        Ok(())
                    }
                    None => site.launch(kernel, bindings, compiled, may_share(number, kernel)),
                },
                Step::Copy { goal, view, source, moved, ref kernel } => {
                    let (view, recipe) = (survey.views[view.index()], graph.recipe(survey.node(goal.node)));
                    let origin = (&graph.stream_of(survey.node(goal.node)).clone(), recipe.caller);
                    let holder = graph.add_copy(origin, graph[view].node, &values[source]);
                    survey.nodes.push(graph[holder].node);
                    let (copied, graph) =
                        (site.launch(kernel, bindings, compiled, may_share(number, kernel)), &mut *site.graph);
                    if copied.is_ok() {
                        graph.move_view(view, graph[holder].node, Some(values[moved].clone()));
                    }
                    graph.remove_view(holder);
                    copied
                }
                Step::Call(goal, ..) => {
                    site.launch_batch().and_then(|()| Ok(call(site.graph, site.survey.node(goal.node), site.started)?))
                }
                Step::Rebind { from, to } => {
                    graph.move_views(survey.node(from), survey.node(to));
                    merger.batch.add_result(graph.stamp(survey.node(to)));
                    Ok(())
                }
                Step::Inherit { node, from } => {
                    let error = graph[survey.node(from)].failure().expect("it has failed").clone();
                    graph.set_state(survey.node(node), State::Failed(Box::new(error)));
                    Ok(())
                }
            };
            match outcome {
                Ok(()) => (),
                Err(Stop::Outdated) => return Err(Box::new(Setback::Outdated)),
                Err(Stop::Failed(error)) => {
                    let goal = step.goal().expect("no other step fails");
                    // No node has been added since, so even one that is gone has kept its stamp.
                    let node = site.graph.stamp(site.survey.node(goal.node));
                    return Err(Box::new(Setback::Failed { goal, node, error }));
                }
            }
        }
        Ok(())
    }
}

/// One that is refused a launch starts again with smaller groups, unless it may have overwritten an operand.
pub(super) fn run_routine(
    routine: &dyn Routine,
    stream: &StreamRef,
    operands: &[Held],
) -> Result<Arc<Allocation>, Refusal> {
    let (runtime, timeline) = (stream.runtime(), stream.timeline());
    let allocate = |bytes| runtime.allocate(bytes, timeline);
    let mut context = LaunchContext::new(runtime, timeline, &allocate);
    loop {
        let outcome = routine.run(&context, operands);
        let may_have_run = context.has_queued.get();
        let is_spoilt = || may_have_run && (routine.overwrites().operands > 0 || routine.is_users());
        match outcome {
            Err(Error::Launch { .. }) if context.max_items > 1 && !is_spoilt() => context.max_items /= 2,
            outcome => return outcome.map_err(|error| Refusal { error, may_have_run }),
        }
    }
}

/// Runs the routine of a node whose operands are stored.
pub(super) fn call(graph: &mut Graph, node: NodeId, started: &mut Started) -> Result<()> {
    let recipe = graph.recipe(node);
    let (routine, stream) = (recipe.routine(), graph.stream_of(node));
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
    started.add(stream.timeline());
    let state = match run_routine(routine, stream, &operands) {
        Ok(result) => State::Stored(result),
        Err(Refusal { error, may_have_run }) => {
            if may_have_run && overwritten > 0 {
                graph.fail(node, &error);
            }
            return Err(error);
        }
    };
    graph.set_state(node, state);
    Ok(())
}
