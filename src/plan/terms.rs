//! Lengths, strides and offsets as planning sees them: as *terms*, whose values it cannot read. It can only derive further
//! terms, and ask questions. Each answer is a *fact* that the program relies on.
//! Invariant: wherever all its facts hold, planning would have made the same program. So that one is reused there.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, Range};

use crate::layout::{Layout, Region, Shape};

/// The number of a term among those of all types.
pub(crate) type TermId = usize;

const COLUMNS: usize = 4;

/// Stands for a value that may differ from one run of a program to the next. Equal terms have equal values, but not the reverse.
pub(crate) struct Term<T>(u32, PhantomData<fn() -> T>);

impl<T> Clone for Term<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Term<T> {}

impl<T> PartialEq for Term<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> fmt::Debug for Term<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "term {}", self.0)
    }
}

/// A count of elements or of bytes.
pub(crate) type Size = Term<usize>;

/// The constant 0.
impl Default for Size {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<T: Value> Term<T> {
    fn of(id: TermId) -> Self {
        debug_assert_eq!(id % COLUMNS, T::COLUMN, "a term has one type");
        Self((id / COLUMNS) as u32, PhantomData)
    }

    pub fn id(self) -> TermId {
        self.0 as usize * COLUMNS + T::COLUMN
    }
}

/// The present value of each term, in a column for each type.
pub(crate) struct Values {
    sizes: Vec<usize>,
    shapes: Vec<Shape>,
    layouts: Vec<Layout>,
    regions: Vec<Region>,
}

impl Values {
    fn add<T: Value>(&mut self, value: T) -> Term<T> {
        let column = T::column_mut(self);
        column.push(value);
        Term(u32::try_from(column.len() - 1).expect("host memory ends before 2³² terms"), PhantomData)
    }

    fn get_mut<T: Value>(&mut self, term: Term<T>) -> &mut T {
        &mut T::column_mut(self)[term.0 as usize]
    }

    /// Every term's number is below this.
    fn ids(&self) -> usize {
        COLUMNS * self.sizes.len().max(self.shapes.len()).max(self.layouts.len()).max(self.regions.len())
    }
}

impl<T: Value> Index<Term<T>> for Values {
    type Output = T;

    fn index(&self, term: Term<T>) -> &T {
        &T::column(self)[term.0 as usize]
    }
}

pub(crate) trait Value: Clone + PartialEq + 'static {
    const COLUMN: usize;

    fn column(values: &Values) -> &[Self];
    fn column_mut(values: &mut Values) -> &mut Vec<Self>;
}

macro_rules! columns {
    ($($number:literal $field:ident: $type:ty),*) => {$(
        impl Value for $type {
            const COLUMN: usize = $number;

            fn column(values: &Values) -> &[Self] {
                &values.$field
            }

            fn column_mut(values: &mut Values) -> &mut Vec<Self> {
                &mut values.$field
            }
        }
    )*};
}
columns!(0 sizes: usize, 1 shapes: Shape, 2 layouts: Layout, 3 regions: Region);

/// What a formula reads: a term, a list of terms, or a tuple of those with one list at most. A formula keeps only their
/// numbers, so most formulas capture nothing and take no memory of their own.
pub(crate) trait Inputs: 'static {
    type Read<'a>;
    /// The number of its terms that are in no list.
    const SINGLES: usize;

    fn write(&self, ids: &mut Vec<TermId>);
    /// Takes its own numbers from the front of `ids`. A list has `listed`.
    fn read_next<'a>(ids: &mut &'a [TermId], listed: usize, values: &'a Values) -> Self::Read<'a>;

    #[inline]
    fn read<'a>(mut ids: &'a [TermId], values: &'a Values) -> Self::Read<'a> {
        let listed = ids.len() - Self::SINGLES;
        Self::read_next(&mut ids, listed, values)
    }
}

impl<T: Value> Inputs for Term<T> {
    type Read<'a> = &'a T;
    const SINGLES: usize = 1;

    fn write(&self, ids: &mut Vec<TermId>) {
        ids.push(self.id());
    }

    #[inline]
    fn read_next<'a>(ids: &mut &'a [TermId], _: usize, values: &'a Values) -> &'a T {
        &values[Self::of(*ids.split_off_first().expect("it has been written"))]
    }
}

/// The values of a list of terms.
pub(crate) struct Each<'a, T>(std::slice::Iter<'a, TermId>, &'a [T]);

impl<'a, T: Value> Iterator for Each<'a, T> {
    type Item = &'a T;

    fn next(&mut self) -> Option<&'a T> {
        self.0.next().map(|&id| &self.1[id / COLUMNS])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T: Value> ExactSizeIterator for Each<'_, T> {}

impl<T: Value> Inputs for Vec<Term<T>> {
    type Read<'a> = Each<'a, T>;
    const SINGLES: usize = 0;

