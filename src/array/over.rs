//! Reductions over any axes. All others are calls of these.

use std::fmt;

use super::axes::chosen_axes;
use super::{Axes, Element, Floating, Number, OffloadArray, Real, RealFloating, Wide, WideFloat, nearest, zeroed};
use crate::dtype::Scalar;
use crate::error::{Error, OrPanic};
use crate::graph::AxisSet;
use crate::handle::{Caller, Input, Kept, Rule};
use crate::ir::{Op, Reducer};

/// An array and some of its axes, to be reduced. Made by [`OffloadArray::over`].
#[must_use = "it computes nothing until a reduction such as `sum` ends it"]
pub struct Over<'a, T> {
    pub(crate) array: &'a OffloadArray<T>,
    pub(crate) axes: AxisSet,
    pub(crate) keeps_axes: bool,
    /// Never set for a type that has no NaN.
    pub(crate) skips_nan: bool,
}

impl<T> Clone for Over<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Over<'_, T> {}

impl<T: Element> fmt::Debug for Over<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Over axes {:?} of {:?}", Vec::from_iter(self.folded_axes()), self.array)
    }
}

impl<T: Element> OffloadArray<T> {
    /// Begins a reduction over some [`Axes`], which the result lacks.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[1.0_f32, 2.0, 6.0, 4.0, f32::NAN, 8.0])?.reshape([2, 3])?;
    /// assert_eq!(a.over(-1).skip_nan().mean().to_vec()?, [3.0, 6.0]);
    /// assert_eq!(a.over(..).skip_nan().median().item()?, 4.0);
    /// assert_eq!(a.over(0).keepdims().max().shape(), [1, 3]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("axis", "keepdims", "nanmean", "nansum", "nanmax"))]
    pub fn over(&self, axes: impl Axes) -> Over<'_, T> {
        self.over_for("reduce", axes)
    }

    /// The same, with the name that a refusal has.
    #[track_caller]
    #[inline]
    pub(crate) fn over_for(&self, name: &'static str, axes: impl Axes) -> Over<'_, T> {
        let axes = chosen_axes(name, self.shape(), axes).or_panic().iter().fold(0, |set, axis| set | 1 << axis);
        Over { array: self, axes, keeps_axes: false, skips_nan: false }
    }
}

impl<T: Element> Over<'_, T> {
    /// Leaves each reduced axis in the result, with length 1, so that the result broadcasts with the array.
    pub fn keepdims(self) -> Self {
        Self { keeps_axes: true, ..self }
    }

    /// Leaves out the NaNs, as NumPy's `nansum` and its kin do. Where all elements are NaN, a sum is 0, a product 1, a position 0,
    /// and a mean, a spread, an extreme or a quantile NaN.
    pub fn skip_nan(self) -> Self {
        Self { skips_nan: T::DTYPE.real().is_float(), ..self }
    }

    /// The number of elements other than 0 (or `false`).
    #[track_caller]
    pub fn count_nonzero(self) -> OffloadArray<i64> {
        self.of(&self.with_nan_as(zeroed()).cast::<bool>().cast::<i64>()).fold(Reducer::Sum)
    }

    /// The sum in another type, to which each element is first [cast](OffloadArray::cast).
    #[track_caller]
    pub fn sum_as<U: Number>(self) -> OffloadArray<U> {
        self.of(&self.with_nan_as(zeroed()).cast::<U>()).fold(Reducer::Sum)
    }

    pub(crate) fn folded_axes(self) -> impl Iterator<Item = usize> {
        let axes = self.axes;
        (0..self.array.ndim()).filter(move |axis| axes >> axis & 1 == 1)
    }

    /// The number of elements that each result is made of.
    pub(crate) fn folded_len(self) -> usize {
        self.folded_axes().map(|axis| self.array.shape()[axis]).product()
    }

    /// The same reduction of another array of this shape.
    pub(crate) fn of<U: Element>(self, array: &OffloadArray<U>) -> Over<'_, U> {
        let skips_nan = self.skips_nan && U::DTYPE.real().is_float();
        Over { array, axes: self.axes, keeps_axes: self.keeps_axes, skips_nan }
    }

    /// A result that lacks the reduced axes, in the shape that has been asked for.
    pub(crate) fn shaped<U: Element>(self, result: OffloadArray<U>) -> OffloadArray<U> {
        match self.keeps_axes {
            true => result.rearranged(|layout| self.folded_axes().for_each(|axis| layout.insert_axis(axis))),
            false => result,
        }
    }

    /// It takes NaN as any other element.
    #[track_caller]
    fn fold<U: Element>(self, reducer: Reducer) -> OffloadArray<U> {
        self.shaped(OffloadArray::new(self.array.handle.reduced(reducer, self.axes).or_panic()))
    }

    #[track_caller]
    fn is_number(self) -> OffloadArray<bool> {
        self.array.equal(self.array)
    }

    /// Some values for the elements, with `filler` for those that are skipped.
    #[track_caller]
    pub(crate) fn masking<U: Element>(self, values: OffloadArray<U>, filler: U) -> OffloadArray<U> {
        if self.skips_nan { self.is_number().if_else(values, filler) } else { values }
    }

    #[track_caller]
    fn with_nan_as(self, filler: T) -> OffloadArray<T> {
        self.masking(self.array.clone(), filler)
    }

    /// How many elements of each result are not NaN.
    #[track_caller]
    pub(crate) fn numbers(self) -> OffloadArray<i64> {
        self.of(&self.is_number()).count_nonzero()
    }
}

