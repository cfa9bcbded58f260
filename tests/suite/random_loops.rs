//! Random loops with no `flush`, against ndarray and plain loops on the host.
//!
//! A body of a few statements is repeated until the library has had to cut the pending work several times. Its offsets,
//! lengths and strides follow the step's number and change course midway, so that lengths pass through 0 and 1, and
//! disjoint slices come to overlap. A plan that is reused wrongly, or a write that is done in place too early, then
//! gives wrong values. `OFFLOAD_TEST_PROGRAMS` is the number of loops of each test, or a range of them such as `17..18`.

mod body;
mod course;
mod draw;
mod machine;
mod twin;

use std::panic::{AssertUnwindSafe, catch_unwind};

use offload_array::prelude::*;

use crate::programs::chosen_programs;
use crate::samples::Random;
use crate::support::{Outcome, cases, each_device, lacks};
use draw::Scale;

fn check_loop(stream: &Stream, scale: Scale, seed: u64) -> Outcome {
    let program = draw::program(scale, seed);
    let (name, run): (_, fn(_, _) -> Outcome) = match seed % 4 {
        0 if !lacks::<f64>(stream) => ("f64", machine::run::<f64>),
        1 => ("i32", machine::run::<i32>),
        3 => ("i64", machine::run::<i64>),
        _ => ("f32", machine::run::<f32>),
    };
    let device = stream.device();
    let result = catch_unwind(AssertUnwindSafe(|| run(&device, &program))).unwrap_or_else(|_| Err("a panic".into()));
    result.map_err(|error| format!("loop {seed}, of {name}: {error}, in:\n{program}").into())
}

/// `counts` are those of [`cases`]. A seed gives the same loop on every device.
fn check(scale: Scale, counts: [u64; 3]) {
    each_device(|stream| {
        let mut seeds = chosen_programs()?.unwrap_or(0..cases(stream, counts));
        seeds.try_for_each(|seed| check_loop(stream, scale, seed))
    });
}

#[test]
fn loops_on_small_arrays_agree_with_the_host() {
    let sides = |random: &mut Random| [0; 2].map(|_| random.pick(&[1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 33]));
    check(Scale { sides, most_elements: 1200, statements: 8, steps: 400 }, [100, 8, 2]);
}

#[test]
fn loops_on_large_arrays_agree_with_the_host() {
    let sides = |random: &mut Random| {
        let sides = random.pick(&[[56, 56], [64, 64], [96, 128], [256, 256], [4, 2048], [2048, 4], [24, 700]]);
        let odd = random.below(2);
        sides.map(|len| len + odd * random.below(4))
    };
    check(Scale { sides, most_elements: 70_000, statements: 4, steps: 60 }, [10, 3, 1]);
}
