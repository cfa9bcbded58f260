//! Square systems, and what else comes of LU and Cholesky factors.

use std::fmt;

use ndarray::Axis;
use num_traits::{Float as _, Zero};
use smallvec::smallvec;

use super::routines::{Half, Order, Part, preferred_library, small_side};
use super::stack::{Defect, Stack, call, noise, note_function};
use crate::array::{Float, Inexact, OffloadArray, Operand};
use crate::backend::Backend;
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::handle::{Caller, Function, Handle, Kept, Rule, note};
use crate::layout::broadcast_shapes;

/// A determinant is 0 only if a pivot is within the noise of so many terms. The noise that a solver allows for is a bound, which
/// about one in a hundred large random matrices of `f32` exceeds.
const DETERMINANT_TERMS: usize = 16;

/// The half of a matrix that [`OffloadArray::solve_triangular`] reads, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above it.
    Upper,
}

/// The factors of a matrix or a stack, for solving with it many times. Made by [`OffloadArray::lu`].
#[derive(Clone)]
pub struct Lu<T> {
    /// `L` without its ones, and `U`.
    factors: Stack<T>,
    /// For each row of their product, the row of the matrix that it is.
    order: OffloadArray<T>,
    /// The matrices, if they are tracked.
    source: Option<Handle>,
}

impl<T: Inexact> Lu<T> {
    /// As [`OffloadArray::solve`] for the matrix that was factored. It does not wait.
    #[track_caller]
    pub fn solve(&self, right: impl Operand<T>) -> Result<OffloadArray<T>> {
        let _caller = Caller::pin();
        self.solve_sides(&Sides::of(&self.factors, right)?)
    }

    /// From what its rule keeps.
    pub(crate) fn of_kept(source: Option<Handle>, factors: Handle, order: Handle) -> Result<Self> {
        Ok(Self {
            factors: Stack::of("solve with", &OffloadArray::new(factors))?,
            order: OffloadArray::new(order),
            source,
        })
    }

    /// Solves with the conjugate transposes. Where `PA = LU`, those are `UᴴLᴴP`.
    pub(crate) fn solve_adjoint(&self, right: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        let sides = Sides::of(&self.factors, right)?;
        let x = sides.solved(&self.factors, [&self.factors.matrices, &self.order], |[factors, order], right| {
            let (adjoint, eye) = (factors.adjoint(), factors.stream().eye::<bool>(factors.shape()[1])?);
            let x =
                eye.if_else(T::one(), &adjoint).substituted(&adjoint.substituted(&right, Half::Lower)?, Half::Upper)?;
            Ok(x.take_along_axis(Axis(1), order.cast::<i64>().argsort(Axis(1))))
        })?;
        self.noted(x, &sides, true)
    }

    fn noted(&self, mut x: OffloadArray<T>, sides: &Sides<T>, is_adjoint: bool) -> Result<OffloadArray<T>> {
        let source = self.source.as_ref().filter(|source| source.is_tracked());
        if source.is_some() || sides.matrices.handle.is_tracked() {
            let factors = self.factors.restore(&self.factors.matrices)?.handle;
            let (matrices, result) =
                source.map_or((Kept::Nothing, Kept::Nothing), |own| (Kept::array(own), Kept::RESULT));
            let kept = smallvec![matrices, Kept::Array(factors), Kept::array(&self.order.handle), result];
            note(&mut [&mut x.handle], &[source, Some(&sides.matrices.handle)], Rule::Solve { is_adjoint }, kept);
        }
        Ok(x)
    }

