//! The loops' lengths and inputs.
//! Invariant: `loop_programs/peer.py` gives the same numbers for the same requests.

use offload_array::{OffloadArray, Result, Stream};

use crate::Array;
use crate::common::Outcome;

/// A loop this long still has a first step, a last one, and an interior.
const MIN_LENGTH: usize = 4;
const MODULUS: i64 = 1021;

pub struct Inputs {
    pub stream: Stream,
    shorten: usize,
}

impl Inputs {
    pub fn new(stream: Stream) -> Outcome<Self> {
        let text = std::env::var("SHORTEN").unwrap_or_else(|_| "1".to_owned());
        let shorten = text.parse().ok().filter(|&shorten| shorten > 0);
        let shorten = shorten.ok_or_else(|| format!("SHORTEN is `{text}`; it must be a positive integer"))?;
        Ok(Self { stream, shorten })
    }

    /// A number of steps, or a side that sets it, divided by `SHORTEN`.
    pub fn length(&self, full: usize) -> usize {
        (full / self.shorten).max(MIN_LENGTH)
    }

    /// Scattered integers from 0 to 1020.
    pub fn integers(&self, seed: i64, len: usize) -> Result<OffloadArray<i64>> {
        let counter = self.stream.arange(seed, seed + len as i64, 1)?;
        Ok((&counter % 1009 * (&counter % 1013) + &counter) % MODULUS)
    }

    /// Scattered numbers from 0 to 1.
    pub fn noise<const N: usize>(&self, seed: i64, shape: [usize; N]) -> Result<Array> {
        (self.integers(seed, shape.iter().product())?.cast::<f64>() / MODULUS as f64).reshape(shape)
    }

    /// `len` indices below `limit`, which repeat only after all have come.
    pub fn shuffled(&self, len: usize, limit: usize) -> Result<OffloadArray<i64>> {
        Ok(self.stream.arange(0, len as i64, 1)? * 7919 % limit as i64)
    }
}
