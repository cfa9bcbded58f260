//! Scans and sorts along an axis.

use ndarray::Axis;

use crate::array::{Element, Float, Number, OffloadArray, Real};
use crate::dtype::DType;
use crate::error::{OrPanic, Result};
use crate::fusion::{Handle, Input};
use crate::ir::{Op, Reducer};
use crate::layout::{AxisOrder, Layout, check_axis, checked_len};
use crate::routines::{Columns, Workshop};
use crate::runtime::Allocation;

const CUMPROD: &str = "apply `cumprod` to";

impl<T: Element> OffloadArray<T> {
    /// The axes as they lie in memory, but with some last.
    pub(super) fn order_ending_in(&self, last: &[usize]) -> AxisOrder {
        self.handle.layout().axis_order().iter().filter(|axis| !last.contains(axis)).chain(last).copied().collect()
    }

    /// Runs a routine on the elements, dense with their axes in `order`. Its result has them in that order too.
    pub(super) fn routine(
        &self,
        order: &[usize],
        (shape, dtype): (&[usize], DType),
        routine: impl Fn(&Workshop<'_>, &Allocation) -> Result<Allocation>,
    ) -> Handle {
        let (input, layout) = (self.permuted_axes(order).handle.packed(), Layout::dense_in(shape, order));
        self.handle.lane().produce([&input], (layout, dtype), |workshop, [held]| routine(workshop, &held.allocation))
    }
}

impl<T: Number> OffloadArray<T> {
    /// The running sum along an axis. Integers wrap.
    ///
    /// Floats are added in chunks, so they may round otherwise than in a plain loop, but alike in every run.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[1, 2, 3, 4])?;
    /// assert_eq!(a.cumsum(Axis(0)).to_vec()?, [1, 3, 6, 10]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn cumsum(&self, axis: Axis) -> Self {
        self.scan("apply `cumsum` to", Reducer::Sum, axis)
    }

    /// The running product along an axis, in chunks as [`cumsum`](Self::cumsum) is.
    ///
    /// An element overflows or underflows only if its own true value does, whatever the products before it.
    #[track_caller]
    pub fn cumprod(&self, axis: Axis) -> Self {
        check_axis(CUMPROD, self.shape(), axis.0).or_panic();
        checked_len(CUMPROD, self.shape(), DType::I64).or_panic();
        match T::DTYPE.real() {
            DType::F32 => self.balanced_cumprod::<f32>(axis),
            DType::F64 => self.balanced_cumprod::<f64>(axis),
            _ => self.scan(CUMPROD, Reducer::Product, axis),
        }
    }

    /// A chunk's own product may overflow where no running product does. So each factor is first scaled by a power of
    /// two, which is exact, such that all running products stay near 1. `F` is the type of an element's parts.
    fn balanced_cumprod<F: Float>(&self, axis: Axis) -> Self {
        const FRACTION_BITS: i64 = 24;
        let logarithms = self.abs().cast::<F>().minimum(F::max_value()).log2() * F::of((1 << FRACTION_BITS).into());
        let logarithms = logarithms.is_finite().if_else(&logarithms, F::zero()).cast::<i64>();
        let sums = logarithms.cumsum(axis);
        let exponents = &sums >> FRACTION_BITS;
        let balanced = self.times_two_to::<F>(((sums - logarithms) >> FRACTION_BITS) - &exponents);
        balanced.scan(CUMPROD, Reducer::Product, axis).times_two_to::<F>(exponents)
    }

    /// It takes two factors, since one could not span the range from the least number to the greatest.
    fn times_two_to<F: Float>(&self, exponents: OffloadArray<i64>) -> Self {
        let limit = if F::DTYPE == DType::F32 { 250 } else { 2040 };
        let exponents = exponents.clamp(-limit, limit);
        let half = &exponents >> 1;
        [exponents - &half, half].iter().fold(self.clone(), |scaled, part| {
            scaled.combined("scale", Op::Mul, part.cast::<F>().exp2().input()).or_panic()
        })
    }

    #[track_caller]
    fn scan(&self, name: &'static str, reducer: Reducer, Axis(axis): Axis) -> Self {
        check_axis(name, self.shape(), axis).or_panic();
        let (order, len) = (self.order_ending_in(&[]), self.shape()[axis]);
        let outer = order.iter().take_while(|&&own| own != axis).map(|&own| self.shape()[own]).product();
        Self::new(self.routine(&order, (self.shape(), T::DTYPE), |workshop, input| {
            workshop.scan(reducer, T::DTYPE, Columns { outer, len, inner: self.len() / outer / len }, input)
        }))
    }
}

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
            (self.shape()[axis], if has_positions { Workshop::position_type(self.len()) } else { T::DTYPE });
        self.routine(&self.order_ending_in(&[axis]), (self.shape(), dtype), |workshop, input| {
            workshop.sort(T::DTYPE, [self.len() / len, len], has_positions, input)
        })
    }
}
