//! The ways in and out: files, OpenGL and MPI. All but Matrix Market's files are optional features.

#[cfg(feature = "gl")]
pub mod gl;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "npy")]
pub(crate) mod numpy;
mod replace;
pub(crate) mod sparse;

use std::path::Path;

use crate::error::Error;

fn file_error(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}

fn invalid(reason: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, reason.into())
}
