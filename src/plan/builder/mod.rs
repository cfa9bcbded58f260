//! Builds one fused kernel: [`kernel`] holds it, [`inline`] takes in a root and all that is pending below it, and [`outputs`]
//! chooses what it stores.

mod inline;
mod kernel;
mod outputs;
mod pieces;

pub(super) use kernel::{KernelBuilder, Obstacle};
