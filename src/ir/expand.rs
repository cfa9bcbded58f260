//! Rewrites composite operations into simple ones, so that each is written once for all devices.
//! Invariant: afterwards complex values are only loaded, stored, reduced, taken apart and put together. Half floats are only
//! moved, and converted to and from `f32`. No operation remains that `expand_real` has a case for, but `Cast` and `Ln1p`.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use rustc_hash::FxHashMap;

use super::{Expr, Inst, Kernel, Op, Value, complex, special};
use crate::dtype::{DType, Scalar};

/// Instructions under construction; each distinct one is kept once.
#[derive(Default)]
struct Body {
    insts: RefCell<Vec<Inst>>,
    known: RefCell<FxHashMap<Inst, Value>>,
}

impl Body {
    fn push(&self, expr: Expr, dtype: DType) -> Term<'_> {
        let inst = Inst { expr, dtype };
        let value = *self.known.borrow_mut().entry(inst).or_insert_with(|| {
            let mut insts = self.insts.borrow_mut();
            insts.push(inst);
            insts.len() - 1
        });
        Term { body: self, value, dtype }
    }
}

/// A value under construction. Arithmetic on it appends instructions.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    body: &'a Body,
    value: Value,
    pub dtype: DType,
}

/// A term, or a number that becomes a literal of the other operand's type.
pub(super) trait IntoTerm<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> IntoTerm<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> IntoTerm<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.constant(self)
    }
}

impl<'a> Term<'a> {
    /// A literal of this term's type.
    pub fn constant(self, number: f64) -> Self {
        let dtype = self.dtype;
        let scalar =
            if dtype.is_float() { Scalar::float(dtype, number) } else { Scalar::integer(dtype, number as i128) };
        self.body.push(Expr::Literal(scalar), dtype)
    }

    /// Applies `op` to this term and the others.
    pub fn apply(self, op: Op, others: &[Self], dtype: DType) -> Self {
        let other = |k: usize| others.get(k).map_or(0, |term| term.value);
        self.body.push(Expr::Apply(op, [self.value, other(0), other(1)]), dtype)
    }

    pub fn unary(self, op: Op) -> Self {
        self.apply(op, &[], self.dtype)
    }

    pub fn binary(self, op: Op, other: impl IntoTerm<'a>) -> Self {
        self.apply(op, &[other.beside(self)], self.dtype)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            self
        } else if (dtype.is_half() || self.dtype.is_half()) && ![dtype, self.dtype].contains(&DType::F32) {
            if self.dtype == DType::F64 { self.rounded_to_odd() } else { self.cast(DType::F32) }.cast(dtype)
        } else {
            self.apply(Op::Cast, &[], dtype)
        }
    }

    /// Of the two `f32`s around an `f64`, the one whose last bit is set. Rounding that to fewer bits is as good as rounding once.
    fn rounded_to_odd(self) -> Self {
        let nearest = self.cast(DType::F32);
        let (bits, size) = (nearest.apply(Op::Reinterpret, &[], DType::U32), nearest.cast(DType::F64).abs());
        let (is_beyond, falls_short) = (size.greater(self.abs()), size.less(self.abs()));
        ((bits - is_beyond.cast(DType::U32)) | (is_beyond | falls_short).cast(DType::U32)).apply(
            Op::Reinterpret,
            &[],
            DType::F32,
        )
    }

    pub fn abs(self) -> Self {
        self.unary(Op::Abs)
    }

    pub fn equal(self, other: impl IntoTerm<'a>) -> Self {
        self.apply(Op::Equal, &[other.beside(self)], DType::Bool)
    }

    pub fn less(self, other: impl IntoTerm<'a>) -> Self {
        self.apply(Op::Less, &[other.beside(self)], DType::Bool)
    }

    pub fn greater(self, other: impl IntoTerm<'a>) -> Self {
        other.beside(self).less(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equal(f64::INFINITY)
    }

    pub fn if_else(self, then: Self, otherwise: impl IntoTerm<'a>) -> Self {
        self.apply(Op::Select, &[then, otherwise.beside(then)], then.dtype)
    }

    /// A part of a complex term.
    pub fn part(self, op: Op) -> Self {
        let whole = self.body.insts.borrow()[self.value].expr;
        match whole {
            Expr::Apply(Op::Complex, parts) => {
                Self { value: parts[usize::from(op == Op::Im)], dtype: self.dtype.real(), ..self }
            }
            _ => self.apply(op, &[], self.dtype.real()),
        }
    }
}

