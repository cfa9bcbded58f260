//! What users write: a text for each dialect, and closures for the CPU.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Args;
use super::host::HostFunction;
use crate::error::Result;

/// Kernels for some or all back ends. [`Device::compile`](crate::Device::compile) takes those of its own.
#[derive(Clone, Default)]
#[must_use]
pub struct Source {
    pub(super) opencl: Option<String>,
    pub(super) cuda: Option<String>,
    pub(super) rust: BTreeMap<String, HostFunction>,
}

impl Source {
    /// A source without kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the OpenCL C text.
    pub fn opencl(self, text: impl Into<String>) -> Self {
        Self { opencl: Some(text.into()), ..self }
    }

    /// Sets the CUDA C++ text. Kernels are found by name if they are `extern "C"`.
    pub fn cuda(self, text: impl Into<String>) -> Self {
        Self { cuda: Some(text.into()), ..self }
    }

    /// Adds a kernel for the CPU device. It is called once a launch, and may use rayon.
    ///
    /// If it panics or returns an error, its `&mut` arguments fail.
    pub fn rust(
        mut self,
        name: impl Into<String>,
        kernel: impl Fn(Args<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.rust.insert(name.into(), Arc::new(kernel));
        self
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Source");
        fields.field("opencl", &self.opencl).field("cuda", &self.cuda).field("rust", &self.rust.keys()).finish()
    }
}
