//! Sorts along an axis.

mod host;
pub(super) mod keys;
mod routine;

use ndarray::Axis;

use crate::array::{OffloadArray, Real};
use crate::error::OrPanic;
use crate::handle::{Handle, Input};
use crate::ir::Op;
use crate::layout::check_axis;
use crate::runtime::{LaunchContext, Overwrites};

impl<T: Real> OffloadArray<T> {
    /// Sorts along an axis, from the least up. It is stable: −0 and +0 are equal, and so are all NaNs, which come last.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[3.0_f32, -1.0, 2.0])?;
    /// assert_eq!(a.sort(Axis(0)).to_vec()?, [-1.0, 2.0, 3.0]);
    /// assert_eq!(a.argsort(Axis(0)).to_vec()?, [1, 2, 0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, axis: Axis) -> Self {
        if self.handle.is_tracked() {
            check_axis("sort", self.shape(), axis.0).or_panic();
            return Self::new(self.handle.gathered_along("sort", axis.0, &self.argsort(axis).handle).or_panic());
        }
        Self::new(self.sorted("sort", axis, false))
    }

    /// For each place of [`sort`](Self::sort)'s result, the index along the axis that its element comes from.
    #[track_caller]
    pub fn argsort(&self, axis: Axis) -> OffloadArray<i64> {
        let positions = Input::Array(std::borrow::Cow::Owned(self.sorted("apply `argsort` to", axis, true)));
        self.apply("apply `argsort` to", Op::Cast, &[positions]).or_panic()
    }

    #[track_caller]
    fn sorted(&self, name: &'static str, Axis(axis): Axis, has_positions: bool) -> Handle {
        check_axis(name, self.shape(), axis).or_panic();
        let (len, dtype) =
            (self.shape()[axis], if has_positions { LaunchContext::position_type(self.len()) } else { T::DTYPE });
        let (routine, total) = ((if has_positions { "argsort" } else { "sort" }, Overwrites::default()), self.len());
        self.routine(routine, &self.order_ending_in(&[axis]), (self.shape(), dtype), move |context, input| {
            context.sort(T::DTYPE, [total / len, len], has_positions, input)
        })
    }
}
