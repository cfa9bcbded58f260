//! `f16` and `bf16`, against the `half` crate on the host.

use ndarray::Array2;
use offload_array::num_traits::AsPrimitive;
use offload_array::portable::{BufMut, Portable};
use offload_array::prelude::*;
use offload_array::{RealFloating, bf16, einsum, f16};

use crate::samples::Random;
use crate::support::{Outcome, cost_of, each_device, each_device_alone, flushes_subnormals, in_f64};

trait Half: RealFloating + AsPrimitive<f32> {
    fn of_bits(bits: u16) -> Self;
    fn of(value: f32) -> Self;
}

macro_rules! halves {
    ($($type:ty),*) => {$(
        impl Half for $type {
            fn of_bits(bits: u16) -> Self {
                Self::from_bits(bits)
            }

            fn of(value: f32) -> Self {
                Self::from_f32(value)
            }
        }
    )*};
}
halves!(f16, bf16);

fn for_both(first: fn(&Stream) -> Outcome, second: fn(&Stream) -> Outcome) {
    each_device(|stream| first(stream).and_then(|()| second(stream)));
}

/// NaNs aside, the bits must be equal.
#[track_caller]
fn assert_all<T: Half>(what: &str, found: &OffloadArray<T>, expected: impl Iterator<Item = T>) -> Outcome {
    for (at, (found, expected)) in found.to_vec()?.into_iter().zip(expected).enumerate() {
        let [a, b]: [f32; 2] = [found.as_(), expected.as_()];
        assert!(a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(), "{what} at {at} is {a:e}, not {b:e}");
    }
    Ok(())
}

/// Without those that are subnormal as `f32`, if the device flushes them.
fn every<T: Half>(stream: &Stream) -> Outcome<Vec<T>> {
    let flushes = flushes_subnormals(stream)?;
    Ok((0..=u16::MAX).map(T::of_bits).filter(|own| !(flushes && own.as_().is_subnormal())).collect())
}

fn conversions<T: Half>(stream: &Stream) -> Outcome {
    let all = every::<T>(stream)?;
    let (a, wide) = (stream.array(&all)?, Vec::from_iter(all.iter().map(|own| own.as_())));
    assert!(
        a.cast::<f32>()
            .to_vec()?
            .iter()
            .zip(&wide)
            .all(|(a, b)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan())
    );
    assert_eq!(a.cast::<i16>().to_vec()?, Vec::from_iter(wide.iter().map(|&own| own as i16)));
    // Each tie, and the numbers on both sides of it.
    let ties = wide.windows(2).map(|pair| pair[0] / 2.0 + pair[1] / 2.0).chain([65520.0, f32::MAX, 1e-30]);
    let near =
        Vec::from_iter(ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).filter(|own| !own.is_subnormal()));
    assert_all("a rounding", &stream.array(&near)?.cast(), near.iter().map(|&own| T::of(own)))?;
    assert_all("a range", &stream.arange(0, 70_000, 7)?.cast(), (0..10_000).map(|k| T::of(7.0 * k as f32)))
}

#[test]
fn every_value_converts_and_rounds_to_the_nearest() {
    for_both(conversions::<f16>, conversions::<bf16>);
}

fn arithmetic<T: Half>(stream: &Stream) -> Outcome {
    let mut random = Random(3);
    let [x, y] = [(); 2].map(|()| Vec::from_iter((0..5001).map(|_| T::of(random.between(-9.0, 9.0) as f32))));
    let (a, b, pairs) = (stream.array(&x)?, stream.array(&y)?, || x.iter().copied().zip(y.iter().copied()));
    let three = T::of(3.0);
    assert_all(
        "a chain",
        &((&a * &b + three) / &b - a.abs().sqrt()),
        pairs().map(|(x, y)| (x * y + three) / y - x.abs().sqrt()),
    )?;
    let chosen = a.less(&b).if_else(-&a, a.floor().maximum(&b));
    assert_all("a choice", &chosen, pairs().map(|(x, y)| if x < y { -x } else { x.floor().max(y) }))?;
    assert_all(
        "a stencil",
        &(a.roll(Axis(0), 1) + b.reverse()),
        (0..5001).map(|k| x[(k + 5000) % 5001] + y[5000 - k]),
    )?;
    let wide = a.cast::<f32>();
    assert_all("a function", &a.exp(), wide.exp().to_vec()?.into_iter().map(T::of))?;
    assert_all("a logarithm", &a.log(three), wide.log(3.0).to_vec()?.into_iter().map(T::of))?;
    let mut sorted = x.clone();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert_all("a sort", &a.sort(Axis(0)), sorted.iter().copied())?;
    assert_eq!((a.max().item()?, x[a.argmin().item()? as usize]), (sorted[5000], sorted[0]));

    let square = Portable::new("square", |k, (a,): (BufMut<T>,)| {
        a.set(k.global_id(0), a.get(k.global_id(0)).powi(2) + T::one())
    })?;
    let mut squares = a.clone();
    stream.run(&square, Launch::global([x.len()]), (&mut squares,))?;
    assert_all("a kernel", &squares, x.iter().map(|&x| x * x + T::one()))
}

