//! Fourier transforms without scaling: by the vendor's library, by `rustfft`, or by our own kernel.

use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use num_complex::{Complex, Complex64};
use parking_lot::Mutex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use super::Workshop;
use crate::backend::{Backend, Direction, Recent, Transform};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::host::threads::{in_shares, tasks_for};
use crate::runtime::{Allocation, Runtime, Template, Timeline};

const FOURIER: &str = include_str!("../../device-kernels/fourier.h");

/// The radices that our kernel's stages can have, in the order that they are tried.
const RADICES: [usize; 7] = [13, 11, 7, 5, 3, 4, 2];
const TILE_BYTES: usize = 32 << 10;
/// Short rows fill only so many points, which spares registers.
const ROW_TILE: usize = 1024;
/// Where there are several passes, a group takes at least so many neighbouring transforms.
const MIN_WIDTH: usize = 8;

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
    let primes = || stages.iter().flat_map(|&radix| if radix == 4 { vec![2, 2] } else { vec![radix] });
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
    pub fn is_offered(&self, runtime: &Runtime, timeline: &Timeline) -> bool {
        self.vendor_bytes(timeline).is_some() || self.needs_no_vendor(runtime)
    }

    fn needs_no_vendor(&self, runtime: &Runtime) -> bool {
        let is_plain = self.lens.len() == 1 && matches!(self.direction, Direction::Forward | Direction::Inverse);
        is_plain && (runtime.specs.backend == Backend::Cpu || stages(self.lens[0]).is_some())
    }

    fn vendor_bytes(&self, timeline: &Timeline) -> Option<usize> {
        timeline.queue.vendor()?.plan(self)
    }
}

impl Workshop<'_> {
    /// It must be on offer. A transform to real values may overwrite its input.
    pub fn transform(&self, transform: &Transform, input: &Allocation) -> Result<Allocation> {
        let &Transform { dtype, batch, direction, .. } = transform;
        let (len, is_inverse) = (transform.lens.iter().product::<usize>(), direction == Direction::Inverse);
        let name = format!("fft_{dtype}").to_lowercase();
        if let Some(bytes) = transform.vendor_bytes(self.timeline) {
            let output = match direction {
                Direction::FromReal => self.buffer(batch * (len / 2 + 1), dtype),
                Direction::ToReal => self.buffer(batch * len, dtype.real()),
                _ => self.buffer(batch * len, dtype),
            }?;
            let scratch = self.buffer(bytes, DType::U8)?;
            let uses = [(&output, true), (input, direction == Direction::ToReal), (&scratch, true)];
            self.queue("cufft", None, &uses, |queue| {
                let vendor = queue.vendor().expect("it has made a plan");
                // SAFETY: the buffers have the plan's sizes.
                unsafe { vendor.transform(transform, uses.map(|(buffer, _)| buffer.memory.raw())) }
            })?;
            return Ok(output);
        }
        if !transform.needs_no_vendor(self.runtime) {
            return Err(Error::Driver {
                call: "planning a transform",
                message: "an earlier plan cannot be made again".into(),
            });
        }
        if self.is_host() {
            let (output, work) = (self.buffer(batch * len, dtype)?, batch * len * (4 + len.ilog2() as usize));
            let twin = if dtype == DType::Complex32 { twin::<f32> } else { twin::<f64> };
            // SAFETY: both buffers have so many rows.
            let twin = move |buffers: &[usize]| unsafe { twin([batch, len], is_inverse, work, buffers) };
            return self.on_host(&name, work, &[(&output, true), (input, false)], twin).map(|()| output);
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
            let template = Template::new(format!("{name}_{radix}"), self.items(), batch * len)
                .of_element(dtype)
                .define("RADIX", radix)
                .define("WIDTH", width)
                .define("STAGES", calls.collect::<String>())
                .flag("IS_FIRST", done == 1)
                .flag("IS_WHOLE", radix == len)
                .include(FOURIER);
            let roots = self.runtime.table(self.timeline, (dtype, radix), || {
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
            unsafe { self.launch(template, transforms.div_ceil(width), (&uses, Some(&roots)), &fields) }?;
            (latest, done) = (Some(output), done * radix);
        }
        Ok(latest.expect("there is a pass"))
    }
}

/// By length and direction.
type Plans<F> = Mutex<Recent<(usize, bool), Arc<dyn Fft<F>>>>;

trait Planned: FftNum {
    fn plans() -> &'static Plans<Self>;
}

macro_rules! planned {
    ($($float:ty),*) => {$(
        impl Planned for $float {
            fn plans() -> &'static Plans<Self> {
                static PLANS: Plans<$float> = Mutex::new(Recent::new());
                &PLANS
            }
        }
    )*};
}

planned!(f32, f64);

/// # Safety
/// The buffers must be an output and an input of so many rows.
unsafe fn twin<F: Planned>([batch, len]: [usize; 2], is_inverse: bool, work: usize, buffers: &[usize]) {
    let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
    let plan = || Some(FftPlanner::new().plan_fft(len, direction));
    let plan = F::plans().lock().get(&(len, is_inverse), plan).expect("it has been made").clone();
    in_shares(batch, tasks_for(work), &|rows| {
        let mut scratch = vec![Complex::new(F::zero(), F::zero()); plan.get_immutable_scratch_len()];
        let [output, input] = [0, 1].map(|k| (buffers[k] as *mut Complex<F>).wrapping_add(rows.start * len));
        // SAFETY: the rows lie in both buffers, and no other thread has them.
        let (output, input) = unsafe {
            (
                std::slice::from_raw_parts_mut(output, rows.len() * len),
                std::slice::from_raw_parts(input, rows.len() * len),
            )
        };
        plan.process_immutable_with_scratch(input, output, &mut scratch);
    });
}
