//! Between real and complex numbers. Like `maths`, the file is a module of both arrays and portable kernels.

use num_complex::Complex;

use super::{Operand, Subject};
use crate::array::Float;
use crate::ir::Op;

impl<F: Float> Subject<F> {
    /// The complex numbers with these real parts and the imaginary parts `im`.
    #[track_caller]
    pub fn to_complex(&self, im: impl Operand<F>) -> Subject<Complex<F>> {
        self.binary("make complex numbers of", Op::Complex, im)
    }

    /// The points at these angles on the unit circle: `cos x + i sin x`.
    #[track_caller]
    pub fn cis(&self) -> Subject<Complex<F>> {
        self.cos().to_complex(self.sin())
    }
}

impl<F: Float> Subject<Complex<F>> {
    /// The real parts.
    #[track_caller]
    #[doc(alias("real"))]
    pub fn re(&self) -> Subject<F> {
        self.unary("re", Op::Re)
    }

    /// The imaginary parts.
    #[track_caller]
    #[doc(alias("imag"))]
    pub fn im(&self) -> Subject<F> {
        self.unary("im", Op::Im)
    }

    /// The complex conjugates.
    #[track_caller]
    pub fn conj(&self) -> Self {
        self.unary("conj", Op::Conj)
    }

    /// The angles, from −π to π.
    #[track_caller]
    #[doc(alias("angle"))]
    pub fn arg(&self) -> Subject<F> {
        self.unary("arg", Op::Arg)
    }

    /// `re² + im²`.
    #[track_caller]
    pub fn norm_sqr(&self) -> Subject<F> {
        let (re, im) = (self.re(), self.im());
        &re * &re + &im * &im
    }
}
