//! Arrays across the ranks of an MPI job. It needs the feature `mpi`.
//!
//! ```no_run
//! fn main() -> offload_array::Result<()> {
//!     offload_array::mpi::run(|world| {
//!         let stream = world.device()?.new_stream()?;
//!         let points = stream.random(world.rank() as u64).uniform::<f64>([2, 1_000_000], 0.0..1.0)?;
//!         let hits = points.pow(2.0).sum_axis(offload_array::Axis(0)).less(1.0).cast::<f64>().mean();
//!         println!("π ≈ {}", 4.0 * world.all_reduce_sum(&hits)?.item()? / world.size() as f64);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Every call takes any view, and stages its elements through pinned memory, so MPI need not know the device.
//! Ranks that disagree on a call, a type or a shape get [`Error::Peer`], and stay in step.

mod collective;
mod grid;
mod post;
mod reduce;

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

pub use grid::{Exchange, Grid};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use mpi::{Threading, environment};
use post::{Post, USER_TAG};

use crate::array::{Element, IntoShape, OffloadArray, lengths_and_order};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::stream::{Device, Stream};

/// All ranks of the job, as one of them sees it. [`run`] lends it, and it stays on its thread.
pub struct World {
    post: Post,
    node_rank: usize,
    /// The halo exchanges that it has started.
    exchanges: Cell<usize>,
}

/// Runs this rank's part of a job. Every rank must call it.
///
/// It starts MPI and ends it, so a process calls it once, unless the process has started MPI itself. The messages of
/// the [`World`] never meet others.
///
/// If `program` fails or panics, MPI is not ended, since that would wait for ranks which may be waiting for this one.
/// Let the process exit, and `mpirun` stops the others.
///
/// # Errors
/// Those of `program`; and an error if another rank still makes calls, or if a message was never received.
pub fn run<R, E: From<Error>>(program: impl FnOnce(&World) -> Result<R, E>) -> Result<R, E> {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    let refusal = |reason| Err(Error::argument("run an MPI job", reason).into());
    if IS_RUNNING.swap(true, Ordering::Acquire) {
        return refusal("this process is running one, or its last one failed");
    }
    if environment::is_finalized() {
        IS_RUNNING.store(false, Ordering::Release);
        return refusal("MPI has been ended, and cannot start again");
    }
    let universe = ManuallyDrop::new(mpi::initialize_with_threading(Threading::Funneled));
    let mut is_main = 0;
    // SAFETY: MPI has been started, any thread may ask this, and the pointer is to a live integer.
    unsafe { mpi::ffi::MPI_Is_thread_main(&mut is_main) };
    if is_main == 0 {
        IS_RUNNING.store(false, Ordering::Release);
        return refusal("another thread has started MPI");
    }
    let ranks = SimpleCommunicator::world().duplicate();
    let node_rank = ranks.split_shared(0).rank() as usize;
    let world = ManuallyDrop::new(World { post: Post::new(ranks), node_rank, exchanges: Cell::new(0) });
    let result = program(&world)?;
    world.agree("the end of `run`", Ok(()))?;
    world.post.close()?;
    drop(ManuallyDrop::into_inner(world));
    drop(ManuallyDrop::into_inner(universe));
    IS_RUNNING.store(false, Ordering::Release);
    Ok(result)
}

/// An array's type and shape, as ranks compare them.
fn describe<T: Element>(shape: &[usize]) -> String {
    format!("{}{shape:?}", T::DTYPE)
}

impl World {
    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.post.ranks.rank() as usize
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.post.ranks.size() as usize
    }

    /// This rank's number among those on its machine.
    pub fn node_rank(&self) -> usize {
        self.node_rank
    }

    /// This rank's device. The ranks of a machine take turns over the devices that are like [`Device::best`]: of its back
    /// end, and GPUs if it is one. An `OFFLOAD_DEVICE` with a number names the device of every rank.
    pub fn device(&self) -> Result<Device> {
        let best = Device::best()?;
        if crate::settings::device().is_some_and(|name| name.contains(':')) {
            return Ok(best);
        }
        let is_alike = |own: &Device| own.is_gpu() == best.is_gpu() && own.engine.runtime.specs.can_compile;
        let mut alike = Device::all_of(best.backend()).filter(is_alike).cycle();
        Ok(alike.nth(self.node_rank).unwrap_or(best))
    }

    fn check_rank(&self, operation: &'static str, rank: usize) -> Result<()> {
        let refusal = || Error::argument(operation, format!("there is no rank {rank} among {}", self.size()));
        (rank < self.size()).then_some(()).ok_or_else(refusal)
    }

    /// Sends an array to a rank, which may be this one. It waits for the elements, and not for the receiver, so two
    /// ranks may both send first.
    ///
    /// # Errors
    /// If the array has failed, both this call and the receiver's return that.
    pub fn send<T: Element>(&self, array: &OffloadArray<T>, to: usize) -> Result<()> {
        self.check_rank("send", to)?;
        self.post.make_room();
        let parcel = self.post.download(array);
        self.post.send((to, USER_TAG), &describe::<T>(array.shape()), parcel.as_ref().map(|own| (own, 0..own.len())));
        parcel.map(drop)
    }

    /// Waits for the next array that a rank has sent to this one.
    ///
    /// # Errors
    /// [`Error::Peer`] if it has another type or shape. The message is then used up.
    pub fn receive<T: Element>(&self, stream: &Stream, shape: impl IntoShape, from: usize) -> Result<OffloadArray<T>> {
        self.check_rank("receive", from)?;
        let shape = lengths_and_order(shape).0;
        let mut parcel = self.post.parcel::<T>(stream, &shape);
        let room = parcel.as_mut().map(|parcel| parcel.bytes_mut()).map_err(|error| error.clone());
        self.post.receive((from, USER_TAG), &describe::<T>(&shape), room)?;
        parcel?.upload(stream, Layout::dense(&shape))
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World, as rank {} of {}", self.rank(), self.size())
    }
}
