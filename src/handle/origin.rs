//! How a *tracked* array depends on the inputs of gradients. Such an array names the operation that has made it, and that one its
//! operands' origins. So what no array depends on any more is dropped, with all that it has kept.
//! Invariant: an entry has a greater serial number than those of its operands, and all of their open tapes.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::graph::TraceId;
use crate::layout::{Layout, Shape};

thread_local! {
    /// The tapes that the thread has opened and not yet closed.
    static OPEN: Cell<usize> = const { Cell::new(0) };
    /// While an entry is being dropped: the contents of others that this has let go of.
    static DROPPING: RefCell<Option<Vec<Contents>>> = const { RefCell::new(None) };
}

/// Stands for one gradient. While it is open, the operations on all that depends on its inputs are noted.
#[derive(Default)]
pub(crate) struct Tape {
    is_open: AtomicBool,
}

pub(crate) type Tapes = Arc<[Arc<Tape>]>;

/// Keeps a tape open.
pub(crate) struct Listening {
    pub tape: Arc<Tape>,
    /// It belongs to its thread.
    thread: PhantomData<*const ()>,
}

impl Listening {
    pub fn begin() -> Self {
        OPEN.set(OPEN.get() + 1);
        Self { tape: Arc::new(Tape { is_open: true.into() }), thread: PhantomData }
    }

    pub fn is_on_this_thread() -> bool {
        OPEN.get() > 0
    }

    pub fn end(self) -> Arc<Tape> {
        self.tape.clone()
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        OPEN.set(OPEN.get() - 1);
        self.tape.is_open.store(false, Relaxed);
    }
}

/// The open tapes of some origins, and one more if given.
pub(super) fn tapes_of<'a>(origins: impl Iterator<Item = &'a Origin> + Clone, other: Option<&Arc<Tape>>) -> Tapes {
    let lists = origins.map(|origin| &origin.entry.tapes);
    if let (Some(first), None) = (lists.clone().next(), other)
        && lists.clone().all(|list| Arc::ptr_eq(list, first))
    {
        return first.clone();
    }
    let open = lists.flat_map(|list| list.iter()).filter(|tape| tape.is_open.load(Relaxed));
    let mut tapes = Vec::from_iter(open.chain(other).cloned());
    tapes.sort_by_key(Arc::as_ptr);
    tapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    tapes.into()
}

/// A [`Note`](super::tape::Note). It holds arrays, which in turn hold origins, so its type is not named here.
pub(super) type Contents = Box<dyn Any + Send>;

/// One operation on the tapes.
pub(crate) struct Entry {
    pub serial: u64,
    pub(super) tapes: Tapes,
    /// The innermost loop's body in whose steps it differs.
    pub(super) trace: Option<TraceId>,
    pub outputs: SmallVec<[(Shape, DType); 1]>,
    /// The last gradient that can need them takes them.
    pub(super) contents: Mutex<Option<Contents>>,
}

impl Entry {
    pub(super) fn new(
        (tapes, trace): (Tapes, Option<TraceId>),
        outputs: SmallVec<[(Shape, DType); 1]>,
        contents: Contents,
    ) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { serial: SERIAL.fetch_add(1, Relaxed), tapes, trace, outputs, contents: Some(contents).into() })
    }

    pub fn is_open(&self) -> bool {
        self.tapes.iter().any(|tape| tape.is_open.load(Relaxed))
    }

    pub fn is_on(&self, tape: &Arc<Tape>) -> bool {
        self.tapes.iter().any(|own| Arc::ptr_eq(own, tape))
    }

    pub fn output(self: &Arc<Self>, output: usize) -> Origin {
        Origin { entry: self.clone(), output, selection: None }
    }
}

/// A chain of entries may be millions long, so they are dropped in a loop.
impl Drop for Entry {
    fn drop(&mut self) {
        let Some(contents) = self.contents.get_mut().take() else { return };
        let is_first = DROPPING.try_with(|list| {
            let mut list = list.borrow_mut();
            let is_first = list.is_none();
            list.get_or_insert_default().push(contents);
            is_first
        });
        if is_first == Ok(true) {
            while let Some(contents) = DROPPING.with_borrow_mut(|list| list.as_mut()?.pop()) {
                drop(contents);
            }
            DROPPING.set(None);
        }
    }
}

/// An output of an entry, or a view of one. A view makes no entry, so its gradient costs only what it touches.
#[derive(Clone)]
pub(crate) struct Origin {
    pub entry: Arc<Entry>,
    pub output: usize,
    /// A view's elements, by their numbers in the output's C order.
    pub selection: Option<Arc<Layout>>,
}

impl Origin {
    pub fn shape(&self) -> &Shape {
        self.selection.as_ref().map_or(&self.entry.outputs[self.output].0, |selection| &selection.shape)
    }

    pub fn dtype(&self) -> DType {
        self.entry.outputs[self.output].1
    }

    /// That of the view which `change` makes.
    #[inline(never)]
    pub(super) fn viewed(&self, change: &mut dyn FnMut(&Layout, &mut Layout) -> bool) -> Option<Self> {
        let mut selection = Layout::default();
        let has_strides = match &self.selection {
            Some(own) => change(own, &mut selection),
            None => change(&Layout::dense(self.shape()), &mut selection),
        };
        has_strides.then(|| Self { entry: self.entry.clone(), output: self.output, selection: Some(selection.into()) })
    }
}
