//! What can be passed to a user's kernel.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayRef, IxDyn};
use smallvec::SmallVec;

use super::RawBuffer;
use crate::array::{Element, HostData, HostDataMut, Mirror, OffloadArray, PinnedBuffer, ViewMut, scalar, upload};
use crate::backend::{Backend, Foreign};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::handle::{Caller, Handle, StreamState};
use crate::layout::{Shape, c_order};

/// An argument whose type has been erased.
pub(crate) enum Bound<'a> {
    Scalar(Scalar),
    Null,
    Local(usize),
    Shared(Cow<'a, Handle>, Contents),
    Exclusive(&'a mut Handle, Contents),
    /// A copy for the kernel to write, and what takes it back afterwards.
    Staged(Handle, Box<dyn FnOnce(Handle) -> Result<()> + 'a>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Elements,
    /// Raw memory, which stands for elements of any type.
    Bytes,
}

pub(crate) type BoundList<'a> = SmallVec<[Bound<'a>; 8]>;

impl Bound<'_> {
    pub(super) fn handle(&self) -> Option<&Handle> {
        match self {
            Self::Scalar(_) | Self::Null | Self::Local(_) => None,
            Self::Shared(handle, _) => Some(handle),
            Self::Exclusive(handle, _) => Some(handle),
            Self::Staged(handle, _) => Some(handle),
        }
    }

    pub(super) fn scalar(&self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// That of a scalar has no axes.
    pub(super) fn shape(&self) -> Shape {
        self.handle().map_or_else(Shape::new, |handle| Shape::from_slice(handle.shape()))
    }

    pub(super) fn written(&mut self) -> Option<&mut Handle> {
        match self {
            Self::Exclusive(handle, _) => Some(handle),
            Self::Staged(handle, _) => Some(handle),
            _ => None,
        }
    }

    pub(super) fn is_written(&self) -> bool {
        matches!(self, Self::Exclusive(..) | Self::Staged(..))
    }

    /// The type of a scalar, or of an array's elements.
    pub(super) fn dtype(&self) -> Option<DType> {
        match self {
            Self::Scalar(scalar) => Some(scalar.dtype),
            Self::Shared(_, Contents::Bytes) | Self::Exclusive(_, Contents::Bytes) => None,
            _ => self.handle().map(Handle::dtype),
        }
    }
}

/// Prints it as a log shows it.
impl fmt::Display for Bound<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.handle()) {
            (Self::Scalar(scalar), _) => scalar.fmt(f),
            (Self::Local(bytes), _) => write!(f, "LocalBytes({bytes})"),
            (_, None) => write!(f, "Null"),
            (_, Some(array)) => {
                write!(f, "&{}{}{:?}", if self.is_written() { "mut " } else { "" }, array.dtype(), array.shape())
            }
        }
    }
}

pub(super) mod sealed {
    use super::{Binder, Bound, BoundList, Result};

    pub(crate) trait Bind {
        fn bind<'a>(self, binder: &mut Binder<'_>) -> Result<Bound<'a>>
        where
            Self: 'a;
    }

    pub(crate) trait BindAll {
        fn bind_all<'a>(self, binder: &mut Binder<'_>, bound: &mut BoundList<'a>) -> Result<()>
        where
            Self: 'a;
    }
}

/// The null pointer, as an argument of a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Null;

/// So many bytes of local memory, as the argument for an OpenCL kernel's `local` pointer.
///
/// For a kernel with one such pointer, [`Launch::local_bytes`](crate::Launch::local_bytes) does the same, and on CUDA too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalBytes(pub usize);

/// One argument of [`Stream::invoke`](crate::Stream::invoke).
///
/// | argument | the kernel receives |
/// |---|---|
/// | a number or `bool` | its value |
/// | `&OffloadArray`, `&Mirror` | a pointer to read |
/// | `&mut OffloadArray`, `&mut Mirror`, `&mut ViewMut` | a pointer to read and write |
/// | `&[T]`, `&[T; N]`, `&Vec`, `&PinnedBuffer`, or a borrowed ndarray | a pointer to a copy; on the CPU device, to dense data itself |
/// | the same with `&mut` | the same, and a copy is copied back before `invoke` returns |
/// | `&RawBuffer`, `&mut RawBuffer` | a pointer to elements of any type |
/// | `&gl::Buffer`, `&mut gl::Buffer` | a pointer to OpenGL's memory, or to a copy |
/// | [`LocalBytes`] | a pointer to local memory |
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

/// Brings arguments to a stream's device. It must be dropped after them, and after their kernel has been queued.
pub(crate) struct Binder<'a> {
    state: &'a StreamState,
    /// Whether it may be used where it lies, and whether some has been.
    can_lend: bool,
    has_lent: bool,
    /// What keeps the arguments usable, until the kernel has been queued.
    #[cfg(feature = "gl")]
    kept: Vec<std::rc::Rc<dyn std::any::Any>>,
}

impl<'a> Binder<'a> {
    pub(super) fn copying(state: &'a StreamState) -> Self {
        Self {
            state,
            can_lend: false,
            has_lent: false,
            #[cfg(feature = "gl")]
            kept: Vec::new(),
        }
    }

