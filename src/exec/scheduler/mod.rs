//! Runs the roots of a plan from the oldest on, each with the later ones that can share its kernel.

mod backlog;
mod explain;
mod memory_pressure;
mod write;

use self::memory_pressure::holds_too_much;
use super::explanation::Explanation;
use super::programs::Programs;
use super::step::{Started, Step};
use crate::backend::with_fitting_group;
use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Stamp, State, base_of_narrow_update};
use crate::plan::{Cause, Extras, KernelBuilder, Lowered, Need, Notes, Obstacle, Survey, can_fold, lower};
use crate::runtime::{Activity, Runtime};

const MAX_ROOTS: usize = 16;
/// A kernel stops looking for more roots after this many that do not fit.
const MAX_MISSES: usize = 4;
/// An unnamed root of fewer bytes joins a kernel however short memory is.
const SMALL_BYTES: usize = 1 << 16;

/// Memory has run out while orphans hold some, which other pending work may free.
struct Paused;

/// What an engine's lock guards: the graph, and working memory that is kept from one launch to the next.
#[derive(Default)]
pub(crate) struct Scheduler {
    pub graph: Graph,
    pub started: Started,
    programs: Programs,
    survey: Survey,
    notes: Notes,
    builder: KernelBuilder,
    lowered: Lowered,
    /// Set in a scheduler that only describes its kernels.
    explanation: Option<Explanation>,
    /// While work is scheduled, a power of two near the memory that no named array takes; else 0.
    room: usize,
    /// The memory of orphans that was left when work was last started to free some.
    left_by_pressure: usize,
    /// From the youngest to the oldest.
    roots: Vec<Stamp>,
}

impl Scheduler {
    /// Leaves the pending nodes that `choose` lists stored or failed, except what nobody has asked for and does not fit.
    pub fn evaluate(&mut self, cause: Cause, choose: impl FnOnce(&Graph, &mut Vec<Stamp>)) {
        self.roots.clear();
        choose(&self.graph, &mut self.roots);
        let Some(recipe) = self.roots.first().and_then(|target| self.graph[target.node].recipe()) else { return };
        let runtime = recipe.stream.runtime();
        let room = runtime.free_bytes().saturating_add(self.graph.orphaned_bytes);
        let room = 1 << room.max(1).ilog2();
        self.room = room;
        if self.attempt(runtime, cause, cause != Cause::MemoryPressure).is_err() {
            let mut left = std::mem::take(&mut self.roots);
            left.retain(|root| self.notes[root.node].need == Need::Required);
            self.free_memory();
            left.retain(|&root| self.graph.is_pending(root));
            (self.roots, self.room) = (left, room);
            let _ = self.attempt(runtime, cause, false);
        }
        self.room = 0;
    }

    /// Plans and runs the targets in `roots`. With `can_pause`, it stops where other work may free the memory that it lacks.
    fn attempt(&mut self, runtime: &Runtime, cause: Cause, can_pause: bool) -> Result<(), Paused> {
        let Self { graph, started, programs, survey, .. } = self;
        survey.take(graph, self.roots.iter().map(|target| target.node), cause, self.room);
        // If a step of a known program fails, what is left is planned anew.
        let mut run = |step: &mut Step<usize>| step.run(graph, started, |place| survey.nodes[place]).is_ok();
        let is_reused = programs.find(survey).is_some_and(|steps| steps.iter_mut().all(&mut run));
        if self.explanation.is_none() {
            runtime.note(Activity::Plan { nodes: self.survey.nodes.len(), is_reused }, None);
        }
        if is_reused {
            return Ok(());
        }
        self.notes.choose_roots((&self.graph, &runtime.specs), &self.survey.nodes, &mut self.roots, cause);
        while let Some(&root) = self.roots.last() {
            if !self.graph.is_pending(root) {
                self.roots.pop();
            } else if !(holds_too_much(&self.graph, self.room, (0, 0)) && self.consume_temporaries(root)) {
                self.advance(root, cause, can_pause)?;
            }
        }
        self.programs.keep(&self.survey);
        Ok(())
    }

