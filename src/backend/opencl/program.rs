//! OpenCL programs and their kernels.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cl3::{command_queue, kernel, program};
use opencl3::device::Device;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::context::{self, Context};
use super::{Object, OpenCl, failure, queue};
use crate::backend::{Author, Function, Module, Passing, Profile, Slot};
use crate::dtype::DType;
use crate::error::{Error, Result};

const POCL_RETRIES: usize = 4;

struct ClModule {
    program: Object,
    device: Device,
    is_users: bool,
    has_complex_header: bool,
    is_pocl: bool,
    context: Arc<Context>,
}

pub(super) struct ClFunction {
    /// Locked from the first argument set until the launch is queued.
    pub kernel: Mutex<Object>,
    /// A bit for each of its first arguments that has been set to null. It changes only under that lock.
    pub nulls: AtomicU64,
    profile: Profile,
    /// On PoCL, the kinds of launch so far.
    variants: Option<Mutex<FxHashSet<Variant>>>,
}

/// The size of a group, and whether the grid is large.
type Variant = ([usize; 3], bool);

impl ClFunction {
    /// Whether the driver may compile for this launch on a thread of its own, which a process that exits would crash.
    pub fn compiles_for(&self, items: [usize; 3], global: [usize; 3]) -> bool {
        let is_large = global.iter().any(|&len| len >= usize::from(u16::MAX));
        self.variants.as_ref().is_some_and(|variants| variants.lock().insert((items, is_large)))
    }
}

impl OpenCl {
    fn options(&self, author: Author<'_>) -> String {
        let quoted =
            |folder: &String| if folder.contains(' ') { format!("-I \"{folder}\"") } else { format!("-I {folder}") };
        match author {
            Author::Generator { has_nested_barriers } => {
                let rounding = if self.rounds_correctly { " -cl-fp32-correctly-rounded-divide-sqrt" } else { "" };
                // PoCL 3.1 gives wrong results for some loops with barriers, once its front end has rearranged them.
                let is_delicate = has_nested_barriers && self.is_pocl();
                let fma = if self.has_fma { "" } else { " -DEMULATED_FMA" };
                format!("-w{rounding}{fma}{}", if is_delicate { " -cl-opt-disable" } else { "" })
            }
            Author::User(build) => {
                let options = build.include_dirs.iter().map(quoted).chain(build.options.iter().cloned());
                options.fold("-cl-kernel-arg-info".into(), |all, option| all + " " + &option)
            }
        }
    }

