//! The rules of writes and joins. A write's cotangent is changed in place, so it too costs only what has been written.

use ndarray::Axis;

use super::Call;
use crate::array::{Element, ViewMut};
use crate::dtype::DType;
use crate::grad::total::starts_of;
use crate::grad::value::{Value, typed};
use crate::ir::Op;
use crate::layout::Layout;

pub(super) fn update(selection: &Layout, mut call: Call<'_>) {
    let g = call.take();
    call.give(1, |_| Value(g.0.part(selection)));
    call.give(0, |_| g.updated(selection, 0.0));
}

pub(super) fn join(axis: usize, lens: &[usize], mut call: Call<'_>) {
    let (g, mut start) = (call.take(), 0);
    for (input, len) in lens.iter().enumerate() {
        call.give(input, |_| g.span(axis, start, start + len));
        start += len;
    }
}

pub(super) fn write_block(axes: &[usize], block: &[usize], mut call: Call<'_>) {
    let (g, starts) = (call.take(), Vec::from_iter((0..axes.len()).map(|own| call.kept(own))));
    let starts = starts_of(axes, &starts);
    call.give(1, |_| Value(g.0.block(&starts, block)));
    call.give(0, |_| Value(g.0.with_block(&starts, &g.filled(block, 0.0).0)));
}

/// Writes values at some indices of an axis of a slice.
fn put(target: Value, (selection, axis): (&Layout, usize), indices: &Value, values: &Value) -> Value {
    fn put_as<T: Element>(target: Value, place: (&Layout, usize), indices: &Value, values: &Value) -> Value {
        let mut target = target.into_typed::<T>();
        ViewMut { parent: &mut target, selection: place.0.clone() }.put(
            Axis(place.1),
            indices.of::<i64>(),
            values.of::<T>(),
        );
        target.into()
    }
    match target.dtype() {
        DType::I64 => put_as::<i64>(target, (selection, axis), indices, values),
        dtype if dtype.is_half() => put(target.widened(), (selection, axis), indices, &values.widened()).cast(dtype),
        dtype => typed!(dtype, T => put_as::<T>(target, (selection, axis), indices, values)),
    }
}

pub(super) fn scatter(fold: Option<Op>, place @ (selection, axis): (&Layout, usize), mut call: Call<'_>) {
    let (g, indices) = (call.take(), call.kept(0));
    let named = Value(g.0.part(selection)).select(axis, &indices);
    // For each index, the number of the last that equals it. Only the indexed elements of the table are written, and read.
    let numbers = || indices.counting(indices.len()).reshape(indices.shape());
    let lasts = || {
        let table = Value(indices.0.stream().blank(&[selection.shape[axis]], DType::I64));
        put(table, (&Layout::dense(&[selection.shape[axis]]), 0), &indices, &numbers()).select(0, &indices)
    };
    match fold {
        Some(Op::Add) => {
            call.give(1, |_| named);
            call.give(0, |_| g);
        }
        None => {
            call.give(1, |_| {
                let is_last = lasts().equal(numbers());
                let trailing = [indices.shape(), &vec![1; selection.rank() - axis - 1]].concat();
                is_last.reshape(&trailing).if_else(named, 0.0)
            });
            let zero = g.filled(&[], 0.0);
            call.give(0, |_| put(g, place, &indices, &zero));
        }
        Some(_) => {
            let (after, named) = (call.kept(3), named.widened());
            let [wins, stays] = [1, 2].map(|own| call.kept(own).equal(&after).binary(Op::Or, call.kept(own).is_nan()));
            let (mut shape, lasts) = (selection.shape.clone(), lasts());
            shape[axis] = indices.len();
            let winners = named.filled(&shape, 0.0).scatter_add(axis, &lasts, &wins.cast(named.dtype()));
            let (share, dtype) = (&named / (winners.select(axis, &lasts) + stays.cast(named.dtype())), g.dtype());
            call.give(1, |_| wins.if_else(&share, 0.0));
            call.give(0, |_| put(g, place, &indices, &stays.if_else(share, 0.0).cast(dtype)));
        }
    }
}
