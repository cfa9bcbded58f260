//! Spread, and closeness.

use ndarray::Axis;
use num_traits::{ToPrimitive, Zero};

use super::{Inexact, OffloadArray, Operand};
use crate::dtype::Scalar;
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Input};
use crate::ir::Op;
use crate::layout::{broadcast_shapes, check_axis};

impl<T: Inexact> OffloadArray<T> {
    /// The variance, as a 0-d array: the sum of the squared distances from the mean, over `n − ddof`.
    /// A `ddof` of 0 gives the population's, and 1 the sample's. Panics unless it is from 0 to `n`.
    ///
    /// It stays accurate where the mean is far from zero.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[1e7_f32 - 2.0, 1e7, 1e7 + 2.0])?;
    /// assert_eq!(a.std(1.0).item()?, 2.0);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn var(&self, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.variance(None, ddof)
    }

    /// [`var`](Self::var) along one axis, which the result lacks.
    #[track_caller]
    pub fn var_axis(&self, axis: Axis, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        check_axis("take the variance of", self.shape(), axis.0).or_panic();
        self.variance(Some(axis), ddof)
    }

    /// The standard deviation: the root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.var(ddof).sqrt()
    }

    /// [`std`](Self::std) along one axis, which the result lacks.
    #[track_caller]
    pub fn std_axis(&self, axis: Axis, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.var_axis(axis, ddof).sqrt()
    }

    #[track_caller]
    fn variance(&self, axis: Option<Axis>, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        let _caller = Caller::pin();
        let (count, lost) =
            (axis.map_or(self.len(), |axis| self.shape()[axis.0]) as f64, ddof.to_f64().unwrap_or(f64::NAN));
        if !(0.0..=count).contains(&lost) {
            panic!(
                "{}",
                Error::shape(
                    "take the variance of",
                    self.shape(),
                    format!("a ddof of {ddof} is not from 0 to {count}")
                )
            );
        }
        let over = |array: OffloadArray<T::Magnitude>, divisor: f64| {
            array
                .combined::<T::Magnitude>("average", Op::Div, Input::Scalar(Scalar::float(T::DTYPE.real(), divisor)))
                .or_panic()
        };
        let distances = self - axis.map_or_else(|| self.mean(), |axis| self.mean_axis(axis).insert_axis(axis));
        let (squares, bias) = match axis {
            Some(axis) => (distances.squared().sum_axis(axis), distances.sum_axis(axis)),
            None => (distances.squared().sum(), distances.sum()),
        };
        // The mean has been rounded, which the distances' own sum shows.
        let (bias, zero) = (bias.abs(), T::Magnitude::zero());
        let corrected = (&squares - over(bias.clone(), count) * bias).maximum(zero);
        let has_overflowed = corrected.not_equal(&corrected) & squares.greater(zero);
        over(has_overflowed.if_else(squares, corrected), count - lost)
    }

    pub(crate) fn squared(&self) -> OffloadArray<T::Magnitude> {
        let square = |op: Op| {
            let part: OffloadArray<T::Magnitude> = self.unary("square", op);
            &part * &part
        };
        if T::DTYPE.is_complex() { square(Op::Re) + square(Op::Im) } else { square(Op::Cast) }
    }

    /// Whether `|self − other| ≤ absolute + relative · |other|` everywhere, as in NumPy's `allclose`. The shapes
    /// broadcast. Equal infinities are close, and NaN is close to nothing. It is a read, and so waits.
    #[doc(alias("allclose"))]
    #[track_caller]
    pub fn all_close(&self, other: impl Operand<T>, relative: T::Magnitude, absolute: T::Magnitude) -> Result<bool> {
        let _caller = Caller::pin();
        let other = self.beside(other);
        self.handle.stream().check_device("compare", other.handle.stream())?;
        broadcast_shapes("compare", self.shape(), other.shape())?;
        let is_near = self.try_sub(&other)?.abs().less_equal(other.abs() * relative + absolute);
        (is_near & other.is_finite() | self.equal(&other)).all().item()
    }
}