    /// On the CPU device it lends dense host data. It must be dropped before the arguments' borrow ends.
    pub(super) fn lending(state: &'a StreamState) -> Self {
        let runtime = &state.engine().runtime;
        let mut binder = Self::copying(state);
        binder.can_lend =
            runtime.specs.backend == Backend::Cpu && runtime.check_can_wait().is_ok() && !Caller::is_in_a_body();
        binder
    }

    #[cfg(feature = "gl")]
    pub(crate) fn stream(&self) -> &StreamState {
        self.state
    }

    #[cfg(feature = "gl")]
    pub(crate) fn keep(&mut self, guard: std::rc::Rc<dyn std::any::Any>) {
        self.kept.push(guard);
    }

    /// A kernel in C may leave any byte in a `bool`, so those are copied.
    fn lend<T: Element>(&mut self, start: *const T, view: &ArrayRef<T, IxDyn>) -> Option<Handle> {
        let is_fit = view.is_standard_layout() && !view.is_empty() && T::DTYPE != DType::Bool;
        (self.can_lend && is_fit).then(|| {
            self.has_lent = true;
            // SAFETY: this is the CPU device. The array is dropped with the arguments, and `drop` waits for the work on it.
            unsafe { self.state.borrow(Arc::new(Foreign(start as usize)), view.shape(), T::DTYPE) }
        })
    }
}

impl Drop for Binder<'_> {
    fn drop(&mut self) {
        if self.has_lent {
            // A queue that is broken has still run its jobs.
            let _ = self.state.timeline().queue.finish();
        }
    }
}

fn copied_in<'a, T: Element>(binder: &mut Binder<'_>, host: &(impl HostData<T> + ?Sized)) -> Result<Bound<'a>> {
    let view = host.elements();
    let handle = binder.lend(view.as_ptr(), &view).map_or_else(|| upload(binder.state, view), Ok)?;
    Ok(Bound::Shared(Cow::Owned(handle), Contents::Elements))
}

fn copied_in_and_out<'a, T: Element>(
    binder: &mut Binder<'_>,
    host: &'a mut (impl HostDataMut<T> + ?Sized),
) -> Result<Bound<'a>> {
    Caller::check_outside_bodies("copies an argument back to the host")?;
    let mut view = host.elements_mut();
    if let Some(lent) = binder.lend(view.as_mut_ptr(), &view) {
        return Ok(Bound::Staged(
            lent,
            Box::new(|written| written.check_untracked("reads").and(written.checks().wait())),
        ));
    }
    let copy = upload(binder.state, host.elements())?;
    Ok(Bound::Staged(copy, Box::new(|written| OffloadArray::<T>::new(written).copy_to(host))))
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty, |$argument:pat_param, $state:pat_param| $bound:expr;)*) => {$(
        impl<$($generics)*> Argument for $type {}
        impl<$($generics)*> sealed::Bind for $type {
            fn bind<'a>(self, $state: &mut Binder<'_>) -> Result<Bound<'a>>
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
    [] LocalBytes, |LocalBytes(bytes), _| Ok(Bound::Local(bytes));
    [] &RawBuffer, |raw, _| Ok(Bound::Shared(Cow::Borrowed(&raw.bytes.handle), Contents::Bytes));
    [] &mut RawBuffer, |raw, _| Ok(Bound::Exclusive(&mut raw.bytes.handle, Contents::Bytes));
    [A: Argument] Option<A>, |option, binder| option.map_or(Ok(Bound::Null), |argument| argument.bind(binder));
    [T: Element] &OffloadArray<T>, |array, _| Ok(Bound::Shared(Cow::Borrowed(&array.handle), Contents::Elements));
    [T: Element] &mut OffloadArray<T>, |array, _| Ok(Bound::Exclusive(&mut array.handle, Contents::Elements));
    [T: Element, H: ?Sized] &Mirror<'_, T, H>, |mirror, _| Ok(Bound::Shared(Cow::Borrowed(&mirror.handle), Contents::Elements));
    [T: Element, H: ?Sized] &mut Mirror<'_, T, H>, |mirror, _| Ok(Bound::Exclusive(&mut mirror.handle, Contents::Elements));
    [T: Element] &mut ViewMut<'_, T>, |view, _| {
        let copy = view.view().handle.copied(&c_order(view.shape().len()));
        Ok(Bound::Staged(copy, Box::new(|written| view.try_assign(OffloadArray::<T>::new(written)))))
    };
}

macro_rules! host_arguments {
    ($([$($generics:tt)*] [$($writable:tt)*] $type:ty;)*) => {$(
        arguments! {
            [T: Element, $($generics)* $($writable)*] &mut $type, |host, binder| copied_in_and_out::<T>(binder, host);
            [T: Element, $($generics)*] &$type, |host, binder| copied_in::<T>(binder, host);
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
            fn bind_all<'a>(self, binder: &mut Binder<'_>, bound: &mut BoundList<'a>) -> Result<()>
            where
                Self: 'a,
            {
                let ($($name,)*) = self;
                $(bound.push($name.bind(binder)?);)*
                Ok(())
            }
        }
    };
}
tuple!();
super::for_tuples!(tuple);
