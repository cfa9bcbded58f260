//! The `__constant__` and `__device__` variables of a CUDA library.

use std::sync::Arc;

use super::Library;
use super::library::Contents;
use crate::array::{Element, Number, as_bytes};
use crate::backend::{Memory, no_globals};
use crate::error::{Error, Result};
use crate::runtime::fresh_host_memory;
use crate::stream::Stream;

impl Stream {
    /// Sets a `__constant__` or `__device__` variable of a CUDA library to values of exactly its size.
    ///
    /// Kernels that this stream runs later see them. Another stream must [`wait_for`](Self::wait_for) an event.
    pub fn write_global<T: Element>(&self, library: &Library, name: &str, values: &[T]) -> Result<()> {
        let ((memory, bytes), given) = (self.global(library, name)?, as_bytes(values));
        if given.len() != bytes {
            let reason =
                format!("`{name}` has {bytes} bytes, and {} values of {} have {}", values.len(), T::DTYPE, given.len());
            return Err(Error::argument("write a global", reason));
        }
        let (runtime, timeline) = (&self.state.engine().runtime, self.state.timeline());
        // SAFETY: the values have the variable's size.
        timeline.enqueue(std::iter::empty(), |_| unsafe { runtime.send(timeline, &memory, 0, given) })
    }

    /// Reads such a variable, once the kernels that this stream has been given have ended.
    pub fn read_global<T: Number>(&self, library: &Library, name: &str) -> Result<Vec<T>> {
        let (memory, bytes) = self.global(library, name)?;
        if !bytes.is_multiple_of(size_of::<T>()) {
            let reason = format!("`{name}` has {bytes} bytes, and a value of {} has {}", T::DTYPE, size_of::<T>());
            return Err(Error::argument("read a global", reason));
        }
        let mut values = fresh_host_memory::<T>(bytes / size_of::<T>())?;
        // SAFETY: the vector has room for the variable, and any bytes are a number.
        unsafe {
            self.state.engine().runtime.receive(
                self.state.timeline(),
                &memory,
                0,
                values.as_mut_ptr().cast(),
                bytes,
            )?;
            values.set_len(bytes / size_of::<T>());
        }
        Ok(values)
    }

    fn global(&self, library: &Library, name: &str) -> Result<(Arc<dyn Memory>, usize)> {
        self.state.engine().check_same("reach a global", library.device.engine)?;
        match &library.contents {
            Contents::Compiled(module) => module.global(name),
            Contents::Host { .. } => Err(no_globals(name)),
        }
    }
}
