//! Long random programs over a pool of integer arrays of related shapes, against ndarray.
//!
//! A program is a few loops. Each repeats one random step with other scalars, so that its plans are reused, while
//! clones and views come and go, and in some loops slices move or change their lengths.
//! Steps also invoke a kernel, and call routines. Some loops never start their work, so that it is cut.
//! Some programs have stray indices, which must fail exactly the arrays that are computed from them.
//! `OFFLOAD_TEST_PROGRAMS` is the number of programs of each test, or a range of them such as `17..18`.

use std::fmt::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ndarray::{ArrayD, Slice, SliceInfoElem};
use offload_array::prelude::*;
use offload_array::{Error, Kernel};

use crate::invoke::both_dialects;
use crate::samples::{Random, Sample};
use crate::support::{Outcome, each_device};
use crate::twins::{Value, Word, apply, show};

/// More operations than a stream leaves pending.
const LONG_STRETCH: usize = 600;
const MAX_KEPT: usize = 4;

/// The sizes of a test's programs.
#[derive(Clone, Copy)]
struct Scale {
    /// The rows and columns from which a program's shapes are made.
    sides: fn(&mut Random) -> [usize; 2],
    loops: usize,
    /// The most statements in a step.
    statements: usize,
    /// The steps of a loop that starts its work.
    steps: usize,
    /// One loop in so many does not.
    lazy_one_in: usize,
}

struct Machine<T> {
    streams: [Stream; 2],
    /// See [`subtracter`].
    kernel: Kernel,
    /// Each keeps its shape, so that a step can be repeated.
    pool: Vec<Value<T>>,
    /// Clones, views and pending values that live across steps.
    kept: Vec<Value<T>>,
    /// Draws what is the same in each step of a loop.
    form: Random,
    /// Draws what differs.
    chance: Random,
    /// Whether slices start elsewhere in each step, and whether written ones have other lengths.
    slides: bool,
    stretches: bool,
    has_strays: bool,
    operations: usize,
    /// The first step of each loop, for a person to read.
    log: String,
}

impl<T: Word> Machine<T> {
    fn one_in(&mut self, count: usize) -> bool {
        self.form.below(count) == 0
    }

    fn scalar(&mut self) -> T {
        (self.chance.bits() as i64).convert()
    }

    fn create(&mut self, shape: &[usize]) -> Value<T> {
        let (on, kind, scalar) = (usize::from(self.one_in(8)), self.form.below(4), self.scalar());
        let (stream, len) = (self.streams[on].clone(), shape.iter().product::<usize>() as i64);
        let (name, host) = match kind {
            0 => ("full", ArrayD::from_elem(shape, scalar)),
            1 => ("arange", ArrayD::from_shape_vec(shape, (0..len).map(i64::convert).collect()).unwrap()),
            _ => ("array", ArrayD::from_shape_simple_fn(shape, || self.scalar())),
        };
        let array = match kind {
            0 => stream.full(shape, scalar),
            1 => stream.arange(0, len, 1).and_then(|counts| counts.cast().reshape(shape)),
            _ => stream.array(&host),
        };
        Value {
            array: array.unwrap(),
            host: host.into(),
            is_spoilt: false,
            text: format!("stream{on}.{name}({shape:?})"),
        }
    }

    /// Some `count` evenly spaced elements of an axis of length `len`.
    fn window(&mut self, len: usize, count: usize) -> SliceInfoElem {
        let step = Some(self.form.pick(&[1, 1, 2, 3])).filter(|step| step * (count - 1) < len).unwrap_or(1);
        let (reach, sign) = (step * (count - 1) + 1, self.form.pick(&[1, 1, 1, 1, 1, -1]));
        let start = if self.slides { &mut self.chance } else { &mut self.form }.below(len - reach + 1);
        Slice::from(start..start + reach).step_by(sign * step as isize).into()
    }

    /// A region that is most of a shape, or any.
    fn region(&mut self, shape: &[usize]) -> Vec<SliceInfoElem> {
        let is_wide = self.one_in(2);
        let cut = |&len: &usize| {
            let count = match self.form.below(4) {
                0 => len,
                _ if is_wide => len - self.form.below(3).min(len / 4),
                1 => 1,
                _ => 1 + if self.stretches { &mut self.chance } else { &mut self.form }.below(len),
            };
            self.window(len, count)
        };
        shape.iter().map(cut).collect()
    }