    /// Processes that build one program at once can collide in PoCL's own cache. The loser's build fails, and its log
    /// names no error, so such a build is tried again.
    pub(super) fn build_source(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>> {
        let attempt = || {
            let raw = program::create_program_with_source(self.context()?, &[source]);
            self.build(raw.map_err(failure("clCreateProgramWithSource"))?, author)
        };
        for _ in 0..if self.is_pocl() { POCL_RETRIES } else { 0 } {
            match attempt() {
                Err(Error::Build { log, .. }) if !log.contains("error") => {}
                outcome => return outcome,
            }
        }
        attempt()
    }

    pub(super) fn build(&self, raw: *mut c_void, author: Author<'_>) -> Result<Box<dyn Module>> {
        let program = Object { raw, release: program::release_program };
        let (is_users, has_complex_header) = match author {
            Author::Generator { .. } => (false, false),
            Author::User(build) => (true, build.has_complex_header),
        };
        let (is_pocl, context) = (self.is_pocl(), self.shared()?.clone());
        let module = ClModule { program, device: self.device, is_users, has_complex_header, is_pocl, context };
        let options = CString::new(self.options(author)).unwrap_or_default();
        if let Err(code) = program::build_program(raw, &[self.device.id()], &options, None, null_mut()) {
            let log = program::get_program_build_info(raw, self.device.id(), program::CL_PROGRAM_BUILD_LOG);
            let log = log.map(String::from).ok().filter(|log| !log.trim().is_empty());
            return Err(self.specs.build_error(log.unwrap_or_else(|| failure("clBuildProgram")(code).to_string())));
        }
        Ok(Box::new(module))
    }
}

/// The element type and the length of a built-in type such as `float4`, or of one of the shipped header's.
fn vector_type(name: &str, has_complex_header: bool) -> Option<(DType, usize)> {
    let name = match name {
        "complex32" if has_complex_header => "float2".into(),
        "complex64" if has_complex_header => "double2".into(),
        _ => name.replace("unsigned ", "u"),
    };
    let (base, width) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let element = match base {
        "char" | "uchar" => DType::I8,
        "short" | "ushort" => DType::I16,
        "int" | "uint" => DType::I32,
        "long" | "ulong" => DType::I64,
        "float" => DType::F32,
        "double" => DType::F64,
        _ => return None,
    };
    // Other names, such as `int64`, are the user's own.
    let widths = [("", 1), ("2", 2), ("3", 4), ("4", 4), ("8", 8), ("16", 16)];
    widths.into_iter().find(|known| known.0 == width).map(|(_, width)| (element, width))
}

fn slot(raw: *mut c_void, index: u32, has_complex_header: bool) -> Slot {
    let info = |name| kernel::get_kernel_arg_info(raw, index, name).ok();
    let declared = info(kernel::CL_KERNEL_ARG_TYPE_NAME).map(String::from);
    let is_opaque = |name: &str| name == "sampler_t" || (name.starts_with("image") && name.ends_with("_t"));
    let passing = info(kernel::CL_KERNEL_ARG_ADDRESS_QUALIFIER).map(|space| match space.to_uint() {
        _ if declared.as_deref().is_some_and(is_opaque) => Passing::Opaque,
        kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE => Passing::Value,
        kernel::CL_KERNEL_ARG_ADDRESS_LOCAL => Passing::Local,
        _ => Passing::Pointer,
    });
    let vector =
        declared.as_deref().and_then(|name| vector_type(name.trim_end_matches(['*', ' ']), has_complex_header));
    let size = vector.map(|(element, width)| element.size() * width);
    Slot { passing, size, element: vector.map(|(element, _)| element), declared }
}

impl Context {
    /// Whether the driver runs a group that a source requires, though it tells a lower limit for that kernel. NVIDIA's
    /// says 256 of every kernel, and Mesa's 32. It is tried once, with a kernel that does nothing.
    fn understates_groups(&self, device: Device) -> bool {
        let attempt = || {
            let items = device.max_work_group_size().ok()?.min(*device.max_work_item_sizes().ok()?.first()?);
            let source = format!("kernel __attribute__((reqd_work_group_size({items}, 1, 1))) void nothing() {{}}");
            let raw = program::create_program_with_source(self.object.raw, &[&source]).ok()?;
            let program = Object { raw, release: program::release_program };
            program::build_program(program.raw, &[device.id()], c"", None, null_mut()).ok()?;
            let kernel =
                Object { raw: kernel::create_kernel(program.raw, c"nothing").ok()?, release: kernel::release_kernel };
            let told = kernel::get_kernel_work_group_info(kernel.raw, device.id(), kernel::CL_KERNEL_WORK_GROUP_SIZE);
            (told.ok()?.to_size() < items).then_some(())?;
            // SAFETY: the kernel has no parameters, and each list has the one size of its one axis.
            let launched = unsafe {
                command_queue::enqueue_nd_range_kernel(
                    self.service.raw,
                    kernel.raw,
                    1,
                    null(),
                    &items,
                    &items,
                    0,
                    null(),
                )
            };
            context::wait(&queue::event(launched.ok()?)).ok()
        };
        *self.understates_groups.get_or_init(|| attempt().is_some())
    }
}

impl Module for ClModule {
    fn binary(&self) -> Result<Vec<u8>> {
        let binaries = program::get_program_info(self.program.raw, program::CL_PROGRAM_BINARIES);
        Ok(binaries.map_err(failure("clGetProgramInfo"))?.to_vec_vec_uchar().pop().unwrap_or_default())
    }

    fn names(&self) -> Result<Option<Vec<String>>> {
        // PoCL leaves the list of no names unwritten.
        let count = program::get_program_info(self.program.raw, program::CL_PROGRAM_NUM_KERNELS);
        if count.map_err(failure("clGetProgramInfo"))?.to_size() == 0 {
            return Ok(Some(Vec::new()));
        }
        let names = program::get_program_info(self.program.raw, program::CL_PROGRAM_KERNEL_NAMES);
        let names = String::from(names.map_err(failure("clGetProgramInfo"))?);
        Ok(Some(names.split(';').filter(|name| !name.is_empty()).map(String::from).collect()))
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        let raw = kernel::create_kernel(self.program.raw, &CString::new(name).unwrap_or_default());
        let object = Object { raw: raw.map_err(failure("clCreateKernel"))?, release: kernel::release_kernel };
        let info = |name| {
            kernel::get_kernel_work_group_info(object.raw, self.device.id(), name)
                .map_err(failure("clGetKernelWorkGroupInfo"))
        };
        let count =
            kernel::get_kernel_info(object.raw, kernel::CL_KERNEL_NUM_ARGS).map_err(failure("clGetKernelInfo"))?;
        let required = <[usize; 3]>::try_from(info(kernel::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.to_vec_size());
        let required = required.ok().filter(|items| !items.contains(&0));
        let mut max_items = info(kernel::CL_KERNEL_WORK_GROUP_SIZE)?.to_size();
        let required_count = required.map_or(1, |items| items.iter().product());
        if required_count > max_items && self.context.understates_groups(self.device) {
            max_items = required_count;
        }
        let profile = Profile {
            name: name.into(),
            max_items,
            multiple: info(kernel::CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)?.to_size().max(1),
            local_bytes: info(kernel::CL_KERNEL_LOCAL_MEM_SIZE)?.to_ulong() as usize,
            required_items: required,
            slots: self
                .is_users
                .then(|| (0..count.to_uint()).map(|index| slot(object.raw, index, self.has_complex_header)).collect()),
        };
        Ok(Arc::new(ClFunction {
            kernel: Mutex::new(object),
            nulls: 0.into(),
            profile,
            variants: self.is_pocl.then(Mutex::default),
        }))
    }
}

impl Function for ClFunction {
    fn profile(&self) -> &Profile {
        &self.profile
    }
}
