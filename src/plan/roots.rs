//! Picks the pending nodes that begin a kernel, the *roots*. All others are computed inside their consumers.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::notes::{CHEAP, Effort, Note, Notes, Reading, SHALLOW, SPARSE, Weight, own_cost};
use super::outline::{Cause, Slot, ViewSlot};
use super::program::{Need, Reason};
use super::survey::MANY_CONSUMERS;
use super::terms::Size;
use super::work::{Holder, LARGE, Work};
use crate::backend::Backend;
use crate::graph::Kind;

/// On a GPU, a value without a name that is read through two views is computed twice if it takes no more than this.
/// The two load neighbouring elements, which costs less than a pass through memory. On a CPU the arithmetic costs more.
const TWICE_COST: u32 = 32;
const TWICE_LOADS: u32 = 10;
/// A value that is worth more than this is stored before it is broadcast to `LARGE` elements or more.
const COSTLY: u32 = 12;
/// A value is *vast* if it has so many times the elements of its largest input.
const VAST: usize = 16;
/// A flush leaves a vast value of so many bytes pending, once a consumer has used it.
const UNFLUSHED_BYTES: usize = 16 << 20;
/// One of so many bytes is computed again wherever it is read, if that is worth at most `RECOMPUTED` additions, and
/// `RECOMPUTED_IN_ALL` for all its consumers together.
const RECOMPUTED_BYTES: usize = 4 << 20;
const RECOMPUTED: u32 = 24;
const RECOMPUTED_IN_ALL: usize = MANY_CONSUMERS as usize - 1;
/// But a broadcast repeats that work. The most additions that an element may then come to, if it has a division or a
/// function, and on a CPU if it has not.
const REPEATED_FUNCTIONS: usize = 48;
const REPEATED_ON_CPU: usize = 512;
/// Each view of a join tests its pieces again. It is faster to store one that is read more than so many times over.
const JOIN_READS_ON_CPU: usize = 5;
const JOIN_READS: usize = 15;
/// Each kernel of a longer chain would first walk down all of it. Only a loop's body can have one, since other work is cut sooner.
const MAX_DEPTH: u32 = 640;

/// Notes which nodes are roots, and lists those that are not postponed, from the youngest to the oldest.
pub(super) fn choose_roots(work: &Work<'_>, notes: &mut Notes) -> Vec<Slot> {
    for target in work.pending().filter(|&slot| work[slot].is_target) {
        let can_wait = !matches!(work.cause, Cause::Read | Cause::Precaution)
            && work.kind(target).is_inlined()
            && notes[target].weight.depth <= SHALLOW
            && notes.is_far_larger(work, target);
        if !(can_wait && has_served(work, notes[target].weight, target)) {
            notes[target].root = (work.cause == Cause::Flush || !can_wait).then_some(Reason::Asked);
            notes[target].reading = Reading::One(Size::default());
        }
    }
    for slot in work.pending().rev() {
        if notes[slot].reading != Reading::Unread {
            decide(work, notes, slot);
            note_operands(work, notes, slot);
        }
    }
    work.pending().for_each(|slot| reconsider(work, notes, slot));
    for slot in work.pending().filter(|&slot| work[slot].remedies.is_inlined) {
        notes[slot].root.take_if(|reason| reason.need() != Need::Required);
    }
    postpone_operands(work, notes);
    work.pending().rev().filter(|&slot| notes[slot].root.is_some() && !notes[slot].is_postponed).collect()
}

/// Postpones the large operands of routines that other routines would run before. A program may record a hundred frames, and
/// then transform each. They should not all be stored at once.
fn postpone_operands(work: &Work<'_>, notes: &mut Notes) {
    let mut next_call = None;
    for slot in work.pending().rev() {
        if matches!(work.kind(slot), Kind::Call(_)) {
            next_call = Some(slot);
        } else if let (Some(Reason::Operand), Some(call)) = (notes[slot].root, next_call) {
            let is_read_by_then = |&view: &ViewSlot| matches!(work[view].holder, Holder::Consumer(own) if own <= call);
            notes[slot].is_postponed = !work[slot].views.iter().any(is_read_by_then) && work.is_large(slot);
        }
    }
}

