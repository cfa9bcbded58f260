//! Arrays are values, a write reads old values, and a write costs what it writes.

use ndarray::{Array2, array};
use offload_array::prelude::*;

use crate::samples::{assert_bits, assert_same, noise};
use crate::support::{MIB, cost_of, each_device, each_device_alone};

/// A matrix of this side takes 2 MiB in `i64`.
const SIDE: usize = 512;

#[test]
fn clones_views_and_pending_work_never_see_a_later_write() {
    each_device(|stream| {
        for flush in [false, true] {
            let host = noise(&[4, 5], 1);
            let mut a = stream.array(&host)?;
            let (clone, transposed, row, doubled) = (a.clone(), a.t(), a.slice(s![1, ..]), &a * 2);
            let (repeated, total) = (row.broadcast([2, 5])?, a.sum());
            a.slice_mut(s![1..3, ..]).fill(-1);
            if flush {
                a.eval()?;
            }
            a += 1;
            assert_eq!(a.get([1, 0])?, 0);
            assert_same(&clone, &host);
            assert_same(&transposed, &host.t());
            assert_same(&repeated, &host.slice(s![1, ..]).broadcast([2, 5]).unwrap());
            assert_same(&doubled, &(&host * 2));
            assert_eq!(total.item()?, host.sum());
        }
        Ok(())
    });
}

