//! A sparse matrix times a dense one.
//!
//! Think of the matrix as one list, of each row's entries and then that row's end. Tiles cut the list into equal parts, so each has
//! as much work however uneven the rows are: the merge path of Merrill and Garland (2016). A tile writes the rows that end in it.
//! What it has of the next row is its *carry*, and a second step adds the carries in a fixed order.

use crate::backend::{Backend, Specs};
use crate::codegen::memory_type;
use crate::dtype::DType;
use crate::error::Result;
use crate::runtime::{Allocation, LaunchContext, MIN_ITEMS, Template, declarable_bytes};

const COMMON: &str = include_str!("../../../device-kernels/sparse_common.h");
const VECTOR: &str = include_str!("../../../device-kernels/sparse_vector.h");
const MATRIX: &str = include_str!("../../../device-kernels/sparse_matrix.h");
const CARRIES: &str = include_str!("../../../device-kernels/sparse_carries.h");

/// The work-items of a tile's group, and the entries that each loads. An odd number keeps them in different banks.
const ITEMS: usize = 128;
const SHARES: [usize; 2] = [7, 3];
/// The most local memory that an entry takes, with its part of what each work-item does.
const ENTRY_BYTES: usize = 32;
const SLACK: usize = 64;
const HOST_STEP: usize = 2048;
/// The most bytes of a dense row that a work-item loads, and that a team does.
const PACK_BYTES: usize = 16;
const BLOCK_BYTES: usize = 128;
/// The most tiles whose carries one group adds.
const SPAN: usize = 32;
/// A matrix of more bytes is gone from a GPU's cache by the next product.
const CACHED_BYTES: usize = 48 << 20;

/// How a matrix is cut.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// A tile begins after each so many entries and ends of rows,
    pub step: usize,
    /// or at the start of that row if that is at most so many entries earlier.
    pub slack: usize,
    /// Whether a row may lie in several tiles.
    pub has_long_rows: bool,
    /// The most work-items of a group, and the entries of each.
    items: usize,
    share: usize,
}

impl Tiling {
    pub fn new(specs: &Specs, longest: usize) -> Self {
        let room = declarable_bytes(specs) / ENTRY_BYTES;
        let share = if room >= SHARES[0] * MIN_ITEMS { SHARES[0] } else { SHARES[1] };
        let items = ITEMS.min(1 << (room / share).ilog2());
        let slack = SLACK.min(items * share / 4);
        let step = if specs.backend == Backend::Cpu { HOST_STEP } else { items * share - slack };
        Self { step, slack, has_long_rows: longest > slack, items, share }
    }
}

/// A matrix with some entries, times a dense one of `columns` columns in C order.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub dtype: DType,
    pub shape: [usize; 2],
    pub entries: usize,
    pub columns: usize,
    pub tiling: Tiling,
}

impl Product {
    pub fn tiles(&self) -> usize {
        (self.shape[0] + self.entries).div_ceil(self.tiling.step)
    }

    pub fn name(&self, step: &str) -> String {
        format!("sparse_{step}_{}", self.dtype).to_lowercase()
    }
}

impl LaunchContext<'_> {
    /// The inputs are the matrix's bounds, starts, indices and values, and the dense operand.
    pub(super) fn sparse_product(&self, own: Product, inputs: [&Allocation; 5]) -> Result<Allocation> {
        let (Product { dtype, shape, columns, tiling, .. }, tiles) = (own, own.tiles());
        let result = self.buffer(shape[0] * columns, dtype)?;
        let carries = self.buffer(if tiling.has_long_rows { tiles * columns } else { 1 }, dtype)?;
        let [bounds, starts, indices, values, dense] = inputs.map(|input| (input, false));
        let uses = [(&result, true), (&carries, true), bounds, starts, indices, values, dense];
        if self.is_host() {
            return self.sparse_product_on_host(own, &uses).map(|()| result);
        }
        let width = (PACK_BYTES / dtype.size()).min(1 << columns.trailing_zeros());
        let (packs, items) = (columns / width, tiling.items.min(self.items()));
        let lanes = packs.next_power_of_two().min(BLOCK_BYTES / (width * dtype.size()));
        let is_streamed = self.has_ptx(50) && columns == 1 && own.entries * (dtype.size() + 4) > CACHED_BYTES;
        let vector = if width == 1 { memory_type(dtype) } else { format!("u32x{}", width * dtype.size() / 4) };
        let elements = 2 * (shape[0] + own.entries).max(shape[0].max(shape[1]).max(tiles) * columns);
        let template = |step| {
            Template::new(own.name(step), items, elements)
                .of_element(dtype)
                .define("VECTOR", &vector)
                .define("WIDTH", width)
                .define("LANES", lanes)
                .flag("IS_STREAMED", is_streamed)
                .include(COMMON)
        };
        let (blocks, fields) = (packs.div_ceil(lanes), [("tiles", tiles), ("packs", packs)]);
        let product = template("product")
            .define("TILE", tiling.step + tiling.slack)
            .define("SHARE", tiling.share)
            .flag("HAS_LONG_ROWS", tiling.has_long_rows)
            .include(if columns == 1 { VECTOR } else { MATRIX });
        // SAFETY: the bounds are those of this tiling, and a pattern's starts and indices are in range.
        unsafe { self.launch(product, tiles * blocks, (&uses, None), &fields) }?;
        if tiling.has_long_rows && tiles > 1 {
            let (span, uses) = (SPAN.min(items / lanes), [(&result, true), (&carries, false), bounds, starts]);
            let template = template("carries").define("STEP", tiling.step).define("SPAN", span).include(CARRIES);
            // SAFETY: likewise, and each tile has written its carry.
            unsafe { self.launch(template, tiles.div_ceil(span) * blocks, (&uses, None), &fields) }?;
        }
        Ok(result)
    }
}
