//! Where the bytes of a stored array lie: in a file of their own, or in a member of an archive.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use parking_lot::Mutex;
use zip::{CompressionMethod, ZipArchive};

/// Deflate cannot pack more bytes than this into one.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// An open `.npz` file.
pub(super) struct Archive {
    pub members: Mutex<ZipArchive<File>>,
    pub file_bytes: u64,
}

pub(super) enum Storage {
    File(Mutex<File>),
    Member { archive: Arc<Archive>, index: usize, name: String },
}

impl Storage {
    /// The most bytes that reading can give.
    pub fn max_bytes(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.lock().metadata()?.len()),
            Self::Member { archive, index, .. } => {
                let mut members = archive.members.lock();
                let member = members.by_index_raw(*index)?;
                // The archive's directory can lie too.
                let packed = member.compressed_size().min(archive.file_bytes);
                let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_DEFLATE_RATIO };
                Ok(member.size().min(packed.saturating_mul(ratio)))
            }
        }
    }

    /// Calls `consume` with a reader at the first byte.
    pub fn read<R>(&self, consume: impl FnOnce(&mut dyn Read) -> io::Result<R>) -> io::Result<R> {
        match self {
            Self::File(file) => {
                let mut file = file.lock();
                file.rewind()?;
                consume(&mut *file)
            }
            Self::Member { archive, index, .. } => consume(&mut archive.members.lock().by_index(*index)?),
        }
    }

    /// Appends up to `count` bytes, from `start` on, to `bytes`.
    pub fn read_range(&self, start: u64, count: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        self.read(|reader| {
            io::copy(&mut reader.take(start), &mut io::sink())?;
            reader.take(count).read_to_end(bytes)?;
            if matches!(self, Self::Member { .. }) {
                // A member's checksum is compared only at its end.
                io::copy(reader, &mut io::sink())?;
            }
            Ok(())
        })
    }

    /// `reason`, saying which array of an archive it is about.
    pub fn explain(&self, reason: impl ToString) -> String {
        match self {
            Self::File(_) => reason.to_string(),
            Self::Member { name, .. } => format!("array `{name}`: {}", reason.to_string()),
        }
    }
}
