//! The write rule. A write to most of an array is *wide*: an elementwise choice between old and new values. Any other is
//! *narrow*: it runs over its region alone, in place, once nothing else can see the old values there.

use super::store::{FEW_VIEWS, long_axes};
use crate::layout::{Layout, Region, Span};

/// A node of fewer elements is simply copied before a write, since avoiding the copy would cost a launch too.
pub(crate) const WORTH_SPARING: usize = 1 << 12;

/// Whether a write to a region of so many elements is wide.
pub(crate) fn is_wide(region: &Region, len: usize) -> bool {
    region.0.iter().all(|span| span.step == 1) && region.len() >= len - len / 4
}

/// The elements that a narrow write changes: a region of a dense frame.
pub(crate) struct Written<'a> {
    region: &'a Region,
    frame: &'a [usize],
    /// The least and the greatest offset.
    bounds: (usize, usize),
}

impl<'a> Written<'a> {
    pub fn new(region: &'a Region, frame: &'a [usize]) -> Self {
        let step = |(first, last), (span, len): (&Span, &usize)| (first * len + span.start, last * len + span.last());
        Self { region, frame, bounds: region.0.iter().zip(frame).fold((0, 0), step) }
    }

    /// `false` only if a view of the same buffer holds none of them.
    pub fn may_meet(&self, view: &Layout) -> bool {
        view.bounds().is_some_and(|(least, greatest)| least <= self.bounds.1 && self.bounds.0 <= greatest)
            && Region::covering(view, self.frame).may_meet(self.region)
    }
}

/// Before a kernel overwrites `target`, which may be anywhere in a node of `len` elements: whether the node's other views are
/// so few and small that they should be copied out, and not the target.
pub(crate) fn is_spared<'a>(target: &Layout, len: usize, readers: impl ExactSizeIterator<Item = &'a Layout>) -> bool {
    let is_worth_it = len >= WORTH_SPARING && readers.len() <= FEW_VIEWS && target.len() == len;
    let mut lens = readers.map(|reader| reader.distinct().len());
    let add = |sum: usize, len: usize| (len > 0).then(|| sum.saturating_add(len));
    is_worth_it && target.is_contiguous() && lens.try_fold(0, add).is_some_and(|sum| sum < len / 2)
}

/// How a view that is not empty is copied out: each of its elements once, as they lie in memory. Gives those, and the view's
/// layout in the dense copy.
pub(crate) fn copied_out(view: &Layout) -> (Layout, Layout) {
    let distinct = view.distinct();
    let order = long_axes(&distinct.shape, &distinct.axis_order());
    (distinct.permuted(&order), Layout::dense_in(&distinct.shape, &order).broadcast(&view.shape))
}
