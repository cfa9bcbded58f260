//! Copies between the host and a device: directly where the device can reach the host's memory, and else staged.
//! Invariant: when a copy returns, the device no longer touches the caller's memory.

use std::iter::once;
use std::sync::Arc;

use super::{Activity, Allocation, Runtime, Timeline};
use crate::backend::{Backend, Memory};
use crate::error::{Error, Result};
use crate::host::memory::advise_huge_pages;

/// An empty vector with room for `len` elements, or an error where `Vec` would abort.
pub(crate) fn fresh_host_memory<T>(len: usize) -> Result<Vec<T>> {
    let (mut elements, bytes) = (Vec::<T>::new(), len.saturating_mul(size_of::<T>()));
    elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory("the host", bytes))?;
    advise_huge_pages(elements.as_mut_ptr().cast(), bytes);
    Ok(elements)
}

impl Runtime {
    fn reaches_directly(&self, host: usize, bytes: usize) -> bool {
        self.specs.backend == Backend::Cpu || self.is_pinned(host, bytes)
    }

    /// Copies `from` into a buffer, from byte `offset` on.
    pub fn upload(&self, timeline: &'static Timeline, to: &Allocation, offset: usize, from: &[u8]) -> Result<()> {
        assert!(offset + from.len() <= to.bytes);
        // SAFETY: the range fits the buffer.
        timeline.enqueue(once((to, true)), |_| unsafe { self.send(timeline, &to.memory, offset, from) })
    }

    /// As [`upload`](Self::upload), without regard to other timelines.
    ///
    /// # Safety
    /// The range must fit the memory.
    pub unsafe fn send(&self, timeline: &Timeline, to: &Arc<dyn Memory>, offset: usize, from: &[u8]) -> Result<()> {
        let queue = &*timeline.queue;
        self.observe(timeline, Activity::Upload(from.len()), || {
            if self.reaches_directly(from.as_ptr() as usize, from.len()) {
                // SAFETY: the range fits the memory, and `from` stays borrowed until the copy has ended.
                return unsafe { queue.upload(to, offset, from.as_ptr(), from.len()) }.and_then(|()| queue.finish());
            }
            // SAFETY: the caller vouches for the range.
            unsafe { self.stage_up(queue, to, offset, from) }
        })
    }

    /// Waits for a buffer's last write, and copies `bytes` of it from `offset` on.
    ///
    /// # Safety
    /// `to` must be valid for writing `bytes`, and nothing else may touch that range during the call.
    pub unsafe fn download(
        &self,
        timeline: &'static Timeline,
        from: &Allocation,
        offset: usize,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        assert!(offset + bytes <= from.bytes);
        // SAFETY: the range fits the buffer, and the caller vouches for the other.
        timeline.enqueue(once((from, false)), |_| unsafe { self.receive(timeline, &from.memory, offset, to, bytes) })
    }

    /// As [`download`](Self::download), without regard to other timelines.
    ///
    /// # Safety
    /// As for `download`, and the range must fit the memory.
    pub unsafe fn receive(
        &self,
        timeline: &Timeline,
        from: &Arc<dyn Memory>,
        offset: usize,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        let (queue, to) = (&*timeline.queue, to as usize);
        self.observe(timeline, Activity::Download(bytes), || {
            if self.reaches_directly(to, bytes) {
                // SAFETY: the range fits the buffer, and the copy ends before this call does.
                return unsafe { queue.download(from, offset, to as _, bytes) }.and_then(|()| queue.finish());
            }
            // SAFETY: the caller vouches for both ranges.
            unsafe { self.stage_down(queue, (from, offset), to, bytes) }
        })
    }
}
