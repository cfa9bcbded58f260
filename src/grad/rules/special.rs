//! The derivatives that are no operations of their own. They are made of others, and so have derivatives too.

use std::f64::consts::{PI, TAU};

use crate::dtype::DType;
use crate::grad::value::Value;
use crate::ir::Op;

/// The coefficients come from the lowest power on.
fn polynomial(x: &Value, coefficients: &[f64]) -> Value {
    let (&last, others) = coefficients.split_last().expect("it has a term");
    others.iter().rfold(x.filled(&[], last), |sum, &coefficient| sum * x + coefficient)
}

/// The coefficients of a series that begins with 1, from the ratio of each to the one before.
fn series(terms: u32, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let later = (1..terms).scan(1.0, |term, k| {
        *term *= ratio(k.into());
        Some(*term)
    });
    [1.0].into_iter().chain(later).collect()
}

/// The derivative of `ln_gamma`: Stirling's series, after a reflection and steps of ψ(x) = ψ(x + 1) − 1/x.
pub(super) fn digamma(x: &Value) -> Value {
    const STEPS: u32 = 10;
    /// Bernoulli's B₂ₖ / 2k.
    const STIRLING: [f64; 7] =
        [1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0, -1.0 / 240.0, 1.0 / 132.0, -691.0 / 32760.0, 1.0 / 12.0];
    let is_negative = x.less(0.0);
    let near = is_negative.if_else(1.0 - x, x);
    let far = &near + f64::from(STEPS);
    let square = 1.0 / (&far * &far);
    let at_far = far.unary(Op::Ln) - 0.5 / &far - polynomial(&square, &STIRLING) * square;
    let at_near = (0..STEPS).rfold(at_far, |sum, step| sum - 1.0 / (&near + f64::from(step)));
    is_negative.if_else(&at_near - PI / ((x - x.unary(Op::Round)) * PI).unary(Op::Tan), &at_near)
}

/// The derivative of `i0`: its power series, and far out Hankel's.
pub(super) fn i1(x: &Value) -> Value {
    let (edge, near_terms, far_terms) = if x.dtype() == DType::F32 { (10.0, 20, 12) } else { (20.0, 38, 26) };
    let (size, part) = (x.unary(Op::Abs), x / edge);
    let near = polynomial(&(&part * &part), &series(near_terms, |k| edge * edge / (4.0 * k * (k + 1.0)))) * x * 0.5;
    let hankel = series(far_terms, |k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k * edge));
    let half = (&size * 0.5).unary(Op::Exp);
    let far = polynomial(&(edge / &size), &hankel) / (&size * TAU).unary(Op::Sqrt) * &half * half;
    size.less(edge).if_else(near, far * x.unary(Op::Signum))
}
