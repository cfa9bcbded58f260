//! Keeps what routines prepare for one size of work: the libraries' plans, and tables of constants.
//! Invariant: they count against the memory limit as idle blocks do, and go before any allocation fails.

use std::any::Any;
use std::sync::Arc;

use super::pool::Charge;
use super::{Runtime, Timeline};
use crate::backend::Memory;
use crate::error::Result;

const MAX_PLANS: usize = 128;
/// The latest few stay whatever their size, since a loop transforms two axes both ways. Others may take so many bytes.
const LATEST: usize = 4;
const MAX_BYTES: usize = 64 << 20;

/// A plan, whose memory stays counted while this lives.
pub(crate) struct Counted<P: ?Sized> {
    pub plan: Arc<P>,
    charge: Arc<Charge>,
}

pub(super) struct Entry {
    key: Box<dyn Any + Send>,
    kept: Counted<dyn Any + Send + Sync>,
}

impl Entry {
    fn get<P: Any + Send + Sync>(&self) -> Option<Counted<P>> {
        Some(Counted { plan: self.kept.plan.clone().downcast().ok()?, charge: self.kept.charge.clone() })
    }
}

impl Runtime {
    /// The plan of a key. If none is kept, `make` is called once there is room for so many bytes.
    pub fn plan<K: PartialEq + Any + Send, P: Any + Send + Sync>(
        &'static self,
        key: K,
        bytes: usize,
        make: impl FnOnce() -> Result<P>,
    ) -> Result<Counted<P>> {
        let mut entries = self.plans.lock();
        let find = |(place, entry): (usize, &Entry)| {
            (entry.key.downcast_ref() == Some(&key)).then(|| Some((place, entry.get()?)))?
        };
        if let Some((place, found)) = entries.iter().enumerate().find_map(find) {
            entries[..=place].rotate_right(1);
            return Ok(found);
        }
        drop(entries);
        let charge = Arc::new(self.charge(bytes)?);
        let plan = Arc::new(make()?);
        let mut entries = self.plans.lock();
        entries.insert(0, Entry { key: Box::new(key), kept: Counted { plan: plan.clone(), charge: charge.clone() } });
        let mut older_bytes = 0;
        let fits = |&(place, entry): &(usize, &Entry)| {
            older_bytes += if place < LATEST { 0 } else { entry.kept.charge.bytes };
            place < MAX_PLANS && older_bytes <= MAX_BYTES
        };
        let kept = entries.iter().enumerate().take_while(fits).count();
        // Dropping a plan may wait for the device.
        let dropped = entries.split_off(kept);
        drop(entries);
        drop(dropped);
        Ok(Counted { plan, charge })
    }

    /// A table of constants for a timeline's kernels, of at most so many bytes.
    pub(super) fn table<K: PartialEq + Any + Send>(
        &'static self,
        timeline: &Timeline,
        (key, bytes): (K, usize),
        make: impl FnOnce() -> Vec<u8>,
    ) -> Result<Counted<Arc<dyn Memory>>> {
        self.plan((timeline.id, key), bytes, || {
            let contents = make();
            let table = self.driver.allocate(contents.len())?;
            // SAFETY: the memory has this size.
            unsafe { self.stage_up(&*timeline.queue, &table, 0, &contents) }.map(|()| table)
        })
    }

    /// Drops the plans that take memory.
    pub(super) fn drop_plans(&self) {
        let dropped: Vec<Entry> = self.plans.lock().extract_if(.., |entry| entry.kept.charge.bytes > 0).collect();
        drop(dropped);
    }
}
