//! Elements picked by index.

use ndarray::{ArrayBase, Axis, Data, Dimension};

use super::{Element, Integer, Mirror, OffloadArray, Operand};
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Handle, StreamState};
use crate::layout::check_axis;
use crate::runtime::fresh_host_memory;

pub(crate) mod sealed {
    pub(crate) trait ToIndices {
        /// As `i64`. Host data is copied to the stream's device.
        fn to_indices(&self, state: &super::StreamState) -> super::Result<super::Handle>;
    }
}

/// Indices along an axis: an array of any integer type and shape, ours or ndarray's, or borrowed `usize`s.
///
/// One that is negative, or not below the axis's length, touches no memory. It fails the result with
/// [`Error::OutOfRange`](crate::Error::OutOfRange), which its read and the stream's next `sync` return.
pub trait Indices: sealed::ToIndices {}

fn from_host(indices: &[usize], state: &StreamState) -> Result<Handle> {
    let mut wide = fresh_host_memory(indices.len())?;
    wide.extend(indices.iter().map(|&index| index as i64));
    OffloadArray::<i64>::operand(state, &wide).map(|array| array.handle)
}

macro_rules! indices {
    ($([$($generics:tt)*] $type:ty, |$indices:ident, $state:pat_param| $handle:expr;)*) => {$(
        impl<$($generics)*> Indices for $type {}
        impl<$($generics)*> sealed::ToIndices for $type {
            fn to_indices(&self, $state: &StreamState) -> Result<Handle> {
                let $indices = self;
                $handle
            }
        }
    )*};
}

indices! {
    [I: Integer] OffloadArray<I>, |array, _| Ok(array.cast::<i64>().handle);
    [I: Integer] &OffloadArray<I>, |array, _| Ok(array.cast::<i64>().handle);
    [I: Integer] &mut OffloadArray<I>, |array, _| Ok(array.cast::<i64>().handle);
    [I: Integer, H: ?Sized] &Mirror<'_, I, H>, |mirror, _| Ok(mirror.cast::<i64>().handle);
    [I: Integer, S: Data<Elem = I>, D: Dimension] &ArrayBase<S, D, I>, |host, state| {
        Ok(OffloadArray::<I>::operand(state, *host)?.cast::<i64>().handle)
    };
    [] &[usize], |host, state| from_host(host, state);
    [const N: usize] &[usize; N], |host, state| from_host(*host, state);
    [] &Vec<usize>, |host, state| from_host(host, state);
}

impl<T: Element> OffloadArray<T> {
    /// Indices that are in range for an axis, or else have failed.
    #[track_caller]
    pub(crate) fn checked_indices(&self, name: &'static str, axis: Axis, indices: &impl Indices) -> OffloadArray<i64> {
        let (_caller, state) = (Caller::pin(), self.handle.stream());
        let indices = self.indices_of(name, axis, indices);
        OffloadArray::new(indices.handle.checked(state, self.shape()[axis.0], axis.0))
    }

    /// Indices for an axis, on this array's device. They may lie outside the axis.
    #[track_caller]
    fn indices_of(&self, name: &'static str, axis: Axis, indices: &impl Indices) -> OffloadArray<i64> {
        let state = self.handle.stream();
        check_axis(name, self.shape(), axis.0).or_panic();
        let indices = indices.to_indices(state).or_panic();
        state.check_device(name, indices.stream()).or_panic();
        OffloadArray::new(indices)
    }

    /// The elements at some [`Indices`] of an axis, whose place the indices' own axes take: NumPy's `take`.
    /// It fuses into its consumers.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let m = Device::best()?.new_stream()?.arange(0, 6, 1)?.reshape([3, 2])?;
    /// assert_eq!(m.select(Axis(0), &[2, 0, 2]).to_vec()?, [4, 5, 0, 1, 4, 5]);
    /// assert!(m.select(Axis(1), &[2]).to_vec().is_err());
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("take", "gather"))]
    pub fn select(&self, axis: Axis, indices: impl Indices) -> Self {
        self.pick(axis.0, &self.checked_indices("select from", axis, &indices))
    }

    /// As [`select`](Self::select), with `fill` for an index that is negative or beyond the axis. It broadcasts to the result.
    #[track_caller]
    pub fn select_or(&self, axis: Axis, indices: impl Indices, fill: impl Operand<T>) -> Self {
        let _caller = Caller::pin();
        let indices = self.indices_of("select from", axis, &indices);
        let is_inside = indices.cast::<u64>().less(self.shape()[axis.0] as u64);
        let mut picked = self.pick(axis.0, &is_inside.if_else(indices, 0));
        picked.assign_where(!is_inside.along(axis.0, self.ndim()), fill);
        picked
    }

    /// One element of an axis for each of some [`Indices`], which have as many axes as this array. On the other axes
    /// the two broadcast. It turns the result of `argsort` or `argmax_axis` into elements.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let m = Device::best()?.new_stream()?.array(&array![[1, 9], [7, 3]])?;
    /// let places = m.argmax_axis(Axis(1)).insert_axis(Axis(1));
    /// assert_eq!((-&m).take_along_axis(Axis(1), places).to_vec()?, [-9, -7]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn take_along_axis(&self, axis: Axis, indices: impl Indices) -> Self {
        let (name, shape) = ("take from", self.shape());
        let indices = self.checked_indices(name, axis, &indices);
        let fits = |own: usize| {
            own == axis.0 || shape[own] == indices.shape()[own] || [shape[own], indices.shape()[own]].contains(&1)
        };
        if indices.ndim() != self.ndim() || !(0..self.ndim()).all(fits) {
            let reason = format!("they must have as many axes, and broadcast on all but axis {}", axis.0);
            panic!("{}", Error::mismatch("take along an axis between", shape, indices.shape(), reason));
        }
        Self::new(self.handle.gathered_along(name, axis.0, &indices.handle).or_panic())
    }

    /// [`select`](Self::select), for indices that are known to be in range.
    #[track_caller]
    pub(crate) fn pick(&self, axis: usize, indices: &OffloadArray<i64>) -> Self {
        Self::new(self.handle.gathered("select", axis, &indices.handle).or_panic())
    }
}
