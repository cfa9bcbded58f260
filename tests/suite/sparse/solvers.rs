//! Each solution's residual is computed again by a plain loop.

use std::cell::Cell;

use offload_array::prelude::*;
use offload_array::sparse::{Csr, Krylov, Solved};
use offload_array::{Error, Result};

use super::entries::{Entries, Entry, down, each_type, up, whole};
use crate::linalg::matrices::Precision;
use crate::samples::Random;
use crate::support::{Outcome, assert_refused, cost_of, each_device, each_device_alone, in_f64};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Cg,
    Bicgstab,
    Gmres,
}

const METHODS: [Method; 3] = [Method::Cg, Method::Bicgstab, Method::Gmres];

impl Method {
    fn solve<T: Entry>(
        self,
        solver: &Krylov<'_, T>,
        operator: &dyn Fn(&OffloadArray<T>) -> Result<OffloadArray<T>>,
        b: &OffloadArray<T>,
    ) -> Result<Solved<T>> {
        match self {
            Self::Cg => solver.cg(operator, b),
            Self::Bicgstab => solver.bicgstab(operator, b),
            Self::Gmres => solver.gmres(operator, b),
        }
    }
}

/// Tridiagonal, with 1 on its diagonal.
fn chain(len: usize, below: Complex64, above: Complex64) -> Entries {
    let beside = (1..len).flat_map(|k| [(k, k - 1, below), (k - 1, k, above)]);
    Entries::new([len; 2], beside.chain((0..len).map(|k| (k, k, Complex64::ONE))))
}

fn laplacian(stream: &Stream, len: usize) -> Outcome<Csr<f32>> {
    chain(len, (-0.49).into(), (-0.49).into()).to_csr(stream)
}

fn residual(matrix: &Entries, x: &[Complex64], b: &[Complex64]) -> f64 {
    let squares = matrix.dot(x, 1).iter().zip(b).map(|(own, b)| (b - own).norm_sqr()).sum::<f64>();
    (squares / b.iter().map(Complex64::norm_sqr).sum::<f64>()).sqrt()
}

#[test]
fn each_method_reaches_its_tolerance_and_jacobi_spares_steps() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let (random, epsilon, len) = (&mut Random(1), Precision(T::DTYPE).epsilon(), 150);
        let (b, tolerance) = (Vec::from_iter((0..len).map(|_| whole::<T>(random))), 200.0 * epsilon);
        for method in METHODS {
            let below = Complex64::new(-0.375, 0.125);
            let host = chain(len, below, if method == Method::Cg { below.conj() } else { Complex64::new(-0.25, 0.25) });
            let scale = |k: usize| 1.0 + (k * k % 37) as f64 / 8.0;
            let scaled = host.triplets().map(|(i, j, value)| (i, j, value * scale(i) * scale(j)));
            let matrix = Entries::new(host.shape, scaled).to_csr::<T>(stream)?;
            let mut steps = Vec::new();
            for solver in [Krylov::new(tolerance, 900), Krylov::new(tolerance, 900).preconditioner(matrix.jacobi())] {
                let solved = method.solve(&solver, &|x| Ok(matrix.dot(x)), &up(stream, b.iter().copied())?)?;
                let found = residual(&Entries::of(&matrix)?, &down(&solved.x)?, &b);
                assert!(solved.residual <= tolerance && (found - solved.residual).abs() < 8.0 * epsilon, "{method:?}");
                steps.push(solved.steps);
            }
            assert!(steps[1] < 100 && steps[1] < steps[0], "{method:?}: {steps:?}");
        }
        Ok(())
    }
    each_device(|stream| each_type!(stream, check()));
}

#[test]
fn a_method_takes_one_step_for_each_distinct_eigenvalue() {
    each_device(in_f64(|stream| {
        for (method, count) in METHODS.into_iter().flat_map(|method| [(method, 1), (method, 4)]) {
            let diagonal = (stream.arange(0, 60, 1)? % count + 1).cast::<f64>().reshape([3, 4, 5])?;
            let solved = method.solve(&Krylov::new(1e-10, 99), &|x| Ok(x * &diagonal), &stream.ones([3, 4, 5])?)?;
            assert_eq!((solved.steps, solved.x.shape()), (count as usize, diagonal.shape()), "{method:?}");
            assert!((solved.x * &diagonal).all_close(1.0, 0.0, 1e-9)?);
        }
        Ok(())
    }));
}

