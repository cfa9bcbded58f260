//! The structure of the benchmarks' programs, without timing: launches and memory a step, and their results.

use ndarray::{Array1, ArrayD, Zip};
use offload_array::prelude::*;

use crate::samples::{assert_near, assert_same, fractions};
use crate::support::{Outcome, bytes_in_use, cost_of, each_device_alone, in_f64};

type Array = OffloadArray<f64>;

const WARM_UP: usize = 3;
const STEPS: usize = 9;
/// The side of a square, whose `f64` elements take 2 MiB.
const SIDE: usize = 512;
const SQUARE_BYTES: usize = 8 * SIDE * SIDE;
/// Room for 0-d arrays and the partial results of reductions.
const SLACK_BYTES: usize = 64 << 10;

/// Runs `STEPS` steps, each flushed. After the warm-up they must compile nothing, make at most `launches` launches each,
/// and need at most one array of `largest_bytes` beside the named ones.
#[track_caller]
fn check(stream: &Stream, launches: usize, largest_bytes: usize, mut step: impl FnMut()) -> Outcome {
    let mut run = |steps: usize| {
        cost_of(stream, || {
            for _ in 0..steps {
                step();
                stream.flush()?;
            }
            Ok(())
        })
    };
    let before = bytes_in_use(stream)?;
    let first = run(WARM_UP)?;
    let results = bytes_in_use(stream)?.saturating_sub(before);
    let (steps, rest) = (STEPS - WARM_UP, run(STEPS - WARM_UP)?);
    assert!(first.compiles <= 2 * launches && rest.compiles == 0, "{first:?}, then {rest:?}");
    assert!((steps..=steps * launches).contains(&rest.kernels), "{rest:?} in {steps} steps");
    assert_eq!((rest.bytes_up, rest.bytes_down), (0, 0));
    assert!(first.extra_bytes <= results + largest_bytes + SLACK_BYTES, "{first:?}, of which {results} bytes stay");
    assert!(rest.extra_bytes <= largest_bytes + SLACK_BYTES, "{rest:?}");
    Ok(())
}

fn inputs<const N: usize>(stream: &Stream, shape: &[usize]) -> ([ArrayD<f64>; N], [Array; N]) {
    let hosts: [_; N] = std::array::from_fn(|seed| fractions(shape, seed as u64));
    let arrays = hosts.each_ref().map(|host| stream.array(host).unwrap());
    (hosts, arrays)
}

#[track_caller]
fn assert_close(array: &Array, expected: &ArrayD<f64>, tolerance: f64) {
    assert_eq!(array.shape(), expected.shape());
    for (actual, expected) in array.to_vec().unwrap().into_iter().zip(expected) {
        assert!((actual - expected).abs() <= tolerance * expected.abs().max(1.0), "{actual} is not {expected}");
    }
}

#[test]
fn triad_is_one_launch() {
    each_device_alone(in_f64(|stream| {
        let ([b, c], [x, y]) = inputs(stream, &[SIDE * SIDE]);
        let mut a = None;
        check(stream, 1, SQUARE_BYTES, || a = Some(&x + 3.0 * &y))?;
        assert_same(&a.unwrap(), &(b + 3.0 * c));
        Ok(())
    }));
}

#[test]
fn updates_in_place_are_one_launch_and_need_no_memory() {
    each_device_alone(in_f64(|stream| {
        let ([_, b], [mut x, y]) = inputs(stream, &[SIDE, SIDE]);
        check(stream, 1, 0, || x *= &y)?;
        check(stream, 1, 0, || x.slice_assign(s![1..-1, 1..-1], y.slice(s![2.., 2..])))?;
        assert_same(&x.slice(s![1..-1, 1..-1]), &b.slice(s![2.., 2..]));
        Ok(())
    }));
}

#[test]
fn a_flushed_fill_is_stored_dense() {
    each_device_alone(in_f64(|stream| {
        let before = bytes_in_use(stream)?;
        let (_, [mut x]) = inputs(stream, &[SIDE * SIDE]);
        check(stream, 1, SQUARE_BYTES, || x.fill(2.5))?;
        assert_eq!((bytes_in_use(stream)? - before, x.get([SIDE])?), (SQUARE_BYTES, 2.5));
        Ok(())
    }));
}

/// The cumulative normal distribution, of arrays or of numbers, but for its reflection at 0.
macro_rules! tail {
    ($d:expr) => {{
        let k = 1.0 / (1.0 + 0.2316419 * $d.abs());
        let series = [-1.821255978, 1.781477937, -0.356563782, 0.31938153];
        let series = series.into_iter().fold(1.330274429 * &k, |sum, coefficient: f64| (coefficient + sum) * &k);
        0.3989422804014327 * (-0.5 * $d * $d).exp() * series
    }};
}

