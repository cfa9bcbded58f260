//! Products of vectors and matrices, against loops over whole numbers, which every order of adding gets right.

use ndarray::{Array1, Array2, Array3, ArrayD, ArrayRef2, ArrayView1, ArrayView2, Ix2, array};
use offload_array::Number;
use offload_array::prelude::*;

use crate::samples::{Sample, assert_holds, assert_same, noise, upload};
use crate::support::{
    MIB, Outcome, assert_panics, bytes_in_use, cases, cost_of, cpu_alone, each_device, each_device_alone, each_of,
    in_f64, lacks, merges,
};

fn matrix<T: Sample>(rows: usize, columns: usize, seed: u64) -> Array2<T> {
    let small = |seed| noise(&[rows, columns], seed).into_dimensionality::<Ix2>().unwrap() % 7 - 3;
    ndarray::Zip::from(&small(seed))
        .and(&small(seed + 9))
        .map_collect(|&re, &im| Complex64::new(re as f64, im as f64).convert())
}

/// The sign of a zero depends on the order of adding.
#[track_caller]
fn assert_equal<T: Sample>(found: &OffloadArray<T>, expected: &ArrayRef2<T>) {
    assert!(found.to_ndarray().unwrap() == expected.view().into_dyn(), "{found} is not {expected}");
}

fn products<T: Sample + Number>(stream: &Stream, sizes: &[[usize; 3]]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    for &[rows, depth, columns] in sizes {
        let (a, b) = (matrix::<T>(rows, depth, 1), matrix::<T>(depth, columns, 2));
        let expected = a.dot(&b);
        let (left, right) = (stream.array(&a)?, stream.array(&b)?);
        assert_equal(&left.dot(&right), &expected);
        assert_equal(&right.t().dot(left.t()), &expected.t());
    }
    Ok(())
}

const SIZES: [[usize; 3]; 7] =
    [[65, 37, 130], [2, 2, 2], [12, 17, 13], [3, 200, 70], [20, 9001, 31], [9, 1, 8], [300, 70, 260]];

#[test]
fn matrix_products_agree_with_ndarray() {
    each_device(|stream| products::<f32>(stream, &SIZES));
    for products in [products::<f64>, products::<Complex32>, products::<Complex64>, products::<i32>, products::<i64>] {
        each_device(|stream| products(stream, &SIZES[..1]));
    }
}

/// On a GPU the last is too deep for our own kernel, and goes to cuBLAS.
#[test]
fn layers_share_the_depth_of_a_small_product() {
    const SMALL: [[usize; 3]; 4] = [[13, 301, 27], [40, 250, 70], [130, 129, 67], [40, 1100, 70]];
    let types = [products::<Complex32>, products::<f32>, products::<f64>, products::<Complex64>, products::<i32>];
    each_device(|stream| {
        let [count, sizes] = [[5, 5, 1], [4, 4, 1]].map(|own| cases(stream, own) as usize);
        types[..count].iter().try_for_each(|products| products(stream, &SMALL[..sizes]))
    });
}

#[test]
fn flat_and_narrow_products_agree_with_ndarray() {
    const FLAT: [[usize; 3]; 8] = [
        [8, 300, 700],
        [5, 70, 1999],
        [16, 9001, 16],
        [30, 3000, 9],
        [29, 900, 31],
        [4, 4, 4],
        [70_000, 3, 3],
        [1030, 8, 79],
    ];
    each_device(|stream| products::<f32>(stream, &FLAT[..cases(stream, [8, 8, 4]) as usize]));
    each_device(|stream| products::<f64>(stream, &FLAT[..cases(stream, [8, 8, 0]) as usize]));
    each_device(|stream| products::<Complex64>(stream, &FLAT[..cases(stream, [3, 3, 1]) as usize]));
}

#[test]
fn a_matrix_times_its_own_transpose_fills_both_halves() {
    each_device(|stream| {
        for [rows, columns] in [[9000, 70], [200, 333]] {
            let host = matrix::<f32>(rows, columns, 3);
            let a = stream.array(&host)?;
            assert_equal(&a.t().dot(&a), &host.t().dot(&host));
            let (top, next) = (s![..150, ..], s![1..151, ..]);
            assert_equal(&a.slice(top).dot(a.slice(top).t()), &host.slice(top).dot(&host.slice(top).t()));
            assert_equal(&a.slice(top).dot(a.slice(next).t()), &host.slice(top).dot(&host.slice(next).t()));
        }
        Ok(())
    });
}

