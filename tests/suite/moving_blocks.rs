//! Blocks and rows whose place is known only on the device, against ndarray's slices.

use ndarray::{Array2, ArrayD, IxDyn, Slice};
use offload_array::prelude::*;

use crate::samples::{Random, counts};
use crate::support::{Outcome, assert_panics, assert_refused, cases, cost_of, each_device, each_device_alone};

type Array = OffloadArray<i64>;

fn number(stream: &Stream, value: i64) -> Outcome<Array> {
    Ok(stream.array(&[value])?.reshape(())?)
}

/// The same elements in one of several layouts, stored or pending.
fn arranged(stream: &Stream, host: &ArrayD<i64>, way: usize) -> Outcome<Array> {
    Ok(match way {
        0 => stream.array(host)?,
        1 => stream.array(&host.t().as_standard_layout())?.t(),
        2 => stream.array(&host.slice_each_axis(|_| Slice::new(0, None, -1)).as_standard_layout())?.reverse(),
        3 => stream.array(&(host + 5))? - 5,
        _ => {
            let mut wider = ArrayD::zeros(IxDyn(&Vec::from_iter(host.shape().iter().map(|len| 2 * len + 1))));
            wider.slice_each_axis_mut(|_| Slice::new(1, None, 2)).assign(host);
            let cuts = vec![ndarray::SliceInfoElem::from(Slice::new(1, None, 2)); host.ndim()];
            stream.array(&wider)?.slice(&cuts[..])
        }
    })
}

#[test]
fn any_block_of_any_layout_is_read_and_written() {
    each_device(|stream| {
        for seed in 0..cases(stream, [600, 60, 12]) {
            let mut random = Random(seed);
            let shape = Vec::from_iter((0..1 + random.below(3)).map(|_| random.pick(&[1, 2, 3, 7, 20, 70])));
            let mut host = counts(&shape, seed);
            let mut array = arranged(stream, &host, random.below(5))?;
            let lengths =
                Vec::from_iter(shape[..1 + random.below(shape.len())].iter().map(|&len| 1 + random.below(len)));
            let mut draw = || -> Outcome<_> {
                let starts = Vec::from_iter(lengths.iter().zip(&shape).map(|(own, len)| random.below(len - own + 1)));
                let arrays = starts.iter().map(|&start| number(stream, start as i64)).collect::<Outcome<Vec<_>>>()?;
                let cut = |(start, len): (&usize, &usize)| Slice::from(*start..start + len);
                Ok((arrays, Vec::from_iter(starts.iter().zip(&lengths).map(cut))))
            };
            let ((from, source), (to, target)) = (draw()?, draw()?);
            let cut = |cuts: &[Slice], axis: Axis| cuts.get(axis.0).copied().unwrap_or(Slice::from(..));
            let (before, expected) = (host.clone(), host.slice_each_axis(|own| cut(&source, own.axis)).to_owned());
            let (earlier, block) = ((seed % 3 == 0).then(|| array.clone()), array.block_at(&from, &lengths));
            // The two blocks may overlap.
            let scale = 1 + (seed % 2) as i64;
            array.assign_at(&to, if scale == 1 { block.clone() } else { &block * scale });
            host.slice_each_axis_mut(|own| cut(&target, own.axis)).assign(&(&expected * scale));
            assert_eq!((array.to_ndarray()?, block.to_ndarray()?), (host, expected), "seed {seed}");
            assert!(earlier.is_none_or(|earlier| earlier.to_ndarray().unwrap() == before), "seed {seed}");
        }
        Ok(())
    });
}

#[test]
fn values_broadcast_where_there_is_no_start() {
    each_device(|stream| {
        let (mut m, one) = (stream.zeros::<i64>([3, 3])?, stream.full((), 1_u8)?);
        m.assign_at(&[&one], 4);
        m.assign_at(&[&one, &one], 7);
        m.assign_at(&[&one + 1, one.clone()], &[8, 9]);
        m.assign_at(&[&one - 1], &[1, 2, 3]);
        assert_eq!(m.to_vec()?, [1, 2, 3, 4, 7, 4, 0, 8, 9]);
        assert_eq!(m.block_at(&[&one], [2, 3]).to_vec()?, [4, 7, 4, 0, 8, 9]);
        assert_eq!(m.block_at(&[&one + 2], [0]).to_ndarray()?.shape(), [0, 3]);
        Ok(())
    });
}

