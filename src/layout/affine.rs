//! Turns flat offsets back into coordinates, so that one layout can be read through another.

use smallvec::SmallVec;

use super::{Dims, Layout, Strides};

/// A strided walk, as coordinates in a dense frame.
pub(crate) struct Placement {
    /// The coordinates of the first element.
    pub origin: Strides,
    /// For each axis of the walk, what one step adds to each coordinate.
    pub steps: SmallVec<[Strides; 4]>,
}

fn coordinates(mut offset: isize, frame: &[usize]) -> Strides {
    let mut digits: Strides = Dims::filled(0, frame.len());
    for (digit, &len) in digits.iter_mut().zip(frame).rev() {
        (offset, *digit) = (offset / len as isize, offset % len as isize);
    }
    digits
}

/// Places a walk that is not empty in a C-order `frame`; `None` if it wraps around the end of one of its axes.
pub(crate) fn place(shape: &[usize], strides: &[isize], offset: isize, frame: &[usize]) -> Option<Placement> {
    let origin = coordinates(offset, frame);
    let (mut least, mut greatest) = (origin.clone(), origin.clone());
    let mut steps = SmallVec::new();
    for (&len, &stride) in shape.iter().zip(strides) {
        let mut step = coordinates(if len > 1 { offset + stride } else { offset }, frame);
        for axis in 0..frame.len() {
            step[axis] -= origin[axis];
            let reach = step[axis].checked_mul(len as isize - 1)?;
            let bound = if reach < 0 { &mut least[axis] } else { &mut greatest[axis] };
            *bound = bound.checked_add(reach)?;
        }
        steps.push(step);
    }
    let inside = (0..frame.len()).all(|axis| least[axis] >= 0 && greatest[axis] < frame[axis] as isize);
    inside.then_some(Placement { origin, steps })
}

/// A walk picks elements of `inner` by their number in C order. Gives the strides and offset at which it then
/// walks `inner`'s buffer, if it does so at fixed strides.
pub(crate) fn compose(shape: &[usize], strides: &[isize], offset: isize, inner: &Layout) -> Option<(Strides, isize)> {
    let inner = inner.merged();
    let placement = place(shape, strides, offset, &inner.shape)?;
    let distance = |coordinates: &Strides| coordinates.iter().zip(&inner.strides).map(|(a, b)| a * b).sum::<isize>();
    Some((placement.steps.iter().map(distance).collect(), inner.offset as isize + distance(&placement.origin)))
}
