//! Tests that need the private parts of several layers.

mod faults;
mod faulty;
#[cfg(feature = "cuda")]
mod nvrtc;
mod ranges;
