//! The rules of elementwise operations. Half floats take their derivatives in `f32`.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

use super::Call;
use super::special::{digamma, i1};
use crate::dtype::Scalar;
use crate::grad::value::Value;
use crate::handle::Kept;
use crate::ir::Op;

pub(super) fn map(op: Op, mut call: Call<'_>) {
    let g = call.take();
    for input in 0..op.arity() {
        // The second of these gives only a sign or a direction.
        if input == 0 || !matches!(op, Op::CopySign | Op::NextAfter) {
            call.give(input, |call| Operands { call, op, g: &g }.cotangent(input));
        }
    }
}

struct Operands<'a> {
    call: &'a Call<'a>,
    op: Op,
    g: &'a Value,
}

/// 0 becomes ∞, so that a quotient by it is 0.
pub(super) fn as_divisor(size: &Value) -> Value {
    size.equal(0.0).if_else(f64::INFINITY, size)
}

impl Operands<'_> {
    /// An operand, or after those the result.
    fn get(&self, number: usize) -> Value {
        match self.call.kept[number] {
            Kept::Scalar(scalar) => self.g.full(&[], scalar),
            _ => self.call.kept(number),
        }
        .widened()
    }

    /// An operand that is a finite real number.
    fn number(&self, number: usize) -> Option<f64> {
        let Kept::Scalar(scalar) = &self.call.kept[number] else { return None };
        Scalar::parts(scalar).filter(|[re, im]| re.is_finite() && *im == 0.0).map(|[re, _]| re)
    }

    fn times(&self, derivative: Value) -> Value {
        self.g.widened().scaled(derivative.conj())
    }

    fn cotangent(&self, input: usize) -> Value {
        let (g, is_first) = (self.g, input == 0);
        match self.op {
            Op::Cast | Op::Re | Op::Add | Op::NextAfter => g.clone(),
            Op::Neg => -g,
            Op::Conj => g.conj(),
            Op::Im => g.times_i(),
            Op::Sub | Op::Complex | Op::Rem | Op::RemFloor | Op::RemEuclid if is_first => g.clone(),
            Op::Sub => -g,
            Op::Complex => g.unary(Op::Im),
            Op::MulAdd if input == 2 => g.clone(),
            Op::Mul | Op::Scale | Op::MulAdd => {
                self.number(1 - input).map_or_else(|| self.times(self.get(1 - input)), |factor| g * factor)
            }
            Op::Div if is_first => match self.number(1).filter(|&divisor| divisor != 0.0) {
                Some(divisor) => g / divisor,
                None => self.times(1.0 / self.get(1)),
            },
            Op::Select if input == 1 => self.get(0).if_else(g, 0.0),
            Op::Select => self.get(0).if_else(0.0, g),
            Op::Minimum | Op::Maximum => {
                let (own, other, g) = (self.get(input), self.get(1 - input), g.widened());
                let loses = if self.op == Op::Minimum { other.less(&own) } else { own.less(&other) };
                loses.if_else(0.0, own.equal(other).if_else(&g * 0.5, &g))
            }
            Op::Abs => {
                let x = self.get(0);
                g.widened().scaled(x.equal(0.0).if_else(0.0, x.unary(Op::Signum)))
            }
            Op::Arg => {
                let z = self.get(0);
                g.times_i().scaled(z.equal(0.0).if_else(0.0, 1.0 / z.conj()))
            }
            Op::Signum => {
                let (z, direction) = (self.get(0), self.get(0).unary(Op::Signum));
                g.scaled(direction.conj()).unary(Op::Im).times_i().scaled(direction / z.unary(Op::Abs))
            }
            _ if self.op.arity() == 1 => self.times(self.slope()),
            _ => self.times(self.partial(input)),
        }
    }

    /// The derivative of a function of one operand.
    fn slope(&self) -> Value {
        let (x, y) = (|| self.get(0), || self.get(1));
        let of = |op: Op| x().unary(op);
        let root = |value: Value| value.unary(Op::Sqrt);
        let bell = || (-(x() * x())).unary(Op::Exp);
        match self.op {
            Op::Sqrt => 0.5 / y(),
            Op::Recip => -(y() * y()),
            Op::Cbrt => (1.0 / 3.0) / (y() * y()),
            Op::Exp => y(),
            Op::Exp2 => y() * LN_2,
            Op::ExpM1 => of(Op::Exp),
            Op::Ln => 1.0 / x(),
            Op::Log2 => LOG2_E / x(),
            Op::Log10 => LOG10_E / x(),
            Op::Ln1p => 1.0 / (x() + 1.0),
            Op::Sin => of(Op::Cos),
            Op::Cos => -of(Op::Sin),
            Op::Tan => y() * y() + 1.0,
            Op::Asin => 1.0 / (root(1.0 - x()) * root(x() + 1.0)),
            Op::Acos => -1.0 / (root(1.0 - x()) * root(x() + 1.0)),
            Op::Atan => 1.0 / (x() * x() + 1.0),
            Op::Sinh => of(Op::Cosh),
            Op::Cosh => of(Op::Sinh),
            Op::Tanh => 1.0 - y() * y(),
            Op::Asinh if self.g.is_complex() => 1.0 / root(x() * x() + 1.0),
            Op::Asinh => 1.0 / x().binary(Op::Hypot, 1.0),
            Op::Acosh => 1.0 / (root(x() - 1.0) * root(x() + 1.0)),
            Op::Atanh => 1.0 / ((1.0 - x()) * (x() + 1.0)),
            Op::Erf => bell() * FRAC_2_SQRT_PI,
            Op::Erfc => bell() * -FRAC_2_SQRT_PI,
            Op::ErfInv => (y() * y()).unary(Op::Exp) / FRAC_2_SQRT_PI,
            Op::Gamma => of(Op::Gamma) * digamma(&x()),
            Op::LnGamma => digamma(&x()),
            Op::Expit => y() * (1.0 - y()),
            Op::J0 => -of(Op::J1),
            Op::J1 => x().equal(0.0).if_else(0.5, of(Op::J0) - of(Op::J1) / x()),
            Op::I0 => i1(&x()),
            other => unreachable!("{other:?} gives no tracked result"),
        }
    }

    /// The derivative of a function of two operands, by one of them.
    fn partial(&self, input: usize) -> Value {
        let (a, b) = (|| self.get(0), || self.get(1));
        let result = || a().binary(self.op, b());
        let ln = |value: Value| value.unary(Op::Ln);
        match (self.op, input) {
            (Op::Div, _) => -(self.get(2) / b()),
            (Op::Rem | Op::RemFloor | Op::RemEuclid, _) => ((result() - a()) / b()).unary(Op::Round),
            (Op::Pow, 0) => match self.number(1) {
                Some(0.0) => self.g.widened().filled(&[], 0.0),
                Some(1.0) => self.g.widened().filled(&[], 1.0),
                Some(3.0) => a() * a() * 3.0,
                Some(exponent) => a().binary(Op::Pow, exponent - 1.0) * exponent,
                None => b().scaled(a().binary(Op::Pow, b() - 1.0)),
            },
            (Op::Pow, _) => result().scaled(ln(a())),
            (Op::Log, 0) => 1.0 / (a() * ln(b())),
            (Op::Log, _) => -(result() / (b() * ln(b()))),
            (Op::LogAddExp, _) => {
                let gap = self.get(input) - self.get(1 - input);
                a().equal(b()).binary(Op::And, gap.is_nan()).if_else(0.5, gap.unary(Op::Expit))
            }
            (Op::XLogY, 0) => ln(b()),
            (Op::XLogY, _) => a().scaled(1.0 / b()),
            (Op::Hypot, _) => self.get(input) / as_divisor(&result()),
            (Op::Atan2, _) => {
                let size = as_divisor(&a().binary(Op::Hypot, b()));
                (if input == 0 { b() } else { -a() }) / &size / size
            }
            (Op::CopySign, _) => {
                a().equal(0.0).if_else(0.0, a().unary(Op::Signum) * b().filled(&[], 1.0).binary(Op::CopySign, b()))
            }
            (other, _) => unreachable!("{other:?} gives no tracked result"),
        }
    }
}
