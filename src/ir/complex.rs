//! Complex arithmetic and functions in terms of real ones, without branches.
//!
//! Branch cuts and signs of zero are C99's, as are the functions of infinity and NaN.
//! The inverse functions and `tanh` follow W. Kahan, "Branch Cuts for
//! Complex Elementary Functions" (1987).

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use super::Op;
use super::expand::Term;
use crate::dtype::DType;

#[derive(Clone, Copy)]
struct Complex<'a> {
    re: Term<'a>,
    im: Term<'a>,
}

/// The limits of a floating-point type that the formulas steer around.
struct Limits {
    /// The parts of a number between 2^least and 2^greatest can be squared. At the low end there is room for the
    /// smaller part's square, which some devices would flush to zero if it were subnormal.
    least: i32,
    greatest: i32,
    /// Even powers of two that bring larger and smaller numbers into that range.
    shrink: i32,
    grow: i32,
    /// `exp` of more than this is close to overflow.
    exp: f64,
}

impl Limits {
    fn of(term: Term<'_>) -> Self {
        match term.dtype {
            DType::F32 => Self { least: -40, greatest: 60, shrink: -70, grow: 90, exp: 80.0 },
            _ => Self { least: -450, greatest: 500, shrink: -600, grow: 600, exp: 700.0 },
        }
    }
}

fn two_to(exponent: i32) -> f64 {
    libm::ldexp(1.0, exponent)
}

/// `factor · sinh(x)` and `other · cosh(x)`, which may be finite though `cosh(x)` is not.
fn times_sinh_cosh<'a>(x: Term<'a>, factor: Term<'a>, other: Term<'a>) -> (Term<'a>, Term<'a>) {
    let large = x.abs().greater(Limits::of(x).exp);
    let root = (x.abs() * 0.5).unary(Op::Exp);
    let sinh = large.if_else(root.binary(Op::CopySign, x) * 0.5 * factor * root, x.unary(Op::Sinh) * factor);
    let cosh = large.if_else(root * 0.5 * other * root, x.unary(Op::Cosh) * other);
    let signed_zero = factor * x.constant(1.0).binary(Op::CopySign, x);
    let sinh = (x.equal(0.0) & factor.is_nan()).if_else(x, sinh);
    (factor.equal(0.0).if_else(signed_zero, sinh), other.equal(0.0).if_else(other, cosh))
}

impl Term<'_> {
    fn is_nan(self) -> Self {
        !self.equal(self)
    }

    /// `size` in place of NaN, if that is infinite: a number of infinite size is infinite at any angle.
    fn or_infinite(self, size: Self) -> Self {
        (self.is_nan() & size.is_infinite()).if_else(size, self)
    }
}

impl<'a> Complex<'a> {
    fn new(re: Term<'a>, im: Term<'a>) -> Self {
        Self { re, im }
    }

    fn of(term: Term<'a>) -> Self {
        if term.dtype.is_complex() {
            Self::new(term.part(Op::Re), term.part(Op::Im))
        } else {
            Self::new(term, term.constant(0.0))
        }
    }

    fn map(self, f: impl Fn(Term<'a>) -> Term<'a>) -> Self {
        Self::new(f(self.re), f(self.im))
    }

    fn select(condition: Term<'a>, then: Self, otherwise: Self) -> Self {
        Self::new(condition.if_else(then.re, otherwise.re), condition.if_else(then.im, otherwise.im))
    }

    fn real(self, number: f64) -> Self {
        Self::of(self.re.constant(number))
    }

    fn times_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    fn over_i(self) -> Self {
        Self::new(self.im, -self.re)
    }

    fn is_zero(self) -> Term<'a> {
        self.re.equal(0.0) & self.im.equal(0.0)
    }

