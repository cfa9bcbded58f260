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
        let Some((mut new, target)) = self.0 else { return Ok(()) };
        sync(&file)?;
        drop(file);
        // On Windows, `tempfile`'s own rename fails while anyone has the old file open, and this one does not.
        fs::rename(&new, target).map(|()| new.disable_cleanup(true))
    }
}

/// Waits until a file is on its disk, as far as its volume can tell. On macOS `sync_all` also asks the drive to empty
/// its cache, which network volumes refuse.
#[cfg(unix)]
fn sync(file: &File) -> io::Result<()> {
    let refusals = [libc::ENOTSUP, libc::EOPNOTSUPP, libc::ENOTTY, libc::EINVAL];
    let is_refusal = |error: &io::Error| error.raw_os_error().is_some_and(|code| refusals.contains(&code));
    let plain_sync = || {
        // SAFETY: the file is open.
        let status = unsafe { libc::fsync(std::os::fd::AsRawFd::as_raw_fd(file)) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    let synced = file.sync_all().or_else(|error| if is_refusal(&error) { plain_sync() } else { Err(error) });
    synced.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })
}

#[cfg(not(unix))]
fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_volume_that_refuses_to_sync_is_no_failure() {
        let file = std::fs::File::create("/dev/null").unwrap();
        assert!(file.sync_all().is_err());
        super::sync(&file).unwrap();
    }
}
