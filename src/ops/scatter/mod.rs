//! Writes at indices. Where indices repeat, the result is still the same in every run.

mod routine;

use ndarray::Axis;
use num_complex::Complex64;

use self::routine::Update;
use super::scan::routine::Columns;
use super::support::kernel;
use crate::array::{Element, Indices, Integer, Number, OffloadArray, Operand, ViewMut};
use crate::backend::{Backend, with_fitting_group};
use crate::dtype::{DType, Scalar};
use crate::error::{OrPanic, Result};
use crate::kernel::Launch;
use crate::kernel::portable::{Atomic, Buf, BufMut, Builder, Val};
use crate::layout::check_broadcast;

/// Terms of one element are added in a tree with so many branches.
const BRANCHES: i64 = 32;
/// A group counts into local memory if there are at most so many bins, and then takes about `SHARE` indices.
const LOCAL_BINS: usize = 2048;
const SHARE: usize = 1 << 14;
const ITEMS: usize = 128;
/// So many indices can each be compared with all the others.
const FEW_INDICES: usize = 32;
/// An axis with so many times more elements than indices is not worth a table of winners.
const SPARSE: usize = 1024;
/// Sums into so few bins are made in tables, each of which takes at least `TABLE_TERMS` indices, and four for each bin.
const TABLE_BINS: usize = 256;
const TABLE_TERMS: usize = 64;
/// The CPU device widens all of a target for its sums, unless the axis has so many times more elements than indices.
const LOOP_SPARSE: usize = 4;

/// A target as `[outer, len, inner]`, its indices as a vector, and its values as `[outer, indices, inner]`.
struct Scatter<T> {
    target: OffloadArray<T>,
    indices: OffloadArray<i64>,
    values: OffloadArray<T>,
}

/// A work-item's value, as its index on each of the three axes.
fn place<T: Element>(k: Builder, values: &Buf<T>) -> [Val<i64>; 3] {
    let (i, [_, count, inner]) = (k.global_id(0), values.shape());
    [i / inner / count, i / inner % count, i % inner]
}

impl<T: Element> OffloadArray<T> {
    /// Overwrites the elements at some [`Indices`] of an axis. `values` broadcast to the shape that
    /// [`select`](Self::select) would give. Of equal indices the last wins.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut a = Device::best()?.new_stream()?.zeros::<i32>(4)?;
    /// a.put(Axis(0), &[3, 1, 3], &[10, 20, 30]);
    /// assert_eq!(a.to_vec()?, [0, 20, 0, 30]);
    /// a.scatter_add(Axis(0), &[0, 0, 1], 1);
    /// assert_eq!(a.to_vec()?, [2, 21, 0, 30]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn put(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.scatter("put into", axis, indices, values, |scatter| match scatter.indices.len() {
            _ if scatter.target.is_on_cpu() => scatter.in_a_loop::<T>(Update::Put),
            count if count <= FEW_INDICES || count < scatter.target.shape()[1] / SPARSE => scatter.put_last(),
            count if i32::try_from(count).is_ok() => scatter.put::<i32>(),
            _ if scatter.target.has_wide_atomics() => scatter.put::<i64>(),
            _ => scatter.put_last(),
        });
    }

    fn is_on_cpu(&self) -> bool {
        self.stream().device().backend() == Backend::Cpu
    }

    fn has_wide_atomics(&self) -> bool {
        self.handle.stream().engine().runtime.specs.has_wide_atomics
    }

    #[track_caller]
    fn scatter(
        &mut self,
        name: &'static str,
        axis: Axis,
        indices: impl Indices,
        values: impl Operand<T>,
        write: fn(&mut Scatter<T>) -> Result<()>,
    ) {
        let (values, shape) = (self.beside(values), self.shape().to_vec());
        self.handle.stream().check_device(name, values.handle.stream()).or_panic();
        let indices = self.checked_indices(name, axis, indices);
        let (before, after) = (&shape[..axis.0], &shape[axis.0 + 1..]);
        let selected = [before, indices.shape(), after].concat();
        check_broadcast(name, &selected, values.shape()).or_panic();
        let slabs = |len: usize| [before.iter().product(), len, after.iter().product()];
        let values =
            values.broadcast(selected).and_then(|values| values.reshape(slabs(indices.len()))).or_panic().contiguous();
        let (indices, state) = (indices.flatten(), self.handle.stream().clone());
        let inputs = [&indices.handle.clone(), &values.handle.clone()];
        // The target must be its memory's only view, or it would be copied.
        let target = std::mem::replace(self, values.clone()).reshape(slabs(shape[axis.0])).or_panic();
        let ready = target.eval();
        *self = Self::new(state.attempt_after(ready, &inputs, (&shape, T::DTYPE), || {
            let mut scatter = Scatter { target, indices, values };
            if !scatter.values.is_empty() && !scatter.target.is_empty() {
                write(&mut scatter)?;
            }
            scatter.target.reshape(&shape[..]).map(|target| target.handle)
        }));
    }
}

