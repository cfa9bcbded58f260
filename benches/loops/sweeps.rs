//! Stencils on arrays that no cache holds, whose sweeps can share a pass over memory.

use offload_array::Result;
use offload_array::prelude::*;

use crate::inputs::Inputs;
use crate::stepping::{east, interior, neighbours, north, south, west};
use crate::{Array, Call};

/// Sweeps of a large grid that nobody looks at in between.
pub fn sweeps2(inputs: &Inputs) -> Result<Call> {
    let (grid, steps) = (inputs.noise(0, [inputs.side(8192, 2); 2])?, inputs.steps(48));
    Ok(Box::new(move || {
        steps.repeat(grid, |mut a| {
            a.slice_assign(s![1..-1, 1..-1], 0.2 * (interior(&a) + neighbours(&a)));
            a
        })
    }))
}

/// The same in three dimensions.
pub fn sweeps3(inputs: &Inputs) -> Result<Call> {
    let (grid, steps) = (inputs.noise(0, [inputs.side(384, 3); 3])?, inputs.steps(24));
    Ok(Box::new(move || {
        steps.repeat(grid, |mut a| {
            let near = a.slice(s![2.., 1..-1, 1..-1])
                + a.slice(s![..-2, 1..-1, 1..-1])
                + a.slice(s![1..-1, 2.., 1..-1])
                + a.slice(s![1..-1, ..-2, 1..-1])
                + a.slice(s![1..-1, 1..-1, 2..])
                + a.slice(s![1..-1, 1..-1, ..-2]);
            a.slice_assign(s![1..-1, 1..-1, 1..-1], 0.25 * a.slice(s![1..-1, 1..-1, 1..-1]) + 0.125 * near);
            a
        })
    }))
}

/// Diffusion along a line, in five points.
pub fn line(inputs: &Inputs) -> Result<Call> {
    let (line, steps) = (inputs.noise(0, [inputs.side(1 << 26, 1)])?, inputs.steps(48));
    Ok(Box::new(move || {
        steps.repeat(line, |mut a| {
            let (near, far) = (a.slice(s![1..-3]) + a.slice(s![3..-1]), a.slice(s![..-4]) + a.slice(s![4..]));
            a.slice_assign(s![2..-2], 0.4 * a.slice(s![2..-2]) + 0.2 * near + 0.1 * far);
            a
        })
    }))
}

/// A wave in an uneven medium, by the leapfrog method: two buffers that swap, and a write to each edge.
pub fn wave(inputs: &Inputs) -> Result<Call> {
    let (shape, steps) = ([inputs.side(6144, 2); 2], inputs.steps(32));
    let (first, stiffness) = ((inputs.noise(0, shape)?, inputs.noise(0, shape)?), 0.2 * inputs.noise(1, shape)?);
    Ok(Box::new(move || {
        let (_, last) = steps.repeat(first, |(mut old, now)| {
            let pull = interior(&stiffness) * (neighbours(&now) - 4.0 * interior(&now));
            old.slice_assign(s![1..-1, 1..-1], 2.0 * interior(&now) - interior(&old) + pull);
            old.slice_assign(s![0, ..], old.slice(s![1, ..]));
            old.slice_assign(s![-1, ..], 0.0);
            old.slice_assign(s![.., 0], old.slice(s![.., 1]));
            old.slice_assign(s![.., -1], 0.0);
            (now, old)
        })?;
        Ok(last)
    }))
}

/// Maxwell's equations in a plane, on Yee's staggered grid.
pub fn maxwell(inputs: &Inputs) -> Result<Call> {
    let (shape, steps) = ([inputs.side(6144, 2); 2], inputs.steps(24));
    let first = [inputs.noise(0, shape)?, inputs.noise(1, shape)?, inputs.noise(2, shape)?];
    Ok(Box::new(move || {
        let [.., h] = steps.repeat(first, |[mut ex, mut ey, mut h]| {
            ey.slice_sub_assign(s![1..-1, 1..-1], 0.5 * (interior(&h) - south(&h)));
            ex.slice_sub_assign(s![1..-1, 1..-1], 0.5 * (interior(&h) - west(&h)));
            h.slice_sub_assign(s![1..-1, 1..-1], 0.7 * (east(&ex) - interior(&ex) + north(&ey) - interior(&ey)));
            [ex, ey, h]
        })?;
        Ok(h)
    }))
}

/// The shallow-water equations on a torus.
pub fn water(inputs: &Inputs) -> Result<Call> {
    let (shape, steps) = ([inputs.side(4096, 2); 2], inputs.steps(24));
    let first = [inputs.noise(0, shape)? + 1.0, 0.1 * inputs.noise(1, shape)?, 0.1 * inputs.noise(2, shape)?];
    let slope = |a: &Array, axis| a.roll(Axis(axis), -1) - a.roll(Axis(axis), 1);
    Ok(Box::new(move || {
        let [depth, ..] = steps.repeat(first, |[depth, u, v]| {
            let (u, v) = (u - 0.05 * slope(&depth, 1), v - 0.05 * slope(&depth, 0));
            [&depth - 0.05 * (slope(&(&depth * &u), 1) + slope(&(&depth * &v), 0)), u, v]
        })?;
        Ok(depth)
    }))
}

/// A complex field that spreads and turns on a torus.
pub fn torus(inputs: &Inputs) -> Result<Call> {
    let (shape, steps) = ([inputs.side(4096, 2); 2], inputs.steps(24));
    let (field, rate) = (inputs.noise(0, shape)?.to_complex(inputs.noise(1, shape)?), Complex64::new(0.1, 0.05));
    Ok(Box::new(move || {
        let last = steps.repeat(field, |z| {
            let near = z.roll(Axis(0), 1) + z.roll(Axis(0), -1) + z.roll(Axis(1), 1) + z.roll(Axis(1), -1);
            (near - &z * 4.0) * rate + z
        })?;
        Ok(last.abs())
    }))
}

/// A binomial filter of nine points, in `f32`.
pub fn blur(inputs: &Inputs) -> Result<Call> {
    let (image, steps) = (inputs.noise(0, [inputs.side(8192, 2); 2])?.cast::<f32>(), inputs.steps(48));
    Ok(Box::new(move || {
        let last = steps.repeat(image, |mut a| {
            let across = a.slice(s![.., ..-2]) + a.slice(s![.., 2..]) + 2.0 * a.slice(s![.., 1..-1]);
            let both = across.slice(s![..-2, ..]) + across.slice(s![2.., ..]) + 2.0 * across.slice(s![1..-1, ..]);
            a.slice_assign(s![1..-1, 1..-1], 0.0625 * both);
            a
        })?;
        Ok(last.cast())
    }))
}

/// Sound in a periodic cube, in `f32`, by differences that reach two points each way.
pub fn sound(inputs: &Inputs) -> Result<Call> {
    let (shape, steps) = ([inputs.side(448, 3); 3], inputs.steps(24));
    let first = (inputs.noise(0, shape)?.cast::<f32>(), inputs.noise(0, shape)?.cast::<f32>());
    Ok(Box::new(move || {
        let (_, last) = steps.repeat(first, |(old, now)| {
            let pair = |axis, by: isize| now.roll(Axis(axis), by) + now.roll(Axis(axis), -by);
            let ring = |by| pair(0, by) + pair(1, by) + pair(2, by);
            (now.clone(), 0.125 * ring(1) - 0.0078125 * ring(2) + 1.296875 * &now - old)
        })?;
        Ok(last.cast())
    }))
}