#[test]
fn each_operation_rounds_once_however_it_is_fused() {
    for_both(arithmetic::<f16>, arithmetic::<bf16>);
}

fn sums<T: Half>(stream: &Stream) -> Outcome {
    // In their own type, a running sum of ones would stop at 2048 or 256.
    let (ones, total) = (stream.ones::<T>(40_000)?, T::of(40_000.0));
    assert_eq!([ones.sum().item()?, ones.dot(&ones).item()?, ones.cumsum(Axis(0)).get([39_999])?], [total; 3]);
    assert_eq!(
        [(&ones * T::of(8.0)).mean().item()?, (&ones * T::of(2.0)).over(0).norm().item()?],
        [T::of(8.0), T::of(400.0)]
    );
    let mut bins = stream.zeros::<T>(2)?;
    bins.scatter_add(Axis(0), stream.ones::<u8>(40_000)?, &ones);
    assert_eq!(bins.to_vec()?, [T::zero(), total]);
    assert_eq!(stream.arange(T::of(0.0), T::of(3000.0), T::of(1.0))?.len(), T::of(3000.0).as_() as usize);

    let host = Array2::from_shape_fn([100, 3000], |(i, j)| ((i * 7 + j * j) % 5) as f32);
    let a = stream.array(&host)?.cast::<T>();
    assert_all("a product", &a.dot(a.t()), host.dot(&host.t()).into_iter().map(T::of))
}

#[test]
fn sums_and_products_accumulate_in_f32() {
    for_both(sums::<f16>, sums::<bf16>);
}

#[test]
fn the_next_number_is_one_step_of_the_bits_away() {
    each_device(|stream| {
        let from =
            [0.0, -0.0, 1.0, -1.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::MIN_POSITIVE, -1e-45, f32::NAN];
        let a = stream.array(&from)?;
        assert_eq!(
            format!("{:?}", a.nextafter(f32::NEG_INFINITY).to_vec()?),
            format!("{:?}", from.map(f32::next_down))
        );
        assert_eq!(format!("{:?}", a.nextafter(f32::INFINITY).to_vec()?), format!("{:?}", from.map(f32::next_up)));
        assert_eq!(format!("{:?}", a.slice(s![..3]).nextafter(&[-0.0, f32::NAN, 1.0]).to_vec()?), "[-0.0, NaN, 1.0]");
        let halves = stream.array(&[f16::ONE, f16::ZERO, f16::MAX])?.nextafter(f16::INFINITY);
        assert_eq!(halves.to_vec()?, [f16::ONE + f16::EPSILON, f16::MIN_POSITIVE_SUBNORMAL, f16::INFINITY]);
        Ok(())
    });
}

#[test]
fn the_steps_of_one_call_do_not_overflow() {
    each_device(|stream| {
        let up = |values: &[f32]| stream.array(values).map(|own| own.cast::<f16>());
        let down = |array: OffloadArray<f16>| array.cast::<f32>().to_vec();
        assert_eq!(down(einsum("ij->", &[up(&[4e4, 4e4, -4e4, -4e4])?.reshape([2, 2])?])?)?, [0.0]);
        assert_eq!(down(up(&[300.0; 3])?.cross(up(&[300.0, 300.0, 301.0])?))?, [300.0, -300.0, 0.0]);
        assert_eq!(down(up(&[-4e4, 4e4, 6e4])?.diff(2, Axis(0)))?, [-6e4]);
        Ok(())
    });
}

#[test]
fn an_f64_is_rounded_once() {
    each_device(in_f64(|stream| {
        let (tie, little) = (1.0 + 0.5_f64.powi(11), 0.5_f64.powi(40));
        let found = stream.array(&[65519.999, tie + little, tie, -tie + little, 1e300, 1e-300])?.cast::<f16>();
        assert_eq!(found.to_vec()?, [f16::MAX, f16::ONE + f16::EPSILON, f16::ONE, -f16::ONE, f16::INFINITY, f16::ZERO]);
        Ok(())
    }));
}

#[test]
fn a_scatter_at_few_indices_costs_what_it_writes() {
    each_device_alone(|stream| {
        let mut a = stream.array(&vec![f16::ONE; 1 << 20])?;
        let cost = cost_of(stream, || {
            a.scatter_add(Axis(0), &[9, 5, 9], f16::from_f32(2.0));
            a.scatter_min(Axis(0), &[5, 6], f16::from_f32(2.5));
            Ok(())
        })?;
        assert!(cost.extra_bytes < 1 << 20, "{cost:?}");
        assert_eq!(a.slice(s![4..11]).cast::<f32>().to_vec()?, [1.0, 2.5, 1.0, 1.0, 1.0, 5.0, 1.0]);
        Ok(())
    });
}
