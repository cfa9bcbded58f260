//! The kernel IR: typed scalar operations over an iteration space, with loads, stores and reductions.
//! Invariant: a [`Kernel`] holds structure only. Every size, offset and scalar is a [`Word`] of its arguments, so a
//! kernel is its own cache key.

mod analysis;
mod compile_cost;
mod complex;
mod expand;
mod fits;
pub(crate) mod merged;
mod op;
pub(crate) mod pass;
pub(crate) mod procedure;
mod prologue;
mod prune;
mod ranges;
mod special;

pub(crate) use analysis::{Level, Stage};
pub(crate) use compile_cost::MAX_COMPILE_COST;
pub(crate) use expand::expansion;
pub(crate) use op::{Op, Reducer};
pub(crate) use procedure::{Fault, Procedure};
pub(crate) use prologue::Prologue;
#[cfg(test)]
pub(crate) use ranges::Range;
pub(crate) use ranges::{Premises, Proof};

use crate::dtype::{DType, Scalar};

/// The number of an instruction, which stands for its result.
pub(crate) type Value = usize;
/// The number of a 64-bit word among a launch's arguments.
pub(crate) type Word = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    /// An operation on the first [`Op::arity`] values.
    Apply(Op, [Value; 3]),
    /// A scalar argument, from this word on.
    Argument(Word),
    Literal(Scalar),
    /// The element that an access points at; unspecified where the access's guard does not hold.
    Load(usize),
    /// The element so many jumps beyond where an access points, or the first if there is none such.
    Gather(usize, [Value; 1]),
    /// The first value if it is an index below the second. Else 0, and a fault in the launch's record of this number.
    Check(usize, [Value; 2]),
    /// The offset that an access points at.
    Offset(usize),
    /// Whether the point lies in a window.
    Inside(usize),
    /// The first value folded over the reduced axes. The second is its position, for reducers that locate.
    Reduce(Reducer, [Value; 2]),
}

impl Expr {
    pub fn operands(&self) -> &[Value] {
        match self {
            Self::Apply(op, values) => &values[..op.arity()],
            Self::Reduce(reducer, values) => &values[..1 + usize::from(reducer.locates())],
            Self::Gather(_, values) => values,
            Self::Check(_, values) => values,
            _ => &[],
        }
    }

    pub fn map_operands(self, map: impl Fn(Value) -> Value) -> Self {
        let count = self.operands().len();
        let mapped = |k: usize| if k < count { map(self.operands()[k]) } else { 0 };
        match self {
            Self::Apply(op, _) => Self::Apply(op, std::array::from_fn(mapped)),
            Self::Reduce(reducer, _) => Self::Reduce(reducer, std::array::from_fn(mapped)),
            Self::Gather(access, _) => Self::Gather(access, std::array::from_fn(mapped)),
            Self::Check(number, _) => Self::Check(number, std::array::from_fn(mapped)),
            leaf => leaf,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inst {
    pub expr: Expr,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Buffer {
    pub dtype: DType,
    pub written: bool,
}

/// How far an access moves for one step along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stride {
    Zero,
    Forward,
    Backward,
    Any(Word),
}

impl Stride {
    pub fn value(self, words: &[u64]) -> isize {
        match self {
            Self::Zero => 0,
            Self::Forward => 1,
            Self::Backward => -1,
            Self::Any(word) => words[word] as isize,
        }
    }
}

/// Limits a load to the points inside, or outside, a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Guard {
    Always,
    Inside(usize),
    Outside(usize),
}

/// How a GPU's work-item reaches the elements of its consecutive lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    /// One by one.
    Scalar,
    /// In one aligned access. Buffers are padded to 16 bytes, so one that holds a valid element is in range.
    Vector,
    /// For a load that runs forward, of up to 4 bytes a lane and at least 4 a chunk: from the two aligned vectors
    /// that it straddles.
    Shifted,
    /// Through a tile in local memory, which the group fills along the other axis.
    Tile,
}

/// An affine map from the points of the iteration space to offsets in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// `None` for an access that only [`Expr::Offset`] uses.
    pub buffer: Option<usize>,
    /// The row of [`Kernel::strides`].
    pub pattern: usize,
    pub offset: Word,
    /// Of a gather, or of a store at an index: the stride of the axis that it indexes. The next word is the length of that.
    pub jump: Option<Word>,
    pub guard: Guard,
    pub route: Route,
}

