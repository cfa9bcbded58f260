//! Loops whose body is traced once, and the arrays that they carry from step to step.

use std::ops::{Bound, Range, RangeBounds};

use num_traits::PrimInt;

use crate::array::{Element, OffloadArray};
use crate::error::{Error, Result};
use crate::exec::Steps;
use crate::handle::{Caller, Handle};
use crate::stream::Stream;

mod sealed {
    use crate::handle::Handle;

    pub(crate) trait Walk {
        /// Lists its arrays in order, and the length of each `Vec`.
        fn walk<'a>(&'a mut self, arrays: &mut Vec<&'a mut Handle>, lens: &mut Vec<usize>);
    }
}

/// What [`Stream::iterate`] carries from step to step: an array, or a tuple of up to 12, a `[_; N]` or a `Vec` of states.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the state of a loop",
    note = "pass arrays by value; a number must be a 0-d array, such as `stream.full((), 0.0)?`"
)]
pub trait State: sealed::Walk {}

impl<T: Element> State for OffloadArray<T> {}
impl<T: Element> sealed::Walk for OffloadArray<T> {
    fn walk<'a>(&'a mut self, arrays: &mut Vec<&'a mut Handle>, _: &mut Vec<usize>) {
        arrays.push(&mut self.handle);
    }
}

impl<S: State, const N: usize> State for [S; N] {}
impl<S: State, const N: usize> sealed::Walk for [S; N] {
    fn walk<'a>(&'a mut self, arrays: &mut Vec<&'a mut Handle>, lens: &mut Vec<usize>) {
        self.iter_mut().for_each(|state| state.walk(arrays, lens));
    }
}

impl<S: State> State for Vec<S> {}
impl<S: State> sealed::Walk for Vec<S> {
    fn walk<'a>(&'a mut self, arrays: &mut Vec<&'a mut Handle>, lens: &mut Vec<usize>) {
        lens.push(self.len());
        self.iter_mut().for_each(|state| state.walk(arrays, lens));
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($name:ident)*) => {
        impl<$first: State, $($name: State),*> State for ($first, $($name),*) {}
        impl<$first: State, $($name: State),*> sealed::Walk for ($first, $($name),*) {
            #[allow(non_snake_case)]
            fn walk<'a>(&'a mut self, arrays: &mut Vec<&'a mut Handle>, lens: &mut Vec<usize>) {
                let ($first, $($name),*) = self;
                $first.walk(arrays, lens);
                $($name.walk(arrays, lens);)*
            }
        }
        tuples!($($name)*);
    };
}
tuples!(A B C D E F G H I J K L);

/// A state's arrays, and the lengths of its `Vec`s.
fn parts(state: &mut impl State) -> (Vec<&mut Handle>, Vec<usize>) {
    let (mut arrays, mut lens) = (Vec::new(), Vec::new());
    state.walk(&mut arrays, &mut lens);
    (arrays, lens)
}

fn replace(state: &mut impl State, arrays: Vec<Handle>) {
    parts(state).0.into_iter().zip(arrays).for_each(|(place, array)| *place = array);
}

pub(crate) fn arrays_of(state: &mut impl State) -> Vec<Handle> {
    parts(state).0.into_iter().map(|array| array.clone()).collect()
}

/// The same structure with other arrays.
pub(crate) fn with_arrays<S: State>(mut state: S, arrays: Vec<Handle>) -> S {
    replace(&mut state, arrays);
    state
}

/// The indices of a range that has both ends.
#[track_caller]
fn indices<I: PrimInt>(range: impl RangeBounds<I>) -> Result<Range<i64>> {
    let end = |bound: Bound<&I>, [included, excluded]: [i64; 2]| match bound {
        Bound::Included(end) => end.to_i64()?.checked_add(included),
        Bound::Excluded(end) => end.to_i64()?.checked_add(excluded),
        Bound::Unbounded => None,
    };
    match (end(range.start_bound(), [0, 1]), end(range.end_bound(), [1, 0])) {
        (Some(start), Some(end)) => Ok(start..end),
        _ => Err(Error::Loop {
            place: Caller::location(),
            reason: "its range needs a start and an end that fit `i64`".into(),
        }),
    }
}

