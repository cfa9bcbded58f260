//! Finds the compiled form of a generated kernel: in memory by its structure, else on disk by its text, else anew.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{Activity, Runtime, disk};
use crate::backend::{Author, Backend, Function, Specs, cpu};
use crate::codegen;
use crate::error::Result;
use crate::ir::Kernel;

/// A program that makes more kernels than this starts afresh, so that they take bounded memory.
const MAX_KERNELS: usize = 1 << 14;

pub(super) type Kernels = FxHashMap<Kernel, Arc<dyn Function>>;

impl Runtime {
    pub fn function(&self, kernel: &Kernel) -> Result<Arc<dyn Function>> {
        let mut kernels = self.kernels.lock();
        if let Some(function) = kernels.get(kernel) {
            return Ok(function.clone());
        }
        kernel.insts.iter().try_for_each(|inst| self.check_type(inst.dtype))?;
        let (start, name, source) = (Instant::now(), kernel.name(), self.source(kernel));
        let (function, is_cached) = match &source {
            Some(source) => self.build(&name, source)?,
            None => (Arc::new(cpu::Program::new(kernel)) as _, false),
        };
        self.note(Activity::Compile { name: &name, source: source.as_deref().unwrap_or(""), is_cached }, Some(start));
        if kernels.len() >= MAX_KERNELS {
            kernels.clear();
        }
        kernels.insert(kernel.clone(), function.clone());
        Ok(function)
    }

    /// A kernel's text, on a device that compiles one.
    pub fn source(&self, kernel: &Kernel) -> Option<String> {
        match self.specs.backend {
            Backend::Cpu => None,
            Backend::OpenCl => Some(codegen::generate(kernel, &codegen::OPENCL)),
            Backend::Cuda => Some(codegen::generate(kernel, &codegen::CUDA)),
        }
    }

    /// The function, and whether it came from the disk.
    fn build(&self, name: &str, source: &str) -> Result<(Arc<dyn Function>, bool)> {
        let Specs { name: device, version, driver_version, .. } = &self.specs;
        let key = format!("{}\n{device}\n{version} {driver_version}\n{source}", env!("CARGO_PKG_VERSION"));
        let cache = disk::Cache::open();
        // SAFETY: the cache gives only the user's own files, whose checksum holds.
        let load = |binary: Vec<u8>| unsafe { self.driver.load(&binary) }.ok()?.function(name).ok();
        if let Some(function) = cache.and_then(|cache| cache.read(&key)).and_then(load) {
            return Ok((function, true));
        }
        let module = self.driver.compile(source, Author::Generator)?;
        if let Some((cache, binary)) = cache.and_then(|cache| Some((cache, module.binary().ok()?))) {
            cache.write(&key, &binary).unwrap_or_else(|error| tracing::warn!(%error, "cannot cache a kernel"));
        }
        Ok((module.function(name)?, false))
    }
}
