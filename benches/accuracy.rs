//! Applies each maths function to the inputs in one archive, and saves the results in another. `accuracy.py` makes the
//! inputs, runs this, and measures the errors.
//!
//! `[OFFLOAD_DEVICE=NAME] cargo bench --bench accuracy -- INPUTS.npz RESULTS.npz`

use offload_array::prelude::*;
use offload_array::{Float, Inexact, Npz, NpzWriter, Result};

/// Each method's name and result. Those after the semicolon take `$y` too.
macro_rules! results {
    ($x:ident, $y:ident: $($unary:ident),*; $($binary:ident),*) => {
        vec![$((stringify!($unary), $x.$unary()),)* $((stringify!($binary), $x.$binary($y)),)*]
    };
}

type Results<T> = Vec<(&'static str, OffloadArray<T>)>;

fn real<T: Float>(x: &OffloadArray<T>, y: &OffloadArray<T>) -> Results<T> {
    results!(x, y: cbrt, exp_m1, ln_1p, erf, erfc, erf_inv, gamma, ln_gamma, expit, j0, j1, i0, to_degrees, to_radians; atan2, hypot, logaddexp, xlogy)
}

fn complex<F: Float>(z: &OffloadArray<Complex<F>>, _: &OffloadArray<Complex<F>>) -> Results<Complex<F>> {
    vec![("abs", z.abs().cast()), ("arg", z.arg().cast())]
}

fn save<T: Inexact>(
    (stream, inputs): (&Stream, &Npz),
    archive: NpzWriter,
    own: fn(&OffloadArray<T>, &OffloadArray<T>) -> Results<T>,
) -> Result<NpzWriter> {
    let input = |name: &str| inputs.member(&format!("{}.{name}", T::DTYPE))?.load::<T>(stream);
    let (x, y) = (&input("x")?, &input("y")?);
    let mut results = results!(x, y:
        recip, sqrt, exp, exp2, ln, log2, log10, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh;
        pow, log
    );
    results.extend([("div", x / y), ("powi", x.powi(-3))].into_iter().chain(own(x, y)));
    stream.flush()?;
    results
        .iter()
        .try_fold(archive, |archive, (name, result)| archive.with_array(&format!("{}.{name}", T::DTYPE), result))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paths: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [inputs, results] = &paths[..] else {
        eprintln!("accuracy: nothing to do without INPUTS.npz and RESULTS.npz; run benches/accuracy.py");
        return Ok(());
    };
    let from = (&Device::best()?.new_stream()?, &Npz::open(inputs)?);
    let archive = save::<f32>(from, NpzWriter::create(results)?, real)?;
    let archive = save::<f64>(from, archive, real)?;
    let archive = save::<Complex32>(from, archive, complex)?;
    Ok(save::<Complex64>(from, archive, complex)?.finish()?)
}
