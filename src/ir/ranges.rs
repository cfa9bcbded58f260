//! Bounds a procedure's integers for one launch, so that checks which cannot fail are dropped, and indices that fit
//! are computed in 32 bits. Memory safety rests on it: a range must hold every value, even after a failed check.

use smallvec::{SmallVec, smallvec};

use super::procedure::{Block, Formula, Id, Statement, preamble, visit};
use super::{Op, Procedure, Value, Word};
use crate::dtype::{DType, Scalar};

/// Nested loops take several passes each. After so many statements, nothing is proved.
const MAX_STEPS: usize = 100_000;

/// The least and the greatest value of an integer or a `bool`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range(pub i128, pub i128);

impl Range {
    /// Of any other type it is never read.
    pub fn whole(dtype: DType) -> Self {
        let (least, greatest) = if dtype.real().is_float() { (0, 0) } else { dtype.integer_range() };
        Self(least, greatest)
    }

    pub fn of(scalar: Scalar) -> Self {
        scalar.as_integer().map_or(Self::whole(scalar.dtype), |value| Self(value, value))
    }

    fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn holds(self, other: Self) -> bool {
        self.join(other) == self
    }

    fn corners(self, other: Self, op: fn(i128, i128) -> i128) -> Self {
        let corners = [op(self.0, other.0), op(self.0, other.1), op(self.1, other.0), op(self.1, other.1)];
        corners.into_iter().fold(Self(i128::MAX, i128::MIN), |range, corner| range.join(Self(corner, corner)))
    }

    fn truth(must: bool, may: bool) -> Self {
        Self(must.into(), may.into())
    }

    /// Of an operation on integers or `bool`s, before it wraps. `None` if nothing is known.
    pub fn after(op: Op, [a, b, c]: [Self; 3], dtype: DType) -> Option<Self> {
        // A count must mean the same in 32 bits.
        let (is_count, are_natural) = (Self(0, i128::from(dtype.bits().min(32)) - 1).holds(b), a.0 >= 0 && b.0 >= 0);
        let (may_be_equal, must_be_equal) = (a.0 <= b.1 && b.0 <= a.1, a.0 == a.1 && a == b);
        Some(match op {
            Op::Cast => a,
            Op::Neg => Self(-a.1, -a.0),
            Op::Abs => Self(a.0.max(-a.1).max(0), a.1.max(-a.0)),
            Op::Not if dtype == DType::Bool => Self(1 - a.1, 1 - a.0),
            Op::Add => a.corners(b, i128::saturating_add),
            Op::Sub => a.corners(b, i128::saturating_sub),
            Op::Mul => a.corners(b, i128::saturating_mul),
            Op::Div if b.0 > 0 => a.corners(b, i128::saturating_div),
            Op::Rem if b.0 > 0 => Self(a.0.clamp(1 - b.1, 0), a.1.clamp(0, b.1 - 1)),
            Op::Shl if is_count => a.corners(b, |a, b| a.saturating_mul(1 << b)),
            Op::Shr if is_count => a.corners(b, |a, b| a >> b),
            Op::And if dtype == DType::Bool => a.corners(b, i128::min),
            Op::Or if dtype == DType::Bool => a.corners(b, i128::max),
            Op::Xor if dtype == DType::Bool => a.corners(b, |a, b| a ^ b),
            Op::And => Self(0, [a, b].into_iter().filter(|range| range.0 >= 0).map(|range| range.1).min()?),
            Op::Or | Op::Xor if are_natural => Self(0, ((a.1.max(b.1) + 1) as u128).next_power_of_two() as i128 - 1),
            Op::Minimum => a.corners(b, i128::min),
            Op::Maximum => a.corners(b, i128::max),
            Op::Less => Self::truth(a.1 < b.0, a.0 < b.1),
            Op::LessEqual => Self::truth(a.1 <= b.0, a.0 <= b.1),
            Op::Equal => Self::truth(must_be_equal, may_be_equal),
            Op::NotEqual => Self::truth(!may_be_equal, !must_be_equal),
            Op::Select if a.0 == a.1 => [c, b][a.0 as usize],
            Op::Select => b.join(c),
            _ => return None,
        })
    }
}

/// All that a proof depends on: the ranges of a launch's sizes, and of its integer arguments, by word.
#[derive(Clone)]
pub(crate) struct Premises(SmallVec<[Range; 16]>);

