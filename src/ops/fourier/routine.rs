//! Fourier transforms without scaling: by the vendor's library, by `rustfft`, or by our own kernel.

use std::f64::consts::FRAC_PI_2;
use std::sync::atomic::{AtomicUsize, Ordering};

use num_complex::{Complex, Complex64};
use rustfft::{FftDirection, FftNum, FftPlanner};

use crate::backend::{Backend, Direction, Transform, VendorPlan, rough_part};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::host::threads::{self, parallel, tasks_for};
use crate::layout::share;
use crate::runtime::{Allocation, Counted, LaunchContext, Runtime, Template, Timeline};

const FOURIER: &str = include_str!("../../../device-kernels/fourier.h");

/// The radices that our kernel's stages can have, in the order that they are tried.
const RADICES: [usize; 8] = [13, 11, 7, 5, 3, 8, 4, 2];
const TILE_BYTES: usize = 32 << 10;
/// Short rows fill only so many points, which spares registers.
const ROW_TILE: usize = 2048;
/// The first and the last stage of a whole row go to memory themselves, if neighbouring work-items then take so many bytes in a row.
const DIRECT_BYTES: usize = 64;
/// Where there are several passes, a group takes at least so many neighbouring transforms.
const MIN_WIDTH: usize = 8;
/// `rustfft` has butterflies for the primes up to this one.
const HOST_PRIME: usize = 11;
/// Bounds on the elements a point that its plan holds, and that it takes while it is made: for a length, and for its
/// part with larger factors. They were measured on version 6.4, with its planners for AVX, for SSE and for neither.
const SMOOTH_PLAN: [usize; 2] = [2, 5];
const CONVOLVED_PLAN: [usize; 2] = [7, 15];

/// The stages of a length; `None` if it has a larger prime factor.
fn stages(mut len: usize) -> Option<Vec<usize>> {
    let mut stages = Vec::new();
    for radix in RADICES {
        while len.is_multiple_of(radix) {
            stages.push(radix);
            len /= radix;
        }
    }
    (len == 1).then_some(stages)
}

/// As few and as equal factors of a length as there can be, with none above `most`.
fn passes(len: usize, most: usize) -> Vec<usize> {
    let stages = stages(len).expect("the transform has been accepted");
    let primes =
        || stages.iter().flat_map(|&radix| if radix % 2 == 0 { vec![2; radix.ilog2() as usize] } else { vec![radix] });
    let shared = |count: usize| {
        let mut passes = vec![1; count];
        primes().for_each(|prime| *passes.iter_mut().min().expect("there is a pass") *= prime);
        passes
    };
    (1..).map(shared).find(|passes| passes.iter().all(|&radix| radix <= most)).expect("each prime can have a pass")
}

/// e^(−2πik / n), exact on the axes.
fn root(k: usize, n: usize) -> Complex64 {
    let quarters = (8 * k + n) / (2 * n);
    let (sin, cos) = (FRAC_PI_2 * (4.0 * k as f64 - (quarters * n) as f64) / n as f64).sin_cos();
    let [re, im] = [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quarters % 4];
    Complex64::new(re, im)
}

impl Transform {
    /// Whether a device has a routine for it. Every device has one for complex rows whose length is a power of two.
    pub fn is_offered(&self, runtime: &'static Runtime, timeline: &Timeline) -> bool {
        self.is_short(&runtime.specs)
            || self.needs_no_vendor(runtime)
            || self.vendor_plan(runtime, timeline).is_some_and(|plan| plan.is_ok())
    }

    fn needs_no_vendor(&self, runtime: &Runtime) -> bool {
        let is_plain = self.lens.len() == 1 && matches!(self.direction, Direction::Forward | Direction::Inverse);
        is_plain && (runtime.specs.backend == Backend::Cpu || stages(self.lens[0]).is_some())
    }

