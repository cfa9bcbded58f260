//! Routines: the work that no fused kernel can stand for, and how they launch. Most have device text, and a twin for the host.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Activity, Allocation, Counted, Runtime, Template, Timeline};
use crate::backend::cpu::{CpuFunction, Task};
use crate::backend::{Arg, Backend, Foreign, Function, Grid, Memory, Queue, Specs};
use crate::codegen::memory_type;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;

/// A group has so many work-items if the device allows, and never fewer than `MIN_ITEMS`.
const ITEMS: usize = 256;
pub(crate) const MIN_ITEMS: usize = 32;
/// What a kernel may declare on CUDA, and the least that it needs for each work-item.
const MAX_LOCAL_BYTES: usize = 48 << 10;
const MIN_ITEM_BYTES: usize = 128;
pub(crate) const MIN_LOCAL_BYTES: usize = MIN_ITEMS * MIN_ITEM_BYTES;

const ARITHMETIC: &str = include_str!("../../device-kernels/arithmetic.h");

/// The local memory that a routine's kernel may declare.
pub(crate) fn declarable_bytes(specs: &Specs) -> usize {
    specs.local_bytes.clamp(MIN_LOCAL_BYTES, MAX_LOCAL_BYTES)
}

/// A buffer of a launch, and whether it is written.
pub(crate) type Use<'a> = (&'a Allocation, bool);

/// A stored array's memory, which no other work overwrites while this lives, and where its elements lie in that.
pub(crate) struct Held {
    pub allocation: Arc<Allocation>,
    pub layout: Layout,
}

/// Which operands a routine overwrites. Each is dense and in C order from offset 0, and no other array sees its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overwrites {
    /// So many of the first ones.
    pub operands: u16,
    /// Whether the result lies in the very first.
    pub is_in_place: bool,
}

/// An operation with kernels of its own. As a node it is deferred like any other, and planning knows no more of it than this.
pub(crate) trait Routine: Send + Sync {
    fn name(&self) -> &str;

    fn overwrites(&self) -> Overwrites {
        Overwrites::default()
    }

    /// Whether it is a user's kernel, which may fail on any values, and do more than compute.
    fn is_users(&self) -> bool {
        false
    }

    /// Queues its kernels, and gives the memory of its dense result. No operand is empty. After an error it may be called again,
    /// unless it has queued anything that overwrites an operand.
    fn run(&self, context: &LaunchContext<'_>, operands: &[Held]) -> Result<Arc<Allocation>>;
}

/// Is told of a launch in place of the device: its name, its buffers and any text.
pub(crate) type Rehearsal<'a> = &'a dyn Fn(&str, &[Use<'_>], Option<String>);

/// Where a routine runs: a device, one of its queues, and how to get memory.
pub(crate) struct LaunchContext<'a> {
    pub runtime: &'static Runtime,
    pub timeline: &'static Timeline,
    allocate: &'a dyn Fn(usize) -> Result<Allocation>,
    /// The largest group to ask for.
    pub max_items: usize,
    /// With one, nothing is compiled or queued.
    pub rehearsal: Option<Rehearsal<'a>>,
    /// Whether the driver has been given any launch, though it may have refused that.
    pub has_queued: Cell<bool>,
}

/// A closure on the buffers' addresses, and how many additions it is worth.
struct Twin<F>(F, usize);

impl<F: Fn(&[usize]) + Send + Sync + 'static> Task for Twin<F> {
    fn work(&self, _: &[u64]) -> usize {
        self.1
    }

    unsafe fn run(&self, buffers: &[usize], _: &[u64]) {
        self.0(buffers);
    }
}

impl Template {
    /// Defines what `arithmetic.h` needs. Integers wrap, so their sign does not matter.
    pub fn of_element(self, dtype: DType) -> Self {
        let element = if dtype.is_integer() { format!("u{}", dtype.bits()) } else { memory_type(dtype) };
        let template = self.define("T", element).define("REAL", dtype.real()).using(dtype);
        template.flag("IS_COMPLEX", dtype.is_complex()).flag("IS_FLOAT", dtype.is_float()).include(ARITHMETIC)
    }
}

impl<'a> LaunchContext<'a> {
    pub fn new(
        runtime: &'static Runtime,
        timeline: &'static Timeline,
        allocate: &'a dyn Fn(usize) -> Result<Allocation>,
    ) -> Self {
        let max_items = 1 << runtime.specs.max_items.min(ITEMS).ilog2();
        Self { runtime, timeline, allocate, max_items, rehearsal: None, has_queued: Cell::new(false) }
    }

    pub fn is_host(&self) -> bool {
        self.runtime.specs.backend == Backend::Cpu
    }

    pub fn items(&self) -> usize {
        1 << self.max_items.min(self.local_bytes() / MIN_ITEM_BYTES).max(MIN_ITEMS).ilog2()
    }

