//! Products over chosen axes, and the traces and transposes of stacks.

use ndarray::Axis;

use crate::array::{Element, Number, OffloadArray, Operand};
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;
use crate::ir::Op;
use crate::layout::check_axis;

impl<T: Element> OffloadArray<T> {
    /// The transpose of each matrix in the last two axes, as a view.
    #[track_caller]
    #[doc(alias = "mT")]
    pub fn matrix_transpose(&self) -> Self {
        let (mut transposed, rows) = (self.clone(), self.row_axis("transpose the matrices of"));
        transposed.swap_axes(rows, rows + 1);
        transposed
    }

    #[track_caller]
    fn row_axis(&self, name: &'static str) -> usize {
        self.ndim()
            .checked_sub(2)
            .ok_or_else(|| Error::shape(name, self.shape(), "it must have two axes or more"))
            .or_panic()
    }

    /// Of each matrix in the last two axes, the diagonal that is `offset` above the main one, as a view.
    #[track_caller]
    pub fn diagonal(&self, offset: isize) -> Self {
        let axis = self.row_axis("take the diagonal of") + usize::from(offset > 0);
        self.span(axis, offset.unsigned_abs().min(self.shape()[axis]), self.shape()[axis]).diagonals()
    }

    /// The diagonal of each matrix in the last two axes.
    pub(in crate::ops) fn diagonals(&self) -> Self {
        self.diagonal_of(self.ndim() - 2, self.ndim() - 1)
    }

    /// The elements whose indices on two axes are equal. They lie along the first, and the second is gone.
    pub(super) fn diagonal_of(&self, first: usize, second: usize) -> Self {
        self.rearranged(|layout| {
            layout.shape[first] = layout.shape[first].min(layout.shape[second]);
            layout.strides[first] =
                if layout.shape[first] > 1 { layout.strides[first] + layout.strides[second] } else { 0 };
            layout.index_axis(second, 0);
        })
    }
}

impl<T: Number> OffloadArray<T> {
    pub(in crate::ops) fn conjugated(&self) -> Self {
        if T::DTYPE.is_complex() { self.unary("conj", Op::Conj) } else { self.clone() }
    }

    /// The sum of the diagonal of each matrix in the last two axes.
    #[track_caller]
    pub fn trace(&self) -> Self {
        let rows = self.row_axis("take the trace of");
        self.diagonals().sum_axis(Axis(rows))
    }

    /// The inner products of the vectors in the last axes, of which this array's are conjugated. The other axes broadcast.
    #[track_caller]
    #[doc(alias = "vdot")]
    pub fn vecdot(&self, other: impl Operand<T>) -> Self {
        let (_caller, other) = (Caller::pin(), self.beside(other));
        if self.ndim() == 0 || self.shape().last() != other.shape().last() {
            panic!(
                "{}",
                Error::mismatch(
                    "apply `vecdot` to",
                    self.shape(),
                    other.shape(),
                    "their last axes must have one length"
                )
            );
        }
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().vecdot(other.cast::<f32>()).cast();
        }
        let terms = self.conjugated() * other;
        terms.sum_axis(Axis(terms.ndim() - 1))
    }

    /// The cross products of the vectors in the last axes, which must have length 3. The other axes broadcast.
    #[track_caller]
    pub fn cross(&self, other: impl Operand<T>) -> Self {
        let (_caller, other) = (Caller::pin(), self.beside(other));
        if [self, &other].iter().any(|array| array.shape().last() != Some(&3)) {
            panic!(
                "{}",
                Error::mismatch(
                    "take the cross product of",
                    self.shape(),
                    other.shape(),
                    "their last axes must have length 3"
                )
            );
        }
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().cross(other.cast::<f32>()).cast();
        }
        let ahead = |array: &Self, steps: isize| array.roll(Axis(array.ndim() - 1), -steps);
        ahead(self, 1) * ahead(&other, 2) - ahead(self, 2) * ahead(&other, 1)
    }

    /// The Kronecker product: each element times all of `other`, as blocks. The array of fewer axes gets leading ones of length 1.
    #[track_caller]
    pub fn kron(&self, other: impl Operand<T>) -> Self {
        let (_caller, other) = (Caller::pin(), self.beside(other));
        let rank = self.ndim().max(other.ndim());
        let lens = |array: &Self| [&vec![1; rank - array.ndim()], array.shape()].concat();
        let pairs = Vec::from_iter(lens(self).into_iter().zip(lens(&other)).map(<[usize; 2]>::from));
        // Axes of length 1 are left out, so that the terms have no more than an array may.
        let spread = |array: &Self, own: usize| {
            let lens = pairs.as_flattened().iter().enumerate().filter(|&(_, &len)| len != 1);
            array.reshape(Vec::from_iter(lens.map(|(place, &len)| if place % 2 == own { len } else { 1 })))
        };
        let terms = spread(self, 0).or_panic() * spread(&other, 1).or_panic();
        terms.reshape(Vec::from_iter(pairs.iter().map(|[outer, inner]| outer * inner))).or_panic()
    }

    /// The sums of products over pairs of axes: `axes[k]` of this array with `other_axes[k]` of `other`. The result has the other
    /// axes of this array, and then those of `other`.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best()?.new_stream()?;
    /// let sums = stream.ones::<i32>([2, 3, 4])?.tensordot(stream.ones([4, 5, 3])?, &[1, 2], &[2, 0]);
    /// assert_eq!((sums.shape(), sums.get([1, 4])?), (&[2, 5][..], 12));
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn tensordot(&self, other: impl Operand<T>, axes: &[usize], other_axes: &[usize]) -> Self {
        let (_caller, name, other) = (Caller::pin(), "apply `tensordot` to", self.beside(other));
        let others = |array: &Self, axes: &[usize]| {
            axes.iter().try_for_each(|&axis| check_axis(name, array.shape(), axis))?;
            let others = Vec::from_iter((0..array.ndim()).filter(|axis| !axes.contains(axis)));
            let is_distinct = others.len() + axes.len() == array.ndim();
            is_distinct
                .then_some(others)
                .ok_or_else(|| Error::shape(name, array.shape(), format!("{axes:?} names an axis twice")))
        };
        let (kept, other_kept) = (others(self, axes).or_panic(), others(&other, other_axes).or_panic());
        let (lens, other_lens) = (self.lens_of(axes), other.lens_of(other_axes));
        if lens != other_lens {
            let reason = format!("axes {axes:?} and {other_axes:?} have the lengths {lens:?} and {other_lens:?}");
            panic!("{}", Error::mismatch(name, self.shape(), other.shape(), reason));
        }
        self.handle.stream().check_device(name, other.handle.stream()).or_panic();
        self.contracted([&[], &kept, axes], &other, [&[], other_axes, &other_kept]).or_panic()
    }

    fn lens_of(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.shape()[axis]).collect()
    }

    /// A product of matrices whose batch, rows and columns are each a group of axes. The result has the axes of its batch, of this
    /// array's rows and of `other`'s columns.
    pub(super) fn contracted(&self, groups: [&[usize]; 3], other: &Self, other_groups: [&[usize]; 3]) -> Result<Self> {
        let merged = |array: &Self, groups: [&[usize]; 3]| {
            let lens = groups.map(|group| array.lens_of(group).iter().product::<usize>());
            array.permuted_axes(groups.concat()).reshape(&lens[usize::from(groups[0].is_empty())..])
        };
        let shape = [self.lens_of(groups[0]), self.lens_of(groups[1]), other.lens_of(other_groups[2])].concat();
        merged(self, groups)?.multiplied("multiply", &merged(other, other_groups)?)?.reshape(shape)
    }
}
