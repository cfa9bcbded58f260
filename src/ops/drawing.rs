//! The random draws that are more than a formula.

use ndarray::Axis;

use super::search::Side;
use super::support::kernel;
use crate::array::{Float, IntoShape, OffloadArray, Operand, Random, Real, lengths_and_order};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::ir::Op;
use crate::kernel::Launch;
use crate::kernel::portable::{Buf, BufMut, Builder, Val};
use crate::layout::check_broadcast;

/// From this mean on, a Poisson draw is made by rejection.
const LARGE_MEAN: f64 = 10.0;
/// Beyond these, for `f32` and `f64`, a draw's distance from the mean would lack digits.
const MAX_MEANS: [f64; 2] = [1e11, 1e18];

impl Random {
    /// The numbers `0..n` in a random order. [`select`](OffloadArray::select) shuffles an array by them.
    #[track_caller]
    #[doc(alias = "shuffle")]
    pub fn permutation(&mut self, n: usize) -> Result<OffloadArray<i64>> {
        let _caller = Caller::pin();
        let [keys, _] = self.draw(n, DType::U64)?;
        Ok(keys.argsort(Axis(0)))
    }

    /// Indices into a vector of weights, each drawn anew with a chance in proportion to its weight. One of weight 0 is never drawn.
    /// It waits to learn whether the weights are fit. In the body of a loop it does not, and the error comes with the read.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut random = Device::best()?.new_stream()?.random(1);
    /// let counts = random.choice(1000, &[1.0_f32, 0.0, 3.0])?.bincount(3).to_vec()?;
    /// assert!(counts[1] == 0 && counts[2] > 2 * counts[0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Argument`] if a weight is negative or not finite, or all are 0.
    #[track_caller]
    #[doc(alias("categorical", "multinomial"))]
    pub fn choice<T: Real>(&mut self, shape: impl IntoShape, weights: impl Operand<T>) -> Result<OffloadArray<i64>> {
        let (_caller, weights) = (Caller::pin(), OffloadArray::operand_on(&self.stream.state, "draw", weights)?);
        if weights.ndim() != 1 || weights.is_empty() {
            return Err(Error::shape("draw by weights of", weights.shape(), "they must be a vector that is not empty"));
        }
        let (shares, is_fit) = match const { matches!(T::DTYPE, DType::F64) } {
            true => whole_shares(&weights.cast::<f64>()),
            false => whole_shares(&weights.cast::<f32>()),
        };
        let zero = is_fit.insist(|| Error::argument("draw", "the weights must be finite, 0 or more, and not all 0"))?;
        let (ends, [bits, _]) = (shares.cumsum(Axis(0)), self.draw(shape, DType::I64)?);
        let places = bits.binary::<u64>("draw", Op::MulHigh, ends.index_axis(Axis(0), ends.len() - 1));
        Ok(ends.searchsorted(places, Side::Right) + zero)
    }

    /// Poisson counts with some means, which broadcast to the shape. It waits as [`choice`](Self::choice) does.
    ///
    /// # Errors
    /// [`Error::Argument`] unless each mean is from 0 to 10¹⁸, or in `f32` to 10¹¹.
    #[track_caller]
    pub fn poisson<T: Float>(&mut self, shape: impl IntoShape, means: impl Operand<T>) -> Result<OffloadArray<i64>> {
        let (_caller, means, (shape, _)) =
            (Caller::pin(), OffloadArray::operand_on(&self.stream.state, "draw", means)?, lengths_and_order(shape));
        check_broadcast("draw", &shape, means.shape())?;
        let is_fit =
            means.greater_equal(T::zero()) & means.less_equal(T::of(MAX_MEANS[usize::from(T::DTYPE == DType::F64)]));
        let zero = is_fit.all().insist(|| {
            Error::argument("draw", "each mean of a Poisson draw must be from 0 to 10¹⁸, or in `f32` to 10¹¹")
        })?;
        let draw = kernel("poisson", |k, (counts, means, seeds): (BufMut<i64>, Buf<T>, Buf<u64>)| {
            let (i, trip) = (k.global_id(0), k.var(0_u64));
            let (mean, seed) = (means.get(i), seeds.get(i));
            let uniforms = || {
                trip.set(trip + 1);
                [Op::PhiloxLow, Op::PhiloxHigh].map(|half| {
                    let bits = seed.ternary::<u64>("draw", half, trip, 0);
                    ((bits >> 1) | 1).cast::<i64>().cast::<T>() * T::of(0.5_f64.powi(63))
                })
            };
            let small = || counts.set(i, by_products(k, mean, uniforms));
            k.when_else(mean.less(T::of(LARGE_MEAN)), small, || counts.set(i, by_rejection(k, mean, uniforms)));
        });
        let ([seeds, _], means) =
            (self.draw(&shape[..], DType::I64)?, is_fit.if_else(means, T::zero()).broadcast(&shape[..])?);
        let (mut counts, len) = (means.blank(&shape), means.len());
        self.stream.defer(&draw, move |_| Launch::global([len]), (&mut counts, &means, &seeds));
        Ok(counts + zero)
    }
}

