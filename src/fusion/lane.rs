//! The private side of a stream, and the arrays that are stored from the start.

use std::sync::Arc;

use parking_lot::Mutex;

use super::graph::State;
use super::verdict::Docket;
use super::{Doubts, Engine, Handle, Verdict};
use crate::backend::Memory;
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::layout::{Layout, Shape, checked_len};
use crate::runtime::{Allocation, Receipt, Timeline};

/// A stream's first failure since its last sync.
#[derive(Default)]
pub(super) struct Failure {
    first: Mutex<Option<Error>>,
    /// For the checks of its own that other streams have run: the latest of each.
    elsewhere: Mutex<Vec<Receipt>>,
}

impl Failure {
    pub fn report(&self, error: &Error) {
        self.first.lock().get_or_insert_with(|| error.clone());
    }

    pub fn expect_from(&self, receipt: Receipt) {
        let mut receipts = self.elsewhere.lock();
        receipts.retain(|earlier| !earlier.shares_timeline(receipt));
        receipts.push(receipt);
    }
}

struct Shared {
    engine: &'static Engine,
    timeline: &'static Timeline,
    failure: Arc<Failure>,
    docket: Docket,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.runtime.return_timeline(self.timeline);
    }
}

#[derive(Clone)]
pub(crate) struct Lane(Arc<Shared>);

impl PartialEq for Lane {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Lane {}

impl Lane {
    pub(crate) fn new(engine: &'static Engine) -> Result<Self> {
        engine.with(|scheduler| scheduler.bound_lanes());
        let timeline = engine.runtime.take_timeline()?;
        let lane = Self(Arc::new(Shared { engine, timeline, failure: Arc::default(), docket: Docket::default() }));
        engine.with(|scheduler| scheduler.graph.backlog(&lane).forget_history());
        Ok(lane)
    }

    pub(crate) fn engine(&self) -> &'static Engine {
        self.0.engine
    }

    pub(crate) fn timeline(&self) -> &'static Timeline {
        self.0.timeline
    }

    pub(crate) fn check_device(&self, operation: &'static str, other: &Self) -> Result<()> {
        self.engine().check_same(operation, other.engine())
    }

    /// Keeps a failure for the next sync.
    pub(crate) fn report(&self, error: &Error) {
        self.0.failure.report(error);
    }

    pub(super) fn failure(&self) -> &Arc<Failure> {
        &self.0.failure
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.0.docket.issue(&self.0.failure)
    }

    pub(crate) fn flush(&self) {
        self.engine().with(|scheduler| scheduler.flush(self));
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.engine().runtime.check_can_wait()?;
        self.flush();
        let receipt = self.timeline().receipt();
        receipt.request();
        self.timeline().checkpoint()?.wait()?;
        receipt.settle();
        let elsewhere = std::mem::take(&mut *self.0.failure.elsewhere.lock());
        elsewhere.into_iter().for_each(Receipt::settle);
        self.0.failure.first.lock().take().map_or(Ok(()), Err)
    }

    /// A buffer of unspecified bytes. If memory is short, pending work is started to free some.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let (engine, timeline) = (self.engine(), self.timeline());
        engine.with(|scheduler| scheduler.bound_memory(&engine.runtime));
        engine.runtime.allocate(bytes, timeline).or_else(|_| {
            engine.with(|scheduler| scheduler.free_memory());
            engine.runtime.allocate(bytes, timeline)
        })
    }

    /// Copies the elements of a layout without gaps to the device.
    pub(crate) fn upload(&self, bytes: &[u8], layout: Layout, dtype: DType) -> Result<Handle> {
        let runtime = &self.engine().runtime;
        runtime.check_type(dtype)?;
        if bytes.is_empty() {
            return Ok(self.adopt(Layout::dense(&layout.shape), dtype, State::Empty));
        }
        runtime.check_can_wait()?;
        let allocation = self.allocate(bytes.len())?;
        runtime.upload(self.timeline(), &allocation, 0, bytes)?;
        Ok(self.adopt(layout, dtype, State::Stored(Arc::new(allocation))))
    }

    /// Another owner's memory on this device, dense and not empty, as an array. No result takes it over: it is
    /// written only by a kernel that gets the array as `&mut`.
    ///
    /// # Safety
    /// The memory must be aligned for its elements, outlive the array and all work on it, and be left alone by its
    /// owner until then. Off the CPU, a fused kernel loads whole vectors of 16 bytes. There the array must not become an
    /// operand of one, unless the memory is aligned and padded to such vectors.
    pub(crate) unsafe fn borrow(&self, memory: Arc<dyn Memory>, shape: &[usize], dtype: DType) -> Handle {
        let layout = Layout::dense(shape);
        let allocation = self.engine().runtime.borrowed(memory, layout.len() * dtype.size());
        self.adopt(layout, dtype, State::Stored(Arc::new(allocation)))
    }

    pub(crate) fn uninitialised(&self, shape: &[usize], order: &[usize], dtype: DType) -> Result<Handle> {
        let len = checked_len("make", shape, dtype)?;
        // Not every byte is a `bool`.
        if len == 0 || dtype == DType::Bool {
            return self.constant(shape, order, Scalar::integer(dtype, 0));
        }
        self.engine().runtime.check_type(dtype)?;
        let allocation = Arc::new(self.allocate(len * dtype.size())?);
        Ok(self.adopt(Layout::dense_in(shape, order), dtype, State::Stored(allocation)))
    }

    /// An array whose reads return `error`.
    pub(crate) fn failed(&self, shape: &[usize], dtype: DType, error: Error) -> Result<Handle> {
        checked_len("make", shape, dtype)?;
        Ok(self.adopt(Layout::dense(shape), dtype, State::Failed(Box::new(error))))
    }

    pub(super) fn adopt(&self, layout: Layout, dtype: DType, state: State) -> Handle {
        self.engine().with(|scheduler| {
            let node = scheduler.graph.add_node(Shape::filled(layout.len(), 1), dtype);
            scheduler.graph.set_state(node, state);
            Handle::new(&mut scheduler.graph, self, node, layout, Doubts::default())
        })
    }
}
