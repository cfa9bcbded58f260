//! Compiled kernels on disk. The cache may be missing, read-only, damaged or shared: that costs only a compile.
//!
//! A file holds a CRC-32 of the rest, the key's length, the whole key, and the binary.

use std::fs;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_BYTES: u64 = 256 << 20;
/// The folder is measured at a process's first write, and then after this many.
const WRITES_PER_TRIM: usize = 64;
const EXTENSION: &str = "kernel";

pub(super) struct Cache {
    folder: PathBuf,
    writes: AtomicUsize,
}

impl Cache {
    /// The cache in `OFFLOAD_CACHE_DIR`, else in the platform's cache folder.
    pub fn open() -> Option<&'static Self> {
        static CACHE: OnceLock<Option<Cache>> = OnceLock::new();
        let open = || {
            let chosen = std::env::var_os("OFFLOAD_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
            let folder = chosen.or_else(|| Some(dirs::cache_dir()?.join("offload-array")))?;
            Some(Self { folder, writes: AtomicUsize::new(0) })
        };
        CACHE.get_or_init(open).as_ref()
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", rustc_hash::FxBuildHasher.hash_one(key)))
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.path(key);
        let is_usable = |file: fs::Metadata| file.is_file() && file.len() <= MAX_BYTES && is_own(&file);
        let contents = fs::metadata(&path).is_ok_and(is_usable).then(|| fs::read(&path).ok())??;
        let (checksum, rest) = contents.split_first_chunk()?;
        let binary = rest.strip_prefix(&key.len().to_le_bytes())?.strip_prefix(key.as_bytes())?;
        (u32::from_le_bytes(*checksum) == crc32fast::hash(rest) && !binary.is_empty()).then(|| binary.to_vec())
    }

    pub fn write(&self, key: &str, binary: &[u8]) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.folder)?;
        let rest = [&key.len().to_le_bytes(), key.as_bytes(), binary].concat();
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&crc32fast::hash(&rest).to_le_bytes())?;
        file.write_all(&rest)?;
        file.persist(self.path(key))?;
        if self.writes.fetch_add(1, Relaxed).is_multiple_of(WRITES_PER_TRIM) { self.trim() } else { Ok(()) }
    }

    /// Removes the oldest kernels beyond the size limit. Other files in the folder are left alone.
    fn trim(&self) -> io::Result<()> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let path = entry.ok()?.path();
            let file = fs::metadata(&path).ok().filter(|_| path.extension().is_some_and(|end| end == EXTENSION))?;
            Some((file.modified().ok()?, file.len(), path))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.filter_map(describe).collect();
        files.sort_unstable();
        let mut kept = 0;
        for (_, len, path) in files.into_iter().rev() {
            kept += len;
            if kept > MAX_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// A binary is code, so one that another user wrote is never run.
#[cfg(unix)]
fn is_own(file: &fs::Metadata) -> bool {
    // SAFETY: `geteuid` only reads.
    std::os::unix::fs::MetadataExt::uid(file) == unsafe { libc::geteuid() }
}

#[cfg(not(unix))]
fn is_own(_: &fs::Metadata) -> bool {
    true
}
