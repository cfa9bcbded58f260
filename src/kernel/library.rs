//! Compiled sources and their kernels.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Source;
use super::host::HostFunction;
use crate::backend::{Author, Backend, Function, Module};
use crate::error::{Error, Result};
use crate::stream::Device;

#[derive(Clone)]
enum Contents {
    Compiled(Arc<dyn Module>),
    Host(BTreeMap<String, HostFunction>),
}

/// The kernels of a [`Source`], ready for one device.
#[derive(Clone)]
pub struct Library {
    device: Device,
    names: Vec<String>,
    contents: Contents,
}

#[derive(Clone)]
pub(super) enum Code {
    Compiled(Arc<dyn Function>),
    Host(HostFunction),
}

/// One kernel of a [`Library`], for [`Stream::invoke`](crate::Stream::invoke). It keeps its library's code alive.
#[derive(Clone)]
pub struct Kernel {
    pub(super) device: Device,
    pub(super) name: Arc<str>,
    pub(super) code: Code,
}

impl Device {
    /// Compiles the part of a source that is meant for this device. A failed build carries the compiler's log.
    pub fn compile(&self, source: &Source) -> Result<Library> {
        let runtime = &self.engine.runtime;
        let missing =
            |method: &str| runtime.specs.build_error(format!("the source has no part given by `.{method}(…)`"));
        let text = match self.backend() {
            Backend::Cpu if source.rust.is_empty() => return Err(missing("rust")),
            Backend::Cpu => None,
            Backend::OpenCl => Some(source.opencl.as_ref().ok_or_else(|| missing("opencl"))?),
            Backend::Cuda => Some(source.cuda.as_ref().ok_or_else(|| missing("cuda"))?),
        };
        let (mut names, contents) = match text {
            None => (source.rust.keys().cloned().collect(), Contents::Host(source.rust.clone())),
            Some(text) => {
                let module = runtime.driver.compile(text, Author::User)?;
                (module.names()?, Contents::Compiled(module.into()))
            }
        };
        names.sort();
        runtime.counters.compiles.fetch_add(1, Relaxed);
        Ok(Library { device: self.clone(), names, contents })
    }
}

impl Library {
    /// The names of its kernels, sorted.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The kernel of a name. The error lists the names that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        if !self.names.iter().any(|known| known == name) {
            return Err(Error::NoKernel { name: name.into(), available: self.names.clone() });
        }
        let code = match &self.contents {
            Contents::Compiled(module) => Code::Compiled(module.function(name)?),
            Contents::Host(functions) => Code::Host(functions[name].clone()),
        };
        Ok(Kernel { device: self.device.clone(), name: name.into(), code })
    }
}

impl Kernel {
    /// Its name in its library.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Launch { kernel: self.name().into(), reason: reason.into() }
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Library {:?} on {}", self.names, self.device)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel `{}` on {}", self.name, self.device)
    }
}
