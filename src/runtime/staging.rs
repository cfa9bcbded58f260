//! Copies ordinary host memory through pinned chunks, which several threads fill or empty while other chunks travel.
//! The threads share each chunk in pieces, because a driver is slow to serve many callers at once.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Runtime;
use crate::backend::{Memory, Queue, Signal};
use crate::error::Result;
use crate::host::memory::copy_past_cache;
use crate::host::threads::in_order;

/// The size of a chunk, and how many of them travel before a caller waits: for a small copy, and for any other.
const SMALL: (usize, usize) = (256 << 10, 64);
const LARGE: (usize, usize) = (8 << 20, 6);
/// A thread takes at most a huge page at a time, and less of a copy that would leave other threads idle.
const MAX_PIECE: usize = 2 << 20;
/// A download needs more threads, to fault in fresh pages.
const UPLOAD_THREADS: usize = 12;
const DOWNLOAD_THREADS: usize = 16;
/// A download keeps so many chunks on their way beyond those that are being emptied.
const LOOKAHEAD: usize = 2;

struct Chunk {
    memory: Arc<dyn Memory>,
    /// Fires when the device has finished with the chunk.
    in_flight: Option<Box<dyn Signal>>,
}

/// The small and the large chunks that no copy holds, oldest first.
#[derive(Default)]
pub(super) struct Rings([Mutex<VecDeque<Chunk>>; 2]);

/// One chunk's share of a copy.
struct Leg {
    start: usize,
    len: usize,
    chunk: Mutex<Option<Chunk>>,
    /// The chunk's address, once it has been taken, and for a download once its bytes have arrived.
    taken: OnceLock<Result<usize>>,
    arrived: OnceLock<Result<usize>>,
    bytes_left: AtomicUsize,
}

/// A copy that is under way.
struct Journey<'a> {
    runtime: &'a Runtime,
    queue: &'a dyn Queue,
    ring: &'a Mutex<VecDeque<Chunk>>,
    class: (usize, usize),
    legs: Vec<Leg>,
    bytes: usize,
}

impl<'a> Journey<'a> {
    fn new(runtime: &'a Runtime, queue: &'a dyn Queue, bytes: usize) -> Self {
        let (ring, class) = if bytes <= SMALL.0 { (0, SMALL) } else { (1, LARGE) };
        // A copy of middling size uses half of each chunk, so that it too has several on their way.
        let stride = (bytes / 8).next_power_of_two().clamp(LARGE.0 / 2, LARGE.0);
        let leg = |start: usize| {
            let (len, taken, arrived) = (stride.min(bytes - start), OnceLock::new(), OnceLock::new());
            Leg { start, len, chunk: Mutex::new(None), taken, arrived, bytes_left: AtomicUsize::new(len) }
        };
        Self {
            runtime,
            queue,
            ring: &runtime.staging.0[ring],
            class,
            legs: (0..bytes).step_by(stride).map(leg).collect(),
            bytes,
        }
    }

    /// Gives a leg a free chunk, on which `begin` may start a copy. Only the first call does anything.
    fn take(&self, leg: &Leg, begin: impl FnOnce(&mut Chunk) -> Result<()>) -> Result<usize> {
        let take = || {
            let mut ring = self.ring.lock();
            let has_landed =
                |chunk: &Chunk| chunk.in_flight.as_ref().is_none_or(|copy| copy.has_fired().unwrap_or(true));
            // Another stream's chunk may be held up behind a long kernel, so the oldest is not always the first free.
            let is_full = ring.len() >= self.class.1;
            let chosen = ring.iter().position(has_landed).or(is_full.then_some(0));
            let chunk = chosen.and_then(|position| ring.remove(position));
            drop(ring);
            let chunk = match chunk {
                Some(mut chunk) => chunk.in_flight.take().map_or(Ok(()), |copy| copy.wait()).map(|()| chunk)?,
                None => Chunk { memory: self.runtime.driver.allocate_pinned(self.class.0)?, in_flight: None },
            };
            let mut slot = leg.chunk.lock();
            let chunk = slot.insert(chunk);
            begin(chunk).map(|()| chunk.memory.raw())
        };
        leg.taken.get_or_init(take).clone()
    }

