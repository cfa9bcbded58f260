//! Convolutions and correlations, in any number of axes.

mod spectral;

use ndarray::{Axis, Dimension};

use crate::array::{Element, Number, OffloadArray, Operand, Pad, zeroed};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, OrPanic};
use crate::handle::Caller;
use crate::layout::MAX_AXES;

/// A filter of up to so many weights is written out as a stencil. A larger one goes through the FFT, if it is of floats and gives at
/// least `SPECTRAL_RESULTS` results.
const STENCIL: usize = 64;
const SPECTRAL_RESULTS: usize = 64;

/// Which results of a convolution are given: SciPy's `mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// All where the two meet: `n + k − 1` on each axis.
    Full,
    /// The middle ones, in the shape of the array.
    Same,
    /// Those where one lies within the other: `|n − k| + 1` on each axis.
    Valid,
}

impl<T: Number> OffloadArray<T> {
    /// The convolution with weights of as many axes, as `scipy.signal`'s. Beyond the array lie zeros; for other borders,
    /// [`pad`](Self::pad) it and take [`Extent::Valid`]. Give the weights a length of 1 on an axis that is not to be filtered.
    ///
    /// More than 64 floats as weights go through the FFT. Errors are then relative to the largest element some way around, and a NaN
    /// or ∞ spreads far. Integers are exact, and wrap.
    ///
    /// ```
    /// # use offload_array::{Extent, prelude::*};
    /// let a = Device::best()?.new_stream()?.array(&[1, 2, 3, 4])?;
    /// assert_eq!(a.convolve(&[1, 0, -1], Extent::Same).to_vec()?, [2, 2, 2, -3]);
    /// assert_eq!(a.correlate(&[1, 0, -1], Extent::Valid).to_vec()?, [-2, -2]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("fftconvolve", "oaconvolve", "convolve2d", "lfilter"))]
    pub fn convolve(&self, weights: impl Operand<T>, extent: Extent) -> Self {
        self.filtered("convolve", &self.beside(weights), extent)
    }

    /// [`convolve`](Self::convolve) with the weights reversed and conjugated.
    #[track_caller]
    pub fn correlate(&self, weights: impl Operand<T>, extent: Extent) -> Self {
        self.filtered("correlate", &self.beside(weights).reverse().conjugated(), extent)
    }

    #[track_caller]
    fn filtered(&self, name: &'static str, weights: &Self, extent: Extent) -> Self {
        let (_caller, state) = (Caller::pin(), self.handle.stream());
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().filtered(name, &weights.cast(), extent).cast();
        }
        let weights = &Self::operand_on(state, name, weights).or_panic();
        let refusal = |reason: &str| Error::mismatch(name, self.shape(), weights.shape(), reason);
        let lens = || self.shape().iter().copied().zip(weights.shape().iter().copied());
        assert!(self.ndim() == weights.ndim(), "{}", refusal("they must have as many axes; `insert_axis` adds one"));
        assert!(self.ndim() < MAX_AXES / 2, "{}", refusal("they may have up to 15 axes"));
        assert!(!weights.is_empty(), "{}", refusal("there must be a weight"));
        let is_nested = lens().all(|(n, k)| n >= k || n == 0) || lens().all(|(n, k)| n <= k);
        assert!(
            is_nested || extent != Extent::Valid,
            "{}",
            refusal("for `Valid`, one must be at least as long on every axis")
        );
        // For each axis, the first of the full convolution's results that is wanted, and their number.
        let wanted = Vec::from_iter(lens().map(|(n, k)| match extent {
            _ if n == 0 => (0, 0),
            Extent::Full => (0, n + k - 1),
            Extent::Same => ((k - 1) / 2, n),
            Extent::Valid => (n.min(k) - 1, n.abs_diff(k) + 1),
        }));
        let shape = Vec::from_iter(wanted.iter().map(|own| own.1));
        if self.is_empty() {
            return Self::new(state.filled_after(
                [&self.handle, &weights.handle],
                &shape,
                Scalar::integer(T::DTYPE, 0),
            ));
        }
        let is_swapped = weights.len() > self.len();
        let (signal, weights) = if is_swapped { (weights, self) } else { (self, weights) };
        // The wanted results are those of `Valid`, once the signal has these zeros around it.
        let before = Vec::from_iter(
            wanted.iter().zip(weights.shape()).map(|(&(first, _), &k)| (k - 1) as isize - first as isize),
        );
        let is_spectral = weights.len() > STENCIL && shape.iter().product::<usize>() >= SPECTRAL_RESULTS;
        match T::DTYPE.real() {
            DType::F32 if is_spectral => signal.by_transforms::<f32>(weights, &before, &shape),
            DType::F64 if is_spectral => signal.by_transforms::<f64>(weights, &before, &shape),
            _ => {
                let lens = Vec::from_iter(shape.iter().zip(weights.shape()).map(|(len, k)| len + k - 1));
                // Zeros lie around the caller's array, and not around the weights, where they would turn its infinities into NaN.
                let is_inside = (is_swapped && T::DTYPE.real().is_float())
                    .then(|| self.stream().ones::<bool>(signal.shape()).or_panic().framed(&before, &lens));
                signal.framed(&before, &lens).weighted_windows(&weights.reverse(), is_inside)
            }
        }
    }

    /// The sum over each window of its elements times the weights. With a mask of this shape, only its true elements count.
    fn weighted_windows(&self, weights: &Self, mask: Option<OffloadArray<bool>>) -> Self {
        let (rank, taps) = (self.ndim(), weights.shape());
        let product = |elements: Self, weights: Self, mask: Option<OffloadArray<bool>>| match mask {
            Some(mask) => mask.if_else(elements * weights, T::zero()),
            None => elements * weights,
        };
        let (windows, masks) = (self.windows(taps), mask.map(|mask| mask.windows(taps)));
        if weights.len() > STENCIL {
            return product(windows, weights.clone(), masks).over(Vec::from_iter((rank..2 * rank).map(Axis))).sum();
        }
        let terms = ndarray::indices(taps).into_iter().map(|tap| {
            let tap = tap.slice();
            product(windows.ending_at(tap), weights.ending_at(tap), masks.as_ref().map(|masks| masks.ending_at(tap)))
        });
        terms.reduce(|sum, term| sum + term).expect("there is a weight")
    }
}

impl<T: Element> OffloadArray<T> {
    /// On each axis, so many elements, of which the first `before` are zeros, as are those beyond this array's end.
    fn framed(&self, before: &[isize], lens: &[usize]) -> Self {
        let (mut part, mut widths) = (self.clone(), Vec::new());
        for (axis, (&before, &len)) in before.iter().zip(lens).enumerate() {
            let (zeros, start) = (before.max(0) as usize, (-before).max(0) as usize);
            part = part.span(axis, start, self.shape()[axis].min(start + len - zeros));
            widths.push((zeros, len - zeros - part.shape()[axis]));
        }
        part.pad(&widths, Pad::Constant(zeroed()))
    }

    /// The elements at an index of the last axes.
    fn ending_at(&self, index: &[usize]) -> Self {
        self.rearranged(|layout| index.iter().rev().for_each(|&own| layout.index_axis(layout.rank() - 1, own)))
    }
}
