//! Fails each allocation, build, launch and copy of a program in turn, on the devices in `OFFLOAD_TEST_DEVICES`.
//! Every trial has a device of its own, so that no pool or cache spares it a call.

use super::faulty::{Bench, Call, Fault, INJECTED, Switch};
use crate::portable::{BufMut, Portable};
use crate::prelude::*;
use crate::{Error, Result, concatenate};

const LEN: usize = 64;

type Array = OffloadArray<i32>;

/// Some work on `x`, which is `0..LEN`, and on a second stream. Then what element `i` of its result should be.
type Branch = (&'static str, fn(&Array, &Stream) -> Result<Array>, fn(i32) -> i32);

/// They share only `x`. The first three become one kernel.
const BRANCHES: [Branch; 12] = [
    ("a product", |x, _| Ok(x * 3), |i| 3 * i),
    ("a sum", |x, _| Ok(x + 5), |i| i + 5),
    ("a reduction", |x, _| Ok(x - x.sum()), |i| i - 2016),
    ("an upload", |x, _| Ok(x.stream().array(&[7; LEN])? - x), |i| 7 - i),
    ("a second stream", |x, other| Ok(x.to_stream(other)? * x), |i| i * i),
    ("a narrow write", narrow_write, |i| if (1..4).contains(&i) { i - 1 } else { i }),
    ("a gather", |x, _| Ok(x.select(Axis(0), x.reverse())), |i| 63 - i),
    ("a join", |x, _| concatenate(Axis(0), &[x.slice(s![8..]), x.slice(s![..8])]), |i| (i + 8) % 64),
    ("a scan", |x, _| Ok(x.cumsum(Axis(0))), |i| i * (i + 1) / 2),
    ("a sort", |x, _| Ok((-x).sort(Axis(0))), |i| i - 63),
    ("a scatter", scatter, |i| i + [2, 0, 1].get(i as usize).unwrap_or(&0)),
    ("a portable kernel", portable, |i| 63 - i),
];

fn narrow_write(x: &Array, _: &Stream) -> Result<Array> {
    let mut y = x.clone();
    y.slice_assign(s![1..4], y.slice(s![..3]));
    Ok(y)
}

fn scatter(x: &Array, _: &Stream) -> Result<Array> {
    let mut y = x.clone();
    y.scatter_add(Axis(0), &[0, 2, 0], 1);
    Ok(y)
}

fn portable(x: &Array, _: &Stream) -> Result<Array> {
    let reverse = Portable::new("reverse", |k, (a,): (BufMut<i32>,)| {
        let mine = a.get(k.global_id(0));
        k.global_barrier();
        a.set(a.len() - 1 - k.global_id(0), mine);
    })?;
    let mut y = x.clone();
    x.stream().run(&reverse, Launch::global([LEN]), (&mut y,)).map(|()| y)
}

#[track_caller]
fn assert_injected(error: &Error, fault: Option<&Fault>) {
    assert!(fault.is_some() && error.to_string().contains(INJECTED), "{error}, under {fault:?}");
}

/// Whether a read succeeds. It must give the right values, or the injected error.
#[track_caller]
fn is_right(array: &Result<Array>, (name, _, rule): &Branch, fault: Option<&Fault>) -> bool {
    match array.clone().and_then(|array| array.to_vec()) {
        Ok(values) => assert_eq!(values, (0..LEN as i32).map(rule).collect::<Vec<_>>(), "{name}, under {fault:?}"),
        Err(error) => {
            assert_injected(&error, fault);
            return false;
        }
    }
    true
}

/// Runs the program under a fault. Returns the number of branches that failed, and of the calls of the fault's kind.
fn trial(bench: &'static Bench, fault: Fault) -> Result<(usize, usize)> {
    let device = bench.device();
    let (stream, other) = (device.new_stream()?, device.new_stream()?);
    let counts: Vec<i32> = (0..LEN as i32).collect();
    let x = stream.array(&counts)?;
    let run = |fault: Option<&Fault>| {
        *bench.switch.lock() = Switch { fault: fault.cloned(), calls: 0 };
        let results = BRANCHES.map(|(_, branch, _)| branch(&x, &other));
        let reports: Vec<Error> = [&stream, &other].into_iter().filter_map(|stream| stream.sync().err()).collect();
        reports.iter().for_each(|error| assert_injected(error, fault));
        let failed = results.iter().zip(&BRANCHES).filter(|(result, branch)| !is_right(result, branch, fault)).count();
        let calls = std::mem::take(&mut *bench.switch.lock()).calls;

        // With the fault gone, a failure that stays is one of the work, which its call or a sync must have reported.
        let mut late = [&stream, &other].into_iter().filter_map(|stream| stream.sync().err());
        let is_reported = late.by_ref().count() + reports.len() > 0;
        for (result, branch) in results.iter().zip(&BRANCHES) {
            let derived = result.clone().map(|array| array.reverse().to_owned().reverse());
            let is_sound = is_right(result, branch, fault);
            assert_eq!(is_right(&derived, branch, fault), is_sound, "{}, under {fault:?}", branch.0);
            assert!(is_sound || is_reported || result.is_err(), "no sync reported {}, under {fault:?}", branch.0);
        }
        (failed, calls)
    };
    let outcome = run(Some(&fault));
    assert_eq!(x.to_vec()?, counts, "under {fault:?}");
    assert_eq!(run(None).0, 0);

    drop(x);
    assert_eq!(device.stats().bytes_in_use, 0, "a leak under {fault:?}");
    device.set_memory_limit(Some(1024));
    stream.empty::<u8>(1024).map(drop).unwrap_or_else(|error| panic!("a leak under {fault:?}: {error}"));
    device.set_memory_limit(Some(0));
    Ok(outcome)
}

/// Fails all calls from one on. A trial may end before that one, since it takes new staging chunks only if the device lags.
fn assert_noticed(bench: &'static Bench, call: Option<Call>, first: usize) -> Result<()> {
    let (failed, calls) = trial(bench, Fault { call, numbers: first..usize::MAX })?;
    // A merged launch proves that it has run, whatever its driver says.
    let is_harmless = call == Some(Call::Queued) && bench.specs.merges;
    assert!(failed > 0 || calls <= first || is_harmless, "{call:?} {first} of {calls} failed unnoticed");
    Ok(())
}

/// Fails each call of a kind: alone, with the next two so that a second try fails too, and with all later ones.
fn fail_each(bench: &'static Bench, call: Call) -> Result<usize> {
    let trial = |numbers| trial(bench, Fault { call: Some(call), numbers });
    let (_, calls) = trial(0..0)?;
    // One copy brings home the fault records of the three branches that check indices.
    let most = if call == Call::Copy { 3 } else { 1 };
    for first in 0..calls {
        assert!(trial(first..first + 1)?.0 <= most, "{call:?} {first} failed other branches");
        assert!(trial(first..first + 3)?.0 <= most + 2, "three of {call:?} from {first} failed other branches");
        assert_noticed(bench, Some(call), first)?;
    }
    Ok(calls)
}

fn fail_all_calls(bench: &'static Bench) -> Result<()> {
    let least = if bench.specs.merges { BRANCHES.len() / 2 } else { BRANCHES.len() };
    for call in [Call::Allocate, Call::Launch, Call::Queued, Call::Copy] {
        assert!(fail_each(bench, call)? >= least);
    }
    let builds = fail_each(bench, Call::Build)?;
    assert_eq!(builds == 0, bench.specs.backend == Backend::Cpu);

    // A lost device fails every call from some point on.
    let (_, calls) = trial(bench, Fault { call: None, numbers: 0..0 })?;
    assert_eq!(trial(bench, Fault { call: None, numbers: 0..usize::MAX })?.0, BRANCHES.len());
    (1..calls).try_for_each(|first| assert_noticed(bench, None, first))
}

#[test]
fn a_failed_call_fails_only_what_needs_it_and_leaks_nothing() {
    Bench::each(|bench| bench.specs.merges = false, fail_all_calls);
}

#[test]
fn a_failed_call_fails_no_more_where_launches_are_merged() {
    Bench::each(|bench| bench.specs.merges = true, fail_all_calls);
}

#[test]
fn a_function_that_does_not_compile_fails_no_result_that_is_fused_with_it() {
    Bench::each(
        |bench| bench.rewrite = |source| source.replace("tanh", "@"),
        |bench| {
            let stream = bench.device().new_stream()?;
            // A GPU sums the second length in parts.
            for len in [64, 4000] {
                let (x, mut y) = (stream.array(&vec![2.0_f32; len])?, stream.array(&vec![1.0_f32; len])?);
                let (broken, tripled, sum) = (x.tanh(), &x * 3.0, (&x + &y).sum());
                y += &x;
                let (heir, neighbour) = (broken.reverse() + &y, tripled.reverse() + &y);
                let compiles = bench.specs.backend != Backend::Cpu;
                assert_eq!(stream.sync().is_err(), compiles);
                assert_eq!([broken.to_vec().is_err(), heir.to_vec().is_err()], [compiles; 2]);
                assert_eq!((tripled.to_vec()?, y.to_vec()?), (vec![6.0; len], vec![3.0; len]));
                assert_eq!((neighbour.to_vec()?, sum.item()?), (vec![9.0; len], 3.0 * len as f32));
            }
            Ok(())
        },
    );
}

/// Steps with a merged kernel, an index that only the device knows, and a routine. Each adds 1 to every element.
fn iterated(x: &Array) -> Result<Vec<i32>> {
    let stream = x.stream();
    let round = |x: Array| {
        stream.iterate(0..2, x, |i, mut x| {
            x.put(Axis(0), i, x.select(Axis(0), i));
            Ok(x.select(Axis(0), x.argmin()) - x.min() + x.sort(Axis(0)) + 1)
        })
    };
    stream.iterate_while(9, x.clone(), |x| Ok(x.min().less(4)), round)?.0.to_vec()
}

#[test]
fn a_failed_call_fails_a_loop_on_the_device_or_changes_nothing() {
    Bench::each(
        |_| (),
        |bench| {
            for call in [Call::Allocate, Call::Build, Call::Launch, Call::Queued, Call::Copy] {
                for first in 0.. {
                    let (device, fault) = (bench.device(), Fault { call: Some(call), numbers: first..first + 2 });
                    let counts = Vec::from_iter(0..LEN as i32);
                    let x = device.new_stream()?.array(&counts)?;
                    *bench.switch.lock() = Switch { fault: Some(fault.clone()), calls: 0 };
                    match iterated(&x) {
                        Ok(values) => assert_eq!(values, Vec::from_iter(4..LEN as i32 + 4), "under {fault:?}"),
                        Err(error) => assert_injected(&error, Some(&fault)),
                    }
                    let calls = std::mem::take(&mut *bench.switch.lock()).calls;
                    assert_eq!(x.to_vec()?, counts, "under {fault:?}");
                    drop(x);
                    assert_eq!(device.stats().bytes_in_use, 0, "a leak under {fault:?}");
                    device.set_memory_limit(Some(0));
                    if calls <= first {
                        break;
                    }
                }
            }
            Ok(())
        },
    );
}

/// Two loops that share launches and nothing else. Gives what each has counted to.
fn counted(stream: &Stream, bench: &Bench, fault: Fault) -> Result<[Result<Vec<i32>>; 2]> {
    let (mut a, mut b) = (stream.array(&[0; LEN])?, stream.array(&[0; LEN])?);
    *bench.switch.lock() = Switch { fault: Some(fault), calls: 0 };
    for step in 0..4 * LEN {
        a.slice_add_assign(s![step % LEN], 1);
        b.slice_add_assign(s![step % LEN], 1);
    }
    stream.flush()?;
    *bench.switch.lock() = Switch::default();
    Ok([a.to_vec(), b.to_vec()])
}

#[test]
fn the_steps_of_a_failed_merged_launch_run_once_each() {
    Bench::each(
        |bench| bench.specs.merges = true,
        |bench| {
            for (call, first) in
                [Call::Launch, Call::Queued].into_iter().flat_map(|call| (0..3).map(move |first| (call, first)))
            {
                for len in [1, 2] {
                    let (stream, fault) =
                        (bench.device().new_stream()?, Fault { call: Some(call), numbers: first..first + len });
                    let results = counted(&stream, bench, fault.clone())?;
                    let failed = results.iter().filter_map(|result| result.as_ref().err());
                    let failed = failed.inspect(|error| assert_injected(error, Some(&fault))).count();
                    assert!(results.iter().flatten().all(|counts| counts == &[4; LEN]), "under {fault:?}");
                    assert_eq!(stream.sync().is_err(), failed > 0, "under {fault:?}");
                    // Only a step that fails on its own too is lost, where the device can tell what has run.
                    let most = usize::from(call == Call::Launch && len > 1);
                    assert!(failed <= most || bench.specs.backend == Backend::Cpu, "{failed} under {fault:?}");
                }
            }
            Ok(())
        },
    );
}

type Update = fn(&mut Array, &Array);

/// Each adds `ones` to some elements of an array in its own memory. The last is given with the number of those.
const UPDATES: [(Update, usize); 3] = [
    (|a, ones| *a += ones, LEN),
    (|a, ones| a.slice_add_assign(s![..-1], ones.slice(s![1..])), LEN - 1),
    (|a, ones| a.slice_add_assign(s![..4], ones.slice(s![..4])), 4),
];

/// Repeats an update under a fault. Its first step is planned, and the others may reuse that.
fn updated(stream: &Stream, bench: &Bench, update: Update, steps: usize, fault: Fault) -> Result<Result<Vec<i32>>> {
    let (mut a, ones) = (stream.array(&[0; LEN])?, stream.array(&[1; LEN])?);
    *bench.switch.lock() = Switch { fault: Some(fault), calls: 0 };
    for _ in 0..steps {
        update(&mut a, &ones);
        // A second output makes the kernel one that would be tried again without it.
        let _doubled = &a * 2;
        stream.flush()?;
    }
    *bench.switch.lock() = Switch::default();
    assert_eq!(ones.to_vec()?, [1; LEN]);
    Ok(a.to_vec())
}

#[test]
fn a_kernel_that_overwrites_its_input_never_runs_twice() {
    Bench::each(
        |bench| bench.specs.merges = false,
        |bench| {
            for (update, len) in UPDATES {
                let expected = |steps: i32| (0..LEN).map(|at| steps * i32::from(at < len)).collect::<Vec<_>>();
                let mut failures = 0;
                for first in 0..6 {
                    let (stream, fault) =
                        (bench.device().new_stream()?, Fault { call: Some(Call::Queued), numbers: first..first + 1 });
                    match updated(&stream, bench, update, 4, fault.clone())? {
                        Ok(values) => assert_eq!(values, expected(4), "under {fault:?}"),
                        Err(error) => {
                            assert_injected(&error, Some(&fault));
                            assert_injected(&stream.sync().unwrap_err(), Some(&fault));
                            failures += 1;
                        }
                    }
                }
                assert!(failures > 0);

                // A checkpoint follows every so many launches, and its failure is not theirs.
                let fault = Fault { call: Some(Call::Record), numbers: 0..1 };
                assert_eq!(updated(&bench.device().new_stream()?, bench, update, 300, fault)??, expected(300));
            }
            Ok(())
        },
    );
}

#[test]
fn sweeps_run_one_by_one_if_their_pass_cannot() {
    let pose = |bench: &mut Bench| {
        if bench.specs.backend != Backend::Cpu {
            (bench.specs.is_gpu, bench.specs.compute_units) = (true, 1);
        }
    };
    Bench::each(pose, |bench| {
        const POINTS: usize = 40_000;
        let shares = bench.specs.backend != Backend::Cpu && bench.specs.merges;
        // The pool asks for memory twice.
        let calls = [(Call::Allocate, 2), (Call::Build, 1), (Call::Launch, 1), (Call::Queued, 1)];
        let calls = calls.map(|(call, count)| Some(Fault { call: Some(call), numbers: 0..count }));
        let hindrances =
            calls.into_iter().map(|fault| (fault, None)).chain([(None, Some(10 * POINTS as u64)), (None, None)]);
        for (fault, limit) in hindrances.filter(|hindrance| shares || hindrance.0.is_none()) {
            let (device, mut host) = (bench.device(), Vec::from_iter((0..POINTS as i32).map(|k| k * k % 101)));
            let mut a = device.new_stream()?.array(&host)?;
            device.set_memory_limit(limit);
            *bench.switch.lock() = Switch { fault: fault.clone(), calls: 0 };
            for _ in 0..4 {
                a.slice_assign(s![1..], a.slice(s![1..]) + a.slice(s![..-1]));
                (1..POINTS).rev().for_each(|k| host[k] += host[k - 1]);
            }
            assert_eq!(a.explain()?.to_string().contains("as sweep 4 of 4 in one pass"), shares);
            assert!(a.to_vec()? == host, "under {fault:?}");
            let launches = if fault.is_none() && limit.is_none() { 1 } else { 4 };
            assert!(!shares || device.stats().launches == launches, "{:?} under {fault:?}", device.stats());
            *bench.switch.lock() = Switch::default();
        }
        Ok(())
    });
}
