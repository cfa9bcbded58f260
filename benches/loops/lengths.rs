//! Loops whose arrays have another length at every step.

use offload_array::Result;
use offload_array::prelude::*;

use crate::Call;
use crate::inputs::Inputs;

/// Forward substitution: a dot product that grows, and one element written.
pub fn substitute(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(4096);
    let (a, mut x) = (inputs.noise(0, [n, n])?, inputs.noise(1, [n])?);
    Ok(Box::new(move || {
        for i in 0..n {
            let known = a.slice(s![i, ..i]).dot(x.slice(s![..i]));
            x.slice_assign(s![i], (x.slice(s![i]) - known) / (a.slice(s![i, i]) + n as f64));
        }
        Ok(x)
    }))
}

/// Gaussian elimination without pivoting: a block that shrinks.
pub fn eliminate(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(512);
    let mut a = inputs.noise(0, [n, n])? + 512.0 * inputs.stream.eye::<f64>(n)?;
    Ok(Box::new(move || {
        for k in 0..n - 1 {
            let factors = a.slice(s![k + 1.., k, NewAxis]) / a.slice(s![k, k]);
            a.slice_sub_assign(s![k + 1.., k + 1..], factors * a.slice(s![k, k + 1..]));
        }
        Ok(a)
    }))
}

/// A matrix of compressed sparse rows times a vector. A row has from 0 to 32 entries.
pub fn sparse_rows(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(4096);
    let ends = (inputs.integers(0, n)? % 33).cumsum(Axis(0));
    let (values, columns, x) = (inputs.noise(1, [32 * n])?, inputs.shuffled(32 * n, n)?, inputs.noise(2, [n])?);
    Ok(Box::new(move || {
        let (mut y, mut start) = (x.stream().zeros::<f64>(n)?, 0);
        for (row, end) in ends.to_vec()?.into_iter().map(|end| end as usize).enumerate() {
            let picked = x.select(Axis(0), columns.slice(s![start..end]));
            y.slice_assign(s![row], values.slice(s![start..end]).dot(picked));
            start = end;
        }
        Ok(y)
    }))
}

/// A covariance matrix, by rows of its upper half: a vector times a block that shrinks.
pub fn covariance(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(1024);
    let samples = inputs.noise(0, [128, n])?;
    Ok(Box::new(move || {
        let centred = &samples - samples.mean_axis(Axis(0));
        let mut matrix = samples.stream().zeros::<f64>([n, n])?;
        for i in 0..n {
            let row = centred.slice(s![.., i]).dot(centred.slice(s![.., i..])) / 127.0;
            matrix.slice_assign(s![i, i..], &row);
            matrix.slice_assign(s![i.., i], row);
        }
        Ok(matrix)
    }))
}

/// Durbin's recursion for a Toeplitz system: slices that grow, read backwards.
pub fn durbin(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(2000);
    let r = (inputs.noise(1, [n])? - 0.5) / n as f64;
    Ok(Box::new(move || {
        let (mut y, mut beta) = (r.stream().zeros::<f64>(n)?, r.stream().ones::<f64>(())?);
        let mut alpha = -r.slice(s![0]);
        y.slice_assign(s![0], &alpha);
        for k in 1..n {
            beta *= 1.0 - &alpha * &alpha;
            alpha = -(r.slice(s![k]) + r.slice(s![..k;-1]).dot(y.slice(s![..k]))) / &beta;
            y.slice_add_assign(s![..k], &alpha * y.slice(s![..k;-1]));
            y.slice_assign(s![k], &alpha);
        }
        Ok(y)
    }))
}

/// Particles that each draw a random number at every step, and die four times in a thousand.
pub fn survivors(inputs: &Inputs) -> Result<Call> {
    let (mut live, steps) = (inputs.stream.arange(1_i64, 8193, 1)?, inputs.length(1000));
    Ok(Box::new(move || {
        let mut totals = live.stream().zeros::<i64>(steps)?;
        for step in 0..steps {
            live = live * 48_271 % 2_147_483_647;
            live = live.filter((&live % 1000).greater_equal(4))?;
            totals.slice_assign(s![step], live.sum());
        }
        Ok(totals.cast())
    }))
}

/// A reduction, a matrix product and a transform, at each of 199 sizes.
pub fn shapes(inputs: &Inputs) -> Result<Call> {
    let largest = inputs.length(200);
    let (a, b) = (inputs.noise(0, [largest, largest])?, inputs.noise(1, [32, largest])?);
    Ok(Box::new(move || {
        let mut strengths = a.stream().zeros::<f64>(largest - 1)?;
        for n in 2..=largest {
            let block = a.slice(s![..n, ..n]);
            let signals = b.slice(s![.., ..n]).dot(&block) - 0.5 * block.sum_axis(Axis(0));
            strengths.slice_assign(s![n - 2], signals.rfft(Axis(1)).abs().mean());
        }
        Ok(strengths)
    }))
}