    /// Calls `copy` on several threads with each piece: its leg's number, its start within that leg, and its length.
    /// After a leg's last piece, `end` gets its chunk, which then goes back to the ring.
    fn travel(
        &self,
        threads: usize,
        copy: impl Fn(usize, usize, usize) -> Result<()> + Sync,
        end: impl Fn(&Leg, &mut Chunk) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(stride) = self.legs.first().map(|leg| leg.len.next_power_of_two()) else { return Ok(()) };
        let piece = (self.bytes / (2 * threads)).next_power_of_two().clamp(SMALL.0, MAX_PIECE);
        let failure = OnceLock::new();
        let carry = |start: usize| {
            let (leg, len) = (&self.legs[start / stride], piece.min(self.bytes - start));
            copy(start / stride, start - leg.start, len)?;
            if leg.bytes_left.fetch_sub(len, Ordering::AcqRel) == len {
                let mut slot = leg.chunk.lock();
                end(leg, slot.as_mut().expect("a piece has been copied through it"))?;
                self.ring.lock().extend(slot.take());
            }
            Ok(())
        };
        in_order(self.bytes.div_ceil(piece), threads, &|number| {
            if failure.get().is_none() {
                carry(number * piece).unwrap_or_else(|error| drop(failure.set(error)));
            }
        });
        // The legs' chunks are freed after a failure, and some may be on their way.
        failure.into_inner().map_or(Ok(()), Err).inspect_err(|_| _ = self.queue.finish())
    }
}

impl Runtime {
    /// Queues an upload. The host's memory is free again when this returns.
    ///
    /// # Safety
    /// The range must fit the memory.
    pub unsafe fn stage_up(&self, queue: &dyn Queue, to: &Arc<dyn Memory>, offset: usize, from: &[u8]) -> Result<()> {
        let journey = Journey::new(self, queue, from.len());
        let fill = |leg: usize, start: usize, len: usize| {
            let leg = &journey.legs[leg];
            let chunk = journey.take(leg, |_| Ok(()))? as *mut u8;
            // SAFETY: the piece fits the chunk and the source, and no other thread has it.
            unsafe { copy_past_cache(from[leg.start + start..].as_ptr(), chunk.add(start), len) };
            Ok(())
        };
        journey.travel(UPLOAD_THREADS, fill, |leg, chunk| {
            // SAFETY: the leg fits the memory, and the chunk is not reused before its signal.
            unsafe { queue.upload(to, offset + leg.start, chunk.memory.raw() as _, leg.len)? };
            queue.record().map(|copy| chunk.in_flight = Some(copy))
        })
    }

    /// Downloads, and waits.
    ///
    /// # Safety
    /// The range must fit the memory, and `to` must be the caller's alone to write for as many bytes.
    pub(super) unsafe fn stage_down(
        &self,
        queue: &dyn Queue,
        (from, offset): (&Arc<dyn Memory>, usize),
        to: usize,
        bytes: usize,
    ) -> Result<()> {
        // Wait for the result on this thread alone, and not on all the pool's.
        if bytes > SMALL.0 {
            queue.finish()?;
        }
        let journey = Journey::new(self, queue, bytes);
        let request = |leg: &Leg| {
            journey.take(leg, |chunk| {
                // SAFETY: the leg fits the memory and the chunk, which is not read before its signal.
                unsafe { queue.download(from, offset + leg.start, chunk.memory.raw() as _, leg.len)? };
                // Making a signal would add a fifth to the time of a short read.
                if bytes <= SMALL.0 { queue.finish() } else { queue.record().map(|copy| chunk.in_flight = Some(copy)) }
            })
        };
        let empty = |number: usize, start: usize, len: usize| {
            let leg = &journey.legs[number];
            let arrive = || {
                let address = request(leg)?;
                journey.legs[number + 1..].iter().take(LOOKAHEAD).try_for_each(|next| request(next).map(drop))?;
                let copy = leg.chunk.lock().as_mut().and_then(|chunk| chunk.in_flight.take());
                copy.map_or(Ok(()), |copy| copy.wait()).map(|()| address)
            };
            let (from, to): (*const u8, *mut u8) =
                ((leg.arrived.get_or_init(arrive).clone()? + start) as _, (to + leg.start + start) as _);
            // SAFETY: the piece has arrived, and fits the chunk and the caller's range.
            unsafe {
                if bytes > LARGE.0 { copy_past_cache(from, to, len) } else { to.copy_from_nonoverlapping(from, len) }
            };
            Ok(())
        };
        journey.travel(DOWNLOAD_THREADS, empty, |_, _| Ok(()))
    }
}