    fn solve_sides(&self, sides: &Sides<T>) -> Result<OffloadArray<T>> {
        let x = sides.solved(&self.factors, [&self.factors.matrices, &self.order], |[factors, order], right| {
            let ([_, rows, columns], operands) =
                (right.lens(), [factors.for_blas(), order.handle.clone(), right.handle.isolated()]);
            let [x] = call(
                "lu_solve",
                operands,
                [(rows, columns, Order::ByRows)],
                |context, [x], [factors, order, right]| {
                    context.copy_rows(x, right, Part::All, Some(order))?;
                    context.substitute(x, factors, Half::UnitLower)?;
                    context.substitute(x, factors, Half::Upper)
                },
            )?;
            Ok(x)
        })?;
        self.noted(x, sides, false)
    }
}

impl<T: Inexact> fmt::Debug for Lu<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stack { outer, matrices } = &self.factors;
        write!(f, "Lu<{}> of shape {:?} on {}", T::DTYPE, [outer, &matrices.shape()[1..]].concat(), matrices.device())
    }
}

/// The right sides of a stack of systems.
pub(super) struct Sides<T> {
    /// A matrix or a stack, on the stream of the systems.
    pub matrices: OffloadArray<T>,
    /// The stack that it and the systems broadcast to.
    pub outer: Vec<usize>,
    is_vector: bool,
}

impl<T: Inexact> Sides<T> {
    pub fn of(systems: &Stack<T>, right: impl Operand<T>) -> Result<Self> {
        let (name, a) = ("solve with", &systems.matrices);
        let (right, rows) = (OffloadArray::operand(a.handle.stream(), right)?, a.shape()[1]);
        a.handle.stream().check_device(name, right.handle.stream())?;
        let refuse = |reason| Error::mismatch(name, &[&systems.outer, &a.shape()[1..]].concat(), right.shape(), reason);
        let is_vector = right.ndim() == 1;
        let matrices = if is_vector { right.insert_axis(Axis(1)) } else { right.clone() };
        let Some((outer, _)) = matrices.shape().split_last_chunk().filter(|&(_, &[own, _])| own == rows) else {
            let hint = if right.ndim() > 1 { "; give a stack of vectors a last axis of length 1" } else { "" };
            return Err(refuse(format!("the second must be a vector or a matrix of {rows} rows{hint}")));
        };
        let outer = broadcast_shapes(name, &systems.outer, outer)
            .map_err(|_| refuse("their stacks do not broadcast".into()))?;
        Ok(Self { matrices: matrices.to_stream(&a.stream())?, outer: outer.to_vec(), is_vector })
    }

    pub fn columns(&self) -> usize {
        self.matrices.shape()[self.matrices.ndim() - 1]
    }

    /// A matrix or a stack, with one matrix for each system, in three axes.
    pub fn spread(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        let sides = &array.shape()[array.ndim() - 2..];
        array.broadcast([&self.outer, sides].concat())?.reshape([&[self.outer.iter().product()], sides].concat())
    }

    /// Solutions for all systems, in the shape that the caller expects.
    pub fn shaped(&self, x: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        x.reshape([&self.outer, &x.shape()[x.ndim() - 2..x.ndim() - usize::from(self.is_vector)]].concat())
    }

    /// Gives `solve` some arrays with a matrix for each of `systems`, and the right sides, all with one batch and none empty.
    fn solved<const N: usize>(
        &self,
        systems: &Stack<T>,
        arrays: [&OffloadArray<T>; N],
        solve: impl FnOnce([OffloadArray<T>; N], OffloadArray<T>) -> Result<OffloadArray<T>>,
    ) -> Result<OffloadArray<T>> {
        let right = self.spread(&self.matrices)?;
        let [batch, rows, columns] = right.lens();
        if right.is_empty() {
            let (inputs, zero) = ([&systems.matrices.handle, &right.handle], Scalar::integer(T::DTYPE, 0));
            return self.shaped(&OffloadArray::new(right.handle.stream().filled_after(inputs, right.shape(), zero)));
        }
        if systems.matrices.shape()[0] == 1 && batch > 1 {
            let x =
                solve(arrays.map(Clone::clone), right.permuted_axes([1, 0, 2]).reshape([1, rows, batch * columns])?)?;
            return self.shaped(&x.reshape([rows, batch, columns])?.permuted_axes([1, 0, 2]));
        }
        let mut arrays = arrays.map(Clone::clone);
        for array in arrays.iter_mut().filter(|array| array.shape()[0] != batch) {
            *array = self.spread(&systems.restore(array)?)?;
        }
        self.shaped(&solve(arrays, right)?)
    }
}