macro_rules! options {
    ($s:expr, $x:expr, $t:expr, $cnd:expr) => {{
        let q = $t.sqrt();
        let d1 = (($s / $x).ln() + 0.065 * $t) / (0.3 * &q);
        let d2 = &d1 - 0.3 * &q;
        let (e, c1, c2) = ($x * (-0.02 * $t).exp(), $cnd(&d1), $cnd(&d2));
        [$s * &c1 - &e * &c2, &e * (1.0 - &c2) - $s * (1.0 - &c1)]
    }};
}

#[test]
fn option_prices_are_one_launch_with_two_outputs() {
    fn cnd(d: &Array) -> Array {
        let w: Array = tail!(d);
        d.greater(0.0).if_else(1.0 - &w, &w)
    }
    fn host_cnd(d: &f64) -> f64 {
        if *d > 0.0 { 1.0 - tail!(d) } else { tail!(d) }
    }
    each_device_alone(in_f64(|stream| {
        let (hosts, [s, x, t]) = inputs(stream, &[SIDE * SIDE]);
        let mut prices = None;
        check(stream, 1, SQUARE_BYTES, || prices = Some(options!(&s, &x, &t, cnd)))?;
        let expected = Zip::from(&hosts[0]).and(&hosts[1]).and(&hosts[2]);
        let expected = expected.map_collect(|s: &f64, x: &f64, t: &f64| options!(s, x, t, host_cnd));
        (0..).zip(prices.unwrap()).for_each(|(k, price)| assert_close(&price, &expected.mapv(|both| both[k]), 1e-13));
        Ok(())
    }));
}

macro_rules! five_points {
    ($a:expr) => {
        0.2 * (&$a.slice(s![1..-1, 1..-1])
            + &$a.slice(s![1..-1, ..-2])
            + $a.slice(s![1..-1, 2..])
            + $a.slice(s![2.., 1..-1])
            + $a.slice(s![..-2, 1..-1]))
    };
}

#[test]
fn jacobi_is_one_launch_a_sweep() {
    each_device_alone(in_f64(|stream| {
        let ([mut a, mut b], [mut x, mut y]) = inputs(stream, &[SIDE, SIDE]);
        check(stream, 2, SQUARE_BYTES, || {
            y.slice_assign(s![1..-1, 1..-1], five_points!(x));
            x.slice_assign(s![1..-1, 1..-1], five_points!(y));
            b.slice_mut(s![1..-1, 1..-1]).assign(&five_points!(a));
            a.slice_mut(s![1..-1, 1..-1]).assign(&five_points!(b));
        })?;
        assert_same(&x, &a);
        assert_same(&y, &b);
        Ok(())
    }));
}

macro_rules! seven_points {
    ($a:expr) => {{
        let centre = $a.slice(s![1..-1, 1..-1, 1..-1]);
        let around = &$a.slice(s![2.., 1..-1, 1..-1])
            + &$a.slice(s![..-2, 1..-1, 1..-1])
            + $a.slice(s![1..-1, 2.., 1..-1])
            + $a.slice(s![1..-1, ..-2, 1..-1])
            + $a.slice(s![1..-1, 1..-1, 2..])
            + $a.slice(s![1..-1, 1..-1, ..-2]);
        &centre + 0.125 * (around - 6.0 * &centre)
    }};
}

#[test]
fn heat_is_one_launch_a_sweep() {
    each_device_alone(in_f64(|stream| {
        let ([mut a, mut b], [mut x, mut y]) = inputs(stream, &[64, 64, 64]);
        let inside = s![1..-1, 1..-1, 1..-1];
        check(stream, 2, SQUARE_BYTES, || {
            y.slice_assign(inside, seven_points!(x));
            x.slice_assign(inside, seven_points!(y));
            b.slice_mut(inside).assign(&seven_points!(a));
            a.slice_mut(inside).assign(&seven_points!(b));
        })?;
        assert_same(&x, &a);
        assert_same(&y, &b);
        Ok(())
    }));
}

macro_rules! fdtd {
    ($fields:expr) => {{
        let [ex, ey, hz] = &mut $fields;
        let mut part = ey.slice_mut(s![1.., ..]);
        part += &(-0.5 * (&hz.slice(s![1.., ..]) - &hz.slice(s![..-1, ..])));
        let mut part = ex.slice_mut(s![.., 1..]);
        part += &(-0.5 * (&hz.slice(s![.., 1..]) - &hz.slice(s![.., ..-1])));
        let curl = &ex.slice(s![..-1, 1..]) - &ex.slice(s![..-1, ..-1]) + ey.slice(s![1.., ..-1]);
        let mut part = hz.slice_mut(s![..-1, ..-1]);
        part += &(-0.7 * (curl - ey.slice(s![..-1, ..-1])));
    }};
}

#[test]
fn fdtd_updates_both_electric_fields_in_one_launch() {
    each_device_alone(in_f64(|stream| {
        let (mut hosts, mut fields) = inputs::<3>(stream, &[SIDE, SIDE]);
        check(stream, 2, SQUARE_BYTES, || {
            fdtd!(fields);
            fdtd!(hosts);
        })?;
        fields.iter().zip(&hosts).for_each(|(field, host)| assert_same(field, host));
        Ok(())
    }));
}

