//! Complex arithmetic and functions, against `num_complex` in double precision.

use offload_array::Float;
use offload_array::prelude::*;

use crate::samples::{Random, Sample, assert_bits, assert_each, assert_near};
use crate::support::{Outcome, each_device, each_of, flushes_subnormals, lacks};

type Exact<F> = (&'static str, OffloadArray<Complex<F>>, fn(Complex<F>, Complex<F>) -> Complex<F>);
type Close<F> = (&'static str, OffloadArray<Complex<F>>, fn(Complex64, Complex64) -> Complex64);

fn scattered<F: Float>(seed: u64) -> Vec<Complex<F>> {
    let mut random = Random(seed);
    (0..501).map(|_| Complex::new(F::of(random.between(-3.0, 3.0)), F::of(random.between(-3.0, 3.0)))).collect()
}

fn check_exact<F: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let (a, b) = (scattered::<F>(1), scattered::<F>(2));
    let (z, w) = (stream.array(&a)?, stream.array(&b)?);
    let cases: [Exact<F>; 12] = [
        ("+", &z + &w, |a, b| a + b),
        ("-", &z - &w, |a, b| a - b),
        ("*", &z * &w, |a, b| a * b),
        ("negation", -&z, |a, _| -a),
        ("conj", z.conj(), |a, _| a.conj()),
        ("a real factor", &z * w.re(), |a, b| a * b.re),
        ("a real divisor", &z / w.im(), |a, b| a / b.im),
        ("a scalar on the left", Complex::<F>::i() - &z, |a, _| Complex::<F>::i() - a),
        ("pow(2)", z.pow(Complex::from(F::of(2.0))), |a, _| a * a),
        ("abs and norm_sqr", z.abs().to_complex(z.norm_sqr()), |a, _| Complex::new(a.norm_sqr().sqrt(), a.norm_sqr())),
        ("equal", z.equal(z.re().to_complex(w.im())).if_else(&z, &w), |_, b| b),
        ("not_equal", z.not_equal(z.conj().conj()).if_else(&w, &z), |a, _| a),
    ];
    stream.flush()?;
    for (name, result, rule) in cases {
        assert_each(name, &result, &|at| rule(a[at], b[at]), &|at| format!("({}, {})", a[at], b[at]));
    }
    Ok(())
}

/// On an axis, the reference is taken a little way off it, on the side that the zero's sign names.
fn check_close<F: Float + Sample>(stream: &Stream, a: &[Complex<F>], tolerance: f64) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let b = &scattered::<F>(4)[..a.len()];
    let (z, w) = (stream.array(a)?, stream.array(b)?);
    let cases: [Close<F>; 25] = [
        ("/", &z / &w, |a, b| a / b),
        ("recip", z.recip(), |a, _| a.inv()),
        ("pow", z.pow(&w), Complex::powc),
        ("powi", z.powi(-5), |a, _| a.powi(-5)),
        ("sqrt", z.sqrt(), |a, _| a.sqrt()),
        ("exp", z.exp(), |a, _| a.exp()),
        ("exp2", z.exp2(), |a, _| a.exp2()),
        ("ln", z.ln(), |a, _| a.ln()),
        ("log2", z.log2(), |a, _| a.log2()),
        ("log10", z.log10(), |a, _| a.log10()),
        ("log", z.log(&w), |a, b| a.ln() / b.ln()),
        ("sin", z.sin(), |a, _| a.sin()),
        ("cos", z.cos(), |a, _| a.cos()),
        ("tan", z.tan(), |a, _| a.sin() / a.cos()),
        ("sinh", z.sinh(), |a, _| a.sinh()),
        ("cosh", z.cosh(), |a, _| a.cosh()),
        ("tanh", z.tanh(), |a, _| a.sinh() / a.cosh()),
        ("asin", z.asin(), |a, _| a.asin()),
        ("acos", z.acos(), |a, _| a.acos()),
        ("atan", z.atan(), |a, _| a.atan()),
        ("asinh", z.asinh(), |a, _| a.asinh()),
        ("acosh", z.acosh(), |a, _| a.acosh()),
        ("atanh", z.atanh(), |a, _| a.atanh()),
        ("arg", z.arg().to_complex(F::one()), |a, _| Complex::new(a.arg(), 1.0)),
        ("cis", z.re().cis(), |a, _| Complex::cis(a.re)),
    ];
    stream.flush()?;
    let off_axis = |part: F| if part.is_zero() { 1e-9_f64.copysign(part.convert()) } else { part.convert() };
    for (name, result, rule) in cases {
        for (at, actual) in result.to_vec()?.into_iter().enumerate() {
            let expected = rule(Complex::new(off_axis(a[at].re), off_axis(a[at].im)), b[at].convert());
            let error = (actual.convert::<Complex64>() - expected).norm() / expected.norm();
            assert!(error <= tolerance, "{name} of ({:?}, {:?}): {actual:?} is not {expected:?}", a[at], b[at]);
        }
    }
    Ok(())
}

/// Points on both sides of both axes, as many as `scattered` gives, so that the same kernel serves.
fn on_the_axes<F: Float>() -> Vec<Complex<F>> {
    let sides = |x: f64| [(x, 0.0), (x, -0.0), (0.0, x), (-0.0, x)];
    let points = [-2.5, -1.25, -0.5, 0.5, 1.25, 2.5].into_iter().flat_map(sides);
    points.map(|(re, im)| Complex::new(F::of(re), F::of(im))).cycle().take(501).collect()
}