    fn turned(&mut self, value: Value<T>) -> Value<T> {
        let mut axes: Vec<_> = (0..value.host.ndim()).collect();
        if self.one_in(4) {
            (1..axes.len()).for_each(|axis| axes.swap(axis, self.form.below(axis + 1)));
        }
        value.permuted(&axes)
    }

    /// A view that has the given shape.
    fn fitted(&mut self, value: Value<T>, shape: &[usize]) -> Value<T> {
        if value.host.shape() == shape && !self.one_in(3) {
            return value;
        }
        let mut value = self.turned(value);
        if value.host.ndim() > 0 && self.one_in(8) {
            let axis = Axis(self.form.below(value.host.ndim()));
            let len = value.host.len_of(axis);
            let picks = Vec::from_iter((0..1 + self.form.below(len) / 8).map(|_| self.chance.below(len)));
            value = value.picked(axis, &picks, self.one_in(2));
        }
        let (from, held, wanted) = (value.shape(), value.host.len(), shape.iter().product());
        if held >= wanted && self.one_in(if from.len() == shape.len() { 8 } else { 2 }) {
            return value.reshape(&[held]).slice(&[self.window(held, wanted)]).reshape(shape);
        }
        let cut = |(axis, &len): (usize, &usize)| match (axis + shape.len()).checked_sub(from.len()) {
            Some(axis) if shape[axis] <= len && !self.one_in(12) => self.window(len, shape[axis]),
            Some(_) => self.window(len, 1),
            None => self.form.below(len).into(),
        };
        let cuts: Vec<_> = from.iter().enumerate().map(cut).collect();
        value.slice(&cuts).broadcast(shape)
    }

    fn reduction(&mut self, value: Value<T>) -> Value<T> {
        let axis = Some(Axis(self.form.below(value.host.ndim() + 1))).filter(|axis| axis.0 < value.host.ndim());
        value.reduce(self.form.pick(&["sum", "sum", "sum", "max", "argmin", "argmax"]), axis)
    }

    /// A value of the given shape, which often reads array `near` of the pool.
    fn expression(&mut self, shape: &[usize], near: usize, depth: usize) -> Value<T> {
        let source = if self.one_in(2) { near } else { self.form.below(self.pool.len()) };
        if depth == 0 {
            return match self.form.below(16) {
                0 => self.create(shape),
                _ => self.fitted(self.pool[source].clone(), shape),
            };
        }
        self.operations += 1;
        let (depth, sign) = (self.form.below(depth), self.form.pick(&['+', '+', '-', '-', '^', '^', '*', '/', '?']));
        match self.form.below(if self.has_strays { 14 } else { 11 }) {
            11 | 12 => {
                let unused = self.expression(shape, near, depth).ignored(self.form.below(4));
                self.expression(shape, near, depth).combine('+', unused)
            }
            13 if !shape.is_empty() => {
                let (value, axis) = (self.expression(shape, near, depth), self.form.below(shape.len()));
                let (place, route) = (self.chance.below(shape[axis]), self.form.below(8));
                let picked = match self.chance.below(4) {
                    0 => value.strayed(Axis(axis), place),
                    _ => value.along("select", Axis(axis), &mut Random(self.chance.bits())),
                };
                if route < 4 { picked.ignored(route) } else { picked }
            }
            10 if !shape.is_empty() => {
                let names = ["roll", "roll", "pad", "select", "select", "cumsum", "sort", "scatter_add", "matmul"];
                let (value, axis) = (self.expression(shape, near, depth), Axis(self.form.below(shape.len())));
                let name = self.form.pick(&names[..names.len() - usize::from(shape[axis.0] > 40)]);
                value.along(name, axis, &mut Random(if self.slides { &mut self.chance } else { &mut self.form }.bits()))
            }
            0..3 => self.expression(shape, near, depth).combine(sign, self.expression(shape, near, depth)),
            3 | 4 => self.expression(shape, near, depth).scrambled(self.scalar()),
            5 => {
                let value = self.expression(shape, near, depth);
                let folded = self.reduction(Value { text: "itself".into(), ..value.clone() }).broadcast(shape);
                value.combine(sign, folded)
            }
            choice => {
                let value = self.expression(&self.pool[source].shape(), source, depth);
                let value = if choice == 6 { self.reduction(value) } else { value };
                match choice {
                    7 => self.fitted(value.clone(), shape).combine(sign, self.fitted(value, shape)),
                    _ => self.fitted(value, shape),
                }
            }
        }
    }

