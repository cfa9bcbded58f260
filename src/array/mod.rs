//! The typed array: checks shapes, and builds pending values.

mod assemble;
mod axes;
mod blocks;
mod broadcast;
mod complex;
mod create;
mod element;
mod host;
mod maths;
mod mirror;
mod operand;
mod operators;
mod over;
mod parts;
mod pinned;
mod points;
mod polynomial;
mod print;
mod random;
mod reduce;
mod repeat;
mod select;
mod shapes;
mod statistics;
mod views;
mod write;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

pub use assemble::{Pad, concatenate, stack};
pub use axes::Axes;
pub(crate) use axes::chosen_axes;
pub use broadcast::{broadcast_arrays, broadcast_shapes, meshgrid};
pub use element::{Bits, Element, Float, Floating, Inexact, Integer, Number, Real, RealFloating};
pub(crate) use element::{Wide, WideFloat, WidePart, as_bytes, epsilon, narrowed, nearest, scalar, widened, zeroed};
pub(crate) use host::upload;
pub use host::{HostData, HostDataMut};
pub use mirror::Mirror;
pub use operand::{Factor, Operand};
pub(crate) use operators::for_scalars_on_the_left;
pub use over::Over;
pub use parts::Sections;
pub use pinned::PinnedBuffer;
pub(crate) use points::offsets;
pub use random::Random;
pub use select::Indices;
pub(crate) use shapes::lengths_and_order;
pub use shapes::{IntoShape, IntoSlice};
pub use write::ViewMut;

use crate::dtype::{DType, Scalar};
use crate::error::{OrPanic, Result};
use crate::exec::Explanation;
use crate::handle::{Handle, Input, KeptList, Rule};
use crate::ir::Op;
use crate::layout::check_axis;
use crate::stream::{Device, Stream};

/// What `maths` and `complex` are written for here.
type Subject<T> = OffloadArray<T>;

/// An n-dimensional array on a device.
///
/// An array is a value: it changes only through `&mut`, and clones and views cost O(1) and never see a later write.
/// Operations are deferred, so that they fuse into few kernels; a read such as [`to_vec`](Self::to_vec) runs them.
///
/// ```
/// # use offload_array::prelude::*;
/// let stream = Device::best()?.new_stream()?;
/// let mut a = stream.array(&[1.0_f32, 2.0, 3.0])?;
/// let before = a.clone();
/// a += 2.0 * before.reverse();
/// assert_eq!(a.to_vec()?, [7.0, 6.0, 5.0]);
/// assert_eq!(before.sum().item()?, 6.0);
/// # Ok::<(), offload_array::Error>(())
/// ```
///
/// # Panics
/// An operator, or a method that returns an array or nothing, panics at the caller's line if shapes, axes or devices
/// do not fit. Operators, `slice` and `assign` have `try_` twins that return the error.
#[must_use = "an array that is dropped unread is never computed"]
pub struct OffloadArray<T> {
    pub(crate) handle: Handle,
    element: PhantomData<fn() -> T>,
}

impl<T> OffloadArray<T> {
    pub(crate) fn new(handle: Handle) -> Self {
        Self { handle, element: PhantomData }
    }

    pub(crate) fn input(&self) -> Input<'_> {
        Input::Array(Cow::Borrowed(&self.handle))
    }
}

