//! LU factors with partial pivoting.
//!
//! Beside the factors come the *pivots* as the determinant counts them: negated after a swap of rows, 0 if they are within
//! the rounding error of their terms, and not finite if those are not. That error is the terms' sizes times a given *noise*.

use std::ops::Range;

use num_traits::{Float, Zero};

use super::block::{Block, Order, middle};
use super::copy::Part;
use super::kernel::{Text, bits, parameters, small_side, team_bytes, team_for, text};
use super::substitution::Half;
use super::twin::{Cost, Entry, Task, for_dtype, subtract_multiple};
use crate::backend::{Factors, with_fitting_group};
use crate::dtype::DType;
use crate::error::Result;
use crate::runtime::{LaunchContext, MIN_ITEMS};

/// The most columns that the host eliminates without a product.
const HOST_PANEL: usize = 16;
/// The most work-items that share a panel's rows, the bytes of it that each holds in registers, and the most columns of those.
const PANEL_ITEMS: usize = 512;
const STRIP_BYTES: usize = 256;
const STRIP: usize = 16;
/// A tall matrix gets a kernel for each of so many halvings of its height, since fewer rows allow wider strips.
const HALVINGS: u32 = 2;

impl LaunchContext<'_> {
    /// Writes `L` without its ones and `U` into `factors`, which is dense by columns. `order` gets, for each row of their product,
    /// the row of `a` that it is.
    pub(in crate::ops::linalg) fn lu(
        &self,
        [factors, order, pivots]: [Block<'_>; 3],
        a: Block<'_>,
        noise: f32,
    ) -> Result<()> {
        let len = a.rows;
        if !self.is_host() && len <= small_side(&self.runtime.specs, a.dtype) {
            return self.lu_small([factors, pivots, a, order], 0, noise);
        }
        let swaps = self.scratch(DType::I64, [a.batch, len, 1], Order::ByColumns)?;
        let swaps = swaps.block();
        self.copy(factors, a, Part::All)?;
        if self.uses_faer(len) {
            #[cfg(feature = "linalg")]
            self.lu_by_faer(factors, swaps)?;
        } else if let Some(solver) = self.library_for(a) {
            self.factor_by(solver, Factors::Lu, &[factors, swaps])?;
        } else {
            self.lu_columns(factors, swaps, 0..len)?;
        }
        if self.is_host() {
            let (blocks, twin) = ([order, pivots, factors, swaps], for_dtype!(a.dtype, finish));
            return self.for_each_matrix("lu_finish", (&blocks, 2), Cost::of(len * len), move |task| twin(task, noise));
        }
        let team = team_for(len / 32).min(MIN_ITEMS);
        let text = self.in_teams(text!("lu_finish"), a.batch * len, [team, team * a.dtype.size()]);
        let parameters = parameters![mut { order: order, pivots: pivots }, a: factors, swaps: swaps];
        // SAFETY: it uses the swaps only as numbers.
        unsafe { self.launch_on(text, &parameters, &[("len", len), ("noise", bits(noise))]) }
    }

    /// Solves small systems with few right sides on a device, in one launch.
    pub(in crate::ops::linalg) fn solve_small(
        &self,
        [x, pivots]: [Block<'_>; 2],
        [a, right]: [Block<'_>; 2],
        noise: f32,
    ) -> Result<()> {
        self.lu_small([x, pivots, a, right], right.columns, noise)
    }

    fn lu_small(&self, [result, pivots, a, other]: [Block<'_>; 4], right_sides: usize, noise: f32) -> Result<()> {
        let (team, solves) = (team_for(a.rows.max(right_sides)), right_sides > 0);
        let bytes = team_bytes(team, a.dtype) / if solves { 1 } else { 2 };
        let text = self.in_teams(text!("lu_small"), a.batch, [team, bytes]).flag("SOLVES", solves);
        let mut parameters = parameters![mut { result: result, pivots: pivots }, from: a, other: other];
        parameters[3].is_written = !solves;
        let arguments = [("len", a.rows), ("right_sides", right_sides), ("noise", bits(noise))];
        // SAFETY: a team has a work-item for each row and right side.
        unsafe { self.launch_on(text, &parameters, &arguments) }
    }

    /// Factors some columns in place, once those before them have been subtracted. Their swaps move whole rows.
    fn lu_columns(&self, a: Block<'_>, swaps: Block<'_>, Range { start, end }: Range<usize>) -> Result<()> {
        let panel = self.lu_panel_width(a.dtype);
        if end - start <= panel {
            return self.lu_panel(a, swaps, start..end);
        }
        let cut = start + middle(end - start, panel);
        self.lu_columns(a, swaps, start..cut)?;
        let across = a.part(start..cut, cut..end);
        self.substitute_by_halves(across, a.part(start..cut, start..cut), Half::UnitLower)?;
        self.subtract_product(a.part(cut.., cut..end), a.part(cut.., start..cut), across)?;
        self.lu_columns(a, swaps, cut..end)
    }

    /// A group must have a work-item for each end of each of its swaps.
    fn lu_panel_width(&self, dtype: DType) -> usize {
        if self.is_host() { HOST_PANEL } else { small_side(&self.runtime.specs, dtype).min(self.items() / 2) }
    }

    fn lu_panel(&self, a: Block<'_>, swaps: Block<'_>, columns: Range<usize>) -> Result<()> {
        let (first, width, len) = (columns.start, columns.len(), a.rows);
        if self.is_host() {
            let (twin, cost) = (for_dtype!(a.dtype, panel), Cost::of(len * width * width));
            return self.for_each_matrix("lu_panel", (&[a, swaps], 2), cost, move |task| twin(task, columns.clone()));
        }
        let (panel, size) = (self.lu_panel_width(a.dtype), a.dtype.size());
        let height = team_for(len - first).max(team_for(len) >> HALVINGS);
        let parameters = parameters![mut { a: a.part(first.., columns), swaps: swaps.part(first.., ..) }];
        with_fitting_group(team_for(len).min(PANEL_ITEMS).min(self.runtime.specs.max_items), |items| {
            let items = items.max(MIN_ITEMS);
            let own = height.div_ceil(items);
            let text = Text::in_groups(text!("lu_panel"), a.batch, items).define("WIDTH", panel).define("OWN", own);
            let text = text.define("HELD", (STRIP_BYTES / (own * size)).clamp(1, STRIP.min(panel)));
            let text = text.flag("IS_DOUBLE", a.dtype.real() == DType::F64);
            // SAFETY: the panel is no wider than tall.
            unsafe { self.launch_on(text, &parameters, &[("rows", len - first), ("columns", width), ("first", first)]) }
        })?;
        let text = self.in_teams(text!("lu_swap"), a.batch * len, [2 * panel, 0]);
        // SAFETY: the panel has written these swaps, and they name rows.
        unsafe {
            self.launch_on(
                text,
                &parameters![mut { a: a }, swaps: swaps],
                &[("len", len), ("first", first), ("width", width)],
            )
        }
    }
}

fn panel<T: Entry>(task: &mut Task<'_>, columns: Range<usize>) {
    let (a, swaps) = (task.matrix::<T>(0), task.matrix::<i64>(1));
    for j in columns.clone() {
        let larger =
            |best: (usize, T::Part), i| if a.get(i, j).size() > best.1 { (i, a.get(i, j).size()) } else { best };
        let chosen = (j + 1..a.rows).fold((j, a.get(j, j).size()), larger).0;
        swaps.set(j, 0, chosen as i64 + 1);
        for k in 0..a.columns {
            let displaced = a.get(j, k);
            a.set(j, k, a.get(chosen, k));
            a.set(chosen, k, displaced);
        }
        // SAFETY: this task alone has the matrix, and the columns after this one differ from it.
        let (pivot, multipliers) = unsafe { a.column(j) }[j..].split_first_mut().expect("it has this row");
        if !pivot.is_nothing() {
            multipliers.iter_mut().for_each(|element| *element = element.over(*pivot));
        }
        for k in j + 1..columns.end {
            // SAFETY: as above.
            let (top, rest) = unsafe { a.column(k) }[j..].split_first_mut().expect("it has this row");
            subtract_multiple(rest, *top, multipliers);
        }
    }
}

fn finish<T: Entry>(task: &mut Task<'_>, noise: f32) {
    /// The errors of so many pivots are summed at once, which reads whole cache lines of `L`.
    const ROWS: usize = 8;
    let ([order, pivots, a], swaps) = ([0, 1, 2].map(|block| task.matrix::<T>(block)), task.matrix::<i64>(3));
    (0..a.rows).for_each(|i| order.set(i, 0, T::real(T::part_of(i))));
    for first in (0..a.rows).step_by(ROWS) {
        let (end, mut errors) = (a.rows.min(first + ROWS), [T::Part::zero(); ROWS]);
        for k in 0..end {
            (first.max(k + 1)..end)
                .for_each(|i| errors[i % ROWS] += T::part_of(noise) * a.get(i, k).size() * a.get(k, i).size());
        }
        for (i, error) in (first..end).zip(errors) {
            let (pivot, partner, displaced) = (a.get(i, i), swaps.get(i, 0) as usize - 1, order.get(i, 0));
            order.set(i, 0, order.get(partner, 0));
            order.set(partner, 0, displaced);
            let signed = if partner == i { pivot } else { -pivot };
            pivots.set(
                i,
                0,
                if !error.is_finite() {
                    T::nan()
                } else if pivot.size() <= error {
                    T::zero()
                } else {
                    signed
                },
            );
        }
    }
}
