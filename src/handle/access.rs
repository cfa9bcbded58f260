//! Reaches an array's memory: to read it from the host, and to lend it to a user's kernel.

use std::borrow::Cow;
use std::sync::Arc;

use super::array::{Handle, Input};
use super::caller::Caller;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::exec::{Explanation, Scheduler};
use crate::graph::{FEW_VIEWS, Graph, State, ViewId, find_below};
use crate::ir::Op;
use crate::layout::{Layout, Shape, c_order};
use crate::plan::Cause;
use crate::runtime::{Allocation, Held, fresh_host_memory};

/// A read of less than one element in so many of a pending node computes those elements alone.
const SPARSE: usize = 1 << 24;

#[track_caller]
pub(super) fn no_values() -> Error {
    let reason = "this call needs the values of an array that stands for every step of a loop".into();
    Error::Loop { place: Caller::location(), reason }
}

impl Handle {
    /// Whether it differs between the steps of a loop whose body is being traced.
    pub(crate) fn is_traced(&self) -> bool {
        self.trace().is_some()
    }

    #[track_caller]
    pub(crate) fn explain(&self) -> Result<Explanation> {
        if self.is_traced() {
            return Err(no_values());
        }
        let explanation = self.with(|scheduler| scheduler.explain(scheduler.graph[self.id()].node))?;
        self.checks().known().map(|()| explanation)
    }

    pub(crate) fn eval(&self) -> Result<()> {
        self.with(|scheduler| match scheduler.graph[scheduler.graph[self.id()].node].trace {
            Some(_) => Ok(()),
            None => self.store(scheduler).map(drop),
        })?;
        self.checks().known()
    }

