//! When work starts, what shares a kernel, and that sharing one changes no bit.

use offload_array::prelude::*;
use offload_array::{Float, Inexact};

use crate::samples::{Random, Sample, assert_bits, assert_same, fractions, noise};
use crate::support::{MIB, Outcome, cost_of, cpu_alone, each_device, each_device_alone, in_f64, lacks};

type Operation<T> = fn(&OffloadArray<T>, &OffloadArray<T>) -> OffloadArray<T>;

/// Runs random chains of operations twice: fused, and with each result stored before the next is built.
fn compare<T: Inexact + Sample>(x: &OffloadArray<T>, operations: &[Operation<T>]) -> Outcome {
    for seed in 0..3 {
        let run = |fused: bool| -> Outcome<Vec<OffloadArray<T>>> {
            let (mut random, mut values) = (Random(seed), vec![x.clone(), x.reverse().contiguous()]);
            values[1].eval()?;
            for step in 0..2 * operations.len() {
                // Each chain is short and starts afresh, so that few values reach NaN, where all bits agree.
                let left = if step % 4 == 0 { 0 } else { values.len() - 1 };
                let next = random.pick(operations)(&values[left], &values[random.below(values.len())]);
                if !fused {
                    next.eval()?;
                }
                values.push(next);
            }
            let ends: Vec<_> = values.into_iter().skip(5).step_by(4).collect();
            x.stream().flush()?;
            Ok(ends)
        };
        for (fused, unfused) in run(true)?.iter().zip(run(false)?) {
            assert_bits(fused, &unfused.to_vec()?);
        }
    }
    Ok(())
}

fn compare_real<T: Float + Sample>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let operations: [Operation<T>; 12] = [
        |a, b| a + b,
        |a, b| a - b,
        |a, b| a * b,
        |a, b| a / b,
        |a, _| a * T::of(0.3),
        |a, _| a.abs().sqrt(),
        |a, _| a.exp(),
        |a, _| a.abs().ln(),
        |a, _| a.sin(),
        |a, _| a.tanh(),
        |a, b| a.abs().pow(b),
        |a, b| a.maximum(b),
    ];
    compare(&stream.array(&fractions(&[5003], 1).mapv(T::of))?, &operations)
}

#[test]
fn fused_real_results_equal_unfused_ones_bit_for_bit() {
    each_device(compare_real::<f32>);
    each_device(compare_real::<f64>);
}

#[test]
fn fused_complex_results_equal_unfused_ones_bit_for_bit() {
    each_device(in_f64(|stream| {
        let z = stream.array(&fractions(&[1003], 1))?.to_complex(fractions(&[1003], 2));
        z.eval()?;
        compare(&z, &[|a, b| a - b, |a, b| a * b, |a, b| a / b, |a, _| a.sqrt(), |a, _| a.exp(), |a, b| a * b.abs()])
    }));
}

#[test]
fn work_that_is_dropped_unread_never_runs() {
    each_device_alone(|stream| {
        let x = stream.array(&[1.0_f32, 2.0])?;
        let cost = cost_of(stream, || {
            let mut y = (&x + 1.0).sqrt();
            y.slice_mut(s![1..]).fill(0.0);
            drop(y.sum());
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.compiles), (0, 0));
        Ok(())
    });
}

#[test]
fn eval_flush_record_and_sync_each_start_the_work_once() {
    each_device_alone(|stream| {
        let x = stream.array(&[1.0_f32, 2.0])?;
        let launches = || stream.device().stats().kernels;
        type Start = fn(&OffloadArray<f32>) -> offload_array::Result<()>;
        let starts: [Start; 4] =
            [|y| y.eval(), |y| y.stream().flush(), |y| y.stream().record().map(drop), |y| y.stream().sync()];
        for start in starts {
            let (before, y) = (launches(), &x * 2.0 + 1.0);
            start(&y)?;
            assert_eq!(launches(), before + 1);
            start(&y)?;
            assert_bits(&y, &[3.0, 5.0]);
            assert_eq!(launches(), before + 1);
        }
        Ok(())
    });
}

#[test]
fn an_expression_over_any_views_is_one_kernel() {
    each_device_alone(|stream| {
        let (a, row) = (noise(&[40, 40], 1), noise(&[80], 2));
        let (x, y) = (stream.array(&a)?, stream.array(&row)?);
        let mut result = None;
        let cost = cost_of(stream, || {
            let sum = (x.t() + 1).reverse() * y.slice(s![..;2]) - stream.arange(0, 40, 1)?;
            result = Some(sum.cast::<f32>().abs());
            Ok(())
        })?;
        assert_eq!(cost.kernels, 1);
        let sum = (&a.t() + 1).slice_move(s![..;-1, ..;-1]) * row.slice(s![..;2]) - ndarray::Array1::from_iter(0..40);
        assert_same(&result.unwrap(), &sum.mapv(|value| (value as f32).abs()));
        Ok(())
    });
}

