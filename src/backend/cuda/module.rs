//! Loaded CUDA modules, their kernels and their globals.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUresult};

use super::library::{self, NOT_FOUND, Status};
use super::nvrtc::Compiled;
use super::{Context, call, ptx, status};
use crate::backend::{Function, Memory, Module, Passing, Profile, Slot, Specs};
use crate::error::{Error, Result};

const WARP: usize = 32;
const LOG_BYTES: usize = 16 << 10;

struct Loaded {
    context: Context,
    raw: usize,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: this value owns the module, and the device is idle.
        self.context.release_when_idle(|| unsafe { call!(cuModuleUnload(self.raw as _)) });
    }
}

struct CudaModule {
    loaded: Arc<Loaded>,
    compiled: Compiled,
    /// The device's limit on a group's shared memory.
    local_bytes: usize,
}

pub(super) struct CudaFunction {
    pub raw: usize,
    profile: Profile,
    _module: Arc<Loaded>,
}

struct Global {
    address: usize,
    _module: Arc<Loaded>,
}

/// # Safety
/// The binary must be a whole cubin or fatbin, or end in a zero.
pub(super) unsafe fn load(context: Context, specs: &Specs, compiled: Compiled) -> Result<Box<dyn Module>> {
    let (mut raw, mut log) = (null_mut(), vec![0_u8; LOG_BYTES]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void];
    let image = compiled.binary.as_ptr().cast();
    // SAFETY: the caller vouches for the image, and the log has the size that is given.
    let loaded = unsafe { call!(cuModuleLoadDataEx(&mut raw, image, 2, options.as_mut_ptr(), values.as_mut_ptr())) };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    loaded.map_err(|error| specs.build_error(format!("{error}\n{log}").trim_end()))?;
    let loaded = Arc::new(Loaded { context, raw: raw as usize });
    Ok(Box::new(CudaModule { loaded, compiled, local_bytes: specs.local_bytes }))
}

/// Whether the driver can list a binary's kernels and their parameters, which came with CUDA 12.4.
fn can_inspect() -> bool {
    // SAFETY: the driver is loaded.
    library::address(unsafe { sys::culib() }, "cuFuncGetParamInfo").is_some()
}

fn slots_from_driver(function: CUfunction) -> Vec<Slot> {
    let slot = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is loaded, and both pointers are to live integers.
        let status = unsafe { status!(cuFuncGetParamInfo(function, index, &mut offset, &mut size)) };
        let passing = (size != size_of::<u64>()).then_some(Passing::Value);
        (status == 0).then_some(Slot { passing, size: Some(size), ..Slot::default() })
    };
    (0..).map_while(slot).collect()
}

impl CudaModule {
    fn symbols_from_driver(&self) -> Result<Vec<String>> {
        self.loaded.context.bind()?;
        let (module, mut count) = (self.loaded.raw as _, 0);
        // SAFETY: the module is loaded, and the pointer is to a live integer.
        unsafe { call!(cuModuleGetFunctionCount(&mut count, module)) }?;
        let mut functions = vec![null_mut(); count as usize];
        // SAFETY: the list has the length that is given.
        unsafe { call!(cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module)) }?;
        let symbol = |function| {
            let mut name = null();
            // SAFETY: the driver gives a string that ends in a zero, and lives as long as the module.
            unsafe { call!(cuFuncGetName(&mut name, function)).map(|()| CStr::from_ptr(name).to_string_lossy().into()) }
        };
        functions.into_iter().map(symbol).collect()
    }

    /// The symbol of a name expression; any other name is its own.
    fn symbol<'a>(&'a self, name: &'a str) -> &'a str {
        self.compiled.instances.iter().find(|instance| instance.0 == name).map_or(name, |instance| &instance.1)
    }
}

impl Module for CudaModule {
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.compiled.binary.clone())
    }

    fn names(&self) -> Result<Option<Vec<String>>> {
        let symbols = match &self.compiled.ptx {
            Some(text) => ptx::entries(text).map(|(symbol, _)| symbol.into()).collect(),
            None if can_inspect() => self.symbols_from_driver()?,
            None => return Ok(None),
        };
        let (mut names, instances) = (Vec::new(), &self.compiled.instances);
        for symbol in symbols {
            let spellings =
                || instances.iter().filter(|instance| instance.1 == symbol).map(|instance| instance.0.clone());
            names.extend(spellings().chain(spellings().next().is_none().then(|| symbol.clone())));
        }
        Ok(Some(names))
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        self.loaded.context.bind()?;
        let (mut raw, symbol) = (null_mut(), self.symbol(name));
        let terminated = CString::new(symbol).unwrap_or_default();
        // SAFETY: the module is loaded, the name ends in a zero, and the other pointer is to a live handle.
        unsafe { call!(cuModuleGetFunction(&mut raw, self.loaded.raw as _, terminated.as_ptr())) }?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the function is loaded, and the pointer is to a live integer.
            unsafe { call!(cuFuncGetAttribute(&mut value, attribute, raw)) }.map(|()| value as usize)
        };
        let profile = Profile {
            name: name.into(),
            max_items: attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            multiple: WARP,
            local_bytes: attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            required_items: None,
            slots: match &self.compiled.ptx {
                Some(text) => ptx::entries(text).find(|entry| entry.0 == symbol).map(|entry| ptx::slots(entry.1)),
                None => can_inspect().then(|| slots_from_driver(raw)),
            },
        };
        // More than 48 KiB must be asked for. A launch takes only what it names.
        let most = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(raw, most, self.local_bytes.saturating_sub(profile.local_bytes) as i32)) }?;
        Ok(Arc::new(CudaFunction { raw: raw as usize, profile, _module: self.loaded.clone() }))
    }

    fn global(&self, name: &str) -> Result<(Arc<dyn Memory>, usize)> {
        self.loaded.context.bind()?;
        let (mut address, mut bytes, symbol) = (0, 0, CString::new(self.symbol(name)).unwrap_or_default());
        // SAFETY: the module is loaded, the name ends in a zero, and the other pointers are to live integers.
        match unsafe { status!(cuModuleGetGlobal_v2(&mut address, &mut bytes, self.loaded.raw as _, symbol.as_ptr())) }
        {
            status if [NOT_FOUND, CUresult::CUDA_ERROR_INVALID_VALUE as Status].contains(&status) => {
                Err(Error::argument("find a global", format!("the library has none named `{name}`")))
            }
            status => super::check("cuModuleGetGlobal", status),
        }?;
        Ok((Arc::new(Global { address: address as usize, _module: self.loaded.clone() }), bytes))
    }
}

impl Function for CudaFunction {
    fn profile(&self) -> &Profile {
        &self.profile
    }
}

impl Memory for Global {
    fn raw(&self) -> usize {
        self.address
    }
}
