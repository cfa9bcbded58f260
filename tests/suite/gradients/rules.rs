//! Each rule, on real and on complex arrays.

use ndarray::array;
use offload_array::prelude::*;
use offload_array::sparse::Csr;
use offload_array::{Extent, Triangle, concatenate, einsum, stack};

use super::differences::{after, check_each, draw, real};
use crate::linalg::matrices::Entry;
use crate::support::{Outcome, each_device, in_f64};

/// Runs a check in `f64` and in `Complex64`.
macro_rules! in_both {
    ($check:ident) => {
        each_device(in_f64(|stream| $check::<f64>(stream).and_then(|()| $check::<Complex64>(stream))))
    };
}

#[test]
fn elementwise_functions_of_any_float() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let (two, complex) = (real::<T>(2.0), T::small(1));
        check_each!(stream, x: T = [3, 4];
            x.sqrt(), x.exp(), x.exp2(), x.ln(), x.log2(), x.log10(), x.sin(), x.cos(), x.tan(), x.asin(), x.acos(), x.atan(),
            x.sinh(), x.cosh(), x.tanh(), x.asinh(), (x + two).acosh(), x.atanh(), x.recip(), -x, x.sign(),
            (x - real::<T>(0.5)).abs().cast(), x.powi(-3), x.powi(7), x.pow(real::<T>(3.0)), x.pow(complex * real::<T>(1.5)),
            x.pow(x.row(0)), x.log(x.reverse() + two), &x * x.row(1) - x.column(0).insert_axis(Axis(1)) / &x, &x * &x,
            complex * x, complex / x, x / complex, two - x, x.abs().greater(x.abs().mean()).if_else(x.row(0), &x * &x),
        );
        Ok(())
    }
    in_both!(check);
}

#[test]
fn elementwise_functions_of_real_or_of_complex_numbers() {
    each_device(in_f64(|stream| {
        check_each!(stream, x: f64 = [3, 4];
            x.cbrt(), x.exp_m1(), x.ln_1p(), x.erf(), x.erfc(), x.erf_inv(), x.expit(), (x * 9.0 - 5.0).gamma(),
            (x * 40.0 - 15.0).ln_gamma(), (x * 30.0 - 15.0).j0(), (x * 30.0 - 15.0).j1(), (x * 60.0 - 30.0).i0().ln(),
            x.atan2(-x.row(0)), x.hypot(x.reverse()), (&x - 0.5).copysign(x.reverse() - 0.6), x.logaddexp(x.row(0) * 1.0),
            x.xlogy(x.reverse()), x.nextafter(x.reverse()), x.mul_add(x.row(0), x.reverse()), x.minimum(x.reverse()),
            x.maximum(0.5), x.clamp(0.4, x.row(0) + 0.1), (&x * 9.0) % x.reverse(), (&x * -9.0).rem_floor(x.reverse()),
            (&x * -9.0).rem_euclid(x.reverse()), (x * 7.0).fract(), &x * (&x * 7.0).floor(), (-x).pow(5.0), x.to_degrees(),
            stream.full((), 2.0)?.pow(&x), x.polyval(x.row(0)), x.interp(&[0.0, 0.3, 0.6, 1.0], x.row(0)),
            x.interp(x.row(0).cumsum(Axis(0)) - 0.5, x.row(1)), x.sample(&[x.row(0) * 2.0, x.row(1) * 3.0]),
            x.t().sample(&[x.row(0) * 3.0, x.row(1) * 2.0]), x.slice(s![.., 1..]).insert_axis(Axis(2)).sample(&[x.row(0), x.row(1)]),
            x.cis().im(), x.to_complex(x.reverse()).powi(3).re(), (&x * x.cis().cast::<f64>()).cast::<Complex64>().ln().re(),
        );
        check_each!(stream, z: Complex64 = [3, 4];
            z.conj() * z.row(0), z.arg().cast(), z.norm_sqr().cast(), z.im().to_complex(z.re()), &z * z.abs(), &z / z.re(),
            (-z).sqrt(), (-z * 3.0).asin(), (-z * 3.0).acosh(), (z * Complex64::new(0.0, 3.0)).asinh(),
        );
        Ok(())
    }));
}

