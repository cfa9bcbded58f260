//! Numbers the kinds of step that a device has met.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::backend::{Backend, Function};
use crate::error::Result;
use crate::ir::Kernel;
use crate::ir::merged::Field;
use crate::plan::{GreedyKernel, Merging, Precedent};
use crate::runtime::Runtime;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KindId(u32);

impl KindId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Kind {
    pub kernel: Arc<Kernel>,
    pub name: String,
    pub fields: Vec<Field>,
    pub cells: usize,
    /// Of a reduction: the buffers that its first part writes, and those that its finishing part uses and writes. Each has a bit.
    pub first_written: u64,
    pub finishing: [u64; 2],
    /// Whether that part can run many times at once, since it loads nothing that it writes.
    pub is_repeatable: bool,
    /// What runs it on the CPU device.
    pub on_host: Option<Arc<dyn Function>>,
    /// The kind that came after it last time. In a loop it comes again, and need not be searched for.
    follower: KindId,
    precedent: Precedent,
}

#[derive(Default)]
pub(crate) struct Kinds {
    kinds: Vec<Kind>,
    ids: FxHashMap<Arc<Kernel>, KindId>,
    latest: KindId,
    /// Roughly the host memory that they hold.
    pub bytes: usize,
}

impl Index<KindId> for Kinds {
    type Output = Kind;

    fn index(&self, id: KindId) -> &Kind {
        &self.kinds[id.index()]
    }
}

impl Kinds {
    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn find(&mut self, kernel: &Kernel, runtime: &Runtime) -> Result<KindId> {
        let expected = self.kinds.get(self.latest.index()).map(|latest| latest.follower);
        let id = match expected.filter(|&id| *self[id].kernel == *kernel).or_else(|| self.ids.get(kernel).copied()) {
            Some(id) => id,
            None => self.add(kernel, runtime)?,
        };
        self.kinds[std::mem::replace(&mut self.latest, id).index()].follower = id;
        Ok(id)
    }

    /// The same for a kernel of the greedy planner's, which it lowers; `None` if that cannot be a step.
    pub fn find_greedy(
        &mut self,
        kernel: &mut GreedyKernel,
        runtime: &Runtime,
        merging: &Merging,
    ) -> Result<Option<KindId>> {
        let expected = self.kinds.get(self.latest.index()).map(|latest| latest.follower);
        if let Some(id) = expected.filter(|&id| kernel.follow(&self[id].kernel, &self[id].precedent)) {
            self.latest = id;
        } else if kernel.lower(&runtime.specs, merging) {
            let id = self.find(&kernel.lowered.kernel, runtime)?;
            kernel.set_precedent(&mut self.kinds[id.index()].precedent);
        } else {
            return Ok(None);
        }
        Ok(Some(self.latest))
    }

    #[cold]
    fn add(&mut self, kernel: &Kernel, runtime: &Runtime) -> Result<KindId> {
        kernel.insts.iter().try_for_each(|inst| runtime.check_type(inst.dtype))?;
        let on_host = (runtime.specs.backend == Backend::Cpu).then(|| runtime.function(kernel)).transpose()?;
        let (id, kernel) = (KindId(self.kinds.len() as u32), Arc::new(kernel.clone()));
        self.bytes += size_of::<Kind>() + 4 * kernel.bytes();
        self.ids.insert(kernel.clone(), id);
        let finishing @ [_, written] = kernel.buffers_at(false);
        let is_reread = (0..kernel.buffers.len()).any(|buffer| written >> buffer & 1 != 0 && kernel.reads(buffer));
        self.kinds.push(Kind {
            first_written: kernel.buffers_at(true)[1],
            finishing,
            is_repeatable: !is_reread && kernel.checks == 0,
            name: kernel.name(),
            fields: kernel.fields(),
            cells: kernel.cells(),
            kernel,
            on_host,
            follower: id,
            precedent: Precedent::default(),
        });
        Ok(id)
    }
}
