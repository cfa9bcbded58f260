//! Offsets, lengths and slices as functions of the step's number.
//! Invariant: at every step, a slice lies within its array and has the lengths of its extents.

use std::ops::Range;

use ndarray::{Slice, SliceInfoElem};

use crate::samples::Random;

#[derive(Clone, Copy)]
pub struct Clock {
    pub step: usize,
    pub steps: usize,
}

/// How a number moves between 0 and a bound.
#[derive(Clone, Copy, Debug)]
pub enum Motion {
    Still(usize),
    /// Up by `rate` after every `hold` steps, starting over at the bound, as the counters of nested loops do.
    Cycling {
        rate: usize,
        hold: usize,
    },
    /// Up by one at each step from this one, and then at rest at the bound.
    Rising(usize),
    /// Up and down by one.
    Bouncing,
    /// From 0 at the first step to the bound at the last.
    Crossing,
    /// Anywhere, by this seed.
    Leaping(u64),
}

#[derive(Clone, Debug)]
pub struct Course {
    pub motion: Motion,
    /// Some steps that follow another motion.
    pub detour: Option<(Range<usize>, Motion)>,
    /// Sets a course beside another, as `i - 1` is beside `i`.
    pub nudge: isize,
    pub from_end: bool,
}

impl Course {
    pub fn still(at: usize) -> Self {
        Self { motion: Motion::Still(at), detour: None, nudge: 0, from_end: false }
    }

    /// A number from 0 to `most`.
    pub fn at(&self, Clock { step, steps }: Clock, most: usize) -> usize {
        let detour = self.detour.as_ref().filter(|(during, _)| during.contains(&step));
        let place = match detour.map_or(self.motion, |&(_, motion)| motion) {
            Motion::Still(at) => at,
            Motion::Cycling { rate, hold } => step / hold * rate % (most + 1),
            Motion::Rising(first) => step.saturating_sub(first),
            Motion::Bouncing => ((step + most) % (2 * most).max(1)).abs_diff(most),
            Motion::Crossing => most * step / (steps - 1),
            Motion::Leaping(seed) => Random(seed + step as u64).below(most + 1),
        };
        let place = place.saturating_add_signed(self.nudge).min(most);
        if self.from_end { most - place } else { place }
    }
}

/// The length of one axis of an expression.
#[derive(Clone, Debug)]
pub enum Extent {
    Fixed(usize),
    Varying { least: usize, most: usize, course: Course },
}

impl Extent {
    pub fn most(&self) -> usize {
        match *self {
            Self::Fixed(most) | Self::Varying { most, .. } => most,
        }
    }

    pub fn at(&self, clock: Clock) -> usize {
        match self {
            Self::Fixed(len) => *len,
            Self::Varying { least, most, course } => least + course.at(clock, most - least),
        }
    }
}

pub fn shape_at(extents: &[Extent], clock: Clock) -> Vec<usize> {
    extents.iter().map(|extent| extent.at(clock)).collect()
}

/// What a slice takes of one axis of its array.
#[derive(Debug)]
pub enum Cut {
    Index(Course),
    /// Becomes this `axis` of the expression. It has the second stride from step `turn`, and a smaller one if need be.
    Window {
        axis: usize,
        start: Course,
        strides: [isize; 2],
        turn: usize,
    },
}

/// The slice of an array of shape `from`, for an expression of shape `to`.
pub fn slice_at(cuts: &[Cut], from: &[usize], to: &[usize], clock: Clock) -> Vec<SliceInfoElem> {
    let element = |(cut, &len): (&Cut, &usize)| match cut {
        Cut::Index(course) => course.at(clock, len - 1).into(),
        Cut::Window { axis, start, strides, turn } => {
            let (count, stride) = (to[*axis], strides[usize::from(clock.step >= *turn)]);
            let gap = if count > 1 { stride.unsigned_abs().min((len - 1) / (count - 1)) } else { 1 };
            let reach = if count == 0 { 0 } else { gap * (count - 1) + 1 };
            let start = start.at(clock, len - reach);
            Slice::from(start..start + reach).step_by(stride.signum() * gap as isize).into()
        }
    };
    cuts.iter().zip(from).map(element).collect()
}