#[test]
fn views_joins_and_gathers() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let (indices, one) = (stream.array(&array![[2, 0, 2], [1, 1, 3]])?, stream.full((), 1_i64)?);
        check_each!(stream, x: T = [4, 6];
            x, x.t(), x.slice(s![1..-1, 1..]), x.slice(s![..;-2, 1..;3]), x.slice(s![2, NewAxis, ..]), x.t().flatten(),
            x.flatten().slice(s![3..17;2]), x.reshape([2, 2, 3, 2])?.permuted_axes([2, 0, 3, 1]).slice(s![1.., .., 0, ..]),
            x.slice(s![1..3, ..]).reshape([3, 4])?.t(), x.reshape([3, 8])?.slice(s![.., 2..7]), x.diag(), x.diagonal(1),
            x.row(1).broadcast([2, 3, 6])?, x.windows([2, 3]), x.flatten().windows(20), x.repeat(Axis(1), 2), x.tile([2, 1]),
            x.t().to_owned().slice(s![1.., ..]).flatten(), x.roll(Axis(1), 2), x.t().roll(Axis(0), -1), x.triu(1),
            x.diff(2, Axis(1)), x.pad(&[(1, 2), (0, 7)], Pad::Reflect), x.pad(&[(1, 0), (2, 1)], Pad::Edge),
            concatenate(Axis(0), &[x.slice(s![..0, ..]), x.sin(), stream.ones([1, 6])?, x.clone()])?,
            stack(Axis(1), &x.reshape([12, 2])?.unstack(Axis(0)))?,
            x.select(Axis(1), &indices), x.t().select(Axis(1), &indices), x.select(Axis(0), &one), x.t().select(Axis(0), &one),
            x.windows([2, 2]).select(Axis(1), &one), x.slice(s![..2, ..]).take_along_axis(Axis(1), &indices),
            x.select_points(&[&indices, &indices.reverse()]), x.t().select_points(&[&indices, &indices]),
            x.select_or(Axis(0), &indices * 2, x.row(0)), x.block_at(&[&one, &one], [2, 3]), x.reverse().block_at(&[&one, &one], [1, 2]),
            x.filter(x.abs().greater(x.abs().mean()))?, x.fftshift(), OffloadArray::from_diag(&x.row(0)),
        );
        Ok(())
    }
    in_both!(check);
}

#[test]
fn writes_and_scatters() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let (indices, one) = (stream.array(&[2, 0, 2, 3])?, stream.full((), 1_i64)?);
        check_each!(stream, x: T = [4, 6];
            after(x, |a| a.slice_assign(s![1.., ..], a.slice(s![..-1, ..]).sin())),
            after(x, |a| a.slice_assign(s![..;-2, 1], a.slice(s![0, 0]))), after(x.t(), |a| a.row_mut(2).fill(T::one())),
            after(x, |a| a.slice_assign(s![..;-1, ..], a.row(1).exp())), after(x.clone(), |a| a.slice_mul_assign(s![2, ..], x.row(0))),
            after(stream.zeros([5, 6])?, |a| a.slice_assign(s![1.., ..;-1], &x)),
            after(x.clone(), |a| a.assign_where(x.abs().less(x.abs().mean()), x.row(0))),
            after(x.clone(), |a| a.put(Axis(0), &indices, x.cos())), after(x.clone(), |a| a.put(Axis(1), &indices, x.column(0))),
            after(x.clone(), |a| a.put(Axis(1), &one, x.column(3).exp())),
            after(x.clone(), |a| a.slice_mut(s![1..3, ..;-1]).put(Axis(1), &indices, x.column(1))),
            after(x.clone(), |a| a.put_points(&[&indices, &indices], x.column(5))),
            after(x.clone(), |a| a.assign_at(&[&one, &one], x.slice(s![..2, 3..]).sin())),
            after(x.clone(), |a| a.scatter_add(Axis(0), &indices, &x * &x)),
            after(x.t(), |a| a.slice_mut(s![1.., 2]).scatter_add(Axis(0), &indices, x.column(0))),
        );
        Ok(())
    }
    in_both!(check);
    each_device(in_f64(|stream| {
        let indices = stream.array(&[2, 0, 2, 3])?;
        check_each!(stream, x: f64 = [4, 6];
            after(x.clone(), |a| a.scatter_max(Axis(0), &indices, x.reverse() * 1.1)),
            after(x.clone(), |a| a.slice_mut(s![1.., ..]).scatter_min(Axis(1), &indices, x.column(0) * 0.9)),
        );
        Ok(())
    }));
}

