//! Spread, size and closeness.

use ndarray::Axis;
use num_traits::{Float as _, ToPrimitive};

use smallvec::smallvec;

use super::{Floating, OffloadArray, Operand, Over, Wide, WidePart, nearest, zeroed};
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Kept, Rule};
use crate::ir::Op;
use crate::layout::broadcast_shapes;

impl<T: Floating> Over<'_, T> {
    /// The variance: the sum of the squared distances from the mean, over `n − ddof`. Panics unless `ddof` is from 0 to `n`.
    /// It stays accurate where the mean is far from zero.
    #[track_caller]
    pub fn var(self, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.variance(ddof).cast()
    }

    /// The standard deviation: the root of [`var`](Self::var).
    #[track_caller]
    pub fn std(self, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.variance(ddof).sqrt().cast()
    }

    #[track_caller]
    fn variance(self, ddof: T::Magnitude) -> OffloadArray<WidePart<T>> {
        let _caller = Caller::pin();
        let lost = self.array.checked_ddof("take the variance of", self.folded_len() as f64, ddof);
        let (x, plain) = (self.array.cast::<Wide<T>>(), Self { skips_nan: false, ..self });
        let distances = self.masking(&x - self.of(&x).keepdims().mean(), zeroed());
        // The mean has been rounded, which the distances' own sum shows.
        let (squares, bias) = (plain.of(&distances.squared()).sum(), plain.of(&distances.detach()).sum().abs());
        let zero = zeroed::<WidePart<T>>();
        let corrected = &squares - self.per_element(bias.clone(), 0.0) * bias;
        let corrected = corrected.less(zero).if_else(zero, &corrected);
        let has_overflowed = corrected.not_equal(&corrected) & squares.greater(zero);
        let variance = self.per_element(has_overflowed.if_else(squares, corrected), lost);
        match self.skips_nan {
            true => self.numbers().greater(lost as i64).if_else(variance, WidePart::<T>::nan()),
            false => variance,
        }
    }

    /// The root of the sum of the squared magnitudes. It overflows only if the norm itself does.
    #[track_caller]
    pub fn norm(self) -> OffloadArray<T::Magnitude> {
        // Blue's method: one pass sums the squares at three scales, of which one has neither overflowed nor underflowed.
        let (_caller, x) = (Caller::pin(), self.masking(self.array.cast::<Wide<T>>(), zeroed()));
        let (tracked, x) = (x.handle.clone(), x.detach());
        let top = WidePart::<T>::max_value().log2().round().to_f64().expect("it is a float");
        let [large, factor] = [0.5, 0.6875].map(|share| nearest::<WidePart<T>>((top * share).exp2()));
        let sum = |squares: &OffloadArray<WidePart<T>>| Self { skips_nan: false, ..self }.of(squares).sum();
        let scaled = |x: &OffloadArray<Wide<T>>, factor: WidePart<T>| {
            let scale = x.stream().full((), factor).or_panic();
            sum(&x.combined::<Wide<T>>("scale", Op::Mul, scale.input()).or_panic().squared()).sqrt() / factor
        };
        let squares = x.squared();
        // Scaling the ordinary elements down would make subnormal numbers, which are slow.
        let huge = scaled(&squares.less(large).if_else(zeroed::<Wide<T>>(), &x), factor.recip());
        let (tiny, total) = (scaled(&x, factor), sum(&squares));
        let norm = total.is_infinite().if_else(huge, total.less(large.recip()).if_else(tiny, total.sqrt())).handle;
        let note = || (Rule::Norm(self.axes), smallvec![Kept::array(&tracked), Kept::RESULT]);
        OffloadArray::<WidePart<T>>::new(norm.noted([&tracked], note)).cast()
    }
}

impl<T: Floating> OffloadArray<T> {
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
        self.over(..).var(ddof)
    }

    /// [`var`](Self::var) along one axis, which the result lacks.
    #[track_caller]
    pub fn var_axis(&self, axis: Axis, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.over_for("take the variance of", axis).var(ddof)
    }

    /// The standard deviation: the root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.over(..).std(ddof)
    }

    /// [`std`](Self::std) along one axis, which the result lacks.
    #[track_caller]
    pub fn std_axis(&self, axis: Axis, ddof: T::Magnitude) -> OffloadArray<T::Magnitude> {
        self.over_for("take the variance of", axis).std(ddof)
    }

    /// The degrees of freedom that `count` observations lose. It panics unless `ddof` is from 0 to `count`.
    #[track_caller]
    pub(crate) fn checked_ddof(&self, name: &'static str, count: f64, ddof: T::Magnitude) -> f64 {
        let lost = ddof.to_f64().unwrap_or(f64::NAN);
        if !(0.0..=count).contains(&lost) {
            panic!("{}", Error::shape(name, self.shape(), format!("a ddof of {ddof} is not from 0 to {count}")));
        }
        lost
    }

    pub(crate) fn squared(&self) -> OffloadArray<T::Magnitude> {
        let square = |op: Op| {
            let part: OffloadArray<T::Magnitude> = self.unary("square", op);
            &part * &part
        };
        if T::DTYPE.is_complex() { square(Op::Re) + square(Op::Im) } else { square(Op::Cast) }
    }

    /// Where `|self − other| ≤ absolute + relative · |other|`, as in NumPy's `isclose`. The shapes broadcast. Equal infinities are
    /// close, and NaN is close to nothing.
    #[doc(alias("isclose"))]
    #[track_caller]
    pub fn is_close(
        &self,
        other: impl Operand<T>,
        relative: T::Magnitude,
        absolute: T::Magnitude,
    ) -> OffloadArray<bool> {
        self.closeness(self.beside(other), [relative, absolute]).or_panic()
    }

    /// Whether [`is_close`](Self::is_close) holds everywhere. It is a read, and so waits.
    #[doc(alias("allclose"))]
    #[track_caller]
    pub fn all_close(&self, other: impl Operand<T>, relative: T::Magnitude, absolute: T::Magnitude) -> Result<bool> {
        self.closeness(self.beside(other), [relative, absolute])?.all().item()
    }

    #[track_caller]
    fn closeness(&self, other: Self, tolerances: [T::Magnitude; 2]) -> Result<OffloadArray<bool>> {
        let _caller = Caller::pin();
        self.handle.stream().check_device("compare", other.handle.stream())?;
        broadcast_shapes("compare", self.shape(), other.shape())?;
        let [a, b] = [self, &other].map(OffloadArray::cast::<Wide<T>>);
        let [relative, absolute] = tolerances.map(|own| nearest::<WidePart<T>>(own.to_f64().unwrap_or(f64::NAN)));
        let is_near = a.try_sub(&b)?.abs().less_equal(b.abs() * relative + absolute);
        Ok(is_near & b.is_finite() | a.equal(&b))
    }
}
