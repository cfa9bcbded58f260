//! An array without its element type: a view of a node.

use std::borrow::Cow;
use std::convert::Infallible;

use ndarray::SliceInfoElem;

use super::engine::{Array, State};
use super::origin::Origin;
use super::shared::{Counted, Shared, Spares};
use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::exec::Scheduler;
use crate::failure::PendingChecks;
use crate::graph::{NodeId, ViewId};
use crate::layout::{Layout, Shape, Strides};

/// Its layout is kept in the graph, since a write to the same buffer may move its elements elsewhere.
#[derive(Clone)]
pub(crate) struct Handle(Counted<Array>);

/// An operand of an operation.
pub(crate) enum Input<'a> {
    Array(Cow<'a, Handle>),
    Scalar(Scalar),
}

impl Input<'_> {
    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        self.handle().map_or(&[], Handle::shape)
    }

    #[inline]
    pub(super) fn handle(&self) -> Option<&Handle> {
        if let Self::Array(handle) = self { Some(handle) } else { None }
    }
}

impl Handle {
    /// The array of a new view, which has no checks yet.
    #[inline(always)]
    pub(super) fn of(State { scheduler, spares }: &mut State, stream: &StreamState, view: ViewId) -> Self {
        let (graph, id) = (&scheduler.graph, stream.id().index());
        if spares.len() <= id {
            spares.resize_with(id + 1, Spares::new);
        }
        let (own, node) = (&graph[view], &graph[graph[view].node]);
        let (len, is_plain) = if own.is_whole { (node.len, true) } else { (own.layout.len(), own.layout.is_plain()) };
        let (shape, dtype) = (&own.layout.shape, node.dtype);
        let mut shared = spares[id].take().unwrap_or_else(|| {
            let (stream, checks) = (stream.clone(), PendingChecks::default());
            Shared::new(Array {
                stream,
                view,
                shape: Shape::new(),
                len,
                is_plain,
                dtype,
                checks,
                origin: None,
                #[cfg(debug_assertions)]
                watch: Default::default(),
            })
        });
        let own = &mut shared.value;
        own.shape.clone_from(shape);
        (own.view, own.len, own.is_plain, own.dtype) = (view, len, is_plain, dtype);
        Self(Counted::new(shared))
    }

    pub(super) fn new(state: &mut State, stream: &StreamState, node: NodeId, layout: Layout) -> Self {
        let view = state.scheduler.graph.add_view(node, layout, None);
        Self::of(state, stream, view)
    }

    /// Makes a new array depend on some checks too.
    #[inline]
    pub(super) fn depend_on(&mut self, checks: &PendingChecks) {
        if !checks.is_empty() {
            self.0.get_mut().expect("the array is new").checks.add(checks);
        }
    }

    #[inline]
    pub(super) fn id(&self) -> ViewId {
        #[cfg(debug_assertions)]
        self.0.watch.note_use();
        self.0.view
    }

    /// Notes that a write has made this array of another. If that was a part of a live array, the write is lost unless this is used.
    #[cfg(debug_assertions)]
    #[track_caller]
    pub(crate) fn watch_write(&self, before: &Self) {
        let is_part = |Scheduler { graph, .. }: &mut Scheduler| {
            let node = &graph[graph[before.id()].node];
            node.names > 1 && before.len() < node.len
        };
        if self.len() > 0 && (before.0.watch.is_set() || before.with(is_part)) {
            before.0.watch.note_use();
            self.0.watch.set(super::caller::Caller::location());
        }
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    #[inline]
    pub(super) fn dims(&self) -> &Shape {
        &self.0.shape
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.0.is_plain
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        self.0.dtype
    }

    #[inline]
    pub(crate) fn stream(&self) -> &StreamState {
        &self.0.stream
    }

    #[inline]
    pub(crate) fn checks(&self) -> &PendingChecks {
        &self.0.checks
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Scheduler) -> R) -> R {
        self.stream().engine().with(work)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.with(|scheduler| scheduler.graph[self.id()].layout.clone())
    }

