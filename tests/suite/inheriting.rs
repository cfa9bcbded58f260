//! A result fails with its operand, even where it needs none of that operand's elements.

use offload_array::prelude::*;
use offload_array::{Pad, Side, concatenate};

use crate::support::{Outcome, assert_mentions, each_device};

type Array = OffloadArray<f32>;
/// It takes an operand of shape `[4]`, and a sound array of that shape.
type Operation = fn(&Array, &Array) -> Outcome<Array>;

const OPERATIONS: [(&str, Operation); 14] = [
    ("an empty view", |x, _| Ok(none(x))),
    ("a sum of none", |x, _| Ok((none(x) + 1.0).sum())),
    ("a broadcast to none", |x, sound| Ok(x * none(sound).reshape([0, 1])?)),
    ("an empty piece", |x, sound| Ok(concatenate(Axis(0), &[&none(x), sound])?)),
    ("only empty pieces", |x, sound| Ok(concatenate(Axis(0), &[none(sound), none(x)])?)),
    ("an unread piece", |x, sound| Ok(concatenate(Axis(0), &[x, sound])?.slice(s![4..]) + 1.0)),
    ("padding alone", |x, _| Ok(none(x).pad(&[(1, 1)], Pad::Constant(0.0)))),
    ("no indices", |x, _| Ok(x.select(Axis(0), &[0; 0]))),
    ("no indices of its own", |x, sound| Ok(sound.select(Axis(0), none(x).cast::<i64>()))),
    ("a product over nothing", |x, _| Ok(none(x).reshape([2, 0])?.dot(none(x).reshape([0, 2])?))),
    ("no equations", |x, sound| Ok(none(x).reshape([0, 0])?.solve(none(sound))?)),
    ("a sort of none", |x, _| Ok(none(x).sort(Axis(0)))),
    ("a search among none", |x, sound| Ok(none(x).searchsorted(sound, Side::Left).cast())),
    ("a filter that keeps none", |x, _| Ok(x.filter(&[false; 4])?)),
];

fn none(x: &Array) -> Array {
    x.slice(s![..0])
}

#[test]
fn a_failure_passes_through_empty_arrays_and_unread_pieces() {
    each_device(|stream| {
        let sound = stream.array(&[1.0_f32; 4])?;
        let too_large = || stream.ones::<f32>(1_usize << 50).map(|ones| ones.cumsum(Axis(0)).slice(s![..4]));
        for (name, operation) in OPERATIONS {
            operation(&(&sound + 1.0), &sound)?.to_vec()?;
            let stray = || sound.select(Axis(0), &[0, 1, 2, 9]);
            let operands = [
                (stray(), "index 9"),
                (stray() * 2.0, "index 9"),
                (too_large()?, "memory"),
                (too_large()? * 2.0, "memory"),
            ];
            for (operand, cause) in operands {
                let read = operation(&operand, &sound).and_then(|result| Ok(result.to_vec()?));
                assert_mentions(&read.expect_err(name).to_string(), &[cause]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_sound_check_in_an_unread_piece_does_not_store_the_join() {
    each_device(|stream| {
        let (picked, huge) = (stream.array(&[1.0_f32])?.select(Axis(0), &[0]), stream.ones::<f32>(1_usize << 50)?);
        assert_eq!((concatenate(Axis(0), &[picked, huge])?.slice(s![5..8]) + 1.0).to_vec()?, [2.0; 3]);
        Ok(())
    });
}

/// Each gives a result whose values do not depend on those of its first operand.
const IGNORERS: [(&str, Operation); 12] = [
    ("the other part", |x, sound| Ok(sound.to_complex(x).re())),
    ("the imaginary part of a real", |x, _| Ok(x.cast::<Complex32>().im())),
    ("a cast to a real", |x, sound| Ok(sound.to_complex(x).cast())),
    ("the other part of a sum", |x, sound| Ok((sound.to_complex(x) + Complex32::I).re() * 2.0)),
    ("the other part of a choice", |x, sound| Ok(sound.less(0.0).if_else(sound.to_complex(x), Complex32::I).re())),
    ("the power 0", |x, _| Ok(x.powi(0))),
    ("the complex power 0", |x, _| Ok(x.cast::<Complex32>().powi(0).re())),
    ("the branch not taken", |x, sound| Ok(sound.equal(sound).if_else(sound, x))),
    ("a reduction of the other part", |x, sound| Ok(sound.to_complex(x).re().sum())),
    ("the other part of a reduction", |x, sound| Ok(sound.sum().to_complex(x.sum()).re())),
    ("a reduction that is the other part", |x, sound| Ok(sound.to_complex(x.max()).re())),
    ("a write of the other part", |x, sound| {
        let mut target = sound.pad(&[(0, 99)], Pad::Edge);
        target.slice_assign(s![..4], sound.to_complex(x).re());
        Ok(target)
    }),
];

#[test]
fn a_stray_index_is_reported_though_a_consumer_ignores_its_value() {
    each_device(|stream| {
        let sound = stream.array(&[1.0_f32; 4])?;
        // The index differs from point to point, from row to row, or not at all.
        let strays: [fn(&Array) -> Outcome<Array>; 3] = [
            |a| Ok(a.select(Axis(0), &[9, 0, 1, 2])),
            |a| Ok(a.reshape([2, 2])?.select(Axis(0), &[0, 9]).flatten()),
            |a| Ok(a.select(Axis(0), &[9]).broadcast([4])?),
        ];
        for (name, operation) in IGNORERS {
            for stray in strays {
                let picked = stray(&sound)?;
                for array in [operation(&picked, &sound)?, picked] {
                    assert_mentions(&array.to_vec().expect_err(name).to_string(), &["index 9"]);
                }
                assert_mentions(&stream.sync().expect_err(name).to_string(), &["index 9"]);
            }
        }
        let rows = || sound.reshape([2, 2]);
        let per_row = rows()?.sum_axis(Axis(1)).to_complex(sound.select(Axis(0), &[0, 9])).re();
        let only_points = rows()?.select(Axis(1), &[0, 9]).sum_axis(Axis(1)).cast::<Complex32>().im();
        for array in [per_row, only_points] {
            assert_mentions(&array.to_vec().unwrap_err().to_string(), &["index 9"]);
        }
        Ok(())
    });
}
