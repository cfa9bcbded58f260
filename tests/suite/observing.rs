//! Seeing what happens: a device's facts, `tracing`, `OFFLOAD_DEBUG` and `OFFLOAD_TRACE`.

use std::sync::{Arc, Mutex};

use offload_array::DType;
use offload_array::prelude::*;
use serde_json::Value;
use tracing::{Event, Metadata, Subscriber, field, span};

use crate::invoke::kernel;
use crate::process::{Scratch, is_child, isolated, rerun};
use crate::support::{Outcome, assert_mentions, device_names, each_device};

#[test]
fn a_device_describes_itself() {
    each_device(|stream| {
        let (device, info) = (stream.device(), stream.device().info());
        assert_eq!(
            (&*info.name, info.backend, info.has_f64),
            (device.name(), device.backend(), device.supports(DType::F64))
        );
        assert!(info.memory_bytes >= 1 << 26 && info.compute_units > 0);
        assert!(!info.version.is_empty() && !info.driver_version.is_empty());
        assert_eq!(
            info.max_local_bytes >= Some(16 << 10) && info.max_group_size >= Some(64),
            info.backend != Backend::Cpu
        );
        assert_eq!(
            info.extensions.iter().any(|name| name == "cl_khr_fp64"),
            info.backend == Backend::OpenCl && info.has_f64
        );
        Ok(())
    });
}

/// Allocates, uploads, compiles, launches twice and downloads.
fn do_everything(stream: &Stream) -> Outcome {
    let (add, mut x) = (kernel(stream, "add_reversed")?, stream.array(&[1; 1000])? * -77);
    // SAFETY: the kernel touches 1000 elements.
    unsafe { stream.invoke(&add, Launch::global([1000]), (&mut x, Null, 1000))? };
    assert_eq!(x.to_vec()?, [-78; 1000]);
    Ok(())
}

/// Keeps each event's fields as text.
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("offload_array")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &field::Field, value: &dyn std::fmt::Debug| line += &format!("{field}={value:?} "));
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[cfg(feature = "linalg")]
#[test]
fn work_that_goes_through_the_host_says_so() {
    isolated("observing::work_that_goes_through_the_host_says_so", || {
        each_device(|stream| {
            let (lines, a) = (Arc::default(), stream.array(&[2.0_f32])?.reshape([1, 1])?);
            tracing::subscriber::with_default(Recorder(Arc::clone(&lines)), || a.eigvals())?.eval()?;
            let says_so = lines.lock().unwrap().iter().any(|line| line.contains("through the host for eig"));
            assert_eq!(says_so, stream.device().backend() != Backend::Cpu);
            Ok(())
        });
    });
}

#[test]
fn tracing_gets_an_event_for_each_allocation_copy_compile_and_launch() {
    isolated("observing::tracing_gets_an_event_for_each_allocation_copy_compile_and_launch", || {
        each_device(|stream| {
            let lines = Arc::default();
            tracing::subscriber::with_default(Recorder(Arc::clone(&lines)), || do_everything(stream))?;
            let lines = lines.lock().unwrap();
            let count = |kind: &str| lines.iter().filter(|line| line.contains(&format!("kind={kind:?}"))).count();
            assert_eq!(
                ["allocate", "upload", "compile", "launch", "download"].map(count),
                [1, 1, 2, 2, 1],
                "{lines:#?}"
            );
            assert_mentions(&lines.concat(), &["bytes=4000", "kernel=\"add_reversed\"", &stream.device().to_string()]);
            Ok(())
        });
    });
}

#[test]
fn a_program_does_everything() {
    if is_child() {
        each_device(do_everything);
    } else {
        assert!(!stderr_with(&device_names()[0], "OFFLOAD_DEBUG", "").unwrap().contains("offload:"));
    }
}

