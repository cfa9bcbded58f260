//! Compiles CUDA C++ with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use crate::backend::Author;

pub(crate) struct Compiled {
    /// What the driver loads: a cubin, or PTX with a final zero.
    pub binary: Vec<u8>,
    /// The PTX of a user's source, without comments, which lists its kernels.
    pub ptx: Option<String>,
    /// Each name expression and its symbol.
    pub instances: Vec<(String, String)>,
}

fn check(status: nvrtcResult) -> Result<(), String> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("NVRTC returns status {}", status as u32)) }
}

/// The major and minor version, or why NVRTC cannot be used.
pub(crate) fn version() -> Result<(i32, i32), String> {
    // SAFETY: this loads NVIDIA's library, as the user's choice of device asks.
    if !unsafe { sys::is_culib_present() } {
        return Err("NVRTC is not on the library path; install the CUDA toolkit or the wheel nvidia-cuda-nvrtc".into());
    }
    let mut version = (0, 0);
    // SAFETY: both pointers are to live integers.
    check(unsafe { sys::nvrtcVersion(&mut version.0, &mut version.1) })?;
    if version < (11, 2) { Err(format!("NVRTC {}.{} is older than 11.2", version.0, version.1)) } else { Ok(version) }
}

struct Program(nvrtcProgram);

impl Program {
    /// One of the program's outputs, given the two functions that measure and copy it.
    fn output(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is live.
        check(unsafe { size(self.0, &mut len) })?;
        let mut bytes = vec![0_u8; len];
        if len == 0 {
            return Ok(bytes);
        }
        // SAFETY: the buffer has the size that was asked for.
        check(unsafe { copy(self.0, bytes.as_mut_ptr().cast()) }).map(|()| bytes)
    }

    /// The symbol of a name expression that was added before compiling.
    fn symbol(&self, expression: &str) -> Result<String, String> {
        let mut symbol = null();
        // SAFETY: the program is live, and the expression ends in a zero.
        check(unsafe { sys::nvrtcGetLoweredName(self.0, terminated(expression)?.as_ptr(), &mut symbol) })?;
        // SAFETY: NVRTC gives a string that ends in a zero, and lives as long as the program.
        Ok(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this value owns the program.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The newest architecture that NVRTC knows and a GPU of `capability` runs.
pub(super) fn architecture(capability: i32) -> Result<i32, String> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    check(unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) })?;
    let mut known = vec![0; count as usize];
    // SAFETY: the buffer has the size that was asked for.
    check(unsafe { sys::nvrtcGetSupportedArchs(known.as_mut_ptr()) })?;
    let usable = known.into_iter().filter(|&known| known <= capability).max();
    usable.ok_or_else(|| format!("this NVRTC no longer supports sm_{capability}; install an older one"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn terminated(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|_| "the source contains a zero byte".into())
}

/// The error is the compiler's log.
pub(crate) fn compile(source: &str, capability: i32, author: Author<'_>) -> Result<Compiled, String> {
    let architecture = architecture(capability)?;
    let mut options = vec!["--fmad=false".to_owned()];
    let mut instances: &[String] = &[];
    if let Author::User(build) = author {
        options = build.include_dirs.iter().map(|folder| format!("--include-path={folder}")).collect();
        options.extend(build.options.iter().cloned());
        instances = &build.instances;
    }
    if !options.iter().any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture")) {
        let kind = if architecture == capability { "sm" } else { "compute" };
        options.push(format!("--gpu-architecture={kind}_{architecture}"));
    }
    let options = options.iter().map(|option| terminated(option)).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<*const c_char> = options.iter().map(|option| option.as_ptr()).collect();

    let (source, mut raw) = (terminated(source)?, null_mut());
    // SAFETY: both strings end in a zero, and there are no headers.
    check(unsafe { sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), c"source.cu".as_ptr(), 0, null(), null()) })?;
    let program = Program(raw);
    for instance in instances {
        // SAFETY: the program is live, and NVRTC copies the string.
        check(unsafe { sys::nvrtcAddNameExpression(raw, terminated(instance)?.as_ptr()) })?;
    }
    // SAFETY: each option ends in a zero and outlives the call.
    if let Err(status) = check(unsafe { sys::nvrtcCompileProgram(raw, options.len() as i32, options.as_ptr()) }) {
        let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
        return Err(log.map(|log| text(&log)).ok().filter(|log| !log.is_empty()).unwrap_or(status));
    }
    let ptx = || program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX);
    // There is no cubin for a virtual architecture.
    let cubin = program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN).ok().filter(|cubin| !cubin.is_empty());
    let binary = cubin.map_or_else(ptx, Ok)?;
    if binary.is_empty() {
        return Err("the options leave neither PTX nor a cubin".into());
    }
    Ok(Compiled {
        binary,
        ptx: if let Author::User(_) = author { Some(super::ptx::stripped(&text(&ptx()?))) } else { None },
        instances: instances
            .iter()
            .map(|name| Ok((name.clone(), program.symbol(name)?)))
            .collect::<Result<_, String>>()?,
    })
}
