//! Native libraries, whose functions are kernels of the CPU device.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolKind};

use super::host::{HostFunction, Passed};
use super::library::Contents;
use super::{Library, RustArgs};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::stream::Device;

const SEARCH_PATH: &str = "OFFLOAD_LIBRARY_PATH";

impl Device {
    /// Loads a shared object for the CPU device. Its `void f(...)` functions are kernels that are called once a launch,
    /// and receive every argument, scalars too, as a pointer.
    ///
    /// A `name` with a folder in it is a path. Any other, such as `dgemm`, is looked up as `libdgemm.so`, `dgemm.so`
    /// and `dgemm` in the folders of `OFFLOAD_LIBRARY_PATH`. The error lists where it looked.
    ///
    /// # Errors
    /// [`Error::File`] if the library is not found or cannot be loaded. Any other device than the CPU refuses too.
    ///
    /// ```no_run
    /// # use offload_array::prelude::*;
    /// // void scale(double *x, const double *factor, const int64_t *n);
    /// let stream = Device::cpu().new_stream()?;
    /// let mut x = stream.ones::<f64>(100)?;
    /// // SAFETY: the library is our own, and `scale` touches n = 100 doubles.
    /// unsafe {
    ///     let scale = stream.device().load_library("./libscale.so")?.kernel("scale")?;
    ///     stream.invoke(&scale, Launch::global([1]), (&mut x, 2.5, 100_i64))?;
    /// }
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Safety
    /// Loading runs the library's initialisers, which must be sound. It stays loaded until the process ends.
    pub unsafe fn load_library(&self, name: impl AsRef<Path>) -> Result<Library> {
        if self.backend() != Backend::Cpu {
            return Err(Error::argument("load a native library", format!("only the CPU device runs one, not {self}")));
        }
        let path = find(name.as_ref())?;
        let refuse = |reason: String| Error::File { path: path.clone(), reason };
        let names = exported_functions(&path).map_err(refuse)?;
        // SAFETY: the caller vouches for the library.
        let library = unsafe { libloading::Library::new(&path) }.map_err(|error| refuse(with_cause(&error)))?;
        // Threads that it has started, such as OpenMP's, would crash if it were unloaded.
        let library = std::mem::ManuallyDrop::new(library);
        let kernel = |name: String| {
            // SAFETY: the symbol is only taken as an address.
            let address = *unsafe { library.get::<*mut c_void>(&*name) }.ok()? as usize;
            let function: HostFunction = Arc::new(move |args| {
                // SAFETY: only `invoke` runs a kernel, and its caller vouches for the arguments.
                unsafe { call(address, args) };
                Ok(())
            });
            Some((name, function))
        };
        Library::new(self, Contents::Host { functions: names.into_iter().filter_map(kernel).collect(), is_rust: false })
    }
}

fn with_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

fn find(name: &Path) -> Result<PathBuf> {
    if name.components().count() != 1 || name.is_absolute() {
        return Ok(name.into());
    }
    let folders = std::env::var_os(SEARCH_PATH).unwrap_or_default();
    let spellings = [[DLL_PREFIX, DLL_SUFFIX], ["", DLL_SUFFIX], ["", ""]]
        .map(|[prefix, suffix]| format!("{prefix}{}{suffix}", name.display()));
    let folders = std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
    let places: Vec<PathBuf> = folders.flat_map(|folder| spellings.each_ref().map(|file| folder.join(file))).collect();
    places.iter().find(|place| place.is_file()).cloned().ok_or_else(|| {
        let reason = match places.iter().map(|place| place.display().to_string()).collect::<Vec<_>>().join(", ") {
            tried if tried.is_empty() => format!("{SEARCH_PATH} names no folder; set it, or give a path"),
            tried => format!("no such library in {SEARCH_PATH}; tried {tried}"),
        };
        Error::File { path: name.into(), reason }
    })
}

/// The system's loader would also find the functions of the libraries that this one needs, and cannot list any.
fn exported_functions(path: &Path) -> Result<Vec<String>, String> {
    let cache = object::ReadCache::new(std::fs::File::open(path).map_err(|error| error.to_string())?);
    let unreadable = |error: object::Error| format!("it is not a shared object: {error}");
    let file = object::File::parse(&cache).map_err(unreadable)?;
    let names: Vec<&[u8]> = match file.format() {
        object::BinaryFormat::Elf => {
            let functions =
                file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
            functions
                .filter_map(|symbol| symbol.name_bytes().ok())
                .filter(|name| !matches!(*name, b"_init" | b"_fini"))
                .collect()
        }
        format => {
            let prefix: &[u8] = if format == object::BinaryFormat::MachO { b"_" } else { b"" };
            file.exports().map_err(unreadable)?.iter().filter_map(|export| export.name().strip_prefix(prefix)).collect()
        }
    };
    Ok(names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect())
}

/// # Safety
/// The address must be that of a C function that takes a pointer to each of the arguments.
unsafe fn call(address: usize, RustArgs { passed }: RustArgs<'_>) {
    // The function may write through a scalar's pointer, so each has a copy that is aligned for any type.
    let bits = |passed: &Passed| {
        let Passed::Scalar(scalar) = passed else { return 0 };
        scalar.words().iter().rev().fold(0, |bits, &word| bits << 64 | u128::from(word))
    };
    let mut scalars: Vec<u128> = passed.iter().map(bits).collect();
    let pointers = passed.iter().zip(&mut scalars).map(|(passed, scalar)| match passed {
        Passed::Scalar(_) => std::ptr::from_mut(scalar).cast(),
        Passed::Array { memory: Some(memory), .. } => memory.raw() as *mut c_void,
        Passed::Array { .. } | Passed::Null => null_mut(),
    });
    let pointers: Vec<*mut c_void> = pointers.collect();
    macro_rules! arity {
        ($($name:ident)*) => {
            #[allow(non_snake_case)]
            if let [$($name),*] = pointers[..] {
                type Function = unsafe extern "C" fn($($name: *mut c_void),*);
                // SAFETY: the caller vouches for the function's type.
                unsafe { std::mem::transmute::<usize, Function>(address)($($name),*) };
            }
        };
    }
    arity!();
    super::for_tuples!(arity);
}
