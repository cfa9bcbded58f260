//! Heat spreads over a cylinder that is cut among the ranks. Any number of them gives the same field, bit for bit.
//!
//! `cargo build --release --features mpi --example heat_mpi`, then
//! `mpirun -n 4 target/release/examples/heat_mpi [SIDE [STEPS]]`

#![allow(clippy::reversed_empty_ranges, reason = "`s![1..-1]` counts from the end")]

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::Instant;

use offload_array::mpi::{self, Grid, World};
use offload_array::prelude::*;

type Field = OffloadArray<f64>;

/// The next temperatures of a part of the field.
fn relaxed(field: &Field, rows: Range<usize>, columns: Range<usize>) -> Field {
    let around = field.slice(s![rows.start - 1..rows.end + 1, columns.start - 1..columns.end + 1]);
    let vertical = around.slice(s![..-2, 1..-1]) + around.slice(s![2.., 1..-1]);
    0.2 * (around.slice(s![1..-1, 1..-1]) + vertical + around.slice(s![1..-1, ..-2]) + around.slice(s![1..-1, 2..]))
}

/// Computes the inside while the halo travels, and then the rim.
fn step(grid: &Grid<2>, field: &mut Field, next: &mut Field) -> offload_array::Result<()> {
    let (bottom, right) = (field.shape()[0] - 2, field.shape()[1] - 2);
    let exchange = grid.start_exchange(field, 1)?;
    next.slice_assign(s![2..bottom, 2..right], relaxed(field, 2..bottom, 2..right));
    next.eval()?;
    exchange.finish(field)?;
    for row in [1, bottom] {
        next.slice_assign(s![row..=row, 1..=right], relaxed(field, row..row + 1, 1..right + 1));
    }
    for column in [1, right] {
        next.slice_assign(s![2..bottom, column..=column], relaxed(field, 2..bottom, column..column + 1));
    }
    std::mem::swap(field, next);
    Ok(())
}

fn simulate(world: &World, side: usize, steps: u32) -> Result<(), Box<dyn Error>> {
    let own = world.device()?;
    let device = if own.info().has_f64 { own } else { Device::best_for::<f64>()? };
    // The top and the bottom stay cold, and the left edge meets the right.
    let (stream, grid) = (device.new_stream()?, world.grid([0, 0], [false, true])?);
    if grid.shape().iter().any(|&ranks| side / ranks < 2) {
        return Err(format!("a side of {side} is too short for {:?} ranks", grid.shape()).into());
    }
    let [rows, columns] = grid.block([side, side], world.rank());
    let places =
        |part: &Range<usize>| stream.arange(part.start as f64, part.end as f64, 1.0).map(|at| at / side as f64);
    let (y, x) = (places(&rows)?.insert_axis(Axis(1)), places(&columns)?);
    let mut next = stream.zeros([rows.len() + 2, columns.len() + 2])?;
    let mut field = next.clone();
    field.slice_assign(s![1..-1, 1..-1], ((y - 0.45).abs() + 0.5 * x).less(0.3).cast::<f64>());

    // The first steps compile kernels, so only the second half is timed.
    (0..steps / 2).try_for_each(|_| step(&grid, &mut field, &mut next))?;
    stream.sync()?;
    let (start, before, timed) = (Instant::now(), stream.device().stats(), (steps - steps / 2).max(1));
    (steps / 2..steps).try_for_each(|_| step(&grid, &mut field, &mut next))?;
    stream.sync()?;
    let (time, bytes) =
        (start.elapsed() / timed, (stream.device().stats().bytes_down - before.bytes_down) / u64::from(timed));

    world.send(&field.slice(s![1..-1, 1..-1]), 0)?;
    if world.rank() == 0 {
        let (mut whole, mut digest) = (stream.zeros::<f64>([side, side])?, DefaultHasher::new());
        for rank in 0..world.size() {
            let [rows, columns] = grid.block([side, side], rank);
            let block = world.receive::<f64>(&stream, [rows.len(), columns.len()], rank)?;
            whole.slice_assign(s![rows, columns], block);
        }
        whole.to_vec()?.iter().for_each(|element| element.to_bits().hash(&mut digest));
        println!(
            "{:?} ranks on {}: {time:.1?} a step, in which rank 0 sends {bytes} bytes",
            grid.shape(),
            stream.device()
        );
        println!("field after {steps} steps: mean {:.12}, digest {:016x}", whole.mean().item()?, digest.finish());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |place, usual| std::env::args().nth(place).map_or(Ok(usual), |text| text.parse::<u32>());
    let (Ok(side), Ok(steps)) = (argument(1, 512), argument(2, 400)) else {
        return Err("usage: heat_mpi [SIDE [STEPS]]".into());
    };
    mpi::run(|world| simulate(world, side as usize, steps))
}
