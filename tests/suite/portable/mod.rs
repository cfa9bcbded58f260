//! Portable kernels.

mod faults;
mod interpreter;
mod language;
mod misuse;
mod random;
mod splitting;
mod syntax;
