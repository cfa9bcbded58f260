//! The programs that planning makes, on a device that runs nothing.

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use super::idle;
use super::plans::plans_of;
use crate::backend::Specs;
use crate::prelude::*;
use crate::{Pad, Result};

type Array = OffloadArray<f32>;

fn stream_of(specs: Specs) -> Result<Stream> {
    idle::stream(specs, |_, _| Ok(()))
}

/// For each step, what it stores and why.
fn storage(array: &Array) -> Result<Vec<String>> {
    let text = array.explain()?.to_string();
    Ok(text.lines().map(|line| line.split_once("; ").map_or(line, |parts| parts.1).to_owned()).collect())
}

/// `work` gets a stored matrix of 4 MiB. Each step must give its phrase.
#[track_caller]
fn assert_steps(specs: Specs, work: impl FnOnce(Array) -> Array, phrases: &[&str]) -> Result<()> {
    let steps = storage(&work(stream_of(specs)?.empty([1024, 1024])?))?;
    let is_alike = steps.len() == phrases.len() && steps.iter().zip(phrases).all(|(step, own)| step.contains(own));
    assert!(is_alike, "{steps:#?}");
    Ok(())
}

fn smoothed(x: &Array) -> Array {
    x.slice(s![2.., ..]) + x.slice(s![1..-1, ..]) + x.slice(s![..-2, ..])
}

#[test]
fn each_stored_array_has_its_reason() -> Result<()> {
    let check = |work: fn(Array) -> Array, phrases: &[&str]| assert_steps(idle::gpu(), work, phrases);
    check(|x| (x * 2.0).exp(), &["is asked for, and overwrites %2"])?;
    check(|x| &x / x.sum(), &["is a reduction, and takes 4 bytes", "is asked for"])?;
    check(|x| smoothed(&smoothed(&x)), &["is read through several views", "is asked for"])?;
    check(|x| x.slice(s![0, ..]).sin().exp() * &x, &["is costly and broadcast, and takes 4096 bytes", "is asked for"])?;
    check(|x| x.exp().select(Axis(0), x.slice(s![0, ..]).cast::<i64>()), &["is gathered from widely", "is asked for"])?;
    check(|x| x.exp().select(Axis(0), x.slice(s![0, ..9]).cast::<i64>()), &["is asked for, and takes 36864 bytes"])?;
    check(
        |x| (&x * 2.0).dot(&x).cumsum(Axis(0)) + 1.0,
        &["operand", "routine's result", "routine's result", "asked for"],
    )
}

#[test]
fn a_write_copies_only_the_views_that_it_meets() -> Result<()> {
    let mut x = stream_of(idle::gpu())?.empty::<f32>([1024, 1024])?;
    let (first, last) = (x.slice(s![0, ..]), x.slice(s![-1, ..]));
    x.slice_mut(s![..2, ..]).fill(0.0);
    let steps = storage(&x)?;
    assert!(steps[0].ends_with("about to be overwritten, and takes 4096 bytes"), "{steps:#?}");
    assert!(steps[1].contains("overwrites") && steps[2].contains("still in use") && steps.len() == 3, "{steps:#?}");
    drop((first, last));
    assert_eq!(storage(&x)?, ["%0 is asked for, and overwrites %1"]);
    Ok(())
}

#[test]
fn the_same_work_is_planned_by_the_facts_of_its_device() -> Result<()> {
    let cpu = || Device::cpu().engine.runtime.specs.clone();
    let filtered = |x: Array| {
        let padded = x.pad(&[(0, 0), (4, 4)], Pad::Constant(0.0));
        (1..9).fold(padded.slice(s![.., ..1024]), |sum, tap| sum + padded.slice(s![.., tap..tap + 1024]))
    };
    assert_steps(idle::gpu(), filtered, &["is asked for"])?;
    assert_steps(cpu(), filtered, &["is a join that is read many times", "is asked for"])?;
    let differenced = |x: Array| smoothed(&x).diff(1, Axis(1));
    assert_steps(idle::gpu(), differenced, &["is asked for"])?;
    assert_steps(cpu(), differenced, &["is read through several views", "is asked for"])
}

