//! What is done with the interval that each element falls in: counting, and interpolation.

use std::ops::Range;

use ndarray::Axis;

use super::Side;
use crate::array::{Float, OffloadArray, Operand, Real, RealFloating, WideFloat, concatenate, nearest};
use crate::dtype::DType;
use crate::error::{Error, OrPanic};
use crate::handle::Caller;
use crate::runtime::fresh_host_memory;

const MAX_BINS: usize = 1 << 28;
/// Up to so many bins, a product in `f32` finds an element's bin or its neighbour.
const GUESSED_BINS: usize = 1 << 20;

impl<T: Real> OffloadArray<T> {
    /// How many elements fall in each of so many equal bins, as in NumPy. A bin holds its lower edge, and the last its upper one too.
    /// Elements outside the range, and NaNs, are not counted.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[0.0_f32, 0.4, 0.5, 1.0, 7.0])?;
    /// assert_eq!(a.histogram(2, 0.0..1.0).to_vec()?, [2, 2]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Panics
    /// Unless there are from 1 to 2²⁸ bins, the range is finite and not empty, and floats of this type can tell its edges apart.
    #[track_caller]
    pub fn histogram(&self, bins: usize, range: Range<impl Into<f64>>) -> OffloadArray<i64> {
        let (_caller, low, high) = (Caller::pin(), range.start.into(), range.end.into());
        let refusal =
            |reason: &str| Error::argument("make a histogram", format!("{bins} bins from {low} to {high}: {reason}"));
        assert!((1..=MAX_BINS).contains(&bins), "{}", refusal("there must be from 1 to 2²⁸"));
        assert!(low < high && f64::is_finite(high - low), "{}", refusal("the range is empty or not finite"));
        let mut edges = fresh_host_memory::<f64>(bins + 1).or_panic();
        edges.extend((0..bins).map(|k| k as f64 * ((high - low) / bins as f64) + low).chain([high]));
        // Place 0 is below the range, and place `bins + 1` above.
        let places = if const { matches!(T::DTYPE, DType::F64) } {
            self.cast::<f64>().float_places(&edges)
        } else if const { T::DTYPE.is_float() } {
            self.cast::<f32>().float_places(&edges)
        } else {
            Some(self.integer_places(&edges))
        };
        let places = places.ok_or_else(|| refusal(&format!("{} cannot tell their edges apart", T::DTYPE))).or_panic();
        places.bincount(bins + 2).span(0, 1, bins + 1)
    }

    /// Each edge becomes the first integer of the place above it, which compares exactly.
    fn integer_places(&self, edges: &[f64]) -> OffloadArray<i64> {
        let ((least, greatest), (last, others)) =
            (T::DTYPE.integer_range(), edges.split_last().expect("there is a bin"));
        let firsts = others.iter().map(|edge| edge.ceil() as i128).chain([(last.floor() as i128).saturating_add(1)]);
        let firsts =
            Vec::from_iter(firsts.take_while(|&first| first <= greatest).filter_map(|first| T::from(first.max(least))));
        self.beside(&firsts).searchsorted(self, Side::Right)
    }
}

impl<F: Float> OffloadArray<F> {
    /// `None` if the edges are not distinct in this type.
    fn float_places(&self, edges: &[f64]) -> Option<OffloadArray<i64>> {
        let (bins, edges) = (edges.len() - 1, Vec::from_iter(edges.iter().map(|&edge| F::of(edge))));
        let (low, high) = (edges[0], edges[bins]);
        if !(edges.is_sorted_by(|a, b| a < b) && low.is_finite() && high.is_finite()) {
            return None;
        }
        let (edges, scale, last) = (self.beside(&edges), F::of(bins as f64) / (high - low), bins as i64 - 1);
        let bin = if bins <= GUESSED_BINS && scale.is_normal() {
            let guess = ((self - low) * scale).cast::<i32>().clamp(0, last as i32).cast::<i64>();
            let (is_below, is_above) =
                (self.less(edges.pick(0, &guess)), self.greater_equal(edges.span(0, 1, bins + 1).pick(0, &guess)));
            guess + 1 - is_below.cast::<i64>() + is_above.cast::<i64>()
        } else {
            edges.searchsorted(self, Side::Right)
        };
        Some(self.less_equal(high).if_else(bin.minimum(last + 1), 0))
    }
}

impl<T: RealFloating> OffloadArray<T> {
    /// At each element, the value of the piecewise linear function through the points `(xp, fp)`: NumPy's `interp(x, xp, fp)`. Beyond
    /// the ends it is constant. An `xp` that falls anywhere, or has a NaN, fails the result with [`Error::Argument`].
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let x = Device::best()?.new_stream()?.array(&[-1.0_f32, 0.5, 2.0])?;
    /// assert_eq!(x.interp(&[0.0, 1.0, 3.0], &[0.0, 10.0, 0.0]).to_vec()?, [0.0, 5.0, 5.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn interp(&self, xp: impl Operand<T>, fp: impl Operand<T>) -> Self {
        let (_caller, name, state) = (Caller::pin(), "interpolate between", self.handle.stream());
        let xp = Self::operand_on(state, name, xp).or_panic().cast::<WideFloat<T>>();
        let fp = Self::operand_on(state, name, fp).or_panic().cast::<WideFloat<T>>();
        if xp.ndim() != 1 || xp.shape() != fp.shape() || xp.is_empty() {
            panic!(
                "{}",
                Error::mismatch(name, xp.shape(), fp.shape(), "they must be vectors of one length, and not empty")
            );
        }
        let (x, len) = (self.cast::<WideFloat<T>>(), xp.len());
        let next = |own: &OffloadArray<WideFloat<T>>| {
            concatenate(Axis(0), &[own.span(0, 1, len), own.span(0, len - 1, len)]).or_panic()
        };
        let (next_x, next_f) = (next(&xp), next(&fp));
        let zero = xp
            .less_equal(&next_x)
            .all()
            .zero_or_failure(|| Error::argument("interpolate", "`xp` must rise, and have no NaN"));
        let places = (xp.searchsorted(&x, Side::Right) + (zero - 1)).maximum(0);
        let [x0, x1, f0, f1] = [&xp, &next_x, &fp, &next_f].map(|own| own.pick(0, &places));
        // A slope might overflow, so none is formed. Where a gap does, its ends are halved first.
        let [half, one] = [0.5, 1.0].map(nearest::<WideFloat<T>>);
        let scale = (&x1 - &x0).is_finite().if_else(one, half);
        let share = (&x * &scale - &x0 * &scale) / (&x1 * &scale - &x0 * &scale);
        let (share, rise) = (x0.is_infinite().if_else(one, share), &f1 - &f0);
        let value = rise.is_finite().if_else(&share * &rise + &f0, (one - &share) * &f0 + share * f1);
        // At a knot, a derivative is that of the piece on its right.
        let is_before =
            if value.handle.is_tracked() { x.less(&x0) | x.equal(&x0) & !value.is_finite() } else { x.less_equal(&x0) };
        let value = (is_before | x0.equal(x1)).if_else(f0, value);
        x.is_nan().if_else(nearest::<WideFloat<T>>(f64::NAN), value).cast()
    }
}