#[test]
fn results_that_share_an_input_share_a_kernel() {
    each_device_alone(|stream| {
        let x = stream.array(&[1, 2, 3])?;
        let mut results = Vec::new();
        let cost = cost_of(stream, || {
            let square = &x * &x;
            results.extend([&square + 1, &x - 1, square]);
            Ok(stream.flush()?)
        })?;
        let reads = cost_of(stream, || {
            results.iter().zip([[2, 5, 10], [0, 1, 2], [1, 4, 9]]).for_each(|(a, values)| assert_bits(a, &values));
            Ok(())
        })?;
        assert_eq!((cost.kernels, reads.kernels), (1, 0));
        Ok(())
    });
}

#[test]
fn more_inputs_and_outputs_than_a_kernel_takes_are_split() {
    each_device(|stream| {
        let x = stream.array(&[1, 2, 3])?;
        let results = (0..200).map(|k| Ok(stream.array(&[k; 3])? + &x)).collect::<Outcome<Vec<_>>>()?;
        stream.flush()?;
        (0..).zip(&results).for_each(|(k, result)| assert_bits(result, &[k + 1, k + 2, k + 3]));
        Ok(())
    });
}

#[test]
fn a_shared_subexpression_is_walked_once() {
    each_device(|stream| {
        // As a tree this has 2⁶⁰ leaves.
        let doubled = (0..60).fold(stream.array(&[1_i64, 3])?, |x, _| &x + &x);
        assert_bits(&doubled, &[1 << 60, 3 << 60]);
        Ok(())
    });
}

#[test]
fn a_large_broadcast_is_not_stored_for_its_name() {
    each_device_alone(|stream| {
        let x = stream.array(&[1_i64; 1024])?;
        let cost = cost_of(stream, || {
            let table = x.insert_axis(Axis(1)) + &x;
            let sums = table.sum_axis(Axis(1));
            stream.flush()?;
            assert_bits(&sums, &[2048; 1024]);
            Ok(())
        })?;
        assert!(cost.extra_bytes < MIB, "{cost:?}");
        Ok(())
    });
}

#[test]
fn sizes_and_offsets_are_arguments() {
    each_device_alone(|stream| {
        let host = noise(&[90, 90], 1);
        let x = stream.array(&host)?;
        let cost = cost_of(stream, || {
            for k in 0..40 {
                let (left, right) = (s![k..2 * k + 9, 30..k + 40], s![..k + 9, k..2 * k + 10]);
                assert_same(&(x.slice(left) ^ x.slice(right)), &(&host.slice(left) ^ &host.slice(right)));
            }
            Ok(())
        })?;
        assert!(cost.compiles <= 8, "{cost:?}");
        Ok(())
    });
}

/// Checks that a loop that never asks for its results settles into the same kernels and the same memory.
fn check_loop(stream: &Stream, steps: usize, mut step: impl FnMut()) -> Outcome {
    let mut run = |steps: usize| {
        cost_of(stream, || {
            (0..steps).for_each(|_| step());
            Ok(())
        })
    };
    let (short, long) = (run(steps)?, run(4 * steps)?);
    // The steps left over at the end may form kernels of their own.
    assert!(short.compiles <= 10 && long.compiles <= 3, "{short:?}, then {long:?}");
    assert!(long.extra_bytes <= short.extra_bytes.max(256 * MIB) && long.kernels <= 12 * steps, "{long:?}");
    Ok(())
}

#[test]
fn an_elementwise_loop_without_eval_compiles_a_bounded_number_of_kernels() {
    each_device_alone(|stream| {
        let (mut x, mut v) = (stream.array(&[1_i64; 100])?, stream.array(&[0_i64; 100])?);
        let (mut position, mut speed) = (1_i64, 0_i64);
        check_loop(stream, 1000, || {
            v -= &x * 3;
            x += &v;
            speed = speed.wrapping_sub(position.wrapping_mul(3));
            position = position.wrapping_add(speed);
        })?;
        assert_bits(&x, &[position; 100]);
        Ok(())
    });
}

