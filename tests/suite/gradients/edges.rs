//! Ties and other points without a derivative, the structure of inputs, rules of the user's, and what is refused.

use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;
use offload_array::sparse::{Csr, Krylov};
use offload_array::{Error, Result, custom_vjp, f16, grad, value_and_grad, vjp};

use super::differences::after;
use crate::support::{Outcome, assert_refused, each_device, foreign_stream};

type Array = OffloadArray<f32>;

fn slopes(stream: &Stream, x: &[f32], function: &dyn Fn(Array) -> Array) -> Outcome<Vec<f32>> {
    Ok(grad(stream.array(x)?, |x| Ok(function(x).sum()))?.to_vec()?)
}

#[test]
fn ties_share_and_kinks_give_zero() {
    each_device(|stream| {
        let x = [0.0, 2.0, 2.0, -1.0];
        assert_eq!(slopes(stream, &x, &|x| x.maximum(0.0))?, [0.5, 1.0, 1.0, 0.0]);
        assert_eq!(slopes(stream, &x, &|x| x.max())?, [0.0, 0.5, 0.5, 0.0]);
        assert_eq!(slopes(stream, &x, &|x| x.abs())?, [0.0, 1.0, 1.0, -1.0]);
        assert_eq!(slopes(stream, &x, &|x| x.sort(Axis(0)).slice(s![3]))?, [0.0, 0.0, 1.0, 0.0]);
        assert_eq!(slopes(stream, &x, &|x| x.floor() + x.sign() + x.cast::<i32>().cast::<f32>())?, [0.0; 4]);
        let raised = |x: Array| after(x.slice(s![1..2]), |own| own.scatter_max(Axis(0), &[0, 0], x.slice(s![2..])));
        assert_eq!(slopes(stream, &x, &raised)?, [0.0, 0.5, 0.5, 0.0]);
        assert_eq!(slopes(stream, &[1.0, 2.0, 2.0, 5.0], &|x| x.over(..).median())?, [0.0, 0.5, 0.5, 0.0]);
        assert_eq!(slopes(stream, &[-1e9; 4], &|x| x.over(..).logsumexp())?, [0.25; 4]);
        let curvature = |x: Array| grad(x, |x| Ok(x.var(0.0))).unwrap().slice(s![0]);
        assert_eq!(slopes(stream, &[3.0; 2], &curvature)?, [0.5, -0.5]);
        let at_zero = |x: Array| {
            x.vector_norm(2.0)
                + x.vector_norm(3.0)
                + x.hypot(&x)
                + x.atan2(&x)
                + x.pow(0.0)
                + x.powi(6)
                + x.pow(&x + 2.0)
        };
        assert_eq!(slopes(stream, &[0.0; 2], &at_zero)?, [0.0; 2]);
        assert_eq!(slopes(stream, &[0.0], &|x| x.j1() + x.logaddexp(0.0))?, [1.0]);
        // At a knot or a whole coordinate, the piece on the right counts, and at the last one that on the left.
        let line = stream.array(&[0.0, 1.0, 4.0])?;
        assert_eq!(slopes(stream, &[0.0, 1.0, 2.0], &|x| line.sample(&[x]))?, [1.0, 3.0, 3.0]);
        assert_eq!(slopes(stream, &[0.0, 1.0], &|x| x.interp(&[0.0, 1.0, 2.0], &line))?, [1.0, 3.0]);
        Ok(())
    });
}

#[test]
fn the_branch_not_taken_gives_zero_even_where_it_is_not_finite() {
    each_device(|stream| {
        let x = [-1.0, 0.0, 4.0];
        assert_eq!(slopes(stream, &x, &|x| x.greater(0.0).if_else(x.sqrt() + 16.0 / &x, 0.0))?, [0.0, 0.0, -0.75]);
        assert_eq!(slopes(stream, &x, &|x| x.sqrt().slice(s![2..]))?, [0.0, 0.0, 0.25]);
        assert_eq!(slopes(stream, &x, &|x| x.greater(0.0).if_else(x.sum() * x.detach().sqrt(), 0.0))?, [2.0; 3]);
        assert_eq!(slopes(stream, &[0.0], &|x| x.sqrt())?, [f32::INFINITY]);
        // A cotangent of 0 still has a derivative.
        assert_eq!(slopes(stream, &[1.0], &|x| grad(x, |x| Ok((&x * &x - 1.0).powi(2).sum())).unwrap())?, [8.0]);
        Ok(())
    });
}

