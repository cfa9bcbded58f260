//! Products, on rows of every length beside the edges of tiles.

use offload_array::prelude::*;
use offload_array::sparse::Csr;

use super::entries::{Entries, Entry, down, each_type, up, whole};
use crate::samples::Random;
use crate::support::{Outcome, assert_panics, assert_refused, cases, cost_of, each_device, each_device_alone};

fn check_product<T: Entry>(stream: &Stream, host: &Entries, widths: &[usize], random: &mut Random) -> Outcome {
    let matrix = host.to_csr::<T>(stream)?;
    for &columns in widths {
        let dense = Vec::from_iter((0..host.shape[1] * columns).map(|_| whole::<T>(random)));
        let x = up::<T>(stream, dense.iter().copied())?;
        let product = if columns == 1 { matrix.dot(x) } else { matrix.dot(x.reshape([host.shape[1], columns])?) };
        assert_eq!(product.shape(), &[host.shape[0], columns][..columns.min(2)]);
        assert!(down(&product)? == host.dot(&dense, columns), "{matrix:?} times {columns} columns");
    }
    Ok(())
}

#[test]
fn rows_of_any_length_are_summed() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        for seed in 0..cases(stream, [24, 24, 4]) {
            let random = &mut Random(seed);
            let longest = [4500, 64, 900, 8, 66, 200][seed as usize % 6];
            let mut lengths = Vec::new();
            while lengths.len() + lengths.iter().sum::<usize>() < 7000 {
                match random.below(8) {
                    0 => lengths.extend(vec![random.below(3); random.below(1200)]),
                    1 | 2 => lengths.push(longest - random.below(3)),
                    _ => lengths.push(random.below(longest)),
                }
            }
            let widths = [1, [8, 3, 2, 70, 33, 64][(seed / 6 + seed) as usize % 6]];
            check_product::<T>(stream, &Entries::with_rows::<T>(&lengths, 4600, random), &widths, random)?;
        }
        Ok(())
    }
    each_device(|stream| each_type!(stream, check()));
}

#[test]
fn a_row_may_span_many_tiles() {
    each_device(|stream| {
        let random = &mut Random(1);
        let lengths = [0, 30_000, 5, 27_500, 1, 26_000, 120_000, 0];
        check_product::<f32>(stream, &Entries::with_rows::<f32>(&lengths, 300_000, random), &[1, 3], random)
    });
}

#[test]
fn a_row_may_end_anywhere_near_a_tiles_edge() {
    each_device(|stream| {
        let random = &mut Random(2);
        for edge in [832, 2048] {
            for len in (edge - 2..=edge + 1).chain(2 * edge - 2..=2 * edge + 1) {
                for lengths in [&[len][..], &[len - 65, 100, 0], &[0, 0, len, 0, 0, 70]] {
                    check_product::<f32>(stream, &Entries::with_rows::<f32>(lengths, 4100, random), &[1, 3], random)?;
                }
            }
        }
        Ok(())
    });
}

#[test]
fn an_infinity_reaches_only_the_rows_that_read_it() {
    each_device(|stream| {
        let triplets = (0..3000).map(|k| (k / 100, 1 + k % 100, 1.0.into())).chain([(7, 0, 1.0.into())]);
        let matrix = Entries::new([31, 101], triplets).to_csr::<f32>(stream)?;
        let mut x = stream.ones::<f32>([101, 3])?;
        x.row_mut(0).fill(f32::INFINITY);
        let expected =
            Vec::from_iter((0..31).map(|row| [[100.0, 0.0][row / 30], f32::INFINITY][usize::from(row == 7)]));
        assert_eq!(matrix.dot(x.column(1)).to_vec()?, expected);
        assert_eq!(matrix.dot(&x).column(2).to_vec()?, expected);
        Ok(())
    });
}

#[test]
fn a_product_is_accurate_and_repeats_its_bits() {
    each_device(|stream| {
        let (mut random, len) = (stream.random(3), 200_000);
        let (values, x) = (random.uniform(len, 0.0_f32..1.0)?, random.uniform(len, 0.0_f32..1.0)?);
        let matrix = Csr::from_parts([2, len], &[0, 50, len], stream.arange(0, len as i64, 1)?, &values)?;
        let exact: f64 = values.to_vec()?.iter().zip(x.to_vec()?).skip(50).map(|(a, b)| f64::from(a * b)).sum();
        let first = matrix.dot(&x).to_vec()?;
        assert!((f64::from(first[1]) / exact - 1.0).abs() < 1e-6, "{first:?} and {exact}");
        (0..5).try_for_each(|_| matrix.dot(&x).to_vec().map(|again| assert_eq!(again, first)))?;
        Ok(())
    });
}

