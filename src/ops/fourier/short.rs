//! Small batches of short transforms on a GPU. One kernel serves all their lengths, where cuFFT and our tuned kernel compile for each.

use crate::backend::{Backend, Direction, Specs, Transform};
use crate::error::Result;
use crate::runtime::{Allocation, LaunchContext, Template};

const SHORT: &str = include_str!("../../../device-kernels/fourier_short.h");

/// The most points of a row, and of all rows.
const MAX_LEN: usize = 512;
const MAX_POINTS: usize = 1 << 16;
/// Any factor of such a length has so many bits, and all of them fit a word.
const RADIX_BITS: usize = 10;
/// The most terms that all stages add up, which is about what a launch costs.
const MAX_TERMS: usize = 1 << 22;

/// The radices of a length's stages: fours, and then primes.
fn radices(mut len: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let radix = [4].into_iter().chain(2..=len).find(|&radix| len.is_multiple_of(radix))?;
        len /= radix;
        Some(radix)
    })
}

impl Transform {
    /// Whether it takes this kernel. Powers of two are few, so they keep the tuned ones.
    pub(super) fn is_short(&self, specs: &Specs) -> bool {
        let &[len] = &self.lens[..] else { return false };
        specs.backend != Backend::Cpu
            && specs.merges
            && self.direction != Direction::ToReal
            && !len.is_power_of_two()
            && len <= MAX_LEN
            && 4 * MAX_LEN * self.dtype.size() <= specs.local_bytes
            && self.batch <= MAX_POINTS / len
            && self.batch * len * radices(len).sum::<usize>() <= MAX_TERMS
    }
}

impl LaunchContext<'_> {
    pub(super) fn transform_short(&self, transform: &Transform, input: &Allocation) -> Result<Allocation> {
        let (&Transform { dtype, batch, direction, .. }, len) = (transform, transform.lens[0]);
        let is_real = direction == Direction::FromReal;
        let (kept, width) = (if is_real { len / 2 + 1 } else { len }, (self.items() / len).max(1));
        let template = Template::new(format!("fft_{dtype}_short").to_lowercase(), self.items(), MAX_POINTS)
            .of_element(dtype)
            .define("TILE", MAX_LEN)
            .define("RADIX_BITS", RADIX_BITS)
            .flag("IS_REAL", is_real)
            .include(SHORT);
        let output = self.buffer(batch * kept, dtype)?;
        let fields = [
            ("len", len),
            ("kept", kept),
            ("width", width),
            ("transforms", batch),
            ("radices", radices(len).fold(0, |bits, radix| bits << RADIX_BITS | radix)),
            ("is_inverse", (direction == Direction::Inverse).into()),
        ];
        // SAFETY: both buffers have so many rows, and a group's rows fit its tile.
        unsafe { self.launch(template, batch.div_ceil(width), (&[(&output, true), (input, false)], None), &fields) }?;
        Ok(output)
    }
}
