//! Each part of the language against a plain loop, or against the arrays' operators.

use ndarray::{Array2, Array3};
use offload_array::portable::{Atomic, Buf, BufMut, Portable, Val};
use offload_array::prelude::*;

use crate::samples::{Sample, assert_bits, assert_same, fractions, noise};
use crate::support::{Outcome, assert_refused, each_device, has_wide_atomics, in_f64, lacks};

#[test]
fn exactly_the_global_items_run_and_know_their_ids() {
    each_device(|stream| {
        let ids = Portable::new("ids", |k, (ids, count): (BufMut<i64>, BufMut<u32>)| {
            let [x, y, z] = [0, 1, 2].map(|axis| k.global_id(axis));
            for axis in 0..3 {
                let own =
                    [k.local_id(axis), k.group_id(axis), k.local_size(axis), k.group_count(axis), k.global_size(axis)];
                ids.set((z, y, x, axis as i64), own.into_iter().reduce(|code, id| code * 100 + id).unwrap());
            }
            count.atomic_add(0, 1);
        })?;
        let (global, local) = ([37, 5, 3], [8, 2, 2]);
        let (mut found, mut count) = (stream.zeros::<i64>([3, 5, 37, 3])?, [0_u32]);
        stream.run(&ids, Launch::global(global).local(local), (&mut found, &mut count))?;
        let expected = ndarray::Array4::from_shape_fn([3, 5, 37, 3], |(z, y, x, axis)| {
            let (id, global, local) = ([x, y, z][axis], global[axis], local[axis]);
            [id % local, id / local, local, global.div_ceil(local), global]
                .iter()
                .fold(0, |code, &id| code * 100 + id as i64)
        });
        assert_same(&found, &expected);
        stream.run(&ids, Launch::global(global), (&mut found, &mut count))?;
        stream.run(&ids, Launch::global([0, 5]), (&mut found, &mut count))?;
        stream.run(&ids, Launch::grid([2]).block([8, 2, 2]), (&mut found, &mut count))?;
        assert_eq!(count, [2 * 37 * 5 * 3 + 64]);
        Ok(())
    });
}

/// The same text for arrays and for traced values.
macro_rules! formulas {
    ($x:expr, $y:expr, $n:expr) => {{
        let (x, y, n) = ($x, $y, $n);
        let z = (x.to_complex(y) * 2.0).sqrt() / y.cis() + x.to_complex(1.0).powi(3);
        [
            (3.0 - x.exp() * y).abs().ln_1p().mul_add(x, y).pow(2.0),
            x.less(y).if_else(x.pow(y), -x.recip()).clamp(-1.5, 1.25).log(3.0).maximum(x.div_floor(y * 0.1)),
            z.abs() + z.conj().arg() * z.is_finite().cast::<f64>(),
            ((n * 77 - 9000).rem_floor(-13) ^ (n.cast::<u8>() << 3).cast::<i32>() | (1000 / n)).cast::<f64>(),
        ]
    }};
}

#[test]
#[allow(clippy::op_ref, clippy::needless_borrows_for_generic_args, reason = "arrays are not `Copy`")]
fn operators_and_functions_give_the_arrays_bits() {
    each_device(in_f64(|stream| {
        let kernel = Portable::new("formulas", |k, (out, x, y, n): (BufMut<f64>, Buf<f64>, Buf<f64>, Buf<i32>)| {
            let i = k.global_id(0);
            (0..).zip(formulas!(&x.get(i), &y.get(i), &n.get(i))).for_each(|(row, value)| out.set((row, i), value));
        })?;
        let (x, y) = (stream.array(&fractions(&[999], 1))?, stream.array(&fractions(&[999], 2))?);
        let (n, mut out) = (stream.array(&noise(&[999], 3).mapv(|n| n as i32))?, stream.zeros::<f64>([4, 999])?);
        stream.run(&kernel, Launch::global([999]), (&mut out, &x, &y, &n))?;
        let expected = formulas!(&x, &y, &n);
        stream.flush()?;
        for (row, expected) in expected.iter().enumerate() {
            assert_bits(&out.index_axis(Axis(0), row), &expected.to_vec()?);
        }
        Ok(())
    }));
}

fn reverse_and_choose<T: Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let kernel = Portable::new("reverse", |k, (a, filler): (BufMut<T>, Val<T>)| {
        let (i, l, tile, own) = (k.global_id(0), k.local_id(0), k.local::<T>(8), k.private::<T>(2));
        let (kept, mine) = (k.var(filler), a.get(i));
        k.when((i % 3).not_equal(0), || kept.set(mine));
        tile.set(l, kept);
        k.global_barrier();
        own.set(1, tile.get(7 - l));
        k.global_barrier();
        a.set(a.len() - 1 - i, i.equal(5).if_else(own.get(0), own.get(1)));
    })?;
    let mut a: Vec<T> = (0..24).map(|k| T::small(k % 5)).collect();
    let source = |i: i64| if i % 3 == 0 { 77 } else { i % 5 };
    let expected: Vec<T> = (0..24).rev().map(|i| T::small(if i == 5 { 0 } else { source(i ^ 7) })).collect();
    stream.run(&kernel, Launch::global([24]).local([8]), (&mut a, T::small(77)))?;
    assert_eq!(a, expected);
    Ok(())
}

