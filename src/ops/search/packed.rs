//! Between an array and the packed list of some of its elements.

use ndarray::Axis;

use super::Side;
use crate::array::{Element, Integer, OffloadArray, Operand};
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;
use crate::layout::{check_axis, check_broadcast, checked_len};

impl<T: Element> OffloadArray<T> {
    /// Undoes [`filter`](Self::filter): NumPy's `a[mask] = values`. The values have one element, or row, for each true one of the mask,
    /// or else broadcast to them all. A wrong number of them fails the array with [`Error::Argument`]. It does not wait.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut a = Device::best()?.new_stream()?.array(&[3, -1, 4, -1])?;
    /// a.assign_packed(a.less(0), &[10, 20]);
    /// assert_eq!(a.to_vec()?, [3, 10, 4, 20]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("place", "masked_scatter"))]
    pub fn assign_packed(&mut self, mask: impl Operand<bool>, values: impl Operand<T>) {
        let (_caller, name, state) = (Caller::pin(), "assign", self.handle.stream());
        let (mask, values) = (OffloadArray::<bool>::operand(state, mask).or_panic(), self.beside(values));
        state.check_device(name, values.handle.stream()).or_panic();
        let rest = self.axes_after(name, &mask).or_panic();
        let count = if values.ndim() > rest.len() { values.shape()[0] } else { 1 };
        let packed = [&[count], rest].concat();
        check_broadcast(name, &packed, values.shape()).or_panic();
        let mut spread = values.broadcast(packed).or_panic();
        spread = if count == 1 {
            spread.index_axis(Axis(0), 0)
        } else {
            let reason = move || {
                Error::argument(
                    "assign packed values",
                    format!("there are {count}, but the mask has another number of true elements"),
                )
            };
            let zero = mask.count_nonzero().equal(count as i64).zero_or_failure(reason);
            let places = mask.flatten().cast::<i64>().cumsum(Axis(0)).reshape(mask.shape()).or_panic() + (zero - 1);
            spread.pick(0, &places.maximum(0))
        };
        self.assign_where(mask.along(0, rest.len() + 1), spread);
    }

    /// The lengths of the axes that a mask of the first ones leaves.
    pub(super) fn axes_after(&self, name: &'static str, mask: &OffloadArray<bool>) -> Result<&[usize]> {
        self.handle.stream().check_device(name, mask.handle.stream())?;
        let refusal =
            || Error::mismatch(name, self.shape(), mask.shape(), "the mask's must be the start of the array's");
        self.shape().strip_prefix(mask.shape()).ok_or_else(refusal)
    }

    /// As [`repeat`](Self::repeat), with a count for each index of the axis. It waits for their sum.
    ///
    /// # Errors
    /// [`Error::Argument`] if a count is negative or beyond 2³².
    #[track_caller]
    pub fn repeat_each<I: Integer>(&self, axis: Axis, counts: impl Operand<I>) -> Result<Self> {
        let (_caller, name, state) = (Caller::pin(), "repeat", self.handle.stream());
        check_axis(name, self.shape(), axis.0)?;
        let (counts, len) = (OffloadArray::<I>::operand_on(state, name, counts)?.cast::<i64>(), self.shape()[axis.0]);
        check_broadcast(name, &[len], counts.shape())?;
        let counts = counts.broadcast(len)?;
        let is_fit = counts.cast::<u64>().less_equal(1 << 32).all();
        let total = usize::try_from(is_fit.if_else(counts.sum(), -1).item()?);
        let total = total.map_err(|_| Error::argument(name, "a count is negative or beyond 2³²"))?;
        checked_len("repeat to", &[&self.shape()[..axis.0], &[total], &self.shape()[axis.0 + 1..]].concat(), T::DTYPE)?;
        Ok(self
            .pick(axis.0, &counts.cumsum(Axis(0)).searchsorted(self.stream().arange(0, total as i64, 1)?, Side::Right)))
    }
}
