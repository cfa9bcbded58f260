//! Finds the views of a buffer whose offsets meet a range, without a pass over all of them.

use std::collections::BTreeSet;

use super::graph::ViewId;
use crate::layout::Layout;

/// Views by the logarithm of their reach, then by their least offset. Empty ones meet nothing, and are left out.
#[derive(Default)]
pub(super) struct Spans(BTreeSet<(u32, usize, Option<ViewId>)>);

fn entry(view: ViewId, layout: &Layout) -> Option<(u32, usize, Option<ViewId>)> {
    layout.bounds().map(|(least, greatest)| (usize::BITS - (greatest - least).leading_zeros(), least, Some(view)))
}

impl Spans {
    pub fn insert(&mut self, view: ViewId, layout: &Layout) {
        self.0.extend(entry(view, layout));
    }

    pub fn remove(&mut self, view: ViewId, layout: &Layout) {
        entry(view, layout).map(|entry| self.0.remove(&entry));
    }

    /// All views that meet `first..=last`, and a few that only come near.
    pub fn near(&self, (first, last): (usize, usize)) -> impl Iterator<Item = ViewId> + '_ {
        let class_from = |class: u32| self.0.range((class, 0, None)..).next().map(|entry| entry.0);
        std::iter::successors(class_from(0), move |class| class_from(class + 1)).flat_map(move |class| {
            let start = first.saturating_sub((1 << class) - 1);
            self.0.range((class, start, None)..(class, last + 1, None)).filter_map(|entry| entry.2)
        })
    }
}