    pub fn local_bytes(&self) -> usize {
        declarable_bytes(&self.runtime.specs)
    }

    /// Whether kernels may use the instructions that came with this architecture of NVIDIA's.
    pub fn has_ptx(&self, architecture: u32) -> bool {
        self.runtime.specs.ptx.is_some_and(|own| own >= architecture)
    }

    pub fn buffer(&self, len: usize, dtype: DType) -> Result<Allocation> {
        (self.allocate)(len.saturating_mul(dtype.size()).min(isize::MAX as usize))
    }

    /// Runs work that overwrites no operand. If that is all that has been queued, the routine may still be tried again.
    pub fn without_harm<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (had_queued, outcome) = (self.has_queued.get(), work());
        self.has_queued.set(had_queued);
        outcome
    }

    /// As [`Runtime::table`].
    pub fn table<K: PartialEq + Send + 'static>(
        &self,
        key: (K, usize),
        make: impl FnOnce() -> Vec<u8>,
    ) -> Result<Counted<Arc<dyn Memory>>> {
        match self.rehearsal {
            Some(_) => self.runtime.plan((), 0, || Ok(Arc::new(Foreign(0)) as _)),
            None => self.runtime.table(self.timeline, key, make),
        }
    }

    /// Queues work on some buffers, as one launch.
    pub fn queue(
        &self,
        name: &str,
        grid: Option<&Grid>,
        uses: &[Use<'_>],
        work: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        let mut work = Some(work);
        self.queue_once(name, grid, uses, &mut |queue| work.take().expect("it is called once")(queue))
    }

    /// It is compiled once, for all callers.
    fn queue_once(
        &self,
        name: &str,
        grid: Option<&Grid>,
        uses: &[Use<'_>],
        work: &mut dyn FnMut(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        if let Some(rehearse) = self.rehearsal {
            rehearse(name, uses, None);
            return Ok(());
        }
        self.has_queued.set(true);
        let describe =
            |(buffer, written): &Use<'_>| format!("&{}{} bytes", if *written { "mut " } else { "" }, buffer.bytes);
        let arguments = || uses.iter().map(describe).collect::<Vec<_>>().join(", ");
        let activity = Activity::Launch { name, grid, arguments: &arguments };
        self.timeline
            .enqueue(uses.iter().copied(), |queue| self.runtime.observe(self.timeline, activity, || work(queue)))
    }

    /// Launches device text. Its parameters are the buffers, the table if there is one, and `Args` with these fields.
    ///
    /// # Safety
    /// With these arguments the kernel must stay inside its buffers.
    pub unsafe fn launch(
        &self,
        mut template: Template,
        groups: usize,
        (uses, table): (&[Use<'_>], Option<&Arc<dyn Memory>>),
        fields: &[(&'static str, usize)],
    ) -> Result<()> {
        template.fields = fields.iter().map(|field| field.0).collect();
        if let Some(rehearse) = self.rehearsal {
            rehearse(&template.name, uses, self.runtime.source(&template));
            return Ok(());
        }
        let grid = Grid { groups: [groups, 1, 1], items: [template.items, 1, 1], rank: 1, local_bytes: 0 };
        let words: SmallVec<[u64; 12]> = fields.iter().map(|field| field.1 as u64).collect();
        let function = self.runtime.function(&template)?;
        function.profile().check_group(template.items)?;
        let memories = uses.iter().map(|(buffer, _)| &buffer.memory).chain(table);
        let args: SmallVec<[_; 6]> =
            memories.map(Arg::Buffer).chain([Arg::Bytes(bytemuck::cast_slice(&words))]).collect();
        // SAFETY: the caller vouches for the kernel.
        self.queue(&template.name, Some(&grid), uses, |queue| unsafe { queue.launch(&function, &grid, &args) })
    }

    /// Calls `twin` with the buffers' addresses, in its turn on the CPU device. It is worth `work` additions.
    pub fn on_host(
        &self,
        name: &str,
        work: usize,
        uses: &[Use<'_>],
        twin: impl Fn(&[usize]) + Send + Sync + 'static,
    ) -> Result<()> {
        let function: Arc<dyn Function> = Arc::new(CpuFunction::new(name.into(), Twin(twin, work)));
        let words = Arg::Bytes(bytemuck::cast_slice::<u64, u8>(&[]));
        let args: SmallVec<[_; 6]> =
            uses.iter().map(|(buffer, _)| Arg::Buffer(&buffer.memory)).chain([words]).collect();
        let grid = Grid { groups: [0; 3], items: [0; 3], rank: 1, local_bytes: 0 };
        // SAFETY: a twin answers for its own accesses.
        self.queue(name, None, uses, |queue| unsafe { queue.launch(&function, &grid, &args) })
    }
}
