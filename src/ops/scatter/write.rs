//! The ways to write at indices, and which suits a device and a size. Each gives the same result in every run.

use std::sync::Arc;

use ndarray::Axis;
use num_complex::Complex64;

use super::routine::{Update, Writing, table_run};
use crate::array::{Element, Number, OffloadArray};
use crate::backend::Backend;
use crate::dtype::{DType, Scalar};
use crate::error::OrPanic;
use crate::handle::Handle;
use crate::ir::Op;
use crate::kernel::Launch;
use crate::kernel::portable::{Atomic, Buf, BufMut, Builder, Parameter, Portable, Val};
use crate::layout::Layout;
use crate::ops::support::kernel;
use crate::runtime::{LaunchContext, Overwrites};

/// So many indices can each be compared with all the others.
const FEW_INDICES: usize = 32;
/// An axis with so many times more elements than indices is not worth a table of winners.
const SPARSE: usize = 1024;
/// A table of more winners outgrows a GPU's cache, so from so many indices on a sort is quicker.
const CACHED_WINNERS: usize = 1 << 22;
const MANY_INDICES: usize = 1 << 19;
/// Sums into so few bins are made in tables, each of which takes at least `TABLE_TERMS` indices, and four for each bin.
const TABLE_BINS: usize = 256;
const TABLE_TERMS: usize = 64;
/// Where the axis has so many times more elements than indices, no step may pass over all of the target.
const IN_PLACE: usize = 4;

/// The folds that a scatter can make, by their numbers. A kernel's closure captures nothing, so it has one as a constant.
const FOLDS: [Op; 3] = [Op::Add, Op::Minimum, Op::Maximum];
const UPDATES: [Update; 3] = [Update::Add, Update::Min, Update::Max];
const SUM: usize = 0;
pub(super) const LEAST: usize = 1;
pub(super) const GREATEST: usize = 2;

/// A target and its indices as vectors, and its values as `[outer, indices, inner]`.
pub(super) struct Scatter<T> {
    pub target: OffloadArray<T>,
    /// The part of the target that is written, as `[outer, len, inner]`. All of it in C order, unless it is sparse.
    pub slabs: Layout,
    pub indices: OffloadArray<i64>,
    pub values: OffloadArray<T>,
}

pub(super) type Write<T> = fn(&mut Scatter<T>);

pub(super) fn is_sparse(len: usize, indices: usize) -> bool {
    indices <= len / IN_PLACE && u32::try_from(indices).is_ok()
}

/// A launch of so many work-items, in groups of any size.
fn items(count: usize) -> impl Fn(usize) -> Launch {
    move |_| Launch::global([count])
}

/// A work-item's value, as its index on each of the three axes.
fn place<T: Element>(k: Builder, values: &Buf<T>) -> [Val<i64>; 3] {
    let (i, [_, count, inner]) = (k.global_id(0), values.shape());
    [i / inner / count, i / inner % count, i % inner]
}

/// The parameters of a kernel that writes the target: that, the values, the indices, one of its own, and the offset and
/// the strides of the slabs.
type WriterParameters<T, Own> = (BufMut<T>, Buf<T>, Buf<i64>, Own, Val<i64>, Val<i64>, Val<i64>, Val<i64>);

/// A kernel that writes the target. `body` gets the offset of `[outer, index, inner]` as a function.
fn writer<T: Element, Own: Parameter + 'static>(
    name: &'static str,
    body: impl FnOnce(Builder, (BufMut<T>, Buf<T>, Buf<i64>, Own), &dyn Fn([Val<i64>; 3]) -> Val<i64>) + 'static,
) -> Portable<WriterParameters<T, Own>> {
    kernel(name, |k, (target, values, indices, own, first, slab, row, column): WriterParameters<T, Own>| {
        body(k, (target, values, indices, own), &|[outer, index, inner]| {
            first + outer * slab + index * row + inner * column
        })
    })
}

impl<T: Element> OffloadArray<T> {
    pub(super) fn is_on_cpu(&self) -> bool {
        self.stream().device().backend() == Backend::Cpu
    }

    pub(super) fn has_wide_atomics(&self) -> bool {
        self.handle.stream().engine().runtime.specs.has_wide_atomics
    }
}

impl<T: Element> Scatter<T> {
    pub fn put(&mut self) {
        let (count, len, is_vector) =
            (self.indices.len(), self.slabs.shape[1], self.values.len() == self.indices.len());
        let is_large = len > CACHED_WINNERS && count >= MANY_INDICES && is_vector;
        match count {
            _ if self.target.is_on_cpu() => self.by_routine::<T>(Update::Put),
            ..=FEW_INDICES => self.put_last(),
            _ if count < len / SPARSE || is_large || i32::try_from(count).is_err() => self.by_routine::<T>(Update::Put),
            _ => self.put_winners(),
        }
    }

