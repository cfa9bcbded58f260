//! Runs pending work: finds or plans its program, compiles, allocates, launches, and recovers from a lack of memory.

mod body;
mod explain;
mod explanation;
mod kernel;
mod loop_passes;
mod merged;
mod pass;
mod program_passes;
mod programs;
mod run;
mod scheduler;
mod started;

pub(crate) use body::{Loop, Steps};
pub use explanation::{Explanation, PlannedKernel};
pub(crate) use scheduler::{Locked, Scheduler};
