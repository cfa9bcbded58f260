//! Tests that need the private parts of several layers.

mod borrowing;
mod faults;
mod faulty;
#[cfg(feature = "gl")]
mod gl;
#[cfg(feature = "cuda")]
mod nvrtc;
mod ranges;
mod weak;
