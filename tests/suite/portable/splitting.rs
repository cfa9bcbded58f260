//! What a kernel is cut into, what is saved between the parts, and what a run costs.

use offload_array::portable::{Buf, BufMut, Builder, Portable, Schedule, Step, Val};
use offload_array::prelude::*;

use crate::support::{Outcome, assert_mentions, cost_of, each_device, each_device_alone};

type Kernel = Portable<(BufMut<i64>, Val<i64>)>;

fn schedule(body: impl FnOnce(Builder, BufMut<i64>, Val<i64>)) -> Schedule {
    Kernel::new("test", |k, (a, n)| body(k, a, n)).unwrap().schedule()
}

/// What each sub-kernel restores and saves.
fn traffic(schedule: &Schedule) -> Vec<(usize, usize)> {
    schedule.sub_kernels().iter().map(|kernel| (kernel.restores.len(), kernel.saves.len())).collect()
}

#[test]
fn no_barrier_gives_one_kernel_and_an_empty_stretch_none() {
    let names =
        |schedule: Schedule| schedule.sub_kernels().iter().map(|kernel| kernel.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(schedule(|k, a, n| k.for_range(0, n, |j| a.set(j, n)))), ["test_part1"]);
    assert_eq!(schedule(|k, _, n| _ = k.global_id(0) + n).to_string(), "nothing to launch");
    let sparse = schedule(|k, a, n| {
        let i = k.global_id(0) * n;
        k.global_barrier();
        a.set(i, 1);
        k.global_barrier();
        k.local_barrier();
        k.global_barrier();
        a.set(i, 2);
        k.global_barrier();
    });
    assert_eq!(names(sparse), ["test_part1", "test_part2"]);
}

#[test]
fn what_is_dead_or_can_be_computed_again_is_not_saved() {
    let found = schedule(|k, a, n| {
        let (i, tile, scratch) = (k.global_id(0), k.local::<i64>(4), k.private::<i64>(2));
        let (derived, dead, overwritten, late) = (k.var(0_i64), a.get(i), k.var(a.get(0)), k.var(7_i64));
        derived.set((i * n).pow(3));
        scratch.set(0, dead);
        k.when(i.greater(3), || overwritten.set(scratch.get(0)));
        a.set(i, overwritten);
        k.global_barrier();
        k.when_else(i.less(n), || overwritten.set(1), || overwritten.set(a.get(i)));
        k.for_range(0, i, |j| late.set(late + j));
        a.set(i, derived + overwritten + late + tile.get(0));
    });
    assert_eq!((traffic(&found), found.saved.len()), (vec![(0, 0), (0, 0)], 0));
}

#[test]
fn a_conditional_or_partial_write_does_not_end_a_life() {
    let found = schedule(|k, a, n| {
        let (i, own, ours) = (k.global_id(0), k.private::<i64>(3), k.local::<i32>([2, 4]));
        let kept = k.var(a.get(i));
        k.when(i.greater(1), || kept.set(0));
        own.set(0, i);
        ours.set(k.local_id(0), 1);
        k.global_barrier();
        a.set(i, n);
        k.global_barrier();
        k.when(i.less(n), || kept.set(1));
        own.set(1, n);
        ours.set(0, 2);
        k.global_barrier();
        a.set(i, kept + own.get(n) + ours.get(n).cast::<i64>());
    });
    assert_eq!(traffic(&found), [(0, 3), (0, 0), (3, 3), (3, 0)]);
    let sizes: Vec<_> = found.saved.iter().map(|saved| (saved.len, saved.per_group)).collect();
    assert_eq!(sizes, [(1, false), (3, false), (8, true)]);
}

#[test]
fn liveness_follows_a_loops_back_edge_and_the_host_keeps_its_own_values() {
    let found = schedule(|k, a, n| {
        let (i, previous, mut time) = (k.global_id(0), k.var(0_i64), k.var(0_i64));
        k.for_range(0, n, |step| {
            a.set(i, previous + step + time);
            k.global_barrier();
            previous.set(a.get(a.len() - 1 - i));
            time += n;
            k.global_barrier();
        });
    });
    assert_eq!(traffic(&found), [(0, 1), (1, 0), (0, 1)]);
    assert!(matches!(&found.steps[..], [Step::Launch(_), Step::Loop { body, .. }] if body.len() == 2));
    let place = format!("loop at {}", file!());
    assert_mentions(&found.to_string(), &[&place, "\n    launch test_part2, restoring s0\n", "s0: 1 i64 a work-item"]);
}

#[test]
fn a_sub_kernel_receives_only_what_it_uses() -> Outcome {
    let kernel =
        Portable::new("two", |k, (a, b, c, x, _): (BufMut<f32>, BufMut<f32>, Buf<f32>, Val<f32>, Val<f32>)| {
            let i = k.global_id(0);
            a.set(i, c.get(i) * x);
            k.global_barrier();
            b.set(i, a.get(i));
        })?;
    let schedule = kernel.schedule();
    let received: Vec<_> =
        schedule.sub_kernels().iter().map(|kernel| (kernel.arrays.clone(), kernel.scalars)).collect();
    assert_eq!(received, [(vec![0, 2], 3), (vec![0, 1], 2)]);
    let sources = kernel.sources(Backend::Cuda, [8, 1, 1]);
    assert_mentions(&sources[1], &["two_part2(", "const f32 *RESTRICT array0"]);
    assert!(!sources[1].contains("array2") && kernel.sources(Backend::Cpu, [8, 1, 1]).is_empty());
    Ok(())
}

