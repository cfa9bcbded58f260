//! The OpenCL back end. It calls the bindings' plain functions, since their wrappers panic in `Drop`.

mod context;
#[cfg(feature = "gl")]
mod graphics;
mod program;
mod queue;

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use cl3::{command_queue, error_codes, memory};
use opencl3::device::{self, Device};
use opencl3::platform::Platform;

use self::context::Context;
use super::{Author, Backend, Driver, Memory, Module, Queue, Specs};
use crate::error::{Error, Result};
use crate::host::threads::default_stack_bytes;

/// A counted reference to one of the driver's objects.
struct Object {
    raw: *mut c_void,
    release: unsafe fn(*mut c_void) -> Result<(), i32>,
}

// SAFETY: OpenCL's calls are thread-safe but for `clSetKernelArg`, which `ClFunction` locks.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference. The driver keeps the object until queued work has used it.
        if let Err(code) = unsafe { (self.release)(self.raw) } {
            tracing::warn!(code, "cannot release an OpenCL object");
        }
    }
}

fn failure(call: &'static str) -> impl Fn(i32) -> Error {
    move |code| Error::Driver { call, message: format!("{} ({code})", error_codes::error_text(code)) }
}

pub(super) fn discover() -> Result<Vec<Box<dyn Driver>>, String> {
    if !cl3::is_opencl_runtime_available() {
        return Err("no OpenCL loader is installed".into());
    }
    let platforms = opencl3::platform::get_platforms().unwrap_or_default();
    if platforms.is_empty() {
        return Err("the OpenCL loader finds no platform".into());
    }
    let mut drivers: Vec<Box<dyn Driver>> = Vec::new();
    for id in platforms.iter().flat_map(|platform| platform.get_devices(device::CL_DEVICE_TYPE_ALL).unwrap_or_default())
    {
        if let Ok(Some(driver)) = OpenCl::describe(Device::new(id), drivers.len()) {
            drivers.push(Box::new(driver));
        }
    }
    if drivers.is_empty() { Err("no OpenCL platform has a usable device".into()) } else { Ok(drivers) }
}

struct OpenCl {
    specs: Specs,
    device: Device,
    /// Whether `f32` division and square roots can be asked to round correctly.
    rounds_correctly: bool,
    /// Whether its `fma` of `f32` is the hardware's.
    has_fma: bool,
    /// Whether its events tell their time. Those of Mesa 22 do not.
    has_clock: bool,
    context: OnceLock<Arc<Context>>,
}

/// Whether a version such as `OpenCL 3.0 CUDA` is 1.2 or later.
fn is_recent(version: &str) -> bool {
    !["OpenCL 1.0", "OpenCL 1.1"].iter().any(|old| version.starts_with(old))
}

/// Other drivers can reach NVIDIA's GPUs too, but only its own is known to take PTX.
fn nvidia_architecture(device: &Device) -> Option<u32> {
    let platform = Platform::new(device.platform().ok()?);
    platform.vendor().ok().filter(|vendor| vendor.starts_with("NVIDIA"))?;
    Some(10 * device.compute_capability_major_nv().ok()? + device.compute_capability_minor_nv().ok()?)
}

