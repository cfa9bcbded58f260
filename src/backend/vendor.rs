//! The two routines that a device's maker may offer in place of ours.

use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Shape;

/// How many plans or tables of one kind are kept.
const RECENT: usize = 32;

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

/// A queue's access to those routines. Memory is given by its raw handle, the output first.
pub(crate) trait Vendor {
    fn has_products(&self) -> bool;

    /// # Safety
    /// The buffers must hold the product's result and operands, and its sizes must fit `i32`.
    unsafe fn multiply(&self, product: &Product, buffers: [usize; 3]) -> Result<()>;

    /// The scratch memory that a transform needs, if it is on offer.
    fn plan(&self, transform: &Transform) -> Option<usize>;

    /// # Safety
    /// The buffers must hold the transform's result, its input and its scratch memory.
    unsafe fn transform(&self, transform: &Transform, buffers: [usize; 3]) -> Result<()>;
}

/// Keeps the few values that were asked for last.
pub(crate) struct Recent<K, V>(Vec<(K, V)>);

impl<K: PartialEq + Clone, V> Recent<K, V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn get(&mut self, key: &K, make: impl FnOnce() -> Option<V>) -> Option<&V> {
        match self.0.iter().position(|known| known.0 == *key) {
            Some(place) => self.0[..=place].rotate_right(1),
            None => self.0.insert(0, (key.clone(), make()?)),
        }
        self.0.truncate(RECENT);
        Some(&self.0[0].1)
    }
}
