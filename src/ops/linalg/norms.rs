//! The norms of vectors.

use ndarray::Axis;
use num_traits::{One, Zero};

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
            return self.over(axis).norm();
        } else if order == 0.0 {
            return self.count_nonzero_axis(axis).cast();
        }
        let sizes = self.abs();
        let extreme = if order > 0.0 { sizes.max_axis(axis) } else { sizes.min_axis(axis) };
        if order.is_infinite() {
            return extreme;
        }
        let units = (extreme.is_finite() & extreme.greater(T::Part::zero())).if_else(&extreme, T::Part::one());
        let sums = (sizes / units.insert_axis(axis)).powf(T::Part::of(order)).sum_axis(axis);
        // At 0 the root has no derivative.
        let sums =
            if sums.handle.is_tracked() { sums.equal(T::Part::zero()).if_else(sums.detach(), &sums) } else { sums };
        sums.powf(T::Part::of(order.recip())) * units
    }
}
