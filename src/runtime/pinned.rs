//! Users' pinned memory, remembered by address so that a copy from any slice of it skips the staging ring.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Runtime;
use crate::backend::Memory;
use crate::error::Result;

/// The start and end of each pinned block.
pub(super) type Ranges = BTreeMap<usize, usize>;

pub(crate) struct Pinned {
    runtime: &'static Runtime,
    memory: Arc<dyn Memory>,
}

impl Pinned {
    pub fn address(&self) -> *mut u8 {
        self.memory.raw() as _
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.runtime.pinned.lock().remove(&self.memory.raw());
    }
}

impl Runtime {
    /// Zeroed, page-locked host memory.
    pub fn pin(&'static self, bytes: usize) -> Result<Pinned> {
        let pinned = Pinned { runtime: self, memory: self.driver.allocate_pinned(bytes.max(1))? };
        // SAFETY: the block has at least this many bytes, and nothing else knows it yet.
        unsafe { pinned.address().write_bytes(0, bytes) };
        self.pinned.lock().insert(pinned.memory.raw(), pinned.memory.raw() + bytes);
        Ok(pinned)
    }

    pub(super) fn is_pinned(&self, start: usize, bytes: usize) -> bool {
        self.pinned.lock().range(..=start).next_back().is_some_and(|(_, &end)| start + bytes <= end)
    }
}