macro_rules! term_operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<'a, R: IntoTerm<'a>> $name<R> for Term<'a> {
            type Output = Self;
            fn $method(self, other: R) -> Self {
                self.binary(Op::$op, other)
            }
        }
    )*};
}
term_operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Op::Neg)
    }
}

impl Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Op::Not)
    }
}

/// A quotient of floats that is about to become an integer.
///
/// OpenCL lets a quotient of `f32` be 2.5 ulp off, so 6 / 3 may fall below 2. Dividing the exact residual too mends
/// that, and changes no quotient that was rounded correctly.
fn refined_quotient<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let rough = a / b;
    if a.dtype != DType::F32 {
        return rough;
    }
    // The residual of a tiny dividend would underflow.
    let scale = a.abs().less(0.5_f64.powi(60)).if_else(a.constant(2.0_f64.powi(80)), 1.0);
    let refined = rough + (-rough).apply(Op::MulAdd, &[b * scale, a * scale], a.dtype) / (b * scale);
    (rough.abs().greater(0.5) & refined.abs().less(f64::INFINITY)).if_else(refined, rough)
}

/// The quotient rounded down, and the remainder with the divisor's sign.
fn floor_division<'a>(a: Term<'a>, b: Term<'a>) -> (Term<'a>, Term<'a>) {
    let rest = a.binary(Op::Rem, b);
    let exact = rest.equal(0.0);
    let step_down = !exact & rest.less(0.0).binary(Op::Xor, b.less(0.0));
    let remainder = step_down.if_else(rest + b, rest);
    if a.dtype.is_integer() {
        return (a / b - step_down.cast(a.dtype), remainder);
    }
    // `a - rest` is a multiple of `b` but for rounding, so the quotient is snapped to the nearest integer.
    let near = refined_quotient(a - rest, b) - step_down.cast(a.dtype);
    let floor = near.unary(Op::Floor);
    let snapped = (near - floor).greater(0.5).if_else(floor + 1.0, floor);
    let zero = a.constant(0.0);
    let quotient = near.equal(0.0).if_else(zero.binary(Op::CopySign, a / b), snapped);
    (b.equal(0.0).if_else(a / b, quotient), exact.if_else(zero.binary(Op::CopySign, b), remainder))
}

/// The upper half of the 128-bit product of two `u64`s.
fn high_product<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let (low, high) = (|term: Term<'a>| term & f64::from(u32::MAX), |term: Term<'a>| term.binary(Op::Shr, 32.0));
    let first = high(a) * low(b) + high(low(a) * low(b));
    let second = low(a) * high(b) + low(first);
    high(a) * high(b) + high(first) + high(second)
}

fn expand_real<'a>(op: Op, terms: &[Term<'a>], dtype: DType) -> Term<'a> {
    let a = terms[0];
    match op {
        Op::Cast => a.cast(dtype),
        Op::Signum if dtype.is_float() => a.equal(a).if_else(a.constant(1.0).binary(Op::CopySign, a), a),
        Op::Signum => a.greater(0.0).cast(dtype) - a.less(0.0).cast(dtype),
        // PoCL's loses the least subnormals. Below 2⁻⁶⁰ the result is the argument.
        Op::Ln1p => a.abs().less(0.5_f64.powi(60)).if_else(a, a.unary(op)),
        Op::Recip => a.constant(1.0) / a,
        Op::ErfInv => special::erf_inv(a),
        Op::Gamma => special::gamma(a),
        Op::Expit => special::expit(a),
        Op::J0 | Op::J1 => special::bessel(a, op == Op::J1),
        Op::I0 => special::modified_bessel(a),
        Op::Scale => a.equal(0.0).if_else(a, a * terms[1]),
        Op::LogAddExp => special::log_add_exp(a, terms[1]),
        Op::XLogY => (a.equal(0.0) & terms[1].equal(terms[1])).if_else(a.constant(0.0), a * terms[1].unary(Op::Ln)),
        Op::MulHigh => high_product(a, terms[1]),
        Op::DivFloor => floor_division(a, terms[1]).0,
        Op::RemFloor => floor_division(a, terms[1]).1,
        Op::DivEuclid => {
            let b = terms[1];
            let quotient = if dtype.is_float() { refined_quotient(a, b).unary(Op::Trunc) } else { a / b };
            let adjusted = b.greater(0.0).if_else(quotient - 1.0, quotient + 1.0);
            a.binary(Op::Rem, b).less(0.0).if_else(adjusted, quotient)
        }
        Op::RemEuclid => {
            let rest = a.binary(Op::Rem, terms[1]);
            rest.less(0.0).if_else(rest + terms[1].abs(), rest)
        }
        _ => a.apply(op, &terms[1..], dtype),
    }
}