impl<T: Element> OffloadArray<T> {
    /// The length of each axis.
    #[doc(alias("dim"))]
    pub fn shape(&self) -> &[usize] {
        self.handle.shape()
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[doc(alias("size"))]
    pub fn len(&self) -> usize {
        self.handle.len()
    }

    /// The length of one axis.
    #[track_caller]
    pub fn len_of(&self, axis: ndarray::Axis) -> usize {
        check_axis("measure", self.shape(), axis.0).or_panic();
        self.shape()[axis.0]
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The stream that operations on this array run on.
    pub fn stream(&self) -> Stream {
        Stream { state: self.handle.stream().clone() }
    }

    /// The device that it lives on.
    pub fn device(&self) -> Device {
        self.stream().device()
    }

    /// Starts computing this array, without waiting. Returns its failure if that is known already.
    pub fn eval(&self) -> Result<()> {
        self.handle.eval()
    }

    /// The program that [`eval`](Self::eval) would run now. It compiles and runs nothing.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let x = Device::best()?.new_stream()?.array(&[1.0_f32; 1000])?;
    /// let explanation = (&x * 2.0 + 1.0).sqrt().explain()?;
    /// assert_eq!((explanation.kernels.len(), explanation.kernels[0].new_bytes), (1, 4000));
    /// // 1. src/main.rs:3:36: %2 = mul_add_sqrt_f32_contiguous(%3) at 1000 points; %2 is asked for, and takes 4000 bytes
    /// println!("{explanation}");
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn explain(&self) -> Result<Explanation> {
        self.handle.explain()
    }

    /// The same values on another stream: O(1) on one device, and a copy through the host between two.
    #[track_caller]
    pub fn to_stream(&self, stream: &Stream) -> Result<Self> {
        if stream.device() == self.device() {
            return Ok(Self::new(self.handle.moved_to(&stream.state)));
        }
        let moved = stream.array(&self.detach().to_ndarray()?)?.handle;
        Ok(Self::new(moved.noted([&self.handle], || (Rule::Moved(self.handle.stream().clone()), KeptList::new()))))
    }

    /// The same elements, as a constant for every [gradient](crate::grad) that is being taken. It costs O(1).
    #[doc(alias("stop_gradient", "no_grad"))]
    pub fn detach(&self) -> Self {
        Self::new(self.handle.detach())
    }

    /// Converts each element as Rust's `as` does. To `bool` it is `!= 0`; a complex number gives its real part to
    /// any other real type.
    #[track_caller]
    #[doc(alias("astype"))]
    pub fn cast<U: Element>(&self) -> OffloadArray<U> {
        if U::DTYPE == T::DTYPE { OffloadArray::new(self.handle.clone()) } else { self.unary("cast", Op::Cast) }
    }

    #[track_caller]
    pub(crate) fn apply<U: Element>(
        &self,
        name: &'static str,
        op: Op,
        inputs: &[Input<'_>],
    ) -> Result<OffloadArray<U>> {
        self.handle.stream().map(name, op, inputs, U::DTYPE).map(OffloadArray::new)
    }

    #[track_caller]
    pub(crate) fn unary<U: Element>(&self, name: &'static str, op: Op) -> OffloadArray<U> {
        self.apply(name, op, &[self.input()]).or_panic()
    }

    #[track_caller]
    pub(crate) fn ternary<U: Element>(
        &self,
        name: &'static str,
        op: Op,
        second: impl Operand<U>,
        third: impl Operand<U>,
    ) -> OffloadArray<U> {
        let state = self.handle.stream();
        self.apply(name, op, &[self.input(), second.to_input(state).or_panic(), third.to_input(state).or_panic()])
            .or_panic()
    }

    #[track_caller]
    fn try_binary<U: Element>(&self, name: &'static str, op: Op, right: &impl Factor<T>) -> Result<OffloadArray<U>> {
        self.combined(name, op, right.to_input(self.handle.stream())?)
    }

    #[track_caller]
    pub(crate) fn combined<U: Element>(&self, name: &'static str, op: Op, right: Input<'_>) -> Result<OffloadArray<U>> {
        match right {
            Input::Scalar(exponent) if op == Op::Pow && exponent.parts() == Some([2.0, 0.0]) => {
                self.apply(name, Op::Mul, &[self.input(), self.input()])
            }
            _ => self.apply(name, op, &[self.input(), right]),
        }
    }

    #[track_caller]
    pub(crate) fn binary<U: Element>(&self, name: &'static str, op: Op, right: impl Factor<T>) -> OffloadArray<U> {
        self.try_binary(name, op, &right).or_panic()
    }

    /// `left op self`, on this array's stream.
    #[track_caller]
    fn reflected<U: Element>(&self, name: &'static str, op: Op, left: impl Factor<T>) -> OffloadArray<U> {
        match left.to_input(self.handle.stream()).or_panic() {
            // The same bits, in fewer instructions.
            Input::Scalar(one) if op == Op::Div && T::DTYPE.is_float() && one.parts() == Some([1.0, 0.0]) => {
                self.unary(name, Op::Recip)
            }
            left => self.apply(name, op, &[left, self.input()]).or_panic(),
        }
    }

    /// `self op number`, with the number in this array's own type.
    #[track_caller]
    fn with_number<U: Element>(&self, name: &'static str, op: Op, number: i128) -> OffloadArray<U> {
        self.apply(name, op, &[self.input(), Input::Scalar(Scalar::integer(T::DTYPE, number))]).or_panic()
    }
}

impl<T> Clone for OffloadArray<T> {
    fn clone(&self) -> Self {
        Self::new(self.handle.clone())
    }
}

/// Prints the type, shape and device, and computes nothing.
impl<T: Element> fmt::Debug for OffloadArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OffloadArray<{}> of shape {:?} on {}", T::DTYPE, self.shape(), self.device())
    }
}