#[test]
fn every_width_of_element_is_passed_held_and_saved() {
    each_device(reverse_and_choose::<bool>);
    each_device(reverse_and_choose::<i16>);
    each_device(reverse_and_choose::<Complex64>);
}

#[test]
fn a_tiled_transpose_indexes_two_axes() {
    each_device(|stream| {
        let transpose = Portable::new("transpose", |k, (to, from): (BufMut<f32>, Buf<f32>)| {
            let (tile, [rows, columns]) = (k.local::<f32>([16, 17]), from.shape());
            let (x, y, left, top) = (k.local_id(0), k.local_id(1), k.group_id(0) * 16, k.group_id(1) * 16);
            k.for_steps(y, 16, k.local_size(1), |y| {
                k.when((top + y).less(rows) & (left + x).less(columns), || {
                    tile.set([y, x], from.get([top + y, left + x]))
                });
            });
            k.local_barrier();
            k.for_steps(y, 16, k.local_size(1), |y| {
                k.when((left + y).less(columns) & (top + x).less(rows), || {
                    to.set([left + y, top + x], tile.get([x, y]))
                });
            });
        })?;
        let from = Array2::from_shape_fn([37, 50], |(i, j)| (i * 50 + j) as f32);
        let mut to = stream.zeros::<f32>([50, 37])?;
        stream.run(&transpose, Launch::grid([4, 3]).block([16, 4]), (&mut to, &from))?;
        assert_same(&to, &from.t());
        Ok(())
    });
}

#[test]
fn views_host_data_and_clones_keep_their_meaning() {
    each_device(|stream| {
        let add = Portable::new("add", |k, (a, b, c): (BufMut<i32>, Buf<i32>, Buf<i32>)| {
            let at = [k.global_id(2), k.global_id(1), k.global_id(0)];
            a.set(at, a.get(at) + b.get(at) * c.get([0_i64; 0]) + b.len_of(Axis(1)).cast::<i32>());
        })?;
        let mut host = Array3::from_shape_fn([4, 4, 4], |(i, j, k)| (i * 16 + j * 4 + k) as i32);
        let (mut a, ten) = (stream.array(&host)?, stream.full((), 10)?);
        let (before, original) = (a.clone(), host.clone());
        stream.run(&add, Launch::global([4, 4, 4]), (&mut a, &before.t(), &ten))?;
        host = &host + &host.t() * 10 + 4;
        let part = original.slice(s![.., 1..3, ..]);
        stream.run(&add, Launch::global([4, 2, 4]), (&mut a.slice_mut(s![..;-1, ..;2, ..]), &part, &ten))?;
        host.slice_mut(s![..;-1, ..;2, ..]).zip_mut_with(&part, |a, b| *a += b * 10 + 2);
        assert_same(&a, &host);
        assert_same(&before, &original);
        assert_refused(stream.run(&add, Launch::global([1]), (&mut a, &[1], &ten)), &["argument 2", "3 axes", "[1]"]);
        Ok(())
    });
}

#[test]
fn loops_run_as_often_as_each_work_item_needs() {
    each_device(|stream| {
        let kernel = Portable::new("collatz", |k, (out,): (BufMut<i64>,)| {
            let i = k.global_id(0);
            let (mut n, mut steps, mut sum) = (k.var(i + 1), k.var(0_i64), k.var(0_i64));
            k.while_loop(
                move || n.get().greater(1),
                || {
                    k.when_else((n & 1).equal(0), move || n.set(n / 2), move || n.set(3 * n + 1));
                    steps += 1;
                },
            );
            n *= 0;
            k.for_range(5, i % 9, |j| sum += j);
            k.for_steps(i64::MAX - 10, i64::MAX, i % 7 - 1, |_| n += 1);
            k.for_steps(-3, 5, 4, |j| sum += j + 1);
            out.set(i, steps * 10_000 + sum * 100 + n);
        })?;
        let mut out = vec![0_i64; 3000];
        stream.run(&kernel, Launch::global([3000]), (&mut out,))?;
        for (i, found) in (0_i64..).zip(out) {
            let steps =
                std::iter::successors(Some(i + 1), |&n| (n > 1).then_some(if n % 2 == 0 { n / 2 } else { 3 * n + 1 }));
            let trips = if i % 7 < 2 { 0 } else { (0..10).step_by((i % 7 - 1) as usize).count() as i64 };
            assert_eq!(found, (steps.count() as i64 - 1) * 10_000 + (5..i % 9).sum::<i64>() * 100 + trips, "at {i}");
        }
        Ok(())
    });
}

