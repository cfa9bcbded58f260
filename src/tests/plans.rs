//! When pending work is planned, and when an earlier program is reused. In these tests each reuse is also compared with a new plan.

use ndarray::{Array1, Array2};

use super::faulty::Bench;
use crate::Result;
use crate::prelude::*;

/// Runs a test on a new device of each kind, which knows no plan.
fn on_new_devices(test: fn(&Stream) -> Result<()>) {
    Bench::each(|_| (), |bench| test(&bench.device().new_stream()?));
}

/// How many plans `work` makes, and how many it reuses.
pub fn plans_of(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
    let count = || stream.device().engine.runtime.plans();
    let before = count();
    work()?;
    Ok([0, 1].map(|k| count()[k] - before[k]))
}

#[test]
fn a_flushed_step_is_planned_once_whatever_its_scalars() {
    on_new_devices(|stream| {
        let (mut a, b) = (stream.array(&[0_i32, 0, 0])?, stream.array(&[1, 2, 3])?);
        let step = |k: i32| {
            a += &b * k;
            stream.flush()
        };
        assert_eq!(plans_of(stream, || (1..=100).try_for_each(step))?, [1, 99]);
        assert_eq!(a.to_vec()?, [5050, 10100, 15150]);
        Ok(())
    });
}

#[test]
fn a_step_of_several_kernels_that_ends_in_a_read_is_planned_once() {
    on_new_devices(|stream| {
        let a = stream.array(&Vec::from_iter(0..100_000_i64))?;
        let step = |k: i64| {
            assert_eq!(((&a + k).max() - &a).sum().item()?, (0..100_000).map(|x| 99_999 + k - x).sum::<i64>());
            Ok(())
        };
        assert_eq!(plans_of(stream, || (0..20).try_for_each(step))?, [1, 19]);
        Ok(())
    });
}

#[test]
fn an_unread_loop_plans_no_more_as_it_grows_longer() {
    on_new_devices(|stream| {
        let (mut a, b) = (stream.array(&[0_i32; 8])?, stream.array(&[1; 8])?);
        let mut run = |steps: usize| {
            plans_of(stream, || {
                (0..steps).for_each(|_| a += &b);
                Ok(())
            })
        };
        let ([first, _], [made, _]) = (run(5_000)?, run(50_000)?);
        assert!(first <= 4 && made == 0, "{first}, {made}");
        assert_eq!(a.to_vec()?, [55_000; 8]);
        Ok(())
    });
}

#[test]
fn a_plan_serves_other_streams_that_share_the_work_alike() {
    on_new_devices(|stream| {
        let others = [stream.device().new_stream()?, stream.device().new_stream()?];
        let plans = |first: &Stream, second: &Stream| {
            let value = first.array(&[10, 20])? - second.array(&[1, 2])? * 3;
            let counts = plans_of(stream, || value.eval())?;
            assert_eq!(value.to_vec()?, [7, 14]);
            Ok::<_, crate::Error>(counts)
        };
        let (anew, reused) = ([1, 0], [0, 1]);
        assert_eq!([plans(stream, stream)?, plans(&others[0], &others[0])?], [anew, reused]);
        assert_eq!([plans(stream, &others[0])?, plans(&others[1], stream)?], [anew, reused]);
        Ok(())
    });
}

#[test]
fn a_plan_serves_other_arrays_but_no_other_structure() {
    on_new_devices(|stream| {
        let square = |values: [i32; 4]| stream.array(&ndarray::arr2(&[[values[0], values[1]], [values[2], values[3]]]));
        let (a, b, c) = (square([1, 2, 3, 4])?, square([10, 20, 30, 40])?, square([5, 6, 7, 8])?);
        let plans = |value: OffloadArray<i32>, expected: &[i32]| {
            let counts = plans_of(stream, || value.eval())?;
            assert_eq!(value.to_vec()?, expected);
            Ok::<_, crate::Error>(counts)
        };
        let (anew, reused) = ([1, 0], [0, 1]);
        assert_eq!(plans(&b - &a, &[9, 18, 27, 36])?, anew);
        assert_eq!(plans(&c - &b, &[-5, -14, -23, -32])?, reused);
        assert_eq!(plans(&b - a.t(), &[9, 17, 28, 36])?, reused);
        // Another operation, one array twice, and an input whose buffer the result may take.
        assert_eq!(plans(&b + &a, &[11, 22, 33, 44])?, anew);
        assert_eq!(plans(&b - &b, &[0; 4])?, anew);
        assert_eq!(plans(square([2; 4])? - &a, &[1, 0, -1, -2])?, anew);
        assert_eq!(plans(&c - &a, &[4; 4])?, reused);
        assert_eq!((b.to_vec()?, c.to_vec()?), (vec![10, 20, 30, 40], vec![5, 6, 7, 8]));
        Ok(())
    });
}

