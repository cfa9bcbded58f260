//! Between real and complex arrays.

use num_complex::Complex;

use super::{Float, OffloadArray, Operand};
use crate::ir::Op;

impl<F: Float> OffloadArray<F> {
    /// The complex numbers with these real parts and the imaginary parts `im`.
    #[track_caller]
    pub fn to_complex(&self, im: impl Operand<F>) -> OffloadArray<Complex<F>> {
        self.binary("make complex numbers of", Op::Complex, im)
    }

    /// The points at these angles on the unit circle: `cos x + i sin x`.
    pub fn cis(&self) -> OffloadArray<Complex<F>> {
        self.cos().to_complex(self.sin())
    }
}

impl<F: Float> OffloadArray<Complex<F>> {
    /// The real parts.
    pub fn re(&self) -> OffloadArray<F> {
        self.unary("re", Op::Re)
    }

    /// The imaginary parts.
    pub fn im(&self) -> OffloadArray<F> {
        self.unary("im", Op::Im)
    }

    /// The complex conjugates.
    pub fn conj(&self) -> Self {
        self.unary("conj", Op::Conj)
    }

    /// The angles, from −π to π.
    pub fn arg(&self) -> OffloadArray<F> {
        self.unary("arg", Op::Arg)
    }

    /// `re² + im²`.
    pub fn norm_sqr(&self) -> OffloadArray<F> {
        let (re, im) = (self.re(), self.im());
        &re * &re + &im * &im
    }
}
