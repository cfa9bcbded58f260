//! Finds how often, and when, each value of a kernel is computed.

use super::{Expr, Guard, Kernel, Nest, Op, Reducer, Stride, Value};
use crate::dtype::{DType, Scalar};

/// What a value varies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// Nothing: it is the same throughout a launch.
    Launch,
    /// The kept axes. Without a reduction that is all of them.
    Output,
    /// The reduced axes too.
    Point,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stage {
    pub level: Level,
    /// The number of reductions that must end, one after another, before the value is known.
    pub phase: usize,
}

impl Kernel {
    pub fn level_of(&self, access: usize) -> Level {
        let moves = |strides: &[Stride]| strides.iter().any(|&stride| stride != Stride::Zero);
        let (kept, reduced) = self.strides_of(access).split_at(self.kept);
        if moves(reduced) || self.accesses[access].guard != Guard::Always {
            self.finest_level()
        } else if moves(kept) || self.accesses[access].buffer.is_some_and(|buffer| self.buffers[buffer].written) {
            // Only the work-item that overwrites a single element may read it.
            Level::Output
        } else {
            Level::Launch
        }
    }

    fn finest_level(&self) -> Level {
        if self.kept < self.rank { Level::Point } else { Level::Output }
    }

    /// How often a store happens.
    pub fn store_level(&self, access: usize) -> Level {
        self.level_of(access).max(Level::Output)
    }

    pub fn stages(&self) -> Vec<Stage> {
        let mut stages: Vec<Stage> = Vec::with_capacity(self.insts.len());
        for inst in &self.insts {
            let operands = || inst.expr.operands().iter().map(|&value| stages[value]);
            let phase = operands().map(|stage| stage.phase).max().unwrap_or(0);
            stages.push(match inst.expr {
                Expr::Load(access) | Expr::Offset(access) => Stage { level: self.level_of(access), phase },
                Expr::Gather(access, [index]) => Stage { level: self.level_of(access).max(stages[index].level), phase },
                Expr::Inside(_) => Stage { level: self.finest_level(), phase },
                Expr::Reduce(..) => Stage { level: Level::Output, phase: phase + 1 },
                _ => Stage { level: operands().map(|stage| stage.level).max().unwrap_or(Level::Launch), phase },
            });
        }
        stages
    }

    /// Whether points are visited again after a reduction over them, so that all of an output's must stay at hand.
    pub fn is_resident(&self, stages: &[Stage]) -> bool {
        stages.iter().any(|stage| stage.phase > usize::from(stage.level != Level::Point))
            || self
                .stores
                .iter()
                .any(|store| self.store_level(store.access) == Level::Point && stages[store.value].phase > 0)
    }

    /// Each reduction, with its reducer and the type of the elements that it folds.
    pub fn reductions(&self) -> impl Iterator<Item = (Value, Reducer, DType)> + '_ {
        self.insts.iter().enumerate().filter_map(|(value, inst)| match inst.expr {
            Expr::Reduce(reducer, [folded, _]) => Some((value, reducer, self.insts[folded].dtype)),
            _ => None,
        })
    }

    /// The instructions that check indices.
    pub fn check_values(&self) -> impl Iterator<Item = Value> + '_ {
        (0..self.insts.len()).filter(|&value| matches!(self.insts[value].expr, Expr::Check(..)))
    }

    /// The name that a profiler shows: the first few operations, the type and the loop shape.
    pub fn name(&self) -> String {
        let mut parts: Vec<String> = Vec::new();
        for inst in &self.insts {
            let part = match inst.expr {
                Expr::Apply(op, _) if op != Op::Cast && parts.len() < 4 => format!("{op:?}"),
                Expr::Reduce(reducer, _) => format!("{reducer:?}"),
                Expr::Gather(..) => "gather".into(),
                _ => continue,
            };
            parts.extend((!parts.contains(&part)).then_some(part));
        }
        let operations = if parts.is_empty() { "copy".into() } else { parts.join("_") };
        let is_contiguous = self.rank == 1 && !self.strides.iter().any(|stride| matches!(stride, Stride::Any(_)));
        let shape = match self.nest {
            Nest::Map if is_contiguous => "contiguous",
            Nest::Map => "strided",
            Nest::Tiles => "tiled",
            Nest::Rows => "rows",
            Nest::Columns => "columns",
        };
        format!("{operations}_{}_{shape}", self.dtype_of(self.stores[0].access)).to_lowercase()
    }

    /// Its arguments as a log shows them, given the sizes of its buffers. Any beyond its own is one for partial results.
    pub fn describe_arguments(&self, sizes: impl Iterator<Item = usize>, words: &[u64]) -> String {
        let borrow = |buffer: usize| if self.buffers.get(buffer).is_none_or(|own| own.written) { "&mut " } else { "&" };
        let buffers = sizes.enumerate().map(|(buffer, bytes)| format!("{}{bytes} bytes", borrow(buffer)));
        let scalars = self.insts.iter().filter_map(|inst| match inst.expr {
            Expr::Argument(first) => {
                Some(Scalar::from_bytes(inst.dtype, &bytemuck::cast_slice(&words[first..])[..inst.dtype.size()]))
            }
            _ => None,
        });
        buffers.chain(scalars.map(|scalar| scalar.to_string())).collect::<Vec<_>>().join(", ")
    }

    /// Roughly the host memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&self.insts[..])
            + size_of_val(&self.accesses[..])
            + size_of_val(&self.strides[..])
    }

    /// Roughly how many additions one point is worth.
    pub fn cost(&self) -> usize {
        let cost = |inst: &super::Inst| match inst.expr {
            Expr::Apply(op, [first, ..]) if self.insts[first].dtype.is_complex() => 8 * op.cost(),
            Expr::Apply(op, _) => op.cost(),
            Expr::Argument(_) | Expr::Literal(_) => 0,
            _ => 1,
        };
        self.insts.iter().map(cost).sum::<u32>() as usize
    }
}
