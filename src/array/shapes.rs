//! The ways to spell a shape and a slice.

use ndarray::{Dim, Dimension, SliceInfo, SliceInfoElem};

use crate::layout::{AxisOrder, Shape, c_order};

mod sealed {
    pub(crate) trait Lengths {
        fn lengths(&self) -> super::Shape;

        fn is_fortran(&self) -> bool {
            false
        }
    }

    pub(crate) trait Cuts {
        fn cuts(&self) -> &[super::SliceInfoElem];
    }
}

/// A shape: a length, or an array, tuple, slice or `Vec` of lengths. `[2, 3].f()` asks for Fortran order, of
/// a new array's memory or of `reshape`'s counting. It changes no value anywhere else.
pub trait IntoShape: sealed::Lengths {}

/// What [`s![]`](crate::s) makes, or a slice, array or `Vec` of ndarray's `SliceInfoElem`.
pub trait IntoSlice: sealed::Cuts {}

/// The lengths of the axes, and the order in which they lie in memory.
pub(crate) fn lengths_and_order(shape: impl IntoShape) -> (Shape, AxisOrder) {
    let lengths = shape.lengths();
    let mut order = c_order(lengths.len());
    if shape.is_fortran() {
        order.reverse();
    }
    (lengths, order)
}

macro_rules! shapes {
    ($([$($generics:tt)*] $type:ty, $shape:pat => $lengths:expr;)*) => {$(
        impl<$($generics)*> IntoShape for $type {}
        impl<$($generics)*> sealed::Lengths for $type {
            fn lengths(&self) -> Shape {
                let $shape = self;
                Shape::from_slice(&$lengths[..])
            }
        }
    )*};
}
shapes! {
    [] usize, &len => [len];
    [const N: usize] [usize; N], lengths => lengths;
    [const N: usize] &[usize; N], lengths => lengths;
    [] &[usize], lengths => lengths;
    [] Vec<usize>, lengths => lengths;
    [] &Vec<usize>, lengths => lengths;
    [] (), () => [0; 0];
    [] (usize,), &(a,) => [a];
    [] (usize, usize), &(a, b) => [a, b];
    [] (usize, usize, usize), &(a, b, c) => [a, b, c];
    [] (usize, usize, usize, usize), &(a, b, c, d) => [a, b, c, d];
    [] (usize, usize, usize, usize, usize), &(a, b, c, d, e) => [a, b, c, d, e];
    [] (usize, usize, usize, usize, usize, usize), &(a, b, c, d, e, f) => [a, b, c, d, e, f];
}

impl<I> IntoShape for Dim<I> where Self: Dimension {}

impl<I> sealed::Lengths for Dim<I>
where
    Self: Dimension,
{
    fn lengths(&self) -> Shape {
        self.as_array_view().iter().copied().collect()
    }
}

impl<D: Dimension> IntoShape for ndarray::Shape<D> {}

impl<D: Dimension> sealed::Lengths for ndarray::Shape<D> {
    fn lengths(&self) -> Shape {
        self.raw_dim().as_array_view().iter().copied().collect()
    }

    fn is_fortran(&self) -> bool {
        // ndarray keeps a shape's order to itself, and the strides of one long axis do not show it.
        format!("{self:?}").contains("strides: F")
    }
}

impl<T: AsRef<[SliceInfoElem]>, In: Dimension, Out: Dimension> IntoSlice for SliceInfo<T, In, Out> {}

impl<T: AsRef<[SliceInfoElem]>, In: Dimension, Out: Dimension> sealed::Cuts for SliceInfo<T, In, Out> {
    fn cuts(&self) -> &[SliceInfoElem] {
        self.as_ref()
    }
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> IntoSlice for $type {}
        impl<$($generics)*> sealed::Cuts for $type {
            fn cuts(&self) -> &[SliceInfoElem] {
                self
            }
        }
    )*};
}
slices!([] [SliceInfoElem], [const N: usize] [SliceInfoElem; N], [] Vec<SliceInfoElem>);

impl<S: IntoSlice + ?Sized> IntoSlice for &S {}

impl<S: IntoSlice + ?Sized> sealed::Cuts for &S {
    fn cuts(&self) -> &[SliceInfoElem] {
        (**self).cuts()
    }
}
