//! Matrix products: by the vendor's library, by the `gemm` crate, or by our own kernels.

use num_complex::{Complex32, Complex64};

use super::twin::{real_twin, twin, work};
use crate::backend::{Backend, Product};
use crate::dtype::{DType, exact_types};
use crate::error::{Error, Result};
use crate::runtime::{Allocation, LaunchContext, MIN_ITEMS, MIN_LOCAL_BYTES, Runtime, Template, Timeline, Use};

const PRODUCT: &str = include_str!("../../../device-kernels/product.h");
const SMALL_PRODUCT: &str = include_str!("../../../device-kernels/product_small.h");

/// Our kernel's group is a rectangle of work-items. It is a square of this side where it uses tensor cores.
const TENSOR_SQUARE: usize = 16;
/// The local memory that two slices of its large tile then need.
const TENSOR_BYTES: usize = 33 << 10;
/// The depth of the operands' slices in its smaller tile, if local memory allows.
const DEPTH: usize = 16;
/// Large tiles would leave a device idle on a small product. So its tiles have these sides, and layers of work-items share their depth.
const LAYERED_TILE: [usize; 2] = [16, 32];
/// A call of cuBLAS costs the host as long as a compute unit needs for so many slices of those.
const VENDOR_SLICES: usize = 8;
/// A product that is no deeper than this, and has no more rows or no more columns than `NARROW`, needs no tiles.
pub(super) const SHALLOW: usize = 64;
pub(super) const NARROW: usize = 16;
/// Up to this depth and width, that beats cuBLAS however long the other side is.
const TINY: usize = 8;
/// Each work-item then takes so many elements of a column.
const OWN_ROWS: usize = 4;

/// What multiplies a device's matrices of one type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Multiplier {
    Vendor,
    Host,
    Tiles,
}

impl Multiplier {
    pub fn of(runtime: &Runtime, timeline: &Timeline, dtype: DType) -> Option<Self> {
        let (specs, is_inexact) = (&runtime.specs, dtype.real().is_float());
        match specs.backend {
            Backend::Cpu => is_inexact.then_some(Self::Host),
            _ if is_inexact && timeline.queue.vendor().is_some_and(|vendor| vendor.has_products()) => {
                Some(Self::Vendor)
            }
            _ => (specs.max_items >= MIN_ITEMS && specs.local_bytes >= MIN_LOCAL_BYTES).then_some(Self::Tiles),
        }
    }
}

