//! Sees any array as a stack of matrices, records routines on such stacks, and reports the matrices that are unfit.

use std::sync::Arc;

use ndarray::Axis;
use num_traits::{Float as _, One, Zero};

use super::routines::{Block, Order};
use crate::array::{Inexact, OffloadArray};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Function, Handle, Kept, Rule, note};
use crate::ir::Op;
use crate::layout::{Layout, checked_len};
use crate::runtime::{LaunchContext, Overwrites};

/// An array with all axes but its last two merged into one.
#[derive(Clone)]
pub(super) struct Stack<T> {
    /// The lengths of the axes that have been merged.
    pub outer: Vec<usize>,
    pub matrices: OffloadArray<T>,
}

impl<T: Inexact> Stack<T> {
    pub fn of(name: &'static str, array: &OffloadArray<T>) -> Result<Self> {
        let Some((outer, &[rows, columns])) = array.shape().split_last_chunk() else {
            return Err(Error::shape(name, array.shape(), "it must be a matrix, or a stack of them"));
        };
        Ok(Self { outer: outer.to_vec(), matrices: array.reshape([outer.iter().product(), rows, columns])? })
    }

    pub fn of_squares(name: &'static str, array: &OffloadArray<T>) -> Result<Self> {
        match *array.shape() {
            [.., rows, columns] if rows == columns => Self::of(name, array),
            _ => Err(Error::shape(name, array.shape(), "it must be a square matrix, or a stack of them")),
        }
    }

    /// An array of one matrix for each of this stack's, with the merged axes apart again.
    pub fn restore<U: Inexact>(&self, matrices: &OffloadArray<U>) -> Result<OffloadArray<U>> {
        matrices.reshape([&self.outer, &matrices.shape()[1..]].concat())
    }

    /// The same for one column for each, which become vectors.
    pub fn restore_vectors<U: Inexact>(&self, columns: &OffloadArray<U>) -> Result<OffloadArray<U>> {
        columns.reshape([&self.outer, &columns.shape()[1..2]].concat())
    }
}

/// The rows and columns of one of a routine's results, and how its matrices lie.
pub(super) type Section = (usize, usize, Order);

