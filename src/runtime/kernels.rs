//! Finds the compiled form of a generated kernel: in memory by its structure, else on disk by its text, else anew.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::{Activity, Runtime, Template, disk};
use crate::backend::cpu::{self, CpuFunction};
use crate::backend::{Author, Backend, Function, Specs};
use crate::codegen::{self, Dialect};
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::in_order;
use crate::ir::merged::Merged;
use crate::ir::pass::Pass;
use crate::ir::procedure::{Statement, contains};
use crate::ir::{Kernel, Procedure};

/// When the kernels that are kept take more memory than this, all are forgotten.
const MAX_BYTES: usize = 128 << 20;
/// What a driver holds for the least kernel, and for each byte of its structure. On the CPU device it is little more than that.
const DRIVER_BYTES: usize = 32 << 10;
const GROWTH: usize = 8;

type Functions<K> = FxHashMap<K, Arc<dyn Function>>;

#[derive(Default)]
pub(crate) struct Kernels {
    fused: Functions<Kernel>,
    procedures: Functions<Procedure>,
    templates: Functions<Template>,
    merged: Functions<Merged>,
    passes: Functions<Pass>,
    bytes: usize,
}

/// A kernel that is its own key.
pub(crate) trait Buildable: Clone + Eq + Hash + Sync {
    fn name(&self) -> String;

    /// Roughly the size of its structure.
    fn bytes(&self) -> usize;

    fn types(&self) -> Vec<DType>;
    fn text(&self, dialect: &Dialect) -> String;
    fn for_cpu(&self) -> CpuFunction;
    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self>;

    /// Whether it has a barrier in a loop or under a condition.
    fn has_nested_barriers(&self) -> bool {
        false
    }
}

impl Buildable for Kernel {
    fn bytes(&self) -> usize {
        self.bytes()
    }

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
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.types.len() * size_of::<Statement>()
    }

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

impl Buildable for Merged {
    fn bytes(&self) -> usize {
        self.kinds.iter().map(Kernel::bytes).sum()
    }

    fn name(&self) -> String {
        self.name()
    }

    fn types(&self) -> Vec<DType> {
        self.kinds.iter().flat_map(Kernel::types).collect()
    }

    fn text(&self, dialect: &Dialect) -> String {
        codegen::generate_merged(self, dialect)
    }

    fn for_cpu(&self) -> CpuFunction {
        unreachable!("the CPU device runs steps one by one")
    }

    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self> {
        &mut kernels.merged
    }

    fn has_nested_barriers(&self) -> bool {
        self.items > 1
    }
}

impl Buildable for Pass {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.insts().map(size_of_val).sum::<usize>()
    }

    fn name(&self) -> String {
        self.name()
    }

    fn types(&self) -> Vec<DType> {
        self.insts().map(|inst| inst.dtype).collect()
    }

    fn text(&self, dialect: &Dialect) -> String {
        codegen::generate_pass(self, dialect)
    }

    fn for_cpu(&self) -> CpuFunction {
        unreachable!("the CPU device finds its own passes")
    }

    fn shelf(kernels: &mut Kernels) -> &mut Functions<Self> {
        &mut kernels.passes
    }

    fn has_nested_barriers(&self) -> bool {
        !self.shifts.is_empty()
    }
}

impl Buildable for Template {
    fn bytes(&self) -> usize {
        self.text_bytes()
    }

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
        let (mut kernels, bytes) = (self.kernels.lock(), self.compiled_bytes(kernel));
        // A driver may wait for its device before it frees a kernel, so the lock is let go first.
        let _forgotten = (kernels.bytes + bytes > MAX_BYTES).then(|| std::mem::take(&mut *kernels));
        kernels.bytes += bytes;
        K::shelf(&mut kernels).insert(kernel.clone(), function.clone());
        drop(kernels);
        Ok(function)
    }

    /// As [`function`](Self::function) for each of some kernels, which differ. They are compiled side by side.
    pub fn functions<K: Buildable>(&self, kernels: &[K]) -> Vec<Result<Arc<dyn Function>>> {
        let functions = Vec::from_iter(kernels.iter().map(|_| OnceLock::new()));
        in_order(kernels.len(), usize::MAX, &|number| _ = functions[number].set(self.function(&kernels[number])));
        functions.into_iter().map(|function| function.into_inner().expect("each has been compiled")).collect()
    }

    /// Compiles side by side those of some kernels that are missing, if there are several. An error comes again at their first use.
    pub fn compile_ahead<'a, K: Buildable + 'a>(&self, kernels: impl IntoIterator<Item = &'a K>) {
        let mut missing = Vec::new();
        for kernel in kernels {
            if !missing.contains(kernel) && !self.is_compiled(kernel) {
                missing.push(kernel.clone());
            }
        }
        if missing.len() > 1 {
            self.functions(&missing);
        }
    }

    pub fn is_compiled<K: Buildable>(&self, kernel: &K) -> bool {
        K::shelf(&mut self.kernels.lock()).contains_key(kernel)
    }

    /// Roughly the memory that a kernel takes once it has been compiled.
    pub fn compiled_bytes(&self, kernel: &impl Buildable) -> usize {
        GROWTH * kernel.bytes() + if self.specs.backend == Backend::Cpu { 0 } else { DRIVER_BYTES }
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
