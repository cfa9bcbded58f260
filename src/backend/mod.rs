//! What a back end does: allocate, copy, compile, launch and signal. It knows no array operation.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "gl")]
pub(crate) mod graphics;
mod opencl;
mod vendor;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use vendor::{
    Direction, Factoring, Factors, Matrices, Product, Solver, Substitution, Transform, Vendor, VendorPlan, rough_part,
};

use crate::dtype::DType;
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
    pub vendor: String,
    /// The versions of the device's interface, and of its driver and compiler.
    pub version: String,
    pub driver_version: String,
    pub extensions: Vec<String>,
    pub is_gpu: bool,
    pub has_f64: bool,
    /// Whether a kernel can change an element of 8 bytes atomically.
    pub has_wide_atomics: bool,
    /// Whether its compiler knows it. If not, it is listed but never picked.
    pub can_compile: bool,
    pub memory_bytes: usize,
    /// The largest buffer that its driver promises.
    pub buffer_bytes: usize,
    pub compute_units: usize,
    /// The most work-items in a group.
    pub max_items: usize,
    /// The most groups along each axis of a launch.
    pub max_groups: [usize; 3],
    /// The most work-items along each axis of a group.
    pub max_extents: [usize; 3],
    /// The most local memory of a group.
    pub local_bytes: usize,
    pub parameter_bytes: usize,
    /// What all work-items of a group may keep between them, where a driver puts that on one thread's stack.
    pub stack_bytes: Option<usize>,
    /// The architecture, as in `sm_90`, whose instructions a kernel may spell in PTX. Only NVIDIA's GPUs have one.
    pub ptx: Option<u32>,
    /// Whether its small kernels serve any lengths, and share launches.
    pub merges: bool,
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
    /// Whether it is one of NVIDIA's GPUs from Volta on. Kernels may then use `warp.h`, and wait for groups that are running.
    pub fn has_warps(&self) -> bool {
        self.ptx.is_some_and(|architecture| architecture >= 70)
    }

    pub fn supports(&self, dtype: DType) -> bool {
        dtype.real() != DType::F64 || self.has_f64
    }

    pub fn build_error(&self, log: impl Into<String>) -> Error {
        Error::Build { device: self.to_string(), log: log.into() }
    }
}

/// How a user's source is to be compiled. No string holds a zero byte.
#[derive(Debug, Default)]
pub(crate) struct Build {
    pub options: Vec<String>,
    pub include_dirs: Vec<String>,
    /// C++ name expressions.
    pub instances: Vec<String>,
    /// Whether `complex32` and `complex64` are the shipped header's types, and not the user's own.
    pub has_complex_header: bool,
}

/// Who wrote a source.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Author<'a> {
    /// The generator: every operation must round as written.
    Generator { has_nested_barriers: bool },
    /// A user: the compiler keeps its defaults, and the kernels' parameters are recorded.
    User(&'a Build),
}

