//! Arrays to and from NumPy's `.npy` and `.npz` files.
//! Invariant: nothing is allocated on a header's word alone; the file must be long enough to hold it.

mod header;
mod npy;
mod npz;
mod save;
mod sink;
mod storage;

pub use npy::Npy;
pub use npz::Npz;
pub use save::NpzWriter;

use super::{file_error, invalid};
