//! Finds the compiled form of a generated kernel: in memory by its structure, else on disk by its text, else anew.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::{Runtime, disk};
use crate::backend::{Author, Backend, Function, cpu};
use crate::codegen::{self, Dialect};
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
        let function = match self.specs.backend {
            Backend::Cpu => Arc::new(cpu::Program::new(kernel)),
            Backend::OpenCl => self.build(kernel, &codegen::OPENCL)?,
            Backend::Cuda => self.build(kernel, &codegen::CUDA)?,
        };
        self.counters.compiles.fetch_add(1, Relaxed);
        if kernels.len() >= MAX_KERNELS {
            kernels.clear();
        }
        kernels.insert(kernel.clone(), function.clone());
        Ok(function)
    }

    fn build(&self, kernel: &Kernel, dialect: &Dialect) -> Result<Arc<dyn Function>> {
        let (name, source) = codegen::generate(kernel, dialect);
        let key = format!("{}\n{}\n{}\n{source}", env!("CARGO_PKG_VERSION"), self.specs.name, self.specs.compiler);
        let cache = disk::Cache::open();
        let cached = cache.and_then(|cache| cache.read(&key));
        if let Some(function) = cached.and_then(|binary| self.driver.load(&binary).ok()?.function(&name).ok()) {
            return Ok(function);
        }
        tracing::debug!(device = %self.specs, name, source, "compiling");
        let module = self.driver.compile(&source, Author::Generator)?;
        if let Some((cache, binary)) = cache.and_then(|cache| Some((cache, module.binary().ok()?))) {
            cache.write(&key, &binary).unwrap_or_else(|error| tracing::debug!(%error, "cannot cache a kernel"));
        }
        module.function(&name)
    }
}
