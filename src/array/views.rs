//! Other arrangements of an array's elements.

use ndarray::Axis;

use super::{Axes, Element, IntoShape, IntoSlice, OffloadArray, chosen_axes};
use crate::error::{Error, OrPanic, Result};
use crate::layout::{Layout, c_order, check_axis, check_broadcast, checked_len};

impl<T: Element> OffloadArray<T> {
    pub(crate) fn rearranged(&self, change: impl FnMut(&mut Layout)) -> Self {
        Self::new(self.handle.rearranged(change))
    }

    /// A part of the array, chosen with [`s![]`](crate::s). It costs O(1), and keeps the whole buffer alive.
    ///
    /// The slice names every axis, and its bounds must lie within them. The result is a value of its own: **writing to
    /// it leaves this array unchanged.** To write to a part, use [`slice_mut`](Self::slice_mut) or
    /// [`slice_assign`](Self::slice_assign).
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let m = Device::best()?.new_stream()?.arange(0, 6, 1)?.reshape([2, 3])?;
    /// assert_eq!(m.slice(s![-1, ..;-2]).to_vec()?, [5, 3]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn slice(&self, slice: impl IntoSlice) -> Self {
        self.try_slice(slice).or_panic()
    }

    /// [`slice`](Self::slice), with an error in place of a panic.
    pub fn try_slice(&self, slice: impl IntoSlice) -> Result<Self> {
        self.handle.sliced(slice.cuts()).map(Self::new)
    }

    /// With axes of length 1 at its end, so that it broadcasts in the place of one of so many axes.
    pub(crate) fn along(&self, axis: usize, rank: usize) -> Self {
        self.rearranged(|layout| (axis + 1..rank).for_each(|_| layout.insert_axis(layout.rank())))
    }

    /// The transpose: the axes in reverse order.
    #[doc(alias("transpose"))]
    pub fn t(&self) -> Self {
        self.rearranged(|layout| {
            layout.shape.reverse();
            layout.strides.reverse();
        })
    }

    /// Axis `k` of the result is axis `axes[k]` of this array.
    #[track_caller]
    pub fn permuted_axes(&self, axes: impl IntoShape) -> Self {
        let axes = axes.lengths();
        if axes.len() != self.ndim() || !(0..self.ndim()).all(|axis| axes.contains(&axis)) {
            panic!("{}", Error::shape("permute", self.shape(), format!("{axes:?} does not name each axis once")));
        }
        self.rearranged(|layout| *layout = layout.permuted(&axes))
    }

    /// Moves some [`Axes`] to other places. The rest keep their order.
    #[track_caller]
    pub fn moveaxis(&self, sources: impl Axes, destinations: impl Axes) -> Self {
        let name = "move the axes of";
        let sources = chosen_axes(name, self.shape(), sources).or_panic();
        let destinations = chosen_axes(name, self.shape(), destinations).or_panic();
        if sources.len() != destinations.len() {
            let reason = format!("{} axes cannot go to {} places", sources.len(), destinations.len());
            panic!("{}", Error::shape(name, self.shape(), reason));
        }
        let mut others = (0..self.ndim()).filter(|axis| !sources.contains(axis));
        let at =
            |place| destinations.iter().position(|&own| own == place).map(|k| sources[k]).or_else(|| others.next());
        self.permuted_axes(Vec::from_iter((0..self.ndim()).filter_map(at)))
    }

    /// Without its axes of length 1.
    pub fn squeeze(&self) -> Self {
        self.rearranged(|layout| *layout = layout.squeezed())
    }

    /// Each block of these lengths, as a view that stores nothing: NumPy's `sliding_window_view`. There is a length for each axis.
    /// The result has the axes of the blocks' places, and then those of a block.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let signal = Device::best()?.new_stream()?.array(&[1, 2, 99, 4, 5])?;
    /// assert_eq!(signal.windows(3).over(-1).median().to_vec()?, [2, 4, 5]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("sliding_window_view", "median_filter", "rolling"))]
    pub fn windows(&self, lengths: impl IntoShape) -> Self {
        let (name, lengths) = ("take the windows of", lengths.lengths());
        if lengths.len() != self.ndim() || !lengths.iter().zip(self.shape()).all(|(own, &len)| (1..=len).contains(own))
        {
            let reason = format!("a window of {lengths:?} must have a length for each axis, from 1 to that axis's");
            panic!("{}", Error::shape(name, self.shape(), reason));
        }
        let places = self.shape().iter().zip(&lengths).map(|(len, own)| len - own + 1);
        let shape = Vec::from_iter(places.chain(lengths.iter().copied()));
        checked_len(name, &shape, T::DTYPE).or_panic();
        self.rearranged(|layout| {
            layout.strides = layout.strides.iter().chain(&layout.strides).copied().collect();
            layout.shape = shape.iter().copied().collect();
        })
    }

    /// Exchanges two axes, in place as in ndarray. It moves no element.
    #[track_caller]
    #[doc(alias("swapaxes"))]
    pub fn swap_axes(&mut self, first: usize, second: usize) {
        check_axis("swap the axes of", self.shape(), first.max(second)).or_panic();
        *self = self.rearranged(|layout| {
            layout.shape.swap(first, second);
            layout.strides.swap(first, second);
        });
    }

    /// Reverses one axis.
    #[track_caller]
    pub fn flip(&self, axis: Axis) -> Self {
        check_axis("flip", self.shape(), axis.0).or_panic();
        self.rearranged(|layout| layout.flip(axis.0))
    }

    /// Reverses every axis.
    pub fn reverse(&self) -> Self {
        self.rearranged(|layout| (0..layout.rank()).for_each(|axis| layout.flip(axis)))
    }

    /// Adds an axis of length 1 at `axis`.
    #[track_caller]
    #[doc(alias("expand_dims"))]
    pub fn insert_axis(&self, axis: Axis) -> Self {
        if axis.0 != self.ndim() {
            check_axis("insert an axis into", self.shape(), axis.0).or_panic();
        }
        let inserted = self.rearranged(|layout| layout.insert_axis(axis.0));
        checked_len("make", inserted.shape(), T::DTYPE).or_panic();
        inserted
    }

    /// The elements at `index` of an axis, without that axis. To write to them, use
    /// [`index_axis_mut`](Self::index_axis_mut).
    #[track_caller]
    pub fn index_axis(&self, axis: Axis, index: usize) -> Self {
        check_index(self.shape(), axis, index).or_panic();
        self.rearranged(|layout| layout.index_axis(axis.0, index))
    }

    /// The same elements, in logical C order, under another shape (with `.f()`, in logical Fortran order).
    /// It costs O(1) where strides allow, and is a deferred copy elsewhere.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the numbers of elements differ, and [`Error::Shape`] for a shape that cannot exist.
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoShape) -> Result<Self> {
        let (is_fortran, mut shape) = (shape.is_fortran(), shape.lengths());
        let len = checked_len("reshape to", &shape, T::DTYPE)?;
        if len != self.len() {
            let reason = format!("they have {} and {len} elements", self.len());
            return Err(Error::mismatch("reshape between", self.shape(), &shape, reason));
        }
        if !is_fortran {
            return Ok(self.reshaped(&shape));
        }
        shape.reverse();
        Ok(self.t().reshaped(&shape).t())
    }

    #[track_caller]
    fn reshaped(&self, shape: &[usize]) -> Self {
        Self::new(self.handle.reshaped(shape))
    }

    /// The elements in logical C order, on one axis.
    #[doc(alias("ravel"))]
    #[track_caller]
    pub fn flatten(&self) -> Self {
        self.reshaped(&[self.len()])
    }

    /// Repeats the elements to fill `shape`, by NumPy's rule, without storing them.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if an axis is neither of length 1 nor of the new length.
    #[doc(alias("broadcast_to"))]
    pub fn broadcast(&self, shape: impl IntoShape) -> Result<Self> {
        let shape = shape.lengths();
        checked_len("broadcast to", &shape, T::DTYPE)?;
        check_broadcast("broadcast", &shape, self.shape())?;
        Ok(self.rearranged(|layout| *layout = layout.broadcast(&shape)))
    }

    /// Whether the elements follow one another in memory in C order.
    pub fn is_standard_layout(&self) -> bool {
        self.handle.layout().is_contiguous()
    }

    pub(crate) fn is_fortran_layout(&self) -> bool {
        !self.is_standard_layout() && self.t().is_standard_layout()
    }

    /// The same values, dense and in C order: a clone if they are so already, else a copy.
    #[doc(alias("as_standard_layout", "ascontiguousarray"))]
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        if self.is_standard_layout() { self.clone() } else { Self::new(self.handle.copied(&c_order(self.ndim()))) }
    }

    /// A dense copy, in the same memory order. Once computed, it no longer keeps a larger array's buffer alive.
    #[doc(alias("copy"))]
    #[track_caller]
    pub fn to_owned(&self) -> Self {
        Self::new(self.handle.copied(&self.handle.layout().axis_order()))
    }
}

pub(super) fn check_index(shape: &[usize], axis: Axis, index: usize) -> Result<()> {
    check_axis("index", shape, axis.0)?;
    if index >= shape[axis.0] {
        return Err(Error::shape("index", shape, format!("axis {} has no index {index}", axis.0)));
    }
    Ok(())
}
