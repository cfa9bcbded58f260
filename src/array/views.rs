//! Other arrangements of an array's elements.

use ndarray::Axis;

use super::shapes::lengths_and_order;
use super::{Element, IntoShape, IntoSlice, OffloadArray};
use crate::error::{Error, OrPanic, Result};
use crate::layout::{Layout, c_order, check_axis, check_broadcast, checked_len};

impl<T: Element> OffloadArray<T> {
    pub(crate) fn rearranged(&self, change: impl FnOnce(&mut Layout)) -> Self {
        let changed = self.handle.view(|layout| {
            let mut layout = layout.clone();
            change(&mut layout);
            Ok::<_, std::convert::Infallible>(layout)
        });
        let Ok(handle) = changed;
        Self::new(handle)
    }

    /// A part of the array, chosen with [`s![]`](crate::s). It costs O(1), and keeps the whole buffer alive.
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
        self.handle.view(|layout| layout.sliced("slice", slice.cuts())).map(Self::new)
    }

    /// The transpose: the axes in reverse order.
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
    pub fn insert_axis(&self, axis: Axis) -> Self {
        if axis.0 != self.ndim() {
            check_axis("insert an axis into", self.shape(), axis.0).or_panic();
        }
        let inserted = self.rearranged(|layout| layout.insert_axis(axis.0));
        checked_len("make", inserted.shape(), T::DTYPE).or_panic();
        inserted
    }

    /// The elements at `index` of an axis, without that axis.
    #[track_caller]
    pub fn index_axis(&self, axis: Axis, index: usize) -> Self {
        check_index(self.shape(), axis, index).or_panic();
        self.rearranged(|layout| layout.index_axis(axis.0, index))
    }

    /// The same elements, in logical C order, under another shape (with `.f()`, in logical Fortran order).
    /// It costs O(1) where strides allow, and is a deferred copy elsewhere.
    pub fn reshape(&self, shape: impl IntoShape) -> Result<Self> {
        let (mut shape, order) = lengths_and_order(shape);
        let len = checked_len("reshape to", &shape, T::DTYPE)?;
        if len != self.len() {
            let reason = format!("they have {} and {len} elements", self.len());
            return Err(Error::mismatch("reshape between", self.shape(), &shape, reason));
        }
        if order.is_sorted() {
            return Ok(self.reshaped(&shape));
        }
        shape.reverse();
        Ok(self.t().reshaped(&shape).t())
    }

    fn reshaped(&self, shape: &[usize]) -> Self {
        let view = self.handle.view(|layout| layout.reshaped(shape).ok_or(()));
        view.map_or_else(|()| self.contiguous().reshaped(shape), Self::new)
    }

    /// The elements in logical C order, on one axis.
    pub fn flatten(&self) -> Self {
        self.reshaped(&[self.len()])
    }

    /// Repeats the elements to fill `shape`, by NumPy's rule, without storing them.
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
    pub fn contiguous(&self) -> Self {
        if self.is_standard_layout() { self.clone() } else { Self::new(self.handle.copied(&c_order(self.ndim()))) }
    }

    /// A dense copy, in the same memory order. Once computed, it no longer keeps a larger array's buffer alive.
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
