//! Hands large matrices to the library of a GPU's maker, one at a time.

use super::block::{Block, Order, Scratch};
use super::kernel::{parameters, text};
use crate::backend::{Factoring, Factors, Solver};
use crate::dtype::DType;
use crate::error::Result;
use crate::runtime::{LaunchContext, MIN_ITEMS, Timeline};

/// Our kernels take all matrices of a stack at once, and so overtake the library on more than this.
const FEW: usize = 2;

/// The library of a stream, if it has one, for a matrix with no more than so many rows and columns.
pub(super) fn library(timeline: &Timeline, len: usize) -> Option<&dyn Solver> {
    i32::try_from(len).ok().and_then(|_| timeline.queue.vendor()?.solver())
}

/// The library, if it is there and faster than our own kernels on a stack of this shape.
pub(in crate::ops::linalg) fn preferred_library(
    timeline: &Timeline,
    [batch, rows, columns]: [usize; 3],
) -> Option<&dyn Solver> {
    (batch <= FEW && rows.min(columns) > MIN_ITEMS).then(|| library(timeline, rows.max(columns)))?
}

impl LaunchContext<'_> {
    pub(super) fn library_for(&self, a: Block<'_>) -> Option<&'static dyn Solver> {
        preferred_library(self.timeline, [a.batch, a.rows, a.columns])
    }

    /// `results` begins with the matrices, and all are dense by columns. Gives each matrix's status.
    pub(super) fn factor_by(&self, solver: &dyn Solver, factors: Factors, results: &[Block<'_>]) -> Result<Scratch> {
        let (a, name) = (results[0], name(factors));
        let factoring = Factoring { factors, dtype: a.dtype, rows: a.rows, columns: a.columns };
        let scratch = self.buffer(solver.scratch_bytes(&factoring)?, DType::U8)?;
        let status = self.scratch(DType::I32, [a.batch, 1, 1], Order::ByRows)?;
        let buffers = results.iter().map(|own| own.buffer).chain([&scratch, status.block().buffer]);
        let uses = Vec::from_iter(buffers.map(|buffer| (buffer, true)));
        for number in 0..a.batch {
            let addresses = [0, 1, 2, 3].map(|k| results.get(k).map_or(0, |own| own.matrix(number).address()));
            // SAFETY: the results are dense, and the scratch memory has the size that it has asked for.
            self.queue(name, None, &uses, |_| unsafe {
                solver.factor(&factoring, addresses, scratch.memory.raw(), status.block().matrix(number).address())
            })?;
        }
        Ok(status)
    }

    /// Copies a column of real results, with NaN where the library has failed: everywhere, or from the row that its status counts.
    pub(super) fn take_outcome(
        &self,
        to: Block<'_>,
        from: Block<'_>,
        status: &Scratch,
        status_is_a_row: bool,
    ) -> Result<()> {
        let (text, status) = (self.in_items(text!("solver_outcome"), to.batch * to.rows), status.block());
        let arguments = [("len", to.rows), ("status_is_a_row", status_is_a_row.into())];
        // SAFETY: both columns have this length.
        unsafe { self.launch_on(text, &parameters![mut { to: to }, from: from, status: status], &arguments) }
    }
}

fn name(factors: Factors) -> &'static str {
    match factors {
        Factors::Lu => "cusolver_getrf",
        Factors::Cholesky => "cusolver_potrf",
        Factors::Reflectors => "cusolver_geqrf",
        Factors::Q => "cusolver_orgqr",
        Factors::Eigen { .. } => "cusolver_syevd",
        Factors::Singular { .. } => "cusolver_gesvd",
    }
}
