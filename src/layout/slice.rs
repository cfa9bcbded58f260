//! Applies ndarray's `s![]` to a layout, with ndarray's conventions.

use ndarray::SliceInfoElem;

use super::Layout;
use super::shape::MAX_AXES;
use crate::error::{Error, Result};

impl Layout {
    pub fn sliced(&self, operation: &'static str, cuts: &[SliceInfoElem]) -> Result<Self> {
        let refuse = |reason: String| Error::shape(operation, &self.shape, reason);
        let named = cuts.iter().filter(|cut| !cut.is_new_axis()).count();
        if named != self.rank() {
            return Err(refuse(format!(
                "the slice must name each of its {} axes, and names {named}; `..` takes all of one",
                self.rank()
            )));
        }
        let rank = cuts.iter().filter(|cut| !cut.is_index()).count();
        if rank > MAX_AXES {
            return Err(refuse(format!("the slice would have {rank} axes; the limit is {MAX_AXES}")));
        }
        let mut result = self.clone();
        // `axis` counts the result's axes, `source` this layout's.
        let (mut axis, mut source) = (0, 0);
        for cut in cuts {
            let len = self.shape.get(source).copied().unwrap_or(1);
            let outside = || refuse(format!("{cut} is out of range for axis {source}, of length {len}"));
            let position = |index: isize, limit: usize| {
                let absolute = if index < 0 { len.checked_add_signed(index) } else { Some(index as usize) };
                absolute.filter(|&absolute| absolute < limit).ok_or_else(outside)
            };
            match *cut {
                SliceInfoElem::NewAxis => result.insert_axis(axis),
                SliceInfoElem::Index(index) => result.index_axis(axis, position(index, len)?),
                SliceInfoElem::Slice { step: 0, .. } => return Err(refuse(format!("the step on axis {source} is 0"))),
                SliceInfoElem::Slice { start, end, step } => {
                    let start = position(start, len + 1)?;
                    let end = end.map_or(Ok(len), |end| position(end, len + 1))?;
                    result.cut(axis, start, end.saturating_sub(start), step);
                }
            }
            axis += usize::from(!cut.is_index());
            source += usize::from(!cut.is_new_axis());
        }
        Ok(result)
    }

    /// Keeps `len` elements from `start`, then every `step`-th of them, from their end if it is negative.
    fn cut(&mut self, axis: usize, start: usize, len: usize, step: isize) {
        self.shape[axis] = len;
        if len > 0 {
            self.advance(axis, start);
        }
        if step < 0 {
            self.flip(axis);
        }
        self.shape[axis] = len.div_ceil(step.unsigned_abs());
        if self.shape[axis] > 1 {
            self.strides[axis] *= step.abs();
        }
    }
}
