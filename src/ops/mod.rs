//! The operations that are more than fused kernels, a folder for each topic: its array methods, and any routine that they
//! call, with that routine's twin for the host.

mod drawing;
mod filter;
mod fourier;
mod iterate;
mod krylov;
mod linalg;
mod product;
mod scan;
mod scatter;
mod search;
mod select;
mod sort;
mod sparse;
mod support;

pub use filter::Extent;
pub use iterate::State;
pub(crate) use iterate::{arrays_of, with_arrays};
pub use krylov::{ArrayOrResult, Krylov, Solved};
#[cfg(feature = "linalg")]
pub use linalg::MatrixNorm;
pub use linalg::{Lu, Triangle};
pub use product::einsum;
pub use search::{Side, Unique};
pub use sparse::Csr;
pub(crate) use sparse::MAX_LEN as MAX_SPARSE_LEN;
