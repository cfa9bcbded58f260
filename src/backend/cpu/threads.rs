//! The private pool of threads. A caller never joins rayon's work stealing, so it may hold a lock, and may itself be
//! a worker of the user's pool.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// A task is worth at least this many additions.
const TASK_WORK: usize = 1 << 17;
const MAX_TASKS: usize = 512;

static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();

/// `OFFLOAD_THREADS`, else rayon's own variable, else the number of cores.
pub(super) fn count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    let variable = |name| std::env::var(name).ok()?.parse().ok().filter(|&count| count > 0);
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    *COUNT.get_or_init(|| variable("OFFLOAD_THREADS").or_else(|| variable("RAYON_NUM_THREADS")).unwrap_or_else(cores))
}

/// `None` if the system refuses more threads; callers then do the work themselves.
fn pool() -> Option<&'static ThreadPool> {
    let build = || ThreadPoolBuilder::new().num_threads(count()).thread_name(|k| format!("offload-{k}")).build().ok();
    POOL.get_or_init(build).as_ref()
}

/// Runs a user's kernel in the pool, where its own `par_iter` cannot wait for workers that are waiting for it.
pub(crate) fn in_pool<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    match pool() {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

pub(crate) fn is_pool_thread() -> bool {
    POOL.get().and_then(Option::as_ref).is_some_and(|pool| pool.current_thread_index().is_some())
}

struct Batch {
    /// Called only for a task that has been claimed and is not finished, so only while `parallel` waits.
    task: &'static (dyn Fn(usize) + Sync),
    next: AtomicUsize,
    count: usize,
    panicked: AtomicBool,
    unfinished: Mutex<usize>,
    finished: Condvar,
}

impl Batch {
    fn work(&self) {
        let mut done = 0;
        let claim = || Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < self.count);
        while let Some(index) = claim() {
            if catch_unwind(AssertUnwindSafe(|| (self.task)(index))).is_err() {
                self.panicked.store(true, Ordering::Relaxed);
            }
            done += 1;
        }
        let mut unfinished = self.unfinished.lock();
        *unfinished -= done;
        if *unfinished == 0 {
            self.finished.notify_one();
        }
    }
}

/// Calls `task` for each index below `count`, on the caller and on up to `max_threads - 1` others.
pub(crate) fn parallel(count: usize, max_threads: usize, task: &(dyn Fn(usize) + Sync)) {
    let helpers = count.min(max_threads).min(self::count()).saturating_sub(1);
    let Some(pool) = (helpers > 0).then(pool).flatten() else {
        return (0..count).for_each(task);
    };
    let batch = Arc::new(Batch {
        // SAFETY: this function returns only after the last task has, and no task starts after that.
        task: unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(task) },
        next: AtomicUsize::new(0),
        count,
        panicked: AtomicBool::new(false),
        unfinished: Mutex::new(count),
        finished: Condvar::new(),
    });
    for _ in 0..helpers {
        let batch = batch.clone();
        pool.spawn(move || batch.work());
    }
    batch.work();
    batch.finished.wait_while(&mut batch.unfinished.lock(), |unfinished| *unfinished > 0);
    assert!(!batch.panicked.load(Ordering::Relaxed), "a task of the CPU device panicked");
}

/// How many tasks work of so many additions is cut into.
pub(crate) fn tasks_for(work: usize) -> usize {
    (work / TASK_WORK).clamp(1, MAX_TASKS)
}

/// The `index`-th of `count` nearly equal shares of `0..total`.
pub(crate) fn share(total: usize, index: usize, count: usize) -> Range<usize> {
    let bound = |index: usize| total / count * index + index.min(total % count);
    bound(index)..bound(index + 1)
}

/// Calls `task` on all threads with each of up to `count` shares of `0..total`.
pub(crate) fn in_shares(total: usize, count: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let count = count.min(total);
    parallel(count, usize::MAX, &|index| task(share(total, index, count)));
}
