//! What the benchmarks share: their command line, and the way they time a step.

mod settings;
mod timing;

pub use settings::{Settings, run};
pub use timing::{Timing, time_steps};

/// The library's errors, and a benchmark's own.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
