//! Solvers and factorings in the body of `iterate`.

use ndarray::Array2;
use offload_array::prelude::*;
use offload_array::{Error, Result, Triangle};

use super::matrices::chosen;
use crate::support::{assert_refused, cost_of, each_device, each_device_alone};

type Array = OffloadArray<f32>;

fn definite(stream: &Stream, len: usize) -> Result<Array> {
    stream.array(&Array2::from_shape_fn([len, len], |(i, j)| if i == j { 2.0 } else { 0.5 / (1 + i + j) as f32 }))
}

/// Every call that works there, on a matrix that changes from step to step.
fn step(a: &Array, constant: &Array, x: Array) -> Result<Array> {
    let (a, len) = (a + Array::from_diag(&x.abs()), x.len());
    let x = a.solve(&x)? + constant.solve(&x)? + a.cholesky()?.solve_triangular(&x, Triangle::Lower)?;
    let x = a.inv()?.dot(&x)
        + a.qr()?.1.abs().dot(&x) * (a.slogdet()?.1 / len as f32)
        + x.solve_tridiagonal(Axis(0), 1.0, 3.0, 1.0)?;
    let x = (-&a).expm()?.dot(&x) + x;
    #[cfg(feature = "linalg")]
    let x = a.lstsq(&x)? + a.eigvalsh()? * 0.1;
    Ok(&x / x.vector_norm(2.0))
}

#[test]
fn a_body_solves_and_factors_as_a_plain_loop_does() {
    each_device(|stream| {
        for len in chosen(stream, &[3, 40], 1) {
            let (a, start) = (definite(stream, len)?, stream.linspace(1.0, 2.0, len)?);
            let expected = (0..3).try_fold(start.clone(), |x, _| step(&a, &a, x))?;
            assert!(stream.iterate(0..3, start, |_, x| step(&a, &a, x))?.all_close(&expected, 0.0, 1e-4)?);
        }
        Ok(())
    });
}

#[test]
fn a_body_does_not_wait_and_its_error_comes_with_the_read() {
    each_device_alone(|stream| {
        let (eye, shifts) = (stream.eye::<f32>(2)?, stream.array(&[100.0, 5.0])?.reshape([2, 1, 1])?);
        let run = |steps: usize, solve: fn(&Array, Array) -> Result<Array>| {
            stream.iterate(0..steps, stream.ones([2, 2, 1])?, |i, x| solve(&(&eye * (&shifts - i.cast())), x))
        };
        let mut x = None;
        let cost = cost_of(stream, || {
            x = Some(run(5, |a, x| a.solve(x))?);
            Ok(())
        })?;
        assert!(cost.bytes_down == 0 && (x.unwrap().get([1, 0, 0])? * 120.0 - 1.0).abs() < 1e-5, "{cost:?}");

        let refusal = run(7, |a, x| a.solve(x))?.to_vec();
        assert!(matches!(&refusal, Err(Error::Singular { pivot: 0, matrix, .. }) if matrix == &[1]), "{refusal:?}");
        assert_refused(stream.sync(), &["singular"]);
        assert_refused(run(6, |a, x| a.lu()?.solve(x))?.to_vec(), &["matrix [1] of the stack is singular"]);
        assert_refused(
            run(6, |a, x| Ok(a.cholesky()?.matmul(x)))?.to_vec(),
            &["matrix [1] of the stack is not positive definite"],
        );
        let constant = stream.ones::<f32>([2, 2])?;
        assert_refused(
            stream.iterate(0..2, eye.clone(), |_, x| Ok(constant.inv()?.dot(x)))?.to_vec(),
            &["singular", "pivot 1"],
        );
        assert!(stream.sync().is_err());
        Ok(())
    });
}

#[test]
#[cfg(feature = "linalg")]
fn a_body_cannot_go_through_the_host() {
    each_device(|stream| {
        let outcome = stream.iterate(0..2, definite(stream, 3)?, |_, a| Ok(&a / a.eigvals()?.abs().max()));
        match stream.device().backend() {
            Backend::Cpu => assert!(outcome?.eigvalsh()?.max().all_close(1.0, 1e-5, 0.0)?),
            _ => assert_refused(outcome, &["goes through the host for `eig`", file!()]),
        }
        Ok(())
    });
}
