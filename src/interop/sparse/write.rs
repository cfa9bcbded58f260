//! Writes Matrix Market text.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use num_complex::Complex64;

use super::Field;
use super::banner::{Banner, Symmetry};
use crate::error::{Error, Result};
use crate::interop::file_error;
use crate::interop::replace::Replacement;

/// A sparse matrix on the host.
pub(super) struct Matrix<'a> {
    pub shape: [usize; 2],
    pub starts: &'a [i64],
    pub indices: &'a [u32],
    /// Of an entry.
    pub value: &'a dyn Fn(usize) -> Complex64,
}

impl Matrix<'_> {
    pub fn save(&self, path: &Path, field: Field) -> Result<()> {
        let holds = |value: Complex64| match field {
            Field::Complex | Field::Pattern => true,
            Field::Real => value.im == 0.0,
            Field::Integer => value.im == 0.0 && value.re.fract() == 0.0 && value.re.abs() < i64::MAX as f64,
        };
        if let Some((place, value)) = self.entries().find(|entry| !holds(entry.1)) {
            let value = if value.im == 0.0 { format!("{:?}", value.re) } else { value.to_string() };
            let reason = format!("the field {field:?} cannot hold {value}, at {place:?}");
            return Err(Error::argument("save a sparse matrix", reason));
        }
        let saved = Replacement::begin(path).and_then(|(file, replacement)| {
            let mut writer = BufWriter::with_capacity(1 << 16, file);
            self.write(&mut writer, Banner { is_dense: false, field, symmetry: self.symmetry(field) })?;
            replacement.finish(writer.into_inner()?)
        });
        saved.map_err(|error| file_error(path, error))
    }

    fn row(&self, row: usize) -> std::ops::Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    fn entries(&self) -> impl Iterator<Item = ([usize; 2], Complex64)> {
        let entry = |row, entry| ([row, self.indices[entry] as usize], (self.value)(entry));
        (0..self.shape[0]).flat_map(move |row| self.row(row).map(move |own| entry(row, own)))
    }

    fn get(&self, row: usize, column: usize) -> Option<Complex64> {
        let found = self.indices[self.row(row)].binary_search(&(column as u32)).ok()?;
        Some((self.value)(self.row(row).start + found))
    }

    fn symmetry(&self, field: Field) -> Symmetry {
        let holds = |symmetry: &Symmetry| {
            self.entries().all(|([row, column], value)| {
                let fits = |across| field == Field::Pattern || across == symmetry.mirrored(value);
                self.get(column, row).is_some_and(fits) && (row != column || *symmetry != Symmetry::Skew)
            })
        };
        let all = [Symmetry::Symmetric, Symmetry::Skew, Symmetry::Hermitian];
        all.into_iter().filter(|_| self.shape[0] == self.shape[1]).find(holds).unwrap_or(Symmetry::General)
    }

    /// A number has the fewest digits that give back its `f64`.
    fn write(&self, writer: &mut impl Write, banner: Banner) -> io::Result<()> {
        let listed =
            || self.entries().filter(|([row, column], _)| banner.symmetry == Symmetry::General || row >= column);
        writeln!(writer, "{banner}\n{} {} {}", self.shape[0], self.shape[1], listed().count())?;
        listed().try_for_each(|([row, column], Complex64 { re, im })| {
            let (row, column) = (row + 1, column + 1);
            match banner.field {
                Field::Real => writeln!(writer, "{row} {column} {re:?}"),
                Field::Complex => writeln!(writer, "{row} {column} {re:?} {im:?}"),
                Field::Integer => writeln!(writer, "{row} {column} {}", re as i64),
                Field::Pattern => writeln!(writer, "{row} {column}"),
            }
        })
    }
}
