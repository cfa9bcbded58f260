//! Carries elements from one rank to another, through pinned memory. A message is a label, and then its bytes.
//! Invariant: a receiver takes all of a message, even one that it refuses, so the next one is read from its start.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use mpi::collective::SystemOperation;
use mpi::request::{Request, StaticScope};
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

use crate::array::{Element, OffloadArray};
use crate::error::{Error, Result};
use crate::handle::{Caller, Engine};
use crate::layout::{Layout, checked_len};
use crate::runtime::Pinned;
use crate::stream::Stream;

pub(super) const USER_TAG: i32 = 0;
pub(super) const COLLECTIVE_TAG: i32 = 1;
/// Halos have the tags from this one on.
pub(super) const HALO_TAG: i32 = 2;

/// MPI counts in 32 bits, so more bytes travel in several pieces.
pub(super) const PIECE: usize = 1 << 26;
/// A call that sends first waits while MPI has not yet taken more than this.
const MAX_UNSENT_BYTES: usize = 1 << 30;
const MAX_UNSENT: usize = 1 << 14;
/// So many messages cost little to test at every call.
const SHORT_OUTBOX: usize = 64;
/// Pinning is slow, so this many idle blocks are kept.
const SPARE_BLOCKS: usize = 8;
const SMALLEST_BLOCK: usize = 4096;

struct Block {
    engine: &'static Engine,
    memory: Pinned,
    bytes: usize,
}

/// The first bytes of a block. The block is reused when no parcel is left of it.
#[derive(Clone)]
pub(super) struct Parcel {
    block: Rc<Block>,
    len: usize,
}

impl Parcel {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block has so many initialised bytes, and only `bytes_mut` writes them.
        unsafe { std::slice::from_raw_parts(self.block.memory.address(), self.len) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(Rc::strong_count(&self.block) <= 2, "only the post's list shares a parcel that is written");
        // SAFETY: as in `bytes`, and there is no other parcel of the block.
        unsafe { std::slice::from_raw_parts_mut(self.block.memory.address(), self.len) }
    }

    /// Its bytes must be elements of `T` that some rank has downloaded.
    pub fn upload<T: Element>(&self, stream: &Stream, layout: Layout) -> Result<OffloadArray<T>> {
        stream.state.upload(self.bytes(), layout, T::DTYPE).map(OffloadArray::new)
    }
}

/// A message that MPI may still be reading.
struct Outgoing {
    requests: Vec<Request<'static, [u8]>>,
    bytes: usize,
    _contents: (String, Option<Parcel>),
}

impl Outgoing {
    fn has_gone(&mut self) -> bool {
        self.requests = std::mem::take(&mut self.requests).into_iter().filter_map(|own| own.test().err()).collect();
        self.requests.is_empty()
    }

    fn wait(mut self) {
        self.requests.drain(..).for_each(Request::wait_without_status);
    }
}

/// It must be closed before it is dropped.
pub(super) struct Post {
    pub ranks: SimpleCommunicator,
    /// From the least recently used on.
    blocks: RefCell<Vec<Rc<Block>>>,
    outbox: RefCell<Vec<Outgoing>>,
    outbox_bytes: Cell<usize>,
    /// The messages that the last sweep left. A long outbox is swept again when it has grown by a quarter.
    swept_len: Cell<usize>,
    /// The messages that this rank has sent, less those that it has received.
    balance: Cell<i64>,
}

impl Post {
    pub fn new(ranks: SimpleCommunicator) -> Self {
        let (blocks, outbox, outbox_bytes, swept_len, balance) = Default::default();
        Self { ranks, blocks, outbox, outbox_bytes, swept_len, balance }
    }

