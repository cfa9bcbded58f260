//! Loops of small products of a fixed size.

use offload_array::Result;
use offload_array::prelude::*;

use crate::Call;
use crate::inputs::Inputs;

/// Gradient descent on a network with one hidden layer.
pub fn train(inputs: &Inputs) -> Result<Call> {
    let (x, y, steps) = (inputs.noise(0, [256, 32])?, inputs.noise(1, [256, 4])?, inputs.steps(1000));
    let weights = (inputs.noise(2, [32, 64])? - 0.5, inputs.noise(3, [64, 4])? - 0.5);
    Ok(Box::new(move || {
        let (first, _) = steps.repeat(weights, |(mut first, mut second)| {
            let hidden = x.dot(&first).tanh();
            let error = (hidden.dot(&second) - &y) / 256.0;
            first -= 0.01 * x.t().dot(error.dot(second.t()) * (1.0 - &hidden * &hidden));
            second -= 0.01 * hidden.t().dot(&error);
            (first, second)
        })?;
        Ok(first)
    }))
}

/// The propagator of a linear system whose 16 by 16 matrix changes at every step.
pub fn matrix_chain(inputs: &Inputs) -> Result<Call> {
    let steps = inputs.length(4000);
    let (rates, mut propagator) = (inputs.noise(0, [steps, 16, 16])? - 0.5, inputs.stream.eye::<f64>(16)?);
    Ok(Box::new(move || {
        for step in 0..steps {
            propagator += 0.01 * rates.slice(s![step, .., ..]).dot(&propagator);
        }
        Ok(propagator)
    }))
}

/// The density matrix of a quantum system of eight levels, under a drive that rises.
pub fn complex_chain(inputs: &Inputs) -> Result<Call> {
    let hermitian = |seed| -> Result<_> {
        let z = (inputs.noise(seed, [8, 8])? - 0.5).to_complex(inputs.noise(seed + 100, [8, 8])? - 0.5);
        Ok(&z + z.t().conj())
    };
    let (rest, drive, mut density, steps) = (hermitian(0)?, hermitian(200)?, hermitian(400)?, inputs.length(2000));
    Ok(Box::new(move || {
        for step in 0..steps {
            let energy = &rest + &drive * (0.001 * step as f64);
            density += (energy.dot(&density) - density.dot(&energy)) * Complex64::new(0.0, -0.001);
        }
        Ok(density.re() + density.im())
    }))
}

/// QR by the modified Gram-Schmidt process, a pair of columns at a time.
pub fn gram_schmidt(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(96);
    let mut q = inputs.noise(0, [256, n])? - 0.5;
    Ok(Box::new(move || {
        let mut r = q.stream().zeros::<f64>([n, n])?;
        for k in 0..n {
            r.slice_assign(s![k, k], q.slice(s![.., k]).dot(q.slice(s![.., k])).sqrt());
            q.slice_div_assign(s![.., k], r.slice(s![k, k]));
            for j in k + 1..n {
                r.slice_assign(s![k, j], q.slice(s![.., k]).dot(q.slice(s![.., j])));
                q.slice_sub_assign(s![.., j], q.slice(s![.., k]) * r.slice(s![k, j]));
            }
        }
        // The squares of either factor alone add up to a number that is known beforehand.
        Ok(r + q.slice(s![-(n as isize).., ..]))
    }))
}
