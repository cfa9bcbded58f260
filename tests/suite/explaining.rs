//! `explain`: the steps that it foretells, and the lines that it gives them.

use offload_array::prelude::*;
use offload_array::{Element, Pad, Side, concatenate, stack};

use crate::samples::assert_bits;
use crate::support::{Outcome, cost_of, each_device, each_device_alone, each_of};

type Program = fn(OffloadArray<f32>) -> (OffloadArray<f32>, Option<OffloadArray<f32>>);

#[test]
fn an_explanation_runs_nothing_and_foretells_the_launches() {
    let programs: [(Program, usize); 5] = [
        (|x| ((&x * 2.0).exp(), Some(x)), 1),
        (|x| (&x - x.mean_axis(Axis(1)).insert_axis(Axis(1)), None), 1),
        (|x| (&x / x.sum(), None), 2),
        (|x| ((0..3).fold(x, |x, _| x.slice(s![2.., ..]) * x.slice(s![1..-1, ..]) * x.slice(s![..-2, ..])), None), 3),
        (
            |mut x| {
                let row = x.slice(s![0, ..]);
                x.slice_mut(s![..2, ..]).fill(0.0);
                (x, Some(row))
            },
            2,
        ),
    ];
    each_device_alone(|stream| {
        for (program, kernels) in programs {
            let (result, _kept) = program(stream.array(&ndarray::Array2::from_elem([300, 200], 0.5))?);
            let before = stream.device().stats();
            let explanation = result.explain()?;
            assert_eq!(stream.device().stats(), before);
            assert_eq!((explanation.kernels.len(), explanation.to_string().lines().count()), (kernels, kernels));
            result.eval()?;
            let launches = explanation.kernels.iter().map(|kernel| kernel.launches as u64).sum::<u64>();
            assert_eq!(stream.device().stats().kernels - before.kernels, launches, "{explanation}");
            assert!(result.explain()?.kernels.is_empty());
            for kernel in &explanation.kernels {
                let is_shown = kernel
                    .source
                    .as_ref()
                    .map(|text| text.contains(&kernel.name) && format!("{explanation:#}").contains(text));
                assert_eq!(is_shown, (stream.device().backend() != Backend::Cpu).then_some(true));
            }
        }
        Ok(())
    });
}

#[test]
fn an_explanation_counts_memory_and_leaves_the_work_as_it_was() {
    each_device_alone(|stream| {
        let (mut x, y) = (stream.array(&[1_i64; 100])?, stream.array(&[2_i64; 100])?);
        let cost = cost_of(stream, || {
            let sum = &x + &y;
            let [kernel] = &sum.explain()?.kernels[..] else { panic!("a sum is one kernel") };
            assert_eq!((&*kernel.name, kernel.points), ("add_i64_contiguous", 100));
            assert_eq!((kernel.inputs, kernel.outputs, kernel.new_bytes), (2, 1, 800));
            drop(sum);
            x += &y;
            assert_eq!(x.explain()?.kernels[0].new_bytes, 0);
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.extra_bytes), (1, 0));
        assert_bits(&x, &[3; 100]);
        Ok(())
    });
}

