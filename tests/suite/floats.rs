//! Real functions: Rust's bits where they are promised, and within 4 ulp of `libm` elsewhere.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use offload_array::Float;
use offload_array::prelude::*;

use crate::samples::{Random, Sample, assert_bits, assert_each, pairs};
use crate::support::{Outcome, each_device, flushes_subnormals, in_f64, lacks};

type Exact<T, R> = (&'static str, OffloadArray<R>, fn(T, T) -> R);
type Close<T> = (&'static str, OffloadArray<T>, fn(f64, f64) -> f64);

fn specials<T: Float>() -> Vec<T> {
    let (tiny, epsilon, half) = (T::min_positive_value(), T::epsilon(), T::of(0.5));
    let plain = [0.0, 0.1, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, FRAC_PI_2, PI, 88.7, 89.4, 709.7, 710.4, 1e22].map(T::of);
    let edges = [tiny * epsilon, tiny * half, tiny, T::max_value(), T::infinity(), epsilon.recip() + T::one()];
    let beside = [half - epsilon / T::of(4.0), T::one() - epsilon * half, T::one() + epsilon, half / epsilon + half];
    plain.into_iter().chain(edges).chain(beside).flat_map(|x| [x, -x]).chain([T::nan()]).collect()
}

/// Every pair of special values, then random pairs from the whole range and from where functions bend.
fn inputs<T: Float + Sample>() -> (Vec<T>, Vec<T>) {
    let mut random = Random(4);
    let mut draw = || match random.below(6) {
        0 if size_of::<T>() == 4 => f32::from_bits(random.bits() as u32).convert(),
        0 => T::of(f64::from_bits(random.bits())),
        1 => T::of(random.between(-1.0, 1.0)),
        2 => T::of(random.between(-12.0, 12.0)),
        3 => T::of(random.between(-1.0, 1.0) * if size_of::<T>() == 4 { 160.0 } else { 1100.0 }),
        4 => T::of(1.0 + random.between(-1.0, 1.0) * random.between(-30.0, 0.0).exp2()),
        _ => T::of(random.between(-1.0, 1.0) * random.between(-40.0, 40.0).exp2()),
    };
    let mut columns = pairs(&specials());
    columns.extend((0..20_002).map(|_| (draw(), draw())));
    columns
}

/// Those of the inputs whose sizes a device that flushes subnormal numbers treats as any other does.
fn inputs_for<T: Float + Sample>(stream: &Stream, least: T) -> Outcome<(Vec<T>, Vec<T>)> {
    let (a, b) = inputs::<T>();
    let least = if flushes_subnormals(stream)? { least } else { T::zero() };
    let is_tiny = |x: T| !x.is_zero() && (x.abs() < least || (x.is_finite() && x.abs().recip() < least));
    Ok(a.into_iter().zip(b).filter(|&(a, b)| !is_tiny(a) && !is_tiny(b)).unzip())
}

fn minimum<T: Float>(a: T, b: T) -> T {
    if a.is_nan() || a < b || a == b && a.is_sign_negative() { a } else { b }
}

/// NumPy's `divmod`.
fn divmod<T: Float>(a: T, b: T) -> (T, T) {
    let (zero, one) = (T::zero(), T::one());
    let mut rest = a % b;
    if b == zero {
        return (a / b, rest);
    }
    let mut quotient = (a - rest) / b;
    if rest == zero {
        rest = zero.copysign(b);
    } else if (b < zero) != (rest < zero) {
        (rest, quotient) = (rest + b, quotient - one);
    }
    let floor = if quotient == zero { zero.copysign(a / b) } else { quotient.floor() };
    (if quotient - floor > T::of(0.5) { floor + one } else { floor }, rest)
}

fn div_euclid<T: Float>(a: T, b: T) -> T {
    let quotient = (a / b).trunc();
    if a % b < T::zero() { quotient - b.signum() } else { quotient }
}

fn check_exact<T: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let (a, b) = inputs_for(stream, T::min_positive_value().sqrt())?;
    let (x, y) = (stream.array(&a)?, stream.array(&b)?);
    let numbers: [Exact<T, T>; 28] = [
        ("+", &x + &y, |a, b| a + b),
        ("-", &x - &y, |a, b| a - b),
        ("*", &x * &y, |a, b| a * b),
        ("/", &x / &y, |a, b| a / b),
        ("%", &x % &y, |a, b| a % b),
        ("negation", -&x, |a, _| -a),
        ("a product and a sum", &x * &y + &x, |a, b| a * b + a),
        ("mul_add", x.mul_add(&y, &x), |a, b| a.mul_add(b, a)),
        ("sqrt", x.sqrt(), |a, _| a.sqrt()),
        ("recip", x.recip(), |a, _| a.recip()),
        ("pow(2)", x.pow(T::of(2.0)), |a, _| a * a),
        ("abs", x.abs(), |a, _| a.abs()),
        ("signum", x.signum(), |a, _| a.signum()),
        ("copysign", x.copysign(&y), T::copysign),
        ("floor", x.floor(), |a, _| a.floor()),
        ("ceil", x.ceil(), |a, _| a.ceil()),
        ("trunc", x.trunc(), |a, _| a.trunc()),
        ("round", x.round(), |a, _| a.round()),
        ("round_ties_even", x.round_ties_even(), |a, _| T::of(a.convert::<f64>().round_ties_even())),
        ("fract", x.fract(), |a, _| a.fract()),
        ("minimum", x.minimum(&y), minimum),
        ("maximum", x.maximum(&y), |a, b| -minimum(-a, -b)),
        ("clamp", x.clamp(T::of(-1.0), T::of(2.0)), |a, _| T::of(a.convert::<f64>().clamp(-1.0, 2.0))),
        ("div_floor", x.div_floor(&y), |a, b| divmod(a, b).0),
        ("rem_floor", x.rem_floor(&y), |a, b| divmod(a, b).1),
        ("div_euclid", x.div_euclid(&y), div_euclid),
        ("rem_euclid", x.rem_euclid(&y), |a, b| if a % b < T::zero() { a % b + b.abs() } else { a % b }),
        ("if_else", x.less(&y).if_else(&x, &y), |a, b| if a < b { a } else { b }),
    ];
    let masks: [Exact<T, bool>; 11] = [
        ("equal", x.equal(&y), |a, b| a == b),
        ("not_equal", x.not_equal(&y), |a, b| a != b),
        ("less", x.less(&y), |a, b| a < b),
        ("less_equal", x.less_equal(&y), |a, b| a <= b),
        ("greater", x.greater(&y), |a, b| a > b),
        ("greater_equal", x.greater_equal(&y), |a, b| a >= b),
        ("is_nan", x.is_nan(), |a, _| a.is_nan()),
        ("is_finite", x.is_finite(), |a, _| a.is_finite()),
        ("is_infinite", x.is_infinite(), |a, _| a.is_infinite()),
        ("is_sign_negative", x.is_sign_negative(), |a, _| a.is_sign_negative()),
        ("is_sign_positive", x.is_sign_positive(), |a, _| a.is_sign_positive()),
    ];
    stream.flush()?;
    let input = |at: usize| format!("({:?}, {:?})", a[at], b[at]);
    for (name, result, rule) in numbers {
        assert_each(name, &result, &|at| rule(a[at], b[at]), &input);
    }
    for (name, result, rule) in masks {
        assert_each(name, &result, &|at| rule(a[at], b[at]), &input);
    }
    Ok(())
}

/// The number of steps between two values. Zeros of opposite signs, and NaN and a number, are far apart.
fn ulps<T: Float + Sample>(a: T, b: T) -> u64 {
    let rank = |x: T| match size_of::<T>() {
        4 => x.abs().convert::<f32>().to_bits().into(),
        _ => x.abs().convert::<f64>().to_bits(),
    };
    match (a.is_nan(), b.is_nan()) {
        (true, true) => 0,
        (false, false) if a.is_sign_negative() == b.is_sign_negative() => rank(a).abs_diff(rank(b)),
        _ => u64::MAX,
    }
}

fn check_close<T: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let (a, b) = inputs_for(stream, T::min_positive_value())?;
    let (x, y) = (stream.array(&a)?, stream.array(&b)?);
    let cases: [Close<T>; 34] = [
        ("exp", x.exp(), |a, _| libm::exp(a)),
        ("exp2", x.exp2(), |a, _| libm::exp2(a)),
        ("exp_m1", x.exp_m1(), |a, _| libm::expm1(a)),
        ("ln", x.ln(), |a, _| libm::log(a)),
        ("ln_1p", x.ln_1p(), |a, _| libm::log1p(a)),
        ("log2", x.log2(), |a, _| libm::log2(a)),
        ("log10", x.log10(), |a, _| libm::log10(a)),
        ("log", x.log(&y), |a, b| libm::log(a) / libm::log(b)),
        ("cbrt", x.cbrt(), |a, _| libm::cbrt(a)),
        ("sin", x.sin(), |a, _| libm::sin(a)),
        ("cos", x.sin_cos().1, |a, _| libm::cos(a)),
        ("tan", x.tan(), |a, _| libm::tan(a)),
        ("asin", x.asin(), |a, _| libm::asin(a)),
        ("acos", x.acos(), |a, _| libm::acos(a)),
        ("atan", x.atan(), |a, _| libm::atan(a)),
        ("sinh", x.sinh(), |a, _| libm::sinh(a)),
        ("cosh", x.cosh(), |a, _| libm::cosh(a)),
        ("tanh", x.tanh(), |a, _| libm::tanh(a)),
        ("asinh", x.asinh(), |a, _| libm::asinh(a)),
        // `libm::acosh` gives numbers for some negative arguments.
        ("acosh", x.acosh(), |a, _| if a < 1.0 { f64::NAN } else { libm::acosh(a) }),
        ("atanh", x.atanh(), |a, _| libm::atanh(a)),
        ("erf", x.erf(), |a, _| libm::erf(a)),
        ("to_degrees", x.to_degrees(), |a, _| a.to_degrees()),
        ("to_radians", x.to_radians(), |a, _| a.to_radians()),
        ("atan2", x.atan2(&y), libm::atan2),
        ("hypot", x.hypot(&y), libm::hypot),
        ("pow", x.pow(&y), libm::pow),
        ("powf(0.5)", x.powf(T::of(0.5)), |a, _| libm::pow(a, 0.5)),
        ("powi(-3)", x.powi(-3), |a, _| libm::pow(a, -3.0)),
        ("powi(-1)", x.powi(-1), |a, _| libm::pow(a, -1.0)),
        ("powi(3)", x.powi(3), |a, _| libm::pow(a, 3.0)),
        ("powi(4)", x.powi(4), |a, _| libm::pow(a, 4.0)),
        ("powi(0)", x.powi(0), |_, _| 1.0),
        ("powi(2^24 + 1)", x.powi((1 << 24) + 1), |a, _| libm::pow(a, 16_777_217.0)),
    ];
    assert_within_4_ulp(stream, &cases, &a, &b)
}

