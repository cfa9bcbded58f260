//! The QR factors of matrices of any shape.

use ndarray::Axis;

use super::routines::Order;
use super::stack::{Stack, call, note_function};
use crate::array::{Inexact, OffloadArray, concatenate};
use crate::error::Result;
use crate::handle::{Caller, Function};

/// A tall matrix is cut into a stack of parts with at least so many rows, and so many for each column, if that gives so many parts.
const PART_ROWS: usize = 1024;
const ROWS_A_COLUMN: usize = 8;
const FEWEST_PARTS: usize = 4;

impl<T: Inexact> OffloadArray<T> {
    /// The reduced factors `(q, r)` of each matrix: `q` has orthonormal columns, as many as the shorter side, and `r` is upper
    /// triangular with a real diagonal. It does not wait.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best()?.new_stream()?;
    /// let a = stream.random(1).normal::<f32>([50, 4], 0.0, 1.0)?;
    /// let (q, r) = a.qr()?;
    /// assert!(q.dot(&r).all_close(&a, 0.0, 1e-5)? && q.t().dot(&q).all_close(stream.eye(4)?, 0.0, 1e-5)?);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn qr(&self) -> Result<(Self, Self)> {
        let _caller = Caller::pin();
        let stack = Stack::of("factor", self)?;
        let (mut q, mut r) = stack.matrices.detach().reflected_factors(true)?;
        note_function(Function::Qr, &stack.matrices.handle, [&mut q.handle, &mut r.handle]);
        Ok((stack.restore(&q)?, stack.restore(&r)?))
    }

    /// Of an array with three axes. Unless `has_q`, the first has no columns.
    pub(super) fn reflected_factors(&self, has_q: bool) -> Result<(Self, Self)> {
        let [batch, rows, columns] = self.lens();
        let (rank, parts) = (rows.min(columns), rows / PART_ROWS.max(ROWS_A_COLUMN.saturating_mul(columns)));
        let width = if has_q { rank } else { 0 };
        if self.is_empty() {
            return Ok((self.zeros_after(&[batch, rows, width]), self.zeros_after(&[batch, rank, columns])));
        }
        if parts < FEWEST_PARTS {
            let units = self.unit_along(1);
            let sections = [(rows, width, Order::ByColumns), (rank, columns, Order::ByRows)];
            let [q, r]: [Self; 2] =
                call("qr", [self.divided(&units).handle], sections, |context, results, [a]| context.qr(results, a))?;
            return Ok((q, r.times(&units)));
        }
        // The parts are factored side by side. Their triangles, above the rows that are left over, are a shorter matrix.
        let (height, covered) = (rows / parts, rows - rows % parts);
        let (first_q, triangles) =
            self.span(1, 0, covered).reshape([batch * parts, height, columns])?.reflected_factors(has_q)?;
        let shorter = concatenate(
            Axis(1),
            &[triangles.reshape([batch, parts * columns, columns])?, self.span(1, covered, rows)],
        )?;
        let (second_q, r) = shorter.reflected_factors(has_q)?;
        if !has_q {
            return Ok((self.span(2, 0, 0), r));
        }
        let top = first_q.matmul(second_q.span(1, 0, parts * columns).reshape([batch * parts, columns, columns])?);
        let rest = second_q.span(1, parts * columns, shorter.shape()[1]);
        Ok((concatenate(Axis(1), &[top.reshape([batch, covered, columns])?, rest])?, r))
    }
}
