//! Running sums and products. An axis is cut into chunks by its sizes alone, so results repeat bit for bit.

use std::num::Wrapping;

use num_complex::{Complex32, Complex64};
use num_traits::Num;

use super::{Use, Workshop};
use crate::backend::{Backend, cpu};
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::Reducer;
use crate::runtime::{Allocation, Template};

pub(super) const GROUP_SCAN: &str = include_str!("../../device-kernels/group_scan.h");
const SCAN_ROWS: &str = include_str!("../../device-kernels/scan_rows.h");
const SCAN_COLUMNS: &str = include_str!("../../device-kernels/scan_columns.h");
const CLEAR: &str = include_str!("../../device-kernels/clear.h");

/// A work-item scans a row of this length by itself.
const SHORT_ROW: usize = 24;
/// About how many bytes of a long row a work-item takes.
const ITEM_BYTES: usize = 120;
/// The length of a column's chunks, where there are few columns and where there are `MANY_COLUMNS`.
const SHORT_CHUNK: usize = 64;
const LONG_CHUNK: usize = 4096;
const MANY_COLUMNS: usize = 1 << 16;
/// The neighbouring columns that a thread takes.
const HOST_WIDTH: usize = 512;

/// Dense elements, as three axes.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

#[derive(Clone, Copy)]
struct Scan {
    reducer: Reducer,
    dtype: DType,
    shape: Columns,
    chunk: usize,
    /// The work-items of a group, where a group takes a chunk of a row.
    team: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Pass {
    /// The axis is one chunk.
    Whole,
    Totals,
    Carries,
    Board,
}

impl Scan {
    fn chunks(self) -> usize {
        self.shape.len.div_ceil(self.chunk)
    }
}

impl Workshop<'_> {
    /// The inclusive scan of the middle axis, under `Sum` or `Product`.
    pub fn scan(&self, reducer: Reducer, dtype: DType, shape: Columns, input: &Allocation) -> Result<Allocation> {
        let Columns { outer, len, inner } = shape;
        let (chunk, team) = if self.is_host() {
            (LONG_CHUNK, None)
        } else if inner > 1 || len <= SHORT_ROW {
            (if outer * inner < MANY_COLUMNS { SHORT_CHUNK } else { LONG_CHUNK }, None)
        } else {
            let most = (ITEM_BYTES.min(self.local_bytes() / self.items() - 48) / dtype.size().max(8)) | 1;
            let (team, share) = [(32, 3), (64, 7)]
                .into_iter()
                .find(|(team, share)| team * share >= len)
                .unwrap_or((self.items(), most));
            (team * share, Some(team))
        };
        let (scan, output) = (Scan { reducer, dtype, shape, chunk, team }, self.buffer(outer * len * inner, dtype)?);
        if scan.chunks() == 1 {
            self.scan_pass(scan, Pass::Whole, [(&output, true), (input, false), (input, false)])?;
        } else if team.is_some() && self.runtime.specs.backend == Backend::Cuda {
            let board = self.cleared(2 * outer * scan.chunks() * dtype.size().div_ceil(4))?;
            self.scan_pass(scan, Pass::Board, [(&output, true), (input, false), (&board, true)])?;
        } else {
            let totals = self.buffer(outer * scan.chunks() * inner, dtype)?;
            self.scan_pass(scan, Pass::Totals, [(&totals, true), (input, false), (input, false)])?;
            let carries = self.scan(reducer, dtype, Columns { len: scan.chunks(), ..shape }, &totals)?;
            self.scan_pass(scan, Pass::Carries, [(&output, true), (input, false), (&carries, false)])?;
        }
        Ok(output)
    }

    fn cleared(&self, words: usize) -> Result<Allocation> {
        let (buffer, items) = (self.buffer(words, DType::U64)?, self.items());
        let template = Template::new("clear".into(), items, words).include(CLEAR);
        // SAFETY: the buffer has so many words.
        unsafe { self.launch(template, words.div_ceil(items), (&[(&buffer, true)], None), &[("len", words)]) }?;
        Ok(buffer)
    }

