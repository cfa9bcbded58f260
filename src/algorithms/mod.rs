//! Array methods that are written once for all devices, in routines, portable kernels and other array methods.

mod factor;
mod fourier;
mod order;
mod product;
mod scatter;
mod search;
mod solve;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use parking_lot::Mutex;

pub use search::Side;
pub use solve::Triangle;

use crate::array::{Element, OffloadArray};
use crate::error::Result;
use crate::fusion::Handle;
use crate::kernel::portable::{Builder, Parameters, Portable};

/// The kernel of a closure that captures nothing. It is traced once.
fn kernel<P: Parameters + 'static, F: FnOnce(Builder, P) + 'static>(name: &str, body: F) -> Portable<P> {
    static KERNELS: Mutex<BTreeMap<TypeId, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());
    const { assert!(size_of::<F>() == 0) };
    let traced = || Box::new(Portable::new(name, body).expect("the library's own kernels are sound")) as _;
    let mut kernels = KERNELS.lock();
    kernels.entry(TypeId::of::<F>()).or_insert_with(traced).downcast_ref().cloned().expect("a closure has one type")
}

impl<T: Element> OffloadArray<T> {
    /// The array that `work` makes on this one's stream. It keeps its inputs' failures, and its own, for its read.
    fn attempt<U: Element>(
        &self,
        inputs: &[&Handle],
        shape: &[usize],
        work: impl FnOnce() -> Result<OffloadArray<U>>,
    ) -> OffloadArray<U> {
        OffloadArray::new(self.handle.lane().attempt(inputs, (shape, U::DTYPE), || work().map(|array| array.handle)))
    }
}
