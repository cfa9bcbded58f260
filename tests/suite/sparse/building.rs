//! Making matrices, taking them apart, and their arithmetic.

use ndarray::array;
use offload_array::Error;
use offload_array::prelude::*;
use offload_array::sparse::Csr;

use super::entries::{Entries, Entry, Triplet, down, each_type, up, whole};
use crate::samples::{Random, Sample};
use crate::support::{
    MIB, Outcome, allow_bytes, assert_panics, assert_refused, cost_of, each_device, each_device_alone, foreign_stream,
};

fn triplets<T: Entry>([rows, columns]: [usize; 2], count: usize, random: &mut Random) -> Vec<Triplet> {
    (0..count).map(|_| (random.below(rows), random.below(columns), whole::<T>(random))).collect()
}

fn from_triplets<T: Entry>(stream: &Stream, shape: [usize; 2], triplets: &[Triplet]) -> Outcome<Csr<T>> {
    let (rows, columns): (Vec<_>, Vec<_>) = triplets.iter().map(|own| (own.0, own.1)).unzip();
    Ok(Csr::from_triplets(shape, &rows, &columns, &up(stream, triplets.iter().map(|own| own.2))?)?)
}

#[test]
fn triplets_are_sorted_summed_and_transposed() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let sizes = [([1, 1], 5), ([3, 2], 1), ([9, 14], 200), ([300, 200], 9000), ([70_000, 90_000], 700)];
        for (shape, count) in sizes.into_iter().chain([[0, 0], [0, 3], [4, 0], [4, 3]].map(|shape| (shape, 0))) {
            let triplets = triplets::<T>(shape, count, &mut Random(1));
            let (matrix, host) = (from_triplets::<T>(stream, shape, &triplets)?, Entries::new(shape, triplets));
            assert_eq!(Entries::of(&matrix)?, host);
            assert_eq!((Entries::of(&matrix.t())?, &Entries::of(&matrix.t().t())?), (host.t(), &host));
            let at = |row, column| host.map.get(&(row, column)).copied().unwrap_or_default();
            assert_eq!(down(&matrix.diag())?, Vec::from_iter((0..shape[0].min(shape[1])).map(|k| at(k, k))));
            let ones = vec![Complex64::ONE; shape[0]];
            assert_eq!(down(&matrix.t().dot(up::<T>(stream, ones.clone())?))?, host.t().dot(&ones, 1));
            if shape[0] < 1000 {
                let dense = matrix.to_dense();
                assert_eq!(dense.shape(), shape);
                assert_eq!(down(&dense)?, Vec::from_iter((0..dense.len()).map(|k| at(k / shape[1], k % shape[1]))));
                let nonzero = Entries::new(shape, host.triplets().filter(|own| own.2 != Complex64::ZERO));
                assert_eq!(Entries::of(&Csr::from_dense(&dense.t())?)?, nonzero.t());
            }
        }
        Ok(())
    }
    each_device(|stream| each_type!(stream, check()));
}

#[test]
fn triplets_broadcast_and_stay_on_the_device() {
    each_device_alone(|stream| {
        let first = stream.arange(0_i32, 5000, 1)?.reshape([5000, 1])?;
        let (ends, local) = (first + &[0, 1], stream.array(&array![[1.0_f32, -1.0], [-1.0, 1.0]])?);
        let mut matrix = None;
        let cost = cost_of(stream, || {
            let (rows, columns) = (ends.insert_axis(Axis(2)), ends.insert_axis(Axis(1)));
            matrix = Some(Csr::from_triplets([5001; 2], rows, columns, &local)?.t());
            Ok(())
        })?;
        assert!(cost.bytes_up + cost.bytes_down < 200, "{cost:?}");
        let element = |k| [(k, k, 1.0), (k, k + 1, -1.0), (k + 1, k, -1.0), (k + 1, k + 1, 1.0)];
        let expected = (0..5000).flat_map(element).map(|(row, column, value)| (row, column, value.into()));
        assert_eq!(Entries::of(&matrix.unwrap())?, Entries::new([5001; 2], expected));
        Ok(())
    });
}

#[test]
fn parts_may_be_out_of_order() {
    each_device(|stream| {
        for seed in 0..60 {
            let random = &mut Random(seed);
            let mut triplets = triplets::<f32>([4, 5], random.below(6), random);
            triplets.sort_by_key(|own| own.0);
            let starts = Vec::from_iter((0..=4).map(|row| triplets.partition_point(|own| own.0 < row)));
            let (columns, values): (Vec<_>, Vec<_>) = triplets.iter().map(|own| (own.1, own.2)).unzip();
            let matrix = Csr::from_parts([4, 5], &starts, &columns, &up::<f32>(stream, values)?)?;
            assert_eq!(Entries::of(&matrix)?, Entries::new([4, 5], triplets));
        }
        Ok(())
    });
}

