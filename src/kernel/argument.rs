//! What can be passed to a user's kernel.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::array::{Element, HostData, HostDataMut, Mirror, OffloadArray, PinnedBuffer, ViewMut, scalar, upload};
use crate::dtype::Scalar;
use crate::error::Result;
use crate::fusion::{Handle, Lane};
use crate::layout::c_order;

/// An argument whose type has been erased.
pub enum Bound<'a> {
    Scalar(Scalar),
    Null,
    Shared(Cow<'a, Handle>),
    Exclusive(&'a mut Handle),
    /// A copy for the kernel to write, and what takes it back afterwards.
    Staged(Handle, Box<dyn FnOnce(Handle) -> Result<()> + 'a>),
}

pub type BoundList<'a> = SmallVec<[Bound<'a>; 8]>;

impl Bound<'_> {
    pub(super) fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Scalar(_) | Self::Null => None,
            Self::Shared(handle) => Some(handle),
            Self::Exclusive(handle) => Some(handle),
            Self::Staged(handle, _) => Some(handle),
        }
    }

    pub(super) fn written(&mut self) -> Option<&mut Handle> {
        match self {
            Self::Exclusive(handle) => Some(handle),
            Self::Staged(handle, _) => Some(handle),
            _ => None,
        }
    }
}

pub(super) mod sealed {
    use super::{Bound, BoundList, Lane, Result};

    pub trait Bind {
        /// Host data is copied to the device of `lane`.
        fn bind<'a>(self, lane: &Lane) -> Result<Bound<'a>>
        where
            Self: 'a;
    }

    pub trait BindAll {
        fn bind_all<'a>(self, lane: &Lane, bound: &mut BoundList<'a>) -> Result<()>
        where
            Self: 'a;
    }
}

/// The null pointer, as an argument of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Null;

/// One argument of [`Stream::invoke`](crate::Stream::invoke).
///
/// | argument | the kernel receives |
/// |---|---|
/// | a number or `bool` | its value |
/// | `&OffloadArray`, `&Mirror` | a pointer to read |
/// | `&mut OffloadArray`, `&mut Mirror`, `&mut ViewMut` | a pointer to read and write |
/// | `&[T]`, `&[T; N]`, `&Vec`, `&PinnedBuffer`, or a borrowed ndarray | a pointer to a copy |
/// | the same with `&mut` | a pointer to a copy, which is copied back before `invoke` returns |
/// | [`Null`], `None` | the null pointer |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a kernel",
    note = "borrow arrays and host data with `&` or `&mut`, and give `usize` a fixed width such as `u32`"
)]
pub trait Argument: sealed::Bind {}

/// A tuple of up to 32 [`Argument`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of kernel arguments",
    note = "one argument is `(x,)`"
)]
pub trait Arguments: sealed::BindAll {}

fn copied_in<'a, T: Element>(lane: &Lane, host: &(impl HostData<T> + ?Sized)) -> Result<Bound<'a>> {
    Ok(Bound::Shared(Cow::Owned(upload(lane, host.elements())?)))
}

fn copied_in_and_out<'a, T: Element>(lane: &Lane, host: &'a mut (impl HostDataMut<T> + ?Sized)) -> Result<Bound<'a>> {
    let copy = upload(lane, host.elements())?;
    Ok(Bound::Staged(copy, Box::new(|written| OffloadArray::<T>::new(written).copy_to(host))))
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty, |$argument:pat_param, $lane:pat_param| $bound:expr;)*) => {$(
        impl<$($generics)*> Argument for $type {}
        impl<$($generics)*> sealed::Bind for $type {
            fn bind<'a>(self, $lane: &Lane) -> Result<Bound<'a>>
            where
                Self: 'a,
            {
                let $argument = self;
                $bound
            }
        }
    )*};
}
arguments! {
    [T: Element] T, |value, _| Ok(Bound::Scalar(scalar(value)));
    [] Null, |_, _| Ok(Bound::Null);
    [A: Argument] Option<A>, |option, lane| option.map_or(Ok(Bound::Null), |argument| argument.bind(lane));
    [T: Element] &OffloadArray<T>, |array, _| Ok(Bound::Shared(Cow::Borrowed(&array.handle)));
    [T: Element] &mut OffloadArray<T>, |array, _| Ok(Bound::Exclusive(&mut array.handle));
    [T: Element, H: ?Sized] &Mirror<'_, T, H>, |mirror, _| Ok(Bound::Shared(Cow::Borrowed(&mirror.handle)));
    [T: Element, H: ?Sized] &mut Mirror<'_, T, H>, |mirror, _| Ok(Bound::Exclusive(&mut mirror.handle));
    [T: Element] &mut ViewMut<'_, T>, |view, _| {
        let copy = view.view().handle.copied(&c_order(view.shape().len()));
        Ok(Bound::Staged(copy, Box::new(|written| view.try_assign(OffloadArray::<T>::new(written)))))
    };
}

macro_rules! host_arguments {
    ($([$($generics:tt)*] [$($writable:tt)*] $type:ty;)*) => {$(
        arguments! {
            [T: Element, $($generics)* $($writable)*] &mut $type, |host, lane| copied_in_and_out::<T>(lane, host);
            [T: Element, $($generics)*] &$type, |host, lane| copied_in::<T>(lane, host);
        }
    )*};
}
host_arguments! {
    [] [] [T];
    [const N: usize] [] [T; N];
    [] [] Vec<T>;
    [] [] PinnedBuffer<T>;
    [D: ndarray::Dimension] [] ndarray::ArrayRef<T, D>;
    [D: ndarray::Dimension, S: ndarray::Data<Elem = T>] [+ ndarray::DataMut] ndarray::ArrayBase<S, D, T>;
}

macro_rules! tuple {
    ($($name:ident)*) => {
        impl<$($name: Argument),*> Arguments for ($($name,)*) {}
        impl<$($name: Argument),*> sealed::BindAll for ($($name,)*) {
            #[allow(non_snake_case, unused_variables)]
            fn bind_all<'a>(self, lane: &Lane, bound: &mut BoundList<'a>) -> Result<()>
            where
                Self: 'a,
            {
                let ($($name,)*) = self;
                $(bound.push($name.bind(lane)?);)*
                Ok(())
            }
        }
    };
}
tuple!();
super::for_tuples!(tuple);
