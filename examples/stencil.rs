//! Heat spreads through a plate, in place, in one portable kernel that holds the whole time loop.
//!
//! `cargo run --release --example stencil`

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use std::error::Error;

use offload_array::portable::{BufMut, Portable, Val};
use offload_array::prelude::*;

const SIDE: usize = 256;
const STEPS: i64 = 200;

fn main() -> Result<(), Box<dyn Error>> {
    let relax = Portable::new("relax", |k, (plate, steps): (BufMut<f32>, Val<i64>)| {
        // The launch covers the interior, so the edges keep their temperature.
        let (row, column) = (k.global_id(1) + 1, k.global_id(0) + 1);
        let at = |down: i64, right: i64| plate.get([row + down, column + right]);
        k.for_range(0, steps, |_| {
            let mean = 0.25 * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1));
            k.global_barrier(); // all have read their neighbours
            plate.set([row, column], mean);
            k.global_barrier(); // all have written
        });
    })?;
    println!("{}", relax.schedule());

    let stream = Device::best()?.new_stream()?;
    let mut plate = stream.zeros::<f32>([SIDE, SIDE])?;
    plate.slice_mut(s![0, ..]).fill(100.0);
    let mut expected = plate.clone();
    stream.run(&relax, Launch::global([SIDE - 2, SIDE - 2]), (&mut plate, STEPS))?;

    // The same arithmetic in operators gives the same bits.
    for _ in 0..STEPS {
        let vertical = expected.slice(s![..-2, 1..-1]) + expected.slice(s![2.., 1..-1]);
        let sum = vertical + expected.slice(s![1..-1, ..-2]) + expected.slice(s![1..-1, 2..]);
        expected.slice_assign(s![1..-1, 1..-1], 0.25 * sum);
        expected.eval()?;
    }
    if plate.not_equal(&expected).any().item()? {
        return Err("the kernel and the operators disagree".into());
    }
    println!("after {STEPS} steps on {}: {:.1}", stream.device(), plate.slice(s![..30;5, SIDE / 2]));
    Ok(())
}
