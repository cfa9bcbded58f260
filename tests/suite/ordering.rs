//! Scans and sorts, against plain loops and the standard library's stable sort.

use std::cmp::Ordering;

use ndarray::ArrayD;
use offload_array::prelude::*;
use offload_array::{Float, Number, Real};

use crate::samples::{
    Random, Sample, Wide, assert_bits, assert_holds, assert_near, assert_same, fractions, noise, upload,
};
use crate::support::{Outcome, assert_panics, cases, each_device, each_of, flushes_subnormals, lacks};

/// Each way that an axis is cut, at and around its limits.
const SCANS: [(&[usize], usize); 12] = [
    (&[1], 0),
    (&[300, 24], 1),
    (&[7, 25], 1),
    (&[3, 97], 1),
    (&[2, 449], 1),
    (&[3840], 0),
    (&[3, 7681], 1),
    (&[140_000], 0),
    (&[64, 5], 0),
    (&[2, 4500, 3], 1),
    (&[9000, 2], 0),
    (&[3, 70, 600], 1),
];

fn running_sums<T: Sample + Number>(stream: &Stream, cases: &[(&[usize], usize)]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    for &(shape, axis) in cases {
        let mut host = noise(shape, 1) % 9;
        let found = upload::<T>(stream, &host)?.cumsum(Axis(axis));
        host.accumulate_axis_inplace(Axis(axis), |before, own| *own += before);
        assert_holds(&found, &host);
    }
    Ok(())
}

#[test]
fn running_sums_agree_with_a_loop() {
    each_device(|stream| running_sums::<f32>(stream, &SCANS));
    each_device(|stream| running_sums::<i8>(stream, &SCANS[6..9]));
    each_device(|stream| running_sums::<Complex64>(stream, &SCANS[6..9]));
    each_device(|stream| running_sums::<i64>(stream, &[(&[2, 4_100_000], 1)]));
}

#[test]
fn running_products_wrap_and_follow_any_view() {
    each_device(|stream| {
        let host = (noise(&[6, 9000], 2) | 1).mapv(|odd| odd as u16 * 255);
        let (a, view) =
            (stream.array(&host)?.slice(s![1..;2, ..;-1]).t(), host.slice(s![1..;2, ..;-1]).reversed_axes());
        for axis in [Axis(0), Axis(1)] {
            let mut expected = view.to_owned();
            expected.accumulate_axis_inplace(axis, |before, own| *own = own.wrapping_mul(*before));
            assert_same(&a.cumprod(axis), &expected);
        }
        assert_eq!(stream.full(5000, Complex32::I)?.cumprod(Axis(0)).get([4997])?, Complex32::new(-1.0, 0.0));
        assert_bits(&stream.full(100, -0.0_f32)?.cumsum(Axis(0)), &[-0.0; 100]);
        assert_eq!(a.slice(s![..0, ..]).cumsum(Axis(0)).sort(Axis(1)).argsort(Axis(0)).to_vec()?, [0; 0]);
        assert_panics(|| a.cumsum(Axis(2)), &["cumsum", "no axis 2"]);
        assert_panics(|| a.sum().sort(Axis(0)), &["sort", "no axis 0"]);
        Ok(())
    });
}

