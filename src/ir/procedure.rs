//! Kernels with control flow and indexed access, in which each work-item runs the statements for itself.
//! Invariant: a value is used only in the block that defines it, and in that block's inner ones.

use super::{Op, Value, Word};
use crate::dtype::{DType, Scalar};

/// A work-item's place in its launch, or one of the launch's sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Id {
    Global,
    Local,
    Group,
    GlobalSize,
    LocalSize,
    GroupCount,
}

/// The number of a check or an access, by which a fault names it. None is 0.
pub(crate) type Site = u32;

/// What the first work-item to fail a check leaves behind. `device-kernels/faults.h` has the same layout.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Fault {
    pub site: Site,
    /// Of a race: the earlier access.
    pub other_site: Site,
    pub index: i64,
    /// Of a race: the number of each access's work-item, with x running fastest.
    pub items: [u64; 2],
}

/// The element of an array at an offset. It is in range wherever `guard` holds, or everywhere if there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub array: usize,
    pub offset: Value,
    pub guard: Option<Value>,
    /// `None` for an access of the library's own, which races with nothing.
    pub site: Option<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Formula {
    /// An operation that back ends implement, on the first [`Op::arity`] values. None is a variable.
    Apply(Op, [Value; 3]),
    Literal(Scalar),
    /// A scalar argument, from this word on.
    Argument(Word),
    /// An `i64`, along an axis.
    Id(Id, usize),
    /// What a value holds now. It starts a variable, and reads one.
    Copy(Value),
    /// Whether `0 <= index < len`. Where that is false, the launch fails.
    Check {
        index: Value,
        len: Value,
        site: Site,
    },
    /// 0 where the guard does not hold.
    Load(Element),
    /// `Add`, `Minimum` or `Maximum` into an element, in one step. It gives the old value.
    Atomic(Op, Element, Value),
}

pub(crate) type Block = Vec<Statement>;

/// The work-items that a barrier holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    Group,
    /// Back ends never see one: the kernel is cut there.
    Grid,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statement {
    Let(Value, Formula),
    /// Gives a variable, the first, another value.
    Assign(Value, Value),
    Store(Element, Value),
    /// Zeroes a local or private array. Back ends never see one: it becomes a loop.
    Clear(usize),
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
    },
    /// Runs `head`, which defines `condition`, and while that holds `body` and `head` again.
    Loop {
        head: Block,
        condition: Value,
        body: Block,
        /// Whether a work-item that has failed a check leaves it, so that a search which runs off its array ends.
        ends_on_fault: bool,
    },
    Barrier(Reach),
}

/// Whose an array is. The numbers are lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Global { written: bool },
    Local(usize),
    Private(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Array {
    pub dtype: DType,
    pub space: Space,
}

/// The words at the start of a procedure's arguments.
pub(crate) mod preamble {
    use super::Word;

    /// The number of the launch's fault record.
    pub const RECORD: Word = 0;
    /// The work-items of the launch, along three axes.
    pub const GLOBAL: Word = 1;
    pub const LEN: usize = 4;
}

/// Its parameters are its global arrays in order, a page of fault records, and its words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Procedure {
    /// A C identifier.
    pub name: String,
    pub body: Block,
    /// The type of each value.
    pub types: Vec<DType>,
    pub arrays: Vec<Array>,
    pub words: usize,
    /// The size of a group.
    pub group: [usize; 3],
    /// Whether the work-items of a group share memory or barriers. Its size then divides the launch.
    pub cooperates: bool,
    /// Whether the CPU device looks for races.
    pub finds_races: bool,
}

impl Procedure {
    pub fn local_bytes(&self) -> usize {
        self.arrays.iter().map(Array::local_bytes).sum()
    }
}

impl Array {
    /// The size of a local or private array.
    pub fn bytes(&self) -> usize {
        if let Space::Local(len) | Space::Private(len) = self.space { len * self.dtype.size() } else { 0 }
    }

    /// What it takes of a group's memory, with padding.
    pub fn local_bytes(&self) -> usize {
        if let Space::Local(_) = self.space { self.bytes().max(1).next_multiple_of(16) } else { 0 }
    }
}

impl Statement {
    /// The blocks inside it.
    pub fn blocks(&self) -> [&[Self]; 2] {
        match self {
            Self::If { then: first, otherwise: second, .. } | Self::Loop { head: first, body: second, .. } => {
                [first, second]
            }
            _ => [&[], &[]],
        }
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        match self {
            Self::If { then: first, otherwise: second, .. } | Self::Loop { head: first, body: second, .. } => {
                Some([first, second])
            }
            _ => None,
        }
        .into_iter()
        .flatten()
    }

    pub fn element(&self) -> Option<&Element> {
        match self {
            Self::Let(_, Formula::Load(element) | Formula::Atomic(_, element, _)) | Self::Store(element, _) => {
                Some(element)
            }
            _ => None,
        }
    }

    /// Changes the number of each value that it names itself.
    pub fn rename(&mut self, mut name: impl FnMut(Value) -> Value) {
        let (values, element) = match self {
            Self::Let(value, Formula::Apply(op, operands)) => {
                (operands.iter_mut().take(op.arity()).chain([value]).collect(), None)
            }
            Self::Let(value, Formula::Check { index, len, .. }) => (vec![value, index, len], None),
            Self::Let(value, Formula::Copy(other)) | Self::Assign(value, other) => (vec![value, other], None),
            Self::Let(value, Formula::Atomic(_, element, other)) => (vec![value, other], Some(element)),
            Self::Let(value, Formula::Load(element)) | Self::Store(element, value) => (vec![value], Some(element)),
            Self::Let(value, _) | Self::If { condition: value, .. } | Self::Loop { condition: value, .. } => {
                (vec![value], None)
            }
            Self::Clear(_) | Self::Barrier(_) => return,
        };
        let address = element.into_iter().flat_map(|element| element.guard.iter_mut().chain([&mut element.offset]));
        values.into_iter().chain(address).for_each(|value| *value = name(*value));
    }

    /// The values that it reads itself, and not in its blocks.
    pub fn operands(&self) -> impl Iterator<Item = Value> + use<> {
        let mut own = [None; 3];
        match *self {
            Self::Let(_, Formula::Apply(op, values)) => (0..op.arity()).for_each(|k| own[k] = Some(values[k])),
            Self::Let(_, Formula::Check { index, len, .. }) => own = [Some(index), Some(len), None],
            Self::Let(_, Formula::Copy(value) | Formula::Atomic(.., value))
            | Self::Assign(_, value)
            | Self::Store(_, value)
            | Self::If { condition: value, .. }
            | Self::Loop { condition: value, .. } => own[0] = Some(value),
            _ => (),
        }
        let address = self.element().map_or([None; 2], |element| [Some(element.offset), element.guard]);
        own.into_iter().chain(address).flatten()
    }
}

/// Visits each statement, and then those inside it.
pub(crate) fn visit<'a>(block: &'a [Statement], each: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        each(statement);
        statement.blocks().into_iter().for_each(|inner| visit(inner, each));
    }
}

/// Whether some statement, at any depth, is of a kind.
pub(crate) fn contains(block: &[Statement], is_wanted: &impl Fn(&Statement) -> bool) -> bool {
    let holds_one = |statement: &Statement| statement.blocks().into_iter().any(|inner| contains(inner, is_wanted));
    block.iter().any(|statement| is_wanted(statement) || holds_one(statement))
}