#[test]
fn a_stencil_loop_without_eval_compiles_a_bounded_number_of_kernels() {
    each_device_alone(in_f64(|stream| {
        let mut host = fractions(&[64], 1);
        let mut a = stream.array(&host)?;
        check_loop(stream, 200, || {
            a.slice_assign(s![1..-1], (a.slice(s![..-2]) + a.slice(s![2..])) * 0.5);
            let next = (&host.slice(s![..-2]) + &host.slice(s![2..])) * 0.5;
            host.slice_mut(s![1..-1]).assign(&next);
        })?;
        assert_same(&a, &host);
        Ok(())
    }));
}

#[test]
fn a_loop_of_reductions_without_eval_compiles_a_bounded_number_of_kernels() {
    each_device_alone(|stream| {
        let mut host = noise(&[100], 1);
        let mut a = stream.array(&host)?;
        check_loop(stream, 200, || {
            a = (&a + a.sum()) % 1009;
            host = (&host + host.sum()) % 1009;
        })?;
        assert_same(&a, &host);
        Ok(())
    });
}

#[test]
fn a_value_read_through_several_views_is_not_recomputed_for_each() {
    each_device_alone(|stream| {
        let mut a = stream.array(&[1_i64; 100])?;
        // Inlined, the first array would be read in 3³⁰ ways.
        let cost = cost_of(stream, || {
            (0..30).for_each(|_| a = a.slice(s![..-2]) + a.slice(s![1..-1]) + a.slice(s![2..]));
            Ok(())
        })?;
        assert!(cost.kernels <= 30 && cost.compiles <= 4, "{cost:?}");
        assert_bits(&a, &[3_i64.pow(30); 40]);
        Ok(())
    });
}

#[test]
fn a_loop_is_cut_even_where_each_cut_meets_a_large_broadcast() {
    each_device_alone(|stream| {
        let (mut u, v) = (stream.array(&[0_i32; 256])? + 1, stream.array(&[1_i32; 256])?);
        let before = stream.device().stats().kernels;
        (0..1000).for_each(|_| u = (u.insert_axis(Axis(1)) * &v).max_axis(Axis(1)));
        assert!(stream.device().stats().kernels - before >= 40);
        assert_bits(&u, &[1; 256]);
        Ok(())
    });
}

#[test]
fn a_stream_for_each_step_does_not_pile_up_queues() {
    cpu_alone(|stream| {
        let (device, mut total) = (stream.device(), stream.array(&[0])?);
        let before = device.stats().kernels;
        for _ in 0..500 {
            total = device.new_stream()?.array(&[1])? + total;
        }
        assert!(device.stats().kernels > before);
        assert_bits(&total, &[500]);
        Ok(())
    });
}

#[test]
fn a_flush_starts_an_array_that_has_moved_to_its_stream() {
    each_device_alone(|stream| {
        let other = stream.device().new_stream()?;
        let moved = (stream.array(&[1, 2])? + 1).to_stream(&other)?;
        let before = stream.device().stats().kernels;
        other.flush()?;
        assert_eq!(stream.device().stats().kernels, before + 1);
        assert_bits(&moved, &[2, 3]);
        Ok(())
    });
}

#[test]
fn a_cheap_value_of_a_stored_one_is_not_stored_for_each_of_its_views() {
    each_device_alone(|stream| {
        let x = stream.array(&[1.0_f32, 2.0, 4.0, 8.0])?;
        let costly = x.sqrt().powi(2).round();
        let slopes = (&costly + 1.0).pad(&[(1, 1)], Pad::Edge).diff(1, Axis(0)) * costly.pad(&[(0, 1)], Pad::Edge);
        drop(costly);
        assert_eq!(slopes.explain()?.kernels.len(), 2);
        assert_bits(&slopes, &[0.0, 2.0, 8.0, 32.0, 0.0]);
        Ok(())
    });
}

/// A driver's compiler must not take twice as long for each of them.
#[test]
fn a_long_chain_of_choices_compiles() {
    each_device(|stream| {
        let mut host = Vec::from_iter((0..20_i32).map(|k| (k, 19 - k)));
        let mut a = stream.array(&Vec::from_iter(0..20_i32))?;
        let mut b = a.reverse();
        for step in 0..60 {
            let swaps = (&a + (step % 9 - 4)).greater(&b);
            (a, b) = (swaps.if_else(&b, &a), swaps.if_else(&a, &b));
            host.iter_mut().filter(|(a, b)| a + (step % 9 - 4) > *b).for_each(|(a, b)| std::mem::swap(a, b));
        }
        assert_eq!((a.to_vec()?, b.to_vec()?), host.into_iter().unzip());
        Ok(())
    });
}
