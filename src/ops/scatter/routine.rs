//! Writes at indices on a device, in an order that is the same in every run: through a sort, or through tables in local memory.

use std::iter::successors;

use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::sort::keys::Keys;
use crate::ops::support::WARP;
use crate::runtime::{Allocation, LaunchContext, Template};

const RUNS: &str = include_str!("../../../device-kernels/scatter_runs.h");
const TABLES: &str = include_str!("../../../device-kernels/scatter_tables.h");

/// The terms that a work-item folds at each level of the tree.
const CHUNK: usize = 16;
/// A warp's window of a table takes at most so many bytes, and has at least so many bins. Each window reads all terms.
const WINDOW_BYTES: usize = 32 << 10;
const LEAST_WINDOW: usize = 256;
const MAX_WINDOWS: usize = 4;
/// So does each column, in effect.
const MAX_COLUMNS: usize = 4;
/// A part has at least so many terms, and one for each bin. It has at most `LONG_RUN`, or four for each bin.
const SHORT_RUN: usize = 512;
const LONG_RUN: usize = 1 << 13;
const PARTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Update {
    Put,
    Add,
    Min,
    Max,
}

impl Update {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Add => "scatter_add",
            Self::Min => "scatter_min",
            Self::Max => "scatter_max",
        }
    }
}

/// A write to the target's `slabs`, `[outer, len, inner]`, which repeat no element, at `count` indices of their middle axis.
/// The indices are in range, and the values are `[outer, count, inner]`. Both are dense.
#[derive(Clone)]
pub(super) struct Writing {
    pub update: Update,
    /// Of the target, of the values, which only the host lets differ, and of the indices.
    pub dtype: DType,
    pub value: DType,
    pub index: DType,
    pub slabs: Layout,
    pub count: usize,
}

impl Writing {
    pub fn kernel_name(&self) -> String {
        format!("{}_{}", self.update.name(), self.dtype).to_lowercase()
    }
}

fn window(bins: usize, dtype: DType) -> usize {
    bins.next_power_of_two().clamp(LEAST_WINDOW, WINDOW_BYTES / dtype.size())
}

/// The terms of each part, if a sum at `count` indices is best made by [`LaunchContext::add_in_warps`].
pub(super) fn table_run(slabs: &Layout, count: usize, dtype: DType) -> Option<usize> {
    let (bins, inner) = (slabs.shape[1], slabs.shape[2]);
    (count >= bins.max(SHORT_RUN) && bins <= MAX_WINDOWS * window(bins, dtype) && inner <= MAX_COLUMNS)
        .then(|| (count / PARTS).clamp(bins.max(SHORT_RUN), LONG_RUN.max(4 * bins)).next_multiple_of(SHORT_RUN))
}

impl LaunchContext<'_> {
    /// Gives the sums of each part of `run` terms, as `[outer, parts, len, inner]`. The device must have warps.
    pub(super) fn add_in_warps(
        &self,
        own: &Writing,
        run: usize,
        [indices, values]: [&Allocation; 2],
    ) -> Result<Allocation> {
        let ([outer, bins, inner], parts) = ([0, 1, 2].map(|axis| own.slabs.shape[axis]), own.count.div_ceil(run));
        let tables = self.buffer(outer * parts * bins * inner, own.dtype)?;
        let template = Template::new(own.kernel_name() + "_tables", 32, 2 * outer * own.count * inner)
            .of_element(own.dtype)
            .define("INDEX", own.index)
            .define("BITS", window(bins, own.dtype).ilog2())
            .include(WARP)
            .include(TABLES);
        let fields = [("len", own.count), ("bins", bins), ("inner", inner), ("parts", parts), ("run", run)];
        let (groups, uses) = (
            outer * parts * inner * bins.div_ceil(window(bins, own.dtype)),
            [(&tables, true), (indices, false), (values, false)],
        );
        // SAFETY: the buffers have these sizes.
        unsafe { self.launch(template, groups, (&uses, None), &fields) }.map(|()| tables)
    }

    /// Sorts the terms by their indices, and folds each run of one index into the target.
    pub(super) fn scatter_sorted(&self, own: &Writing, [target, indices, values]: [&Allocation; 3]) -> Result<()> {
        let (&Writing { update, dtype, index, count, .. }, slabs) = (own, &own.slabs);
        let columns = slabs.shape[0] * slabs.shape[2];
        let next = |&len: &usize| (len > CHUNK && update != Update::Put).then(|| 2 * len.div_ceil(CHUNK));
        let (sorted, order, levels) = self.without_harm(|| {
            let (keys, mut sorted, mut order) = ((index, slabs.shape[1]), None, None);
            if count <= self.slots(index) {
                order = Some(self.sort(index, [1, count], true, indices)?);
            } else if columns == 1 && dtype != DType::Complex64 {
                sorted = Some(self.sort_pairs(keys, count, indices, Some((dtype, values)))?);
            } else {
                [_, order] = self.sort_pairs(keys, count, indices, None)?.map(Some);
            }
            // A level that passes nothing on still needs buffers to name.
            let room = |len: usize| {
                Ok((
                    len,
                    [
                        self.buffer(next(&len).unwrap_or(1), index)?,
                        self.buffer(next(&len).map_or(1, |len| len * columns), dtype)?,
                    ],
                ))
            };
            Ok((sorted, order, successors(Some(count), next).map(room).collect::<Result<Vec<_>>>()?))
        })?;
        let element = if update == Update::Add || dtype == DType::Complex64 { dtype } else { dtype.unsigned() };
        let mut template = Template::new(own.kernel_name(), self.items(), 2 * (count + CHUNK) * columns)
            .of_element(element)
            .define("INDEX", index)
            .define("POSITION", Self::position_type(count))
            .define("CHUNK", CHUNK)
            .flag("IS_PUT", update == Update::Put)
            .flag("IS_SUM", update == Update::Add)
            .flag("IS_MIN", update == Update::Min);
        if matches!(update, Update::Min | Update::Max) {
            template = Keys(dtype).defined(template);
        }
        let (mut inputs, mut order) = (sorted.as_ref().map_or([indices, values], <[_; 2]>::each_ref), order.as_ref());
        for (len, outputs) in &levels {
            let template = template.clone().flag("HAS_ORDER", order.is_some()).include(RUNS);
            let (writes, reads) =
                ([target, &outputs[0], &outputs[1]], [inputs[0], inputs[1], order.take().unwrap_or(indices)]);
            let uses = [writes.map(|own| (own, true)), reads.map(|own| (own, false))];
            let fields = [
                ("len", *len),
                ("outer", slabs.shape[0]),
                ("inner", slabs.shape[2]),
                ("offset", slabs.offset),
                ("slab_stride", slabs.strides[0] as usize),
                ("index_stride", slabs.strides[1] as usize),
                ("column_stride", slabs.strides[2] as usize),
            ];
            let groups = (len.div_ceil(CHUNK) * columns).div_ceil(self.items());
            // SAFETY: the indices are in range, and each level has room for what it passes on.
            unsafe { self.launch(template, groups, (uses.as_flattened(), None), &fields) }?;
            inputs = outputs.each_ref();
        }
        Ok(())
    }
}
