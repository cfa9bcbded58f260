//! Bounds the memory of *orphans*: the stored nodes that only pending work keeps alive, such as a long expression's temporaries.

use super::notes::Notes;
use super::outline::{Slot, ViewSlot};
use super::terms::Size;
use super::work::{Holder, Work};

/// They may take this much memory, or `FACTOR` times the largest of them.
const BUDGET: usize = 256 << 20;
const FACTOR: usize = 4;

/// Whether orphans of so many bytes in all, and with so many in the largest, are more than is allowed where memory is ample.
pub(crate) fn is_over_budget(bytes: usize, largest: usize) -> bool {
    bytes >= BUDGET && bytes / FACTOR > largest
}

/// Whether the work's orphans take too much memory, with `more` bytes of new ones, whose largest has `largest`.
pub(super) fn are_too_many(work: &Work<'_>, more: Size, largest: Size) -> bool {
    let (terms, room) = (&work.terms, work.room);
    let (bytes, largest) = (terms.sum(work.orphans.bytes, more), terms.max(work.orphans.largest, largest));
    // Whatever consumes them needs room too.
    bytes != Size::default()
        && terms.holds("do temporaries take too much memory", (bytes, largest), move |(&bytes, &largest)| {
            is_over_budget(bytes, largest) || bytes > room / FACTOR
        })
}

/// The inlined nodes that are older than `next`, are needed after it, and hold the temporaries of earlier kernels.
pub(super) fn holders_of_temporaries(work: &Work<'_>, notes: &mut Notes, next: Slot) -> Vec<Slot> {
    let older = || work.pending().take_while(|&slot| slot < next);
    older().for_each(|slot| notes.weigh(work, slot));
    let is_later = |&view: &ViewSlot| matches!(work[view].holder, Holder::Consumer(consumer) if consumer > next);
    older().filter(|&slot| work[slot].views.iter().any(is_later) && notes.would_free_memory(work, slot)).collect()
}
