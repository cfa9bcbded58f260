//! Launches a finished draft, and marks its outputs as stored.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::graph::State;
use super::schedule::Scheduler;
use crate::backend::{Arg, Grid};
use crate::error::Result;
use crate::ir::header;
use crate::runtime::Allocation;

impl Scheduler {
    pub fn launch(&mut self) -> Result<()> {
        let Self { graph, draft, lowered, started, .. } = self;
        let lane = &graph.recipe(draft.roots[0]).lane;
        let (runtime, timeline) = (&lane.engine().runtime, lane.timeline());
        let geometry = lowered.lower(draft, &runtime.specs);

        let mut buffers: SmallVec<[(Arc<Allocation>, bool); 8]> = SmallVec::new();
        for buffer in &draft.buffers {
            let allocation = match &graph[buffer.node].state {
                State::Stored(allocation) => allocation.clone(),
                _ => Arc::new(runtime.allocate(graph[buffer.node].len() * buffer.dtype.size(), timeline)?),
            };
            buffers.push((allocation, buffer.written));
        }
        if geometry.scratch_bytes > 0 {
            buffers.push((Arc::new(runtime.allocate(geometry.scratch_bytes, timeline)?), true));
        }

        let function = runtime.function(&lowered.kernel)?;
        if started.iter().all(|known| known.id != timeline.id) {
            started.push(timeline);
        }
        timeline.enqueue(buffers.iter().map(|(allocation, written)| (&**allocation, *written)), |queue| {
            for (finishing, groups) in (0..).zip(std::iter::once(geometry.groups).chain(geometry.finishing_groups)) {
                lowered.words[header::FINISHING] = finishing;
                let mut args: SmallVec<[Arg<'_>; 9]> = SmallVec::new();
                buffers.iter().for_each(|(allocation, _)| args.push(Arg::Buffer(&allocation.memory)));
                args.push(Arg::Bytes(bytemuck::cast_slice(&lowered.words)));
                let grid = Grid { groups: [groups, 1, 1], items: [lowered.kernel.tuning.items, 1, 1], rank: 1 };
                // SAFETY: the arguments are those that the kernel was lowered with, and every view lies in its node.
                unsafe { queue.launch(&function, &grid, &args)? };
                runtime.counters.launches.fetch_add(1, Relaxed);
            }
            Ok(())
        })?;

        for visit in draft.visits.iter().filter(|visit| visit.earlier.is_none() && visit.stays) {
            // One that could never be stored does not grow more worth it.
            let node = &mut graph[visit.node];
            let fits = node.len() * node.dtype.size() <= runtime.specs.memory_bytes / 2;
            node.notes.computed = node.notes.computed.saturating_add(fits.into());
        }
        for (store, &node) in draft.stores.iter().zip(&draft.outputs) {
            let buffer = draft.accesses[store.access].buffer.expect("a store has a buffer");
            graph.set_state(node, State::Stored(buffers[buffer].0.clone()));
        }
        Ok(())
    }
}