impl Access {
    /// Whether it reaches memory at its offsets, and nowhere else.
    pub fn is_affine(&self) -> bool {
        self.buffer.is_some() && self.jump.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub access: usize,
    pub value: Value,
    /// It lands so many jumps beyond where its access points. All points have the same index, which is in range.
    pub index: Option<Value>,
}

impl Store {
    pub fn operands(&self) -> impl Iterator<Item = Value> + use<> {
        [self.value].into_iter().chain(self.index)
    }

    fn map_operands(&mut self, map: impl Fn(Value) -> Value) {
        (self.value, self.index) = (map(self.value), self.index.map(&map));
    }
}

/// The arrangement of a kernel's loops. The *lane axis* is the one that runs fastest in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Nest {
    /// No reduction. The last axis is the lane axis.
    #[default]
    Map,
    /// As `Map`, but some loads run fastest along the last axis but one.
    Tiles,
    /// A reduction whose lane axis is the last reduced one.
    Rows,
    /// A reduction whose lane axis is the last kept one.
    Columns,
}

/// Who ends a reduction. Where several groups share an output, each leaves a partial result in a scratch buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Finish {
    /// One group has all of an output's points.
    #[default]
    Alone,
    /// A second launch of the kernel folds the partial results.
    Relaunch,
    /// The groups draw tickets from a counter, and the last folds the partial results, always in the same order.
    /// OpenCL 1.2 promises no such communication between groups.
    LastGroup,
}

/// How a GPU's work-items share the iteration space. A *chunk* is `lanes` consecutive points of the lane axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tuning {
    /// Work-items in a group.
    pub items: usize,
    pub lanes: usize,
    /// Chunks that a work-item has in flight.
    pub chunks: usize,
    /// Work-items that fold one output together.
    pub team: usize,
    /// A tile's size along the lane axis and the one before it.
    pub tile: [usize; 2],
    /// The access whose alignment decides where each row's chunks start.
    pub anchor: Option<usize>,
    pub finish: Finish,
    /// Whether offsets fit 32 bits.
    pub narrow: bool,
}

/// The words at the start of every launch's arguments.
pub(crate) mod header {
    use super::Word;

    /// The product of the kept axes' counts.
    pub const KEPT: Word = 0;
    /// The product of the reduced axes' counts.
    pub const REDUCED: Word = 1;
    /// The number of groups that share an output.
    pub const SPLITS: Word = 2;
    /// The share of `REDUCED` that each of them folds.
    pub const SHARE: Word = 3;
    /// 1 in the launch that folds the partial results.
    pub const FINISHING: Word = 4;
    /// The number of the launch's first fault record.
    pub const RECORD: Word = 5;
    pub const LEN: usize = 6;
}

/// The words that describe one axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisWords {
    pub len: Word,
    /// The number of steps that the axis is walked in: points, chunks or tiles.
    pub count: Word,
    /// For dividing by `count`: a multiplier in the low half, a shift in the high half.
    pub reciprocal: Word,
}

impl AxisWords {
    pub const LEN: usize = 3;
}

/// Computes `insts` at every point of a space, then stores. The kept axes come first, and there is at least one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    pub insts: Vec<Inst>,
    pub stores: Vec<Store>,
    pub buffers: Vec<Buffer>,
    pub accesses: Vec<Access>,
    /// `rank` strides for each pattern.
    pub strides: Vec<Stride>,
    /// `rank` entries for each window: the word of its start on an axis that it limits. The next word is its width.
    pub windows: Vec<Option<Word>>,
    pub rank: usize,
    pub kept: usize,
    pub first_axis_word: Word,
    pub words: usize,
    /// With any, its last parameter before the words is a page of fault records.
    pub checks: usize,
    pub nest: Nest,
    pub tuning: Tuning,
}

impl Kernel {
    pub fn axis_words(&self, axis: usize) -> AxisWords {
        let len = self.first_axis_word + axis * AxisWords::LEN;
        AxisWords { len, count: len + 1, reciprocal: len + 2 }
    }

    pub fn strides_of(&self, access: usize) -> &[Stride] {
        &self.strides[self.accesses[access].pattern * self.rank..][..self.rank]
    }

    pub fn window(&self, window: usize) -> &[Option<Word>] {
        &self.windows[window * self.rank..][..self.rank]
    }

    pub fn lane_axis(&self) -> usize {
        if self.nest == Nest::Columns { self.kept - 1 } else { self.rank - 1 }
    }

    /// The type of the elements that an access reaches.
    pub fn dtype_of(&self, access: usize) -> DType {
        self.accesses[access].buffer.map_or(DType::I64, |buffer| self.buffers[buffer].dtype)
    }
}
