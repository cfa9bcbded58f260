//! A sparse matrix on the host. Its values are small whole numbers, so sums are exact in any order.

use std::collections::BTreeMap;

use offload_array::prelude::*;
use offload_array::sparse::Csr;

pub(super) use crate::linalg::matrices::{Entry, each_type};
use crate::samples::{Random, Sample};
use crate::support::Outcome;

pub type Triplet = (usize, usize, Complex64);

pub fn whole<T: Entry>(random: &mut Random) -> Complex64 {
    let mut part = || random.below(7) as f64 - 3.0;
    Complex64::new(part(), part()).convert::<T>().convert()
}

pub fn up<T: Entry>(stream: &Stream, values: impl IntoIterator<Item = Complex64>) -> Outcome<OffloadArray<T>> {
    Ok(stream.array(&Vec::from_iter(values.into_iter().map(Sample::convert)))?)
}

pub fn down<T: Entry>(array: &OffloadArray<T>) -> Outcome<Vec<Complex64>> {
    Ok(array.to_vec()?.into_iter().map(Sample::convert).collect())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entries {
    pub shape: [usize; 2],
    pub map: BTreeMap<(usize, usize), Complex64>,
}

impl Entries {
    pub fn new(shape: [usize; 2], triplets: impl IntoIterator<Item = Triplet>) -> Self {
        let mut map = BTreeMap::new();
        triplets.into_iter().for_each(|(row, column, value)| *map.entry((row, column)).or_default() += value);
        Self { shape, map }
    }

    /// With so many entries in each row.
    pub fn with_rows<T: Entry>(lengths: &[usize], columns: usize, random: &mut Random) -> Self {
        let mut triplets = Vec::new();
        for (row, &len) in lengths.iter().enumerate() {
            let first = random.below(columns);
            triplets.extend((0..len).map(|k| (row, (first + k * (columns / len)) % columns, whole::<T>(random))));
        }
        Self::new([lengths.len(), columns], triplets)
    }

    /// What a matrix holds. Its parts must be in order.
    pub fn of<T: Entry>(matrix: &Csr<T>) -> Outcome<Self> {
        let (starts, columns, values) =
            (matrix.starts().to_vec()?, matrix.indices().to_vec()?, down(&matrix.values())?);
        let rows = starts.windows(2).enumerate().flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row));
        let places = Vec::from_iter(rows.zip(columns.iter().map(|&column| column as usize)));
        assert!(places.is_sorted_by(|a, b| a < b));
        assert_eq!((starts[0], starts.len(), places.len()), (0, matrix.shape()[0] + 1, matrix.nnz()));
        Ok(Self { shape: matrix.shape(), map: places.into_iter().zip(values).collect() })
    }

    pub fn triplets(&self) -> impl Iterator<Item = Triplet> {
        self.map.iter().map(|(&(row, column), &value)| (row, column, value))
    }

    pub fn to_csr<T: Entry>(&self, stream: &Stream) -> Outcome<Csr<T>> {
        let starts = Vec::from_iter(self.map.keys().map(|place| place.0));
        let starts = Vec::from_iter((0..=self.shape[0]).map(|row| starts.partition_point(|&own| own < row)));
        let columns = Vec::from_iter(self.map.keys().map(|place| place.1));
        Ok(Csr::from_parts(self.shape, &starts, &columns, &up(stream, self.map.values().copied())?)?)
    }

    pub fn t(&self) -> Self {
        Self::new([self.shape[1], self.shape[0]], self.triplets().map(|(row, column, value)| (column, row, value)))
    }

    /// The product with so many columns in C order.
    pub fn dot(&self, dense: &[Complex64], columns: usize) -> Vec<Complex64> {
        let mut product = vec![Complex64::ZERO; self.shape[0] * columns];
        for (row, inner, value) in self.triplets() {
            (0..columns).for_each(|k| product[row * columns + k] += value * dense[inner * columns + k]);
        }
        product
    }
}