    fn is_infinite(self) -> Term<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn norm_sqr(self) -> Term<'a> {
        self.re * self.re + self.im * self.im
    }

    fn times(self, w: Self) -> Self {
        Self::new(self.re * w.re - self.im * w.im, self.re * w.im + self.im * w.re)
    }

    /// `f(k)`, where 2^k scales this number so that its parts can be squared; k is 0 for all but extreme numbers.
    fn scale(self, f: impl Fn(i32) -> f64) -> Term<'a> {
        let limits = Limits::of(self.re);
        let size = self.re.abs() + self.im.abs();
        let small = size.less(two_to(limits.least)).if_else(size.constant(f(limits.grow)), f(0));
        size.greater(two_to(limits.greatest)).if_else(size.constant(f(limits.shrink)), small)
    }

    fn scaled(self) -> Self {
        self.map(|part| part * self.scale(two_to))
    }

    fn abs(self) -> Term<'a> {
        let length = self.scaled().norm_sqr().unary(Op::Sqrt) * self.scale(|k| two_to(-k));
        self.is_infinite().if_else(length.constant(f64::INFINITY), length)
    }

    fn arg(self) -> Term<'a> {
        self.im.binary(Op::Atan2, self.re)
    }

    fn over(self, w: Self) -> Self {
        let (a, b) = (self.scaled(), w.scaled());
        let quotient = Self::new(a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im).map(|part| part / b.norm_sqr());
        // Equal scales cancel. Undoing them one after the other could overflow in between.
        let cancel = self.scale(two_to).equal(w.scale(two_to));
        let undo = |part: Term<'a>| cancel.if_else(part, part * w.scale(two_to) * self.scale(|k| two_to(-k)));
        let by_zero = self.map(|part| part / w.re);
        let direction = w.map(|part| part.is_infinite().cast(part.dtype).binary(Op::CopySign, part));
        let by_infinity = a.times(Self::new(direction.re, -direction.im)).map(|part| part * 0.0);
        Self::select(w.is_zero(), by_zero, Self::select(w.is_infinite(), by_infinity, quotient.map(undo)))
    }

    fn sqrt(self) -> Self {
        let scaled = self.scaled();
        let larger = ((scaled.re.abs() + scaled.norm_sqr().unary(Op::Sqrt)) * 0.5).unary(Op::Sqrt);
        let larger =
            self.is_infinite().if_else(larger.constant(f64::INFINITY), larger * self.scale(|k| two_to(-k / 2)));
        let smaller = (larger.equal(0.0) | self.im.is_infinite()).if_else(larger, self.im.abs() / (larger * 2.0));
        let root = Self::select(self.re.less(0.0), Self::new(smaller, larger), Self::new(larger, smaller));
        Self::new(root.re, root.im.binary(Op::CopySign, self.im))
    }

    fn ln(self) -> Self {
        let far = self.scaled().norm_sqr().unary(Op::Ln) * 0.5 - self.scale(|k| f64::from(k) * LN_2);
        // Near the unit circle the logarithm is small, and needs the squares' rounding errors.
        let (a, b) = (self.re.abs(), self.im.abs());
        let (long, short) = (a.binary(Op::Maximum, b), a.binary(Op::Minimum, b));
        let error = |x: Term<'a>| x.apply(Op::MulAdd, &[x, -(x * x)], x.dtype);
        let near = (long * long - 1.0 + short * short + (error(long) + error(short))).unary(Op::Ln1p) * 0.5;
        let re = (self.norm_sqr().greater(0.5) & self.norm_sqr().less(2.0)).if_else(near, far);
        Self::new(self.is_infinite().if_else(re.constant(f64::INFINITY), re), self.arg())
    }

    fn exp(self) -> Self {
        let large = self.re.greater(Limits::of(self.re).exp);
        let first = large.if_else(self.re * 0.5, self.re).unary(Op::Exp);
        let second = large.if_else(first, 1.0);
        let angle = (self.re.equal(f64::NEG_INFINITY) & !self.im.abs().less(f64::INFINITY)).if_else(first, self.im);
        let im = angle.equal(0.0).if_else(angle, first * angle.unary(Op::Sin) * second);
        Self::new((first * angle.unary(Op::Cos) * second).or_infinite(self.re), im)
    }

    fn pow(self, w: Self) -> Self {
        let ln = self.ln();
        let real_power = Self::new(w.re * ln.re, w.re * ln.im);
        let power = Self::select(w.im.equal(0.0), real_power, w.times(ln)).exp();
        let power = Self::select(self.is_zero() & w.re.greater(0.0), self.real(0.0), power);
        Self::select(w.is_zero(), self.real(1.0), power)
    }

    fn sinh(self) -> Self {
        let (re, im) = times_sinh_cosh(self.re, self.im.unary(Op::Cos), self.im.unary(Op::Sin));
        Self::new(re.or_infinite(self.re), im)
    }

    fn cosh(self) -> Self {
        let (im, re) = times_sinh_cosh(self.re, self.im.unary(Op::Sin), self.im.unary(Op::Cos));
        Self::new(re.or_infinite(self.re.abs()), im)
    }

    fn tanh(self) -> Self {
        let (tan, sinh) = (self.im.unary(Op::Tan), self.re.unary(Op::Sinh));
        let secant_sqr = tan * tan + 1.0;
        let divisor = secant_sqr * sinh * sinh + 1.0;
        let near = Self::new(secant_sqr * (sinh * sinh + 1.0).unary(Op::Sqrt) * sinh / divisor, tan / divisor);
        let one = tan.constant(1.0).binary(Op::CopySign, self.re);
        let far = Self::new(one, tan / secant_sqr * 4.0 * (self.re.abs() * -2.0).unary(Op::Exp));
        let saturated = if self.re.dtype == DType::F32 { 10.0 } else { 22.0 };
        let result = Self::select(self.re.abs().greater(saturated) & !tan.is_nan(), far, near);
        let re = self.re.is_infinite().if_else(one, result.re);
        let is_real = self.im.equal(0.0) | (self.re.is_infinite() & tan.is_nan());
        Self::new(re, is_real.if_else(tan.constant(0.0).binary(Op::CopySign, self.im), result.im))
    }

    /// √(1 − z) and √(1 + z).
    fn roots(self) -> (Self, Self) {
        (Self::new(-self.re + 1.0, -self.im).sqrt(), Self::new(self.re + 1.0, self.im).sqrt())
    }

    /// |Im asin z|, which is also |Im acos z| and Re acosh z.
    fn arc_height(self) -> Term<'a> {
        let (minus, plus) = self.roots();
        let near = (minus.re * plus.im - minus.im * plus.re).abs().unary(Op::Asinh);
        self.is_huge().if_else(self.ln().re + LN_2, near)
    }

    fn is_huge(self) -> Term<'a> {
        self.scale(f64::from).less(0.0) | self.is_infinite()
    }

    fn asin(self) -> Self {
        let (minus, plus) = self.roots();
        let adjacent = self.is_huge().if_else(self.im.abs(), minus.re * plus.re - minus.im * plus.im);
        let re = self.re.equal(0.0).if_else(self.re, self.re.binary(Op::Atan2, adjacent));
        Self::new(re, self.arc_height().binary(Op::CopySign, self.im))
    }

    fn acos(self) -> Self {
        let (minus, plus) = self.roots();
        let re = self.is_huge().if_else(self.arg().abs(), minus.re.binary(Op::Atan2, plus.re) * 2.0);
        Self::new(
            self.re.equal(0.0).if_else(re.constant(FRAC_PI_2), re),
            self.arc_height().binary(Op::CopySign, -self.im),
        )
    }

    fn acosh(self) -> Self {
        Self::new(self.arc_height(), self.im.is_nan().if_else(self.im, self.acos().re.binary(Op::CopySign, self.im)))
    }

    fn atanh(self) -> Self {
        let (x, y) = (self.re.abs(), self.im);
        let gap = Self::new(-x + 1.0, y);
        // Beside the pole at 1 the squared distance underflows.
        let at_pole = (y.abs().unary(Op::Ln) - LN_2) * -0.5;
        let re = gap.scale(f64::from).greater(0.0).if_else(at_pole, (x * 4.0 / gap.norm_sqr()).unary(Op::Ln1p) * 0.25);
        let near = Self::new(re, (y * 2.0).binary(Op::Atan2, gap.re * (x + 1.0) - y * y) * 0.5);
        let far = Self::new(self.real(1.0).over(self).re, y.constant(FRAC_PI_2).binary(Op::CopySign, y));
        let result = Self::select(self.is_huge(), far, near);
        let re = (x.equal(0.0) | self.is_infinite()).if_else(x.constant(0.0), result.re);
        Self::new(re.binary(Op::CopySign, self.re), y.is_nan().if_else(y, result.im))
    }
}

