//! Reductions, of a whole array and along an axis: short spellings of [`OffloadArray::over`].

use ndarray::Axis;

use super::{Element, Floating, Number, OffloadArray, Real};

macro_rules! reductions {
    ($($(#[$doc:meta])* $whole:ident $along:ident -> $result:ty;)*) => {$(
        $(#[$doc])*
        ///
        /// The result is a 0-d array that stays on the device; [`item`](Self::item) reads it.
        #[track_caller]
        pub fn $whole(&self) -> OffloadArray<$result> {
            self.over(..).$whole()
        }

        #[doc = concat!("[`", stringify!($whole), "`](Self::", stringify!($whole), ") along one axis, which the result lacks.")]
        #[track_caller]
        pub fn $along(&self, axis: Axis) -> OffloadArray<$result> {
            self.over_for(concat!("apply `", stringify!($along), "` to"), axis).$whole()
        }
    )*};
}

impl<T: Element> OffloadArray<T> {
    reductions! {
        /// The number of elements other than 0 (or `false`).
        count_nonzero count_nonzero_axis -> i64;
    }
}

impl OffloadArray<bool> {
    reductions! {
        /// Whether some element is true; false if there are none.
        any any_axis -> bool;
        /// Whether every element is true; true if there are none.
        all all_axis -> bool;
    }
}

impl<T: Number> OffloadArray<T> {
    reductions! {
        /// The sum, added as a tree; 0 if there are no elements. Integers wrap.
        sum sum_axis -> T;
        /// The product; 1 if there are no elements. Integers wrap.
        #[doc(alias = "prod")]
        product product_axis -> T;
    }
}

impl<T: Floating> OffloadArray<T> {
    reductions! {
        /// The mean; NaN if there are no elements.
        mean mean_axis -> T;
    }
}

impl<T: Real> OffloadArray<T> {
    reductions! {
        /// The least element, or NaN if there is one. Panics if there are no elements. For pairs, see
        /// [`minimum`](Self::minimum).
        min min_axis -> T;
        /// The greatest element, or NaN if there is one. Panics if there are no elements. For pairs, see
        /// [`maximum`](Self::maximum).
        max max_axis -> T;
        /// The position, in logical C order, of the first least element or first NaN. Panics if there are no elements.
        argmin argmin_axis -> i64;
        /// The position, in logical C order, of the first greatest element or first NaN. Panics if there are no elements.
        argmax argmax_axis -> i64;
    }
}