    fn vendor_plan(
        &self,
        runtime: &'static Runtime,
        timeline: &Timeline,
    ) -> Option<Result<Counted<Box<dyn VendorPlan>>>> {
        let vendor = timeline.queue.vendor()?;
        let direction = if self.direction == Direction::Inverse { Direction::Forward } else { self.direction };
        let key = (timeline.id, Self { direction, ..self.clone() });
        let plan = runtime.plan(key, vendor.plan_bytes(self)?, || vendor.plan(self));
        Some(plan.inspect_err(|error| tracing::warn!(%error, "cuFFT has no plan, so our own kernels are used")))
    }
}

impl LaunchContext<'_> {
    /// It must be on offer. A transform to real values may overwrite its input.
    pub fn transform(&self, transform: &Transform, input: &Allocation) -> Result<Allocation> {
        if transform.is_short(&self.runtime.specs) {
            return self.transform_short(transform, input);
        }
        let &Transform { dtype, batch, direction, .. } = transform;
        let (len, is_inverse) = (transform.lens.iter().product::<usize>(), direction == Direction::Inverse);
        let name = format!("fft_{dtype}").to_lowercase();
        match transform.vendor_plan(self.runtime, self.timeline) {
            Some(Ok(counted)) => return self.transform_by_vendor(transform, &**counted.plan, input),
            Some(Err(error)) if !transform.needs_no_vendor(self.runtime) => return Err(error),
            _ if self.is_host() && dtype == DType::Complex32 => {
                return self.transform_on_host::<f32>(&name, transform, input);
            }
            _ if self.is_host() => return self.transform_on_host::<f64>(&name, transform, input),
            _ => (),
        }
        // The rest of the local memory is for padding.
        let capacity = (1 << (self.local_bytes() * 3 / 4).min(TILE_BYTES).ilog2()) / dtype.size();
        let (mut latest, mut done) = (None, 1);
        for radix in if len <= capacity { vec![len] } else { passes(len, capacity / MIN_WIDTH) } {
            let tile = if radix == len { radix.max(capacity.min(ROW_TILE)) } else { capacity };
            let (width, transforms) = (self.items().min(1 << (tile / radix).ilog2()), batch * len / radix);
            let stages = stages(radix)
                .into_iter()
                .flatten()
                .scan(1, |done, own| Some((own, std::mem::replace(done, *done * own))));
            let stages: Vec<(usize, usize)> = stages.collect();
            let calls = stages.iter().map(|(own, done)| format!("STAGE({own}, {done}) "));
            let is_direct = |stage: Option<&(usize, usize)>| {
                radix == len && stage.is_some_and(|(own, _)| radix / own * dtype.size() >= DIRECT_BYTES)
            };
            let template = Template::new(format!("{name}_{radix}"), self.items(), batch * len)
                .of_element(dtype)
                .define("RADIX", radix)
                .define("WIDTH", width)
                .define("STAGES", calls.collect::<String>())
                .flag("IS_FIRST", done == 1)
                .flag("IS_WHOLE", radix == len)
                .flag("READS_DIRECTLY", is_direct(stages.first()))
                .flag("WRITES_DIRECTLY", is_direct(stages.last()))
                .include(FOURIER);
            let roots = self.table(((dtype, radix), 2 * radix * dtype.size()), || {
                let twiddles = stages
                    .iter()
                    .flat_map(|&(own, done)| (done..own * done).map(move |k| root(k / done * (k % done), own * done)));
                let parts = (0..radix).map(|k| root(k, radix)).chain(twiddles).flat_map(|root| [root.re, root.im]);
                parts.flat_map(|part| Scalar::float(dtype.real(), part).bytes().to_vec()).collect()
            })?;
            let output = self.buffer(batch * len, dtype)?;
            let uses = [(&output, true), (latest.as_ref().unwrap_or(input), false)];
            let fields = [("len", len), ("transforms", transforms), ("done", done), ("is_inverse", is_inverse.into())];
            // SAFETY: both buffers have so many rows, and the table a root for each point.
            unsafe { self.launch(template, transforms.div_ceil(width), (&uses, Some(&roots.plan)), &fields) }?;
            (latest, done) = (Some(output), done * radix);
        }
        Ok(latest.expect("there is a pass"))
    }

    fn transform_by_vendor(
        &self,
        transform: &Transform,
        plan: &dyn VendorPlan,
        input: &Allocation,
    ) -> Result<Allocation> {
        let (&Transform { dtype, batch, direction, .. }, len) = (transform, transform.lens.iter().product::<usize>());
        let output = match direction {
            Direction::FromReal => self.buffer(batch * (len / 2 + 1), dtype),
            Direction::ToReal => self.buffer(batch * len, dtype.real()),
            _ => self.buffer(batch * len, dtype),
        }?;
        let scratch = self.buffer(plan.scratch_bytes(), DType::U8)?;
        let uses = [(&output, true), (input, direction == Direction::ToReal), (&scratch, true)];
        // SAFETY: the buffers have the plan's sizes.
        self.queue("cufft", None, &uses, |_| unsafe {
            plan.run(direction, uses.map(|(buffer, _)| buffer.memory.raw()))
        })?;
        Ok(output)
    }

    /// `F` is the type of an element's parts.
    fn transform_on_host<F: FftNum>(
        &self,
        name: &str,
        transform: &Transform,
        input: &Allocation,
    ) -> Result<Allocation> {
        let (&Transform { dtype, batch, direction, .. }, len) = (transform, transform.lens[0]);
        let (output, work) = (self.buffer(batch * len, dtype)?, batch * len * (4 + len.ilog2() as usize));
        let rough = rough_part(len, HOST_PRIME);
        let smooth = if rough < len { len } else { 0 };
        let elements =
            |k: usize| smooth.saturating_mul(SMOOTH_PLAN[k]).saturating_add(rough.saturating_mul(CONVOLVED_PLAN[k]));
        let [held, peak] = [0, 1].map(|k| elements(k).saturating_mul(dtype.size()));
        let counted = self.runtime.plan((dtype, len, direction), held, || {
            // The planner would abort the process for a lack of memory.
            self.runtime.check_room(peak)?;
            let sign = if direction == Direction::Inverse { FftDirection::Inverse } else { FftDirection::Forward };
            Ok(FftPlanner::<F>::new().plan_fft(len, sign))
        })?;
        // The job holds the plan without its charge, as it holds blocks that are back in the pool. So whether a later
        // allocation succeeds does not depend on how far the queue has come.
        let (plan, shares) = (counted.plan.clone(), tasks_for(work).min(batch));
        let (workers, scratch_len) = (shares.min(threads::count()), plan.get_immutable_scratch_len());
        // No two workers share a cache line.
        let pitch = scratch_len.next_multiple_of(16);
        let scratch = self.buffer(workers * pitch, dtype)?;
        let twin = move |buffers: &[usize]| {
            let (next, start) =
                (AtomicUsize::new(0), |k: usize, at: usize| (buffers[k] as *mut Complex<F>).wrapping_add(at));
            parallel(workers, &|worker| {
                while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&number| number < shares) {
                    let rows = share(batch, number, shares);
                    let (first, count) = (rows.start * len, rows.len() * len);
                    // SAFETY: the rows and the worker's scratch lie in their buffers, and no other thread has them.
                    unsafe {
                        plan.process_immutable_with_scratch(
                            std::slice::from_raw_parts(start(1, first), count),
                            std::slice::from_raw_parts_mut(start(0, first), count),
                            std::slice::from_raw_parts_mut(start(2, worker * pitch), scratch_len),
                        );
                    }
                }
            });
        };
        self.on_host(name, work, &[(&output, true), (input, false), (&scratch, true)], twin).map(|()| output)
    }
}
