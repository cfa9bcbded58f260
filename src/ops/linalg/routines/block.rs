//! A part of each matrix of a stored stack.
//! Invariant: all elements of a block lie in its buffer.

use std::ops::{Bound, Range, RangeBounds};

use crate::backend::{Matrices, Product};
use crate::dtype::DType;
use crate::error::Result;
use crate::ops::product::Multiplier;
use crate::runtime::{Allocation, Held, LaunchContext};

/// How a dense matrix lies in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ops::linalg) enum Order {
    ByRows,
    ByColumns,
}

/// Where a block's elements lie. The strides are those between matrices, rows and columns. A negative one has wrapped.
#[derive(Clone, Copy)]
pub(in crate::ops::linalg) struct Place {
    pub dtype: DType,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub offset: usize,
    pub strides: [usize; 3],
}

#[derive(Clone, Copy)]
pub(in crate::ops::linalg) struct Block<'a> {
    pub(super) buffer: &'a Allocation,
    pub(super) place: Place,
    /// Only products and substitutions heed it.
    pub(super) is_conjugated: bool,
}

impl std::ops::Deref for Block<'_> {
    type Target = Place;

    fn deref(&self) -> &Place {
        &self.place
    }
}

/// Memory for a dense stack that only one routine uses.
pub(super) struct Scratch(Allocation, Place);

impl Scratch {
    pub fn block(&self) -> Block<'_> {
        Block { buffer: &self.0, place: self.1, is_conjugated: false }
    }
}

impl Place {
    fn dense(dtype: DType, [batch, rows, columns]: [usize; 3], order: Order, offset: usize) -> Self {
        let [row, column] = if order == Order::ByRows { [columns, 1] } else { [1, rows] };
        Self { dtype, batch, rows, columns, offset, strides: [rows * columns, row, column] }
    }

    pub(super) fn matrices(&self) -> Matrices {
        Matrices { offset: self.offset, strides: self.strides }
    }
}

fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = if let Bound::Included(&start) = range.start_bound() { start } else { 0 };
    let end = if let Bound::Excluded(&end) = range.end_bound() { end } else { len };
    assert!(start <= end && end <= len);
    start..end
}

impl<'a> Block<'a> {
    /// Of an operand with three axes.
    pub fn of(Held { allocation, layout }: &'a Held, dtype: DType) -> Self {
        let (&[batch, rows, columns], offset) =
            (layout.shape[..].try_into().expect("it has three axes"), layout.offset);
        let strides = [0, 1, 2].map(|axis| layout.strides[axis] as usize);
        // The stride of an axis of length 1 is arbitrary, but libraries check it.
        let strides = crate::ops::product::matrices(layout).map_or(strides, |own| own.strides);
        Self { buffer: allocation, place: Place { dtype, batch, rows, columns, offset, strides }, is_conjugated: false }
    }

    pub fn dense(buffer: &'a Allocation, dtype: DType, shape: [usize; 3], (order, offset): (Order, usize)) -> Self {
        assert!((offset + shape.iter().product::<usize>()) * dtype.size() <= buffer.bytes);
        Self { buffer, place: Place::dense(dtype, shape, order, offset), is_conjugated: false }
    }

    /// The ranges must leave out their ends.
    pub(super) fn part(mut self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let (rows, columns) = (within(rows, self.rows), within(columns, self.columns));
        let [_, row, column] = self.strides;
        self.place.offset =
            self.offset.wrapping_add(rows.start.wrapping_mul(row)).wrapping_add(columns.start.wrapping_mul(column));
        (self.place.rows, self.place.columns) = (rows.len(), columns.len());
        self
    }

    /// One matrix of the stack.
    pub(super) fn matrix(mut self, number: usize) -> Self {
        assert!(number < self.batch);
        (self.place.batch, self.place.offset) = (1, self.offset.wrapping_add(number.wrapping_mul(self.strides[0])));
        self
    }

