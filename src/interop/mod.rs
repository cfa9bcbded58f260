//! The ways in and out that are optional features: NumPy's files, OpenGL and MPI.

#[cfg(feature = "gl")]
pub mod gl;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "npy")]
pub(crate) mod numpy;
