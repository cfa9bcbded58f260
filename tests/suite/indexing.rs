//! Reads and writes at indices, masks, and indices that are out of range.

use ndarray::{Array1, ArrayD, Dimension, array};
use offload_array::prelude::*;
use offload_array::{Error, Number, Side};

use crate::samples::{Random, Sample, assert_bits, assert_holds, fractions, noise, upload};
use crate::support::{
    MIB, Outcome, assert_panics, assert_refused, bytes_in_use, cost_of, each_device, each_device_alone, lacks,
};

#[test]
fn the_indices_axes_take_the_place_of_the_selected_one() {
    each_device(|stream| {
        let host = noise(&[3, 5, 4], 1);
        let (a, indices) = (upload::<f32>(stream, &host)?, stream.array(&array![[4_i8, 0, 1], [2, 2, 3]])?);
        let expected = host.select(Axis(1), &[4, 2, 0, 2, 1, 3]).to_shape([3, 3, 2, 4])?.to_owned();
        assert_holds(&a.select(Axis(1), indices.t()), &expected);
        let flat = a.flatten();
        assert_eq!(flat.select(Axis(0), flat.argmax()).item()?, *host.iter().max().unwrap() as f32);
        let rows = a.index_axis(Axis(0), 0);
        assert_holds(
            &flat.select(Axis(0), rows.argmin_axis(Axis(1)).clamp(7, 7)),
            &Array1::from_elem(5, host[[0, 1, 3]]),
        );
        assert_eq!(a.select(Axis(2), &[]).shape(), [3, 5, 0]);
        Ok(stream.sync()?)
    });
}

#[test]
fn a_stray_index_fails_what_is_computed_from_it_and_nothing_else() {
    each_device(|stream| {
        let a = stream.array(&[10, 20, 30])?;
        for stray in [3, -1, i64::MAX, 1 << 32] {
            let mut host = vec![1_i64; 5000];
            host[4321] = stray;
            let indices = stream.array(&host)?;
            let (failed, line, sound) = (a.select(Axis(0), &indices), line!(), a.select(Axis(0), indices.clamp(0, 2)));
            let (head, sum) = (failed.slice(s![..2]) + 1, sound.sum());
            assert_refused(
                head.to_vec(),
                &[&format!("index {stray} "), "axis 0", &format!("{}:{line}", file!()), "length 3"],
            );
            assert!(sum.item()? >= 99_990 && failed.to_vec().is_err() && a.to_vec().is_ok());
            assert!(matches!(stream.sync(), Err(Error::OutOfRange { len: 3, .. })));
            stream.sync()?;
        }
        let (failed, sound) = (a.select(Axis(0), &[0, 5]), a.select(Axis(0), &[2, 1]));
        assert!(stream.sync().is_err() && failed.to_vec().is_err());
        assert_eq!(sound.to_vec()?, [30, 20]);
        assert_refused(a.slice(s![..0]).select(Axis(0), &[0]).to_vec(), &["length 0"]);
        assert_refused(stream.zeros::<u8>([2, 0])?.select(Axis(0), &[2]).to_vec(), &["index 2 "]);
        assert_refused(a.select(Axis(0), stream.array(&[u64::MAX])?).cumsum(Axis(0)).to_vec(), &["out of range"]);
        assert_panics(|| a.select(Axis(1), &[0]), &["no axis 1"]);

        let (mut put, mut added) = (a.clone(), a.cast::<f32>());
        put.put(Axis(0), &[3], 0);
        added.scatter_add(Axis(0), &[0, 4], 1.0);
        assert_refused(put.to_vec(), &["index 3 "]);
        assert_refused(added.to_vec(), &["index 4 "]);
        assert_refused(a.bincount(30).to_vec(), &["index 30 ", "length 30"]);
        assert_eq!(a.to_vec()?, [10, 20, 30]);
        Ok(())
    });
}

#[test]
fn a_long_loop_of_gathers_waits_for_nothing() {
    each_device_alone(|stream| {
        let (table, mut at) = (stream.array(&[1_i64, 2, 3, 4, 0])?, stream.array(&[0_i64, 1])?);
        let cost = cost_of(stream, || {
            for _ in 0..2001 {
                at = table.select(Axis(0), &at);
                stream.flush()?;
            }
            Ok(())
        })?;
        assert_eq!((at.to_vec()?, cost.bytes_down, cost.kernels), (vec![1, 2], 0, 2001));
        Ok(())
    });
}

