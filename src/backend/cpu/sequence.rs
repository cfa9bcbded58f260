//! Several kernels as one job, which the queue's thread runs while the caller records the next.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{CpuFunction, Task};
use crate::backend::{Function, own};

/// Each step counts as so many additions beside its own, so that a few dozen tiny ones go to the queue's thread.
const START_WORK: usize = 1 << 14;

struct Step {
    /// Its place in `functions`, and its ranges of the other lists.
    function: usize,
    buffers: Range<usize>,
    words: Range<usize>,
}

/// Its parameters are the buffers of all its steps.
pub(crate) struct Sequence {
    functions: Vec<Arc<dyn Function>>,
    steps: Vec<Step>,
    buffers: Vec<usize>,
    words: Vec<u64>,
    work: usize,
}

fn task(function: &Arc<dyn Function>) -> &dyn Task {
    &*own::<CpuFunction>(&**function).task
}

impl Sequence {
    /// One with room for so many steps, and for so many buffers and words of all those.
    pub fn with_capacity(steps: usize, buffers: usize, words: usize) -> Self {
        let (steps, buffers, words) =
            (Vec::with_capacity(steps), Vec::with_capacity(buffers), Vec::with_capacity(words));
        Self { functions: Vec::new(), steps, buffers, words, work: 0 }
    }

    /// Adds a kernel, with the numbers of its buffers among the parameters. Gives its own copy of its words.
    pub fn push(
        &mut self,
        function: &Arc<dyn Function>,
        buffers: impl Iterator<Item = usize>,
        words: &[u64],
    ) -> &mut [u64] {
        self.work = self.work.saturating_add(task(function).work(words)).saturating_add(START_WORK);
        let known = self.functions.iter().rposition(|known| Arc::ptr_eq(known, function));
        let function = known.unwrap_or_else(|| (self.functions.len(), self.functions.push(function.clone())).0);
        let (first_buffer, first_word) = (self.buffers.len(), self.words.len());
        self.buffers.extend(buffers);
        self.words.extend_from_slice(words);
        self.steps.push(Step {
            function,
            buffers: first_buffer..self.buffers.len(),
            words: first_word..self.words.len(),
        });
        &mut self.words[first_word..]
    }
}

impl Task for Sequence {
    fn work(&self, _: &[u64]) -> usize {
        self.work
    }

    unsafe fn run(&self, buffers: &[usize], _: &[u64]) {
        let mut own = SmallVec::<[usize; 16]>::new();
        for step in &self.steps {
            own.clear();
            own.extend(self.buffers[step.buffers.clone()].iter().map(|&number| buffers[number]));
            // SAFETY: the caller vouches for each step's arguments, and the steps run one after another.
            unsafe { task(&self.functions[step.function]).run(&own, &self.words[step.words.clone()]) };
        }
    }
}
