//! Runs many small kernels in one launch. They gather in a [`batch`] as steps of a few [`kinds`]. On a GPU, [`modules`] finds
//! kernels that know those kinds, and each [`launch`] gets a [`table`] of steps.

mod batch;
mod kinds;
mod launch;
mod modules;
mod salvage;
mod table;

pub(super) use batch::Step;
pub(super) use kinds::KindId;
pub(super) use launch::Merger;