#[test]
fn explaining_neither_makes_nor_reuses_a_plan() {
    on_new_devices(|stream| {
        let sum = stream.array(&[1_i32, 2])? + 1;
        assert_eq!(plans_of(stream, || sum.explain().map(drop))?, [0, 0]);
        assert_eq!(plans_of(stream, || sum.eval())?, [1, 0]);
        Ok(())
    });
}

const SIDE: usize = 150;

/// One step of a loop, by its number: on the device, and on the host.
type Step = (&'static str, fn(&mut OffloadArray<i32>, usize), fn(&mut Array2<i32>, usize));

const STEPS: [Step; 6] = [
    (
        "row updates",
        |a, k| a.slice_sub_assign(s![k, ..], a.slice(s![k - 1, ..])),
        |a, k| (0..SIDE).for_each(|j| a[[k, j]] -= a[[k - 1, j]]),
    ),
    (
        "single elements",
        |a, k| a.slice_assign(s![k, k / 2], a.slice(s![k - 1, (k - 1) / 2]) + 3),
        |a, k| a[[k, k / 2]] = a[[k - 1, (k - 1) / 2]] + 3,
    ),
    (
        "shrinking blocks",
        |a, k| a.slice_bitxor_assign(s![k.., k..], a.slice(s![k.., k - 1..k]) & a.slice(s![k - 1, k..])),
        |a, k| (k..SIDE).for_each(|i| (k..SIDE).for_each(|j| a[[i, j]] ^= a[[i, k - 1]] & a[[k - 1, j]])),
    ),
    (
        "growing sums",
        |a, k| a.slice_assign(s![k, 0], a.slice(s![k, ..=k]).dot(a.slice(s![..=k, k])) % 99),
        |a, k| a[[k, 0]] = a.slice(s![k, ..=k]).dot(&a.slice(s![..=k, k])) % 99,
    ),
    (
        "sorted scans",
        |a, k| a.slice_assign(s![k, ..=k], a.slice(s![..=k, k]).sort(Axis(0)).cumsum(Axis(0)) % 99),
        |a, k| {
            let mut column = a.slice(s![..=k, k]).to_vec();
            column.sort_unstable();
            a.slice_mut(s![k, ..=k]).assign(&Array1::from_shape_fn(k + 1, |j| column[..=j].iter().sum::<i32>() % 99));
        },
    ),
    (
        "scatters",
        |a, k| a.scatter_add(Axis(0), &[k, 0], a.slice(s![k - 1, ..]) & 7),
        |a, k| {
            let added = &a.row(k - 1) & 7;
            [k, 0].into_iter().for_each(|i| a.row_mut(i).scaled_add(1, &added));
        },
    ),
];

#[test]
fn a_loop_whose_offsets_and_lengths_change_plans_a_few_times() {
    on_new_devices(|stream| {
        for (name, on_device, on_host) in STEPS {
            let mut host = Array2::from_shape_fn([SIDE, SIDE], |(i, j)| ((i * 31 + j * j) % 97) as i32);
            let mut a = stream.array(&host)?;
            let step = |k: usize| {
                on_device(&mut a, k);
                on_host(&mut host, k);
                stream.flush()
            };
            let [made, reused] = plans_of(stream, || (1..SIDE).try_for_each(step))?;
            assert!(made <= 8 && reused >= 140, "{name}: {made} plans, {reused} reuses");
            assert_eq!(a.to_ndarray()?, host.into_dyn(), "{name}");
        }
        Ok(())
    });
}

#[test]
fn an_unread_loop_of_narrow_writes_plans_no_more_as_it_grows_longer() {
    on_new_devices(|stream| {
        let mut a = stream.array(&vec![1_i64; 6000])?;
        let mut run = |mut steps: std::ops::Range<usize>| {
            let step = |k: usize| a.try_slice_add_assign(s![k], a.slice(s![k - 1]) + 2);
            plans_of(stream, || steps.try_for_each(step))
        };
        let ([first, _], [made, _]) = (run(1..1000)?, run(1000..6000)?);
        assert!(first <= 4 && made == 0, "{first}, {made}");
        assert_eq!(a.to_vec()?, Vec::from_iter((0..6000).map(|k| 3 * k + 1)));
        Ok(())
    });
}
