//! Reuses device memory. A block keeps the marks of its past uses, so its next owner is ordered after them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::timeline::Uses;
use super::{Activity, Runtime, Timeline};
use crate::backend::{Foreign, Memory};
use crate::error::{Error, Result};

/// Blocks are multiples of this, which also pads them for 16-byte accesses.
const GRANULE: usize = 256;
/// Idle blocks may always take this much; beyond it, no more than twice what arrays have held at once.
const IDLE_ALLOWANCE: usize = 256 << 20;
const MAX_IDLE_BLOCKS: usize = 1 << 14;

struct Block {
    memory: Arc<dyn Memory>,
    size: usize,
    uses: Uses,
}

#[derive(Default)]
pub(super) struct Pool {
    /// By size, then by the order in which they were returned.
    idle: BTreeMap<(usize, u64), Block>,
    returns: u64,
    idle_bytes: usize,
    /// The size of all blocks, idle or not, and of all charges.
    reserved: usize,
    limit: Option<usize>,
    pub in_use: usize,
    pub peak: usize,
    /// As `peak`, but never reset.
    high_water: usize,
}

impl Pool {
    fn take(&mut self, size: usize, timeline: &Timeline) -> Option<Block> {
        // The limit has been lowered since these blocks were made.
        if self.limit.is_some_and(|limit| self.reserved > limit) {
            return None;
        }
        let largest = if self.limit.is_some() { size } else { size.saturating_add(size / 4) };
        let fitting = || self.idle.range((size, 0)..=(largest, u64::MAX)).take(8);
        // A block that another stream still uses would tie this one to it. Two such are enough to take turns.
        let free = fitting().find(|(_, block)| !block.uses.hold_up(timeline));
        let key = *free.or_else(|| fitting().nth(1).and(fitting().next()))?.0;
        self.idle_bytes -= key.0;
        self.idle.remove(&key)
    }

    /// Takes idle blocks out, oldest first, until at most `bytes` in `blocks` remain.
    fn shrink(&mut self, bytes: usize, blocks: usize) -> Vec<Block> {
        let mut keys: Vec<_> = self.idle.keys().copied().collect();
        keys.sort_unstable_by_key(|key| key.1);
        let mut removed = Vec::new();
        for key in keys {
            if self.idle_bytes <= bytes && self.idle.len() <= blocks {
                break;
            }
            self.idle_bytes -= key.0;
            self.reserved -= key.0;
            removed.extend(self.idle.remove(&key));
        }
        removed
    }
}

/// A buffer in use. Dropping it returns its block to the pool.
pub(crate) struct Allocation {
    runtime: &'static Runtime,
    pub memory: Arc<dyn Memory>,
    /// The size that was asked for.
    pub bytes: usize,
    size: usize,
    /// Whether the memory is another owner's. It then lacks a block's padding, and is written only at that owner's word.
    pub is_borrowed: bool,
    /// Its place among the buffers of the steps that wait for a merged launch, counted from 1; 0 if it is none of those.
    /// It changes only under its device's lock.
    pub place: AtomicU32,
    uses: Mutex<Uses>,
}

/// Memory that a library holds for us. It counts against the limit until this is dropped.
pub(super) struct Charge {
    runtime: &'static Runtime,
    pub bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.runtime.pool.lock().reserved -= self.bytes;
    }
}

impl Allocation {
    /// Whether a kernel may reuse the memory for a result, once its array's elements are no longer needed.
    pub fn can_be_overwritten(self: &Arc<Self>) -> bool {
        // Steps that wait for a merged launch hold it too, but they run before any later kernel.
        Arc::strong_count(self) == 1 + usize::from(self.place.load(Relaxed) != 0) && !self.is_borrowed
    }

    /// Whether the pool might have given its block for so many bytes.
    pub fn suits(&self, bytes: usize) -> bool {
        let size = bytes.next_multiple_of(GRANULE);
        (size..=size + size / 4).contains(&self.size)
    }

    /// Makes it a buffer of another size that it [suits](Self::suits).
    pub fn resize(&mut self, bytes: usize) {
        debug_assert!(self.suits(bytes));
        self.runtime.count_use(&mut self.runtime.pool.lock(), std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    pub(super) fn uses(&self) -> MutexGuard<'_, Uses> {
        self.uses.lock()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.size == 0 {
            return;
        }
        let block = Block { memory: self.memory.clone(), size: self.size, uses: std::mem::take(self.uses.get_mut()) };
        let mut pool = self.runtime.pool.lock();
        pool.in_use -= self.bytes;
        self.runtime.publish_free_bytes(&pool);
        pool.idle_bytes += block.size;
        pool.returns += 1;
        let key = (block.size, pool.returns);
        pool.idle.insert(key, block);
    }
}

impl Runtime {
    /// A buffer of unspecified bytes, to be used on `timeline` first.
    pub fn allocate(&'static self, bytes: usize, timeline: &Timeline) -> Result<Allocation> {
        let size = bytes.max(1).next_multiple_of(GRANULE);
        let mut pool = self.pool.lock();
        let (block, start) = match pool.take(size, timeline) {
            Some(block) => (block, None),
            None => {
                let start = Instant::now();
                (MutexGuard::unlocked(&mut pool, || self.new_block(size))?, Some(start))
            }
        };
        self.count_use(&mut pool, 0, bytes);
        drop(pool);
        self.note(Activity::Allocate { bytes, is_pooled: start.is_none() }, start);
        let Block { memory, size, uses } = block;
        Ok(Allocation {
            runtime: self,
            memory,
            bytes,
            size,
            is_borrowed: false,
            place: 0.into(),
            uses: Mutex::new(uses),
        })
    }

