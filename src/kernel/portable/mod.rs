//! Kernels written once in safe Rust, for every device, with barriers across the whole grid.
//!
//! [`Portable::new`] calls a closure once. Its arithmetic on [`Val`]s computes nothing: it records what each
//! work-item is to do. [`Stream::run`](crate::Stream::run) launches that.
//!
//! ```
//! use offload_array::portable::{BufMut, Portable, Val};
//! use offload_array::prelude::*;
//!
//! let rotate = Portable::new("rotate", |k, (a, by): (BufMut<f32>, Val<i64>)| {
//!     let i = k.global_id(0);
//!     let mine = a.get(i);
//!     k.global_barrier(); // every element has been read
//!     a.set((i + by).rem_floor(a.len()), mine);
//! })?;
//! let stream = Device::best()?.new_stream()?;
//! let mut a = stream.array(&[1.0_f32, 2.0, 3.0])?;
//! stream.run(&rotate, Launch::global([3]), (&mut a, 1))?;
//! assert_eq!(a.to_vec()?, [3.0, 1.0, 2.0]);
//! # Ok::<(), offload_array::Error>(())
//! ```
//!
//! Rust's own `if` and `for` run while the closure is traced, and so choose and unroll code. The [`Builder`]'s
//! `when` and `for_range` run in the kernel.

mod buffer;
mod builder;
#[path = "../../array/complex.rs"]
#[allow(clippy::duplicate_mod, clippy::op_ref, reason = "as for `maths`")]
mod complex;
mod deferred;
mod faults;
mod host;
mod levels;
mod liveness;
mod lower;
#[path = "../../array/maths.rs"]
#[allow(clippy::duplicate_mod, reason = "arrays and traced values have the same functions")]
#[allow(
    clippy::clone_on_copy,
    clippy::op_ref,
    clippy::needless_borrows_for_generic_args,
    reason = "arrays are not `Copy`"
)]
mod maths;
mod operators;
mod parameters;
mod run;
mod saving;
mod schedule;
mod split;
mod trace;
mod value;
mod variants;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use buffer::{Atomic, Buf, BufMut, Index};
pub use builder::Builder;
#[cfg(feature = "gl")]
pub(crate) use parameters::sealed::Fills;
pub use parameters::{Argument, Arguments, Parameter, Parameters};
pub use schedule::{Saved, Schedule, Step, SubKernel};
pub use value::{Factor, Operand, Val, Var};

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::ir::Procedure;
use crate::runtime::{Buildable, dialect};
use lower::Part;
use saving::Saving;
use split::Stage;
use trace::Trace;
use variants::Variants;

const MAX_NAME_LEN: usize = 64;

/// What `maths` and `complex` are written for here.
type Subject<T> = Val<T>;

/// All that is known of a kernel before it meets a device.
struct Plan {
    name: String,
    trace: Trace,
    stages: Vec<Stage>,
    saving: Saving,
    parts: Vec<Part>,
}

/// A kernel for every device, whose parameters are the tuple `P`. See the [module](self).
pub struct Portable<P> {
    plan: Arc<Plan>,
    variants: Arc<Variants>,
    parameters: PhantomData<fn() -> P>,
}

impl<P: Parameters> Portable<P> {
    /// Traces `body`, and cuts it at its global barriers. It compiles nothing, and needs no device.
    ///
    /// `name` is what profilers show: up to 64 ASCII letters, digits and underscores, with a letter first.
    ///
    /// # Errors
    /// [`Error::Misuse`] names the line of a value that has escaped its `when` or its loop, of a barrier that not all
    /// work-items are sure to reach, or of a call that passes a limit. [`Error::Argument`] refuses a name that is no
    /// identifier.
    #[track_caller]
    pub fn new(name: &str, body: impl FnOnce(Builder, P)) -> Result<Self> {
        let plan = Plan::traced(name, Box::new(|| body(Builder::present(), P::declare())))?;
        Ok(Self { plan: Arc::new(plan), variants: Arc::default(), parameters: PhantomData })
    }
}

impl Plan {
    #[track_caller]
    fn traced(name: &str, body: Box<dyn FnOnce() + '_>) -> Result<Self> {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || name.len() > MAX_NAME_LEN || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            let rule = format!("up to {MAX_NAME_LEN} ASCII letters, digits and underscores, with a letter first");
            return Err(Error::argument("make a portable kernel", format!("its name {name:?} is not {rule}")));
        }
        let refusal = |(place, reason)| Error::Misuse { kernel: name.into(), place, reason };
        let (trace, block) = Trace::record(body).map_err(refusal)?;
        let levels = levels::Levels::of(&trace);
        levels.check_barriers(&trace).map_err(refusal)?;
        let (stages, stretches) = split::split(&trace, &levels, block);
        let saving = Saving::arrange(&trace, &stretches);
        let parts = lower::lower(name, &trace, &levels, &saving, stretches);
        Ok(Self { name: name.into(), trace, stages, saving, parts })
    }
}

impl<P> Portable<P> {
    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// Its sub-kernels, the loops around them, and what is saved between them.
    pub fn schedule(&self) -> Schedule {
        Schedule::of(&self.plan)
    }

    /// The text of each sub-kernel, for a back end and a size of group. The CPU device has none.
    ///
    /// A launch drops the checks that it proves needless, and narrows the indices that fit 32 bits.
    /// `OFFLOAD_DEBUG=3` prints that text.
    pub fn sources(&self, backend: Backend, group: [usize; 3]) -> Vec<String> {
        let text = |part: &Part| Some(Procedure { group, ..part.procedure.clone() }.text(dialect(backend)?));
        self.plan.parts.iter().filter_map(text).collect()
    }

    /// The same kernel, watched for missing barriers. Only the CPU device runs it, slowly and on one thread.
    ///
    /// Its outputs fail if two work-items reach one element with no barrier between them, unless both read it or both
    /// change it atomically. The error names the array, the element, the two lines and the two work-items.
    #[must_use]
    pub fn checking_races(&self) -> Self {
        Self { variants: Arc::new(Variants::finding_races()), ..self.clone() }
    }
}

impl<P> Clone for Portable<P> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), variants: self.variants.clone(), parameters: PhantomData }
    }
}

impl<P> fmt::Debug for Portable<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Portable `{}` of {} sub-kernels", self.name(), self.plan.parts.len())
    }
}
