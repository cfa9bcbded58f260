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
mod raw;
mod shared_object;
mod source;

pub use argument::{Argument, Arguments, Local, Null};
pub use host::{Args, Parameter, Parameters};
pub use launch::{Launch, LaunchSizes};
pub use library::{Kernel, KernelLimits, Library};
pub use native::NativeHandles;
pub use raw::RawBuffer;
pub use source::Source;

/// Calls `$each` with the type names of every tuple of 1 to 32 elements.
macro_rules! for_tuples {
    ($each:ident) => {
        $crate::kernel::for_tuples!(@ $each:
            A0 A1 A2 A3 A4 A5 A6 A7 B0 B1 B2 B3 B4 B5 B6 B7 C0 C1 C2 C3 C4 C5 C6 C7 D0 D1 D2 D3 D4 D5 D6 D7);
    };
    (@ $each:ident:) => {};
    (@ $each:ident: $first:ident $($rest:ident)*) => {
        $each!($first $($rest)*);
        $crate::kernel::for_tuples!(@ $each: $($rest)*);
    };
}
use for_tuples;
