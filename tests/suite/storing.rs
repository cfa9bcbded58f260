//! Which deferred values are stored, and which are computed again.

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use ndarray::{Array1, Array2, Array3};
use offload_array::portable::{BufMut, Builder, Portable};
use offload_array::prelude::*;
use offload_array::{Error, Pad};

use crate::samples::{assert_bits, assert_holds, noise};
use crate::support::{
    MIB, Outcome, allow_bytes, assert_refused, bytes_in_use, cost_of, each_device, each_device_alone, each_of,
};

/// `3 i + j` at `[i, j]`, deferred, from two stored vectors.
fn table(stream: &Stream, rows: i32, columns: i32) -> Outcome<OffloadArray<i32>> {
    let (i, j) = (stream.array(&Vec::from_iter(0..rows))?, stream.array(&Vec::from_iter(0..columns))?);
    Ok(i.insert_axis(Axis(1)) * 3 + j)
}

#[test]
fn a_sync_leaves_a_vast_value_deferred_once_it_has_been_used() {
    each_device_alone(|stream| {
        let mut kept = Vec::new();
        let mut extra_bytes = |rows: i32, is_used: bool| {
            let cost = cost_of(stream, || {
                let values = table(stream, rows, 2048)?;
                if is_used {
                    assert_eq!(values.max().item()?, 3 * (rows - 1) + 2047);
                }
                kept.push(values);
                Ok(stream.flush()?)
            });
            cost.map(|cost| cost.extra_bytes)
        };
        assert!(extra_bytes(2048, true)? < MIB);
        // The same work, but for its having been used, and a smaller value.
        assert!(extra_bytes(2048, false)? >= 16 * MIB);
        assert!(extra_bytes(1024, true)? >= 8 * MIB);
        assert_eq!(kept[0].to_vec()?, kept[1].to_vec()?);
        assert_eq!(kept[0].get([2047, 5])?, 3 * 2047 + 5);
        Ok(())
    });
}

#[test]
fn a_used_value_that_is_left_deferred_sees_no_later_write_and_needs_no_room() {
    each_device_alone(|stream| {
        let mut x = stream.array(&Vec::from_iter(0..2048_i64))?;
        allow_bytes(stream, 4 * MIB)?;
        let apart = x.insert_axis(Axis(1)) - &x;
        assert_eq!(apart.sum().item()?, 0);
        stream.sync()?;
        x.slice_mut(s![..9]).fill(77);
        stream.sync()?;
        assert_bits(&apart.slice(s![5, ..3]), &[5, 4, 3]);
        Ok(())
    });
}

#[test]
fn coordinates_that_a_batch_shares_are_not_stored() {
    each_device_alone(|stream| {
        let (batch, angles, side) = (3, 40, 128);
        let host = noise(&[batch, angles * 512], 1);
        let rows = stream.array(&host)?;
        let angle = stream.array(&Vec::from_iter(0..angles as i64))?.reshape([angles, 1, 1])?;
        let x = stream.array(&Vec::from_iter(0..side as i64))?;
        let mut image = None;
        let cost = cost_of(stream, || {
            let at = &x * (&angle % 3) + x.insert_axis(Axis(1)) * (&angle % 2) + 7;
            let (left, weight) = (&at + &angle * 512, &at & 3);
            let mixed = rows.select(Axis(1), &left) * (4 - &weight) + rows.select(Axis(1), &left + 1) * &weight;
            image = Some(mixed.sum_axis(Axis(1)));
            Ok(())
        })?;
        assert!(cost.extra_bytes < 4 * MIB, "{cost:?}");
        let expected = Array3::from_shape_fn([batch, side, side], |(slice, i, j)| {
            let term = |angle: usize| {
                let at = j * (angle % 3) + i * (angle % 2) + 7;
                let (left, weight) = (at + angle * 512, at as i64 & 3);
                host[[slice, left]] * (4 - weight) + host[[slice, left + 1]] * weight
            };
            (0..angles).map(term).sum()
        });
        assert_holds(&image.unwrap(), &expected);
        Ok(())
    });
}

#[test]
fn a_value_that_calls_a_slow_function_is_stored_once_for_a_batch() {
    each_device(|stream| {
        let (x, batch) = (stream.array(&[0.5_f32; 2048])?, stream.array(&[1.0_f32; 4])?.reshape([4, 1, 1])?);
        let sums = ((x.insert_axis(Axis(1)) - &x).exp() * batch).sum_axis(Axis(2));
        assert_eq!(sums.explain()?.kernels.len(), 2);
        Ok(())
    });
}