    fn write(&mut self, target: usize, depth: usize) -> String {
        let (shape, sign) = (self.pool[target].shape(), self.form.pick(&['=', '=', '+', '-', '-', '^']));
        let cuts = if self.one_in(4) { vec![(..).into(); shape.len()] } else { self.region(&shape) };
        let (cuts, part) = (&cuts[..], self.pool[target].host.slice(&cuts[..]).shape().to_vec());
        self.operations += 1;
        if self.one_in(10) {
            let (scalar, Value { array, host, is_spoilt, .. }) = (self.scalar(), &mut self.pool[target]);
            *is_spoilt &= part != shape;
            array.slice_mut(cuts).fill(scalar);
            host.slice_mut(cuts).fill(scalar);
            return format!("#{target}{} = k", show(cuts));
        }
        if !part.is_empty() && self.one_in(8) {
            return self.scatter(target, cuts, depth);
        }
        let right = self.expression(&part, target, depth);
        let Value { array, host, is_spoilt, .. } = &mut self.pool[target];
        *is_spoilt = right.is_spoilt || (*is_spoilt && (sign != '=' || part != shape));
        host.slice_mut(cuts).zip_mut_with(&right.host, |a, &b| *a = apply(sign, *a, b));
        // A launch may be refused for a failure that is known already.
        if sign == '-' && self.form.below(2) == 0 && !*is_spoilt {
            let (stream, len) = (&self.streams[self.form.below(2)], right.host.len());
            let (launch, right_side, count) = (Launch::global([len]), &right.array, len as u32);
            // SAFETY: both arrays have so many elements.
            let invoked = unsafe {
                if cuts.iter().all(|cut| *cut == (..).into()) {
                    stream.invoke(&self.kernel, launch, (array, right_side, count))
                } else {
                    stream.invoke(&self.kernel, launch, (&mut array.slice_mut(cuts), right_side, count))
                }
            };
            invoked.unwrap();
            return format!("invoke #{target}{} -= {}", show(cuts), right.text);
        }
        match sign {
            '=' => array.slice_assign(cuts, right.array),
            '+' if part == shape && cuts.iter().all(|cut| *cut == (..).into()) => *array += right.array,
            '+' => array.slice_add_assign(cuts, right.array),
            '-' => array.slice_sub_assign(cuts, right.array),
            _ => array.slice_mut(cuts).bitxor_assign(right.array),
        }
        format!("#{target}{} {sign}= {}", show(cuts), right.text)
    }

    /// Puts or adds a few lanes into a region.
    fn scatter(&mut self, target: usize, cuts: &[SliceInfoElem], depth: usize) -> String {
        let mut shape = self.pool[target].host.slice(cuts).shape().to_vec();
        let (axis, sign) = (Axis(self.form.below(shape.len())), self.form.pick(&['=', '+']));
        let len = shape[axis.0];
        shape[axis.0] = 1 + self.form.below(len) / 3;
        let picks = Vec::from_iter((0..shape[axis.0]).map(|_| self.chance.below(len)));
        let right = self.expression(&shape, target, depth);
        let Value { array, host, is_spoilt, .. } = &mut self.pool[target];
        *is_spoilt |= right.is_spoilt;
        for (&pick, lane) in picks.iter().zip(right.host.axis_iter(axis)) {
            host.slice_mut(cuts).index_axis_mut(axis, pick).zip_mut_with(&lane, |a, &b| *a = apply(sign, *a, b));
        }
        match sign {
            '=' => array.slice_mut(cuts).put(axis, &picks, right.array),
            _ => array.slice_mut(cuts).scatter_add(axis, &picks, right.array),
        }
        format!("#{target}{} at {} of {axis:?} {sign}= {}", show(cuts), picks.len(), right.text)
    }