impl<T: Number> OffloadArray<T> {
    /// Adds to the elements at some [`Indices`] of an axis: NumPy's `add.at`. `values` broadcast to the shape that
    /// [`select`](Self::select) would give. All values of equal indices are added, in the same order in every run.
    #[track_caller]
    pub fn scatter_add(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.scatter("add into", axis, indices, values, Scatter::add);
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// [`OffloadArray::put`] into this part. It costs a copy of the part.
    #[track_caller]
    pub fn put(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let mut part = self.view();
        part.put(axis, indices, values);
        self.assign(part);
    }
}

impl<T: Number> ViewMut<'_, T> {
    /// [`OffloadArray::scatter_add`] into this part. It costs a copy of the part.
    #[track_caller]
    pub fn scatter_add(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let mut part = self.view();
        part.scatter_add(axis, indices, values);
        self.assign(part);
    }
}

impl<T: Element> Scatter<T> {
    fn suits_a_wide_loop(&self) -> bool {
        let (len, count) = (self.target.shape()[1], self.indices.len());
        self.target.is_on_cpu() && (len / LOOP_SPARSE < count || u32::try_from(count).is_err())
    }

    /// The loop works in `W`.
    fn in_a_loop<W: Element>(&mut self, update: Update) -> Result<()> {
        let &[outer, len, inner] = self.target.shape().try_into().expect("it has three axes");
        let sizes = (Columns { outer, len, inner }, self.indices.len());
        let mut target = std::mem::replace(&mut self.target, self.values.clone()).cast::<W>();
        let inputs = [&self.indices.handle.packed(), &self.values.cast::<W>().handle.packed()];
        let memory = target.handle.lend_mut()?.expect("the target is not empty");
        target.handle.stream().call(inputs, |context, [indices, values]| {
            context.scatter((update, W::DTYPE), sizes, [&memory, &indices.allocation, &values.allocation])
        })?;
        self.target = target.cast();
        Ok(())
    }

    /// Each index looks for a later one that equals it. Where there are many, a sort makes that its neighbour.
    fn put_last(&mut self) -> Result<()> {
        let write =
            kernel("put_last", |k, (target, values, indices, reach): (BufMut<T>, Buf<T>, Buf<i64>, Val<i64>)| {
                let ([outer, j, inner], is_last) = (place(k, &values), k.var(true));
                let index = indices.get(j);
                k.for_range(j + 1, (j + reach).minimum(indices.len()), |later| {
                    is_last.set(is_last.get() & indices.get(later).not_equal(index));
                });
                k.when(is_last.get(), || target.set([outer, index, inner], values.get(k.global_id(0))));
            });
        let (mut values, mut indices, mut reach) = (self.values.clone(), self.indices.clone(), FEW_INDICES as i64);
        if indices.len() > FEW_INDICES {
            let order = indices.argsort(Axis(0));
            (values, indices, reach) = (values.pick(1, &order), indices.pick(0, &order), 2);
        }
        self.target.stream().run(&write, Launch::global([values.len()]), (&mut self.target, &values, &indices, reach))
    }

