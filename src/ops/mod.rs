//! The operations that are more than fused kernels, a folder for each topic: its array methods, and any routine that they
//! call, with that routine's twin for the host.

mod drawing;
mod filter;
mod fourier;
mod iterate;
mod linalg;
mod product;
mod scan;
mod scatter;
mod search;
mod select;
mod sort;
mod support;

pub use filter::Extent;
pub use iterate::State;
#[cfg(feature = "linalg")]
pub use linalg::MatrixNorm;
pub use linalg::{Lu, Triangle};
pub use product::einsum;
pub use search::{Side, Unique};