#[test]
fn a_right_side_may_be_zero_tiny_or_huge_and_a_guess_is_used() {
    each_device(|stream| {
        let (matrix, ones) = (laplacian(stream, 50)?, stream.ones::<f32>(50)?);
        let (operator, solver) = (|x: &OffloadArray<f32>| Ok(matrix.dot(x)), || Krylov::new(1e-4, 200));
        for method in METHODS {
            let zero = method.solve(&solver().guess(&ones), &operator, &(&ones * 0.0))?;
            assert_eq!((zero.x.to_vec()?, zero.steps, zero.residual), (vec![0.0; 50], 0, 0.0));
            assert_eq!(method.solve(&solver(), &|x| Ok(x.clone()), &stream.zeros(0)?)?.x.shape(), [0]);
            let plain = method.solve(&solver(), &operator, &ones)?;
            for scale in [2.0_f32.powi(-90), 2.0_f32.powi(90)] {
                let scaled = method.solve(&solver(), &operator, &(&ones * scale))?;
                assert_eq!((scaled.steps, (scaled.x / scale).to_vec()?), (plain.steps, plain.x.to_vec()?));
            }
            assert_eq!(method.solve(&solver().guess(&plain.x), &operator, &ones)?.steps, 0);
            let near = method.solve(&solver().guess(&plain.x * 1.001), &operator, &ones)?;
            assert!(near.steps < plain.steps && near.x.all_close(&plain.x, 1e-3, 0.0)?, "{method:?}");
        }
        Ok(())
    });
}

#[test]
fn running_out_of_steps_or_of_digits_is_an_error_with_the_facts() {
    each_device(|stream| {
        let (matrix, b) = (laplacian(stream, 50)?, stream.linspace(1.0_f32, 2.0, 50)?);
        let operator = |x: &OffloadArray<f32>| Ok(matrix.dot(x));
        for (method, limit) in METHODS.into_iter().flat_map(|method| [(method, 0), (method, 7)]) {
            let last = method.solve(&Krylov::new(1e-5, limit).lenient(), &operator, &b)?;
            let expected = residual(&Entries::of(&matrix)?, &down(&last.x)?, &down(&b)?);
            let Err(Error::NotConverged { steps, residual, has_stalled: false, .. }) =
                method.solve(&Krylov::new(1e-5, limit), &operator, &b)
            else {
                panic!("{method:?} in {limit} steps");
            };
            assert!(steps == limit && residual == last.residual && (residual / expected - 1.0).abs() < 1e-4);
        }
        for method in METHODS {
            let outcome = method.solve(&Krylov::new(1e-12, 100_000), &operator, &b);
            let is_honest = matches!(outcome, Err(Error::NotConverged { steps: ..2000, residual: 1e-8..1e-4, .. }));
            assert!(is_honest, "{outcome:?}");
            assert_refused(outcome, &["did not converge", "1e-12", "no longer falls"]);
        }
        Ok(())
    });
}

#[test]
fn a_breakdown_is_an_error_with_the_last_sound_residual() {
    each_device(|stream| {
        let (b, solver) = (stream.array(&[1.0_f32, 0.0])?, Krylov::new(1e-5, 50));
        let swap = |x: &OffloadArray<f32>| Ok(x.reverse());
        for method in METHODS {
            let outcome = method.solve(&solver, &|x| Ok(x * &[0.0, 1.0]), &b);
            assert!(matches!(outcome, Err(Error::Breakdown { steps: 1, residual: 1.0, .. })), "{outcome:?}");
            assert_refused(method.solve(&solver, &|x| Ok(x * f32::NAN), &b), &["broke down", "not finite"]);
            assert_eq!(method.solve(&solver, &swap, &b).is_ok(), method == Method::Gmres);
        }
        assert_refused(Krylov::new(1e-5, 50).restart(1).gmres(swap, &b), &["no longer falls"]);
        assert_refused(Krylov::new(1e-5, 50).preconditioner(|r| r * 0.0).cg(|x| x * 2.0, &b), &["broke down"]);
        Ok(())
    });
}

#[test]
fn wrong_arguments_and_the_closures_errors_are_returned() {
    each_device(|stream| {
        let (b, solver) = (stream.ones::<f32>(4)?, || Krylov::new(1e-5, 50));
        let same = |x: &OffloadArray<f32>| Ok(x.clone());
        for method in METHODS {
            assert_refused(method.solve(&Krylov::new(f64::NAN, 9), &same, &b), &["tolerance is NaN"]);
            assert_refused(method.solve(&solver().restart(0), &same, &b), &["restarts"]);
            assert_refused(method.solve(&solver().guess(b.sum()), &same, &b), &["guess", "[4]", "[]"]);
            assert_refused(method.solve(&solver(), &|x| Ok(x.sum()), &b), &["operator's result"]);
            assert_refused(
                method.solve(&solver().preconditioner(|r| r.tile(2)), &same, &b),
                &["preconditioner", "[8]"],
            );
            assert_refused(method.solve(&solver(), &same, &(&b / 0.0)), &["right side", "not finite"]);
            assert_refused(method.solve(&solver(), &|x| x.reshape(3), &b), &["reshape"]);
            assert_refused(method.solve(&solver(), &|x| Ok(x.select(Axis(0), &[0, 1, 2, 9])), &b), &["index 9"]);
        }
        assert_refused(stream.iterate(0..2, b, |_, x| Ok(solver().cg(same, &x)?.x)), &["waits for a solver"]);
        Ok(())
    });
}