    /// A stack of columns as one matrix.
    pub(super) fn matrices_as_columns(mut self) -> Self {
        (self.place.batch, self.place.columns, self.place.strides[2]) = (1, self.batch, self.strides[0]);
        self
    }

    /// The diagonal, as a column.
    pub(super) fn diagonal(mut self) -> Self {
        (self.place.rows, self.place.columns) = (self.rows.min(self.columns), 1);
        self.place.strides[1] = self.strides[1].wrapping_add(self.strides[2]);
        self
    }

    pub(super) fn real_parts(mut self) -> Self {
        let parts = self.dtype.size() / self.dtype.real().size();
        self.place.strides = self.strides.map(|stride| stride.wrapping_mul(parts));
        (self.place.dtype, self.place.offset) = (self.dtype.real(), self.offset * parts);
        self
    }

    pub(super) fn t(mut self) -> Self {
        self.place.strides.swap(1, 2);
        (self.place.rows, self.place.columns) = (self.columns, self.rows);
        self
    }

    pub(super) fn conj(self) -> Self {
        Self { is_conjugated: self.dtype.is_complex() && !self.is_conjugated, ..self }
    }

    pub(super) fn adjoint(self) -> Self {
        self.t().conj()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// Of its first element, on a device whose buffers have addresses.
    pub(super) fn address(&self) -> usize {
        self.buffer.memory.raw() + self.offset * self.dtype.size()
    }
}

impl LaunchContext<'_> {
    pub(super) fn scratch(&self, dtype: DType, shape: [usize; 3], order: Order) -> Result<Scratch> {
        let len = shape.iter().fold(1, |len: usize, &own| len.saturating_mul(own));
        Ok(Scratch(self.buffer(len, dtype)?, Place::dense(dtype, shape, order, 0)))
    }

    /// `c = a b`. All three must have rows or columns without gaps.
    pub(super) fn set_product(&self, c: Block<'_>, a: Block<'_>, b: Block<'_>) -> Result<()> {
        self.product_into(c, [a, b], false)
    }

    /// The same for `c -= a b`.
    pub(super) fn subtract_product(&self, c: Block<'_>, a: Block<'_>, b: Block<'_>) -> Result<()> {
        self.product_into(c, [a, b], true)
    }

    fn product_into(&self, c: Block<'_>, [a, b]: [Block<'_>; 2], subtracts: bool) -> Result<()> {
        assert!([a.batch, b.batch, a.rows, b.columns, a.columns] == [c.batch, c.batch, c.rows, c.columns, b.rows]);
        if c.is_empty() {
            return Ok(());
        }
        // A product's result lies by rows. Where a matrix does both, the conjugated operand decides.
        let is_adjoint = |own: Block<'_>| !own.is_conjugated || own.t().matrices().is_by_rows(own.rows);
        let is_by_rows = c.matrices().is_by_rows(c.columns) && is_adjoint(a) && is_adjoint(b);
        let (c, a, b) = if is_by_rows { (c, a, b) } else { (c.t(), b.t(), a.t()) };
        assert!(c.matrices().is_by_rows(c.columns) && is_adjoint(a) && is_adjoint(b));
        let Place { dtype, batch, rows, columns, .. } = *c;
        let (operands, conjugates) = ([a, b].map(|own| own.matrices()), [a, b].map(|own| own.is_conjugated));
        let product = Product {
            dtype,
            batch,
            rows,
            columns,
            depth: a.columns,
            operands,
            conjugates,
            result: c.matrices(),
            subtracts,
        };
        let multiplier = Multiplier::of(self.runtime, self.timeline, dtype).unwrap_or(Multiplier::Tiles);
        self.multiply(multiplier, product, [c, a, b].map(|own| own.buffer))
    }
}

/// Where to halve so many rows or columns, of which a leaf takes up to `leaf`.
pub(super) fn middle(len: usize, leaf: usize) -> usize {
    (len / 2).next_multiple_of(leaf)
}
