//! What can stand beside an array in an operation.

use std::borrow::Cow;

use ndarray::{ArrayBase, ArrayRef, ArrayViewD, Data, Dimension};
use num_complex::Complex;

use super::element::scalar;
use super::host::sealed::Read;
use super::host::upload;
use super::{Element, Float, Mirror, OffloadArray, PinnedBuffer, ViewMut};
use crate::error::{OrPanic, Result};
use crate::handle::{Input, StreamState};

pub(super) mod sealed {
    pub(crate) trait ToInput<T> {
        /// Host data is copied to the stream's device.
        fn to_input(&self, state: &super::StreamState) -> super::Result<super::Input<'_>>;
    }
}

/// The other side of an operation on an array of `T`: a scalar `T`, an array of `T` (owned or borrowed), borrowed
/// [`HostData`](crate::HostData), or one of ndarray's arrays. Shapes broadcast as in NumPy.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an operand of an array of `{T}`",
    note = "element types never mix silently: convert an array with `.cast()`, write `2.0` and not `2` for a float, and borrow host data with `&`"
)]
pub trait Operand<T>: Factor<T> {}

/// The right side of `*` and `/`: any [`Operand`], and for a complex array a real one too.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot multiply or divide an array of `{T}`",
    note = "element types never mix silently: convert an array with `.cast()`, write `2.0` and not `2` for a float, and borrow host data with `&`"
)]
pub trait Factor<T>: sealed::ToInput<T> {}

impl<T: Element> OffloadArray<T> {
    /// An operand as an array. Host data is copied to the stream's device.
    #[track_caller]
    pub(crate) fn operand(state: &StreamState, operand: impl Operand<T>) -> Result<Self> {
        match operand.to_input(state)? {
            Input::Array(handle) => Ok(Self::new(handle.into_owned())),
            Input::Scalar(scalar) => state.constant(&[], &[], scalar).map(Self::new),
        }
    }

    /// The same, on that very stream. An array of another device is refused under the operation's name.
    #[track_caller]
    pub(crate) fn operand_on(state: &StreamState, name: &'static str, operand: impl Operand<T>) -> Result<Self> {
        let array = Self::operand(state, operand)?;
        state.check_device(name, array.handle.stream()).map(|()| Self::new(array.handle.moved_to(state)))
    }

    #[track_caller]
    pub(crate) fn beside(&self, operand: impl Operand<T>) -> Self {
        Self::operand(self.handle.stream(), operand).or_panic()
    }
}

fn host_input<T: Element>(state: &StreamState, host: ArrayViewD<'_, T>) -> Result<Input<'static>> {
    // Like any other failure of the device, a failed copy is reported by the read.
    let handle = upload(state, host.view()).or_else(|error| {
        state.report(&error);
        state.failed(host.shape(), T::DTYPE, error)
    })?;
    Ok(Input::Array(Cow::Owned(handle)))
}

macro_rules! operands {
    ($([$($generics:tt)*] $type:ty, |$operand:ident, $state:pat_param| $input:expr;)*) => {$(
        impl<T: Element, $($generics)*> Operand<T> for $type {}
        operands!(@factor [T: Element, $($generics)*] T, $type, $operand, $state, $input);
        operands!(@factor [T: Float, $($generics)*] Complex<T>, $type, $operand, $state, $input);
    )*};
    (@factor [$($generics:tt)*] $element:ty, $type:ty, $operand:ident, $state:pat_param, $input:expr) => {
        impl<$($generics)*> Factor<$element> for $type {}
        impl<$($generics)*> sealed::ToInput<$element> for $type {
            fn to_input(&self, $state: &StreamState) -> Result<Input<'_>> {
                let $operand = self;
                $input
            }
        }
    };
}
operands! {
    [] T, |value, _| Ok(Input::Scalar(scalar(*value)));
    [] OffloadArray<T>, |array, _| Ok(array.input());
    [] &OffloadArray<T>, |array, _| Ok(array.input());
    [] &mut OffloadArray<T>, |array, _| Ok(array.input());
    [H: ?Sized] &Mirror<'_, T, H>, |mirror, _| Ok(mirror.input());
    [] &ViewMut<'_, T>, |view, _| Ok(Input::Array(Cow::Owned(view.view().handle)));
    [] &[T], |host, state| host_input(state, host.elements());
    [const N: usize] &[T; N], |host, state| host_input(state, host.elements());
    [] &Vec<T>, |host, state| host_input(state, host.elements());
    [] &PinnedBuffer<T>, |host, state| host_input(state, host.elements());
    [D: Dimension] &ArrayRef<T, D>, |host, state| host_input(state, host.elements());
    [S: Data<Elem = T>, D: Dimension] &ArrayBase<S, D, T>, |host, state| host_input(state, host.elements());
    [S: Data<Elem = T>, D: Dimension] ArrayBase<S, D, T>, |host, state| host_input(state, host.elements());
}