#[test]
fn a_batch_may_share_one_matrix() {
    each_device(|stream| {
        let (tall, shared) = (matrix::<f32>(420, 40, 1), matrix::<f32>(40, 37, 2));
        let (a, b, expected) = (stream.array(&tall)?, stream.array(&shared)?, tall.dot(&shared));
        for shape in [[20, 21, 1], [20, 3, 7]] {
            let batch = a.reshape([&shape[..], &[40]].concat())?;
            assert_eq!(batch.matmul(&b).shape(), [&shape[..], &[37]].concat());
            assert_equal(&batch.matmul(&b).reshape([420, 37])?, &expected);
            let turned = batch.permuted_axes([1, 0, 2, 3]).matmul(&b).permuted_axes([1, 0, 2, 3]);
            assert_equal(&turned.reshape([420, 37])?, &expected);
        }
        let columns = b.t().matmul(a.reshape([20, 21, 40, 1])?);
        assert_eq!(columns.shape(), [20, 21, 37, 1]);
        assert_equal(&columns.reshape([420, 37])?, &expected);
        Ok(())
    });
}

#[test]
fn a_batch_of_windows_or_of_one_matrix_is_not_stored() {
    each_device_alone(|stream| {
        let (signal, weights) =
            (stream.full(20_000, 1.0_f32)?.to_owned(), stream.array(&Array2::from_elem([12, 1024], 1.0))?);
        signal.eval()?;
        let before = bytes_in_use(stream)?;
        stream.device().reset_peak_bytes();
        let filtered = weights.matmul(signal.windows([1024]).insert_axis(Axis(2)));
        let repeated = weights.broadcast([2000, 12, 1024])?.matmul(weights.t());
        assert_eq!([filtered.get([18_000, 11, 0])?, repeated.get([1999, 3, 11])?], [1024.0; 2]);
        assert!(stream.device().stats().peak_bytes < (before + 20 * MIB) as u64);
        Ok(())
    });
}

#[test]
fn the_host_multiplies_both_ways_in_one_launch() {
    cpu_alone(|stream| {
        for [rows, columns] in [[701, 701], [40_003, 9], [3001, 130], [67, 9000]] {
            let (host, vectors) = (matrix::<f64>(rows, columns, 1), matrix::<f64>(2, rows.max(columns), 2));
            let [x, y]: [ArrayView1<f64>; 2] = [vectors.slice(s![0, ..columns]), vectors.slice(s![1, ..rows])];
            let (a, u, v) = (stream.array(&host)?, stream.array(&x)?, stream.array(&y)?);
            let (along, down, mut found) = (host.dot(&x), y.dot(&host), Vec::new());
            type Pair<'a> = (&'a dyn Fn() -> Vec<OffloadArray<f64>>, Vec<Array1<f64>>);
            let pairs: [Pair<'_>; 5] = [
                (&|| vec![a.dot(&u), v.dot(&a)], vec![along.clone(), down.clone()]),
                (&|| vec![&u + v.dot(&a), a.dot(&u) * &v], vec![&x + &down, &along * &y]),
                (&|| vec![a.t().dot(a.dot(&u))], vec![along.dot(&host)]),
                // In these two, the second needs all of the first's result before it starts.
                (&|| vec![a.dot(&u).reverse().dot(&a)], vec![along.slice(s![..;-1]).dot(&host)]),
                (&|| vec![a.dot(v.dot(&a))], vec![host.dot(&down)]),
            ];
            for (work, expected) in pairs {
                let cost = cost_of(stream, || {
                    found = work();
                    Ok(())
                })?;
                assert!(cost.launches == 1 || !merges(), "{cost:?} for {rows} rows");
                found
                    .iter()
                    .zip(expected)
                    .for_each(|(found, expected)| assert_eq!(found.to_vec().unwrap(), expected.to_vec()));
            }
        }
        Ok(())
    });
}