/// Whether CUDA's driver takes some bytes for a cubin or a fatbin, and not for PTX.
pub(crate) fn is_cuda_binary(bytes: &[u8]) -> bool {
    [b"\x7fELF", b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"].iter().any(|magic| bytes.starts_with(*magic))
}

/// One device. Its context is made on first use.
pub(crate) trait Driver: Send + Sync {
    fn specs(&self) -> &Specs;
    fn allocate(&self, bytes: usize) -> Result<Arc<dyn Memory>>;
    /// Page-locked host memory, aligned to 16 bytes.
    fn allocate_pinned(&self, bytes: usize) -> Result<Arc<dyn Memory>>;
    fn new_queue(&self) -> Result<Box<dyn Queue>>;
    fn compile(&self, source: &str, author: Author<'_>) -> Result<Box<dyn Module>>;
    /// Loads what [`Module::binary`] gave for a generated source, or on CUDA a user's binary or PTX.
    ///
    /// # Safety
    /// A binary must be whole, since drivers trust the sizes in it.
    unsafe fn load(&self, binary: &[u8]) -> Result<Box<dyn Module>>;

    #[cfg(feature = "gl")]
    fn graphics(&self) -> Option<&dyn graphics::Graphics> {
        None
    }
}

/// A block of memory. It may be dropped while queued work still uses it.
pub(crate) trait Memory: Send + Sync {
    /// The driver's handle: a device pointer or a `cl_mem`. For memory on the host, its address.
    fn raw(&self) -> usize;
}

/// Memory that someone else owns, by its address.
pub(crate) struct Foreign(pub usize);

impl Memory for Foreign {
    fn raw(&self) -> usize {
        self.0
    }
}

/// A compiled source.
pub(crate) trait Module: Send + Sync {
    fn binary(&self) -> Result<Vec<u8>>;
    /// The kernels of a user's source, if the driver can list them.
    fn names(&self) -> Result<Option<Vec<String>>>;
    fn function(&self, name: &str) -> Result<Arc<dyn Function>>;

    /// A variable of the module, and its size.
    fn global(&self, name: &str) -> Result<(Arc<dyn Memory>, usize)> {
        Err(no_globals(name))
    }
}

pub(crate) fn no_globals(name: &str) -> Error {
    Error::argument("find a global", format!("only a CUDA library can have one such as `{name}`"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passing {
    Value,
    Pointer,
    /// OpenCL's pointer to local memory, whose argument is a size.
    Local,
    /// OpenCL's images and samplers.
    Opaque,
}

/// What the driver can tell about one parameter of a kernel.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    pub passing: Option<Passing>,
    /// The size of a value.
    pub size: Option<usize>,
    /// The real type that a value, or what a pointer points at, is made of.
    pub element: Option<DType>,
    /// The type as the source spells it.
    pub declared: Option<String>,
}

/// What the driver can tell about a kernel.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub name: String,
    /// The most work-items in a group, and the number that the device runs in step.
    pub max_items: usize,
    pub multiple: usize,
    /// The local memory that the source declares.
    pub local_bytes: usize,
    /// The group that the source insists on.
    pub required_items: Option<[usize; 3]>,
    pub slots: Option<Vec<Slot>>,
}

impl Profile {
    /// Refuses a group that is larger than this kernel's own limit, which may be below its device's.
    pub fn check_group(&self, items: usize) -> Result<()> {
        let reason = || format!("its group has {items} work-items; the kernel allows {}", self.max_items);
        if items <= self.max_items {
            Ok(())
        } else {
            Err(Error::Launch { kernel: self.name.clone(), reason: reason() })
        }
    }

    /// Of a kernel that runs on the host, and has no groups.
    pub fn unlimited(name: String) -> Self {
        Self { name, max_items: usize::MAX, multiple: 1, local_bytes: 0, required_items: None, slots: None }
    }
}

/// Calls `launch` with a power of two up to `most` as its largest group, and with half of that while it is refused.
/// A kernel's own limit is known only once it has been built.
pub(crate) fn with_fitting_group<T>(most: usize, mut launch: impl FnMut(usize) -> Result<T>) -> Result<T> {
    let mut items = 1 << most.ilog2();
    loop {
        match launch(items) {
            Err(Error::Launch { .. }) if items > 1 => items /= 2,
            outcome => return outcome,
        }
    }
}

/// A kernel that can be launched. It keeps its module alive.
pub(crate) trait Function: Any + Send + Sync {
    fn profile(&self) -> &Profile;
}

#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    Buffer(&'a Arc<dyn Memory>),
    Null,
    Bytes(&'a [u8]),
    /// So many bytes of local memory, on OpenCL.
    Local(usize),
}

impl Arg<'_> {
    /// The driver's handle of a buffer, and 0 for anything else.
    pub fn raw(&self) -> usize {
        if let Self::Buffer(memory) = self { memory.raw() } else { 0 }
    }
}

/// The number of groups, and of work-items in each, along x, y and z.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub groups: [usize; 3],
    pub items: [usize; 3],
    /// How many of the three axes the kernel is told about.
    pub rank: usize,
    /// The dynamic shared memory of each group, on CUDA.
    pub local_bytes: usize,
}

/// Runs work in order. No call but [`finish`](Self::finish) waits for the device.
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

    /// As [`record`](Self::record), for a signal that also notes when it fires.
    fn record_time(&self) -> Result<Box<dyn Signal>> {
        self.record()
    }

    /// Waits until all work queued so far has ended. Even after an error, none of it touches the host's memory any more.
    fn finish(&self) -> Result<()> {
        self.record()?.wait()
    }

    /// The driver's handles of the queue and of its context, which it makes the calling thread's.
    fn native(&self) -> Result<[usize; 2]>;

    /// Holds back later work until `signal`, which is of the same device, has fired.
    fn wait_for(&self, signal: &dyn Signal) -> Result<()>;

    fn vendor(&self) -> Option<&dyn Vendor> {
        None
    }

    /// Hands queued work to the device, for a driver that holds it back.
    fn submit(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Signal: Any + Send + Sync {
    fn wait(&self) -> Result<()>;
    fn has_fired(&self) -> Result<bool>;
    /// The device's time since `earlier`, or 0 if that is later. Both come from [`Queue::record_time`], and have fired.
    fn time_since(&self, earlier: &dyn Signal) -> Result<Duration>;
}

/// A back end's own type behind one of the traits.
fn own<T: Any>(object: &dyn Any) -> &T {
    object.downcast_ref().expect("callers check that things of two devices never meet")
}
