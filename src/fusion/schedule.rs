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
/// An unnamed root of fewer bytes joins a kernel however short memory is.
const SMALL_BYTES: usize = 1 << 16;

/// Memory has run out while unnamed arrays hold some.
struct Paused;

/// What an engine's lock guards: the graph, and working memory that is kept from one launch to the next.
#[derive(Default)]
pub(super) struct Scheduler {
    pub graph: Graph,
    pub draft: Draft,
    pub lowered: Lowered,
    pub routines: Routines,
    /// Set in a scheduler that only describes its kernels.
    pub explanation: Option<Explanation>,
    /// The memory that only pending work has kept alive since the last relief.
    pub unrelieved: usize,
    /// From the youngest to the oldest.
    roots: Vec<Stamp>,
}

impl Scheduler {
    /// Leaves the pending nodes that `choose` lists stored or failed, except what nobody has asked for and does not fit.
    pub fn evaluate(&mut self, cause: Cause, choose: impl FnOnce(&Graph, &mut Vec<Stamp>)) {
        self.roots.clear();
        choose(&self.graph, &mut self.roots);
        let Some(recipe) = self.roots.first().and_then(|target| self.graph[target.node].recipe()) else { return };
        let room = recipe.lane.engine().runtime.free_bytes().saturating_add(self.graph.orphaned_bytes);
        let room = 1 << room.max(1).ilog2();
        self.graph.room = room;
        if self.attempt(cause, cause != Cause::Relief).is_err() {
            let mut left = std::mem::take(&mut self.roots);
            left.retain(|root| !self.graph[root.node].notes.is_optional);
            self.free_memory();
            left.retain(|&root| self.graph.is_pending(root));
            (self.roots, self.graph.room) = (left, room);
            let _ = self.attempt(cause, false);
        }
        self.graph.room = 0;
    }

    /// Plans and runs the targets in `roots`. With `can_pause`, it stops where other work may free the memory that it lacks.
    fn attempt(&mut self, cause: Cause, can_pause: bool) -> Result<(), Paused> {
        self.routines.survey(&self.graph, self.roots.iter().map(|target| target.node), cause);
        if self.routines.replay(&mut self.graph) {
            return Ok(());
        }
        plan(&mut self.graph, &self.routines.nodes, &mut self.roots, cause);
        while let Some(&root) = self.roots.last() {
            if !self.graph.is_pending(root) {
                self.roots.pop();
            } else if !(self.graph.holds_too_much(0, 0) && self.consume_temporaries(root)) {
                self.advance(root, cause, can_pause)?;
            }
        }
        self.routines.remember();
        Ok(())
    }

    /// Runs the oldest root, or deals with what stands in its way.
    fn advance(&mut self, root: Stamp, cause: Cause, can_pause: bool) -> Result<(), Paused> {
        let mut outcome = self.run(root.node, Extras::Welcome(cause));
        if let Err(Obstacle::Failure(_)) = outcome {
            self.routines.abandon();
            if self.graph.is_pending(root) && self.draft.outputs != [root.node] {
                outcome = self.run(root.node, Extras::Refused);
            }
        }
        match outcome {
            Ok(()) => (),
            // A kernel that may have overwritten an input has failed its readers already.
            Err(Obstacle::Failure(_)) if !self.graph.is_pending(root) => (),
            // An older root that is still pending has been given up.
            Err(Obstacle::Needs(node)) if self.graph[node].notes.is_root => drop(self.roots.pop()),
            Err(Obstacle::Needs(node)) => self.add_root(node, false),
            Err(Obstacle::Wants(node)) => self.add_root(node, true),
            Err(Obstacle::Inherited(error)) => self.fail(root.node, error),
            Err(Obstacle::Failure(_)) if self.graph[root.node].notes.is_optional => {
                let notes = &mut self.graph[root.node].notes;
                (notes.is_root, notes.is_too_large) = (false, true);
                self.roots.pop();
            }
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if self.consume_temporaries(root) => (),
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if cause == Cause::Relief => drop(self.roots.pop()),
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if can_pause && self.graph.orphaned_bytes > 0 => {
                return Err(Paused);
            }
            Err(Obstacle::Failure(Error::OutOfMemory { .. }))
                if cause == Cause::Cut && self.graph.can_stay(root.node) =>
            {
                self.roots.pop();
            }
            Err(Obstacle::Failure(error)) => {
                self.graph.recipe(root.node).lane.report(&error);
                self.fail(root.node, error);
            }
            Err(Obstacle::Unfit) => unreachable!("a kernel has the shape of its first root"),
        }
        Ok(())
    }

    fn fail(&mut self, node: NodeId, error: Error) {
        self.routines.abandon();
        self.graph.set_state(node, State::Failed(Box::new(error)));
    }

    pub fn add_root(&mut self, node: NodeId, is_optional: bool) {
        let (stamp, notes) = (self.graph.stamp(node), &mut self.graph[node].notes);
        (notes.is_root, notes.is_optional) = (true, is_optional);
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
        self.draft.add_stores(&self.graph, &outputs, None);
        self.launch().map_err(Obstacle::Failure)
    }

    /// Adds the next roots that have the same points, and read something that the kernel has at hand.
    fn find_company(&mut self, first: NodeId) {
        let Self { graph, draft, roots, .. } = self;
        let unnamed_bytes = |id: NodeId| if graph[id].names == 0 { graph[id].bytes() } else { 0 };
        let (lane, mut misses, mut temporaries) = (&graph.recipe(first).lane, 0, unnamed_bytes(first));
        for root in roots.iter().rev().skip(1).take(2 * MAX_ROOTS).filter(|&&root| graph.is_pending(root)) {
            let (mark, bytes) = (draft.mark(), unnamed_bytes(root.node));
            let fits = graph.recipe(root.node).lane == *lane
                && (bytes < SMALL_BYTES || !graph.holds_too_much(temporaries.saturating_add(bytes), bytes))
                && draft.add_root(graph, root.node).is_ok()
                && draft.shares_with(&mark)
                && tune::can_fold(draft, &lane.engine().runtime.specs);
            if fits {
                temporaries = temporaries.saturating_add(bytes);
            } else {
                draft.rewind(&mark);
                misses += 1;
            }
            if misses == MAX_MISSES || draft.roots.len() == MAX_ROOTS {
                break;
            }
        }
    }
}
