//! Starts pending work: surveys it, finds its program, and runs that.

mod backlog;
mod greedy;
mod looping;
mod memory_pressure;
mod recovery;
mod slabs;
mod traces;
mod write;

pub(crate) use looping::Locked;
use rustc_hash::FxHashMap;

use super::explain::explain;
use super::explanation::Explanation;
use super::kernel::Site;
use super::merged::Merger;
use super::programs::Programs;
use super::run::Setback;
use super::started::Started;
use crate::error::Result;
use crate::graph::{Graph, NodeId, Stamp};
use crate::plan::{Arguments, Cause, Greedy, GreedyKernel, Remedies, Request, Survey};
use crate::runtime::Runtime;

/// When the programs that are kept take more memory than this, or the kinds of step and their modules do, they are forgotten.
const MAX_PROGRAM_BYTES: usize = 32 << 20;
const MAX_KIND_BYTES: usize = 64 << 20;

/// What an engine's lock guards: the graph, its programs, and working memory that is kept from one run to the next.
#[derive(Default)]
pub(crate) struct Scheduler {
    pub graph: Graph,
    pub started: Started,
    programs: Programs,
    /// Its batch is empty whenever the lock is let go.
    merger: Merger,
    survey: Survey,
    greedy: Greedy,
    kernel: GreedyKernel,
    targets: Vec<Stamp>,
    /// The memory of orphans that was left when work was last started to free some.
    left_by_pressure: usize,
}

impl Scheduler {
    /// Leaves the pending nodes that `choose` lists stored or failed, except what nobody has asked for and does not fit,
    /// and what is traced.
    pub fn evaluate(&mut self, cause: Cause, choose: impl FnOnce(&Graph, &mut Vec<Stamp>)) {
        let mut targets = std::mem::take(&mut self.targets);
        targets.clear();
        choose(&self.graph, &mut targets);
        self.graph.skip_traced(&mut targets);
        if !targets.is_empty()
            && let Err(setback) = self.attempt(&targets, cause, &FxHashMap::default())
        {
            self.recover(&targets, cause, *setback);
        }
        self.targets = targets;
    }

    /// What evaluating a node would do. It changes nothing.
    pub fn explain(&mut self, node: NodeId) -> Result<Explanation> {
        let targets = Vec::from_iter(self.graph[node].recipe().map(|_| self.graph.stamp(node)));
        match self.survey(&targets, Cause::Read, &FxHashMap::default()) {
            Some(runtime) => explain(Arguments { graph: &self.graph, survey: &self.survey }, runtime),
            None => self.graph[node].failure().cloned().map_or_else(|| Ok(Explanation::empty()), Err),
        }
    }

    /// Surveys the work of some pending targets, and gives its device, unless there are none. `remedies` are by a node's birth.
    fn survey(
        &mut self,
        targets: &[Stamp],
        cause: Cause,
        remedies: &FxHashMap<u64, Remedies>,
    ) -> Option<&'static Runtime> {
        let runtime = self.graph.stream_of(targets.first()?.node).runtime();
        let room = runtime.free_bytes().saturating_add(self.graph.orphaned_bytes);
        self.survey.take(&mut self.graph, Request { targets, cause, room, remedies });
        Some(runtime)
    }

    /// The batch must be empty.
    fn bound_caches(&mut self) {
        // Programs name kinds.
        if self.merger.bytes() > MAX_KIND_BYTES {
            self.merger.forget_kinds();
            self.programs = Programs::default();
        }
    }

    fn bound_programs(&mut self) {
        if self.programs.bytes > MAX_PROGRAM_BYTES {
            self.programs = Programs::default();
        }
    }

    fn attempt(
        &mut self,
        targets: &[Stamp],
        cause: Cause,
        remedies: &FxHashMap<u64, Remedies>,
    ) -> Result<(), Box<Setback>> {
        self.bound_caches();
        let outcome = self.run_program(targets, cause, remedies);
        // Its failure has gone to the nodes.
        let _ = self.merger.launch(&mut self.graph, &mut self.started);
        outcome
    }

    /// Leaves its last small kernels in the batch.
    fn run_program(
        &mut self,
        targets: &[Stamp],
        cause: Cause,
        remedies: &FxHashMap<u64, Remedies>,
    ) -> Result<(), Box<Setback>> {
        let Some(runtime) = self.survey(targets, cause, remedies) else { return Ok(()) };
        self.bound_programs();
        let Self { graph, started, programs, merger, survey, .. } = self;
        programs.find(Arguments { graph, survey }, runtime).run(runtime, Site { graph, survey, started, merger })
    }
}
