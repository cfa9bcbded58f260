//! Prices options by Monte Carlo, beside their closed forms. The European one's paths are never stored.
//!
//! `cargo run --release --example monte_carlo`

use std::error::Error;
use std::f64::consts::SQRT_2;

use offload_array::prelude::*;

const SPOT: f64 = 100.0;
const STRIKE: f64 = 105.0;
const RATE: f64 = 0.03;
const VOLATILITY: f64 = 0.25;
/// The drift of the price's logarithm over the option's one year.
const DRIFT: f64 = RATE - VOLATILITY * VOLATILITY / 2.0;
const PATHS: usize = 1 << 22;
/// The Asian option averages the price on so many dates.
const DATES: usize = 16;
/// What `references.py` prints for the same random numbers.
const NUMPY: [f64; 2] = [9.110940849463946, 4.3212291779798235];

/// The value of a call on `SPOT · exp(x)`, where `x` is normal.
fn closed_form(mean: f64, variance: f64) -> f64 {
    let below = |x: f64| (1.0 + libm::erf(x / SQRT_2)) / 2.0;
    let distance = ((SPOT / STRIKE).ln() + mean) / variance.sqrt();
    let expected = SPOT * (mean + variance / 2.0).exp() * below(distance + variance.sqrt());
    (expected - STRIKE * below(distance)) * (-RATE).exp()
}

/// The same from samples of `x`, and its standard error.
fn estimate(x: OffloadArray<f64>) -> offload_array::Result<(f64, f64)> {
    let payoff = (SPOT * x.exp() - STRIKE).maximum(0.0) * (-RATE).exp();
    Ok((payoff.mean().item()?, payoff.std(1.0).item()? / (x.len() as f64).sqrt()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::best_for::<f64>()?;
    let (mut random, n) = (device.new_stream()?.random(2024), DATES as f64);
    let european = estimate(random.normal(PATHS, DRIFT, VOLATILITY)?)?;
    println!("{PATHS} paths on {device} took {} bytes at most", device.stats().peak_bytes);

    // The geometric mean of the prices is the exponential of the mean of their logarithms.
    let moves = random.normal([PATHS / DATES, DATES], DRIFT / n, VOLATILITY / n.sqrt())?;
    let asian = estimate(moves.cumsum(Axis(1)).mean_axis(Axis(1)))?;
    let spread = (n + 1.0) * (2.0 * n + 1.0) / (6.0 * n * n);
    let exact = [
        closed_form(DRIFT, VOLATILITY.powi(2)),
        closed_form(DRIFT * (n + 1.0) / (2.0 * n), VOLATILITY.powi(2) * spread),
    ];

    for (k, (name, (price, error))) in [("European", european), ("geometric Asian", asian)].into_iter().enumerate() {
        println!("{name} call: {price:.4} ± {error:.4}; its closed form is {:.4}", exact[k]);
        if (price - exact[k]).abs() > 4.0 * error || (price / NUMPY[k] - 1.0).abs() > 1e-10 {
            return Err(format!("that is too far from the closed form, or from NumPy's {}", NUMPY[k]).into());
        }
    }
    Ok(())
}
