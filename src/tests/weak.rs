//! The devices in `OFFLOAD_TEST_DEVICES`, posing as weaker ones. A launch beyond a limit fails the test.

use ndarray::{Array1, Array2};

use super::faulty::Bench;
use crate::portable::{BufMut, Portable};
use crate::prelude::*;
use crate::{Error, Result};

fn numbers(rows: usize, columns: usize) -> Array2<i64> {
    Array2::from_shape_fn([rows, columns], |(i, j)| ((i * columns + j) * 7919 % 101) as i64 - 50)
}

/// One kernel of each loop shape and of each routine, against ndarray or a plain loop.
fn check_everything(stream: &Stream) -> Result<()> {
    let host = numbers(70, 300);
    let a = stream.array(&host)?;
    assert_eq!(
        (a.t().to_owned() + &a.reshape([300, 70])?).to_vec()?,
        Vec::from_iter(host.t().iter().zip(&host).map(|(a, b)| a + b))
    );
    assert_eq!(a.sum_axis(Axis(0)).to_vec()?, host.sum_axis(Axis(0)).to_vec());
    let centred = &host - &host.sum_axis(Axis(1)).insert_axis(Axis(1));
    assert_eq!((&a - a.sum_axis(Axis(1)).insert_axis(Axis(1))).to_ndarray()?, centred.into_dyn());
    assert_eq!(a.argmax().item()? as usize, host.iter().position(|&value| value == 50).unwrap());

    let (flat, mut expected) = (a.flatten(), Array1::from_iter(host.iter().copied()));
    let mut sorted = expected.to_vec();
    sorted.sort();
    assert_eq!(flat.sort(Axis(0)).to_vec()?, sorted);
    assert_eq!(flat.slice(s![..505]).sort(Axis(0)).to_vec()?, Vec::from_iter((0..505).map(|k| k / 5 - 50)));
    let counts = (-50..=50).map(|bin| sorted.iter().filter(|&&value| value == bin).count() as i64);
    assert_eq!((&flat + 50).bincount(101).to_vec()?, Vec::from_iter(counts));
    expected.accumulate_axis_inplace(Axis(0), |before, own| *own += before);
    assert_eq!(flat.cumsum(Axis(0)).to_vec()?, expected.to_vec());

    let floats = a.cast::<f32>();
    assert_eq!(floats.dot(floats.t()).cast::<i64>().to_ndarray()?, host.dot(&host.t()).into_dyn());
    let sparse = crate::sparse::Csr::from_dense(&floats)?;
    assert_eq!(sparse.dot(floats.t()).cast::<i64>().to_ndarray()?, host.dot(&host.t()).into_dyn());
    assert_eq!(sparse.dot(floats.row(0)).cast::<i64>().to_vec()?, host.dot(&host.row(0)).to_vec());
    let signal = floats.flatten().slice(s![..8192]).to_complex(0.0);
    assert_eq!(signal.fft(Axis(0)).get([0])?.re, expected[8191] as f32);
    assert!(signal.fft(Axis(0)).ifft(Axis(0)).all_close(&signal, 0.0, 1e-3)?);
    let matrix = floats.slice(s![.., ..70]) + stream.eye::<f32>(70)? * 4000.0;
    assert!(matrix.solve(matrix.sum_axis(Axis(1)))?.all_close(1.0, 0.0, 1e-4)?);
    let (q, r) = matrix.qr()?;
    let root = matrix.t().dot(&matrix).cholesky()?;
    assert!(q.dot(&r).all_close(&matrix, 0.0, 0.02)? && root.t().abs().all_close(r.abs(), 0.0, 0.02)?);
    let x = floats.solve_tridiagonal(Axis(1), 1.0, 4.0, 0.0)?;
    assert!((x.slice(s![.., ..-1]) + x.slice(s![.., 1..]) * 4.0).all_close(floats.slice(s![.., 1..]), 0.0, 1e-4)?);
    Ok(())
}

#[test]
fn groups_shrink_to_what_each_kernel_allows() {
    Bench::each(
        |bench| bench.kernel_items = 48,
        |bench| {
            let stream = bench.device().new_stream()?;
            check_everything(&stream)?;
            let reverse = Portable::new("reverse", |k, (a,): (BufMut<i32>,)| {
                let mine = a.get(k.global_id(0));
                k.global_barrier();
                a.set(a.len() - 1 - k.global_id(0), mine);
            })?;
            let mut a = stream.arange(0, 1000, 1)?;
            stream.run(&reverse, Launch::global([1000]), (&mut a,))?;
            if bench.specs.backend != Backend::Cpu {
                let refusal = stream.run(&reverse, Launch::global([1000]).local([50]), (&mut a,)).unwrap_err();
                assert!(
                    matches!(refusal, Error::Launch { .. }) && refusal.to_string().contains("allows 48"),
                    "{refusal}"
                );
            }
            assert_eq!(a.to_vec()?, Vec::from_iter((0..1000).rev()));
            stream.sync()
        },
    );
}

