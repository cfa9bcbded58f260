//! Finds NVIDIA's libraries, and calls them.
//!
//! `cudarc` gives the functions' types, but is not called. It knows the file names of one toolkit only, and returns each
//! status as an enum, which is undefined behaviour for a code of another version.

use libloading::Library;

use crate::error::{Error, Result};

/// What a function returns: 0 for success.
pub(super) type Status = u32;

/// The driver's `CUDA_ERROR_NOT_FOUND`. It stands for any function that its library lacks.
pub(super) const NOT_FOUND: Status = 500;

/// The oldest toolkit whose NVRTC will do.
pub(super) const OLDEST_TOOLKIT: i32 = 11;

#[derive(Clone, Copy)]
pub(super) enum Component {
    Nvrtc,
    Blas,
    Fft,
    Solver,
}

impl Component {
    /// Its file in the toolkit of a major version, or under the name that has no version.
    fn file(self, toolkit: Option<i32>, is_windows: bool) -> String {
        let name = match self {
            Self::Nvrtc => "nvrtc",
            Self::Blas => "cublas",
            Self::Fft => "cufft",
            Self::Solver => "cusolver",
        };
        let version = match (self, toolkit, is_windows) {
            (_, None, true) => return format!("{name}.dll"),
            (_, None, false) => return format!("lib{name}.so"),
            (Self::Nvrtc, Some(11), true) => "112_0".into(),
            (Self::Nvrtc, Some(11), false) => "11.2".into(),
            (Self::Nvrtc, Some(major), true) => format!("{major}0_0"),
            (Self::Fft, Some(major), _) => (major - 1).to_string(),
            (Self::Solver, Some(major), _) => (major - 1).max(OLDEST_TOOLKIT).to_string(),
            (_, Some(major), _) => major.to_string(),
        };
        if is_windows { format!("{name}64_{version}.dll") } else { format!("lib{name}.so.{version}") }
    }

    /// It is never unloaded, since it may have started threads.
    pub fn load(self, toolkit: Option<i32>) -> Option<&'static Library> {
        // SAFETY: this loads NVIDIA's library, as the user's choice of device asks.
        unsafe { Library::new(self.file(toolkit, cfg!(windows))) }.ok().map(|library| &*Box::leak(Box::new(library)))
    }
}

/// The address of a function, if the library has it.
pub(super) fn address(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the symbol is only looked up.
    unsafe { library.get::<*const std::ffi::c_void>(name) }.ok().map(|symbol| *symbol as usize)
}

/// The type of one of `cudarc`'s functions.
pub(super) trait Declared: Sized {
    /// The same parameters, with a plain status.
    type Raw;

    /// # Safety
    /// The address must be that of the library's function of the same name.
    unsafe fn at(self, address: usize) -> Self::Raw {
        // SAFETY: the caller vouches for the function, and its pointer has the size of an address.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

/// Implements it for so many parameters, and for any fewer.
macro_rules! declare {
    (@one $($parameter:ident)*) => {
        impl<Returned, $($parameter),*> Declared for unsafe fn($($parameter),*) -> Returned {
            type Raw = unsafe extern "C" fn($($parameter),*) -> Status;
        }
    };
    () => { declare!(@one); };
    ($first:ident $($rest:ident)*) => {
        declare!(@one $first $($rest)*);
        declare!($($rest)*);
    };
}
declare!(A B C D E F G H I J K L M N O P Q R S T U V W);

/// Calls the function at an optional address, as the one of `cudarc`'s that is named, and gives its [`Status`].
macro_rules! call_at {
    (@any $arg:expr) => { _ };
    ($address:expr, $declared:path, $($arg:expr),*) => {{
        let declared: unsafe fn($($crate::backend::cuda::library::call_at!(@any $arg)),*) -> _ = $declared;
        match $address {
            Some(address) => $crate::backend::cuda::library::Declared::at(declared, address)($($arg),*),
            None => $crate::backend::cuda::library::NOT_FOUND,
        }
    }};
}
pub(super) use call_at;

/// Calls a function of a library, and gives its [`Status`].
macro_rules! call_in {
    ($library:expr, $module:ident::$function:ident($($arg:expr),* $(,)?)) => {
        $crate::backend::cuda::library::call_at!(
            $crate::backend::cuda::library::address($library, stringify!($function)), $module::$function, $($arg),*
        )
    };
}
pub(super) use call_in;

pub(super) fn check(call: &'static str, status: Status) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Driver { call, message: format!("status {status}") }) }
}

/// Calls a function of a library, and turns its status into a `Result`.
macro_rules! checked_call {
    ($library:expr, $module:ident::$function:ident $args:tt) => {
        $crate::backend::cuda::library::check(
            stringify!($function),
            $crate::backend::cuda::library::call_in!($library, $module::$function $args),
        )
    };
}
pub(super) use checked_call;

#[cfg(test)]
mod tests {
    use super::Component::{Blas, Fft, Nvrtc, Solver};

    #[test]
    fn files_have_the_names_that_the_toolkits_give_them() {
        let files = |toolkit, is_windows| [Nvrtc, Blas, Fft].map(|own| own.file(Some(toolkit), is_windows)).join(" ");
        assert_eq!(files(11, true), "nvrtc64_112_0.dll cublas64_11.dll cufft64_10.dll");
        assert_eq!(files(12, true), "nvrtc64_120_0.dll cublas64_12.dll cufft64_11.dll");
        assert_eq!(files(13, true), "nvrtc64_130_0.dll cublas64_13.dll cufft64_12.dll");
        assert_eq!(files(11, false), "libnvrtc.so.11.2 libcublas.so.11 libcufft.so.10");
        assert_eq!(files(12, false), "libnvrtc.so.12 libcublas.so.12 libcufft.so.11");
        assert_eq!(files(13, false), "libnvrtc.so.13 libcublas.so.13 libcufft.so.12");
        let solvers = [11, 12, 13].map(|toolkit| Solver.file(Some(toolkit), false)).join(" ");
        assert_eq!(solvers, "libcusolver.so.11 libcusolver.so.11 libcusolver.so.12");
    }
}
