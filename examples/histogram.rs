//! Counts bytes with a portable kernel. Each group counts in local memory, and adds its counts to the total once.
//!
//! `cargo run --release --example histogram`

use std::error::Error;

use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;

const BINS: usize = 256;
const GROUPS: usize = 512;

fn main() -> Result<(), Box<dyn Error>> {
    let histogram = Portable::new("histogram", |k, (totals, bytes): (BufMut<u32>, Buf<u8>)| {
        let (counts, own_bin) = (k.local::<u32>(BINS), k.local_id(0));
        k.for_steps(k.global_id(0), bytes.len(), k.global_size(0), |i| {
            counts.atomic_add(bytes.get(i).cast::<i64>(), 1);
        });
        k.local_barrier();
        totals.atomic_add(own_bin, counts.get(own_bin));
    })?;

    // The sum of two 7-bit hashes has a triangular distribution.
    let hashes = (0..4_000_000_u64).map(|i| i.wrapping_mul(i).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bytes: Vec<u8> = hashes.map(|hash| (hash >> 57) as u8 + (hash >> 40 & 127) as u8).collect();
    let stream = Device::best()?.new_stream()?;
    let mut totals = [0; BINS];
    stream.run(&histogram, Launch::grid([GROUPS]).block([BINS]), (&mut totals, &bytes))?;

    let mut expected = [0; BINS];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    if totals != expected {
        return Err("the kernel and the plain loop disagree".into());
    }
    println!("{} bytes, counted on {}", bytes.len(), stream.device());
    for (first, counts) in (0..).step_by(16).zip(totals.chunks(16)) {
        println!("{first:3} {}", "#".repeat(counts.iter().sum::<u32>() as usize / 8000));
    }
    Ok(())
}
