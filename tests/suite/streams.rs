//! Order between streams, events, and calls from many threads.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use offload_array::prelude::*;
use offload_array::{Error, Event, Kernel, Library, Mirror, PinnedBuffer, Stats, ViewMut};
use rayon::prelude::*;

use crate::samples::assert_bits;
use crate::support::{MIB, Outcome, cost_of, cpu_alone, each_device, each_device_alone};

const _: () = {
    const fn shared<T: Send + Sync>() {}
    shared::<(Device, Stream, Event, Stats, Error, Source, Library, Kernel, Launch)>();
    shared::<(OffloadArray<f32>, ViewMut<'_, f32>, Mirror<'_, f32, [f32]>, PinnedBuffer<f32>)>();
};

/// Queues enough passes over `x` to keep the device busy for a while. The result is `x` times 40.
fn slow_multiple(stream: &Stream, x: &OffloadArray<i32>) -> Outcome<OffloadArray<i32>> {
    let mut total = stream.zeros_like(x)?;
    for _ in 0..40 {
        total += x;
        total.eval()?;
    }
    Ok(total)
}

#[test]
fn a_stream_waits_for_what_another_computes() {
    each_device(|stream| {
        let other = stream.device().new_stream()?;
        let slow = slow_multiple(stream, &stream.array(&vec![1; MIB])?)?;
        assert_bits(&(other.array(&vec![2; MIB])? + &slow), &vec![42; MIB]);
        assert_bits(&(&slow + &slow).to_stream(&other)?, &vec![80; MIB]);
        Ok(())
    });
}

#[test]
fn a_buffer_is_not_reused_while_another_stream_reads_it() {
    each_device(|stream| {
        let other = stream.device().new_stream()?;
        let ones = stream.array(&vec![1; MIB])?;
        let total = slow_multiple(&other, &ones)?;
        drop(ones);
        let successor = stream.full(MIB, 1000)?;
        successor.eval()?;
        assert_bits(&total, &vec![40; MIB]);
        assert_eq!(successor.get([0])?, 1000);
        Ok(())
    });
}

#[test]
fn a_write_in_place_waits_for_another_streams_reads() {
    each_device(|stream| {
        let other = stream.device().new_stream()?;
        let mut x = stream.array(&vec![1; MIB])?;
        let total = slow_multiple(&other, &x)?;
        x.slice_mut(s![1..]).fill(1000);
        x.eval()?;
        assert_bits(&total, &vec![40; MIB]);
        assert_bits(&x.slice(s![..2]), &[1, 1000]);
        Ok(())
    });
}

#[test]
fn a_result_belongs_to_the_left_operands_stream() {
    each_device_alone(|stream| {
        let other = stream.device().new_stream()?;
        let (here, there) = (stream.array(&[1, 2])?, other.array(&[10, 20])?);
        let mut sum = None;
        let idle = cost_of(stream, || {
            sum = Some(&there + &here);
            Ok(())
        })?;
        let busy = cost_of(stream, || Ok(other.sync()?))?;
        assert_eq!((idle.kernels, busy.kernels), (0, 1));
        assert_bits(&sum.unwrap(), &[11, 22]);
        Ok(())
    });
}

#[test]
fn an_event_is_done_once_waited_for() {
    each_device(|stream| {
        stream.record()?.wait()?;
        let total = slow_multiple(stream, &stream.array(&vec![1; MIB])?)?;
        let (first, second) = (stream.record()?, stream.record()?);
        second.wait()?;
        assert!(first.is_done()? && second.is_done()?);
        assert_eq!(total.get([7])?, 40);
        Ok(())
    });
}

#[test]
fn nothing_but_a_wait_or_a_read_blocks_on_a_busy_stream() {
    cpu_alone(|stream| {
        let (release, gate) = mpsc::channel();
        let gate = Mutex::new(gate);
        let source = Source::new().rust("hold", move |args| {
            let (out,): (&mut [i32],) = args.unpack()?;
            out.fill(gate.lock().unwrap().recv_timeout(Duration::from_secs(20)).expect("the caller was blocked"));
            Ok(())
        });
        let hold = stream.device().compile(&source)?.kernel("hold")?;
        let mut x = stream.zeros::<i32>(2)?;
        // SAFETY: the kernel is safe Rust.
        unsafe { stream.invoke(&hold, Launch::global([1]), (&mut x,))? };
        let y = &x + 1;
        y.eval()?;
        drop(x);
        stream.flush()?;
        let event = stream.record()?;
        assert!(!event.is_done()?);
        let other = stream.device().new_stream()?;
        assert_bits(&(other.array(&[1, 2])? + 1), &[2, 3]);
        drop(other);

        release.send(41)?;
        event.wait()?;
        assert_bits(&y, &[42, 42]);
        Ok(())
    });
}

#[test]
fn arrays_outlive_their_stream() {
    each_device(|stream| {
        let pending = stream.device().new_stream()?.array(&[1, 2])? + 1;
        assert_bits(&(&pending + &pending), &[4, 6]);
        Ok(pending.stream().sync()?)
    });
}

#[test]
fn an_array_is_made_used_and_dropped_on_three_threads() {
    each_device(|stream| {
        let stream = stream.clone();
        let made = thread::spawn(move || stream.array(&[1, 2, 3])).join().unwrap()?;
        let use_it = move || {
            let next = &made + 1;
            assert_bits(&next, &[2, 3, 4]);
            (made, next)
        };
        let used = thread::spawn(use_it).join().unwrap();
        thread::spawn(move || drop(used)).join().unwrap();
        Ok(())
    });
}

#[test]
fn threads_share_pending_work_and_write_to_their_own_clones() {
    each_device(|stream| {
        let shared = stream.array(&vec![1; 50_000])? + 1;
        let start = Barrier::new(8);
        let work = |id: i32| -> offload_array::Result<()> {
            let own = if id % 2 == 0 { stream.clone() } else { stream.device().new_stream()? };
            let mut mine = shared.to_stream(&own)?;
            start.wait();
            for round in 1..=30 {
                mine.slice_add_assign(s![..25_000], id);
                own.flush()?;
                assert_eq!((mine.get([24_999])?, mine.get([25_000])?), (2 + round * id, 2));
            }
            own.sync()
        };
        thread::scope(|scope| {
            for id in 0..8 {
                scope.spawn(move || work(id).unwrap());
            }
        });
        assert_bits(&shared, &vec![2; 50_000]);
        Ok(())
    });
}

#[test]
fn rayon_workers_may_call_the_library() {
    each_device(|stream| {
        let work = |k: i32| (stream.array(&vec![k; MIB])? + 1).sum().item();
        let sums = (0..24).into_par_iter().map(work).collect::<Result<Vec<_>, _>>()?;
        assert_eq!(sums, (1..=24).map(|k| k << 20).collect::<Vec<_>>());
        Ok(())
    });
}
