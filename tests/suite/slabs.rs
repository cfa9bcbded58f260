//! Work whose intermediate results do not fit in memory, and which is done a slab at a time.

use ndarray::{Array1, Array2, Slice, SliceInfoElem};
use offload_array::Error;
use offload_array::prelude::*;

use crate::samples::{Random, assert_bits, assert_holds, noise};
use crate::support::{MIB, Outcome, allow_bytes, assert_refused, bytes_in_use, cases, each_device_alone};
use crate::twins::Value;

const POINTS: usize = 601;

/// Some points in space, and their squared distances on the host: 2.9 MB.
fn cloud(stream: &Stream) -> Outcome<(OffloadArray<i64>, Array2<i64>)> {
    let host = noise(&[POINTS, 3], 4);
    let distance = |(i, j): (usize, usize)| (0..3).map(|k| (host[[i, k]] - 2 * host[[j, k]]).pow(2)).sum();
    Ok((stream.array(&host)?, Array2::from_shape_fn([POINTS; 2], distance)))
}

fn distances(points: &OffloadArray<i64>) -> OffloadArray<i64> {
    (points.insert_axis(Axis(1)) - points * 2).pow(2).sum_axis(Axis(2))
}

#[test]
fn a_table_of_distances_that_does_not_fit_is_reduced_and_read_in_parts() {
    each_device_alone(|stream| {
        let (points, host) = cloud(stream)?;
        let before = bytes_in_use(stream)?;
        allow_bytes(stream, MIB)?;
        let nearest = host.map_axis(Axis(1), |row| (0..POINTS).min_by_key(|&j| row[j]).unwrap() as i64);
        assert_holds(&distances(&points).argmin_axis(Axis(1)), &nearest);
        assert_holds(&(distances(&points) % 7).sum_axis(Axis(0)), &(&host % 7).sum_axis(Axis(0)));
        assert_bits(&distances(&points).sum(), &[host.sum()]);
        // It is named, has two consumers, and is then read in parts.
        let table = distances(&points);
        let spread = (&table - table.min_axis(Axis(1)).insert_axis(Axis(1))).max_axis(Axis(1));
        assert_holds(&spread, &host.map_axis(Axis(1), |row| row.iter().max().unwrap() - row.iter().min().unwrap()));
        assert_holds(&table.slice(s![.., 77]), &host.column(77).to_owned());
        assert_eq!(table.get([600, 5])?, host[[600, 5]]);
        drop((table, spread));
        assert_eq!(bytes_in_use(stream)?, before);
        Ok(())
    });
}

#[test]
fn a_table_that_does_not_fit_outlasts_the_cuts_of_a_long_loop() {
    each_device_alone(|stream| {
        let ((points, host), mut counter) = (cloud(stream)?, stream.array(&[0])?);
        allow_bytes(stream, MIB)?;
        let shifted = distances(&points) + 1;
        (0..1200).for_each(|_| counter += 1);
        let largest = shifted.max_axis(Axis(1));
        drop(shifted);
        (0..1200).for_each(|_| counter += 1);
        stream.sync()?;
        assert_holds(&largest, &Array1::from_iter(host.rows().into_iter().map(|row| row.iter().max().unwrap() + 1)));
        assert_bits(&counter, &[2400]);
        Ok(())
    });
}

#[test]
fn slabs_pass_on_a_stray_index_and_cannot_stand_for_the_whole() {
    each_device_alone(|stream| {
        let (points, _) = cloud(stream)?;
        allow_bytes(stream, MIB)?;
        let picked = points.select(Axis(0), &Vec::from_iter(1..=POINTS));
        assert_refused(distances(&picked).min_axis(Axis(1)).to_vec(), &["index 601"]);
        drop(picked);
        assert_refused(stream.sync(), &["index 601"]);
        assert!(matches!(distances(&points).to_vec(), Err(Error::OutOfMemory { .. })));
        assert_refused(stream.sync(), &["out of memory"]);
        Ok(())
    });
}

/// A view of most of a value, or a value that is made from such views.
fn rearranged(value: Value<i64>, random: &mut Random) -> Value<i64> {
    let (shape, axis) = (value.shape(), random.below(value.host.ndim()));
    let along = |slice: Slice| {
        Vec::<SliceInfoElem>::from_iter(
            (0..shape.len()).map(|own| if own == axis { slice.into() } else { (..).into() }),
        )
    };
    match random.below(9) {
        0 => value.permuted(&Vec::from_iter((0..shape.len()).map(|own| (own + axis) % shape.len()))),
        1 => value.slice(&along(Slice::from(..).step_by(random.pick(&[-1, 2, -3])))),
        2 if shape[axis] > 2 => {
            value.clone().slice(&along(Slice::from(2..))).combine('-', value.slice(&along(Slice::from(..-2))))
        }
        3 if shape.len() > 1 => value.reshape(&[&[shape[0] * shape[1]], &shape[2..]].concat()),
        4 => value.clone().combine('^', value.reduce("max", Some(Axis(axis))).broadcast(&shape)),
        5 => value.along("roll", Axis(axis), random),
        6 => value.along("select", Axis(axis), random),
        _ => value.scrambled(random.bits() as i64),
    }
}

#[test]
fn random_reductions_of_what_does_not_fit_agree_with_ndarray() {
    each_device_alone(|stream| {
        let (count, mut refused) = (cases(stream, [200, 12, 3]), 0);
        allow_bytes(stream, 200 << 10)?;
        for seed in 0..count {
            let random = &mut Random(seed);
            let shape = [random.pick(&[30, 41]), random.pick(&[32, 47]), random.pick(&[50, 64]), 3];
            let mut stored = |axis: usize| {
                let lens = Vec::from_iter((0..4).map(|own| if own == axis || own == 3 { shape[own] } else { 1 }));
                let host = noise(&lens, random.bits() % 99);
                let (array, text) = (stream.array(&host).unwrap(), format!("input{axis}"));
                Value { array, host: host.into(), is_spoilt: false, text }.broadcast(&shape)
            };
            let terms = stored(0).combine('*', stored(1)).combine('^', stored(2));
            let mut value = terms.reduce(random.pick(&["sum", "argmax"]), Some(Axis(3))).reshape(&shape[..3]);
            for _ in 0..random.below(5) {
                value = rearranged(value, random);
            }
            let axis = Some(Axis(random.below(value.host.ndim()))).filter(|_| random.below(3) > 0);
            let value = value.reduce(random.pick(&["sum", "max", "argmin"]), axis);
            match value.array.eval() {
                Err(Error::OutOfMemory { .. }) => refused += u64::from(stream.sync().is_err()),
                _ => value.check().map_err(|error| format!("case {seed}: {error}"))?,
            }
        }
        // Some have no axis to divide.
        assert!(refused <= count.div_ceil(3), "{refused} of {count} found no memory");
        Ok(())
    });
}
