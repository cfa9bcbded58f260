//! New arrays.

use super::element::scalar;
use super::host::upload;
use super::shapes::lengths_and_order;
use super::{Element, Float, HostData, IntoShape, OffloadArray, Real};
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::layout::checked_len;
use crate::stream::{Device, Stream};

fn is_finite<T: Real>(number: T) -> bool {
    number.to_f64().is_some_and(f64::is_finite)
}

impl Device {
    /// As [`best`](Self::best), among the devices that compute in `T`. Apple's GPUs and many of Intel's lack `f64`, so
    /// there it is the CPU.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best_for::<f64>()?.new_stream()?;
    /// assert_eq!(stream.full(3, 0.1_f64)?.max().item()?, 0.1);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `OFFLOAD_DEVICE` names no device, or none that computes in `T`.
    pub fn best_for<T: Element>() -> Result<Self> {
        Self::best_supporting(T::DTYPE)
    }
}

/// Each of these is an error if the shape has more than 32 axes or overflows `isize`, or the device lacks the type.
impl Stream {
    /// Copies host data to the device. The host's memory is free again when this returns.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// use offload_array::ndarray::array;
    ///
    /// let stream = Device::best()?.new_stream()?;
    /// assert_eq!(stream.array(&vec![1_u8; 5])?.shape(), [5]);
    /// assert_eq!(stream.array(&array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]])?.shape(), [2, 3]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    pub fn array<T: Element>(&self, host: &(impl HostData<T> + ?Sized)) -> Result<OffloadArray<T>> {
        upload(&self.state, host.elements()).map(OffloadArray::new)
    }

    /// An array with `value` in every element.
    #[track_caller]
    pub fn full<T: Element>(&self, shape: impl IntoShape, value: T) -> Result<OffloadArray<T>> {
        let (shape, order) = lengths_and_order(shape);
        self.constant(&shape, &order, scalar(value))
    }

    /// An array of zeros (or `false`).
    #[track_caller]
    pub fn zeros<T: Element>(&self, shape: impl IntoShape) -> Result<OffloadArray<T>> {
        let (shape, order) = lengths_and_order(shape);
        self.constant(&shape, &order, Scalar::integer(T::DTYPE, 0))
    }

    /// An array of ones (or `true`).
    #[track_caller]
    pub fn ones<T: Element>(&self, shape: impl IntoShape) -> Result<OffloadArray<T>> {
        let (shape, order) = lengths_and_order(shape);
        self.constant(&shape, &order, Scalar::integer(T::DTYPE, 1))
    }

    /// An array of unspecified but valid values, for a kernel to fill. Its memory is allocated at once.
    #[track_caller]
    pub fn empty<T: Element>(&self, shape: impl IntoShape) -> Result<OffloadArray<T>> {
        let (shape, order) = lengths_and_order(shape);
        self.state.uninitialised(&shape, &order, T::DTYPE).map(OffloadArray::new)
    }

    /// [`full`](Self::full), with the shape and memory order of `model`.
    #[track_caller]
    pub fn full_like<T: Element>(&self, model: &OffloadArray<T>, value: T) -> Result<OffloadArray<T>> {
        self.constant(model.shape(), &model.handle.layout().axis_order(), scalar(value))
    }

    /// [`zeros`](Self::zeros), with the shape and memory order of `model`.
    #[track_caller]
    pub fn zeros_like<T: Element>(&self, model: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.constant(model.shape(), &model.handle.layout().axis_order(), Scalar::integer(T::DTYPE, 0))
    }

    /// [`ones`](Self::ones), with the shape and memory order of `model`.
    #[track_caller]
    pub fn ones_like<T: Element>(&self, model: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.constant(model.shape(), &model.handle.layout().axis_order(), Scalar::integer(T::DTYPE, 1))
    }

    /// [`empty`](Self::empty), with the shape and memory order of `model`.
    #[track_caller]
    pub fn empty_like<T: Element>(&self, model: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.state.uninitialised(model.shape(), &model.handle.layout().axis_order(), T::DTYPE).map(OffloadArray::new)
    }

    /// The `n` × `n` identity matrix.
    #[track_caller]
    pub fn eye<T: Element>(&self, n: usize) -> Result<OffloadArray<T>> {
        self.eye_with_offset([n, n], 0)
    }

    /// A matrix with ones on the diagonal that is `offset` above the main one, and zeros elsewhere.
    #[track_caller]
    pub fn eye_with_offset<T: Element>(&self, shape: [usize; 2], offset: isize) -> Result<OffloadArray<T>> {
        checked_len("make", &shape, T::DTYPE)?;
        let (rows, columns) = (self.indices::<T>(shape[0])?.reshape([shape[0], 1])?, self.indices::<T>(shape[1])?);
        Ok(if offset == 0 { rows } else { rows + offset as i64 }.equal(columns).cast())
    }

    /// `start`, `start + step`, … up to but without `end`. A zero step, or a bound that is not finite, is an error.
    #[track_caller]
    pub fn arange<T: Real>(&self, start: T, end: T, step: T) -> Result<OffloadArray<T>> {
        if const { T::DTYPE.is_half() } {
            let [start, end, step] = [start, end, step].map(|number| number.to_f32().unwrap_or(f32::NAN));
            return Ok(self.arange(start, end, step)?.cast());
        }
        let refuse =
            |reason: &str| Error::argument("make a range", format!("from {start} to {end} by {step} {reason}"));
        let [first, last, stride] = [start, end, step].map(|number| number.to_f64().unwrap_or(f64::NAN));
        if stride == 0.0 || ![first, last, stride].iter().all(|number| number.is_finite()) {
            return Err(refuse("needs finite bounds and a step other than 0"));
        }
        let count = if T::DTYPE.is_float() {
            // In `T` itself, where 0.3 is three steps of 0.1.
            let steps = if is_finite(end - start) { (end - start) / step } else { end / step - start / step };
            let has_start = if stride > 0.0 { first < last } else { first > last };
            (steps.to_f64().unwrap_or(f64::NAN).ceil() as i128).max(has_start.into())
        } else {
            let [first, last, stride] = [start, end, step].map(|number| number.to_i128().unwrap_or(0));
            (last - first + stride - stride.signum()) / stride
        };
        let count = usize::try_from(count.max(0)).map_err(|_| refuse("has too many elements"))?;
        let (indices, two) = (self.indices::<T>(count)?.cast::<T>(), T::one() + T::one());
        let overflows = T::DTYPE.is_float() && !is_finite(end - start);
        Ok(if overflows { (indices * (step / two) + start / two) * two } else { indices * step + start })
    }

    /// `n` evenly spaced values from `start` to exactly `end`.
    #[track_caller]
    pub fn linspace<T: Float>(&self, start: T, end: T, n: usize) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        if n < 2 {
            return self.full(n, start);
        }
        let indices = self.indices::<T>(n)?;
        let steps = T::of((n - 1) as f64);
        let spread = |start: T, end: T| indices.cast::<T>() * ((end - start) / steps) + start;
        let two = T::of(2.0);
        let values = if is_finite(end - start) { spread(start, end) } else { spread(start / two, end / two) * two };
        Ok(indices.equal(n as i64 - 1).if_else(end, values))
    }

    #[track_caller]
    fn constant<T: Element>(&self, shape: &[usize], order: &[usize], value: Scalar) -> Result<OffloadArray<T>> {
        self.state.constant(shape, order, value).map(OffloadArray::new)
    }

    /// `0..n`, on the way to an array of `T`.
    #[track_caller]
    fn indices<T: Element>(&self, n: usize) -> Result<OffloadArray<i64>> {
        self.state.engine().runtime.check_type(T::DTYPE)?;
        self.state.indices(n).map(OffloadArray::new)
    }
}
