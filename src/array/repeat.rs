//! Arrays that repeat or compare the elements along an axis. All of these fuse into their consumers.

use ndarray::Axis;

use super::{Element, IntoShape, Number, OffloadArray};
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;
use crate::layout::{check_axis, checked_len};

impl<T: Element> OffloadArray<T> {
    /// Each element of an axis `count` times in a row: `a a b b`.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[1, 4])?;
    /// assert_eq!(a.repeat(Axis(0), 2).to_vec()?, [1, 1, 4, 4]);
    /// assert_eq!(a.tile(2).to_vec()?, [1, 4, 1, 4]);
    /// assert_eq!(a.tile(2).diff(1, Axis(0)).to_vec()?, [3, -3, 3]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat(&self, axis: Axis, count: usize) -> Self {
        check_axis("repeat", self.shape(), axis.0).or_panic();
        self.repeated("repeat to", axis.0, axis.0 + 1, count).or_panic()
    }

    /// The whole array so many times along each axis: `a b a b`. As in NumPy, the counts are for the last axes, and
    /// more counts than axes add axes in front.
    #[track_caller]
    pub fn tile(&self, counts: impl IntoShape) -> Self {
        let counts = counts.lengths();
        let mut tiled = self.clone();
        while tiled.ndim() < counts.len() {
            tiled = tiled.insert_axis(Axis(0));
        }
        for (axis, &count) in (0..tiled.ndim()).rev().zip(counts.iter().rev()) {
            tiled = tiled.repeated("tile to", axis, axis, count).or_panic();
        }
        tiled
    }

    /// Broadcasts along a new axis at `place`, and merges that with its neighbour `axis`.
    #[track_caller]
    fn repeated(&self, name: &'static str, axis: usize, place: usize, count: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        shape[axis] = shape[axis].saturating_mul(count);
        checked_len(name, &shape, T::DTYPE)?;
        let spread = self.rearranged(|layout| {
            layout.insert_axis(place);
            layout.shape[place] = count;
            *layout = layout.squeezed();
        });
        checked_len(name, spread.shape(), T::DTYPE)?;
        spread.reshape(shape)
    }
}

impl<T: Number> OffloadArray<T> {
    /// The differences of neighbours along an axis, taken `n` times over. The axis must be longer than `n`, and
    /// becomes `n` shorter.
    #[track_caller]
    pub fn diff(&self, n: usize, axis: Axis) -> Self {
        let _caller = Caller::pin();
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().diff(n, axis).cast();
        }
        let (name, Axis(axis)) = ("take the differences of", axis);
        check_axis(name, self.shape(), axis).or_panic();
        let len = self.shape()[axis];
        if n > 0 && n >= len {
            panic!("{}", Error::shape(name, self.shape(), format!("axis {axis} must be longer than {n}")));
        }
        (0..n).fold(self.clone(), |array, done| array.span(axis, 1, len - done) - array.span(axis, 0, len - done - 1))
    }
}
