//! Random programs of views, operators, overlapping writes, clones, drops, reductions and flushes, against ndarray.
//!
//! A step names its arrays modulo the number alive and draws its details from its own seed, so that any list of steps
//! is a program, and a failing one shrinks. The failure's message lists the steps that remain.

use std::fmt::Write;

use ndarray::{ArrayD, Slice, SliceInfoElem, Zip};
use offload_array::Number;
use offload_array::prelude::*;
use proptest::prelude::{Strategy, TestCaseError, any};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::samples::{Random, Sample, Wide, noise};
use crate::support::{Outcome, each_device, lacks};

#[derive(Clone, Copy, Debug)]
enum Action {
    Create,
    View,
    Reshape,
    Combine,
    Update,
    Write,
    Reduce,
    Clone,
    Drop,
    Start,
    Read,
}

/// Each as often as it should be drawn.
const ACTIONS: [Action; 18] = {
    use Action::*;
    [
        Clone, Drop, Drop, Start, Start, Read, Create, View, View, Reshape, Combine, Combine, Update, Write, Write,
        Write, Write, Reduce,
    ]
};

/// What to do, to which array, with which other, and the seed of the rest.
type Step = (Action, usize, usize, u64);

/// The shape of a new array.
type Shapes = fn(&mut Random) -> Vec<usize>;

fn small(random: &mut Random) -> Vec<usize> {
    let rank = random.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 4]);
    (0..rank).map(|_| if random.below(30) == 0 { 0 } else { 1 + random.below(7) }).collect()
}

/// Large enough for vectors, tiles, and work that is split over groups or threads.
fn large(random: &mut Random) -> Vec<usize> {
    let shapes: [&[usize]; 8] =
        [&[200_000], &[3, 40_000], &[40_000, 3], &[256, 256], &[130, 1024], &[2000, 32], &[40, 48, 64], &[4, 96, 96]];
    let odd = random.below(2);
    random.pick(&shapes).iter().map(|len| len + odd * random.below(4)).collect()
}

/// An array, and what it should hold.
#[derive(Clone)]
struct Pair<T> {
    array: OffloadArray<T>,
    host: ArrayD<T>,
}

impl<T: Sample> Pair<T> {
    fn slice(&self, cuts: &[SliceInfoElem]) -> Self {
        Self { array: self.array.slice(cuts), host: self.host.slice(cuts).to_owned() }
    }

    fn permuted(self, axes: &[usize]) -> Self {
        Self { array: self.array.permuted_axes(axes), host: self.host.permuted_axes(axes) }
    }

    fn check(&self) -> Outcome {
        let actual = self.array.to_ndarray()?;
        if actual.shape() != self.host.shape() {
            return Err(format!("{:?} should have shape {:?}", self.array, self.host.shape()).into());
        }
        if Zip::from(&actual).and(&self.host).all(|a, b| a.same(*b)) {
            return Ok(());
        }
        let (at, wrong) = actual.indexed_iter().find(|(at, value)| !value.same(self.host[at])).unwrap();
        Err(format!("{:?} has {wrong:?} at {at:?}, not {:?}", self.array, self.host[&at]).into())
    }
}

fn permutation(random: &mut Random, rank: usize) -> Vec<usize> {
    let mut axes: Vec<_> = (0..rank).collect();
    if random.below(3) == 0 {
        (1..rank).for_each(|axis| axes.swap(axis, random.below(axis + 1)));
    }
    axes
}

/// Any `count` evenly spaced elements of an axis of length `len`.
fn window(random: &mut Random, len: usize, count: usize) -> SliceInfoElem {
    let step = Some(random.pick(&[1, 1, 1, 2, 3])).filter(|step| step * count <= len).unwrap_or(1);
    let start = random.below(len - step * count + 1);
    let step = step as isize * random.pick(&[1, 1, 1, 1, -1]);
    Slice::from(start..start + step.unsigned_abs() * count).step_by(step).into()
}

fn random_cuts(random: &mut Random, shape: &[usize]) -> Vec<SliceInfoElem> {
    let cut = |&len: &usize| match random.below(8) {
        0 if len > 0 => random.below(len).into(),
        1 | 2 => (..).into(),
        3..6 => {
            let count = len - random.below(3).min(len.saturating_sub(1));
            window(random, len, count)
        }
        _ => {
            let count = (1 + random.below(len + 1)).min(len);
            window(random, len, count)
        }
    };
    shape.iter().map(cut).collect()
}

