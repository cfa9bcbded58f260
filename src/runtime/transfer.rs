//! Copies between the host and a device. Pageable memory goes through a ring of pinned chunks, which several threads
//! fill or empty while other chunks travel.
//! Invariant: when a copy returns, the device no longer touches the caller's memory.

use std::collections::VecDeque;
use std::iter::once;
use std::sync::{Arc, OnceLock};

use super::{Activity, Allocation, Runtime, Timeline};
use crate::backend::cpu::{advise_huge_pages, parallel};
use crate::backend::{Backend, Memory, Queue, Signal};
use crate::error::{Error, Result};

const CHUNK: usize = 2 << 20;
const MAX_CHUNKS: usize = 24;
const MAX_THREADS: usize = 16;

pub(super) struct Chunk {
    memory: Arc<dyn Memory>,
    /// Fires when the device has finished with the chunk.
    in_flight: Option<Box<dyn Signal>>,
}

/// The chunks that no thread holds, oldest first.
pub(super) type Ring = VecDeque<Chunk>;

/// An empty vector with room for `len` elements, or an error where `Vec` would abort.
pub(crate) fn fresh_host_memory<T>(len: usize) -> Result<Vec<T>> {
    let (mut elements, bytes) = (Vec::<T>::new(), len.saturating_mul(size_of::<T>()));
    elements.try_reserve_exact(len).map_err(|_| Error::out_of_memory("the host", bytes))?;
    advise_huge_pages(elements.as_mut_ptr().cast(), bytes);
    Ok(elements)
}

impl Runtime {
    fn take_chunk(&self) -> Result<Chunk> {
        let mut ring = self.staging.lock();
        let is_free = |chunk: &Chunk| chunk.in_flight.as_ref().is_none_or(|copy| copy.has_fired().unwrap_or(true));
        let chosen = ring.iter().position(is_free).or((ring.len() >= MAX_CHUNKS).then_some(0));
        let chunk = chosen.and_then(|position| ring.remove(position));
        drop(ring);
        match chunk {
            Some(mut chunk) => chunk.in_flight.take().map_or(Ok(()), |copy| copy.wait()).map(|()| chunk),
            None => Ok(Chunk { memory: self.driver.allocate_pinned(CHUNK)?, in_flight: None }),
        }
    }

    /// Calls `copy` with a free chunk and the start and length of each piece of a range, on several threads.
    fn staged(&self, bytes: usize, copy: impl Fn(&mut Chunk, usize, usize) -> Result<()> + Sync) -> Result<()> {
        let failure = OnceLock::new();
        parallel(bytes.div_ceil(CHUNK), MAX_THREADS, &|piece| {
            let copied = self.take_chunk().and_then(|mut chunk| {
                copy(&mut chunk, piece * CHUNK, CHUNK.min(bytes - piece * CHUNK))?;
                self.staging.lock().push_back(chunk);
                Ok(())
            });
            copied.unwrap_or_else(|error| drop(failure.set(error)));
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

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
                return unsafe { queue.upload(to, offset, from.as_ptr(), from.len()) }.and_then(|()| finish(queue));
            }
            self.staged(from.len(), |chunk, start, len| {
                let staging = chunk.memory.raw() as *mut u8;
                // SAFETY: the piece fits the chunk and the memory, and the chunk is not reused before its signal.
                unsafe {
                    staging.copy_from_nonoverlapping(from[start..].as_ptr(), len);
                    queue.upload(to, offset + start, staging, len)?;
                }
                chunk.in_flight = Some(queue.record()?);
                Ok(())
            })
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
                return unsafe { queue.download(from, offset, to as _, bytes) }.and_then(|()| finish(queue));
            }
            // Wait for the result on this thread alone, and not on all the pool's.
            if bytes > CHUNK {
                finish(queue)?;
            }
            self.staged(bytes, |chunk, start, len| {
                let staging = chunk.memory.raw() as *mut u8;
                // SAFETY: the piece fits the chunk, the buffer and the caller's range, and has arrived when it is read.
                unsafe {
                    queue.download(from, offset + start, staging, len)?;
                    finish(queue)?;
                    staging.copy_to_nonoverlapping((to + start) as *mut u8, len);
                }
                Ok(())
            })
        })
    }
}

fn finish(queue: &dyn Queue) -> Result<()> {
    queue.record()?.wait()
}