#[test]
fn large_tiles_and_narrow_integers_wrap_as_a_loop_does() {
    each_device(|stream| {
        let side = (stream.device().info().compute_units.isqrt() + 1) * 128 + 5;
        let (a, b) = (noise(&[side, 19], 1) * 200, noise(&[19, side], 2) * 200);
        let expected = a.view().into_dimensionality::<Ix2>()?.dot(&b.view().into_dimensionality::<Ix2>()?);
        assert_holds(&upload::<u16>(stream, &a)?.dot(upload::<u16>(stream, &b)?), &expected);
        Ok(())
    });
}

#[test]
fn large_tiles_of_doubles_take_operands_either_way_round() {
    each_device(in_f64(|stream| {
        let side = (stream.device().info().compute_units.isqrt() + 1) * 128 + 5;
        let (a, b) = (matrix::<f64>(side, 37, 1), matrix::<f64>(37, side + 9, 2));
        let either_way = |host: &Array2<f64>| -> offload_array::Result<_> {
            Ok([stream.array(host)?, stream.array(&host.t().as_standard_layout())?.t()])
        };
        let (lefts, rights, expected) = (either_way(&a)?, either_way(&b)?, a.dot(&b));
        lefts.iter().for_each(|left| rights.iter().for_each(|right| assert_equal(&left.dot(right), &expected)));
        Ok(())
    }));
}

#[test]
fn double_precision_keeps_all_its_bits_and_its_special_values() {
    each_device(in_f64(|stream| {
        let scales = [1.0, f64::MIN_POSITIVE / 8.0, f64::MAX / 2.0];
        let mut a =
            Array2::from_shape_fn([99, 70], |(i, j)| (1.0 + (i * 70 + j) as f64 * f64::EPSILON) * scales[j % 3]);
        assert_same(&stream.array(&a)?.dot(stream.eye::<f64>(70)?), &a);
        (a[[5, 69]], a[[98, 0]]) = (f64::NAN, f64::INFINITY);
        let found = stream.array(&a)?.dot(stream.eye::<f64>(70)?).to_ndarray()?;
        for ((i, j), &own) in a.indexed_iter() {
            let is_nan = i == 5 || (i == 98 && j > 0);
            assert!(if is_nan { found[[i, j]].is_nan() } else { found[[i, j]] == own }, "at {i}, {j}");
        }
        Ok(())
    }));
}

#[test]
fn single_precision_keeps_all_its_bits() {
    each_device(|stream| {
        let a = Array2::from_shape_fn([256, 256], |(i, j)| 1.0 + (i * 256 + j) as f32 * f32::EPSILON);
        assert_same(&stream.array(&a)?.dot(stream.eye::<f32>(256)?), &a);
        Ok(())
    });
}

#[test]
fn views_are_multiplied_and_transposed_ones_are_not_copied() {
    each_device_alone(|stream| {
        let host = matrix::<f32>(90, 100, 3);
        let (a, mut found) = (stream.array(&host)?, None);
        let cost = cost_of(stream, || {
            found = Some(a.slice(s![3..80, 1..41]).t().dot(a.slice(s![5..82, 7..]).t().t()));
            Ok(())
        })?;
        assert_equal(&found.unwrap(), &host.slice(s![3..80, 1..41]).t().dot(&host.slice(s![5..82, 7..])));
        assert_eq!((cost.kernels, cost.extra_bytes), (1, 40 * 93 * 4));
        let repeated = host.row(0).broadcast([20, 100]).unwrap().t().to_owned();
        let expected = host.slice(s![..;-3, ..;2]).dot(&repeated.slice(s![..50, ..]));
        assert_equal(&a.slice(s![..;-3, ..;2]).dot(a.slice(s![0, ..50]).broadcast([20, 50])?.t()), &expected);
        Ok(())
    });
}

