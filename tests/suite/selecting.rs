//! Medians and quantiles, against a sort on the host.

use ndarray::Array2;
use offload_array::prelude::*;
use offload_array::{Real, f16};

use crate::samples::Random;
use crate::support::{MIB, Outcome, assert_panics, cases, cost_of, each_device, each_device_alone, lacks};

/// Rows of whole numbers that every type holds. Some rise, repeat with a period, or are nearly constant.
fn rows(shape: [usize; 2]) -> Array2<i32> {
    let mut random = Random(shape[1] as u64);
    Array2::from_shape_fn(shape, |(i, j)| match i % 4 {
        0 => random.below(255) as i32 - 127,
        1 => (j * 200 / shape[1]) as i32 - 100,
        2 => (j % 16) as i32 - 3,
        _ => i32::from(random.below(100) == 0) - 1,
    })
}

fn ranks_are_found<T: Real>(stream: &Stream, shape @ [_, len]: [usize; 2]) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let host = rows(shape);
    let (a, sorted) = (
        stream.array(&host)?.cast::<T>(),
        host.map_axis(Axis(1), |row| {
            let mut row = row.to_vec();
            row.sort();
            row
        }),
    );
    // These two fall on an element or halfway between two.
    for (q, array, axis) in
        [(0.5, a.clone(), 1), (0.25, a.t().flip(Axis(0)), 0)].into_iter().filter(|own| own.0 == 0.5 || len % 2 == 1)
    {
        let place = q * (len - 1) as f64;
        let exact = sorted.iter().map(|row| (row[place as usize] + row[place.ceil() as usize]) as f32 / 2.0);
        let is_float = T::from(0.5).is_some_and(|half| !half.is_zero());
        let expected = Vec::from_iter(exact.map(|own| if is_float { own } else { own.floor() }));
        assert_eq!(array.over(axis).quantile(q).cast::<f32>().to_vec()?, expected, "{q} of {shape:?} in {}", T::DTYPE);
    }
    Ok(())
}

#[test]
fn rows_of_any_length_have_their_medians() {
    each_device(|stream| {
        let shapes = [
            [70, 9],
            [5, 1000],
            [4, 70_001],
            [3, 1],
            [3, 2],
            [40, 25],
            [9, 64],
            [9, 65],
            [5, 128],
            [2100, 129],
            [1, 300_000],
        ];
        for shape in shapes.into_iter().take(cases(stream, [11, 11, 3]) as usize) {
            ranks_are_found::<f32>(stream, shape)?;
            if cases(stream, [1, 1, 0]) == 1 || shape[1] == 1000 {
                ranks_are_found::<i8>(stream, shape)?;
                ranks_are_found::<f16>(stream, shape)?;
                ranks_are_found::<i64>(stream, shape)?;
                ranks_are_found::<f64>(stream, shape)?;
            }
        }
        Ok(())
    });
}

#[test]
fn every_rank_of_a_short_row_is_found() {
    each_device(|stream| {
        for len in [13, 3, 4, 7, 16, 33].into_iter().take(cases(stream, [6, 1, 0]) as usize) {
            let orders = stream.random(1).uniform([500, len], 0.0_f32..1.0)?.argsort(Axis(1)).cast::<u16>();
            for rank in 0..len {
                let found = orders.over(1).quantile(rank as f64 / (len - 1) as f64);
                assert_eq!(found.to_vec()?, [rank as u16; 500], "of {len}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_nan_spoils_its_own_row_unless_it_is_skipped() {
    each_device(|stream| {
        for len in [5, 301, 80_001] {
            let mut a = stream.arange(0.0_f32, len as f32, 1.0)?.tile([3, 1]);
            a.slice_assign(s![1, -2..], f32::NAN);
            a.row_mut(2).fill(-f32::NAN);
            let (middle, over) = ((len / 2) as f32, a.over(1));
            assert_eq!(format!("{:?}", over.median().to_vec()?), format!("{:?}", [middle, f32::NAN, f32::NAN]));
            assert_eq!(
                format!("{:?}", over.skip_nan().median().to_vec()?),
                format!("{:?}", [middle, middle - 1.0, f32::NAN])
            );
        }
        Ok(())
    });
}

#[test]
fn the_ends_of_a_types_range_do_not_overflow() {
    each_device(|stream| {
        assert_eq!(stream.array(&[i64::MIN, i64::MAX])?.over(..).median().item()?, -1);
        assert_eq!(stream.array(&[u8::MAX, 253])?.over(..).median().item()?, 254);
        assert_eq!(stream.array(&[f32::MAX, f32::MAX / 2.0])?.over(..).median().item()?, f32::MAX * 0.75);
        assert_eq!(
            stream.array(&[f32::MIN, f32::MAX])?.over(..).quantile(0.75).item()?,
            f32::MAX * 0.75 + f32::MIN * 0.25
        );
        assert_eq!(stream.array(&[1.0, f32::INFINITY, f32::INFINITY])?.over(..).quantile(0.6).item()?, f32::INFINITY);
        Ok(())
    });
}

#[test]
fn windows_are_never_stored() {
    each_device_alone(|stream| {
        let image = stream.random(1).uniform([512, 512], 0.0_f32..1.0)?;
        image.eval()?;
        let brighter = || (&image * 2.0).exp();
        let cost = cost_of(stream, || {
            brighter().windows([5, 5]).over([2, 3]).median().eval()?;
            image.windows([24, 24]).select_points(&[&[3, 400], &[9, 0]]).eval()?;
            brighter().windows([7, 7]).over([2, 3]).mean().eval()?;
            Ok(brighter().flatten().windows(131).slice(s![..;50, ..]).over(1).median().eval()?)
        })?;
        assert!(cost.extra_bytes < 4 * MIB, "{cost:?}");
        Ok(())
    });
}

#[test]
fn windows_see_no_later_write() {
    each_device(|stream| {
        let mut a = stream.arange(0, 6000, 1)?;
        a.eval()?;
        let (all, mut few) = (a.windows(3), a.slice(s![..4]).windows(2));
        a.slice_assign(s![1..3], -1);
        few.slice_assign(s![0, 1], 9);
        assert_eq!(few.to_vec()?, [0, 9, 1, 2, 2, 3]);
        assert_eq!(all.over(1).sum().to_vec()?, Vec::from_iter((1..5999).map(|k| 3 * k)));
        assert_eq!(a.windows(3).slice(s![..2, ..]).to_vec()?, [0, -1, -1, -1, -1, 3]);
        Ok(())
    });
}

#[test]
fn bad_axes_quantiles_and_windows_are_named() {
    each_device(|stream| {
        let a = stream.zeros::<i32>([2, 0, 3])?;
        assert_panics(|| a.over(-4), &["[2, 0, 3]", "no axis -4"]);
        assert_panics(|| a.over([2, -1]), &["axis 2 is named twice"]);
        assert_panics(|| a.over(0).quantile(95.0), &["95", "from 0 to 1"]);
        assert_panics(|| a.over(0).quantile(f64::NAN), &["NaN"]);
        assert_panics(|| a.over(1).median(), &["no elements"]);
        assert_panics(|| a.windows([1, 1]), &["[1, 1]", "each axis"]);
        assert_panics(|| a.windows([1, 1, 1]), &["from 1 to that axis's"]);
        assert_panics(|| a.top_k(Axis(2), 4), &["axis 2 has fewer than 4"]);
        Ok(())
    });
}
