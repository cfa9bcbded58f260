//! Reads a benchmark's arguments and environment, and runs the cases that they choose.

use std::env;
use std::process::ExitCode;

use offload_array::Device;

use super::{Outcome, Timing};

/// Beyond this, a stencil has no interior.
const MAX_SHRINK: usize = 1 << 20;

/// What the user asked for.
pub struct Settings {
    pub device: Device,
    /// `SHRINK`: the number that element counts are divided by, roughly.
    pub shrink: usize,
    verbose: bool,
    /// What chooses the cases.
    pub names: Vec<String>,
}

impl Settings {
    fn read() -> Outcome<Self> {
        let (mut names, mut verbose) = (Vec::new(), false);
        for argument in env::args().skip(1) {
            match argument.as_str() {
                // Cargo passes this to every benchmark.
                "--bench" => {}
                "--verbose" => verbose = true,
                option if option.starts_with('-') => {
                    return Err("usage: [OFFLOAD_DEVICE=NAME] [SHRINK=K] BENCHMARK [--verbose] [NAME...]".into());
                }
                _ => names.push(argument),
            }
        }
        let text = env::var("SHRINK").unwrap_or_else(|_| "1".to_owned());
        let shrink = text.parse().ok().filter(|shrink| (1..=MAX_SHRINK).contains(shrink));
        let shrink =
            shrink.ok_or_else(|| format!("SHRINK is `{text}`; it must be an integer from 1 to {MAX_SHRINK}"))?;
        Ok(Self { device: Device::best()?, shrink, verbose, names })
    }

    /// With `--verbose`, prints the device's counters on stderr.
    pub fn print_counters(&self, name: &str, timing: &Timing) {
        if self.verbose {
            eprintln!("  {name}: {timing}");
        }
    }

    /// Measures the cases whose name `matches` an argument, or all if there is none. One failure does not stop the rest.
    pub fn for_each_chosen<C>(
        &self,
        cases: &[(&str, C)],
        matches: fn(&str, &str) -> bool,
        mut measure: impl FnMut(&str, &C) -> Outcome,
    ) -> Outcome {
        if let Some(unknown) = self.names.iter().find(|wanted| !cases.iter().any(|(name, _)| matches(name, wanted))) {
            let known: Vec<&str> = cases.iter().map(|(name, _)| *name).collect();
            return Err(format!("no case named `{unknown}`; this benchmark has: {}", known.join(", ")).into());
        }
        let mut failed = Vec::new();
        for (name, case) in cases {
            let chosen = self.names.is_empty() || self.names.iter().any(|wanted| matches(name, wanted));
            if chosen && let Err(error) = measure(name, case) {
                println!("{name} failed: {error}");
                failed.push(*name);
            }
        }
        if failed.is_empty() { Ok(()) } else { Err(format!("these failed: {}", failed.join(", ")).into()) }
    }
}

/// The body of a benchmark's `main`. It names the device on stderr, in a line that `compare.py` reads.
pub fn run(benchmark: impl FnOnce(&Settings) -> Outcome) -> ExitCode {
    let outcome = Settings::read().and_then(|settings| {
        eprintln!("{}: {}", if settings.device.is_gpu() { "GPU" } else { "CPU" }, settings.device);
        benchmark(&settings)
    });
    if let Err(error) = &outcome {
        eprintln!("error: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