    /// Runs the oldest root, or deals with what stands in its way.
    fn advance(&mut self, root: Stamp, cause: Cause, can_pause: bool) -> Result<(), Paused> {
        let mut outcome = self.run(root.node, Extras::Welcome(cause));
        if let Err(Obstacle::Failure(_)) = outcome {
            self.programs.abandon();
            if self.graph.is_pending(root) && self.builder.outputs != [root.node] {
                outcome = self.run(root.node, Extras::Refused);
            }
        }
        match outcome {
            Ok(()) => (),
            // A kernel that may have overwritten an input has failed its readers already.
            Err(Obstacle::Failure(_)) if !self.graph.is_pending(root) => (),
            // It needs an older root, which has been left pending for lack of memory. So this one is left too.
            Err(Obstacle::Needs(node)) if self.notes[node].is_root => _ = self.roots.pop(),
            Err(Obstacle::Needs(node)) => self.add_root(node, Need::Required),
            Err(Obstacle::Wants(node)) => self.add_root(node, Need::Optional),
            Err(Obstacle::Inherited(error)) => self.fail(root.node, error),
            Err(Obstacle::Failure(_)) if self.notes[root.node].need == Need::Optional => self.inline_instead(root.node),
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if self.consume_temporaries(root) => (),
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if cause == Cause::MemoryPressure => _ = self.roots.pop(),
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if can_pause && self.graph.orphaned_bytes > 0 => {
                return Err(Paused);
            }
            Err(Obstacle::Failure(Error::OutOfMemory { .. }))
                if cause == Cause::Cut && self.notes.can_stay(&self.graph, root.node) =>
            {
                self.roots.pop();
            }
            Err(Obstacle::Failure(Error::OutOfMemory { .. })) if self.notes[root.node].need == Need::Preferred => {
                self.inline_instead(root.node);
            }
            Err(Obstacle::Failure(error)) => {
                self.graph.recipe(root.node).stream.report(&error);
                self.fail(root.node, error);
            }
            Err(Obstacle::Unfit) => unreachable!("a kernel has the shape of its first root"),
        }
        Ok(())
    }

    /// Leaves the oldest root, which could not be stored, for its consumers to compute.
    fn inline_instead(&mut self, root: NodeId) {
        let note = &mut self.notes[root];
        (note.is_root, note.is_too_large) = (false, true);
        self.roots.pop();
    }

    fn fail(&mut self, node: NodeId, error: Error) {
        self.programs.abandon();
        self.graph.set_state(node, State::Failed(Box::new(error)));
    }

    fn add_root(&mut self, node: NodeId, need: Need) {
        let (stamp, note) = (self.graph.stamp(node), &mut self.notes[node]);
        (note.is_root, note.need) = (true, need);
        self.roots.insert(self.roots.partition_point(|root| root.birth > stamp.birth), stamp);
    }

    /// Launches a kernel that computes `root`, or does something else that brings it nearer.
    fn run(&mut self, root: NodeId, extras: Extras) -> Result<(), Obstacle> {
        let specs = &self.graph.recipe(root).stream.runtime().specs;
        if let Some(base) = base_of_narrow_update(&self.graph, root) {
            self.programs.abandon();
            return self.write_in_place(root, base, extras);
        }
        self.builder.begin(&self.graph, &self.notes, root, specs.parameter_bytes)?;
        if extras != Extras::Refused {
            self.add_later_roots(root);
        }
        let outputs = self.builder.choose_outputs(&self.graph, &mut self.notes, extras)?;
        self.builder.add_stores(&self.graph, &outputs, None);
        self.launch().map_err(Obstacle::Failure)
    }

    /// The nodes that the built kernel computes and leaves pending.
    fn passed_nodes(&self) -> Vec<NodeId> {
        let staying = self.builder.visits.iter().filter(|visit| visit.earlier.is_none() && visit.stays);
        staying.map(|visit| visit.node).filter(|&id| self.graph[id].recipe().is_some()).collect()
    }

    /// Compiles and launches the kernel that has been built.
    fn launch(&mut self) -> Result<()> {
        if self.explanation.is_some() {
            self.pretend_to_launch();
            return Ok(());
        }
        let passed = self.passed_nodes();
        let Self { graph, builder, lowered, .. } = self;
        let runtime = graph.recipe(builder.roots[0]).stream.runtime();
        let compiled = with_fitting_group(runtime.specs.max_items, |max_items| {
            let geometry = lower(builder, &runtime.specs, max_items, lowered);
            let function = runtime.function(&lowered.kernel)?;
            function.profile().check_group(geometry.items)?;
            Ok((function, geometry, lowered.words.clone()))
        })?;
        let mut step = Step::new(builder, compiled, passed);
        step.run(graph, &mut self.started, |node| node)?;
        self.programs.record(&self.survey, step);
        Ok(())
    }

    /// Adds the next roots that have the same points, and read something that the kernel has at hand.
    fn add_later_roots(&mut self, first: NodeId) {
        let Self { graph, notes, builder, roots, room, .. } = self;
        let unnamed_bytes = |id: NodeId| if graph[id].names == 0 { graph[id].bytes() } else { 0 };
        let (stream, mut misses, mut temporaries) = (&graph.recipe(first).stream, 0, unnamed_bytes(first));
        for root in roots.iter().rev().skip(1).take(2 * MAX_ROOTS).filter(|&&root| graph.is_pending(root)) {
            let (mark, bytes) = (builder.mark(), unnamed_bytes(root.node));
            let fits = graph.recipe(root.node).stream == *stream
                && (bytes < SMALL_BYTES || !holds_too_much(graph, *room, (temporaries.saturating_add(bytes), bytes)))
                && builder.add_root(graph, notes, root.node).is_ok()
                && builder.shares_with(&mark)
                && can_fold(builder, &stream.runtime().specs);
            if fits {
                temporaries = temporaries.saturating_add(bytes);
            } else {
                builder.rewind(&mark);
                misses += 1;
            }
            if misses == MAX_MISSES || builder.roots.len() == MAX_ROOTS {
                break;
            }
        }
    }
}
