//! Gradients through loops on the device, and inside them.

use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;
use offload_array::sparse::Csr;
use offload_array::{Result, custom_vjp, grad};

use super::differences::{after, check_each, draw};
use crate::support::{assert_refused, each_device, in_f64};

type Array = OffloadArray<f64>;

fn root(stream: &Stream, squares: &Array) -> Result<Array> {
    let is_rough = |y: &Array| Ok((y * y - squares).abs().max().greater(1e-14));
    Ok(stream.iterate_while(50, squares + 1.0, is_rough, |y| Ok(0.5 * (&y + squares / &y)))?.0)
}

#[test]
fn a_loop_passes_gradients_to_its_state_and_its_constants() {
    each_device(in_f64(|stream| {
        let (fixed, zero) = (draw::<f64>(stream, &[4, 3], 2)?, || stream.zeros::<f64>(3));
        let weights = Csr::from_dense(&fixed.dot(fixed.t()))?;
        check_each!(stream, x: f64 = [4, 3];
            stream.iterate(0..11, x.sin(), |_, y| Ok((&y * &x + y.roll(Axis(0), 1)).sin()))?,
            stream.iterate(0..1, x, |_, y| Ok(y.exp()))?,
            stream.iterate(0..9, x, |_, y| Ok(y.roll(Axis(1), 1) * 0.9 + 1.0))?,
            stream.iterate(-3..7, fixed.clone(), |i, y| Ok((y * x.row(1).sqrt() + i.cast::<f64>()).cos()))?,
            stream.iterate(0..4, zero()?, |i, y| Ok((y + x.select(Axis(0), i)).tanh()))?,
            stream.iterate(1..4, x, |i, y| Ok(after(y, |y| y.put(Axis(0), i, y.select(Axis(0), i - 1).sin() * y.select(Axis(0), i)))))?,
            stream.iterate(0..7, (x.row(0), zero()?, zero()?), |_, (a, b, _)| Ok((&a * 0.5 + b.cos(), a, x.row(2)))).map(|own| own.1 * own.2)?,
            stream.iterate(0..5, x.clone(), |_, y| Ok((y.insert_axis(Axis(0)) * x.insert_axis(Axis(1))).sin().mean_axis(Axis(0))))?,
            stream.iterate(0..6, (stream.zeros::<i64>(())?, x), |_, (k, y)| Ok((&k + y.argmax(), y.sort(Axis(0)).sin() * 1.3 + (k % 2).cast::<f64>())))?.1,
            stream.iterate(0..5, x, |_, y| (y.dot(y.t()) + stream.eye::<f64>(4)?).solve(&y))?,
            stream.iterate(0..5, x, |_, y| Ok(weights.dot(y).sin()))?,
            stream.iterate(0..3, fixed.clone(), |i, y| Ok(weights.with_values(&(weights.values() * x.select(Axis(0), i).sum())).dot(y).sin()))?,
            stream.iterate(0..5, x.clone(), |_, y| Ok((stream.random(1).normal([4, 3], 0.0, 1.0)? * y).sin() + &x))?,
            stream.iterate(0..4, x.clone(), |i, y| stream.iterate(0..3, y.cos(), |j, z| Ok((z * &y + x.select(Axis(0), (i + j) % 4)).sin())))?,
            root(stream, &x)?,
            stream.iterate_while(9, x, |y| Ok(y.min().less(0.0)), |y| Ok(y.exp()))?.0,
            stream.iterate_while(3, x, |y| Ok(y.min().greater(0.0)), |y| Ok(y.exp().ln_1p()))?.0,
            stream.iterate(0..3, x.clone(), |_, y| root(stream, &(y + &x)))?,
            stream.iterate(0..5, fixed.clone(), |_, w| Ok(&w - 0.1 * grad(w.clone(), |w| Ok((w * &x).sin().powi(2).sum()))?))?,
            stream.iterate(0..4, x, |_, y| custom_vjp(y, |y| Ok(y.sin()), |y, _, g| Ok(g * y.cos())))?,
        );
        check_each!(stream, z: Complex64 = [8]; stream.iterate(0..5, z.clone(), |_, y| Ok((y.fft(Axis(0)) * &z * 0.2).sin()))?);
        Ok(())
    }));
}

#[test]
fn a_kernel_without_a_rule_matters_only_on_the_way_to_the_result() {
    let double = Portable::new("double", |k, (to, from): (BufMut<f32>, Buf<f32>)| {
        to.set(k.global_id(0), from.get(k.global_id(0)) * 2.0)
    });
    let double = double.unwrap();
    each_device(|stream| {
        let run = |x: OffloadArray<f32>| {
            stream.iterate(0..3, (stream.ones::<f32>(2)?, x, stream.zeros::<f32>(2)?), |_, (forcing, y, mut log)| {
                let mut next = stream.empty(2)?;
                stream.run(&double, Launch::global([2]), (&mut next, &forcing))?;
                stream.run(&double, Launch::global([2]), (&mut log, &y))?;
                Ok((next, y * forcing, log))
            })
        };
        let slopes = grad(stream.ones::<f32>(2)?, |x| {
            let (forcing, y, _) = run(x)?;
            assert_eq!(forcing.to_vec()?, [8.0; 2]);
            Ok(y.sum())
        })?;
        assert_eq!(slopes.to_vec()?, [8.0; 2]);
        assert_refused(grad(stream.ones::<f32>(2)?, |x| Ok(run(x)?.2.sum())), &["`double` has no rule", "looping.rs"]);
        Ok(())
    });
}

#[test]
fn a_loop_on_another_thread_is_differentiated_or_refused() {
    each_device(|stream| {
        let elsewhere = |state: OffloadArray<f32>, x: &OffloadArray<f32>| {
            std::thread::scope(|scope| {
                scope.spawn(|| Ok(stream.iterate(0..2, state, |_, y| Ok(y * x))?.sum())).join().unwrap()
            })
        };
        let x = stream.array(&[2.0_f32, 3.0])?;
        assert_eq!(grad(x.clone(), |x| elsewhere(x.clone(), &x))?.to_vec()?, [12.0, 27.0]);
        assert_refused(grad(x.clone(), |x| elsewhere(x.detach(), &x)), &["another thread"]);
        Ok(())
    });
}
