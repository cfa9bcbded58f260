//! Estimates how long a kernel takes to compile. The unit is about half a millisecond of NVRTC 13's.

use super::{Expr, Inst, Kernel, Op};

/// What one compile may cost, which keeps it under a second.
pub(crate) const MAX_COMPILE_COST: usize = 1600;
/// What a kind of step costs beside its instructions.
const KIND: usize = 20;

impl Inst {
    /// Its cost after some earlier instructions, in a kernel that has a launch of its own.
    pub fn compile_cost(&self, earlier: &[Self]) -> usize {
        let (op, dtype) = match self.expr {
            Expr::Apply(op, [first, ..]) => (op, earlier[first].dtype),
            // A work-item loads more of a narrow type, and may have to shift them.
            Expr::Load(_) | Expr::Gather(..) => return if self.dtype.size() < 8 { 16 } else { 8 },
            Expr::Reduce(..) => return 80,
            _ => return 1,
        };
        match op {
            Op::Pow if dtype.is_complex() => 130,
            Op::Abs | Op::Arg | Op::Signum if dtype.is_complex() => 12,
            Op::Div | Op::Recip if dtype.is_complex() => 24,
            _ if dtype.is_complex() && op.cost() > 1 => 80,
            Op::Pow if dtype.is_float() => 50,
            Op::Minimum | Op::Maximum if dtype.is_float() => 8,
            _ if dtype.is_float() => op.cost() as usize,
            _ => 1 + usize::from(dtype.is_complex() || op.cost() > 1),
        }
    }
}

impl Kernel {
    /// Its cost as one of the kinds of a merged kernel, which read their arguments from a table and load one element at a time.
    pub fn compile_cost_as_kind(&self) -> usize {
        let cost = |inst: &Inst| match inst.expr {
            Expr::Load(_) | Expr::Gather(..) => 4 * self.tuning.chunks,
            Expr::Argument(_) => 8,
            _ => inst.compile_cost(&self.insts),
        };
        KIND + self.insts.iter().map(cost).sum::<usize>()
    }
}
