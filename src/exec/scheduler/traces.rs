//! Plans the body of a loop, once its trace has been closed.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::backend::Backend;
use crate::error::Result;
use crate::exec::body::{Builder, Edge, Loop, Steps};
use crate::graph::{Closed, Detail, Graph, Kind, NodeId, Stamp, StreamRef, TraceId, ViewId};
use crate::plan::{Arguments, Cause, Merging};

fn is_pure(graph: &Graph, node: NodeId) -> bool {
    match &graph.recipe(node).detail {
        Detail::Routine(routine) => !routine.is_users(),
        Detail::Loop(inner) => inner.downcast_ref::<Mutex<Loop>>().is_some_and(|inner| inner.lock().is_pure),
        _ => graph.recipe(node).kind != Kind::Check,
    }
}

impl Scheduler {
    /// Plans a closed trace. `state` has the placeholders that a step starts from, and `results` what it leaves in their place.
    pub fn plan_loop(
        &mut self,
        (stream, steps): (&StreamRef, Steps),
        Closed { targets, nodes, constants, .. }: &Closed,
        (trace, state, results): (TraceId, &[Stamp], &[ViewId]),
    ) -> Result<Loop> {
        let (runtime, graph, is_counted) = (stream.runtime(), &mut self.graph, matches!(steps, Steps::Over(_)));
        let is_pure = nodes.iter().all(|&node| is_pure(graph, node));
        // Asking a GPU whether to go on costs more than a step on small arrays does.
        let is_small = |merging: Merging| results.iter().all(|&view| graph[view].layout.len() <= merging.points);
        let may_run_ahead = !is_counted
            && is_pure
            && runtime.specs.backend != Backend::Cpu
            && Merging::of(&runtime.specs).is_some_and(is_small);
        state.iter().filter(|_| may_run_ahead).for_each(|&placeholder| graph.protect(placeholder, runtime));

        self.bound_caches();
        self.bound_programs();
        let has_work = self.survey(targets, Cause::Read, &FxHashMap::default()).is_some();
        let Self { graph, programs, merger, survey, .. } = self;
        let program = has_work.then(|| &programs.find(Arguments { graph, survey }, runtime).program);
        let inputs = Vec::from_iter(state.iter().copied().chain(constants.iter().map(|constant| constant.1)));
        let mut builder = Builder::new(graph, merger, runtime, Edge { inputs: &inputs, trace, results });
        program.map_or(Ok(()), |program| builder.add_program(program, survey))?;
        Ok(builder.finish(steps, [is_pure && is_counted, may_run_ahead]))
    }
}
