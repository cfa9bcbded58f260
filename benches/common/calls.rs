//! Times single calls, however long they take. Only the benchmarks that need it include it.

use std::time::Instant;

use offload_array::{Result, Stream};

use crate::common::{Settings, time_steps};

/// Prints the microseconds of a call: the median of rounds of 10 ms, or the better of two long calls.
pub fn time_call(settings: &Settings, stream: &Stream, name: &str, mut call: impl FnMut() -> Result<()>) -> Result<()> {
    let mut once = || {
        let start = Instant::now();
        call().and_then(|()| stream.sync()).map(|()| start.elapsed().as_secs_f64())
    };
    let seconds = once().and_then(|_| once())?;
    if seconds > 0.1 {
        println!("{name} {:.1}", 1e6 * seconds.min(once()?));
    } else {
        let timing = time_steps(stream, (0.01 / seconds).ceil() as usize, call)?;
        println!("{name} {:.1}", timing.microseconds);
        settings.print_counters(name, &timing);
    }
    Ok(())
}