/// An inclusive scan in place in each round, but for the second of every three.
fn scans() -> Outcome<Kernel> {
    Ok(Portable::new("scans", |k, (a, rounds): (BufMut<i64>, Val<i64>)| {
        let i = k.global_id(0);
        k.for_range(0, rounds, |round| {
            let reach = k.var(1_i64);
            let test = || reach.get().less(a.len());
            k.when((round % 3).not_equal(1), || {
                k.while_loop(test, || {
                    let sum = k.var(a.get(i));
                    k.when(i.greater_equal(reach), || sum.set(sum + a.get(i - reach)));
                    k.global_barrier();
                    a.set(i, sum);
                    k.global_barrier();
                    reach.set(reach * 2);
                });
            });
        });
    })?)
}

#[test]
fn nested_loops_and_conditions_run_on_the_host_and_zero_trips_work() {
    each_device_alone(|stream| {
        let kernel = scans()?;
        for (rounds, scans) in [(3, 2), (0, 0), (-4, 0), (5, 3)] {
            let mut expected: Vec<i64> = (0..1000).map(|k| k % 7).collect();
            let mut a = stream.array(&expected)?;
            let cost = cost_of(stream, || Ok(stream.run(&kernel, Launch::global([1000]), (&mut a, rounds))?))?;
            (0..scans).for_each(|_| (1..1000).for_each(|k| expected[k] += expected[k - 1]));
            assert_eq!(a.to_vec()?, expected);
            assert_eq!((cost.launches, cost.bytes_up, cost.bytes_down, cost.extra_bytes), (20 * scans, 0, 0, 8000));
        }
        let mut a = stream.array(&[1_i64; 77])?;
        let again = cost_of(stream, || Ok(stream.run(&scans()?, Launch::global([77]), (&mut a, 1))?))?;
        assert_eq!((again.compiles, a.get([76])?), (0, 77));
        Ok(())
    });
}

#[test]
fn values_that_are_never_live_together_share_their_memory() {
    each_device_alone(|stream| {
        let kernel = Kernel::new("twice", |k, (a, by)| {
            for _ in 0..2 {
                let mine = a.get(k.global_id(0));
                k.global_barrier();
                a.set((k.global_id(0) + by) % a.len(), mine);
                k.global_barrier();
            }
        })?;
        let mut a = stream.array(&(0..64).collect::<Vec<i64>>())?;
        let cost = cost_of(stream, || Ok(stream.run(&kernel, Launch::global([64]), (&mut a, 3))?))?;
        assert_eq!((kernel.schedule().saved.len(), cost.extra_bytes, a.get([6])?), (2, 64 * 8, 0));
        Ok(())
    });
}

#[test]
fn a_long_host_loop_keeps_count() {
    each_device(|stream| {
        let kernel = Kernel::new("count", |k, (a, steps)| {
            k.for_range(0, steps, |step| {
                a.set(k.global_id(0), a.get(k.global_id(0)) + step);
                k.global_barrier();
            });
        })?;
        let mut a = [0_i64; 2];
        stream.run(&kernel, Launch::global([2]).local([2]), (&mut a, 2000))?;
        assert_eq!(a, [1_999_000; 2]);
        Ok(())
    });
}

#[test]
fn a_kernel_is_compiled_anew_only_a_few_times_as_its_indices_grow() {
    each_device_alone(|stream| {
        let kernel = Kernel::new("powers", |k, (a, n)| {
            let mut power = k.constant(1);
            for row in 0..8 {
                power *= n + k.global_id(0);
                a.set((row, k.global_id(0)), (power / 3 + (power << 2 >> 1)) % 1_000_003 + (n << 33 >> 32));
            }
        })?;
        let mut a = stream.array(&ndarray::Array2::zeros([8, 2]))?;
        let cost = cost_of(stream, || {
            for n in (0..33).map(|bits| -(1_i64 << bits)) {
                stream.run(&kernel, Launch::global([2]), (&mut a, n))?;
                let power = |k: u32| (n + i64::from(k % 2)).wrapping_pow(k / 2 + 1);
                let expected =
                    (0..16).map(power).map(|p| (p / 3).wrapping_add(p << 2 >> 1) % 1_000_003 + (n << 33 >> 32));
                assert_eq!(a.to_vec()?, expected.collect::<Vec<_>>(), "for {n}");
            }
            Ok(())
        })?;
        assert!(cost.compiles <= 4, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_value_has_the_same_bits_before_and_after_a_barrier() {
    each_device(|stream| {
        let kernel = Portable::new("chaos", |k, (out, x): (BufMut<f32>, Val<f32>)| {
            let chaotic = k.var(x);
            k.for_range(0, 100, |_| chaotic.set(chaotic.get().sin() * 3.0));
            out.set(0, chaotic);
            k.global_barrier();
            out.set(1, chaotic);
        })?;
        let mut out = [0.0_f32; 2];
        stream.run(&kernel, Launch::global([1]), (&mut out, 0.7))?;
        assert!(out[0] == out[1] && out[0] != 0.0, "{out:?}");
        Ok(())
    });
}
