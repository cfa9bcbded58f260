//! Carries what a kernel's checks find back to the host, with no wait at the launch.
//!
//! A launch that checks anything gets a record, which is zero unless a work-item has found a fault. Records lie in
//! pages, and a page is copied to the host when it is full, or when someone needs to know.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Runtime, Timeline};
use crate::backend::{Memory, Signal};
use crate::error::Result;
use crate::ir::Fault;

pub(crate) const RECORDS: usize = 256;
const PAGE_BYTES: usize = RECORDS * size_of::<Fault>();

/// Is told of a launch's fault, or that its record is lost. It is dropped once the record has been read.
pub(crate) trait FaultHandler: Send + Sync {
    fn handle(&self, fault: Result<&Fault>);
}

struct Page {
    on_device: Arc<dyn Memory>,
    on_host: Arc<dyn Memory>,
    /// One for each record in use.
    handlers: Vec<Option<Arc<dyn FaultHandler>>>,
    /// Whether the device's copy is known to be all zeros.
    is_clean: bool,
}

/// A timeline's pages, which are numbered in the order of their use.
#[derive(Default)]
pub(super) struct Ledger {
    open: Option<Page>,
    /// Each with the signal of its copy to the host.
    closed: VecDeque<(Page, Result<Arc<dyn Signal>>)>,
    spare: Vec<Page>,
    /// The number of pages that have been read.
    read: usize,
}

impl Ledger {
    fn open_number(&self) -> usize {
        self.read + self.closed.len()
    }

    fn close(&mut self, timeline: &Timeline) {
        let Some(page) = self.open.take() else { return };
        let (queue, bytes) = (&timeline.queue, page.handlers.len() * size_of::<Fault>());
        // SAFETY: both copies of the page hold its records, and the host's is not touched before the signal.
        let copied = unsafe { queue.download(&page.on_device, 0, page.on_host.raw() as _, bytes) };
        // Without a signal the page is freed unread, so its copy must have ended.
        let signal = copied.and_then(|()| queue.record()).inspect_err(|_| _ = queue.finish());
        self.closed.push_back((page, signal.map(Arc::from)));
    }

    /// Reads the pages that have arrived.
    fn harvest(&mut self) {
        while let Some((_, signal)) = self.closed.front() {
            let arrival = signal.clone().and_then(|signal| signal.has_fired());
            if let Ok(false) = arrival {
                return;
            }
            let (mut page, _) = self.closed.pop_front().expect("there is a first page");
            self.read += 1;
            if let Err(error) = arrival {
                page.handlers.iter().flatten().for_each(|handler| handler.handle(Err(error.clone())));
                continue;
            }
            // SAFETY: the memory is aligned, and so many records have arrived in it.
            let records =
                unsafe { std::slice::from_raw_parts(page.on_host.raw() as *const Fault, page.handlers.len()) };
            for (record, handler) in records.iter().zip(page.handlers.drain(..)).filter(|(record, _)| record.site != 0)
            {
                page.is_clean = false;
                handler.inspect(|handler| handler.handle(Ok(record)));
            }
            self.spare.push(page);
        }
    }
}

/// Names the records of a timeline's launches so far.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    timeline: &'static Timeline,
    page: usize,
}

impl Receipt {
    /// Queues their copy to the host, unless that has been done.
    pub fn request(self) {
        let mut ledger = self.timeline.ledger.lock();
        if ledger.open_number() == self.page {
            ledger.close(self.timeline);
        }
    }

    pub fn shares_timeline(self, other: Self) -> bool {
        self.timeline.id == other.timeline.id
    }

    /// Gives them to their handlers if they have arrived, and else asks for them.
    pub fn poll(self) {
        self.request();
        self.timeline.ledger.lock().harvest();
    }

    /// Waits until their handlers have had them.
    pub fn settle(self) {
        self.request();
        let ledger = self.timeline.ledger.lock();
        let Some(number) = self.page.checked_sub(ledger.read) else { return };
        let signals: Vec<_> = ledger.closed.iter().take(number + 1).filter_map(|page| page.1.clone().ok()).collect();
        drop(ledger);
        // The harvest meets the same failure.
        signals.iter().for_each(|signal| _ = signal.wait());
        self.timeline.ledger.lock().harvest();
    }
}

impl Timeline {
    pub fn receipt(&'static self) -> Receipt {
        Receipt { timeline: self, page: self.ledger.lock().open_number() }
    }
}

impl Runtime {
    /// Calls `launch` with a page, and with the first of as many records in it as there are handlers: 1 to 256.
    pub fn with_fault_records(
        &self,
        timeline: &'static Timeline,
        handlers: impl ExactSizeIterator<Item = Option<Arc<dyn FaultHandler>>>,
        launch: impl FnOnce(&Arc<dyn Memory>, usize) -> Result<()>,
    ) -> Result<Receipt> {
        assert!((1..=RECORDS).contains(&handlers.len()));
        let mut ledger = timeline.ledger.lock();
        if ledger.open.as_ref().is_some_and(|page| page.handlers.len() + handlers.len() > RECORDS) {
            ledger.close(timeline);
            ledger.harvest();
        }
        let (number, page) = (ledger.open_number(), ledger.open.take());
        let page = page.map_or_else(|| self.clean_page(timeline, ledger.spare.pop()), Ok)?;
        let page = ledger.open.insert(page);
        let first = page.handlers.len();
        page.handlers.extend(handlers);
        launch(&page.on_device, first).map(|()| Receipt { timeline, page: number })
    }

    fn clean_page(&self, timeline: &Timeline, spare: Option<Page>) -> Result<Page> {
        let mut page = match spare {
            Some(page) => page,
            None => Page {
                on_device: self.driver.allocate(PAGE_BYTES)?,
                on_host: self.driver.allocate_pinned(PAGE_BYTES)?,
                handlers: Vec::with_capacity(RECORDS),
                is_clean: false,
            },
        };
        if !std::mem::replace(&mut page.is_clean, true) {
            let zeros = page.on_host.raw() as *mut u8;
            // SAFETY: both copies have this size, and the host's changes next by a later copy on the same queue.
            unsafe {
                zeros.write_bytes(0, PAGE_BYTES);
                timeline.queue.upload(&page.on_device, 0, zeros, PAGE_BYTES)?;
            }
        }
        Ok(page)
    }
}
