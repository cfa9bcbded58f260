//! What users write: a text for each dialect, and closures for the CPU.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::RustArgs;
use super::host::HostFunction;
use crate::backend::{Backend, Build, Specs, is_cuda_binary};
use crate::error::{Error, Result};

const COMPLEX_HEADER: &str = include_str!("../../device-kernels/complex.h");
const COMPLEX_HEADER_NAME: &str = "offload/complex.h";

#[derive(Clone, Debug)]
enum Origin {
    Text(String),
    File(PathBuf),
    Ptx(String),
    Cubin(Vec<u8>),
}

/// A source as one device's driver takes it.
pub(super) enum Prepared<'a> {
    Text {
        name: String,
        text: String,
        build: Build,
    },
    /// PTX, or a binary that the user has vouched for.
    Built(&'a [u8]),
    Rust(&'a BTreeMap<String, HostFunction>),
}

/// Kernels for some or all back ends. [`Device::compile`](crate::Device::compile) takes those of its own, and reports
/// whatever is wrong with them.
///
/// A text may `#include <offload/complex.h>` for the types `complex32` and `complex64` and their arithmetic.
///
/// ```
/// # use offload_array::prelude::*;
/// let source = Source::new()
///     .opencl("kernel void mark(global REAL *x) { x[0] = MARK; }")
///     .cuda(r#"extern "C" __global__ void mark(REAL *x) { x[0] = MARK; }"#)
///     .rust("mark", |args| Ok(args.unpack().map(|(x,): (&mut [f32],)| x[0] = 7.0)?))
///     .define("REAL", "float")
///     .define("MARK", 7);
/// assert_eq!(Device::best()?.compile(&source)?.names(), ["mark"]);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Source {
    opencl: Option<Origin>,
    cuda: Option<Origin>,
    rust: BTreeMap<String, HostFunction>,
    /// Each with the one back end that it is for, if any.
    options: Vec<(Option<Backend>, String)>,
    defines: Vec<(String, String)>,
    include_dirs: Vec<PathBuf>,
    instances: Vec<String>,
}

impl Source {
    /// A source without kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the OpenCL C text.
    pub fn opencl(self, text: impl Into<String>) -> Self {
        Self { opencl: Some(Origin::Text(text.into())), ..self }
    }

    /// Takes the OpenCL C text from a file, which is read when it is compiled. Its folder is searched for includes.
    pub fn opencl_file(self, path: impl Into<PathBuf>) -> Self {
        Self { opencl: Some(Origin::File(path.into())), ..self }
    }

    /// Sets the CUDA C++ text. A kernel is found by name if it is `extern "C"`, or [instantiated](Self::instantiate).
    pub fn cuda(self, text: impl Into<String>) -> Self {
        Self { cuda: Some(Origin::Text(text.into())), ..self }
    }

    /// Takes the CUDA C++ text from a file, which is read when it is compiled. Its folder is searched for includes.
    pub fn cuda_file(self, path: impl Into<PathBuf>) -> Self {
        Self { cuda: Some(Origin::File(path.into())), ..self }
    }

    /// Gives CUDA prebuilt PTX in place of a text.
    pub fn ptx(self, text: impl Into<String>) -> Self {
        Self { cuda: Some(Origin::Ptx(text.into())), ..self }
    }

