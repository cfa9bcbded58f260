//! Dense linear algebra. Residuals and orthogonality are computed by ndarray in `Complex64`, and held to LAPACK's bounds.

mod contracting;
mod functions;
mod looping;
pub mod matrices;
mod solving;
#[cfg(feature = "linalg")]
mod spectra;
mod stacks;
mod tridiagonal;
