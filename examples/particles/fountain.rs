//! The simulation. It knows nothing of OpenGL.

use std::f32::consts::TAU;

use offload_array::prelude::*;
use offload_array::{Result, stack};

const TIME_STEP: f32 = 1.0 / 60.0;
const GRAVITY: f32 = 2.0;
/// After so many seconds a particle starts again from the nozzle.
const LIFETIME: f32 = 2.5;

type Array = OffloadArray<f32>;

/// Each array has a row for each particle. The second axis is the vertical one.
pub struct Fountain {
    pub position: Array,
    velocity: Array,
    launch_velocity: Array,
    /// It is negative for a particle that has not left yet.
    age: Array,
    pull: Array,
    /// The colour at the nozzle, and what a lifetime adds to it.
    palette: [Array; 2],
}

impl Fountain {
    pub fn new(stream: &Stream, count: usize) -> Result<Self> {
        let mut random = stream.random(1);
        let (angle, spread) = (random.uniform(count, 0.0..TAU)?, random.normal(count, 0.25_f32, 0.06)?);
        let upwards = random.normal(count, 2.2_f32, 0.12)?;
        let launch_velocity = stack(Axis(1), &[&spread * angle.cos(), upwards, &spread * angle.sin()])?.contiguous();
        launch_velocity.eval()?;
        Ok(Self {
            position: stream.zeros([count, 3])?,
            velocity: launch_velocity.clone(),
            launch_velocity,
            age: random.uniform([count, 1], -LIFETIME..0.0)?,
            pull: stream.array(&[0.0, -GRAVITY * TIME_STEP, 0.0])?,
            palette: [stream.array(&[0.15, 0.45, 1.0])?, stream.array(&[0.85, 0.1, -0.9])?],
        })
    }

    pub fn step(&mut self) {
        let age = &self.age + TIME_STEP;
        let is_at_nozzle = age.less(0.0) | age.greater(LIFETIME);
        self.velocity = is_at_nozzle.if_else(&self.launch_velocity, &self.velocity + &self.pull);
        self.position = is_at_nozzle.if_else(0.0, &self.position + TIME_STEP * &self.velocity);
        self.age = age.greater(LIFETIME).if_else(&age - LIFETIME, &age);
    }

    pub fn colour(&self) -> Array {
        &self.palette[0] + self.age.maximum(0.0) / LIFETIME * &self.palette[1]
    }
}