#[test]
fn what_does_not_fit_is_computed_again_wherever_it_is_read() {
    each_device_alone(|stream| {
        let host = Array2::from_shape_fn([1024, 1024], |(i, j)| (3 * i + j) as i64 % 1009 % 17);
        let values = || Outcome::Ok((table(stream, 1024, 1024)? % 1009 % 17).cast::<i64>());
        let (factors, picks) = (stream.array(&[1_i64, 2, 3])?.reshape([3, 1, 1])?, Vec::from_iter((0..1024).rev()));
        allow_bytes(stream, 2 * MIB)?;

        let through_views =
            |a: OffloadArray<i64>| a.slice(s![2.., ..]) * a.slice(s![1..-1, ..]) - a.slice(s![..-2, ..]);
        let expected = &host.slice(s![2.., ..]) * &host.slice(s![1..-1, ..]) - host.slice(s![..-2, ..]);
        assert_eq!(through_views(values()?).sum().item()?, expected.sum());
        assert_eq!((values()? * &factors).sum().item()?, 6 * host.sum());
        let reversed = values()?.select(Axis(0), &picks).sum_axis(Axis(1));
        assert_holds(&reversed, &host.sum_axis(Axis(1)).select(Axis(0), &picks));
        stream.sync()?;

        // The error is still that of the memory, where nothing can do without.
        assert!(matches!(values()?.cumsum(Axis(0)).sum().item(), Err(Error::OutOfMemory { .. })));
        assert_refused(stream.sync(), &["out of memory"]);
        Ok(())
    });
}

#[test]
fn a_few_elements_of_a_deferred_array_are_computed_alone() {
    each_device_alone(|stream| {
        let (host, picks) = (noise(&[200_000], 1), [199_999, 0, 77, 77, 4096]);
        let a = stream.array(&host)?;
        let at = |value: &dyn Fn(usize) -> i64| Array1::from_iter(picks.map(value));
        let cost = cost_of(stream, || {
            let counts = || stream.arange(5_i64, 200_005, 1);
            let mixed = (&a * a.reverse() + counts()?.reverse()).select(Axis(0), &picks);
            assert_holds(&mixed, &at(&|i| host[i] * host[199_999 - i] + 200_004 - i as i64));
            // Two gathers of one value, and a gather of a table's columns.
            let squares = &a * &a - counts()?;
            let pairs = squares.select(Axis(0), &picks) + squares.reverse().select(Axis(0), &picks);
            drop(squares);
            assert_holds(&pairs, &at(&|i| host[i].pow(2) + host[199_999 - i].pow(2) - 200_009));
            assert_bits(&table(stream, 3, 2000)?.select(Axis(1), &[1999, 4]), &[1999, 4, 2002, 7, 2005, 10]);
            assert_bits(&table(stream, 2000, 2000)?.t().select(Axis(1), &[1999]).slice(s![..2, 0]), &[5997, 5998]);
            // Its offsets need more than 32 bits.
            let far = stream.arange(0_i64, 1 << 40, 1)?.slice(s![..;-(1_isize << 33)]).select(Axis(0), &[0, 127]);
            assert_bits(&far, &[(1 << 40) - 1, (1 << 33) - 1]);
            Ok(())
        })?;
        assert!(cost.extra_bytes < 1 << 17, "{cost:?}");

        let draws = || stream.random(5).integers::<i64>(100_000, ..1000);
        let all = draws()?.to_vec()?;
        assert_bits(&draws()?.select(Axis(0), &[99_999, 3]), &[all[99_999], all[3]]);
        Ok(())
    });
}

#[test]
fn a_stray_index_below_a_few_picked_elements_is_reported() {
    each_device(|stream| {
        let (a, mut picks) = (stream.array(&[1, 2, 3])?, vec![0; 1000]);
        picks[500] = 3;
        assert_refused((a.select(Axis(0), &picks) + 1).select(Axis(0), &[0, 1]).to_vec(), &["index 3"]);
        assert_refused(stream.sync(), &["index 3"]);
        Ok(())
    });
}

#[test]
fn the_cpu_stores_a_padded_array_that_a_filter_reads_through_many_taps() {
    each_of(Backend::Cpu, |stream| {
        let host = noise(&[300, 200], 1);
        let filtered = |taps: usize| {
            let padded = stream.array(&host)?.pad(&[(0, 0), (taps - 1, 0)], Pad::Constant(0));
            Outcome::Ok(
                (1..taps).fold(padded.slice(s![.., ..200]), |sum, tap| sum + padded.slice(s![.., tap..tap + 200])),
            )
        };
        assert_eq!(filtered(2)?.explain()?.kernels.len(), 1);
        let sums = filtered(9)?;
        assert_eq!(sums.explain()?.kernels.len(), 2);
        let window = |(i, j): (usize, usize)| (j.saturating_sub(8)..=j).map(|k| host[[i, k]]).sum();
        assert_holds(&sums, &Array2::from_shape_fn([300, 200], window));
        Ok(())
    });
}