    fn scan_pass(&self, scan: Scan, pass: Pass, uses: [Use<'_>; 3]) -> Result<()> {
        let Scan { reducer, dtype, shape: Columns { outer, len, inner }, chunk, team } = scan;
        let name = format!("scan_{reducer:?}_{dtype}_{pass:?}").to_lowercase();
        if self.is_host() {
            let twin = match dtype {
                DType::F32 => twin::<f32>,
                DType::F64 => twin::<f64>,
                DType::Complex32 => twin::<Complex32>,
                DType::Complex64 => twin::<Complex64>,
                _ => cpu::with_bits!(dtype.size(), T => twin::<Wrapping<T>>),
            };
            // SAFETY: the buffers are those of this pass.
            return self
                .on_host(&name, 4 * outer * len * inner, &uses, move |buffers| unsafe { twin(scan, pass, buffers) });
        }
        let (combine, identity) = if reducer == Reducer::Sum { ("plus", "NOTHING") } else { ("times", "real(1)") };
        let template = Template::new(name, team.unwrap_or(self.items()), 2 * outer * len * inner)
            .of_element(dtype)
            .define("combine", combine)
            .define("IDENTITY", identity)
            .flag("TOTALS", pass == Pass::Totals)
            .flag("CARRIES", pass == Pass::Carries);
        let (chunks, uses) = (scan.chunks(), (&uses[..], None));
        if let Some(team) = team {
            let template = template.define("PER_ITEM", chunk / team).flag("BOARD", pass == Pass::Board);
            let template = template.include(GROUP_SCAN).include(SCAN_ROWS);
            // SAFETY: the buffers are those of this pass.
            return unsafe { self.launch(template, outer * chunks, uses, &[("len", len), ("tiles", chunks)]) };
        }
        let items = outer * chunks * inner;
        let fields = [("len", len), ("inner", inner), ("chunk", chunk), ("chunks", chunks), ("items", items)];
        // SAFETY: as above.
        unsafe { self.launch(template.include(SCAN_COLUMNS), items.div_ceil(self.items()), uses, &fields) }
    }
}

/// As `scan_columns.h`, for several neighbouring columns at a time.
///
/// # Safety
/// The buffers must be those of the pass.
unsafe fn twin<T: Num + Copy>(scan: Scan, pass: Pass, buffers: &[usize]) {
    let (Columns { outer, len, inner }, chunks) = (scan.shape, scan.chunks());
    let strips = inner.div_ceil(HOST_WIDTH);
    in_shares(outer * chunks * strips, tasks_for(4 * outer * len * inner), &|numbers| {
        let ([output, input, carries], mut sums) = ([0, 1, 2].map(|k| buffers[k] as *mut T), [T::zero(); HOST_WIDTH]);
        for (number, left) in numbers.map(|number| (number / strips, number % strips * HOST_WIDTH)) {
            let first = number % chunks * scan.chunk;
            let start = (number / chunks * len + first) * inner + left;
            let strip = Strip {
                input: input.wrapping_add(start),
                output: (pass != Pass::Totals).then(|| output.wrapping_add(start)),
                carries: (pass == Pass::Carries && first > 0)
                    .then(|| carries.wrapping_add((number - 1) * inner + left)),
                rows: scan.chunk.min(len - first),
                stride: inner,
            };
            let sums = &mut sums[..HOST_WIDTH.min(inner - left)];
            // SAFETY: the strip lies in the buffers, and no other thread has it.
            unsafe {
                if scan.reducer == Reducer::Sum {
                    strip.run(sums, T::add)
                } else {
                    strip.run(sums, T::mul)
                };
                if pass == Pass::Totals {
                    output.add(number * inner + left).copy_from(sums.as_ptr(), sums.len());
                }
            }
        }
    });
}

struct Strip<T> {
    input: *mut T,
    output: Option<*mut T>,
    carries: Option<*mut T>,
    rows: usize,
    stride: usize,
}

impl<T: Copy> Strip<T> {
    /// Leaves each column's fold in `sums`.
    ///
    /// # Safety
    /// All rows must be valid for as many columns as there are sums.
    unsafe fn run(&self, sums: &mut [T], combine: impl Fn(T, T) -> T) {
        // SAFETY: the caller vouches for the rows.
        let step = |sum: &mut T, row: usize, column: usize| unsafe {
            let at = row * self.stride + column;
            *sum = if row == 0 { *self.input.add(at) } else { combine(*sum, *self.input.add(at)) };
            if let Some(output) = self.output {
                *output.add(at) = self.carries.map_or(*sum, |carries| combine(*carries.add(column), *sum));
            }
        };
        if let [only] = sums {
            let mut sum = *only;
            (0..self.rows).for_each(|row| step(&mut sum, row, 0));
            *only = sum;
        } else {
            (0..self.rows).for_each(|row| sums.iter_mut().enumerate().for_each(|(column, sum)| step(sum, row, column)));
        }
    }
}
