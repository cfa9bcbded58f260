//! Tridiagonal systems along any axis.

use ndarray::Axis;

use super::routines::Order;
use super::stack::{Defect, call, noise};
use crate::array::{Inexact, OffloadArray, Operand};
use crate::error::{Error, Result};
use crate::handle::{Caller, Kept, Rule};
use crate::layout::{check_axis, check_broadcast};

impl<T: Inexact> OffloadArray<T> {
    /// Solves `below[i] x[i − 1] + diagonal[i] x[i] + above[i] x[i + 1] = self[i]` along an axis, for each index of the others.
    /// The bands broadcast to this array, so a scalar serves too. The first of `below` and the last of `above` are not used.
    ///
    /// It pivots, so the matrices need not be diagonally dominant. It waits as [`solve`](Self::solve) does.
    ///
    /// # Errors
    /// [`Error::Singular`], with the index of the system on the other axes.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let load = Device::best()?.new_stream()?.ones::<f32>([1000, 3])?;
    /// let sag = load.solve_tridiagonal(Axis(1), -1.0, 2.0, -1.0)?;
    /// assert!(sag.all_close(&[1.5, 2.0, 1.5], 1e-6, 0.0)?);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("thomas", "gtsv", "solve_banded"))]
    pub fn solve_tridiagonal(
        &self,
        axis: Axis,
        below: impl Operand<T>,
        diagonal: impl Operand<T>,
        above: impl Operand<T>,
    ) -> Result<Self> {
        let (_caller, name, state) = (Caller::pin(), "solve tridiagonal systems with", self.handle.stream());
        check_axis("solve tridiagonal systems in", self.shape(), axis.0)?;
        let (before, len, after) = (&self.shape()[..axis.0], self.shape()[axis.0], &self.shape()[axis.0 + 1..]);
        let lens = [before.iter().product(), len, after.iter().product()];
        let bands = [Self::operand(state, below)?, Self::operand(state, diagonal)?, Self::operand(state, above)?];
        let spread = |band: &Self| {
            state.check_device(name, band.handle.stream())?;
            check_broadcast(name, self.shape(), band.shape())?;
            Ok::<_, Error>(band.to_stream(&self.stream())?.broadcast(self.shape())?.reshape(lens)?.handle.isolated())
        };
        let operands = [spread(&bands[0])?, spread(&bands[1])?, spread(&bands[2])?, spread(self)?];
        let (sections, noise) = ([len, len.min(1)].map(|rows| (rows, lens[2], Order::ByRows)), noise(T::DTYPE, len));
        let [x, unfit]: [Self; 2] = call("tridiagonal", operands, sections, move |context, results, operands| {
            context.solve_tridiagonal(results, operands, noise)
        })?;
        // Beyond 2²⁴ an `f32` holds the number of a pivot only roughly.
        let pivots = unfit.flatten().cast::<i64>().minimum(len as i64 - 1);
        let numbers = OffloadArray::<i64>::new(state.indices(pivots.len())?) * len as i64 + &pivots;
        let defect = Defect::at(&pivots.less(0), &numbers, &[before, after].concat(), len);
        let [below, diagonal, above] = bands.each_ref().map(|band| &band.handle);
        let x = x.reshape(self.shape())?.handle.noted([below, diagonal, above, &self.handle], || {
            (
                Rule::Tridiagonal(axis.0),
                [below, diagonal, above].map(Kept::array).into_iter().chain([Kept::RESULT]).collect(),
            )
        });
        defect.insist(Self::new(x), |matrix, pivot| Error::Singular { pivot, matrix })
    }
}
