//! Stable sorts of rows: short ones by comparison, and long ones a byte at a time, from the least significant.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use num_traits::{AsPrimitive, PrimInt};

use super::keys::Keys;
use crate::backend::cpu;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::Reducer;
use crate::ops::scan::routine::{Columns, GROUP_SCAN};
use crate::runtime::{Allocation, LaunchContext, Template, Use};

const SORT_SHORT: &str = include_str!("../../../device-kernels/sort_short.h");
const SORT_TILE: &str = include_str!("../../../device-kernels/sort_tile.h");
const SORT_COUNT: &str = include_str!("../../../device-kernels/sort_count.h");
const SORT_SCATTER: &str = include_str!("../../../device-kernels/sort_scatter.h");
const SORT_WARPS: &str = include_str!("../../../device-kernels/sort_warps.h");
const WARP: &str = include_str!("../../../device-kernels/warp.h");

const DIGITS: usize = 256;
/// The longest row that is sorted by comparison, on a device and on the host.
const SLOTS: usize = 2048;
const HOST_SHORT: usize = 256;
const HOST_TILE: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Sort {
    key: DType,
    rows: usize,
    len: usize,
    /// The type of counts and positions, and whether the latter are wanted.
    count: DType,
    has_positions: bool,
    tile: usize,
    /// The lowest bit of the present digit.
    shift: usize,
}

#[derive(Clone, Copy, Debug)]
enum Pass {
    Short,
    Count,
    Scatter,
}

impl LaunchContext<'_> {
    /// The type in which [`sort`](Self::sort) gives positions, for so many elements in all.
    pub fn position_type(elements: usize) -> DType {
        if Template::is_narrow(elements) { DType::U32 } else { DType::U64 }
    }

    /// Sorts each of some dense rows. With `has_positions` it gives where each key came from, and not the keys.
    pub fn sort(
        &self,
        key: DType,
        [rows, len]: [usize; 2],
        has_positions: bool,
        input: &Allocation,
    ) -> Result<Allocation> {
        let (count, items) = (Self::position_type(rows * len), self.items());
        let slot_bytes = key.size() + if has_positions { size_of::<u16>() } else { 0 };
        let fits = |share: &usize| items * (share * slot_bytes + 40) + DIGITS * count.size() <= self.local_bytes();
        // Without warps an even share would make conflicts in local memory. With them, 24 and 32 were slower than 20.
        let shares: &[usize] = if self.ranks_by_warps() { &[20, 15, 11, 7] } else { &[15, 11, 7] };
        let tile = if self.is_host() { HOST_TILE } else { items * shares.iter().copied().find(fits).unwrap_or(3) };
        let sort = Sort { key, rows, len, count, has_positions, tile, shift: 0 };
        if len <= if self.is_host() { HOST_SHORT } else { self.slots(key) } {
            let output = self.buffer(rows * len, if has_positions { count } else { key })?;
            return self.sort_pass(sort, Pass::Short, &[(&output, true), (input, false)]).map(|()| output);
        }
        let (mut keys, mut positions) = (None, None);
        let bins = Columns { outer: rows, len: DIGITS * sort.tiles(), inner: 1 };
        for sort in (0..key.size()).map(|byte| Sort { shift: 8 * byte, ..sort }) {
            let (counts, old_keys) = (self.buffer(rows * bins.len, count)?, keys.as_ref().unwrap_or(input));
            self.sort_pass(sort, Pass::Count, &[(&counts, true), (old_keys, false)])?;
            let (ends, new_keys) = (self.scan(Reducer::Sum, count, bins, &counts)?, self.buffer(rows * len, key)?);
            let new_positions = has_positions.then(|| self.buffer(rows * len, count)).transpose()?;
            let mut uses = vec![(&new_keys, true), (old_keys, false), (&ends, false)];
            // The first pass reads no positions.
            uses.extend(
                new_positions.iter().flat_map(|new| [(new, true), (positions.as_ref().unwrap_or(&ends), false)]),
            );
            self.sort_pass(sort, Pass::Scatter, &uses)?;
            (keys, positions) = (Some(new_keys), new_positions);
        }
        Ok(positions.or(keys).expect("a key has bytes"))
    }

    /// The keys that a group sorts by comparison. A driver may take a few bytes of local memory for itself.
    fn slots(&self, key: DType) -> usize {
        SLOTS.min(1 << ((self.local_bytes() - 64) / (key.size() + size_of::<u16>())).ilog2())
    }

    fn ranks_by_warps(&self) -> bool {
        self.has_ptx(70) && self.items() == DIGITS
    }

    fn sort_pass(&self, sort: Sort, pass: Pass, uses: &[Use<'_>]) -> Result<()> {
        let Sort { key, rows, len, count, has_positions, tile, shift } = sort;
        let name = format!("{}sort_{key}_{pass:?}", if has_positions { "arg" } else { "" }).to_lowercase();
        if self.is_host() {
            let twin =
                cpu::with_bits!(key.size(), K => if count == DType::U32 { twin::<K, u32> } else { twin::<K, u64> });
            // SAFETY: the buffers are those of this pass.
            return self.on_host(&name, 16 * rows * len, uses, move |buffers| unsafe { twin(sort, pass, buffers) });
        }
        let template = Keys(key)
            .defined(Template::new(name, self.items(), rows * len))
            .flag("POSITIONS", has_positions)
            .define("PER_ITEM", tile / self.items());
        let (bits, tiled) =
            (len.next_power_of_two().ilog2() as usize, [("len", len), ("tiles", sort.tiles()), ("shift", shift)]);
        let (template, groups, fields) = match pass {
            Pass::Short => {
                let template = template
                    .define("SLOTS", self.slots(key))
                    .define("RESULT", if has_positions { "count" } else { "KEY" });
                (
                    template.include(SORT_SHORT),
                    rows.div_ceil(self.slots(key) >> bits),
                    [("len", len), ("rows", rows), ("bits", bits)],
                )
            }
            Pass::Count => (template.include(SORT_TILE).include(SORT_COUNT), rows * sort.tiles(), tiled),
            Pass::Scatter if self.ranks_by_warps() => {
                (template.include(WARP).include(SORT_TILE).include(SORT_WARPS), rows * sort.tiles(), tiled)
            }
            Pass::Scatter => {
                let template = template.define("T", "u32").define("IDENTITY", 0).define("combine(a, b)", "((a) + (b))");
                (template.include(GROUP_SCAN).include(SORT_TILE).include(SORT_SCATTER), rows * sort.tiles(), tiled)
            }
        };
        // SAFETY: the buffers are those of this pass.
        unsafe { self.launch(template, groups, (uses, None), &fields) }
    }
}

