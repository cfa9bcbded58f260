//! Three NumPy programs, ported line by line and not tuned. `ports.py` has the originals, and runs both.
//! Prints the time of a step in microseconds, its launches, and some sums to compare.
//!
//! `[OFFLOAD_DEVICE=NAME] cargo bench --bench ports -- PROGRAM SIZE STEPS`

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts its end from the back")]

mod kmeans;
mod lattice_boltzmann;
mod shallow_water;

use std::time::Instant;

use offload_array::Result;
use offload_array::prelude::*;

/// What a program's result is checked by.
type Sums = Vec<(&'static str, f64)>;

const ROUNDS: usize = 4;

struct Clock {
    stream: Stream,
    steps: usize,
}

impl Clock {
    /// Runs some rounds of steps, with no flush within a round, and prints the time of the fastest.
    fn time(&self, mut step: impl FnMut() -> Result<()>) -> Result<()> {
        let (before, mut best) = (self.stream.device().stats(), f64::INFINITY);
        for _ in 0..ROUNDS {
            let start = Instant::now();
            (0..self.steps).try_for_each(|_| step())?;
            self.stream.sync()?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        let launches = self.stream.device().stats().launches - before.launches;
        println!("time {}", best * 1e6 / self.steps as f64);
        println!("launches {}", launches as f64 / (ROUNDS * self.steps) as f64);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [name, size, steps] = &arguments[..] else {
        eprintln!("ports: nothing to do without PROGRAM SIZE STEPS; run benches/ports.py");
        return Ok(());
    };
    let program = match &name[..] {
        "kmeans" => kmeans::run,
        "lattice_boltzmann" => lattice_boltzmann::run,
        "shallow_water" => shallow_water::run,
        _ => {
            return Err(
                format!("no program named `{name}`; there are: kmeans, lattice_boltzmann, shallow_water").into()
            );
        }
    };
    let clock = Clock { stream: Device::best()?.new_stream()?, steps: steps.parse()? };
    program(&clock.stream, size.parse()?, &clock)?.iter().for_each(|(name, sum)| println!("{name} {sum:e}"));
    Ok(())
}