/// Runs the test above in a process of its own, with one variable set.
fn stderr_with(device: &str, variable: &str, value: impl AsRef<std::ffi::OsStr>) -> Outcome<String> {
    let mut child = rerun("observing::a_program_does_everything")?;
    let output = child.env("OFFLOAD_TEST_DEVICES", device).env(variable, value).output()?;
    assert!(output.status.success() && String::from_utf8(output.stdout)?.contains(" 1 passed"));
    Ok(String::from_utf8(output.stderr)?)
}

#[test]
fn each_debug_level_prints_more() -> Outcome {
    for device in device_names() {
        let levels = [
            &["compile mul_i32_contiguous", "allocate 4000 bytes from the driver"][..],
            &["upload 4000 bytes", "launch mul_i32_contiguous", "launch add_reversed", "download 4000 bytes"],
            &["-77_i32", "(&mut i32[1000], Null, 1000_i32)", if device == "cpu" { "&mut" } else { "KERNEL(" }],
        ];
        for level in 1..=3 {
            let printed = stderr_with(&device, "OFFLOAD_DEBUG", level.to_string())?;
            assert_mentions(&printed, &levels[..level].concat());
            assert!(levels[level..].concat().iter().all(|fact| !printed.contains(fact)), "{printed}");
        }
    }
    Ok(())
}

#[test]
fn a_trace_shows_a_streams_work_in_order() -> Outcome {
    let scratch = Scratch::new()?;
    let path = scratch.0.join("trace.json");
    for device in device_names() {
        let clock = std::time::Instant::now();
        stderr_with(&device, "OFFLOAD_TRACE", &path)?;
        let (events, lifetime): (Vec<Value>, _) = (serde_json::from_slice(&std::fs::read(&path)?)?, clock.elapsed());
        let (host, stream): (Vec<_>, Vec<_>) =
            events.iter().filter(|event| event["ph"] == "X").partition(|event| event["pid"] == 0);
        let names: Vec<_> = stream.iter().map(|event| event["name"].as_str().unwrap()).collect();
        assert_eq!(names, ["upload", "mul_i32_contiguous", "add_reversed", "download"]);
        assert_eq!(host.iter().filter(|event| event["name"] == "compile").count(), 2);
        let times = stream.iter().map(|event| [&event["ts"], &event["dur"]].map(|time| time.as_f64().unwrap()));
        let times: Vec<f64> = times.flat_map(|[start, length]| [start, start + length - 1e-6]).collect();
        assert!(times.is_sorted_by(|a, b| *a <= b + 1e-3) && times[7] > times[0], "{times:?}");
        assert!(times[7] < lifetime.as_secs_f64() * 1e6, "{times:?}");
        let label = events.iter().find(|event| event["name"] == "process_name" && event["pid"] == stream[0]["pid"]);
        assert!(label.unwrap()["args"]["name"].as_str().unwrap().starts_with(&device));
    }
    let complaint = stderr_with("cpu", "OFFLOAD_TRACE", scratch.0.join("absent/trace.json"))?;
    assert_mentions(&complaint, &["cannot write the trace", "absent"]);
    Ok(())
}

#[test]
fn a_variable_may_have_any_case_and_outer_spaces_and_a_meaningless_one_is_reported() -> Outcome {
    for (value, is_on) in [("true", true), (" On\t", true), ("1 ", true), ("FALSE", false), ("  ", false)] {
        let printed = stderr_with("cpu", "OFFLOAD_DEBUG", value)?;
        assert_eq!((printed.contains("compile"), printed.contains("ignored")), (is_on, false), "{value:?}: {printed}");
    }
    for (variable, value) in [("OFFLOAD_DEBUG", "loud"), ("OFFLOAD_THREADS", "0"), ("OFFLOAD_THREADS", "two")] {
        let printed = stderr_with("cpu", variable, value)?;
        assert_eq!(printed.matches(&format!("{variable}={value:?} is ignored; it takes")).count(), 1, "{printed}");
    }
    Ok(())
}
