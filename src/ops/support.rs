//! What the topics share: kernels that are traced once, and the recording of routines.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::array::{Element, OffloadArray};
use crate::dtype::DType;
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Handle};
use crate::kernel::portable::{Builder, Parameters, Portable};
use crate::layout::{AxisOrder, Layout, checked_len};
use crate::runtime::{Allocation, LaunchContext, Overwrites};

pub(super) const WARP: &str = include_str!("../../device-kernels/warp.h");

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

    /// Records a routine on the elements, dense with their axes in `order`. Its result has them in that order too.
    #[track_caller]
    pub(super) fn routine(
        &self,
        (name, overwrites): (&'static str, Overwrites),
        order: &[usize],
        (shape, dtype): (&[usize], DType),
        routine: impl Fn(&LaunchContext<'_>, &Allocation) -> Result<Allocation> + Send + Sync + 'static,
    ) -> Handle {
        let (input, result) = (self.permuted_axes(order).handle.packed(), (Layout::dense_in(shape, order), dtype));
        self.handle.stream().call_closure((name, overwrites), [&input], result, move |context, [held]| {
            routine(context, &held.allocation).map(Arc::new)
        })
    }

    /// Unspecified elements on this array's stream, for a deferred kernel to overwrite.
    #[track_caller]
    pub(super) fn blank<U: Element>(&self, shape: &[usize]) -> OffloadArray<U> {
        checked_len("make", shape, U::DTYPE).or_panic();
        OffloadArray::new(self.handle.stream().blank(shape, U::DTYPE))
    }
}

impl OffloadArray<bool> {
    /// For a 0-d flag: a 0, which fails with an error unless the flag is true. Adding it to an array passes that failure on.
    #[track_caller]
    pub(super) fn zero_or_failure(&self, error: impl Fn() -> Error + Send + Sync + 'static) -> OffloadArray<i64> {
        OffloadArray::new((!self).cast::<i64>().handle.checked_code(move |_| error()))
    }

    /// The same, but outside the body of a loop it waits, and returns the error at once.
    #[track_caller]
    pub(super) fn insist(&self, error: fn() -> Error) -> Result<OffloadArray<i64>> {
        if Caller::is_in_a_body() {
            return Ok(self.zero_or_failure(error));
        }
        if self.item()? { self.stream().zeros(()) } else { Err(error()) }
    }
}
