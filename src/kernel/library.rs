//! Compiled sources and their kernels.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::host::HostFunction;
use super::source::{Prepared, renumbered};
use super::{LaunchSizes, Source};
use crate::backend::{Author, Function, Grid, Module, Profile};
use crate::error::{Error, Result};
use crate::runtime::Activity;
use crate::stream::Device;

#[derive(Clone)]
pub(super) enum Contents {
    Compiled(Arc<dyn Module>),
    Host { functions: BTreeMap<String, HostFunction>, is_rust: bool },
}

/// Kernels that are ready for one device. Made by [`Device::compile`] and [`Device::load_library`].
#[derive(Clone)]
pub struct Library {
    pub(super) device: Device,
    /// `None` if the driver cannot list them.
    names: Option<Vec<String>>,
    pub(super) contents: Contents,
}

pub(super) enum Code {
    Compiled(Arc<dyn Function>),
    Host { function: HostFunction, is_rust: bool, profile: Profile },
}

pub(super) struct Loaded {
    pub device: Device,
    pub code: Code,
    last_launch: Mutex<Option<LaunchSizes>>,
}

/// One kernel of a [`Library`], for [`Stream::invoke`](crate::Stream::invoke). It keeps its library's code alive.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Loaded>);

/// What a compiled kernel allows. Made by [`Kernel::limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelLimits {
    /// The most work-items in a group, which its registers may put below the device's own limit.
    pub max_group_size: usize,
    /// A group runs best if its size is a multiple of this.
    pub preferred_multiple: usize,
    /// The local memory that its source declares.
    pub static_local_bytes: usize,
    /// The most local memory that a launch can add.
    pub max_dynamic_local_bytes: usize,
}

impl Device {
    /// Compiles the part of a source that is meant for this device.
    ///
    /// # Errors
    /// [`Error::Build`] with the compiler's log, which has the source's own line numbers, or if the source has no such
    /// part. [`Error::File`] if one of its files cannot be read.
    pub fn compile(&self, source: &Source) -> Result<Library> {
        let (runtime, start) = (&self.engine.runtime, Instant::now());
        let prepared = source.prepare(&runtime.specs)?;
        let (contents, name, source) = match &prepared {
            Prepared::Rust(functions) => {
                (Contents::Host { functions: (*functions).clone(), is_rust: true }, "closures", "")
            }
            Prepared::Text { name, text, build } => {
                let module =
                    runtime.driver.compile(text, Author::User(build)).map_err(|error| renumbered(error, name, text))?;
                (Contents::Compiled(module.into()), &**name, &**text)
            }
            Prepared::Built(code) => {
                // SAFETY: it is PTX, or the caller of `Source::cubin` has vouched for it.
                (Contents::Compiled(unsafe { runtime.driver.load(code) }?.into()), "prebuilt code", "")
            }
        };
        runtime.note(Activity::Compile { name, source, is_cached: false }, Some(start));
        Library::new(self, contents)
    }
}

impl Library {
    pub(super) fn new(device: &Device, contents: Contents) -> Result<Self> {
        let mut names = match &contents {
            Contents::Compiled(module) => module.names()?,
            Contents::Host { functions, .. } => Some(functions.keys().cloned().collect()),
        };
        names.iter_mut().for_each(|names| names.sort());
        Ok(Self { device: device.clone(), names, contents })
    }

    /// The names of its kernels, sorted. A driver older than CUDA 12.4 lists none for a cubin, yet finds them.
    pub fn names(&self) -> &[String] {
        self.names.as_deref().unwrap_or_default()
    }

    /// The kernel of a name. The error lists the names that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        if self.names.as_ref().is_some_and(|names| !names.iter().any(|known| known == name)) {
            return Err(Error::NoKernel { name: name.into(), available: self.names().to_vec() });
        }
        let code = match &self.contents {
            Contents::Compiled(module) => Code::Compiled(module.function(name)?),
            &Contents::Host { ref functions, is_rust } => {
                Code::Host { function: functions[name].clone(), is_rust, profile: Profile::unlimited(name.into()) }
            }
        };
        Ok(Kernel(Arc::new(Loaded { device: self.device.clone(), code, last_launch: Mutex::default() })))
    }
}

impl Kernel {
    /// Its name in its library.
    pub fn name(&self) -> &str {
        &self.profile().name
    }

    /// What it allows. A kernel on the CPU device has no groups, and so no limits.
    pub fn limits(&self) -> Option<KernelLimits> {
        let Code::Compiled(function) = &self.0.code else { return None };
        let &Profile { max_items, multiple, local_bytes, .. } = function.profile();
        Some(KernelLimits {
            max_group_size: max_items,
            preferred_multiple: multiple,
            static_local_bytes: local_bytes,
            max_dynamic_local_bytes: self.0.device.engine.runtime.specs.local_bytes.saturating_sub(local_bytes),
        })
    }

    /// The sizes that it, or a clone of it, last ran with.
    pub fn last_launch(&self) -> Option<LaunchSizes> {
        *self.0.last_launch.lock()
    }

    pub(super) fn note_launch(&self, &Grid { groups, items, .. }: &Grid, local_bytes: usize) {
        let global = std::array::from_fn(|axis| groups[axis].saturating_mul(items[axis]));
        *self.0.last_launch.lock() = Some(LaunchSizes { global, local: items, groups, total_local_bytes: local_bytes });
    }

    pub(super) fn profile(&self) -> &Profile {
        match &self.0.code {
            Code::Compiled(function) => function.profile(),
            Code::Host { profile, .. } => profile,
        }
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Launch { kernel: self.name().into(), reason: reason.into() }
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Library {:?} on {}", self.names(), self.device)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel `{}` on {}", self.name(), self.0.device)
    }
}
