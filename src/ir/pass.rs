//! A *pass* runs several sweeps, its *stages*, while their arrays move through memory once.
//!
//! All its arrays lie on one torus of three axes. A group takes a *tile* of the last two, and walks along the first, a row at each
//! *turn*. A *field* is an input or a stage's result. Each work-item keeps a field's latest rows in registers, and gets its neighbours'
//! through local memory. Tiles overlap, since each stage spoils some of their rim. Arrays that are small or have one axis lie in one row, and take one turn.
//! Invariant: as a [`Kernel`](super::Kernel), it holds structure only. It writes no buffer that it reads.

use super::{Buffer, Inst, Value, Word};
use crate::dtype::DType;

/// The axis that groups walk along, and the two of a tile.
pub(crate) const Z: usize = 0;
pub(crate) const Y: usize = 1;
pub(crate) const X: usize = 2;

/// So many turns are unrolled, which spares moving rows from register to register.
pub(crate) const UNROLLED_TURNS: usize = 2;

/// The words at the start of a pass's arguments.
pub(crate) mod head {
    use super::Word;

    /// The torus's length on each axis.
    pub const PERIOD: Word = 0;
    /// The number of tiles along `X`, and in all.
    pub const TILES_ACROSS: Word = 3;
    pub const TILES: Word = 4;
    /// The rows that one group stores.
    pub const ROWS: Word = 5;
    pub const LEN: usize = 6;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub dtype: DType,
    /// So many rows behind the turn's is its newest.
    pub lag: usize,
    /// The age in turns of its oldest row that is read.
    pub depth: usize,
    /// The age of the row that work-items show each other, if they do.
    pub shown: Option<usize>,
    pub memory: Option<Memory>,
}

/// The array that a field is loaded from, or stored to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Memory {
    pub buffer: usize,
    /// The words of its three lengths, and then of its three strides.
    pub frame: Word,
}

/// A field as it is so many points further along `Y` and `X`. Its newest row is the one that the field shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    pub field: usize,
    pub by: [isize; 2],
    pub depth: usize,
}

/// What a stage's `Load` or `Offset` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Read {
    /// A row of a field, or of a shift, with its age.
    Field(usize, usize),
    Shift(usize, usize),
    /// An input's memory, at the points inside one window and outside another. Its words are an offset and three strides.
    Direct {
        buffer: Option<usize>,
        words: Word,
        inside: Option<usize>,
        outside: Option<usize>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stage {
    /// The fields that work-items show each other before it.
    pub shows: Vec<usize>,
    /// They have been expanded. Their words and windows are the pass's.
    pub insts: Vec<Inst>,
    pub reads: Vec<Read>,
    /// The field that each of some values becomes. They have one lag.
    pub results: Vec<(usize, Value)>,
}

/// How a group goes through its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Course {
    /// A row at a time.
    Rows,
    /// They have one row. No field lags, so each stage waits for the neighbours' results of the one before.
    Flat,
}

/// How many tiles of each type local memory must hold, given the types of the fields that are shown at once, each time.
pub(crate) fn planes<I: Iterator<Item = DType> + Clone>(shown: impl Iterator<Item = I>) -> Vec<(DType, usize)> {
    let mut planes = Vec::<(DType, usize)>::new();
    for types in shown {
        for dtype in types.clone() {
            let count = types.clone().filter(|&other| other == dtype).count();
            match planes.iter_mut().find(|known| known.0 == dtype) {
                Some(known) => known.1 = known.1.max(count),
                None => planes.push((dtype, count)),
            }
        }
    }
    planes
}

/// How work-items share a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tile {
    /// Its points along `Y` and `X`. Then how many of the first ones are spoilt, and how many it stores after those.
    pub size: [usize; 2],
    pub rim: [usize; 2],
    pub core: [usize; 2],
    /// Those of one work-item. They are neighbours along `Y`, or else lie a group's width apart along `X`.
    pub points: usize,
    /// So many groups should fit on a compute unit.
    pub groups: usize,
    /// With two copies of what work-items show each other, that takes one barrier, and not two.
    pub copies: usize,
}

impl Tile {
    pub fn items(&self) -> usize {
        self.size[0] * self.size[1] / self.points
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    pub stages: Vec<Stage>,
    pub fields: Vec<Field>,
    pub shifts: Vec<Shift>,
    pub buffers: Vec<Buffer>,
    /// On each axis that a window limits, the word of its start. The next word is its width.
    pub windows: Vec<[Option<Word>; 3]>,
    pub tile: Tile,
    /// The turns before that of a group's first row, and after that of its last.
    pub lead: usize,
    pub trail: usize,
    pub course: Course,
    /// Whether offsets fit 32 bits.
    pub narrow: bool,
    pub words: usize,
}

impl Pass {
    pub fn name(&self) -> String {
        format!("pass_of_{}_sweeps", self.stages.len())
    }

    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.stages.iter().flat_map(|stage| &stage.insts)
    }
}
