//! Matrix products: by the vendor's library, by the `gemm` crate, or by our own tiled kernel.

use num_complex::{Complex32, Complex64};
use num_traits::{One, Zero};

use crate::backend::{Backend, Matrices, Product};
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::runtime::{Allocation, LaunchContext, MIN_ITEMS, MIN_LOCAL_BYTES, Runtime, Template, Timeline};

const PRODUCT: &str = include_str!("../../../device-kernels/product.h");

/// Our kernel's group is a square of work-items, of this side where it uses tensor cores.
const TENSOR_SQUARE: usize = 16;
/// The depth of the operands' slices in its smaller tile, if local memory allows.
const DEPTH: usize = 16;
/// The host cuts a result into about so many tiles, with sides in this range.
const HOST_TILES: usize = 64;
const HOST_SIDES: (usize, usize) = (96, 768);
/// A small result that is worth several tasks gets up to so many tiles, with sides of at least so much.
const FEW_HOST_TILES: usize = 16;
const NARROW_SIDE: usize = 32;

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
    pub fn multiply(&self, multiplier: Multiplier, product: Product, [a, b]: [&Allocation; 2]) -> Result<Allocation> {
        let Product { dtype, batch, rows, columns, depth, operands: [left, right] } = product;
        let output = self.buffer(batch * rows * columns, dtype)?;
        let (name, uses) = (format!("product_{dtype}").to_lowercase(), [(&output, true), (a, false), (b, false)]);
        let mut sizes = [batch, rows, columns, depth]
            .into_iter()
            .chain([left, right].into_iter().flat_map(|own| own.strides.into_iter().skip(1)));
        if multiplier == Multiplier::Vendor && sizes.all(|size| i32::try_from(size).is_ok()) {
            self.queue("cublas_gemm", None, &uses, |queue| {
                let vendor = queue.vendor().expect("it has offered its products");
                // SAFETY: the operands lie in their buffers, and the output has the result's size.
                unsafe { vendor.multiply(&product, [&output, a, b].map(|buffer| buffer.memory.raw())) }
            })?;
        } else if multiplier == Multiplier::Host {
            let twin = match dtype {
                DType::F32 => twin::<f32>,
                DType::F64 => twin::<f64>,
                DType::Complex32 => twin::<Complex32>,
                _ => twin::<Complex64>,
            };
            // SAFETY: as above.
            self.on_host(&name, work(&product), &uses, move |buffers| unsafe { twin(&product, buffers) })?;
        } else {
            let tiles = |side: usize| batch * rows.div_ceil(side) * columns.div_ceil(side);
            let square = 1 << (self.items().ilog2() / 2);
            let has_tensor_cores = dtype == DType::F64 && self.has_ptx(90) && square == TENSOR_SQUARE;
            let is_large = rows.min(columns) > 4 * square && tiles(8 * square) >= self.runtime.specs.compute_units;
            let blocks = if is_large && (dtype.size() <= 4 || has_tensor_cores) { 2 } else { 1 };
            let side = 4 * square * blocks;
            let deepest = 1 << (self.local_bytes() / (2 * (side + 4) * dtype.size())).ilog2();
            let elements = uses.iter().map(|(buffer, _)| buffer.bytes / dtype.size()).fold(0, usize::max);
            let template = Template::new(name, square * square, elements)
                .of_element(dtype)
                .define("SQUARE", square)
                .define("BLOCKS", blocks)
                .define("DEPTH", (DEPTH / blocks).min(deepest))
                .flag("TENSOR_CORES", has_tensor_cores)
                .flag("A_IS_DEEP", left.strides[2] == 1)
                .flag("B_IS_DEEP", right.strides[2] != 1)
                .include(PRODUCT);
            let fields = [
                ("rows", rows),
                ("columns", columns),
                ("depth", depth),
                ("a_offset", left.offset),
                ("b_offset", right.offset),
            ];
            let strides = ["a_matrix", "a_row", "a_column", "b_matrix", "b_row", "b_column"];
            let fields: Vec<_> =
                fields.into_iter().chain(strides.into_iter().zip([left.strides, right.strides].concat())).collect();
            // SAFETY: as above.
            unsafe { self.launch(template, tiles(side), (&uses, None), &fields) }?;
        }
        Ok(output)
    }
}

/// Roughly how many additions the host's product is worth.
fn work(product: &Product) -> usize {
    (product.batch * product.rows * product.columns).saturating_mul(product.depth.div_ceil(4))
}

/// The height and width of the host's tiles. They depend on the sizes alone, so the result is the same on any number of threads.
fn host_tile(product: &Product) -> [usize; 2] {
    let &Product { batch, rows, columns, .. } = product;
    let side =
        (batch * rows * columns / HOST_TILES).isqrt().next_multiple_of(HOST_SIDES.0).clamp(HOST_SIDES.0, HOST_SIDES.1);
    let (mut tile, wanted) =
        ([side.min(rows), side.min(columns)], (4 * (tasks_for(work(product)) - 1)).min(FEW_HOST_TILES));
    while batch * rows.div_ceil(tile[0]) * columns.div_ceil(tile[1]) < wanted {
        let longer = usize::from(tile[1] > tile[0]);
        if tile[longer] < 2 * NARROW_SIDE {
            break;
        }
        tile[longer] = tile[longer].div_ceil(2);
    }
    tile
}

/// # Safety
/// The buffers must be the product's output and operands.
unsafe fn twin<T: Zero + One + 'static>(product: &Product, buffers: &[usize]) {
    let &Product { batch, rows, columns, depth, operands: [left, right], .. } = product;
    let [tall, wide] = host_tile(product);
    let (down, across) = (rows.div_ceil(tall), columns.div_ceil(wide));
    in_shares(batch * down * across, tasks_for(work(product)), &|numbers| {
        for number in numbers {
            let (matrix, top, start) = (number / across / down, number / across % down * tall, number % across * wide);
            let corner = |buffer: usize, Matrices { offset, strides }, row: usize, column: usize| {
                (buffer as *const T).wrapping_add(offset + matrix * strides[0] + row * strides[1] + column * strides[2])
            };
            let [[_, a_row, a_column], [_, b_row, b_column]] =
                [left, right].map(|own| own.strides.map(|stride| stride as isize));
            let c = (buffers[0] as *mut T).wrapping_add((matrix * rows + top) * columns + start);
            let (a, b) = (corner(buffers[1], left, top, 0), corner(buffers[2], right, 0, start));
            let (height, width, alone) = (tall.min(rows - top), wide.min(columns - start), gemm::Parallelism::None);
            // SAFETY: the tile lies in all three, and no other thread has it.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    height, width, depth, c, 1, columns as isize, false, a, a_column, a_row, b, b_column, b_row,
                    T::zero(), T::one(), false, false, false, alone,
                );
            };
        }
    });
}
