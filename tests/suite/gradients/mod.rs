//! Gradients, and their own gradients, against central differences.

mod costs;
mod differences;
mod edges;
mod looping;
mod random;
mod rules;
