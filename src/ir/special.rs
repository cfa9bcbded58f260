//! The special functions that some device lacks, in simple operations. Each computes all its pieces, and then chooses.

use std::f64::consts::{LN_2, PI};

use super::Op;
use super::expand::Term;
use super::fits::{self, Fit};
use crate::dtype::DType;

/// Below this, Γ is a product of exact factors, and so exact for whole numbers.
const GAMMA_FACTORS: u8 = 12;

impl Fit {
    fn at<'a>(&self, u: Term<'a>) -> Term<'a> {
        let terms = if u.dtype == DType::F32 { self.single } else { self.double };
        let (u, (&last, rest)) =
            (if self.centre == 0.0 { u } else { u - self.centre }, terms.split_last().expect("it has terms"));
        rest.iter().rfold(u.constant(last), |sum, &term| sum * u + term)
    }
}

pub(super) fn expit(x: Term<'_>) -> Term<'_> {
    let small = (-x.abs()).unary(Op::Exp);
    x.less(0.0).if_else(small, 1.0) / (small + 1.0)
}

pub(super) fn log_add_exp<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let (high, low) = (a.binary(Op::Maximum, b), a.binary(Op::Minimum, b));
    // The power would magnify the gap's rounding error, so that is found and made up for.
    let (gap, ratio) = (low - high, (low - high).unary(Op::Exp));
    let ratio = ratio.greater(0.0).if_else(ratio + ratio * (low - gap - high), ratio);
    // Equal infinities have no gap.
    high + a.equal(b).if_else(a.constant(LN_2), ratio.unary(Op::Ln1p))
}

/// It works on the bits, so it is exact where subnormal numbers are flushed too.
pub(super) fn next_after<'a>(from: Term<'a>, to: Term<'a>) -> Term<'a> {
    let [own, goal] = [from, to].map(|term| term.apply(Op::Reinterpret, &[], term.dtype.unsigned()));
    let sign = own.constant(2_f64.powi(from.dtype.bits() as i32 - 1));
    let [size, goal_size] = [own, goal].map(|bits| bits & !sign);
    let grows = (own & sign).equal(goal & sign) & size.less(goal_size);
    let next = size.equal(0.0).if_else((goal & sign) + 1.0, grows.if_else(own + 1.0, own - 1.0));
    let next = (own.equal(goal) | (size | goal_size).equal(0.0)).if_else(goal, next);
    let is_number = |term: Term<'a>| {
        let wide = if term.dtype.is_half() { term.cast(DType::F32) } else { term };
        wide.equal(wide)
    };
    is_number(from).if_else(is_number(to).if_else(next, goal), own).apply(Op::Reinterpret, &[], from.dtype)
}

pub(super) fn erf_inv(x: Term<'_>) -> Term<'_> {
    let (one, size) = (x.constant(1.0), x.abs());
    let w = -((one - size) * (one + size)).unary(Op::Ln);
    let root = w.unary(Op::Sqrt);
    let tail = size.equal(1.0).if_else(w, fits::ERF_INV_FAR.at(one / root) * root);
    w.less(4.0).if_else(fits::ERF_INV_NEAR.at(w) * x, tail.binary(Op::CopySign, x))
}

pub(super) fn gamma(x: Term<'_>) -> Term<'_> {
    let (one, limit) = (x.constant(1.0), if x.dtype == DType::F32 { 45.0 } else { 190.0 });
    let whole = x.unary(Op::RoundTiesEven);
    let (fraction, is_negative) = (x - whole, whole.less(1.0));
    // Γ(x + 1) = x Γ(x) leads from the fraction to `x`, upward or downward.
    let (direction, count) = (is_negative.if_else(one, -1.0), is_negative.if_else(-whole, whole - 1.0));
    let factor = |k: u8| count.less(f64::from(k)).if_else(one, x + direction * f64::from(k));
    let product = (1..=GAMMA_FACTORS).fold(is_negative.if_else(x, 1.0), |product, k| product * factor(k));
    let inverse = fits::GAMMA_NEAR.at(fraction) * fraction + 1.0;
    let near = is_negative.if_else(one / (inverse * product), product / inverse);

    // Stirling's formula. Its power overflows before Γ does, and so comes in two halves.
    let size = x.abs().binary(Op::Minimum, limit);
    let half = size.binary(Op::Pow, size * 0.5 - 0.25);
    let rest = half * (-size).unary(Op::Exp) * fits::GAMMA_FAR.at(one / size);
    let is_even = (whole * 0.5).unary(Op::Floor).equal(whole * 0.5);
    let reflected = is_even.if_else(x.constant(PI), -PI) / (size * (fraction * PI).unary(Op::Sin) * rest) / half;
    let value = size.greater(f64::from(GAMMA_FACTORS)).if_else(is_negative.if_else(reflected, rest * half), near);
    (whole.less(0.0) & x.equal(whole)).if_else(x.constant(f64::NAN), value)
}

/// J₁ if `is_odd`, and else J₀.
pub(super) fn bessel(x: Term<'_>, is_odd: bool) -> Term<'_> {
    use fits::{J0_MIDDLE, J0_NEAR, J0_P, J0_Q, J1_MIDDLE, J1_NEAR, J1_P, J1_Q};
    let [near, middle, p, q] = if is_odd { [J1_NEAR, J1_MIDDLE, J1_P, J1_Q] } else { [J0_NEAR, J0_MIDDLE, J0_P, J0_Q] };
    let (size, square) = (x.abs(), x * x);
    let series = near.at(square) * square;
    let near = if is_odd { (series + 0.5) * size } else { series + 1.0 };
    // The cosine and the sine of the phase, times √2. Subtracting π / 4 itself would round.
    let (sin, cos, inverse) = (size.unary(Op::Sin), size.unary(Op::Cos), x.constant(1.0) / size);
    let (along, across) = if is_odd { (sin - cos, -(sin + cos)) } else { (sin + cos, sin - cos) };
    let [p, q] = [p, q].map(|fit| fit.at(inverse * inverse));
    let far = (p * along - q * inverse * across) / size.unary(Op::Sqrt);
    let value = size.less(2.0).if_else(near, size.less(6.0).if_else(middle.at(size), far));
    let signed = if is_odd { value * x.constant(1.0).binary(Op::CopySign, x) } else { value };
    size.is_infinite().if_else(x.constant(0.0), signed)
}

pub(super) fn modified_bessel(x: Term<'_>) -> Term<'_> {
    let (size, square) = (x.abs().binary(Op::Minimum, 800.0), x * x);
    // eˣ overflows before I₀ does, so the last stretch takes it in two halves.
    let is_split = size.greater(if x.dtype == DType::F32 { 88.0 } else { 709.0 });
    let growth = is_split.if_else(size * 0.5, size).unary(Op::Exp);
    let far = fits::I0_FAR.at(x.constant(1.0) / size) / size.unary(Op::Sqrt) * growth * is_split.if_else(growth, 1.0);
    size.less(6.0).if_else(fits::I0_NEAR.at(square) * square + 1.0, far)
}
