//! Random bodies, against the same statements on ndarray. Old values stay alive across writes, so that a buffer which is
//! overwritten too early, or carried to the wrong place in the next step, shows.

use ndarray::{Array2, concatenate};
use offload_array::Result;
use offload_array::prelude::*;

use crate::programs::chosen_programs;
use crate::samples::{Random, counts};
use crate::support::{cases, each_device};

const ARRAYS: usize = 3;
const MODULUS: i64 = 1009;

/// Each changes one of the state's square arrays, with the help of two others. The last of those may be a constant.
#[derive(Debug)]
struct Statement {
    form: Form,
    arrays: [usize; 3],
}

#[derive(Debug)]
enum Form {
    Swap,
    Clone,
    Transpose,
    Mix,
    Product,
    Fold,
    Roll,
    Stencil,
    Edge,
    Row(usize),
    /// A row of the array that is written, at a distance, is added in.
    Recur(usize, i64),
    Block(usize),
    Loop(i64, Vec<Statement>),
}

fn draw(random: &mut Random, side: usize, depth: usize) -> Vec<Statement> {
    let statement = |random: &mut Random| {
        let form = match random.below(if depth < 2 { 14 } else { 13 }) {
            0 => Form::Swap,
            1 => Form::Clone,
            2 => Form::Transpose,
            3 | 4 => Form::Mix,
            5 => Form::Product,
            6 => Form::Fold,
            7 => Form::Roll,
            8 => Form::Stencil,
            9 => Form::Edge,
            10 => Form::Row(random.below(2)),
            11 => Form::Recur(random.below(2), random.below(2) as i64),
            12 => Form::Block(1 + random.below(side - 1)),
            _ => Form::Loop(random.below(4) as i64, draw(random, side, depth + 1)),
        };
        Statement { form, arrays: [random.below(ARRAYS), random.below(ARRAYS), random.below(ARRAYS + 1)] }
    };
    (0..1 + random.below(7)).map(|_| statement(random)).collect()
}

type Array = OffloadArray<i64>;

fn on_device(body: &[Statement], i: &Array, mut state: Vec<Array>, constant: &Array) -> Result<Vec<Array>> {
    for &Statement { ref form, arrays: [a, b, c] } in body {
        let (x, y, side) = (state[b].clone(), state.get(c).unwrap_or(constant).clone(), constant.shape()[0] as i64);
        match *form {
            Form::Swap => state.swap(a, b),
            Form::Clone => state[a] = y,
            Form::Transpose => state[a] = y.t(),
            Form::Mix => state[a] = (x * 3 + y + i) % MODULUS,
            Form::Product => state[a] = x.dot(y) % MODULUS,
            Form::Fold => state[a] = (x.sum_axis(Axis(0)) + y) % MODULUS,
            Form::Roll => state[a] = y.roll(Axis(0), 1),
            Form::Stencil => {
                state[a].slice_assign(s![1.., ..], (x.slice(s![..-1, ..]) + y.slice(s![1.., ..])) % MODULUS)
            }
            Form::Edge => state[a].slice_assign(s![.., 0], y.slice(s![-1, ..])),
            Form::Row(axis) => state[a].put(Axis(axis), i % side, y.select(Axis(0), (i + 1) % side)),
            Form::Recur(axis, far) => {
                let row = (state[a].select(Axis(axis), (i + far) % side) * 2 + y.slice(s![0, ..])) % MODULUS;
                state[a].put(Axis(axis), i % side, row);
            }
            Form::Block(len) => {
                let (near, far) = (i % (side + 1 - len as i64), i * 5 % (side + 1 - len as i64));
                state[a].assign_at(&[&near, &far], y.block_at(&[&far, &near], [len, len]) + 1);
            }
            Form::Loop(steps, ref inner) => {
                drop(x);
                state = i.stream().iterate(0..steps, state, |j, state| on_device(inner, &(i + j), state, &y))?;
            }
        }
    }
    Ok(state)
}

fn on_host(body: &[Statement], i: i64, state: &mut [Array2<i64>], constant: &Array2<i64>) {
    for &Statement { ref form, arrays: [a, b, c] } in body {
        let (x, y, side) = (state[b].clone(), state.get(c).unwrap_or(constant).clone(), constant.nrows());
        match *form {
            Form::Swap => state.swap(a, b),
            Form::Clone => state[a] = y,
            Form::Transpose => state[a] = y.reversed_axes(),
            Form::Mix => state[a] = (x * 3 + y + i) % MODULUS,
            Form::Product => state[a] = x.dot(&y) % MODULUS,
            Form::Fold => state[a] = (y + x.sum_axis(Axis(0))) % MODULUS,
            Form::Roll => state[a] = concatenate![Axis(0), y.slice(s![-1.., ..]), y.slice(s![..-1, ..])],
            Form::Stencil => {
                state[a].slice_mut(s![1.., ..]).assign(&((&x.slice(s![..-1, ..]) + &y.slice(s![1.., ..])) % MODULUS))
            }
            Form::Edge => state[a].column_mut(0).assign(&y.row(side - 1)),
            Form::Row(axis) => {
                state[a].index_axis_mut(Axis(axis), i as usize % side).assign(&y.row((i as usize + 1) % side))
            }
            Form::Recur(axis, far) => {
                let row = (&state[a].index_axis(Axis(axis), (i + far) as usize % side) * 2 + y.row(0)) % MODULUS;
                state[a].index_axis_mut(Axis(axis), i as usize % side).assign(&row);
            }
            Form::Block(len) => {
                let [near, far] =
                    [1, 5].map(|pace| i as usize * pace % (side + 1 - len)).map(|start| start..start + len);
                state[a].slice_mut(s![near.clone(), far.clone()]).assign(&(&y.slice(s![far, near]) + 1));
            }
            Form::Loop(steps, ref inner) => (0..steps).for_each(|j| on_host(inner, i + j, state, &y)),
        }
    }
}

#[test]
fn random_bodies_agree_with_the_host() {
    each_device(|stream| {
        for seed in chosen_programs()?.unwrap_or(0..cases(stream, [300, 20, 4])) {
            let mut random = Random(seed);
            let (side, steps) = (random.pick(&[2, 3, 5, 5, 9, 16, 32, 70]), 1 + random.below(6) as i64);
            let (body, mut host) = (draw(&mut random, side, 0), Vec::<Array2<i64>>::new());
            for number in 0..=ARRAYS as u64 {
                host.push(counts(&[side, side], seed + number).into_dimensionality()?);
            }
            let mut state = host.iter().map(|own| stream.array(own)).collect::<Result<Vec<_>>>()?;
            let (constant, host_constant) = (state.pop().unwrap(), host.pop().unwrap());
            let last = stream.iterate(0..steps, state, |i, state| on_device(&body, i, state, &constant))?;
            (0..steps).for_each(|i| on_host(&body, i, &mut host, &host_constant));
            for (array, expected) in last.iter().chain([&constant]).zip(host.into_iter().chain([host_constant])) {
                assert_eq!(array.to_ndarray()?, expected.into_dyn(), "seed {seed}: {body:?}");
            }
        }
        Ok(())
    });
}
