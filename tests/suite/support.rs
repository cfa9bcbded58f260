//! Runs a test on each device, and observes its costs and panics.
//! Invariant: while a test that reads a device's counters or limits its memory runs, no other test uses any device.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::{Once, PoisonError, RwLock};

use offload_array::prelude::*;
use offload_array::{DType, Element};

pub use crate::refusals::{assert_mentions, assert_refused};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const MIB: usize = 1 << 20;

static TURN: RwLock<()> = RwLock::new(());

pub fn device_names() -> Vec<String> {
    let names = std::env::var("OFFLOAD_TEST_DEVICES").unwrap_or_else(|_| "cpu".into());
    names.split(',').map(|name| name.trim().to_owned()).collect()
}

/// Leaves the device idle and unlimited for the next test, even after a panic.
struct Visit(Stream);

impl Drop for Visit {
    fn drop(&mut self) {
        let _ = self.0.sync();
        self.0.device().set_memory_limit(None);
    }
}

fn visit(names: &[String], test: &dyn Fn(&Stream) -> Outcome) {
    for name in names {
        let stream = Device::open(name).and_then(|device| device.new_stream());
        let visit = Visit(stream.unwrap_or_else(|error| panic!("OFFLOAD_TEST_DEVICES: {error}")));
        println!("on {}", visit.0.device());
        test(&visit.0).unwrap_or_else(|error| panic!("on {name}: {error}"));
    }
}

/// Runs `test` on a new stream of each device, beside other tests.
pub fn each_device(test: impl Fn(&Stream) -> Outcome) {
    let _shared = TURN.read().unwrap_or_else(PoisonError::into_inner);
    visit(&device_names(), &test);
}

/// Whether the device lacks a type. Only `f64` and `Complex64` may be missing.
pub fn lacks<T: Element>(stream: &Stream) -> bool {
    let is_missing = !stream.device().supports(T::DTYPE);
    assert!(!is_missing || [DType::F64, DType::Complex64].contains(&T::DTYPE));
    is_missing
}

/// The same test, for the devices that have `f64`.
pub fn in_f64(test: impl Fn(&Stream) -> Outcome) -> impl Fn(&Stream) -> Outcome {
    move |stream| if lacks::<f64>(stream) { Ok(()) } else { test(stream) }
}

/// Whether the device takes subnormal numbers for zero, in its arithmetic or in its functions. Only OpenCL allows that.
pub fn flushes_subnormals(stream: &Stream) -> Outcome<bool> {
    Ok(stream.device().backend() == Backend::OpenCl && (stream.array(&[-130.0_f32])?.exp2() * 0.5).item()? == 0.0)
}

/// Whether small kernels share launches.
pub fn merges() -> bool {
    std::env::var("OFFLOAD_MERGE").ok().is_none_or(|value| value != "0")
}

/// Whether the device has atomics of 64 bits.
pub fn has_wide_atomics(stream: &Stream) -> bool {
    let info = stream.device().info();
    info.backend != Backend::OpenCl || info.extensions.iter().any(|name| name == "cl_khr_int64_base_atomics")
}

/// Like [`each_device`], for the devices that compile kernels' texts.
pub fn each_compiler(test: impl Fn(&Stream) -> Outcome) {
    each_device(|stream| if stream.device().backend() == Backend::Cpu { Ok(()) } else { test(stream) });
}

/// Like [`each_device`], for the devices of one back end.
pub fn each_of(backend: Backend, test: impl Fn(&Stream) -> Outcome) {
    each_device(|stream| if stream.device().backend() == backend { test(stream) } else { Ok(()) });
}

/// Like [`each_device`], for a test that reads counters or sets a memory limit.
pub fn each_device_alone(test: impl Fn(&Stream) -> Outcome) {
    let _alone = TURN.write().unwrap_or_else(PoisonError::into_inner);
    visit(&device_names(), &test);
}

/// For a test that holds up or fails a kernel written in Rust, which only the CPU device runs.
pub fn cpu_alone(test: impl Fn(&Stream) -> Outcome) {
    let _alone = TURN.write().unwrap_or_else(PoisonError::into_inner);
    visit(&["cpu".into()], &test);
}

/// How many cases to try on the CPU device, on a GPU, and on an OpenCL driver for the CPU, which compiles slowest.
pub fn cases(stream: &Stream, [on_cpu, on_gpu, elsewhere]: [u64; 3]) -> u64 {
    let device = stream.device();
    let usual = if device.backend() == Backend::Cpu {
        on_cpu
    } else if device.is_gpu() {
        on_gpu
    } else {
        elsewhere
    };
    std::env::var("OFFLOAD_TEST_CASES").map_or(usual, |count| count.parse().unwrap())
}

/// A stream on another device than that of `stream`, if the tests may use one.
pub fn foreign_stream(stream: &Stream) -> Outcome<Option<Stream>> {
    for name in device_names().iter().map(String::as_str).chain(["cpu"]) {
        let device = Device::open(name)?;
        if device != stream.device() {
            return Ok(Some(device.new_stream()?));
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub launches: usize,
    pub kernels: usize,
    pub compiles: usize,
    pub bytes_up: usize,
    pub bytes_down: usize,
    /// The most memory in use, beyond what was in use at the start.
    pub extra_bytes: usize,
}

/// What `work` costs, up to the end of a `sync`. Arrays that it drops before then may never be computed.
pub fn cost_of(stream: &Stream, mut work: impl FnMut() -> Outcome) -> Outcome<Cost> {
    let device = stream.device();
    stream.sync()?;
    device.reset_peak_bytes();
    let before = device.stats();
    work()?;
    stream.sync()?;
    let after = device.stats();
    Ok(Cost {
        launches: (after.launches - before.launches) as usize,
        kernels: (after.kernels - before.kernels) as usize,
        compiles: (after.compiles - before.compiles) as usize,
        bytes_up: (after.bytes_up - before.bytes_up) as usize,
        bytes_down: (after.bytes_down - before.bytes_down) as usize,
        extra_bytes: (after.peak_bytes - before.bytes_in_use) as usize,
    })
}

pub fn bytes_in_use(stream: &Stream) -> Outcome<usize> {
    stream.sync()?;
    Ok(stream.device().stats().bytes_in_use as usize)
}

/// Lets the device hold `bytes` more than it does now.
pub fn allow_bytes(stream: &Stream, bytes: usize) -> Outcome {
    stream.device().set_memory_limit(Some((bytes_in_use(stream)? + bytes) as u64));
    Ok(())
}

thread_local! {
    static EXPECTING_PANIC: Cell<bool> = const { Cell::new(false) };
    static PANIC_PLACE: RefCell<(String, u32)> = const { RefCell::new((String::new(), 0)) };
}

/// Checks that `action` panics, that the panic points at the line of this call, and that it mentions the facts.
#[track_caller]
pub fn assert_panics<R>(action: impl FnOnce() -> R, facts: &[&str]) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if EXPECTING_PANIC.get() => PANIC_PLACE.set((place.file().into(), place.line())),
            _ => report(info),
        }));
    });
    EXPECTING_PANIC.set(true);
    let payload = panic::catch_unwind(AssertUnwindSafe(action)).err();
    EXPECTING_PANIC.set(false);
    let message = payload.expect("no panic").downcast::<String>().expect("a panic without a formatted message");
    let caller = Location::caller();
    assert_eq!(PANIC_PLACE.take(), (caller.file().into(), caller.line()), "the place of `{message}`");
    assert_mentions(&message, facts);
}
