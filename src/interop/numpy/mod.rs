//! Arrays to and from NumPy's `.npy` and `.npz` files.
//! Invariant: nothing is allocated on a header's word alone; the file must be long enough to hold it.

mod header;
mod npy;
mod npz;
mod replace;
mod save;
mod sink;
mod storage;

use std::path::Path;

pub use npy::Npy;
pub use npz::Npz;
pub use save::NpzWriter;

use crate::error::Error;

fn file_error(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}

fn invalid(reason: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, reason.into())
}
