//! After a step has failed: notes what to try in its place, and plans the rest anew.
//! Invariant: each setback brings a new remedy, frees a node of another, fails one, or follows a step that has run, so recovery ends.

use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::error::Error;
use crate::exec::run::Setback;
use crate::graph::{Graph, Stamp, dependents};
use crate::plan::{Cause, Goal, Need, Remedies};

/// So many targets are planned together. With all at once, many failures would take quadratic time.
const TARGETS: usize = 32;
/// A cut leaves a node that does not fit pending, unless more than so many need it. Those of a loop would grow without end.
const FEW_DEPENDENTS: usize = 32;

struct Recovery {
    cause: Cause,
    /// By a node's birth.
    remedies: FxHashMap<u64, Remedies>,
    /// Whether all other pending work has been started, for the memory that it frees.
    has_freed: bool,
}

impl Scheduler {
    #[cold]
    pub(super) fn recover(&mut self, targets: &[Stamp], cause: Cause, setback: Setback) {
        let mut recovery = Recovery { cause, remedies: FxHashMap::default(), has_freed: false };
        self.remedy(&mut recovery, targets, setback);
        for targets in targets.chunks(TARGETS) {
            while let Err(setback) = self.attempt(&pending(&self.graph, targets), cause, &recovery.remedies) {
                self.remedy(&mut recovery, targets, *setback);
            }
        }
    }

    /// Picks the mildest remedy that has not been tried.
    fn remedy(&mut self, recovery: &mut Recovery, targets: &[Stamp], setback: Setback) {
        let Setback::Failed { goal, node, error } = setback else { return };
        // A step that may have overwritten an input has failed its readers already.
        if !self.graph.is_pending(node) {
            return;
        }
        let (Goal { need, is_alone, is_shallow, .. }, cause) = (goal, recovery.cause);
        let (remedies, lacks_memory) =
            (recovery.remedies.entry(node.birth).or_default(), matches!(error, Error::OutOfMemory { .. }));
        if !is_alone {
            remedies.is_alone = true;
        } else if need == Need::Optional || (need == Need::Preferred && cause == Cause::Precaution) {
            remedies.is_inlined = true;
        } else if cause == Cause::Precaution {
            remedies.is_left = true;
        } else if !lacks_memory {
            self.graph.fail(node.node, &error);
        } else if !remedies.needs_room {
            remedies.needs_room = true;
        } else if cause == Cause::MemoryPressure {
            remedies.is_left = true;
        } else if !recovery.has_freed && self.graph.orphaned_bytes > 0 {
            (recovery.has_freed, recovery.remedies) = (true, FxHashMap::default());
            self.free_memory();
        } else if need == Need::Preferred {
            remedies.is_inlined = true;
        } else {
            let above = dependents(&self.graph, node.node, pending(&self.graph, targets).iter().map(|own| own.node));
            if cause == Cause::Cut && is_shallow && above.len() <= FEW_DEPENDENTS {
                remedies.is_left = true;
            } else if !self.compute_in_slabs(node.node, &above) && self.graph.is_pending(node) {
                self.graph.fail(node.node, &error);
            }
        }
    }
}

fn pending(graph: &Graph, targets: &[Stamp]) -> Vec<Stamp> {
    targets.iter().copied().filter(|&target| graph.is_pending(target)).collect()
}
