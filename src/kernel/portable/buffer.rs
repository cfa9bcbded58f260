//! The arrays of a kernel that is being traced. Every index is checked.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use ndarray::Axis;

use super::trace::{self, Extent, Given, Place, Token, Trace, TracedSite};
use super::value::handles;
use super::value::sealed::Term;
use super::{Operand, Val, Var};
use crate::array::{Element, Real};
use crate::dtype::{DType, Scalar};
use crate::ir::procedure::{self, Formula, Site, Space, Statement};
use crate::ir::{Op, Value};

/// An array that a kernel reads.
///
/// An index that is out of range touches no memory, and fails the kernel's outputs with
/// [`Error::OutOfRange`](crate::Error::OutOfRange).
pub struct Buf<T> {
    token: Token,
    element: PhantomData<T>,
}

/// An array that a kernel reads and writes: an argument, or [local](super::Builder::local) or
/// [private](super::Builder::private) memory. It dereferences to a [`Buf`].
pub struct BufMut<T>(pub(super) Buf<T>);

handles!(Buf, BufMut);

mod sealed {
    pub(crate) trait Coordinates {
        /// Whether it counts all elements, and not along each axis.
        const IS_FLAT: bool = false;

        fn terms(&self) -> Vec<super::Term>;
    }
}

/// Where an element is. One `i64`, `Val<i64>` or `Var<i64>` counts all elements in C order; an array or a tuple of
/// them has one for each axis.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index of a kernel's array",
    note = "an index is an `i64` or a `Val<i64>`, or for several axes an array or a tuple of them"
)]
pub trait Index: sealed::Coordinates {}

macro_rules! indices {
    ($([$($generics:tt)*] $type:ty, $is_flat:literal, |$index:pat_param| $terms:expr;)*) => {$(
        impl<$($generics)*> Index for $type {}
        impl<$($generics)*> sealed::Coordinates for $type {
            const IS_FLAT: bool = $is_flat;

            fn terms(&self) -> Vec<Term> {
                let $index = self;
                $terms
            }
        }
    )*};
}

fn term(coordinate: &impl Operand<i64>) -> Term {
    coordinate.term()
}

indices! {
    [] i64, true, |index| vec![term(index)];
    [] Val<i64>, true, |index| vec![term(index)];
    [] Var<i64>, true, |index| vec![term(index)];
    [I: Operand<i64>, const N: usize] [I; N], false, |index| index.iter().map(term).collect();
    [I: Operand<i64>, J: Operand<i64>] (I, J), false, |(i, j)| vec![term(i), term(j)];
    [I: Operand<i64>, J: Operand<i64>, K: Operand<i64>] (I, J, K), false, |(i, j, k)| vec![term(i), term(j), term(k)];
    [I: Operand<i64>, J: Operand<i64>, K: Operand<i64>, L: Operand<i64>] (I, J, K, L), false,
        |(i, j, k, l)| vec![term(i), term(j), term(k), term(l)];
}

/// An element that can be changed atomically: a 32-bit or 64-bit integer or float.
pub trait Atomic: Real {}

impl Atomic for i32 {}
impl Atomic for u32 {}
impl Atomic for i64 {}
impl Atomic for u64 {}
impl Atomic for f32 {}
impl Atomic for f64 {}

impl Trace {
    pub(super) fn buf<T>(&self, array: usize) -> Buf<T> {
        Buf { token: self.token(array), element: PhantomData }
    }

    fn site(&mut self, array: usize, axis: Option<usize>, place: Place) -> Site {
        self.sites.push(TracedSite { place, array, axis });
        self.sites.len() as Site
    }

    /// The length of an axis, or the number of all elements.
    fn len(&mut self, array: usize, axis: Option<usize>, place: Place) -> Value {
        let len = match (&mut self.arrays[array].extent, axis) {
            (&mut Extent::Parameter { number, .. }, None) => return self.given(Given::Len(number), DType::I64, place),
            (Extent::Parameter { number, least_rank, .. }, Some(axis)) => {
                *least_rank = axis.saturating_add(1).max(*least_rank);
                let given = Given::AxisLen(*number, axis);
                return self.given(given, DType::I64, place);
            }
            (Extent::Fixed(shape), None) => Some(shape.iter().product()),
            (Extent::Fixed(shape), Some(axis)) => shape.get(axis).copied(),
        };
        if len.is_none() {
            self.refuse(place, format!("the array has no axis {}", axis.unwrap_or(0)));
        }
        self.index(len.unwrap_or(0), place)
    }

    fn insist_on_rank(&mut self, array: usize, wanted: usize, place: Place) {
        let known = match &mut self.arrays[array].extent {
            Extent::Parameter { rank, .. } => *rank.get_or_insert(wanted),
            Extent::Fixed(shape) => shape.len(),
        };
        if known != wanted {
            self.refuse(place, format!("this takes an array of {known} axes for one of {wanted}"));
        }
    }