#[test]
fn wrong_arrays_are_refused() {
    each_device(|stream| {
        let values = stream.ones::<f32>(3)?;
        let parts = |starts: &[i64], indices: &[i64]| {
            Csr::from_parts([3, 4], stream.array(starts)?, stream.array(indices)?, &values)
        };
        assert_refused(parts(&[0, 1, 3], &[0, 1, 2]), &["3 rows need 4 starts", "[3]"]);
        assert_refused(parts(&[1, 1, 2, 3], &[0, 1, 2]), &["from 1 to 3", "from 0"]);
        assert_refused(parts(&[0, 1, 2, 2], &[0, 1, 2]), &["to 2", "3 entries"]);
        assert_refused(parts(&[0, 9, 2, 3], &[0, 1, 2]), &["fall from 9 to 2", "place 2"]);
        assert_refused(parts(&[0, 1, 2, 3], &[0, 1]), &["[2]", "[3]", "one length"]);
        assert_refused(parts(&[0, 1, 2, 3], &[0, 4, 2]), &["index 4", "columns", "entry 1", "building.rs"]);
        assert_refused(parts(&[0, 1, 2, 3], &[0, 1, 1 << 32]), &["index 4294967296"]);
        let refusal = Csr::from_triplets([3, 4], &array![0, 1, -1], &[0, 0, 0], &values).unwrap_err();
        assert!(matches!(refusal, Error::OutOfRange { index: -1, len: 3, .. }), "{refusal}");
        assert_refused(Csr::from_triplets([3, 4], &[0, 1], &[0, 0, 0], &values), &["[2]", "[3]"]);
        assert_refused(Csr::from_triplets([3, 1 << 32], &[0], &[0], &values), &["limit", "4294967295"]);
        assert_refused(Csr::from_dense(&values), &["two axes"]);
        assert_refused(Csr::from_diag(&values.reshape([3, 1])?), &["one axis"]);
        let matrix = Csr::from_diag(&values)?;
        assert_panics(|| matrix.with_values(&values.slice(s![1..])), &["[2]", "vector of 3"]);
        Ok(stream.sync()?)
    });
}

#[test]
fn matrices_are_scaled_added_and_subtracted() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let random = &mut Random(2);
        let [a, b, none] = [150, 90, 0].map(|count| Entries::new([20; 2], triplets::<T>([20; 2], count, random)));
        let [m, n, zero] = [a.to_csr::<T>(stream)?, b.to_csr(stream)?, none.to_csr(stream)?];
        let sum = |terms: &[(Complex64, &Entries)]| {
            let scaled = terms.iter().flat_map(|&(by, own)| own.triplets().map(move |own| (own.0, own.1, by * own.2)));
            Entries::new([20; 2], scaled)
        };
        let (one, factor) = (Complex64::ONE, Complex64::new(2.0, -1.0).convert::<T>());
        assert_eq!(Entries::of(&(&m * factor + &n))?, sum(&[(factor.convert(), &a), (one, &b)]));
        assert_eq!(Entries::of(&(-&m - &m / 2.0.convert::<T>()))?, sum(&[(-1.5 * one, &a)]));
        assert_eq!(Entries::of(&m.try_sub(&m.t())?)?, sum(&[(one, &a), (-one, &a.t())]));
        assert_eq!((Entries::of(&(&zero + &m))?, Entries::of(&(&zero - zero.t()))?), (a, none));
        Ok(())
    }
    each_device(|stream| {
        each_type!(stream, check())?;
        let eye = |len| Csr::from_diag(&stream.ones::<Complex32>(len)?);
        let (small, large) = (eye(2)?, eye(3)?);
        assert_eq!((3.0 * &small * 2.0).diag().to_vec()?, [6.0.into(); 2]);
        let mut changed = small.clone();
        changed *= 3.0;
        changed -= &small;
        assert_eq!(changed.diag().to_vec()?, [2.0.into(); 2]);
        assert_panics(|| &small + &large, &["add", "[2, 2]", "[3, 3]"]);
        assert_panics(|| &small - &large, &["subtract", "[2, 2]", "[3, 3]"]);
        assert_refused(small.try_add(&large), &["[3, 3]"]);
        if let Some(other) = foreign_stream(stream)? {
            let moved = small.to_stream(&other)?;
            assert_eq!(moved.dot(&[Complex32::I; 2]).to_vec()?, [Complex32::I; 2]);
            assert_refused(small.try_add(&moved), &["across devices"]);
        }
        Ok(())
    });
}

#[test]
fn a_sum_that_finds_no_memory_fails_and_spares_its_operands() {
    each_device_alone(|stream| {
        let eye = || Csr::from_diag(&stream.ones::<f32>(MIB)?);
        let (a, b) = (eye()?, eye()?);
        allow_bytes(stream, 6 * MIB)?;
        let sum = &a + &b;
        assert_refused(sum.values().to_vec(), &["out of memory"]);
        stream.device().set_memory_limit(None);
        assert_eq!((&a + &b).diag().min().item()?, 2.0);
        Ok(())
    });
}
