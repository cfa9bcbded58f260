//! The CUDA back end, on each GPU's primary context.

#[cfg(feature = "gl")]
mod graphics;
mod library;
mod module;
pub(crate) mod nvrtc;
mod ptx;
mod queue;
mod solver;
mod vendor;

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use self::library::Status;
use self::nvrtc::Nvrtc;
use self::vendor::Toolkit;
use super::{Author, Backend, Driver, Memory, Module, Queue, Specs, is_cuda_binary};
use crate::error::{Error, Result};

/// Calls a function of the driver, and gives its status.
macro_rules! status {
    ($function:ident($($arg:expr),*)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let find = || $crate::backend::cuda::library::address(cudarc::driver::sys::culib(), stringify!($function));
        $crate::backend::cuda::library::call_at!(*ADDRESS.get_or_init(find), cudarc::driver::sys::$function, $($arg),*)
    }};
}
use status;

/// The same, as a `Result`.
macro_rules! call {
    ($function:ident($($arg:expr),*)) => {
        $crate::backend::cuda::check(stringify!($function), $crate::backend::cuda::status!($function($($arg),*)))
    };
}
use call;

fn check(call: &'static str, status: Status) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    type ErrorName = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    let mut name = std::ptr::null();
    // SAFETY: that is the function's type. The pointer is to a live one, which the driver sets to null or to a static string.
    let name = unsafe {
        let _ = sys::culib().get::<ErrorName>("cuGetErrorName").map(|ask| ask(status, &mut name));
        if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
    };
    Err(Error::Driver { call, message: format!("{} ({status})", name.to_string_lossy()) })
}

/// A primary context, retained for the life of the process.
#[derive(Clone, Copy)]
struct Context(usize);

impl Context {
    /// Makes it the calling thread's. Another library may have changed that since the last call.
    fn bind(self) -> Result<()> {
        let mut current = null_mut();
        // SAFETY: the pointer is to a live handle, and the context is never released.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current as usize == self.0 { Ok(()) } else { call!(cuCtxSetCurrent(self.0 as _)) }
        }
    }

    /// Runs `release` once no queued work can use what it releases.
    fn release_when_idle(self, release: impl FnOnce() -> Result<()>) {
        // SAFETY: it takes no arguments.
        let released = self.bind().and_then(|()| unsafe { call!(cuCtxSynchronize()) }).and_then(|()| release());
        released.unwrap_or_else(|error| tracing::warn!(%error, "cannot release a CUDA object"));
    }
}

pub(super) fn discover() -> Result<Vec<Box<dyn Driver>>, String> {
    // SAFETY: this loads NVIDIA's library, as the user's choice of device asks.
    if !unsafe { sys::is_culib_present() } {
        return Err("no NVIDIA driver is installed".into());
    }
    let (mut count, mut version) = (0, 0);
    // SAFETY: each pointer is to a live integer.
    let started = unsafe {
        call!(cuInit(0)).and(call!(cuDriverGetVersion(&mut version))).and(call!(cuDeviceGetCount(&mut count)))
    };
    started.map_err(|error| error.to_string())?;
    if count == 0 {
        return Err("the NVIDIA driver finds no GPU".into());
    }
    let describe = |index| Cuda::describe(index, version).map(|cuda| Box::new(cuda) as Box<dyn Driver>);
    (0..count).map(describe).collect::<Result<_, _>>().map_err(|error| error.to_string())
}

struct Cuda {
    specs: Specs,
    device: sys::CUdevice,
    /// The compute capability, as in `sm_90`.
    capability: i32,
    nvrtc: Nvrtc,
    toolkit: Arc<Toolkit>,
    context: OnceLock<Context>,
}