#[test]
fn reductions_scans_and_sorts() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let mut zeros = stream.zeros::<bool>([3, 2, 5])?;
        zeros.slice_assign(s![1.., .., 3], true);
        zeros.slice_assign(s![2, 0, 0], true);
        let offsets = zeros.if_else(draw::<T>(stream, zeros.shape(), 1)?, T::zero());
        let with_zeros = |x: OffloadArray<T>| x - &offsets;
        check_each!(stream, x: T = [3, 2, 5];
            x.sum(), x.sum_axis(Axis(1)), x.t().over([0, 2]).keepdims().mean(), x.insert_axis(Axis(0)).sum_axis(Axis(0)),
            x.over([0, 2]).product(), x.t().product_axis(Axis(0)), with_zeros(x).product_axis(Axis(2)), x.cumsum(Axis(2)),
            x.t().cumprod(Axis(0)), with_zeros(x).cumprod(Axis(2)), x.over(2).var(real(1.0)).cast(), x.std(real(0.0)).cast(),
            x.over(0).keepdims().norm().cast(), x.vector_norm(3.0).cast(), x.vector_norm(f64::INFINITY).cast(), x.trace(),
        );
        Ok(())
    }
    in_both!(check);
    each_device(in_f64(|stream| {
        let with_nan = |x: OffloadArray<f64>| x.less(0.35).if_else(f64::NAN, &x).reshape([3, 10]);
        check_each!(stream, x: f64 = [3, 2, 5];
            x.max(), x.t().min_axis(Axis(1)), x.over([0, 1]).logsumexp(), x.sort(Axis(2)), x.top_k(Axis(2), 2).0, x.over(..).median(),
            x.t().over([0, 2]).quantile(0.3), x.unique()?.values, with_nan(x)?.over(1).skip_nan().mean(),
            with_nan(x)?.over(1).skip_nan().std(0.0), with_nan(x)?.over(1).skip_nan().median(), with_nan(x)?.over(1).skip_nan().max(),
            x.reshape([3, 10])?.corrcoef(),
        );
        Ok(())
    }));
}