#[test]
fn a_step_is_traced_once_unless_a_closure_waits() {
    each_device_alone(|stream| {
        let (matrix, b, calls) = (laplacian(stream, 300)?, stream.linspace(1.0_f32, 2.0, 300)?, Cell::new(0));
        let operator = |x: &OffloadArray<f32>| {
            calls.set(calls.get() + 1);
            Ok(matrix.dot(x))
        };
        b.eval()?;
        let through_the_host = |x: &OffloadArray<f32>| stream.array(&x.to_vec().unwrap()).unwrap();
        for method in [Method::Cg, Method::Bicgstab] {
            let traced = method.solve(&Krylov::new(1e-4, 500), &operator, &b)?;
            assert!(traced.steps > 20 && calls.take() <= 6, "{method:?}");
            let again = cost_of(stream, || Ok(method.solve(&Krylov::new(1e-4, 500), &operator, &b).map(drop)?))?;
            assert!(again.compiles == 0 && again.bytes_up == 0, "{again:?}");
            for plain in [
                method.solve(&Krylov::new(1e-4, 500), &|x| operator(&through_the_host(x)), &b)?,
                method.solve(&Krylov::new(1e-4, 500).preconditioner(through_the_host), &operator, &b)?,
            ] {
                assert!(plain.steps.abs_diff(traced.steps) < 8 && plain.x.all_close(&traced.x, 1e-2, 0.0)?);
            }
            assert!(calls.take() > 2 * traced.steps);
        }
        Ok(())
    });
}

#[test]
fn bicgstab_starts_anew_after_a_pass_that_has_lost_ground() {
    each_device(in_f64(|stream| {
        let upwind = |u: &OffloadArray<f64>| {
            let padded = u.pad(&[(1, 0), (1, 0)], Pad::Constant(0.0));
            4.0 * u - 2.0 * (padded.slice(s![..-1, 1..]) + padded.slice(s![1.., ..-1]))
        };
        let solved = Krylov::new(1e-8, 3000).bicgstab(upwind, &stream.ones([40, 40])?)?;
        assert!(upwind(&solved.x).all_close(1.0, 0.0, 1e-6)?);
        Ok(())
    }));
}

#[test]
fn asking_for_too_much_gives_no_worse_an_answer() {
    each_device(|stream| {
        let neumann = |u: &OffloadArray<f32>| {
            let p = u.pad(&[(1, 1); 2], Pad::Edge);
            4.0 * u
                - p.slice(s![..-2, 1..-1])
                - p.slice(s![2.., 1..-1])
                - p.slice(s![1..-1, ..-2])
                - p.slice(s![1..-1, 2..])
        };
        let noise = stream.random(1).normal([40, 40], 0.0_f32, 1.0)?;
        assert!(Krylov::new(1e-7, 3000).lenient().cg(neumann, &(&noise - noise.mean()))?.residual < 1e-4);
        Ok(())
    });
}

#[test]
fn the_basis_of_gmres_grows_as_it_is_needed() {
    each_device_alone(|stream| {
        let (matrix, b) = (laplacian(stream, 4000)?, stream.random(1).normal(4000, 0.0_f32, 1.0)?);
        let solver = Krylov::new(1e-5, usize::MAX).restart(usize::MAX);
        let cost = cost_of(stream, || Ok(solver.gmres(|x| matrix.dot(x), &b).map(|own| assert!(own.steps > 40))?))?;
        assert!(cost.extra_bytes < 300 * 4 * 4000, "{cost:?}");
        Ok(())
    });
}

#[test]
fn jacobi_divides_rows_and_skips_zeros() {
    each_device(|stream| {
        let jacobi = Csr::from_diag(&stream.array(&[2.0_f32, 0.0])?)?.jacobi();
        assert_eq!(jacobi(&stream.ones([2, 2])?).to_vec()?, [0.5, 0.5, 1.0, 1.0]);
        Ok(())
    });
}
