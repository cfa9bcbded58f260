//! Lends the memory of arguments to foreign code, and takes it back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::argument::{Bound, BoundList, Contents};
use super::host::Passed;
use crate::backend::Arg;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::failure::PendingChecks;
use crate::handle::{Caller, Handle};
use crate::layout::Layout;
use crate::runtime::Allocation;

/// An argument's memory if it has some, and whether that may be written.
type Loan = Option<(Arc<Allocation>, bool)>;

pub(super) struct Loans(SmallVec<[Loan; 8]>);

impl Loans {
    /// Computes each array, dense and in C order, and unshares those that are written.
    pub fn take(bound: &mut [Bound<'_>]) -> Result<Self> {
        let mut loans = SmallVec::new();
        for argument in bound {
            let allocation = match argument.written() {
                Some(handle) => handle.lend_mut()?,
                None => argument.handle().map_or(Ok(None), |handle| handle.lend())?,
            };
            loans.push(allocation.map(|allocation| (allocation, argument.is_written())));
        }
        Ok(Self(loans))
    }

    pub fn checks(bound: &[Bound<'_>]) -> PendingChecks {
        let mut checks = PendingChecks::default();
        bound.iter().filter_map(Bound::handle).for_each(|handle| checks.add(handle.checks()));
        checks
    }

    /// The memory of the argument with a number, if it has elements.
    pub fn of(&self, number: usize) -> Option<&Allocation> {
        self.0[number].as_ref().map(|(allocation, _)| &**allocation)
    }

    pub fn uses(&self) -> impl Iterator<Item = (&Allocation, bool)> + Clone {
        self.0.iter().flatten().map(|(allocation, is_written)| (&**allocation, *is_written))
    }

    pub fn for_driver<'a>(&'a self, bound: &'a [Bound<'_>]) -> impl Iterator<Item = Arg<'a>> {
        bound.iter().zip(&self.0).map(|pair| match pair {
            (Bound::Scalar(scalar), _) => Arg::Bytes(scalar.bytes()),
            (Bound::Local(bytes), _) => Arg::Local(*bytes),
            (_, Some((allocation, _))) => Arg::Buffer(&allocation.memory),
            (_, None) => Arg::Null,
        })
    }

    pub fn for_host(&self, bound: &[Bound<'_>]) -> Vec<Passed> {
        let passed = bound.iter().zip(&self.0).map(|(bound, loan)| match (bound, bound.handle()) {
            (Bound::Scalar(scalar), _) => Passed::Scalar(*scalar),
            (_, None) => Passed::Null,
            (_, Some(handle)) => Passed::Array {
                memory: loan.as_ref().map(|(allocation, _)| allocation.memory.clone()),
                dtype: bound.dtype(),
                bytes: handle.len() * handle.dtype().size(),
                is_written: bound.is_written(),
            },
        });
        passed.collect()
    }

    /// Gives what was written its pending checks, mends its `bool`s unless safe code wrote them, and ends all staging.
    pub fn give_back(self, bound: &mut BoundList<'_>, checks: &PendingChecks, is_safe: bool) -> Result<()> {
        drop(self);
        for handle in bound.iter_mut().filter_map(Bound::written) {
            handle.set_checks(checks);
            if handle.dtype() == DType::Bool && !is_safe && handle.len() > 0 {
                *handle = handle.reinterpreted(DType::Bool, Layout::dense(handle.shape()))?;
            }
        }
        end_staging(bound)
    }
}

/// Takes back the copies that a kernel has written.
pub(super) fn end_staging(bound: &mut BoundList<'_>) -> Result<()> {
    let mut outcome = Ok(());
    for argument in bound.drain(..) {
        if let Bound::Staged(copy, take_back) = argument {
            outcome = outcome.and(take_back(copy));
        }
    }
    outcome
}

/// Before a user's kernel runs: if it gets a tracked array, a gradient must not pass through what it writes.
#[inline]
pub(super) fn note_no_rule(name: &str, bound: &mut BoundList<'_>) -> Result<()> {
    if !bound.iter().filter_map(Bound::handle).any(Handle::is_tracked) {
        return Ok(());
    } else if bound.iter().any(|own| matches!(own, Bound::Exclusive(_, Contents::Bytes))) {
        // Bytes cannot be tracked, so it cannot wait to see whether they matter.
        let reason = format!(
            "`{name}` has no rule, and writes a `RawBuffer`; give it one with `custom_vjp`, or `detach` what it reads"
        );
        return Err(Error::Gradient { place: Caller::location(), reason });
    }
    let tracked = Vec::from_iter(bound.iter().filter_map(Bound::handle).filter(|own| own.is_tracked()).cloned());
    for array in bound.iter_mut().filter_map(Bound::written) {
        array.note_no_rule(name, &Vec::from_iter(&tracked));
    }
    Ok(())
}
