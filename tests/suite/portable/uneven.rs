//! Loops whose lengths differ from item to item, which the CPU device runs with its busy lanes packed together.

use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;

use crate::samples::Random;
use crate::support::{assert_refused, each_device};

/// Mostly short, with a long tail.
fn lengths(count: usize) -> Vec<i64> {
    let mut random = Random(3);
    Vec::from_iter((0..count).map(|_| random.between(0.01, 1.0).powi(-1) as i64 - 1))
}

#[test]
fn nested_loops_keep_ids_private_arrays_and_variables() {
    each_device(|stream| {
        let kernel = Portable::new("nested", |k, (out, lens): (BufMut<i64>, Buf<i64>)| {
            let number = || (k.global_id(2) * k.global_size(1) + k.global_id(1)) * k.global_size(0) + k.global_id(0);
            let (i, own, mut sum, last) = (number(), k.private::<i64>(3), k.var(7_i64), k.var(k.global_id(1)));
            k.when((i % 5).greater(0), || {
                k.for_range(0, lens.get(i), |j| {
                    let before = sum.get();
                    k.for_range(0, lens.get((i + j) % lens.len()), |step| {
                        own.set(step % 3, own.get(step % 3) + number() + k.local_id(0) + k.group_id(1));
                        k.when((step % 2).equal(0), || sum += j);
                    });
                    last.set(before + last);
                });
            });
            out.set(i, sum * 3 + last + own.get(0) - own.get(1) * 2 + own.get(2) * 5);
        })?;
        for (global, local) in [([1000, 1, 1], [8, 1, 1]), ([12, 10, 7], [4, 2, 1])] {
            let lens = lengths(global.iter().product());
            let mut out = vec![0_i64; lens.len()];
            stream.run(&kernel, Launch::global(global).local(local), (&mut out, &lens))?;
            for (i, found) in out.into_iter().enumerate() {
                let (x, y) = (i % global[0], i / global[0] % global[1]);
                let (mut own, mut sum, mut last) = ([0; 3], 7, y as i64);
                for j in 0..if i % 5 > 0 { lens[i] } else { 0 } {
                    last += sum;
                    for step in 0..lens[(i + j as usize) % lens.len()] as usize {
                        own[step % 3] += (i + x % local[0] + y / local[1]) as i64;
                        sum += if step % 2 == 0 { j } else { 0 };
                    }
                }
                assert_eq!(found, sum * 3 + last + own[0] - own[1] * 2 + own[2] * 5, "at {i} of {global:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn only_a_lane_that_still_runs_can_stray() {
    each_device(|stream| {
        let kernel = Portable::new("rows", |k, (out, lens, terms): (BufMut<i64>, Buf<i64>, Buf<i64>)| {
            let (i, mut sum) = (k.global_id(0), k.var(0_i64));
            let len = lens.get(i);
            k.for_range(0, len, |j| sum += terms.get(len - 1 - j));
            out.set(i, sum);
        })?;
        let lens = lengths(3000);
        let (longest, mut out) = (lens.iter().fold(0, |most, &len| most.max(len)), stream.zeros(lens.len())?);
        stream.run(&kernel, Launch::global([lens.len()]), (&mut out, &lens, &Vec::from_iter(1..=longest)))?;
        assert_eq!(out.to_vec()?, Vec::from_iter(lens.iter().map(|len| len * (len + 1) / 2)));
        stream.run(&kernel, Launch::global([lens.len()]), (&mut out, &lens, &Vec::from_iter(1..longest)))?;
        assert_refused(out.to_vec(), &[&format!("{}", longest - 1), "rows"]);
        assert!(stream.sync().is_err());
        Ok(())
    });
}
