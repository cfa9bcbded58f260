//! The pool, the memory limit, and the memory that pending work holds.

use offload_array::{Axis, Error, s};

use crate::process::{assert_passes, is_child, rerun};
use crate::samples::{assert_bits, assert_same};
use crate::support::{MIB, Outcome, allow_bytes, assert_refused, bytes_in_use, cost_of, each_device_alone, each_of};

#[test]
fn memory_is_counted_until_the_last_holder_is_dropped() {
    each_device_alone(|stream| {
        let before = bytes_in_use(stream)?;
        let a = stream.array(&vec![1_u8; 4 * MIB])?;
        let clone = a.clone();
        drop(a);
        assert_eq!(bytes_in_use(stream)?, before + 4 * MIB);
        drop(clone);
        assert_eq!(bytes_in_use(stream)?, before);
        assert!(stream.device().stats().peak_bytes as usize >= before + 4 * MIB);
        stream.device().reset_peak_bytes();
        assert_eq!(stream.device().stats().peak_bytes as usize, before);
        Ok(())
    });
}

#[test]
fn a_stored_result_lets_its_inputs_go() {
    each_device_alone(|stream| {
        let before = bytes_in_use(stream)?;
        let total = stream.array(&vec![1_i64; MIB])?.sum();
        assert!(bytes_in_use(stream)? < before + MIB);
        assert_eq!(total.item()?, MIB as i64);
        Ok(())
    });
}

#[test]
fn the_pool_is_emptied_before_memory_runs_out() {
    each_device_alone(|stream| {
        allow_bytes(stream, 100 * MIB)?;
        let host = vec![7_u8; 80 * MIB];
        drop(stream.array(&host[..60 * MIB])?);
        assert_eq!(stream.array(&host)?.get([80 * MIB - 1])?, 7);
        Ok(())
    });
}

#[test]
fn memory_that_queued_work_holds_is_waited_for() {
    each_device_alone(|stream| {
        allow_bytes(stream, 20 * MIB)?;
        let other = stream.device().new_stream()?;
        for round in 0..20 {
            let a = [stream, &other][round % 2].full((12 + round % 5) * MIB, 1_u8)?;
            a.eval()?;
        }
        Ok(stream.sync().and(other.sync())?)
    });
}

#[test]
fn an_upload_past_the_limit_is_an_error_until_the_limit_is_lifted() {
    each_device_alone(|stream| {
        let host = vec![7_u8; 4 * MIB];
        allow_bytes(stream, MIB)?;
        assert!(matches!(stream.array(&host), Err(Error::OutOfMemory { .. })));
        assert_refused((stream.array(&[1_u8])? + &host).get([0]), &["out of memory"]);
        stream.device().set_memory_limit(None);
        assert_eq!(stream.array(&host)?.get([0])?, 7);
        Ok(())
    });
}

#[test]
fn lowering_the_limit_harms_no_stored_array() {
    each_device_alone(|stream| {
        let host = vec![7_u8; MIB];
        let a = stream.array(&host)?;
        stream.device().set_memory_limit(Some(0));
        assert_bits(&a, &host);
        Ok(())
    });
}

#[test]
fn pending_work_is_cut_before_memory_runs_out() {
    each_device_alone(|stream| {
        allow_bytes(stream, 16 * MIB)?;
        let host = vec![1_u8; 2 * MIB];
        let mut total = stream.zeros::<u8>(host.len())?;
        for _ in 0..40 {
            total += stream.array(&host)?;
        }
        assert_eq!(total.get([MIB])?, 40);
        Ok(())
    });
}

#[test]
fn pending_work_keeps_at_most_256_mib_alive() {
    each_device_alone(|stream| {
        let host = vec![1_u8; 16 * MIB];
        let cost = cost_of(stream, || {
            let mut total = stream.zeros::<u8>(host.len())?;
            for _ in 0..40 {
                total += stream.array(&host)?;
            }
            assert_eq!(total.get([MIB])?, 40);
            Ok(())
        })?;
        // Two arrays have names at a time, and a cut needs room for its result.
        assert!(cost.extra_bytes <= (256 + 3 * 16) * MIB, "{cost:?}");
        Ok(())
    });
}

#[test]
fn the_temporaries_of_many_steps_are_not_all_stored_at_once() {
    each_device_alone(|stream| {
        const LEN: usize = 4 * MIB;
        let x = stream.arange(0, LEN as i32, 1)?;
        let y = x.reverse().contiguous();
        let mut run = || {
            let mut total = stream.zeros::<i32>(LEN - 1)?;
            for step in 0..40 {
                let temporary = &x * step + &y;
                total += temporary.slice(s![1..]) - temporary.slice(s![..-1]);
            }
            assert_eq!(total.get([5])?, (0..40).sum::<i32>() - 40);
            Ok(())
        };
        x.eval()?;
        let cost = cost_of(stream, &mut run)?;
        assert!(cost.extra_bytes <= (256 + 3 * 16) * MIB, "{cost:?}");
        allow_bytes(stream, 80 * MIB)?;
        run()
    });
}

