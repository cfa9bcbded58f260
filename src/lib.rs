//! N-dimensional arrays whose plain operators run, fused, on a CUDA GPU, an OpenCL device or the CPU's cores.
//!
//! ```
//! use offload_array::prelude::*;
//!
//! let stream = Device::best()?.new_stream()?;
//! let x = stream.linspace(0.0_f64, 1.0, 1_000_001)?;
//! let y = 4.0 / (&x * &x + 1.0); // nothing has run yet
//! let pi = y.mean().item()?; // one fused pass, then a read
//! assert!((pi - std::f64::consts::PI).abs() < 1e-5);
//! # Ok::<(), offload_array::Error>(())
//! ```
//!
//! # The model
//! - **An [`OffloadArray`] is a value.** It changes only through `&mut`. Clones and views cost O(1), and never see a
//!   later write.
//! - **Work is deferred**, so that it fuses into few kernels. A read (`to_vec`, `item`, …) starts it and waits;
//!   [`OffloadArray::eval`] and [`Stream::flush`] start it without waiting. Fusion never changes a bit of an
//!   elementwise result.
//! - **A [`Stream`] is a queue** on a [`Device`]. Streams run side by side, and the library orders what they share.
//!   [`Stream::invoke`] puts a kernel of your own on one.
//! - **Wrong shapes panic** at your line, as in ndarray. Failures of the device, such as running out of memory, are
//!   returned by the read of every array that depends on them.

#![warn(missing_docs, missing_debug_implementations, unnameable_types, clippy::undocumented_unsafe_blocks)]
#![allow(private_bounds, reason = "a private supertrait seals a trait, and its items cannot be called through a bound")]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(target_endian = "big")]
compile_error!("offload-array needs a little-endian host");

mod algorithms;
mod array;
mod backend;
mod codegen;
mod dtype;
mod error;
#[cfg(test)]
mod fault_tests;
mod fusion;
mod host;
mod interop;
mod ir;
mod kernel;
mod layout;
#[cfg(all(test, feature = "cuda"))]
mod nvrtc_tests;
mod routines;
mod runtime;
mod stream;

pub use algorithms::{Side, Triangle};
pub use array::{
    Bits, Element, Factor, Float, HostData, HostDataMut, Indices, Inexact, Integer, IntoShape, IntoSlice, Mirror,
    Number, OffloadArray, Operand, Pad, PinnedBuffer, Random, Real, ViewMut, concatenate, stack,
};
pub use backend::Backend;
pub use dtype::DType;
pub use error::{Error, Result};
pub use fusion::{Explanation, PlannedKernel};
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
pub use ndarray::{self, Axis, NewAxis, s};
pub use num_complex::{self, Complex, Complex32, Complex64};
pub use num_traits::{self, Pow};
pub use runtime::Stats;
pub use stream::{Device, DeviceInfo, Event, Stream};

/// What most programs need. It can be imported beside ndarray's prelude.
pub mod prelude {
    pub use ndarray::ShapeBuilder;

    pub use crate::{
        Axis, Backend, Complex, Complex32, Complex64, Device, Launch, NewAxis, Null, OffloadArray, Pad, Source, Stream,
        s,
    };
}

/// The manual's code is compiled and run with the doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/kernels.md")]
#[doc = include_str!("../docs/portable.md")]
#[doc = include_str!("../docs/routines.md")]
struct Manual;

#[cfg(all(doctest, feature = "gl", feature = "mpi"))]
#[doc = include_str!("../docs/opengl.md")]
#[doc = include_str!("../docs/mpi.md")]
struct InteropManual;
