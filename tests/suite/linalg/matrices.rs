//! Matrices of the kinds that break factorings, and the measures of their results.

use ndarray::{Array2, Array3, ArrayRef2, ArrayView2};
use offload_array::prelude::*;
use offload_array::{DType, Inexact};

use crate::samples::{Random, Sample};
use crate::support::{Outcome, cases, lacks};

pub type Matrix = Array2<Complex64>;
pub type Matrices = Array3<Complex64>;

/// LAPACK's tests allow so many times ε times the size.
const THRESHOLD: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Random,
    /// Its rows and columns fall through many orders of magnitude.
    Graded,
    Deficient,
    /// Nearly all its singular values or eigenvalues are 1 or 2.
    Repeated,
    Tiny,
    Huge,
    Ones,
    Identity,
    Zeros,
}

pub const KINDS: [Kind; 9] = {
    use Kind::*;
    [Random, Graded, Deficient, Repeated, Tiny, Huge, Ones, Identity, Zeros]
};

/// What the checks need to know of an element type.
#[derive(Clone, Copy, Debug)]
pub struct Precision(pub DType);

impl Precision {
    fn is_single(self) -> bool {
        [DType::F32, DType::Complex32].contains(&self.0)
    }

    fn is_complex(self) -> bool {
        [DType::Complex32, DType::Complex64].contains(&self.0)
    }

