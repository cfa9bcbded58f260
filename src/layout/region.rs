//! Boxes of indices: what a partial write covers, and whether a reader meets it.

use smallvec::SmallVec;

use super::affine::place;
use super::{Dims, Layout, Shape};

/// The indices `start, start + step, …` of one axis, `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: usize,
    pub step: usize,
    pub len: usize,
}

impl Span {
    fn between(first: usize, last: usize, step: usize) -> Self {
        Self { start: first, step, len: (last - first) / step + 1 }
    }

    pub fn last(self) -> usize {
        self.start + self.step * (self.len - 1)
    }

    fn may_meet(self, other: Self) -> bool {
        let period = |span: Self| if span.len > 1 { span.step } else { 0 };
        self.start <= other.last()
            && other.start <= self.last()
            && self.start.abs_diff(other.start).is_multiple_of(gcd(period(self), period(other)))
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// One span for each axis of a dense frame. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region(pub SmallVec<[Span; 3]>);

impl Region {
    pub fn whole(frame: &[usize]) -> Self {
        Self(frame.iter().map(|&len| Span { start: 0, step: 1, len }).collect())
    }

    /// The least box without gaps that holds both.
    pub fn hull(&self, other: &Self) -> Self {
        let span = |(a, b): (&Span, &Span)| Span::between(a.start.min(b.start), a.last().max(b.last()), 1);
        Self(self.0.iter().zip(&other.0).map(span).collect())
    }

    pub fn shape(&self) -> Shape {
        self.0.iter().map(|span| span.len).collect()
    }

    /// The box of a layout that is not empty, if that is a slice of the dense frame which runs forward along each axis.
    #[inline]
    pub fn of_slice(slice: &Layout, frame: &[usize]) -> Option<Self> {
        let (mut spans, mut rest) = (Self::whole(frame).0, slice.offset);
        let (mut axes, mut unit) = (slice.axes().rev().filter(|&(len, _)| len > 1).peekable(), 1);
        for (span, &len) in spans.iter_mut().zip(frame).rev() {
            (span.start, span.len, rest) = if rest < len { (rest, 1, 0) } else { (rest % len, 1, rest / len) };
            if let Some((own_len, stride)) = axes.next_if(|&(_, stride)| (stride as usize) < unit * len) {
                let stride = stride as usize;
                (span.len, span.step) = (own_len, if stride == unit { 1 } else { stride / unit });
                if stride == 0 || span.step * unit != stride || span.last() >= len {
                    return None;
                }
            }
            unit *= len;
        }
        axes.next().is_none().then_some(Self(spans))
    }

    /// A box that holds every element of a layout that is not empty. It is exact for a slice of the frame.
    pub fn covering(layout: &Layout, frame: &[usize]) -> Self {
        if let Some(region) = Self::of_slice(layout, frame) {
            return region;
        }
        let Some(placement) = place(&layout.shape, &layout.strides, layout.offset as isize, frame) else {
            return Self::covering_offsets(layout, frame);
        };
        let span = |axis: usize| {
            let (mut first, mut last, mut period) = (placement.origin[axis], placement.origin[axis], 0);
            for (step, &len) in placement.steps.iter().zip(&layout.shape) {
                *(if step[axis] < 0 { &mut first } else { &mut last }) += step[axis] * (len as isize - 1);
                period = gcd(period, step[axis].unsigned_abs());
            }
            Span::between(first as usize, last as usize, period.max(1))
        };
        Self((0..frame.len()).map(span).collect())
    }

    /// The slabs of the frame's first long axis that the layout's range of offsets touches.
    fn covering_offsets(layout: &Layout, frame: &[usize]) -> Self {
        let (least, greatest) = layout.bounds().expect("the layout is not empty");
        let Self(mut spans) = Self::whole(frame);
        if let Some(axis) = frame.iter().position(|&len| len > 1) {
            let slab: usize = frame[axis + 1..].iter().product();
            spans[axis] = Span::between(least / slab, greatest / slab, 1);
        }
        Self(spans)
    }

    /// `selection` is a slice of the dense `frame`, and `source` has its shape. Gives `source` on the frame's axes,
    /// in the order of [`Region::covering`]'s indices.
    pub fn align(source: &Layout, selection: &Layout, frame: &[usize]) -> Layout {
        let placement = place(&selection.shape, &selection.strides, selection.offset as isize, frame)
            .expect("a slice stays inside its array");
        let mut aligned = Layout {
            shape: Dims::filled(1, frame.len()),
            strides: Dims::filled(0, frame.len()),
            offset: source.offset,
        };
        for (step, (len, stride)) in placement.steps.iter().zip(source.axes()) {
            if let Some(axis) = step.iter().position(|&step| step != 0) {
                (aligned.shape[axis], aligned.strides[axis]) = (len, stride);
                if step[axis] < 0 {
                    aligned.flip(axis);
                }
            }
        }
        aligned
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|span| span.len).product()
    }

    /// How far some strides lead from the frame's first index to the region's.
    pub fn lead(&self, strides: &[isize]) -> isize {
        self.0.iter().zip(strides).map(|(span, stride)| span.start as isize * stride).sum()
    }

    /// `false` only if the two share no element.
    pub fn may_meet(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.may_meet(*b))
    }

    /// As [`layout`](Self::layout), without its axes of length 1.
    pub fn squeeze_into(&self, frame: &[usize], result: &mut Layout) {
        let mut axis = self.0.iter().filter(|span| span.len > 1).count();
        result.shape.refill(0, axis);
        result.strides.refill(0, axis);
        let (mut offset, mut stride) = (0, 1);
        for (span, len) in self.0.iter().zip(frame).rev() {
            if span.len > 1 {
                axis -= 1;
                (result.shape[axis], result.strides[axis]) = (span.len, (stride * span.step) as isize);
            }
            (offset, stride) = (offset + span.start * stride, stride * len);
        }
        result.offset = offset;
    }

    /// The region's elements within the frame's buffer.
    pub fn layout(&self, frame: &[usize]) -> Layout {
        let mut layout = Layout::dense(frame);
        for (axis, span) in self.0.iter().enumerate() {
            layout.advance(axis, span.start);
            layout.shape[axis] = span.len;
            layout.strides[axis] *= span.step as isize;
        }
        layout
    }
}
