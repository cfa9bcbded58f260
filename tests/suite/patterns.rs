//! One check for each way in which a kernel can walk memory. `loops`, `boundaries` and `reductions` choose the sizes.

use ndarray::{ArrayD, ArrayView1, ArrayViewD, SliceInfoElem, arr0};
use offload_array::prelude::*;
use offload_array::{Number, Real};

use crate::samples::{Sample, assert_holds, counts, noise, upload};
use crate::support::{Outcome, lacks};

/// `len` elements of two arrays, from the given starts, added into a new array and into a third in place.
pub fn runs<T: Number + Sample>(stream: &Stream, len: usize, [left, right, target]: [usize; 3]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let [a, b, mut c] = [1, 2, 3].map(|seed| noise(&[len + 20], seed));
    let (x, y, mut z) = (upload::<T>(stream, &a)?, upload::<T>(stream, &b)?, upload::<T>(stream, &c)?);
    let [left, right, target] = [left, right, target].map(|start| s![start..start + len]);
    let sum = &a.slice(left) + &b.slice(right);
    assert_holds(&(x.slice(left) + y.slice(right)), &sum);
    z.slice_assign(target, x.slice(left) + y.slice(right));
    c.slice_mut(target).assign(&sum);
    assert_holds(&z, &c);
    Ok(())
}

pub fn reversed<T: Number + Sample>(stream: &Stream, len: usize) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let a = noise(&[len], 1);
    let x = upload::<T>(stream, &a)?;
    assert_holds(&(x.reverse() - &x), &(&a.slice(s![..;-1]) - &a.slice(s![..])));
    Ok(())
}

pub fn strided<T: Number + Sample>(stream: &Stream, rows: usize, columns: usize) -> Outcome {
    let (a, mut b) = (noise(&[2 * rows, 3 * columns], 1), noise(&[rows, 2 * columns], 2));
    let (x, mut y) = (upload::<T>(stream, &a)?, upload::<T>(stream, &b)?);
    y.slice_assign(s![.., 1..;2], x.slice(s![..;-2, ..;3]));
    b.slice_mut(s![.., 1..;2]).assign(&a.slice(s![..;-2, ..;3]));
    assert_holds(&y, &b);
    Ok(())
}

/// A matrix plus a row minus a column.
pub fn broadcast<T: Number + Sample>(stream: &Stream, rows: usize, columns: usize) -> Outcome {
    let (a, row, column) = (noise(&[rows, columns], 1), noise(&[columns], 2), noise(&[rows, 1], 3));
    let result = upload::<T>(stream, &a)? + upload::<T>(stream, &row)? - upload::<T>(stream, &column)?;
    assert_holds(&result, &(a + row - column));
    Ok(())
}

/// An array of `shape` minus one whose axes lie in memory in another order.
pub fn permuted<T: Number + Sample>(stream: &Stream, shape: &[usize], axes: &[usize]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let b = noise(shape, 2);
    let turned = b.view().permuted_axes(axes);
    let a = noise(turned.shape(), 1);
    assert_holds(&(upload::<T>(stream, &a)? - upload::<T>(stream, &b)?.permuted_axes(axes)), &(&a - &turned));
    Ok(())
}

/// The interior, moved by `shift` along `axis`.
fn interior(rank: usize, axis: usize, shift: isize) -> Vec<SliceInfoElem> {
    let cut = |shift: isize| SliceInfoElem::Slice { start: 1 + shift, end: (shift < 1).then_some(shift - 1), step: 1 };
    (0..rank).map(|k| cut(if k == axis { shift } else { 0 })).collect()
}

/// The centre plus a difference along each axis, written to the interior of a second array.
pub fn stencil<T: Number + Sample>(stream: &Stream, shape: &[usize]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let (a, mut b) = (noise(shape, 1), noise(shape, 2));
    let (x, mut y) = (upload::<T>(stream, &a)?, upload::<T>(stream, &b)?);
    let centre = &interior(shape.len(), 0, 0)[..];
    let (mut sum, mut expected) = (x.slice(centre), a.slice(centre).to_owned());
    for axis in 0..shape.len() {
        let [ahead, behind] = [1, -1].map(|shift| interior(shape.len(), axis, shift));
        sum = sum + x.slice(&ahead[..]) - x.slice(&behind[..]);
        expected = expected + a.slice(&ahead[..]) - a.slice(&behind[..]);
    }
    y.slice_assign(centre, sum);
    b.slice_mut(centre).assign(&expected);
    assert_holds(&y, &b);
    Ok(())
}

fn folded(host: &ArrayViewD<'_, i64>, axis: Option<usize>, fold: fn(ArrayView1<'_, i64>) -> i64) -> ArrayD<i64> {
    match axis {
        Some(axis) => host.map_axis(Axis(axis), fold),
        None => arr0(fold(host.flatten().view())).into_dyn(),
    }
}

pub fn sum_of<T: Number + Sample>(x: &OffloadArray<T>, host: &ArrayViewD<'_, i64>, axis: Option<usize>) {
    println!("sum of {x:?} along {axis:?}");
    assert_holds(&axis.map_or_else(|| x.sum(), |axis| x.sum_axis(Axis(axis))), &folded(host, axis, |lane| lane.sum()));
}

/// `min` and `argmax`, flushed together.
pub fn extremes_of<T: Real + Sample>(x: &OffloadArray<T>, host: &ArrayViewD<'_, i64>, axis: Option<usize>) -> Outcome {
    println!("extremes of {x:?} along {axis:?}");
    let (least, place) = match axis {
        Some(axis) => (x.min_axis(Axis(axis)), x.argmax_axis(Axis(axis))),
        None => (x.min(), x.argmax()),
    };
    x.stream().flush()?;
    assert_holds(&least, &folded(host, axis, |lane| *lane.iter().min().unwrap()));
    assert_holds(&place, &folded(host, axis, |lane| (0..lane.len()).min_by_key(|&at| -lane[at]).unwrap() as i64));
    Ok(())
}

pub fn sum<T: Number + Sample>(stream: &Stream, shape: &[usize], axis: Option<usize>) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let host = counts(shape, 1);
    sum_of(&upload::<T>(stream, &host)?, &host.view(), axis);
    Ok(())
}

pub fn extremes<T: Real + Sample>(stream: &Stream, shape: &[usize], axis: Option<usize>) -> Outcome {
    let host = counts(shape, 2);
    extremes_of(&upload::<T>(stream, &host)?, &host.view(), axis)
}

/// Two row reductions, each read back by its own row, as in a softmax.
pub fn normalised_rows<T: Real + Sample>(stream: &Stream, rows: usize, columns: usize) -> Outcome {
    let a = counts(&[rows, columns], 3);
    let x = upload::<T>(stream, &a)?;
    let result = {
        let gap = x.max_axis(Axis(1)).insert_axis(Axis(1)) - &x;
        gap.sum_axis(Axis(1)).insert_axis(Axis(1)) - gap
    };
    let gap = &a.map_axis(Axis(1), |row| *row.iter().max().unwrap()).insert_axis(Axis(1)) - &a;
    assert_holds(&result, &(&gap.sum_axis(Axis(1)).insert_axis(Axis(1)) - &gap));
    Ok(())
}
