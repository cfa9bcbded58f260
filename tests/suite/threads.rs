//! Many threads at once, and a process that ends with work in flight.

use std::sync::Barrier;

use offload_array::Error;
use offload_array::prelude::*;
use rayon::prelude::*;

use crate::process::{is_child, rerun};
use crate::samples::assert_bits;
use crate::support::{Outcome, bytes_in_use, cases, each_device, each_device_alone};

const LEN: usize = 40_000;

/// One thread's rounds of uploads, writes, reductions, gathers, scans and reads. `shared` is `0..LEN`, and may be pending.
fn work(stream: &Stream, shared: &OffloadArray<i32>, thread: i32, rounds: u64) -> offload_array::Result<()> {
    let mut own = shared.to_stream(stream)?;
    let mut host: Vec<i32> = (0..LEN as i32).collect();
    for round in 0..rounds as usize {
        own += stream.array(&vec![thread; LEN])? - shared.reverse();
        own.slice_mut(s![round..round + 1]).fill(-thread);
        (0..LEN).for_each(|at| host[at] += thread - (LEN - 1 - at) as i32);
        host[round] = -thread;
        match (round + thread as usize) % 5 {
            0 => assert_eq!(own.max().item()?, *host.iter().max().unwrap()),
            1 => assert_eq!(own.select(Axis(0), &[round + 1]).item()?, host[round + 1]),
            2 => assert_eq!(own.cumsum(Axis(0)).get([2])?, host[..3].iter().sum::<i32>()),
            3 => stream.flush()?,
            _ => stream.sync()?,
        }
    }
    assert_bits(&own, &host);
    Ok(())
}

#[test]
fn many_threads_work_on_one_stream_and_on_their_own_and_leak_nothing() {
    each_device_alone(|stream| {
        let (before, rounds) = (bytes_in_use(stream)?, cases(stream, [40, 200, 10]));
        for shares_stream in [true, false] {
            let shared = stream.array(&(1..=LEN as i32).collect::<Vec<_>>())? - 1;
            let worker = |thread: i32| {
                let own = if shares_stream { stream.clone() } else { stream.device().new_stream()? };
                work(&own, &shared, thread, rounds)
            };
            std::thread::scope(|scope| {
                let threads: Vec<_> = (0..12).map(|thread| scope.spawn(move || worker(thread))).collect();
                (12..24).into_par_iter().try_for_each(worker)?;
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })?;
        }
        assert_eq!(bytes_in_use(stream)?, before);
        Ok(())
    });
}

/// A driver's own threads are still busy with a buffer just after they have made it, and more so when cores are scarce.
#[test]
fn many_threads_upload_into_memory_that_the_pool_has_never_held() {
    crate::process::isolated("threads::many_threads_upload_into_memory_that_the_pool_has_never_held", || {
        each_device(|stream| {
            let count = cases(stream, [200, 1000, 20]);
            let worker = |thread: u64| {
                let own = stream.device().new_stream()?;
                let arrays: Vec<_> = (0..count).map(|round| own.array(&[thread, round])).collect::<Result<_, _>>()?;
                Ok::<_, Error>(arrays)
            };
            let arrays = std::thread::scope(|scope| {
                let threads: Vec<_> = (0..32).map(|thread| scope.spawn(move || worker(thread))).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>, _>>()
            })?;
            for (thread, arrays) in (0..).zip(arrays) {
                (0..).zip(arrays).for_each(|(round, array)| assert_bits(&array, &[thread, round]));
            }
            Ok(())
        });
    });
}

#[test]
fn threads_may_all_be_the_first_to_open_a_device() {
    crate::process::isolated("threads::threads_may_all_be_the_first_to_open_a_device", || {
        let start = Barrier::new(8);
        let first_use = || {
            start.wait();
            each_device(|stream| {
                assert_bits(&(stream.array(&[1, 2])? * 3), &[3, 6]);
                Ok(())
            });
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(first_use)));
    });
}

#[test]
fn a_process_may_exit_with_work_in_flight() -> Outcome {
    const STATUS: i32 = 42;
    if is_child() {
        let stream = Device::best()?.new_stream()?;
        let busy = move || -> offload_array::Result<()> {
            let mut x = stream.array(&vec![0.5_f32; 1 << 20])?;
            (0..40).try_for_each(|_| {
                x = x.sin() + 1.0;
                x.eval()
            })
        };
        busy()?;
        std::thread::spawn(move || while busy().is_ok() {});
        std::process::exit(STATUS);
    }
    for device in crate::support::device_names() {
        for _ in 0..3 {
            let output =
                rerun("threads::a_process_may_exit_with_work_in_flight")?.env("OFFLOAD_DEVICE", &device).output()?;
            assert_eq!(output.status.code(), Some(STATUS), "on {device}: {}", String::from_utf8_lossy(&output.stderr));
        }
    }
    Ok(())
}