fn assert_within_4_ulp<T: Float + Sample>(stream: &Stream, cases: &[Close<T>], a: &[T], b: &[T]) -> Outcome {
    stream.flush()?;
    let (mut failures, is_flushing) = (Vec::new(), flushes_subnormals(stream)?);
    for (name, result, rule) in cases {
        let actual = result.to_vec()?;
        let expected = |at: usize| T::of(rule(a[at].convert(), b[at].convert()));
        let is_flushed =
            |at: usize| is_flushing && (a[at].is_subnormal() || (expected(at).is_subnormal() && actual[at].is_zero()));
        let (error, at) =
            (0..a.len()).filter(|&at| !is_flushed(at)).map(|at| (ulps(actual[at], expected(at)), at)).max().unwrap();
        if error > 4 {
            failures.push(format!("{name} of ({:?}, {:?}): {:?} is not {:?}", a[at], b[at], actual[at], expected(at)));
        }
    }
    assert!(failures.is_empty(), "more than 4 ulp off in {}:\n{}", T::DTYPE, failures.join("\n"));
    Ok(())
}

/// Where an argument's reduction cancels most, and on both sides of each range that the CPU device has a series for.
fn check_reductions<T: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let mut random = Random(9);
    let turns = (1..25_000).map(f64::from).chain((0..25_000).map(|_| random.between(14.0, 32.0).exp2().round()));
    let halvings = (-2200..2200).map(|k| f64::from(k) * LN_2 / 2.0);
    let roots = (-2148..2048).map(|k| (f64::from(k) / 2.0).exp2());
    let limits = [20.0, 86.0, 107.5, 700.0, 875.0, 32_768.0, 1e9].into_iter().flat_map(|limit| [limit, -limit]);
    let centres = turns.map(|k| k * FRAC_PI_2).chain(halvings).chain(roots).chain(limits).map(T::of);
    let a: Vec<T> = centres.flat_map(|x| [-1.0, 0.0, 1.0].map(|k| x + x * T::epsilon() * T::of(0.75 * k))).collect();
    let x = stream.array(&a)?;
    let cases: [Close<T>; 5] = [
        ("exp", x.exp(), |a, _| libm::exp(a)),
        ("ln", x.ln(), |a, _| libm::log(a)),
        ("sin", x.sin(), |a, _| libm::sin(a)),
        ("cos", x.cos(), |a, _| libm::cos(a)),
        ("tanh", x.tanh(), |a, _| libm::tanh(a)),
    ];
    assert_within_4_ulp(stream, &cases, &a, &a)
}

