//! Keeps the launches that some pending work became, so that a loop plans its step once.

use rustc_hash::FxHashMap;

use super::step::Step;
use crate::graph::NodeId;
use crate::plan::Survey;

/// When the keys and arguments that are kept have more words than this, all are forgotten.
const MAX_WORDS: usize = 1 << 20;
/// What a step counts for beyond its arguments.
const STEP_WORDS: usize = 64;

/// Its steps name a node by its place in a [`Survey`].
type Program = Vec<Step<usize>>;

#[derive(Default)]
pub(super) struct Programs {
    known: FxHashMap<Box<[u64]>, Program>,
    words: usize,
    /// The steps of the work at hand so far, unless it cannot be repeated.
    recording: Option<Program>,
}

impl Programs {
    /// The program of the same work, if there is one. If not, the steps that follow are recorded.
    pub fn find(&mut self, survey: &Survey) -> Option<&mut Program> {
        let known = self.known.get_mut(&survey.key[..]);
        self.recording = known.is_none().then(Vec::new);
        known
    }

    pub fn record(&mut self, survey: &Survey, step: Step<NodeId>) {
        if let Some(steps) = &mut self.recording {
            steps.push(step.renamed(|node| survey.place_of(node)));
        }
    }

    /// The work at hand does something besides launching, so its steps alone would not repeat it.
    pub fn abandon(&mut self) {
        self.recording = None;
    }

    /// Keeps the steps that have been recorded.
    pub fn keep(&mut self, survey: &Survey) {
        let Some(steps) = self.recording.take() else { return };
        if self.words > MAX_WORDS {
            (self.words, self.known) = (0, FxHashMap::default());
        }
        self.words += survey.key.len() + steps.iter().map(|step| STEP_WORDS + step.words.len()).sum::<usize>();
        self.known.insert(survey.key[..].into(), steps);
    }
}
