//! Loops that compute a row or an element at a time, at offsets that move.

use offload_array::Result;
use offload_array::prelude::*;

use crate::Call;
use crate::inputs::Inputs;

/// Thomas's algorithm, for one tridiagonal system in each column.
pub fn thomas(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(1024);
    let (mut diagonal, mut x) = (inputs.noise(0, [n, 1024])? + 3.0, inputs.noise(1, [n, 1024])?);
    Ok(Box::new(move || {
        for i in 1..n {
            let weight = 1.0 / diagonal.slice(s![i - 1, ..]);
            diagonal.slice_sub_assign(s![i, ..], &weight);
            x.slice_add_assign(s![i, ..], weight * x.slice(s![i - 1, ..]));
        }
        x.slice_div_assign(s![-1, ..], diagonal.slice(s![-1, ..]));
        for i in (0..n - 1).rev() {
            x.slice_assign(s![i, ..], (x.slice(s![i, ..]) + x.slice(s![i + 1, ..])) / diagonal.slice(s![i, ..]));
        }
        Ok(x)
    }))
}

/// Dynamic time warping: each element needs the one before it.
pub fn align(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(128);
    let mut cost = inputs.noise(0, [n, n])?;
    Ok(Box::new(move || {
        for i in 1..n {
            for j in 1..n {
                let straight = cost.slice(s![i - 1, j]).minimum(cost.slice(s![i, j - 1]));
                let best = straight.minimum(cost.slice(s![i - 1, j - 1]));
                cost.slice_add_assign(s![i, j], best);
            }
        }
        Ok(cost)
    }))
}

/// A weighted sum of each window of 32 images. No step needs another.
pub fn pool(inputs: &Inputs) -> Result<Call> {
    let rows = inputs.length(64);
    let (images, weights) = (inputs.noise(0, [32, rows + 4, 68])?, inputs.noise(1, [5, 5])?);
    Ok(Box::new(move || {
        let mut pooled = images.stream().zeros([32, rows, 64])?;
        for i in 0..rows {
            for j in 0..64 {
                let weighted = images.slice(s![.., i..i + 5, j..j + 5]) * &weights;
                pooled.slice_assign(s![.., i, j], weighted.sum_axis(Axis(2)).sum_axis(Axis(1)));
            }
        }
        Ok(pooled)
    }))
}

/// Gauss-Seidel sweeps of a nine-point mean. A row takes seven neighbours at once, and the western one by elements.
pub fn seidel(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(50);
    let mut a = inputs.noise(0, [n, n])?;
    Ok(Box::new(move || {
        for _ in 0..4 {
            for i in 1..n - 1 {
                let three = |row: usize| a.slice(s![row, ..-2]) + a.slice(s![row, 1..-1]) + a.slice(s![row, 2..]);
                let known = three(i - 1) + a.slice(s![i, 2..]) + three(i + 1);
                a.slice_add_assign(s![i, 1..-1], known);
                for j in 1..n - 1 {
                    a.slice_add_assign(s![i, j], a.slice(s![i, j - 1]));
                    a.slice_div_assign(s![i, j], 9.0);
                }
            }
        }
        Ok(a)
    }))
}

/// A radial profile: the mean of the samples in each of 2000 rings.
pub fn masked_means(inputs: &Inputs) -> Result<Call> {
    let (samples, radius) = (inputs.noise(0, [16_000])?, inputs.shuffled(16_000, 16_000)?.cast::<f64>());
    let rings = inputs.length(2000);
    Ok(Box::new(move || {
        let mut means = samples.stream().zeros::<f64>(rings)?;
        for ring in 0..rings {
            let inner = 8.0 * ring as f64;
            let inside = radius.greater_equal(inner) & radius.less(inner + 8.0);
            means.slice_assign(s![ring], inside.if_else(&samples, 0.0).sum() / inside.count_nonzero().cast::<f64>());
        }
        Ok(means)
    }))
}

/// The trace of a band matrix, which is stored by rows, added up an element at a time.
pub fn trace(inputs: &Inputs) -> Result<Call> {
    let n = inputs.length(6000);
    let bands = inputs.noise(0, [n, 5])?;
    Ok(Box::new(move || {
        let mut total = bands.stream().zeros::<f64>(())?;
        for i in 0..n {
            total += bands.slice(s![i, 2]);
        }
        Ok(total)
    }))
}

/// CRC-32, a bit at a time: one chain of operations on 0-d integers.
pub fn crc(inputs: &Inputs) -> Result<Call> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let bytes = (inputs.integers(0, inputs.length(512))? % 256).cast::<u32>();
    Ok(Box::new(move || {
        let mut remainder = bytes.stream().full((), u32::MAX)?;
        for i in 0..bytes.len() {
            remainder ^= bytes.slice(s![i]);
            for _ in 0..8 {
                remainder = (&remainder >> 1) ^ ((&remainder & 1) * POLYNOMIAL);
            }
        }
        Ok((!remainder).cast())
    }))
}
