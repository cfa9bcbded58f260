//! What a backward pass launches and holds.

use offload_array::prelude::*;
use offload_array::{Result, grad};

use crate::support::{MIB, bytes_in_use, cost_of, each_device, each_device_alone};

type Array = OffloadArray<f32>;

#[test]
fn a_backward_pass_fuses_and_replays() {
    each_device_alone(|stream| {
        let x = stream.array(&vec![0.5_f32; MIB])?;
        let step = || Ok(grad(x.clone(), |x| Ok(((&x * &x + 1.0).ln() * x.sin()).tanh().sum()))?.eval()?);
        cost_of(stream, step)?;
        let cost = cost_of(stream, step)?;
        assert_eq!((cost.launches, cost.compiles, cost.extra_bytes), (1, 0, 4 * MIB));
        Ok(())
    });
}

/// Each row is read through a new transposed view, and an old row is used after a write.
fn by_rows(mut a: Array) -> Result<Array> {
    let mut sum = a.stream().zeros(())?;
    for row in 1..a.nrows() {
        let above = a.t().column(row - 1);
        a.slice_assign(s![row, ..], (&above * a.row(row)).sin());
        sum += above.sum();
    }
    Ok(sum)
}

fn by_rows_on_the_device(a: Array) -> Result<Array> {
    let (rows, first) = (1..a.nrows(), (a.clone(), a.stream().zeros(())?));
    let (_, sum) = a.stream().iterate(rows, first, |row, (mut a, sum)| {
        let above = a.select(Axis(0), row - 1);
        a.put(Axis(0), row, (&above * a.select(Axis(0), row)).sin());
        Ok((a, sum + above.sum()))
    })?;
    Ok(sum)
}

#[test]
fn a_loop_over_rows_touches_each_a_few_times() {
    each_device(|stream| {
        let a = stream.array(&vec![1.0_f32; 8 << 12])?.reshape([8, 1 << 12])?;
        let kernels = grad(a.clone(), by_rows)?.explain()?.kernels;
        let wide = kernels.iter().filter(|kernel| kernel.points > a.len() / 4).count();
        assert!(kernels.len() >= 8 && wide <= 3, "{wide} of {} kernels", kernels.len());
        Ok(())
    });
}

/// A history of whole states would take a hundred times as much.
#[test]
fn a_long_loop_over_rows_holds_a_few_arrays() {
    each_device_alone(|stream| {
        let a = stream.random(1).uniform([3000, 256], 1.0_f32..2.0)?;
        a.eval()?;
        let mut results = Vec::new();
        for function in [by_rows, by_rows_on_the_device] {
            let cost = cost_of(stream, || Ok(grad(a.clone(), function).map(|own| results.push(own))?))?;
            assert!(cost.extra_bytes < 12 * 4 * a.len(), "{cost:?}");
        }
        assert!(results[0].all_close(&results[1], 1e-5, 1e-6)? && results[0].abs().max().item()? > 0.5);
        Ok(())
    });
}

/// Each of these would take many times as much if a step cost a whole array.
#[test]
fn a_long_loop_of_scatters_or_of_many_operations_holds_a_few_arrays() {
    each_device_alone(|stream| {
        let a = stream.random(1).uniform([400, 2048], 0.0_f32..1.0)?;
        a.eval()?;
        let raised = |mut a: Array| {
            (1..a.nrows()).for_each(|row| a.scatter_max(Axis(0), &[row, row / 2], a.row(row - 1).cos()));
            Ok(a.sum())
        };
        let points =
            |a: Array| Ok((0..400).fold(a.row(0), |y, k| (y + a.t().select_points(&[&[k], &[k]])).sin()).sum());
        let saved = |a: Array| {
            let step = |row: &OffloadArray<i64>, (y, mut all): (Array, Array)| {
                all.put(Axis(0), row, &y);
                Ok(((0..40).fold(y, |y, _| y.sin()), all))
            };
            Ok(stream.iterate(0..400, (a.row(0).slice(s![..1]), a), step)?.1.sum())
        };
        for function in [&raised as &dyn Fn(_) -> _, &points, &saved] {
            let cost = cost_of(stream, || Ok(grad(a.clone(), function)?.eval()?))?;
            assert!(cost.extra_bytes < 20 * 4 * a.len(), "{cost:?}");
        }
        Ok(())
    });
}

#[test]
fn a_loops_memory_grows_as_the_root_of_its_steps() {
    each_device_alone(|stream| {
        let (x, bytes) = (stream.array(&vec![0.5_f32; 1 << 12])?, 4 << 12);
        for (steps, root) in [(25, 5), (2500, 50)] {
            let run = |x: Array| Ok(stream.iterate(0..steps, x, |_, y| Ok(y.sin().roll(Axis(0), 1)))?.sum());
            let (mut expected, mut y, mut found) = (1.0, 0.5_f64, 0.0);
            (0..steps).for_each(|_| (expected, y) = (expected * y.cos(), y.sin()));
            let cost = cost_of(stream, || Ok(grad(x.clone(), run)?.get([7]).map(|own| found = own)?))?;
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-3, "{found} and {expected}");
            assert!(cost.extra_bytes < (2 * root + 48) * bytes, "{steps} steps: {cost:?}");
        }
        Ok(())
    });
}

#[test]
fn nothing_is_held_after_a_gradient_or_its_failure() {
    each_device_alone(|stream| {
        let (x, mut kept) = (stream.array(&vec![0.5_f32; MIB])?, None);
        let before = bytes_in_use(stream)?;
        let chain = |x: Array| (0..8).try_fold(x, |x, _| x.eval().map(|()| x.exp().recip()));
        grad(x.clone(), |x| Ok(kept.insert(chain(x)?.sum()).clone()))?.eval()?;
        assert!(grad(x.clone(), |x| chain(x)?.reshape(())).is_err());
        assert!(bytes_in_use(stream)? <= before + 512 && kept.is_some());
        Ok(())
    });
}

#[test]
fn a_long_tape_is_dropped_without_recursion() {
    each_device(|stream| {
        let outcome = grad(stream.ones::<f32>(2)?, |x| (0..100_000).fold(x.clone(), |y, _| y * &x).reshape(()));
        assert!(outcome.is_err());
        Ok(())
    });
}
