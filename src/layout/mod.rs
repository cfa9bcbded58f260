//! Where an array's elements lie in a flat buffer. Knows no device.
//! Invariant: every element of a layout has an offset that fits `isize`.

mod affine;
mod dims;
mod region;
mod shape;
mod slice;

pub(crate) use affine::{compose, place};
pub(crate) use dims::Dims;
pub(crate) use region::{Region, Span};
pub(crate) use shape::{MAX_AXES, broadcast_shapes, check_axis, check_broadcast, checked_len, share};

pub(crate) type Shape = Dims<usize>;
pub(crate) type Strides = Dims<isize>;
/// Axis numbers, from the slowest in memory to the fastest.
pub(crate) type AxisOrder = Dims<usize>;

/// The element at `index` lies at `offset + Σ index[axis] · strides[axis]`, counted in elements.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), strides: self.strides.clone(), offset: self.offset }
    }

    #[inline(always)]
    fn clone_from(&mut self, other: &Self) {
        self.shape.clone_from(&other.shape);
        self.strides.clone_from(&other.strides);
        self.offset = other.offset;
    }
}

impl Layout {
    /// C order from offset 0.
    #[inline]
    pub fn dense(shape: &[usize]) -> Self {
        let mut layout = Self { shape: Shape::from_slice(shape), strides: Strides::new(), offset: 0 };
        layout.pack();
        layout
    }

    /// Makes it [dense](Self::dense) in its shape.
    #[inline]
    pub fn pack(&mut self) {
        self.offset = 0;
        self.strides.refill(1, self.shape.len());
        let (mut stride, shape) = (1, &self.shape[..]);
        for axis in (1..shape.len()).rev() {
            stride *= shape[axis].max(1) as isize;
            self.strides[axis - 1] = stride;
        }
    }

