//! Runs the roots of a plan from the oldest on, each with the later ones that can share its kernel.

use super::draft::{Draft, Obstacle};
use super::explain::Explanation;
use super::graph::{Graph, NodeId, Stamp, State};
use super::lower::Lowered;
use super::outputs::Extras;
use super::plan::{Cause, plan};
use super::replay::Routines;
use super::tune;
use crate::error::Error;

const MAX_ROOTS: usize = 16;
/// A kernel stops looking for company after this many roots that do not fit.
const MAX_MISSES: usize = 4;

/// What an engine's lock guards: the graph, and working memory that is kept from one launch to the next.
#[derive(Default)]
pub(super) struct Scheduler {
    pub graph: Graph,
    pub draft: Draft,
    pub lowered: Lowered,
    pub routines: Routines,
    /// Set in a scheduler that only describes its kernels.
    pub explanation: Option<Explanation>,
    /// From the youngest to the oldest.
    roots: Vec<Stamp>,
}

impl Scheduler {
    /// Leaves the pending nodes that `choose` lists stored or failed.
    pub fn evaluate(&mut self, cause: Cause, choose: impl FnOnce(&Graph, &mut Vec<Stamp>)) {
        self.roots.clear();
        choose(&self.graph, &mut self.roots);
        self.routines.survey(&self.graph, self.roots.iter().map(|target| target.node), cause);
        if !self.routines.replay(&mut self.graph) {
            plan(&mut self.graph, &self.routines.nodes, &mut self.roots, cause);
            self.run_roots(cause);
            self.routines.remember();
        }
    }

    fn run_roots(&mut self, cause: Cause) {
        while let Some(&root) = self.roots.last() {
            if !self.graph.is_pending(root) {
                self.roots.pop();
                continue;
            }
            let mut outcome = self.run(root.node, Extras::Welcome(cause));
            if matches!(outcome, Err(Obstacle::Failure(_))) && self.draft.outputs != [root.node] {
                self.routines.abandon();
                outcome = self.run(root.node, Extras::Refused);
            }
            match outcome {
                Ok(()) => (),
                Err(Obstacle::Needs(node)) => self.add_root(node),
                Err(Obstacle::Inherited(error)) => self.fail(root.node, error),
                Err(Obstacle::Failure(error)) => {
                    self.graph.recipe(root.node).lane.report(&error);
                    self.fail(root.node, error);
                }
                Err(Obstacle::Unfit) => unreachable!("a kernel has the shape of its first root"),
            }
        }
    }

    fn fail(&mut self, node: NodeId, error: Error) {
        self.routines.abandon();
        self.graph.set_state(node, State::Failed(Box::new(error)));
    }

    fn add_root(&mut self, node: NodeId) {
        let (stamp, notes) = (self.graph.stamp(node), &mut self.graph[node].notes);
        assert!(!notes.is_root, "older roots are stored already");
        notes.is_root = true;
        self.roots.insert(self.roots.partition_point(|root| root.birth > stamp.birth), stamp);
    }

    /// Launches a kernel that computes `root`, or does something else that brings it nearer.
    pub fn run(&mut self, root: NodeId, extras: Extras) -> Result<(), Obstacle> {
        let specs = &self.graph.recipe(root).lane.engine().runtime.specs;
        if let Some(base) = self.graph.base_of_narrow_update(root) {
            self.routines.abandon();
            return self.write_in_place(root, base, extras);
        }
        self.draft.begin(&self.graph, root, specs.parameter_bytes)?;
        if extras != Extras::Refused {
            self.find_company(root);
        }
        let outputs = self.draft.choose_outputs(&mut self.graph, extras)?;
        self.draft.add_stores(&self.graph, outputs, None);
        self.launch().map_err(Obstacle::Failure)
    }

    /// Adds the next roots that have the same points, and read something that the kernel has at hand.
    fn find_company(&mut self, first: NodeId) {
        let Self { graph, draft, roots, .. } = self;
        let (lane, mut misses) = (&graph.recipe(first).lane, 0);
        for root in roots.iter().rev().skip(1).take(2 * MAX_ROOTS).filter(|&&root| graph.is_pending(root)) {
            let mark = draft.mark();
            let fits = graph.recipe(root.node).lane == *lane
                && draft.add_root(graph, root.node).is_ok()
                && draft.shares_with(&mark)
                && tune::can_fold(draft, &lane.engine().runtime.specs);
            if !fits {
                draft.rewind(&mark);
                misses += 1;
            }
            if misses == MAX_MISSES || draft.roots.len() == MAX_ROOTS {
                break;
            }
        }
    }
}
