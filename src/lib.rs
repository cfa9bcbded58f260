//! N-dimensional arrays whose plain operators run, fused, on a CUDA GPU, an OpenCL device or the CPU's cores.
//!
//! ```
//! use offload_array::prelude::*;
//!
//! let stream = Device::best()?.new_stream()?;
//! let x = stream.linspace(0.0_f32, 1.0, 1_000_001)?;
//! let y = 4.0 / (&x * &x + 1.0); // nothing has run yet
//! let pi = y.mean().item()?; // one fused pass, then a read
//! assert!((pi - std::f32::consts::PI).abs() < 1e-5);
//! # Ok::<(), offload_array::Error>(())
//! ```
//!
//! Some GPUs lack `f64`. A program that needs it takes its device from [`Device::best_for`].
//!
//! # Values
//! An [`OffloadArray`] changes only through `&mut`. Clones and slices cost O(1), and never see a later write. So the
//! right side of a write may read its target, and a write to a slice does not reach the array that it came from.
//!
//! ```
//! # use offload_array::prelude::*;
//! # let stream = Device::best()?.new_stream()?;
//! let mut a = stream.array(&[1, 2, 3])?;
//! let head = a.slice(s![..2]);
//! a.slice_mut(s![1..]).assign(&head);
//! assert_eq!((a.to_vec()?, head.to_vec()?), (vec![1, 1, 2], vec![1, 2]));
//! # Ok::<(), offload_array::Error>(())
//! ```
//!
//! # Deferred work
//! An operation only records what to do. A read ([`to_vec`](OffloadArray::to_vec), [`item`](OffloadArray::item), …) fuses
//! what it needs into few kernels, starts them and waits. [`OffloadArray::eval`] and [`Stream::flush`] start work
//! without waiting, and a long loop starts its own. Fusion never changes a bit of an elementwise result.
//! [`explain`](OffloadArray::explain) shows the steps. To time some work, end it with [`Stream::sync`].
//! [`Stream::iterate`] traces a loop's body once, and so spares recording each step.
//!
//! # Gradients
//! [`grad`] differentiates any function of arrays, with its loops and writes. [`custom_vjp`] gives a kernel of your own its rule.
//!
//! # Streams
//! A [`Stream`] is a queue on a [`Device`], and makes that device's arrays. Streams run side by side, from any thread,
//! and the library orders what they share. [`Stream::run`] queues a [`portable`] kernel in safe Rust, and
//! [`Stream::invoke`] one in OpenCL C or CUDA C++.
//!
//! # Errors
//! A wrong shape, axis or slice panics at your line, as in ndarray; operators, `slice` and `assign` have `try_` twins.
//! Any other failure is an [`Error`]. One that comes from deferred work, such as a lack of memory or a stray index,
//! is returned by the read of every array that depends on it, and by the stream's next `sync`.
//!
//! ```
//! # use offload_array::prelude::*;
//! # let stream = Device::best()?.new_stream()?;
//! let a = stream.array(&[1, 2, 3])?;
//! let stray = a.select(Axis(0), &[7]) + 1;
//! assert!(stray.to_vec().is_err());
//! assert_eq!(a.sum().item()?, 6);
//! # Ok::<(), offload_array::Error>(())
//! ```
//!
//! # Features
//! | feature | adds |
//! |---|---|
//! | `cuda`, a default | the CUDA back end; OpenCL and the CPU are always there |
//! | `linalg`, a default | singular values, eigenvalues and all that is built on them; faster solvers on the CPU |
//! | `npy`, a default | NumPy's `.npy` and `.npz` files |
//! | `gl` | computing into OpenGL's buffers and textures |
//! | `mpi` | arrays across the ranks of an MPI job; building needs an MPI and libclang |
//!
//! The manual is in the crate's folder `docs`. Its page `migrating.md` translates from NumPy and ndarray.

#![warn(missing_docs, missing_debug_implementations, unnameable_types, clippy::undocumented_unsafe_blocks)]
#![allow(private_bounds, reason = "a private supertrait seals a trait, and its items cannot be called through a bound")]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(target_endian = "big")]
compile_error!("offload-array needs a little-endian host");

mod array;
mod backend;
mod codegen;
mod dtype;
mod error;
mod exec;
mod failure;
mod grad;
mod graph;
mod handle;
mod host;
mod interop;
mod ir;
mod kernel;
mod layout;
mod ops;
mod plan;
mod runtime;
mod settings;
mod stream;
#[cfg(test)]
mod tests;

pub use array::{
    Axes, Bits, Element, Factor, Float, Floating, HostData, HostDataMut, Indices, Inexact, Integer, IntoShape,
    IntoSlice, Mirror, Number, OffloadArray, Operand, Over, Pad, PinnedBuffer, Random, Real, RealFloating, Sections,
    ViewMut, broadcast_arrays, broadcast_shapes, concatenate, meshgrid, stack,
};
pub use backend::Backend;
pub use dtype::DType;
pub use error::{Error, Result};
pub use exec::{Explanation, PlannedKernel};
pub use grad::{custom_vjp, grad, value_and_grad, vjp};
#[doc(no_inline)]
pub use half::{self, bf16, f16};
#[cfg(feature = "gl")]
pub use interop::gl;
#[cfg(feature = "mpi")]
pub use interop::mpi;
#[cfg(feature = "npy")]
pub use interop::numpy::{Npy, Npz, NpzWriter};
pub use kernel::portable;
pub use kernel::{
    Argument, Arguments, Kernel, KernelLimits, Launch, LaunchSizes, Library, LocalBytes, NativeHandles, Null,
    RawBuffer, RustArgs, RustParameter, RustParameters, Source,
};
#[doc(no_inline)]
pub use ndarray::{self, Axis, NewAxis, s};
#[doc(no_inline)]
pub use num_complex::{self, Complex, Complex32, Complex64};
#[doc(no_inline)]
pub use num_traits::{self, Pow};
#[cfg(feature = "linalg")]
pub use ops::MatrixNorm;
pub use ops::{Extent, Lu, Side, State, Triangle, Unique, einsum};
pub use runtime::Stats;
pub use stream::{Device, DeviceInfo, Event, Stream};

/// Sparse matrices, and iterative solvers for them and for any other operator.
pub mod sparse {
    pub use crate::interop::sparse::Field;
    pub use crate::ops::{ArrayOrResult, Csr, Krylov, Solved};
}

/// What most programs need. It can be imported beside ndarray's prelude.
pub mod prelude {
    #[doc(no_inline)]
    pub use ndarray::ShapeBuilder;

    #[doc(no_inline)]
    pub use crate::{
        Axis, Backend, Complex, Complex32, Complex64, Device, Launch, NewAxis, Null, OffloadArray, Pad, Source, Stream,
        s,
    };
}

/// The manual's code is compiled and run with the doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/gradients.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/loops.md")]
#[doc = include_str!("../docs/migrating.md")]
#[doc = include_str!("../docs/portable.md")]
#[doc = include_str!("../docs/routines.md")]
#[doc = include_str!("../docs/sparse.md")]
#[doc = include_str!("../docs/statistics.md")]
struct Manual;

#[cfg(all(doctest, feature = "linalg"))]
#[doc = include_str!("../docs/linalg.md")]
struct LinalgManual;

#[cfg(all(doctest, feature = "npy"))]
#[doc = include_str!("../docs/files.md")]
struct FilesManual;

#[cfg(all(doctest, feature = "gl", feature = "mpi"))]
#[doc = include_str!("../docs/opengl.md")]
#[doc = include_str!("../docs/mpi.md")]
struct InteropManual;
