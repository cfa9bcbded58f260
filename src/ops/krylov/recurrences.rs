//! The methods that carry a few vectors from step to step. A division by zero reaches the residual, which ends the loop, but never `x`.

use super::system::{Correction, Pass, System};
use crate::array::Inexact;
use crate::error::Result;

impl<T: Inexact> System<'_, T> {
    /// Hestenes and Stiefel (1952).
    pub fn cg(&self, pass: Pass<T>) -> Result<Correction<T>> {
        let p = self.precondition(&pass.r)?;
        let rho = self.dot(&pass.r, &p)?;
        self.repeat(&pass, (pass.r.clone(), p, rho), |x, (r, p, rho)| {
            let q = self.apply(&p)?;
            let alpha = &rho / self.dot(&p, &q)?;
            let (x, r) = (alpha.is_finite().if_else(&x + &alpha * &p, &x), r - &alpha * q);
            let z = self.precondition(&r)?;
            let (next_rho, squares) = (self.dot(&r, &z)?, self.dot(&r, &r)?);
            let p = z + &next_rho / rho * p;
            Ok((x, (r, p, next_rho), squares))
        })
    }

    /// Van der Vorst (1992), with the preconditioner on the right.
    pub fn bicgstab(&self, pass: Pass<T>) -> Result<Correction<T>> {
        let shadow = &pass.r;
        self.repeat(&pass, (shadow.clone(), shadow.clone(), self.dot(shadow, shadow)?), |x, (r, p, rho)| {
            let y = self.precondition(&p)?;
            let v = self.apply(&y)?;
            let alpha = &rho / self.dot(shadow, &v)?;
            let s = r - &alpha * &v;
            let z = self.precondition(&s)?;
            let t = self.apply(&z)?;
            // The first half of the step may have solved the system.
            let size = self.dot(&t, &t)?;
            let omega = size.equal(T::zero()).if_else(T::zero(), self.dot(&t, &s)? / &size);
            let x = (&alpha + &omega).is_finite().if_else(&x + &alpha * y + &omega * z, &x);
            let r = s - &omega * t;
            let (next_rho, squares) = (self.dot(shadow, &r)?, self.dot(&r, &r)?);
            let p = &r + &next_rho / rho * (alpha / &omega) * (p - &omega * v);
            Ok((x, (r, p, next_rho), squares))
        })
    }
}