impl OpenCl {
    fn describe(device: Device, index: usize) -> opencl3::Result<Option<Self>> {
        let has_i64 = device.profile()?.contains("FULL") || device.extensions()?.contains("cles_khr_int64");
        let is_fit = has_i64 && device.endian_little()? && is_recent(&device.version()?);
        if !(is_fit && device.available()? && device.compiler_available()?) {
            return Ok(None);
        }
        let extents = device.max_work_item_sizes()?;
        let is_gpu = device.dev_type()? & device::CL_DEVICE_TYPE_GPU != 0;
        let extensions: Vec<String> = device.extensions()?.split_whitespace().map(String::from).collect();
        let specs = Specs {
            backend: Backend::OpenCl,
            index,
            name: device.name()?.trim().into(),
            vendor: device.vendor()?.trim().into(),
            version: device.version()?.trim().into(),
            driver_version: device.driver_version()?.trim().into(),
            has_wide_atomics: extensions.iter().any(|extension| extension == "cl_khr_int64_base_atomics"),
            extensions,
            is_gpu,
            has_f64: device.double_fp_config().unwrap_or(0) != 0,
            can_compile: true,
            memory_bytes: device.global_mem_size()? as usize,
            buffer_bytes: device.max_mem_alloc_size()? as usize,
            compute_units: device.max_compute_units()? as usize,
            max_items: device.max_work_group_size()?,
            max_groups: [i32::MAX as usize; 3],
            max_extents: std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)),
            local_bytes: device.local_mem_size()? as usize,
            parameter_bytes: device.max_parameter_size()?,
            stack_bytes: (!is_gpu).then(|| default_stack_bytes() / 4 * 3),
            ptx: nvidia_architecture(&device),
            merges: crate::settings::merges(),
        };
        let rounds_correctly = device.single_fp_config()? & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        let has_fma = device.single_fp_config()? & device::CL_FP_FMA != 0;
        let has_clock = device.profiling_timer_resolution()? != 0;
        Ok(Some(Self { specs, device, rounds_correctly, has_fma, has_clock, context: OnceLock::new() }))
    }

    fn shared(&self) -> Result<&Arc<Context>> {
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let context = self.new_context(null())?;
        Ok(self.context.get_or_init(|| context))
    }

    fn context(&self) -> Result<*mut c_void> {
        self.shared().map(|context| context.object.raw)
    }

    fn new_context(&self, properties: *const isize) -> Result<Arc<Context>> {
        let raw = cl3::context::create_context(&[self.device.id()], properties, None, null_mut());
        let object = Object { raw: raw.map_err(failure("clCreateContext"))?, release: cl3::context::release_context };
        Ok(Arc::new(Context::new(self.specs.to_string(), self.command_queue(&object)?, object)))
    }

    fn command_queue(&self, context: &Object) -> Result<Object> {
        // Events tell their time only on such a queue.
        let timed = command_queue::CL_QUEUE_PROFILING_ENABLE;
        // SAFETY: the device belongs to the context.
        let raw = unsafe { command_queue::create_command_queue(context.raw, self.device.id(), timed) };
        Ok(Object { raw: raw.map_err(failure("clCreateCommandQueue"))?, release: command_queue::release_command_queue })
    }

    fn is_pocl(&self) -> bool {
        self.specs.version.to_lowercase().contains("pocl")
    }

    fn buffer(&self, flags: u64, bytes: usize) -> Result<Object> {
        // SAFETY: no host pointer is given.
        match unsafe { memory::create_buffer(self.context()?, flags, bytes, null_mut()) } {
            Ok(raw) => Ok(Object { raw, release: memory::release_mem_object }),
            Err(error_codes::CL_INVALID_BUFFER_SIZE) => Err(Error::OutOfMemory {
                device: self.specs.to_string(),
                requested: bytes as u64,
                detail: Some(format!("its largest buffer has {} bytes", self.specs.buffer_bytes)),
            }),
            Err(code) => Err(self.memory_failure("clCreateBuffer", code, bytes)),
        }
    }

    /// Most drivers find a buffer's memory only at its first use, which is too late to free some and try again.
    ///
    /// `clEnqueueMigrateMemObjects` must not be that use. NVIDIA's driver 580 reads its list of buffers again after
    /// the command has ended, and releases whatever it then finds there.
    fn commit(&self, buffer: &Object, bytes: usize) -> Result<()> {
        static BYTE: u8 = 0;
        let (queue, byte) = (self.shared()?.service.raw, (&raw const BYTE).cast());
        // SAFETY: a buffer has at least one byte, and the source never changes.
        let written = unsafe { command_queue::enqueue_write_buffer(queue, buffer.raw, 0, 0, 1, byte, 0, null()) };
        let written = written.map(queue::event).and_then(|written| context::wait(&written));
        written.map_err(|code| self.memory_failure("clEnqueueWriteBuffer", code, bytes))
    }

    fn memory_failure(&self, call: &'static str, code: i32, bytes: usize) -> Error {
        use error_codes::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};
        match code {
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY => {
                Error::out_of_memory(&self.specs, bytes)
            }
            _ => failure(call)(code),
        }
    }
}

impl Memory for Object {
    fn raw(&self) -> usize {
        self.raw as usize
    }
}

/// A buffer that stays mapped, which is how OpenCL offers pinned memory.
struct Mapped {
    address: usize,
    buffer: Object,
    context: Arc<Context>,
}

impl Memory for Mapped {
    fn raw(&self) -> usize {
        self.address
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let queue = self.context.service.raw;
        // SAFETY: the address is this buffer's mapping, and its owner no longer uses it.
        let event =
            unsafe { command_queue::enqueue_unmap_mem_object(queue, self.buffer.raw, self.address as _, 0, null()) };
        drop(event.map(queue::event));
        // Nothing can be done about a failure.
        let _ = command_queue::flush(queue);
    }
}

impl Driver for OpenCl {
    fn specs(&self) -> &Specs {
        &self.specs
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let buffer = self.buffer(memory::CL_MEM_READ_WRITE, bytes)?;
        if self.specs.is_gpu {
            self.commit(&buffer, bytes)?;
        }
        Ok(Arc::new(buffer))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let buffer = self.buffer(memory::CL_MEM_READ_WRITE | memory::CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (context, mut address) = (self.shared()?.clone(), null_mut());
        let queue = &context.service;
        let access = memory::CL_MAP_READ | memory::CL_MAP_WRITE;
        // SAFETY: the range is the whole buffer, and the call blocks until it is mapped.
        let event = unsafe {
            command_queue::enqueue_map_buffer(queue.raw, buffer.raw, 1, access, 0, bytes, &mut address, 0, null())
        };
        queue::event(event.map_err(|code| self.memory_failure("clEnqueueMapBuffer", code, bytes))?);
        Ok(Arc::new(Mapped { address: address as usize, buffer, context }))
    }

    #[cfg(feature = "gl")]
    fn graphics(&self) -> Option<&dyn super::graphics::Graphics> {
        Some(self)
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        let context = self.shared()?.clone();
        Ok(Box::new(queue::ClQueue { queue: self.command_queue(&context.object)?, context, has_clock: self.has_clock }))
    }

    fn compile(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>> {
        self.build_source(source, author)
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Module>> {
        // SAFETY: the device belongs to the context, and the caller vouches for the binary.
        let raw = unsafe { cl3::program::create_program_with_binary(self.context()?, &[self.device.id()], &[binary]) };
        self.build(raw.map_err(failure("clCreateProgramWithBinary"))?, Author::Generator { has_nested_barriers: false })
    }
}
