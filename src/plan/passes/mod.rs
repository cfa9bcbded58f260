//! Lets consecutive sweeps share a [pass](crate::ir::pass) over a GPU's memory.
//!
//! A [`Chain`] takes one [`Sweep`] after another, and lays its arrays on a torus of [`frame`]s. After each, it makes a [`schedule`] of
//! the rows that stages hand on, and finds the best [`tiling`] for that. The length that gains most by its [`costs`] becomes a pass, in [`assembly`].

mod assembly;
mod chain;
mod costs;
mod frame;
mod placing;
mod schedule;
mod sweep;
mod tiling;

pub(crate) use assembly::PlannedPass;
pub(crate) use chain::Chain;
pub(crate) use costs::{large_points, least_points};
pub(crate) use placing::Content;
pub(crate) use sweep::Sweep;
