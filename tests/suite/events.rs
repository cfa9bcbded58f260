//! One stream waiting for another's event, and the time between two.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use offload_array::Error;
use offload_array::prelude::*;

use crate::support::{cpu_alone, each_device, foreign_stream};

/// Queues enough work that it outlasts the next few calls.
fn keep_busy(x: &mut OffloadArray<f32>) -> offload_array::Result<()> {
    (0..20).try_for_each(|_| {
        *x = x.sin();
        x.eval()
    })
}

#[test]
fn work_after_a_wait_ends_after_the_event() {
    each_device(|stream| {
        let (other, mut x) = (stream.device().new_stream()?, stream.ones::<f32>(1 << 21)?);
        for _ in 0..3 {
            keep_busy(&mut x)?;
            let event = stream.record()?;
            other.wait_for(&event)?;
            other.sync()?;
            assert!(event.is_done()?);
        }
        Ok(())
    });
}

#[test]
fn a_stream_waits_for_an_event_and_the_host_does_not() {
    cpu_alone(|stream| {
        let ((open, gate), log) = (mpsc::channel::<()>(), Arc::new(Mutex::new(Vec::new())));
        let (gate, first_log, second_log) = (Mutex::new(gate), log.clone(), log.clone());
        let source = Source::new()
            .rust("first", move |_| {
                gate.lock().unwrap().recv().ok();
                first_log.lock().unwrap().push("first");
                Ok(())
            })
            .rust("second", move |_| {
                second_log.lock().unwrap().push("second");
                Ok(())
            });
        let (library, other) = (stream.device().compile(&source)?, stream.device().new_stream()?);
        // SAFETY: the kernels are safe Rust.
        unsafe {
            stream.invoke(&library.kernel("first")?, Launch::global([1]), ())?;
            other.wait_for(&stream.record()?)?;
            other.invoke(&library.kernel("second")?, Launch::global([1]), ())?;
        }
        let end = other.record()?;
        std::thread::sleep(Duration::from_millis(30));
        assert!(!end.is_done()?);
        drop(open);
        end.wait()?;
        assert_eq!(*log.lock().unwrap(), ["first", "second"]);
        Ok(())
    });
}

#[test]
fn times_between_events_add_up_and_fit_the_hosts_clock() {
    each_device(|stream| {
        let mut x = stream.ones::<f32>(1 << 21)?;
        let (clock, start) = (Instant::now(), stream.record()?);
        start.wait()?;
        std::thread::sleep(Duration::from_millis(20));
        let middle = stream.record()?;
        keep_busy(&mut x)?;
        let end = stream.record()?;
        let (whole, pause, work) =
            (end.duration_since(&start)?, middle.duration_since(&start)?, end.duration_since(&middle)?);
        assert!(pause >= Duration::from_millis(19) && work > Duration::ZERO, "{pause:?}, then {work:?}");
        assert!(whole <= clock.elapsed().mul_f64(1.05), "{whole:?}");
        assert!(whole.abs_diff(pause + work) < Duration::from_millis(1), "{whole:?} is not {pause:?} + {work:?}");
        assert_eq!(start.duration_since(&end)?, Duration::ZERO);
        Ok(())
    });
}

#[test]
fn an_event_of_another_device_is_refused() {
    each_device(|stream| {
        let Some(foreign) = foreign_stream(stream)? else { return Ok(()) };
        let event = foreign.record()?;
        assert!(matches!(stream.wait_for(&event), Err(Error::DeviceMismatch { .. })));
        assert!(matches!(stream.record()?.duration_since(&event), Err(Error::DeviceMismatch { .. })));
        Ok(())
    });
}
