//! Checks on shapes: size, axes and NumPy's broadcasting.

use super::Shape;
use crate::dtype::DType;
use crate::error::{Error, Result};

pub(crate) const MAX_AXES: usize = 32;

/// The number of elements, if an array of this shape and type can exist.
pub(crate) fn checked_len(operation: &'static str, shape: &[usize], dtype: DType) -> Result<usize> {
    if shape.len() > MAX_AXES {
        return Err(Error::shape(operation, shape, format!("it has {} axes; the limit is {MAX_AXES}", shape.len())));
    }
    // An empty axis counts as 1, so that the strides of an empty array fit too.
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1)));
    match bytes {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(shape.iter().product()),
        _ => Err(Error::shape(operation, shape, format!("its size in bytes, as {dtype}, overflows isize"))),
    }
}

pub(crate) fn check_axis(operation: &'static str, shape: &[usize], axis: usize) -> Result<()> {
    if axis < shape.len() { Ok(()) } else { Err(Error::shape(operation, shape, format!("it has no axis {axis}"))) }
}

/// The shape that both broadcast to.
pub(crate) fn broadcast_shapes(operation: &'static str, left: &[usize], right: &[usize]) -> Result<Shape> {
    let rank = left.len().max(right.len());
    let length = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |own| shape[own]);
    (0..rank)
        .map(|axis| match (length(left, axis), length(right, axis)) {
            (a, b) if a == b || b == 1 => Ok(a),
            (1, b) => Ok(b),
            (a, b) => Err((axis, a, b)),
        })
        // The last axes are matched first, so a clash there is the one to report.
        .rev()
        .collect::<Result<Shape, _>>()
        .map(|mut shape| {
            shape.reverse();
            shape
        })
        .map_err(|(axis, a, b)| Error::mismatch(operation, left, right, format!("axis {axis} has lengths {a} and {b}")))
}

/// Checks that `source` broadcasts to exactly `target`.
#[inline]
pub(crate) fn check_broadcast(operation: &'static str, target: &[usize], source: &[usize]) -> Result<()> {
    let fits = |(len, own): (&usize, &usize)| own == len || *own == 1;
    if source.len() <= target.len() && target.iter().rev().zip(source.iter().rev()).all(fits) {
        return Ok(());
    }
    refuse_broadcast(operation, target, source)
}

#[cold]
fn refuse_broadcast(operation: &'static str, target: &[usize], source: &[usize]) -> Result<()> {
    broadcast_shapes(operation, target, source)?;
    Err(Error::mismatch(operation, target, source, format!("{source:?} does not broadcast to {target:?}")))
}

/// The `index`-th of `count` nearly equal shares of `0..total`. The first ones are the longer.
pub(crate) fn share(total: usize, index: usize, count: usize) -> std::ops::Range<usize> {
    let bound = |index: usize| total / count * index + index.min(total % count);
    bound(index)..bound(index + 1)
}
