//! Slices, transposes, reshapes and broadcasts, against ndarray's.

use ndarray::{ArrayD, Order, array};
use offload_array::prelude::*;

use crate::samples::{assert_bits, assert_same, noise};
use crate::support::{Cost, MIB, Outcome, bytes_in_use, cost_of, each_device, each_device_alone};

fn check_views(a: &OffloadArray<i64>, host: &ArrayD<i64>) -> Outcome {
    macro_rules! same {
        ($($method:ident($($argument:expr),*);)*) => {$(
            assert_same(&a.$method($($argument),*), &host.view().$method($($argument),*).into_dyn());
        )*};
    }
    same! {
        slice(s![1..3, ..;2, -4..]);
        slice(s![-1, 1..-1, ..;-1]);
        slice(s![NewAxis, 2, .., NewAxis, 1..5;-3]);
        slice(s![1, 2, 3]);
        slice(s![.., 3..3, ..]);
        slice(s![4.., 4..2, ..;100]);
        t();
        permuted_axes(vec![1, 2, 0]);
        insert_axis(Axis(3));
        index_axis(Axis(1), 4);
        flatten();
    }
    assert_same(&a.flip(Axis(1)), &host.slice(s![.., ..;-1, ..]));
    assert_same(&a.reverse(), &host.slice(s![..;-1, ..;-1, ..;-1]));
    assert_same(&a.reverse().slice(s![1.., 0, ..;2]).t(), &host.slice(s![..-1;-1, -1, ..;-2]).t());
    assert_same(&a.reshape([10, 12])?, &host.to_shape([10, 12])?);
    assert_same(&a.reshape([10, 12].f())?, &host.to_shape(([10, 12], Order::F))?);
    assert_same(&a.t().reshape([3, 40])?, &host.t().to_shape([3, 40])?);
    let plane = host.slice(s![.., 1..2, ..]);
    assert_same(&a.slice(s![.., 1..2, ..]).broadcast([2, 4, 3, 6])?, &plane.broadcast([2, 4, 3, 6]).unwrap());
    assert_eq!(a.get([3, 1, 4])?, host[[3, 1, 4]]);
    Ok(())
}

#[test]
fn views_of_a_stored_array_match_ndarrays() {
    each_device(|stream| {
        let host = noise(&[4, 5, 6], 1);
        check_views(&stream.array(&host)?, &host)?;
        let fortran = noise(&[6, 5, 4], 2).reversed_axes();
        check_views(&stream.array(&fortran)?, &fortran)
    });
}

#[test]
fn views_of_pending_work_match_ndarrays() {
    each_device(|stream| {
        let (a, b) = (noise(&[4, 1, 6], 1), noise(&[6, 5], 2));
        let (x, y) = (stream.array(&a)?, stream.array(&b)?);
        let (pending, host) = (|| &x - y.t(), &a - &b.t());
        assert_same(&pending().slice(s![1..;2, ..;-1, 2]), &host.slice(s![1..;2, ..;-1, 2]));
        assert_same(&(pending().t() + 1), &(&host.t() + 1));
        assert_same(&(pending().reshape([8, 15])?.slice(s![1.., ..;4]) * 2), &{
            &host.to_shape([8, 15])?.slice(s![1.., ..;4]) * 2
        });
        let flat = host.flatten();
        assert_same(&(pending().flatten().slice(s![7..100;3]) * 2), &(&flat.slice(s![7..100;3]) * 2));
        assert_eq!(pending().get([3, 1, 4])?, host[[3, 1, 4]]);
        Ok(())
    });
}

#[test]
fn views_of_a_range_count_from_their_own_start() {
    each_device(|stream| {
        let grid = || stream.arange(0_i64, 12, 1)?.reshape([3, 4]);
        assert_same(&(grid()?.slice(s![..;-2, 1..]).t() * 10), &array![[90, 10], [100, 20], [110, 30]]);
        assert_bits(&grid()?.t().flatten().slice(s![2..7]), &[8, 1, 5, 9, 2]);
        Ok(())
    });
}

#[test]
fn views_cost_no_kernel_and_no_memory_even_when_flushed() {
    each_device_alone(|stream| {
        let a = stream.array(&noise(&[64, 64], 1))?;
        let mut views = Vec::new();
        let cost = cost_of(stream, || {
            views.extend([a.clone(), a.t(), a.reverse(), a.slice(s![1..;3, ..;-1]), a.flatten(), a.contiguous()]);
            views.extend([a.broadcast([1000, 64, 64])?, a.t().reshape([8, 8, 64])?, a.cast::<i64>()]);
            Ok(())
        })?;
        assert_eq!(cost, Cost::default());
        Ok(())
    });
}

#[test]
fn contiguous_gives_c_order_and_to_owned_keeps_the_order() {
    each_device(|stream| {
        let host = noise(&[4, 6], 1);
        let transposed = stream.array(&host)?.slice(s![1.., 1..]).t();
        let (dense, owned) = (transposed.contiguous(), transposed.to_owned());
        assert!(!transposed.is_standard_layout() && dense.is_standard_layout() && owned.t().is_standard_layout());
        assert_same(&dense, &host.slice(s![1.., 1..]).t());
        assert_same(&owned, &host.slice(s![1.., 1..]).t());
        Ok(())
    });
}

#[test]
fn a_view_keeps_its_buffer_alive_and_to_owned_lets_it_go() {
    each_device_alone(|stream| {
        let before = bytes_in_use(stream)?;
        let mut head = stream.array(&vec![7_u8; 4 * MIB])?.slice(s![..100]);
        assert!(bytes_in_use(stream)? >= before + 4 * MIB);
        head = head.to_owned();
        assert!(bytes_in_use(stream)? < before + MIB);
        assert_bits(&head, &[7; 100]);
        Ok(())
    });
}

#[test]
fn indices_past_32_bits_need_no_memory() {
    each_device(|stream| {
        let far = 1_i64 << 40;
        assert_bits(&stream.arange(0, far, 1)?.slice(s![-2..]), &[far - 2, far - 1]);
        let wide = stream.array(&[1_i64, 2, 3])?.broadcast([1 << 40, 3])?;
        assert_bits(&(wide * 2).slice(s![-1, ..]), &[2, 4, 6]);
        Ok(())
    });
}

#[test]
fn a_fortran_reshape_counts_so_whatever_its_shape() {
    each_device(|stream| {
        let m = stream.arange(0, 6, 1)?.reshape([2, 3])?;
        for reshaped in
            [m.reshape([6].f()), m.reshape([6, 1].f()), m.reshape((1, 6).f()), m.reshape([3, 2].f()).map(|m| m.t())]
        {
            assert_eq!(reshaped?.to_vec()?, [0, 3, 1, 4, 2, 5]);
        }
        assert_eq!(m.reshape([6].set_f(false))?.to_vec()?, [0, 1, 2, 3, 4, 5]);
        Ok(())
    });
}
