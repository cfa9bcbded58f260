//! Solves Poisson's equation on the unit square by conjugate gradients. The loop stays on the device, which looks
//! at the residual now and then.
//!
//! `cargo run --release --example poisson`

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use std::error::Error;

use offload_array::Pad;
use offload_array::prelude::*;

/// The points along each side, without the boundary, where the potential is 0.
const SIDE: usize = 255;
const STEPS_A_LOOK: usize = 50;
const MOST_LOOKS: usize = 100;
/// What `references.py` prints: the steps, the highest potential, and the energy.
const NUMPY: (usize, f64, f64) = (900, 0.4774964970085738, 0.39351485760241134);

type Grid = OffloadArray<f64>;

/// −∇², in five points.
fn laplace(u: &Grid) -> Grid {
    let rimmed = u.pad(&[(1, 1), (1, 1)], Pad::Constant(0.0));
    let vertical = rimmed.slice(s![..-2, 1..-1]) + rimmed.slice(s![2.., 1..-1]);
    (4.0 * u - vertical - rimmed.slice(s![1..-1, ..-2]) - rimmed.slice(s![1..-1, 2..])) * ((SIDE + 1) as f64).powi(2)
}

fn inner(a: &Grid, b: &Grid) -> Grid {
    a.flatten().dot(b.flatten())
}

/// The potential, the residual, the direction of the search, and the residual's squared norm.
type Search = [Grid; 4];

fn step([potential, residual, direction, norm]: Search) -> Search {
    let image = laplace(&direction);
    let length = &norm / inner(&direction, &image);
    let (potential, residual) = (potential + &length * &direction, residual - length * image);
    let new_norm = inner(&residual, &residual);
    let direction = &residual + &new_norm / norm * direction;
    [potential, residual, direction, new_norm]
}

fn main() -> Result<(), Box<dyn Error>> {
    let stream = Device::best_for::<f64>()?.new_stream()?;
    let x = stream.arange(1.0, (SIDE + 1) as f64, 1.0)? / (SIDE + 1) as f64;
    let bell = |centre: f64| (-200.0 * (&x - centre).pow(2.0)).exp();
    let charge = 100.0 * bell(0.3).outer(bell(0.4)) - 60.0 * bell(0.7).outer(bell(0.55));

    let goal = 1e-20 * inner(&charge, &charge);
    let ([potential, ..], looks) = stream.iterate_while(
        MOST_LOOKS,
        [stream.zeros_like(&charge)?, charge.clone(), charge.clone(), inner(&charge, &charge)],
        |[.., norm]| Ok(norm.greater(&goal)),
        |search| stream.iterate(0..STEPS_A_LOOK, search, |_, search| Ok(step(search))),
    )?;
    let steps = looks.item()? as usize * STEPS_A_LOOK;

    let (highest, energy) = (potential.max().item()?, (&potential * &charge).mean().item()? / 2.0);
    println!("{steps} steps on {}: highest potential {highest:.10}, energy {energy:.10}", stream.device());
    if steps != NUMPY.0 || (highest / NUMPY.1 - 1.0).abs().max((energy / NUMPY.2 - 1.0).abs()) > 1e-9 {
        return Err(format!("NumPy has {NUMPY:?}").into());
    }
    Ok(())
}
