//! The greatest elements along an axis.

use ndarray::Axis;

use crate::array::{OffloadArray, Real, concatenate};
use crate::error::{Error, OrPanic};
use crate::handle::Caller;
use crate::layout::check_axis;

/// A row with fewer elements than this for each one wanted is simply sorted.
const SORTED: usize = 48;

impl<T: Real> OffloadArray<T> {
    /// The `k` greatest elements along an axis, from the greatest down, and their indices. NaN is the greatest, and of equal elements
    /// the earlier comes first. Panics if the axis is shorter than `k`.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let (values, indices) = Device::best()?.new_stream()?.array(&[3, 9, 1, 9])?.top_k(Axis(0), 3);
    /// assert_eq!((values.to_vec()?, indices.to_vec()?), (vec![9, 9, 3], vec![1, 3, 0]));
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("topk", "partition", "argpartition"))]
    pub fn top_k(&self, axis: Axis, k: usize) -> (Self, OffloadArray<i64>) {
        let (_caller, name) = (Caller::pin(), "take the greatest elements of");
        check_axis(name, self.shape(), axis.0).or_panic();
        if k > self.shape()[axis.0] {
            panic!("{}", Error::shape(name, self.shape(), format!("axis {} has fewer than {k}", axis.0)));
        }
        let (before, after) = (&self.shape()[..axis.0], &self.shape()[axis.0 + 1..]);
        let slabs = self.reshape([before.iter().product(), self.shape()[axis.0], after.iter().product()]).or_panic();
        let (places, shape) = (slabs.top_places(k), [before, &[k], after].concat());
        (slabs.along_middle(&places).reshape(&shape).or_panic(), places.reshape(&shape).or_panic())
    }

    fn along_middle(&self, places: &OffloadArray<i64>) -> Self {
        Self::new(self.handle.gathered_along("take from", 1, &places.handle).or_panic())
    }

    /// Along the middle of three axes. The greatest elements lie in the `k` blocks with the greatest maxima, or behind the last block.
    fn top_places(&self, k: usize) -> OffloadArray<i64> {
        let (&[outer, len, inner], middle) = (self.shape().try_into().expect("it has three axes"), Axis(1));
        if k == 0 || self.is_empty() {
            return self.span(1, 0, k).cast();
        } else if k == 1 {
            return self.over(middle).keepdims().argmax();
        } else if len / k < SORTED {
            return (len as i64 - 1) - self.flip(middle).argsort(middle).flip(middle).span(1, 0, k);
        }
        let size = 1 << (len / k).isqrt().ilog2();
        let (end, range) =
            (len - len % size, |start: usize, end: usize| self.stream().arange(start as i64, end as i64, 1).or_panic());
        let maxima = self.span(1, 0, end).reshape([outer, len / size, size, inner]).or_panic().max_axis(Axis(2));
        let blocks = maxima.top_places(k).sort(middle).insert_axis(Axis(2));
        let inside = (blocks * size as i64 + range(0, size).along(0, 2)).reshape([outer, k * size, inner]).or_panic();
        let behind = range(end, len).along(0, 2).broadcast([outer, len - end, inner]).or_panic();
        let candidates = concatenate(middle, &[inside, behind]).or_panic();
        candidates.along_middle(&self.along_middle(&candidates).top_places(k))
    }
}
