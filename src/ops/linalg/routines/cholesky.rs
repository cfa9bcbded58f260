//! Cholesky factors.

use num_traits::Float;

use super::block::{Block, Order, middle};
use super::copy::Part;
use super::kernel::{parameters, small_side, team_bytes, team_for, text};
use super::substitution::Half;
use super::twin::{Cost, Entry, Task, for_dtype};
use crate::backend::Factors;
use crate::error::Result;
use crate::runtime::LaunchContext;

impl LaunchContext<'_> {
    /// Writes the lower factors, dense by rows. Where there is none, the diagonal is not all positive.
    pub(in crate::ops::linalg) fn cholesky(&self, root: Block<'_>, a: Block<'_>) -> Result<()> {
        let leaf = small_side(&self.runtime.specs, a.dtype);
        if a.rows <= leaf {
            return self.cholesky_leaf(root, a);
        }
        if let Some(solver) = self.library_for(a) {
            // The root's own memory would be an upper triangle to cuSOLVER, which takes 2.5 times as long on those.
            let by_columns = self.scratch(a.dtype, [a.batch, a.rows, a.rows], Order::ByColumns)?;
            let own = by_columns.block();
            self.copy(own, a, Part::Lower)?;
            let status = self.factor_by(solver, Factors::Cholesky, &[own])?;
            self.take_outcome(own.diagonal(), own.diagonal().real_parts(), &status, true)?;
            return self.copy(root, own, Part::Lower);
        }
        self.copy(root, a, Part::Lower)?;
        if self.uses_faer(a.rows) {
            #[cfg(feature = "linalg")]
            self.cholesky_by_faer(root)?;
        } else {
            self.cholesky_columns(root, leaf)?;
        }
        self.copy(root, root, Part::Lower)
    }

    /// Factors the first columns of a matrix in place, once those before them have been subtracted. It spoils the upper half.
    fn cholesky_columns(&self, a: Block<'_>, leaf: usize) -> Result<()> {
        let (width, half) = (a.columns, middle(a.columns, leaf));
        if width <= leaf {
            let (corner, below) = (a.part(..width, ..), a.part(width.., ..));
            self.cholesky_leaf(corner, corner)?;
            return if below.is_empty() {
                Ok(())
            } else {
                self.substitute_by_halves(below.t(), corner.conj(), Half::Lower)
            };
        }
        self.cholesky_columns(a.part(.., ..half), leaf)?;
        self.subtract_product(a.part(half.., half..), a.part(half.., ..half), a.part(half..width, ..half).adjoint())?;
        self.cholesky_columns(a.part(half.., half..), leaf)
    }

    fn cholesky_leaf(&self, root: Block<'_>, a: Block<'_>) -> Result<()> {
        if self.is_host() {
            return self.for_each_matrix(
                "cholesky",
                (&[root, a], 1),
                Cost::of(a.rows.pow(3)),
                for_dtype!(a.dtype, twin),
            );
        }
        let team = team_for(a.rows);
        let text = self.in_teams(text!("cholesky"), a.batch, [team, team_bytes(team, a.dtype) / 2]);
        // SAFETY: a team has a work-item for each row.
        unsafe { self.launch_on(text, &parameters![mut { root: root }, from: a], &[("len", a.rows)]) }
    }
}

fn twin<T: Entry>(task: &mut Task<'_>) {
    let [root, a] = [0, 1].map(|block| task.matrix::<T>(block));
    for j in 0..a.rows {
        let pivot = (0..j).fold(a.get(j, j).parts()[0], |rest, k| rest - root.get(j, k).squared()).sqrt();
        root.set(j, j, T::real(pivot));
        for i in j + 1..a.rows {
            let rest = (0..j).fold(a.get(i, j), |rest, k| rest - root.get(i, k) * root.get(j, k).conjugate());
            root.set(i, j, rest.divided(pivot));
            root.set(j, i, T::zero());
        }
    }
}
