//! Computes into device memory that another library lends for a moment.

use std::panic::Location;
use std::sync::Arc;

use super::access::no_values;
use super::array::Handle;
use super::stream::StreamState;
use crate::backend::Memory;
use crate::error::Result;
use crate::graph::long_axes;
use crate::layout::c_order;
use crate::plan::Cause;

impl StreamState {
    /// Starts computing `source`, which is not empty, straight into `memory`, dense and in C order.
    ///
    /// # Safety
    /// The memory must be this device's, be aligned to 16 bytes, hold that many elements, and be free for this stream's
    /// queue to write. It needs no padding.
    pub(crate) unsafe fn store_into(&self, memory: Arc<dyn Memory>, source: &Handle) -> Result<()> {
        if source.is_traced() {
            return Err(no_values());
        }
        let (shape, engine) = (source.shape(), self.engine());
        let allocation = Arc::new(engine.runtime.borrowed(memory, source.len() * source.dtype().size()));
        engine.with(|scheduler| {
            let graph = &mut scheduler.graph;
            let (node, layout) = (graph[source.id()].node, &graph[source.id()].layout);
            let layout = layout.permuted(&long_axes(shape, &c_order(shape.len())));
            let holder = graph.add_copy((self, Location::caller()), node, &layout);
            let copy = graph[holder].node;
            graph.destination = Some((copy, allocation));
            scheduler.evaluate(Cause::Read, |graph, targets| targets.push(graph.stamp(copy)));
            let graph = &mut scheduler.graph;
            let outcome = graph[copy].failure().cloned().map_or(Ok(()), Err);
            graph.destination = None;
            graph.remove_view(holder);
            outcome
        })
    }
}
