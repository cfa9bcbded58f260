//! Compiles and launches a pass that several sweeps share.
//! Invariant: it writes only new memory. So if it cannot run, nothing is lost, and its sweeps run one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Arg, Function, Grid};
use crate::error::Result;
use crate::graph::StreamRef;
use crate::plan::PlannedPass;
use crate::runtime::{Activity, Allocation, Runtime};

/// The memory of each of a sweep's results. `None` for one that is gone when its pass ends.
pub(super) type Shared = SmallVec<[Option<Arc<Allocation>>; 2]>;

pub(super) struct CompiledPass {
    pub planned: PlannedPass,
    function: Arc<dyn Function>,
}

fn note_refusal<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::debug!(target: "offload_array", %error, "sweeps cannot share a pass")).ok()
}

impl CompiledPass {
    pub fn new(planned: PlannedPass, runtime: &Runtime) -> Option<Self> {
        let function = note_refusal(runtime.function(&planned.pass))?;
        note_refusal(function.profile().check_group(planned.pass.tile.items()))?;
        Some(Self { planned, function })
    }

    /// The words of a sweep's scalars.
    pub fn scalars(&mut self, sweep: usize) -> &mut [u64] {
        &mut self.planned.words[self.planned.sweeps[sweep].scalars.clone()]
    }

    /// Queues it, and gives the results of each sweep. It takes at most half of the free memory.
    pub fn launch<'a>(&self, stream: &StreamRef, input: impl Fn(usize) -> &'a Allocation) -> Option<VecDeque<Shared>> {
        let (PlannedPass { pass, words, groups, inputs, output_bytes, sweeps }, runtime) =
            (&self.planned, stream.runtime());
        if output_bytes.iter().sum::<usize>() > runtime.free_bytes() / 2 {
            return None;
        }
        let allocate = |&bytes: &usize| runtime.allocate(bytes, stream.timeline()).map(Arc::new);
        let outputs: Vec<Arc<Allocation>> = note_refusal(output_bytes.iter().map(allocate).collect())?;
        let read = inputs.iter().map(|&buffer| (input(buffer), false));
        let uses = Vec::from_iter(read.chain(outputs.iter().map(|output| (&**output, true))));
        let buffers = uses.iter().map(|(buffer, _)| Arg::Buffer(&buffer.memory));
        let args = Vec::from_iter(buffers.chain([Arg::Bytes(bytemuck::cast_slice(words))]));
        let grid = Grid { groups: [*groups, 1, 1], items: [pass.tile.items(), 1, 1], rank: 1, local_bytes: 0 };
        let steps = &|sweep: usize| (format!("sweep_{}", sweep + 1), String::new());
        let name = &self.function.profile().name;
        let activity = Activity::Merged { name, grid: Some(&grid), count: sweeps.len(), steps };
        note_refusal(stream.timeline().enqueue(uses.iter().copied(), |queue| {
            // SAFETY: the buffers have the lengths that the pass was planned for, and it tests each point against those.
            runtime.observe(stream.timeline(), activity, || unsafe { queue.launch(&self.function, &grid, &args) })
        }))?;
        let memory = |output: &Option<usize>| output.map(|output| outputs[output].clone());
        Some(sweeps.iter().map(|sweep| sweep.outputs.iter().map(memory).collect()).collect())
    }
}
