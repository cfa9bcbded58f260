//! Saves arrays as `.npy` files and `.npz` archives.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::file_error;
use super::header::{Header, write_word};
use super::sink::Sink;
use crate::array::{Element, OffloadArray, as_bytes};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::interop::replace::Replacement;

/// With `.npy`, a name fits the common file systems, so that any tool can unpack the archive.
const MAX_NAME_BYTES: usize = 251;

impl<T: Element> OffloadArray<T> {
    /// Reads the array and saves it in NumPy's format, at exactly `path`. One in Fortran order is saved so; any other
    /// in C order. If this fails, a file that was at `path` is unchanged.
    #[track_caller]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        Caller::check_outside_bodies("saves an array")?;
        let (path, write) = (path.as_ref(), self.to_npy()?);
        let saved = Replacement::begin(path).and_then(|(mut file, replacement)| {
            write(&mut file)?;
            replacement.finish(file)
        });
        saved.map_err(|error| file_error(path, error))
    }

    /// Reads the array, and returns what writes its file.
    #[track_caller]
    fn to_npy(&self) -> Result<impl FnOnce(&mut dyn Write) -> io::Result<()>> {
        if T::DTYPE == DType::Bf16 {
            return Err(Error::argument(
                "save an array of bf16",
                "NumPy has no such type; `cast` it to `f32`, which is exact",
            ));
        }
        let fortran = self.is_fortran_layout();
        let elements = if fortran { self.t().to_vec()? } else { self.to_vec()? };
        let header = Header { dtype: T::DTYPE, shape: self.shape().to_vec(), fortran, big_endian: false };
        Ok(move |file: &mut dyn Write| header.write(file).and_then(|()| file.write_all(as_bytes(&elements))))
    }
}

/// Writes a `.npz` archive of named arrays, as NumPy's `savez` does.
///
/// The archive appears at its path, whole, in [`finish`](Self::finish). Until then, and if the writer fails or is
/// dropped, a file that was there is unchanged.
///
/// ```
/// # use offload_array::prelude::*;
/// use offload_array::NpzWriter;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("wave.npz");
/// let stream = Device::best()?.new_stream()?;
/// let x = stream.linspace(0.0_f32, 6.0, 100)?;
/// NpzWriter::create(&path)?.with_array("x", &x)?.with_array("above", &x.sin().greater(0.0))?.finish()?;
/// assert_eq!(stream.load_npz::<bool>(&path, "above")?.len(), 100);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[must_use = "nothing is saved without `finish`"]
pub struct NpzWriter {
    path: PathBuf,
    archive: ZipWriter<Sink>,
    replacement: Replacement,
    method: CompressionMethod,
    names: FxHashSet<String>,
}

impl NpzWriter {
    /// Begins an archive that will be at exactly `path`.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let (file, replacement) = Replacement::begin(&path).map_err(|error| file_error(&path, error))?;
        let (archive, names) = (ZipWriter::new(Sink::new(file)), FxHashSet::default());
        Ok(Self { path, archive, replacement, method: CompressionMethod::Stored, names })
    }

    /// Compresses the arrays that are added from now on, as `savez_compressed` does.
    pub fn compressed(self) -> Self {
        Self { method: CompressionMethod::Deflated, ..self }
    }

    /// Reads an array and adds it. Its name must be new, have 1 to 251 bytes, and hold no slash or control character.
    #[track_caller]
    pub fn with_array<T: Element>(mut self, name: &str, array: &OffloadArray<T>) -> Result<Self> {
        Caller::check_outside_bodies("saves an array")?;
        let refuse =
            |reason: &str| Error::argument("add an array to an archive", format!("the name {name:?} {reason}"));
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(|c: char| c.is_control() || "/\\".contains(c)) {
            return Err(refuse(&format!("must have 1 to {MAX_NAME_BYTES} bytes, and no slash or control character")));
        }
        if !self.names.insert(name.into()) {
            return Err(refuse("is taken"));
        }
        self.with_member(name, array.to_npy()?)
    }

    /// Adds a 0-d array of ASCII text.
    pub(crate) fn with_word(self, name: &str, word: &str) -> Result<Self> {
        self.with_member(name, |file| write_word(file, word))
    }

    fn with_member(mut self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self> {
        let options = SimpleFileOptions::default().compression_method(self.method).large_file(true);
        let started = self.archive.start_file(format!("{name}.npy"), options).map_err(io::Error::from);
        started.and_then(|()| write(&mut self.archive)).map_err(|error| file_error(&self.path, error))?;
        match self.archive.get_ref().map(|sink| &*sink.file) {
            Some(Err(error)) => Err(file_error(&self.path, error)),
            _ => Ok(self),
        }
    }

    /// Ends the archive, and puts it in place.
    pub fn finish(self) -> Result<()> {
        let file = self.archive.finish().map_err(io::Error::from).and_then(|sink| sink.file.0);
        file.and_then(|file| self.replacement.finish(file)).map_err(|error| file_error(&self.path, error))
    }
}

impl fmt::Debug for NpzWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NpzWriter of {} arrays for {}", self.names.len(), self.path.display())
    }
}
