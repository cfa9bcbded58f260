//! Joins, rolls, pads, triangles and gathers, and how they fuse.

use ndarray::{Array2, ArrayD, Dimension, Slice, array};
use offload_array::prelude::*;
use offload_array::{Pad, concatenate, stack};

use crate::samples::{Random, Sample, assert_holds, noise, upload};
use crate::support::{Outcome, assert_panics, assert_refused, cases, cost_of, each_device, each_device_alone, lacks};

/// `a` with index `k` of an axis taken from `source(k)`, or 7 where that is `None`.
fn remapped(a: &ArrayD<i64>, axis: usize, len: usize, source: impl Fn(i64) -> Option<i64>) -> ArrayD<i64> {
    let mut shape = a.shape().to_vec();
    shape[axis] = len;
    ArrayD::from_shape_fn(shape, |mut at| {
        source(at[axis] as i64).map_or(7, |index| {
            at[axis] = index as usize;
            a[at]
        })
    })
}

/// Walks from index 0 to `k`, turning as a mode does at the ends.
fn padded_index(mode: Pad<i32>, len: i64, k: i64) -> Option<i64> {
    match mode {
        _ if (0..len).contains(&k) => Some(k),
        Pad::Constant(_) => None,
        Pad::Wrap => Some(k.rem_euclid(len)),
        Pad::Reflect if len > 1 => padded_index(mode, len, if k < 0 { -k } else { 2 * len - 2 - k }),
        Pad::Symmetric => padded_index(mode, len, if k < 0 { -1 - k } else { 2 * len - 1 - k }),
        _ => Some(k.clamp(0, len - 1)),
    }
}

type Pair = (OffloadArray<i32>, ArrayD<i64>);

fn step(stream: &Stream, random: &mut Random, (a, host): Pair) -> Outcome<Pair> {
    let axis = random.below(host.ndim());
    let (len, on) = (host.shape()[axis], Axis(axis));
    let cut = |slice: Slice| {
        (0..host.ndim()).map(|own| if own == axis { slice } else { Slice::from(..) }.into()).collect::<Vec<_>>()
    };
    Ok(match random.below(13) {
        0 | 1 => {
            let shift = random.below(2 * len + 3) as i64 - len as i64;
            let rolled = remapped(&host, axis, len, |k| Some((k - shift).rem_euclid(len as i64)));
            if random.below(2) == 0 {
                (a.roll(on, shift as isize), rolled)
            } else {
                (a.roll(on, shift as isize) - a, rolled - host)
            }
        }
        2 if host.len() < 9000 => {
            let mode = random.pick(&[Pad::Constant(7), Pad::Edge, Pad::Reflect, Pad::Symmetric, Pad::Wrap]);
            let mut widths = vec![(0, 0); host.ndim()];
            widths[axis] = (random.below(4), random.pick(&[0, 1, 2, 9]));
            let total = widths[axis].0 + len + widths[axis].1;
            (
                a.pad(&widths, mode),
                remapped(&host, axis, total, |k| padded_index(mode, len as i64, k - widths[axis].0 as i64)),
            )
        }
        3 if host.len() < 9000 => {
            let other = remapped(&host, axis, 1 + random.below(5), |_| Some(0)) * 3;
            let joined = ndarray::concatenate(on, &[host.view(), other.view(), (&host + 1).view()])?;
            (concatenate(on, &[&a, &upload(stream, &other)?, &(&a + 1)])?, joined)
        }
        4 => {
            let indices: Vec<usize> = (0..1 + random.below(len + 2)).map(|_| random.below(len)).collect();
            (a.select(on, &indices), host.select(on, &indices))
        }
        5 => {
            let slice = Slice::new(random.below(len) as isize, None, random.pick(&[1, 1, -1, 2, -3]));
            (a.slice(&cut(slice)[..]), host.slice_axis(on, slice).to_owned())
        }
        6 => (a.t(), host.t().to_owned()),
        7 => (&a - a.sum_axis(on).insert_axis(on), &host - host.sum_axis(on).insert_axis(on)),
        8 if host.ndim() > 1 => (a.sum_axis(on) + a.index_axis(on, 0), host.sum_axis(on) + host.index_axis(on, 0)),
        9 if host.ndim() < 3 && host.len() < 9000 => {
            (stack(on, &[&a, &-&a])?, ndarray::stack(on, &[host.view(), (-&host).view()])?)
        }
        10 => {
            let shape: Vec<usize> = host.shape().iter().rev().copied().collect();
            (a.reshape(&shape)?, ArrayD::from_shape_vec(shape, host.iter().copied().collect())?)
        }
        11 => {
            // A write whose source is made of its target.
            let (slice, mut a, mut written) = (Slice::from(random.below(len)..), a, host.clone());
            let indices: Vec<usize> = (0..len).map(|_| random.below(len)).collect();
            let source = remapped(&host, axis, len, |k| Some((k + 1) % len as i64)) + host.select(on, &indices);
            a.eval()?;
            a.slice_assign(&cut(slice)[..], (a.roll(on, -1) + a.select(on, &indices)).slice(&cut(slice)[..]));
            written.slice_axis_mut(on, slice).assign(&source.slice_axis(on, slice));
            (a, written)
        }
        _ => (a * 2 - 1, host * 2 - 1),
    })
}

