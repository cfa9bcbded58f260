//! Running sums and products along an axis.

pub(super) mod routine;

use ndarray::Axis;
use smallvec::smallvec;

use self::routine::Columns;
use crate::array::{Float, Number, OffloadArray};
use crate::dtype::DType;
use crate::error::OrPanic;
use crate::handle::{Caller, Kept, Rule};
use crate::ir::{Op, Reducer};
use crate::layout::{check_axis, checked_len};
use crate::runtime::Overwrites;

const CUMPROD: &str = "apply `cumprod` to";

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
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().cumsum(axis).cast();
        }
        let sums = self.scan("apply `cumsum` to", Reducer::Sum, axis).handle;
        Self::new(sums.noted([&self.handle], || (Rule::Scan(Reducer::Sum, axis.0), smallvec![])))
    }

    /// The running product along an axis, in chunks as [`cumsum`](Self::cumsum) is.
    ///
    /// An element overflows or underflows only if its own true value does, whatever the products before it.
    #[track_caller]
    pub fn cumprod(&self, axis: Axis) -> Self {
        check_axis(CUMPROD, self.shape(), axis.0).or_panic();
        checked_len(CUMPROD, self.shape(), DType::I64).or_panic();
        let _caller = Caller::pin();
        let products = match T::DTYPE.real() {
            DType::F32 => self.detach().balanced_cumprod::<f32>(axis),
            DType::F64 => self.detach().balanced_cumprod::<f64>(axis),
            _ if const { T::DTYPE.is_half() } => self.cast::<f32>().cumprod(axis).cast(),
            _ => self.scan(CUMPROD, Reducer::Product, axis),
        };
        let note = || (Rule::Scan(Reducer::Product, axis.0), smallvec![Kept::array(&self.handle), Kept::RESULT]);
        Self::new(products.handle.noted([&self.handle], note))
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
        let (routine, total) =
            ((if reducer == Reducer::Sum { "cumsum" } else { "cumprod" }, Overwrites::default()), self.len());
        Self::new(self.routine(routine, &order, (self.shape(), T::DTYPE), move |context, input| {
            context.scan(reducer, T::DTYPE, Columns { outer, len, inner: total / outer / len }, input)
        }))
    }
}