    pub fn process(&self, rank: usize) -> Process<'_> {
        self.ranks.process_at_rank(rank as i32)
    }

    /// Room for an array of a stream's device.
    pub fn parcel<T: Element>(&self, stream: &Stream, shape: &[usize]) -> Result<Parcel> {
        Caller::note_a_host_call();
        let (engine, len) = (stream.state.engine(), checked_len("stage", shape, T::DTYPE)? * size_of::<T>());
        // Sizes that differ by little share their blocks.
        let bytes = len.max(SMALLEST_BLOCK).next_multiple_of(1 << (len.max(SMALLEST_BLOCK).ilog2() - 3));
        if !(SHORT_OUTBOX..self.swept_len.get() * 5 / 4).contains(&self.outbox.borrow().len()) {
            self.sweep();
        }
        let (mut blocks, is_idle) = (self.blocks.borrow_mut(), |block: &Rc<Block>| Rc::strong_count(block) == 1);
        let fits = |block: &Rc<Block>| is_idle(block) && std::ptr::eq(block.engine, engine) && block.bytes == bytes;
        let block = match blocks.iter().rposition(fits) {
            Some(place) => blocks.remove(place),
            None => {
                let mut excess = blocks.iter().filter(|block| is_idle(block)).count().saturating_sub(SPARE_BLOCKS);
                blocks.retain(|block| {
                    let goes = excess > 0 && is_idle(block);
                    excess -= usize::from(goes);
                    !goes
                });
                Rc::new(Block { engine, memory: engine.runtime.pin(bytes)?, bytes })
            }
        };
        blocks.push(block.clone());
        Ok(Parcel { block, len })
    }

    /// Waits for an array's elements, in logical C order.
    pub fn download<T: Element>(&self, array: &OffloadArray<T>) -> Result<Parcel> {
        let mut parcel = self.parcel::<T>(&array.stream(), array.shape())?;
        // SAFETY: the parcel has room for all of them.
        unsafe { array.handle.read(parcel.bytes_mut().as_mut_ptr()) }.map(|()| parcel)
    }

    /// Forgets the messages that have gone.
    fn sweep(&self) {
        let mut outbox = self.outbox.borrow_mut();
        outbox.retain_mut(|message| !message.has_gone());
        self.outbox_bytes.set(outbox.iter().map(|message| message.bytes).sum());
        self.swept_len.set(outbox.len());
    }

    /// Waits while too many messages have not gone.
    pub fn make_room(&self) {
        while self.outbox_bytes.get() > MAX_UNSENT_BYTES || self.outbox.borrow().len() > MAX_UNSENT {
            self.sweep();
            std::thread::yield_now();
        }
    }

    /// Starts sending some of a parcel, or the news of a failure.
    pub fn send(&self, (to, tag): (usize, i32), description: &str, contents: Result<(&Parcel, Range<usize>), &Error>) {
        let (label, parcel, range) = match contents {
            Ok((parcel, range)) => (format!("{} {description}", range.len()), Some(parcel.clone()), range),
            Err(error) => (format!("0 its failure ({error})"), None, 0..0),
        };
        let bytes = &parcel.as_ref().map_or(&[][..], Parcel::bytes)[range];
        let start = |piece: &[u8]| {
            // SAFETY: the outbox keeps the label and the parcel, whose bytes do not move, until the request has ended.
            let piece: &'static [u8] = unsafe { std::slice::from_raw_parts(piece.as_ptr(), piece.len()) };
            self.process(to).immediate_send_with_tag(StaticScope, piece, tag)
        };
        let (requests, bytes) =
            ([label.as_bytes()].into_iter().chain(bytes.chunks(PIECE)).map(start).collect(), bytes.len());
        self.outbox.borrow_mut().push(Outgoing { requests, bytes, _contents: (label, parcel) });
        self.outbox_bytes.set(self.outbox_bytes.get() + bytes);
        self.balance.set(self.balance.get() + 1);
    }

    /// Waits for a message, and fills `room` with it if it is as described.
    pub fn receive(&self, (from, tag): (usize, i32), description: &str, room: Result<&mut [u8]>) -> Result<()> {
        let sender = self.process(from);
        let label = String::from_utf8_lossy(&sender.receive_vec_with_tag(tag).0).into_owned();
        let parsed = label.split_once(' ').and_then(|(bytes, rest)| Some((bytes.parse::<usize>().ok()?, rest)));
        let (bytes, found) = parsed.expect("only this library has the communicator");
        self.balance.set(self.balance.get() - 1);
        let refusal =
            || Error::Peer { rank: from, reason: format!("sent {found}, and this rank expects {description}") };
        match room.and_then(|room| (found == description).then_some(room).ok_or_else(refusal)) {
            Ok(room) => room.chunks_mut(PIECE).for_each(|piece| _ = sender.receive_into_with_tag(piece, tag)),
            Err(error) => {
                (0..bytes.div_ceil(PIECE)).for_each(|_| _ = sender.receive_vec_with_tag::<u8>(tag));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Waits until every message has gone. All ranks must call it.
    pub fn close(&self) -> Result<()> {
        let mut unreceived = 0_i64;
        self.ranks.all_reduce_into(&self.balance.get(), &mut unreceived, SystemOperation::sum());
        if unreceived != 0 {
            return Err(Error::argument("end an MPI job", format!("{unreceived} of its messages were never received")));
        }
        self.outbox.take().into_iter().for_each(Outgoing::wait);
        Ok(())
    }
}
