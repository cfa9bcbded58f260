//! The two routines that a device's maker may offer in place of ours.

use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Shape;

/// A batch of matrices in a buffer. The strides are those between matrices, rows and columns. One of the last two is
/// 1, and the other at least the length that it steps over.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub offset: usize,
    pub strides: [usize; 3],
}

/// `batch` products of `rows` × `depth` and `depth` × `columns` matrices, into dense results. No size is 0.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub dtype: DType,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub operands: [Matrices; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Inverse,
    /// These two have one axis, and the complex side is its first `len / 2 + 1` frequencies.
    FromReal,
    ToReal,
}

/// `batch` Fourier transforms of dense blocks, without scaling. `dtype` is complex.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Transform {
    pub dtype: DType,
    pub batch: usize,
    pub lens: Shape,
    pub direction: Direction,
}

/// What is left of a length without its prime factors up to `limit`. A library has no butterflies for that, and transforms
/// it by a convolution, whose plan is large.
pub(crate) fn rough_part(len: usize, limit: usize) -> usize {
    let without = |mut len: usize, factor: usize| {
        while len.is_multiple_of(factor) {
            len /= factor;
        }
        len
    };
    (2..=limit).fold(len, without)
}

/// A queue's access to those routines. Memory is given by its raw handle, the output first.
pub(crate) trait Vendor {
    fn has_products(&self) -> bool;

    /// # Safety
    /// The buffers must hold the product's result and operands, and its sizes must fit `i32`.
    unsafe fn multiply(&self, product: &Product, buffers: [usize; 3]) -> Result<()>;

    /// The memory that the plan of a transform would hold, if the library may have one.
    fn plan_bytes(&self, transform: &Transform) -> Option<usize>;

    /// A plan for this queue. That of a complex transform serves both directions.
    fn plan(&self, transform: &Transform) -> Result<Box<dyn VendorPlan>>;
}

pub(crate) trait VendorPlan: Send + Sync {
    fn scratch_bytes(&self) -> usize;

    /// # Safety
    /// The buffers must hold the transform's result, its input and its scratch memory.
    unsafe fn run(&self, direction: Direction, buffers: [usize; 3]) -> Result<()>;
}
