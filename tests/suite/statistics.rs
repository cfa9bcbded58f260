//! Variances, and `all_close`.

use offload_array::prelude::*;

use crate::samples::{assert_near, fractions};
use crate::support::{assert_panics, assert_refused, each_device};

#[test]
fn variances_agree_with_ndarray_even_far_from_zero() {
    each_device(|stream| {
        // The spread is a few of the mean's rounding units.
        let host = fractions(&[300, 1001], 1).mapv(|value| (value + 1e6) as f32);
        let (a, exact) = (stream.array(&host)?, host.mapv(|value| f64::from(value) - 1e6));
        assert_near(a.var(0.0).item()?, exact.var(0.0) as f32, 1e-5);
        assert_near(a.t().std(1.0).item()?, exact.std(1.0) as f32, 1e-5);
        for axis in [Axis(0), Axis(1)] {
            let found = a.std_axis(axis, 1.0).to_vec()?;
            found
                .iter()
                .zip(&exact.std_axis(axis, 1.0))
                .for_each(|(&found, &exact)| assert_near(found, exact as f32, 1e-5));
        }
        Ok(())
    });
}

#[test]
fn the_variance_of_complex_numbers_of_equal_and_huge_ones_and_of_none() {
    each_device(|stream| {
        let z = stream.array(&[Complex32::new(1.0, 2.0), Complex32::new(7.0, -6.0)])?;
        assert_eq!((z.var(0.0).item()?, z.var_axis(Axis(0), 1.0).item()?), (25.0, 50.0));
        assert_eq!(stream.array(&[0.1_f32; 7])?.std(0.0).item()?, 0.0);
        let (low, high) = (1e22_f32, 1e22_f32.next_up());
        assert_near(stream.array(&[low, high].repeat(500_000))?.var(0.0).item()?, ((high - low) / 2.0).powi(2), 1e-4);
        assert_eq!(stream.array(&[1e30_f32, 3.3e30, -7e29])?.var(0.0).item()?, f32::INFINITY);
        assert!(z.slice(s![..0]).var(0.0).item()?.is_nan());
        assert_panics(|| z.var(3.0), &["ddof of 3", "0 to 2"]);
        Ok(())
    });
}

#[test]
fn closeness_is_numpys() {
    each_device(|stream| {
        let close =
            |a: f32, b: f32, relative, absolute| stream.array(&[1.0_f32, a])?.all_close(&[1.0, b], relative, absolute);
        assert!(close(90.0, 100.0, 0.1, 0.0)? && !close(100.0, 90.0, 0.1, 0.0)? && close(100.0, 90.0, 0.1, 1.0)?);
        assert!(close(f32::INFINITY, f32::INFINITY, 0.0, 0.0)? && !close(1.0, f32::INFINITY, 1.0, 0.0)?);
        assert!(!close(f32::NAN, f32::NAN, 1.0, 1.0)?);
        assert_refused(stream.zeros::<f32>(2)?.all_close(&[0.0; 3], 0.0, 0.0), &["compare", "[2]", "[3]"]);
        Ok(())
    });
}
