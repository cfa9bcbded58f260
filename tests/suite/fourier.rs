//! Fourier transforms against their definition.

use std::f64::consts::TAU;

use ndarray::{ArrayD, Zip};
use offload_array::Float;
use offload_array::prelude::*;

use crate::samples::{Sample, assert_bits, assert_near, fractions};
use crate::support::{
    Outcome, allow_bytes, assert_panics, assert_refused, cases, cost_of, cpu_alone, each_device, each_device_alone,
    in_f64, lacks,
};

fn signal(shape: &[usize]) -> ArrayD<Complex64> {
    let rounded = |seed| fractions(shape, seed).mapv(|value| f64::from(value as f32) - 1.0);
    Zip::from(&rounded(1)).and(&rounded(2)).map_collect(|&re, &im| Complex64::new(re, im))
}

fn frequency(samples: &[Complex64], k: usize) -> Complex64 {
    let n = samples.len();
    let terms = samples.iter().enumerate().map(|(j, z)| z * Complex64::cis(-TAU * (j * k % n) as f64 / n as f64));
    terms.collect::<Vec<_>>().chunks(512).map(|run| run.iter().sum::<Complex64>()).sum()
}

fn defined(host: &ArrayD<Complex64>, axis: usize) -> ArrayD<Complex64> {
    let mut result = host.clone();
    for mut lane in result.lanes_mut(Axis(axis)) {
        let samples = lane.to_vec();
        lane.iter_mut().enumerate().for_each(|(k, z)| *z = frequency(&samples, k));
    }
    result
}

/// The error, as a share of the whole, is a few rounding units.
#[track_caller]
fn assert_close<F: Float, T: Sample>(found: &OffloadArray<T>, expected: &ArrayD<Complex64>) {
    assert_eq!(found.shape(), expected.shape());
    let errors =
        found.to_vec().unwrap().into_iter().zip(expected).map(|(a, b)| (a.convert::<Complex64>() - b).norm_sqr());
    let error = (errors.sum::<f64>() / expected.iter().map(Complex64::norm_sqr).sum::<f64>()).sqrt();
    assert!(error < 12.0 * F::epsilon().to_f64().unwrap(), "{found:?} is off by {error:e}");
}

fn transforms<F: Float + Sample>(stream: &Stream, shape: &[usize], axis: usize) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let host = signal(shape);
    let spectrum = stream.array(&host.mapv(Sample::convert::<Complex<F>>))?.fft(Axis(axis));
    assert_close::<F, _>(&spectrum, &defined(&host, axis));
    assert_close::<F, _>(&spectrum.ifft(Axis(axis)), &host);
    Ok(())
}

#[test]
fn any_length_is_transformed() {
    each_device(|stream| {
        let special = [2, 60, 19, 1001, 1, 2048, 4096, 51, 1009, 2310, 2187, 512, 6006, 1000, 64];
        for len in special.into_iter().chain(3..130).take(cases(stream, [999, 24, 4]) as usize) {
            transforms::<f64>(stream, &[if len < 1100 { 3 } else { 1 }, len], 1)?;
        }
        transforms::<f32>(stream, &[2, 96, 37], 1)?;
        transforms::<f32>(stream, &[19, 300], 0)
    });
}

fn long<F: Float + Sample>(stream: &Stream, len: usize) -> Outcome {
    if lacks::<F>(stream) {
        return Ok(());
    }
    let host = signal(&[2, len]);
    let spectrum = stream.array(&host.mapv(Sample::convert::<Complex<F>>))?.fft(Axis(1));
    let some: Vec<usize> = (0..8).map(|k| (k * k * k * 104_729 + k) % len).collect();
    let expected =
        ArrayD::from_shape_fn(vec![2, 8], |at| frequency(&host.as_slice().unwrap()[at[0] * len..][..len], some[at[1]]));
    assert_close::<F, _>(&spectrum.select(Axis(1), &some), &expected);
    assert_close::<F, _>(&spectrum.ifft(Axis(1)), &host);
    Ok(())
}

#[test]
fn long_transforms_take_several_passes() {
    each_device(|stream| {
        long::<f32>(stream, 3 << 12)?;
        for len in [1 << 18, 100_000, 131_101].into_iter().take(cases(stream, [3, 3, 1]) as usize) {
            long::<f64>(stream, len)?;
        }
        Ok(())
    });
}

#[test]
fn real_transforms_keep_half_the_spectrum() {
    each_device(|stream| {
        for (len, axis) in [(60, 1), (19, 0), (2, 1), (1, 0)].into_iter().filter(|_| !lacks::<f64>(stream)) {
            let host = signal(&if axis == 1 { [3, len] } else { [len, 3] }).mapv(|z| Complex64::from(z.re));
            let (a, full) = (stream.array(&host.mapv(|z| z.re))?, defined(&host, axis));
            let spectrum = a.rfft(Axis(axis));
            let expected = full.slice_axis(Axis(axis), (..=len / 2).into()).to_owned();
            assert_close::<f64, _>(&spectrum, &expected);
            assert_eq!(spectrum.im().index_axis(Axis(axis), 0).to_vec()?, [0.0; 3]);
            assert_close::<f64, _>(&spectrum.irfft(Axis(axis), len), &host);
            assert_close::<f64, _>(&spectrum, &expected);
        }
        // NumPy's results.
        let spectrum = stream.array(&[(4.0, 9.0), (0.0, -2.0), (4.0, 7.0)].map(|(re, im)| Complex32::new(re, im)))?;
        assert!(spectrum.irfft(Axis(0), 4).all_close(&[2.0, 1.0, 2.0, -1.0], 0.0, 1e-6)?);
        assert!(spectrum.irfft(Axis(0), 2).all_close(&[2.0, 2.0], 0.0, 1e-6)?);
        assert!(spectrum.slice(s![..1]).irfft(Axis(0), 4).all_close(1.0, 0.0, 1e-6)?);
        Ok(())
    });
}