#[test]
fn a_group_loops_over_its_own_row_with_barriers() {
    each_device(|stream| {
        let sums = Portable::new("row_sums", |k, (sums, values, starts): (BufMut<i64>, Buf<i64>, Buf<i64>)| {
            let (row, l, parts) = (k.group_id(0), k.local_id(0), k.local::<i64>(16));
            k.for_steps(starts.get(row), starts.get(row + 1), 16, |first| {
                k.when((first + l).less(starts.get(row + 1)), || parts.set(l, parts.get(l) + values.get(first + l)));
                k.local_barrier();
            });
            let half = k.var(k.local_size(0) / 2);
            k.while_loop(
                || half.get().greater(0),
                || {
                    k.when(l.less(half), || parts.set(l, parts.get(l) + parts.get(l + half)));
                    k.local_barrier();
                    half.set(half / 2);
                },
            );
            k.when(l.equal(0), || sums.set(row, parts.get(0)));
        })?;
        let (values, starts, mut found) = ((0..100).collect::<Vec<i64>>(), [0_i64, 3, 3, 60, 100], [0_i64; 4]);
        stream.run(&sums, Launch::grid([4]).block([16]), (&mut found, &values, &starts))?;
        assert_eq!(found, [0, 1, 2, 3].map(|row| (starts[row]..starts[row + 1]).sum::<i64>()));
        Ok(())
    });
}

fn atomics<T: Atomic + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) || (size_of::<T>() == 8 && !has_wide_atomics(stream)) {
        return Ok(());
    }
    let kernel = Portable::new("atomics", |k, (results, tickets, values): (BufMut<T>, BufMut<T>, Buf<T>)| {
        let (i, ours, mine) = (k.global_id(0), k.local::<T>(3), k.private::<T>(1));
        k.when(k.local_id(0).equal(0), || ours.set(1, T::small(999)));
        k.local_barrier();
        mine.atomic_add(0, values.get(i));
        ours.atomic_add(0, mine.atomic_max(0, T::small(1000)));
        ours.atomic_min(1, values.get(i));
        ours.atomic_max(2, values.get(i));
        tickets.set(i, results.atomic_add(3, T::small(1)));
        k.local_barrier();
        k.when(k.local_id(0).equal(0), || {
            results.atomic_add(0, ours.get(0));
            results.atomic_min(1, ours.get(1));
            results.atomic_max(2, ours.get(2));
        });
    })?;
    let lowest = if T::small(-1) < T::small(0) { -100 } else { 3 };
    let values = noise(&[640], 5) + lowest;
    let (mut results, mut tickets) = ([0, 999, 0, 0].map(T::small), vec![T::small(0); 640]);
    stream.run(&kernel, Launch::global([640]).local([32]), (&mut results, &mut tickets, &values.mapv(T::small)))?;
    assert_eq!(
        results,
        [values.sum(), *values.iter().min().unwrap(), *values.iter().max().unwrap(), 640].map(T::small)
    );
    tickets.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert_eq!(tickets, (0..640).map(T::small).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn atomic_changes_lose_nothing() {
    [atomics::<i32>, atomics::<u32>, atomics::<i64>, atomics::<u64>, atomics::<f32>, atomics::<f64>]
        .into_iter()
        .for_each(each_device);
}

#[test]
fn atomic_floats_keep_subnormals_nan_and_the_sign_of_zero() {
    each_device(|stream| {
        let kernel = Portable::new("edges", |k, (a, tiny): (BufMut<f32>, Val<f32>)| {
            let is_one = k.global_id(0).equal(17);
            a.atomic_add(0, tiny);
            a.atomic_min(1, is_one.if_else(-0.0, 0.0));
            a.atomic_max(2, is_one.if_else(f32::NAN, 1.0));
        })?;
        let mut a = stream.zeros::<f32>(3)?;
        stream.run(&kernel, Launch::global([100]), (&mut a, f32::from_bits(3)))?;
        assert_bits(&a, &[f32::from_bits(300), -0.0, f32::NAN]);
        Ok(())
    });
}

#[test]
fn local_memory_starts_zeroed_up_to_the_devices_limit() {
    each_device(|stream| {
        let limit = stream.device().info().max_local_bytes.unwrap_or(usize::MAX);
        let kernel = |len: usize| {
            Portable::new("fill", move |k, (sums,): (BufMut<u32>,)| {
                let (l, small, large) = (k.local_id(0), k.local::<u8>(3), k.local::<u32>(len));
                k.for_steps(l, large.len(), 64, |at| {
                    large.set(at, large.get(at) + 1 + small.get(at % 3).cast::<u32>())
                });
                k.local_barrier();
                k.for_steps(l, large.len(), 64, |at| {
                    _ = sums.atomic_add(k.group_id(0), large.get(large.len() - 1 - at))
                });
            })
        };
        let (len, mut sums, launch) = (limit.min(100 << 10) / 4 - 16, [0_u32; 3], Launch::grid([3]).block([64]));
        stream.run(&kernel(len)?, launch, (&mut sums,))?;
        assert_eq!(sums, [len as u32; 3]);
        if limit < 1 << 20 {
            assert_refused(
                stream.run(&kernel(limit / 4)?, launch, (&mut sums,)),
                &["local memory", &limit.to_string()],
            );
        }
        Ok(())
    });
}
