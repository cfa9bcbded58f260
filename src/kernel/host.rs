//! Kernels that run on the CPU device: how they receive their arguments, and what becomes of a panic.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::array::Element;
use crate::backend::Memory;
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::host::threads::in_pool;

pub(super) type HostFunction =
    Arc<dyn Fn(RustArgs<'_>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

/// An argument of a queued kernel. Written memory is that of no other argument.
pub(crate) enum Passed {
    Scalar(Scalar),
    Null,
    /// Raw memory has no type.
    Array {
        memory: Option<Arc<dyn Memory>>,
        dtype: Option<DType>,
        bytes: usize,
        is_written: bool,
    },
}

impl fmt::Display for Passed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(f, "a scalar {}", scalar.dtype),
            Self::Null => write!(f, "null"),
            Self::Array { dtype, bytes, is_written, .. } => {
                let what = dtype.map_or_else(|| format!("{bytes} raw bytes"), |dtype| format!("an array of {dtype}"));
                write!(f, "{what}, borrowed with `{}`", if *is_written { "&mut" } else { "&" })
            }
        }
    }
}

impl Passed {
    /// The elements, if they are of type `T` and may be used so.
    fn elements<T: Element>(&self, to_write: bool) -> Option<*mut [T]> {
        let Self::Array { memory, dtype, bytes, is_written } = self else { return None };
        let start = memory.as_ref().map_or(NonNull::dangling().as_ptr(), |memory| memory.raw() as *mut T);
        let are_elements = T::DTYPE != DType::Bool && bytes.is_multiple_of(size_of::<T>());
        let fits = dtype.map_or(are_elements, |dtype| dtype == T::DTYPE) && (*is_written || !to_write);
        fits.then(|| std::ptr::slice_from_raw_parts_mut(start, bytes / size_of::<T>()))
    }
}

/// Runs a kernel in the device's pool. Any failure names the kernel.
pub(super) fn run(name: &str, function: &HostFunction, passed: &[Passed]) -> Result<()> {
    let outcome = in_pool(|| catch_unwind(AssertUnwindSafe(|| function(RustArgs { passed }))));
    let message = match outcome {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => message_of(&*panic).into(),
    };
    Err(Error::Kernel { kernel: name.into(), message })
}

fn message_of(panic: &dyn Any) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}

/// The arguments of a kernel written in Rust. See [`Source::rust`](crate::Source::rust).
pub struct RustArgs<'a> {
    pub(super) passed: &'a [Passed],
}

impl<'a> RustArgs<'a> {
    /// The arguments as a tuple of [`RustParameter`]s. A wrong count or type is an error.
    pub fn unpack<P: RustParameters<'a>>(self) -> Result<P> {
        // SAFETY: this consumes the only way to the arguments.
        unsafe { P::take_all(self.passed) }.map_err(|reason| Error::argument("unpack the arguments", reason))
    }
}

impl fmt::Debug for RustArgs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.passed.iter().map(Passed::to_string)).finish()
    }
}

mod sealed {
    use super::Passed;

    pub(crate) trait Take<'a>: Sized {
        /// # Safety
        /// An argument may be taken once.
        unsafe fn take(passed: &'a Passed) -> Option<Self>;
    }

    pub(crate) trait TakeAll<'a>: Sized {
        /// # Safety
        /// The arguments may be taken once.
        unsafe fn take_all(passed: &'a [Passed]) -> Result<Self, String>;
    }
}

/// How a kernel written in Rust takes one argument: as a scalar `T`, `&[T]`, `&mut [T]`, or an `Option` of one.
pub trait RustParameter<'a>: sealed::Take<'a> {}

/// A tuple of up to 32 [`RustParameter`]s.
pub trait RustParameters<'a>: sealed::TakeAll<'a> {}

macro_rules! parameters {
    ($([$($generics:tt)*] $type:ty, |$passed:ident| $value:expr;)*) => {$(
        impl<'a, $($generics)*> RustParameter<'a> for $type {}
        impl<'a, $($generics)*> sealed::Take<'a> for $type {
            unsafe fn take($passed: &'a Passed) -> Option<Self> {
                $value
            }
        }
    )*};
}
parameters! {
    [T: Element] T, |passed| match passed {
        // SAFETY: the bytes are those of a `T`.
        Passed::Scalar(scalar) if scalar.dtype == T::DTYPE => Some(unsafe { scalar.bytes().as_ptr().cast::<T>().read_unaligned() }),
        _ => None,
    };
    // SAFETY: the memory holds valid elements, and the queue lets nothing write it during the kernel.
    [T: Element] &'a [T], |passed| passed.elements(false).map(|elements| unsafe { &*elements });
    // SAFETY: the memory holds valid elements, no other argument or queue uses it, and it is taken once.
    [T: Element] &'a mut [T], |passed| passed.elements(true).map(|elements| unsafe { &mut *elements });
    // SAFETY: the caller's promise is passed on.
    [P: RustParameter<'a>] Option<P>, |passed| if let Passed::Null = passed { Some(None) } else { unsafe { P::take(passed) }.map(Some) };
}

macro_rules! tuple {
    ($($name:ident)*) => {
        impl<'a, $($name: RustParameter<'a>),*> RustParameters<'a> for ($($name,)*) {}
        impl<'a, $($name: RustParameter<'a>),*> sealed::TakeAll<'a> for ($($name,)*) {
            #[allow(non_snake_case)]
            unsafe fn take_all(passed: &'a [Passed]) -> Result<Self, String> {
                let [$($name),*] = passed else {
                    return Err(format!("it takes {}, and got {}", [$(stringify!($name)),*].len(), passed.len()));
                };
                // SAFETY: each is taken once.
                Ok(($(unsafe { $name::take($name) }.ok_or_else(|| mismatch::<$name>(passed, $name))?,)*))
            }
        }
    };
}
super::for_tuples!(tuple);

fn mismatch<P>(all: &[Passed], passed: &Passed) -> String {
    let number = all.iter().take_while(|other| !std::ptr::eq(*other, passed)).count() + 1;
    format!("argument {number} is {}, got {passed}", std::any::type_name::<P>())
}
