//! Inputs of the kinds that array libraries often get wrong. Those about caches, memory, threads and files are with
//! their topics.

use std::f64::consts::PI;

use ndarray::{Array2, array};
use offload_array::prelude::*;

use crate::samples::{assert_bits, assert_each, assert_near, assert_same};
use crate::support::{assert_panics, assert_refused, cost_of, each_device, each_device_alone, in_f64};

#[test]
fn a_matrix_adds_its_own_transpose() {
    each_device(|stream| {
        for stored in [false, true] {
            let mut m = stream.arange(0_i64, 1500 * 1500, 1)?.reshape([1500, 1500])?;
            if stored {
                m.eval()?;
            }
            m += m.t();
            assert_same(&m, &Array2::from_shape_fn([1500, 1500], |(i, j)| 1501 * (i + j) as i64));
        }
        Ok(())
    });
}

#[test]
fn a_long_shifted_update_reads_old_values() {
    each_device(|stream| {
        for stored in [false, true] {
            let mut v = stream.arange(0_i64, 5_000_000, 1)?;
            if stored {
                v.eval()?;
            }
            let head = v.slice(s![..-1]);
            v.slice_mut(s![1..]).add_assign(head);
            assert_each("v", &v, &|at| (2 * at as i64 - 1).max(0), &|at| at.to_string());
        }
        Ok(())
    });
}

#[test]
fn columns_shift_within_their_rows() {
    each_device(|stream| {
        let mut m = stream.arange(0_i64, 8, 1)?.reshape([2, 4])?;
        m.slice_assign(s![.., 1..], m.slice(s![.., ..-1]));
        assert_same(&m, &array![[0, 0, 1, 2], [4, 4, 5, 6]]);
        Ok(())
    });
}

#[test]
fn an_unread_result_does_not_see_a_later_write() {
    each_device(|stream| {
        let mut x = stream.array(&[3.0_f32, 4.0])?;
        let y = &x * 5.0;
        x.slice_mut(s![1..]).fill(0.0);
        assert_bits(&x, &[3.0, 0.0]);
        assert_bits(&y, &[15.0, 20.0]);
        Ok(())
    });
}

#[test]
fn a_negative_step_counts_from_the_end_of_the_cut() {
    each_device(|stream| {
        let r = stream.arange(0_i64, 8, 1)?.slice(s![1..7;-2]);
        assert_bits(&r, &[6, 4, 2]);
        assert_bits(&r.reverse(), &[2, 4, 6]);
        Ok(())
    });
}

#[test]
fn reductions_of_no_elements_give_their_identities() {
    each_device(|stream| {
        let e = stream.zeros::<f32>([0, 3])?;
        assert_same(&e.sum(), &ndarray::arr0(0.0));
        assert_same(&e.product(), &ndarray::arr0(1.0));
        assert_same(&e.mean(), &ndarray::arr0(f32::NAN));
        assert_bits(&e.sum_axis(Axis(0)), &[0.0; 3]);
        assert_panics(|| e.max(), &["[0, 3]"]);
        Ok(())
    });
}

#[test]
fn c_and_fortran_order_add_by_index() {
    each_device(|stream| {
        let fortran = Array2::from_shape_vec([2, 3].f(), vec![1.0_f32, 4.0, 2.0, 5.0, 3.0, 6.0])?;
        let sum = stream.array(&array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]])? + &fortran;
        assert_bits(&sum, &[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]);
        Ok(())
    });
}

#[test]
fn if_else_broadcasts_all_three_operands() {
    each_device(|stream| {
        let chosen = stream.array(&array![[true], [false]])?.if_else(&[1.0, 2.0, 3.0], -1.0);
        assert_same(&chosen, &array![[1.0_f32, 2.0, 3.0], [-1.0, -1.0, -1.0]]);
        Ok(())
    });
}