fn singular(matrix: Vec<usize>, pivot: usize) -> Error {
    Error::Singular { pivot, matrix }
}

impl<T: Inexact> Stack<T> {
    /// The factors, and a column of pivots for each matrix, as a determinant counts them.
    fn factor(&self, noisy_terms: usize) -> Result<(Lu<T>, OffloadArray<T>)> {
        if self.matrices.handle.is_tracked() {
            let (lu, pivots) = Self { matrices: self.matrices.detach(), ..self.clone() }.factor(noisy_terms)?;
            return Ok((Lu { source: Some(self.restore(&self.matrices)?.handle), ..lu }, pivots));
        }
        let (len, noise) = (self.matrices.shape()[1], noise(T::DTYPE, noisy_terms));
        let sections = [len, 1, 1].map(|columns| (len, columns, Order::ByColumns));
        let [matrices, order, pivots] =
            call("lu", [self.matrices.handle.isolated()], sections, move |context, results, [a]| {
                context.lu(results, a, noise)
            })?;
        Ok((
            Lu { factors: Self { outer: self.outer.clone(), matrices }, order, source: None },
            self.spoiling(pivots, Clone::clone),
        ))
    }

    /// A column of pivots for each matrix, with NaN for the rows where the part that has been read is not finite. Our kernels pass
    /// those on by themselves, but cuSOLVER may not.
    fn spoiling(&self, pivots: OffloadArray<T>, read: fn(&OffloadArray<T>) -> OffloadArray<T>) -> OffloadArray<T> {
        if preferred_library(self.matrices.handle.stream().timeline(), self.matrices.lens()).is_none() {
            return pivots;
        }
        pivots + (read(&self.matrices) * T::zero()).sum_axis(Axis(2)).insert_axis(Axis(2))
    }

    /// The solutions, and the pivots as [`factor`](Self::factor) gives them.
    pub(super) fn solve(&self, sides: &Sides<T>) -> Result<(OffloadArray<T>, OffloadArray<T>)> {
        let (a, specs) = (&self.matrices, &self.matrices.handle.stream().runtime().specs);
        let (len, columns, noise) = (a.shape()[1], sides.columns(), noise(T::DTYPE, a.shape()[1]));
        let is_small = len.max(columns) <= small_side(specs, T::DTYPE) && len.min(columns) > 0;
        let is_tracked = a.handle.is_tracked() || sides.matrices.handle.is_tracked();
        if specs.backend == Backend::Cpu || is_tracked || !is_small || sides.outer != self.outer {
            let (lu, pivots) = self.factor(len)?;
            return Ok((lu.solve_sides(sides)?, pivots));
        }
        let operands = [a.handle.isolated(), sides.spread(&sides.matrices)?.handle.isolated()];
        let sections = [(len, columns, Order::ByRows), (len, 1, Order::ByRows)];
        let [x, pivots] = call("solve", operands, sections, move |context, results, operands| {
            context.solve_small(results, operands, noise)
        })?;
        Ok((sides.shaped(&x)?, pivots))
    }

    fn defect(&self, is_fit: OffloadArray<bool>) -> Result<Defect> {
        Defect::of_pivots(&is_fit, &self.outer, self.matrices.shape()[1])
    }

    fn singular_pivot(&self, pivots: &OffloadArray<T>) -> Result<Defect> {
        self.defect(pivots.is_finite() & pivots.not_equal(T::zero()))
    }
}

