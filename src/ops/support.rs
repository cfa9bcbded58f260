//! What the topics share: kernels that are traced once, and results that keep their inputs' failures.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::array::{Element, OffloadArray};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::LaunchContext;
use crate::handle::Handle;
use crate::kernel::portable::{Builder, Parameters, Portable};
use crate::layout::{AxisOrder, Layout};
use crate::runtime::Allocation;

/// The kernel of a closure that captures nothing. It is traced once.
pub(super) fn kernel<P: Parameters + 'static, F: FnOnce(Builder, P) + 'static>(name: &str, body: F) -> Portable<P> {
    static KERNELS: Mutex<BTreeMap<TypeId, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());
    const { assert!(size_of::<F>() == 0) };
    let traced = || Box::new(Portable::new(name, body).expect("the library's own kernels are sound")) as _;
    let mut kernels = KERNELS.lock();
    kernels.entry(TypeId::of::<F>()).or_insert_with(traced).downcast_ref().cloned().expect("a closure has one type")
}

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
        routine: impl Fn(&LaunchContext<'_>, &Allocation) -> Result<Allocation>,
    ) -> Handle {
        let (input, layout) = (self.permuted_axes(order).handle.packed(), Layout::dense_in(shape, order));
        self.handle.stream().produce([&input], (layout, dtype), |context, [held]| routine(context, &held.allocation))
    }

    /// The array that `work` makes on this one's stream. It keeps its inputs' failures, and its own, for its read.
    pub(super) fn attempt<U: Element>(
        &self,
        inputs: &[&Handle],
        shape: &[usize],
        work: impl FnOnce() -> Result<OffloadArray<U>>,
    ) -> OffloadArray<U> {
        OffloadArray::new(self.handle.stream().attempt(inputs, (shape, U::DTYPE), || work().map(|array| array.handle)))
    }
}
