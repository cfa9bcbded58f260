//! OpenCL programs and their kernels.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cl3::{kernel, program};
use opencl3::device::Device;
use parking_lot::Mutex;

use super::{Object, OpenCl, failure};
use crate::backend::{Author, Function, Module, Slot};
use crate::error::Result;

struct ClModule {
    program: Object,
    device: Device,
    author: Author,
}

pub(super) struct ClFunction {
    /// Locked from the first argument set until the launch is queued.
    pub kernel: Mutex<Object>,
    max_items: usize,
    slots: Vec<Slot>,
}

impl OpenCl {
    pub(super) fn build(&self, raw: *mut c_void, author: Author) -> Result<Box<dyn Module>> {
        let module =
            ClModule { program: Object { raw, release: program::release_program }, device: self.device, author };
        let options = match author {
            Author::Generator if self.rounds_correctly => c"-w -cl-fp32-correctly-rounded-divide-sqrt",
            Author::Generator => c"-w",
            Author::User => c"-cl-kernel-arg-info",
        };
        if let Err(code) = program::build_program(raw, &[self.device.id()], options, None, null_mut()) {
            let log = program::get_program_build_info(raw, self.device.id(), program::CL_PROGRAM_BUILD_LOG);
            let log = log.map(String::from).ok().filter(|log| !log.trim().is_empty());
            return Err(self.specs.build_error(log.unwrap_or_else(|| failure("clBuildProgram")(code).to_string())));
        }
        Ok(Box::new(module))
    }
}

fn slot(raw: *mut c_void, index: u32) -> Slot {
    let info = |name| kernel::get_kernel_arg_info(raw, index, name).ok();
    let space = info(kernel::CL_KERNEL_ARG_ADDRESS_QUALIFIER).map(|space| space.to_uint());
    let size = info(kernel::CL_KERNEL_ARG_TYPE_NAME).and_then(|name| match String::from(name).as_str() {
        "char" | "uchar" => Some(1),
        "short" | "ushort" => Some(2),
        "int" | "uint" | "float" => Some(4),
        "long" | "ulong" | "double" | "float2" => Some(8),
        "double2" => Some(16),
        _ => None,
    });
    Slot { is_pointer: space.map(|space| space != kernel::CL_KERNEL_ARG_ADDRESS_PRIVATE), size }
}

impl Module for ClModule {
    fn binary(&self) -> Result<Vec<u8>> {
        let binaries = program::get_program_info(self.program.raw, program::CL_PROGRAM_BINARIES);
        Ok(binaries.map_err(failure("clGetProgramInfo"))?.to_vec_vec_uchar().pop().unwrap_or_default())
    }

    fn names(&self) -> Result<Vec<String>> {
        let names = program::get_program_info(self.program.raw, program::CL_PROGRAM_KERNEL_NAMES);
        let names = String::from(names.map_err(failure("clGetProgramInfo"))?);
        Ok(names.split(';').filter(|name| !name.is_empty()).map(String::from).collect())
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        let raw = kernel::create_kernel(self.program.raw, &CString::new(name).unwrap_or_default());
        let object = Object { raw: raw.map_err(failure("clCreateKernel"))?, release: kernel::release_kernel };
        let max_items =
            kernel::get_kernel_work_group_info(object.raw, self.device.id(), kernel::CL_KERNEL_WORK_GROUP_SIZE);
        let max_items = max_items.map_err(failure("clGetKernelWorkGroupInfo"))?.to_size();
        let mut slots = Vec::new();
        if self.author == Author::User {
            let count = kernel::get_kernel_info(object.raw, kernel::CL_KERNEL_NUM_ARGS);
            slots
                .extend((0..count.map_err(failure("clGetKernelInfo"))?.to_uint()).map(|index| slot(object.raw, index)));
        }
        Ok(Arc::new(ClFunction { kernel: Mutex::new(object), max_items, slots }))
    }
}

impl Function for ClFunction {
    fn max_items(&self) -> usize {
        self.max_items
    }

    fn slots(&self) -> &[Slot] {
        &self.slots
    }
}