#[test]
fn the_gradient_has_the_structure_and_the_types_of_the_inputs() {
    each_device(|stream| {
        let (x, indices) = (stream.array(&[1.0_f32, 2.0])?, stream.array(&[1_i64, 1])?);
        let inputs = (vec![x.clone(), x.clone(), stream.zeros(0)?], [x.cast::<f16>(), x.cast()], indices);
        let (loss, (floats, [half, unused], integers)) = value_and_grad(inputs, |(floats, [half, _], indices)| {
            Ok((&floats[0] * floats[1].select(Axis(0), indices) + (&half * half.dot(&half)).cast::<f32>()).sum()
                + floats[2].sum())
        })?;
        assert_eq!((loss.item()?, floats[0].to_vec()?, floats[1].to_vec()?), (21.0, vec![2.0; 2], vec![0.0, 3.0]));
        assert_eq!((half.cast::<f32>().to_vec()?, unused.to_vec()?), (vec![11.0, 17.0], vec![f16::ZERO; 2]));
        assert_eq!((floats[2].shape(), integers.to_vec()?), (&[0][..], vec![0; 2]));

        let z = stream.array(&[Complex32::new(3.0, 4.0)])?;
        assert_eq!(grad(z, |z| Ok(z.norm_sqr().sum()))?.to_vec()?, [Complex32::new(6.0, 8.0)]);
        assert_eq!(grad(x.clone(), |own| Ok((&own * own.detach() * &x).sum()))?.to_vec()?, [1.0, 4.0]);
        assert_eq!(grad(x.clone(), |_| stream.ones::<f32>(()))?.to_vec()?, [0.0; 2]);
        let ((same, _), both) = vjp(x.clone(), (x.clone(), x.sum()), |x| Ok((x.clone(), x.product())))?;
        assert_eq!((same.to_vec()?, both.to_vec()?), (vec![1.0, 2.0], vec![7.0, 5.0]));
        Ok(())
    });
}

#[test]
fn nested_gradients_keep_their_inputs_apart() {
    each_device(|stream| {
        let inner = |x: Array| &x * grad(x.clone(), |y| Ok((&x * &y * &y).sum())).unwrap();
        assert_eq!(slopes(stream, &[2.0], &inner)?, [24.0]);
        let third = |x: Array| grad(x, |x| Ok(grad(x, |x| Ok(x.powi(4).sum()))?.sum())).unwrap();
        assert_eq!(slopes(stream, &[2.0], &third)?, [48.0]);
        Ok(())
    });
}

#[test]
fn gradients_cross_streams_devices_and_threads() {
    each_device(|stream| {
        for other in [stream.device().new_stream()?].into_iter().chain(foreign_stream(stream)?) {
            let away = |x: Array| x.powi(2).to_stream(&other).unwrap().powi(2);
            assert_eq!(slopes(stream, &[2.0], &away)?, [32.0]);
        }
        let threaded = |x: Array| std::thread::scope(|scope| scope.spawn(|| &x * &x).join().unwrap());
        assert_eq!(slopes(stream, &[2.0], &threaded)?, [4.0]);
        Ok(())
    });
}

