//! Finds where arrays and their views lie on a pass's three axes. Each array starts at the origin.

use std::ops::Range;

use crate::ir::pass::{Course, X, Y, Z};

/// The arrays of a pass differ in length by at most so much.
const MAX_DIFFERENCE: usize = 64;
/// Groups do not walk along a first axis of fewer rows, which often numbers a batch.
const FEW_ROWS: usize = 32;

/// A box of points.
pub(super) type Block = [Range<usize>; 3];

pub(super) fn points_in(block: &Block) -> usize {
    block.iter().map(Range::len).product()
}

/// A dense array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Frame {
    pub lens: [usize; 3],
    pub strides: [usize; 3],
}

/// The shape of a pass's largest sweep, which all its arrays resemble.
#[derive(Clone, Copy)]
pub(super) struct Home {
    /// The pass's axis for each of an array's.
    axes: &'static [usize],
    frame: Frame,
    pub course: Course,
}

impl Frame {
    fn new(axes: &[usize], shape: &[usize]) -> Self {
        let (mut frame, mut stride) = (Self { lens: [1; 3], strides: [1; 3] }, 1);
        for (&axis, &len) in axes.iter().zip(shape).rev() {
            (frame.lens[axis], frame.strides[axis]) = (len, stride);
            stride *= len;
        }
        frame
    }

    pub fn len(&self) -> usize {
        self.lens.iter().product()
    }

    pub fn whole(&self) -> Block {
        self.lens.map(|len| 0..len)
    }

    /// The axis that a stride takes single steps along.
    pub fn axis_of(&self, stride: isize) -> Option<usize> {
        (0..3).find(|&axis| self.lens[axis] > 1 && self.strides[axis] as isize == stride)
    }

    /// The block of some lengths that starts at an offset, if it stays inside.
    pub fn block_at(&self, offset: isize, lens: [usize; 3]) -> Option<Block> {
        let offset = usize::try_from(offset).ok().filter(|&offset| offset < self.len())?;
        let start = |axis: usize| offset / self.strides[axis] % self.lens[axis];
        let block = [Z, Y, X].map(|axis| start(axis)..start(axis) + lens[axis]);
        block.iter().zip(self.lens).all(|(range, len)| range.end <= len).then_some(block)
    }
}

impl Home {
    /// `None` for a shape of no axis, and for a small one of three.
    pub fn new(shape: &[usize], has_many_rows: bool) -> Option<Self> {
        let (axes, course): (&[usize], _) = match (shape, has_many_rows) {
            ([_], _) => (&[X], Course::Flat),
            ([_, _], false) => (&[Y, X], Course::Flat),
            ([_, _], true) => (&[Z, X], Course::Rows),
            (&[first, second, _], true) if first < FEW_ROWS.min(second) => (&[Y, Z, X], Course::Rows),
            ([_, _, _], true) => (&[Z, Y, X], Course::Rows),
            _ => return None,
        };
        Some(Self { axes, frame: Frame::new(axes, shape), course })
    }

    /// The frame of a buffer of so many elements, judged by the strides of a view of it.
    pub fn frame_of(&self, len: usize, strides: &[isize]) -> Option<Frame> {
        if strides.len() != self.axes.len() {
            return (len == self.frame.len()).then_some(self.frame);
        }
        let (mut shape, mut outer) = ([0; 3], len);
        for (own, &stride) in shape.iter_mut().zip(strides) {
            let stride = usize::try_from(stride).ok().filter(|&stride| outer.is_multiple_of(stride))?;
            (*own, outer) = (outer / stride, stride);
        }
        let frame = Frame::new(self.axes, &shape);
        let is_alike = frame.lens.iter().zip(self.frame.lens).all(|(own, usual)| own.abs_diff(usual) <= MAX_DIFFERENCE);
        (outer == 1 && is_alike).then_some(frame)
    }
}
