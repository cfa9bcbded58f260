//! Saves an array as a `.npy` file.
//! Invariant: a reader finds the old file or the whole new one, never a part.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::file_error;
use super::header::Header;
use crate::array::{Element, OffloadArray, as_bytes};
use crate::error::Result;

impl<T: Element> OffloadArray<T> {
    /// Reads the array and saves it in NumPy's format, at exactly `path`. One in Fortran order is saved so; any other
    /// in C order. If this fails, a file that was at `path` is unchanged.
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let fortran = self.is_fortran_layout();
        let elements = if fortran { self.t().to_vec()? } else { self.to_vec()? };
        let header = Header { dtype: T::DTYPE, shape: self.shape().to_vec(), fortran, big_endian: false };
        let saved = replace(path, |file| {
            header.write(file)?;
            file.write_all(as_bytes(&elements))
        });
        saved.map_err(|error| file_error(path, error))
    }
}

/// Writes a new file beside `path`, and renames it into place.
fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A rename would put a file in the place of a pipe or a device.
        return write(&mut File::create(path)?);
    }
    // A symbolic link stays one.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    // `tempfile`'s own way to create a file makes it private to its owner.
    let mut new = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    write(new.as_file_mut())?;
    new.as_file().sync_all()?;
    new.persist(&target).map(drop).map_err(|failure| failure.error)
}