#[test]
fn all_axes_of_any_view_are_transformed() {
    each_device(in_f64(|stream| {
        for shape in [&[60, 4][..], &[2, 1, 60, 2], &[2, 2, 2, 2]] {
            let mut host = signal(shape);
            let spectrum = stream.array(&host)?.flip(Axis(0)).t().fftn();
            host.invert_axis(Axis(0));
            let host = host.reversed_axes();
            assert_close::<f64, _>(&spectrum, &(0..shape.len()).fold(host.clone(), |own, axis| defined(&own, axis)));
            assert_close::<f64, _>(&spectrum.ifftn(), &host);
        }
        Ok(())
    }));
}

#[test]
fn frequencies_and_shifts_are_numpys() {
    each_device(|stream| {
        assert_bits(&stream.fftfreq(4, 0.5_f32)?, &[0.0, 0.5, -1.0, -0.5]);
        assert_bits(&stream.fftfreq(5, 0.2_f32)?.fftshift(), &[-2.0, -1.0, 0.0, 1.0, 2.0]);
        assert_bits(&stream.rfftfreq(4, 0.5_f32)?, &[0.0, 0.5, 1.0]);
        let a = stream.arange(0, 6, 1)?.reshape([2, 3])?;
        assert_eq!((a.fftshift().to_vec()?, a.fftshift().ifftshift().to_vec()?), (vec![5, 3, 4, 2, 0, 1], a.to_vec()?));
        let empty = stream.zeros::<Complex32>([0, 4])?;
        assert_eq!((empty.fft(Axis(1)).shape(), empty.irfft(Axis(1), 9).shape()), (&[0, 4][..], &[0, 9][..]));
        assert_panics(|| empty.fft(Axis(0)), &["`fft`", "no elements"]);
        assert_panics(|| empty.irfft(Axis(1), 0), &["length is 0"]);
        Ok(())
    });
}

#[test]
fn a_repeated_transform_plans_nothing_anew() {
    each_device_alone(in_f64(|stream| {
        let a = stream.array(&signal(&[5, 60]))?;
        let transform = || Ok(a.fft(Axis(1)).eval()?);
        cost_of(stream, transform)?;
        let cost = cost_of(stream, transform)?;
        assert_eq!((cost.kernels, cost.compiles, cost.bytes_up), (1, 0, 0));
        Ok(())
    }));
}

#[test]
fn plans_and_scratch_memory_count_against_the_limit_and_give_way() {
    cpu_alone(|stream| {
        let (len, bytes) = (100_003, 100_003 * size_of::<Complex32>());
        let signal = stream.array(&vec![Complex32::ONE; len])?;
        allow_bytes(stream, 3 * bytes)?;
        assert_refused(signal.fft(Axis(0)).eval(), &["out of memory"]);
        assert_refused(stream.sync(), &["out of memory"]);

        allow_bytes(stream, 16 * bytes)?;
        for shorter in 0..20 {
            let spectrum = signal.slice(s![shorter..]).fft(Axis(0));
            assert_near(spectrum.get([0])?.re, (len - shorter) as f32, 1e-5);
        }
        assert!(cost_of(stream, || Ok(signal.fft(Axis(0)).eval()?))?.extra_bytes >= 3 * bytes);
        Ok(stream.empty::<u8>(15 * bytes).map(drop)?)
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_transform_that_the_system_has_no_memory_for_is_an_error() {
    crate::process::isolated("fourier::a_transform_that_the_system_has_no_memory_for_is_an_error", || {
        cpu_alone(|stream| {
            // The threads and their heaps take their address space first.
            stream.ones::<f32>([999, 1024])?.rfft(Axis(1)).to_vec()?;
            let pages: u64 = std::fs::read_to_string("/proc/self/statm")?.split(' ').next().unwrap().parse()?;
            // SAFETY: the first call only reads, and the second is given a live limit.
            unsafe {
                let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (700 << 20);
                assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }), 0);
            }
            assert_refused(stream.ones::<f32>(20_000_003)?.rfft(Axis(0)).get([0]), &["out of memory"]);
            // The plans of all these lengths would not fit together.
            for len in (0..24).map(|k| 1_000_003 + 2 * k) {
                assert_near(stream.ones::<f32>(len)?.rfft(Axis(0)).get([0])?.re, len as f32, 1e-4);
            }
            Ok(())
        });
    });
}
