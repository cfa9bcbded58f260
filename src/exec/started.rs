//! The timelines that have been given work, and must hand it to the device once the engine's lock is let go.

use smallvec::SmallVec;

use crate::runtime::Timeline;

#[derive(Default)]
pub(crate) struct Started(pub SmallVec<[&'static Timeline; 2]>);

impl Started {
    pub(super) fn add(&mut self, timeline: &'static Timeline) {
        if self.0.iter().all(|known| known.id != timeline.id) {
            self.0.push(timeline);
        }
    }
}