/// Records a routine on stacks of one batch. Its results are sections of one buffer, so numbers of any kind among them are held as
/// `U`. Unless all results are empty, no operand may be.
pub(super) fn call<U: Inexact, const N: usize, const M: usize>(
    name: &'static str,
    operands: [Handle; N],
    sections: [Section; M],
    routine: impl Fn(&LaunchContext<'_>, [Block<'_>; M], [Block<'_>; N]) -> Result<()> + Send + Sync + 'static,
) -> Result<[OffloadArray<U>; M]> {
    let (batch, dtypes, mut starts, mut len) =
        (operands[0].shape()[0], operands.each_ref().map(Handle::dtype), [0; M], 0);
    for (start, (rows, columns, _)) in starts.iter_mut().zip(sections) {
        (*start, len) = (len, len + checked_len(name, &[batch, rows, columns], U::DTYPE)?);
    }
    let result = (Layout::dense(&[checked_len(name, &[len], U::DTYPE)?]), U::DTYPE);
    let all = operands[0].stream().call_closure(
        (name, Overwrites::default()),
        operands.each_ref(),
        result,
        move |context, held| {
            let output = context.buffer(len, U::DTYPE)?;
            let section = |k: usize| {
                Block::dense(&output, U::DTYPE, [batch, sections[k].0, sections[k].1], (sections[k].2, starts[k]))
            };
            routine(context, std::array::from_fn(section), std::array::from_fn(|k| Block::of(&held[k], dtypes[k])))?;
            Ok(Arc::new(output))
        },
    );
    let all = OffloadArray::<U>::new(all);
    Ok(std::array::from_fn(|k| {
        let (rows, columns, order) = sections[k];
        let own = all.span(0, starts[k], starts[k] + batch * rows * columns);
        match order {
            Order::ByRows => own.reshape([batch, rows, columns]).or_panic(),
            Order::ByColumns => own.reshape([batch, columns, rows]).or_panic().matrix_transpose(),
        }
    }))
}

/// The first place, if any, where something is unfit.
pub(super) struct Defect {
    /// Its number less `total`, or 0 if there is none.
    code: OffloadArray<i64>,
    total: i64,
    /// Of the stack, and then the length of each matrix.
    shape: Vec<usize>,
}

impl Defect {
    /// `is_fit` has a flag for each of the `len` pivots of each matrix.
    pub fn of_pivots(is_fit: &OffloadArray<bool>, outer: &[usize], len: usize) -> Result<Self> {
        let numbers = OffloadArray::new(is_fit.handle.stream().indices(is_fit.len())?);
        Ok(Self::at(&is_fit.flatten(), &numbers, outer, len))
    }

    /// `numbers` count through the pivots of all matrices.
    pub fn at(is_fit: &OffloadArray<bool>, numbers: &OffloadArray<i64>, outer: &[usize], len: usize) -> Self {
        let shape = [outer, &[len]].concat();
        let total = shape.iter().product::<usize>() as i64;
        let codes = is_fit.if_else(0, numbers - total);
        Self { code: if codes.is_empty() { codes.sum() } else { codes.min() }, total, shape }
    }

    /// Gives `result` if there is none. It waits to learn that, but in the body of a loop it leaves the error to the read.
    /// `refusal` gets the index of the matrix, and of the pivot.
    pub fn insist<U>(
        self,
        result: OffloadArray<U>,
        refusal: fn(Vec<usize>, usize) -> Error,
    ) -> Result<OffloadArray<U>> {
        let Self { code, total, shape } = self;
        let decode = move |code: i64| {
            let (mut rest, mut index) = ((code + total) as usize, shape.clone());
            index.iter_mut().rev().for_each(|len| (*len, rest) = (rest % *len, rest / *len));
            let pivot = index.pop().expect("it ends with a pivot");
            refusal(index, pivot)
        };
        if !Caller::is_in_a_body() {
            return code.item().and_then(|code| if code == 0 { Ok(result) } else { Err(decode(code)) });
        }
        let (checked, own) = (code.handle.checked_code(decode), &result.handle);
        Ok(OffloadArray::new(own.stream().descended([&checked], (own.shape(), own.dtype()), || own.clone())))
    }
}

/// The relative rounding error that is to be expected of a sum of so many terms.
pub(super) fn noise(dtype: DType, terms: usize) -> f32 {
    (if dtype.real() == DType::F32 { f32::EPSILON } else { f64::EPSILON as f32 }) * (terms as f32).sqrt()
}

impl<T: Inexact> OffloadArray<T> {
    /// Of an array that has three axes.
    pub(super) fn lens(&self) -> [usize; 3] {
        self.shape().try_into().expect("it has three axes")
    }

    /// The conjugate transpose of each matrix.
    pub(super) fn adjoint(&self) -> Self {
        self.matrix_transpose().conjugated()
    }

    pub(super) fn times(&self, factor: &OffloadArray<T::Part>) -> Self {
        self.combined("scale", Op::Mul, factor.input()).or_panic()
    }

    pub(in crate::ops) fn divided(&self, divisor: &OffloadArray<T::Part>) -> Self {
        self.combined("scale", Op::Div, divisor.input()).or_panic()
    }

    /// Zeros that depend on this array, for a result that needs none of its elements.
    pub(super) fn zeros_after<U: Inexact>(&self, shape: &[usize]) -> OffloadArray<U> {
        OffloadArray::new(self.handle.stream().filled_after([&self.handle], shape, Scalar::integer(U::DTYPE, 0)))
    }

    /// A power of two near the largest element along an axis, which it keeps. It is NaN if an element is not finite. Dividing by it
    /// changes no digit, and leaves room for squares.
    pub(super) fn unit_along(&self, axis: usize) -> OffloadArray<T::Part> {
        let part = |op: Op| self.unary::<T::Part>("scale", op).abs();
        let sizes = if T::DTYPE.is_complex() { part(Op::Re).maximum(part(Op::Im)) } else { self.abs() };
        let (largest, least) =
            (sizes.max_axis(Axis(axis)).insert_axis(Axis(axis)), T::Part::min_positive_value().log2());
        let exponent = largest.log2().floor().clamp(least + T::Part::one(), -least - T::Part::one());
        exponent.exp2() + largest * T::Part::zero()
    }

    /// The same for each matrix of three axes.
    #[cfg(feature = "linalg")]
    pub(super) fn unit_of_matrices(&self) -> Result<OffloadArray<T::Part>> {
        let [batch, rows, columns] = self.lens();
        Ok(self.reshape([batch, 1, rows * columns])?.unit_along(2))
    }
}

/// Notes for gradients that some results are a function of a stack of matrices.
#[track_caller]
pub(super) fn note_function<const N: usize>(function: Function, matrices: &Handle, mut results: [&mut Handle; N]) {
    if matrices.is_tracked() {
        let kept = [Kept::array(matrices)].into_iter().chain((0..N).map(|number| Kept::Output(number, None)));
        note(&mut results, &[Some(matrices)], Rule::Linalg(function), kept.collect());
    }
}