    /// Stands for a buffer in work that is planned and never run.
    pub fn placeholder(&'static self, bytes: usize) -> Allocation {
        let memory = Arc::new(Foreign(0));
        Allocation {
            runtime: self,
            memory,
            bytes,
            size: 0,
            is_borrowed: false,
            place: 0.into(),
            uses: Mutex::default(),
        }
    }

    /// Stands for memory that is not the pool's.
    pub fn borrowed(&'static self, memory: Arc<dyn Memory>, bytes: usize) -> Allocation {
        Allocation { runtime: self, memory, bytes, size: 0, is_borrowed: true, place: 0.into(), uses: Mutex::default() }
    }

    fn new_block(&self, size: usize) -> Result<Block> {
        let allocate = || self.driver.allocate(size).inspect_err(|_| self.pool.lock().reserved -= size);
        let memory = self.with_room(size, allocate)?;
        Ok(Block { memory, size, uses: Uses::default() })
    }

    /// Whether the system would grant so many bytes now. It is asked before a library whose allocations cannot fail.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let probe = || self.driver.allocate(bytes).map(drop);
        self.with_room(0, probe)
    }

    pub(super) fn charge(&'static self, bytes: usize) -> Result<Charge> {
        self.with_room(bytes, || Ok(Charge { runtime: self, bytes }))
    }

    /// Reserves bytes, and calls `take`. If memory is short, it does so again without plans and idle blocks.
    fn with_room<T>(&self, size: usize, take: impl Fn() -> Result<T>) -> Result<T> {
        match self.reserve(size, false).and_then(|()| take()) {
            Err(Error::OutOfMemory { .. }) => {
                self.drop_plans();
                self.reserve(size, true).and_then(|()| take())
            }
            outcome => outcome,
        }
    }

    /// Counts bytes against the limit, after freeing the idle blocks that are too many, or all of them.
    fn reserve(&self, size: usize, empty_pool: bool) -> Result<()> {
        let mut pool = self.pool.lock();
        let allowance = IDLE_ALLOWANCE.max(2 * pool.high_water).min(self.specs.memory_bytes / 2);
        let freed = if empty_pool {
            pool.shrink(0, 0)
        } else if pool.idle_bytes > allowance || pool.idle.len() > MAX_IDLE_BLOCKS {
            pool.shrink(allowance / 2, MAX_IDLE_BLOCKS / 2)
        } else {
            Vec::new()
        };
        // Some drivers grant any buffer and fail only at its first use, so the device's size is a limit too.
        let limit = pool.limit.unwrap_or(usize::MAX).min(self.specs.memory_bytes);
        let (fits, in_use) = (pool.reserved.saturating_add(size) <= limit, pool.in_use);
        pool.reserved += if fits { size } else { 0 };
        // Freeing may wait for the device, and dropping an array must not wait for that.
        drop(pool);
        drop(freed);
        if !fits {
            let detail = Some(format!("{in_use} bytes are in use, and the limit is {limit}"));
            return Err(Error::OutOfMemory { device: self.specs.to_string(), requested: size as u64, detail });
        }
        Ok(())
    }

    pub fn set_memory_limit(&self, limit: Option<usize>) {
        if limit.is_some() {
            self.drop_plans();
        }
        let mut pool = self.pool.lock();
        pool.limit = limit;
        self.publish_free_bytes(&pool);
        let held = pool.reserved - pool.idle_bytes;
        let freed = pool.shrink(limit.map_or(usize::MAX, |limit| limit.saturating_sub(held)), usize::MAX);
        drop(pool);
        drop(freed);
    }

    /// Notes that an array's buffer has changed its size.
    fn count_use(&self, pool: &mut Pool, old: usize, new: usize) {
        pool.in_use = pool.in_use - old + new;
        self.publish_free_bytes(pool);
        pool.peak = pool.peak.max(pool.in_use);
        pool.high_water = pool.high_water.max(pool.in_use);
    }

    fn publish_free_bytes(&self, pool: &Pool) {
        let limit = pool.limit.unwrap_or(usize::MAX).min(self.specs.memory_bytes);
        self.free_bytes.store(limit.saturating_sub(pool.in_use), Relaxed);
    }

    /// What arrays could still take, as far as this process knows.
    pub fn free_bytes(&self) -> usize {
        self.free_bytes.load(Relaxed)
    }

    /// The size of the largest buffer that could be had, if so many more bytes were freed first.
    pub fn largest_buffer(&self, freed: usize) -> usize {
        self.free_bytes().saturating_add(freed).min(self.specs.buffer_bytes)
    }

    pub fn reset_peak(&self) {
        let mut pool = self.pool.lock();
        pool.peak = pool.in_use;
    }
}