#[test]
fn products_filters_and_sparse_matrices() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let (wide, places) = (draw::<T>(stream, &[4, 70], 2)?, stream.array(&array![[0, 2, 2, 0], [3, 1, 1, 0]])?);
        let sparse = |values: OffloadArray<T>| Csr::from_triplets([3, 4], places.row(0), places.row(1), &values);
        let at = |x: &OffloadArray<T>, k: usize| x.index_axis(Axis(0), k);
        check_each!(stream, x: T = [2, 3, 4];
            at(&x, 0).dot(at(&x, 1).t()), at(&x, 0).dot(at(&x, 1).row(0)), at(&x, 0).column(1).dot(at(&x, 1)),
            x.flatten().dot(x.flatten()), x.matmul(x.matrix_transpose()), x.matmul(at(&x, 0).t()), at(&x, 0).t().matmul(&x),
            x.insert_axis(Axis(1)).matmul(x.matrix_transpose()), x.matmul(at(&x, 1).row(1)), wide.t().dot(at(&x, 0).t()).dot(at(&x, 1)).dot(&wide),
            einsum("bij,bkj,ck->bic", &[&x, &x, &at(&x, 0).t()])?, at(&x, 0).kron(at(&x, 1)), x.vecdot(&x),
            at(&x, 0).convolve(at(&x, 1).slice(s![..2, ..3]), Extent::Same), x.flatten().correlate(at(&x, 0).row(0), Extent::Full),
            x.flatten().tile(400).convolve(x.flatten().tile(3), Extent::Valid) * real::<T>(1e-2),
            sparse(at(&x, 0).row(0))?.dot(at(&x, 1).row(1)), sparse(at(&x, 0).row(0))?.t().dot(at(&x, 1)),
            sparse(wide.column(0))?.dot(at(&x, 0).t()), (sparse(at(&x, 0).row(0))? + sparse(at(&x, 1).row(0))?).to_dense(),
            sparse(at(&x, 0).row(0))?.diag(),
        );
        Ok(())
    }
    in_both!(check);
}

#[test]
fn transforms() {
    each_device(in_f64(|stream| {
        check_each!(stream, z: Complex64 = [4, 6];
            z.fft(Axis(1)), z.ifft(Axis(0)), z.t().fftn(), z.ifftn(), z.irfft(Axis(1), 10).cast(), z.irfft(Axis(0), 7).cast(),
            z.irfftn(8).cast(), z.re().rfft(Axis(0)), z.re().slice(s![.., 1..]).rfftn(), z.hfft(Axis(1), 9).cast(),
            z.flatten().tile(43).slice(s![..1009]).fft(Axis(0)) * 0.01,
        );
        Ok(())
    }));
}

#[test]
fn solvers_and_factorings() {
    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let square =
            |x: &OffloadArray<T>| stream.eye::<T>(3).map(|eye| x.slice(s![.., .., ..3]) + eye * real::<T>(2.0));
        let (fixed, joined) = (draw::<T>(stream, &[3, 3], 2)?, |(a, b): (OffloadArray<T>, OffloadArray<T>)| {
            concatenate(Axis(0), &[a.flatten(), b.flatten()])
        });
        check_each!(stream, x: T = [2, 3, 5];
            square(&x)?.flip(Axis(1)).solve(x.slice(s![.., .., 3..]))?, square(&x)?.solve(x.slice(s![0, .., 4]))?, fixed.solve(&x)?,
            square(&x)?.slice(s![0, .., ..]).solve(&x)?, fixed.lu()?.solve(x.slice(s![0, .., 4]))?, square(&x)?.inv()?,
            square(&x)?.solve_triangular(&x, Triangle::Lower)?, square(&x)?.solve_triangular(x.slice(s![1, .., 4]), Triangle::Upper)?,
            x.solve_tridiagonal(Axis(2), x.reverse(), &x + real::<T>(3.0), x.slice(s![0, 0, ..]))?,
            square(&x)?.det()?, joined(square(&x)?.slogdet().map(|(sign, log)| (sign, log.cast()))?)?, square(&x)?.cholesky()?,
            joined(x.qr()?)?, joined(x.matrix_transpose().qr()?)?, (square(&x)? * real::<T>(3.0)).expm()? * real::<T>(1e-4),
            square(&x)?.matrix_power(-2)?,
        );
        check_each!(stream, x: T = [2, 67, 67]; (x + stream.eye::<T>(67)? * real::<T>(40.0)).cholesky()?);
        Ok(())
    }
    in_both!(check);
}

