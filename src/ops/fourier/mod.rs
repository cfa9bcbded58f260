//! Fourier transforms, with NumPy's sign and scale: the forward ones have e^(−2πi·jk/n), and the inverse ones divide by n.

mod routine;
mod short;

use ndarray::Axis;
use num_complex::Complex;

use crate::array::{Axes, Element, Float, OffloadArray, Pad, chosen_axes, concatenate};
use crate::backend::{Direction, Transform};
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, KeptList, Rule};
use crate::layout::{AxisOrder, Shape, check_axis, checked_len};
use crate::runtime::Overwrites;
use crate::stream::Stream;

impl<T: Element> OffloadArray<T> {
    #[track_caller]
    fn transformed_len(&self, name: &'static str, Axis(axis): Axis) -> usize {
        check_axis(name, self.shape(), axis).or_panic();
        if self.shape()[axis] == 0 {
            panic!("{}", Error::shape(name, self.shape(), format!("axis {axis} has no elements")));
        }
        self.shape()[axis]
    }

    /// A transform of some axes with these lengths, if the device has a routine for it. The last gets `last_len` results.
    fn offered<U: Element, F: Float>(
        &self,
        axes: &[usize],
        lens: &[usize],
        direction: Direction,
        last_len: usize,
    ) -> Option<OffloadArray<U>> {
        let (state, mut shape) = (self.handle.stream(), self.shape().to_vec());
        let batch = self.len() / axes.iter().map(|&axis| shape[axis]).product::<usize>();
        shape[axes[axes.len() - 1]] = last_len;
        let transform = Transform { dtype: Complex::<F>::DTYPE, batch, lens: Shape::from_slice(lens), direction };
        (batch == 0 || transform.is_offered(&state.engine().runtime, state.timeline())).then(|| {
            let overwrites = Overwrites { operands: (direction == Direction::ToReal).into(), is_in_place: false };
            let (routine, order) = (("fft", overwrites), self.order_ending_in(axes));
            let result = self.routine(routine, &order, (&shape, U::DTYPE), move |context, input| {
                context.transform(&transform, input)
            });
            let rule = || Rule::Transform(direction, axes.into(), lens[0]);
            OffloadArray::new(result.noted([&self.handle], || (rule(), KeptList::new())))
        })
    }

    /// The axes that are named, none of which may be empty.
    #[track_caller]
    fn transformed_axes(&self, name: &'static str, axes: impl Axes) -> AxisOrder {
        let axes = chosen_axes(name, self.shape(), axes).or_panic();
        for &axis in &axes {
            self.transformed_len(name, Axis(axis));
        }
        axes
    }

    /// The same for a real transform: the last, which is halved, and the others.
    #[track_caller]
    fn halved_and_others(&self, name: &'static str, axes: impl Axes) -> (Axis, Vec<Axis>) {
        let mut axes = Vec::from_iter(self.transformed_axes(name, axes).iter().copied().map(Axis));
        (axes.pop().ok_or_else(|| Error::shape(name, self.shape(), "it needs an axis")).or_panic(), axes)
    }

    /// Rolls every axis so that frequency 0 lies in its middle.
    #[track_caller]
    pub fn fftshift(&self) -> Self {
        self.fftshift_axes(..)
    }

    /// Undoes [`fftshift`](Self::fftshift).
    #[track_caller]
    pub fn ifftshift(&self) -> Self {
        self.ifftshift_axes(..)
    }

    /// [`fftshift`](Self::fftshift) of some [`Axes`].
    #[track_caller]
    pub fn fftshift_axes(&self, axes: impl Axes) -> Self {
        self.rolled_by_half(axes, 1)
    }

    /// [`ifftshift`](Self::ifftshift) of some [`Axes`].
    #[track_caller]
    pub fn ifftshift_axes(&self, axes: impl Axes) -> Self {
        self.rolled_by_half(axes, -1)
    }

    #[track_caller]
    fn rolled_by_half(&self, axes: impl Axes, sign: isize) -> Self {
        let (_caller, axes) = (Caller::pin(), chosen_axes("shift", self.shape(), axes).or_panic());
        axes.iter().fold(self.clone(), |array, &axis| array.roll(Axis(axis), sign * (self.shape()[axis] as isize / 2)))
    }
}

impl<F: Float> OffloadArray<F> {
    /// The first `n / 2 + 1` frequencies of the transform along an axis. The others are their conjugates.
    #[track_caller]
    pub fn rfft(&self, axis: Axis) -> OffloadArray<Complex<F>> {
        let _caller = Caller::pin();
        let len = self.transformed_len("apply `rfft` to", axis);
        let halved =
            (len > 1).then(|| self.offered::<_, F>(&[axis.0], &[len], Direction::FromReal, len / 2 + 1)).flatten();
        halved.unwrap_or_else(|| {
            self.cast::<Complex<F>>().fft(axis).span(axis.0, 0, len / 2 + 1).with_real_ends(axis, len)
        })
    }

