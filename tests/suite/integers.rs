//! Integer and `bool` operations, against arithmetic in `i128`.

use offload_array::prelude::*;
use offload_array::{Integer, Operand};

use crate::samples::{Random, Sample, Wide, assert_bits, assert_each, pairs};
use crate::support::{Outcome, each_device};

type Case<T, R> = (&'static str, OffloadArray<T>, fn(i128, i128) -> R);

fn values<T: Integer + Sample>() -> Vec<T> {
    let mut random = Random(3);
    let plain = [0, 1, 2, 3, 7, 8, 15, 16, 20, 31, 32, 39, 63, 64, 65, 100, -1, -2, -3, -8, -20, -64];
    let limits = [T::min_value(), T::min_value() + T::one(), T::max_value() - T::one(), T::max_value()];
    plain.into_iter().chain([(); 5].map(|()| random.bits() as i64)).map(T::small).chain(limits).collect()
}

fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..65).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if (exponent.abs() >> bit) & 1 == 1 { base } else { 1 })
    })
}

fn div_floor(a: i128, b: i128) -> i128 {
    (a * b.signum()).checked_div_euclid(b.abs()).unwrap_or(0)
}

/// A count that shifts every bit of any element out.
fn count(count: i128) -> i128 {
    if (0..64).contains(&count) { count } else { 64 }
}

/// `right` holds `b` in the form under test.
fn check<T: Integer + Sample>(stream: &Stream, a: &[T], b: &[T], right: impl Operand<T> + Copy) -> Outcome {
    let x = stream.array(a)?;
    let numbers: [Case<T, i128>; 20] = [
        ("+", &x + right, |a, b| a + b),
        ("-", &x - right, |a, b| a - b),
        ("*", &x * right, i128::wrapping_mul),
        ("/", &x / right, |a, b| a.checked_div(b).unwrap_or(0)),
        ("%", &x % right, |a, b| a.checked_rem(b).unwrap_or(0)),
        ("&", &x & right, |a, b| a & b),
        ("|", &x | right, |a, b| a | b),
        ("^", &x ^ right, |a, b| a ^ b),
        ("<<", &x << right, |a, b| a << count(b)),
        (">>", &x >> right, |a, b| a >> count(b)),
        ("!", !&x, |a, _| !a),
        ("abs", x.abs(), |a, _| a.abs()),
        ("signum", x.signum(), |a, _| a.signum()),
        ("pow", x.pow(right), power),
        ("minimum", x.minimum(right), i128::min),
        ("maximum", x.maximum(right), i128::max),
        ("div_floor", x.div_floor(right), div_floor),
        ("rem_floor", x.rem_floor(right), |a, b| if b == 0 { 0 } else { a - b * div_floor(a, b) }),
        ("div_euclid", x.div_euclid(right), |a, b| a.checked_div_euclid(b).unwrap_or(0)),
        ("rem_euclid", x.rem_euclid(right), |a, b| a.checked_rem_euclid(b).unwrap_or(0)),
    ];
    let masks: [Case<bool, bool>; 6] = [
        ("equal", x.equal(right), |a, b| a == b),
        ("not_equal", x.not_equal(right), |a, b| a != b),
        ("less", x.less(right), |a, b| a < b),
        ("less_equal", x.less_equal(right), |a, b| a <= b),
        ("greater", x.greater(right), |a, b| a > b),
        ("greater_equal", x.greater_equal(right), |a, b| a >= b),
    ];
    stream.flush()?;
    let wide = |value: T| value.to_i128().unwrap();
    let input = |at: usize| format!("({}, {})", a[at], b[at]);
    for (name, result, rule) in numbers {
        assert_each(name, &result, &|at| T::narrow(Wide::Integer(rule(wide(a[at]), wide(b[at])))), &input);
    }
    for (name, result, rule) in masks {
        assert_each(name, &result, &|at| rule(wide(a[at]), wide(b[at])), &input);
    }
    Ok(())
}

fn check_arrays<T: Integer + Sample>(stream: &Stream) -> Outcome {
    let (a, b) = pairs(&values::<T>());
    check(stream, &a, &b, &stream.array(&b)?)
}

fn check_scalars<T: Integer + Sample>(stream: &Stream) -> Outcome {
    let a = values::<T>();
    a.iter().try_for_each(|&b| check(stream, &a, &vec![b; a.len()], b))
}

#[test]
fn signed_operations_wrap_and_never_trap() {
    for check in [check_arrays::<i8>, check_arrays::<i16>, check_arrays::<i32>, check_arrays::<i64>] {
        each_device(check);
    }
}

#[test]
fn unsigned_operations_wrap_and_never_trap() {
    for check in [check_arrays::<u8>, check_arrays::<u16>, check_arrays::<u32>, check_arrays::<u64>] {
        each_device(check);
    }
}

#[test]
fn a_scalar_operand_follows_the_same_rules() {
    for check in [check_scalars::<i8>, check_scalars::<i32>, check_scalars::<u64>] {
        each_device(check);
    }
}

#[test]
fn overflow_is_not_optimised_away() {
    each_device(|stream| {
        let x = stream.array(&[i32::MIN, -1, 5, i32::MAX])?;
        let (negated, grows, halved) = (-&x, (&x + 1).greater(&x), (&x + &x) / 2);
        let (negative, clamped) = (x.abs().less(0), x.clamp(-3, 3));
        let (byte, short) = (x.cast::<u8>(), x.cast::<u16>());
        let (narrow, squared) = ((&byte + &byte) >> 1, (&short * &short).cast::<i64>());
        stream.flush()?;
        assert_bits(&negated, &[i32::MIN, 1, -5, -i32::MAX]);
        assert_bits(&grows, &[true, true, true, false]);
        assert_bits(&halved, &[0, -1, 5, -1]);
        assert_bits(&negative, &[true, false, false, false]);
        assert_bits(&clamped, &[-3, -1, 3, 3]);
        assert_bits(&narrow, &[0, 127, 5, 127]);
        assert_bits(&squared, &[0, 1, 25, 1]);
        Ok(())
    });
}

#[test]
fn bools_follow_their_truth_tables() {
    each_device(|stream| {
        let (a, b) = (stream.array(&[false, false, true, true])?, stream.array(&[false, true, false, true])?);
        let cases = [
            (&a & &b, [0, 0, 0, 1]),
            (&a | &b, [0, 1, 1, 1]),
            (&a ^ &b, [0, 1, 1, 0]),
            (!&a, [1, 1, 0, 0]),
            (true ^ &b, [1, 0, 1, 0]),
            (a.equal(&b), [1, 0, 0, 1]),
            (a.not_equal(true), [1, 1, 0, 0]),
            (a.if_else(&b, true), [1, 1, 0, 1]),
        ];
        let cases = cases.map(|(mask, bytes)| (mask.cast::<u8>(), bytes));
        stream.flush()?;
        cases.iter().for_each(|(mask, bytes)| assert_bits(mask, bytes));
        Ok(())
    });
}
