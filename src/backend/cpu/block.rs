//! Cuts an iteration space into two-dimensional blocks, and copies between blocks and strided memory.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::fold::Along;
use super::loops::with_bits;
use super::simd::vectorised;
use crate::host::memory::prefetch;
use crate::ir::{Guard, Kernel, Nest};

/// The width of a block that some operand crosses by columns.
const TILE_COLUMNS: usize = 64;
/// A block of fewer points costs more to set up than to compute.
const TINY_BLOCK: usize = 64;
/// The hardware does not prefetch rows of up to so many bytes, so a copy asks for them some rows ahead.
const SHORT_ROW: usize = 1024;
const ROWS_AHEAD: usize = 8;

/// A cursor over the blocks of a launch. A block spans `rows` of the slow axis and `columns` of the lane axis.
#[derive(Clone)]
pub(super) struct Blocks<'a> {
    kernel: &'a Kernel,
    words: &'a [u64],
    lane: usize,
    slow: Option<usize>,
    /// A whole block's size along each axis.
    extents: SmallVec<[usize; 4]>,
    origin: SmallVec<[usize; 4]>,
    /// By access: where the block lies.
    walks: SmallVec<[Walk; 4]>,
    pub rows: usize,
    pub columns: usize,
}

/// Where a block's elements lie, counted in elements.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub first: isize,
    pub row: isize,
    pub column: isize,
}

impl Walk {
    pub fn dense(columns: usize) -> Self {
        Self { first: 0, row: columns as isize, column: 1 }
    }

    pub fn at(self, row: usize, column: usize) -> isize {
        self.first + row as isize * self.row + column as isize * self.column
    }
}

impl<'a> Blocks<'a> {
    /// A block has at most `capacity` points, but `depth` times as many rows as that allows.
    #[inline(always)]
    pub fn new(kernel: &'a Kernel, words: &'a [u64], capacity: usize, depth: usize) -> Self {
        let len = |axis: usize| words[kernel.axis_words(axis).len] as usize;
        let (lane, last) = (kernel.lane_axis(), kernel.rank - 1);
        let slow = match kernel.nest {
            Nest::Map | Nest::Tiles => lane.checked_sub(1),
            Nest::Rows if lane > kernel.kept && len(lane - 1) > len(kernel.kept - 1) => Some(lane - 1),
            Nest::Rows => Some(kernel.kept - 1),
            Nest::Columns => Some(last),
        };
        // Where that gives only tiny blocks, the longest kept axis serves better.
        let is_tiny =
            |slow: usize| slow < kernel.kept && kernel.nest != Nest::Tiles && len(slow) * len(lane) < TINY_BLOCK;
        let slow = slow
            .map(|slow| if is_tiny(slow) { (0..=slow).max_by_key(|&axis| len(axis)).unwrap_or(slow) } else { slow });
        let mut extents: SmallVec<_> = smallvec![1; kernel.rank];
        let widest = if kernel.nest == Nest::Tiles { TILE_COLUMNS.max(capacity / len(lane - 1)) } else { capacity };
        extents[lane] = len(lane).min(widest);
        if let Some(slow) = slow {
            extents[slow] = len(slow).min(capacity / extents[lane] * depth);
        }
        let mut walks = SmallVec::new();
        for (access, own) in kernel.accesses.iter().enumerate() {
            let stride = |axis: usize| kernel.strides_of(access)[axis].value(words);
            walks.push(Walk { first: words[own.offset] as isize, row: slow.map_or(0, stride), column: stride(lane) });
        }
        Self { kernel, words, lane, slow, extents, origin: smallvec![0; kernel.rank], walks, rows: 1, columns: 1 }
    }

    /// The number of points in the block.
    pub fn len(&self) -> usize {
        self.rows * self.columns
    }

    pub fn len_of(&self, axis: usize) -> usize {
        self.words[self.kernel.axis_words(axis).len] as usize
    }

    /// A whole block's length along an axis.
    pub fn extent(&self, axis: usize) -> usize {
        self.extents[axis]
    }