    /// Whether the CPU device widens all of the target for its sums.
    fn suits_a_wide_loop(&self) -> bool {
        self.target.is_on_cpu() && !is_sparse(self.slabs.shape[1], self.indices.len())
    }

    /// The offset and the strides of the slabs, as a [`writer`] takes them.
    fn walk(&self) -> [i64; 4] {
        let Layout { offset, strides, .. } = &self.slabs;
        [*offset as i64, strides[0] as i64, strides[1] as i64, strides[2] as i64]
    }

    /// The work for a routine whose target is of `dtype`, and its indices, in as few bytes as it takes them.
    fn writing(&self, update: Update, dtype: DType) -> (Writing, Handle) {
        let indices = match self.slabs.shape[1] as u64 {
            ..=0x1_0000 if !self.target.is_on_cpu() => self.indices.cast::<u16>().handle,
            ..=0x1_0000_0000 => self.indices.cast::<u32>().handle,
            _ => self.indices.cast::<u64>().handle,
        };
        let (slabs, count, index) = (self.slabs.clone(), self.indices.len(), indices.dtype());
        (Writing { update, dtype, value: T::DTYPE, index, slabs, count }, indices.packed())
    }

    /// The target is of `W` meanwhile.
    fn by_routine<W: Element>(&mut self, update: Update) {
        let (writing, indices) = self.writing(update, W::DTYPE);
        let written = self.target.handle.stream().call_closure(
            (update.name(), Overwrites { operands: 1, is_in_place: true }),
            [&self.target.cast::<W>().handle.packed(), &indices, &self.values.handle.packed()],
            (Layout::dense(self.target.shape()), W::DTYPE),
            move |context, held| {
                let write =
                    if context.is_host() { LaunchContext::scatter_in_a_loop } else { LaunchContext::scatter_sorted };
                write(context, &writing, held.each_ref().map(|held| &*held.allocation))
                    .map(|()| held[0].allocation.clone())
            },
        );
        self.target = OffloadArray::<W>::new(written).cast();
    }

    /// Each index looks for a later one that equals it.
    fn put_last(&mut self) {
        let write = writer::<T, Val<i64>>("put_last", |k, (target, values, indices, _), at| {
            let ([outer, j, inner], is_last) = (place(k, &values), k.var(true));
            let index = indices.get(j);
            k.for_range(j + 1, indices.len(), |later| is_last.set(is_last.get() & indices.get(later).not_equal(index)));
            k.when(is_last.get(), || target.set(at([outer, index, inner]), values.get(k.global_id(0))));
        });
        let ([first, slab, row, column], Self { target, indices, values, .. }) = (self.walk(), self);
        target.stream().defer(&write, items(values.len()), (target, &*values, &*indices, 0, first, slab, row, column));
    }

    /// A table gets the number of the last index that names each place.
    fn put_winners(&mut self) {
        let elect = kernel("put_elect", |k, (winners, indices): (BufMut<i32>, Buf<i64>)| {
            let j = k.global_id(0);
            // They hold anything at first. This costs what is written, which filling all of them would not.
            winners.atomic_min(indices.get(j), 0);
            k.global_barrier();
            winners.atomic_max(indices.get(j), j.cast::<i32>());
        });
        let write = writer::<T, Buf<i32>>("put", |k, (target, values, indices, winners), at| {
            let [outer, j, inner] = place(k, &values);
            let index = indices.get(j);
            k.when(winners.get(index).equal(j.cast::<i32>()), || {
                target.set(at([outer, index, inner]), values.get(k.global_id(0)))
            });
        });
        let ([first, slab, row, column], Self { target, slabs, indices, values }) = (self.walk(), self);
        let (stream, len) = (target.stream(), slabs.shape[1]);
        let mut winners = target.blank::<i32>(&[len]);
        stream.defer(&elect, items(indices.len()), (&mut winners, &*indices));
        stream.defer(&write, items(values.len()), (target, &*values, &*indices, &winners, first, slab, row, column));
    }
}