/// Cuts that make an array of shape `from` broadcast to `to`, if there are any.
fn fitting_cuts(random: &mut Random, from: &[usize], to: &[usize]) -> Option<Vec<SliceInfoElem>> {
    let cut = |(axis, &len): (usize, &usize)| match (axis + to.len()).checked_sub(from.len()).map(|axis| to[axis]) {
        Some(wanted) if wanted <= len && random.below(10) > 0 => Some(window(random, len, wanted)),
        _ if len == 0 => None,
        Some(_) => Some(window(random, len, 1)),
        None => Some(random.below(len).into()),
    };
    from.iter().enumerate().map(cut).collect()
}

fn show(cuts: &[SliceInfoElem]) -> String {
    format!("[{}]", cuts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

fn arithmetic<T: Number + Sample>(sign: char, a: T, b: T) -> T {
    match (sign, a.widen(), b.widen()) {
        ('=', ..) => b,
        ('+', Wide::Integer(a), Wide::Integer(b)) => T::narrow(Wide::Integer(a + b)),
        ('-', Wide::Integer(a), Wide::Integer(b)) => T::narrow(Wide::Integer(a - b)),
        (_, Wide::Integer(a), Wide::Integer(b)) => T::narrow(Wide::Integer(a.wrapping_mul(b))),
        ('+', ..) => a + b,
        ('-', ..) => a - b,
        _ => a * b,
    }
}

struct Machine<T> {
    streams: [Stream; 2],
    shapes: Shapes,
    live: Vec<Pair<T>>,
    random: Random,
    /// The program so far, for a person to read.
    log: String,
}

macro_rules! log {
    ($machine:expr, $($text:tt)*) => { write!($machine.log, $($text)*).unwrap() };
}

impl<T: Number + Sample> Machine<T> {
    fn create(&mut self, shape: &[usize]) -> Outcome<Pair<T>> {
        let (on, kind) = (usize::from(self.random.below(6) == 0), self.random.below(8));
        let stream = &self.streams[on];
        let host = match kind {
            0 => ArrayD::from_elem(shape, T::small(3)),
            1 => {
                ArrayD::from_shape_vec(shape, (0..shape.iter().product::<usize>() as i64).map(i64::convert).collect())?
            }
            2 => noise(&shape.iter().rev().copied().collect::<Vec<_>>(), self.random.bits())
                .mapv(T::small)
                .reversed_axes(),
            _ => noise(shape, self.random.bits()).mapv(T::small),
        };
        let (name, array) = match kind {
            0 => ("full", stream.full(shape, T::small(3))?),
            1 => ("arange", stream.arange(0, host.len() as i64, 1)?.cast().reshape(shape)?),
            2 => ("fortran", stream.array(&host)?),
            _ => ("upload", stream.array(&host)?),
        };
        log!(self, "stream{on}.{name}({shape:?})");
        Ok(Pair { array, host })
    }

    /// Something that broadcasts to `shape`: mostly a view of `source`, perhaps with pending work on top.
    fn operand(&mut self, source: usize, shape: &[usize]) -> Outcome<Pair<T>> {
        let axes = permutation(&mut self.random, self.live[source].host.ndim());
        let turned = self.live[source].clone().permuted(&axes);
        let Some(cuts) = fitting_cuts(&mut self.random, turned.host.shape(), shape) else { return self.create(shape) };
        log!(self, "#{source}.permuted({axes:?}){}", show(&cuts));
        let view = turned.slice(&cuts);
        if self.random.below(3) > 0 {
            return Ok(view);
        }
        log!(self, ".plus(5)");
        Ok(Pair { array: view.array + T::small(5), host: view.host.mapv(|value| arithmetic('+', value, T::small(5))) })
    }

    fn view(&mut self, target: usize) -> Outcome<Pair<T>> {
        let mut cuts = random_cuts(&mut self.random, self.live[target].host.shape());
        if cuts.len() < 4 && self.random.below(5) == 0 {
            cuts.insert(self.random.below(cuts.len() + 1), SliceInfoElem::NewAxis);
        }
        let view = self.live[target].slice(&cuts);
        let axes = permutation(&mut self.random, view.host.ndim());
        log!(self, "#{target}{}.permuted({axes:?})", show(&cuts));
        let view = view.permuted(&axes);
        let shape: Vec<_> = view.host.shape().iter().map(|&len| if len == 1 { 3 } else { len }).collect();
        Ok(match self.random.below(6) {
            0 if view.host.len() < 200_000 => {
                log!(self, ".broadcast({shape:?})");
                Pair { array: view.array.broadcast(&shape)?, host: view.host.broadcast(shape).unwrap().to_owned() }
            }
            1 => {
                log!(self, ".to_owned()");
                Pair { array: view.array.to_owned(), ..view }
            }
            _ => view,
        })
    }

    fn reshape(&mut self, target: usize) -> Outcome<Pair<T>> {
        let Pair { array, host } = &self.live[target];
        let divisors: Vec<_> = (1..=64).filter(|&divisor| host.len().is_multiple_of(divisor)).collect();
        let divisor = self.random.pick(&divisors);
        let mut shape = [divisor, host.len() / divisor];
        shape.rotate_left(self.random.below(2));
        let shape = if divisor == 1 { &[host.len()][..] } else { &shape };
        log!(self, "#{target}.reshape({shape:?})");
        Ok(Pair { array: array.reshape(shape)?, host: host.to_shape(shape)?.into_owned() })
    }

    fn combine(&mut self, target: usize, source: usize) -> Outcome<Pair<T>> {
        let sign = self.random.pick(&['+', '-', '*', '?']);
        log!(self, "#{target} {sign} ");
        let Pair { array, mut host } = self.live[target].clone();
        let right = self.operand(source, array.shape())?;
        let array = match sign {
            '+' => array + right.array,
            '-' => array - right.array,
            '*' => array * right.array,
            _ => array.cast::<u8>().less(100).if_else(&array, right.array),
        };
        host.zip_mut_with(&right.host, |a, &b| match sign {
            '?' if a.convert::<u8>() < 100 => {}
            '?' => *a = b,
            _ => *a = arithmetic(sign, *a, b),
        });
        Ok(Pair { array, host })
    }

    /// Writes to all of the target if there are no cuts.
    fn write(&mut self, target: usize, source: usize, cuts: Option<Vec<SliceInfoElem>>) -> Outcome {
        let sign = self.random.pick(&['=', '=', '+', '-', '*']);
        log!(self, "#{target}{} {sign}= ", cuts.as_deref().map(show).unwrap_or_default());
        let whole = vec![SliceInfoElem::from(..); self.live[target].host.ndim()];
        let part = cuts.as_deref().unwrap_or(&whole);
        let shape = self.live[target].host.slice(part).shape().to_vec();
        let right = self.operand(source, &shape)?;
        let Pair { array, host } = &mut self.live[target];
        host.slice_mut(part).zip_mut_with(&right.host, |a, &b| *a = arithmetic(sign, *a, b));
        match (sign, &cuts) {
            ('=', _) => array.slice_assign(part, right.array),
            ('+', None) => *array += right.array,
            ('+', _) => array.slice_add_assign(part, right.array),
            ('-', None) => *array -= right.array,
            ('-', _) => array.slice_sub_assign(part, right.array),
            _ => array.slice_mut(part).mul_assign(right.array),
        }
        Ok(())
    }

    /// Reduces the low bits of each element, as integers, for which the order of a sum does not matter.
    fn reduce(&mut self, target: usize) -> Pair<T> {
        let Pair { array, host } = &self.live[target];
        let (x, host) = (array.cast::<i32>() & 255, host.mapv(|value| value.convert::<i32>() & 255));
        let axis = Some(Axis(self.random.below(host.ndim() + 1))).filter(|axis| axis.0 < host.ndim());
        let name = if host.is_empty() { "sum" } else { self.random.pick(&["sum", "sum", "max", "argmin"]) };
        log!(self, "#{target}.{name}({axis:?})");
        let array = match (name, axis) {
            ("sum", Some(axis)) => x.sum_axis(axis).insert_axis(axis).cast(),
            ("sum", None) => x.sum().cast(),
            ("max", Some(axis)) => x.max_axis(axis).insert_axis(axis).cast(),
            ("max", None) => x.max().cast(),
            (_, Some(axis)) => x.argmin_axis(axis).insert_axis(axis).cast(),
            (_, None) => x.argmin().cast(),
        };
        let fold = |lane: ndarray::ArrayView1<'_, i32>| match name {
            "sum" => lane.sum().convert(),
            "max" => lane.fold(0, |max, &value| value.max(max)).convert(),
            _ => ((0..lane.len()).min_by_key(|&at| lane[at]).unwrap() as i64).convert(),
        };
        let host = match axis {
            Some(axis) => host.map_axis(axis, fold).insert_axis(axis),
            None => ndarray::arr0(fold(host.flatten().view())).into_dyn(),
        };
        Pair { array, host }
    }

    fn step(&mut self, (action, target, source, seed): Step) -> Outcome {
        self.random = Random(seed);
        let action = if self.live.is_empty() { Action::Create } else { action };
        let [target, source] = [target, source].map(|index| index % self.live.len().max(1));
        let source = if self.random.below(3) == 0 { target } else { source };
        log!(self, "\n");
        let made = match action {
            Action::Create => {
                let shape = (self.shapes)(&mut self.random);
                self.create(&shape)?
            }
            Action::View => self.view(target)?,
            Action::Reshape => self.reshape(target)?,
            Action::Combine => self.combine(target, source)?,
            Action::Reduce => self.reduce(target),
            Action::Clone => {
                log!(self, "#{target}.clone()");
                self.live[target].clone()
            }
            Action::Update => return self.write(target, source, None),
            Action::Write => {
                let cuts = random_cuts(&mut self.random, self.live[target].host.shape());
                return self.write(target, source, Some(cuts));
            }
            Action::Drop => {
                log!(self, "drop #{target}, and renumber");
                self.live.remove(target);
                return Ok(());
            }
            Action::Start if seed.is_multiple_of(2) => {
                log!(self, "#{target}.eval()");
                return Ok(self.live[target].array.eval()?);
            }
            Action::Start => {
                log!(self, "#{target}.stream().flush()");
                return Ok(self.live[target].array.stream().flush()?);
            }
            Action::Read => {
                log!(self, "read #{target}");
                return self.live[target].check();
            }
        };
        log!(self, " -> #{} {:?}", self.live.len(), made.host.shape());
        self.live.push(made);
        Ok(())
    }

    fn run(&mut self, steps: &[Step]) -> Outcome {
        steps.iter().try_for_each(|&step| self.step(step))?;
        while !self.live.is_empty() {
            let last = self.random.below(self.live.len());
            log!(self, "\nread and drop #{last}, and renumber");
            self.live.remove(last).check()?;
        }
        Ok(self.streams.iter().try_for_each(Stream::sync)?)
    }
}

/// `cases` is for the CPU device. The others compile each kernel, so they get `compiled_cases`.
fn check<T: Number + Sample>(shapes: Shapes, cases: u32, compiled_cases: u32) {
    each_device(|stream| {
        if lacks::<T>(stream) {
            return Ok(());
        }
        let mut config = Config { failure_persistence: None, max_shrink_time: 30_000, ..Config::default() };
        if std::env::var_os("PROPTEST_CASES").is_none() {
            config.cases = if stream.device().backend() == Backend::Cpu { cases } else { compiled_cases };
        }
        if config.rng_seed == RngSeed::Random {
            config.rng_seed = RngSeed::Fixed(T::DTYPE.size() as u64 + u64::from(cases));
        }
        let step = (proptest::sample::select(&ACTIONS[..]), 0..8_usize, 0..8_usize, any::<u64>().no_shrink());
        let result = TestRunner::new(config).run(&proptest::collection::vec(step, 1..30), |steps| {
            let streams = [stream.device().new_stream()?, stream.device().new_stream()?];
            let mut machine = Machine::<T> { streams, shapes, live: Vec::new(), random: Random(0), log: String::new() };
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| machine.run(&steps)));
            let result = result.unwrap_or_else(|_| Err("a panic".into()));
            result.map_err(|error| TestCaseError::fail(format!("{error}, after:{}\n", machine.log)))
        });
        match result {
            Err(proptest::test_runner::TestError::Fail(reason, _)) => Err(reason.to_string().into()),
            other => Ok(other?),
        }
    });
}

#[test]
fn small_integer_programs_agree_with_ndarray() {
    check::<i64>(small, 1000, 8);
    check::<u8>(small, 300, 3);
}

#[test]
fn small_inexact_programs_agree_with_ndarray() {
    check::<f32>(small, 300, 3);
    check::<Complex64>(small, 300, 3);
}

#[test]
fn large_integer_programs_agree_with_ndarray() {
    check::<i64>(large, 12, 2);
    check::<u8>(large, 12, 3);
}

#[test]
fn large_inexact_programs_agree_with_ndarray() {
    check::<f32>(large, 12, 4);
    check::<Complex64>(large, 6, 2);
}