#[test]
#[ignore = "needs 8 GiB"]
fn positions_past_32_bits_are_written_and_found() {
    each_device_alone(|stream| {
        let mut a = stream.zeros::<u8>((1_usize << 32) + 9)?;
        a.slice_mut(s![-1..]).fill(1);
        assert_eq!(a.argmax().item()?, 4_294_967_304);
        assert_eq!(a.cumsum(Axis(0)).slice(s![-2..]).to_vec()?, [0, 1]);
        a += 1;
        a.eval()?;
        assert_bits(&a.slice(s![-3..]), &[1, 1, 2]);
        assert_eq!(a.cast::<u64>().sum().item()?, (1 << 32) + 10);
        Ok(())
    });
}

#[test]
fn a_size_that_overflows_is_an_error() {
    each_device(|stream| {
        assert_refused(stream.zeros::<i64>([1 << 32, 1 << 32]), &["4294967296"]);
        assert_refused(stream.zeros::<i64>(1)?.broadcast([1 << 32, 1 << 32]), &["4294967296"]);
        assert_refused(stream.arange(0_i64, 2, 1)?.reshape([2, (1 << 63) + 1]), &["9223372036854775809"]);
        assert_refused(stream.empty::<i64>(1_usize << 60), &["overflows"]);
        let (column, row) = (stream.zeros::<u8>([1 << 32, 1])?, stream.zeros::<u8>([1 << 32])?);
        assert_refused(column.try_add(&row), &["4294967296"]);
        Ok(())
    });
}

#[test]
fn integer_powers_are_exact() {
    each_device(|stream| {
        assert_bits(&stream.array(&[3_i64])?.pow(39), &[4_052_555_153_018_976_267]);
        assert_bits(&stream.array(&[2_i64, 1, -1, 0])?.pow(-3), &[0, 1, -1, 0]);
        Ok(())
    });
}

#[test]
fn integer_division_never_traps() {
    each_device(|stream| {
        let (a, b) = (stream.array(&[9, i32::MIN])?, stream.array(&[0, -1])?);
        let (quotients, remainders) = ([&a / &b, a.div_floor(&b)], [&a % &b, a.rem_floor(&b)]);
        stream.flush()?;
        quotients.iter().for_each(|quotient| assert_bits(quotient, &[0, i32::MIN]));
        remainders.iter().for_each(|remainder| assert_bits(remainder, &[0, 0]));
        Ok(())
    });
}

#[test]
fn a_long_or_negative_shift_shifts_everything_out() {
    each_device(|stream| {
        let a = stream.array(&[-20_i16, 20])?;
        for count in [16, 32, -1] {
            assert_bits(&(&a << count), &[0, 0]);
            assert_bits(&(&a >> count), &[-1, 0]);
        }
        Ok(())
    });
}

#[test]
fn float_division_rounds_down_as_in_numpy() {
    each_device(in_f64(|stream| {
        let (a, b) = (stream.array(&[1.0, -7.0, 2.5, -2.5])?, stream.array(&[0.1, 2.0, f64::INFINITY, f64::INFINITY])?);
        let (quotient, floored, truncated) = (a.div_floor(&b), a.rem_floor(&b), &a % f64::INFINITY);
        stream.flush()?;
        assert_bits(&quotient, &[9.0, -4.0, 0.0, -1.0]);
        assert_bits(&floored, &[0.09999999999999995, 1.0, 2.5, f64::INFINITY]);
        assert_bits(&truncated, &[1.0, -7.0, 2.5, -2.5]);
        Ok(())
    }));
}

#[test]
fn floats_saturate_to_bytes_and_integers_wrap() {
    each_device(|stream| {
        assert_bits(&stream.array(&[-3.7_f32, 260.2, f32::NAN])?.cast::<u8>(), &[0, 255, 0]);
        assert_bits(&stream.array(&[260_i32])?.cast::<u8>(), &[4]);
        Ok(())
    });
}

#[test]
fn the_sign_of_zero_is_kept() {
    each_device(|stream| {
        let x = stream.array(&[-0.0_f32])?;
        let cases = [(&x + 0.0, 0.0), (&x * 1.0, -0.0), (-&x, 0.0), (x.minimum(0.0), -0.0), (x.maximum(0.0), 0.0)];
        stream.flush()?;
        cases.iter().for_each(|(result, expected)| assert_bits(result, &[*expected]));
        Ok(())
    });
}