    pub fn epsilon(self) -> f64 {
        if self.is_single() { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// Its square overflows.
    pub fn huge(self) -> f64 {
        if self.is_single() { 1e28 } else { 1e280 }
    }

    pub fn rounded(self, matrix: Matrix) -> Matrix {
        if self.is_single() { matrix.mapv(|z| z.convert::<Complex32>().convert()) } else { matrix }
    }

    pub fn random(self, shape: [usize; 2], seed: u64) -> Matrix {
        let mut random = Random(seed + 1000 * (shape[0] + 1000 * shape[1]) as u64);
        let mut part = |is_used: bool| if is_used { random.between(-1.0, 1.0) } else { 0.0 };
        self.rounded(Matrix::from_shape_simple_fn(shape, || Complex64::new(part(true), part(self.is_complex()))))
    }

    pub fn matrix(self, kind: Kind, shape @ [rows, columns]: [usize; 2]) -> Matrix {
        let (random, eye) =
            (self.random(shape, kind as u64), Matrix::from_shape_fn(shape, |(i, j)| f64::from(i == j).into()));
        let grade = |k: usize, len: usize| self.epsilon().powf(k as f64 / len as f64);
        self.rounded(match kind {
            Kind::Random => random,
            Kind::Graded => Matrix::from_shape_fn(shape, |(i, j)| random[(i, j)] * grade(i, rows) * grade(j, columns)),
            Kind::Deficient => {
                let rank = rows.min(columns) / 2;
                self.random([rows, rank], 1).dot(&self.random([rank, columns], 2))
            }
            Kind::Repeated => {
                let mirror = self.random([rows, 1], 3);
                let reflect = |a: Matrix| {
                    &a - mirror.dot(&adjoint(&mirror).dot(&a)) * Complex64::from(2.0 / norm(&mirror).powi(2))
                };
                let a = reflect(Matrix::from_shape_fn(shape, |(i, j)| eye[(i, j)] * (1 + i % 2) as f64));
                if rows == columns { reflect(adjoint(&a)) } else { a }
            }
            Kind::Tiny => random.mapv(|z| z / self.huge()),
            Kind::Huge => random.mapv(|z| z * self.huge()),
            Kind::Ones => Matrix::ones(shape),
            Kind::Identity => eye,
            Kind::Zeros => Matrix::zeros(shape),
        })
    }

    pub fn stack(self, kinds: &[Kind], shape: [usize; 2]) -> Matrices {
        stacked(kinds.iter().map(|&kind| self.matrix(kind, shape)))
    }

    /// Holds the distance of two matrices to `scale` times ε times their longer side or `len`.
    #[track_caller]
    pub fn assert_close(
        self,
        what: &str,
        found: &ArrayRef2<Complex64>,
        expected: &ArrayRef2<Complex64>,
        (scale, len): (f64, usize),
    ) {
        assert_eq!(found.shape(), expected.shape(), "{what}");
        let (error, size) = (norm(&(found - expected)), found.nrows().max(found.ncols()).max(len) as f64);
        let ratio = if error == 0.0 { 0.0 } else { error / scale / (size * self.epsilon()) };
        assert!(
            ratio < THRESHOLD,
            "{what} of {} in shape {:?} is off by {ratio:e} times ε and its size",
            self.0,
            found.shape()
        );
    }

    #[track_caller]
    pub fn assert_orthonormal(self, what: &str, columns: ArrayView2<Complex64>) {
        self.assert_close(
            what,
            &adjoint(&columns).dot(&columns),
            &Matrix::eye(columns.ncols()),
            (1.0, columns.nrows()),
        );
    }
}

pub fn stacked(matrices: impl Iterator<Item = Matrix>) -> Matrices {
    let matrices = Vec::from_iter(matrices);
    ndarray::stack(Axis(0), &Vec::from_iter(matrices.iter().map(|own| own.view()))).unwrap()
}

pub fn adjoint(a: &ArrayRef2<Complex64>) -> Matrix {
    a.t().mapv(|z| z.conj())
}

/// Frobenius's, without overflow. It is NaN if an element is.
pub fn norm(a: &ArrayRef2<Complex64>) -> f64 {
    a.fold(0.0, |sum: f64, z| if z.is_nan() || sum.is_nan() { f64::NAN } else { sum.hypot(z.norm()) })
}

/// The same matrices on the device, in a layout with gaps and a negative stride.
pub fn up<T: Sample>(stream: &Stream, host: &Matrices) -> Outcome<OffloadArray<T>> {
    let (batch, rows, columns) = host.dim();
    let mut wider = Array3::from_elem([batch, rows + 1, columns + 2], f64::NAN.convert::<T>());
    wider.slice_mut(s![.., 1..;-1, ..columns]).assign(&host.mapv(Sample::convert));
    Ok(stream.array(&wider)?.slice(s![.., 1..;-1, ..columns]))
}

/// In three axes. Vectors become rows.
pub fn down<T: Sample>(array: &OffloadArray<T>) -> Matrices {
    let mut host = array.to_ndarray().unwrap().mapv(Sample::convert);
    while host.ndim() < 3 {
        host.insert_axis_inplace(Axis(host.ndim().min(1)));
    }
    host.into_dimensionality().unwrap()
}

pub trait Entry: Sample + Inexact<Part: Sample> {}
impl<T: Sample + Inexact<Part: Sample>> Entry for T {}

/// Calls a generic check for each type that the device has. One that compiles slowly gets just one real and one complex type.
macro_rules! each_type {
    ($stream:expr, $check:ident($($argument:expr),*)) => {
        $crate::linalg::matrices::of_types($stream, [
            &|| $check::<f32>($stream, $($argument),*),
            &|| $check::<Complex64>($stream, $($argument),*),
            &|| $check::<f64>($stream, $($argument),*),
            &|| $check::<Complex32>($stream, $($argument),*),
        ])
    };
}
pub(crate) use each_type;

pub fn of_types(stream: &Stream, checks: [&dyn Fn() -> Outcome; 4]) -> Outcome {
    let checks = checks.into_iter().zip([false, true, true, false]).take(cases(stream, [4, 4, 2]) as usize);
    checks.filter(|&(_, is_double)| !(is_double && lacks::<f64>(stream))).try_for_each(|(check, _)| check())
}

/// All of some cases, or the first few on a device that compiles or runs slowly.
pub fn chosen<C: Copy>(stream: &Stream, all: &[C], few: u64) -> Vec<C> {
    let on_gpu = if stream.device().name().contains("llvmpipe") { few } else { u64::MAX };
    all.iter().copied().take(cases(stream, [u64::MAX, on_gpu, few]) as usize).collect()
}
