//! A kernel in the IR, with the arguments and the sizes of one launch.

use crate::ir::{Finish, Kernel};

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

    pub fn stride(&self, access: usize, axis: usize) -> isize {
        self.kernel.strides_of(access)[axis].value(&self.words)
    }
}
