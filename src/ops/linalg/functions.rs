//! Powers and the exponential of matrices.

use ndarray::Axis;
use num_traits::{Float as _, One, Zero};

use super::stack::Stack;
use super::systems::Sides;
use crate::array::{Float, Inexact, OffloadArray};
use crate::dtype::DType;
use crate::error::Result;
use crate::handle::Caller;

/// The degree of the Padé approximant of the exponential, and the norm up to which its error is below rounding, for `f32` and for
/// `f64`. They are from Higham, "The scaling and squaring method for the matrix exponential revisited" (2005).
const SINGLE: (usize, f64) = (7, 3.925_724_783_138_66);
const DOUBLE: (usize, f64) = (13, 5.371_920_351_148_152);

impl<T: Inexact> OffloadArray<T> {
    /// Each square matrix multiplied by itself, `n` times in all. A negative `n` takes the [inverse](Self::inv), and fails as that does.
    #[track_caller]
    pub fn matrix_power(&self, n: i64) -> Result<Self> {
        let _caller = Caller::pin();
        let len = Stack::of_squares("take a power of", self)?.matrices.shape()[1];
        if n == 0 {
            return Ok(self.zeros_after::<T>(self.shape()) + self.stream().eye::<T>(len)?);
        }
        let (base, n) = (if n < 0 { self.inv()? } else { self.clone() }, n.unsigned_abs());
        Ok((0..n.ilog2()).rev().fold(base.clone(), |power, bit| {
            let square = power.matmul(&power);
            if n >> bit & 1 == 1 { square.matmul(&base) } else { square }
        }))
    }

    /// The exponential of each square matrix, by scaling and squaring. It is NaN for one that is not finite. It returns when it knows
    /// how often to square, as [`iterate_while`](crate::Stream::iterate_while) does.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let turn = Device::best()?.new_stream()?.array(&array![[0.0_f32, -1.0], [1.0, 0.0]])?;
    /// assert!((&turn * std::f32::consts::FRAC_PI_2).expm()?.all_close(&turn, 0.0, 1e-6)?);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn expm(&self) -> Result<Self> {
        let _caller = Caller::pin();
        let (stack, (degree, reach)) = (
            Stack::of_squares("take the exponential of", self)?,
            if T::DTYPE.real() == DType::F32 { SINGLE } else { DOUBLE },
        );
        if self.is_empty() {
            return Ok(self.clone());
        }
        let halvings = stack.matrices.halvings(reach);
        let start = stack.matrices.times(&(-&halvings).exp2()).pade(degree)?;
        let (zero, limit) = (T::Part::zero(), 2 * f64::MAX_EXP as usize);
        let is_going = |(_, left): &(Self, OffloadArray<T::Part>)| Ok(left.greater(zero).any());
        let ((power, _), _) = self.stream().iterate_while(limit, (start, halvings), is_going, |(power, left)| {
            Ok((left.greater(zero).if_else(power.matmul(&power), &power), left - T::Part::one()))
        })?;
        stack.restore(&power)
    }

    /// How often each matrix of three axes must be halved to come within `reach`, or NaN. What counts is the growth of its powers, which
    /// for a triangular matrix may be far below its norm (Al-Mohy and Higham, 2009). Those of its magnitudes bound that.
    fn halvings(&self, reach: f64) -> OffloadArray<T::Part> {
        let (sizes, least) = (self.abs(), T::Part::min_positive_value());
        let column_sums = |terms: &OffloadArray<T::Part>| terms.sum_axis(Axis(1)).insert_axis(Axis(2));
        // The logarithms of the norms of the first six powers.
        let (mut sums, mut logs) = (column_sums(&sizes), Vec::new());
        for _ in 0..6 {
            let norm = sums.max_axis(Axis(1)).insert_axis(Axis(1)).maximum(least);
            logs.push(logs.last().map_or_else(|| norm.log2(), |before| norm.log2() + before));
            sums = column_sums(&(&sizes * (sums / norm).maximum(least)));
        }
        let growth = |power: usize| &logs[power - 1] / T::Part::of(power as f64);
        let halvings = (growth(6).maximum(growth(4)) - T::Part::of(reach.log2())).ceil();
        halvings.maximum(T::Part::zero()) + halvings * T::Part::zero()
    }

    /// The approximant of an odd degree: `(even − odd)⁻¹ (even + odd)`, with the even and the odd terms of its numerator.
    fn pade(&self, degree: usize) -> Result<Self> {
        let mut factors = vec![1.0];
        for k in 0..degree {
            factors.push(factors[k] * (degree - k) as f64 / ((2 * degree - k) * (k + 1)) as f64);
        }
        let second = self.matmul(self);
        let fourth = second.matmul(&second);
        let powers = [self.stream().eye(self.shape()[1])?, second.clone(), fourth.clone(), fourth.matmul(&second)];
        let sum = |powers: &[Self], first: usize| {
            let factor = |k: usize| {
                Ok::<_, crate::Error>(powers[k].times(&self.stream().full((), T::Part::of(factors[first + 2 * k]))?))
            };
            (1..powers.len()).try_fold(factor(0)?, |sum, k| factor(k).map(|term| sum + term))
        };
        let polynomial = |first: usize| match degree > 7 {
            true => Ok(sum(&powers, first)? + powers[3].matmul(sum(&powers[1..], first + 8)?)),
            false => sum(&powers, first),
        };
        let (even, odd) = (polynomial(0)?, self.matmul(polynomial(1)?));
        let denominator = Stack::of("solve with", &(&even - &odd))?;
        denominator.solve(&Sides::of(&denominator, even + odd)?).map(|(x, _)| x)
    }
}
