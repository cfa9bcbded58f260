//! The loops that must be written otherwise for `iterate`. As in JAX, a mask stands for a length that changes.

use offload_array::Result;
use offload_array::prelude::*;

use crate::inputs::Inputs;
use crate::stepping::relax;
use crate::{Array, Call};

fn row(a: &Array, i: &OffloadArray<i64>) -> Array {
    a.select(Axis(0), i)
}

fn element(a: &Array, i: &OffloadArray<i64>, j: &OffloadArray<i64>) -> Array {
    a.block_at(&[i, j], [1, 1])
}

pub fn settle(inputs: &Inputs) -> Result<Call> {
    let (stream, field) = (inputs.stream.clone(), inputs.noise(0, [inputs.length(96); 2])?);
    Ok(Box::new(move || {
        let first = (field, stream.ones(())?);
        let going = |(_, change): &(Array, Array)| Ok(change.greater(1e-6));
        let ((field, _), _) = stream.iterate_while(usize::MAX, first, going, |(field, _)| Ok(relax(field)))?;
        Ok(field)
    }))
}

pub fn thomas(inputs: &Inputs) -> Result<Call> {
    let (stream, n) = (inputs.stream.clone(), inputs.length(1024));
    let first = (inputs.noise(0, [n, 1024])? + 3.0, inputs.noise(1, [n, 1024])?);
    Ok(Box::new(move || {
        let (diagonal, mut x) = stream.iterate(1..n, first, |i, (mut diagonal, mut x)| {
            let weight = 1.0 / row(&diagonal, &(i - 1));
            let (pivots, sums) = (row(&diagonal, i) - &weight, row(&x, i) + weight * row(&x, &(i - 1)));
            diagonal.put(Axis(0), i, pivots);
            x.put(Axis(0), i, sums);
            Ok((diagonal, x))
        })?;
        x.slice_div_assign(s![-1, ..], diagonal.slice(s![-1, ..]));
        stream.iterate(2..=n, x, |k, mut x| {
            let i = n as i64 - k;
            x.put(Axis(0), &i, (row(&x, &i) + row(&x, &(&i + 1))) / row(&diagonal, &i));
            Ok(x)
        })
    }))
}

pub fn substitute(inputs: &Inputs) -> Result<Call> {
    let (stream, n) = (inputs.stream.clone(), inputs.length(4096));
    let (a, x) = (inputs.noise(0, [n, n])?, inputs.noise(1, [n])?);
    Ok(Box::new(move || {
        stream.iterate(0..n, x, |i, mut x| {
            let known = stream.arange(0, n as i64, 1)?.less(i).if_else(row(&a, i), 0.0).dot(&x);
            x.put(Axis(0), i, (row(&x, i) - known) / (element(&a, i, i).reshape(())? + n as f64));
            Ok(x)
        })
    }))
}

pub fn eliminate(inputs: &Inputs) -> Result<Call> {
    let (stream, n) = (inputs.stream.clone(), inputs.length(512));
    let a = inputs.noise(0, [n, n])? + 512.0 * stream.eye::<f64>(n)?;
    Ok(Box::new(move || {
        stream.iterate(0..n - 1, a, |k, a| {
            let later = stream.arange(0, n as i64, 1)?.greater(k);
            let factors = later.if_else(a.select(Axis(1), k) / element(&a, k, k).reshape(())?, 0.0);
            let pivot_row = later.if_else(row(&a, k), 0.0);
            Ok(a - factors.insert_axis(Axis(1)) * pivot_row)
        })
    }))
}

pub fn align(inputs: &Inputs) -> Result<Call> {
    let (stream, n) = (inputs.stream.clone(), inputs.length(128));
    let cost = inputs.noise(0, [n, n])?;
    Ok(Box::new(move || {
        stream.iterate(1..n, cost, |i, cost| {
            stream.iterate(1..n, cost, |j, mut cost| {
                let (above, left) = (i - 1, j - 1);
                let straight = element(&cost, &above, j).minimum(element(&cost, i, &left));
                let best = straight.minimum(element(&cost, &above, &left));
                cost.assign_at(&[i, j], element(&cost, i, j) + best);
                Ok(cost)
            })
        })
    }))
}

pub fn pool(inputs: &Inputs) -> Result<Call> {
    let (stream, rows) = (inputs.stream.clone(), inputs.length(64));
    let (images, weights) = (inputs.noise(0, [32, rows + 4, 68])?, inputs.noise(1, [5, 5])?);
    Ok(Box::new(move || {
        stream.iterate(0..rows * 64, stream.zeros([32, rows, 64])?, |k, mut pooled| {
            let starts = [stream.zeros(())?, k / 64, k % 64];
            let weighted = images.block_at(&starts, [32, 5, 5]) * &weights;
            pooled.assign_at(&starts, weighted.sum_axis(Axis(2)).sum_axis(Axis(1)).reshape([32, 1, 1])?);
            Ok(pooled)
        })
    }))
}