#[test]
fn a_program_is_reused_exactly_where_its_facts_hold() -> Result<()> {
    let stream = stream_of(idle::gpu())?;
    let (plans, before) = (|work: Array| plans_of(&stream, || work.eval()), || stream.device().stats().kernels);
    let (x, anew, reused) = (stream.empty::<f32>([1 << 20, 1 << 10])?, [1, 0], [0, 1]);
    // A costly row is stored first only if it is broadcast widely.
    for (rows, counts, launches) in
        [(2, anew, 1), (9, reused, 1), (1 << 20, anew, 2), (5000, reused, 2), (7, reused, 1)]
    {
        let start = before();
        assert_eq!(plans(x.slice(s![..rows, ..]) * x.slice(s![rows - 1, ..]).sin().exp())?, counts, "{rows}");
        assert_eq!(before() - start, launches, "{rows}");
    }
    // A write needs a temporary only if it reads what it writes.
    let mut x = stream.empty::<f32>(1 << 30)?;
    for (from, counts, launches) in
        [(100, anew, 1), (1 << 29, reused, 1), (99, anew, 2), (1, reused, 2), (777, reused, 1)]
    {
        let start = before();
        x.slice_assign(s![..100], x.slice(s![from..from + 100]));
        assert_eq!((plans_of(&stream, || x.eval())?, before() - start), (counts, launches), "{from}");
    }
    Ok(())
}

#[test]
fn a_kernel_that_would_be_slow_to_compile_becomes_several() -> Result<()> {
    let kernels = |specs: Specs| {
        let z = stream_of(specs)?.empty::<Complex64>(1 << 24)?;
        Result::<_>::Ok((0..60).fold(z.clone(), |power, _| power.pow(&z)).explain()?.kernels.len())
    };
    assert!((5..=10).contains(&kernels(idle::gpu())?));
    assert_eq!(kernels(Device::cpu().engine.runtime.specs.clone())?, 1);
    Ok(())
}

#[test]
fn planning_allocates_compiles_and_launches_nothing() -> Result<()> {
    let stream = idle::stream(idle::gpu(), |_, _| Err("nothing may be compiled".into()))?;
    let x = stream.empty::<f32>([1 << 12, 1 << 12])?;
    let result = smoothed(&x.dot(&x).sort(Axis(1)).rfft(Axis(0)).abs()).max_axis(Axis(0));
    let before = stream.device().stats();
    let explanation = result.explain()?;
    assert!(explanation.kernels.len() >= 4 && explanation.kernels.iter().all(|kernel| kernel.source.is_some()));
    assert_eq!(stream.device().stats(), before);
    assert!(format!("{explanation:#}").contains("fact: "));
    Ok(())
}

#[test]
fn a_small_quotient_is_stored_before_products_repeat_it() -> Result<()> {
    let stream = stream_of(idle::gpu())?;
    let (hidden, weights) = (stream.empty::<f64>([256, 64])?, stream.empty::<f64>([64, 4])?);
    let error = (hidden.dot(&weights) - stream.empty::<f64>([256, 4])?) / 256.0;
    let both = error.dot(weights.t()).sum() + hidden.t().dot(&error).sum();
    drop(error);
    let kernels = both.explain()?.kernels;
    assert_eq!(kernels.iter().filter(|kernel| kernel.name.contains("div")).count(), 1, "{kernels:?}");
    Ok(())
}

#[test]
fn stencils_share_a_pass_only_where_that_gains() -> Result<()> {
    let stream = stream_of(idle::gpu())?;
    let shares = |shape: &[usize], by: isize, change: fn(OffloadArray<f32>) -> OffloadArray<f32>| -> Result<bool> {
        let pair = |a: &OffloadArray<f32>, axis, by| a.roll(Axis(axis), by) + a.roll(Axis(axis), -by);
        let mut a = stream.empty::<f32>(shape)?;
        for _ in 0..4 {
            a = change((0..shape.len()).fold(a.clone(), |sum, axis| sum + pair(&a, axis, 1) + pair(&a, axis, by)));
        }
        Ok(a.explain()?.to_string().contains("in one pass"))
    };
    for shape in [&[1 << 26][..], &[8192, 8192], &[900, 900], &[448, 448, 448]] {
        assert!(shares(shape, 2, |a| a)?, "{shape:?}");
    }
    assert!(!shares(&[8192, 8192], 40, |a| a)?, "it reads too far");
    assert!(!shares(&[448, 448, 448], 7, |a| a)?, "tiles would be all rim");
    assert!(!shares(&[8192, 8192], 2, |a| (0..20).fold(a, |a, _| a.sin()))?, "arithmetic sets the pace");
    Ok(())
}
