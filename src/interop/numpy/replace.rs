//! Writes a new file beside an old one, and renames it into place.
//! Invariant: a reader finds the old file or the whole new one, never a part.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// The new file, which is removed if this is dropped, and where it belongs. A pipe or a device is written directly.
pub(super) struct Replacement(Option<(TempPath, PathBuf)>);

impl Replacement {
    pub fn begin(path: &Path) -> io::Result<(File, Self)> {
        let old = fs::metadata(path).ok();
        if let Some(old) = &old {
            // A rename would not ask whether the old file may be written.
            let file = File::options().write(true).open(path)?;
            if !old.is_file() {
                return Ok((file, Self(None)));
            }
        }
        // A symbolic link stays one.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().unwrap_or(&target);
        // `tempfile`'s own way to create a file makes it private to its owner.
        let (file, new) = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?.into_parts();
        if let Some(old) = old {
            file.set_permissions(old.permissions())?;
        }
        Ok((file, Self(Some((new, target)))))
    }

    pub fn finish(self, file: File) -> io::Result<()> {
        let Some((new, target)) = self.0 else { return Ok(()) };
        file.sync_all()?;
        drop(file);
        new.persist(target).map_err(|failure| failure.error)
    }
}