    /// [`rfft`](Self::rfft) along the last axis, and [`fft`](OffloadArray::fft) along all others.
    #[track_caller]
    #[doc(alias = "rfft2")]
    pub fn rfftn(&self) -> OffloadArray<Complex<F>> {
        self.rfftn_axes(..)
    }

    /// [`rfftn`](Self::rfftn) over some [`Axes`], of which the last named is halved.
    #[track_caller]
    pub fn rfftn_axes(&self, axes: impl Axes) -> OffloadArray<Complex<F>> {
        let (_caller, (halved, others)) = (Caller::pin(), self.halved_and_others("apply `rfftn` to", axes));
        self.rfft(halved).fftn_axes(others)
    }

    /// Undoes [`hfft`](OffloadArray::hfft): the first half of the Hermitian signal that has this spectrum.
    #[track_caller]
    pub fn ihfft(&self, axis: Axis) -> OffloadArray<Complex<F>> {
        let (_caller, len) = (Caller::pin(), self.transformed_len("apply `ihfft` to", axis));
        self.rfft(axis).conj() * F::of(1.0 / len as f64)
    }
}

impl<F: Float> OffloadArray<Complex<F>> {
    /// The discrete Fourier transform along an axis of any length, with NumPy's sign and no scaling.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let z = Device::best()?.new_stream()?.array(&[0.0_f32, 1.0, 0.0, 0.0])?.to_complex(0.0);
    /// assert_eq!(z.fft(Axis(0)).im().to_vec()?, [0.0, -1.0, 0.0, 1.0]);
    /// assert!(z.fft(Axis(0)).ifft(Axis(0)).all_close(&z, 0.0, 1e-7)?);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn fft(&self, axis: Axis) -> Self {
        let _caller = Caller::pin();
        self.transformed_len("apply `fft` to", axis);
        self.unscaled(axis.0, Direction::Forward)
    }

    /// Undoes [`fft`](Self::fft). It divides by the axis's length.
    #[track_caller]
    pub fn ifft(&self, axis: Axis) -> Self {
        let _caller = Caller::pin();
        let len = self.transformed_len("apply `ifft` to", axis);
        self.unscaled(axis.0, Direction::Inverse) * F::of(1.0 / len as f64)
    }

    /// [`fft`](Self::fft) along every axis.
    #[track_caller]
    pub fn fftn(&self) -> Self {
        self.fftn_axes(..)
    }

    /// [`ifft`](Self::ifft) along every axis.
    #[track_caller]
    pub fn ifftn(&self) -> Self {
        self.ifftn_axes(..)
    }

    /// [`fft`](Self::fft) along some [`Axes`].
    #[track_caller]
    #[doc(alias = "fft2")]
    pub fn fftn_axes(&self, axes: impl Axes) -> Self {
        self.unscaled_on(&self.transformed_axes("apply `fftn` to", axes), Direction::Forward)
    }

    /// [`ifft`](Self::ifft) along some [`Axes`].
    #[track_caller]
    #[doc(alias = "ifft2")]
    pub fn ifftn_axes(&self, axes: impl Axes) -> Self {
        let axes = self.transformed_axes("apply `ifftn` to", axes);
        let len: usize = axes.iter().map(|&axis| self.shape()[axis]).product();
        self.unscaled_on(&axes, Direction::Inverse) * F::of(1.0 / len as f64)
    }

    /// Undoes [`rfftn`](OffloadArray::rfftn). `len` is the length of the result's last axis, as for [`irfft`](Self::irfft).
    #[track_caller]
    #[doc(alias = "irfft2")]
    pub fn irfftn(&self, len: usize) -> OffloadArray<F> {
        self.irfftn_axes(.., len)
    }

    /// Undoes [`rfftn_axes`](OffloadArray::rfftn_axes). `len` is the result's length on the last axis named.
    #[track_caller]
    pub fn irfftn_axes(&self, axes: impl Axes, len: usize) -> OffloadArray<F> {
        let (_caller, (halved, others)) = (Caller::pin(), self.halved_and_others("apply `irfftn` to", axes));
        self.ifftn_axes(others).irfft(halved, len)
    }

    /// The `len` real frequencies of the Hermitian signal whose first half this is.
    #[track_caller]
    pub fn hfft(&self, axis: Axis, len: usize) -> OffloadArray<F> {
        let _caller = Caller::pin();
        self.conj().irfft(axis, len) * F::of(len as f64)
    }

    /// The `len` real values whose [`rfft`](OffloadArray::rfft) this is. As in NumPy, frequencies beyond `len / 2` are
    /// dropped, missing ones are 0, and the imaginary parts that a real signal cannot have are ignored.
    #[track_caller]
    pub fn irfft(&self, axis: Axis, len: usize) -> OffloadArray<F> {
        let _caller = Caller::pin();
        let (name, half) = ("apply `irfft` to", len / 2 + 1);
        let (given, mut widths) = (self.transformed_len(name, axis), vec![(0, 0); self.ndim()]);
        if len == 0 {
            panic!("{}", Error::shape(name, self.shape(), "the result's length is 0"));
        }
        widths[axis.0].1 = half.saturating_sub(given);
        let spectrum =
            self.span(axis.0, 0, half.min(given)).pad(&widths, Pad::Constant(Complex::new(F::zero(), F::zero())));
        let spectrum = spectrum.with_real_ends(axis, len) * F::of(1.0 / len as f64);
        let halved = (len > 1).then(|| spectrum.offered::<_, F>(&[axis.0], &[len], Direction::ToReal, len)).flatten();
        halved.unwrap_or_else(|| {
            let mirrored = spectrum.span(axis.0, 1, len - half + 1).flip(axis).conj();
            concatenate(axis, &[spectrum, mirrored]).or_panic().unscaled(axis.0, Direction::Inverse).re()
        })
    }

    /// Half the spectrum of `len` real values, without the imaginary parts that its ends cannot have.
    fn with_real_ends(&self, Axis(axis): Axis, len: usize) -> Self {
        let frequencies = self.stream().arange(0, self.shape()[axis] as i64, 1).or_panic().along(axis, self.ndim());
        let is_real = frequencies.equal(0) | (frequencies * 2).equal(len as i64);
        self.re().to_complex(is_real.if_else(F::zero(), self.im()))
    }

    #[track_caller]
    pub(crate) fn unscaled_on(&self, chosen: &[usize], direction: Direction) -> Self {
        let (_caller, order) = (Caller::pin(), self.order_ending_in(&[]));
        let lens = order.iter().filter(|axis| chosen.contains(axis)).map(|&axis| (axis, self.shape()[axis]));
        let (axes, lens): (Vec<_>, Vec<_>) = lens.filter(|own| own.1 > 1).unzip();
        let together = lens.last().and_then(|&last| self.offered::<_, F>(&axes, &lens, direction, last));
        together.unwrap_or_else(|| axes.iter().rfold(self.clone(), |array, &axis| array.unscaled(axis, direction)))
    }

    fn unscaled(&self, axis: usize, direction: Direction) -> Self {
        match self.shape()[axis] {
            1 => self.clone(),
            len => self
                .offered::<_, F>(&[axis], &[len], direction, len)
                .unwrap_or_else(|| self.by_convolution(axis, direction)),
        }
    }

    /// Bluestein's way: jk = (j² + k² − (j − k)²) / 2 makes the transform a convolution, of any padded length.
    fn by_convolution(&self, axis: usize, direction: Direction) -> Self {
        let (len, rank, mut widths) = (self.shape()[axis], self.ndim(), vec![(0, 0); self.ndim()]);
        let (padded, zero) = ((2 * len - 1).next_power_of_two(), Pad::Constant(Complex::new(F::zero(), F::zero())));
        let (indices, period) = (self.stream().arange(0, len as i64, 1).or_panic(), 2 * len as i64);
        // k² modulo 2n in two steps, so that it does not overflow, and between −n and n, so that it rounds least.
        let square = ((&indices * (&indices >> 20) % period) << 20) + &indices * (&indices & 0xf_ffff);
        let half_turns = ((square + len as i64) % period - len as i64).cast::<F>() / F::of(len as f64);
        let chirp = (half_turns * if direction == Direction::Forward { -F::PI() } else { F::PI() }).cis();
        let pieces = [chirp.pad(&[(0, padded - 2 * len + 1)], zero), chirp.span(0, 1, len).reverse()];
        let filter = (concatenate(Axis(0), &pieces).or_panic().conj() * F::of(1.0 / padded as f64))
            .unscaled(0, Direction::Forward);
        widths[axis].1 = padded - len;
        let spectrum = (self * chirp.along(axis, rank)).pad(&widths, zero).unscaled(axis, Direction::Forward);
        (spectrum * filter.along(axis, rank)).unscaled(axis, Direction::Inverse).span(axis, 0, len)
            * chirp.along(axis, rank)
    }
}

impl Stream {
    /// The frequency of each place of an [`fft`](OffloadArray::fft) of `n` samples that lie `spacing` apart:
    /// `0, 1, …, −2, −1` over `n · spacing`.
    #[track_caller]
    pub fn fftfreq<T: Float>(&self, n: usize, spacing: T) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        checked_len("make", &[n], T::DTYPE)?;
        let indices = self.arange(0, n as i64, 1)?;
        self.frequencies(indices.less(n.div_ceil(2) as i64).if_else(&indices, &indices - n as i64), n, spacing)
    }

    /// The same for [`rfft`](OffloadArray::rfft): `0, 1, …, n / 2` over `n · spacing`.
    #[track_caller]
    pub fn rfftfreq<T: Float>(&self, n: usize, spacing: T) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        self.frequencies(self.arange(0, (n / 2 + n.min(1)).min(i64::MAX as usize) as i64, 1)?, n, spacing)
    }

    fn frequencies<T: Float>(&self, cycles: OffloadArray<i64>, n: usize, spacing: T) -> Result<OffloadArray<T>> {
        self.state.engine().runtime.check_type(T::DTYPE)?;
        Ok(cycles.cast::<T>() * (T::of(n as f64) * spacing).recip())
    }
}
