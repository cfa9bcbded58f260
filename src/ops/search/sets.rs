//! The distinct values of an array, and which of its elements another has.

use ndarray::Axis;

use super::Side;
use crate::array::{Element, OffloadArray, Operand, Pad, Real};
use crate::error::{OrPanic, Result};
use crate::handle::Caller;

/// What [`OffloadArray::unique`] finds. Each field is deferred, so one that is dropped unread costs nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique<T: Element> {
    /// The distinct values, in the order of [`sort`](OffloadArray::sort).
    pub values: OffloadArray<T>,
    /// How often each occurs.
    pub counts: OffloadArray<i64>,
    /// Where each first occurs, counted in C order.
    pub indices: OffloadArray<i64>,
    /// For each element, the place of its value in `values`. It has the array's shape.
    pub inverse: OffloadArray<i64>,
}

impl<T: Real> OffloadArray<T> {
    /// The distinct elements. As in NumPy's `unique`, all NaNs are one value, and so are the two zeros. It waits for their number.
    ///
    /// ```
    /// # use offload_array::{Unique, prelude::*};
    /// let Unique { values, counts, .. } = Device::best()?.new_stream()?.array(&[7, 2, 7, 7])?.unique()?;
    /// assert_eq!((values.to_vec()?, counts.to_vec()?), (vec![2, 7], vec![1, 3]));
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn unique(&self) -> Result<Unique<T>> {
        let (_caller, flat, len) = (Caller::pin(), self.flatten(), self.len());
        let sorted = flat.sort(Axis(0));
        let before = sorted.span(0, 0, len.saturating_sub(1));
        let changes = sorted.span(0, len.min(1), len).not_equal(&before) & before.equal(&before);
        let is_first = changes.pad(&[(len.min(1), 0)], Pad::Constant(true));
        let starts = is_first.true_numbers()?;
        let ends = starts.pad(&[(0, 1)], Pad::Constant(len as i64)).span(0, 1, starts.len() + 1);
        let (order, mut inverse) = (flat.argsort(Axis(0)), self.stream().zeros::<i64>(len)?);
        inverse.put(Axis(0), &order, is_first.cast::<i64>().cumsum(Axis(0)) - 1);
        let (values, indices) = (sorted.pick(0, &starts), order.pick(0, &starts));
        Ok(Unique { values, counts: ends - starts, indices, inverse: inverse.reshape(self.shape())? })
    }

    /// Where an element equals any of `others`, which may have any shape. NaN equals none.
    #[track_caller]
    #[doc(alias("in1d", "contains"))]
    pub fn isin(&self, others: impl Operand<T>) -> OffloadArray<bool> {
        let _caller = Caller::pin();
        let sorted = Self::operand_on(self.handle.stream(), "search", others).or_panic().flatten().sort(Axis(0));
        let places = sorted.searchsorted(self, Side::Left);
        places.less(sorted.len() as i64) & sorted.pick(0, &places.minimum(sorted.len() as i64 - 1)).equal(self)
    }
}