impl Stream {
    /// Applies `body` to a [`State`] once for each index of a range, as a `for` loop would, but far faster if the steps are small:
    /// JAX's `fori_loop`. The manual's page `loops.md` tells when to use it.
    ///
    /// `body` is called once, to trace it, unless the range is empty. It gets the index as a 0-d array. It may use any operation
    /// that does not wait, users' kernels on arrays, and other such loops. The arrays that it captures are constants. The state is
    /// updated in place where no clone of it is alive.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best()?.new_stream()?;
    /// let start = (stream.full((), 0_i64)?, stream.full((), 1_i64)?, stream.zeros::<i64>(8)?);
    /// let (.., fibonacci) = stream.iterate(0..8, start, |i, (a, b, mut all)| {
    ///     all.put(Axis(0), i, &b);
    ///     Ok((b.clone(), a + b, all))
    /// })?;
    /// assert_eq!(fibonacci.to_vec()?, [1, 1, 2, 3, 5, 8, 13, 21]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Errors
    /// The body's own, and [`Error::Loop`] if it waits, or changes a shape. An array that leaves the body other than in the state
    /// fails with that error too. A late failure of any step, such as a stray index, fails all of the state.
    #[track_caller]
    #[doc(alias = "fori_loop", alias = "scan")]
    pub fn iterate<I: PrimInt, S: State>(
        &self,
        range: impl RangeBounds<I>,
        state: S,
        body: impl FnOnce(&OffloadArray<i64>, S) -> Result<S>,
    ) -> Result<S> {
        let indices = indices(range)?;
        if indices.is_empty() { Ok(state) } else { self.trace_loop(Steps::Over(indices), state, body) }
    }

    /// Applies `body` to a [`State`] while `going` gives true, but at most `limit` times: JAX's `while_loop`. Returns the last
    /// state, and the number of steps as a 0-d array. It returns once that number is known.
    ///
    /// `going` gives one element. It is called on the first state, and once more to trace it. Both closures are held to the
    /// rules of [`iterate`](Self::iterate).
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best()?.new_stream()?;
    /// let squares = stream.array(&[2.0_f32, 9.0, 1e4])?;
    /// let is_rough = |x: &OffloadArray<f32>| Ok((x * x / &squares - 1.0).abs().max().greater(1e-6));
    /// let (roots, steps) = stream.iterate_while(100, squares.clone(), is_rough, |x| Ok(0.5 * (&x + &squares / &x)))?;
    /// assert!((roots.get([2])? - 100.0).abs() < 1e-3 && steps.item()? < 20);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "while_loop")]
    pub fn iterate_while<S: State>(
        &self,
        limit: usize,
        state: S,
        mut going: impl FnMut(&S) -> Result<OffloadArray<bool>>,
        body: impl FnOnce(S) -> Result<S>,
    ) -> Result<(S, OffloadArray<i64>)> {
        let (place, limit) = (Caller::location(), i64::try_from(limit).unwrap_or(i64::MAX));
        if limit == 0 {
            return Ok((state, self.full((), 0)?));
        }
        let mut is_going = |state: &S| match going(state)? {
            answer if answer.len() == 1 => {
                self.state.check_device("iterate", answer.handle.stream()).and_then(|()| answer.reshape(()))
            }
            answer => {
                let reason = format!("its condition must have one element, and has shape {:?}", answer.shape());
                Err(Error::Loop { place, reason })
            }
        };
        // The steps that are known to be wanted. A step that runs ahead of that leaves the number as it is.
        let wanted = is_going(&state)?.cast::<i64>();
        let (wanted, state) = self.trace_loop(Steps::AtMost(limit), (wanted, state), |index, (wanted, state)| {
            let state = body(state)?;
            let is_raised = wanted.greater(index) & is_going(&state)?;
            Ok((wanted + is_raised.cast::<i64>(), state))
        })?;
        Ok((state, wanted.minimum(limit)))
    }

    #[track_caller]
    fn trace_loop<S: State>(
        &self,
        steps: Steps,
        mut state: S,
        body: impl FnOnce(&OffloadArray<i64>, S) -> Result<S>,
    ) -> Result<S> {
        let (place, hidden) = (Caller::location(), usize::from(matches!(steps, Steps::AtMost(_))));
        let (first, lens) = parts(&mut state);
        let first = Vec::from_iter(first.into_iter().map(|array| array.clone()));
        first.iter().try_for_each(|array| self.state.check_device("iterate", array.stream()))?;
        let (shapes, mut last) = (Vec::from_iter(first.iter().map(|array| array.shape().to_vec())), None);
        // The traced state must let go of its arrays before the body is planned.
        let nothing = self.zeros::<u8>(0)?.handle;
        let arrays = self.state.iterate(steps, first, |index, placeholders| {
            replace(&mut state, placeholders);
            let (arrays, own_lens) = parts(last.insert(body(&OffloadArray::new(index.clone()), state)?));
            let refusal = |reason| Err(Error::Loop { place, reason });
            if let Some((old, new)) = lens.iter().zip(&own_lens).find(|(old, new)| old != new) {
                return refusal(format!("its body gets a `Vec` of {old}, and returns one of {new}"));
            }
            for (number, (array, shape)) in (1..).zip(arrays.iter().zip(&shapes).skip(hidden)) {
                self.state.check_device("iterate", array.stream())?;
                if array.shape() != shape {
                    let new = array.shape();
                    return refusal(format!(
                        "its body gets array {number} in shape {shape:?}, and returns it in {new:?}"
                    ));
                }
            }
            Ok(arrays.into_iter().map(|array| std::mem::replace(array, nothing.clone())).collect())
        })?;
        let mut last = last.expect("the body has been traced");
        replace(&mut last, arrays);
        Ok(last)
    }
}