    /// Only some loops have `writes`.
    fn statement(&mut self, target: usize, writes: bool) -> String {
        let (shape, depth) = (self.pool[target].shape(), self.form.below(5));
        if writes && self.one_in(2) {
            return self.write(target, depth);
        }
        let mut value = self.expression(&shape, target, depth);
        if !self.one_in(3) {
            self.operations += 1;
            value = self.pool[target].clone().combine(self.form.pick(&['+', '-', '^']), value);
        }
        if self.one_in(16) {
            let on = self.form.below(2);
            value.array = value.array.to_stream(&self.streams[on]).unwrap();
            value.text += &format!(".to_stream({on})");
        }
        let text = std::mem::replace(&mut value.text, format!("#{target}"));
        self.pool[target] = value;
        format!("#{target} = {text}")
    }

    /// Keeps a clone, a view or a pending value alive, or lets one go. The step's form does not change.
    fn meddle(&mut self, may_read: bool) -> Outcome {
        if self.kept.len() > self.chance.below(MAX_KEPT) {
            let value = self.kept.swap_remove(self.chance.below(self.kept.len()));
            return if may_read { value.check() } else { Ok(()) };
        }
        let form = std::mem::replace(&mut self.form, Random(self.chance.bits()));
        let mut value = self.pool[self.chance.below(self.pool.len())].clone();
        if self.one_in(2) {
            let cuts = self.region(&value.shape());
            value = self.turned(value.slice(&cuts));
        }
        if self.one_in(4) {
            value = value.scrambled(self.scalar());
        }
        self.kept.push(Value { text: format!("the kept {}", value.text), ..value });
        self.form = form;
        Ok(())
    }

    /// Replaces most spoilt arrays of the pool by sound ones, so that a failure does not spread to all.
    fn heal(&mut self, may_read: bool) -> Outcome {
        for value in self.pool.iter_mut().filter(|value| value.is_spoilt && self.chance.below(4) > 0) {
            if may_read {
                value.check()?;
            }
            (value.array, value.is_spoilt) = (self.streams[0].array(&value.host)?, false);
        }
        Ok(())
    }

    fn start(&mut self, target: usize) -> Outcome<String> {
        let (choice, value) = (self.form.below(4), &self.pool[target]);
        match choice {
            0 => value.array.eval().or_else(|error| if value.is_spoilt { Ok(()) } else { Err(error) })?,
            1 => value.check()?,
            2 => value.array.stream().flush()?,
            _ => self.streams.iter().try_for_each(Stream::flush)?,
        }
        Ok(format!("{} #{target}", ["eval", "read", "flush the stream of", "flush both streams after"][choice]))
    }

    fn run_loop(&mut self, scale: Scale) -> Outcome {
        let (is_lazy, writes) = (self.one_in(scale.lazy_one_in), !self.one_in(3));
        let (statements, meddling) = (1 + self.form.below(scale.statements), self.form.pick(&[0, 1, 4]));
        (self.slides, self.stretches) = (self.one_in(3), self.one_in(4));
        writeln!(self.log, "loop (meddling {meddling}, slides {}, stretches {}):", self.slides, self.stretches)?;
        let (seed, end) = (self.form.bits(), self.operations + LONG_STRETCH);
        for step in 0..if is_lazy { LONG_STRETCH } else { scale.steps } {
            self.form = Random(seed);
            let mut target = 0;
            for left in (0..statements).rev() {
                target = if self.one_in(3) { target } else { self.form.below(self.pool.len()) };
                let mut line = self.statement(target, writes);
                if self.chance.below(4 * statements) < meddling {
                    self.meddle(!is_lazy)?;
                }
                if !is_lazy && (left == 0 || self.one_in(8)) {
                    line = line + "; " + &self.start(target)?;
                }
                if step == 0 {
                    writeln!(self.log, "    {line}")?;
                }
            }
            self.heal(!is_lazy)?;
            if is_lazy && self.operations > end {
                break;
            }
        }
        Ok(())
    }