#[test]
fn writing_to_a_view_leaves_its_source_alone() {
    each_device(|stream| {
        let a = stream.array(&[1_i64, 2, 3, 4])?;
        let (mut tail, mut reversed) = (a.slice(s![1..]), a.reverse());
        tail *= 10;
        reversed.slice_mut(s![..1]).zero();
        assert_bits(&tail, &[20, 30, 40]);
        assert_bits(&reversed, &[0, 3, 2, 1]);
        assert_bits(&a, &[1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn a_broadcast_target_is_made_dense_first() {
    each_device(|stream| {
        let mut a = stream.array(&[1_i64, 2, 3])?.broadcast([2, 3])?;
        a.slice_mut(s![0, 1..]).fill(0);
        assert_same(&a, &array![[1, 0, 0], [1, 2, 3]]);
        Ok(())
    });
}

#[test]
fn nested_mutable_views_write_through_in_either_memory_order() {
    each_device(|stream| {
        for mut host in [noise(&[6, 7], 1), noise(&[7, 6], 2).reversed_axes()] {
            let mut a = stream.array(&host)?;
            let mut outer = a.slice_mut(s![1..;2, ..;-1]);
            let before = outer.view();
            outer.slice_mut(s![1.., 2..5]).assign(&[-1, -2, -3]);
            a.index_axis_mut(Axis(1), 0).mul_assign(3);
            assert_same(&before, &host.slice(s![1..;2, ..;-1]));
            host.slice_mut(s![1..;2, ..;-1]).slice_mut(s![1.., 2..5]).assign(&array![-1, -2, -3]);
            host.index_axis_mut(Axis(1), 0).mapv_inplace(|value| value * 3);
            assert_same(&a, &host);
        }
        Ok(())
    });
}

#[test]
fn whole_writes_broadcast_their_source_and_keep_the_shape() {
    each_device(|stream| {
        let mut a = stream.empty::<i64>([2, 3])?;
        a.assign(&array![[1], [2]]);
        let assigned = a.clone();
        a.fill(9);
        let filled = a.clone();
        a.zero();
        a.slice_mut(s![.., 1..1]).fill(5);
        assert_same(&assigned, &array![[1, 1, 1], [2, 2, 2]]);
        assert_same(&filled, &Array2::from_elem([2, 3], 9));
        assert_same(&a, &Array2::zeros([2, 3]));
        Ok(())
    });
}

#[test]
fn overlapping_writes_read_old_values() {
    each_device(|stream| {
        let cuts = [
            (s![1.., ..], s![..-1, ..]),
            (s![..-1, ..], s![1.., ..]),
            (s![.., 1..], s![.., ..-1]),
            (s![..;-1, ..], s![.., ..]),
            (s![..100, ..100], s![50..150, 99..199]),
            (s![.., ..;2], s![.., ..150]),
            (s![.., ..], s![7..8, ..]),
            (s![2.., ..], s![2.., 7..8]),
        ];
        for (to, from) in cuts {
            let mut host = noise(&[301, 300], 1);
            let mut a = stream.array(&host)?;
            a.slice_add_assign(to, a.slice(from));
            let sum = &host.slice(to) + &host.slice(from);
            host.slice_mut(to).assign(&sum);
            assert_same(&a, &host);
        }
        Ok(())
    });
}

#[test]
fn a_write_may_read_a_reduction_of_its_target() {
    each_device(|stream| {
        let mut host = noise(&[300, 301], 1);
        let mut a = stream.array(&host)?;
        a.slice_assign(s![0, ..], a.sum_axis(Axis(0)));
        a -= a.max();
        let sums = host.sum_axis(Axis(0));
        host.slice_mut(s![0, ..]).assign(&sums);
        assert_same(&a, &(&host - *sums.iter().max().unwrap()));
        Ok(())
    });
}

#[test]
fn two_rows_can_be_swapped_through_views() {
    each_device(|stream| {
        let mut a = stream.array(&array![[1_i64, 2], [3, 4], [5, 6]])?;
        let (first, last) = (a.slice(s![0, ..]), a.slice(s![2, ..]));
        a.slice_assign(s![0, ..], last);
        a.slice_assign(s![2, ..], first);
        assert_same(&a, &array![[5, 6], [3, 4], [1, 2]]);
        Ok(())
    });
}

#[test]
fn each_row_of_a_recurrence_sees_the_write_before_it() {
    each_device(|stream| {
        let mut host = noise(&[400, 9], 1);
        let mut a = stream.array(&host)?;
        for row in 1..400 {
            a.slice_add_assign(s![row, ..], a.slice(s![row - 1, ..]));
        }
        host.accumulate_axis_inplace(Axis(0), |above, element| *element += above);
        assert_same(&a, &host);
        Ok(())
    });
}

#[test]
fn a_whole_update_reuses_its_buffer() {
    each_device_alone(|stream| {
        let (host, factor) = (noise(&[SIDE, SIDE], 1), noise(&[SIDE, SIDE], 2));
        let (mut a, b) = (stream.array(&host)?, stream.array(&factor)?);
        let cost = cost_of(stream, || Ok(a.try_mul_assign(&b)?))?;
        assert_eq!((cost.kernels, cost.extra_bytes), (1, 0));
        assert_same(&a, &(host * factor));
        Ok(())
    });
}

#[test]
fn a_write_beside_a_live_view_does_not_copy_the_matrix() {
    each_device_alone(|stream| {
        let cuts = [
            (s![1..2, ..], s![0..1, ..]),
            (s![.., 1..2], s![.., 0..1]),
            (s![..256, ..], s![256.., ..]),
            (s![.., ..256], s![.., 256..]),
        ];
        for (written, kept) in cuts {
            let mut host = noise(&[SIDE, SIDE], 1);
            let mut a = stream.array(&host)?;
            let view = a.slice(kept);
            let cost = cost_of(stream, || Ok(a.slice_mut(written).try_add_assign(5)?))?;
            assert_eq!((cost.kernels, cost.extra_bytes), (1, 0), "{written:?}");
            assert_same(&view, &host.slice(kept));
            host.slice_mut(written).mapv_inplace(|value| value + 5);
            assert_same(&a, &host);
        }
        Ok(())
    });
}

#[test]
fn a_small_overlapping_view_is_copied_in_place_of_the_matrix() {
    each_device_alone(|stream| {
        let host = noise(&[SIDE, SIDE], 1);
        let mut a = stream.array(&host)?;
        let column = a.slice(s![.., 3]);
        let cost = cost_of(stream, || Ok(a.try_slice_assign(s![1, ..], -1)?))?;
        assert!(cost.kernels <= 2 && cost.extra_bytes < MIB / 8, "{cost:?}");
        assert_same(&column, &host.slice(s![.., 3]));
        assert_eq!(a.get([1, 3])?, -1);
        Ok(())
    });
}

#[test]
fn a_live_clone_costs_one_copy_however_many_writes_follow() {
    each_device_alone(|stream| {
        let host = noise(&[SIDE, SIDE], 1);
        let mut a = stream.array(&host)?;
        let clone = a.clone();
        let cost = cost_of(stream, || {
            for row in 0..20 {
                a.slice_mut(s![row, ..]).fill(-1);
                stream.flush()?;
            }
            Ok(())
        })?;
        assert!(cost.kernels <= 21 && cost.extra_bytes <= 2 * MIB, "{cost:?}");
        assert_same(&clone, &host);
        assert_eq!(a.get([19, 0])?, -1);
        Ok(())
    });
}

#[test]
fn a_row_shifted_in_place_needs_only_a_row_of_scratch() {
    each_device_alone(|stream| {
        let host = noise(&[SIDE, SIDE], 1);
        let mut a = stream.array(&host)?;
        let cost = cost_of(stream, || Ok(a.try_slice_assign(s![5, 1..], a.slice(s![5, ..-1]))?))?;
        assert!(cost.kernels <= 2 && cost.extra_bytes < MIB / 8, "{cost:?}");
        assert_same(&a.slice(s![5, 1..]), &host.slice(s![5, ..-1]));
        Ok(())
    });
}

#[test]
fn thousands_of_live_rows_keep_their_values_while_others_are_written() {
    each_device(|stream| {
        let host = noise(&[4000, 4], 1);
        let mut a = stream.array(&host)?;
        let mut rows = Vec::new();
        for row in 0..4000 {
            rows.push(a.index_axis(Axis(0), row));
            if row % 2 == 1 {
                a.index_axis_mut(Axis(0), row).fill(-1);
                stream.flush()?;
            }
        }
        (0..4000).step_by(97).for_each(|row| assert_same(&rows[row], &host.index_axis(Axis(0), row)));
        assert_same(&a.slice(s![..;2, ..]), &host.slice(s![..;2, ..]));
        assert_bits(&a.slice(s![1..;2, ..]), &[-1; 8000]);
        Ok(())
    });
}

#[test]
fn a_write_finds_its_readers_among_many_live_views() {
    each_device(|stream| {
        let (mut random, mut host) = (crate::samples::Random(5), (0..4000).collect::<Vec<i32>>());
        let (mut array, mut kept) = (stream.array(&host)?, Vec::new());
        for step in 0..300 {
            let mut range = |most: usize| {
                let (start, len) = (random.below(3900), random.below(most));
                start..start + len
            };
            let (read, written) = (range(if step % 7 == 0 { 100 } else { 9 }), range(20));
            kept.push((array.slice(s![read.clone();-1]), host[read].iter().rev().copied().collect::<Vec<_>>()));
            array.slice_mut(s![written.clone()]).fill(-step);
            host[written].fill(-step);
            array.eval()?;
            if step % 5 == 4 {
                let (view, expected) = kept.swap_remove(random.below(kept.len()));
                assert_eq!(view.to_vec()?, expected);
            }
        }
        assert_eq!(array.to_vec()?, host);
        for (view, expected) in kept {
            assert_eq!(view.to_vec()?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_write_finds_its_readers_among_many_live_columns_planes_and_tiles() {
    each_device(|stream| {
        let (mut host, mut random) = (crate::samples::noise(&[5, 6, 7], 1), crate::samples::Random(3));
        let (mut block, mut views) = (stream.array(&host)?, Vec::new());
        let mut region = || {
            let cut = |len: usize| {
                let (start, step) = (random.below(len) as isize, random.pick(&[1, 1, 2, -1]));
                let end = random.pick(&[None, Some(start + 1), Some(start + 1)]);
                ndarray::SliceInfoElem::Slice { start: start * random.pick(&[0, 1, 1]), end, step }
            };
            [5, 6, 7].map(cut)
        };
        for k in 0..crate::support::cases(stream, [400, 100, 10]) as i64 {
            for cuts in [(); 20].map(|()| region()) {
                // A flat run of the same block crosses its rows, so that it wraps around their period.
                let flat = s![k as usize % 200..;11];
                views.push((block.slice(&cuts[..]), host.slice(&cuts[..]).to_owned()));
                views.push((block.flatten().slice(flat), host.flatten().slice(flat).to_owned().into_dyn()));
            }
            let cuts = region();
            block.slice_mut(&cuts[..]).fill(-k);
            host.slice_mut(&cuts[..]).fill(-k);
            block.eval()?;
            views.drain(..).for_each(|(view, expected)| assert_same(&view, &expected));
        }
        assert_same(&block, &host);
        Ok(())
    });
}

#[test]
fn a_mutable_view_has_the_arrays_ways_to_write() {
    each_device(|stream| {
        let mut m = stream.zeros::<i32>([2, 3])?;
        let mut right = m.slice_mut(s![.., 1..]);
        assert_eq!((right.ndim(), right.len(), right.is_empty()), (2, 4, false));
        right.index_axis_mut(Axis(0), 1).fill(4);
        right.assign_where(&[false, true], 7);
        m.try_slice_add_assign(s![0, ..], 1)?;
        assert!(m.try_slice_add_assign(s![2, ..], 1).is_err());
        assert_bits(&m, &[1, 1, 8, 0, 4, 7]);
        Ok(())
    });
}
