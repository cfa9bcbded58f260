//! Portable kernels.

#![allow(clippy::type_complexity, reason = "a kernel lists its parameters as one tuple")]

mod faults;
mod interpreter;
mod language;
mod misuse;
mod random;
mod splitting;
mod syntax;
mod uneven;