#[test]
fn batches_broadcast_and_vectors_lose_their_axis() {
    each_device(|stream| {
        let (a, b) = (noise(&[2, 1, 14, 9], 4) % 9, noise(&[3, 9, 15], 5) % 9);
        let expected = ArrayD::from_shape_fn(vec![2, 3, 14, 15], |at| {
            (0..9).map(|k| a[[at[0], 0, at[2], k]] * b[[at[1], k, at[3]]]).sum()
        });
        let (left, right) = (upload::<f32>(stream, &a)?, upload::<f32>(stream, &b)?);
        assert_holds(&left.matmul(&right), &expected);
        assert_holds(&left.slice(s![1, 0, .., ..]).matmul(&right), &expected.slice(s![1, .., .., ..]));
        assert_holds(&left.slice(s![1, 0, 4, ..]).matmul(&right), &expected.slice(s![1, .., 4, ..]));
        assert_holds(&left.matmul(right.slice(s![2, .., 6])), &expected.slice(s![.., 2..3, .., 6]));
        assert_holds(&stream.array(&[1, 2])?.outer(&array![[3, 4], [5, 6]]), &array![[3, 4, 5, 6], [6, 8, 10, 12]]);
        assert_same(&right.slice(s![..0, .., ..]).matmul(right.slice(s![0, .., ..]).t()), &Array3::zeros([0, 9, 9]));
        Ok(())
    });
}

/// The CPU device has loops of its own for these.
#[test]
fn vectors_multiply_blocks_of_any_shape_and_stride() {
    fn check<T: Sample + Number + ndarray::LinalgScalar>(stream: &Stream) -> Outcome {
        let (host, other) = (matrix::<T>(150, 4300, 1), matrix::<T>(150, 4300, 2));
        let (a, b) = (stream.array(&host)?, stream.array(&other)?);
        let sizes = [1, 2, 7, 9, 75].into_iter().flat_map(|rows| [2, 7, 8, 31, 43, 64, 2150].map(|own| (rows, own)));
        for (rows, columns) in sizes.chain([(150, 4300)]) {
            for step in [1, -1, 2].into_iter().filter(|&step| columns * step <= 4300) {
                let (cut, row, column) = (s![..rows, ..columns * step.max(1); step], s![0, ..columns], s![..rows, 3]);
                let (block, own): (_, ArrayView2<T>) = (a.slice(cut), host.slice(cut));
                let [along, down]: [ArrayView1<T>; 2] = [other.slice(row), other.slice(column)];
                assert_eq!(block.dot(b.slice(row)).to_vec()?, own.dot(&along).to_vec());
                assert_eq!(b.slice(column).dot(&block).to_vec()?, down.dot(&own).to_vec());
                let (terms, own) =
                    (|| &block * b.slice(s![..rows, ..columns]), &own * &other.slice(s![..rows, ..columns]));
                assert_eq!(terms().sum_axis(Axis(0)).to_vec()?, own.sum_axis(Axis(0)).to_vec());
                assert_eq!(terms().sum().item()?, own.sum());
            }
        }
        Ok(())
    }
    each_of(Backend::Cpu, |stream| check::<f32>(stream).and_then(|()| check::<f64>(stream)));
}

#[test]
fn a_vector_product_fuses_like_a_sum() {
    each_device_alone(|stream| {
        let (x, mut product) = (stream.array(&[2.0_f32; 100])?, None);
        let cost = cost_of(stream, || {
            product = Some((&x + 1.0).dot(x.reverse() * 2.0));
            Ok(())
        })?;
        let product = product.unwrap();
        assert_eq!((product.ndim(), product.item()?, cost.kernels, cost.extra_bytes), (0, 1200.0, 1, 4));
        Ok(())
    });
}

#[test]
fn a_product_over_nothing_is_zero_and_wrong_shapes_panic() {
    each_device(|stream| {
        drop(stream.array(&[7.0_f32; 6])?);
        let (a, b) = (stream.zeros::<f32>([3, 0])?, stream.zeros::<f32>([0, 2])?);
        assert_same(&a.dot(&b), &Array2::zeros([3, 2]));
        let deep = stream.array(&[1, 2, 3, 4])?.reshape([&[1; 30][..], &[2, 2]].concat())?;
        assert_eq!(deep.matmul(&deep).to_vec()?, [7, 10, 15, 22]);
        assert_panics(|| b.dot(&a), &["[0, 2]", "[3, 0]", "inner lengths are 2 and 3"]);
        assert_panics(|| a.dot(1.0), &["need an axis"]);
        let (c, d) = (a.broadcast([2, 3, 0])?, b.broadcast([3, 0, 2])?);
        assert_panics(|| c.dot(&b), &["matmul"]);
        assert_panics(|| c.matmul(&d), &["[2, 3, 0]", "[3, 0, 2]", "batches"]);
        Ok(())
    });
}
