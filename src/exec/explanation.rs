//! What [`explain`](crate::OffloadArray::explain) tells.

use std::fmt;

/// The kernels that computing an array would launch, in order. Made by
/// [`OffloadArray::explain`](crate::OffloadArray::explain). It prints one line a kernel, and with `{:#}` their sources.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// None if the array is computed already.
    pub kernels: Vec<PlannedKernel>,
}

/// One kernel of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedKernel {
    /// The name that profilers show: its first operations, its type and its loop shape.
    pub name: String,
    /// The points that it visits.
    pub points: usize,
    /// The number of arrays that it reads.
    pub inputs: usize,
    /// The number of arrays that it writes.
    pub outputs: usize,
    /// The memory that its outputs take, beyond that of inputs which they overwrite.
    pub new_bytes: usize,
    /// 2 for a reduction that needs a second launch to end; else 1.
    pub launches: usize,
    /// Its OpenCL or CUDA text. The CPU device has none.
    pub source: Option<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kernels.is_empty() {
            return write!(f, "no kernels: the array is computed already");
        }
        for (number, kernel) in (1..).zip(&self.kernels) {
            let PlannedKernel { name, points, inputs, outputs, new_bytes, .. } = kernel;
            let separator = if number > 1 { "\n" } else { "" };
            write!(
                f,
                "{separator}{number}. {name}: {points} points, {inputs} in, {outputs} out, {new_bytes} new bytes"
            )?;
            if let Some(source) = kernel.source.as_ref().filter(|_| f.alternate()) {
                write!(f, "\n{source}")?;
            }
        }
        Ok(())
    }
}
