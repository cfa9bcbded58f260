//! The private pool of threads. A caller never joins rayon's work stealing, so it may hold a lock, and may itself be
//! a worker of the user's pool.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::layout::share;
use crate::settings;

/// A task is worth at least this many additions.
const TASK_WORK: usize = 1 << 16;
const MAX_TASKS: usize = 512;
/// A thread with nothing to do stays awake so long, which is about what sleeping and being woken would cost.
const PATIENCE: Duration = Duration::from_micros(100);
const SPINS_A_YIELD: usize = 128;

static POOL: OnceLock<Option<ThreadPool>> = OnceLock::new();

/// `OFFLOAD_THREADS`, else rayon's own variable, else the number of cores.
pub(crate) fn count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    *COUNT.get_or_init(|| settings::threads().unwrap_or_else(cores))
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

/// The next task of a run of neighbouring ones. It has a cache line to itself.
#[repr(align(128))]
struct Run {
    next: AtomicUsize,
    end: usize,
}

struct Batch {
    /// Called only for a task that has been claimed and is not finished, so only while its owner waits.
    task: &'static (dyn Fn(usize) + Sync),
    runs: Vec<Run>,
    /// Threads in a lower seat may take part. The owner has seat 0.
    seats: usize,
    panicked: AtomicBool,
    unfinished: AtomicUsize,
    owner: Thread,
}

impl Batch {
    /// A thread starts with the run of its seat, whose data it is likely to have cached, and then helps with the others.
    fn work(&self, seat: usize) {
        let mut done = 0;
        for run in self.runs.iter().cycle().skip(seat % self.runs.len()).take(self.runs.len()) {
            while run.has_task() {
                let index = run.next.fetch_add(1, Ordering::Relaxed);
                if index >= run.end {
                    break;
                }
                if catch_unwind(AssertUnwindSafe(|| (self.task)(index))).is_err() {
                    self.panicked.store(true, Ordering::Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 && self.unfinished.fetch_sub(done, Ordering::AcqRel) == done && seat > 0 {
            self.owner.unpark();
        }
    }
}

impl Run {
    fn has_task(&self) -> bool {
        self.next.load(Ordering::Relaxed) < self.end
    }
}

/// The batches that are being worked on, and by seat whether a helper will look at them before it leaves.
struct Board {
    batches: Vec<Arc<Batch>>,
    is_taken: Vec<bool>,
}

static BOARD: RwLock<Board> = RwLock::new(Board { batches: Vec::new(), is_taken: Vec::new() });
static POSTINGS: AtomicUsize = AtomicUsize::new(0);

impl Board {
    fn open_to(&self, seat: usize) -> Option<Arc<Batch>> {
        self.batches.iter().find(|batch| seat < batch.seats && batch.runs.iter().any(Run::has_task)).cloned()
    }
}

/// Whether `happened` comes to hold before `deadline`.
fn spin_until(deadline: Instant, happened: impl Fn() -> bool) -> bool {
    while Instant::now() < deadline {
        for _ in 0..SPINS_A_YIELD {
            if happened() {
                return true;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
    false
}

/// Stays awake until `happened` holds, but no longer than sleeping would cost.
pub(crate) fn linger(happened: impl Fn() -> bool) {
    spin_until(Instant::now() + PATIENCE, happened);
}

/// Works on batches until none has come for a while.
fn help(seat: usize) {
    let mut deadline = Instant::now() + PATIENCE;
    loop {
        let postings = POSTINGS.load(Ordering::Acquire);
        let batch = BOARD.read().open_to(seat);
        if let Some(batch) = batch {
            batch.work(seat);
            deadline = Instant::now() + PATIENCE;
        } else if !spin_until(deadline, || POSTINGS.load(Ordering::Relaxed) != postings) {
            let mut board = BOARD.write();
            if board.open_to(seat).is_none() {
                board.is_taken[seat] = false;
                return;
            }
        }
    }
}

fn run_batch(count: usize, seats: usize, is_in_order: bool, task: &(dyn Fn(usize) + Sync)) {
    let seats = seats.min(count).min(self::count());
    let Some(pool) = (seats > 1).then(pool).flatten() else {
        return (0..count).for_each(task);
    };
    let runs = if is_in_order { 1 } else { seats };
    let runs = (0..runs).map(|run| share(count, run, runs)).map(|run| Run { next: run.start.into(), end: run.end });
    let batch = Arc::new(Batch {
        // SAFETY: this function returns only after the last task has, and no task starts after that.
        task: unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(task) },
        runs: runs.collect(),
        seats,
        panicked: AtomicBool::new(false),
        unfinished: AtomicUsize::new(count),
        owner: std::thread::current(),
    });
    let mut board = BOARD.write();
    board.batches.push(batch.clone());
    board.is_taken.resize(self::count(), false);
    let empty: Vec<usize> = (1..seats).filter(|&seat| !std::mem::replace(&mut board.is_taken[seat], true)).collect();
    drop(board);
    POSTINGS.fetch_add(1, Ordering::Release);
    empty.into_iter().for_each(|seat| pool.spawn(move || help(seat)));

    batch.work(0);
    let is_finished = || batch.unfinished.load(Ordering::Acquire) == 0;
    linger(is_finished);
    while !is_finished() {
        std::thread::park();
    }
    BOARD.write().batches.retain(|own| !Arc::ptr_eq(own, &batch));
    assert!(!batch.panicked.load(Ordering::Relaxed), "a task of the CPU device panicked");
}

/// Calls `task` for each index below `count`, on the caller and on the pool's threads.
pub(crate) fn parallel(count: usize, task: &(dyn Fn(usize) + Sync)) {
    run_batch(count, usize::MAX, false, task);
}

/// The same on at most so many threads, which take the indices in rising order. So a task may wait for an earlier one.
pub(crate) fn in_order(count: usize, max_threads: usize, task: &(dyn Fn(usize) + Sync)) {
    run_batch(count, max_threads, true, task);
}

/// How many tasks work of so many additions is cut into.
pub(crate) fn tasks_for(work: usize) -> usize {
    (work / TASK_WORK).clamp(1, MAX_TASKS)
}

/// Calls `task` on all threads with each of up to `count` shares of `0..total`.
pub(crate) fn in_shares(total: usize, count: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let count = count.min(total);
    parallel(count, &|index| task(share(total, index, count)));
}

/// The stack of a thread that a library in C starts.
pub(crate) fn default_stack_bytes() -> usize {
    #[cfg(unix)]
    {
        let (mut attributes, mut bytes) = (std::mem::MaybeUninit::uninit(), 0);
        // SAFETY: the attributes are used only between their initialisation and their destruction.
        unsafe {
            if libc::pthread_attr_init(attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut bytes);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        if bytes > 0 {
            return bytes;
        }
    }
    1 << 20
}
