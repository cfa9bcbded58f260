//! Sweeps on large arrays that nobody reads in between. They may share a pass over memory, and must give the bits of a run that
//! stores each statement's result before the next.

use ndarray::{Array2, SliceInfoElem};
use offload_array::prelude::*;
use offload_array::{Inexact, Result};

use crate::programs::chosen_programs;
use crate::samples::{Random, fractions};
use crate::support::{Outcome, assert_refused, cases, cost_of, cpu_alone, each_device, lacks, merges};

const FIELDS: usize = 3;

/// Each changes a field, with the help of another. The last field is a constant.
#[derive(Debug)]
struct Statement {
    form: Form,
    fields: [usize; 2],
}

#[derive(Debug)]
enum Form {
    /// The interior gets the mean of the other's at some distances, each within a radius.
    Stencil(isize, Vec<Vec<isize>>),
    /// The mean with the other, rolled along an axis.
    Roll(usize, isize),
    /// A face on an axis gets another of the other's.
    Face(usize, [isize; 2]),
    Scale,
    Swap,
    /// These depend on far rows, and so end a pass.
    Mirror,
    Centre,
}

fn draw(random: &mut Random, rank: usize) -> Vec<Statement> {
    let statement = |random: &mut Random| {
        let (radius, axis) = (random.pick(&[1, 1, 1, 2, 3]), random.below(rank));
        let near = |random: &mut Random| random.below(2 * radius as usize + 1) as isize - radius;
        let form = match random.below(24) {
            0..10 => {
                let offset = |random: &mut Random| Vec::from_iter((0..rank).map(|_| near(random)));
                Form::Stencil(radius, (0..1 + random.below(4)).map(|_| offset(random)).collect())
            }
            10..14 => Form::Roll(axis, near(random)),
            14..18 => Form::Face(axis, random.pick(&[[0, 1], [-1, -2], [0, -2], [-1, 1], [5, 7]])),
            18..20 => Form::Scale,
            20..22 => Form::Swap,
            22 => Form::Mirror,
            _ => Form::Centre,
        };
        Statement { form, fields: [random.below(FIELDS - 1), random.below(FIELDS)] }
    };
    (0..2 + random.below(5)).map(|_| statement(random)).collect()
}

fn apply<T: Inexact>(statement: &Statement, fields: &mut [OffloadArray<T>]) {
    let ([own, other], rank) = (statement.fields, fields[0].ndim());
    let (other, half) = (fields[other].clone(), T::one() / (T::one() + T::one()));
    let cuts = |cut: &dyn Fn(usize) -> SliceInfoElem| Vec::from_iter((0..rank).map(cut));
    let inner = |radius: isize, by: &[isize]| {
        cuts(&|axis| SliceInfoElem::Slice {
            start: radius + by[axis],
            end: Some(by[axis] - radius).filter(|&end| end < 0),
            step: 1,
        })
    };
    let face = |on: usize, index: isize| cuts(&|axis| if axis == on { index.into() } else { (..).into() });
    match statement.form {
        Form::Stencil(radius, ref offsets) => {
            let middle = inner(radius, &vec![0; rank]);
            let mean = |mean: OffloadArray<T>, by: &Vec<isize>| (mean + other.slice(&inner(radius, by)[..])) * half;
            let mean = offsets.iter().fold(fields[own].slice(&middle[..]), mean);
            fields[own].slice_assign(&middle[..], mean);
        }
        Form::Roll(axis, by) => fields[own] = (other.roll(Axis(axis), by) + &fields[own]) * half,
        Form::Face(axis, [to, from]) => {
            fields[own].slice_assign(&face(axis, to)[..], other.slice(&face(axis, from)[..]))
        }
        Form::Scale => fields[own] = (&fields[own] + half) / (&other * &other + T::one()),
        Form::Swap => fields.swap(0, 1),
        Form::Mirror => fields[own] = (other.reverse() + &fields[own]) * half,
        Form::Centre => fields[own] -= other.flatten().slice(s![..;5000]).slice(s![..2]).sum() * half,
    }
}