impl Cuda {
    /// `driver` is the newest version of CUDA that the driver runs, as in 12040.
    fn describe(index: i32, driver: i32) -> Result<Self, Box<dyn std::error::Error>> {
        let (mut device, mut memory_bytes, mut name) = (0, 0, [0_u8; 256]);
        // SAFETY: each pointer is to a live value, and the name's length is given.
        unsafe {
            call!(cuDeviceGet(&mut device, index))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as usize)
        };
        let capability = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let (nvrtc, toolkits) = Nvrtc::choose(driver / 1000, capability as i32)?;
        let (architecture, (major, minor)) = (nvrtc.architecture(capability as i32).ok(), nvrtc.version);
        let specs = Specs {
            backend: Backend::Cuda,
            index: index as usize,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            vendor: "NVIDIA".into(),
            version: format!("sm_{capability}"),
            driver_version: format!("CUDA {}.{}, NVRTC {major}.{minor}", driver / 1000, driver % 1000 / 10),
            extensions: Vec::new(),
            is_gpu: true,
            has_f64: true,
            has_wide_atomics: true,
            can_compile: architecture.is_some(),
            memory_bytes,
            buffer_bytes: usize::MAX,
            compute_units: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            max_items: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            // These three are the same on every GPU that CUDA supports.
            max_groups: [i32::MAX as usize, 65535, 65535],
            max_extents: [1024, 1024, 64],
            parameter_bytes: 4096,
            stack_bytes: None,
            ptx: architecture.map(|known| known as u32),
            merges: crate::settings::merges(),
            local_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
        };
        let toolkit = Arc::new(Toolkit::new(toolkits));
        Ok(Self { specs, device, capability: capability as i32, nvrtc, toolkit, context: OnceLock::new() })
    }

    /// The context, bound to the calling thread.
    fn context(&self) -> Result<Context> {
        let context = match self.context.get() {
            Some(&context) => context,
            None => {
                let mut raw = null_mut();
                // SAFETY: the pointer is to a live handle. Threads that meet here get the same one.
                unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, self.device)) }?;
                *self.context.get_or_init(|| Context(raw as usize))
            }
        };
        context.bind().map(|()| context)
    }

    fn check_allocation(&self, call: &'static str, status: Status, bytes: usize) -> Result<()> {
        let is_full = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as Status;
        if is_full { Err(Error::out_of_memory(&self.specs, bytes)) } else { check(call, status) }
    }
}

struct CudaMemory {
    context: Context,
    address: usize,
    on_host: bool,
}

impl Memory for CudaMemory {
    fn raw(&self) -> usize {
        self.address
    }
}

impl Drop for CudaMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocation, and the device is idle.
        self.context.release_when_idle(|| unsafe {
            if self.on_host { call!(cuMemFreeHost(self.address as _)) } else { call!(cuMemFree_v2(self.address as _)) }
        });
    }
}

impl Driver for Cuda {
    fn specs(&self) -> &Specs {
        &self.specs
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let (context, mut address) = (self.context()?, 0);
        // SAFETY: the pointer is to a live integer.
        self.check_allocation("cuMemAlloc", unsafe { status!(cuMemAlloc_v2(&mut address, bytes)) }, bytes)?;
        Ok(Arc::new(CudaMemory { context, address: address as usize, on_host: false }))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let (context, mut address) = (self.context()?, null_mut());
        // SAFETY: the pointer is to a live pointer.
        self.check_allocation("cuMemHostAlloc", unsafe { status!(cuMemHostAlloc(&mut address, bytes, 0)) }, bytes)?;
        Ok(Arc::new(CudaMemory { context, address: address as usize, on_host: true }))
    }

    #[cfg(feature = "gl")]
    fn graphics(&self) -> Option<&dyn super::graphics::Graphics> {
        Some(self)
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(queue::CudaQueue::new(self.context()?, self.toolkit.clone())?))
    }

    fn compile(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>> {
        let compiled =
            self.nvrtc.compile(source, self.capability, author).map_err(|log| self.specs.build_error(log))?;
        // SAFETY: NVRTC has just made it.
        unsafe { module::load(self.context()?, &self.specs, compiled) }
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Module>> {
        let text = str::from_utf8(binary).ok().filter(|_| !is_cuda_binary(binary));
        let binary = [binary, &[0]].concat();
        let compiled = nvrtc::Compiled { binary, ptx: text.map(ptx::stripped), instances: Vec::new() };
        // SAFETY: it ends in a zero, and the caller vouches for a binary.
        unsafe { module::load(self.context()?, &self.specs, compiled) }
    }
}