    /// Gives CUDA a prebuilt cubin or fatbin in place of a text.
    ///
    /// # Safety
    /// The bytes must be a whole file from NVIDIA's tools, since the driver trusts the sizes in it.
    pub unsafe fn cubin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { cuda: Some(Origin::Cubin(bytes.into())), ..self }
    }

    /// Adds a kernel for the CPU device. It is called once a launch, and may use rayon.
    ///
    /// If it panics or returns an error, its `&mut` arguments fail.
    pub fn rust(
        mut self,
        name: impl Into<String>,
        kernel: impl Fn(RustArgs<'_>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.rust.insert(name.into(), Arc::new(kernel));
        self
    }

    /// Passes one option to whichever compiler builds the text.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push((None, option.into()));
        self
    }

    /// Passes one option to the compiler of one back end.
    pub fn option_for(mut self, backend: Backend, option: impl Into<String>) -> Self {
        self.options.push((Some(backend), option.into()));
        self
    }

    /// Defines a macro in both dialects. The name must be an identifier, and the value one line.
    pub fn define(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds a folder to search for includes.
    pub fn include_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_dirs.push(folder.into());
        self
    }

    /// Compiles the CUDA kernel of a C++ name expression, such as `scale<float>`, which becomes its name.
    /// A global in a namespace is named likewise, as `&space::gain`.
    pub fn instantiate(mut self, expression: impl Into<String>) -> Self {
        self.instances.push(expression.into());
        self
    }

    pub(super) fn prepare(&self, specs: &Specs) -> Result<Prepared<'_>> {
        let (origin, method, name) = match specs.backend {
            Backend::Cpu if !self.rust.is_empty() => return Ok(Prepared::Rust(&self.rust)),
            Backend::Cpu => (&None, "rust", ""),
            Backend::OpenCl => (&self.opencl, "opencl", "source.cl"),
            Backend::Cuda => (&self.cuda, "cuda", "source.cu"),
        };
        let (name, text, folder) = match origin {
            None => return Err(specs.build_error(format!("the source has no part given by `.{method}(…)`"))),
            Some(Origin::Ptx(text)) if !is_cuda_binary(text.as_bytes()) => return Ok(Prepared::Built(text.as_bytes())),
            Some(Origin::Cubin(bytes)) if is_cuda_binary(bytes) => return Ok(Prepared::Built(bytes)),
            Some(Origin::Ptx(_)) => return Err(specs.build_error("the text is not PTX")),
            Some(Origin::Cubin(_)) => return Err(specs.build_error("the bytes are not a cubin or a fatbin")),
            Some(Origin::Text(text)) => (name.into(), text.clone(), None),
            Some(Origin::File(path)) => (path.display().to_string(), read(path)?, path.parent()),
        };
        let prepared =
            self.build(specs.backend, folder, &text).and_then(|build| Ok((self.with_prelude(&name, &text)?, build)));
        let (text, build) = prepared.map_err(|reason| specs.build_error(reason))?;
        Ok(Prepared::Text { name, text, build })
    }

    fn build(&self, backend: Backend, own_folder: Option<&Path>, text: &str) -> Result<Build, String> {
        let spell = |folder: &Path| {
            // Some drivers compile in another folder.
            let whole = std::path::absolute(Path::new(".").join(folder)).ok().filter(|whole| whole.is_dir());
            let whole = whole.ok_or_else(|| format!("there is no include folder {}", folder.display()))?;
            let text = whole.to_str().filter(|text| !text.contains(|c: char| c == '"' || c.is_control()));
            text.map(String::from).ok_or_else(|| format!("a compiler cannot be given the include folder {folder:?}"))
        };
        let folders = own_folder.into_iter().chain(self.include_dirs.iter().map(PathBuf::as_path));
        let options = self.options.iter().filter(|(only, _)| only.is_none_or(|only| only == backend));
        let build = Build {
            include_dirs: folders.map(spell).collect::<Result<_, _>>()?,
            options: options.map(|(_, option)| option.clone()).collect(),
            instances: self.instances.clone(),
            has_complex_header: lines(text).any(includes_complex_header),
        };
        match build.options.iter().chain(&build.instances).find(|text| text.contains('\0')) {
            Some(text) => Err(format!("{text:?} contains a zero byte")),
            None => Ok(build),
        }
    }

    /// The text after the macros and the shipped header, with its own line numbers.
    fn with_prelude(&self, name: &str, text: &str) -> Result<String, String> {
        if text.contains('\0') {
            return Err("the source contains a zero byte".into());
        }
        // OpenCL 1.2's plain build takes no header from memory, so its line is blanked, and it comes before all macros.
        let mut prelude = String::from(if lines(text).any(includes_complex_header) { COMPLEX_HEADER } else { "" });
        for (name, value) in &self.defines {
            let is_identifier = !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if name.is_empty() || !is_identifier {
                return Err(format!("cannot define {name:?}: it is not an identifier"));
            }
            if value.contains(['\n', '\r', '\0']) || value.contains("/*") || value.trim_end().ends_with('\\') {
                return Err(format!("cannot define `{name}` as {value:?}: it does not end with its line"));
            }
            prelude += &format!("#define {name} {value}\n");
        }
        let body: String =
            lines(text).flat_map(|line| [if includes_complex_header(line) { "" } else { line }, "\n"]).collect();
        let name = name.replace('\\', "/").replace(|c: char| c == '"' || c == '?' || c.is_control(), "_");
        Ok(format!("{prelude}#line 1 \"{name}\"\n{body}"))
    }
}

fn lines(text: &str) -> std::str::Lines<'_> {
    text.trim_start_matches('\u{feff}').lines()
}

fn includes_complex_header(line: &str) -> bool {
    let header = || {
        line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start().strip_prefix(['<', '"'])
    };
    header().and_then(|name| name.strip_prefix(COMPLEX_HEADER_NAME)).is_some_and(|rest| rest.starts_with(['>', '"']))
}

/// Old sources have comments in other encodings, which do no harm.
fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::File { path: path.into(), reason: error.to_string() })?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Source");
        fields.field("opencl", &self.opencl).field("cuda", &self.cuda).field("rust", &self.rust.keys());
        fields.field("options", &self.options).field("defines", &self.defines).finish_non_exhaustive()
    }
}

/// NVIDIA's OpenCL ignores `#line`, and counts from the top of a `<kernel>`. This gives its log the user's own lines.
pub(super) fn renumbered(error: Error, name: &str, text: &str) -> Error {
    let Error::Build { device, log } = error else { return error };
    let prelude = 1 + text.lines().take_while(|line| !line.starts_with("#line 1 ")).count();
    let own_place = |rest: &str| {
        let (line, rest) = rest.split_once(':')?;
        Some(format!("{name}:{}:{rest}", line.parse::<usize>().ok()?.checked_sub(prelude)?))
    };
    let mut pieces = log.split("<kernel>:");
    let start = pieces.next().unwrap_or_default().to_owned();
    let log = pieces.fold(start, |log, rest| log + &own_place(rest).unwrap_or_else(|| format!("<kernel>:{rest}")));
    Error::Build { device, log }
}