    /// The number of blocks along some axes.
    pub fn count(&self, axes: Range<usize>) -> usize {
        let along = |len: usize, extent: usize| if len == extent { 1 } else { len.div_ceil(extent) };
        axes.map(|axis| along(self.len_of(axis), self.extents[axis])).product()
    }

    /// Moves to block `number` along some axes, and stays put along the others.
    pub fn seek(&mut self, axes: Range<usize>, mut number: usize) {
        for axis in axes.clone().rev() {
            let step = if axis == axes.start { number } else { number % self.count(axis..axis + 1) };
            number = if axis == axes.start { 0 } else { number / self.count(axis..axis + 1) };
            self.move_to(axis, step * self.extents[axis]);
        }
        let size = |axis: usize| self.extents[axis].min(self.len_of(axis) - self.origin[axis]);
        (self.rows, self.columns) = (self.slow.map_or(1, size), size(self.lane));
    }

    #[inline(always)]
    fn move_to(&mut self, axis: usize, at: usize) {
        let distance = at as isize - std::mem::replace(&mut self.origin[axis], at) as isize;
        for (access, walk) in self.walks.iter_mut().enumerate().take_while(|_| distance != 0) {
            walk.first += distance * self.kernel.strides_of(access)[axis].value(self.words);
        }
    }

    /// Moves to block `number` along all axes but the first, where it takes the first of some indices. Tells how many.
    pub fn seek_within(&mut self, indices: Range<usize>, number: usize) -> usize {
        self.move_to(0, indices.start);
        self.seek(1..self.kernel.rank, number);
        match (self.lane, self.slow) {
            (0, _) => self.columns = self.columns.min(indices.len()),
            (_, Some(0)) => self.rows = self.rows.min(indices.len()),
            _ => (),
        }
        self.extents[0]
    }

    /// The offsets that an access spans at index 0 of the first axis, whatever its guard, and its stride along that.
    pub fn span(&self, access: usize) -> (Range<isize>, isize) {
        let (first, strides) =
            (self.words[self.kernel.accesses[access].offset] as isize, self.kernel.strides_of(access));
        let reaches =
            (1..self.kernel.rank).map(|axis| (self.len_of(axis) - 1) as isize * strides[axis].value(self.words));
        let span = reaches.fold(first..first + 1, |span, reach| span.start + reach.min(0)..span.end + reach.max(0));
        (span, strides[0].value(self.words))
    }

    /// Shrinks the block to one point for each of its outputs.
    pub fn keep_outputs(&mut self) {
        let is_reduced = |axis: usize| axis >= self.kernel.kept;
        self.rows = if self.slow.is_some_and(is_reduced) { 1 } else { self.rows };
        self.columns = if is_reduced(self.lane) { 1 } else { self.columns };
    }

    /// How the block's points map to its outputs, and where each point finds its output in a row of them.
    pub fn reduction(&self) -> (Along, Walk) {
        let (rows, columns) = (self.rows, self.columns);
        let (along, row, column) = match self.kernel.nest {
            Nest::Columns => (Along::Columns { rows, columns }, 0, 1),
            _ if self.slow >= Some(self.kernel.kept) => (Along::Rows { rows: 1, columns: rows * columns }, 0, 0),
            _ => (Along::Rows { rows, columns }, 1, 0),
        };
        (along, Walk { first: 0, row, column })
    }

    pub fn walk(&self, access: usize) -> Walk {
        self.walks[access]
    }

    /// The least and the greatest offset that an access reaches in the whole launch.
    pub fn reach(&self, access: usize) -> (isize, isize) {
        let own = self.kernel.accesses[access];
        let first = self.words[own.offset] as isize;
        self.kernel.strides_of(access).iter().enumerate().fold((first, first), |(least, greatest), (axis, stride)| {
            let limit = if let Guard::Inside(window) = own.guard { self.kernel.window(window)[axis] } else { None };
            let (start, len) =
                limit.map_or((0, self.len_of(axis)), |word| (self.words[word] as usize, self.words[word + 1] as usize));
            let [low, high] = [start, start + len - 1].map(|at| at as isize * stride.value(self.words));
            (least + low.min(high), greatest + low.max(high))
        })
    }

