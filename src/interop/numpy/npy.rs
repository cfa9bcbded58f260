//! Loads one array in NumPy's format onto a device.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use num_complex::{Complex32, Complex64};
use parking_lot::Mutex;

use super::file_error;
use super::header::Header;
use super::storage::Storage;
use crate::array::{Element, OffloadArray};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::runtime::fresh_host_memory;
use crate::stream::{Device, Stream};

/// An array in a `.npy` file or an [`Npz`](crate::Npz) archive, of which only the header has been read.
///
/// Format versions 1 to 3, both byte orders, and C and Fortran order are read. Anything else, and a file that is
/// shorter than its header claims, is an [`Error::File`].
///
/// ```
/// # use offload_array::prelude::*;
/// use offload_array::{DType, Npy};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("counts.npy");
/// let stream = Device::best()?.new_stream()?;
/// stream.array(&[1_i16, 2, 3])?.save_npy(&path)?;
///
/// let npy = Npy::open(&path)?;
/// assert_eq!((npy.dtype(), npy.shape()), (DType::I16, &[3][..]));
/// assert_eq!(npy.load_as::<f32>(&stream)?.to_vec()?, [1.0, 2.0, 3.0]);
/// # Ok::<(), offload_array::Error>(())
/// ```
pub struct Npy {
    path: PathBuf,
    storage: Storage,
    header: Header,
    data_start: u64,
}

impl Npy {
    /// Opens a `.npy` file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_for(path.as_ref(), None)
    }

    fn open_for(path: &Path, wanted: Option<DType>) -> Result<Self> {
        let file = File::open(path).map_err(|error| file_error(path, error))?;
        Self::new(path, Storage::File(Mutex::new(file)), wanted)
    }

    pub(super) fn new(path: &Path, storage: Storage, wanted: Option<DType>) -> Result<Self> {
        let failed = |error| file_error(path, storage.explain(error));
        let (header, data_start) = storage.read(|reader| Header::read(reader, wanted)).map_err(failed)?;
        let max_bytes = storage.max_bytes().map_err(failed)?;
        let npy = Self { path: path.to_owned(), storage, header, data_start };
        npy.check_length(max_bytes.saturating_sub(data_start))?;
        Ok(npy)
    }

    /// The type of the stored elements.
    pub fn dtype(&self) -> DType {
        self.header.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// Copies the array to a device, in the memory order that it is stored in. `T` must be the stored type.
    pub fn load<T: Element>(&self, stream: &Stream) -> Result<OffloadArray<T>> {
        if T::DTYPE != self.dtype() {
            return Err(self.error(format!("it holds {}, not {}; `Npy::load_as` converts", self.dtype(), T::DTYPE)));
        }
        stream.state.upload(&self.elements()?, self.header.layout(), T::DTYPE).map(OffloadArray::new)
    }

    /// Copies the array to a device, and converts it there as [`cast`](OffloadArray::cast) does.
    /// A stored type that the device lacks is converted on the CPU.
    pub fn load_as<T: Element>(&self, stream: &Stream) -> Result<OffloadArray<T>> {
        stream.state.engine().runtime.check_type(T::DTYPE)?;
        if !stream.device().supports(self.dtype()) {
            return self.load_as::<T>(&Device::cpu().new_stream()?)?.to_stream(stream);
        }
        Ok(match self.dtype() {
            DType::Bool => self.load::<bool>(stream)?.cast(),
            DType::I8 => self.load::<i8>(stream)?.cast(),
            DType::I16 => self.load::<i16>(stream)?.cast(),
            DType::I32 => self.load::<i32>(stream)?.cast(),
            DType::I64 => self.load::<i64>(stream)?.cast(),
            DType::U8 => self.load::<u8>(stream)?.cast(),
            DType::U16 => self.load::<u16>(stream)?.cast(),
            DType::U32 => self.load::<u32>(stream)?.cast(),
            DType::U64 => self.load::<u64>(stream)?.cast(),
            DType::F16 => self.load::<half::f16>(stream)?.cast(),
            DType::Bf16 => unreachable!("NumPy has no such type"),
            DType::F32 => self.load::<f32>(stream)?.cast(),
            DType::F64 => self.load::<f64>(stream)?.cast(),
            DType::Complex32 => self.load::<Complex32>(stream)?.cast(),
            DType::Complex64 => self.load::<Complex64>(stream)?.cast(),
        })
    }

    /// The stored elements, as valid little-endian values.
    fn elements(&self) -> Result<Vec<u8>> {
        let count = self.header.data_bytes();
        let mut bytes = fresh_host_memory::<u8>(count)?;
        self.storage.read_range(self.data_start, count as u64, &mut bytes).map_err(|error| self.error(error))?;
        self.check_length(bytes.len() as u64)?;
        if self.header.big_endian {
            bytes.chunks_exact_mut(self.dtype().real().size()).for_each(<[u8]>::reverse);
        }
        if self.dtype() == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(bytes)
    }

    fn check_length(&self, found: u64) -> Result<()> {
        let needed = self.header.data_bytes() as u64;
        if found >= needed {
            return Ok(());
        }
        let (shape, dtype) = (self.shape(), self.dtype());
        Err(self.error(format!("it is truncated: shape {shape:?} of {dtype} needs {needed} bytes, and it has {found}")))
    }

    fn error(&self, reason: impl ToString) -> Error {
        file_error(&self.path, self.storage.explain(reason))
    }
}

impl fmt::Debug for Npy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Npy of {} and shape {:?} in {}", self.dtype(), self.shape(), self.path.display())
    }
}

impl Stream {
    /// Loads a `.npy` file that holds elements of type `T`. [`Npy`] inspects a file first, and converts types.
    pub fn load_npy<T: Element>(&self, path: impl AsRef<Path>) -> Result<OffloadArray<T>> {
        Npy::open_for(path.as_ref(), Some(T::DTYPE))?.load(self)
    }
}