impl Sort {
    fn tiles(self) -> usize {
        self.len.div_ceil(self.tile)
    }
}

/// A pass as the device's kernel of the same name makes it.
///
/// # Safety
/// The buffers must be those of the pass.
unsafe fn twin<K, C>(sort: Sort, pass: Pass, buffers: &[usize])
where
    K: PrimInt + AsPrimitive<u8>,
    C: AsPrimitive<usize>,
    usize: AsPrimitive<C>,
{
    let tiles = sort.tiles();
    in_shares(sort.rows * tiles, tasks_for(16 * sort.rows * sort.len), &|numbers| {
        // These are copied, since what a closure borrows is loaded again after each write through a pointer.
        let Sort { len, tile, shift, has_positions, .. } = sort;
        let (order, mut pairs) = (Keys(sort.key).order::<K>(), Vec::new());
        let digit = |key: K| usize::from(AsPrimitive::<u8>::as_(order.of(key) >> shift));
        for (row, place) in numbers.map(|number| (number / tiles, number % tiles)) {
            let (start, bin) = (row * len + place * tile, |digit: usize| (row * DIGITS + digit) * tiles + place);
            let (keys, counts) = (buffers[0] as *mut K, buffers[0] as *mut C);
            // SAFETY: the tile lies in the input. The counts give each key a place of its own in its row.
            unsafe {
                let input = from_raw_parts((buffers[1] as *const K).add(start), tile.min(len - place * tile));
                match pass {
                    Pass::Short => {
                        pairs.clear();
                        pairs.extend(input.iter().map(|&key| order.of(key)).zip(0_usize..));
                        pairs.sort_unstable();
                        if has_positions {
                            from_raw_parts_mut(counts.add(start), len)
                                .iter_mut()
                                .zip(&pairs)
                                .for_each(|(to, pair)| *to = pair.1.as_());
                        } else {
                            from_raw_parts_mut(keys.add(start), len)
                                .iter_mut()
                                .zip(&pairs)
                                .for_each(|(to, pair)| *to = input[pair.1]);
                        }
                    }
                    Pass::Count => {
                        let mut bins = [0_usize; DIGITS];
                        input.iter().for_each(|&key| bins[digit(key)] += 1);
                        (0..DIGITS).for_each(|digit| *counts.add(bin(digit)) = bins[digit].as_());
                    }
                    Pass::Scatter => {
                        let end_before = |digit| {
                            if digit + place == 0 { 0 } else { (*(buffers[2] as *const C).add(bin(digit) - 1)).as_() }
                        };
                        let mut targets: [usize; DIGITS] = std::array::from_fn(|digit| row * len + end_before(digit));
                        for (at, &key) in input.iter().enumerate() {
                            let target = &mut targets[digit(key)];
                            *keys.add(*target) = key;
                            if has_positions {
                                let old = if shift == 0 {
                                    (place * tile + at).as_()
                                } else {
                                    *(buffers[4] as *const C).add(start + at)
                                };
                                *(buffers[3] as *mut C).add(*target) = old;
                            }
                            *target += 1;
                        }
                    }
                }
            }
        }
    });
}
