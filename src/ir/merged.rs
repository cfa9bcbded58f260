//! A *merged* kernel runs many small kernels, its *steps*, in one launch. It is a switch over a few *kinds* of step, and the host
//! sends it a table that lists them. A kind is a [`Kernel`] whose tuning [is general](Tuning::general): it serves any lengths.
//!
//! The table has 32-bit cells. After its [`head`] come the *runs*. A run is a [`run`] header and its steps, and has some *tasks*,
//! which a group does whole. Either one task does several steps in order, or several share one step, which a
//! [repeated](step::REPEATED) one may precede. A step is a [`step`] header,
//! a byte for each buffer's place among the launch's, and its [fields](Kernel::fields).

use super::{Expr, Kernel, Level, Stride, Tuning, Word, header};

/// The cells at the start of a table.
pub(crate) mod head {
    /// The number of tasks, if some wait for others. With 0, each group has the task of its own number.
    pub const TASKS: usize = 0;
    /// The launch leaves this number on the board, which proves that it has run.
    pub const SERIAL: usize = 1;
    pub const LEN: usize = 2;
}

/// The cells at the start of a run.
pub(crate) mod run {
    /// Where the next run starts.
    pub const END: usize = 0;
    pub const TASKS: usize = 1;
    /// So many of the launch's first tasks must end before its own start.
    pub const AWAITED: usize = 2;
    pub const LEN: usize = 3;
}

/// Where the parts of a step's first cell start. Its kind's number has the lowest bits.
pub(crate) mod step {
    /// The logarithm of the size of a reduction's teams.
    pub const TEAM: u32 = 16;
    /// Set in the step that folds a reduction's partial results.
    pub const FINISHING: u32 = 24;
    /// Set in such a step if each task of its run does all of it, before its share of the next step.
    pub const REPEATED: u32 = 25;
    /// Which of the board's two places a reduction's partial results lie in.
    pub const SCRATCH: u32 = 26;
}

/// The memory that a timeline's kernels share, by the offsets of its parts in bytes.
pub(crate) mod board {
    /// It starts with so many 32-bit counters, which are 0 before and after each kernel.
    pub const COUNTERS: usize = 4096;
    /// That of the latest merged launch which has run.
    pub const SERIAL: usize = 4 * COUNTERS;
    /// Two places for the partial results of a step, so that one step can read its own while the next writes.
    pub const SCRATCH: usize = SERIAL + 256;
    pub const SCRATCH_BYTES: usize = 64 << 10;
    /// The table, where that is not a parameter.
    pub const TABLE: usize = SCRATCH + 2 * SCRATCH_BYTES;
    pub const BYTES: usize = TABLE + (16 << 10);
}

/// How much one launch can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Capacity {
    pub buffers: usize,
    pub cells: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Merged {
    pub kinds: Vec<Kernel>,
    pub capacity: Capacity,
    /// Work-items in a group.
    pub items: usize,
    /// Whether its tasks can wait for one another.
    pub can_wait: bool,
    /// Whether its table is copied to the board, and is no parameter.
    pub has_copied_table: bool,
}

impl Merged {
    pub fn name(&self) -> String {
        match &self.kinds[..] {
            [only] => only.name(),
            kinds => format!("merged_{}_kinds", kinds.len()),
        }
    }
}

/// A word of a kind's arguments in the table: its low half, and then its high half if it `is_wide`.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub word: Word,
    pub is_wide: bool,
}

impl Tuning {
    /// That of a kind. Its teams and groups are sized at each launch.
    pub fn general(chunks: usize) -> Self {
        Self { lanes: 1, chunks, narrow: true, ..Self::default() }
    }

    pub fn is_general(&self) -> bool {
        self.items == 0
    }
}

impl Kernel {
    /// The words that it reads as a step.
    pub fn fields(&self) -> Vec<Field> {
        let (mut narrow, mut wide) = (vec![header::KEPT], Vec::new());
        if self.kept < self.rank {
            narrow.extend([header::REDUCED, header::SPLITS, header::SHARE]);
        }
        narrow.extend((self.checks > 0).then_some(header::RECORD));
        for inst in &self.insts {
            if let Expr::Argument(first) = inst.expr {
                let size = inst.dtype.size();
                (if size > 4 { &mut wide } else { &mut narrow }).extend(first..first + size.div_ceil(8));
            }
        }
        for axis in (1..self.rank).filter(|&axis| axis != self.kept) {
            narrow.push(self.axis_words(axis).count);
            wide.push(self.axis_words(axis).reciprocal);
        }
        narrow.extend(self.windows.iter().flatten().flat_map(|&start| [start, start + 1]));
        narrow
            .extend(self.strides.iter().filter_map(|own| if let Stride::Any(word) = own { Some(word) } else { None }));
        for access in &self.accesses {
            narrow.push(access.offset);
            narrow.extend(access.jump.into_iter().flat_map(|jump| [jump, jump + 1]));
        }
        let fields = |words: Vec<Word>, is_wide| words.into_iter().map(move |word| Field { word, is_wide });
        fields(narrow, false).chain(fields(wide, true)).collect()
    }

    /// The cells before a step's fields.
    pub fn leading_cells(&self) -> usize {
        1 + self.buffers.len().div_ceil(4)
    }

    /// The cells of a step.
    pub fn cells(&self) -> usize {
        self.leading_cells() + self.fields().iter().map(|field| 1 + usize::from(field.is_wide)).sum::<usize>()
    }

    /// A bit for each buffer that a reduction uses, and for each that it writes: at its points, or else for its outputs.
    pub fn buffers_at(&self, are_points: bool) -> [u64; 2] {
        let is_chosen = |access: &usize| (self.level_of(*access) == Level::Point) == are_points;
        let bits = |all: u64, access: usize| all | self.accesses[access].buffer.map_or(0, |buffer| 1 << buffer);
        let stores = self.stores.iter().map(|store| store.access);
        [(0..self.accesses.len()).filter(is_chosen).fold(0, bits), stores.filter(is_chosen).fold(0, bits)]
    }

    /// The size of one output's partial results.
    pub fn partial_bytes(&self) -> usize {
        self.reductions().map(|(_, reducer, dtype)| reducer.partial_size(dtype)).sum()
    }
}