/// Whether a node is too large to be stored only for having a name, now that a consumer has used it.
fn has_served(work: &Work<'_>, weight: Weight, slot: Slot) -> bool {
    let (node, size) = (&work[slot], work[slot].dtype.size());
    let sizes = (node.len, weight.largest_input, weight.largest_orphan);
    node.is_used
        && work.terms.holds("is a used value too vast to flush", sizes, move |(&len, &input, &orphan)| {
            len * size >= UNFLUSHED_BYTES && len / VAST >= input && len > orphan
        })
}

/// Whether a node's gathers had better find it stored: they take much of it, or other work will compute all of it.
fn is_gathered_whole(work: &Work<'_>, notes: &Notes, slot: Slot) -> bool {
    let (node, Note { gathers, gathered, weight, .. }) = (&work[slot], notes[slot]);
    let is_wanted_later = || node.consumers() > gathers && !weight.is_generator() && !notes.is_far_larger(work, slot);
    let is_much =
        || work.terms.holds("is much of a value gathered", (gathered, node.len), |(&some, all)| some > all / SPARSE);
    gathers > 0 && (is_wanted_later() || is_much())
}

/// Notes whether a node whose consumers are all decided is a root.
fn decide(work: &Work<'_>, notes: &mut Notes, slot: Slot) {
    let note = notes[slot];
    notes[slot].root = note.root.or_else(|| match work.kind(slot) {
        Kind::Reduce(..) => Some(Reason::Reduced),
        Kind::Update { .. } => Some(Reason::Written),
        Kind::Call(_) => Some(Reason::Called),
        kind if !kind.is_inlined() => Some(Reason::Unreachable),
        _ if note.is_spread => Some(Reason::Spread),
        _ if is_gathered_whole(work, notes, slot) => Some(Reason::Gathered),
        _ => (note.reading == Reading::Several && !note.weight.is_cheap()).then_some(Reason::Shared),
    });
}

/// Notes how a decided node reads its pending operands.
fn note_operands(work: &Work<'_>, notes: &mut Notes, slot: Slot) {
    let (terms, kind, through_root) = (&work.terms, work.kind(slot), Reading::One(Size::default()));
    let own = if notes[slot].root.is_some() { through_root } else { notes[slot].reading };
    for operand in 0..work[slot].operands.len() {
        let Some(view) = work[slot].view(operand) else { continue };
        let (layout, node) = (work[view].layout, work[view].node);
        let (Some(operand_kind), note) = (work[node].kind(), &mut notes[node]) else { continue };
        if matches!(kind, Kind::Call(_)) && operand_kind.is_inlined() {
            note.root.get_or_insert(Reason::Operand);
        }
        if note.root.is_some() || !operand_kind.is_inlined() {
            note.reading = through_root;
            continue;
        }
        let is_gathered = kind == Kind::Gather && operand == 1;
        let reading = match own {
            // A few elements cost little, however many gathers take them.
            Reading::One(_) if is_gathered => Reading::One(terms.derive(Size::default(), |_| 1)),
            Reading::One(chain) => {
                Reading::One(terms.derive((chain, layout, work[node].len), |(&chain, layout, &len)| {
                    let hash =
                        || FxBuildHasher.hash_one((chain, &layout.shape[..], &layout.strides[..], layout.offset));
                    if layout.is_contiguous() && layout.len() == len { chain } else { hash() as usize }
                }))
            }
            same => same,
        };
        let read = if is_gathered { work[slot].len } else { terms.derive(layout, |layout| layout.len()) };
        note.reads = terms.sum(note.reads, read);
        if is_gathered {
            (note.gathers, note.gathered) = (note.gathers + 1, terms.sum(note.gathered, read));
        } else if note.weight.cost > COSTLY && !note.is_spread {
            note.is_spread = terms.holds("is a broadcast wide", (layout, work[node].len), |(layout, &len)| {
                (layout.repeats() || layout.len() > len) && layout.len() >= LARGE
            });
        }
        note.reading = match (note.reading, reading) {
            (Reading::Unread, _) => reading,
            (Reading::One(a), Reading::One(b)) if terms.are_equal("is a value read alike twice", a, b) => reading,
            _ => Reading::Several,
        };
    }
}

