//! Users' own kernels: their sources, arguments and launches.

mod argument;
mod check;
mod globals;
mod host;
mod invoke;
mod launch;
mod library;
mod loan;
mod native;
pub mod portable;
mod raw;
mod shared_object;
mod source;
mod traced;

pub use argument::{Argument, Arguments, LocalBytes, Null};
#[cfg(feature = "gl")]
pub(crate) use argument::{Binder, Bound, Contents, sealed::Bind};
pub use host::{RustArgs, RustParameter, RustParameters};
pub use launch::{Launch, LaunchSizes};
pub use library::{Kernel, KernelLimits, Library};
pub use native::NativeHandles;
pub use raw::RawBuffer;
pub use source::Source;

/// Calls `$each` with the type names of every tuple of 1 to 32 elements, or with two names for each element.
macro_rules! for_tuples {
    ($each:ident $(, in $pairs:ident)?) => {
        $crate::kernel::for_tuples!(@ $each [$($pairs)?]
            A0 P0 A1 P1 A2 P2 A3 P3 A4 P4 A5 P5 A6 P6 A7 P7 B0 Q0 B1 Q1 B2 Q2 B3 Q3 B4 Q4 B5 Q5 B6 Q6 B7 Q7
            C0 R0 C1 R1 C2 R2 C3 R3 C4 R4 C5 R5 C6 R6 C7 R7 D0 S0 D1 S1 D2 S2 D3 S3 D4 S4 D5 S5 D6 S6 D7 S7);
    };
    (@ $each:ident $form:tt) => {};
    (@ $each:ident [] $first:ident $second:ident $($rest:ident $other:ident)*) => {
        $each!($first $($rest)*);
        $crate::kernel::for_tuples!(@ $each [] $($rest $other)*);
    };
    (@ $each:ident [pairs] $first:ident $second:ident $($rest:ident)*) => {
        $each!($first $second $($rest)*);
        $crate::kernel::for_tuples!(@ $each [pairs] $($rest)*);
    };
}
use for_tuples;