    fn write(&self, ids: &mut Vec<TermId>) {
        ids.extend(self.iter().map(|term| term.id()));
    }

    fn read_next<'a>(ids: &mut &'a [TermId], listed: usize, values: &'a Values) -> Each<'a, T> {
        Each(ids.split_off(..listed).expect("they have been written").iter(), T::column(values))
    }
}

macro_rules! tuples {
    ($(($($name:ident $field:tt),*))*) => {$(
        impl<$($name: Inputs),*> Inputs for ($($name,)*) {
            type Read<'a> = ($($name::Read<'a>,)*);
            const SINGLES: usize = 0 $(+ $name::SINGLES)*;

            fn write(&self, ids: &mut Vec<TermId>) {
                $(self.$field.write(ids);)*
            }

            #[inline]
            fn read_next<'a>(ids: &mut &'a [TermId], listed: usize, values: &'a Values) -> Self::Read<'a> {
                ($($name::read_next(ids, listed, values),)*)
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// What a formula finds when it is evaluated again.
enum Outcome {
    Same,
    Changed,
    /// A fact no longer holds.
    Broken,
}

/// A question that planning has asked, and its answer if that is yes or no.
pub(crate) type Fact = (&'static str, Option<bool>);

type Evaluate = dyn Fn(&Formula, &[TermId], &mut Values) -> Outcome + Send;

/// Derives a term, states a fact, or both.
struct Formula {
    /// In the list of all formulas' inputs.
    inputs: Range<usize>,
    output: Option<TermId>,
    fact: Option<Fact>,
    evaluate: Box<Evaluate>,
}

struct Recording {
    values: Values,
    formulas: Vec<Formula>,
    inputs: Vec<TermId>,
}

impl Recording {
    /// Writes the inputs of the next formula, and reads them.
    fn open<I: Inputs>(&mut self, inputs: &I) -> I::Read<'_> {
        let start = self.inputs.len();
        inputs.write(&mut self.inputs);
        I::read(&self.inputs[start..], &self.values)
    }

    /// Adds the formula whose inputs have been written.
    fn close(&mut self, output: Option<TermId>, fact: Option<Fact>, evaluate: Box<Evaluate>) {
        let inputs = self.formulas.last().map_or(0, |last| last.inputs.end)..self.inputs.len();
        self.formulas.push(Formula { inputs, output, fact, evaluate });
    }

    /// `holds` is given the answer, if that was yes or no.
    fn close_fact<I: Inputs>(
        &mut self,
        fact: Fact,
        holds: impl Fn(I::Read<'_>, Option<bool>) -> bool + Send + 'static,
    ) {
        let evaluate = move |formula: &Formula, ids: &[TermId], values: &mut Values| {
            if holds(I::read(ids, values), formula.fact.and_then(|fact| fact.1)) {
                Outcome::Same
            } else {
                Outcome::Broken
            }
        };
        self.close(None, Some(fact), Box::new(evaluate));
    }

    fn close_term<I: Inputs, T: Value>(
        &mut self,
        value: T,
        fact: Option<Fact>,
        derive: impl Fn(I::Read<'_>) -> Option<T> + Send + 'static,
    ) -> Term<T> {
        let evaluate = move |formula: &Formula, ids: &[TermId], values: &mut Values| {
            let Some(new) = derive(I::read(ids, values)) else { return Outcome::Broken };
            let old = values.get_mut(Term::of(formula.output.expect("it derives a term")));
            if std::mem::replace(old, new) == *old { Outcome::Same } else { Outcome::Changed }
        };
        let term = self.values.add(value);
        self.close(Some(term.id()), fact, Box::new(evaluate));
        term
    }
}

/// Keeps all that planning derives and asks, in order.
pub(super) struct Terms(RefCell<Recording>);

impl Terms {
    /// With room for the terms that so many nodes usually need.
    pub fn for_nodes(nodes: usize) -> Self {
        let (shapes, layouts) = (Vec::with_capacity(nodes), Vec::with_capacity(3 * nodes));
        let values = Values { sizes: vec![0], shapes, layouts, regions: Vec::new() };
        let (formulas, inputs) = (Vec::with_capacity(16 * nodes), Vec::with_capacity(32 * nodes));
        Self(RefCell::new(Recording { values, formulas, inputs }))
    }

    /// A term that each run of the program [sets](Bindings::set).
    pub fn parameter<T: Value>(&self, value: &T) -> Term<T> {
        self.0.borrow_mut().values.add(value.clone())
    }

    pub fn derive<I: Inputs, T: Value>(
        &self,
        inputs: I,
        formula: impl Fn(I::Read<'_>) -> T + Send + 'static,
    ) -> Term<T> {
        let mut recording = self.0.borrow_mut();
        let value = formula(recording.open(&inputs));
        recording.close_term::<I, T>(value, None, move |read| Some(formula(read)))
    }

    /// A term that may not exist. Whether it does is a fact.
    pub fn try_derive<I: Inputs, T: Value>(
        &self,
        question: &'static str,
        inputs: I,
        formula: impl Fn(I::Read<'_>) -> Option<T> + Send + 'static,
    ) -> Option<Term<T>> {
        let mut recording = self.0.borrow_mut();
        let Some(value) = formula(recording.open(&inputs)) else {
            recording.close_fact::<I>((question, Some(false)), move |read, _| formula(read).is_none());
            return None;
        };
        Some(recording.close_term::<I, T>(value, Some((question, Some(true))), formula))
    }

    pub fn holds<I: Inputs>(
        &self,
        question: &'static str,
        inputs: I,
        test: impl Fn(I::Read<'_>) -> bool + Send + 'static,
    ) -> bool {
        let mut recording = self.0.borrow_mut();
        let answer = test(recording.open(&inputs));
        recording.close_fact::<I>((question, Some(answer)), move |read, answer| Some(test(read)) == answer);
        answer
    }

    /// The program is reused only where the answer is the same. So it should be one of a few, and never a length itself.
    pub fn ask<I: Inputs, A: Clone + PartialEq + Send + 'static>(
        &self,
        question: &'static str,
        inputs: I,
        find: impl Fn(I::Read<'_>) -> A + Send + 'static,
    ) -> A {
        let mut recording = self.0.borrow_mut();
        let answer = find(recording.open(&inputs));
        let expected = answer.clone();
        recording.close_fact::<I>((question, None), move |read, _| find(read) == expected);
        answer
    }

    pub fn are_equal<T: Value>(&self, question: &'static str, a: Term<T>, b: Term<T>) -> bool {
        a == b || self.holds(question, (a, b), |(a, b)| a == b)
    }

    /// The place of a term's value among some others, which all differ.
    pub fn position<T: Value>(&self, question: &'static str, term: Term<T>, others: Vec<Term<T>>) -> Option<usize> {
        match others.iter().position(|&other| other == term) {
            None if !others.is_empty() => {
                self.ask(question, (term, others), |(value, mut others)| others.position(|other| other == value))
            }
            found => found,
        }
    }

    pub fn max(&self, a: Size, b: Size) -> Size {
        if a == b { a } else { self.combine(a, b, usize::max) }
    }

    pub fn sum(&self, a: Size, b: Size) -> Size {
        self.combine(a, b, usize::saturating_add)
    }

    /// `operation` leaves a size as it is beside 0.
    fn combine(&self, a: Size, b: Size, operation: impl Fn(usize, usize) -> usize + Send + 'static) -> Size {
        match Size::default() {
            zero if a == zero => b,
            zero if b == zero => a,
            _ => self.derive((a, b), move |(&a, &b)| operation(a, b)),
        }
    }

    /// Keeps the facts, and the formulas that they and the `used` terms need.
    pub fn finish(self, used: Vec<TermId>) -> Bindings {
        let Recording { values, mut formulas, inputs } = self.0.into_inner();
        let mut is_live = vec![false; values.ids()];
        used.into_iter().for_each(|id| is_live[id] = true);
        let is_kept = |formula: &Formula, is_live: &[bool]| {
            formula.fact.is_some() || formula.output.is_some_and(|output| is_live[output])
        };
        let mut ends = vec![0_u32; values.ids() + 1];
        for formula in formulas.iter().rev() {
            if is_kept(formula, &is_live) {
                inputs[formula.inputs.clone()].iter().for_each(|&id| (is_live[id], ends[id]) = (true, ends[id] + 1));
            }
        }
        formulas.retain(|formula| is_kept(formula, &is_live));
        formulas.shrink_to_fit();

        // Each term's readers are filled in from their end, which thus becomes their start.
        (1..ends.len()).for_each(|id| ends[id] += ends[id - 1]);
        let mut readers = vec![0; ends[values.ids()] as usize];
        for (number, formula) in (0..).zip(&formulas) {
            for &id in &inputs[formula.inputs.clone()] {
                ends[id] -= 1;
                readers[ends[id] as usize] = number;
            }
        }
        let stale = vec![0; formulas.len().div_ceil(64)];
        Bindings { values, formulas, inputs, is_live, starts: ends, readers, stale, version: 0 }
    }
}

/// A finished program's terms. When parameters change, only the formulas that depend on those are evaluated again.
pub(crate) struct Bindings {
    values: Values,
    formulas: Vec<Formula>,
    inputs: Vec<TermId>,
    /// By term: whether anything depends on it, and where the formulas that read it start in `readers`.
    is_live: Vec<bool>,
    starts: Vec<u32>,
    readers: Vec<u32>,
    /// A bit for each formula whose inputs have changed.
    stale: Vec<u64>,
    version: u64,
}

impl Bindings {
    pub fn values(&self) -> &Values {
        &self.values
    }

    /// It changes whenever a value does.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.formulas.iter().filter_map(|formula| formula.fact)
    }

    /// Roughly the host memory that it holds.
    pub fn bytes(&self) -> usize {
        let Values { sizes, shapes, layouts, regions } = &self.values;
        let values = size_of_val(&sizes[..]) + size_of_val(&shapes[..]) + size_of_val(&layouts[..]);
        let lists = size_of_val(&self.formulas[..]) + size_of_val(&self.readers[..]) + size_of_val(&self.starts[..]);
        2 * (values + size_of_val(&regions[..]) + size_of_val(&self.inputs[..])) + lists
    }

    #[cfg(test)]
    pub(super) fn assert_equals(&self, other: &Self) {
        fn live<T: Value>(bindings: &Bindings) -> Vec<&T> {
            let values = T::column(&bindings.values).iter().enumerate();
            values.filter(|(number, _)| bindings.is_live(number * COLUMNS + T::COLUMN)).map(|live| live.1).collect()
        }
        assert_eq!((live::<usize>(self), live::<Shape>(self)), (live(other), live(other)));
        assert_eq!((live::<Layout>(self), live::<Region>(self)), (live(other), live(other)));
    }

    pub(super) fn is_live(&self, id: TermId) -> bool {
        self.is_live[id]
    }

    #[inline(always)]
    pub(super) fn set<T: Value>(&mut self, parameter: Term<T>, value: &T) {
        if self.values[parameter] != *value {
            self.change(parameter, value);
        }
    }

    fn change<T: Value>(&mut self, parameter: Term<T>, value: &T) {
        *self.values.get_mut(parameter) = value.clone();
        self.version += 1;
        self.mark_readers(parameter.id());
    }

    fn mark_readers(&mut self, id: TermId) {
        for &reader in &self.readers[self.starts[id] as usize..self.starts[id + 1] as usize] {
            self.stale[reader as usize / 64] |= 1 << (reader % 64);
        }
    }

    /// Brings the derived terms up to date, and tells whether all facts hold. A formula may rely on the facts before it, so
    /// this stops at the first that does not.
    pub(super) fn update(&mut self) -> bool {
        for word in 0..self.stale.len() {
            while self.stale[word] != 0 {
                let bit = self.stale[word].trailing_zeros() as usize;
                let formula = &self.formulas[64 * word + bit];
                match (
                    (formula.evaluate)(formula, &self.inputs[formula.inputs.clone()], &mut self.values),
                    formula.output,
                ) {
                    (Outcome::Broken, _) => return false,
                    (Outcome::Changed, Some(output)) => self.mark_readers(output),
                    _ => (),
                }
                self.stale[word] &= !(1 << bit);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::Terms;

    #[test]
    fn a_formula_is_evaluated_only_after_the_facts_before_it() {
        let terms = Terms::for_nodes(1);
        let (len, parts) = (terms.parameter(&12_usize), terms.parameter(&3_usize));
        assert!(terms.holds("are there parts", parts, |&parts| parts > 0));
        let share = terms.derive((len, parts), |(len, parts)| len / parts);
        let mut bindings = terms.finish(vec![share.id()]);
        for (new_len, new_parts, expected) in [(20, 4, Some(5)), (8, 0, None), (8, 0, None), (8, 4, Some(2))] {
            bindings.set(len, &new_len);
            bindings.set(parts, &new_parts);
            assert_eq!(bindings.update().then(|| bindings.values()[share]), expected);
        }
    }

    #[test]
    fn only_what_is_used_and_has_changed_is_evaluated_again() {
        let (terms, calls) = (Terms::for_nodes(1), Arc::new(AtomicUsize::new(0)));
        let halved = |term| {
            let calls = calls.clone();
            terms.derive(term, move |len: &usize| (len / 2, calls.fetch_add(1, Relaxed)).0)
        };
        let (a, b) = (terms.parameter(&40_usize), terms.parameter(&80_usize));
        let (quarter, other, _unused) = (halved(halved(a)), halved(b), halved(a));
        let mut bindings = terms.finish(vec![quarter.id(), other.id()]);
        for (len, evaluated) in [(40, 0), (41, 1), (100, 2)] {
            calls.store(0, Relaxed);
            bindings.set(a, &len);
            assert!(bindings.update());
            assert_eq!((bindings.values()[quarter], calls.load(Relaxed)), (len / 4, evaluated));
        }
    }
}
