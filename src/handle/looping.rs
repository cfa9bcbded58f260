//! Traces the body of a loop, and then runs the loop. One that needs an outer loop's arrays becomes a node of that one's trace.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::array::Handle;
use super::caller::{Caller, LOOP};
use super::origin::Listening;
use super::record::checks_of;
use super::replay::Inputs;
use super::stream::StreamState;
use super::taped_body::Capture;
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::exec::{Loop, Scheduler, Steps};
use crate::failure::PendingChecks;
use crate::graph::{Detail, Graph, Kind, MAX_OPERANDS, Operand, Operation, Source, Stamp, State, TraceId, ViewId};
use crate::ir::Op;
use crate::layout::{Layout, Shape};
use crate::runtime::{Allocation, Overwrites};

thread_local! {
    /// The index of each loop whose body the thread is tracing, from the outermost on.
    static INDICES: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// The indices of the loops on a stream's device whose bodies the caller is in.
pub(crate) fn step_indices(stream: &StreamState) -> Vec<Handle> {
    let is_beside = |index: &&Handle| std::ptr::eq(index.stream().engine(), stream.engine());
    if Caller::is_in_a_body() {
        INDICES.with_borrow(|all| all.iter().filter(is_beside).cloned().collect())
    } else {
        Vec::new()
    }
}

/// While it lives, the thread is in a loop's body.
struct InBody {
    outer: Option<&'static Location<'static>>,
}

impl InBody {
    fn enter(place: &'static Location<'static>, index: &Handle) -> Self {
        INDICES.with_borrow_mut(|indices| indices.push(index.clone()));
        Self { outer: LOOP.replace(Some(place)) }
    }
}

impl Drop for InBody {
    fn drop(&mut self) {
        LOOP.set(self.outer);
        INDICES.with_borrow_mut(Vec::pop);
    }
}

/// An open trace. It ends with this, even in a panic.
struct Trace<'a> {
    stream: &'a StreamState,
    id: TraceId,
    place: &'static Location<'static>,
    /// The placeholder of each array of the state that has elements, and then the view of what a step leaves in its place.
    state: Vec<Stamp>,
    results: Vec<ViewId>,
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let escape = |made: Option<&'static Location<'static>>| Error::Loop {
            place: made.unwrap_or(self.place),
            reason: format!("an array has left the body of the loop at {} other than in its state", self.place),
        };
        self.stream.engine().with(|Scheduler { graph, .. }| {
            self.results.iter().for_each(|&view| graph.remove_view(view));
            graph.end_trace(self.id, escape);
        });
    }
}

impl Trace<'_> {
    /// A 0-d `i64` whose scalar each step replaces.
    fn index(&self) -> Handle {
        self.stream.engine().with_state(|state| {
            let (graph, origin) = (&mut state.scheduler.graph, (&**self.stream, self.place));
            let node = graph.begin_pending(origin, (Kind::Map(Op::Cast), Detail::None), &Shape::new(), DType::I64);
            graph.recipe_mut(node).operands.push(Operand::Scalar(Scalar::integer(DType::I64, 0)));
            graph.add_to_trace(node, self.id);
            Handle::new(state, self.stream, node, Layout::dense(&[]))
        })
    }

    /// What stands for an array of the state.
    fn placeholder(&mut self, array: &Handle) -> Handle {
        if array.len() == 0 {
            return array.clone();
        }
        self.stream.engine().with_state(|state| {
            let stamp =
                state.scheduler.graph.add_placeholder(self.id, self.stream.runtime(), array.len(), array.dtype());
            self.state.push(stamp);
            Handle::new(state, self.stream, stamp.node, Layout::dense(array.shape()))
        })
    }

    /// Notes what a step leaves. Each array needs a node of its own, which holds just its elements, in C order.
    fn keep<'h>(&mut self, results: impl Iterator<Item = &'h Handle>) {
        self.stream.engine().with(|Scheduler { graph, .. }| {
            let mut taken = FxHashSet::default();
            for result in results {
                let (view, node) = (&graph[result.id()], graph[result.id()].node);
                let is_whole = result.len() == graph[node].len && view.layout.is_contiguous();
                self.results.push(match is_whole && graph[node].trace == Some(self.id) && taken.insert(node) {
                    true => graph.add_view(node, Layout::dense(&[result.len()]), None),
                    false => graph.add_traced_copy(self.id, (self.stream, self.place), result.id()),
                });
            }
        });
    }

    /// Gives the loop, and its constants. Those end with any outer loops' indices, which only tie it to their traces.
    fn plan(self, steps: Steps, first: &[Handle], is_taped: bool) -> (Result<Loop>, Vec<Handle>) {
        self.stream.engine().with_state(|state| {
            let (graph, first) = (&mut state.scheduler.graph, Vec::from_iter(first.iter().map(Handle::id)));
            let closed = graph.close_trace((self.id, is_taped), (&first, &self.results), (self.stream, self.place));
            let planned =
                state.scheduler.plan_loop((self.stream, steps), &closed, (self.id, &self.state, &self.results));
            let views = closed.constants.iter().map(|constant| constant.0).chain(closed.indices);
            (planned, views.map(|view| Handle::of(state, self.stream, view)).collect())
        })
    }
}

