//! A file whose writer never sees it fail. The `zip` crate finishes an archive when it is dropped, and prints any error
//! of that on stderr.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::panic::AssertUnwindSafe;

/// After its first failure it keeps that, discards what it is given, and only counts.
pub(super) struct Sink {
    /// An `io::Error` alone would cost `NpzWriter` its unwind safety.
    pub file: AssertUnwindSafe<io::Result<File>>,
    position: u64,
    len: u64,
}

impl Sink {
    /// The file must be empty.
    pub fn new(file: File) -> Self {
        Self { file: AssertUnwindSafe(Ok(file)), position: 0, len: 0 }
    }

    fn pass_on(&mut self, call: impl FnOnce(&mut File) -> io::Result<()>) {
        if let Ok(Err(error)) = self.file.as_mut().map(call) {
            *self.file = Err(error);
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pass_on(|file| file.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Sink {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.pass_on(|file| file.seek(to).map(drop));
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(step) => self.len.saturating_add_signed(step),
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