fn scatters<T: Sample + Number>(stream: &Stream, shape: &[usize], axis: usize, count: usize) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let (mut random, mut selected) = (Random(count as u64), shape.to_vec());
    // Skewed, so that some runs are long and some elements are never met.
    let indices: Vec<usize> = (0..count).map(|_| random.below(shape[axis]) * random.below(3) / 2).collect();
    selected[axis] = count;
    let (target, values) = (noise(shape, 2), noise(&selected, 3) % 7);
    let (mut put, mut added) = (target.clone(), target.clone());
    for (mut at, &value) in values.indexed_iter() {
        at[axis] = indices[at[axis]];
        put[&at] = value;
        added[&at] += value;
    }
    let (before, values) = (upload::<T>(stream, &target.t().to_owned())?.t(), upload::<T>(stream, &values)?);
    let (mut first, mut second) = (before.clone(), before.clone());
    first.put(Axis(axis), &indices, &values);
    second.scatter_add(Axis(axis), &indices, &values);
    assert_holds(&first, &put);
    assert_holds(&second, &added);
    assert_holds(&before, &target);
    Ok(())
}

#[test]
fn put_keeps_the_last_and_scatter_add_adds_all() {
    each_device(|stream| {
        for (shape, axis, count) in [
            (&[5][..], 0, 40_000),
            (&[70_000], 0, 3000),
            (&[70_000], 0, 60),
            (&[2, 700, 3], 1, 900),
            (&[9], 0, 32),
            (&[3, 9, 4], 1, 33),
            (&[4, 2], 0, 1),
            (&[4], 0, 0),
        ] {
            scatters::<f64>(stream, shape, axis, count)?;
            scatters::<i32>(stream, shape, axis, count)?;
        }
        scatters::<u8>(stream, &[3, 9], 1, 1025)?;
        scatters::<f32>(stream, &[3, 900, 5], 1, 60)?;
        scatters::<Complex32>(stream, &[2, 900], 1, 60)?;
        scatters::<Complex32>(stream, &[9, 3], 0, 100)
    });
}

/// A GPU chooses between tables of several sizes, and sorts that move the values or only their order.
#[test]
fn many_terms_reach_targets_of_any_size() {
    each_device(|stream| {
        for (shape, axis, count) in [
            (&[300][..], 0, 513),
            (&[4096], 0, 70_001),
            (&[20_000], 0, 50_000),
            (&[40_000], 0, 50_000),
            (&[2, 1000, 4], 1, 4100),
            (&[1000, 5], 0, 4100),
            (&[70_000], 0, 4097),
        ] {
            scatters::<f32>(stream, shape, axis, count)?;
        }
        scatters::<f32>(stream, &[(1 << 22) + 1], 0, (1 << 19) + 3)?;
        for scatters in [scatters::<u16>, scatters::<i64>, scatters::<Complex32>, scatters::<Complex64>] {
            scatters(stream, &[3000], 0, 9000).and_then(|()| scatters(stream, &[4_000_000], 0, 2500))?;
        }
        Ok(())
    });
}

#[test]
fn a_scattered_sum_keeps_negative_zeros_infinities_and_nans_to_their_bins() {
    each_device(|stream| {
        let terms = [-0.0, 0.0, f32::INFINITY, f32::NAN, 1.0];
        let (indices, values): (Vec<usize>, Vec<f32>) = (0..5000).map(|k| (k % 5, terms[k % 5])).unzip();
        for bins in [6, 100_000] {
            let mut sums = stream.full(bins, -0.0_f32)?;
            sums.scatter_add(Axis(0), &indices, &values);
            assert_bits(&sums.slice(s![..6]), &[-0.0, 0.0, f32::INFINITY, f32::NAN, 1000.0, -0.0]);
        }
        Ok(())
    });
}