    /// Starts computing the node, and gives its memory unless it is empty.
    fn store<'a>(&self, scheduler: &'a mut Scheduler) -> Result<Option<&'a Arc<Allocation>>> {
        if scheduler.graph[scheduler.graph[self.id()].node].trace.is_some() {
            return Err(no_values());
        }
        if scheduler.graph[scheduler.graph[self.id()].node].recipe().is_some() {
            scheduler.end_loop(scheduler.graph[self.id()].node);
        }
        let node = scheduler.graph[self.id()].node;
        if scheduler.graph[node].recipe().is_some() {
            scheduler.evaluate(Cause::Read, |graph, targets| targets.push(graph.stamp(node)));
        }
        match &scheduler.graph[scheduler.graph[self.id()].node].state {
            State::Stored(allocation) => Ok(Some(allocation)),
            State::Failed(error) => Err((**error).clone()),
            State::Empty => Ok(None),
            State::Pending(_) => unreachable!("a target ends stored or failed"),
        }
    }

    /// Whether it is a part of a pending node that had better be computed alone: a tiny one, or one of a node that does
    /// not fit in memory.
    fn is_sparse(&self, graph: &Graph) -> bool {
        let node = &graph[graph[self.id()].node];
        let room = || self.stream().engine().runtime.largest_buffer(graph.orphaned_bytes);
        let is_part = node.recipe().is_some() && self.len() < node.len;
        is_part && (node.len / SPARSE > self.len() || node.bytes() > room())
    }

    /// The memory that holds the elements in C order, and the offset of the first, if `accept` takes that offset.
    /// Nothing overwrites memory while a caller holds it.
    fn pin(&self, accept: fn(usize) -> bool) -> Result<Option<(Arc<Allocation>, usize)>> {
        if self.len() == 0 {
            return self.probe().map(|()| None);
        }
        let fits = |layout: &Layout| layout.is_contiguous() && accept(layout.offset);
        let pinned = self.with(|scheduler| {
            if self.is_sparse(&scheduler.graph) {
                return Ok(None);
            }
            let allocation = self.store(scheduler)?.cloned();
            let layout = &scheduler.graph[self.id()].layout;
            Result::<_>::Ok(allocation.filter(|_| fits(layout)).map(|allocation| (allocation, layout.offset)))
        })?;
        if pinned.is_some() { Ok(pinned) } else { self.copied(&c_order(self.shape().len())).pin(accept) }
    }

    /// Starts computing it, and gives its memory unless it is empty.
    fn hold(&self) -> Result<Option<Held>> {
        if self.len() == 0 {
            return self.pin(|_| true).map(|_| None);
        }
        let held = self.with(|scheduler| {
            if self.is_sparse(&scheduler.graph) {
                return Ok(None);
            }
            let allocation = self.store(scheduler)?.cloned();
            Result::<_>::Ok(
                allocation.map(|allocation| Held { allocation, layout: scheduler.graph[self.id()].layout.clone() }),
            )
        })?;
        if held.is_some() { Ok(held) } else { self.copied(&self.layout().axis_order()).hold() }
    }

    /// The same elements in C order from offset 0: itself if computing it gives just that, else a deferred copy.
    #[track_caller]
    pub(crate) fn packed(&self) -> Self {
        let is_packed = self.with(|Scheduler { graph, .. }| {
            let (view, node) = (&graph[self.id()], &graph[graph[self.id()].node]);
            view.layout.is_contiguous()
                && view.layout.offset == 0
                && (node.recipe().is_none_or(|recipe| !recipe.kind.is_inlined()) || node.len == self.len())
        });
        if is_packed { self.clone() } else { self.copied(&c_order(self.shape().len())) }
    }

    /// The elements of the buffer that it is a view of; `None` if it is deferred.
    pub(crate) fn stored_len(&self) -> Option<usize> {
        self.with(|Scheduler { graph, .. }| {
            let node = &graph[graph[self.id()].node];
            node.allocation().map(|_| node.len)
        })
    }

    /// Itself, or a deferred copy if storing it would store far more than its own elements.
    #[track_caller]
    pub(crate) fn isolated(&self) -> Self {
        if self.with(|scheduler| self.is_sparse(&scheduler.graph)) {
            self.copied(&self.layout().axis_order())
        } else {
            self.clone()
        }
    }

    /// Waits for the elements, and copies them to the host in logical C order.
    ///
    /// # Safety
    /// `to` must be valid for writing all of them, and nothing else may touch that range during the call.
    #[track_caller]
    pub(crate) unsafe fn read(&self, to: *mut u8) -> Result<()> {
        let _caller = Caller::pin();
        Caller::check_outside_bodies("reads an array")?;
        self.check_untracked("reads")?;
        let (runtime, size) = (&self.stream().engine().runtime, self.dtype().size());
        runtime.check_can_wait()?;
        if self.len() * size > runtime.largest_buffer(0) && !self.layout().is_contiguous() {
            // SAFETY: the caller's promise is passed on.
            return unsafe { self.read_and_pack(to) };
        }
        let pinned = self.pin(|_| true)?;
        self.checks().wait()?;
        let Some((allocation, offset)) = pinned else { return Ok(()) };
        // SAFETY: the caller vouches for the range.
        unsafe { runtime.download(self.stream().timeline(), &allocation, offset * size, to, self.len() * size) }
    }

    /// As [`read`](Self::read), where the device has no room for a dense copy. The gaps are copied to the host too.
    unsafe fn read_and_pack(&self, to: *mut u8) -> Result<()> {
        let Some(Held { allocation, layout }) = self.hold()? else { return Ok(()) };
        self.checks().wait()?;
        let (runtime, size) = (&self.stream().engine().runtime, self.dtype().size());
        let (least, greatest) = layout.bounds().expect("it is not empty");
        let bytes = (greatest + 1 - least) * size;
        let mut staged = fresh_host_memory::<u8>(bytes)?;
        // SAFETY: the vector has room for the range, which holds every offset of the layout.
        unsafe {
            runtime.download(self.stream().timeline(), &allocation, least * size, staged.as_mut_ptr(), bytes)?;
            for number in 0..self.len() {
                let from = staged.as_ptr().add((layout.offset_of(number) - least) * size);
                to.add(number * size).copy_from_nonoverlapping(from, size);
            }
        }
        Ok(())
    }

    /// Memory that starts with the elements in C order, for a user's kernel to read. `None` if there are none.
    pub(crate) fn lend(&self) -> Result<Option<Arc<Allocation>>> {
        Ok(self.pin(|offset| offset == 0)?.map(|(allocation, _)| allocation))
    }

    /// The same bytes as elements of another type and shape. They must be all of a node that no other array sees,
    /// as after [`lend_mut`](Self::lend_mut). Any bytes become valid `bool`s.
    pub(crate) fn reinterpreted(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let mut retyped = self.stream().engine().with_state(|state| {
            let (node, len) = (state.scheduler.graph[self.id()].node, layout.len());
            let own = &mut state.scheduler.graph[node];
            (own.dtype, own.shape, own.len) =
                (if dtype == DType::Bool { DType::U8 } else { dtype }, Shape::filled(len, 1), len);
            Self::new(state, self.stream(), node, layout)
        });
        retyped.depend_on(self.checks());
        match dtype {
            DType::Bool => self.stream().map("read", Op::Cast, &[Input::Array(Cow::Owned(retyped))], dtype),
            _ => Ok(retyped),
        }
    }

    /// The elements that a write anywhere in it would copy for other views' sake, at most. Those through which some inputs of the
    /// write are computed do not count, since they are gone by then.
    pub(crate) fn shared_len(&self, inputs: &[&Self]) -> usize {
        self.with(|Scheduler { graph, .. }| {
            let node = &graph[graph[self.id()].node];
            if node.views.len() > FEW_VIEWS {
                return node.len;
            }
            let is_input = |view: ViewId| {
                let reads = |input: &&Self| {
                    !find_below(graph, graph[input.id()].node, |id| Some(id) == graph[view].consumer).is_empty()
                };
                graph[view].consumer.is_some() && inputs.iter().any(reads)
            };
            let others = node.views.iter().filter(|&&view| view != self.id() && !is_input(view));
            let len = others.fold(0, |len: usize, &view| len.saturating_add(graph[view].layout.distinct().len()));
            if len < node.len / 2 { len } else { node.len }
        })
    }

    /// Before a write anywhere in it is recorded: starts the small gathers that read it.
    pub(crate) fn start_gathers(&self) {
        self.with(|scheduler| scheduler.start_gathers(self.id()));
    }

    /// As [`lend`](Self::lend), but no other array sees that memory, so the kernel may write it.
    pub(crate) fn lend_mut(&mut self) -> Result<Option<Arc<Allocation>>> {
        let is_only_clone = self.is_only_clone();
        let own = self.with(|scheduler| {
            if self.is_sparse(&scheduler.graph) {
                return Ok(None);
            }
            self.store(scheduler)?;
            if is_only_clone {
                scheduler.start_gathers(self.id());
                scheduler.move_readers(self.id(), self.stream());
            }
            let allocation = self.store(scheduler)?.filter(|allocation| Arc::strong_count(allocation) == 1).cloned();
            let (graph, view) = (&scheduler.graph, &scheduler.graph[self.id()]);
            let is_alone = is_only_clone && graph[view.node].views.len() == 1;
            Result::<_>::Ok(allocation.filter(|_| is_alone && view.layout.is_contiguous() && view.layout.offset == 0))
        })?;
        if own.is_some() {
            return Ok(own);
        }
        let copy = self.copied(&c_order(self.shape().len()));
        let allocation = copy.lend()?;
        *self = copy;
        Ok(allocation)
    }
}
