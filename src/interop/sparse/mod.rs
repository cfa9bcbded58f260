//! Sparse matrices to and from files: Matrix Market's text, and SciPy's `.npz`.

mod banner;
mod read;
#[cfg(feature = "npy")]
mod scipy;
mod write;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::file_error;
use crate::array::{Inexact, narrowed, widened};
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::ops::Csr;
use crate::stream::Stream;

/// What a Matrix Market file says of each entry, beside its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// A real number.
    Real,
    /// A real and an imaginary part.
    Complex,
    /// A whole number.
    Integer,
    /// Nothing. It is loaded as 1.
    Pattern,
}

#[cfg(not(feature = "npy"))]
mod scipy {
    use super::*;

    const ABSENT: &str = "`.npz` files need the feature `npy`";

    pub(super) fn load<T: Inexact>(_: &Stream, path: &Path) -> Result<Csr<T>> {
        Err(file_error(path, ABSENT))
    }

    pub(super) fn save<T: Inexact>(_: &Csr<T>, path: &Path) -> Result<()> {
        Err(file_error(path, ABSENT))
    }
}

impl<T: Inexact> Csr<T> {
    /// Loads a Matrix Market file, or one of SciPy's `save_npz` in CSR, CSC or COO form, whatever its name. The values are converted
    /// to `T`, but complex ones never to a real type.
    ///
    /// ```
    /// # use offload_array::{prelude::*, sparse::Csr};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("pair.mtx");
    /// std::fs::write(&path, "%%MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 0.5\n").unwrap();
    /// let m = Csr::<f32>::load(&Device::best()?.new_stream()?, &path)?;
    /// assert_eq!(m.to_dense().to_vec()?, [0.0, 0.5, 0.5, 0.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::File`] names the line or the array that is at fault.
    #[track_caller]
    #[doc(alias("mmread", "load_npz"))]
    pub fn load(stream: &Stream, path: impl AsRef<Path>) -> Result<Self> {
        let (_caller, path) = (Caller::pin(), path.as_ref());
        let failed = |error| file_error(path, error);
        let file = File::open(path).map_err(failed)?;
        let bytes = file.metadata().ok().filter(|facts| facts.is_file()).map(|facts| facts.len());
        let mut reader = BufReader::with_capacity(1 << 16, file);
        if reader.fill_buf().map_err(failed)?.starts_with(b"PK") {
            return scipy::load(stream, path);
        }
        let entries = read::entries(&mut reader, bytes, T::DTYPE).map_err(failed)?;
        let values = stream.array(&Vec::from_iter(entries.values().map(narrowed::<T>)))?;
        Self::from_triplets(entries.shape, stream.array(&entries.rows)?, stream.array(&entries.columns)?, &values)
    }

    /// Saves it for SciPy's `load_npz` if the path ends in `.npz`, and as Matrix Market text if it ends in `.mtx`. Both keep every
    /// value exactly. If this fails, a file that was at `path` is unchanged.
    #[track_caller]
    #[doc(alias("mmwrite", "save_npz"))]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (_caller, path) = (Caller::pin(), path.as_ref());
        match path.extension().map(|own| own.to_ascii_lowercase()) {
            Some(own) if own == "npz" => scipy::save(self, path),
            Some(own) if own == "mtx" => {
                self.save_matrix_market(path, if T::DTYPE.is_complex() { Field::Complex } else { Field::Real })
            }
            _ => Err(Error::argument("save a sparse matrix", format!("{} must end in .mtx or .npz", path.display()))),
        }
    }

    /// Saves it as Matrix Market text at exactly `path`. Of a matrix that is exactly symmetric, skew-symmetric or Hermitian, one
    /// triangle is written. A value that the field cannot hold is an error, except that a pattern drops them all.
    #[track_caller]
    pub fn save_matrix_market(&self, path: impl AsRef<Path>, field: Field) -> Result<()> {
        let _caller = Caller::pin();
        let (starts, indices, values) =
            (self.starts().to_vec()?, self.indices().cast().to_vec()?, self.values().to_vec()?);
        let value = |entry: usize| widened(values[entry]);
        write::Matrix { shape: self.shape(), starts: &starts, indices: &indices, value: &value }
            .save(path.as_ref(), field)
    }
}