#[test]
fn narrow_integers_scatter_their_extremes() {
    each_device(|stream| {
        let (indices, values) = (noise(&[5000], 1) * 7 % 300, (noise(&[5000], 2) * 37).mapv(|own| own as i8));
        let (mut least, mut greatest) = ([3_i8; 300], [3_i8; 300]);
        for (&index, &value) in indices.iter().zip(&values) {
            let at = index as usize;
            (least[at], greatest[at]) = (least[at].min(value), greatest[at].max(value));
        }
        let (mut low, mut high) = (stream.full(300, 3_i8)?, stream.full(300, 3_i8)?);
        low.scatter_min(Axis(0), &indices, &values);
        high.scatter_max(Axis(0), &indices, &values);
        assert_eq!((low.to_vec()?, high.to_vec()?), (least.to_vec(), greatest.to_vec()));
        Ok(())
    });
}

#[test]
fn a_scattered_sum_repeats_bit_for_bit_and_stays_accurate() {
    each_device(|stream| {
        let host = fractions(&[300_000], 4).mapv(|value| value as f32);
        let (values, indices) = (stream.array(&host)?, stream.array(&(noise(&[300_000], 5) % 2))?);
        for bins in [2, 3_000_000] {
            let sums = || {
                let mut sums = stream.zeros::<f32>(bins)?;
                sums.scatter_add(Axis(0), &indices, &values);
                sums.slice(s![..2]).to_vec()
            };
            let (first, exact) = (sums()?, host.mapv(f64::from).sum());
            assert_eq!(first, sums()?);
            assert!((f64::from(first[0] + first[1]) / exact - 1.0).abs() < 5e-7);
        }
        Ok(())
    });
}

#[test]
fn a_scatter_costs_what_it_writes_and_reads_old_values() {
    each_device_alone(|stream| {
        let mut a = stream.array(&noise(&[1000, 50], 6))?;
        let cost = cost_of(stream, || {
            a.put(Axis(0), &[3, 4], 1);
            a.scatter_add(Axis(0), &[4, 4], a.select(Axis(0), &[3, 4]));
            Ok(())
        })?;
        assert!(cost.extra_bytes < 8000, "{cost:?}");
        assert_eq!(a.slice(s![3..5, 7]).to_vec()?, [1, 3]);
        assert_panics(|| a.put(Axis(0), &[1, 2], &[0; 3]), &["[2, 50]", "[3]"]);
        assert_eq!(a.get([4, 0])?, 3);
        Ok(())
    });
}

#[test]
fn a_scatter_may_take_its_indices_and_values_from_its_target() {
    each_device(|stream| {
        let mut a = stream.array(&[1_i64, 2, 0, 0])?;
        let doubled = &a * 2;
        a.put(Axis(0), a.clone(), a.reverse());
        assert_eq!(a.to_vec()?, [1, 0, 0, 0]);
        a.scatter_add(Axis(0), a.slice(s![..2]), a.slice(s![..2]) + 3);
        assert_eq!((a.to_vec()?, doubled.to_vec()?), (vec![4, 4, 0, 0], vec![2, 4, 0, 0]));
        Ok(())
    });
}

#[test]
fn a_scatter_of_sound_indices_keeps_its_targets_failure() {
    each_device(|stream| {
        let source = stream.arange(0.0_f32, 50.0, 1.0)?;
        for count in [1, 50] {
            let failed = source.select(Axis(0), &stream.arange(1_i64, 51, 1)?);
            let (mut put, mut added) = (failed.clone(), failed);
            put.put(Axis(0), &vec![0_usize; count], 1.0);
            added.scatter_add(Axis(0), &vec![0_usize; count], 1.0);
            for result in [put, added] {
                assert!(matches!(result.to_vec(), Err(Error::OutOfRange { .. })));
            }
        }
        Ok(())
    });
}

#[test]
fn bincount_counts_into_few_bins_and_many() {
    each_device(|stream| {
        for (bins, count) in [(251, 50_000), (5000, 7000), (3, 0)] {
            let host = noise(&[count], 7) * (bins as i64 / 251);
            let mut expected = vec![0; bins];
            host.iter().for_each(|&bin| expected[bin as usize] += 1);
            assert_eq!(upload::<u16>(stream, &host)?.bincount(bins).to_vec()?, expected);
        }
        Ok(())
    });
}

