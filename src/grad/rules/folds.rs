//! The rules of reductions and scans. Those of products never divide, so they hold where a factor is 0.

use ndarray::Axis;

use super::Call;
use crate::grad::value::{Value, typed};
use crate::graph::AxisSet;
use crate::ir::{Op, Reducer};
use crate::layout::permute;

pub(super) fn reduce(reducer: Reducer, axes: AxisSet, mut call: Call<'_>) {
    let g = call.take().with_axes(axes);
    call.give(0, |call| match reducer {
        Reducer::Sum => g.broadcast(call.shape(0)),
        Reducer::Product => g.widened().scaled(others_product(&call.kept(0).widened(), axes).conj()),
        _ => {
            let (x, g) = (call.kept(0), g.widened());
            let wins = x.equal(call.kept(1).with_axes(axes)).binary(Op::Or, x.is_nan());
            wins.if_else(&g / wins.cast(g.dtype()).sum(axes), 0.0)
        }
    });
}

/// For each element, the product of all others that it is folded with.
pub(super) fn others_product(x: &Value, axes: AxisSet) -> Value {
    /// Along the second of two axes. The two halves are multiplied, until one column is left.
    fn by_halves(x: &Value) -> Value {
        let (len, half) = (x.shape()[1], x.shape()[1].div_ceil(2));
        if len == 1 {
            return x.filled(x.shape(), 1.0);
        }
        let (left, right) = (x.span(1, 0, half), x.span(1, half, len).padded(1, [0, len % 2], 1.0));
        let others = by_halves(&(&left * &right));
        Value::join(1, &[&(&others * right), &(others * left).span(1, 0, len - half)])
    }
    let (folded, kept): (Vec<_>, Vec<_>) = (0..x.ndim()).partition(|axis| axes >> axis & 1 == 1);
    let (rows, order) = (permute(x.shape(), &kept).product(), [kept, folded].concat());
    let mut back = Vec::from_iter(0..order.len());
    back.sort_by_key(|&axis| order[axis]);
    by_halves(&x.permuted(&order).reshape(&[rows, x.len() / rows])).reshape(&permute(x.shape(), &order)).permuted(&back)
}

/// For a reduction whose derivative by an element follows from that and the result.
pub(super) fn by_slope(axes: AxisSet, mut call: Call<'_>, slope: impl FnOnce(Value, Value) -> Value) {
    let (g, x) = (call.take(), call.kept(0));
    let shape = Vec::from_iter((0..x.ndim()).map(|axis| if axes >> axis & 1 == 1 { 1 } else { x.shape()[axis] }));
    call.give(0, |call| g.reshape(&shape).scaled(slope(x, call.kept(1).reshape(&shape))));
}

pub(super) fn scan(reducer: Reducer, axis: usize, mut call: Call<'_>) {
    let g = call.take().widened();
    call.give(0, |call| {
        if reducer == Reducer::Sum {
            return typed!(g.dtype(), T => Value::from(g.flip(axis).of::<T>().cumsum(Axis(axis)))).flip(axis);
        }
        // The sums s[i] = g[i] + x[i + 1] s[i + 1], whose reach doubles in each round.
        let (len, mut sums, mut factors) = (g.shape()[axis], g, call.kept(0).widened().conj().shifted(axis, -1, 0.0));
        for reach in (0..).map(|round| 1_isize << round).take_while(|&reach| reach < len as isize) {
            sums = sums.shifted(axis, -reach, 0.0).scaled(&factors) + sums;
            factors = factors.shifted(axis, -reach, 0.0).scaled(&factors);
        }
        sums.scaled(call.kept(1).widened().conj().shifted(axis, 1, 1.0))
    });
}
