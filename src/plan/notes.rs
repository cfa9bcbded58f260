//! What planning notes of each node: what it takes to compute, and so whether it is worth storing.

use std::ops::{Index, IndexMut};

use super::outline::{Cause, Slot};
use super::program::Reason;
use super::terms::Size;
use super::work::Work;
use crate::graph::Kind;

/// A value that is worth at most this many additions, and loads one array, is computed again for each view of it.
pub(super) const CHEAP: u32 = 8;
/// The same for a value that loads nothing.
const CHEAP_GENERATOR: u32 = 32;
/// A broadcast with this many times the elements of its largest input is not stored just because the user holds it,
/// until it has been computed `PATIENCE` times.
const FAR_LARGER: usize = 8;
const PATIENCE: u8 = 8;
/// A cut leaves such a broadcast pending while its expression is no deeper than this.
pub(super) const SHALLOW: u32 = 32;
/// Gathers of less than one element in so many of a pending node compute only those.
pub(super) const SPARSE: usize = 8;

/// What it takes to compute a node with everything below it inlined. A cost is counted in additions.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub cost: u32,
    pub loads: u32,
    pub depth: u32,
    /// The distinct elements of the largest array that it loads.
    pub largest_input: Size,
    /// How often it, or a part that only it keeps alive, has been computed without being stored.
    pub age: u8,
    /// The number of elements of the largest stored array that has no name, and that it keeps alive.
    pub largest_orphan: Size,
}

impl Weight {
    pub fn is_generator(self) -> bool {
        self.loads == 0 && self.cost <= CHEAP_GENERATOR
    }

    pub fn is_cheap(self) -> bool {
        self.is_generator() || (self.loads == 1 && self.cost <= CHEAP)
    }
}

/// What it takes to compute a node from the roots below it.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub cost: u32,
    pub loads: u32,
    pub depth: u32,
    pub largest_input: Size,
    /// Whether it has any arithmetic that is dearer than an addition.
    pub has_function: bool,
    pub has_join: bool,
}

/// Through which views the roots reach a node. Inlining it costs one computation for each distinct chain of them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Reading {
    #[default]
    Unread,
    /// Through one chain of views, with this hash. A root's own is 0.
    One(Size),
    Several,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Note {
    /// Why it is a root, if it is one.
    pub root: Option<Reason>,
    /// Whether that root waits until a step needs it, and not just for its turn.
    pub is_postponed: bool,
    pub reading: Reading,
    /// Whether it is costly, and a consumer broadcasts it widely.
    pub is_spread: bool,
    /// How many elements its consumers read, counting repeats.
    pub reads: Size,
    /// How many of them gather from it, and how many elements those take.
    pub gathers: usize,
    pub gathered: Size,
    pub weight: Weight,
    pub effort: Effort,
}

/// A note for each slot.
pub(super) struct Notes(Vec<Note>);

impl Index<Slot> for Notes {
    type Output = Note;

    fn index(&self, slot: Slot) -> &Note {
        &self.0[slot.index()]
    }
}

impl IndexMut<Slot> for Notes {
    fn index_mut(&mut self, slot: Slot) -> &mut Note {
        &mut self.0[slot.index()]
    }
}

pub(super) fn own_cost(kind: Kind) -> u32 {
    match kind {
        Kind::Map(op) => op.cost(),
        Kind::Gather | Kind::Check => CHEAP,
        _ => 1,
    }
}

impl Notes {
    /// With each pending node weighed.
    pub fn new(work: &Work<'_>) -> Self {
        let mut notes = Self(vec![Note::default(); work.slots()]);
        work.pending().for_each(|slot| notes.weigh(work, slot));
        notes
    }

    /// Makes a root of the node that has just been added.
    pub fn add_root(&mut self, reason: Reason) {
        self.0.push(Note { root: Some(reason), ..Note::default() });
    }

    /// Weighs a pending node whose pending operands have been weighed.
    pub fn weigh(&mut self, work: &Work<'_>, slot: Slot) {
        let (node, kind) = (&work[slot], work.kind(slot));
        let mut weight = Weight { cost: own_cost(kind), age: node.computed, ..Weight::default() };
        for view in node.operand_views() {
            let operand = &work[work[view].node];
            let part = if operand.kind().is_some_and(Kind::is_inlined) {
                self[work[view].node].weight
            } else {
                let largest_input = work.distinct_len(view);
                Weight { loads: 1, largest_input, largest_orphan: operand.len, ..Weight::default() }
            };
            // A point of a join loads only one of its pieces.
            (weight.cost, weight.loads) = match kind {
                Kind::Join { .. } => (weight.cost.saturating_add(part.cost), weight.loads.max(part.loads)),
                _ => (weight.cost.saturating_add(part.cost), weight.loads.saturating_add(part.loads)),
            };
            weight.depth = weight.depth.max(part.depth + 1);
            weight.largest_input = work.terms.max(weight.largest_input, part.largest_input);
            if operand.names == 0 {
                weight.age = weight.age.max(part.age);
                weight.largest_orphan = work.terms.max(weight.largest_orphan, part.largest_orphan);
            }
        }
        self[slot].weight = weight;
    }

    pub fn is_far_larger(&self, work: &Work<'_>, slot: Slot) -> bool {
        let sizes = (work[slot].len, self[slot].weight.largest_input);
        work.is_large(slot)
            && work
                .terms
                .holds("is a value far larger than its inputs", sizes, |(len, &input)| len / FAR_LARGER >= input)
    }

    /// Whether a weighed node keeps alive an unnamed array that has at least one in so many of its own elements.
    fn holds_orphan(&self, work: &Work<'_>, slot: Slot, share: usize) -> bool {
        let (orphan, question) = (self[slot].weight.largest_orphan, "does a value keep a temporary of its size alive");
        orphan != Size::default()
            && work.terms.holds(question, (orphan, work[slot].len), move |(&orphan, len)| orphan >= len / share)
    }

    /// Whether a weighed node that was to be inlined holds an unnamed array of about its own size.
    pub fn would_free_memory(&self, work: &Work<'_>, slot: Slot) -> bool {
        self[slot].root.is_none() && !work[slot].remedies.is_inlined && self.holds_orphan(work, slot, 2)
    }

    /// Whether a weighed node that a kernel computes on its way, and that is needed afterwards, should be stored.
    pub fn is_worth_storing(&self, work: &Work<'_>, slot: Slot) -> bool {
        let (node, weight) = (&work[slot], self[slot].weight);
        if node.remedies.is_inlined {
            false
        } else if weight.is_generator() {
            // A value that loads nothing is stored only if a loop keeps building on it, which would grow without end.
            weight.age >= PATIENCE && weight.age > node.computed
        } else if self.is_far_larger(work, slot) {
            weight.age >= PATIENCE
        } else {
            weight.age > 0 || (node.names > 0 && work.cause != Cause::Read) || self.holds_orphan(work, slot, 1)
        }
    }
}
