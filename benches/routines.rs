//! Times the routines beyond those of the workloads. Prints `name microseconds` lines.
//! With `OFFLOAD_VENDOR_LIBRARIES=0`, CUDA takes our own product and FFT in place of NVIDIA's.
//!
//! `[OFFLOAD_DEVICE=NAME] [SHRINK=K] cargo bench --bench routines -- [--verbose] [PART OF A NAME...]`

mod common;

use std::process::ExitCode;

use offload_array::prelude::*;
use offload_array::{Element, Float, Number, Random, Result, Side};

use common::{Settings, run, time_steps};

type Step = Box<dyn FnMut() -> Result<()>>;

struct Inputs {
    random: Random,
    /// The length of a vector, and the side of a matrix.
    n: usize,
    side: usize,
}

fn stored<T: Element>(array: OffloadArray<T>) -> Result<OffloadArray<T>> {
    array.eval().map(|()| array)
}

fn step<T: Element>(mut work: impl FnMut() -> Result<OffloadArray<T>> + 'static) -> Result<Step> {
    Ok(Box::new(move || work()?.eval()))
}

impl Inputs {
    fn floats<T: Float>(&mut self, shape: &[usize]) -> Result<OffloadArray<T>> {
        stored(self.random.normal(shape, T::zero(), T::one())?)
    }

    fn indices(&mut self, bound: usize) -> Result<OffloadArray<i64>> {
        stored(self.random.integers(self.n, 0..bound as i64)?)
    }

    fn product<T: Number>(&mut self) -> Result<Step> {
        let mut matrix = || stored((self.floats::<f32>(&[self.side; 2])? * 9.0).cast::<T>());
        let (a, b) = (matrix()?, matrix()?);
        step(move || Ok(a.dot(&b)))
    }

    fn fft<T: Float>(&mut self, len: usize) -> Result<Step> {
        let shape = [(self.n / len).max(1), len.min(self.n)];
        let z = stored(self.floats::<T>(&shape)?.to_complex(self.floats::<T>(&shape)?))?;
        step(move || Ok(z.fft(Axis(1))))
    }

    /// Any step on one array of `f32`.
    fn on<T: Element>(
        &mut self,
        shape: &[usize],
        work: fn(&OffloadArray<f32>) -> Result<OffloadArray<T>>,
    ) -> Result<Step> {
        let a = self.floats(shape)?;
        step(move || work(&a))
    }

    fn scatter(
        &mut self,
        bins: usize,
        write: fn(&mut OffloadArray<f32>, &OffloadArray<i64>, &OffloadArray<f32>),
    ) -> Result<Step> {
        let (mut target, indices, values) = (self.floats(&[bins])?, self.indices(bins)?, self.floats(&[self.n])?);
        Ok(Box::new(move || {
            write(&mut target, &indices, &values);
            target.eval()
        }))
    }
}

type Case = fn(&mut Inputs) -> Result<Step>;

const CASES: &[(&str, Case)] = &[
    ("product_f32", Inputs::product::<f32>),
    ("product_f64", Inputs::product::<f64>),
    ("product_i32", Inputs::product::<i32>),
    ("fft_f32_2^6", |inputs| inputs.fft::<f32>(1 << 6)),
    ("fft_f32_2^10", |inputs| inputs.fft::<f32>(1 << 10)),
    ("fft_f32_2^12", |inputs| inputs.fft::<f32>(1 << 12)),
    ("fft_f32_2^13", |inputs| inputs.fft::<f32>(1 << 13)),
    ("fft_f32_2^18", |inputs| inputs.fft::<f32>(1 << 18)),
    ("fft_f32_2^24", |inputs| inputs.fft::<f32>(1 << 24)),
    ("fft_f32_1000", |inputs| inputs.fft::<f32>(1000)),
    ("fft_f32_1009", |inputs| inputs.fft::<f32>(1009)),
    ("fft_f64_2^6", |inputs| inputs.fft::<f64>(1 << 6)),
    ("fft_f64_2^11", |inputs| inputs.fft::<f64>(1 << 11)),
    ("fft_f64_2^12", |inputs| inputs.fft::<f64>(1 << 12)),
    ("fft_f64_2^18", |inputs| inputs.fft::<f64>(1 << 18)),
    ("fft_f64_2^24", |inputs| inputs.fft::<f64>(1 << 24)),
    ("cumsum_f32", |inputs| inputs.on(&[inputs.n], |a| Ok(a.cumsum(Axis(0))))),
    ("cumsum_columns", |inputs| inputs.on(&[inputs.side; 2], |a| Ok(a.cumsum(Axis(0))))),
    ("argsort", |inputs| inputs.on(&[inputs.n], |a| Ok(a.argsort(Axis(0))))),
    ("sort_rows", |inputs| inputs.on(&[inputs.n / 256, 256], |a| Ok(a.sort(Axis(1))))),
    ("searchsorted", |inputs| {
        let (sorted, values) = (inputs.floats::<f32>(&[inputs.side])?.sort(Axis(0)), inputs.floats(&[inputs.n])?);
        step(move || Ok(sorted.searchsorted(&values, Side::Left)))
    }),
    ("filter", |inputs| inputs.on(&[inputs.n], |a| a.filter(a.greater(0.0)))),
    ("put", |inputs| inputs.scatter(inputs.n, |target, indices, values| target.put(Axis(0), indices, values))),
    ("scatter_add", |inputs| {
        inputs.scatter(inputs.side, |target, indices, values| target.scatter_add(Axis(0), indices, values))
    }),
    ("bincount", |inputs| inputs.indices(256).and_then(|indices| step(move || Ok(indices.bincount(256))))),
    ("roll_stencil", |inputs| {
        inputs.on(&[inputs.side; 2], |u| {
            Ok(u.roll(Axis(0), 1) + u.roll(Axis(0), -1) + u.roll(Axis(1), 1) + u.roll(Axis(1), -1))
        })
    }),
    ("copy", |inputs| inputs.on(&[inputs.n], |a| Ok(a.to_owned()))),
    ("normal", |inputs| {
        let (mut random, n) = (inputs.random.clone(), inputs.n);
        step(move || random.normal::<f32>(n, 0.0, 1.0))
    }),
];

fn main() -> ExitCode {
    run(|settings: &Settings| {
        settings.for_each_chosen(
            CASES,
            |name, wanted| name.contains(wanted),
            |name, case| {
                let (stream, n) = (settings.device.new_stream()?, (1 << 24) / settings.shrink);
                let timing =
                    time_steps(&stream, 3, case(&mut Inputs { random: stream.random(1), n, side: n.isqrt() })?)?;
                println!("{name} {:.1}", timing.microseconds);
                settings.print_counters(name, &timing);
                Ok(())
            },
        )
    })
}
