//! Compiles CUDA C++ with NVRTC, which needs no GPU.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use crate::backend::Author;

pub(crate) struct Compiled {
    /// What the driver loads: a cubin, or PTX with a final zero.
    pub binary: Vec<u8>,
    /// The PTX of a user's source, which lists its kernels.
    pub ptx: String,
}

fn check(status: nvrtcResult) -> Result<(), String> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("{status:?}")) }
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
        // SAFETY: the buffer has the size that was asked for.
        check(unsafe { copy(self.0, bytes.as_mut_ptr().cast()) }).map(|()| bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this value owns the program.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

/// The newest architecture that NVRTC knows and a GPU of `capability` runs.
fn architecture(capability: i32) -> Result<i32, String> {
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

/// The error is the compiler's log.
pub(crate) fn compile(source: &str, capability: i32, author: Author) -> Result<Compiled, String> {
    let source = CString::new(source).map_err(|_| "the source contains a zero byte")?;
    let architecture = architecture(capability)?;
    let is_native = architecture == capability;
    let target = format!("--gpu-architecture={}_{architecture}\0", if is_native { "sm" } else { "compute" });
    let mut options = vec![target.as_ptr().cast::<c_char>()];
    if author == Author::Generator {
        options.push(c"--fmad=false".as_ptr());
    }
    let mut raw = null_mut();
    // SAFETY: both strings end in a zero, and there are no headers.
    check(unsafe { sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), c"source.cu".as_ptr(), 0, null(), null()) })?;
    let program = Program(raw);
    // SAFETY: each option ends in a zero and outlives the call.
    if let Err(status) = check(unsafe { sys::nvrtcCompileProgram(raw, options.len() as i32, options.as_ptr()) }) {
        let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
        return Err(log.map_or(status, |log| text(&log)));
    }
    let ptx = || program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX);
    let binary = if is_native { program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)? } else { ptx()? };
    Ok(Compiled { binary, ptx: if author == Author::User { text(&ptx()?) } else { String::new() } })
}
