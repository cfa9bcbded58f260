//! Fuses a long run of small operations in one pass, from the oldest on, with no outline and no program.
//!
//! In a loop over rows or elements, offsets and lengths change at every step, and checking a program's facts would cost more than
//! its kernels do. So here a value is computed inside its consumer if it has just one, which reads it as it lies. Any other is stored.
//! [`rules`] decides that, and [`build`] makes each kernel.

mod build;
mod rules;

pub(crate) use build::{GreedyKernel, Precedent};
pub(crate) use rules::{Greedy, Hindrance, Placing};
