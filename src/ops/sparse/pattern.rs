//! Where a sparse matrix has entries, apart from their values.
//! Invariant: the starts never fall, and go from 0 to the number of entries. Each row's columns rise, and are in range.

use std::sync::{Arc, OnceLock};

use ndarray::Axis;

use super::routine::Tiling;
use crate::array::{OffloadArray, Pad, stack};
use crate::error::Result;
use crate::ops::Side;

/// The most rows or columns. An index then has 32 bits, and a place in C order has 64.
pub(crate) const MAX_LEN: usize = u32::MAX as usize;

pub(super) struct Pattern {
    pub shape: [usize; 2],
    /// Where each row's entries begin, and then their number.
    pub starts: OffloadArray<i64>,
    /// The column of each entry.
    pub indices: OffloadArray<u32>,
    /// No row has more entries than this.
    pub longest: usize,
    pub tiling: Tiling,
    /// The row and the entry at which each tile begins, and then the ends of both.
    pub bounds: OffloadArray<i64>,
    transpose: OnceLock<Transpose>,
}

pub(super) struct Transpose {
    pub pattern: Arc<Pattern>,
    /// For each of its entries, the one that it comes from.
    pub order: OffloadArray<i64>,
}

impl Pattern {
    /// The arrays must keep the invariant, or have failed.
    pub fn new(
        shape: [usize; 2],
        starts: &OffloadArray<i64>,
        indices: &OffloadArray<u32>,
        longest: usize,
    ) -> Result<Arc<Self>> {
        let (starts, indices) = (OffloadArray::new(starts.handle.packed()), OffloadArray::new(indices.handle.packed()));
        let (stream, items) = (starts.stream(), shape[0] + indices.len());
        let tiling = Tiling::new(&stream.state.runtime().specs, longest);
        let wanted = stream.arange(0, items.div_ceil(tiling.step) as i64 + 1, 1)? * tiling.step as i64;
        let wanted = wanted.minimum(items as i64);
        let rows = (&starts + stream.arange(0, starts.len() as i64, 1)?).searchsorted(&wanted, Side::Right) - 1;
        let (entries, start) = (wanted - &rows, starts.pick(0, &rows));
        let entries = (&entries - &start).less_equal(tiling.slack as i64).if_else(start, entries);
        let bounds = OffloadArray::new(stack(Axis(1), &[rows, entries])?.handle.packed());
        Ok(Arc::new(Self { shape, starts, indices, longest, tiling, bounds, transpose: OnceLock::new() }))
    }

    /// The starts for entries of these rows, which may come in any order.
    pub fn starts_of(rows: &OffloadArray<i64>, count: usize) -> OffloadArray<i64> {
        rows.bincount(count).cumsum(Axis(0)).pad(&[(1, 0)], Pad::Constant(0))
    }

    /// The row of each of so many entries.
    pub fn rows_of(starts: &OffloadArray<i64>, entries: usize) -> OffloadArray<i64> {
        starts.span(0, 1, starts.len()).bincount(entries + 1).span(0, 0, entries).cumsum(Axis(0))
    }

    pub fn rows(&self) -> OffloadArray<i64> {
        Self::rows_of(&self.starts, self.indices.len())
    }

    /// Stores its arrays, which lets go of those that they come from.
    pub fn eval(&self) -> Result<()> {
        self.bounds.eval().and_then(|()| self.starts.eval()).and_then(|()| self.indices.eval())
    }

    /// It is recorded once, and does not wait.
    pub fn transpose(&self) -> Result<&Transpose> {
        if let Some(known) = self.transpose.get() {
            return Ok(known);
        }
        // The sort is stable, so the rows of each column still rise.
        let ([rows, columns], order) = (self.shape, self.indices.argsort(Axis(0)));
        let (starts, indices) = (Self::starts_of(&self.indices.cast(), columns), self.rows().cast().pick(0, &order));
        let pattern = Self::new([columns, rows], &starts, &indices, rows)?;
        Ok(self.transpose.get_or_init(|| Transpose { pattern, order }))
    }
}
