//! Seeded programs of views, overlapping writes, gathers and loops, as a whole.

use ndarray::{Slice, SliceInfoElem};
use offload_array::Result;
use offload_array::prelude::*;

use super::differences::{check, draw, real};
use crate::linalg::matrices::Entry;
use crate::samples::Random;
use crate::support::{cases, each_device, in_f64};

/// A slice of `len` places on an axis of `whole`.
fn cut(whole: usize, len: usize, random: &mut Random) -> SliceInfoElem {
    let step = 1 + random.below(if len > 1 { (whole - 1) / (len - 1) } else { 1 });
    let start = random.below(whole - (len - 1) * step);
    Slice::from(start..=start + (len - 1) * step).step_by(step as isize * random.pick(&[1, 1, -1])).into()
}

/// Some elements of an array of 36, in a shape of up to 6 × 6.
fn part<T: Entry>(
    array: &OffloadArray<T>,
    [rows, columns]: [usize; 2],
    random: &mut Random,
) -> Result<OffloadArray<T>> {
    let source = match random.below(6) {
        0 => array.t(),
        1 => array.reshape([3, 2, 6])?.permuted_axes([1, 0, 2]).reshape([6, 6])?,
        2 => array.flatten().slice(&[cut(36, 11, random)][..]).windows(6),
        3 => array.diag().broadcast([6, 6])?,
        4 => return array.flatten().slice(&[cut(36, rows * columns, random)][..]).reshape([rows, columns]),
        _ => array.clone(),
    };
    Ok(source.slice(&[cut(6, rows, random), cut(6, columns, random)][..]))
}

/// Changes some of three arrays of 6 × 6, which stay near 1 in size.
fn steps<T: Entry>(
    arrays: &mut [OffloadArray<T>; 3],
    index: Option<&OffloadArray<i64>>,
    random: &mut Random,
) -> Result<()> {
    let stream = arrays[0].stream();
    for _ in 0..2 + random.below(6) {
        let [a, b] = [(); 2].map(|()| arrays[random.below(3)].clone());
        let (own, axis, shape) = (random.below(3), Axis(random.below(2)), [1 + random.below(6), 1 + random.below(6)]);
        let place = [cut(6, shape[0], random), cut(6, shape[1], random)];
        let indices = stream.array(&Vec::from_iter((0..shape[0]).map(|_| random.below(6) as i64)))?;
        let indices = index.map_or_else(|| indices.clone(), |index| (&indices + index) % 6);
        let (target, half) = (&mut arrays[own], real::<T>(0.5));
        match random.below(12) {
            0 => *target = (part(&a, [6, 6], random)? * part(&b, [1, 6], random)? * half).sin(),
            1 | 2 => target.slice_assign(&place[..], part(&a, shape, random)?),
            3 => target.slice_mul_assign(&place[..], (part(&a, shape, random)? * half).cos()),
            4 => *target = (a.roll(axis, shape[0] as isize) + b.t()) * half,
            5 => target.put(axis, &indices, a.t().select(axis, indices.reverse())),
            6 => target.scatter_add(axis, &indices, part(&a, [6, 6], random)?.select(axis, &indices) * real::<T>(0.1)),
            7 => *target = a.dot(part(&b, [6, 6], random)?) * real::<T>(0.1),
            8 => *target = (a.cumsum(axis) * real::<T>(0.2) - b.over(axis).keepdims().mean()) * half,
            9 => target.assign_at(
                &[indices.min() % 3, indices.max() % 3],
                a.block_at(&[indices.max() % 2], [3]).slice(s![.., 2..]),
            ),
            10 if index.is_none() || random.below(3) == 0 => {
                *arrays = stream.iterate(0..1 + random.below(6), arrays.clone(), |index, mut state| {
                    state[own] = (&state[own] + &a) * half;
                    steps(&mut state, Some(index), random).map(|()| state)
                })?;
            }
            _ => target.swap_axes(0, 1),
        }
    }
    Ok(())
}

fn program<T: Entry>(stream: &Stream, seed: u64) -> crate::support::Outcome {
    check(&format!("program {seed}"), &draw::<T>(stream, &[2, 6, 6], seed)?, &|x| {
        let (mut arrays, random) = (
            [x.index_axis(Axis(0), 0).sin(), x.index_axis(Axis(0), 1).cos(), draw(stream, &[6, 6], 0)?],
            &mut Random(seed),
        );
        steps(&mut arrays, None, random)?;
        steps(&mut arrays, None, random)?;
        Ok(&arrays[0] * &arrays[1] + part(&arrays[2], [6, 1], random)?)
    })
}

#[test]
fn random_programs_meet_their_differences() {
    each_device(in_f64(|stream| {
        (0..cases(stream, [200, 4, 1]))
            .try_for_each(|seed| if seed % 4 == 3 { program::<Complex64> } else { program::<f64> }(stream, seed))
    }));
}