impl Premises {
    /// Those of one launch. `arguments` are the words and types of its scalars.
    pub fn of(arguments: &[(Word, DType)], words: &[u64]) -> Self {
        let mut ranges: SmallVec<_> = smallvec![Range(0, 0); words.len()];
        let sizes = (preamble::GLOBAL..preamble::LEN).map(|word| (word, DType::U64));
        for (word, dtype) in sizes.chain(arguments.iter().copied()) {
            let bytes: &[u8] = bytemuck::cast_slice(&words[word..]);
            ranges[word] = Range::of(Scalar::from_bytes(dtype, &bytes[..dtype.size()]));
        }
        Self(ranges)
    }

    pub fn hold(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(own, &other)| own.holds(other))
    }

    /// They hold both, and as much again in each direction that has moved, as a loop's index will.
    pub fn widened_by(&self, other: &Self) -> Self {
        let widen = |(own, next): (&Range, &Range)| {
            let (both, width) = (own.join(*next), own.1 - own.0);
            Range(both.0 - if next.0 < own.0 { width } else { 0 }, both.1 + if next.1 > own.1 { width } else { 0 })
        };
        let limits = |range: Range| Range(range.0.max(i64::MIN.into()), range.1.min(u64::MAX.into()));
        Self(self.0.iter().zip(&other.0).map(widen).map(limits).collect())
    }
}

/// By value: whether a check cannot fail, or an `i64` fits 32 bits.
#[derive(Clone, Debug)]
pub(crate) struct Proof(Vec<bool>);

impl Proof {
    /// What holds in every launch within the premises.
    pub fn of(procedure: &Procedure, Premises(words): &Premises) -> Self {
        let (count, mut variables) = (procedure.types.len(), Vec::new());
        visit(&procedure.body, &mut |statement| match *statement {
            Statement::Assign(variable, _) if !variables.contains(&variable) => variables.push(variable),
            _ => (),
        });
        let (now, made, formulas) = (vec![Range(0, 0); count], vec![Range(0, 0); count], vec![None; count]);
        let mut analysis = Analysis { procedure, words, variables, now, made, formulas, steps: 0 };
        analysis.run(&procedure.body);
        let (Analysis { made, steps, .. }, mut proof) = (analysis, Self(vec![false; count]));
        if steps > MAX_STEPS {
            return proof;
        }
        let fits = |value: Value| procedure.types[value] == DType::I64 && Range::whole(DType::I32).holds(made[value]);
        visit(&procedure.body, &mut |statement| match *statement {
            Statement::Let(value, Formula::Check { .. }) => proof.0[value] = made[value] == Range(1, 1),
            Statement::Let(value, _) => proof.0[value] = fits(value),
            Statement::Assign(variable, value) => proof.0[variable] &= fits(value),
            _ => (),
        });
        proof
    }

    /// What both prove, if that is less than this one does.
    pub fn weakened_by(&self, other: &Self) -> Option<Self> {
        let pairs = || self.0.iter().zip(&other.0);
        pairs().any(|(own, other)| own > other).then(|| Self(pairs().map(|(own, other)| own & other).collect()))
    }

    /// The procedure without the proved checks, and with `i32` for each `i64` that fits. An operation may then mix
    /// the two.
    pub fn applied_to(&self, procedure: &Procedure) -> Procedure {
        let narrowed = |(&dtype, &fits): (&DType, &bool)| if fits && dtype == DType::I64 { DType::I32 } else { dtype };
        let types = procedure.types.iter().zip(&self.0).map(narrowed).collect();
        let mut procedure = Procedure { types, ..procedure.clone() };
        self.drop_checks(&mut procedure.body);
        procedure
    }

    fn drop_checks(&self, block: &mut Block) {
        for statement in block {
            match statement {
                Statement::Let(value, check @ Formula::Check { .. }) if self.0[*value] => {
                    *check = Formula::Literal(Scalar::integer(DType::Bool, 1));
                }
                _ => statement.blocks_mut().for_each(|inner| self.drop_checks(inner)),
            }
        }
    }
}

struct Analysis<'a> {
    procedure: &'a Procedure,
    words: &'a [Range],
    variables: Vec<Value>,
    /// Each value's range here, under the conditions around.
    now: Vec<Range>,
    /// Its range where it is defined. The last pass over a loop covers all its trips.
    made: Vec<Range>,
    formulas: Vec<Option<Formula>>,
    steps: usize,
}