#[test]
fn an_index_may_come_from_the_array_that_it_writes() {
    each_device(|stream| {
        let mut host = Array2::from_shape_fn([3, 5000], |(i, j)| (i + j + 2) as i64 % 3);
        let mut m = stream.array(&host)?;
        for _ in 0..3 {
            let (at, row) = (host[[2, 0]] as usize, host.row(2).mapv(|x| (x + 1) % 3));
            m.put(Axis(0), m.slice(s![2, 0]), (m.slice(s![2, ..]) + 1) % 3);
            host.row_mut(at).assign(&row);
            m.put(Axis(0), m.slice(s![0, 1]), 1);
            let at = host[[0, 1]] as usize;
            host.row_mut(at).fill(1);
        }
        assert_eq!(m.to_ndarray()?, host.into_dyn());
        Ok(())
    });
}

#[test]
fn a_write_to_the_only_element_spares_what_it_is_computed_from() {
    each_device(|stream| {
        let (zero, first) = (number(stream, 0)?, (stream.array(&[1_i64])?, stream.array(&[0_i64])?));
        let step = |(mut a, _): (Array, Array)| {
            let b = &a + 1;
            a.assign_at(&[&zero], &b * 2);
            (a, b)
        };
        let (plain, iterated) = (step(step(first.clone())), stream.iterate(0..2, first, |_, state| Ok(step(state)))?);
        stream.flush()?;
        assert_eq!([plain.0.item()?, plain.1.item()?, iterated.0.item()?, iterated.1.item()?], [10, 5, 10, 5]);
        Ok(())
    });
}

#[test]
fn a_block_of_a_deferred_table_does_not_store_that() {
    each_device_alone(|stream| {
        let (row, i) = (stream.array(&counts(&[1000], 1))?, number(stream, 40)?);
        let cost = cost_of(stream, || {
            let table = &row * 3 + row.insert_axis(Axis(1));
            assert_eq!(table.block_at(&[&i, &(&i + 1)], [1, 1]).item()?, 3 * row.get([41])? + row.get([40])?);
            Ok(())
        })?;
        assert!(cost.extra_bytes < 100_000, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_block_costs_what_a_slice_costs() {
    each_device_alone(|stream| {
        let (mut m, i) = (stream.array(&counts(&[500, 500], 1))?, number(stream, 40)?);
        let mut kept = Vec::new();
        let cost = cost_of(stream, || {
            for _ in 0..5 {
                kept.push(m.block_at(&[&i, &i], [3, 3]));
                m.assign_at(&[&i + 1, &i + 2], m.block_at(&[&i, &i], [4, 4]) + 1);
                m.put(Axis(1), &i, m.select(Axis(0), &i));
            }
            Ok(())
        })?;
        assert!(cost.extra_bytes < 50_000 && cost.bytes_down == 0, "{cost:?}");
        Ok(())
    });
}

#[test]
fn a_start_out_of_range_fails_the_result_alone() {
    each_device(|stream| {
        let (m, zero) = (stream.array(&counts(&[4, 6], 1))?, number(stream, 0)?);
        for start in [-1, 4, i64::MAX, i64::MIN] {
            let (stray, facts) = (
                number(stream, start)?,
                [&*format!("index {start} "), "block on axis 1", file!(), "length 4"].map(str::to_owned),
            );
            let (mut written, facts) = (m.clone(), facts.each_ref().map(String::as_str));
            written.assign_at(&[&zero, &stray], &[1, 2, 3]);
            assert_refused(written.to_vec(), &facts);
            assert_refused(m.block_at(&[&zero, &stray], [2, 3]).to_vec(), &facts);
            assert_refused(m.block_at(&[&zero, &stray], [0, 3]).to_vec(), &facts);
            assert!(stream.sync().is_err());
        }
        assert_eq!(m.to_ndarray()?, counts(&[4, 6], 1));
        Ok(())
    });
}

#[test]
fn a_block_that_cannot_fit_is_refused() {
    each_device(|stream| {
        let (mut m, i) = (stream.zeros::<i64>([4, 6])?, number(stream, 0)?);
        assert_panics(|| m.block_at(&[&i, &i], [5, 1]), &["[4, 6]", "[5, 1] is longer on axis 0"]);
        assert_panics(|| m.block_at(&[&i, &i, &i], [1, 1, 1]), &["too few axes for 3 starts"]);
        assert_panics(|| m.block_at(&[&i, &i], [1]), &["[1] must be one for each of its 2 starts"]);
        assert_panics(|| m.block_at(&[&i], [1, 2]), &["[1, 2] must be one for each"]);
        assert_panics(|| m.block_at(&[i.flatten()], [1]), &["must have no axes", "[1]"]);
        assert_panics(|| m.assign_at(&[&i], &[1, 2]), &["[1, 6]", "[2]"]);
        assert_panics(|| m.assign_at(&[&i, &i], &[0; 7]), &["longer on axis 1"]);
        Ok(())
    });
}
