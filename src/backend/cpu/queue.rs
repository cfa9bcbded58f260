//! A queue of the CPU device: a thread that runs jobs in order, started when there are some.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;

use super::CpuFunction;
use crate::backend::{Arg, Function, Grid, Memory, Queue, Signal, own};
use crate::error::{Error, Result};
use crate::host::threads::{linger, parallel};

/// Work below this many additions' worth costs less than waking a thread, and moving its data to that one's cache.
const INLINE_WORK: usize = 1 << 19;
const INLINE_BYTES: usize = 256 << 10;
const COPY_PIECE: usize = 1 << 20;
const IDLE_LIFETIME: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    submitted: u64,
    finished: u64,
    has_thread: bool,
    /// Set if one of the library's own jobs panicked; nothing that the queue wrote can be trusted after that.
    broken: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Whether some job has not finished. It changes only under the lock.
    is_busy: AtomicBool,
    job_added: Condvar,
    job_finished: Condvar,
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                let panicked = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(job)).is_err());
                state.broken |= panicked;
                state.finished += 1;
                self.is_busy.store(state.finished < state.submitted, Ordering::Release);
                self.job_finished.notify_all();
                if state.jobs.is_empty() {
                    MutexGuard::unlocked(&mut state, || linger(|| self.is_busy.load(Ordering::Relaxed)));
                }
            } else if self.job_added.wait_for(&mut state, IDLE_LIFETIME).timed_out() && state.jobs.is_empty() {
                state.has_thread = false;
                return;
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct CpuQueue(Arc<Shared>);

impl CpuQueue {
    pub fn of(queue: &dyn Queue) -> &Self {
        own(queue)
    }

    pub fn push(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut state = self.0.state.lock();
        if !state.has_thread {
            let shared = self.0.clone();
            let spawned = std::thread::Builder::new().name("offload-queue".into()).spawn(move || shared.serve());
            spawned.map_err(|error| Error::Driver { call: "starting a thread", message: error.to_string() })?;
            state.has_thread = true;
        }
        state.jobs.push_back(Box::new(job));
        state.submitted += 1;
        self.0.is_busy.store(true, Ordering::Release);
        self.0.job_added.notify_one();
        Ok(())
    }

    fn is_idle(&self) -> bool {
        !self.0.is_busy.load(Ordering::Acquire)
    }

    /// # Safety
    /// Both ranges must stay valid until the copy has run, and must not overlap.
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize, memory: &Arc<dyn Memory>) -> Result<()> {
        let memory = memory.clone();
        let job = move || {
            parallel(bytes.div_ceil(COPY_PIECE), &|piece| {
                let start = piece * COPY_PIECE;
                let (from, to) = ((from + start) as *const u8, (to + start) as *mut u8);
                // SAFETY: the caller vouches for both ranges, and the pieces are apart.
                unsafe { to.copy_from_nonoverlapping(from, COPY_PIECE.min(bytes - start)) };
            });
            drop(memory);
        };
        if bytes > INLINE_BYTES || !self.is_idle() {
            return self.push(job);
        }
        job();
        Ok(())
    }
}

impl Queue for CpuQueue {
    unsafe fn upload(&self, to: &Arc<dyn Memory>, offset: usize, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.copy(from as usize, to.raw() + offset, bytes, to) }
    }

    unsafe fn download(&self, from: &Arc<dyn Memory>, offset: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.copy(from.raw() + offset, to as usize, bytes, from) }
    }

    unsafe fn launch(&self, function: &Arc<dyn Function>, _: &Grid, args: &[Arg<'_>]) -> Result<()> {
        let buffers = || args.iter().filter_map(|arg| if let Arg::Buffer(memory) = arg { Some(*memory) } else { None });
        let Some((Arg::Bytes(words), pointers)) = args.split_last() else {
            unreachable!("a kernel ends with its words")
        };
        let addresses: SmallVec<[usize; 8]> = pointers.iter().map(Arg::raw).collect();
        let (task, words): (_, &[u64]) = (&own::<CpuFunction>(&**function).task, bytemuck::cast_slice(words));
        if task.work(words) <= INLINE_WORK && self.is_idle() {
            // SAFETY: the caller vouches for the arguments, and no earlier job can still use them.
            unsafe { task.run(&addresses, words) };
            return Ok(());
        }
        let (function, words, held) = (function.clone(), words.to_vec(), buffers().cloned().collect::<Vec<_>>());
        self.push(move || {
            // SAFETY: the caller vouches for the arguments, and `held` keeps their buffers alive.
            unsafe { own::<CpuFunction>(&*function).task.run(&addresses, &words) };
            drop(held);
        })
    }

    fn record(&self) -> Result<Box<dyn Signal>> {
        Ok(Box::new(Progress { queue: self.0.clone(), jobs: self.0.state.lock().submitted, time: None }))
    }

    fn record_time(&self) -> Result<Box<dyn Signal>> {
        let time = Arc::new(OnceLock::new());
        if self.is_idle() {
            time.get_or_init(Instant::now);
        } else {
            let time = time.clone();
            self.push(move || _ = time.set(Instant::now()))?;
        }
        Ok(Box::new(Progress { queue: self.0.clone(), jobs: self.0.state.lock().submitted, time: Some(time) }))
    }

    fn native(&self) -> Result<[usize; 2]> {
        Ok([0; 2])
    }

    fn wait_for(&self, signal: &dyn Signal) -> Result<()> {
        if signal.has_fired()? {
            return Ok(());
        }
        let progress = own::<Progress>(signal).clone();
        self.push(move || progress.wait().expect("the other queue is sound"))
    }
}

/// Fires when a queue has finished so many jobs.
#[derive(Clone)]
struct Progress {
    queue: Arc<Shared>,
    jobs: u64,
    time: Option<Arc<OnceLock<Instant>>>,
}

impl Signal for Progress {
    fn wait(&self) -> Result<()> {
        if !self.has_fired()? {
            linger(|| !self.queue.is_busy.load(Ordering::Relaxed));
        }
        self.queue.job_finished.wait_while(&mut self.queue.state.lock(), |state| state.finished < self.jobs);
        self.has_fired().map(drop)
    }

    fn has_fired(&self) -> Result<bool> {
        let state = self.queue.state.lock();
        if state.broken {
            return Err(Error::Driver { call: "the CPU device", message: "one of its own kernels panicked".into() });
        }
        Ok(state.finished >= self.jobs)
    }

    fn time_since(&self, earlier: &dyn Signal) -> Result<Duration> {
        let time = |signal: &Self| *signal.time.as_ref().and_then(|time| time.get()).expect("a timed signal has fired");
        Ok(time(self).duration_since(time(own(earlier))))
    }
}
