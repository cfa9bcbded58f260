//! Some pending work without its lengths, offsets and scalars. Programs are kept by it.

use std::fmt;

use crate::dtype::DType;
use crate::graph::Kind;

/// A node's number in a program. The pending ones come first, from the oldest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(pub(super) u32);

/// A view's number in a program: the operands in order, and then the onlookers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ViewSlot(pub(super) u32);

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl ViewSlot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Why work is started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    /// One array is wanted. Other names may be the temporaries of the statement that asks for it.
    #[default]
    Read,
    Flush,
    /// Too much is pending.
    Cut,
    /// Memory is short. Nothing fails for that: it stays pending.
    MemoryPressure,
    /// It would spare other work, or memory. Whatever meets an error stays pending.
    Precaution,
}

/// What earlier failures to store a node have taught.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Remedies {
    /// Its kernel stores nothing else.
    pub is_alone: bool,
    /// The temporaries of earlier kernels are consumed before it.
    pub needs_room: bool,
    /// Its consumers compute it, if they can.
    pub is_inlined: bool,
    /// It stays pending, and so does all that needs it.
    pub is_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Pending(Kind),
    /// Memory that `is_lent` has another holder or owner, and no kernel may overwrite it.
    Stored {
        is_lent: bool,
    },
    Failed,
}

/// One node.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub status: Status,
    pub dtype: DType,
    pub operands: u16,
    /// Its stream's place among those of the work, so that a program serves other streams too.
    pub stream: u32,
    pub is_target: bool,
    /// Whether it must be stored in memory that the caller brings.
    pub has_destination: bool,
    pub is_used: bool,
    pub computed: u8,
    /// Its views that the outline does not list: the user's arrays, and the operands of other pending work. Each count stops where
    /// more would make no difference.
    pub names: u32,
    pub outsiders: u32,
    pub remedies: Remedies,
}

impl Entry {
    /// One without operands or views, that has never been computed.
    pub fn new(status: Status, dtype: DType) -> Self {
        Self {
            status,
            dtype,
            operands: 0,
            stream: 0,
            is_target: false,
            has_destination: false,
            is_used: false,
            computed: 0,
            names: 0,
            outsiders: 0,
            remedies: Remedies::default(),
        }
    }

    /// All of it in two words. Its counts must have been stopped below 256.
    #[inline]
    fn words(&self) -> [u64; 2] {
        let Self {
            status,
            dtype,
            operands,
            stream,
            is_target,
            has_destination,
            is_used,
            computed,
            names,
            outsiders,
            remedies,
        } = *self;
        let Remedies { is_alone, needs_room, is_inlined, is_left } = remedies;
        let flags = [is_target, has_destination, is_used, is_alone, needs_room, is_inlined, is_left];
        let flags = flags.into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag));
        let status = match status {
            Status::Pending(kind) => kind.code() << 2,
            Status::Stored { is_lent } => 1 + u64::from(is_lent),
            Status::Failed => 3,
        };
        debug_assert!((dtype as u64) < 1 << 4);
        let bytes = u32::from_le_bytes([flags, computed, names as u8, outsiders as u8]);
        [status << 18 | u64::from(operands) << 4 | dtype as u64, u64::from(stream) << 32 | u64::from(bytes)]
    }
}

#[derive(Clone, Copy)]
pub(super) enum Input {
    View(Slot),
    Scalar(DType),
}

/// A view from outside the work that one of its writes may overwrite.
#[derive(Clone, Copy)]
pub(super) struct Onlooker {
    pub node: Slot,
    pub is_named: bool,
}

#[derive(Default)]
pub(crate) struct Outline {
    pub(super) cause: Cause,
    /// A power of two near the memory that no named array takes.
    pub(super) room: usize,
    pub(super) entries: Vec<Entry>,
    /// The operands of all pending nodes, in order.
    pub(super) inputs: Vec<Input>,
    pub(super) onlookers: Vec<Onlooker>,
}

impl Outline {
    /// Writes all of it as words, which are quick to hash and to compare.
    pub fn write_key(&self, key: &mut Vec<u64>) {
        let Self { cause, room, entries, inputs, onlookers } = self;
        key.clear();
        key.push((entries.len() as u64) << 16 | u64::from(room.ilog2()) << 8 | *cause as u64);
        entries.iter().for_each(|entry| key.extend_from_slice(&entry.words()));
        key.extend(inputs.iter().map(|&input| match input {
            Input::View(slot) => u64::from(slot.0),
            Input::Scalar(dtype) => !(dtype as u64),
        }));
        key.extend(onlookers.iter().map(|&Onlooker { node, is_named }| u64::from(node.0) << 1 | u64::from(is_named)));
    }
}