#[test]
fn an_explanation_sees_past_routines_and_foretells_their_launches() {
    type Program = fn(&OffloadArray<f32>) -> OffloadArray<f32>;
    let programs: [Program; 7] = [
        |x| (x + 1.0).dot(x.t()).sort(Axis(1)) * 2.0,
        |x| x.flatten().cumsum(Axis(0)).argsort(Axis(0)).cast(),
        |x| x.rfft(Axis(1)).irfft(Axis(1), 200) - x,
        |x| x.slice(s![.., ..17]).cis().fftn().abs(),
        |x| x.flatten().searchsorted(x, Side::Left).flatten().bincount(9).cast(),
        |x| x.cast::<i32>().reshape([2, 150, 200]).unwrap().matmul(x.t().cast::<i32>()).cast(),
        |x| {
            let mut y = x.clone();
            y.put(Axis(0), &[3, 1], 2.0);
            y.scatter_add(Axis(0), &[7; 300], x);
            y
        },
    ];
    each_device_alone(|stream| {
        let x = stream.array(&ndarray::Array2::from_elem([300, 200], 0.5))?;
        for program in programs {
            let (start, result) = (stream.device().stats().kernels, program(&x));
            let before = stream.device().stats();
            let explanation = result.explain()?;
            assert_eq!((stream.device().stats(), before.kernels), (before, start));
            result.eval()?;
            let launches = explanation.kernels.iter().map(|kernel| kernel.launches as u64).sum::<u64>();
            assert_eq!(stream.device().stats().kernels - start, launches, "{explanation}");
        }
        let text = programs[0](&x).explain()?.to_string();
        let steps = ["routine's operand", "= product(", "= sort(", "is asked for"];
        assert!(text.lines().count() == 4 && text.lines().zip(steps).all(|(line, own)| line.contains(own)), "{text}");
        Ok(())
    });
}

#[test]
fn a_routine_whose_result_is_dropped_never_runs() {
    each_device_alone(|stream| {
        let x = stream.array(&ndarray::Array2::from_elem([300, 200], 0.5_f32))?;
        let cost = cost_of(stream, || {
            x.dot(x.t()).sort(Axis(0)).cumsum(Axis(1)).rfft(Axis(0)).abs().scatter_add(
                Axis(0),
                x.argmax_axis(Axis(1)),
                1.0,
            );
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.compiles, cost.extra_bytes), (0, 0, 0));
        Ok(())
    });
}

#[test]
fn a_deferred_routine_reads_its_operands_as_they_were_at_its_call() {
    each_device(|stream| {
        let mut x = stream.array(&Vec::from_iter((0..10_000).rev()))?;
        let (sorted, sums, mut copy) = (x.sort(Axis(0)), x.slice(s![-3..]).cumsum(Axis(0)), x.clone());
        copy.scatter_add(Axis(0), &[9999, 9999], 5);
        x.slice_mut(s![-2..]).fill(-1);
        x.put(Axis(0), &[9997], -2);
        assert_bits(&x.slice(s![-4..]), &[3, -2, -1, -1]);
        assert_bits(&copy.slice(s![-3..]), &[2, 1, 10]);
        assert_bits(&sums, &[2, 3, 3]);
        assert_eq!(sorted.to_vec()?, Vec::from_iter(0..10_000));
        Ok(())
    });
}

/// Checks that each step of an array names the line of this call.
#[track_caller]
fn assert_here<T: Element>(array: OffloadArray<T>) -> Outcome {
    let (text, here) = (array.explain()?.to_string(), std::panic::Location::caller());
    let place = format!(". {}:{}:", here.file(), here.line());
    assert!(text.lines().all(|line| line.contains(&place) || line.ends_with("still in use")), "{text}");
    Ok(())
}

/// A copy of `x` after a write.
fn changed(x: &OffloadArray<f32>, write: impl FnOnce(&mut OffloadArray<f32>)) -> OffloadArray<f32> {
    let mut copy = x.clone();
    write(&mut copy);
    copy
}

