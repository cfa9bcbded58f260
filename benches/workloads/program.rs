//! Turns a closure into a program that can be stepped and read.
//! Invariant: between steps only the inputs and the latest results are alive, so a flush stores nothing else.

use offload_array::{Complex64, Float, OffloadArray, Result};

use crate::common::Outcome;

pub trait Program {
    fn step(&mut self) -> Result<()>;

    /// The elements of each result.
    fn results(&self) -> Outcome<Vec<Vec<f64>>>;
}

/// A program whose step changes `state`.
pub fn carried<S: State + 'static>(
    state: S,
    step: impl FnMut(&mut S) -> Result<()> + 'static,
) -> Result<Box<dyn Program>> {
    Ok(Box::new(Stepper { state, step }))
}

/// A program whose step makes new results from the same inputs.
pub fn fresh<S: State + 'static>(mut step: impl FnMut() -> Result<S> + 'static) -> Result<Box<dyn Program>> {
    carried(None, move |state| {
        *state = None;
        *state = Some(step()?);
        Ok(())
    })
}

struct Stepper<S, F> {
    state: S,
    step: F,
}

impl<S: State, F: FnMut(&mut S) -> Result<()>> Program for Stepper<S, F> {
    fn step(&mut self) -> Result<()> {
        (self.step)(&mut self.state)
    }

    fn results(&self) -> Outcome<Vec<Vec<f64>>> {
        self.state.read()
    }
}

/// What a step leaves behind.
pub trait State {
    fn read(&self) -> Outcome<Vec<Vec<f64>>>;
}

impl<T: Float + Into<f64>> State for OffloadArray<T> {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        if !self.is_standard_layout() {
            return Err("a result is not stored dense, as the peers' results are".into());
        }
        Ok(vec![self.to_vec()?.into_iter().map(Into::into).collect()])
    }
}

pub struct Spectrum(pub OffloadArray<Complex64>);

impl State for Spectrum {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        Ok(vec![self.0.to_vec()?.iter().flat_map(|z| [z.re, z.im]).collect()])
    }
}

impl State for Vec<f64> {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        Ok(vec![self.clone()])
    }
}

impl<S: State, const N: usize> State for [S; N] {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        Ok(self.iter().map(S::read).collect::<Outcome<Vec<_>>>()?.concat())
    }
}

impl<S: State> State for Option<S> {
    fn read(&self) -> Outcome<Vec<Vec<f64>>> {
        self.as_ref().map_or(Ok(Vec::new()), S::read)
    }
}