#[test]
fn softmax_is_one_launch() {
    each_device_alone(in_f64(|stream| {
        let ([a], [x]) = inputs(stream, &[SIDE, SIDE]);
        let mut result = None;
        check(stream, 1, SQUARE_BYTES, || {
            let e = (&x - x.max_axis(Axis(1)).insert_axis(Axis(1))).exp();
            result = Some(&e / e.sum_axis(Axis(1)).insert_axis(Axis(1)));
        })?;
        assert_close(&result.unwrap(), &(a.exp() / a.exp().sum_axis(Axis(1)).insert_axis(Axis(1))), 1e-16);
        Ok(())
    }));
}

macro_rules! nbody {
    ($bodies:expr) => {{
        let [x, y, z, m] = &$bodies;
        let [dx, dy, dz] = [x, y, z].map(|p| &p.slice(s![NewAxis, ..]) - &p.slice(s![.., NewAxis]));
        let d = &dx * &dx + &dy * &dy + &dz * &dz + 0.01;
        let w = &m.slice(s![NewAxis, ..]) / (&d * d.sqrt());
        [dx, dy, dz].map(|gap| (gap * &w).sum_axis(Axis(1)))
    }};
}

#[test]
fn nbody_is_one_launch_and_stores_no_table() {
    each_device_alone(in_f64(|stream| {
        let (hosts, bodies) = inputs::<4>(stream, &[SIDE]);
        let mut forces = None;
        check(stream, 1, 8 * SIDE, || forces = Some(nbody!(bodies)))?;
        for (force, expected) in forces.unwrap().iter().zip(nbody!(hosts)) {
            assert_close(force, &expected.into_dyn(), 1e-11);
        }
        Ok(())
    }));
}

macro_rules! laplacian {
    ($p:expr) => {
        4.0 * &$p.slice(s![1..-1, 1..-1])
            - $p.slice(s![1..-1, ..-2])
            - $p.slice(s![1..-1, 2..])
            - $p.slice(s![2.., 1..-1])
            - $p.slice(s![..-2, 1..-1])
    };
}

#[test]
fn conjugate_gradients_take_five_launches_and_no_read() {
    each_device_alone(in_f64(|stream| {
        let zeros = ArrayD::<f64>::zeros(vec![SIDE, SIDE]);
        let mut b = zeros.clone();
        b.slice_mut(s![1..-1, 1..-1]).assign(&fractions(&[SIDE - 2; 2], 1));
        let [mut x, mut r, mut p, mut q] = [&zeros, &b, &b, &zeros].map(|host| stream.array(host).unwrap());
        let mut rr = (&r * &r).sum();
        check(stream, 5, SQUARE_BYTES, || {
            q.slice_assign(s![1..-1, 1..-1], laplacian!(p));
            let alpha = &rr / (&p * &q).sum();
            x += &alpha * &p;
            r -= &alpha * &q;
            let next = (&r * &r).sum();
            p = &r + (&next / &rr) * &p;
            rr = next;
        })?;

        let [mut solution, mut r, mut p, mut q] = [&zeros, &b, &b, &zeros].map(Clone::clone);
        for _ in 0..STEPS {
            q.slice_mut(s![1..-1, 1..-1]).assign(&laplacian!(p));
            let rr = (&r * &r).sum();
            let alpha = rr / (&p * &q).sum();
            solution += &(alpha * &p);
            r -= &(alpha * &q);
            p = &r + (&r * &r).sum() / rr * &p;
        }
        assert_close(&x, &solution, 1e-9);
        assert_near(rr.item()?, (&r * &r).sum(), 1e-9);
        Ok(())
    }));
}

#[test]
fn mandelbrot_is_one_launch_for_all_rounds() {
    each_device_alone(in_f64(|stream| {
        let point = |at: usize| Complex64::new((at % 256) as f64 / 100.0 - 2.0, (at / 256) as f64 / 128.0 - 1.0);
        let points = Array1::from_shape_fn(256 * 256, point);
        let c = stream.array(&points)?;
        let mut counts = None;
        check(stream, 1, 16 * points.len(), || {
            let (mut z, mut n) = (c.clone(), stream.zeros::<f64>(c.shape()).unwrap());
            for _ in 0..16 {
                let live = z.abs().less(2.0);
                z = live.if_else(&z * &z + &c, &z);
                n += live.cast::<f64>();
            }
            counts = Some(n);
        })?;
        let orbit = |c: Complex64| std::iter::successors(Some(c), move |z| Some(z * z + c)).take(16);
        let expected = points.mapv(|c| orbit(c).take_while(|z| z.norm_sqr().sqrt() < 2.0).count() as f64);
        assert_same(&counts.unwrap(), &expected);
        Ok(())
    }));
}