#[test]
fn each_step_names_the_line_of_the_users_call() {
    each_of(Backend::Cpu, |stream| {
        let (x, first) = (stream.array(&ndarray::Array2::from_elem([90, 90], 0.5_f32))?, Axis(0));
        let (row, z, n) = (x.slice(s![0, ..]), x.cis(), x.cast::<i32>());
        stream.flush()?;
        assert_here(1.0 - &x)?;
        assert_here(-&x)?;
        assert_here(!&n << 2)?;
        assert_here(x.try_div(&row)?)?;
        assert_here(&z * &x)?;
        assert_here(x.powi(7))?;
        assert_here(z.powi(7))?;
        assert_here(x.pow(2.0))?;
        assert_here(x.log(3.0))?;
        assert_here(x.sin_cos().1)?;
        assert_here(x.fract())?;
        assert_here(x.to_degrees())?;
        assert_here(x.recip())?;
        assert_here(x.clamp(0.0, 1.0))?;
        assert_here(x.div_euclid(2.0))?;
        assert_here(x.is_finite())?;
        assert_here(x.is_sign_positive())?;
        assert_here(x.less(1.0).if_else(&x, 0.0))?;
        assert_here(x.less(1.0).any_axis(first))?;
        assert_here(z.arg())?;
        assert_here(z.norm_sqr())?;
        assert_here(x.cis())?;
        assert_here(x.cast::<Complex32>())?;
        assert_here(x.mean())?;
        assert_here(x.std_axis(first, 1.0))?;
        assert_here(z.var(0.0))?;
        assert_here(x.argmax_axis(first))?;
        assert_here(n.count_nonzero())?;
        assert_here(x.slice(s![..0, ..]).sum_axis(first))?;
        assert_here(x.t().flatten())?;
        assert_here(x.t().reshape([45, 180])?)?;
        assert_here(x.t().contiguous())?;
        assert_here(x.to_owned())?;
        assert_here(x.roll(first, 1))?;
        assert_here(x.fftshift())?;
        assert_here(x.pad(&[(1, 1), (2, 2)], Pad::Edge))?;
        assert_here(x.pad(&[(1, 1), (2, 2)], Pad::Constant(0.0)))?;
        assert_here(x.tile([2, 2]))?;
        assert_here(x.repeat(first, 2))?;
        assert_here(x.tril(0))?;
        assert_here(x.diff(2, first))?;
        assert_here(OffloadArray::from_diag(&row))?;
        assert_here(concatenate(first, &vec![x.clone(); 20])?)?;
        assert_here(stack(first, &[x.clone(), x.clone()])?)?;
        assert_here(x.select(first, &[1, 2]))?;
        assert_here(x.take_along_axis(first, &n))?;
        assert_here(x.dot(&x))?;
        assert_here(x.dot(&row))?;
        assert_here(row.outer(&row))?;
        assert_here(x.slice(s![..;2, ..;2]).matmul(x.slice(s![..45, ..])))?;
        assert_here(x.t().cumsum(first))?;
        assert_here(x.cumprod(first))?;
        assert_here(x.t().sort(first))?;
        assert_here(x.argsort(first))?;
        assert_here(row.searchsorted(&x, Side::Right))?;
        assert_here(n.slice(s![.., 0]).bincount(4))?;
        assert_here(z.ifftn())?;
        assert_here(x.rfft(first).irfft(first, 90))?;
        assert_here(stream.zeros::<f32>(9)?)?;
        assert_here(stream.ones_like(&x)?)?;
        assert_here(stream.eye::<f32>(9)?)?;
        assert_here(stream.arange(1, 9, 2)?)?;
        assert_here(stream.linspace(0.0_f32, 1.0, 9)?)?;
        assert_here(stream.fftfreq(9, 1.0_f32)?)?;
        assert_here(stream.random(1).normal(9, 0.0_f32, 1.0)?)?;
        assert_here(stream.random(1).uniform(9, 0.0_f32..1.0)?)?;
        assert_here(stream.random(1).integers(9, 0..7)?)?;
        assert_here(changed(&x, |y| *y += 1.0))?;
        assert_here(changed(&x, |y| y.fill(1.0)))?;
        assert_here(changed(&x, |y| y.zero()))?;
        assert_here(changed(&x, |y| y.slice_mut(s![0, ..]).fill(1.0)))?;
        assert_here(changed(&x, |y| y.slice_mul_assign(s![.., 0], &row)))?;
        assert_here(changed(&x, |y| y.assign_where(x.less(1.0), 2.0)))?;
        assert_here(changed(&x, |y| y.put(first, &[1], &row)))?;
        assert_here(changed(&x, |y| y.scatter_add(first, &[1, 1], &row)))?;
        assert_here(changed(&x, |y| y.slice_mut(s![1.., 1..]).scatter_add(first, &[1], 1.0)))?;
        Ok(())
    });
}
