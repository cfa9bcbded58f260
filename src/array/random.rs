//! Random arrays, each element a function of the seed, the number of the draw, and its own number.

use std::ops::{Bound, Range, RangeBounds};

use super::shapes::lengths_and_order;
use super::{Float, Integer, IntoShape, OffloadArray};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::handle::{Caller, step_indices};
use crate::ir::Op;
use crate::layout::checked_len;
use crate::stream::Stream;

/// A seeded generator of random arrays. Made by [`Stream::random`]. It is not for secrets.
///
/// Element `i`, in C order, of draw `d` comes from the Philox4x32-10 block with the counter `(i, d)` and the seed as its
/// key. So a seed gives the same uniform and integer values on every device, and normal ones that differ only by
/// rounding. A draw fuses into its consumer, so it need never be stored.
///
/// In the body of [`Stream::iterate`], `d` is itself a random function of the draw's number and the step.
///
/// ```
/// # use offload_array::prelude::*;
/// let mut random = Device::best()?.new_stream()?.random(42);
/// let (x, y) = (random.uniform::<f32>(1_000_000, 0.0..1.0)?, random.uniform::<f32>(1_000_000, 0.0..1.0)?);
/// let pi = 4.0 * (&x * &x + &y * &y).less(1.0).cast::<f32>().mean().item()?;
/// assert!((pi - std::f32::consts::PI).abs() < 0.01);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Random {
    pub(crate) stream: Stream,
    seed: u64,
    draws: u64,
}

impl Stream {
    /// A generator whose arrays belong to this stream.
    pub fn random(&self, seed: u64) -> Random {
        Random { stream: self.clone(), seed, draws: 0 }
    }
}

type Bits = OffloadArray<u64>;

/// The highest of some bits, as a fraction from 0 up to but without 1.
fn fraction<T: Float>(bits: &Bits) -> OffloadArray<T> {
    let digits = if T::DTYPE == DType::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    let whole = bits >> u64::from(64 - digits);
    let whole = if T::DTYPE == DType::F32 { whole.cast::<i32>().cast::<T>() } else { whole.cast::<i64>().cast() };
    whole * T::of(0.5_f64.powi(digits as i32))
}

/// A fraction that is never 0. It has up to 63 bits, so a normal draw's tails reach beyond 9.
fn open_fraction<T: Float>(bits: &Bits) -> OffloadArray<T> {
    ((bits >> 1) | 1).cast::<i64>().cast::<T>() * T::of(0.5_f64.powi(63))
}

impl Random {
    /// The lower and the upper half of each element's block.
    pub(crate) fn draw(&mut self, shape: impl IntoShape, dtype: DType) -> Result<[OffloadArray<u64>; 2]> {
        let (stream, (shape, order)) = (&self.stream, lengths_and_order(shape));
        stream.state.engine().runtime.check_type(dtype)?;
        let numbers = OffloadArray::<i64>::new(stream.state.indices(checked_len("make", &shape, dtype)?)?);
        if !order.is_sorted() {
            return Err(Error::shape("draw", &shape, "random arrays are in C order; transpose one for Fortran's"));
        }
        // As arrays, the two are shared by both halves, which a compiler then computes together.
        let (draw, key) = (stream.full((), self.draws)?, stream.full((), self.seed)?);
        // In a loop on the device, each step has a random number of its own for the draw.
        let draw = step_indices(&stream.state).into_iter().map(OffloadArray::<i64>::new).fold(draw, |draw, step| {
            let mixed = step.cast::<u64>().ternary("draw", Op::PhiloxLow, &draw, !self.seed);
            OffloadArray::new(mixed.handle.moved_to(&stream.state))
        });
        let numbers = numbers.reshape(&shape[..])?.cast::<u64>();
        self.draws += 1;
        Ok([Op::PhiloxLow, Op::PhiloxHigh].map(|half| numbers.ternary("draw", half, &draw, &key)))
    }

    /// Uniform from the start of a range up to but without its end, in 2²⁴ steps for `f32` and 2⁵³ for `f64`.
    /// A range that is empty, or whose width is not finite, is an error.
    #[track_caller]
    pub fn uniform<T: Float>(&mut self, shape: impl IntoShape, range: Range<T>) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        let (Range { start, end }, width) = (range.clone(), range.end - range.start);
        if !(width > T::zero() && width.is_finite()) {
            return Err(Error::argument("draw", format!("the range from {start} to {end} is empty or not finite")));
        }
        let [bits, _] = self.draw(shape, T::DTYPE)?;
        let values = fraction::<T>(&bits) * width + start;
        // The last steps may round up to the end.
        Ok(values.less(end).if_else(&values, start))
    }

    /// Normal with a mean and a standard deviation, by the Box–Muller transform. A negative deviation is an error.
    #[track_caller]
    pub fn normal<T: Float>(&mut self, shape: impl IntoShape, mean: T, deviation: T) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        if deviation < T::zero() {
            return Err(Error::argument("draw", format!("the standard deviation {deviation} is negative")));
        }
        let [low, high] = self.draw(shape, T::DTYPE)?;
        Ok((open_fraction::<T>(&low).ln() * T::of(-2.0)).sqrt() * (fraction::<T>(&high) * T::PI()).cos() * deviation
            + mean)
    }

    /// Exponential with a mean, NumPy's `scale`. One that is negative or NaN is an error.
    #[track_caller]
    pub fn exponential<T: Float>(&mut self, shape: impl IntoShape, mean: T) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        if mean < T::zero() || mean.is_nan() {
            return Err(Error::argument("draw", format!("the mean must be 0 or more, and is {mean}")));
        }
        let [bits, _] = self.draw(shape, T::DTYPE)?;
        Ok(open_fraction::<T>(&bits).ln().abs() * mean)
    }

    /// Uniform over a range, such as `1..=6`, or `..` for all of a type. Its bias is below 2⁻⁶⁴. An empty range is an error.
    #[track_caller]
    pub fn integers<T: Integer>(
        &mut self,
        shape: impl IntoShape,
        range: impl RangeBounds<T>,
    ) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        let end =
            |bound: Bound<&T>, inward: i128, extreme: i128| match bound.map(|end| end.to_i128().unwrap_or_default()) {
                Bound::Included(end) => end,
                Bound::Excluded(end) => end + inward,
                Bound::Unbounded => extreme,
            };
        let (least, greatest) = T::DTYPE.integer_range();
        let (least, greatest) = (end(range.start_bound(), 1, least), end(range.end_bound(), -1, greatest));
        if least > greatest {
            return Err(Error::argument("draw integers", format!("there are none from {least} to {greatest}")));
        }
        let [low, high] = self.draw(shape, T::DTYPE)?;
        let Ok(count) = u64::try_from(greatest - least + 1) else { return Ok(high.cast()) };
        // The whole part of `count` times the block as a fraction of 128 bits.
        let (upper, lower) = (|bits: &Bits| bits.binary::<u64>("draw", Op::MulHigh, count), &high * count);
        Ok((upper(&high) + (&lower + upper(&low)).less(&lower).cast::<u64>() + least as u64).cast())
    }
}
