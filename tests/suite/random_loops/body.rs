//! A loop as a value, which a failure prints.
//! An expression has no shape of its own: its statement, or the expression around it, asks for one.

use std::fmt;
use std::ops::Range;

use super::course::{Course, Cut, Extent};

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Minimum,
    Maximum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reducer {
    Sum,
    Min,
    Max,
    Argmin,
}

/// The type that a cast goes through.
#[derive(Clone, Copy, Debug)]
pub enum Through {
    Bool,
    U8,
    I16,
    F32,
}

#[derive(Debug)]
pub enum Indices {
    /// Host data, which differs at each step.
    Uploaded(u64),
    /// A vector's values, wrapped into range on the device.
    Computed(Box<Expression>),
}

#[derive(Debug)]
pub enum Expression {
    /// A slice of an array, or of an expression of that array's shape. It is broadcast along the axes that it lacks.
    View {
        array: usize,
        instead: Option<Box<Self>>,
        cuts: Vec<Cut>,
    },
    /// Times one scalar, plus another.
    Scaled(Course, Box<Self>),
    Binary(Operator, Box<[Self; 2]>),
    /// The third where the first is less than the second, and elsewhere the second.
    IfElse(Box<[Self; 3]>),
    /// Less its own sum, so that it has two uses.
    Centred(Box<Self>),
    /// An expression without this axis.
    Broadcast(usize, Box<Self>),
    /// An expression with one more axis.
    Reduce {
        reducer: Reducer,
        axis: usize,
        extent: Extent,
        of: Box<Self>,
    },
    ReduceAll {
        reducer: Reducer,
        extents: Vec<Extent>,
        of: Box<Self>,
    },
    /// See [`factor_axes`].
    Product {
        depth: Extent,
        vector_first: bool,
        factors: Box<[Self; 2]>,
    },
    Roll {
        axis: usize,
        shift: Course,
        of: Box<Self>,
    },
    /// The end of the first, and then the start of the second.
    Concatenate {
        axis: usize,
        seam: Course,
        parts: Box<[Self; 2]>,
    },
    Select {
        axis: usize,
        extent: Extent,
        indices: Indices,
        of: Box<Self>,
    },
    Cumsum(usize, Box<Self>),
    Cast(Through, Box<Self>),
}

/// The axes of the factors of a product. A vector is a vector times a matrix, or the reverse; three axes are a batch.
pub fn factor_axes<A: Clone>(result: &[A], depth: A, vector_first: bool) -> [Vec<A>; 2] {
    let (batch, own) = result.split_at(result.len().saturating_sub(2));
    let (rows, columns) = own.split_at(usize::from(own.len() == 2 || own.len() == 1 && !vector_first));
    let depth = &[depth][..];
    [[batch, rows, depth].concat(), [batch, depth, columns].concat()]
}

/// A part of an array that a statement writes.
#[derive(Debug)]
pub struct Region {
    pub array: usize,
    pub extents: Vec<Extent>,
    pub cuts: Vec<Cut>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assignment {
    Set,
    Add,
    Subtract,
}

#[derive(Debug)]
pub enum Action {
    Write(Region, Assignment, Expression),
    Fill(Region, Course),
    ScatterAdd {
        region: Region,
        axis: usize,
        count: Extent,
        indices: Indices,
        values: Expression,
    },
    /// Binds the array's name to a clone, a view or a pending expression, which later statements read and write.
    Bind(usize, Expression),
    Swap(usize, usize),
    /// Holds a value across later writes, and checks it afterwards.
    Keep(Vec<Extent>, Expression),
    Read(usize),
    Eval(usize),
    Flush(usize),
    ToStream {
        array: usize,
        stream: usize,
    },
}

/// The steps at which a statement runs.
#[derive(Debug)]
pub enum When {
    Always,
    Every(usize),
    During(Range<usize>),
}

impl When {
    pub fn holds(&self, step: usize) -> bool {
        match self {
            Self::Always => true,
            Self::Every(period) => (step + 1).is_multiple_of(*period),
            Self::During(steps) => steps.contains(&step),
        }
    }
}

pub struct Program {
    /// Of the arrays' first values.
    pub seed: u64,
    pub shapes: Vec<Vec<usize>>,
    /// The stream of each array at the start.
    pub streams: Vec<usize>,
    pub steps: usize,
    pub body: Vec<(When, Action)>,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} steps on arrays {:?} of streams {:?}", self.steps, self.shapes, self.streams)?;
        self.body.iter().try_for_each(|(when, action)| writeln!(f, "    {when:?}: {action:?}"))
    }
}
