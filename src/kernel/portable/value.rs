//! The values and variables of a kernel that is being traced.

use std::fmt;
use std::marker::PhantomData;

use num_complex::Complex;

use super::trace::{self, Place, Token, Trace};
use crate::array::{Element, Float, scalar};
use crate::dtype::Scalar;
use crate::ir::procedure::Formula;
use crate::ir::{Op, Value};

/// A number that each work-item has for itself. It has the operators and functions of an
/// [`OffloadArray`](crate::OffloadArray), with the same results.
///
/// It can be used only inside the closure that made it: that of the kernel, of a `when` or of a loop.
pub struct Val<T> {
    token: Token,
    element: PhantomData<T>,
}

/// A [`Val`] that can be changed under a condition or in a loop. Made by [`Builder::var`](super::Builder::var).
#[must_use]
pub struct Var<T>(pub(super) Val<T>);

pub(super) mod sealed {
    pub(crate) enum Term {
        Constant(super::Scalar),
        Value(super::Token, crate::DType),
        Variable(super::Token, crate::DType),
    }

    pub(crate) trait ToTerm<T> {
        fn term(&self) -> Term;
    }
}
use sealed::Term;

/// The other side of an operation on a [`Val<T>`]: a `T`, a `Val<T>`, or a [`Var<T>`] as it is now.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand for a `Val<{T}>`",
    note = "types never mix silently: convert a value with `.cast()`; ids and indices are `i64`"
)]
pub trait Operand<T>: Factor<T> {}

/// The right side of `*` and `/`: any [`Operand`], and for a complex value a real one too.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot multiply or divide a `Val<{T}>`",
    note = "types never mix silently: convert a value with `.cast()`"
)]
pub trait Factor<T>: sealed::ToTerm<T> {}

macro_rules! operands {
    ($($type:ty, |$operand:ident| $term:expr;)*) => {$(
        impl<T: Element> Operand<T> for $type {}
        operands!(@factor Element, T, $type, $operand, $term);
        operands!(@factor Float, Complex<T>, $type, $operand, $term);
    )*};
    (@factor $bound:ident, $element:ty, $type:ty, $operand:ident, $term:expr) => {
        impl<T: $bound> Factor<$element> for $type {}
        impl<T: $bound> sealed::ToTerm<$element> for $type {
            fn term(&self) -> Term {
                let $operand = self;
                $term
            }
        }
    };
}

operands! {
    T, |value| Term::Constant(scalar(*value));
    Val<T>, |value| Term::Value(value.token, T::DTYPE);
    &Val<T>, |value| Term::Value(value.token, T::DTYPE);
    Var<T>, |variable| Term::Variable(variable.0.token, T::DTYPE);
}

impl Trace {
    pub(super) fn term(&mut self, term: &Term, place: Place) -> Value {
        match *term {
            Term::Constant(scalar) => self.literal(scalar, place),
            Term::Value(token, dtype) => self.value(token, dtype, place),
            Term::Variable(token, dtype) => {
                let variable = self.value(token, dtype, place);
                self.read(variable, place)
            }
        }
    }

    pub(super) fn val<T>(&self, value: Value) -> Val<T> {
        Val { token: self.token(value), element: PhantomData }
    }
}

/// These have the names of an array's, since the two share their functions.
impl<T: Element> Val<T> {
    #[track_caller]
    pub(super) fn of(operand: &impl Operand<T>) -> Self {
        trace::with(|trace, place| {
            let value = trace.term(&operand.term(), place);
            trace.val(value)
        })
    }

    /// Its value, if it is a constant integer.
    pub(super) fn literal(&self) -> Option<i128> {
        trace::with(|trace, place| {
            let value = trace.term(&self.own(), place);
            if let Some(Formula::Literal(scalar)) = trace.origins[value].formula { scalar.as_integer() } else { None }
        })
    }

    /// `+=` and its like only give a Rust variable another `Val`, so the next trip of a loop would not see that.
    #[track_caller]
    pub(super) fn refuse_to_carry(&self) {
        trace::with(|trace, place| {
            let value = trace.term(&self.own(), place);
            if trace.is_before_loop(value) {
                trace.refuse(
                    place,
                    "a `Val` from before a loop is the same in every trip; to change it, make it a `k.var`",
                );
            }
        });
    }

    fn own(&self) -> Term {
        Term::Value(self.token, T::DTYPE)
    }

    #[track_caller]
    fn apply<U: Element>(op: Op, terms: &[Term]) -> Val<U> {
        trace::with(|trace, place| {
            let operands: Vec<Value> = terms.iter().map(|term| trace.term(term, place)).collect();
            let result = trace.apply(op, &operands, U::DTYPE, place);
            trace.val(result)
        })
    }

    #[track_caller]
    pub(crate) fn unary<U: Element>(&self, _: &str, op: Op) -> Val<U> {
        Self::apply(op, &[self.own()])
    }

    #[track_caller]
    pub(crate) fn binary<U: Element>(&self, _: &str, op: Op, right: impl Factor<T>) -> Val<U> {
        match right.term() {
            Term::Constant(exponent) if op == Op::Pow && exponent.parts() == Some([2.0, 0.0]) => {
                Self::apply(Op::Mul, &[self.own(), self.own()])
            }
            right => Self::apply(op, &[self.own(), right]),
        }
    }

    #[track_caller]
    pub(super) fn reflected<U: Element>(&self, _: &str, op: Op, left: impl Factor<T>) -> Val<U> {
        Self::apply(op, &[left.term(), self.own()])
    }

    #[track_caller]
    pub(crate) fn ternary<U: Element>(
        &self,
        _: &str,
        op: Op,
        second: impl Operand<U>,
        third: impl Operand<U>,
    ) -> Val<U> {
        Self::apply(op, &[self.own(), second.term(), third.term()])
    }

    #[track_caller]
    pub(super) fn with_number<U: Element>(&self, _: &str, op: Op, number: i128) -> Val<U> {
        Self::apply(op, &[self.own(), Term::Constant(Scalar::integer(T::DTYPE, number))])
    }

    /// Converts as Rust's `as` does. To `bool` it is `!= 0`; a complex number gives its real part to any other real type.
    #[track_caller]
    pub fn cast<U: Element>(&self) -> Val<U> {
        self.unary("cast", Op::Cast)
    }
}

impl Val<bool> {
    /// `then` where this is true, and else `otherwise`. Both have been computed, so it does not guard a `get`:
    /// [`when`](super::Builder::when) does.
    #[track_caller]
    pub fn if_else<T: Element>(&self, then: impl Operand<T>, otherwise: impl Operand<T>) -> Val<T> {
        self.ternary("choose between", Op::Select, then, otherwise)
    }
}

impl<T: Element> Var<T> {
    /// What it holds now.
    #[track_caller]
    pub fn get(&self) -> Val<T> {
        Val::of(self)
    }

    /// Gives it another value.
    #[track_caller]
    pub fn set(&self, value: impl Operand<T>) {
        trace::with(|trace, place| {
            let (variable, value) = (trace.term(&self.0.own(), place), trace.term(&value.term(), place));
            trace.assign(variable, value, place);
        });
    }
}

/// Makes some handles `Copy` and `Debug`, whatever their element.
macro_rules! handles {
    ($($name:ident),*) => {$(
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T: Element> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{}>", stringify!($name), T::DTYPE)
            }
        }
    )*};
}
pub(super) use handles;

handles!(Val, Var);
