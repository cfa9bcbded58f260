//! New arrays: their values, shapes and memory order.

use ndarray::{Array2, ArrayD, IxDyn, array};
use offload_array::prelude::*;

use crate::samples::{Sample, assert_bits, assert_same, noise};
use crate::support::{Outcome, assert_refused, each_device, in_f64, lacks};

fn check_type<T: Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let host = noise(&[3, 7], 1).mapv(T::small);
    let uploaded = stream.array(&host)?;
    assert_eq!((uploaded.dtype(), uploaded.dtype().size()), (T::DTYPE, size_of::<T>()));
    assert_same(&uploaded, &host);
    assert_bits(&stream.zeros::<T>(21)?, &[0_u8.convert(); 21]);
    assert_bits(&stream.ones::<T>(21)?, &[1_u8.convert(); 21]);
    assert_bits(&stream.full(21, T::small(-93))?, &[T::small(-93); 21]);
    Ok(())
}

#[test]
fn every_type_is_uploaded_and_filled() {
    each_device(|stream| {
        let integers = [check_type::<i8>, check_type::<i16>, check_type::<i32>, check_type::<i64>];
        let unsigned = [check_type::<u8>, check_type::<u16>, check_type::<u32>, check_type::<u64>];
        let inexact = [check_type::<f32>, check_type::<f64>, check_type::<Complex32>, check_type::<Complex64>];
        check_type::<bool>(stream)?;
        [integers, unsigned, inexact].as_flattened().iter().try_for_each(|check| check(stream))
    });
}

#[test]
fn a_shape_has_many_spellings() {
    each_device(|stream| {
        let lengths = vec![2, 3];
        for a in [
            stream.zeros::<u8>([2, 3])?,
            stream.zeros((2, 3))?,
            stream.zeros(&lengths)?,
            stream.zeros(&lengths[..])?,
            stream.zeros(IxDyn(&lengths))?,
            stream.zeros((2, 3).f())?,
        ] {
            assert_eq!((a.shape(), a.ndim(), a.len(), a.is_empty()), (&lengths[..], 2, 6, false));
        }
        Ok(())
    });
}

#[test]
fn arrays_may_have_no_axes_or_no_elements() {
    each_device(|stream| {
        let point = stream.full((), 2.5_f32)?;
        assert_eq!((point.ndim(), point.len(), point.item()?, point.get([])?), (0, 1, 2.5, 2.5));
        assert_same(&stream.array(&ndarray::arr0(7))?, &ndarray::arr0(7));
        for empty in [stream.zeros::<f32>([2, 0, 3])?, stream.empty([2, 0, 3])?] {
            assert!(empty.is_empty());
            assert_eq!((empty + &point).to_ndarray()?, ArrayD::<f32>::zeros(vec![2, 0, 3]));
        }
        assert_eq!(stream.array(&[0_u8; 0])?.to_vec()?, [0_u8; 0]);
        Ok(())
    });
}

#[test]
fn thirty_two_axes_are_the_limit() {
    each_device(|stream| {
        let mut shape = [1; 32];
        (shape[0], shape[13], shape[31]) = (2, 3, 4);
        let host = noise(&shape, 2);
        assert_same(&(stream.array(&host)?.t() + 1), &(&host.t() + 1));
        assert_refused(stream.zeros::<u8>([1; 33]), &["33", "32"]);
        assert_refused(stream.array(&ArrayD::<u8>::zeros(vec![1; 33])), &["33", "32"]);
        Ok(())
    });
}

#[test]
fn the_like_forms_copy_shape_and_order() {
    each_device(|stream| {
        for fortran in [false, true] {
            let model = stream.empty::<i32>([2, 3].set_f(fortran))?;
            assert_eq!(model.is_standard_layout(), !fortran);
            assert_eq!(stream.empty_like(&model)?.t().is_standard_layout(), fortran);
            let made = [stream.zeros_like(&model)?, stream.ones_like(&model)?, stream.full_like(&model, 2)?];
            for (value, a) in (0..).zip(made) {
                assert_eq!(a.t().is_standard_layout(), fortran);
                assert_same(&a, &Array2::from_elem([2, 3], value));
            }
        }
        Ok(())
    });
}

