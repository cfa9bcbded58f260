//! Runs pending work: plans it or finds its program, compiles, allocates, launches, and recovers from a lack of memory.

mod explanation;
mod programs;
mod routine;
mod scheduler;
mod step;

pub use explanation::{Explanation, PlannedKernel};
pub(crate) use routine::{ITEMS, LaunchContext, MIN_ITEMS, MIN_LOCAL_BYTES, Use};
pub(crate) use scheduler::Scheduler;