    /// Checks an index. `None` after a misuse.
    fn element<I: Index>(&mut self, token: Token, index: &I, place: Place) -> Option<procedure::Element> {
        let (array, terms) = (self.array(token, place)?, index.terms());
        if !I::IS_FLAT {
            self.insist_on_rank(array, terms.len(), place);
        }
        let mut address: Option<(Value, Value)> = None;
        for (axis, term) in terms.iter().enumerate() {
            let axis = (!I::IS_FLAT).then_some(axis);
            let (index, len, site) =
                (self.term(term, place), self.len(array, axis, place), self.site(array, axis, place));
            let holds = self.define(Formula::Check { index, len, site }, DType::Bool, place);
            address = Some(address.map_or((index, holds), |(offset, guard)| {
                let start = self.apply(Op::Mul, &[offset, len], DType::I64, place);
                let offset = self.apply(Op::Add, &[start, index], DType::I64, place);
                (offset, self.apply(Op::And, &[guard, holds], DType::Bool, place))
            }));
        }
        // An array of no axes has one element.
        let offset = address.map_or_else(|| self.index(0, place), |(offset, _)| offset);
        Some(procedure::Element {
            array,
            offset,
            guard: address.map(|(_, guard)| guard),
            site: Some(self.site(array, None, place)),
        })
    }
}

impl<T: Element> Buf<T> {
    /// The element at an [`Index`].
    #[track_caller]
    pub fn get(&self, index: impl Index) -> Val<T> {
        trace::with(|trace, place| {
            let element = trace.element(self.token, &index, place);
            let formula = element.map_or(Formula::Literal(Scalar::integer(T::DTYPE, 0)), Formula::Load);
            let value = trace.define(formula, T::DTYPE, place);
            trace.val(value)
        })
    }

    /// The number of elements.
    #[track_caller]
    #[allow(clippy::len_without_is_empty, reason = "it is not known while the kernel is traced")]
    pub fn len(&self) -> Val<i64> {
        self.measure(None)
    }

    /// The length of one axis.
    #[track_caller]
    pub fn len_of(&self, axis: Axis) -> Val<i64> {
        self.measure(Some(axis.0))
    }

    /// The length of each axis, as in `let [rows, columns] = a.shape();`. The array must have so many.
    #[track_caller]
    pub fn shape<const N: usize>(&self) -> [Val<i64>; N] {
        trace::with(|trace, place| trace.array(self.token, place).map(|array| trace.insist_on_rank(array, N, place)));
        std::array::from_fn(|axis| self.measure(Some(axis)))
    }

    #[track_caller]
    fn measure(&self, axis: Option<usize>) -> Val<i64> {
        trace::with(|trace, place| {
            let len = match trace.array(self.token, place) {
                Some(array) => trace.len(array, axis, place),
                None => trace.index(0, place),
            };
            trace.val(len)
        })
    }
}

impl<T> Deref for BufMut<T> {
    type Target = Buf<T>;

    fn deref(&self) -> &Buf<T> {
        &self.0
    }
}

impl<T: Element> BufMut<T> {
    /// Overwrites the element at an [`Index`].
    #[track_caller]
    pub fn set(&self, index: impl Index, value: impl Operand<T>) {
        trace::with(|trace, place| {
            let value = trace.term(&value.term(), place);
            if let Some(element) = trace.element(self.0.token, &index, place) {
                trace.push(Statement::Store(element, value), place);
            }
        });
    }
}

/// Each changes an element in one step, which other work-items cannot come between, and gives its old value.
/// Their order is unspecified, so a sum of floats may round differently from run to run.
impl<T: Atomic> BufMut<T> {
    /// Adds to an element.
    #[track_caller]
    pub fn atomic_add(&self, index: impl Index, value: impl Operand<T>) -> Val<T> {
        self.change(Op::Add, index, value)
    }

    /// Lowers an element to [`minimum`](Val::minimum) of it and `value`.
    #[track_caller]
    pub fn atomic_min(&self, index: impl Index, value: impl Operand<T>) -> Val<T> {
        self.change(Op::Minimum, index, value)
    }

    /// Raises an element to [`maximum`](Val::maximum) of it and `value`.
    #[track_caller]
    pub fn atomic_max(&self, index: impl Index, value: impl Operand<T>) -> Val<T> {
        self.change(Op::Maximum, index, value)
    }

    #[track_caller]
    pub(crate) fn change(&self, op: Op, index: impl Index, value: impl Operand<T>) -> Val<T> {
        trace::with(|trace, place| {
            let value = trace.term(&value.term(), place);
            let Some(element) = trace.element(self.0.token, &index, place) else { return trace.val(value) };
            if !matches!(trace.arrays[element.array].array.space, Space::Private(_)) {
                let old = trace.define(Formula::Atomic(op, element, value), T::DTYPE, place);
                return trace.val(old);
            }
            let old = trace.define(Formula::Load(element), T::DTYPE, place);
            let new = trace.apply(op, &[old, value], T::DTYPE, place);
            trace.push(Statement::Store(element, new), place);
            trace.val(old)
        })
    }
}