impl Analysis<'_> {
    fn state(&self) -> Vec<Range> {
        self.variables.iter().map(|&variable| self.now[variable]).collect()
    }

    fn set_state(&mut self, state: impl IntoIterator<Item = Range>) {
        self.variables.iter().zip(state).for_each(|(&variable, range)| self.now[variable] = range);
    }

    fn join_state(&mut self, other: &[Range]) {
        self.set_state(self.state().into_iter().zip(other).map(|(own, &other)| own.join(other)));
    }

    fn run(&mut self, block: &[Statement]) {
        for statement in block {
            self.steps += 1 + if statement.blocks()[0].is_empty() { 0 } else { self.variables.len() / 8 };
            match *statement {
                _ if self.steps > MAX_STEPS => return,
                Statement::Let(value, formula) => {
                    let whole = Range::whole(self.procedure.types[value]);
                    let range = self.range(formula, value).filter(|&range| whole.holds(range)).unwrap_or(whole);
                    (self.now[value], self.made[value], self.formulas[value]) = (range, range, Some(formula));
                }
                Statement::Assign(variable, value) => self.now[variable] = self.now[value],
                Statement::If { condition, ref then, ref otherwise } => {
                    let before = self.state();
                    self.run_if(condition, true, then);
                    let after = self.state();
                    self.set_state(before);
                    self.run_if(condition, false, otherwise);
                    self.join_state(&after);
                }
                Statement::Loop { ref head, condition, ref body, .. } => self.run_loop(head, condition, body),
                _ => (),
            }
        }
    }

    /// A bound that moves is sent to the end of its type. Once none moves, the condition may bring it back.
    fn run_loop(&mut self, head: &[Statement], condition: Value, body: &[Statement]) {
        let entry = self.state();
        loop {
            let top = self.state();
            self.run(head);
            self.run_if(condition, true, body);
            let ends = self.variables.iter().map(|&variable| Range::whole(self.procedure.types[variable]));
            let widen = |((top, next), end): ((&Range, Range), Range)| {
                Range(if next.0 < top.0 { end.0 } else { top.0 }, if next.1 > top.1 { end.1 } else { top.1 })
            };
            let widened: Vec<Range> = top.iter().zip(self.state()).zip(ends).map(widen).collect();
            if widened == top {
                break;
            }
            self.set_state(widened);
        }
        self.join_state(&entry);
        self.run(head);
        let exit = self.state();
        self.run_if(condition, true, body);
        self.set_state(exit);
    }

    fn run_if(&mut self, condition: Value, truth: bool, block: &[Statement]) {
        let (mut facts, mut outside) = (vec![(condition, truth)], Vec::new());
        while let Some((fact, truth)) = facts.pop() {
            let Some(Formula::Apply(op, [a, b, _])) = self.formulas[fact] else { continue };
            self.steps += 1;
            let (low, high, gap) = match (op, truth) {
                _ if self.steps > MAX_STEPS || self.procedure.types[a].is_float() => continue,
                (Op::Not, _) | (Op::And, true) | (Op::Or, false) => {
                    facts.extend([a, b].into_iter().take(op.arity()).map(|part| (part, truth != (op == Op::Not))));
                    continue;
                }
                (Op::Less | Op::LessEqual, true) => (a, b, i128::from(op == Op::Less)),
                (Op::Less | Op::LessEqual, false) => (b, a, i128::from(op == Op::LessEqual)),
                _ => continue,
            };
            let (below, above) = (self.now[low], self.now[high]);
            // Else the block never runs, and any ranges hold.
            if below.0 + gap <= above.1 && low != high {
                outside.extend([(low, below), (high, above)]);
                self.now[low].1 = below.1.min(above.1 - gap);
                self.now[high].0 = above.0.max(below.0 + gap);
            }
        }
        self.run(block);
        outside.into_iter().rev().for_each(|(value, range)| self.now[value] = range);
    }

    fn range(&self, formula: Formula, value: Value) -> Option<Range> {
        let types = &self.procedure.types;
        match formula {
            Formula::Apply(op, operands) if !types[operands[0]].real().is_float() => {
                Range::after(op, operands.map(|operand| self.now[operand]), types[value])
            }
            Formula::Literal(scalar) => Some(Range::of(scalar)),
            Formula::Argument(word) => Some(self.words[word]),
            Formula::Id(id, axis) => {
                let (global, local) = (self.words[preamble::GLOBAL + axis], self.procedure.group[axis] as i128);
                let size = match id {
                    Id::Global | Id::GlobalSize => global,
                    Id::Local | Id::LocalSize => Range(local, local),
                    Id::Group | Id::GroupCount => Range((global.0 + local - 1) / local, (global.1 + local - 1) / local),
                };
                Some(if matches!(id, Id::Global | Id::Local | Id::Group) { Range(0, size.1 - 1) } else { size })
            }
            Formula::Copy(original) => Some(self.now[original]),
            Formula::Check { index, len, .. } => {
                Some(Range::truth(self.now[index].0 >= 0 && self.now[index].1 < self.now[len].0, true))
            }
            _ => None,
        }
    }
}
