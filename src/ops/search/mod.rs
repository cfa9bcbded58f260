//! Finding places: of values in a sorted vector, and of the elements that are not zero. The other files build on those.

mod intervals;
mod packed;
mod routine;
mod sets;

use std::sync::Arc;

use self::routine::{SHARE, SHORT_MASK};
pub use self::sets::Unique;
use super::support::kernel;
use crate::array::{Element, OffloadArray, Operand, Real};
use crate::dtype::DType;
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Handle};
use crate::kernel::Launch;
use crate::kernel::portable::{Buf, BufMut, Val};
use crate::layout::{Layout, checked_len};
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
        // A gather computes a deferred array only where it is needed, and a short one is cheap.
        let is_stored = || {
            self.handle.stored_len().is_some()
                && self.handle.layout().is_contiguous()
                && self.handle.layout().offset == 0
        };
        if mask.ndim() == self.ndim() && mask.len() > SHORT_MASK && !self.handle.is_tracked() && is_stored() {
            let ([mask, ends], count) = mask.counted()?;
            let (len, routine, result) =
                (self.len(), ("filter", Overwrites::default()), (Layout::dense(&[count]), T::DTYPE));
            let inputs = [&self.handle, &mask, &ends];
            return Ok(Self::new(self.handle.stream().call_closure(routine, inputs, result, move |context, held| {
                let [values, mask, ends] = held.each_ref().map(|held| &*held.allocation);
                context.compact([len, count], [mask, ends], Some((T::DTYPE, values))).map(Arc::new)
            })));
        }
        Ok(self.with_merged_axes(mask.ndim()).pick(0, &mask.true_numbers()?))
    }
}

impl OffloadArray<bool> {
    /// The numbers, in C order, of the true elements.
    fn true_numbers(&self) -> Result<OffloadArray<i64>> {
        let (len, routine) = (self.len(), ("nonzero", Overwrites::default()));
        checked_len("number the elements of", self.shape(), DType::I64)?;
        if (1..=SHORT_MASK).contains(&len) {
            let compact = move |context: &LaunchContext<'_>, mask: &Allocation| context.compact_short(len, mask);
            let numbers =
                OffloadArray::<u32>::new(self.flatten().routine(routine, &[0], (&[len + 1], DType::U32), compact));
            let count = numbers.span(0, len, len + 1).to_vec()?[0];
            return Ok(numbers.span(0, 0, count as usize).cast());
        }
        let (inputs, count) = self.counted()?;
        let result = (Layout::dense(&[count]), DType::I64);
        let numbers = OffloadArray::new(self.handle.stream().call_closure(
            routine,
            inputs.each_ref(),
            result,
            move |context, held| {
                context.compact([len, count], held.each_ref().map(|held| &*held.allocation), None).map(Arc::new)
            },
        ));
        // The mask is larger than many results, so it is let go at once.
        numbers.eval().map(|()| numbers)
    }

    /// The dense mask and its running counts, as [`LaunchContext::compact`] takes them, and the number of true elements. It waits.
    fn counted(&self) -> Result<([Handle; 2], usize)> {
        let (len, mask) = (self.len(), Self::new(self.flatten().handle.packed()));
        let (shares, routine) = (len.div_ceil(SHARE), ("count_true", Overwrites::default()));
        let count = move |context: &LaunchContext<'_>, mask: &Allocation| context.count_true(len, mask);
        let ends = OffloadArray::<u64>::new(mask.routine(routine, &[0], (&[shares], DType::U64), count));
        let last = ends.span(0, shares.saturating_sub(1), shares).to_vec()?;
        Ok(([mask.handle, ends.handle], last.first().map_or(0, |&count| count as usize)))
    }
}
