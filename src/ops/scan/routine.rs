//! Running sums and products. An axis is cut into chunks by its sizes alone, so results repeat bit for bit.
//!
//! The chunks' totals are scanned in runs, the runs' totals likewise, and so on. An element's result is
//! `c₂ + (c₁ + (c₀ + s))`, where `s` is the sum so far in its chunk, and `cₗ` the sum of the earlier totals in its run at
//! level l. Each of those is added up from left to right, so the last result of a run is exactly what the next starts from.
//! Invariant: as in a plain loop, a sum never moves against the sign of its latest term, and stays put at a zero.

use std::num::Wrapping;

use num_complex::{Complex32, Complex64};
use num_traits::Num;
use smallvec::SmallVec;

use crate::backend::{Backend, cpu};
use crate::dtype::{DType, exact_types};
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::Reducer;
use crate::ops::support::WARP;
use crate::runtime::{Allocation, LaunchContext, Template, Use};

const GROUP_SCAN: &str = include_str!("../../../device-kernels/group_scan.h");
const SCAN_ROWS: &str = include_str!("../../../device-kernels/scan_rows.h");
const SCAN_COLUMNS: &str = include_str!("../../../device-kernels/scan_columns.h");
const SCAN_CARRIES: &str = include_str!("../../../device-kernels/scan_carries.h");
const SCAN_BOARD: &str = include_str!("../../../device-kernels/scan_board.h");
const CLEAR: &str = include_str!("../../../device-kernels/clear.h");

/// A work-item scans a row of this length by itself.
const SHORT_ROW: usize = 24;
/// About how many bytes of a long row a work-item takes.
const ITEM_BYTES: usize = 120;
/// The length of a column's chunks, where there are few columns and where there are `MANY_COLUMNS`.
const SHORT_CHUNK: usize = 64;
const LONG_CHUNK: usize = 4096;
const MANY_COLUMNS: usize = 1 << 16;
/// The totals in a run of `scan_board.h`.
const BOARD_RUN: usize = 32;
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

/// A launch on an output, an input and a third buffer, the *side*.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Pass {
    /// Scans an axis that is one chunk.
    Whole,
    /// Gives only each chunk's total.
    Totals,
    /// Scans each run of one level's totals into the output, from this offset on. If there are several runs, the side
    /// gets their totals.
    Runs(usize),
    /// Scans each chunk, and adds the carries that the side has from all levels.
    Carries,
    /// All of that in one launch. The side is a counter, and then each row's board.
    Board,
}

impl Scan {
    fn chunks(self) -> usize {
        self.shape.len.div_ceil(self.chunk)
    }

    /// The number of totals along the axis at each level, where they are scanned in runs of this length.
    fn levels(self, run: usize) -> impl Iterator<Item = usize> {
        let counts = std::iter::successors(Some(self.chunks()), move |totals| Some(totals.div_ceil(run)));
        counts.take_while(|&totals| totals > 1)
    }
}

impl Template {
    /// Includes `group_scan.h` for sums of `T`, which this defines as `u32`.
    pub(in crate::ops) fn with_group_sums(self) -> Self {
        self.define("T", "u32").define("IDENTITY", 0).define("combine(a, b)", "((a) + (b))").include(GROUP_SCAN)
    }
}

