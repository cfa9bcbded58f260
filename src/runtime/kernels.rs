//! Finds the compiled form of a generated kernel: in memory by its structure, else on disk by its text, else anew.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{Activity, Runtime, Template, disk};
use crate::backend::cpu::{self, CpuFunction};
use crate::backend::{Author, Backend, Function, Specs};
use crate::codegen::{self, Dialect};
use crate::dtype::DType;
use crate::error::Result;
use crate::ir::procedure::{Statement, contains};
use crate::ir::{Kernel, Procedure};

/// A program that makes more kernels than this starts afresh, so that they take bounded memory.
const MAX_KERNELS: usize = 1 << 14;

type Functions<K> = FxHashMap<K, Arc<dyn Function>>;

#[derive(Default)]
pub(crate) struct Kernels {
    fused: Functions<Kernel>,
    procedures: Functions<Procedure>,
    templates: Functions<Template>,
}

/// A kernel that is its own key.
pub(crate) trait Buildable: Clone + Eq + Hash {
    fn name(&self) -> String;
    fn types(&self) -> Vec<DType>;
    fn text(&self, dialect: &Dialect) -> String;
    fn for_cpu(&self) -> CpuFunction;
    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self>;

    /// Whether a user has put a barrier in a loop or under a condition.
    fn has_nested_barriers(&self) -> bool {
        false
    }
}

impl Buildable for Kernel {
    fn name(&self) -> String {
        self.name()
    }

    fn types(&self) -> Vec<DType> {
        self.insts.iter().map(|inst| inst.dtype).collect()
    }

    fn text(&self, dialect: &Dialect) -> String {
        codegen::generate(self, dialect)
    }

    fn for_cpu(&self) -> CpuFunction {
        cpu::BlockProgram::compile(self)
    }

    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self> {
        &mut kernels.fused
    }
}

impl Buildable for Procedure {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn types(&self) -> Vec<DType> {
        self.types.clone()
    }

    fn text(&self, dialect: &Dialect) -> String {
        codegen::generate_procedure(self, dialect)
    }

    fn for_cpu(&self) -> CpuFunction {
        cpu::Lockstep::compile(self)
    }

    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self> {
        &mut kernels.procedures
    }

    fn has_nested_barriers(&self) -> bool {
        let is_barrier = |statement: &Statement| matches!(statement, Statement::Barrier(_));
        self.body.iter().flat_map(Statement::blocks).any(|inner| contains(inner, &is_barrier))
    }
}

impl Buildable for Template {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn types(&self) -> Vec<DType> {
        self.types.clone()
    }

    fn text(&self, dialect: &Dialect) -> String {
        self.source(dialect)
    }

    fn for_cpu(&self) -> CpuFunction {
        unreachable!("a routine has a twin for the host")
    }

    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self> {
        &mut kernels.templates
    }
}

/// What a back end compiles, if it compiles text.
pub(crate) fn dialect(backend: Backend) -> Option<&'static Dialect> {
    match backend {
        Backend::Cpu => None,
        Backend::OpenCl => Some(&codegen::OPENCL),
        Backend::Cuda => Some(&codegen::CUDA),
    }
}

impl Runtime {
    pub fn function<K: Buildable>(&self, kernel: &K) -> Result<Arc<dyn Function>> {
        if let Some(function) = K::shelf(&mut self.kernels.lock()).get(kernel) {
            return Ok(function.clone());
        }
        kernel.types().into_iter().try_for_each(|dtype| self.check_type(dtype))?;
        let (start, name, source) = (Instant::now(), kernel.name(), self.source(kernel));
        let (function, is_cached) = match &source {
            Some(source) => {
                self.build(&name, source, Author::Generator { has_nested_barriers: kernel.has_nested_barriers() })?
            }
            None => (Arc::new(kernel.for_cpu()) as _, false),
        };
        self.note(Activity::Compile { name: &name, source: source.as_deref().unwrap_or(""), is_cached }, Some(start));
        let mut kernels = self.kernels.lock();
        let shelf = K::shelf(&mut kernels);
        if shelf.len() >= MAX_KERNELS {
            shelf.clear();
        }
        shelf.insert(kernel.clone(), function.clone());
        Ok(function)
    }

    /// A kernel's text, on a device that compiles one.
    pub fn source(&self, kernel: &impl Buildable) -> Option<String> {
        dialect(self.specs.backend).map(|dialect| kernel.text(dialect))
    }

    /// The function, and whether it came from the disk.
    fn build(&self, name: &str, source: &str, author: Author<'_>) -> Result<(Arc<dyn Function>, bool)> {
        let Specs { name: device, version, driver_version, .. } = &self.specs;
        let key = format!("{}\n{device}\n{version} {driver_version}\n{source}", env!("CARGO_PKG_VERSION"));
        let cache = disk::Cache::open();
        // SAFETY: the cache gives only the user's own files, whose checksum holds.
        let load = |binary: Vec<u8>| unsafe { self.driver.load(&binary) }.ok()?.function(name).ok();
        if let Some(function) = cache.and_then(|cache| cache.read(&key)).and_then(load) {
            return Ok((function, true));
        }
        let module = self.driver.compile(source, author)?;
        if let Some((cache, binary)) = cache.and_then(|cache| Some((cache, module.binary().ok()?))) {
            cache.write(&key, &binary).unwrap_or_else(|error| tracing::warn!(%error, "cannot cache a kernel"));
        }
        Ok((module.function(name)?, false))
    }
}
