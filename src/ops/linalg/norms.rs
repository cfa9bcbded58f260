//! The norms of vectors.

use ndarray::Axis;
use num_traits::{Float as _, One, ToPrimitive, Zero};

use crate::array::{Float, Inexact, OffloadArray};
use crate::error::{Error, OrPanic};
use crate::handle::Caller;
use crate::layout::check_axis;

impl<T: Inexact> OffloadArray<T> {
    /// The norm `(Σ |x|ᵖ)^(1/p)` of all elements, for an `order` p such as 2. ∞ gives the largest magnitude, −∞ the least, and 0 the
    /// number of elements other than 0. It overflows only if the norm itself does. No elements give 0.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let x = Device::best()?.new_stream()?.array(&[3.0_f32, -4.0])?;
    /// assert_eq!([x.vector_norm(1.0).item()?, x.vector_norm(2.0).item()?], [7.0, 5.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "norm")]
    pub fn vector_norm(&self, order: f64) -> OffloadArray<T::Magnitude> {
        let _caller = Caller::pin();
        self.permuted_axes(&self.handle.layout().axis_order()[..]).flatten().vector_norm_axis(Axis(0), order)
    }

    /// [`vector_norm`](Self::vector_norm) along one axis, which the result lacks.
    #[track_caller]
    pub fn vector_norm_axis(&self, axis: Axis, order: f64) -> OffloadArray<T::Magnitude> {
        let _caller = Caller::pin();
        check_axis("take the norm of", self.shape(), axis.0).or_panic();
        assert!(!order.is_nan(), "{}", Error::argument("take a norm", "its order is NaN"));
        if order == 1.0 || self.len_of(axis) == 0 {
            return self.abs().sum_axis(axis);
        } else if order == 2.0 {
            return self.length(axis);
        } else if order == 0.0 {
            return self.count_nonzero_axis(axis).cast();
        }
        let sizes = self.abs();
        let extreme = if order > 0.0 { sizes.max_axis(axis) } else { sizes.min_axis(axis) };
        if order.is_infinite() {
            return extreme;
        }
        let units = (extreme.is_finite() & extreme.greater(T::Part::zero())).if_else(&extreme, T::Part::one());
        (sizes / units.insert_axis(axis)).powf(T::Part::of(order)).sum_axis(axis).powf(T::Part::of(order.recip()))
            * units
    }

    /// Blue's method: one pass sums the squares at three scales, of which one has neither overflowed nor underflowed.
    fn length(&self, axis: Axis) -> OffloadArray<T::Part> {
        let top = T::Part::max_value().log2().round().to_f64().expect("it is a float");
        let [large, factor] = [0.5, 0.6875].map(|share| T::Part::of((top * share).exp2()));
        let scaled = |x: &Self, factor: T::Part| {
            x.times(&self.stream().full((), factor).or_panic()).squared().sum_axis(axis).sqrt() / factor
        };
        let squares = self.squared();
        // Scaling the ordinary elements down would make subnormal numbers, which are slow.
        let (huge, tiny) =
            (scaled(&squares.less(large).if_else(T::zero(), self), factor.recip()), scaled(self, factor));
        let sum = squares.sum_axis(axis);
        sum.equal(T::Part::infinity()).if_else(huge, sum.less(large.recip()).if_else(tiny, sum.sqrt()))
    }
}