/// Each function of vectors here is the same for any choice of their signs or phases.
#[cfg(feature = "linalg")]
#[test]
fn spectra() {
    use offload_array::{MatrixNorm, grad};

    use super::differences::{Function, check_orders};

    fn check<T: Entry>(stream: &Stream) -> Outcome {
        let square = |x: OffloadArray<T>| x.slice(s![.., .., ..3]);
        let polar =
            |x: OffloadArray<T>| x.svd().map(|(u, s, vh)| (u * s.cast::<T>().sqrt().insert_axis(Axis(1))).matmul(vh));
        check_each!(stream, x: T = [2, 3, 5];
            square(x).eigvalsh()?.cast(), square(x).eigh().map(|(w, v)| v.abs() * w.insert_axis(Axis(1)))?.cast(),
            x.svdvals()?.cast(), polar(x)?, polar(x.matrix_transpose())?, x.svd()?.0.abs().cast(), x.pinv()?,
            x.matrix_transpose().lstsq(x.slice(s![0, 0, ..]).sin())?, x.matrix_norm(MatrixNorm::Nuclear)?.cast(),
            square(x).eigvals()?.exp().sum_axis(Axis(1)).cast(),
            square(x).eig().map(|(w, v)| (w.insert_axis(Axis(1)) * v.abs()).sum_axis(Axis(2)))?.cast(),
        );
        // A tall matrix with equal singular values, and the determinant of a singular one.
        let start = draw::<T>(stream, &[3, 3], 1)?;
        check_each!(stream, x: T = [3, 3]; (x - &start + stream.eye::<T>(3)?).tile([2, 1]).pinv()?);
        // Equal values, whose vectors matter only by their span or not at all.
        let near = |x: OffloadArray<T>, last: f64| {
            Result::Ok(x - &start + stream.eye::<T>(3)? * stream.array(&[2.0, 2.0, last])?.cast::<T>())
        };
        let rotation = |x| near(x, 2.0)?.svd().map(|(u, _, vh)| u.dot(vh));
        let highest = |x| Ok(near(x, 5.0)?.eigh().map(|(w, v)| v.column(2).abs() * w.slice(s![2]))?.cast());
        [&rotation as Function<'_, T>, &highest]
            .into_iter()
            .try_for_each(|own| check_orders("equal values", &start, own, 1))?;
        let spread =
            |a: OffloadArray<T>| a.eigh().map(|(w, v)| (&v * w.cast::<T>()).dot(v.t()).slice(s![1, 0]).cast::<f64>());
        let rebuilt = |a: OffloadArray<T>| a.svd().map(|(u, s, vh)| (u * s.cast::<T>()).dot(vh).sum().cast::<f64>());
        let turn = start.qr()?.0;
        let turned = turn.dot(near(start.clone(), 5.0)?).dot(turn.t().cast::<Complex64>().conj().cast::<T>());
        let corner = stream.array(&array![[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]])?.cast::<T>();
        for unknown in [grad(stream.eye(2)?, spread)?, grad(turned, spread)?, grad(corner, rebuilt)?] {
            assert!(unknown.abs().sum().is_nan().item()?, "{unknown}");
        }
        let singular = stream.array(&array![[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [0.0, 1.0, 5.0]])?.cast::<T>();
        let cofactors = grad(singular, |a| Ok(a.det()?.cast::<f64>()))?.cast::<f64>();
        assert!(cofactors.all_close(&array![[14.0, -10.0, 2.0], [-7.0, 5.0, -1.0], [0.0, 0.0, 0.0]], 0.0, 1e-12)?);
        Ok(())
    }
    in_both!(check);
}

#[test]
fn single_precision() {
    each_device(|stream| {
        let indices = stream.array(&[2, 0, 2])?;
        check_each!(stream, x: f32 = [3, 4];
            x.dot(x.t()).tanh().over(1).logsumexp(), x.select(Axis(1), &indices).cumsum(Axis(0)), (x * 3.0).i0().ln_gamma(),
            (x.dot(x.t()) + stream.eye::<f32>(3)?).cholesky()?, x.rfft(Axis(1)).sin().irfft(Axis(1), 4), (x * 20.0).i0().ln(),
        );
        Ok(())
    });
}