impl LaunchContext<'_> {
    /// The buffers are the result's and the operands'. The result may share one with them, but no element.
    pub fn multiply(&self, multiplier: Multiplier, product: Product, [c, a, b]: [&Allocation; 3]) -> Result<()> {
        let Product { dtype, batch, rows, columns, depth, operands: [left, right], result, .. } = product;
        let (name, uses) = (format!("product_{dtype}").to_lowercase(), [(c, true), (a, false), (b, false)]);
        if multiplier == Multiplier::Host {
            let twin = match dtype {
                DType::F32 => real_twin::<f32>,
                DType::F64 => real_twin::<f64>,
                DType::Complex32 => twin::<Complex32>,
                DType::Complex64 => twin::<Complex64>,
                exact_types!() | DType::F16 | DType::Bf16 => unreachable!("the host multiplies no {dtype}"),
            };
            // SAFETY: the result and the operands lie in their buffers.
            return self.on_host(&name, work(&product), &uses, move |buffers| unsafe { twin(&product, buffers) });
        }
        let strides = [left, right, result].into_iter().flat_map(|own| own.strides.into_iter().skip(1));
        let fits = [batch, rows, columns, depth].into_iter().chain(strides).all(|size| i32::try_from(size).is_ok());
        let is_small = |side: usize| depth <= SHALLOW && side <= NARROW;
        let is_tiny = depth.max(rows.min(columns)) <= TINY;
        let cost = if dtype.is_complex() { 4 } else { 1 };
        let is_short = || !dtype.is_half() && self.layered_slices(&product) <= VENDOR_SLICES / cost;
        if multiplier == Multiplier::Vendor && fits && !is_small(rows.max(columns)) && !is_tiny && !is_short() {
            return self.queue("cublas_gemm", None, &uses, |queue| {
                let vendor = queue.vendor().expect("it has offered its products");
                // SAFETY: as above.
                unsafe { vendor.multiply(&product, [c, a, b].map(|buffer| buffer.memory.raw())) }
            });
        }
        if dtype.is_half() {
            Err(Error::argument(
                "multiply half floats",
                "a stride or the batch exceeds 2³¹ − 1; copy the operands first",
            ))
        } else if is_small(rows.min(columns)) {
            self.multiply_small(name, &product, &uses)
        } else {
            self.multiply_tiles(name, &product, &uses)
        }
    }

    fn multiply_small(&self, name: String, product: &Product, uses: &[Use<'_>]) -> Result<()> {
        let template =
            template(name + "_small", self.items(), product, uses).define("OWN", OWN_ROWS).include(SMALL_PRODUCT);
        let groups = (product.batch * product.rows.div_ceil(OWN_ROWS) * product.columns).div_ceil(self.items());
        // SAFETY: the result and the operands lie in their buffers.
        unsafe { self.launch(template, groups, (uses, None), &fields(product)) }
    }

    /// As many as a group's work-items and its local memory allow.
    fn layers(&self, dtype: DType) -> usize {
        let [tall, wide] = LAYERED_TILE;
        let room = self.local_bytes() / (tall * (tall + wide + 8) * dtype.size());
        1 << (self.items() * 16 / (tall * wide)).min(room).max(1).ilog2()
    }

    /// The slices that the busiest compute unit would multiply, with layers.
    fn layered_slices(&self, product: &Product) -> usize {
        let tiles = tile_count(product, LAYERED_TILE).div_ceil(self.runtime.specs.compute_units);
        tiles.saturating_mul(product.depth.div_ceil(self.layers(product.dtype) * LAYERED_TILE[0]))
    }

    fn tiling(&self, product: &Product) -> Tiling {
        let &Product { dtype, rows, columns, depth, .. } = product;
        let (square, units) = (1 << (self.items().ilog2() / 2), self.runtime.specs.compute_units);
        // A short side gets fewer work-items, but a group keeps at least a warp.
        let down = rows.div_ceil(4).next_power_of_two().max(2).min(square);
        let across = columns.div_ceil(4).next_power_of_two().max(2).max(MIN_ITEMS / down).min(square);
        let layers = self.layers(dtype);
        if layers > 1
            && tile_count(product, [4 * down, 4 * across]) <= units
            && 2 * self.layered_slices(product) <= depth.div_ceil(DEPTH)
        {
            let (items, depth) = (LAYERED_TILE.map(|side| side / 4), layers * LAYERED_TILE[0]);
            return Tiling { items, blocks: 1, layers, depth, has_tensor_cores: false };
        }
        let has_tensor_cores = dtype == DType::F64
            && self.has_ptx(90)
            && self.local_bytes() >= TENSOR_BYTES
            && down.min(across) == TENSOR_SQUARE;
        let is_large = rows.min(columns) > 4 * square && tile_count(product, [8 * square; 2]) >= units;
        let blocks = if is_large && (dtype.size() <= 4 || has_tensor_cores) { 2 } else { 1 };
        let step_bytes = (1 + usize::from(has_tensor_cores)) * (4 * blocks * (down + across) + 8) * dtype.size();
        let depth = (DEPTH / blocks).min(1 << (self.local_bytes() / step_bytes).ilog2());
        Tiling { items: [down, across], blocks, layers: 1, depth, has_tensor_cores }
    }

    fn multiply_tiles(&self, name: String, product: &Product, uses: &[Use<'_>]) -> Result<()> {
        let Tiling { items: items @ [down, across], blocks, layers, depth, has_tensor_cores } = self.tiling(product);
        let template = template(name, down * across * layers, product, uses)
            .define("DOWN", down)
            .define("ACROSS", across)
            .define("BLOCKS", blocks)
            .define("LAYERS", layers)
            .define("DEPTH", depth)
            .flag("TENSOR_CORES", has_tensor_cores)
            .flag("A_IS_DEEP", product.operands[0].strides[2] == 1)
            .flag("B_IS_DEEP", product.operands[1].strides[2] != 1)
            .include(PRODUCT);
        let groups = tile_count(product, items.map(|own| 4 * own * blocks));
        // SAFETY: the result and the operands lie in their buffers.
        unsafe { self.launch(template, groups, (uses, None), &fields(product)) }
    }
}

/// The macros of `product.h`.
struct Tiling {
    items: [usize; 2],
    blocks: usize,
    layers: usize,
    depth: usize,
    has_tensor_cores: bool,
}

fn tile_count(product: &Product, [tall, wide]: [usize; 2]) -> usize {
    product.batch * product.rows.div_ceil(tall) * product.columns.div_ceil(wide)
}

/// What both kernels begin with.
fn template(name: String, items: usize, product: &Product, uses: &[Use<'_>]) -> Template {
    let elements = uses.iter().map(|(buffer, _)| buffer.bytes / product.dtype.size()).fold(0, usize::max);
    let [left, right] = product.conjugates.map(|is_conjugated| if is_conjugated { "conjugate(x)" } else { "(x)" });
    let template = Template::new(name, items, elements).of_element(product.dtype);
    template.define("LEFT(x)", left).define("RIGHT(x)", right).flag("SUBTRACTS", product.subtracts)
}

fn fields(
    &Product { batch, rows, columns, depth, operands: [a, b], result: c, .. }: &Product,
) -> Vec<(&'static str, usize)> {
    let places = [
        "a_offset", "a_matrix", "a_row", "a_column", "b_offset", "b_matrix", "b_row", "b_column", "c_offset",
        "c_matrix", "c_row",
    ];
    let values = [a, b, c].into_iter().flat_map(|own| [own.offset].into_iter().chain(own.strides));
    [("batch", batch), ("rows", rows), ("columns", columns), ("depth", depth)]
        .into_iter()
        .chain(places.into_iter().zip(values))
        .collect()
}
