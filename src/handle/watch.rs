//! Warns of a write to a slice that nothing reads, which was surely meant for the array that it came from. Only debug builds have it.

use std::panic::Location;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use parking_lot::Mutex;

use crate::settings::warn;

type Place = &'static Location<'static>;

#[derive(Default)]
pub(super) struct Watch {
    /// The latest write, if the array began as a part of a live one.
    write: AtomicPtr<Location<'static>>,
    is_used: AtomicBool,
}

impl Watch {
    pub fn set(&self, write: Place) {
        self.write.store(std::ptr::from_ref(write).cast_mut(), Relaxed);
        self.is_used.store(false, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        !self.write.load(Relaxed).is_null()
    }

    pub fn note_use(&self) {
        self.is_used.store(true, Relaxed);
    }

    /// The array is dropped. Each line is warned of once.
    pub fn end(&self) {
        static WARNED: Mutex<Vec<Place>> = Mutex::new(Vec::new());
        // SAFETY: it is null, or has come from a static reference.
        let Some(write) = (unsafe { self.write.swap(null_mut(), Relaxed).as_ref() }) else { return };
        if !self.is_used.load(Relaxed) && !std::thread::panicking() && !WARNED.lock().contains(&write) {
            WARNED.lock().push(write);
            warn(&format!(
                "{write}: this write is lost, since it changes a slice that is dropped unread. To change the array that the slice \
                 came from, use `slice_mut`."
            ));
        }
    }
}
