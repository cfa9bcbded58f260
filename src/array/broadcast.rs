//! Several arrays or shapes, broadcast together.

use ndarray::MeshIndex;

use super::{Element, OffloadArray};
use crate::error::{Error, Result};
use crate::layout;

/// The shape that all of these broadcast to.
///
/// ```
/// assert_eq!(offload_array::broadcast_shapes(&[&[5, 1], &[3]])?, [5, 3]);
/// # Ok::<(), offload_array::Error>(())
/// ```
pub fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    shapes.iter().try_fold(Vec::new(), |all, shape| Ok(layout::broadcast_shapes("broadcast", &all, shape)?.to_vec()))
}

/// Each array in the shape that all broadcast to, as a view.
pub fn broadcast_arrays<T: Element>(arrays: &[impl AsRef<OffloadArray<T>>]) -> Result<Vec<OffloadArray<T>>> {
    let shape = broadcast_shapes(&Vec::from_iter(arrays.iter().map(|array| array.as_ref().shape())))?;
    arrays.iter().map(|array| array.as_ref().broadcast(&shape)).collect()
}

/// For each of some vectors, its coordinate at each point of their grid, as a view. With [`MeshIndex::IJ`] vector `k` runs along
/// axis `k`. [`MeshIndex::XY`], which is NumPy's default, exchanges the first two axes.
///
/// ```
/// # use offload_array::prelude::*;
/// use offload_array::{meshgrid, ndarray::MeshIndex};
///
/// let stream = Device::best()?.new_stream()?;
/// let [x, y] = meshgrid(&[stream.array(&[1, 2, 3])?, stream.array(&[10, 20])?], MeshIndex::XY)?;
/// assert_eq!((x + y).to_vec()?, [11, 12, 13, 21, 22, 23]);
/// # Ok::<(), offload_array::Error>(())
/// ```
pub fn meshgrid<T: Element, const N: usize>(
    vectors: &[impl AsRef<OffloadArray<T>>; N],
    indexing: MeshIndex,
) -> Result<[OffloadArray<T>; N]> {
    let axis_of = |k: usize| if k < 2 && N >= 2 && matches!(indexing, MeshIndex::XY) { 1 - k } else { k };
    let turned = vectors.iter().map(AsRef::as_ref).enumerate().map(|(k, vector)| match vector.ndim() {
        1 => Ok(vector.along(axis_of(k), N)),
        _ => Err(Error::shape("make a grid of", vector.shape(), "it must have one axis")),
    });
    Ok(broadcast_arrays(&turned.collect::<Result<Vec<_>>>()?)?.try_into().expect("there is one for each"))
}