impl LaunchContext<'_> {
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
                .find(|&(team, share)| team * share >= len && team < self.items())
                .unwrap_or((self.items(), most));
            (team * share, Some(team))
        };
        let (scan, output) = (Scan { reducer, dtype, shape, chunk, team }, self.buffer(outer * len * inner, dtype)?);
        let specs = &self.runtime.specs;
        let has_a_warp_a_level = team.is_some_and(|team| scan.levels(BOARD_RUN).count() * BOARD_RUN <= team);
        if scan.chunks() == 1 {
            self.scan_pass(scan, Pass::Whole, [(&output, true), (input, false), (input, false)])?;
        } else if has_a_warp_a_level && (specs.backend == Backend::Cuda || specs.has_warps()) {
            let board = self.cleared(1 + 2 * outer * scan.chunks() * dtype.size().div_ceil(4))?;
            self.scan_pass(scan, Pass::Board, [(&output, true), (input, false), (&board, true)])?;
        } else {
            let carries = self.carries(scan, input)?;
            self.scan_pass(scan, Pass::Carries, [(&output, true), (input, false), (&carries, false)])?;
        }
        Ok(output)
    }

    /// The totals in a run, where each level is a launch.
    fn run_len(&self) -> usize {
        if self.is_host() { LONG_CHUNK } else { SHORT_CHUNK }
    }

    /// Each level's scanned totals, one level after another.
    fn carries(&self, scan: Scan, input: &Allocation) -> Result<Allocation> {
        let (columns, run) = (scan.shape.outer * scan.shape.inner, self.run_len());
        let carries = self.buffer(columns * scan.levels(run).sum::<usize>(), scan.dtype)?;
        let (mut totals, mut offset) = (self.buffer(columns * scan.chunks(), scan.dtype)?, 0);
        self.scan_pass(scan, Pass::Totals, [(&totals, true), (input, false), (input, false)])?;
        for len in scan.levels(run) {
            let level = Scan { shape: Columns { len, ..scan.shape }, chunk: run, team: None, ..scan };
            let above = (len > run).then(|| self.buffer(columns * level.chunks(), scan.dtype)).transpose()?;
            let side = above.as_ref().map_or((input, false), |above| (above, true));
            self.scan_pass(level, Pass::Runs(offset), [(&carries, true), (&totals, false), side])?;
            (totals, offset) = (above.unwrap_or(totals), offset + columns * len);
        }
        Ok(carries)
    }

    /// So many 64-bit words of zeros, on a device.
    pub(in crate::ops) fn cleared(&self, words: usize) -> Result<Allocation> {
        let (buffer, items) = (self.buffer(words, DType::U64)?, self.items());
        let template = Template::new("clear".into(), items, words).include(CLEAR);
        // SAFETY: the buffer has so many words.
        unsafe { self.launch(template, words.div_ceil(items), (&[(&buffer, true)], None), &[("len", words)]) }?;
        Ok(buffer)
    }

    fn scan_pass(&self, scan: Scan, pass: Pass, uses: [Use<'_>; 3]) -> Result<()> {
        let Scan { reducer, dtype, shape: Columns { outer, len, inner }, chunk, team } = scan;
        let (kind, offset) =
            if let Pass::Runs(offset) = pass { ("runs".into(), offset) } else { (format!("{pass:?}"), 0) };
        let name = format!("scan_{reducer:?}_{dtype}_{kind}").to_lowercase();
        if self.is_host() {
            let twin = match dtype {
                DType::F32 => twin::<f32>,
                DType::F64 => twin::<f64>,
                DType::Complex32 => twin::<Complex32>,
                DType::Complex64 => twin::<Complex64>,
                DType::F16 | DType::Bf16 => unreachable!("half floats are scanned as `f32`"),
                exact_types!() => cpu::with_bits!(dtype.size(), T => twin::<Wrapping<T>>),
            };
            // SAFETY: the buffers are those of this pass.
            return self
                .on_host(&name, 4 * outer * len * inner, &uses, move |buffers| unsafe { twin(scan, pass, buffers) });
        }
        let (combine, identity) = if reducer == Reducer::Sum { ("plus", "NOTHING") } else { ("times", "real(1)") };
        let run = if pass == Pass::Board { BOARD_RUN } else { self.run_len() };
        let levels = if matches!(pass, Pass::Carries | Pass::Board) { scan.levels(run).count() } else { 0 };
        let template = Template::new(name, team.unwrap_or(self.items()), 2 * outer * len * inner)
            .of_element(dtype)
            .define("combine", combine)
            .define("IDENTITY", identity)
            .define("RUN", run)
            .define("LEVELS", levels)
            .flag("TOTALS", pass == Pass::Totals)
            .flag("RUNS_OF_TOTALS", matches!(pass, Pass::Runs(_)))
            .flag("BOARD", pass == Pass::Board);
        let template = if pass == Pass::Board {
            template.include(WARP).include(SCAN_BOARD)
        } else {
            template.include(SCAN_CARRIES)
        };
        let chunks = scan.chunks();
        let (template, groups) = match team {
            Some(team) => {
                let template = template.define("TILE", chunk).define("PER_ITEM", chunk / team);
                (template.include(GROUP_SCAN).include(SCAN_ROWS), outer * chunks)
            }
            None => (template.include(SCAN_COLUMNS), (outer * chunks * inner).div_ceil(self.items())),
        };
        let fields = [
            ("outer", outer),
            ("len", len),
            ("inner", inner),
            ("chunk", chunk),
            ("chunks", chunks),
            ("offset", offset),
        ];
        // SAFETY: the buffers are those of this pass.
        unsafe { self.launch(template, groups, (&uses, None), &fields) }
    }
}