    /// Some of the same elements, in the layout that `change` makes of this one's. It writes that to its second argument.
    /// For a tracked array it is called again, on the numbers of the elements, and may refuse those too.
    #[inline]
    pub(crate) fn view<E>(&self, mut change: impl FnMut(&Layout, &mut Layout) -> Result<(), E>) -> Result<Self, E> {
        let mut array = self.stream().engine().with_state(|state| {
            let view = state.scheduler.graph.add_changed_view(self.id(), None, &mut change)?;
            Ok(Self::of(state, self.stream(), view))
        })?;
        array.depend_on(self.checks());
        if let Some(origin) = self.origin().filter(|_| array.len() > 0) {
            let mut outcome = Ok(());
            array.set_origin(origin.viewed(&mut |own, new| {
                outcome = change(own, new);
                outcome.is_ok()
            }));
            outcome?;
        }
        Ok(array)
    }

    pub(crate) fn sliced(&self, cuts: &[SliceInfoElem]) -> Result<Self> {
        self.view(|own, new| own.slice_into("slice", cuts, new))
    }

    /// The elements of a slice, by their numbers in logical C order.
    pub(crate) fn selection(&self, cuts: &[SliceInfoElem]) -> Result<Layout> {
        let mut all = Layout { shape: self.dims().clone(), strides: Strides::new(), offset: 0 };
        all.pack();
        all.sliced("slice", cuts)
    }

    /// The elements of such a selection.
    pub(crate) fn part(&self, selection: &Layout) -> Self {
        let Ok(array) = self.view(|own, new| {
            own.part_into(selection, new);
            Ok::<_, Infallible>(())
        });
        array
    }

    pub(crate) fn rearranged(&self, mut change: impl FnMut(&mut Layout)) -> Self {
        self.rearranged_by(&mut change)
    }

    /// It is compiled once, for all callers.
    fn rearranged_by(&self, change: &mut dyn FnMut(&mut Layout)) -> Self {
        let Ok(array) = self.view(|own, layout| {
            layout.clone_from(own);
            change(layout);
            Ok::<_, Infallible>(())
        });
        array
    }

    pub(crate) fn moved_to(&self, stream: &StreamState) -> Self {
        self.with(|Scheduler { graph, .. }| graph.invite(stream, graph[self.id()].node));
        self.reissued(stream, self.checks().clone())
    }

    /// The same elements on a stream of the same device, and with other checks.
    pub(crate) fn reissued(&self, stream: &StreamState, checks: PendingChecks) -> Self {
        let mut array = stream.engine().with_state(|state| {
            let view = state.scheduler.graph.add_like(self.id(), None);
            Self::of(state, stream, view)
        });
        let own = array.0.get_mut().expect("the array is new");
        (own.checks, own.origin) = (checks, self.origin().cloned());
        array
    }

    /// How it depends on the inputs of gradients that are being recorded, if it does.
    #[inline]
    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref().filter(|origin| origin.entry.is_open())
    }

    #[inline]
    pub(crate) fn is_tracked(&self) -> bool {
        self.origin().is_some()
    }

    pub(super) fn set_origin(&mut self, origin: Option<Origin>) {
        match self.0.get_mut() {
            Some(own) => own.origin = origin,
            None => *self = self.with_origin(origin),
        }
    }

    /// A new array of the same elements.
    pub(super) fn with_origin(&self, origin: Option<Origin>) -> Self {
        let mut array = self.reissued(self.stream(), self.checks().clone());
        array.set_origin(origin);
        array
    }

    /// The same elements as a constant for all gradients.
    pub(crate) fn detach(&self) -> Self {
        if self.0.origin.is_some() { self.with_origin(None) } else { self.clone() }
    }

    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        std::ptr::eq(&*self.0, &*other.0)
    }

    /// Whether no other array is a clone of this one.
    pub(super) fn is_only_clone(&mut self) -> bool {
        self.0.get_mut().is_some()
    }

    pub(crate) fn set_checks(&mut self, checks: &PendingChecks) {
        if checks.is_empty() && self.checks().is_empty() {
            return;
        }
        match self.0.get_mut() {
            Some(own) => own.checks.clone_from(checks),
            None => *self = self.reissued(self.stream(), checks.clone()),
        }
    }
}