#[test]
fn masks_of_any_length_keep_all_none_or_some() {
    each_device(|stream| {
        let numbers = stream.array(&Vec::from_iter(0..40_000_i32))?;
        for len in [1, 2, 255, 256, 257, 1000, 1 << 15, (1 << 15) + 1] {
            for most in [0, 3, 7] {
                let own = numbers.slice(s![..len]);
                let expected = Vec::from_iter((0..len).filter(|k| k * k % 7 < most));
                assert_eq!(own.filter((&own * &own % 7).less(most))?.to_vec()?, expected, "{most} of {len}");
            }
        }
        Ok(())
    });
}

fn filters<T: Sample>(stream: &Stream, mask: &[bool]) -> Outcome {
    if !lacks::<T>(stream) {
        let host = noise(&[mask.len()], 6);
        let kept = Array1::from_iter(host.iter().zip(mask).filter(|own| *own.1).map(|own| *own.0));
        assert_holds(&upload::<T>(stream, &host)?.filter(mask)?, &kept);
    }
    Ok(())
}

#[test]
fn a_long_mask_may_be_sparse_dense_or_in_runs() {
    each_device(|stream| {
        let mut random = Random(7);
        for (len, run, thousandths) in
            [(40_960, 1, 0), (50_001, 1, 1), (36_865, 1, 500), (70_003, 150, 600), (36_863, 1, 1000)]
        {
            let runs = std::iter::repeat_with(|| random.below(1000) < thousandths);
            let mask = Vec::from_iter(runs.flat_map(|own| std::iter::repeat_n(own, run)).take(len));
            let numbers = Vec::from_iter((0..len as i64).filter(|&at| mask[at as usize]));
            assert_eq!(stream.array(&mask)?.nonzero()?[0].to_vec()?, numbers);
            [filters::<u8>, filters::<f32>, filters::<Complex64>]
                .iter()
                .try_for_each(|filters| filters(stream, &mask))?;
        }
        Ok(())
    });
}

#[test]
fn a_sparse_filter_takes_little_memory() {
    each_device_alone(|stream| {
        let values = stream.arange(0, 1 << 22, 1)?;
        let mask = (&values % 1000).equal(0);
        values.eval().and_then(|()| mask.eval())?;
        let before = bytes_in_use(stream)?;
        stream.device().reset_peak_bytes();
        assert_eq!((values.filter(&mask)?.get([4194])?, mask.nonzero()?[0].get([7])?), (4_194_000, 7000));
        assert!(stream.device().stats().peak_bytes < (before + MIB / 4) as u64);
        Ok(())
    });
}

#[test]
fn filter_and_nonzero_keep_c_order() {
    each_device(|stream| {
        let host = (noise(&[40, 3, 70], 8) % 3).reversed_axes();
        let a = upload::<f32>(stream, &host)?;
        let kept: Vec<_> = host.indexed_iter().filter(|own| *own.1 != 0).collect();
        assert_holds(&a.filter(a.not_equal(0.0))?, &Array1::from_iter(kept.iter().map(|own| *own.1)));
        for (axis, indices) in a.nonzero()?.iter().enumerate() {
            assert_holds(indices, &Array1::from_iter(kept.iter().map(|own| own.0.slice()[axis] as i64)));
        }
        let rows: Vec<bool> = (0..70).map(|row| row % 30 == 1).collect();
        assert_holds(&a.filter(&rows)?, &host.select(Axis(0), &[1, 31, 61]));
        assert_eq!(
            (a.filter(a.less(0.0))?.shape(), a.slice(s![..0, 0, 0]).nonzero()?[0].shape()),
            (&[0][..], &[0][..])
        );
        assert_refused(a.filter(&[true; 40]), &["[70, 3, 40]", "[40]"]);
        Ok(())
    });
}

#[test]
fn searchsorted_finds_both_ends_of_a_run() {
    each_device(|stream| {
        let values: ArrayD<f32> =
            (noise(&[5, 60], 9) - 5).mapv(|value| if value == 100 { f32::NAN } else { value as f32 });
        for len in [0, 1, 2, 7, 200, 256] {
            let mut sorted: Vec<f32> =
                noise(&[len], 10).iter().map(|&value| if value > 240 { f32::NAN } else { value as f32 }).collect();
            sorted.sort_by(f32::total_cmp);
            let a = stream.array(&sorted)?;
            let left = values.mapv(|value| sorted.partition_point(|own| own.total_cmp(&value).is_lt()) as i64);
            let right = values.mapv(|value| sorted.partition_point(|own| own.total_cmp(&value).is_le()) as i64);
            assert_holds(&a.searchsorted(&values, Side::Left), &left);
            assert_holds(&a.searchsorted(values.t(), Side::Right), &right.t());
        }
        Ok(())
    });
}

