//! Indices that move by a fixed step from lane to lane. They are checked and followed without being written out.

use crate::ir::Op;

/// The `i64` of the lane at (x, y, z) in its block is `base + steps · (x, y, z)`, wrapping.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Affine {
    pub base: i64,
    pub steps: [i64; 3],
}

/// What is known of an operation's result in every lane.
pub(super) enum Known {
    Number(Affine),
    Truth(bool),
}

impl Affine {
    pub fn uniform(base: i64) -> Self {
        Self { base, steps: [0; 3] }
    }

    /// A coordinate that is `base` at the block's corner.
    pub fn along(axis: usize, base: usize, extents: [usize; 3]) -> Self {
        Self { base: base as i64, steps: std::array::from_fn(|own| (own == axis && extents[axis] > 1).into()) }
    }

    /// Each lane's number.
    pub fn lanes([x, y, z]: [usize; 3]) -> Self {
        Self { base: 0, steps: [(x, 1), (y, x), (z, x * y)].map(|(len, step)| if len > 1 { step as i64 } else { 0 }) }
    }

    pub fn constant(self) -> Option<i64> {
        // Comparing the array as a whole would take it out of its registers.
        let [x, y, z] = self.steps;
        (x | y | z == 0).then_some(self.base)
    }

    pub fn plus(self, other: Self) -> Self {
        let steps = std::array::from_fn(|axis| self.steps[axis].wrapping_add(other.steps[axis]));
        Self { base: self.base.wrapping_add(other.base), steps }
    }

    pub fn times(self, factor: i64) -> Self {
        Self { base: self.base.wrapping_mul(factor), steps: self.steps.map(|step| step.wrapping_mul(factor)) }
    }

    /// The least and the greatest value, unless some lane wraps.
    pub fn bounds(self, extents: [usize; 3]) -> Option<(i64, i64)> {
        self.steps.into_iter().zip(extents).try_fold((self.base, self.base), |(least, greatest), (step, len)| {
            let reach = step.checked_mul(len as i64 - 1)?;
            Some((least.checked_add(reach.min(0))?, greatest.checked_add(reach.max(0))?))
        })
    }

    /// Calls `each` with every lane's number and value.
    #[inline(always)]
    pub fn for_each(self, [x, y, z]: [usize; 3], mut each: impl FnMut(usize, i64)) {
        for (row, (j, k)) in (0..z as i64).flat_map(|k| (0..y as i64).map(move |j| (j, k))).enumerate() {
            let mut value =
                self.base.wrapping_add(self.steps[1].wrapping_mul(j)).wrapping_add(self.steps[2].wrapping_mul(k));
            for lane in row * x..(row + 1) * x {
                each(lane, value);
                value = value.wrapping_add(self.steps[0]);
            }
        }
    }

    /// `self op other`, where that can be told for the whole block at once.
    #[inline(always)]
    pub fn combine(self, op: Op, other: Self, extents: [usize; 3]) -> Option<Known> {
        let number = |affine: Self| Some(Known::Number(affine));
        match (op, self.constant(), other.constant()) {
            (Op::Add, ..) => return number(self.plus(other)),
            (Op::Sub, ..) => return number(self.plus(other.times(-1))),
            (Op::Mul, _, Some(factor)) => return number(self.times(factor)),
            (Op::Mul, Some(factor), _) => return number(other.times(factor)),
            (Op::Shl, _, Some(count @ 0..64)) => return number(self.times(1 << count)),
            _ => (),
        }
        let ((least, greatest), (other_least, other_greatest)) = (self.bounds(extents)?, other.bounds(extents)?);
        let (is_below, is_above) = (greatest < other_least, least > other_greatest);
        let (is_at_most, is_at_least) = (greatest <= other_least, least >= other_greatest);
        match op {
            Op::Less if is_below || is_at_least => Some(Known::Truth(is_below)),
            Op::LessEqual if is_at_most || is_above => Some(Known::Truth(is_at_most)),
            Op::Equal | Op::NotEqual if is_below || is_above => Some(Known::Truth(op == Op::NotEqual)),
            Op::Minimum | Op::Maximum if is_at_most || is_at_least => {
                number(if is_at_most == (op == Op::Minimum) { self } else { other })
            }
            Op::Rem if least >= 0 && is_below => number(self),
            _ => None,
        }
    }
}
