//! Applies ndarray's `s![]` to a layout, with ndarray's conventions.

use ndarray::SliceInfoElem;

use super::Layout;
use super::shape::MAX_AXES;
use crate::error::{Error, Result};

impl Layout {
    #[inline]
    pub fn sliced(&self, operation: &'static str, cuts: &[SliceInfoElem]) -> Result<Self> {
        let mut result = Self::default();
        self.slice_into(operation, cuts, &mut result).map(|()| result)
    }

    /// As [`sliced`](Self::sliced). After an error `result` is unspecified.
    #[inline]
    pub fn slice_into(&self, operation: &'static str, cuts: &[SliceInfoElem], result: &mut Self) -> Result<()> {
        self.try_slice_into(cuts, result).ok_or_else(|| Error::shape(operation, &self.shape, self.refusal(cuts)))
    }

    fn try_slice_into(&self, cuts: &[SliceInfoElem], result: &mut Self) -> Option<()> {
        let rank = cuts.iter().filter(|cut| !cut.is_index()).count();
        if rank > MAX_AXES {
            return None;
        }
        result.shape.refill(1, rank);
        result.strides.refill(0, rank);
        let (shape, strides, new_shape) = (&self.shape[..], &self.strides[..], &mut result.shape[..]);
        let (new_strides, mut offset, mut old, mut new) = (&mut result.strides[..], self.offset, 0, 0);
        for &cut in cuts {
            if !cut.is_new_axis() {
                let ((first, len, step), stride) = (kept(cut, *shape.get(old)?)?, strides[old]);
                (offset, old) = (offset.wrapping_add_signed(stride.wrapping_mul(first as isize)), old + 1);
                if cut.is_index() {
                    continue;
                }
                (new_shape[new], new_strides[new]) = (len, stride * if len > 1 { step } else { step.signum() });
            }
            new += 1;
        }
        result.offset = offset;
        (old == shape.len()).then_some(())
    }

    /// Why a slice does not fit.
    #[cold]
    fn refusal(&self, cuts: &[SliceInfoElem]) -> String {
        let named = || cuts.iter().filter(|cut| !cut.is_new_axis());
        let (own, rank) = (self.rank(), cuts.iter().filter(|cut| !cut.is_index()).count());
        match named().zip(&self.shape).enumerate().find(|(_, (cut, len))| kept(**cut, **len).is_none()) {
            _ if named().count() != own => {
                format!(
                    "the slice must name each of its {own} axes, and names {}; `..` takes all of one",
                    named().count()
                )
            }
            Some((axis, (SliceInfoElem::Slice { step: 0, .. }, _))) if rank <= MAX_AXES => {
                format!("the step on axis {axis} is 0")
            }
            Some((axis, (cut, len))) if rank <= MAX_AXES => {
                format!("{cut} is out of range for axis {axis}, of length {len}")
            }
            _ => format!("the slice would have {rank} axes; the limit is {MAX_AXES}"),
        }
    }

    /// Keeps `len` elements of an axis from `start` on.
    pub fn narrow(&mut self, axis: usize, start: usize, len: usize) {
        self.shape[axis] = len;
        if len > 0 {
            self.advance(axis, start);
        }
    }
}

/// What a cut keeps of an axis: the first index, their number, and the step. With a negative step it starts from its end.
#[inline(always)]
fn kept(cut: SliceInfoElem, len: usize) -> Option<(usize, usize, isize)> {
    let position = |index: isize| {
        Some(if index < 0 { len.wrapping_add_signed(index) } else { index as usize }).filter(|&own| own <= len)
    };
    match cut {
        SliceInfoElem::Index(index) => position(index).filter(|&index| index < len).map(|index| (index, 1, 1)),
        SliceInfoElem::Slice { start, end, step } if step != 0 => {
            let (start, end) = (position(start)?, end.map_or(Some(len), position)?);
            Some(match end.saturating_sub(start) {
                0 => (0, 0, step),
                span if step == 1 => (start, span, 1),
                span => (if step < 0 { end - 1 } else { start }, span.div_ceil(step.unsigned_abs()), step),
            })
        }
        _ => None,
    }
}