#[test]
fn a_small_write_beside_a_pending_gather_or_a_live_row_copies_no_more_than_those() {
    each_device_alone(|stream| {
        let (mut m, mut total) =
            (stream.array(&vec![1_i32; 1 << 20])?.reshape([1024, 1024])?, stream.zeros::<i32>(())?);
        let mut rows = Vec::new();
        let cost = cost_of(stream, || {
            for row in 0..4 {
                total += m.select(Axis(0), &[row]).sum();
                m.scatter_add(Axis(0), &[row + 1], 1);
                total += m.select(Axis(0), &[row]).sum();
                m.slice_mut(s![row, ..]).fill(0);
                m.eval()?;
                rows.push(m.slice(s![row + 1, ..]));
                m.put(Axis(0), &[1000], m.slice(s![row + 1, ..]));
            }
            Ok(())
        })?;
        assert!(cost.extra_bytes < 1 << 17, "{cost:?}");
        assert_eq!((total.item()?, m.get([1000, 5])?), (14 * 1024, 2));
        rows.iter().for_each(|row| assert_bits(row, &[2; 1024]));
        Ok(())
    });
}

#[test]
fn a_stray_index_is_reported_by_both_streams_when_another_runs_its_check() {
    each_device(|stream| {
        let other = stream.device().new_stream()?;
        let sum = other.array(&[1])? + stream.array(&[1])?.select(Axis(0), &[9]);
        let _ = sum.eval();
        assert_refused(stream.sync(), &["index 9"]);
        assert_refused(other.sync(), &["index 9"]);
        Ok(stream.sync().and(other.sync())?)
    });
}

#[test]
fn elements_are_taken_along_an_axis() {
    each_device(|stream| {
        let (host, places) = (noise(&[3, 5, 4], 1), noise(&[3, 7, 1], 2) % 5);
        let a = stream.array(&host.t().to_owned())?.t();
        let expected = ndarray::Array3::from_shape_fn([3, 7, 4], |(i, j, k)| host[[i, places[[i, j, 0]] as usize, k]]);
        assert_holds(&a.take_along_axis(Axis(1), stream.array(&places)?), &expected);
        assert_refused(a.take_along_axis(Axis(1), stream.array(&places)? + 1).to_vec(), &["index 5"]);
        assert_eq!(a.slice(s![.., .., ..0]).take_along_axis(Axis(1), stream.array(&places)?).shape(), [3, 7, 0]);
        let wrong = stream.zeros::<u8>([2, 1, 4])?;
        crate::support::assert_panics(|| a.take_along_axis(Axis(1), &wrong), &["[3, 5, 4]", "[2, 1, 4]"]);
        Ok(())
    });
}

#[test]
fn a_part_of_an_array_is_scattered_into() {
    each_device(|stream| {
        let mut m = stream.zeros::<i32>([3, 2])?;
        m.slice_mut(s![.., 1]).put(Axis(0), &[2, 0], &[5, 6]);
        m.slice_mut(s![1.., ..]).scatter_add(Axis(0), &[1, 1], 1);
        assert_bits(&m, &[0, 6, 0, 0, 2, 7]);
        Ok(())
    });
}

#[test]
fn taking_along_an_axis_of_a_view_copies_nothing() {
    each_device_alone(|stream| {
        let (host, places) = (noise(&[8, 50_000], 1), noise(&[2, 8], 2) % 100 * 200);
        let (a, indices) = (stream.array(&host)?, stream.array(&places)?);
        let expected = ndarray::Array2::from_shape_fn([2, 8], |(i, j)| host[[7 - j, 2 * places[[i, j]] as usize]]);
        let cost = cost_of(stream, || {
            assert_holds(&a.slice(s![..;-1, ..;2]).t().take_along_axis(Axis(0), &indices), &expected);
            assert_holds(&(-&a).slice(s![..;-1, ..;2]).t().take_along_axis(Axis(0), &indices), &-&expected);
            Ok(())
        })?;
        assert!(cost.extra_bytes < 8000, "{cost:?}");
        Ok(())
    });
}