#[test]
fn random_rearrangements_agree_with_ndarray() {
    each_device(|stream| {
        for seed in 0..cases(stream, [4000, 60, 10]) {
            let mut random = Random(seed);
            let shape: Vec<usize> = (0..1 + random.below(3)).map(|_| random.pick(&[1, 2, 3, 5, 8, 17, 36])).collect();
            let mut pair = (upload(stream, &noise(&shape, seed))?, noise(&shape, seed));
            for _ in 0..1 + random.below(6) {
                pair = step(stream, &mut random, pair)?;
            }
            println!("seed {seed}: {:?}", pair.1.raw_dim().slice());
            assert_holds(&pair.0, &pair.1);
        }
        Ok(stream.sync()?)
    });
}

fn periodic_stencil<T: Sample + offload_array::Number>(stream: &Stream) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let host = noise(&[70, 133], 1);
    let (u, mut sum) = (upload::<T>(stream, &host)?, None);
    let cost = cost_of(stream, || {
        sum = Some(u.roll(Axis(0), 1) + u.roll(Axis(1), -1) + u.roll(Axis(1), 2).roll(Axis(0), -3) - &u);
        Ok(())
    })?;
    let at = |i: usize, j: usize| host[[i % 70, j % 133]];
    assert_holds(
        &sum.unwrap(),
        &Array2::from_shape_fn([70, 133], |(i, j)| at(i + 69, j) + at(i, j + 1) + at(i + 3, j + 131) - at(i, j)),
    );
    assert_eq!((cost.kernels, cost.extra_bytes), (1, host.len() * size_of::<T>()));
    Ok(())
}

#[test]
fn a_periodic_stencil_is_one_kernel() {
    each_device_alone(periodic_stencil::<u8>);
    each_device_alone(periodic_stencil::<f32>);
    each_device_alone(periodic_stencil::<Complex64>);
}

#[test]
fn pads_joins_triangles_and_gathers_fuse_into_a_sum() {
    each_device_alone(|stream| {
        let host = noise(&[6, 6], 2);
        let (a, indices, mut sum) = (upload::<i64>(stream, &host)?, stream.array(&[5_u8, 0, 5, 1, 1, 2, 3, 4])?, None);
        let cost = cost_of(stream, || {
            let wide = concatenate(Axis(1), &[a.tril(0), a.diag().insert_axis(Axis(1)).broadcast([6, 2])?])?;
            let tall = wide.pad(&[(1, 1), (0, 0)], Pad::Constant(1));
            sum = Some((tall + a.slice(s![0, ..]).select(Axis(0), &indices)).sum());
            Ok(())
        })?;
        let lower: i64 = host
            .indexed_iter()
            .map(|(at, value)| value * (i64::from(at[1] <= at[0]) + 2 * i64::from(at[1] == at[0])))
            .sum();
        let picked: i64 = [5, 0, 5, 1, 1, 2, 3, 4].map(|j| host[[0, j]]).iter().sum();
        assert_eq!((sum.unwrap().item()?, cost.kernels), (lower + 16 + 8 * picked, 1));
        Ok(())
    });
}

#[test]
fn rolling_by_many_shifts_compiles_few_kernels() {
    each_device_alone(|stream| {
        let a = upload::<i64>(stream, &noise(&[301], 3))?;
        let cost = cost_of(stream, || (2..299).try_for_each(|shift| Ok(a.roll(Axis(0), shift).eval()?)))?;
        assert!(cost.compiles <= 2, "{cost:?}");
        Ok(())
    });
}

#[test]
fn many_pieces_and_empty_ones_are_joined() {
    each_device(|stream| {
        let pieces =
            (0..300).map(|k| stream.array(&vec![k; if k % 7 == 0 { 0 } else { 4 }])).collect::<Result<Vec<_>, _>>()?;
        let expected: Vec<i32> = (0..300).filter(|k| k % 7 != 0).flat_map(|k| [k; 4]).collect();
        assert_eq!(concatenate(Axis(0), &pieces)?.to_vec()?, expected);
        let empty = stream.zeros::<i32>([0, 3])?;
        assert_eq!(concatenate(Axis(1), &[&empty, &empty])?.roll(Axis(0), 1).shape(), [0, 6]);
        assert_eq!(empty.pad(&[(1, 0), (0, 0)], Pad::Constant(4)).to_vec()?, [4; 3]);
        assert_eq!(stack(Axis(0), &[pieces[1].sum(), pieces[2].sum()])?.to_vec()?, [4, 8]);
        Ok(())
    });
}