#[test]
fn a_running_product_overflows_only_where_its_value_does() {
    each_device(|stream| {
        assert_bits(&stream.arange(0.0, 10_000.0, 1.0)?.cumprod(Axis(0)), &[0.0_f32; 10_000]);
        let mut factors = vec![1.0_f32; 10_000];
        let (is_flushing, tiny) = if flushes_subnormals(stream)? { (true, 1e-37) } else { (false, 1e-44) };
        let odd =
            [(0, 1e-30), (4096, 1e30), (4097, -1e30), (5000, 1e30), (5001, tiny), (7000, 3.0), (9000, f32::INFINITY)];
        odd.into_iter().for_each(|(at, factor)| factors[at] = factor);
        let mut exact = 1.0;
        for (found, &factor) in stream.array(&factors)?.cumprod(Axis(0)).to_vec()?.into_iter().zip(&factors) {
            exact *= f64::from(factor);
            assert!(found == exact as f32 || (f64::from(found) / exact - 1.0).abs() < 1e-6, "{found} is not {exact}");
        }
        let huge = stream.array(&[Complex32::new(3e38, 3e38), Complex32::new(1e-37, 0.0)])?;
        assert!((huge.cumprod(Axis(0)).get([1])? - Complex32::new(30.0, 30.0)).norm() < 1e-4);
        if lacks::<f64>(stream) || is_flushing {
            return Ok(());
        }
        // Powers of two and factorials are exact, down to the least subnormal number.
        let halves: Vec<f64> = (1..=1100).map(|count| libm::ldexp(1.0, -count)).collect();
        assert_bits(&stream.full(1100, 0.5)?.cumprod(Axis(0)), &halves);
        assert_eq!(stream.arange(1.0, 19.0, 1.0)?.cumprod(Axis(0)).get([17])?, 6_402_373_705_728_000.0);
        Ok(())
    });
}

#[test]
fn a_running_sum_repeats_bit_for_bit_and_stays_accurate() {
    each_device(|stream| {
        let host = fractions(&[5_000_000], 3).mapv(|value| value as f32);
        let (a, mut exact) = (stream.array(&host)?, 0.0);
        let first = a.cumsum(Axis(0)).to_vec()?;
        for (&term, &found) in host.iter().zip(&first) {
            exact += f64::from(term);
            assert!((f64::from(found) / exact - 1.0).abs() < 4e-6, "{found} is not {exact}");
        }
        (0..3).for_each(|_| assert_bits(&a.cumsum(Axis(0)), &first));
        Ok(())
    });
}

/// Any bits, with many ties and all the special floats.
fn keys<T: Sample>(shape: &[usize]) -> ArrayD<T> {
    let mut random = Random(shape[0] as u64);
    let special = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e-40, -1e-40, 5.0];
    ArrayD::from_shape_simple_fn(shape, || match (random.below(3), T::narrow(Wide::Parts(0.5, 0.0)) == T::small(0)) {
        (0, _) => T::narrow(Wide::Parts(random.pick(&special), 0.0)),
        (_, true) => T::narrow(Wide::Integer(random.bits().into())),
        (_, false) => T::narrow(Wide::Parts(random.between(-1.0, 1.0) * random.between(-30.0, 30.0).exp2(), 0.0)),
    })
}

fn sorts<T: Sample + Real>(stream: &Stream, cases: &[(&[usize], usize)]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    cases.iter().try_for_each(|&(shape, axis)| sorts_as_a_loop(stream, &keys::<T>(shape), axis))
}

fn sorts_as_a_loop<T: Sample + Real>(stream: &Stream, host: &ArrayD<T>, axis: usize) -> Outcome {
    let (mut sorted, mut order) = (host.clone(), ArrayD::<i64>::zeros(host.shape()));
    for (mut keys, mut order) in sorted.lanes_mut(Axis(axis)).into_iter().zip(order.lanes_mut(Axis(axis))) {
        let mut pairs: Vec<(T, i64)> = keys.iter().copied().zip(0..).collect();
        let is_nan = |key: &T| key.partial_cmp(key).is_none();
        pairs.sort_by(|(a, _), (b, _)| is_nan(a).cmp(&is_nan(b)).then(a.partial_cmp(b).unwrap_or(Ordering::Equal)));
        pairs.into_iter().enumerate().for_each(|(at, pair)| (keys[at], order[at]) = pair);
    }
    let a = stream.array(host)?;
    assert_same(&a.sort(Axis(axis)), &sorted);
    assert_same(&a.argsort(Axis(axis)), &order);
    // `assert_same` takes any NaN for any other, so their signs are compared apart.
    let is_negative = |key: &T| key.to_f64().is_some_and(f64::is_sign_negative);
    assert!(a.sort(Axis(axis)).to_vec()?.iter().map(is_negative).eq(sorted.iter().map(is_negative)));
    Ok(())
}

