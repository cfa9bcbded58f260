//! Solves triangular systems in place.

use super::block::{Block, middle};
use super::kernel::{parameters, team_for, text};
use super::twin::{Cost, Entry, HOST_LEAF, Task, for_dtype, subtract_multiple};
use crate::backend::Substitution;
use crate::error::Result;
use crate::runtime::LaunchContext;

/// The most rows of a leaf on a device, and the bytes of a row of right sides that a work-item takes.
const LEAF: usize = 128;
const OWN_BYTES: usize = 32;

/// The triangle that counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ops::linalg) enum Half {
    Lower,
    /// With ones for its diagonal.
    UnitLower,
    Upper,
}

impl LaunchContext<'_> {
    /// Overwrites `x` with `triangle⁻¹ x`. Both must have rows or columns without gaps.
    pub(in crate::ops::linalg) fn substitute(&self, x: Block<'_>, triangle: Block<'_>, half: Half) -> Result<()> {
        let Some(solver) = self.library_for(triangle) else { return self.substitute_by_halves(x, triangle, half) };
        (0..x.batch).try_for_each(|number| {
            let (x, triangle) = (x.matrix(number), triangle.matrix(number));
            let substitution = Substitution {
                dtype: x.dtype,
                len: x.rows,
                columns: x.columns,
                triangle: triangle.matrices(),
                right: x.matrices(),
                is_upper: half == Half::Upper,
                is_unit: half == Half::UnitLower,
            };
            // SAFETY: blocks lie in their buffers.
            self.queue("cublas_trsm", None, &[(x.buffer, true), (triangle.buffer, false)], |_| unsafe {
                solver.substitute(&substitution, [x, triangle].map(|own| own.buffer.memory.raw()))
            })
        })
    }

    /// The same without a GPU's library. If it is a leaf, the triangle may be conjugated.
    pub(super) fn substitute_by_halves(&self, x: Block<'_>, triangle: Block<'_>, half: Half) -> Result<()> {
        let (len, leaf) = (x.rows, if self.is_host() { HOST_LEAF } else { LEAF.min(self.items()) });
        assert!([triangle.batch, triangle.rows, triangle.columns] == [x.batch, len, len]);
        if len <= leaf || self.uses_faer(len) {
            return self.substitute_leaf(x, triangle, half);
        }
        let (top, bottom) = (0..middle(len, leaf), middle(len, leaf)..len);
        let (first, second) = if half == Half::Upper { (bottom, top) } else { (top, bottom) };
        let (solved, rest) = (x.part(first.clone(), ..), x.part(second.clone(), ..));
        self.substitute_by_halves(solved, triangle.part(first.clone(), first.clone()), half)?;
        self.subtract_product(rest, triangle.part(second.clone(), first), solved)?;
        self.substitute_by_halves(rest, triangle.part(second.clone(), second), half)
    }

    fn substitute_leaf(&self, x: Block<'_>, triangle: Block<'_>, half: Half) -> Result<()> {
        let (len, is_conjugated) = (x.rows, triangle.is_conjugated);
        if self.is_host() {
            let twin = match self.uses_faer(len) {
                #[cfg(feature = "linalg")]
                true => for_dtype!(x.dtype, super::faer::substitute),
                _ => for_dtype!(x.dtype, twin),
            };
            let cost = Cost::of(len * len * x.columns.div_ceil(4)).by_columns(x.columns, 64);
            return self
                .for_each_matrix("substitute", (&[x, triangle], 1), cost, move |task| twin(task, half, is_conjugated));
        }
        let (team, most) = (team_for(len), OWN_BYTES / x.dtype.size());
        let own = if x.columns < most { 1 } else { most };
        let text = self.in_teams(text!("substitute"), x.batch * x.columns.div_ceil(own), [team, 2 * OWN_BYTES]);
        let arguments = [
            ("len", len),
            ("columns", x.columns),
            ("is_upper", (half == Half::Upper).into()),
            ("is_unit", (half == Half::UnitLower).into()),
            ("is_conjugated", is_conjugated.into()),
        ];
        // SAFETY: a team has a work-item for each row.
        unsafe { self.launch_on(text.define("OWN", own), &parameters![mut { x: x }, triangle: triangle], &arguments) }
    }
}

fn twin<T: Entry>(task: &mut Task<'_>, half: Half, is_conjugated: bool) {
    let [x, triangle] = [0, 1].map(|block| task.matrix::<T>(block));
    let x = x.columns_in(task.share(x.columns));
    // An upper triangle, with both axes reversed, is a lower one.
    let (x, triangle) =
        if half == Half::Upper { (x.flipped(), triangle.flipped().t().flipped().t()) } else { (x, triangle) };
    let factor = |i, k| if is_conjugated { triangle.get(i, k).conjugate() } else { triangle.get(i, k) };
    for i in 0..x.rows {
        if x.strides[1] == 1 && x.columns >= 8 {
            // SAFETY: the rows differ, and this task alone has these columns of them.
            let row = unsafe { x.t().column(i) };
            // SAFETY: as above.
            (0..i).for_each(|k| subtract_multiple(row, factor(i, k), unsafe { x.t().column(k) }));
            if half != Half::UnitLower {
                let pivot = factor(i, i);
                row.iter_mut().for_each(|element| *element = element.over(pivot));
            }
        } else {
            for j in 0..x.columns {
                let rest = (0..i).fold(x.get(i, j), |rest, k| rest - factor(i, k) * x.get(k, j));
                x.set(i, j, if half == Half::UnitLower { rest } else { rest.over(factor(i, i)) });
            }
        }
    }
}
