//! Lists the true elements of a mask. A long one is cut into shares, whose counts tell where the list of each begins.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::backend::cpu::{vectorised, with_bits};
use crate::codegen::memory_type;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::Reducer;
use crate::ops::scan::routine::Columns;
use crate::runtime::{Allocation, LaunchContext, Template, Use};

const COMPACT: &str = include_str!("../../../device-kernels/compact.h");

/// Up to this length, one group or thread is quicker than the launches of a scan.
pub(super) const SHORT_MASK: usize = 1 << 15;
pub(super) const SHARE: usize = 1 << 12;
/// The host tests so many elements at once.
const WORD: usize = u64::BITS as usize;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// The numbers as `u32`, and their count after the room for all of them.
    Short,
    Counts,
    Numbers,
    /// The elements of an array.
    Values(DType),
}

impl LaunchContext<'_> {
    /// Gives `len + 1` elements of `u32`. They start with the numbers of the true elements, and the last is their count.
    pub(super) fn compact_short(&self, len: usize, mask: &Allocation) -> Result<Allocation> {
        self.compact_pass(Pass::Short, [len, len + 1], [mask; 3])
    }

    /// The count of the true elements up to the end of each [`SHARE`], as `u64`.
    pub(super) fn count_true(&self, len: usize, mask: &Allocation) -> Result<Allocation> {
        let shares = len.div_ceil(SHARE);
        let counts = self.compact_pass(Pass::Counts, [len, shares], [mask; 3])?;
        self.scan(Reducer::Sum, DType::U64, Columns { outer: 1, len: shares, inner: 1 }, &counts)
    }

    /// The numbers of a mask's `count` true elements as `i64`, or the elements that a dense array has there.
    pub(super) fn compact(
        &self,
        [len, count]: [usize; 2],
        [mask, ends]: [&Allocation; 2],
        values: Option<(DType, &Allocation)>,
    ) -> Result<Allocation> {
        let (pass, values) = values.map_or((Pass::Numbers, ends), |(dtype, values)| (Pass::Values(dtype), values));
        self.compact_pass(pass, [len, count], [mask, ends, values])
    }

    fn compact_pass(&self, pass: Pass, [len, results]: [usize; 2], inputs: [&Allocation; 3]) -> Result<Allocation> {
        let (name, dtype) = match pass {
            Pass::Short => ("compact", DType::U32),
            Pass::Counts => ("count_true", DType::U64),
            Pass::Numbers => ("nonzero", DType::U64),
            Pass::Values(dtype) => ("filter", if dtype == DType::Complex64 { dtype } else { dtype.unsigned() }),
        };
        let (output, share) = (self.buffer(results, dtype)?, if pass == Pass::Short { len } else { SHARE });
        let uses: [Use<'_>; 4] = [(&output, true), (inputs[0], false), (inputs[1], false), (inputs[2], false)];
        if self.is_host() {
            let work = len / 4 + 2 * results;
            self.on_host(name, work, &uses, move |buffers| {
                in_shares(len.div_ceil(share), tasks_for(work), &|numbers| {
                    // SAFETY: these are the buffers of the pass, and no other thread has these shares.
                    numbers.for_each(|number| unsafe { twin(pass, number, share.min(len - number * share), buffers) });
                });
            })?;
        } else {
            let template = Template::new(name.into(), self.items(), len + SHARE)
                .using(dtype)
                .define("RESULT", memory_type(dtype))
                .flag("IS_SHORT", pass == Pass::Short)
                .flag("COUNTS", pass == Pass::Counts)
                .flag("VALUES", matches!(pass, Pass::Values(_)))
                .with_group_sums()
                .include(COMPACT);
            // SAFETY: these are the buffers of the pass.
            unsafe { self.launch(template, len.div_ceil(share), (&uses, None), &[("len", len), ("share", share)]) }?;
        }
        Ok(output)
    }
}

/// What one group of `compact.h` does, for a share of so many elements.
///
/// # Safety
/// The buffers must be those of the pass, and the ends those of the mask.
unsafe fn twin(pass: Pass, number: usize, len: usize, buffers: &[usize]) {
    let first = number * SHARE;
    // SAFETY: the share lies in the mask and in the values, and its list between two ends.
    unsafe {
        let mask = from_raw_parts((buffers[1] as *const u8).add(first), len);
        let own = || {
            let end = |share: usize| *(buffers[2] as *const u64).add(share) as usize;
            number.checked_sub(1).map_or(0, end)..end(number)
        };
        match pass {
            Pass::Short => {
                let output = from_raw_parts_mut(buffers[0] as *mut u32, len + 1);
                output[len] = list(mask, output, |at| at as u32) as u32;
            }
            Pass::Counts => vectorised(
                #[inline(always)]
                || *(buffers[0] as *mut u64).add(number) = count(mask),
            ),
            Pass::Numbers => {
                let output = from_raw_parts_mut((buffers[0] as *mut u64).add(own().start), own().len());
                list(mask, output, |at| (first + at) as u64);
            }
            Pass::Values(dtype) => with_bits!(dtype.size(), T => {
                let output = from_raw_parts_mut((buffers[0] as *mut T).add(own().start), own().len());
                let values = from_raw_parts((buffers[3] as *const T).add(first), len);
                list(mask, output, |at| values[at]);
            }),
        }
    }
}

#[inline(always)]
fn count(mask: &[u8]) -> u64 {
    const { assert!(SHARE / WORD <= u8::MAX as usize) };
    let ((words, rest), mut counts) = (mask.as_chunks::<WORD>(), [0_u8; WORD]);
    for word in words {
        for (count, &own) in counts.iter_mut().zip(word) {
            *count += own.min(1);
        }
    }
    counts.into_iter().map(u64::from).sum::<u64>() + rest.iter().filter(|&&own| own != 0).count() as u64
}

/// A bit for each element that is not 0.
#[inline(always)]
fn bits(word: &[u8; WORD]) -> u64 {
    let mut bits = 0;
    for (k, &eight) in word.map(|own| own.min(1)).as_chunks().0.iter().enumerate() {
        // The product has each byte's bit in its highest byte.
        bits |= u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * k);
    }
    bits
}

/// Fills the start of `output` with the `element` of each true place, and tells how many there are.
fn list<T>(mask: &[u8], output: &mut [T], element: impl Fn(usize) -> T) -> usize {
    let ((words, rest), mut count) = (mask.as_chunks::<WORD>(), 0);
    for (first, word) in (0..).step_by(WORD).zip(words) {
        if word.iter().fold(0, |any, own| any | own) == 0 {
            continue;
        }
        let mut bits = bits(word);
        let own = &mut output[count..count + bits.count_ones() as usize];
        count += own.len();
        if bits == u64::MAX {
            own.iter_mut().zip(first..).for_each(|(to, at)| *to = element(at));
            continue;
        }
        for to in own {
            (*to, bits) = (element(first + bits.trailing_zeros() as usize), bits & (bits - 1));
        }
    }
    for at in (mask.len() - rest.len()..mask.len()).filter(|&at| mask[at] != 0) {
        (output[count], count) = (element(at), count + 1);
    }
    count
}
