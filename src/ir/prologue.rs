//! Takes the arithmetic on indices out of a kernel, where its arguments alone decide them. The host does that before each launch,
//! so a gather at a loop's index becomes a plain load, and needs no fault record.

use super::{Expr, Kernel, Op, Value, Word};
use crate::dtype::DType;

/// An access whose offset an index moves.
struct Move {
    offset: Word,
    /// At index 0.
    first: u64,
    jump: Word,
    index: Value,
}

/// What the host computes for a kernel.
#[derive(Default)]
pub(crate) struct Prologue {
    insts: Vec<(Value, Expr)>,
    moves: Vec<Move>,
    /// By the numbers that the values had in the kernel.
    values: Vec<i64>,
}

/// `None` for an operation that is left to the device.
#[inline(always)]
fn apply(op: Op, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        Op::Add => a.wrapping_add(b),
        Op::Sub => a.wrapping_sub(b),
        Op::Mul => a.wrapping_mul(b),
        Op::Div | Op::Rem if b == 0 => 0,
        Op::Div => a.wrapping_div(b),
        Op::Rem => a.wrapping_rem(b),
        Op::Minimum => a.min(b),
        Op::Maximum => a.max(b),
        _ => return None,
    })
}

impl Prologue {
    /// The kernel must suit any offsets. It keeps its words, and the numbers of the checks that stay in it.
    pub fn take(kernel: &mut Kernel, words: &[u64]) -> Self {
        let mut is_known = Vec::<bool>::new();
        for inst in &kernel.insts {
            let is_simple = match inst.expr {
                Expr::Argument(_) | Expr::Check(..) => true,
                Expr::Apply(op, _) => apply(op, 0, 0).is_some(),
                _ => false,
            };
            is_known
                .push(is_simple && inst.dtype == DType::I64 && inst.expr.operands().iter().all(|&own| is_known[own]));
        }
        let (Kernel { insts, stores, accesses, .. }, mut moves) = (&mut *kernel, Vec::new());
        let mut add_move = |access: usize, index: Value| {
            let (offset, jump) = (accesses[access].offset, accesses[access].jump.take().expect("it has an index"));
            moves.push(Move { offset, first: words[offset], jump, index });
        };
        for inst in insts {
            if let Expr::Gather(access, [index]) = inst.expr
                && is_known[index]
            {
                add_move(access, index);
                inst.expr = Expr::Load(access);
            }
        }
        for store in stores {
            store.index.take_if(|index| is_known[*index]).into_iter().for_each(|index| add_move(store.access, index));
        }
        let (known, unknown): (Vec<Value>, Vec<Value>) = kernel.check_values().partition(|&check| is_known[check]);
        let is_used = kernel.needed_by(known.into_iter().chain(moves.iter().map(|own| own.index)));
        let values = (0..is_known.len()).filter(|&value| is_known[value] && is_used[value]);
        let insts = values.map(|value| (value, kernel.insts[value].expr)).collect();
        kernel.retain(&kernel.needed_by(unknown.into_iter()));
        if kernel.check_values().next().is_none() {
            kernel.checks = 0;
        }
        Self { insts, moves, values: vec![0; is_known.len()] }
    }

    /// Sets the offsets for the scalars that the words have now. `report` gets the number of a check that fails, and its index.
    #[inline]
    pub fn run(&mut self, words: &mut [u64], mut report: impl FnMut(usize, i64)) {
        let values = &mut self.values[..];
        for &(value, expr) in &self.insts {
            values[value] = match expr {
                Expr::Argument(word) => words[word] as i64,
                Expr::Apply(op, [a, b, _]) => apply(op, values[a], values[b]).unwrap_or_default(),
                Expr::Check(_, [index, len]) if (values[index] as u64) < values[len] as u64 => values[index],
                Expr::Check(number, [index, _]) => (report(number, values[index]), 0).1,
                _ => unreachable!("the host knows nothing else"),
            };
        }
        for &Move { offset, first, jump, index } in &self.moves {
            let index = Some(values[index] as u64).filter(|&index| index < words[jump + 1]).unwrap_or(0);
            words[offset] = first.wrapping_add(index.wrapping_mul(words[jump]));
        }
    }
}
