//! The CPU back end: evaluates the IR a block at a time, on a private pool of threads.

mod block;
mod both_ways;
mod chain;
mod dot;
mod evaluate;
mod fold;
mod locate;
mod lockstep;
mod loops;
mod maths;
mod memory;
mod program;
mod queue;
mod scratch;
mod sequence;
mod simd;
mod steps;
mod sweeps;

use std::sync::Arc;

pub(crate) use lockstep::Lockstep;
pub(crate) use loops::{apply, with_bits, with_real};
#[cfg(feature = "mpi")]
pub(crate) use loops::{maximum, minimum};
pub(crate) use program::BlockProgram;
pub(crate) use queue::CpuQueue;
pub(crate) use sequence::Sequence;
pub(crate) use simd::{vectorised, with_short};

use super::{Author, Backend, Driver, Function, Memory, Module, Profile, Queue, Specs};
use crate::error::Result;
use crate::host::memory::physical_bytes;
use crate::host::threads;

/// A kernel of the library's own. Its parameters are buffers, and then words.
pub(crate) trait Task: Send + Sync + 'static {
    /// Roughly how many additions a launch is worth.
    fn work(&self, words: &[u64]) -> usize;

    /// # Safety
    /// The buffers' addresses and the words must be what the kernel takes. Nothing else may use those that it writes.
    unsafe fn run(&self, buffers: &[usize], words: &[u64]);

    fn as_fused(&self) -> Option<&BlockProgram> {
        None
    }
}

pub(crate) struct CpuFunction {
    profile: Profile,
    task: Box<dyn Task>,
}

impl CpuFunction {
    pub fn new(name: String, task: impl Task) -> Self {
        Self { profile: Profile::unlimited(name), task: Box::new(task) }
    }
}

impl Function for CpuFunction {
    fn profile(&self) -> &Profile {
        &self.profile
    }
}

pub(super) struct Cpu(Specs);

impl Cpu {
    pub fn new() -> Self {
        let threads = threads::count();
        Self(Specs {
            backend: Backend::Cpu,
            index: 0,
            name: format!("{threads} thread{}", if threads == 1 { "" } else { "s" }),
            vendor: String::new(),
            version: std::env::consts::ARCH.into(),
            driver_version: format!("offload-array {}", env!("CARGO_PKG_VERSION")),
            extensions: Vec::new(),
            is_gpu: false,
            has_f64: true,
            has_wide_atomics: true,
            can_compile: true,
            memory_bytes: physical_bytes(),
            buffer_bytes: usize::MAX,
            compute_units: threads,
            max_items: usize::MAX,
            max_groups: [usize::MAX; 3],
            max_extents: [usize::MAX; 3],
            local_bytes: usize::MAX,
            parameter_bytes: usize::MAX,
            stack_bytes: None,
            ptx: None,
            merges: crate::settings::merges(),
        })
    }
}

impl Driver for Cpu {
    fn specs(&self) -> &Specs {
        &self.0
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        memory::allocate(bytes).ok_or_else(|| crate::Error::out_of_memory(&self.0, bytes))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.allocate(bytes)
    }

    fn new_queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CpuQueue::default()))
    }

    fn compile(&self, _: &str, _: Author<'_>) -> Result<Box<dyn Module>> {
        Err(self.0.build_error("it runs kernels written in Rust, and compiles no text"))
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        Err(self.0.build_error("it runs kernels written in Rust, and loads no binary"))
    }
}