#[test]
fn freeing_memory_spares_a_lazy_array_that_does_not_fit() {
    each_device_alone(|stream| {
        allow_bytes(stream, 16 * MIB)?;
        let (side, bytes) = (stream.array(&vec![3_i32; 1 << 18])?, stream.array(&vec![1_u8; 3 * MIB])?);
        let (table, wide) = (side.insert_axis(Axis(1)) * &side, bytes.cast::<i64>());
        let mut total = stream.zeros::<u8>(2 * MIB)?;
        (0..20).try_for_each(|_| total.try_add_assign(stream.array(&vec![1_u8; 2 * MIB])?))?;
        assert_eq!((total.get([0])?, table.get([7, 7])?), (20, 9));
        stream.device().set_memory_limit(None);
        assert_eq!(wide.get([0])?, 1);
        Ok(())
    });
}

#[test]
fn a_store_that_only_saves_time_may_fail_unnoticed() {
    each_device_alone(|stream| {
        let side = stream.array(&[2_i32; 4096])?;
        allow_bytes(stream, 16 * MIB)?;
        let table = side.insert_axis(Axis(1)) * &side;
        for row in 0..20 {
            assert_eq!(table.slice(s![row, ..]).sum().item()?, 4 * 4096);
        }
        drop(table);
        Ok(stream.sync()?)
    });
}

#[test]
fn other_pending_work_is_started_before_a_result_runs_out_of_memory() {
    each_device_alone(|stream| {
        let host = vec![1_i32; MIB];
        allow_bytes(stream, 22 * MIB)?;
        let x = stream.array(&host)?;
        let sums = (0..4).map(|_| Ok(stream.array(&host)?.sum())).collect::<offload_array::Result<Vec<_>>>()?;
        assert_eq!((&x + 1).get([0])?, 2);
        sums.iter().for_each(|sum| assert_bits(sum, &[MIB as i32]));
        Ok(())
    });
}

#[cfg(target_os = "linux")]
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[cfg(target_os = "linux")]
#[test]
fn host_memory_stays_bounded_without_a_sync() {
    crate::process::isolated("memory::host_memory_stays_bounded_without_a_sync", || {
        each_device_alone(|stream| {
            let (mut x, mut y) = (stream.array(&[0_i32; 64])?, stream.array(&[0_i32; 64])?);
            let mut run = |steps: i32, flush: bool| {
                for k in 1..=steps {
                    x.fill(k);
                    y.slice_mut(s![1..]).fill(k);
                    if flush {
                        stream.flush().unwrap();
                    }
                }
                let resident = resident_bytes();
                assert_eq!((x.get([63]).unwrap(), y.get([63]).unwrap()), (steps, steps));
                resident
            };
            let warm = run(5000, false).max(run(5000, true));
            let grown = run(100_000, false).max(run(50_000, true));
            assert!(grown < warm + 16 * MIB, "grew from {warm} to {grown} bytes");

            // Every cut leaves these pending.
            let lazy: Vec<_> = (0..1000).map(|k| stream.full(1 << 15, k)).collect::<Result<_, _>>()?;
            let [warm, grown] = [20_000, 400_000].map(|steps| {
                (0..steps).for_each(|_| x += 1);
                resident_bytes()
            });
            assert!(grown < warm + 4 * MIB, "grew from {warm} to {grown} bytes beside lazy arrays");
            assert_eq!((x.get([0])?, lazy[7].get([9])?), (470_000, 7));
            Ok(())
        });
    });
}

/// Each event of a driver holds some of the host's memory, so one that leaked in each step would show too.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "takes a minute"]
fn a_million_steps_hold_memory_events_and_compiles_flat() {
    crate::process::isolated("memory::a_million_steps_hold_memory_events_and_compiles_flat", || {
        each_device_alone(|stream| {
            let (other, indices) = (stream.device().new_stream()?, stream.arange(63, -1, -1)?);
            let (mut x, mut host) = (stream.array(&[0_i64; 64])?, [0_i64; 64]);
            let mut turned = indices.cast::<i64>();
            let mut marks = Vec::new();
            for k in 0..1_000_000 {
                x = x.select(Axis(0), &indices) + k;
                turned = turned.select(Axis(0), &indices);
                host.reverse();
                host.iter_mut().for_each(|element| *element += k);
                match k % 10 {
                    0 => x.slice_assign(s![..1], &[host[0]]),
                    3 => x = (x.to_stream(&other)? + 0).to_stream(stream)?,
                    6 => drop(stream.record()?),
                    _ => (),
                }
                if (k + 1) % 100_000 == 0 {
                    marks.push((resident_bytes(), stream.device().stats()));
                }
            }
            assert_bits(&x, &host);
            assert_eq!(turned.get([0])?, 63);

            // A leak shows in each stretch. The staging chunks, of up to 16 MiB, come whenever the device first lags.
            let growths: Vec<_> = marks.windows(2).map(|pair| pair[1].0.saturating_sub(pair[0].0)).collect();
            let flat = growths.iter().filter(|&&growth| growth < MIB / 8).count();
            assert!(flat > growths.len() / 2 && growths.iter().sum::<usize>() < 24 * MIB, "grew by {growths:?} bytes");
            let (before, after) = (&marks[0].1, &marks[growths.len()].1);
            assert_eq!((after.compiles, after.peak_bytes), (before.compiles, before.peak_bytes));
            Ok(())
        });
    });
}

