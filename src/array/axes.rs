//! The ways to name several axes.

use std::ops::RangeFull;

use ndarray::Axis;

use crate::error::{Error, Result};
use crate::layout::AxisOrder;

mod sealed {
    pub(crate) trait Numbers {
        /// As they were given, for an array of so many axes.
        fn numbers(&self, rank: usize) -> impl Iterator<Item = i128>;
    }
}

/// Some axes: an `isize`, an [`Axis`], an array, slice or `Vec` of either, or `..` for all. A negative one counts from the last.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    note = "give an `isize`, an `Axis`, an array or slice of either, or `..`; for a `usize`, write `Axis(n)`"
)]
pub trait Axes: sealed::Numbers {}

macro_rules! axes {
    ($([$($generics:tt)*] $type:ty, |$axes:pat_param, $rank:pat_param| $numbers:expr;)*) => {$(
        impl<$($generics)*> Axes for $type {}
        impl<$($generics)*> sealed::Numbers for $type {
            fn numbers(&self, $rank: usize) -> impl Iterator<Item = i128> {
                let $axes = self;
                $numbers
            }
        }
    )*};
    (lists of $($one:ty),*) => {$(
        axes! {
            [] [$one], |axes, rank| axes.iter().flat_map(move |axis| axis.numbers(rank));
            [const N: usize] [$one; N], |axes, rank| axes[..].numbers(rank);
            [] Vec<$one>, |axes, rank| axes[..].numbers(rank);
        }
    )*};
}
axes! {
    [] isize, |&axis, _| [axis as i128].into_iter();
    [] Axis, |&Axis(axis), _| [axis as i128].into_iter();
    [] RangeFull, |_, rank| 0..rank as i128;
    [A: Axes + ?Sized] &A, |&axes, rank| axes.numbers(rank);
}
axes!(lists of isize, Axis);

/// The axes of a shape that are named, in the order given. None may be named twice.
pub(crate) fn chosen_axes(operation: &'static str, shape: &[usize], axes: impl Axes) -> Result<AxisOrder> {
    let (rank, mut chosen) = (shape.len() as i128, AxisOrder::new());
    for number in axes.numbers(shape.len()) {
        if !(-rank..rank).contains(&number) {
            return Err(Error::shape(operation, shape, format!("it has no axis {number}")));
        }
        let axis = if number < 0 { number + rank } else { number } as usize;
        if chosen.contains(&axis) {
            return Err(Error::shape(operation, shape, format!("axis {axis} is named twice")));
        }
        chosen.push(axis);
    }
    Ok(chosen)
}
