//! Launches the device text of linear algebra on blocks.

use super::block::Block;
use crate::backend::Specs;
use crate::dtype::DType;
use crate::error::Result;
use crate::runtime::{LaunchContext, MIN_ITEMS, Template, declarable_bytes};

const MATRICES: &str = include_str!("../../../../device-kernels/matrices.h");

/// A buffer of a kernel, and the names of its offset and strides among the arguments.
pub(super) struct Parameter<'a> {
    pub fields: [&'static str; 4],
    pub block: Block<'a>,
    pub is_written: bool,
}

/// A kernel's buffers, in its order and under its names for them. It writes those that are `mut`.
macro_rules! parameters {
    (@one $name:ident, $block:expr, $is_written:literal) => {
        $crate::ops::linalg::routines::kernel::Parameter {
            fields: [
                concat!(stringify!($name), "_offset"),
                concat!(stringify!($name), "_matrix"),
                concat!(stringify!($name), "_row"),
                concat!(stringify!($name), "_column"),
            ],
            block: $block,
            is_written: $is_written,
        }
    };
    (mut { $($written:ident: $first:expr),* } $(, $read:ident: $second:expr)*) => {
        [$(parameters!(@one $written, $first, true),)* $(parameters!(@one $read, $second, false)),*]
    };
}
pub(super) use parameters;

/// The most rows of a small matrix: one that a team holds in local memory, beside as many right sides or vectors.
pub(in crate::ops::linalg) fn small_side(specs: &Specs, dtype: DType) -> usize {
    let fits = |&side: &usize| team_bytes(side, dtype) <= declarable_bytes(specs);
    [MIN_ITEMS, 16].into_iter().find(fits).unwrap_or(8)
}

/// The local memory of a team with two matrices and a few vectors.
pub(super) fn team_bytes(side: usize, dtype: DType) -> usize {
    side * (2 * side + 5) * dtype.size()
}

/// The number of work-items that gives each of so many rows its own. Few numbers mean few kernels.
pub(super) fn team_for(len: usize) -> usize {
    len.next_power_of_two().max(4)
}

/// A kernel's text, and how its work-items are grouped.
pub(super) struct Text {
    name: &'static str,
    body: &'static str,
    macros: Vec<(&'static str, String)>,
    items: usize,
    groups: usize,
}

impl Text {
    pub fn define(mut self, name: &'static str, value: impl ToString) -> Self {
        self.macros.push((name, value.to_string()));
        self
    }

    pub fn flag(self, name: &'static str, is_set: bool) -> Self {
        self.define(name, u8::from(is_set))
    }

    /// For so many groups of so many work-items.
    pub fn in_groups((name, body): (&'static str, &'static str), groups: usize, items: usize) -> Self {
        Self { name, body, macros: Vec::new(), items, groups }
    }
}

/// A float as the argument of a kernel, which has only integers.
pub(super) fn bits(value: f32) -> usize {
    value.to_bits() as usize
}

impl LaunchContext<'_> {
    /// For a work-item to each of so many jobs.
    pub(super) fn in_items(&self, text: (&'static str, &'static str), jobs: usize) -> Text {
        Text::in_groups(text, jobs.div_ceil(self.items()), self.items())
    }

    /// For a team of so many work-items and bytes of local memory to each job.
    pub(super) fn in_teams(&self, text: (&'static str, &'static str), jobs: usize, [team, bytes]: [usize; 2]) -> Text {
        let teams = 1 << (self.items() / team).min(self.local_bytes() / bytes.max(1)).max(1).ilog2();
        Text::in_groups(text, jobs.div_ceil(teams), teams * team).define("TEAM", team)
    }

    /// The kernel's `T` is the type of the first block, and `batch` is among its arguments.
    ///
    /// # Safety
    /// With these arguments the kernel must stay inside the blocks.
    pub(super) unsafe fn launch_on(
        &self,
        text: Text,
        parameters: &[Parameter<'_>],
        arguments: &[(&'static str, usize)],
    ) -> Result<()> {
        let (dtype, batch) = (parameters[0].block.dtype, parameters[0].block.batch);
        let lens = parameters.iter().map(|own| own.block.buffer.bytes / own.block.dtype.size());
        let name = format!("{}_{dtype}", text.name).to_lowercase();
        let template =
            Template::new(name, text.items, lens.fold(text.groups * text.items, usize::max)).of_element(dtype);
        let template = text.macros.iter().fold(template, |template, (name, value)| template.define(name, value));
        let places = parameters.iter().flat_map(|Parameter { fields, block, .. }| {
            fields.iter().copied().zip([block.offset].into_iter().chain(block.strides))
        });
        let fields = Vec::from_iter(places.chain([("batch", batch)]).chain(arguments.iter().copied()));
        let uses = Vec::from_iter(parameters.iter().map(|own| (own.block.buffer, own.is_written)));
        // SAFETY: blocks lie in their buffers, and the caller vouches for the kernel.
        unsafe { self.launch(template.include(MATRICES).include(text.body), text.groups, (&uses, None), &fields) }
    }
}

/// The name and the text of one of `device-kernels/`.
macro_rules! text {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../device-kernels/", $name, ".h")))
    };
}
pub(super) use text;
