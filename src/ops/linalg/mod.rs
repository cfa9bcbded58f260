//! Linear systems. Each call waits to learn whether its matrix was fit.

mod factor;

use ndarray::Axis;
use num_traits::Zero;

use crate::array::{Float, Inexact, OffloadArray, Operand};
use crate::error::{Error, Result};
use crate::handle::Caller;

/// The half of a matrix that [`OffloadArray::solve_triangular`] reads, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above it.
    Upper,
}

/// Waits for one flag for each pivot, and refuses the first that is not set.
fn insist(is_fit: &OffloadArray<bool>, refusal: impl Fn(usize) -> Error) -> Result<()> {
    is_fit.to_vec()?.iter().position(|&is_fit| !is_fit).map_or(Ok(()), |pivot| Err(refusal(pivot)))
}

impl<T: Inexact> OffloadArray<T> {
    /// The `x` for which `self.dot(x)` is `right`, a vector or a matrix, by LU factors with partial pivoting.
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
        self.with_columns("solve with", right, |right| {
            let (factors, order) = self.lu()?;
            let (pivots, terms) =
                (factors.diag().abs(), (factors.abs() * factors.t().abs()).tril(-1).sum_axis(Axis(1)));
            let is_fit = pivots.greater(terms * self.noise()) & factors.diag().is_finite();
            insist(&is_fit, |pivot| Error::Singular { pivot })?;
            factors.substitute_backwards(&factors.substitute(&right.pick(0, &order), true)?)
        })
    }

    /// As [`solve`](Self::solve), for a triangular matrix. The other half is not read.
    ///
    /// # Errors
    /// [`Error::Singular`] if the diagonal holds a 0.
    #[track_caller]
    pub fn solve_triangular(&self, right: impl Operand<T>, triangle: Triangle) -> Result<Self> {
        let _caller = Caller::pin();
        self.with_columns("solve with", right, |right| {
            insist(&self.diag().not_equal(T::zero()), |pivot| Error::Singular { pivot })?;
            if triangle == Triangle::Lower { self.substitute(right, false) } else { self.substitute_backwards(right) }
        })
    }

    /// The lower triangular `L` whose product with its conjugate transpose is this symmetric or Hermitian matrix.
    /// Only the lower half is read.
    ///
    /// # Errors
    /// [`Error::Indefinite`] unless the matrix is positive definite by more than rounding errors.
    #[track_caller]
    pub fn cholesky(&self) -> Result<Self> {
        let _caller = Caller::pin();
        if self.check_square("factor")? == 0 {
            return Ok(self.clone());
        }
        let root = self.lower_root()?;
        let (pivots, terms) = (root.diag().cast::<T::Magnitude>(), self.diag().abs());
        let is_fit = (&pivots * &pivots).greater(terms * self.noise()) & pivots.greater(T::Magnitude::zero());
        insist(&is_fit, |pivot| Error::Indefinite { pivot }).map(|()| root)
    }

    /// The relative rounding error that is to be expected of a pivot's terms.
    fn noise(&self) -> T::Magnitude {
        <T::Part as num_traits::Float>::epsilon() * T::Part::of((self.shape()[0] as f64).sqrt())
    }

    /// An upper triangle, with both axes reversed, is a lower one.
    fn substitute_backwards(&self, right: &Self) -> Result<Self> {
        Ok(self.reverse().contiguous().substitute(&right.flip(Axis(0)), false)?.flip(Axis(0)).contiguous())
    }

    fn check_square(&self, name: &'static str) -> Result<usize> {
        match *self.shape() {
            [rows, columns] if rows == columns => Ok(rows),
            _ => Err(Error::shape(name, self.shape(), "it must be a square matrix")),
        }
    }

    /// Gives `solve` the right side as a matrix, unless there are no equations.
    fn with_columns(
        &self,
        name: &'static str,
        right: impl Operand<T>,
        solve: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        let (len, right) = (self.check_square(name)?, Self::operand(self.handle.stream(), right)?);
        self.handle.stream().check_device(name, right.handle.stream())?;
        let right = right.to_stream(&self.stream())?;
        match *right.shape() {
            // The matrix has no elements, but may have a failure to pass on.
            [0] | [0, _] if len == 0 => Ok(self.sum() * right),
            [rows] if rows == len => solve(&right.insert_axis(Axis(1)))?.reshape(len),
            [rows, _] if rows == len => solve(&right),
            _ => Err(Error::mismatch(
                name,
                self.shape(),
                right.shape(),
                format!("the second must be a vector or a matrix of {len} rows"),
            )),
        }
    }
}
