//! Reductions, of a whole array and along an axis.

use ndarray::Axis;

use super::{Element, Inexact, Number, OffloadArray, Real};
use crate::dtype::Scalar;
use crate::error::{Error, OrPanic};
use crate::handle::Input;
use crate::ir::{Op, Reducer};
use crate::layout::check_axis;

macro_rules! reductions {
    ($($(#[$doc:meta])* $whole:ident $along:ident -> $result:ty, |$array:ident, $axis:ident| $body:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// The result is a 0-d array that stays on the device; [`item`](Self::item) reads it.
        #[track_caller]
        pub fn $whole(&self) -> OffloadArray<$result> {
            let ($array, $axis) = (self, None);
            $body
        }

        #[doc = concat!("[`", stringify!($whole), "`](Self::", stringify!($whole), ") along one axis, which the result lacks.")]
        #[track_caller]
        pub fn $along(&self, axis: Axis) -> OffloadArray<$result> {
            check_axis(concat!("apply `", stringify!($along), "` to"), self.shape(), axis.0).or_panic();
            let ($array, $axis) = (self, Some(axis.0));
            $body
        }
    )*};
}

impl<T: Element> OffloadArray<T> {
    /// The number of elements that each result is made of.
    fn folded_len(&self, axis: Option<usize>) -> usize {
        axis.map_or(self.len(), |axis| self.shape()[axis])
    }

    #[track_caller]
    fn fold<U: Element>(&self, reducer: Reducer, axis: Option<usize>) -> OffloadArray<U> {
        OffloadArray::new(self.handle.reduced(reducer, axis).or_panic())
    }

    #[track_caller]
    fn extreme<U: Element>(&self, name: &'static str, reducer: Reducer, axis: Option<usize>) -> OffloadArray<U> {
        if self.folded_len(axis) == 0 {
            panic!("{}", Error::shape(name, self.shape(), "there are no elements to choose from"));
        }
        self.fold(reducer, axis)
    }

    reductions! {
        /// The number of elements other than 0 (or `false`).
        count_nonzero count_nonzero_axis -> i64, |a, axis| a.cast::<bool>().cast::<i64>().fold(Reducer::Sum, axis);
    }
}

impl OffloadArray<bool> {
    reductions! {
        /// Whether some element is true; false if there are none.
        any any_axis -> bool, |a, axis| a.fold(Reducer::Max, axis);
        /// Whether every element is true; true if there are none.
        all all_axis -> bool, |a, axis| a.fold(Reducer::Min, axis);
    }
}

impl<T: Number> OffloadArray<T> {
    reductions! {
        /// The sum, added as a tree; 0 if there are no elements. Integers wrap.
        sum sum_axis -> T, |a, axis| a.fold(Reducer::Sum, axis);
        /// The product; 1 if there are no elements. Integers wrap.
        #[doc(alias = "prod")]
        product product_axis -> T, |a, axis| a.fold(Reducer::Product, axis);
    }
}

impl<T: Inexact> OffloadArray<T> {
    reductions! {
        /// The mean; NaN if there are no elements.
        mean mean_axis -> T, |a, axis| {
            let count = Input::Scalar(Scalar::float(T::DTYPE.real(), a.folded_len(axis) as f64));
            a.fold::<T>(Reducer::Sum, axis).combined("average", Op::Div, count).or_panic()
        };
    }
}

impl<T: Real> OffloadArray<T> {
    reductions! {
        /// The least element, or NaN if there is one. Panics if there are no elements. For pairs, see
        /// [`minimum`](Self::minimum).
        min min_axis -> T, |a, axis| a.extreme("take the min of", Reducer::Min, axis);
        /// The greatest element, or NaN if there is one. Panics if there are no elements. For pairs, see
        /// [`maximum`](Self::maximum).
        max max_axis -> T, |a, axis| a.extreme("take the max of", Reducer::Max, axis);
        /// The position, in logical C order, of the first least element or first NaN. Panics if there are no elements.
        argmin argmin_axis -> i64, |a, axis| a.extreme("take the argmin of", Reducer::ArgMin, axis);
        /// The position, in logical C order, of the first greatest element or first NaN. Panics if there are no elements.
        argmax argmax_axis -> i64, |a, axis| a.extreme("take the argmax of", Reducer::ArgMax, axis);
    }
}