fn check<T: Inexact>(stream: &Stream, seed: u64) -> Outcome {
    let mut random = Random(seed);
    let shapes: [&[usize]; 6] = [&[600_011], &[800, 768], &[257, 2500], &[30_000, 19], &[90, 77, 83], &[400, 16, 96]];
    let (shape, steps) = (random.pick(&shapes), 3 + random.below(6));
    let (body, mut first) = (draw(&mut random, shape.len()), Vec::new());
    for field in 0..FIELDS as u64 {
        first.push((stream.random(seed + field).uniform::<f32>(shape, 0.0..0.4)?).cast::<T>());
        first[field as usize].eval()?;
    }
    let step = |mut fields: Vec<OffloadArray<T>>, is_stepwise: bool| -> Result<_> {
        for statement in &body {
            apply(statement, &mut fields);
            fields.iter().filter(|_| is_stepwise).try_for_each(OffloadArray::eval)?;
        }
        Ok(fields)
    };
    let expected = (0..steps).try_fold(first.clone(), |fields, _| step(fields, true))?;
    let plain = (0..steps).try_fold(first.clone(), |fields, _| step(fields, false))?;
    stream.flush()?;
    let iterated = stream.iterate(0..steps, first, |_, fields| step(fields, false))?;
    for (number, expected) in expected.iter().enumerate() {
        let expected = expected.to_vec()?;
        for (way, fields) in [("plain", &plain), ("iterated", &iterated)] {
            assert!(fields[number].to_vec()? == expected, "{way}, seed {seed}, field {number} of {shape:?}: {body:?}");
        }
    }
    Ok(())
}

#[test]
fn random_stencils_give_the_bits_of_their_stepwise_runs() {
    each_device(|stream| {
        chosen_programs()?.unwrap_or(0..cases(stream, [40, 12, 1])).try_for_each(|seed| match seed % 3 {
            0 if !lacks::<f64>(stream) => check::<f64>(stream, seed),
            1 => check::<Complex32>(stream, seed),
            _ => check::<f32>(stream, seed),
        })
    });
}

fn sweep(a: &mut OffloadArray<f32>) {
    a.slice_assign(s![1..-1, ..], 0.5 * (a.slice(s![..-2, ..]) + a.slice(s![2.., ..])));
}

#[test]
fn a_clone_or_a_failure_between_sweeps_is_as_without_them() {
    each_device(|stream| {
        let mut host: Array2<f32> = fractions(&[1100, 1000], 1).mapv(|x| x as f32).into_dimensionality()?;
        let (mut a, mut kept) = (stream.array(&host)?, Vec::new());
        for step in 0..12 {
            sweep(&mut a);
            let mean = 0.5 * (&host.slice(s![..-2, ..]) + &host.slice(s![2.., ..]));
            host.slice_mut(s![1..-1, ..]).assign(&mean);
            kept.extend((step % 5 == 4).then(|| (a.clone(), host.clone())));
        }
        let mut failed = a.clone();
        failed.put(Axis(0), &[1100], 0.0);
        (0..4).for_each(|_| sweep(&mut failed));
        assert_refused(stream.sync().and(failed.get([0, 0])), &["index 1100"]);
        for (array, expected) in kept.into_iter().chain([(a, host)]) {
            assert!(array.to_ndarray()? == expected.into_dyn());
        }
        Ok(())
    });
}

#[test]
fn the_cpu_takes_sweeps_as_one_job_on_two_buffers() {
    cpu_alone(|stream| {
        let mut a = stream.array(&Array2::<f32>::ones([2000, 2000]))?;
        let cost = cost_of(stream, || {
            (0..20).for_each(|_| sweep(&mut a));
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.launches, cost.extra_bytes), (20, if merges() { 1 } else { 20 }, 16_000_000));
        Ok(())
    });
}
