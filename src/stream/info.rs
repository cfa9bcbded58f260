//! What a device tells about itself.

use super::Device;
use crate::backend::Backend;

/// A device's make and limits. Made by [`Device::info`].
///
/// The CPU device has no groups of work-items, so it gives `None` for their limits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that its driver gives it.
    pub name: String,
    /// Its maker; empty for the CPU device.
    pub vendor: String,
    /// The back end that runs it.
    pub backend: Backend,
    /// Whether it is a GPU.
    pub is_gpu: bool,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// Its multiprocessors, or the CPU device's threads.
    pub compute_units: usize,
    /// The most work-items in a group.
    pub max_group_size: Option<usize>,
    /// The most work-items along each axis of a group.
    pub max_group_extents: Option<[usize; 3]>,
    /// The most local (CUDA: shared) memory of a group.
    pub max_local_bytes: Option<usize>,
    /// Whether it computes in `f64`.
    pub has_f64: bool,
    /// Its OpenCL extensions.
    pub extensions: Vec<String>,
    /// Its OpenCL version, its CUDA architecture such as `sm_90`, or the CPU's architecture.
    pub version: String,
    /// The version of its driver, and on CUDA that of NVRTC.
    pub driver_version: String,
}

impl Device {
    /// Its make and limits.
    pub fn info(&self) -> DeviceInfo {
        let specs = self.engine.runtime.specs.clone();
        let has_groups = specs.backend != Backend::Cpu;
        DeviceInfo {
            name: specs.name,
            vendor: specs.vendor,
            backend: specs.backend,
            is_gpu: specs.is_gpu,
            memory_bytes: specs.memory_bytes as u64,
            compute_units: specs.compute_units,
            max_group_size: has_groups.then_some(specs.max_items),
            max_group_extents: has_groups.then_some(specs.max_extents),
            max_local_bytes: has_groups.then_some(specs.local_bytes),
            has_f64: specs.has_f64,
            extensions: specs.extensions,
            version: specs.version,
            driver_version: specs.driver_version,
        }
    }
}
