//! Finds the arrays of a `.npz` archive.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use zip::ZipArchive;

use super::header::read_word;
use super::storage::{Archive, Storage};
use super::{Npy, file_error};
use crate::array::{Element, OffloadArray};
use crate::dtype::DType;
use crate::error::Result;
use crate::stream::Stream;

/// An archive of named arrays, as NumPy's `savez` and `savez_compressed` write.
///
/// ```no_run
/// # use offload_array::prelude::*;
/// let stream = Device::best()?.new_stream()?;
/// let npz = offload_array::Npz::open("survey.npz")?;
/// for name in npz.names() {
///     println!("{name}: mean {}", npz.member(name)?.load_as::<f32>(&stream)?.mean());
/// }
/// # Ok::<(), offload_array::Error>(())
/// ```
pub struct Npz {
    path: PathBuf,
    archive: Arc<Archive>,
    names: Vec<String>,
}

impl Npz {
    /// Opens an archive and reads its directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| file_error(path, error))?;
        let file_bytes = file.metadata().map_err(|error| file_error(path, error))?.len();
        let members = ZipArchive::new(file)
            .map_err(|error| file_error(path, format!("it is not a .npz archive, or is truncated ({error})")))?;
        let names = members.file_names().filter_map(|name| name.strip_suffix(".npy")).map(str::to_owned).collect();
        Ok(Self {
            path: path.to_owned(),
            names,
            archive: Arc::new(Archive { members: Mutex::new(members), file_bytes }),
        })
    }

    /// The names of the arrays, without `.npy`, in the archive's order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Reads the header of one array. As in NumPy, the name may end in `.npy`.
    pub fn member(&self, name: &str) -> Result<Npy> {
        self.member_for(name, None)
    }

    /// The short text that a 0-d array holds.
    pub(crate) fn word(&self, name: &str) -> Result<String> {
        let storage = self.storage(name)?;
        storage.read(read_word).map_err(|error| file_error(&self.path, storage.explain(error)))
    }

    fn member_for(&self, name: &str, wanted: Option<DType>) -> Result<Npy> {
        Npy::new(&self.path, self.storage(name)?, wanted)
    }

    fn storage(&self, name: &str) -> Result<Storage> {
        let index = {
            let members = self.archive.members.lock();
            members.index_for_name(&format!("{name}.npy")).or_else(|| members.index_for_name(name))
        };
        let Some(index) = index else {
            let names = self.names();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(file_error(&self.path, format!("no array named `{name}`; this archive has: {names}")));
        };
        Ok(Storage::Member { archive: self.archive.clone(), index, name: name.to_owned() })
    }
}

impl fmt::Debug for Npz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Npz of {:?} in {}", self.names(), self.path.display())
    }
}

impl Stream {
    /// Loads the array `name`, which holds elements of type `T`, from a `.npz` archive.
    pub fn load_npz<T: Element>(&self, path: impl AsRef<Path>, name: &str) -> Result<OffloadArray<T>> {
        Npz::open(path)?.member_for(name, Some(T::DTYPE))?.load(self)
    }
}