impl<T: Inexact> OffloadArray<T> {
    /// The `x` for which `self.matmul(x)` is `right`, by LU factors with partial pivoting. Stacks of matrices broadcast, and
    /// `right` is a vector only if it has one axis.
    ///
    /// It waits to learn whether the matrices are fit. In the body of [`iterate`](crate::Stream::iterate) it does not, and the
    /// error comes with the read.
    ///
    /// # Errors
    /// [`Error::Singular`] if a pivot is 0, not finite, or no larger than the rounding error of the terms that it is
    /// made of.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let stream = Device::best()?.new_stream()?;
    /// let a = stream.array(&array![[0.0_f32, 2.0], [4.0, 1.0]])?;
    /// assert_eq!(a.solve(&[6.0, 7.0])?.to_vec()?, [1.0, 3.0]);
    /// assert!(stream.ones::<f32>([2, 2])?.solve(&[1.0, 2.0]).is_err());
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn solve(&self, right: impl Operand<T>) -> Result<Self> {
        let _caller = Caller::pin();
        let stack = Stack::of_squares("solve with", self)?;
        let (x, pivots) = stack.solve(&Sides::of(&stack, right)?)?;
        stack.singular_pivot(&pivots)?.insist(x, singular)
    }

    /// As [`solve`](Self::solve), for triangular matrices. The other half is not read.
    ///
    /// # Errors
    /// [`Error::Singular`] if the diagonal holds a 0.
    #[track_caller]
    pub fn solve_triangular(&self, right: impl Operand<T>, triangle: Triangle) -> Result<Self> {
        let _caller = Caller::pin();
        let (stack, x) = (Stack::of_squares("solve with", self)?, self.substitute(right, triangle)?);
        stack.defect(self.diagonals().not_equal(T::zero()))?.insist(x, singular)
    }

    /// The same without a check, and so without waiting.
    pub(crate) fn substitute(&self, right: impl Operand<T>, triangle: Triangle) -> Result<Self> {
        let stack = Stack::of_squares("solve with", self)?;
        let half = if triangle == Triangle::Lower { Half::Lower } else { Half::Upper };
        let sides = Sides::of(&stack, right)?;
        let x = sides.solved(&stack, [&stack.matrices], |[a], right| a.substituted(&right, half))?.handle;
        Ok(Self::new(x.noted([&self.handle, &sides.matrices.handle], || {
            (
                Rule::Substitute { is_lower: triangle == Triangle::Lower },
                smallvec![Kept::array(&self.handle), Kept::RESULT],
            )
        })))
    }

    /// For two stacks of three axes.
    fn substituted(&self, right: &Self, half: Half) -> Result<Self> {
        let ([_, rows, columns], operands) = (right.lens(), [self.for_blas(), right.handle.isolated()]);
        let [x] = call("substitute", operands, [(rows, columns, Order::ByRows)], move |context, [x], [a, right]| {
            context.copy(x, right, Part::All).and_then(|()| context.substitute(x, a, half))
        })?;
        Ok(x)
    }

    /// The inverse of each matrix. It waits and fails as [`solve`](Self::solve) does, which is faster and more accurate than a
    /// product with this.
    #[track_caller]
    #[doc(alias = "inverse")]
    pub fn inv(&self) -> Result<Self> {
        let _caller = Caller::pin();
        self.solve(self.stream().eye::<T>(Stack::of_squares("invert", self)?.matrices.shape()[1])?)
    }

    /// The factors that [`solve`](Self::solve) would use, to keep. It waits and fails as that does.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let stream = Device::best()?.new_stream()?;
    /// let halving = stream.array(&array![[0.0_f32, 2.0], [2.0, 0.0]])?.lu()?;
    /// let x = stream.iterate(0..3, stream.array(&[8.0, 16.0])?, |_, x| halving.solve(x))?;
    /// assert_eq!(x.to_vec()?, [2.0, 1.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "lu_factor")]
    pub fn lu(&self) -> Result<Lu<T>> {
        let _caller = Caller::pin();
        let stack = Stack::of_squares("factor", self)?;
        let (lu, pivots) = stack.factor(stack.matrices.shape()[1])?;
        Ok(Lu { order: stack.singular_pivot(&pivots)?.insist(lu.order, singular)?, ..lu })
    }

