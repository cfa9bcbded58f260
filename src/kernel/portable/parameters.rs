//! What a portable kernel can take, and what can be passed for it.

use super::trace::{self, Extent, Given};
use super::{Buf, BufMut, Val};
use crate::array::{Element, Mirror, OffloadArray, PinnedBuffer, ViewMut};
use crate::ir::procedure::{Array, Space};
use crate::kernel::for_tuples;

pub(super) mod sealed {
    pub(crate) trait Declare {
        fn declare(number: usize) -> Self;
    }

    pub(crate) trait DeclareAll {
        fn declare() -> Self;
    }

    pub(crate) trait Fills<P> {}
}

/// One parameter of a portable kernel: a scalar [`Val`], a [`Buf`] or a [`BufMut`].
pub trait Parameter: sealed::Declare {}

/// A tuple of up to 32 [`Parameter`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of `Val`s, `Buf`s and `BufMut`s",
    note = "one parameter is `(x,): (Buf<f32>,)`"
)]
pub trait Parameters: sealed::DeclareAll {}

/// What [`Stream::run`](crate::Stream::run) takes for the parameter `P`.
///
/// | parameter | argument |
/// |---|---|
/// | `Val<T>` | a `T` |
/// | `Buf<T>` | `&OffloadArray<T>`, `&Mirror`, or borrowed host data, which is copied in |
/// | `BufMut<T>` | the same with `&mut`, or `&mut ViewMut<T>`; host data is copied back before `run` returns |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the argument for a `{P}`",
    note = "a `Val<T>` takes a `T`, a `Buf<T>` an array of `T` with `&`, and a `BufMut<T>` one with `&mut`"
)]
pub trait Argument<P>: crate::Argument + sealed::Fills<P> {}

/// A tuple with one [`Argument`] for each of the parameters `P`.
#[diagnostic::on_unimplemented(
    message = "the arguments `{Self}` do not fit the parameters `{P}`",
    note = "a `Val<T>` takes a `T`, a `Buf<T>` an array of `T` with `&`, and a `BufMut<T>` one with `&mut`"
)]
pub trait Arguments<P>: crate::Arguments + sealed::Fills<P> {}

impl<T: Element> Parameter for Val<T> {}
impl<T: Element> sealed::Declare for Val<T> {
    fn declare(number: usize) -> Self {
        trace::with(|trace, place| {
            let value = trace.given(Given::Scalar(number), T::DTYPE, place);
            trace.val(value)
        })
    }
}

fn buffer<T: Element>(number: usize, written: bool) -> Buf<T> {
    trace::with(|trace, place| {
        let array = Array { dtype: T::DTYPE, space: Space::Global { written } };
        let array = trace.add_array(array, Extent::Parameter { number, rank: None, least_rank: 0 }, place);
        trace.buf(array)
    })
}

impl<T: Element> Parameter for Buf<T> {}
impl<T: Element> sealed::Declare for Buf<T> {
    fn declare(number: usize) -> Self {
        buffer(number, false)
    }
}

impl<T: Element> Parameter for BufMut<T> {}
impl<T: Element> sealed::Declare for BufMut<T> {
    fn declare(number: usize) -> Self {
        Self(buffer(number, true))
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $argument:ty => $parameter:ident;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Argument<$parameter<T>> for $argument {}
        impl<T: Element, $($generics)*> sealed::Fills<$parameter<T>> for $argument {}
    )*};
}

macro_rules! arrays {
    ($([$($generics:tt)*] [$($writable:tt)*] $type:ty;)*) => {$(
        arguments! {
            [$($generics)*] &$type => Buf;
            [$($generics)* $($writable)*] &mut $type => BufMut;
        }
    )*};
}

arguments! {
    [] T => Val;
    [] &mut ViewMut<'_, T> => BufMut;
}

arrays! {
    [] [] OffloadArray<T>;
    [H: ?Sized] [] Mirror<'_, T, H>;
    [] [] [T];
    [const N: usize] [] [T; N];
    [] [] Vec<T>;
    [] [] PinnedBuffer<T>;
    [D: ndarray::Dimension] [] ndarray::ArrayRef<T, D>;
    [D: ndarray::Dimension, S: ndarray::Data<Elem = T>] [+ ndarray::DataMut] ndarray::ArrayBase<S, D, T>;
}

macro_rules! tuple {
    ($($parameter:ident $argument:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($parameter: Parameter),*> Parameters for ($($parameter,)*) {}
        impl<$($parameter: Parameter),*> sealed::DeclareAll for ($($parameter,)*) {
            fn declare() -> Self {
                let mut numbers = 0..;
                ($($parameter::declare(numbers.next().unwrap_or_default()),)*)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($parameter, $argument: Argument<$parameter>),*> Arguments<($($parameter,)*)> for ($($argument,)*) {}
        impl<$($parameter, $argument: Argument<$parameter>),*> sealed::Fills<($($parameter,)*)> for ($($argument,)*) {}
    };
}

for_tuples!(tuple, in pairs);
