//! Times a step: one round to warm up, then the median of five.

use std::fmt;
use std::time::Instant;

use offload_array::{Result, Stats, Stream};

const ROUNDS: usize = 5;

/// What one step costs.
pub struct Timing {
    pub microseconds: f64,
    launches: f64,
    /// Kernels first seen after the warm-up.
    late_compiles: u64,
    after: Stats,
}

/// Prints the device's counters.
impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} launches a step, {} compiles after the warm-up, peak {} bytes, {} bytes held at the end",
            self.launches, self.late_compiles, self.after.peak_bytes, self.after.bytes_in_use
        )
    }
}

/// Times rounds of `steps` calls. Each call is followed by a `flush`, and each round by a `sync`.
///
/// `step` must keep its results alive, or the flush has nothing to start.
pub fn time_steps(stream: &Stream, steps: usize, mut step: impl FnMut() -> Result<()>) -> Result<Timing> {
    let mut round = || -> Result<f64> {
        let start = Instant::now();
        for _ in 0..steps {
            step()?;
            stream.flush()?;
        }
        stream.sync()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / steps as f64)
    };
    let device = stream.device();
    stream.sync()?;
    round()?;
    device.reset_peak_bytes();
    let before = device.stats();
    let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let after = device.stats();
    rounds.sort_by(f64::total_cmp);
    Ok(Timing {
        microseconds: rounds[ROUNDS / 2],
        launches: (after.launches - before.launches) as f64 / (ROUNDS * steps) as f64,
        late_compiles: after.compiles - before.compiles,
        after,
    })
}
