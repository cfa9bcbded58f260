//! Times what surrounds a kernel: the host's work for a launch, copies from pinned memory, and overlap between streams.
//! Prints `name value unit` lines. An argument chooses the groups whose names contain it.
//!
//! `[OFFLOAD_DEVICE=NAME] [SHRINK=K] cargo bench --bench overhead -- [--verbose] [NAME...]`

mod common;

use std::process::ExitCode;

use offload_array::prelude::*;

use common::{Outcome, Settings, Timing, time_steps};

/// The length of the `f32` arrays that are copied: 512 MiB.
const LEN: usize = 1 << 27;

type Group = fn(&str, &Settings) -> Outcome;

const GROUPS: &[(&str, Group)] = &[
    // The CPU device has no driver, and runs so small a kernel inline: this is the library's own work.
    ("small_op_cpu", |name, settings| small_op(name, settings, &Device::cpu())),
    ("small_op_device", |name, settings| small_op(name, settings, &settings.device)),
    ("pinned", pinned),
    ("overlap", overlap),
];

fn print_time(settings: &Settings, name: &str, timing: &Timing) {
    println!("{name} {:.2} µs", timing.microseconds);
    settings.print_counters(name, timing);
}

fn small_op(name: &str, settings: &Settings, device: &Device) -> Outcome {
    let stream = device.new_stream()?;
    let (mut a, b) = (stream.array(&[0.0_f32; 16])?, stream.array(&[1.0_f32; 16])?);
    let timing = time_steps(&stream, 20_000, || {
        a += &b;
        Ok(())
    })?;
    print_time(settings, name, &timing);
    Ok(())
}

fn pinned(name: &str, settings: &Settings) -> Outcome {
    let stream = settings.device.new_stream()?;
    let mut host = settings.device.pinned::<f32>(LEN / settings.shrink)?;
    host.fill(1.0);
    let array = stream.array(&host)?;
    let up = time_steps(&stream, 2, || stream.array(&host).map(drop))?;
    let down = time_steps(&stream, 2, || array.copy_to(&mut host))?;
    for (direction, timing) in [("upload", up), ("download", down)] {
        println!("{name}_{direction} {:.1} GB/s", size_of_val(&*host) as f64 / timing.microseconds / 1e3);
    }
    Ok(())
}

/// Times kernels on one stream, an upload on another, and both. Perfect overlap takes as long as the slower alone.
fn overlap(name: &str, settings: &Settings) -> Outcome {
    let (computing, copying) = (settings.device.new_stream()?, settings.device.new_stream()?);
    let mut host = settings.device.pinned::<f32>(LEN / settings.shrink)?;
    host.fill(1.0);
    let mut a = computing.array(&host)?;
    let mut compute = |kernels: usize| {
        (0..kernels).try_for_each(|_| {
            a = a.sin().cos().sin().cos();
            computing.flush()
        })
    };
    let copy = || {
        let _array = copying.array(&host)?;
        copying.sync()
    };

    let copy_alone = time_steps(&copying, 1, copy)?;
    // Overlap shows best where both sides take equally long.
    let kernel = time_steps(&computing, 1, || compute(1))?;
    let kernels = (copy_alone.microseconds / kernel.microseconds).round().max(1.0) as usize;
    let kernels_alone = time_steps(&computing, 1, || compute(kernels))?;
    let together = time_steps(&computing, 1, || compute(kernels).and_then(|()| copy()))?;
    for (part, timing) in [("copy_alone", copy_alone), ("kernels_alone", kernels_alone), ("together", together)] {
        print_time(settings, &format!("{name}_{part}"), &timing);
    }
    Ok(())
}

fn main() -> ExitCode {
    common::run(|settings| {
        settings.for_each_chosen(GROUPS, |name, wanted| name.contains(wanted), |name, group| group(name, settings))
    })
}