/// Integers in proportion to some weights, whose running sum is exact. The flag tells whether the weights are fit.
fn whole_shares<F: Float>(weights: &OffloadArray<F>) -> (OffloadArray<u64>, OffloadArray<bool>) {
    let (greatest, bits) = (weights.max(), 63 - weights.len().next_power_of_two().ilog2());
    let is_fit = weights.min().greater_equal(F::zero()) & greatest.greater(F::zero()) & greatest.is_finite();
    ((weights / greatest * F::of(2_f64.powi(bits as i32))).cast(), is_fit)
}

/// Knuth's method: how many uniform numbers can be multiplied before the product falls to e^−mean.
fn by_products<T: Float>(k: Builder, mean: Val<T>, uniforms: impl Fn() -> [Val<T>; 2]) -> Val<i64> {
    let (least, product, count) = ((-mean).exp(), k.var(T::one()), k.var(0_i64));
    let trip = || {
        for factor in uniforms() {
            product.set(product * factor);
            count.set(count + product.get().greater(least).cast::<i64>());
        }
    };
    k.while_loop(|| product.get().greater(least), trip);
    count.get()
}

/// Hörmann's transformed rejection with squeeze (1993), with its constants. All terms are taken relative to the mean, so that a large
/// one does not cancel.
fn by_rejection<T: Float>(k: Builder, mean: Val<T>, uniforms: impl Fn() -> [Val<T>; 2]) -> Val<i64> {
    let (of, whole, count) = (T::of, mean.floor(), k.var(-1_i64));
    let b = mean.sqrt() * of(2.53) + of(0.931);
    let a = b * of(0.02483) - of(0.059);
    let (height, squeeze) =
        ((b - of(3.4)).recip() * of(1.1328) + of(1.1239), (b - of(2.0)).recip() * of(-3.6224) + of(0.9277));
    let trip = || {
        let [u, v] = uniforms();
        let (u, rim) = (u - of(0.5), -(u - of(0.5)).abs() + of(0.5));
        let steps = ((a * of(2.0) / rim + b) * u + (mean - whole + of(0.43))).floor();
        let (n, excess) = (whole + steps, steps - (mean - whole));
        // The logarithm of the chance of `n`, with Stirling's series for the factorial.
        let square = (n * n).recip();
        let series = ((square * of(1.0 / 1260.0) - of(1.0 / 360.0)) * square + of(1.0 / 12.0)) / n;
        let chance = excess - n * (excess / mean).ln_1p() - (n * T::TAU()).ln() * of(0.5) - series;
        let is_below = (v * height / (a / (rim * rim) + b)).ln().less_equal(n.equal(T::zero()).if_else(-mean, chance));
        let is_sure = rim.greater_equal(of(0.07)) & v.less_equal(squeeze);
        let is_possible = n.greater_equal(T::zero()) & (rim.greater_equal(of(0.013)) | v.less_equal(rim));
        k.when(is_sure | is_possible & is_below, || count.set(whole.cast::<i64>() + steps.cast::<i64>()));
    };
    k.while_loop(|| count.get().less(0), trip);
    count.get()
}