#[test]
fn empty_holds_valid_bools_whatever_the_pool_held() {
    each_device(|stream| {
        assert_eq!(stream.array(&[0xab_u8; 4096])?.to_vec()?, [0xab; 4096]);
        assert!(stream.empty::<bool>(4096)?.cast::<u8>().to_vec()?.iter().all(|&byte| byte <= 1));
        Ok(())
    });
}

#[test]
fn eye_is_the_identity() {
    each_device(|stream| {
        for n in [0, 1, 5, 33] {
            assert_same(&stream.eye::<f32>(n)?, &Array2::eye(n));
        }
        assert_same(&stream.eye::<bool>(2)?, &array![[true, false], [false, true]]);
        assert_same(&stream.eye::<Complex32>(3)?, &Array2::eye(3));
        Ok(())
    });
}

#[test]
fn arange_stops_before_its_end() {
    each_device(|stream| {
        assert_bits(&stream.arange(2_i64, 11, 3)?, &[2, 5, 8]);
        assert_bits(&stream.arange(2_i64, 12, 3)?, &[2, 5, 8, 11]);
        assert_bits(&stream.arange(5_i64, -2, -3)?, &[5, 2, -1]);
        assert_bits(&stream.arange(5_i64, 4, 3)?, &[]);
        assert_bits(&stream.arange(4_i64, 5, -3)?, &[]);
        assert_bits(&stream.arange(i64::MIN, i64::MAX, i64::MAX)?, &[i64::MIN, -1, i64::MAX - 1]);
        assert_bits(&stream.arange(u64::MAX - 2, u64::MAX, 1)?, &[u64::MAX - 2, u64::MAX - 1]);
        assert_bits(&stream.arange(-128_i8, 127, 1)?, &(-128..127).collect::<Vec<_>>());
        assert_bits(&stream.arange(0.0_f32, 1.1, 0.25)?, &[0.0, 0.25, 0.5, 0.75, 1.0]);
        Ok(())
    });
}

#[test]
fn arange_refuses_a_zero_step_and_bounds_that_are_not_finite() {
    each_device(|stream| {
        assert_refused(stream.arange(0, 5, 0), &["step"]);
        assert_refused(stream.arange(0.0, f64::INFINITY, 1.0), &["inf"]);
        assert_refused(stream.arange(f64::NAN, 1.0, 1.0), &["NaN"]);
        assert!(stream.arange(0.0, 1e300, 1e-300).is_err());
        Ok(())
    });
}

#[test]
fn linspace_ends_exactly_at_its_end() {
    each_device(in_f64(|stream| {
        assert_bits(&stream.linspace(1.0, -1.0, 5)?, &[1.0, 0.5, 0.0, -0.5, -1.0]);
        assert_bits(&stream.linspace(3.0, 9.0, 1)?, &[3.0]);
        assert_bits(&stream.linspace(3.0, 9.0, 0)?, &[]);
        assert_bits(&stream.linspace(-f64::MAX, f64::MAX, 3)?, &[-f64::MAX, 0.0, f64::MAX]);
        let fine = stream.linspace(0.1, 0.7, 1001)?.to_vec()?;
        assert_eq!((fine[0], fine[1000], fine.is_sorted()), (0.1, 0.7, true));
        Ok(())
    }));
}

#[test]
fn a_range_counts_its_steps_in_its_own_type_and_spans_the_whole_type() {
    each_device(|stream| {
        for tenths in 1..=100 {
            let end = tenths as f32 / 10.0;
            assert_eq!(stream.arange(0.0, end, 0.1)?.len(), ndarray::Array::range(0.0, end, 0.1).len(), "to {end}");
        }
        assert!(lacks::<f64>(stream) || stream.arange(0.0, 1e-200, 1e200)?.to_vec()? == [0.0]);
        let unit = 2.0_f32.powi(126);
        assert_eq!(stream.arange(-3.0 * unit, 3.0 * unit, 2.0 * unit)?.to_vec()?, [-3.0 * unit, -unit, unit]);
        assert_eq!(stream.linspace(-3.0 * unit, 3.0 * unit, 4)?.to_vec()?, [-3.0, -1.0, 1.0, 3.0].map(|k| k * unit));
        assert_eq!(stream.linspace(f32::MIN, f32::MAX, 2)?.to_vec()?, [f32::MIN, f32::MAX]);
        Ok(())
    });
}
