//! Lays an array out as a vector, so that a scatter can reach any part of it by strides, in place.

use crate::array::{Element, OffloadArray};
use crate::layout::{AxisOrder, Layout, Shape, c_order};

/// An order of an array's elements: its axes from the slowest to the fastest, and those that run backward.
pub(super) struct Frame {
    shape: Shape,
    order: AxisOrder,
    flipped: AxisOrder,
}

impl Frame {
    pub fn in_c_order(shape: &[usize]) -> Self {
        Self { shape: Shape::from_slice(shape), order: c_order(shape.len()), flipped: AxisOrder::new() }
    }

    /// The order in which they lie. Without gaps between them, [`flatten`](Self::flatten) then copies nothing.
    pub fn as_in_memory(layout: &Layout) -> Self {
        let flipped = (0..layout.rank()).filter(|&axis| layout.strides[axis] < 0).collect();
        Self { shape: layout.shape.clone(), order: layout.axis_order(), flipped }
    }

    fn flip(&self, layout: &mut Layout) {
        self.flipped.iter().for_each(|&axis| layout.flip(axis));
    }

    /// Where each element is in the vector.
    fn layout(&self) -> Layout {
        let mut layout = Layout::dense_in(&self.shape, &self.order);
        self.flip(&mut layout);
        layout
    }

    pub fn flatten<T: Element>(&self, array: OffloadArray<T>) -> OffloadArray<T> {
        let turned = array.rearranged(|layout| {
            self.flip(layout);
            *layout = layout.permuted(&self.order);
        });
        turned.flatten()
    }

    pub fn restore<T: Element>(&self, vector: &OffloadArray<T>) -> OffloadArray<T> {
        vector.rearranged(|layout| *layout = layout.part(&self.layout()))
    }

    /// Where a part is in the vector, as `[outer, len, inner]` with `axis` in the middle, if three strides can say that.
    /// `outer` and `inner` number the other axes together, in C order. `selection` is as in a `ViewMut`.
    pub fn slabs(&self, selection: &Layout, axis: usize) -> Option<Layout> {
        let part = self.layout().part(selection);
        let (before, len, after) = (&part.shape[..axis], part.shape[axis], &part.shape[axis + 1..]);
        part.reshaped(&[before.iter().product(), len, after.iter().product()]).or_else(|| {
            let mut others = part.clone();
            others.index_axis(axis, 0);
            let mut slabs = Some(others.merged()).filter(|others| others.rank() == 2)?;
            slabs.shape.insert(1, len);
            slabs.strides.insert(1, part.strides[axis]);
            Some(slabs)
        })
    }
}