#[test]
#[ignore = "fills a GPU's memory"]
fn a_gpu_that_really_runs_out_of_memory_recovers() {
    each_device_alone(|stream| {
        let device = stream.device();
        if !device.is_gpu() {
            return Ok(());
        }
        // The driver holds some memory too, so it refuses before the library's own count does.
        let (kept, block) = (stream.array(&[1_u8, 2, 3])?, device.info().memory_bytes as usize / 512);
        let mut blocks = Vec::new();
        let error = loop {
            let next = stream.full(block, blocks.len() as u8)?;
            match next.eval() {
                Ok(()) => blocks.push(next),
                Err(error) => break error,
            }
        };
        assert!(matches!(error, Error::OutOfMemory { detail: None, .. }), "{error}, after {} blocks", blocks.len());
        assert_refused(stream.sync(), &["out of memory"]);
        for (number, array) in blocks.iter().enumerate() {
            assert_eq!(array.get([block - 1])?, number as u8);
        }
        // The pool now holds all the memory, in blocks that are too small.
        drop(blocks);
        let large = stream.full(64 * block, 5_u8)?;
        large.eval()?;
        assert_bits(&(kept + large.max()), &[6, 7, 8]);
        Ok(stream.sync()?)
    });
}

#[test]
fn pending_work_is_started_while_it_still_has_room_to_run() {
    each_device_alone(|stream| {
        let chunk = vec![1_i32; MIB / 4];
        allow_bytes(stream, 16 * MIB)?;
        let mut total = stream.zeros::<i32>(())?;
        for _ in 0..50 {
            total += stream.array(&chunk)?.sum();
        }
        assert_bits(&total, &[50 * chunk.len() as i32]);
        Ok(())
    });
}

#[test]
fn a_pending_array_that_does_not_fit_is_failed_by_no_cut_and_no_read_of_a_part() {
    each_device_alone(|stream| {
        let (x, mut count) = (stream.array(&vec![1_i32; MIB])?, stream.array(&[0])?);
        allow_bytes(stream, MIB)?;
        let y = &x * 2;
        (0..600).for_each(|_| count += 1);
        assert_bits(&y.slice(s![5..8]), &[2; 3]);
        assert_bits(&y.slice(s![..3]).searchsorted(3, offload_array::Side::Left), &[3]);
        assert_bits(&(y.sum() + count), &[2 * MIB as i32 + 600]);
        drop(y);
        Ok(stream.sync()?)
    });
}

#[test]
fn under_a_lowered_limit_any_view_is_read_and_no_old_block_is_reused() {
    each_device_alone(|stream| {
        let host = crate::samples::noise(&[30, 40], 1);
        let (m, spare) = (stream.array(&host)?, stream.array(&host)?);
        stream.device().set_memory_limit(Some(1));
        assert_same(&m.t(), &host.t());
        assert_same(&m.slice(s![3..20;-2, 7..;5]), &host.slice(s![3..20;-2, 7..;5]));
        stream.sync()?;
        drop(spare);
        assert_refused(stream.array(&host), &["out of memory"]);
        Ok(())
    });
}

#[test]
fn a_row_of_a_deferred_array_beyond_the_largest_buffer_is_read() -> Outcome {
    if !is_child() {
        // PoCL then allows 256 MiB a buffer.
        let mut child = rerun("memory::a_row_of_a_deferred_array_beyond_the_largest_buffer_is_read")?;
        assert_passes(child.env("POCL_MEMORY_LIMIT", "1").spawn()?);
        return Ok(());
    }
    each_of(offload_array::Backend::OpenCl, |stream| {
        let x = stream.array(&Vec::from_iter((0..11_586_u16).map(f32::from)))?;
        let table = x.outer(&x);
        assert_eq!(table.slice(s![2, ..]).to_vec()?, (&x * 2.0).to_vec()?);
        assert_eq!(table.max().item()?, 11_585.0 * 11_585.0);
        Ok(())
    });
    Ok(())
}