#[test]
fn a_product_and_a_difference_are_rounded_apart() {
    each_device(|stream| {
        let a = stream.array(&[4097.0_f32])?;
        assert_bits(&(&a * &a - 16_785_408.0), &[0.0]);
        assert_bits(&a.mul_add(&a, -16_785_408.0), &[1.0]);
        Ok(())
    });
}

#[test]
fn extremes_handle_nan_and_infinity() {
    each_device(|stream| {
        let holed = stream.array(&[2.0_f32, f32::NAN, 9.0, f32::NAN])?;
        assert!(holed.max().item()?.is_nan());
        assert_eq!((holed.argmax().item()?, holed.argmin().item()?), (1, 1));
        let low = stream.array(&[f32::NEG_INFINITY; 2])?;
        assert_eq!((low.max().item()?, low.argmax().item()?), (f32::NEG_INFINITY, 0));
        Ok(())
    });
}

#[test]
fn the_mean_of_long_columns_does_not_drift() {
    each_device(|stream| {
        let a = stream.full([20_000_000, 2], 0.7_f32)?;
        a.eval()?;
        a.mean_axis(Axis(0)).to_vec()?.into_iter().for_each(|mean| assert_near(mean, 0.7, 1e-5));
        Ok(())
    });
}

#[test]
fn large_complex_numbers_do_not_overflow() {
    each_device(|stream| {
        let z = stream.array(&[Complex32::new(3e30, 4e30), Complex32::new(f32::INFINITY, f32::NAN)])?;
        let (abs, one, ln) = (z.abs(), &z / z.clone(), z.ln());
        stream.flush()?;
        assert_near(abs.get([0])?, 5e30, 3e-7);
        assert_near(one.get([0])?, Complex32::ONE, 3e-7);
        assert_near(ln.get([0])?.re, 70.68699, 3e-7);
        assert_near(ln.get([0])?.im, 0.9272952, 3e-7);
        assert_eq!(abs.get([1])?, f32::INFINITY);
        Ok(())
    });
}

#[test]
fn the_negative_axis_has_two_sides() {
    each_device(in_f64(|stream| {
        let z = stream.array(&[Complex64::new(-9.0, 0.0), Complex64::new(-9.0, -0.0)])?;
        assert_bits(&z.sqrt(), &[Complex64::new(0.0, 3.0), Complex64::new(0.0, -3.0)]);
        let ln = z.ln().to_vec()?;
        assert_near(ln[0], Complex64::new(2.1972245773362196, PI), 1e-15);
        assert_near(ln[1], Complex64::new(2.1972245773362196, -PI), 1e-15);
        Ok(())
    }));
}

#[test]
fn complex_zero_has_powers() {
    each_device(|stream| {
        let exponents = [Complex32::ZERO, Complex32::new(3.0, 0.0), Complex32::new(2.0, -1.0)];
        let powers = stream.array(&[Complex32::ZERO; 3])?.pow(&exponents);
        assert_eq!(powers.to_vec()?, [Complex32::ONE, Complex32::ZERO, Complex32::ZERO]);
        Ok(())
    });
}

#[test]
fn kernels_that_differ_only_in_their_wiring_are_kept_apart() {
    each_device(|stream| {
        let (p, q) = (stream.array(&[7.0_f32])?, stream.array(&[3.0_f32])?);
        assert_bits(&(&p * &q - &q), &[18.0]);
        assert_bits(&(&p * &q - &p), &[14.0]);
        Ok(())
    });
}

#[test]
fn a_thousand_uploads_are_added_in_one_read() {
    each_device(|stream| {
        let mut total = stream.zeros::<f32>(2)?;
        for k in 0..1000_u16 {
            total += stream.array(&[f32::from(k); 2])?;
        }
        assert_bits(&total, &[499_500.0; 2]);
        Ok(())
    });
}

