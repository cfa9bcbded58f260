//! When pending work is planned, and when it has the launches of an earlier plan.

use super::faulty::Bench;
use crate::Result;
use crate::prelude::*;

/// Runs a test on a new device of each kind, which knows no plan.
fn on_new_devices(test: fn(&Stream) -> Result<()>) {
    Bench::each(|_| (), |bench| test(&bench.device().new_stream()?));
}

/// How many plans `work` makes, and how many it reuses.
fn plans_of(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<[u64; 2]> {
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
        let ([first, _], [made, reused]) = (run(5_000)?, run(50_000)?);
        assert!(first > 0 && made == 0 && reused > 0, "{first}, {made}, {reused}");
        assert_eq!(a.to_vec()?, [55_000; 8]);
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
        // Another operation, other strides, one array twice, and an input whose buffer the result may take.
        assert_eq!(plans(&b + &a, &[11, 22, 33, 44])?, anew);
        assert_eq!(plans(&b - a.t(), &[9, 17, 28, 36])?, anew);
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