    pub fn is_dense(&self, walk: Walk) -> bool {
        (self.columns == 1 || walk.column == 1) && (self.rows == 1 || walk.row == self.columns as isize)
    }

    pub fn is_uniform(&self, walk: Walk) -> bool {
        (self.columns == 1 || walk.column == 0) && (self.rows == 1 || walk.row == 0)
    }

    /// The block's rows and columns inside a window.
    pub fn inside(&self, window: usize) -> (Range<usize>, Range<usize>) {
        let (mut rows, mut columns) = (0..self.rows, 0..self.columns);
        for (axis, word) in self.kernel.window(window).iter().enumerate() {
            let Some(word) = *word else { continue };
            let (start, width) = (self.words[word] as usize, self.words[word + 1] as usize);
            let clip = |size: usize| {
                let relative = |bound: usize| bound.saturating_sub(self.origin[axis]).min(size);
                relative(start)..relative(start + width)
            };
            if axis == self.lane {
                columns = clip(self.columns);
            } else if Some(axis) == self.slow {
                rows = clip(self.rows);
            } else if clip(1).is_empty() {
                return (0..0, 0..0);
            }
        }
        (rows, columns)
    }
}

/// Copies some rows and columns of a block of `size`-byte elements.
///
/// # Safety
/// Both walks must stay inside their aligned buffers on those rows and columns, and must not overlap.
pub(super) unsafe fn copy(
    size: usize,
    from: (*const u8, Walk),
    to: (*mut u8, Walk),
    rows: Range<usize>,
    columns: Range<usize>,
) {
    let corner = |walk: Walk| Walk { first: walk.at(rows.start, columns.start), ..walk };
    let (mut walks, mut shape) = ([corner(from.1), corner(to.1)], (rows.len(), columns.len()));
    if shape.0 == 0 || shape.1 == 0 {
        return;
    }
    // Going against the grain of memory, each element would take a cache line, and those may all share one set.
    let is_crossed = |walk: &Walk| walk.row.abs() == 1 && walk.column.unsigned_abs() >= shape.0;
    if walks.iter().all(|walk| walk.row == walk.column * shape.1 as isize) {
        shape = (1, shape.0 * shape.1);
    } else if shape.1 < shape.0.min(8) || shape.0 >= 8 && walks.iter().any(is_crossed) {
        walks = walks.map(|walk| Walk { row: walk.column, column: walk.row, ..walk });
        shape = (shape.1, shape.0);
    }
    // SAFETY: the caller vouches for both walks.
    with_bits!(size, T => vectorised(#[inline(always)] || unsafe { copy_rows::<T>(from.0.cast(), to.0.cast(), walks, shape) }));
}

/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_rows<T: Copy>(from: *const T, to: *mut T, [source, target]: [Walk; 2], (rows, columns): (usize, usize)) {
    for row in 0..rows {
        // SAFETY: the caller vouches for every element of both walks.
        unsafe {
            let (from, to) = (from.offset(source.at(row, 0)), to.offset(target.at(row, 0)));
            if source.column == 1 && rows > ROWS_AHEAD && columns * size_of::<T>() <= SHORT_ROW {
                let ahead = from.wrapping_offset(source.row * ROWS_AHEAD as isize).cast::<u8>();
                (0..columns * size_of::<T>()).step_by(64).for_each(|line| prefetch(ahead.wrapping_add(line)));
            }
            // Constant steps let the common cases vectorise.
            match (source.column, target.column) {
                (1, 1) => to.copy_from_nonoverlapping(from, columns),
                (0, 1) => copy_row((from, 0), (to, 1), columns),
                (-1, 1) => copy_row((from, -1), (to, 1), columns),
                (from_step, to_step) => copy_row((from, from_step), (to, to_step), columns),
            }
        }
    }
}

/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_row<T: Copy>((from, from_step): (*const T, isize), (to, to_step): (*mut T, isize), len: usize) {
    for k in 0..len as isize {
        // SAFETY: the caller vouches for every element.
        unsafe { to.offset(k * to_step).write(from.offset(k * from_step).read()) };
    }
}