/// A number other than 0, over its magnitude. It is first brought near 1, so that the magnitude neither overflows nor loses digits.
pub(super) fn direction(term: Term<'_>) -> Term<'_> {
    let z = Complex::of(term);
    let largest = z.re.abs().binary(Op::Maximum, z.im.abs());
    let z = z.map(|part| part.is_infinite().if_else(part.constant(1.0).binary(Op::CopySign, part), part / largest));
    let size = z.re.binary(Op::Hypot, z.im);
    (z.re / size).apply(Op::Complex, &[z.im / size], term.dtype)
}

/// An operation with a complex operand or result, as real operations.
pub(super) fn expand<'a>(op: Op, terms: &[Term<'a>], dtype: DType) -> Term<'a> {
    let z = || Complex::of(terms[0]);
    let w = || Complex::of(terms[1]);
    let is_real = |k: usize| !terms[k].dtype.is_complex();
    let equal = || z().re.equal(w().re) & z().im.equal(w().im);
    let result = match op {
        Op::Re => return z().re,
        Op::Im => return z().im,
        Op::Abs => return z().abs(),
        Op::Arg => return z().arg(),
        Op::Equal => return equal(),
        Op::NotEqual => return !equal(),
        Op::Cast if dtype == DType::Bool => return !z().is_zero(),
        Op::Cast if !dtype.is_complex() => return z().re.cast(dtype),
        Op::Cast if is_real(0) => Complex::of(terms[0].cast(dtype.real())),
        Op::Cast => z().map(|part| part.cast(dtype.real())),
        Op::Complex => Complex::new(terms[0], terms[1]),
        Op::Select => Complex::select(terms[0], w(), Complex::of(terms[2])),
        Op::Neg => z().map(|part| -part),
        Op::Conj => Complex::new(z().re, -z().im),
        Op::Add | Op::Sub => Complex::new(z().re.binary(op, w().re), z().im.binary(op, w().im)),
        // A real factor scales each part. As a complex number its zero would turn an infinite part into NaN.
        Op::Mul | Op::Div if is_real(1) => z().map(|part| part.binary(op, terms[1])),
        Op::Mul if is_real(0) => w().map(|part| terms[0] * part),
        Op::Mul => z().times(w()),
        Op::Scale if is_real(1) => Complex::select(z().is_zero(), z(), z().map(|part| part * terms[1])),
        Op::Scale => Complex::select(z().is_zero(), z(), z().times(w())),
        Op::Div => z().over(w()),
        Op::Pow => z().pow(w()),
        Op::Sqrt => z().sqrt(),
        Op::Exp => z().exp(),
        Op::Exp2 => z().map(|part| part * LN_2).exp(),
        Op::Ln => z().ln(),
        Op::Log2 => z().ln().map(|part| part * LOG2_E),
        Op::Log10 => z().ln().map(|part| part * LOG10_E),
        Op::Sinh => z().sinh(),
        Op::Cosh => z().cosh(),
        Op::Tanh => z().tanh(),
        Op::Sin => z().times_i().sinh().over_i(),
        Op::Cos => z().times_i().cosh(),
        Op::Tan => z().times_i().tanh().over_i(),
        Op::Asin => z().asin(),
        Op::Acos => z().acos(),
        Op::Atan => z().times_i().atanh().over_i(),
        Op::Asinh => z().over_i().asin().times_i(),
        Op::Acosh => z().acosh(),
        Op::Atanh => z().atanh(),
        _ => unreachable!("the element traits offer no complex {op:?}"),
    };
    result.re.apply(Op::Complex, &[result.im], dtype)
}
