//! A kernel as a pass sees it: what it computes, and where each of its points reads and writes.

use super::super::lower::{Lowering, Space};
use super::super::outline::Slot;
use super::super::program::Fused;
use super::super::survey::Arguments;
use super::super::terms::Values;
use crate::ir::Kernel;

/// A kernel of up to three axes, with no reduction and no index. It may be small, as a write to an edge is.
pub(crate) struct Sweep {
    /// It has been expanded, and has only its instructions, stores and buffers.
    pub(super) kernel: Kernel,
    pub(super) space: Space,
    /// The elements of each buffer.
    pub(super) lens: Vec<usize>,
    pub(super) windows: usize,
    pub(super) scalar_words: usize,
}

impl Sweep {
    pub fn new(fused: &Fused, values: &Values, work: Arguments<'_>) -> Option<Self> {
        let has_index = !fused.checks.is_empty() || fused.accesses.iter().any(|access| access.is_gather);
        if !fused.is_map() || has_index || values[fused.points].rank() > 3 {
            return None;
        }
        // A copy has no node until it runs.
        let len_of = |slot: Slot| Some(work.graph[*work.survey.nodes.get(slot.index())?].len);
        let lens = fused.buffers.iter().map(|buffer| len_of(buffer.node)).collect::<Option<_>>()?;
        let mut space = Space::default();
        space.take(fused, values);
        let kernel = Lowering::new(fused).lowered.kernel.expanded();
        Some(Self { kernel, space, lens, windows: fused.windows.len(), scalar_words: fused.scalar_words })
    }

    pub fn shape(&self) -> &[usize] {
        &self.space.shape
    }

    pub fn points(&self) -> usize {
        self.shape().iter().product()
    }

    /// No offset that it reaches or counts is further from 0.
    pub(super) fn furthest_offset(&self) -> usize {
        let reach = |access: usize| {
            let steps = self.space.strides_of(access).iter().zip(self.shape());
            let steps = steps.map(|(stride, &len)| stride.unsigned_abs().saturating_mul(len));
            steps.fold(self.space.reaches[access].offset.unsigned_abs(), usize::saturating_add)
        };
        (0..self.space.reaches.len()).map(reach).max().unwrap_or(0)
    }

    /// The buffer of each of its results.
    pub fn targets(&self) -> impl Iterator<Item = usize> {
        self.kernel.stores.iter().map(|store| self.space.reaches[store.access].buffer.expect("a store has a buffer"))
    }
}