#[test]
fn functions_are_within_4_ulp_where_their_arguments_are_reduced() {
    each_device(|stream| check_reductions::<f32>(stream).and_then(|()| check_reductions::<f64>(stream)));
}

#[test]
fn f64_pow_is_within_1_ulp_up_to_the_ends_of_the_range() {
    each_device(in_f64(|stream| {
        let (mut random, mut pairs) = (crate::samples::Random(7), Vec::new());
        let mut unit = || random.below(1 << 53) as f64 / (1_u64 << 53) as f64;
        for at in 0..60_000 {
            // The exponent is chosen to spread the results, since the error grows with their logarithm.
            let base = ((unit() - 0.5) * [1e-9, 0.7, 1.5, 20.0, 1400.0][at % 5]).exp();
            let exponent = (unit() - 0.5) * 1500.0 / base.ln();
            pairs.push(if at % 3 == 0 { (-base, exponent.round()) } else { (base, exponent) });
        }
        let (bases, exponents): (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
        let is_flushing = flushes_subnormals(stream)?;
        for (actual, (base, exponent)) in stream.array(&bases)?.pow(&exponents).to_vec()?.into_iter().zip(pairs) {
            // A driver's own `pow` takes over near overflow and underflow.
            let expected = libm::pow(base, exponent);
            let bound = if expected.abs().ln().abs() < 699.0 { 1 } else { 4 };
            let is_flushed = is_flushing && expected.is_subnormal() && actual == 0.0;
            assert!(is_flushed || ulps(actual, expected) <= bound, "{base}^{exponent} is {expected:e}, not {actual:e}");
        }
        Ok(())
    }));
}

#[test]
fn f64_pow_is_exact_where_the_result_is_an_integer() {
    each_device(in_f64(|stream| {
        let pairs = (-300..300_i64).flat_map(|base| (0..53).map(move |exponent| (base, exponent)));
        let exact = |(base, exponent): (i64, u32)| {
            let power = base.checked_pow(exponent).filter(|power| power.unsigned_abs() < 1 << 53)?;
            Some((base as f64, f64::from(exponent), power as f64))
        };
        let (bases, exponents, powers): (Vec<f64>, Vec<f64>, Vec<f64>) = pairs.filter_map(exact).collect();
        assert_eq!(stream.array(&bases)?.pow(&exponents).to_vec()?, powers);
        Ok(())
    }));
}

#[test]
fn f32_arithmetic_gives_rusts_bits() {
    each_device(check_exact::<f32>);
}

#[test]
fn f64_arithmetic_gives_rusts_bits() {
    each_device(check_exact::<f64>);
}

#[test]
fn f32_functions_are_within_4_ulp() {
    each_device(check_close::<f32>);
}

#[test]
fn f64_functions_are_within_4_ulp() {
    each_device(check_close::<f64>);
}

#[test]
fn no_algebra_is_applied_that_is_false_for_some_float() {
    each_device(|stream| {
        let (mut a, is_flushing) = (specials::<f32>(), flushes_subnormals(stream)?);
        a.retain(|&value| !is_flushing || !(value.is_subnormal() || (value / 3.0).is_subnormal()));
        let x = stream.array(&a)?;
        let cases: [Exact<f32, f32>; 9] = [
            ("x - x", &x - x.clone(), |a, b| a - b),
            ("x / x", &x / x.clone(), |a, b| a / b),
            ("x * 0", &x * 0.0, |a, _| a * 0.0),
            ("x * zeros", &x * stream.zeros::<f32>(a.len())?, |a, _| a * 0.0),
            ("zeros + x", stream.zeros::<f32>(a.len())? + &x, |a, _| 0.0 + a),
            ("0 - x", 0.0 - &x, |a, _| 0.0 - a),
            ("x / 3", &x / 3.0, |a, _| a / 3.0),
            ("x + 1e8 - 1e8", &x + 1e8 - 1e8, |a, _| a + 1e8 - 1e8),
            ("x * 1e30 * 1e-30", &x * 1e30 * 1e-30, |a, _| a * 1e30 * 1e-30),
        ];
        stream.flush()?;
        for (name, result, rule) in cases {
            assert_each(name, &result, &|at| rule(a[at], a[at]), &|at| a[at].to_string());
        }
        Ok(())
    });
}

/// Each value meets other neighbours, common and rare, in a shifted, a strided and a reversed view.
fn check_positions<T: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let function =
        |x: OffloadArray<T>, y| offload_array::stack(Axis(0), &[x.exp(), x.ln(), x.sin(), x.cos(), x.tanh(), x.pow(y)]);
    let (a, b) = inputs::<T>();
    let (x, y) = (stream.array(&a)?, stream.array(&b)?);
    let whole = function(x.clone(), y.clone())?.to_ndarray()?;
    for (start, step) in [(5, 1), (1, 3), (0, -1)] {
        let part = function(x.slice(s![start..;step]), y.slice(s![start..;step]))?;
        assert_bits(&part, &whole.slice(s![.., start..;step]).iter().copied().collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn a_function_gives_the_same_bits_at_every_position() {
    each_device(|stream| check_positions::<f32>(stream).and_then(|()| check_positions::<f64>(stream)));
}