impl StreamState {
    /// The state after some steps, of which there is at least one. `body` gets the index, and gives arrays of this device with the
    /// shapes and types of those that it gets.
    #[track_caller]
    pub(crate) fn iterate(
        &self,
        steps: Steps,
        state: Vec<Handle>,
        body: impl FnOnce(&Handle, Vec<Handle>) -> Result<Vec<Handle>>,
    ) -> Result<Vec<Handle>> {
        let (id, place) = (self.engine().with(|scheduler| scheduler.graph.begin_trace()), Caller::location());
        let mut trace = Trace { stream: self, id, place, state: Vec::new(), results: Vec::new() };
        let (index, placeholders) = (trace.index(), state.iter().map(|array| trace.placeholder(array)).collect());
        let is_taped = Listening::is_on_this_thread() || state.iter().any(Handle::is_tracked);
        let (capture, placeholders) = match is_taped {
            true => {
                let (capture, tracked) =
                    Capture::begin(Inputs { trace: id, index: index.clone(), state: placeholders });
                (Some(capture), tracked)
            }
            false => (None, placeholders),
        };
        let in_body = InBody::enter(place, &index);
        let results = body(&index, placeholders)?;
        drop((in_body, index));
        if !is_taped && results.iter().any(Handle::is_tracked) {
            let reason =
                "this loop runs on another thread than the gradient's, so a tracked array must be in its state";
            return Err(Error::Gradient { place, reason: reason.into() });
        }
        let taped = capture.and_then(|capture| capture.end(self, &state, &results));
        let taped = taped.map(|(body, constants)| (body, steps.clone(), [&state[..], &constants].concat()));

        let (_caller, mut checks) = (Caller::pin(), checks_of(state.iter().chain(&results)));
        trace.keep(results.iter().filter(|result| result.len() > 0));
        // An empty array may be a view of a traced one, so it is made anew.
        let renew = |own: &Handle| self.filled_after([own], own.shape(), Scalar::integer(own.dtype(), 0));
        let empty = Vec::from_iter(results.into_iter().map(|result| (result.len() == 0).then(|| renew(&result))));
        checks.add(&self.engine().with(|scheduler| scheduler.graph.effect_checks(id)));
        let (planned, constants) = trace.plan(steps, &state, is_taped);
        let state = Vec::from_iter(state.into_iter().filter(|array| array.len() > 0));
        let mut last = match planned {
            planned if state.iter().chain(&constants).any(Handle::is_traced) => {
                self.overwriting(Detail::Loop(Arc::new(Mutex::new(planned?))), &state, &constants, &checks)?
            }
            planned => self.run(planned, (state, &constants), &checks),
        }
        .into_iter();
        let arrays = empty.into_iter().filter_map(|empty| empty.or_else(|| last.next()));
        let mut last = Vec::from_iter(arrays.map(|array| array.reissued(self, checks.clone())));
        if let Some((body, steps, inputs)) = taped {
            body.note_loop(steps, &inputs, &mut last);
        }
        Ok(last)
    }

    /// Queues a loop that needs no other's arrays. Its failure, or that of an input, is that of all its results.
    fn run(
        &self,
        planned: Result<Loop>,
        (mut state, constants): (Vec<Handle>, &[Handle]),
        checks: &PendingChecks,
    ) -> Vec<Handle> {
        let outlines = Vec::from_iter(state.iter().map(|array| (Layout::dense(array.shape()), array.dtype())));
        // A constant may be made of the state, which need not be copied once that is stored.
        constants.iter().for_each(|constant| _ = constant.eval());
        let lent = state.iter_mut().map(Handle::lend_mut).chain(constants.iter().map(Handle::lend));
        let inputs: Result<Vec<Arc<Allocation>>> = lent.filter_map(Result::transpose).collect();
        drop(state);
        let mut last = inputs.and_then(|inputs| {
            let ran = planned.and_then(|mut planned| {
                self.engine().with_pauses(|locked| planned.run(locked, (self, checks), inputs))
            });
            ran.map(Vec::into_iter).inspect_err(|error| self.report(error))
        });
        let array = |(layout, dtype)| {
            let state = match &mut last {
                Ok(memory) => State::Stored(memory.next().expect("the state keeps its arrays")),
                Err(error) => State::Failed(Box::new(error.clone())),
            };
            self.adopt(layout, dtype, state)
        };
        outlines.into_iter().map(array).collect()
    }

    /// Records a call that overwrites some arrays and reads others, and gives the first ones as they are afterwards. The call gets
    /// all dense and in C order. None is empty, and one is traced. Each step runs it, even if it overwrites none.
    #[track_caller]
    pub(crate) fn overwriting(
        &self,
        call: Detail,
        written: &[Handle],
        read: &[Handle],
        checks: &PendingChecks,
    ) -> Result<Vec<Handle>> {
        let (_caller, operands) = (Caller::pin(), Vec::from_iter(written.iter().chain(read).map(Handle::packed)));
        if operands.len() > MAX_OPERANDS {
            let reason = format!("an inner loop may use {MAX_OPERANDS} arrays, and this one uses {}", operands.len());
            return Err(Error::Loop { place: Caller::location(), reason });
        }
        let kind = Kind::Call(Overwrites { operands: written.len() as u16, is_in_place: false });
        let operation = Operation { kind, detail: call, shape: Shape::new(), dtype: DType::U8 };
        let sources = |_: &Graph, k: usize| Some(Source::Like(operands.get(k)?.id()));
        let done = self.record(PendingChecks::default(), |_| (operation, Layout::dense(&[]), sources));
        if written.is_empty() {
            done.with(|Scheduler { graph, .. }| graph.add_effect(graph[done.id()].node, checks));
        }
        let outcome = |(number, array): (usize, &Handle)| {
            let (kind, shape) = (Kind::Call(Overwrites::default()), Layout::dense(&[array.len()]).squeezed().shape);
            let operation = Operation { kind, detail: Detail::Outcome(number), shape, dtype: array.dtype() };
            let sources = |_: &Graph, k| (k == 0).then(|| Source::Like(done.id()));
            self.record(checks.clone(), |_| (operation, Layout::dense(array.shape()), sources))
        };
        Ok(written.iter().enumerate().map(outcome).collect())
    }
}