#[test]
fn diagonals_and_triangles_are_ndarrays() {
    each_device(|stream| {
        let host = noise(&[2, 4, 6], 4);
        let a = upload::<i16>(stream, &host)?;
        for k in [-9, -1, 0, 2, 9] {
            assert_holds(&a.tril(k), &host.tril(k));
            assert_holds(&a.t().triu(k), &host.t().triu(k));
        }
        assert_holds(&a.flip(Axis(1)).diag(), &host.slice(s![.., ..;-1, ..]).diag());
        let row = host.slice(s![1, 2, ..]);
        assert_holds(&OffloadArray::from_diag(&a.slice(s![1, 2, ..])), &Array2::from_diag(&row));
        Ok(())
    });
}

#[test]
fn a_masked_write_broadcasts() {
    each_device(|stream| {
        let mut a = stream.array(&array![[1, 5, 2], [7, 3, 9]])?;
        let before = a.clone();
        a.assign_where(a.greater(4), &[-1, -2, -3]);
        a.assign_where(&[false, false, true], 0);
        assert_eq!((a.to_vec()?, before.to_vec()?), (vec![1, -2, 0, -1, 3, 0], vec![1, 5, 2, 7, 3, 9]));
        assert_panics(|| a.assign_where(&[true; 2], 0), &["[2, 3]", "[2]"]);
        Ok(())
    });
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    each_device(|stream| {
        let (a, huge) = (stream.zeros::<u8>([2, 3])?, stream.zeros::<u8>(1 << 62)?);
        assert_refused(concatenate(Axis(0), &[&a, &a.t()]), &["[2, 3]", "[3, 2]", "only on axis 0"]);
        assert_refused(concatenate(Axis(2), &[&a]), &["no axis 2"]);
        assert_refused(concatenate(Axis(0), &[&huge; 5]), &["overflows"]);
        assert_refused(stack(Axis(0), &[&a, &a.t()]), &["[2, 3]", "[3, 2]"]);
        assert_refused(stack(Axis(0), &[&a; 0]), &["no arrays"]);
        assert_panics(|| a.roll(Axis(2), 1), &["roll", "no axis 2"]);
        assert_panics(|| a.pad(&[(1, 1)], Pad::Edge), &["widths for 1 axes"]);
        assert_panics(|| a.pad(&[(usize::MAX, 1), (0, 0)], Pad::Wrap), &["overflows"]);
        assert_panics(|| a.slice(s![..0, ..]).pad(&[(1, 1), (0, 0)], Pad::Edge), &["no elements"]);
        assert_panics(|| OffloadArray::from_diag(&a), &["one axis"]);
        Ok(())
    });
}

#[test]
fn repeats_tiles_differences_and_swaps_are_numpys_and_ndarrays() {
    each_device(|stream| {
        let host = noise(&[4, 3], 1);
        let a = stream.array(&host)?;
        assert_holds(&a.repeat(Axis(1), 2), &ndarray::Array2::from_shape_fn([4, 6], |(i, j)| host[[i, j / 2]]));
        assert_holds(&a.tile([2, 1, 3]), &ndarray::Array3::from_shape_fn([2, 4, 9], |(_, i, j)| host[[i, j % 3]]));
        assert_eq!((a.tile(0).shape(), a.repeat(Axis(0), 0).len_of(Axis(0))), (&[4, 0][..], 0));
        assert_holds(
            &a.reshape([&[1; 30][..], &[4, 3]].concat())?.tile([2, 1]).reshape([2, 4, 3])?,
            &host.broadcast([2, 4, 3]).unwrap(),
        );
        assert_holds(&a.diff(2, Axis(0)), &host.diff(2, Axis(0)));
        let mut swapped = a.clone();
        swapped.swap_axes(1, 0);
        assert_holds(&swapped, &host.t());
        assert_panics(|| a.diff(3, Axis(1)), &["[4, 3]", "longer than 3"]);
        assert_panics(|| a.repeat(Axis(0), usize::MAX), &["overflows"]);
        assert_panics(|| a.flatten().tril(0), &["[12]", "two axes"]);
        assert_eq!(stream.zeros::<u8>([0, 1 << 40])?.pad(&[(0, 0), (1 << 41, 0)], Pad::Wrap).to_vec()?, [0_u8; 0]);
        Ok(())
    });
}
