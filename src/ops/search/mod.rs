//! Finding places: of values in a sorted vector, and of the elements that are not zero. The other files build on those.

mod intervals;
mod packed;
mod routine;
mod sets;

use ndarray::Axis;

use self::routine::SHORT_MASK;
pub use self::sets::Unique;
use super::support::kernel;
use crate::array::{Element, Integer, OffloadArray, Operand, Real};
use crate::dtype::DType;
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;
use crate::kernel::Launch;
use crate::kernel::portable::{Buf, BufMut, Val};
use crate::layout::checked_len;
use crate::runtime::{Allocation, LaunchContext, Overwrites};

/// Which end of a run of equal elements [`OffloadArray::searchsorted`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// The place of the first.
    Left,
    /// The place after the last.
    Right,
}

impl<T: Real> OffloadArray<T> {
    /// For each of `values`, where it would go in this vector, which must be in [`sort`](Self::sort)'s order.
    ///
    /// ```
    /// # use offload_array::{Side, prelude::*};
    /// let edges = Device::best()?.new_stream()?.array(&[1.0_f32, 2.0, 2.0, 5.0])?;
    /// assert_eq!(edges.searchsorted(&[2.0, 9.0], Side::Left).to_vec()?, [1, 4]);
    /// assert_eq!(edges.searchsorted(2.0, Side::Right).item()?, 3);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Operand<T>, side: Side) -> OffloadArray<i64> {
        let (name, values, stream) = ("search", self.beside(values), self.stream());
        stream.state.check_device(name, values.handle.stream()).or_panic();
        if self.ndim() != 1 {
            panic!("{}", Error::shape(name, self.shape(), "it must have one axis"));
        }
        let search = kernel(
            "searchsorted",
            |k, (places, sorted, values, is_right): (BufMut<i64>, Buf<T>, Buf<T>, Val<bool>)| {
                let is_before = |a: Val<T>, b: Val<T>| a.less(b) | (a.equal(a) & b.not_equal(b));
                let (value, low, left) = (values.get(k.global_id(0)), k.var(0_i64), k.var(sorted.len()));
                // The place is one of `low..=low + left`. All work-items take the same number of steps.
                k.while_loop(
                    || left.get().greater(0),
                    || {
                        let (half, step) = (left >> 1, left - (left >> 1));
                        let middle = sorted.get(low + half);
                        let is_beyond = is_right.if_else(!is_before(value, middle), is_before(middle, value));
                        low.set(is_beyond.if_else(low + step, low));
                        left.set(half);
                    },
                );
                places.set(k.global_id(0), low);
            },
        );
        let (mut places, len) = (self.blank(values.shape()), values.len());
        stream.defer(&search, move |_| Launch::global([len]), (&mut places, self, &values, side == Side::Right));
        places
    }
}

impl<T: Element> OffloadArray<T> {
    /// The indices of the elements other than 0 (or `false`), in C order: one vector for each axis.
    /// It waits for their number.
    #[track_caller]
    pub fn nonzero(&self) -> Result<Vec<OffloadArray<i64>>> {
        let _caller = Caller::pin();
        Ok(self.cast::<bool>().true_numbers()?.unravelled(self.shape()))
    }

    /// The elements where `mask` is true, in C order: NumPy's `a[mask]`. It waits for their number.
    ///
    /// The mask has this array's shape, or that of its first axes. It then picks whole rows.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[3, -1, 4, -1])?;
    /// assert_eq!(a.filter(a.greater(0))?.to_vec()?, [3, 4]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn filter(&self, mask: impl Operand<bool>) -> Result<Self> {
        let _caller = Caller::pin();
        let mask = OffloadArray::<bool>::operand(self.handle.stream(), mask)?;
        self.axes_after("filter", &mask)?;
        Ok(self.with_merged_axes(mask.ndim()).pick(0, &mask.true_numbers()?))
    }
}

impl OffloadArray<bool> {
    /// The numbers, in C order, of the true elements.
    fn true_numbers(&self) -> Result<OffloadArray<i64>> {
        checked_len("number the elements of", self.shape(), DType::I64)?;
        match self.len() {
            1..=SHORT_MASK => self.compacted(),
            len if u32::try_from(len).is_ok() => self.counted_in::<u32>(),
            _ => self.counted_in::<u64>(),
        }
    }

    fn compacted(&self) -> Result<OffloadArray<i64>> {
        let (len, routine) = (self.len(), ("nonzero", Overwrites::default()));
        let compact = move |context: &LaunchContext<'_>, mask: &Allocation| context.compact(len, mask);
        let numbers =
            OffloadArray::<u32>::new(self.flatten().routine(routine, &[0], (&[len + 1], DType::U32), compact));
        let count = numbers.span(0, len, len + 1).to_vec()?[0];
        Ok(numbers.span(0, 0, count as usize).cast())
    }

    fn counted_in<C: Integer>(&self) -> Result<OffloadArray<i64>> {
        let compact = kernel("nonzero", |k, (numbers, counts): (BufMut<i64>, Buf<C>)| {
            let i = k.global_id(0);
            let before = i.greater(0).if_else(counts.get((i - 1).maximum(0)), C::zero());
            k.when(counts.get(i).greater(before), || numbers.set(before.cast::<i64>(), i));
        });
        let (stream, counts) = (self.stream(), self.flatten().cast::<C>().cumsum(Axis(0)));
        let last = counts.span(0, self.len().saturating_sub(1), self.len()).to_vec()?;
        let (mut numbers, len) = (self.blank(&[last.first().and_then(C::to_usize).unwrap_or(0)]), self.len());
        stream.defer(&compact, move |_| Launch::global([len]), (&mut numbers, &counts));
        // The counts are larger than most results, so they are let go at once.
        numbers.eval().map(|()| numbers)
    }
}
