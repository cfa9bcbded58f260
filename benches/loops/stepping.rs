//! Loops that repeat one step on whole arrays, as time steppers and iterative solvers do.

use offload_array::Result;
use offload_array::prelude::*;

use crate::inputs::Inputs;
use crate::{Array, Call};

pub fn interior(a: &Array) -> Array {
    a.slice(s![1..-1, 1..-1])
}

pub fn west(a: &Array) -> Array {
    a.slice(s![1..-1, ..-2])
}

pub fn east(a: &Array) -> Array {
    a.slice(s![1..-1, 2..])
}

pub fn south(a: &Array) -> Array {
    a.slice(s![..-2, 1..-1])
}

pub fn north(a: &Array) -> Array {
    a.slice(s![2.., 1..-1])
}

pub fn neighbours(a: &Array) -> Array {
    west(a) + east(a) + south(a) + north(a)
}

/// The Lorenz 96 model, by the classical Runge-Kutta method.
pub fn lorenz(inputs: &Inputs) -> Result<Call> {
    let (x, steps) = (inputs.noise(0, [4096])?, inputs.steps(1000));
    let slope = |x: &Array| (x.roll(Axis(0), -1) - x.roll(Axis(0), 2)) * x.roll(Axis(0), 1) - x + 2.0;
    Ok(Box::new(move || {
        steps.repeat(x, |x| {
            let k1 = slope(&x);
            let k2 = slope(&(&x + 0.005 * &k1));
            let k3 = slope(&(&x + 0.005 * &k2));
            let k4 = slope(&(&x + 0.01 * &k3));
            x + (0.01 / 6.0) * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        })
    }))
}

/// Heat that spreads and drifts in a plate: a stencil, then a write to each edge.
pub fn plate(inputs: &Inputs) -> Result<Call> {
    let (heat, steps) = (inputs.noise(0, [128, 128])?, inputs.steps(2000));
    Ok(Box::new(move || {
        steps.repeat(heat, |mut heat| {
            let drift = east(&heat) - west(&heat);
            heat.slice_assign(s![1..-1, 1..-1], 0.6 * interior(&heat) + 0.1 * neighbours(&heat) - 0.05 * drift);
            heat.slice_assign(s![.., 0], 1.0);
            heat.slice_assign(s![.., -1], heat.slice(s![.., -2]));
            heat.slice_assign(s![0, ..], heat.slice(s![1, ..]));
            heat.slice_assign(s![-1, ..], 0.0);
            heat
        })
    }))
}

/// Ten of Jacobi's sweeps, and the greatest change that they make.
pub fn relax(before: Array) -> (Array, Array) {
    let mut field = before.clone();
    for _ in 0..10 {
        field.slice_assign(s![1..-1, 1..-1], 0.25 * neighbours(&field));
    }
    let change = (&field - before).abs().max();
    (field, change)
}

/// Jacobi's iteration. After every ten sweeps the host reads the change, to decide whether to go on.
pub fn settle(inputs: &Inputs) -> Result<Call> {
    let mut field = inputs.noise(0, [inputs.length(96); 2])?;
    Ok(Box::new(move || {
        loop {
            let change;
            (field, change) = relax(field);
            if change.item()? <= 1e-6 {
                return Ok(field);
            }
        }
    }))
}

/// A round of the workload of this name.
pub fn tiny_op(inputs: &Inputs) -> Result<Call> {
    let (a, b, steps) = (inputs.noise(0, [1024])?, inputs.noise(1, [1024])?, inputs.steps(2000));
    Ok(Box::new(move || steps.repeat(a, |a| a + &b)))
}

/// A round of the workload of this name: conjugate gradients for Poisson's equation.
pub fn cg(inputs: &Inputs) -> Result<Call> {
    let right_side = || -> Result<Array> { Ok(inputs.noise(0, [510, 510])?.pad(&[(1, 1); 2], Pad::Constant(0.0))) };
    let zeros = || inputs.stream.zeros::<f64>([512, 512]);
    let (first, steps) =
        ([zeros()?, right_side()?, right_side()?, zeros()?, right_side()?.powi(2).sum()], inputs.steps(100));
    Ok(Box::new(move || {
        let [x, ..] = steps.repeat(first, |[mut x, mut residual, p, mut q, norm]| {
            q.slice_assign(s![1..-1, 1..-1], 4.0 * interior(&p) - west(&p) - east(&p) - north(&p) - south(&p));
            let alpha = &norm / (&p * &q).sum();
            x += &alpha * &p;
            residual -= &alpha * &q;
            let new_norm = (&residual * &residual).sum();
            let p = &residual + (&new_norm / norm) * p;
            [x, residual, p, q, new_norm]
        })?;
        Ok(x)
    }))
}

/// Incompressible flow in a box with a sliding lid. A step has nearly 300 operations, of which 88 write an edge.
pub fn cavity(inputs: &Inputs) -> Result<Call> {
    const DX: f64 = 2.0 / 63.0;
    const DT: f64 = 0.001;
    const VISCOSITY: f64 = 0.1;
    let still = || inputs.stream.zeros::<f64>([64, 64]);
    let (mut u, mut v, mut p, steps) = (still()?, still()?, still()?, inputs.length(100));
    let along_x = |a: &Array| (east(a) - west(a)) / (2.0 * DX);
    let along_y = |a: &Array| (north(a) - south(a)) / (2.0 * DX);
    Ok(Box::new(move || {
        for _ in 0..steps {
            let (ux, uy, vx, vy) = (along_x(&u), along_y(&u), along_x(&v), along_y(&v));
            let source = (&ux + &vy) / DT - &ux * &ux - 2.0 * uy * vx - &vy * &vy;
            for _ in 0..20 {
                p.slice_assign(s![1..-1, 1..-1], 0.25 * (neighbours(&p) - DX * DX * &source));
                p.slice_assign(s![.., -1], p.slice(s![.., -2]));
                p.slice_assign(s![0, ..], p.slice(s![1, ..]));
                p.slice_assign(s![.., 0], p.slice(s![.., 1]));
                p.slice_assign(s![-1, ..], 0.0);
            }
            let advanced = |a: &Array, push: Array| {
                let carried = interior(&u) * (interior(a) - west(a)) + interior(&v) * (interior(a) - south(a));
                let spread = neighbours(a) - 4.0 * interior(a);
                interior(a) + DT * (VISCOSITY / (DX * DX) * spread - carried / DX - push)
            };
            let (new_u, new_v) = (advanced(&u, along_x(&p)), advanced(&v, along_y(&p)));
            for (a, new, lid) in [(&mut u, new_u, 1.0), (&mut v, new_v, 0.0)] {
                a.slice_assign(s![1..-1, 1..-1], new);
                a.slice_assign(s![0, ..], 0.0);
                a.slice_assign(s![.., 0], 0.0);
                a.slice_assign(s![.., -1], 0.0);
                a.slice_assign(s![-1, ..], lid);
            }
        }
        Ok(u + v + p)
    }))
}