const SORTS: [(&[usize], usize); 9] = [
    (&[3, 2049], 1),
    (&[700, 5], 1),
    (&[15_360], 0),
    (&[1], 0),
    (&[256, 3], 0),
    (&[2, 257], 1),
    (&[2048], 0),
    (&[2, 4000, 3], 1),
    (&[140_001], 0),
];

#[test]
fn sorts_are_stable_with_nan_last() {
    each_device(|stream| sorts::<f32>(stream, &SORTS));
}

#[test]
fn the_host_sorts_any_length_of_each_width() {
    each_of(Backend::Cpu, |stream| {
        let lengths = [[9, 2], [40, 17], [30, 100], [3, 2048], [9, 20_000], [1, 65_536], [1, 65_537]];
        let widths = [sorts::<u8>, sorts::<i16>, sorts::<u32>, sorts::<f32>, sorts::<u64>, sorts::<i64>, sorts::<f64>];
        let shapes = lengths.each_ref().map(|shape| (&shape[..], 1));
        widths.iter().try_for_each(|sorts| sorts(stream, &shapes))?;
        // A few wide apart leave no room for the bits in which the others differ.
        let clustered = noise(&[50_000], 3).mapv(|own| (own % 3 - 1) * (i64::MAX - 1000) + own / 3);
        sorts_as_a_loop(stream, &clustered, 0)?;
        sorts_as_a_loop(stream, &clustered.mapv(|own| f64::from_bits((own as u64) >> 2)), 0)?;
        sorts_as_a_loop(stream, &ArrayD::from_shape_fn(vec![40_000], |at| (at[0] as f32 - 9e3).abs()), 0)
    });
}

#[test]
fn every_width_of_key_is_sorted() {
    each_device(|stream| {
        let widths = [sorts::<i8>, sorts::<f64>, sorts::<u16>, sorts::<i64>];
        widths.iter().take(cases(stream, [4, 4, 1]) as usize).try_for_each(|sorts| sorts(stream, &SORTS[..3]))
    });
}

/// Weights of which two in five are 0, and with `signs` a few are negative.
fn check_steps<T: Sample + Float>(stream: &Stream, shape: &[usize], axis: usize, signs: bool) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let mut random = Random(3);
    let choices = [0.0, 0.1, 0.0, if signs { -0.2 } else { 1e-4 }, 0.7].map(T::of);
    let weights = ArrayD::from_shape_simple_fn(shape, || random.pick(&choices));
    let sums = stream.array(&weights)?.cumsum(Axis(axis)).to_ndarray()?;
    for (weights, sums) in weights.lanes(Axis(axis)).into_iter().zip(sums.lanes(Axis(axis))) {
        let (mut before, mut exact) = (T::zero(), 0.0);
        for (at, (&weight, &sum)) in weights.iter().zip(&sums).enumerate() {
            let is_right = if weight.is_zero() { sum == before } else { (sum - before) * weight >= T::zero() };
            assert!(is_right, "at {at} of {shape:?}, {before} + {weight} gives {sum}");
            (before, exact) = (sum, exact + weight.convert::<f64>());
        }
        assert_near(before, T::of(exact), 1e-4);
    }
    Ok(())
}

#[test]
fn a_running_sum_never_moves_against_its_term_and_stays_put_at_a_zero() {
    each_device(|stream| {
        check_steps::<f32>(stream, &[1_000_000], 0, false)?;
        check_steps::<f32>(stream, &[3, 300_000], 1, true)?;
        check_steps::<f32>(stream, &[2, 300_000, 3], 1, false)?;
        check_steps::<f64>(stream, &[1_000_000], 0, false)
    });
}

/// Here every device has three levels of carries or more, and the CPU two.
#[test]
fn a_long_running_sum_stays_put_at_a_zero_too() {
    each_device(|stream| check_steps::<f32>(stream, &[4096 * 4096 + 99_999], 0, true));
}