fn expand<'a>(op: Op, operands: &[Term<'a>], dtype: DType) -> Term<'a> {
    let first = operands[0];
    match op {
        Op::Log if !dtype.is_half() => expand(Op::Div, &[0, 1].map(|k| expand(Op::Ln, &operands[k..=k], dtype)), dtype),
        Op::NextAfter => special::next_after(first, operands[1]),
        Op::Signum if dtype.is_complex() => complex::direction(first),
        _ if dtype.is_complex() || operands.iter().any(|term| term.dtype.is_complex()) => {
            complex::expand(op, operands, dtype)
        }
        _ if first.dtype.is_half() && !matches!(op, Op::Cast | Op::Reinterpret) => {
            let wide = Vec::from_iter(operands.iter().map(|term| term.cast(DType::F32)));
            expand(op, &wide, if dtype.is_half() { DType::F32 } else { dtype }).cast(dtype)
        }
        _ => expand_real(op, operands, dtype),
    }
}

/// One operation in those that back ends implement, and the number of its result. Argument `k` stands for operand `k`.
pub(crate) fn expansion(op: Op, operands: &[DType], dtype: DType) -> (Vec<Inst>, Value) {
    let body = Body::default();
    let terms: Vec<_> = operands.iter().enumerate().map(|(k, &dtype)| body.push(Expr::Argument(k), dtype)).collect();
    let result = expand(op, &terms, dtype).value;
    (body.insts.take(), result)
}

impl Kernel {
    /// The same kernel in the operations that back ends implement.
    pub fn expanded(&self) -> Self {
        self.expanded_by(expand)
    }

    /// The same for the CPU, where one pass of `Hypot` gives the bits of the twenty that a complex `abs` becomes, and `Scale` has a loop.
    pub fn expanded_for_host(&self) -> Self {
        self.expanded_by(|op, operands, dtype| match operands {
            [z] if op == Op::Abs && z.dtype.is_complex() => z.part(Op::Re).binary(Op::Hypot, z.part(Op::Im)),
            [a, b] if op == Op::Scale && matches!(dtype, DType::F32 | DType::F64) => a.binary(op, *b),
            _ => expand(op, operands, dtype),
        })
    }

    fn expanded_by(&self, expand: for<'a> fn(Op, &[Term<'a>], DType) -> Term<'a>) -> Self {
        let body = Body::default();
        let mut terms: Vec<Term<'_>> = Vec::new();
        for &Inst { expr, dtype } in &self.insts {
            let operands: Vec<_> = expr.operands().iter().map(|&value| terms[value]).collect();
            terms.push(match expr {
                Expr::Apply(op, _) => expand(op, &operands, dtype),
                other => body.push(other.map_operands(|value| terms[value].value), dtype),
            });
        }
        let mut kernel = Self { insts: body.insts.take(), ..self.clone() };
        kernel.stores.iter_mut().for_each(|store| store.map_operands(|operand| terms[operand].value));
        // A check stays even if nothing uses its value, since it may report a stray index.
        kernel.retain(&kernel.needed_by(kernel.check_values()));
        kernel
    }
}
