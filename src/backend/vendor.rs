//! The routines that a device's maker may offer in place of ours.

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

impl Matrices {
    /// Whether the rows, of so many elements, are what has no gaps.
    pub fn is_by_rows(&self, width: usize) -> bool {
        self.strides[2] == 1 && self.strides[1] >= width
    }
}

/// `batch` products of `rows` × `depth` and `depth` × `columns` matrices. No size is 0.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub dtype: DType,
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub operands: [Matrices; 2],
    /// Which operands count as their conjugates. The columns of such a one have no gaps.
    pub conjugates: [bool; 2],
    /// Its rows have no gaps.
    pub result: Matrices,
    /// Whether the products are subtracted from what `result` holds.
    pub subtracts: bool,
}

/// One triangular system, whose `columns` right sides are overwritten with their solutions. The batch's strides do not count.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Substitution {
    pub dtype: DType,
    pub len: usize,
    pub columns: usize,
    pub triangle: Matrices,
    pub right: Matrices,
    pub is_upper: bool,
    /// Whether the diagonal counts as ones.
    pub is_unit: bool,
}

/// What a matrix is overwritten with, as by the LAPACK routine that is named. Each has up to three more results.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "cuda", feature = "linalg")), allow(dead_code))]
pub(crate) enum Factors {
    /// `getrf`. The swaps are `i64`.
    Lu,
    /// `potrf`, on the lower triangle.
    Cholesky,
    /// `geqrf`, with the reflectors' factors.
    Reflectors,
    /// `orgqr`, from those.
    Q,
    /// `syevd`, on the lower triangle. The values are real.
    Eigen { has_vectors: bool },
    /// `gesvd`, with real values, `U` and `Vᴴ`.
    Singular { has_vectors: bool },
}

/// The factoring of one matrix that is dense by columns, and no wider than tall. Only QR takes one that is not square.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Factoring {
    pub factors: Factors,
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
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

    fn solver(&self) -> Option<&dyn Solver>;

    /// The memory that the plan of a transform would hold, if the library may have one.
    fn plan_bytes(&self, transform: &Transform) -> Option<usize>;

    /// A plan for this queue. That of a complex transform serves both directions.
    fn plan(&self, transform: &Transform) -> Result<Box<dyn VendorPlan>>;
}

/// A queue's access to dense factorings. All sizes must fit `i32`.
pub(crate) trait Solver {
    fn scratch_bytes(&self, factoring: &Factoring) -> Result<usize>;

    /// `status` gets LAPACK's `info`, as an `i32`.
    ///
    /// # Safety
    /// The addresses must be those of the matrix and of its other results, and `scratch` must have the size that has been asked for.
    unsafe fn factor(&self, factoring: &Factoring, results: [usize; 4], scratch: usize, status: usize) -> Result<()>;

    /// # Safety
    /// The buffers must hold the right sides and the triangle.
    unsafe fn substitute(&self, substitution: &Substitution, buffers: [usize; 2]) -> Result<()>;
}

pub(crate) trait VendorPlan: Send + Sync {
    fn scratch_bytes(&self) -> usize;

    /// # Safety
    /// The buffers must hold the transform's result, its input and its scratch memory.
    unsafe fn run(&self, direction: Direction, buffers: [usize; 3]) -> Result<()>;
}