#[test]
fn everything_works_in_little_local_memory_and_without_wide_atomics() {
    let weaken = |bench: &mut Bench| {
        if bench.specs.backend != Backend::Cpu {
            (bench.specs.local_bytes, bench.specs.has_wide_atomics) = (8 << 10, false);
        }
    };
    Bench::each(weaken, |bench| {
        let stream = bench.device().new_stream()?;
        check_everything(&stream)?;
        let mut totals = stream.zeros::<u64>(300)?;
        totals.scatter_add(Axis(0), &[7, 299, 7], 1 << 40);
        assert_eq!([totals.get([7])?, totals.sum().item()?], [2 << 40, 3 << 40]);
        let add = Portable::new("add", |_, (a,): (BufMut<u64>,)| _ = a.atomic_add(0, 1))?;
        match stream.run(&add, Launch::global([9]), (&mut totals,)) {
            Ok(()) => assert!(bench.specs.has_wide_atomics),
            Err(refusal) => assert!(refusal.to_string().contains("only 32-bit atomics"), "{refusal}"),
        }
        Ok(())
    });
}

#[test]
fn the_widest_product_is_tiled_in_32_kib_of_local_memory() {
    Bench::each(
        |bench| (bench.specs.local_bytes, bench.specs.merges) = (32 << 10, false),
        |bench| {
            if bench.specs.has_f64 {
                let (stream, host) =
                    (bench.device().new_stream()?, numbers(70, 70).mapv(|k| Complex64::new(k as f64, 1.0)));
                let product = stream.array(&host)?.dot(&host);
                assert!(product.explain()?.to_string().contains("= product("), "it has become a fused sum");
                assert_eq!(product.to_ndarray()?, host.dot(&host).into_dyn());
            }
            Ok(())
        },
    );
}

#[test]
fn a_deferred_array_beyond_the_largest_buffer_is_read_in_parts() {
    Bench::each(
        |bench| bench.specs.buffer_bytes = 8 << 20,
        |bench| {
            let stream = bench.device().new_stream()?;
            let x = stream.array(&Array1::range(0.0_f32, 2000.0, 1.0))?;
            let table = x.outer(&x);
            for row in (1..20).map(|k| 100 * k) {
                assert_eq!(table.slice(s![row, ..]).to_vec()?, Vec::from_iter((0..2000).map(|k| (k * row) as f32)));
                assert_eq!(table.max().item()?, 1999.0 * 1999.0);
            }
            assert!(table.to_string().ends_with("3996001]]"));
            assert_eq!(table.slice(s![..16, ..]).dot(table.slice(s![.., ..16])).get([0, 1])?, 0.0);
            Ok(())
        },
    );
}

#[test]
fn whole_quotients_are_exact_where_division_is_not() {
    // Each quotient comes out up to 2 ulp too small.
    let rewrite = |source: &str| {
        let is_quotient = |line: &str| line.trim_start().starts_with("f32 v") && line.contains(" / v");
        let skew = |line: &str| if is_quotient(line) { line.replace(';', " * 0.9999999f;") } else { line.into() };
        source.lines().map(skew).collect::<Vec<_>>().join("\n")
    };
    Bench::each(
        |bench| bench.rewrite = rewrite,
        |bench| {
            let stream = bench.device().new_stream()?;
            let divisors = [3.0_f32, -7.0, 0.1, 5.0 * 0.5_f32.powi(120)];
            let pairs =
                divisors.into_iter().flat_map(|b| (-999..999).chain([3_000_001]).map(move |k| (k as f32 * b, b)));
            let (a, b): (Vec<f32>, Vec<f32>) = pairs.clone().unzip();
            let (x, y) = (stream.array(&a)?, stream.array(&b)?);
            let is_skewed = (&x / &y + 0.0).to_vec()? != Vec::from_iter(pairs.clone().map(|(a, b)| a / b));
            assert_eq!(is_skewed, bench.specs.backend != Backend::Cpu);
            assert_eq!(x.div_euclid(&y).to_vec()?, Vec::from_iter(pairs.clone().map(|(a, b)| a.div_euclid(b))));
            let floors = pairs.map(|(a, b)| (f64::from(a) / f64::from(b)).floor() as f32);
            assert_eq!(x.div_floor(&y).to_vec()?, Vec::from_iter(floors));
            Ok(())
        },
    );
}
