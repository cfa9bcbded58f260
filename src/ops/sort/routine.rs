//! Stable sorts of rows: short ones by comparison, and long ones a byte at a time, from the least significant.
//! The host goes by bytes only for long rows of narrow keys.

use std::slice::from_raw_parts;

use num_traits::{AsPrimitive, PrimInt};

use super::keys::Keys;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::Reducer;
use crate::ops::scan::routine::Columns;
use crate::ops::support::WARP;
use crate::runtime::{Allocation, LaunchContext, Template, Use};

const SORT_SHORT: &str = include_str!("../../../device-kernels/sort_short.h");
const SORT_TILE: &str = include_str!("../../../device-kernels/sort_tile.h");
const SORT_COUNT: &str = include_str!("../../../device-kernels/sort_count.h");
const SORT_SCATTER: &str = include_str!("../../../device-kernels/sort_scatter.h");
const SORT_WARPS: &str = include_str!("../../../device-kernels/sort_warps.h");

const DIGITS: usize = 256;
/// The longest row that is sorted by comparison: on a device, and of one-byte and two-byte keys on the host.
const SLOTS: usize = 2048;
const HOST_SHORT: [usize; 2] = [1 << 11, 1 << 16];
const HOST_TILE: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Sort {
    key: DType,
    rows: usize,
    len: usize,
    /// The type of counts and positions.
    count: DType,
    /// The type of what moves along with the keys, and whether that is still their positions, which no buffer holds.
    payload: Option<DType>,
    is_numbered: bool,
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
        let count = Self::position_type(rows * len);
        let sort = self.plan_sort(key, [rows, len], has_positions.then_some(count));
        if self.is_host() && HOST_SHORT.get(key.size() - 1).is_none_or(|&longest| len <= longest) {
            self.sort_on_host(key, [rows, len], sort.payload, input)
        } else if !self.is_host() && len <= self.slots(key) {
            let output = self.buffer(rows * len, sort.payload.unwrap_or(key))?;
            self.sort_pass(sort, Pass::Short, &[(&output, true), (input, false)]).map(|()| output)
        } else {
            self.by_bytes(sort, key.size(), input, None).map(|(keys, positions)| positions.unwrap_or(keys))
        }
    }

    /// On a device, sorts one row of unsigned keys below `bound`, each with a real element of a payload, or else its position. Gives both.
    pub(in crate::ops) fn sort_pairs(
        &self,
        (key, bound): (DType, usize),
        len: usize,
        keys: &Allocation,
        payload: Option<(DType, &Allocation)>,
    ) -> Result<[Allocation; 2]> {
        let sort = self.plan_sort(key, [1, len], Some(payload.map_or(Self::position_type(len), |own| own.0)));
        let bytes = (bound.max(2) - 1).ilog2() as usize / 8 + 1;
        let (keys, payload) = self.by_bytes(sort, bytes, keys, payload.map(|own| own.1))?;
        Ok([keys, payload.expect("it has been asked for")])
    }

    fn plan_sort(&self, key: DType, [rows, len]: [usize; 2], payload: Option<DType>) -> Sort {
        let (count, items) = (Self::position_type(rows * len), self.items());
        let slot_bytes = key.size() + payload.map_or(0, |_| size_of::<u16>());
        let fits = |share: &usize| items * (share * slot_bytes + 40) + DIGITS * count.size() <= self.local_bytes();
        // Without warps an even share would make conflicts in local memory. With them, 24 and 32 were slower than 20.
        let shares: &[usize] =
            if self.runtime.specs.has_warps() && items == DIGITS { &[20, 15, 11, 7] } else { &[15, 11, 7] };
        let tile = if self.is_host() { HOST_TILE } else { items * shares.iter().copied().find(fits).unwrap_or(3) };
        Sort { key, rows, len, count, payload, is_numbered: true, tile, shift: 0 }
    }

    /// Sorts by so many of the keys' lowest bytes. Gives the keys, and any payload.
    fn by_bytes(
        &self,
        sort: Sort,
        bytes: usize,
        input: &Allocation,
        given: Option<&Allocation>,
    ) -> Result<(Allocation, Option<Allocation>)> {
        let (Sort { key, rows, len, count, .. }, mut keys, mut payload) = (sort, None, None);
        let bins = Columns { outer: rows, len: DIGITS * sort.tiles(), inner: 1 };
        for byte in 0..bytes {
            let (old_keys, old_payload) = (keys.as_ref().unwrap_or(input), payload.as_ref().or(given));
            let sort = Sort { shift: 8 * byte, is_numbered: old_payload.is_none(), ..sort };
            let counts = self.buffer(rows * bins.len, count)?;
            self.sort_pass(sort, Pass::Count, &[(&counts, true), (old_keys, false)])?;
            let (ends, new_keys) = (self.scan(Reducer::Sum, count, bins, &counts)?, self.buffer(rows * len, key)?);
            let new_payload = sort.payload.map(|dtype| self.buffer(rows * len, dtype)).transpose()?;
            let mut uses = vec![(&new_keys, true), (old_keys, false), (&ends, false)];
            uses.extend(new_payload.iter().flat_map(|new| [(new, true), (old_payload.unwrap_or(&ends), false)]));
            self.sort_pass(sort, Pass::Scatter, &uses)?;
            (keys, payload) = (Some(new_keys), new_payload);
        }
        Ok((keys.expect("a key has bytes"), payload))
    }

    /// The keys that a group sorts by comparison. A driver may take a few bytes of local memory for itself.
    pub(in crate::ops) fn slots(&self, key: DType) -> usize {
        SLOTS.min(1 << ((self.local_bytes() - 64) / (key.size() + size_of::<u16>())).ilog2())
    }

    fn sort_pass(&self, sort: Sort, pass: Pass, uses: &[Use<'_>]) -> Result<()> {
        let Sort { key, rows, len, count, payload, is_numbered, tile, shift } = sort;
        let has_positions = payload.is_some();
        let name = format!("{}sort_{key}_{pass:?}", if has_positions { "arg" } else { "" }).to_lowercase();
        if self.is_host() {
            let twins = [[twin::<u8, u32>, twin::<u8, u64>], [twin::<u16, u32>, twin::<u16, u64>]];
            let twin = twins[key.size() - 1][usize::from(count == DType::U64)];
            // SAFETY: the buffers are those of this pass.
            return self.on_host(&name, 16 * rows * len, uses, move |buffers| unsafe { twin(sort, pass, buffers) });
        }
        let template = Keys(key)
            .defined(Template::new(name, self.items(), rows * len))
            .flag("POSITIONS", has_positions)
            .define("PER_ITEM", tile / self.items());
        let moving =
            |template: Template| template.define("PAYLOAD", payload.unwrap_or(count).unsigned()).include(SORT_TILE);
        let (bits, tiled) = (
            len.next_power_of_two().ilog2() as usize,
            [("len", len), ("tiles", sort.tiles()), ("shift", shift), ("is_numbered", is_numbered.into())],
        );
        let (template, groups, fields) = match pass {
            Pass::Short => {
                let template = template
                    .define("SLOTS", self.slots(key))
                    .define("RESULT", if has_positions { "count" } else { "KEY" });
                (
                    template.include(SORT_SHORT),
                    rows.div_ceil(self.slots(key) >> bits),
                    &[("len", len), ("rows", rows), ("bits", bits)][..],
                )
            }
            Pass::Count => (template.include(SORT_TILE).include(SORT_COUNT), rows * sort.tiles(), &tiled[..]),
            Pass::Scatter if self.runtime.specs.has_warps() && self.items() == DIGITS => {
                (moving(template.include(WARP)).include(SORT_WARPS), rows * sort.tiles(), &tiled[..])
            }
            Pass::Scatter => {
                (moving(template.with_group_sums()).include(SORT_SCATTER), rows * sort.tiles(), &tiled[..])
            }
        };
        // SAFETY: the buffers are those of this pass.
        unsafe { self.launch(template, groups, (uses, None), fields) }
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
        let (Sort { len, tile, shift, is_numbered, .. }, has_positions) = (sort, sort.payload.is_some());
        let order = Keys(sort.key).order::<K>();
        let digit = |key: K| usize::from(AsPrimitive::<u8>::as_(order.of(key) >> shift));
        for (row, place) in numbers.map(|number| (number / tiles, number % tiles)) {
            let (start, bin) = (row * len + place * tile, |digit: usize| (row * DIGITS + digit) * tiles + place);
            let (keys, counts) = (buffers[0] as *mut K, buffers[0] as *mut C);
            // SAFETY: the tile lies in the input. The counts give each key a place of its own in its row.
            unsafe {
                let input = from_raw_parts((buffers[1] as *const K).add(start), tile.min(len - place * tile));
                match pass {
                    Pass::Short => unreachable!("the host has a quicksort"),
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
                                let old = if is_numbered {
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
