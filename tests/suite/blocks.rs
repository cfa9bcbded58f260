//! What depends on how the CPU device cuts its work: chains of arithmetic, outputs that bypass the cache, and threads.

use std::hash::{DefaultHasher, Hash, Hasher};

use ndarray::{Array2, ArrayD};
use offload_array::Float;
use offload_array::prelude::*;

use crate::process::{is_child, rerun};
use crate::samples::{Random, Sample, assert_holds, assert_same, counts, fractions, upload};
use crate::support::{Outcome, cases, cpu_alone, each_device, lacks};

type Pair<T> = (OffloadArray<T>, ArrayD<T>);

/// A random tree of arithmetic, on the device and in ndarray. Some of its inner values join the leaves.
fn tree<T: Float>(random: &mut Random, leaves: &mut Vec<Pair<T>>, size: usize) -> Pair<T> {
    if size == 0 {
        return leaves[random.below(leaves.len())].clone();
    }
    let shares = [0, size - 1, random.below(size)];
    let share = random.pick(&shares);
    let ((x, a), (y, b)) = (tree(random, leaves, share), tree(random, leaves, size - 1 - share));
    let pair = match random.below(12) {
        0..3 => (x + y, &a + &b),
        3..5 => (x - y, &a - &b),
        5..8 => (x * y, &a * &b),
        8 => (x / y, &a / &b),
        9 => ((&x * &x + &y * &y).sqrt(), (&a * &a + &b * &b).mapv(T::sqrt)),
        10 => (&x + &x - y, &a + &a - &b),
        _ => (T::of(0.3) / x - y * T::of(1.7), &a.mapv(|a| T::of(0.3) / a) - &b.mapv(|b| b * T::of(1.7))),
    };
    if random.below(8) == 0 {
        leaves.push(pair.clone());
    }
    pair
}

fn check_tree<T: Float + Sample>(stream: &Stream, seed: u64) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let mut random = Random(seed);
    let (rows, columns) = random.pick(&[(1, 5), (3, 16), (7, 67), (70, 3), (2, 2048), (3, 2500)]);
    let mut leaves = Vec::new();
    for shape in [&[rows, columns][..], &[rows, columns], &[rows, columns], &[columns], &[rows, 1], &[]] {
        let host = fractions(shape, random.bits() >> 40).mapv(T::of);
        leaves.push((stream.array(&host)?, host));
    }
    let size = 1 + random.below(30);
    let (value, expected) = tree(&mut random, &mut leaves, size);
    // Nothing else names the target now, so it may be overwritten in place.
    let (mut target, old) = leaves.swap_remove(0);
    target -= value;
    let kept = leaves.pop().expect("there are more leaves");
    drop(leaves);
    assert_same(&target, &(&old - &expected));
    assert_same(&kept.0, &kept.1);
    Ok(())
}

#[test]
fn trees_of_arithmetic_round_each_operation() {
    each_device(|stream| {
        (0..cases(stream, [400, 10, 2]))
            .try_for_each(|seed| check_tree::<f32>(stream, 2 * seed).and(check_tree::<f64>(stream, 2 * seed + 1)))
    });
}

#[test]
fn outputs_larger_than_the_cache_hold_every_element() {
    cpu_alone(|stream| {
        for shape in [(1030, 4099), (17_600, 241)] {
            let host = Array2::from_shape_fn(shape, |(row, column)| (row * 7 + column * column % 1013) as f64);
            let (a, mut b) = (stream.array(&host)?, stream.array(&-&host)?);
            b.slice_assign(s![1..-1, 1..-1], a.slice(s![..-2, 1..-1]) + 2.0 * a.slice(s![1..-1, 2..]));
            let mut expected = -&host;
            expected
                .slice_mut(s![1..-1, 1..-1])
                .assign(&(&host.slice(s![..-2, 1..-1]) + 2.0 * &host.slice(s![1..-1, 2..])));
            assert_same(&b, &expected);
            assert_same(&(3.0 * a.reverse()), &(3.0 * &host.slice(s![..;-1, ..;-1])));
            let column = a.slice(s![.., ..1]).broadcast(shape)?.contiguous();
            assert_same(&column, &host.slice(s![.., ..1]).broadcast(shape).ok_or("no broadcast")?);
            b.fill(2.5);
            assert_same(&b, &Array2::from_elem(shape, 2.5));
        }
        Ok(())
    });
}

#[test]
fn long_rows_are_folded_in_bundles_of_any_count() {
    cpu_alone(|stream| {
        for shape in [[2, 4096], [6, 2064], [71, 4099], [300, 9008]] {
            let host = counts(&shape, 3);
            let a = upload::<i64>(stream, &host)?;
            assert_holds(&a.sum_axis(Axis(0)), &host.sum_axis(Axis(0)));
            assert_holds(
                &upload::<f32>(stream, &host)?.max_axis(Axis(0)),
                &host.fold_axis(Axis(0), i64::MIN, |a, b| *a.max(b)),
            );
        }
        Ok(())
    });
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() -> Outcome {
    if is_child() {
        let stream = Device::open("cpu")?.new_stream()?;
        let a = stream.random(1).normal::<f32>([700, 1100], 0.0, 1.0)?;
        a.eval()?;
        let (sums, scan) = ([a.sum(), a.sum_axis(Axis(0)), a.var_axis(Axis(1), 0.0)], a.flatten().cumsum(Axis(0)));
        let mut hasher = DefaultHasher::new();
        for result in sums.into_iter().chain([scan, a.slice(s![..200, ..]).dot(a.slice(s![..300, ..]).t())]) {
            result.to_vec()?.iter().for_each(|element| element.to_bits().hash(&mut hasher));
        }
        eprintln!("{}: {}", stream.device(), hasher.finish());
        return Ok(());
    }
    let mut digests = Vec::new();
    for (variable, threads) in [("OFFLOAD_THREADS", "1"), ("OFFLOAD_THREADS", "3"), ("RAYON_NUM_THREADS", "13")] {
        let mut child = rerun("blocks::results_do_not_depend_on_the_number_of_threads")?;
        let output = child.arg("--nocapture").env_remove("OFFLOAD_THREADS").env(variable, threads).output()?;
        let report = String::from_utf8(output.stderr)?;
        assert!(output.status.success() && report.starts_with(&format!("cpu ({threads} thread")), "{report}");
        digests.push(report.rsplit(' ').next().map(str::to_owned));
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]), "{digests:?}");
    Ok(())
}
