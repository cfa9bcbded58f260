//! Results beside the values that NumPy and SciPy give for the same inputs. Each case has the Python that it must equal.

mod picking;
mod reducing;
mod signals;

use std::process::Command;

use ndarray::ArrayD;
use offload_array::prelude::*;
use offload_array::{Element, NpzWriter};

use crate::process::Scratch;
use crate::samples::Random;
use crate::support::{Outcome, each_device};

type Array = OffloadArray<f32>;

struct Cases {
    stream: Stream,
    archive: Option<NpzWriter>,
    expressions: Vec<String>,
    random: Random,
}

impl Cases {
    /// Gives Python an array under a name.
    fn input<T: Element>(&mut self, name: &str, array: OffloadArray<T>) -> Outcome<OffloadArray<T>> {
        self.archive = self.archive.take().map(|archive| archive.with_array(name, &array)).transpose()?;
        Ok(array)
    }

    /// From -2 to 2, but each of the `specials` takes the place of one element in `rarity`.
    fn values(&mut self, shape: &[usize], specials: &[f32], rarity: usize) -> Outcome<Array> {
        let draw = || specials.get(self.random.below(rarity)).copied().unwrap_or(self.random.between(-2.0, 2.0) as f32);
        Ok(self.stream.array(&ArrayD::from_shape_simple_fn(shape, draw))?)
    }

    fn floats(&mut self, name: &str, shape: &[usize]) -> Outcome<Array> {
        let values = self.values(shape, &[], 1)?;
        self.input(name, values)
    }

    /// With NaNs, infinities and ties.
    fn awkward(&mut self, name: &str, shape: &[usize], rarity: usize) -> Outcome<Array> {
        let values = self.values(shape, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1.0, 1.0], rarity)?;
        self.input(name, values)
    }

    fn integers(&mut self, name: &str, shape: &[usize], range: std::ops::Range<i64>) -> Outcome<OffloadArray<i64>> {
        let draw = || range.start + self.random.below((range.end - range.start) as usize) as i64;
        let values = self.stream.array(&ArrayD::from_shape_simple_fn(shape, draw))?;
        self.input(name, values)
    }

    fn check<T: Element>(&mut self, expression: impl Into<String>, found: OffloadArray<T>) -> Outcome {
        let _ = self.input(&self.expressions.len().to_string(), found)?;
        self.expressions.push(expression.into());
        Ok(())
    }
}

fn compare(add_cases: impl Fn(&mut Cases) -> Outcome) {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let archive = Some(NpzWriter::create(scratch.0.join("arrays.npz"))?);
        let mut cases = Cases { stream: stream.clone(), archive, expressions: Vec::new(), random: Random(21) };
        add_cases(&mut cases)?;
        cases.archive.ok_or("the archive has failed")?.finish()?;
        assert!(!cases.expressions.is_empty());
        std::fs::write(scratch.0.join("expressions"), cases.expressions.join("\n") + "\n")?;
        let output = Command::new("python3").args(["-c", include_str!("check.py")]).current_dir(&scratch.0).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    });
}