#[test]
fn a_very_long_chain_is_read_or_dropped_without_recursion() {
    each_device(|stream| {
        let start = stream.array(&[0.0_f32])?;
        let chain = || (0..200_000).fold(start.clone(), |x, _| x + 1.0);
        drop(chain());
        assert_bits(&chain(), &[200_000.0]);
        Ok(())
    });
}

#[test]
fn a_new_scalar_compiles_nothing() {
    each_device_alone(|stream| {
        let x = stream.array(&[2.0_f32])?;
        assert_bits(&(&x * 0.5), &[1.0]);
        let cost = cost_of(stream, || {
            (0..500_u16).map(f32::from).for_each(|k| assert_bits(&(&x * k), &[2.0 * k]));
            Ok(())
        })?;
        assert_eq!(cost.compiles, 0);
        Ok(())
    });
}

#[test]
fn scalars_may_be_infinite_or_nan() {
    each_device(|stream| {
        let chosen = stream.array(&[true, false])?.if_else(f32::NEG_INFINITY, f32::NAN);
        assert_bits(&chosen, &[f32::NEG_INFINITY, f32::NAN]);
        Ok(())
    });
}

#[test]
fn a_sort_is_stable_and_puts_nan_of_either_sign_last() {
    each_device(|stream| {
        for nan in [f32::NAN, -f32::NAN] {
            let a = stream.array(&[5.0_f32, nan, -1.0, 5.0, f32::INFINITY])?;
            assert_bits(&a.sort(Axis(0)), &[-1.0, 5.0, 5.0, f32::INFINITY, f32::NAN]);
            assert_bits(&a.argsort(Axis(0)), &[2, 0, 3, 4, 1]);
        }
        Ok(())
    });
}

#[test]
fn a_product_over_nothing_ignores_what_the_pool_held() {
    each_device(|stream| {
        drop(stream.array(&[f32::NAN; 6])?);
        assert_same(&stream.zeros::<f32>([3, 0])?.dot(stream.zeros::<f32>([0, 2])?), &Array2::zeros([3, 2]));
        Ok(())
    });
}

#[test]
fn an_impulse_of_an_awkward_length_transforms_to_the_roots_of_unity() {
    each_device(in_f64(|stream| {
        for n in [19, 51, 1009] {
            let impulse: Vec<_> = (0..n).map(|k| Complex64::from(f64::from(k == 1))).collect();
            let roots: Vec<_> = (0..n).map(|k| Complex64::cis(-2.0 * PI * f64::from(k) / f64::from(n))).collect();
            let spectrum = stream.array(&impulse)?.fft(Axis(0));
            spectrum.to_vec()?.into_iter().zip(roots).for_each(|(found, root)| assert_near(found, root, 1e-14));
            let back = spectrum.ifft(Axis(0)).to_vec()?;
            assert!(back.iter().zip(impulse).all(|(found, given)| (found - given).norm() < 1e-14));
        }
        Ok(())
    }));
}

/// Where neither locale is installed, this checks only the sum, unless `OFFLOAD_TEST_COMMA` is set.
#[cfg(target_os = "linux")]
#[test]
fn a_decimal_comma_does_not_reach_the_kernel() {
    crate::process::isolated("edge_cases::a_decimal_comma_does_not_reach_the_kernel", || {
        for locale in [c"fr_FR.UTF-8", c"de_DE.UTF-8"] {
            // SAFETY: the name is a C string, and this process runs nothing else yet.
            unsafe { libc::setlocale(libc::LC_ALL, locale.as_ptr()) };
        }
        // SAFETY: the C library returns a string of its own.
        let point = unsafe { std::ffi::CStr::from_ptr(libc::nl_langinfo(libc::RADIXCHAR)) };
        assert!(point == c"," || std::env::var_os("OFFLOAD_TEST_COMMA").is_none(), "no locale has a decimal comma");
        each_device(|stream| {
            assert_bits(&(stream.array(&[4.0_f32])? * 0.25 + 1234.5), &[1235.5]);
            Ok(())
        });
    });
}
