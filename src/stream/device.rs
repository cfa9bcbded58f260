//! A device as users see it.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::{Stream, registry};
use crate::backend::Backend;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::handle::{Engine, StreamState};
use crate::runtime::Stats;
use crate::settings;

/// A CUDA GPU, an OpenCL device or the CPU's cores. Opening one twice gives the same device.
///
/// ```
/// # use offload_array::prelude::*;
/// for device in Device::all() {
///     println!("{device}");
/// }
/// assert_eq!(Device::open("cpu")?, Device::cpu());
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) engine: &'static Engine,
}

impl Device {
    /// Every device: CUDA's, then OpenCL's, then the CPU.
    pub fn all() -> Vec<Self> {
        Backend::ALL.into_iter().flat_map(Self::all_of).collect()
    }

    pub(crate) fn all_of(backend: Backend) -> impl Iterator<Item = Self> + Clone {
        registry::engines(backend).iter().map(|&engine| Self { engine })
    }

    /// The device that `OFFLOAD_DEVICE` names, or else the first CUDA GPU, the first OpenCL GPU, or the CPU.
    ///
    /// Some GPUs lack `f64`. A program that needs it asks [`best_for`](Self::best_for).
    pub fn best() -> Result<Self> {
        Self::best_supporting(DType::F32)
    }

    pub(crate) fn best_supporting(dtype: DType) -> Result<Self> {
        let Some(name) = settings::device() else {
            let gpu = Backend::ALL.into_iter().find_map(|backend| registry::first_gpu(backend, dtype));
            return Ok(gpu.map_or_else(Self::cpu, |engine| Self { engine }));
        };
        let device = Self::named(&name, dtype)?;
        let refusal = || Error::UnsupportedType { device: format!("{device}, which OFFLOAD_DEVICE names,"), dtype };
        device.supports(dtype).then(|| device.clone()).ok_or_else(refusal)
    }

    /// The host's own cores. It needs no driver.
    pub fn cpu() -> Self {
        Self { engine: registry::engines(Backend::Cpu)[0] }
    }

    /// Opens `cpu`, `opencl` or `cuda`, each with an optional `:N`. Bare `opencl` prefers a GPU. Letter case and
    /// outer spaces do not matter. The error lists the devices, and says why a back end has none.
    pub fn open(name: &str) -> Result<Self> {
        Self::named(name, DType::F32)
    }

    fn named(name: &str, dtype: DType) -> Result<Self> {
        registry::named(name, dtype).map(|engine| Self { engine }).ok_or_else(|| registry::no_device(name))
    }

    /// The name that its driver gives it.
    pub fn name(&self) -> &str {
        &self.engine.runtime.specs.name
    }

    /// The back end that runs it.
    pub fn backend(&self) -> Backend {
        self.engine.runtime.specs.backend
    }

    /// Whether it is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.engine.runtime.specs.is_gpu
    }

    /// Whether it computes in a type. Some OpenCL devices lack `f64`.
    pub fn supports(&self, dtype: DType) -> bool {
        self.engine.runtime.specs.supports(dtype)
    }

    /// A new queue of work.
    pub fn new_stream(&self) -> Result<Stream> {
        StreamState::new(self.engine).map(|state| Stream { state })
    }

    /// Its counters, over all its streams.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Sets [`Stats::peak_bytes`] to the bytes now in use.
    pub fn reset_peak_bytes(&self) {
        self.engine.settled().reset_peak();
    }

    /// Bounds the memory of its arrays and its pool together, or lifts the bound. Stored arrays are never harmed.
    pub fn set_memory_limit(&self, bytes: Option<u64>) {
        self.engine.settled().set_memory_limit(bytes.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX)));
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.engine, other.engine)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.engine, state);
    }
}

/// Prints what [`Device::open`] takes, then the device's own name: `cuda:0 (NVIDIA H100)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.engine.runtime.specs.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