#[test]
fn a_part_of_a_deferred_array_is_scattered_without_storing_the_rest() {
    each_device_alone(|stream| {
        let mut a = stream.array(&vec![0; 160_000])?.reshape([400, 400])?;
        allow_bytes(stream, MIB)?;
        a.slice_mut(s![0, ..]).put(Axis(0), &[1, 2, 3], table(stream, 1024, 1024)?.slice(s![7, ..3]));
        assert_bits(&a.slice(s![0, ..5]), &[0, 21, 22, 23, 0]);
        Ok(stream.sync()?)
    });
}

#[test]
fn a_gather_that_cannot_reach_through_its_source_stores_that_alone() {
    each_device_alone(|stream| {
        let a = stream.array(&Vec::from_iter(0..1 << 18))?;
        let cost = cost_of(stream, || {
            let picked = (a.roll(Axis(0), 1) + a.roll(Axis(0), -1) + a.roll(Axis(0), 2)).select(Axis(0), &[5]);
            assert_bits(&picked, &[4 + 6 + 3]);
            Ok(())
        })?;
        assert!(cost.kernels == 2 && cost.extra_bytes < 2 * MIB, "{cost:?}");
        Ok(())
    });
}

#[test]
fn probes_of_a_loop_do_not_each_repeat_it() {
    each_device_alone(|stream| {
        let b = stream.array(&[1_i64; 500])?;
        let (mut x, mut probes) = (b.clone(), Vec::new());
        for _ in 0..40 {
            x = &x * 2 + &b;
            probes.push(x.select(Axis(0), &[7]));
        }
        let before = stream.device().stats().compiles;
        (0..).zip(&probes).for_each(|(step, probe)| assert_bits(probe, &[(4 << step) - 1]));
        assert!(stream.device().stats().compiles < before + 8);
        Ok(())
    });
}

#[test]
fn a_sync_stores_a_used_value_that_keeps_a_larger_array_alive() {
    each_device_alone(|stream| {
        let before = bytes_in_use(stream)?;
        let head = stream.array(&vec![1_i32; 16 * MIB])?.slice(s![..2048]);
        let apart = head.insert_axis(Axis(1)) - &head;
        assert_eq!(apart.sum().item()?, 0);
        drop(head);
        assert!(bytes_in_use(stream)? < before + 20 * MIB);
        Ok(())
    });
}

#[test]
fn a_few_elements_of_a_join_are_read_without_storing_it() {
    each_device(|stream| {
        let a = stream.array(&Vec::from_iter(0..100_000))?;
        let rolled = a.roll(Axis(0), 1);
        let sum = (1..9).fold(rolled.slice(s![..1]), |sum, k| sum + rolled.slice(s![k..k + 1]));
        drop(rolled);
        assert_eq!(sum.explain()?.kernels.len(), 1);
        assert_bits(&sum, &[99_999 + 28]);
        Ok(())
    });
}

#[test]
fn frames_that_were_recorded_together_are_stored_one_at_a_time_for_their_routines() {
    each_device_alone(|stream| {
        let (len, bytes) = (1 << 16, 4 << 16);
        let x = stream.array(&vec![1_i32; len])?;
        let frames = Vec::from_iter((0..40).map(|k| &x * k));
        let mut total = stream.zeros::<i32>(())?;
        for frame in frames {
            total += frame.cumsum(Axis(0)).max();
        }
        let cost = cost_of(stream, || Ok(total.eval()?))?;
        assert!(cost.extra_bytes < 4 * bytes, "{cost:?}");
        assert_eq!(total.item()?, (0..40).sum::<i32>() * len as i32);
        Ok(())
    });
}

#[test]
fn a_routine_runs_before_a_write_to_its_operand_and_spares_a_copy() {
    type Write = fn(&mut OffloadArray<f32>);
    let writes: [Write; 3] = [
        |x| x.slice_assign(s![3, ..], 5.0),
        |x| x.put(Axis(0), &[3], 5.0),
        |x| {
            let fill = Portable::new("fill", |k: Builder, (x,): (BufMut<f32>,)| x.set(k.global_id(0) + 3 * 512, 5.0));
            x.stream().clone().run(&fill.unwrap(), Launch::global([512]), (x,)).unwrap();
        },
    ];
    each_device_alone(|stream| {
        let weights = stream.array(&Array2::<f32>::ones([512, 16]))?;
        for (write, is_direct) in writes.into_iter().flat_map(|write| [(write, true), (write, false)]) {
            let mut x = stream.array(&Array2::<f32>::ones([512, 512]))?;
            let mut product = None;
            let cost = cost_of(stream, || {
                let rows = if is_direct { x.clone() } else { x.slice(s![..16, ..]).abs() };
                product = Some(rows.dot(&weights));
                drop(rows);
                write(&mut x);
                Ok(x.eval()?)
            })?;
            assert!(cost.extra_bytes < MIB / 2, "{cost:?}");
            assert_eq!((product.unwrap().max().item()?, x.sum().item()?), (512.0, 516.0 * 512.0));
        }
        Ok(())
    });
}