fn check_range<F: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let tolerance = 4.0 * F::epsilon().convert::<f64>();
    let number = |re: f64, im: f64| Complex::new(F::of(re), F::of(im));
    // Even powers of two, whose squares overflow and underflow.
    for scale in [F::min_positive_value().recip() / F::of(4.0), F::min_positive_value()] {
        let z = stream.array(&[number(3.0, 4.0) * scale])?;
        let w = stream.array(&[number(2.0, -1.0) * scale])?;
        let (abs, quotient, root, ln) = (z.abs(), &z / &w, z.sqrt(), z.ln());
        let power = z.pow(number(0.5, 0.0));
        stream.flush()?;
        assert_eq!(abs.item()?, F::of(5.0) * scale);
        assert_near(quotient.item()?, number(0.4, 2.2), tolerance);
        assert_near(root.item()?, number(2.0, 1.0) * scale.sqrt(), tolerance);
        assert_near(ln.item()?, number((5.0 * scale.convert::<f64>()).ln(), 4.0_f64.atan2(3.0)), tolerance);
        // The logarithm's rounding error is multiplied by its size.
        assert_near(power.item()?, root.item()?, 200.0 * tolerance);
    }
    Ok(())
}

#[test]
fn arithmetic_gives_num_complexs_bits() {
    each_device(check_exact::<f32>);
    each_device(check_exact::<f64>);
}

#[test]
fn functions_agree_with_their_formulas() {
    each_device(|stream| check_close::<f32>(stream, &scattered(3), 3e-6));
    each_device(|stream| check_close::<f64>(stream, &scattered(3), 1e-13));
}

#[test]
fn the_sign_of_zero_picks_the_side_of_a_branch_cut() {
    each_device(|stream| check_close::<f32>(stream, &on_the_axes(), 3e-6));
    each_device(|stream| check_close::<f64>(stream, &on_the_axes(), 1e-7));
}

#[test]
fn huge_and_tiny_numbers_do_not_overflow_early() {
    each_device(check_range::<f32>);
    each_device(check_range::<f64>);
}

#[test]
fn a_real_factor_scales_each_part_alone() {
    each_device(|stream| {
        let mut z = stream.array(&[Complex32::new(f32::INFINITY, 3.0), Complex32::new(-0.0, 1.0)])?;
        z = 2.0 * z;
        z *= &[4.0, 1.0];
        z /= stream.array(&[2.0_f32, 4.0])?;
        assert_bits(&z, &[Complex32::new(f32::INFINITY, 12.0), Complex32::new(-0.0, 0.5)]);
        Ok(())
    });
}

#[test]
fn either_part_can_make_a_number_infinite_or_nan() {
    each_device(|stream| {
        let z = stream.array(&[1.0_f32, f32::NAN, 1.0, 1.0])?.to_complex(&[2.0, 0.0, f32::NAN, f32::NEG_INFINITY]);
        let (nan, finite, infinite) = (z.is_nan(), z.is_finite(), z.is_infinite());
        stream.flush()?;
        assert_bits(&nan, &[false, true, true, false]);
        assert_bits(&finite, &[true, false, false, false]);
        assert_bits(&infinite, &[false, false, false, true]);
        Ok(())
    });
}

/// Somewhere in this sweep the square of the smaller part is subnormal, and a device may flush it to zero.
fn check_every_size<F: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let (tolerance, least) =
        (4.0 * F::epsilon().convert::<f64>(), F::min_positive_value().convert::<f64>().log2() as i32);
    // The exponents are even, so that a root's is whole.
    let scales = (least + 14..-least - 2).step_by(2).map(|exponent| libm::ldexp(1.0, exponent));
    let units = [0.1, 0.01, 0.001]
        .into_iter()
        .flat_map(|ratio| [1.0, 2.0].map(|size| Complex::new(F::of(size), F::of(ratio * size))));
    let cases: Vec<(f64, Complex64)> =
        units.flat_map(|unit| scales.clone().map(move |scale| (scale, unit.convert()))).collect();
    let z = stream.array(&Vec::from_iter(cases.iter().map(|(scale, unit)| (unit * scale).convert::<Complex<F>>())))?;
    let (abs, quotient, root, ln) = (z.abs(), &z / z.conj(), z.sqrt(), z.ln());
    stream.flush()?;
    let (abs, quotient, root, ln) = (abs.to_vec()?, quotient.to_vec()?, root.to_vec()?, ln.to_vec()?);
    for (at, (scale, unit)) in cases.into_iter().enumerate() {
        assert_near(abs[at], F::of(unit.norm() * scale), tolerance);
        assert_near(quotient[at], (unit / unit.conj()).convert(), tolerance);
        assert_near(root[at], (unit.sqrt() * scale.sqrt()).convert(), tolerance);
        assert!(
            (ln[at].convert::<Complex64>() - unit.ln() - scale.ln()).norm() <= tolerance * scale.ln().abs().max(1.0)
        );
    }
    Ok(())
}

#[test]
fn the_smaller_part_counts_at_every_size() {
    if std::env::var("POCL_EXTRA_BUILD_FLAGS").is_ok_and(|flags| flags.contains("denorms-are-zero")) {
        each_of(Backend::OpenCl, |stream| {
            if flushes_subnormals(stream)? { Ok(()) } else { Err("the flag has no effect".into()) }
        });
    }
    each_device(check_every_size::<f32>);
    each_device(check_every_size::<f64>);
}