    /// Without gaps from offset 0, with the axes lying in memory in the given order.
    pub fn dense_in(shape: &[usize], order: &[usize]) -> Self {
        let mut strides: Strides = Dims::filled(0, shape.len());
        let mut stride = 1;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Self { shape: Shape::from_slice(shape), strides, offset: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape.product()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The length and stride of each axis.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The least and the greatest offset of an element, if there is one.
    #[inline]
    pub fn bounds(&self) -> Option<(usize, usize)> {
        self.axes().try_fold((self.offset, self.offset), |(least, greatest), (len, stride)| {
            let reach = len.checked_sub(1)? * stride.unsigned_abs();
            Some(if stride < 0 { (least.wrapping_sub(reach), greatest) } else { (least, greatest + reach) })
        })
    }

    /// The offset of the element that has a number in C order.
    pub fn offset_of(&self, number: usize) -> usize {
        let step = |(rest, offset): (usize, usize), (len, stride): (usize, isize)| {
            (rest / len, offset.wrapping_add_signed((rest % len) as isize * stride))
        };
        self.axes().rev().fold((number, self.offset), step).1
    }

    /// Whether the elements follow one another in C order, from any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.axes().rev().all(|(len, stride)| {
            let fits = len <= 1 || stride == expected;
            expected *= len as isize;
            fits
        })
    }

    /// Whether some element stands at several indices.
    #[inline]
    pub fn repeats(&self) -> bool {
        self.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// Whether no axis has a longer stride than the one before it. Of two with one stride, as windows have, the longer is the faster.
    #[inline]
    pub fn is_in_c_order(&self) -> bool {
        self.strides.windows(2).zip(self.shape.windows(2)).all(|(strides, lens)| {
            let [outer, inner] = [0, 1].map(|k| strides[k].unsigned_abs());
            outer > inner || (outer == inner && (inner == 0 || lens[1] <= 1 || lens[0] <= lens[1]))
        })
    }

    /// Whether it lies in C order, repeats nothing, and has no axis that is empty or of length 1. Most arrays do.
    #[inline]
    pub fn is_plain(&self) -> bool {
        match (&self.shape[..], &self.strides[..]) {
            ([], _) => true,
            (&[len], &[stride]) => len > 1 && stride != 0,
            _ => self.shape.shortest() > 1 && self.is_in_c_order() && self.strides.last() != Some(&0),
        }
    }

    /// The order in which the axes lie in memory. Axes that do not move through memory keep their place.
    pub fn axis_order(&self) -> AxisOrder {
        let mut order: AxisOrder = (0..self.rank()).collect();
        if !self.is_in_c_order() {
            let moves = |axis: usize| self.shape[axis] > 1 && self.strides[axis] != 0;
            let mut sorted: AxisOrder = (0..self.rank()).filter(|&axis| moves(axis)).collect();
            sorted.sort_by_key(|&axis| (-self.strides[axis].abs(), self.shape[axis]));
            order
                .iter_mut()
                .filter(|axis| moves(**axis))
                .zip(sorted.iter().copied())
                .for_each(|(slot, axis)| *slot = axis);
        }
        order
    }

    /// Axis `k` of the result is axis `order[k]` of this layout.
    #[inline]
    pub fn permuted(&self, order: &[usize]) -> Self {
        if order.len() == self.rank() && order.is_sorted() {
            return self.clone();
        }
        Self { shape: permute(&self.shape, order), strides: permute(&self.strides, order), offset: self.offset }
    }

    pub fn flip(&mut self, axis: usize) {
        self.advance(axis, self.shape[axis].saturating_sub(1));
        self.strides[axis] = -self.strides[axis];
    }

    /// Moves the first element `steps` along an axis.
    fn advance(&mut self, axis: usize, steps: usize) {
        self.offset = self.offset.wrapping_add_signed(self.strides[axis] * steps as isize);
    }

    pub fn insert_axis(&mut self, axis: usize) {
        self.shape.insert(axis, 1);
        self.strides.insert(axis, 0);
    }

    /// Keeps the elements at `index` of an axis, and drops the axis.
    pub fn index_axis(&mut self, axis: usize, index: usize) {
        self.advance(axis, index);
        self.shape.remove(axis);
        self.strides.remove(axis);
    }

    /// Repeats the elements to fill `shape`, to which this layout must broadcast.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut result = Self::default();
        self.broadcast_into(&Shape::from_slice(shape), &mut result);
        result
    }

    #[inline]
    pub fn broadcast_into(&self, shape: &Shape, result: &mut Self) {
        result.shape.clone_from(shape);
        result.strides.refill(0, shape.len());
        for (slot, (len, stride)) in result.strides.iter_mut().rev().zip(self.axes().rev()) {
            *slot = if len == 1 { 0 } else { stride };
        }
        result.offset = self.offset;
    }

    /// The repeating axes shrunk to length 1. Only overlapping windows then hold an element twice.
    pub fn distinct(&self) -> Self {
        let shape = self.axes().map(|(len, stride)| if stride == 0 { len.min(1) } else { len }).collect();
        Self { shape, ..self.clone() }
    }

    /// Without its axes of length 1.
    pub fn squeezed(&self) -> Self {
        self.permuted(&(0..self.rank()).filter(|&axis| self.shape[axis] != 1).collect::<AxisOrder>())
    }

    /// The same elements in the same C order, on as few axes as can hold them.
    pub fn merged(&self) -> Self {
        let mut merged = Self { shape: Shape::new(), strides: Strides::new(), offset: self.offset };
        for (len, stride) in self.axes().filter(|&(len, _)| len != 1) {
            match (merged.shape.last_mut(), merged.strides.last_mut()) {
                (Some(outer_len), Some(outer_stride)) if stride.checked_mul(len as isize) == Some(*outer_stride) => {
                    *outer_len *= len;
                    *outer_stride = stride;
                }
                _ => {
                    merged.shape.push(len);
                    merged.strides.push(stride);
                }
            }
        }
        merged
    }

    /// The elements that a slice or a permutation of them chooses, by their numbers in C order.
    pub fn part(&self, chosen: &Self) -> Self {
        if chosen.len() == 0 {
            return Self::dense(&chosen.shape);
        }

        let composed = compose(&chosen.shape, &chosen.strides, chosen.offset as isize, self);
        let (strides, offset) = composed.expect("a slice has fixed strides in any layout");
        Self { shape: chosen.shape.clone(), strides, offset: offset as usize }
    }

    /// As [`part`](Self::part), and quicker where its elements follow one another.
    pub fn part_into(&self, chosen: &Self, result: &mut Self) {
        if self.is_contiguous() && chosen.len() > 0 {
            result.clone_from(chosen);
            result.offset += self.offset;
        } else {
            *result = self.part(chosen);
        }
    }

    /// The same elements in C order under another shape of the same length, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let dense = Self::dense(shape);
        if self.len() == 0 {
            return Some(dense);
        } else if self.is_contiguous() {
            return Some(Self { offset: self.offset, ..dense });
        }
        let (strides, offset) = compose(shape, &dense.strides, 0, self)?;
        Some(Self { shape: dense.shape, strides, offset: offset as usize })
    }
}

pub(crate) fn permute<T: Copy + Default>(items: &[T], order: &[usize]) -> Dims<T> {
    order.iter().map(|&axis| items[axis]).collect()
}

/// The order of a C array's axes.
pub(crate) fn c_order(rank: usize) -> AxisOrder {
    (0..rank).collect()
}