    /// `J` holds the number of any index.
    fn put<J: Atomic>(&mut self) -> Result<()> {
        let elect = kernel("put_elect", |k, (winners, indices): (BufMut<J>, Buf<i64>)| {
            let j = k.global_id(0);
            // They hold anything at first. This costs what is written, which filling all of them would not.
            winners.atomic_min(indices.get(j), J::zero());
            k.global_barrier();
            winners.atomic_max(indices.get(j), j.cast::<J>());
        });
        let write = kernel("put", |k, (target, values, indices, winners): (BufMut<T>, Buf<T>, Buf<i64>, Buf<J>)| {
            let [outer, j, inner] = place(k, &values);
            let index = indices.get(j);
            k.when(winners.get(index).equal(j.cast::<J>()), || {
                target.set([outer, index, inner], values.get(k.global_id(0)))
            });
        });
        let Self { target, indices, values } = self;
        let (stream, len) = (target.stream(), target.shape()[1]);
        let mut winners = stream.empty::<J>(len)?;
        stream.run(&elect, Launch::global([indices.len()]), (&mut winners, &*indices))?;
        stream.run(&write, Launch::global([values.len()]), (target, &*values, &*indices, &winners))
    }
}

impl<T: Number> Scatter<T> {
    fn add(&mut self) -> Result<()> {
        match T::DTYPE {
            DType::F32 if self.suits_a_wide_loop() => self.in_a_loop::<f64>(Update::Add),
            DType::Complex32 if self.suits_a_wide_loop() => self.in_a_loop::<Complex64>(Update::Add),
            _ if self.target.is_on_cpu() => self.in_a_loop::<T>(Update::Add),
            DType::I32 => self.add_atomically::<i32>(),
            DType::U32 => self.add_atomically::<u32>(),
            DType::I64 if self.target.has_wide_atomics() => self.add_atomically::<i64>(),
            DType::U64 if self.target.has_wide_atomics() => self.add_atomically::<u64>(),
            _ if self.target.shape()[1] <= TABLE_BINS.min(self.indices.len()) => self.add_in_tables(),
            _ => self.add_in_order(),
        }
    }

    /// `A` is `T`. Sums of integers do not depend on their order.
    fn add_atomically<A: Atomic>(&mut self) -> Result<()> {
        let add = kernel("scatter_add", |k, (target, values, indices): (BufMut<A>, Buf<A>, Buf<i64>)| {
            let [outer, j, inner] = place(k, &values);
            target.atomic_add([outer, indices.get(j), inner], values.get(k.global_id(0)));
        });
        let (stream, values) = (self.target.stream(), self.values.cast::<A>());
        let mut target = std::mem::replace(&mut self.target, self.values.clone()).cast::<A>();
        stream.run(&add, Launch::global([values.len()]), (&mut target, &values, &self.indices))?;
        self.target = target.cast();
        Ok(())
    }

    /// Each work-item adds a run of the terms into a table of its own, and the tables are then summed.
    fn add_in_tables(&mut self) -> Result<()> {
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
            (self.target.stream(), self.target.shape().try_into().expect("it has three axes"));
        let run = TABLE_TERMS.max(4 * bins);
        let (parts, nothing) = (self.indices.len().div_ceil(run), Scalar::negative_zero(T::DTYPE));
        let mut tables =
            OffloadArray::<T>::new(stream.state.constant(&[outer, parts, bins, inner], &[0, 1, 2, 3], nothing)?);
        let launch = Launch::global([outer * parts * inner]);
        stream.run(&add, launch, (&mut tables, &self.values, &self.indices, run as i64))?;
        self.target += tables.sum_axis(Axis(1));
        Ok(())
    }