/// As `scan_columns.h`, for several neighbouring columns at a time.
///
/// # Safety
/// The buffers must be those of the pass.
unsafe fn twin<T: Num + Copy>(scan: Scan, pass: Pass, buffers: &[usize]) {
    let (Columns { outer, len, inner }, chunks) = (scan.shape, scan.chunks());
    let (strips, offset) = (inner.div_ceil(HOST_WIDTH), if let Pass::Runs(offset) = pass { offset } else { 0 });
    in_shares(outer * chunks * strips, tasks_for(4 * outer * len * inner), &|numbers| {
        let ([output, input, side], mut sums) = ([0, 1, 2].map(|k| buffers[k] as *mut T), [T::zero(); HOST_WIDTH]);
        let totals = match pass {
            Pass::Totals => Some(output),
            Pass::Runs(_) if chunks > 1 => Some(side),
            _ => None,
        };
        for (number, left) in numbers.map(|number| (number / strips, number % strips * HOST_WIDTH)) {
            let (slab, place) = (number / chunks, number % chunks);
            let start = (slab * len + place * scan.chunk) * inner + left;
            let mut strip = Strip {
                input: input.wrapping_add(start),
                output: (pass != Pass::Totals).then(|| output.wrapping_add(offset + start)),
                carries: SmallVec::new(),
                rows: scan.chunk.min(len - place * scan.chunk),
                stride: inner,
            };
            let (mut level, mut place) = (side.wrapping_add(left), place);
            for count in scan.levels(LONG_CHUNK).filter(|_| pass == Pass::Carries) {
                if !place.is_multiple_of(LONG_CHUNK) {
                    strip.carries.push(level.wrapping_add((slab * count + place - 1) * inner));
                }
                (level, place) = (level.wrapping_add(outer * count * inner), place / LONG_CHUNK);
            }
            let sums = &mut sums[..HOST_WIDTH.min(inner - left)];
            // SAFETY: the strip lies in the buffers, and no other thread has it.
            unsafe {
                if scan.reducer == Reducer::Sum {
                    strip.run(sums, T::add)
                } else {
                    strip.run(sums, T::mul)
                };
                if let Some(totals) = totals {
                    totals.add(number * inner + left).copy_from(sums.as_ptr(), sums.len());
                }
            }
        }
    });
}

struct Strip<T> {
    input: *mut T,
    output: Option<*mut T>,
    /// A row of them for each level that has any, from the lowest up.
    carries: SmallVec<[*mut T; 4]>,
    rows: usize,
    stride: usize,
}

impl<T: Copy> Strip<T> {
    /// Leaves each column's fold in `sums`.
    ///
    /// # Safety
    /// All rows must be valid for as many columns as there are sums.
    unsafe fn run(&self, sums: &mut [T], combine: impl Fn(T, T) -> T + Copy) {
        // SAFETY: the caller vouches for the rows.
        unsafe {
            let carry = |sum: T, row: *mut T, column: usize| combine(*row.add(column), sum);
            // A loop over the levels would keep the usual cases from being vectorised.
            match self.carries[..] {
                [] => self.scan(sums, combine, |sum, _| sum),
                [only] => self.scan(sums, combine, |sum, column| carry(sum, only, column)),
                [low, high] => self.scan(sums, combine, |sum, column| carry(carry(sum, low, column), high, column)),
                ref all => {
                    self.scan(sums, combine, |sum, column| all.iter().fold(sum, |sum, &row| carry(sum, row, column)))
                }
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn scan(&self, sums: &mut [T], combine: impl Fn(T, T) -> T, carried: impl Fn(T, usize) -> T) {
        // SAFETY: the caller vouches for the rows.
        let step = |sum: &mut T, row: usize, column: usize| unsafe {
            let at = row * self.stride + column;
            *sum = if row == 0 { *self.input.add(at) } else { combine(*sum, *self.input.add(at)) };
            if let Some(output) = self.output {
                *output.add(at) = carried(*sum, column);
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