/// What it takes to compute a node, whose operands have been reconsidered.
fn effort(work: &Work<'_>, notes: &Notes, slot: Slot) -> Effort {
    let kind = work.kind(slot);
    let (cost, is_join) = (own_cost(kind), matches!(kind, Kind::Join { .. }));
    let has_function = matches!(kind, Kind::Map(_)) && cost > 1;
    let mut effort = Effort { cost, has_function, has_join: is_join, ..Effort::default() };
    for view in work[slot].operand_views() {
        let node = work[view].node;
        let part = if work[node].is_pending() && notes[node].root.is_none() {
            notes[node].effort
        } else {
            Effort { loads: 1, largest_input: work.distinct_len(view), ..Effort::default() }
        };
        effort.cost = effort.cost.saturating_add(part.cost);
        effort.loads = if is_join { effort.loads.max(part.loads) } else { effort.loads.saturating_add(part.loads) };
        effort.largest_input = work.terms.max(effort.largest_input, part.largest_input);
        effort.depth = effort.depth.max(part.depth + 1);
        effort.has_function |= part.has_function;
        effort.has_join |= part.has_join;
    }
    effort
}

/// Whether a node is so vast and so cheap that each of its consumers should compute it.
fn is_recomputed(work: &Work<'_>, note: &Note, slot: Slot) -> bool {
    let (node, Effort { cost, largest_input, has_function, .. }) = (&work[slot], note.effort);
    let most_work = match has_function {
        true => REPEATED_FUNCTIONS,
        false if work.specs.is_gpu => usize::MAX,
        false => REPEATED_ON_CPU,
    };
    let (sizes, size) = ((node.len, largest_input, note.reads), node.dtype.size());
    cost <= RECOMPUTED
        && node.consumers() * cost as usize <= RECOMPUTED_IN_ALL
        && work.is_large(slot)
        && work.terms.holds("is a value too vast to store", sizes, move |(&len, &input, &reads)| {
            len * size >= RECOMPUTED_BYTES
                && len / VAST >= input
                && (reads / len).saturating_mul(cost as usize) <= most_work
        })
}

/// A node was weighed as if everything below it were inlined. With the roots there known, it may be cheap after all.
fn reconsider(work: &Work<'_>, notes: &mut Notes, slot: Slot) {
    if notes[slot].root.is_some_and(|reason| reason.need() == Need::Required) {
        return;
    }
    let (node, effort, note) = (&work[slot], effort(work, notes, slot), &mut notes[slot]);
    note.effort = effort;
    let is_cheap = (effort.loads == 1 && effort.cost <= CHEAP)
        || (work.specs.is_gpu && node.consumers() == 2 && effort.loads <= TWICE_LOADS && effort.cost <= TWICE_COST);
    // A product would repeat a small operand's division for each of its terms.
    let sizes = (note.reads, node.len);
    let is_repeated = || {
        effort.has_function
            && !work.is_large(slot)
            && work
                .terms
                .holds("is a function repeated widely", sizes, |(&reads, &len)| reads >= LARGE && reads / VAST >= len)
    };
    let most_reads = if work.specs.backend == Backend::Cpu { JOIN_READS_ON_CPU } else { JOIN_READS };
    let is_slow_join = effort.has_join
        && note.reading == Reading::Several
        && work.is_large(slot)
        && work
            .terms
            .holds("is a join read many times", (note.reads, node.len), move |(reads, &len)| reads / most_reads > len);
    note.root = match note.root {
        _ if effort.depth >= MAX_DEPTH && note.reading != Reading::Unread => Some(Reason::Unreachable),
        _ if is_slow_join => Some(Reason::Joined),
        Some(Reason::Shared) if node.names == 0 && is_cheap && !is_repeated() => None,
        root => root.filter(|_| !is_recomputed(work, note, slot)),
    };
}