    /// Sorts the terms by index. Each level of a tree then adds those of a run into its first, and into each one that
    /// starts a block of the next level.
    fn add_in_order(&mut self) -> Result<()> {
        let add = kernel("scatter_add", |k, (target, terms, indices): (BufMut<T>, BufMut<T>, Buf<i64>)| {
            let ([outer, j, inner], step) = (place(k, &terms), k.var(1_i64));
            let is_first = || j.equal(0) | indices.get((j - 1).maximum(0)).not_equal(indices.get(j));
            let add_level = || {
                let (step, block) = (step.get(), step * BRANCHES);
                k.when(is_first() | (j & (block - 1)).equal(0), || {
                    let (index, mut sum) = (indices.get(j), k.var(terms.get(k.global_id(0))));
                    let end = ((j | (block - 1)) + 1).minimum(indices.len());
                    let next = k.var((j | (step - 1)) + 1);
                    let is_same = || next.get().less(end) & indices.get(next.get().minimum(end - 1)).equal(index);
                    k.while_loop(is_same, || {
                        sum += terms.get((outer, next, inner));
                        next.set(next + step);
                    });
                    terms.set(k.global_id(0), sum);
                });
            };
            k.while_loop(
                || step.get().less(indices.len()),
                || {
                    add_level();
                    k.global_barrier();
                    step.set(step * BRANCHES);
                },
            );
            k.when(is_first(), || {
                let at = [outer, indices.get(j), inner];
                target.set(at, target.get(at) + terms.get(k.global_id(0)));
            });
        });
        // A sort takes a pass for each byte of its keys.
        let order = match self.target.shape()[1] as u64 {
            ..=0x1_0000 => self.indices.cast::<u16>().argsort(Axis(0)),
            0x1_0001..=0x1_0000_0000 => self.indices.cast::<u32>().argsort(Axis(0)),
            _ => self.indices.argsort(Axis(0)),
        };
        let (stream, mut terms, indices) =
            (self.target.stream(), self.values.pick(1, &order), self.indices.pick(0, &order));
        stream.run(&add, Launch::global([terms.len()]), (&mut self.target, &mut terms, &indices))
    }
}

impl<T: Integer> OffloadArray<T> {
    /// How often each of `0..bins` occurs. Any other element fails the result, as [`Indices`] do.
    /// For weights, use [`scatter_add`](Self::scatter_add).
    #[track_caller]
    pub fn bincount(&self, bins: usize) -> OffloadArray<i64> {
        if self.has_wide_atomics() || u32::try_from(self.len()).is_err() {
            self.count_in::<i64>(bins)
        } else {
            self.count_in::<u32>(bins).cast()
        }
    }

    /// `C` holds any of the counts.
    #[track_caller]
    fn count_in<C: Atomic>(&self, bins: usize) -> OffloadArray<C> {
        let count = kernel("bincount", |k, (totals, indices): (BufMut<C>, Buf<i64>)| {
            let counts = k.local::<u32>(LOCAL_BINS);
            k.for_steps(k.global_id(0), indices.len(), k.global_size(0), |i| _ = counts.atomic_add(indices.get(i), 1));
            k.local_barrier();
            k.for_steps(k.local_id(0), totals.len(), k.local_size(0), |bin| {
                k.when(counts.get(bin).greater(0), || _ = totals.atomic_add(bin, counts.get(bin).cast::<C>()));
            });
        });
        let (stream, specs) = (self.stream(), &self.handle.stream().engine().runtime.specs);
        let mut totals = stream.zeros::<C>(bins).or_panic();
        let can_count_locally =
            specs.local_bytes > LOCAL_BINS * size_of::<u32>() && (size_of::<C>() < 8 || specs.has_wide_atomics);
        if bins > LOCAL_BINS || bins == 0 || self.is_on_cpu() || !can_count_locally {
            totals.scatter("count", Axis(0), self, C::one(), Scatter::add);
            return totals;
        }
        let indices = totals.checked_indices("count", Axis(0), self);
        self.attempt(&[&indices.handle], &[bins], || {
            with_fitting_group(ITEMS, |items| {
                stream.run(&count, Launch::grid([self.len().div_ceil(SHARE)]).block([items]), (&mut totals, &indices))
            })?;
            Ok(totals)
        })
    }
}
