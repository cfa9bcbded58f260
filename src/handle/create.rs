//! The arrays that are stored, or have failed, from the start.

use std::sync::Arc;

use super::array::Handle;
use super::stream::StreamState;
use crate::backend::Memory;
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};

use crate::graph::State;
use crate::layout::{Layout, Shape, checked_len};

impl StreamState {
    /// Copies the elements of a layout without gaps to the device.
    pub(crate) fn upload(&self, bytes: &[u8], layout: Layout, dtype: DType) -> Result<Handle> {
        let runtime = &self.engine().runtime;
        runtime.check_type(dtype)?;
        if bytes.is_empty() {
            return Ok(self.adopt(Layout::dense(&layout.shape), dtype, State::Empty));
        }
        runtime.check_can_wait()?;
        let allocation = self.allocate(bytes.len())?;
        runtime.upload(self.timeline(), &allocation, 0, bytes)?;
        Ok(self.adopt(layout, dtype, State::Stored(Arc::new(allocation))))
    }

    /// Another owner's memory on this device, dense and not empty, as an array. No result takes it over: it is
    /// written only by a kernel that gets the array as `&mut`.
    ///
    /// # Safety
    /// The memory must be aligned for its elements, outlive the array and all work on it, and be left alone by its
    /// owner until then. Off the CPU, a fused kernel loads whole vectors of 16 bytes. There the array must not become an
    /// operand of one, unless the memory is aligned and padded to such vectors.
    pub(crate) unsafe fn borrow(&self, memory: Arc<dyn Memory>, shape: &[usize], dtype: DType) -> Handle {
        let layout = Layout::dense(shape);
        let allocation = self.engine().runtime.borrowed(memory, layout.len() * dtype.size());
        self.adopt(layout, dtype, State::Stored(Arc::new(allocation)))
    }

    #[track_caller]
    pub(crate) fn uninitialised(&self, shape: &[usize], order: &[usize], dtype: DType) -> Result<Handle> {
        let len = checked_len("make", shape, dtype)?;
        // Not every byte is a `bool`.
        if len == 0 || dtype == DType::Bool {
            return self.constant(shape, order, Scalar::integer(dtype, 0));
        }
        self.engine().runtime.check_type(dtype)?;
        let allocation = Arc::new(self.allocate(len * dtype.size())?);
        Ok(self.adopt(Layout::dense_in(shape, order), dtype, State::Stored(allocation)))
    }

    /// An array whose reads return `error`.
    pub(crate) fn failed(&self, shape: &[usize], dtype: DType, error: Error) -> Result<Handle> {
        checked_len("make", shape, dtype)?;
        Ok(self.adopt(Layout::dense(shape), dtype, State::Failed(Box::new(error))))
    }

    pub(super) fn adopt(&self, layout: Layout, dtype: DType, state: State) -> Handle {
        self.engine().with_state(|own| {
            let node = own.scheduler.graph.add_node(&Shape::filled(layout.len(), 1), dtype);
            own.scheduler.graph.set_state(node, state);
            Handle::new(own, self, node, layout)
        })
    }
}
