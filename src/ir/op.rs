//! The scalar operations and the reducers.

use crate::dtype::{DType, Scalar};

/// A scalar operation, with the meaning that `docs/guarantees.md` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[rustfmt::skip]
pub(crate) enum Op {
    // One operand. `Reinterpret` keeps the bits, between a float and the unsigned integer of its size.
    Cast, Reinterpret, Neg, Not, Abs, Signum, Re, Im, Conj, Arg,
    Floor, Ceil, Trunc, Round, RoundTiesEven, Sqrt, Recip,
    Cbrt, Exp, Exp2, ExpM1, Ln, Log2, Log10, Ln1p,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    Erfc, ErfInv, Gamma, LnGamma, Expit, J0, J1, I0, Erf,
    // Two operands. `Scale` is `Mul`, but is 0 wherever its first is, even if the second is not finite.
    Add, Sub, Mul, Scale, Div, Rem, DivFloor, RemFloor, DivEuclid, RemEuclid, Pow, Log, LogAddExp, XLogY, Atan2, Hypot, MulHigh, NextAfter,
    And, Or, Xor, Shl, Shr, Minimum, Maximum, CopySign, Equal, NotEqual, Less, LessEqual, Complex,
    // Three operands.
    Select, MulAdd,
    // Half of a random block, from the two halves of its counter and its key. All are `u64`.
    PhiloxLow, PhiloxHigh,
}

impl Op {
    pub fn arity(self) -> usize {
        1 + usize::from(self >= Self::Add) + usize::from(self >= Self::Select)
    }

    /// Roughly how many additions the operation is worth.
    pub fn cost(self) -> u32 {
        match self {
            Self::PhiloxLow | Self::PhiloxHigh => 40,
            Self::ErfInv | Self::Gamma | Self::LnGamma | Self::J0 | Self::J1 | Self::I0 => 100,
            Self::Log | Self::LogAddExp => 40,
            Self::Div | Self::Sqrt | Self::Recip | Self::NextAfter => 8,
            _ if (Self::Cbrt..=Self::Erf).contains(&self) || (Self::Rem..=Self::Hypot).contains(&self) => 16,
            _ => 1,
        }
    }
}

/// An associative and commutative fold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reducer {
    Sum,
    Product,
    Min,
    Max,
    ArgMin,
    ArgMax,
}

impl Reducer {
    /// Whether the result is the position of an element, and not a value.
    pub fn locates(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }

    /// The value that changes no fold of elements of `dtype`.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            // Adding +0 would turn a sum of −0 into +0.
            Self::Sum => Scalar::negative_zero(dtype),
            Self::Product => Scalar::integer(dtype, 1),
            Self::Min | Self::ArgMin if dtype.is_float() => Scalar::float(dtype, f64::INFINITY),
            Self::Max | Self::ArgMax if dtype.is_float() => Scalar::float(dtype, f64::NEG_INFINITY),
            Self::Min | Self::ArgMin => Scalar::integer(dtype, dtype.integer_range().1),
            Self::Max | Self::ArgMax => Scalar::integer(dtype, dtype.integer_range().0),
        }
    }

    /// An upper bound on the size of a partial result over elements of `dtype`.
    pub fn partial_size(self, dtype: DType) -> usize {
        if self.locates() { 16 } else { dtype.size() }
    }
}
