//! Tests that need the private parts of several layers.

mod borrowing;
mod faults;
mod faulty;
#[cfg(feature = "gl")]
mod gl;
mod idle;
mod layers;
#[cfg(feature = "cuda")]
mod nvrtc;
mod planning;
mod plans;
mod ranges;
mod weak;