/// Scatters into a slice of an array whose axes lie in memory in `order`, the first of them backward.
/// Returns the most extra bytes that this takes, as a share of the slice's.
fn scatters_through<T: Sample + Number>(
    stream: &Stream,
    (shape, order): (&[usize], &[usize]),
    cuts: &[ndarray::SliceInfoElem],
    (axis, count): (usize, usize),
) -> Outcome<f64> {
    let (mut host, mut random) = (noise(&Vec::from_iter(order.iter().map(|&axis| shape[axis])), 1), Random(7));
    let back = Vec::from_iter((0..shape.len()).map(|axis| order.iter().position(|&own| own == axis).unwrap()));
    let flip = Vec::from_iter(
        (0..shape.len()).map(|axis| ndarray::Slice::new(0, None, if axis == 0 { -1 } else { 1 }).into()),
    );
    let mut a = upload::<T>(stream, &host)?.slice(&flip[..] as &[ndarray::SliceInfoElem]).permuted_axes(&back[..]);
    host.invert_axis(Axis(0));
    let mut host = host.permuted_axes(back);
    let mut part = host.slice_mut(cuts);
    let (mut selected, bytes) = (part.shape().to_vec(), part.len() * size_of::<T>());
    let mut draw = || {
        Vec::from_iter((0..count).map(|_| random.below(count.min(selected[axis])) * (selected[axis] / count).max(1)))
    };
    let (puts, adds) = (draw(), draw());
    selected[axis] = count;
    let values = noise(&selected, 3) % 7;
    for (indices, kept) in [(&puts, 0), (&adds, 1)] {
        for (mut at, &value) in values.indexed_iter() {
            at[axis] = indices[at[axis]];
            part[&at] = kept * part[&at] + value;
        }
    }
    let values = upload::<T>(stream, &values)?;
    let cost = cost_of(stream, || {
        a.slice_mut(cuts).put(Axis(axis), &puts, &values);
        a.slice_mut(cuts).scatter_add(Axis(axis), &adds, &values);
        Ok(())
    })?;
    assert_holds(&a, &host);
    Ok(cost.extra_bytes as f64 / bytes as f64)
}

#[test]
fn a_scatter_into_a_view_costs_what_it_writes() {
    fn check<T: Sample + Number>(stream: &Stream) -> Outcome {
        for share in [
            scatters_through::<T>(stream, (&[40_000, 3], &[0, 1]), s![.., 1].as_ref(), (0, 5))?,
            scatters_through::<T>(stream, (&[4000, 30], &[1, 0]), s![.., ..].as_ref(), (0, 40))?,
            scatters_through::<T>(stream, (&[8000, 7, 9], &[2, 0, 1]), s![3..;2, 1..;-1, ..;2].as_ref(), (0, 40))?,
            scatters_through::<T>(stream, (&[4, 5, 4000], &[0, 2, 1]), s![1.., ..3, ..;-1].as_ref(), (2, 9))?,
        ] {
            assert!(share < 0.2, "{share}");
        }
        // These are copied out and back: one has many indices, and the other too many axes that do not merge.
        scatters_through::<T>(stream, (&[40, 30], &[1, 0]), s![1..;2, 2..].as_ref(), (1, 50))?;
        scatters_through::<T>(stream, (&[40, 3, 4, 5], &[3, 1, 0, 2]), s![.., 1.., 1.., 1..].as_ref(), (0, 4)).map(drop)
    }
    each_device_alone(|stream| {
        [check::<f32>, check::<i32>, check::<Complex32>].iter().try_for_each(|check| check(stream))
    });
}

#[test]
fn a_scatter_into_a_row_copies_no_large_view_beside_it() {
    each_device_alone(|stream| {
        let host = noise(&[400, 400], 1);
        let mut a = stream.array(&host)?;
        let top = a.slice(s![..300, ..]);
        let cost = cost_of(stream, || {
            a.slice_mut(s![399, ..]).put(Axis(0), &[5], -1);
            Ok(())
        })?;
        assert!(cost.extra_bytes < 16_000, "{cost:?}");
        assert_eq!((a.get([399, 5])?, a.get([399, 6])?), (-1, host[[399, 6]]));
        assert_holds(&top, &host.slice(s![..300, ..]));
        Ok(())
    });
}