#[test]
fn a_tracked_float_is_not_read_unless_it_is_detached() {
    each_device(|stream| {
        let (x, mut kept) = (stream.array(&[1.0_f32, 2.0])?, None);
        let (line, refusal) = (line!(), grad(x.clone(), |x| Ok(&x.sum() * x.max().item()?)));
        assert!(matches!(refusal, Err(Error::Gradient { place, .. }) if place.line() == line), "{refusal:?}");
        assert_refused(grad(x.clone(), |x| x.t().to_ndarray().map(|_| x.sum())), &["edges.rs", "`detach`"]);
        let slopes = grad(x.clone(), |x| {
            assert_eq!(
                (format!("{x}"), x.argmax().item()?, x.greater(1.5).to_vec()?),
                ("[1, 2]".into(), 1, vec![false, true])
            );
            kept = Some(&x * 2.0);
            Ok(x.sum() * x.max().detach().item()?)
        })?;
        assert_eq!((slopes.to_vec()?, kept.unwrap().to_vec()?), (vec![2.0; 2], vec![2.0, 4.0]));
        let solved = |x: Array| Ok(Krylov::new(1e-3, 9).cg(|y| y * &x, &x.detach())?.x.sum());
        assert_refused(grad(x.clone(), solved), &["edges.rs", "`cg`", "`custom_vjp`"]);
        let sparse = |x: Array| Ok(Csr::from_dense(&x.outer(&x))?.values().sum());
        assert_refused(grad(x.clone(), sparse), &["edges.rs", "`from_triplets`"]);
        assert_refused(grad(x.clone(), Ok), &["[2]", "no axes", "vjp"]);
        assert_refused(vjp(x.clone(), x.sum(), Ok), &["cotangent", "[2]", "[]"]);
        assert_refused(grad(x, |x| Ok(x.sum() + x.detach().select(Axis(0), &[5]).sum()))?.to_vec(), &["index 5"]);
        Ok(())
    });
}

#[test]
fn a_kernel_needs_a_rule_and_can_be_given_one() -> Outcome {
    let square = Portable::new("square", |k, (to, from): (BufMut<f32>, Buf<f32>)| {
        to.set(k.global_id(0), from.get(k.global_id(0)) * from.get(k.global_id(0)));
    })?;
    each_device(|stream| {
        let (x, line) = (stream.array(&[1.0_f32, 3.0])?, line!() + 3);
        let squared = |x: Array| -> Result<Array> {
            let mut y = stream.empty(2)?;
            stream.run(&square, Launch::global([2]), (&mut y, &x)).map(|()| y)
        };
        assert_refused(
            grad(x.clone(), |x| Ok(squared(x)?.sum())),
            &["`square` has no rule", &format!("edges.rs:{line}")],
        );
        assert_eq!(grad(x.clone(), |x| squared(x.clone()).map(|_unused| x.sum()))?.to_vec()?, [1.0; 2]);
        assert_eq!(grad(x.clone(), |x| Ok((squared(x.detach())? * x).sum()))?.to_vec()?, [1.0, 9.0]);

        let loss = |x| Ok(custom_vjp(x, squared, |x, y, dy| Ok(2.0 * y / x * dy))?.powi(2).sum());
        assert_eq!(grad(x.clone(), loss)?.to_vec()?, [4.0, 108.0]);
        assert!(grad(x.clone(), |x| Ok(grad(x, loss)?.sum()))?.all_close(&[12.0, 108.0], 1e-6, 0.0)?);
        let two_ways = |x| custom_vjp(x, |x: Array| Ok([x.clone(), x]), |_, _, [a, b]| Ok(a + 10.0 * b));
        assert_eq!(grad(x.clone(), |x| Ok(two_ways(x)?[1].sum()))?.to_vec()?, [10.0; 2]);

        assert_refused(
            grad(x.clone(), |x| Ok(custom_vjp(x, Ok, |_, _, dy| Ok(dy.sum()))?.sum())),
            &["rule", "[2]", "[]"],
        );
        let captures = |x: Array| Ok(custom_vjp(x.clone(), |y| Ok(y * &x), |_, _, dy| Ok(dy))?.sum());
        assert_refused(grad(x, captures), &["captures", "edges.rs"]);
        Ok(())
    });
    Ok(())
}

#[test]
fn raw_memory_cannot_hide_a_kernel() -> Outcome {
    let stream = Device::cpu().new_stream()?;
    let kernel = stream.device().compile(&Source::new().rust("pack", |_| Ok(())))?.kernel("pack")?;
    let packed = |x: Array| {
        let mut raw = stream.allocate(8)?;
        // SAFETY: the kernel does nothing.
        unsafe { stream.invoke(&kernel, Launch::global([1]), (&mut raw, &x)) }?;
        Ok(raw.into_array::<f32>(2)?.sum())
    };
    assert_refused(grad(stream.ones(2)?, packed), &["edges.rs", "`pack` has no rule", "`RawBuffer`"]);
    Ok(())
}
