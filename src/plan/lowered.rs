//! A kernel in the IR, with the arguments and the sizes of one launch.

use crate::ir::{Finish, Kernel, header};

/// How a lowered kernel is launched.
#[derive(Clone, Copy, Default)]
pub(crate) struct Geometry {
    pub groups: usize,
    pub items: usize,
    pub finish: Finish,
    /// The number of groups that have outputs of their own, and the size of their partial results.
    pub blocks: usize,
    pub scratch_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Lowered {
    pub kernel: Kernel,
    pub words: Vec<u64>,
}

impl Lowered {
    pub fn len(&self, axis: usize) -> usize {
        self.words[self.kernel.axis_words(axis).len] as usize
    }

    pub fn offset(&self, access: usize) -> isize {
        self.words[self.kernel.accesses[access].offset] as isize
    }

    /// Walks each axis in steps of `step(axis)` points. Returns the numbers of kept and of reduced steps.
    pub(super) fn count_steps(&mut self, step: impl Fn(usize) -> usize) -> (usize, usize) {
        let Self { kernel, words } = self;
        let mut totals = [1; 2];
        for axis in 0..kernel.rank {
            let axis_words = kernel.axis_words(axis);
            let is_led = axis == kernel.lane_axis() && kernel.tuning.anchor.is_some();
            let lead = if is_led { kernel.tuning.lanes as u64 - 1 } else { 0 };
            let count = (words[axis_words.len] + lead).div_ceil(step(axis) as u64);
            words[axis_words.count] = count;
            if kernel.tuning.narrow && axis > 0 {
                // Granlund and Montgomery's division by multiplication.
                let shift = count.next_power_of_two().ilog2();
                words[axis_words.reciprocal] = ((((1 << shift) - count) << 32) / count + 1) | u64::from(shift) << 32;
            }
            totals[usize::from(axis >= kernel.kept)] *= count;
        }
        [words[header::KEPT], words[header::REDUCED]] = totals;
        (totals[0] as usize, totals[1] as usize)
    }

    pub fn stride(&self, access: usize, axis: usize) -> isize {
        self.kernel.strides_of(access)[axis].value(&self.words)
    }
}
