//! What may stand on each side of an operator, broadcasting, and generic code.

use ndarray::{ArrayRef1, array};
use offload_array::prelude::*;
use offload_array::{Float, Number, Pow};

use crate::samples::{assert_bits, assert_same, noise};
use crate::support::{Outcome, cost_of, each_device, each_device_alone};

#[test]
fn arrays_and_host_data_are_operands_however_they_are_held() {
    each_device(|stream| {
        let a = stream.array(&[10, 20, 30])?;
        let (mut host, vector, nd) = ([1, 2, 3], vec![1, 2, 3], array![1, 2, 3]);
        let reference: &ArrayRef1<i32> = &nd;
        let mut b = stream.array(&host)?;
        let mut results = vec![&a - &b, &a - b.clone(), a.clone() - &b, &mut a.clone() - &mut b, &a - &b.view_mut()];
        results.extend([&a - &host, &a - &host[..], &a - &vector, &a - &nd, &a - nd.view(), &a - reference]);
        results.push(&a - array![3, 0, 2, 0, 1].slice(s![..;-2]));
        let mirror = stream.bind(&mut host)?;
        results.extend([&a - &mirror, &mirror * 9, 9 * &mirror, -&mirror + &a]);
        results.iter().for_each(|result| assert_bits(result, &[9, 18, 27]));
        Ok(())
    });
}

#[test]
fn a_scalar_may_stand_on_the_left() {
    each_device(|stream| {
        let x = stream.array(&[1_i32, 2, 5])?;
        let cases = [
            (13 + &x, [14, 15, 18]),
            (13 - &x, [12, 11, 8]),
            (13 * &x, [13, 26, 65]),
            (13 / &x, [13, 6, 2]),
            (13 % &x, [0, 1, 3]),
            (13 & &x, [1, 0, 5]),
            (13 | &x, [13, 15, 13]),
            (13 ^ &x, [12, 15, 8]),
            (13 << &x, [26, 52, 416]),
            (13 >> &x, [6, 3, 0]),
            (Pow::pow(3_i32, &x), [3, 9, 243]),
            (Pow::pow(&x, 3), [1, 8, 125]),
        ];
        stream.flush()?;
        cases.iter().for_each(|(result, expected)| assert_bits(result, expected));
        Ok(())
    });
}

#[test]
fn assigning_operators_agree_with_rusts_on_arrays_views_and_slices() {
    each_device(|stream| {
        let mut host = [1000_i32, -77];
        let mut whole = stream.array(&host)?;
        let (mut viewed, mut sliced) = (stream.array(&[5, 1000, -77])?, stream.array(&[5, 1000, -77])?);
        macro_rules! apply {
            ($($operator:tt $on_slice:ident $right:literal),*) => {$(
                host.iter_mut().for_each(|element| *element $operator $right);
                whole $operator $right;
                let mut view = viewed.slice_mut(s![1..]);
                view $operator $right;
                sliced.$on_slice(s![1..], $right);
            )*};
        }
        apply!(+= slice_add_assign 9, -= slice_sub_assign 4, *= slice_mul_assign 37, /= slice_div_assign 3);
        apply!(%= slice_rem_assign 701, <<= slice_shl_assign 3, |= slice_bitor_assign 0x2c);
        apply!(^= slice_bitxor_assign 0x155, &= slice_bitand_assign 0x7ef7, >>= slice_shr_assign 1);
        assert_bits(&whole, &host);
        assert_bits(&viewed, &[5, host[0], host[1]]);
        assert_bits(&sliced, &[5, host[0], host[1]]);
        Ok(())
    });
}

#[test]
fn shapes_broadcast_as_in_numpy() {
    each_device(|stream| {
        let shapes: [[&[usize]; 2]; 7] = [
            [&[], &[]],
            [&[], &[2, 3]],
            [&[4, 1], &[5]],
            [&[1, 1], &[3]],
            [&[2, 1, 3, 1], &[4, 1, 5]],
            [&[0, 1], &[3]],
            [&[2, 1], &[0]],
        ];
        for [left, right] in shapes {
            let (a, b) = (noise(left, 1), noise(right, 2));
            assert_same(&(stream.array(&a)? - stream.array(&b)?), &(&a - &b));
        }
        Ok(())
    });
}

#[test]
fn host_operands_are_copied_before_the_call_returns() {
    each_device(|stream| {
        let mut host = vec![1, 2, 3];
        let difference = stream.array(&[10, 20, 30])? - &host;
        host.fill(0);
        assert_bits(&difference, &[9, 18, 27]);
        Ok(())
    });
}

fn horner<T: Number>(x: &OffloadArray<T>, coefficients: &[T]) -> Outcome<OffloadArray<T>> {
    Ok(coefficients.iter().fold(x.stream().zeros_like(x)?, |sum, &coefficient| coefficient + sum * x))
}

fn rotated<T: Float>(x: &OffloadArray<T>) -> OffloadArray<Complex<T>> {
    x.to_complex(T::PI()) * Complex::<T>::i() * T::of(2.0)
}

#[test]
fn generic_code_needs_only_the_element_traits() {
    each_device(|stream| {
        assert_bits(&horner(&stream.array(&[2_u16, 3])?, &[1, 0, 5])?, &[9, 14]);
        assert_bits(&horner(&stream.array(&[Complex32::i()])?, &[Complex32::ONE; 3])?, &[Complex32::i()]);
        let x = stream.array(&[-1.0_f32, 3.0])?;
        assert_eq!(rotated(&x).get([1])?, Complex32::new(-std::f32::consts::TAU, 6.0));
        assert_bits(&(&x * &x.greater(0.0).cast()), &[-0.0, 3.0]);
        Ok(())
    });
}

#[test]
fn debug_computes_nothing() {
    each_device_alone(|stream| {
        let a = stream.array(&array![[1.0_f32, 2.0, 3.0]])?;
        let cost = cost_of(stream, || {
            let text = format!("{:?}", a.sqrt());
            assert!(text.contains("f32") && text.contains("[1, 3]"), "{text}");
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.bytes_down), (0, 0));
        Ok(())
    });
}

#[test]
fn importing_pow_does_not_make_the_method_move_its_array() {
    use offload_array::{Inexact, Pow};

    fn root_of_length<T: Inexact>(z: &OffloadArray<T>) -> OffloadArray<T::Magnitude> {
        z.abs().sqrt()
    }

    each_device(|stream| {
        let a = stream.array(&[3.0_f32])?;
        assert_bits(&(a.pow(2.0) + 2.0.pow(&a).round() + root_of_length(&(&a * -3.0))), &[20.0]);
        Ok(())
    });
}
