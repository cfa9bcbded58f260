//! What a back end does: allocate, copy, compile, launch and signal. It knows no array operation.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod opencl;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};

/// The kind of a [`Device`](crate::Device).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The host's own cores.
    Cpu,
    /// A device of an OpenCL platform.
    OpenCl,
    /// An NVIDIA GPU, through CUDA.
    Cuda,
}

impl Backend {
    /// In order of preference.
    pub(crate) const ALL: [Self; 3] = [Self::Cuda, Self::OpenCl, Self::Cpu];

    /// The back end's devices, or why it has none.
    pub(crate) fn discover(self) -> Result<Vec<Box<dyn Driver>>, String> {
        match self {
            Self::Cpu => Ok(vec![Box::new(cpu::Cpu::new())]),
            Self::OpenCl => opencl::discover(),
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::discover(),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => Err("this build lacks the feature `cuda`".into()),
        }
    }
}

/// Prints the name that [`Device::open`](crate::Device::open) takes.
impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a device is, and its limits.
#[derive(Clone, Debug)]
pub(crate) struct Specs {
    pub backend: Backend,
    /// Its number among the back end's devices.
    pub index: usize,
    pub name: String,
    /// Whatever, besides the name, decides what the compiler makes of a source.
    pub compiler: String,
    pub is_gpu: bool,
    pub has_f64: bool,
    pub memory_bytes: usize,
    pub compute_units: usize,
    /// The most work-items in a group.
    pub max_items: usize,
    /// The most groups along each axis of a launch.
    pub max_groups: [usize; 3],
    /// The most work-items along each axis of a group.
    pub max_extents: [usize; 3],
    pub local_bytes: usize,
    pub parameter_bytes: usize,
}

impl fmt::Display for Specs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.backend {
            Backend::Cpu => f.pad(&format!("cpu ({})", self.name)),
            backend => f.pad(&format!("{backend}:{} ({})", self.index, self.name)),
        }
    }
}

impl Specs {
    pub fn build_error(&self, log: impl Into<String>) -> Error {
        Error::Build { device: self.to_string(), log: log.into() }
    }
}

/// Who wrote a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// The generator: every operation must round as written.
    Generator,
    /// A user: the compiler keeps its defaults, and the kernels' parameters are recorded.
    User,
}

/// One device. Its context is made on first use.
pub(crate) trait Driver: Send + Sync {
    fn specs(&self) -> &Specs;
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>>;
    /// Page-locked host memory, aligned to 16 bytes.
    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>>;
    fn new_queue(&self) -> Result<Box<dyn Queue>>;
    fn compile(&self, source: &str, author: Author) -> Result<Box<dyn Module>>;
    /// Loads what [`Module::binary`] gave for a generated source.
    fn load(&self, binary: &[u8]) -> Result<Box<dyn Module>>;
}

/// A block of memory. It may be dropped while queued work still uses it.
pub trait Memory: Send + Sync {
    /// The driver's handle: a device pointer or a `cl_mem`. For memory on the host, its address.
    fn raw(&self) -> usize;
}

/// A compiled source.
pub(crate) trait Module: Send + Sync {
    fn binary(&self) -> Result<Vec<u8>>;
    /// The kernels of a user's source.
    fn names(&self) -> Result<Vec<String>>;
    fn function(&self, name: &str) -> Result<Arc<dyn Function>>;
}

/// What the driver can tell about one parameter of a kernel.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub is_pointer: Option<bool>,
    pub size: Option<usize>,
}

/// A kernel that can be launched. It keeps its module alive.
pub(crate) trait Function: Any + Send + Sync {
    /// The most work-items in a group.
    fn max_items(&self) -> usize;
    /// The parameters of a user's kernel.
    fn slots(&self) -> &[Slot];
}

#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    Buffer(&'a Arc<dyn Memory>),
    Null,
    Bytes(&'a [u8]),
}

/// The number of groups, and of work-items in each, along x, y and z.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub groups: [usize; 3],
    pub items: [usize; 3],
    /// How many of the three axes the kernel is told about.
    pub rank: usize,
}

/// Runs work in order. No call waits for the device.
pub(crate) trait Queue: Any + Send + Sync {
    /// # Safety
    /// Both ranges must be in bounds, and `from` must stay unchanged until a later signal has fired.
    unsafe fn upload(&self, to: &Arc<dyn Memory>, offset: usize, from: *const u8, bytes: usize) -> Result<()>;

    /// # Safety
    /// Both ranges must be in bounds, and `to` must stay valid and untouched until a later signal has fired.
    unsafe fn download(&self, from: &Arc<dyn Memory>, offset: usize, to: *mut u8, bytes: usize) -> Result<()>;

    /// # Safety
    /// The arguments must be those that the kernel declares, and it must stay inside their buffers.
    unsafe fn launch(&self, function: &Arc<dyn Function>, grid: &Grid, args: &[Arg<'_>]) -> Result<()>;

    /// A signal that fires when all work queued so far has ended. It submits that work.
    fn record(&self) -> Result<Box<dyn Signal>>;

    /// Holds back later work until `signal`, which is of the same device, has fired.
    fn wait_for(&self, signal: &dyn Signal) -> Result<()>;

    /// Hands queued work to the device, for a driver that holds it back.
    fn submit(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Signal: Any + Send + Sync {
    fn wait(&self) -> Result<()>;
    fn has_fired(&self) -> Result<bool>;
}

/// A back end's own type behind one of the traits.
fn own<T: Any>(object: &dyn Any) -> &T {
    object.downcast_ref().expect("callers check that things of two devices never meet")
}