impl Over<'_, bool> {
    /// Whether some element is true; false if there are none.
    #[track_caller]
    pub fn any(self) -> OffloadArray<bool> {
        self.fold(Reducer::Max)
    }

    /// Whether every element is true; true if there are none.
    #[track_caller]
    pub fn all(self) -> OffloadArray<bool> {
        self.fold(Reducer::Min)
    }
}

impl<T: Number> Over<'_, T> {
    /// The sum, added as a tree; 0 if there are no elements. Integers wrap.
    #[track_caller]
    pub fn sum(self) -> OffloadArray<T> {
        if self.skips_nan { self.sum_as() } else { self.fold(Reducer::Sum) }
    }

    /// The product; 1 if there are no elements. Integers wrap.
    #[track_caller]
    #[doc(alias = "prod")]
    pub fn product(self) -> OffloadArray<T> {
        self.of(&self.with_nan_as(T::one())).fold(Reducer::Product)
    }
}

impl<T: Floating> Over<'_, T> {
    /// The mean; NaN if there are no elements.
    #[track_caller]
    pub fn mean(self) -> OffloadArray<T> {
        let _caller = Caller::pin();
        self.per_element(self.sum_as::<Wide<T>>(), 0.0).cast()
    }

    /// Sums, over the number of their terms less `lost`, or over 0 if that is negative.
    pub(super) fn per_element<U: Number>(self, sums: OffloadArray<U>, lost: f64) -> OffloadArray<U> {
        if !self.skips_nan {
            let count = Scalar::float(U::DTYPE.real(), self.folded_len() as f64 - lost);
            return sums.combined("average", Op::Div, Input::Scalar(count)).or_panic();
        }
        let counts =
            (self.numbers().cast::<U::Magnitude>() - nearest::<U::Magnitude>(lost)).maximum(zeroed::<U::Magnitude>());
        sums.combined("average", Op::Div, counts.input()).or_panic()
    }
}

impl<T: Real> Over<'_, T> {
    /// The least element, or NaN if there is one. Panics if there are no elements.
    #[track_caller]
    pub fn min(self) -> OffloadArray<T> {
        self.extreme("take the min of", Reducer::Min)
    }

    /// The greatest element, or NaN if there is one. Panics if there are no elements.
    #[track_caller]
    pub fn max(self) -> OffloadArray<T> {
        self.extreme("take the max of", Reducer::Max)
    }

    /// The position of the first least element or first NaN, in the C order of the reduced axes. Panics if there are no elements.
    #[track_caller]
    pub fn argmin(self) -> OffloadArray<i64> {
        self.position("take the argmin of", [Reducer::ArgMin, Reducer::Min])
    }

    /// The same for the first greatest element.
    #[track_caller]
    pub fn argmax(self) -> OffloadArray<i64> {
        self.position("take the argmax of", [Reducer::ArgMax, Reducer::Max])
    }

    #[track_caller]
    pub(crate) fn insist_on_elements(self, name: &'static str) {
        if self.folded_len() == 0 {
            panic!("{}", Error::shape(name, self.array.shape(), "there are no elements to choose from"));
        }
    }

    #[track_caller]
    fn extreme(self, name: &'static str, reducer: Reducer) -> OffloadArray<T> {
        self.insist_on_elements(name);
        if !self.skips_nan {
            return self.fold(reducer);
        }
        let worst = nearest(if reducer == Reducer::Min { f64::INFINITY } else { f64::NEG_INFINITY });
        let extreme = self.of(&self.with_nan_as(worst)).fold::<T>(reducer);
        self.of(&self.is_number()).any().if_else(extreme, nearest::<T>(f64::NAN))
    }

    #[track_caller]
    fn position(self, name: &'static str, [locator, reducer]: [Reducer; 2]) -> OffloadArray<i64> {
        self.insist_on_elements(name);
        if !self.skips_nan {
            return self.fold(locator);
        }
        // An infinity in place of each NaN could come before a true one.
        self.of(&self.array.equal(self.keepdims().extreme(name, reducer)).cast::<u8>()).fold(Reducer::ArgMax)
    }
}

impl<T: RealFloating> Over<'_, T> {
    /// `ln(Σ eˣ)`, without early overflow; −∞ if there are no elements.
    #[track_caller]
    pub fn logsumexp(self) -> OffloadArray<T> {
        let _caller = Caller::pin();
        let x = self.with_nan_as(T::neg_infinity()).cast::<WideFloat<T>>();
        let (tracked, x) = (x.handle.clone(), x.detach());
        let top = self.of(&x).keepdims().fold::<WideFloat<T>>(Reducer::Max);
        let shift = top.is_finite().if_else(&top, zeroed::<WideFloat<T>>());
        let logarithms = self.of(&(x - &shift).exp()).fold::<WideFloat<T>>(Reducer::Sum).ln();
        let result = (shift.reshape(logarithms.shape()).or_panic() + logarithms).handle;
        let note = || (Rule::LogSumExp(self.axes), [Kept::array(&tracked), Kept::RESULT].into_iter().collect());
        OffloadArray::<WideFloat<T>>::new(result.noted([&tracked], note)).cast()
    }
}