#[test]
fn the_dense_operand_may_be_any_view_or_empty() {
    each_device(|stream| {
        let matrix = Entries::with_rows::<f32>(&[2, 0, 4], 4, &mut Random(4)).to_csr::<f32>(stream)?;
        let (dense, block) = (matrix.to_dense().to_ndarray()?, stream.arange(0.0_f32, 48.0, 1.0)?.reshape([6, 8])?);
        let dense = dense.into_dimensionality::<ndarray::Ix2>()?;
        for x in [block.slice(s![1..5, ..;-3]), block.t().slice(s![4.., ..]), block.row(2).broadcast([4, 8])?] {
            let expected = dense.dot(&x.to_ndarray()?.into_dimensionality::<ndarray::Ix2>()?);
            assert_eq!(matrix.dot(&x).to_ndarray()?, expected.into_dyn());
        }
        assert_eq!(matrix.dot(stream.zeros([4, 0])?).shape(), [3, 0]);
        assert_panics(|| matrix.dot(&block), &["[3, 4]", "[6, 8]", "4 rows"]);
        assert_panics(|| matrix.dot(1.0), &["[]", "vector or a matrix"]);
        Ok(())
    });
}

#[test]
fn a_product_has_the_failure_of_its_operand() {
    each_device(|stream| {
        let stray = stream.ones::<f32>(2)?.select(Axis(0), &[0, 5]);
        for lengths in [[1, 2], [0, 0]] {
            let matrix = Entries::with_rows::<f32>(&lengths, 2, &mut Random(5)).to_csr::<f32>(stream)?;
            assert_refused(matrix.dot(&stray).to_vec(), &["index 5"]);
        }
        assert_refused(Csr::from_diag(&stray)?.t().dot(&[1.0, 1.0]).to_vec(), &["index 5"]);
        Ok(())
    });
}

#[test]
fn a_product_is_deferred_and_replayed() {
    each_device_alone(|stream| {
        let host = Entries::with_rows::<f32>(&[9; 500], 500, &mut Random(6));
        let (matrix, x) = (host.to_csr::<f32>(stream)?, stream.array(&[1.0_f32; 500])?);
        assert_eq!(cost_of(stream, || Ok(matrix.dot(&x).reshape([1, 500]).map(drop)?))?.launches, 0);
        let both_ways = || Ok(matrix.dot(matrix.t().dot(&x)).eval()?);
        cost_of(stream, both_ways)?;
        let cost = cost_of(stream, both_ways)?;
        assert!(cost.launches <= 3 && cost.compiles + cost.bytes_up + cost.bytes_down == 0, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_loops_body_may_multiply_transpose_and_scale() {
    each_device(|stream| {
        let random = &mut Random(7);
        let host = Entries::with_rows::<f32>(&[2; 40], 30, random);
        let (matrix, mut expected) =
            (host.to_csr::<f32>(stream)?, Vec::from_iter((0..30).map(|_| whole::<f32>(random))));
        let last = stream.iterate(1..4, up::<f32>(stream, expected.iter().copied())?, |i, x| {
            let scaled = matrix.with_values(&(matrix.values() * i.cast::<f32>()));
            Ok(scaled.t().dot(matrix.dot(x)) % 5.0)
        })?;
        for i in 1..4 {
            let product = host.t().dot(&host.dot(&expected, 1), 1);
            expected = product.iter().map(|own| (own.re * f64::from(i) % 5.0).into()).collect();
        }
        assert_eq!(down(&last)?, expected);
        assert_eq!(Entries::of(&matrix.t())?, host.t());
        Ok(())
    });
}

#[test]
#[ignore = "needs 20 GiB"]
fn a_matrix_may_have_over_two_billion_entries() {
    each_device(|stream| {
        let (rows, len) = ((1_i64 << 21) + 3, 1025);
        let (numbers, starts) = (stream.arange(0, rows * len, 1)?, stream.arange(0, rows + 1, 1)? * len);
        let values = (&numbers / len % 7).cast::<f32>();
        let indices = numbers % len;
        let matrix = Csr::from_parts([rows as usize, len as usize], starts, indices, &values)?;
        let x = stream.arange(0.0_f32, len as f32, 1.0)?;
        let expected = (stream.arange(0, rows, 1)? % 7 * (len * (len - 1) / 2)).cast::<f32>();
        assert!(matrix.nnz() > 1 << 31 && matrix.dot(&x).equal(&expected).all().item()?);
        assert!(matrix.dot(x.broadcast([2, len as usize])?.t()).t().equal(&expected).all().item()?);
        Ok(())
    });
}