    fn run(&mut self, scale: Scale) -> Outcome {
        let [rows, columns] = (scale.sides)(&mut self.form);
        let others: [&[usize]; 9] = [
            &[rows, columns],
            &[rows, columns],
            &[columns, rows],
            &[rows + 2, columns + 2],
            &[rows * columns],
            &[2, rows, columns],
            &[rows, 1],
            &[columns],
            &[],
        ];
        for index in 0..2 + self.form.below(5) {
            let shape = if index == 0 { others[0] } else { self.form.pick(&others) };
            let value = self.create(shape);
            writeln!(self.log, "#{index} = {}", value.text)?;
            self.pool.push(Value { text: format!("#{index}"), ..value });
        }
        for _ in 0..scale.loops {
            self.run_loop(scale)?;
            // A later loop may overwrite what this one got wrong.
            if self.one_in(2) {
                self.pool.iter().try_for_each(Value::check)?;
            }
        }
        self.pool.drain(..).chain(self.kept.drain(..)).try_for_each(|value| value.check())?;
        let is_expected = |error: &Error| self.has_strays && matches!(error, Error::OutOfRange { .. });
        let unexpected = self.streams.iter().filter_map(|stream| stream.sync().err()).find(|error| !is_expected(error));
        unexpected.map_or(Ok(()), |error| Err(error.into()))
    }
}

pub fn chosen_programs() -> Outcome<Option<Range<u64>>> {
    let Ok(text) = std::env::var("OFFLOAD_TEST_PROGRAMS") else { return Ok(None) };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    Ok(Some(start.parse()?..end.parse()?))
}

/// A kernel that subtracts its second array from its first, in the C type `name`.
fn subtracter<T: Word>(stream: &Stream, name: &str) -> Outcome<Kernel> {
    let text = "KERNEL subtract(GLOBAL WORD *a, GLOBAL const WORD *b, unsigned n) {
        if (ID(0, x) < n) a[ID(0, x)] -= b[ID(0, x)];
    }";
    let source = both_dialects(text).define("WORD", name).rust("subtract", |args| {
        let (a, b, _n): (&mut [T], &[T], u32) = args.unpack()?;
        a.iter_mut().zip(b).for_each(|(a, b)| *a = a.wrapping_sub(b));
        Ok(())
    });
    Ok(stream.device().compile(&source)?.kernel("subtract")?)
}

fn run<T: Word>(stream: &Stream, kernel: Kernel, scale: Scale, seed: u64) -> Outcome {
    let streams = [stream.device().new_stream()?, stream.device().new_stream()?];
    let (form, chance, log) = (Random(seed), Random(!seed), String::new());
    let mut machine = Machine::<T> {
        streams,
        kernel,
        pool: Vec::new(),
        kept: Vec::new(),
        form,
        chance,
        slides: false,
        stretches: false,
        has_strays: seed % 4 == 1,
        operations: 0,
        log,
    };
    let result = catch_unwind(AssertUnwindSafe(|| machine.run(scale))).unwrap_or_else(|_| Err("a panic".into()));
    result.map_err(|error| format!("program {seed}, of {}: {error}, after:\n{}", T::DTYPE, machine.log).into())
}

/// `count` is for the CPU device. The others compile each kernel, so by default they get two short programs.
fn check(scale: Scale, count: u64) {
    each_device(|stream| {
        let (scale, programs) = match chosen_programs()? {
            Some(programs) => (scale, programs),
            None if stream.device().backend() == Backend::Cpu => (scale, 0..count),
            None => (Scale { loops: 2, statements: 2, ..scale }, 0..2),
        };
        let long = if stream.device().backend() == Backend::Cuda { "unsigned long long" } else { "ulong" };
        let kernels = [
            subtracter::<i32>(stream, "unsigned")?,
            subtracter::<u8>(stream, "unsigned char")?,
            subtracter::<i64>(stream, long)?,
        ];
        programs.into_iter().try_for_each(|seed| {
            let kind = seed as usize % 3;
            [run::<i32>, run::<u8>, run::<i64>][kind](stream, kernels[kind].clone(), scale, seed)
        })
    });
}

#[test]
fn long_programs_on_small_arrays_agree_with_ndarray() {
    let sides = |random: &mut Random| [0; 2].map(|_| random.pick(&[1, 2, 3, 4, 5, 8, 9, 12, 16, 17, 33]));
    check(Scale { sides, loops: 4, statements: 8, steps: 12, lazy_one_in: 3 }, 200);
}

#[test]
fn long_programs_on_large_arrays_agree_with_ndarray() {
    let sides = |random: &mut Random| {
        let sides = random.pick(&[[192, 192], [128, 256], [4, 8192], [8192, 4], [1024, 32], [24, 1400]]);
        let odd = random.below(2);
        sides.map(|len| len + odd * random.below(4))
    };
    check(Scale { sides, loops: 3, statements: 4, steps: 12, lazy_one_in: 6 }, 15);
}
