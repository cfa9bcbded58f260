//! Decides how pending nodes become kernels. It reads a graph and a device's facts, and changes neither.
//!
//! [`survey`] lists the work and makes its key. [`notes`] weighs its nodes, and [`roots`] picks those that begin a kernel.
//! A [`KernelBuilder`] takes in everything below a root, and chooses what to store. [`lower`] turns that into the IR, and
//! [`tune`] into loops for a GPU.

mod builder;
mod lower;
mod lowered;
mod notes;
mod roots;
mod survey;
mod tune;

pub(crate) use builder::{Extras, KernelBuilder, Obstacle};
pub(crate) use lower::lower;
pub(crate) use lowered::{Geometry, Lowered};
pub(crate) use notes::{Cause, Need, Notes};
pub(crate) use survey::Survey;
pub(crate) use tune::can_fold;