impl<T: Number> Scatter<T> {
    pub fn add(&mut self) {
        let has_warps = self.target.handle.stream().runtime().specs.has_warps();
        if has_warps && let Some(run) = table_run(&self.slabs, self.indices.len(), T::DTYPE) {
            return self.add_in_warps(run);
        }
        match T::DTYPE {
            DType::F32 if self.suits_a_wide_loop() => self.by_routine::<f64>(Update::Add),
            DType::Complex32 if self.suits_a_wide_loop() => self.by_routine::<Complex64>(Update::Add),
            _ if self.target.is_on_cpu() => self.by_routine::<T>(Update::Add),
            DType::I32 => self.atomically::<i32, SUM>(),
            DType::U32 => self.atomically::<u32, SUM>(),
            DType::I64 if self.target.has_wide_atomics() => self.atomically::<i64, SUM>(),
            DType::U64 if self.target.has_wide_atomics() => self.atomically::<u64, SUM>(),
            _ if self.slabs.shape[1] <= TABLE_BINS.min(self.indices.len()) => self.add_in_tables(),
            _ => self.by_routine::<T>(Update::Add),
        }
    }

    /// Takes minima or maxima, which do not depend on their order.
    pub fn fold<const FOLD: usize>(&mut self) {
        let has_atomics = self.target.has_wide_atomics();
        match T::DTYPE {
            _ if self.target.is_on_cpu() => self.by_routine::<T>(UPDATES[FOLD]),
            DType::I32 => self.atomically::<i32, FOLD>(),
            DType::U32 => self.atomically::<u32, FOLD>(),
            DType::F32 => self.atomically::<f32, FOLD>(),
            DType::I64 if has_atomics => self.atomically::<i64, FOLD>(),
            DType::U64 if has_atomics => self.atomically::<u64, FOLD>(),
            DType::F64 if has_atomics => self.atomically::<f64, FOLD>(),
            _ => self.by_routine::<T>(UPDATES[FOLD]),
        }
    }

    /// `A` is `T`. The fold must not depend on the order of its terms.
    fn atomically<A: Atomic, const FOLD: usize>(&mut self) {
        let add = writer::<A, Val<i64>>(UPDATES[FOLD].name(), |k, (target, values, indices, _), at| {
            let [outer, j, inner] = place(k, &values);
            target.change(FOLDS[FOLD], at([outer, indices.get(j), inner]), values.get(k.global_id(0)));
        });
        let (stream, values) = (self.target.stream(), self.values.cast::<A>());
        let ([first, slab, row, column], mut target) = (self.walk(), self.target.cast::<A>());
        stream.defer(&add, items(values.len()), (&mut target, &values, &self.indices, 0, first, slab, row, column));
        self.target = target.cast();
    }

    /// Each work-item adds a run of the terms into a table of its own, and the tables are then summed.
    fn add_in_tables(&mut self) {
        let add = kernel(
            "scatter_add_tables",
            |k, (tables, values, indices, run): (BufMut<T>, Buf<T>, Buf<i64>, Val<i64>)| {
                let ([_, parts, bins, inner], i) = (tables.shape(), k.global_id(0));
                let (outer, part, column) = (i / inner / parts, i / inner % parts, i % inner);
                let (table, terms) =
                    ((outer * parts + part) * bins * inner + column, outer * indices.len() * inner + column);
                k.for_range(0, run, |step| {
                    let j = part * run + step;
                    k.when(j.less(indices.len()), || {
                        let at = table + indices.get(j) * inner;
                        tables.set(at, tables.get(at) + values.get(terms + j * inner));
                    });
                });
            },
        );
        let (stream, &[outer, bins, inner]) =
            (self.target.stream(), self.slabs.shape[..].try_into().expect("it has three axes"));
        let run = TABLE_TERMS.max(4 * bins);
        let (parts, nothing) = (self.indices.len().div_ceil(run), Scalar::negative_zero(T::DTYPE));
        let mut tables = OffloadArray::<T>::new(
            stream.state.constant(&[outer, parts, bins, inner], &[0, 1, 2, 3], nothing).or_panic(),
        );
        stream.defer(&add, items(outer * parts * inner), (&mut tables, &self.values, &self.indices, run as i64));
        self.target += tables.sum_axis(Axis(1)).flatten();
    }

    /// The same with a table in local memory for each warp, which takes `run` terms.
    fn add_in_warps(&mut self, run: usize) {
        let ((writing, indices), state) = (self.writing(Update::Add, T::DTYPE), self.target.handle.stream());
        let shape = [self.slabs.shape[0], writing.count.div_ceil(run), self.slabs.shape[1], self.slabs.shape[2]];
        let tables = state.call_closure(
            (Update::Add.name(), Overwrites::default()),
            [&indices, &self.values.handle.packed()],
            (Layout::dense(&shape), T::DTYPE),
            move |context, held| {
                context.add_in_warps(&writing, run, held.each_ref().map(|held| &*held.allocation)).map(Arc::new)
            },
        );
        self.target += OffloadArray::<T>::new(tables).sum_axis(Axis(1)).flatten();
    }
}
