//! Finds the views of a buffer that may meet another, without a pass over all of them.
//!
//! A row is known by its range of offsets. A column spans nearly all offsets, but few of their remainders by the length
//! of a row, so it is known by those.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::id::ViewId;
use crate::layout::Layout;

/// The period of a view that is known by its offsets themselves.
const NO_PERIOD: usize = usize::MAX;

/// A view's period, the logarithm of how far its offsets spread within that, its first place there, and the view.
/// A bound of a search has no view.
type Entry = ((usize, u32), usize, Option<ViewId>);

/// Empty views meet nothing, and are left out.
pub(super) struct Spans {
    buffer_len: usize,
    entries: BTreeSet<Entry>,
}

/// How far a layout's offsets spread once multiples of a period are taken off.
fn reach(layout: &Layout, period: usize) -> usize {
    let steps = layout.axes().map(|(len, stride)| (len - 1, stride.unsigned_abs()));
    steps.filter(|(_, stride)| !stride.is_multiple_of(period)).map(|(steps, stride)| steps * stride).sum()
}

impl Spans {
    pub fn new(buffer_len: usize) -> Self {
        Self { buffer_len, entries: BTreeSet::new() }
    }

    /// Under the period of which the view takes the least share.
    fn entry(&self, view: ViewId, layout: &Layout) -> Option<Entry> {
        let (least, _) = layout.bounds()?;
        let strides = layout.axes().filter(|&(len, stride)| len > 1 && stride != 0).map(|axis| axis.1.unsigned_abs());
        let share = |period: usize| (reach(layout, period) + 1) as f64 / period.min(self.buffer_len) as f64;
        let period = [NO_PERIOD].into_iter().chain(strides).min_by(|&a, &b| share(a).total_cmp(&share(b)))?;
        Some(((period, usize::BITS - reach(layout, period).leading_zeros()), least % period, Some(view)))
    }

    #[cold]
    pub fn insert(&mut self, view: ViewId, layout: &Layout) {
        self.entries.extend(self.entry(view, layout));
    }

    #[cold]
    pub fn remove(&mut self, view: ViewId, layout: &Layout) {
        self.entry(view, layout).map(|entry| self.entries.remove(&entry));
    }

    /// All views that meet `target`, and a few that only come near.
    pub fn near(&self, target: &Layout) -> SmallVec<[ViewId; 4]> {
        let mut views = SmallVec::new();
        let Some((least, _)) = target.bounds() else { return views };
        let group_from = |group| self.entries.range((group, 0, None)..).next().map(|entry| entry.0);
        let next_group = |&(period, class): &(usize, u32)| group_from((period, class + 1));
        for group @ (period, class) in std::iter::successors(group_from((0, 0)), next_group) {
            let (place, period) = ((least % period) as i128, period as i128);
            let (first, end) = (place + 1 - (1 << class), place + reach(target, group.0) as i128 + 1);
            // The places may wrap around the end of the period.
            let (start, len) = (first.rem_euclid(period), (end - first).min(period));
            for (start, end) in [(start, (start + len).min(period)), (0, (start + len - period).max(0))] {
                let entries = self.entries.range((group, start as usize, None)..(group, end as usize, None));
                views.extend(entries.filter_map(|entry| entry.2));
            }
        }
        views
    }
}
