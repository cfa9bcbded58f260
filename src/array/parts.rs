//! An array's parts along one axis, as views.

use ndarray::{Axis, Slice, SliceInfoElem};

use super::{Element, OffloadArray};
use crate::error::{Error, OrPanic};
use crate::layout::check_axis;

mod sealed {
    pub(crate) trait Bounds {
        /// Where the parts of an axis of this length start and end, or else why they cannot.
        fn bounds(&self, len: usize) -> Result<Vec<usize>, String>;
    }
}

/// How [`OffloadArray::split`] cuts an axis: a `usize` is a number of equal parts, and borrowed `usize`s are the indices at which
/// a new part starts.
pub trait Sections: sealed::Bounds {}

impl Sections for usize {}

impl sealed::Bounds for usize {
    fn bounds(&self, len: usize) -> Result<Vec<usize>, String> {
        match *self {
            count if count > 0 && len.is_multiple_of(count) => Ok((0..=count).map(|k| len / count * k).collect()),
            count => Err(format!("a length of {len} has no {count} equal parts")),
        }
    }
}

impl<S: AsRef<[usize]> + ?Sized> Sections for &S {}

impl<S: AsRef<[usize]> + ?Sized> sealed::Bounds for &S {
    fn bounds(&self, len: usize) -> Result<Vec<usize>, String> {
        let (starts, bounds) = ((*self).as_ref(), [&[0], (*self).as_ref(), &[len]].concat());
        bounds.is_sorted().then_some(bounds).ok_or_else(|| format!("the indices {starts:?} must rise, up to {len}"))
    }
}

impl<T: Element> OffloadArray<T> {
    #[track_caller]
    pub(super) fn matrix_shape(&self, name: &'static str) -> [usize; 2] {
        self.shape().try_into().map_err(|_| Error::shape(name, self.shape(), "it must have two axes")).or_panic()
    }

    /// The number of a matrix's rows.
    #[track_caller]
    pub fn nrows(&self) -> usize {
        self.matrix_shape("count the rows of")[0]
    }

    /// The number of a matrix's columns.
    #[track_caller]
    pub fn ncols(&self) -> usize {
        self.matrix_shape("count the columns of")[1]
    }

    /// A row of a matrix. To write to it, use [`row_mut`](Self::row_mut).
    #[track_caller]
    pub fn row(&self, index: usize) -> Self {
        self.matrix_shape("take a row of");
        self.index_axis(Axis(0), index)
    }

    /// A column of a matrix. To write to it, use [`column_mut`](Self::column_mut).
    #[track_caller]
    pub fn column(&self, index: usize) -> Self {
        self.matrix_shape("take a column of");
        self.index_axis(Axis(1), index)
    }

    /// [`slice`](Self::slice) on one axis, by a range or one of ndarray's [`Slice`]s.
    #[track_caller]
    pub fn slice_axis(&self, axis: Axis, slice: impl Into<Slice>) -> Self {
        check_axis("slice", self.shape(), axis.0).or_panic();
        let mut cuts = vec![SliceInfoElem::from(..); self.ndim()];
        cuts[axis.0] = slice.into().into();
        self.slice(cuts)
    }

    /// [`index_axis`](Self::index_axis) at each index in turn.
    #[track_caller]
    pub fn axis_iter(&self, axis: Axis) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + use<T> {
        check_axis("iterate over", self.shape(), axis.0).or_panic();
        let array = self.clone();
        (0..self.shape()[axis.0]).map(move |index| array.index_axis(axis, index))
    }

    /// Undoes [`stack`](crate::stack).
    #[track_caller]
    pub fn unstack(&self, axis: Axis) -> Vec<Self> {
        self.axis_iter(axis).collect()
    }

    /// Undoes [`concatenate`](crate::concatenate).
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.arange(0, 6, 1)?;
    /// assert_eq!(a.split(Axis(0), 3)[1].to_vec()?, [2, 3]);
    /// assert_eq!(a.split(Axis(0), &[1, 4])[1].to_vec()?, [1, 2, 3]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, axis: Axis, sections: impl Sections) -> Vec<Self> {
        check_axis("split", self.shape(), axis.0).or_panic();
        let bounds =
            sections.bounds(self.shape()[axis.0]).map_err(|reason| Error::shape("split", self.shape(), reason));
        bounds.or_panic().windows(2).map(|ends| self.span(axis.0, ends[0], ends[1])).collect()
    }
}