    /// The determinant of each matrix. It is 0 if the matrix is singular to working precision, and NaN if that is not finite.
    /// It does not wait.
    #[track_caller]
    #[doc(alias = "determinant")]
    pub fn det(&self) -> Result<Self> {
        let _caller = Caller::pin();
        let (pivots, last) = self.pivots()?;
        // The plain product is more accurate, if no part of it can leave the range of normal numbers.
        let is_safe =
            pivots.abs().ln().abs().sum_axis(last).less(T::Part::min_positive_value().ln() * T::Part::of(-0.9));
        let (sign, log) = pivots.sign_and_log(last);
        let mut det = is_safe.if_else(pivots.product_axis(last), sign.times(&log.exp()));
        note_function(Function::Det, &self.handle, [&mut det.handle]);
        Ok(det)
    }

    /// The sign of each determinant, and the logarithm of its magnitude, which does not overflow. The sign is ±1, or a complex
    /// number of magnitude 1. For a singular matrix they are 0 and −∞.
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Self, OffloadArray<T::Magnitude>)> {
        let _caller = Caller::pin();
        let (mut sign, mut log) = self.pivots().map(|(pivots, last)| pivots.sign_and_log(last))?;
        note_function(Function::SignAndLog, &self.handle, [&mut sign.handle, &mut log.handle]);
        Ok((if T::DTYPE.is_complex() { sign } else { sign.detach() }, log))
    }

    /// The numbers whose product is the determinant, and the axis that they lie along.
    fn pivots(&self) -> Result<(Self, Axis)> {
        let stack = Stack::of_squares("take the determinant of", self)?;
        let pivots = stack.factor(stack.matrices.shape()[1].min(DETERMINANT_TERMS))?.1;
        Ok((stack.restore_vectors(&pivots)?, Axis(stack.outer.len())))
    }

    /// Of the product along an axis.
    fn sign_and_log(&self, axis: Axis) -> (Self, OffloadArray<T::Part>) {
        let sizes = self.abs();
        let signs = sizes.equal(T::Part::zero()).if_else(T::zero(), self.divided(&sizes));
        // Adding 0 turns −0 into +0.
        (signs.product_axis(axis) + T::zero(), sizes.ln().sum_axis(axis))
    }

    /// The lower triangular `L` whose product with its conjugate transpose is this symmetric or Hermitian matrix, or each of a
    /// stack. Only the lower half is read. It waits as [`solve`](Self::solve) does.
    ///
    /// # Errors
    /// [`Error::Indefinite`] unless the matrix is positive definite by more than rounding errors.
    #[track_caller]
    pub fn cholesky(&self) -> Result<Self> {
        let _caller = Caller::pin();
        let stack = Stack::of_squares("factor", &self.detach())?;
        let (len, operands) = (stack.matrices.shape()[1], [stack.matrices.handle.isolated()]);
        let [root] =
            call("cholesky", operands, [(len, len, Order::ByRows)], |context, [root], [a]| context.cholesky(root, a))?;
        let pivots = stack.spoiling(Self::diagonals(&root).insert_axis(Axis(2)), |a| a.tril(0)).cast::<T::Part>();
        let errors = stack.matrices.diagonals().insert_axis(Axis(2)).abs() * T::Part::of(noise(T::DTYPE, len).into());
        let is_fit = (&pivots * &pivots).greater(errors) & pivots.greater(T::Part::zero());
        let mut root = stack.restore(&root)?;
        note_function(Function::Cholesky, &self.handle, [&mut root.handle]);
        stack.defect(is_fit)?.insist(root, |matrix, pivot| Error::Indefinite { pivot, matrix })
    }
}
