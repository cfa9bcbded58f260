//! Loaded CUDA modules and their kernels.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;

use super::nvrtc::Compiled;
use super::{Context, call};
use crate::backend::{Function, Module, Slot};
use crate::error::Result;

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
}

pub(super) struct CudaFunction {
    pub raw: usize,
    max_items: usize,
    slots: Vec<Slot>,
    _module: Arc<Loaded>,
}

pub(super) fn load(context: Context, compiled: Compiled) -> Result<Box<dyn Module>> {
    let mut raw = null_mut();
    // SAFETY: the image is a whole one that NVRTC made.
    unsafe { call!(cuModuleLoadData(&mut raw, compiled.binary.as_ptr().cast())) }?;
    Ok(Box::new(CudaModule { loaded: Arc::new(Loaded { context, raw: raw as usize }), compiled }))
}

/// Each kernel's name and parameter list. Only recent drivers can tell these, so they are read from the PTX.
fn entries(ptx: &str) -> impl Iterator<Item = (&str, &str)> {
    ptx.split(".entry ").skip(1).filter_map(|entry| {
        let (name, rest) = entry.split_once('(')?;
        Some((name.trim(), rest.split_once(')')?.0))
    })
}

/// Reads a declaration such as `.param .u64 .ptr .align 1 name` or `.param .align 8 .b8 name[16]`.
fn slot(declaration: &str) -> Slot {
    let bits = declaration.split_whitespace().find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok());
    let count = declaration.trim().strip_suffix(']').and_then(|rest| rest.rsplit_once('[')?.1.parse().ok());
    let size = bits.map(|bits| bits / 8 * count.unwrap_or(1));
    // A 64-bit integer may be a pointer or not.
    let is_scalar = size != Some(8) || declaration.contains(".f64");
    Slot { is_pointer: is_scalar.then_some(false), size }
}

impl Module for CudaModule {
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.compiled.binary.clone())
    }

    fn names(&self) -> Result<Vec<String>> {
        Ok(entries(&self.compiled.ptx).map(|(name, _)| name.into()).collect())
    }

    fn function(&self, name: &str) -> Result<Arc<dyn Function>> {
        self.loaded.context.bind()?;
        let (mut raw, mut max_items, symbol) = (null_mut(), 0, CString::new(name).unwrap_or_default());
        // SAFETY: the module is loaded, the name ends in a zero, and the other pointers are to live values.
        unsafe {
            call!(cuModuleGetFunction(&mut raw, self.loaded.raw as _, symbol.as_ptr()))?;
            call!(cuFuncGetAttribute(&mut max_items, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, raw))?;
        }
        let list = entries(&self.compiled.ptx).find(|entry| entry.0 == name).map_or("", |entry| entry.1);
        let slots = list.split(',').filter(|declaration| declaration.contains(".param")).map(slot).collect();
        Ok(Arc::new(CudaFunction {
            raw: raw as usize,
            max_items: max_items as usize,
            slots,
            _module: self.loaded.clone(),
        }))
    }
}

impl Function for CudaFunction {
    fn max_items(&self) -> usize {
        self.max_items
    }

    fn slots(&self) -> &[Slot] {
        &self.slots
    }
}
