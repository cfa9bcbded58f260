//! Turns pending work into a [`Program`]. It reads a graph and a device's facts, and compiles, allocates and launches nothing.
//!
//! A [`Survey`] lists the work, and splits it into an [`outline`] and the lengths and offsets that go with that. The
//! [`planner`] sees those only as [`terms`]. On its own copy of the [`work`] it picks the [`roots`], which begin a step, and has
//! the [`builder`] take everything below each into a kernel. For each run, [`lower`] and [`tune`] give a kernel its loops, and
//! large kernels may share [`passes`].

mod builder;
mod greedy;
mod lower;
mod lowered;
mod merging;
mod notes;
mod orphans;
mod outline;
mod passes;
mod planner;
mod program;
mod roots;
mod survey;
mod terms;
mod tune;
mod work;
mod writes;

pub(crate) use greedy::{Greedy, GreedyKernel, Hindrance, Placing, Precedent};
pub(crate) use lower::Lowering;
pub(crate) use lowered::{Geometry, Lowered};
pub(crate) use merging::{Division, Merging};
pub(crate) use orphans::is_over_budget;
pub(crate) use outline::{Cause, Remedies, Slot};
pub(crate) use passes::{Chain, Content, PlannedPass, Sweep, large_points, least_points};
pub(crate) use planner::plan;
pub(crate) use program::{Fused, Goal, Need, Program, Reason, Step};
pub(crate) use survey::{Arguments, Request, Survey};
pub(crate) use terms::{Bindings, Values};
