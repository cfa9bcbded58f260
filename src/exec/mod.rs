//! Runs pending work: finds or plans its program, compiles, allocates, launches, and recovers from a lack of memory.

mod explain;
mod explanation;
mod kernel;
mod programs;
mod run;
mod scheduler;

pub use explanation::{Explanation, PlannedKernel};
pub(crate) use scheduler::Scheduler;
