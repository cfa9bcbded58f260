//! Finds the elements of some rank in each row, without sorting long rows. The rows are read where they lie.

use std::fmt::Write;

use super::network::network;
use super::twin;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{AxisOrder, Layout, MAX_AXES};
use crate::ops::sort::keys::Keys;
use crate::runtime::{Allocation, Held, LaunchContext, MIN_ITEMS, Template};

const COMMON: &str = include_str!("../../../device-kernels/rank_common.h");
const SHORT: &str = include_str!("../../../device-kernels/rank_short.h");
const LONG: &str = include_str!("../../../device-kernels/rank_long.h");

/// A row of up to so many bytes goes through a sorting network. A key counts as at least 4.
const SHORT_BYTES: usize = 512;
/// Few long rows are cut into parts, until each compute unit has so many groups. A part has at least `PART` keys.
const GROUPS_PER_UNIT: usize = 8;
const PART: usize = 1 << 13;
/// The counts of one byte: one for each digit, and one for NaN.
const BINS: usize = 257;

/// What is wanted of an array whose first `kept` axes number its rows.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub key: DType,
    pub kept: usize,
    /// The rank in every row, where a NaN then makes the row's results NaN. Without one each row has its own, and NaNs come last.
    pub rank: Option<usize>,
    /// How many neighbouring ranks are wanted. The result has a row for each.
    pub width: usize,
}

pub(super) fn is_short(len: usize, key: DType) -> bool {
    len * key.size().max(4) <= SHORT_BYTES
}

/// The names of the arguments that hold an axis's length and stride.
const FIELDS: [[&str; 2]; MAX_AXES] = {
    macro_rules! fields {
        ($($axis:literal)*) => { [$([concat!("len", $axis), concat!("stride", $axis)]),*] };
    }
    fields!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
};

/// C for the offset of element `n` of some axes, which have the fields from `first` on.
fn offset_text(axes: &Layout, first: usize) -> String {
    let (mut text, mut rest) = ("(count)0".to_owned(), "(count)(n)".to_owned());
    for axis in (0..axes.rank()).rev() {
        let [len, stride] = FIELDS[first + axis];
        let index = if axis == 0 { rest.clone() } else { format!("{rest} % (count)args.{len}") };
        _ = write!(text, " + {index} * (count)args.{stride}");
        _ = write!(rest, " / (count)args.{len}");
    }
    text
}

impl LaunchContext<'_> {
    /// `ranks` has an `i64` for each row, unless the selection has a rank. A row has fewer than 2³² keys.
    pub(super) fn select(&self, selection: Selection, input: &Held, ranks: &Allocation) -> Result<Allocation> {
        let (Selection { key, kept, rank, width }, layout) = (selection, &input.layout);
        let axes = |range: std::ops::Range<usize>| layout.permuted(&AxisOrder::from_iter(range)).merged();
        let (starts, row) = (axes(0..kept), Layout { offset: 0, ..axes(kept..layout.rank()) });
        let (rows, len) = (starts.len(), row.len());
        let output = self.buffer(rows * width, key)?;
        let uses = [(&output, true), (&*input.allocation, false), (ranks, false)];
        let steps = is_short(len, key).then(|| network(len, rank.map_or(0..len, |rank| rank..rank + width)));
        if self.is_host() {
            return twin::run(self, twin::Job { selection, starts, row, steps }, uses).map(|()| output);
        }
        let items =
            if steps.is_some() { self.items().min(128) } else { self.items().min((len / 8).next_power_of_two()) };
        let (items, elements) =
            (items.max(MIN_ITEMS), (rows * width).max(input.allocation.bytes / key.size()).max(len));
        let template = Keys(key)
            .defined(Template::new(format!("select_{key}"), items, elements))
            .define("START(n)", format!("((count)args.offset + {})", offset_text(&starts, 0)))
            .define("WIDTH", width)
            .flag("HAS_RANKS", rank.is_none())
            .include(COMMON);
        let places = starts
            .axes()
            .chain(row.axes())
            .zip(FIELDS)
            .flat_map(|((len, stride), names)| names.into_iter().zip([len, stride as usize]));
        let mut fields = Vec::from_iter([("offset", starts.offset), ("rows", rows)].into_iter().chain(places));
        if let Some(steps) = steps {
            let load = |k: usize| {
                let term = |axis: usize| {
                    let index = k / row.shape[axis + 1..].iter().product::<usize>() % row.shape[axis];
                    format!(" + {index} * (count)args.{}", FIELDS[starts.rank() + axis][1])
                };
                format!("LOAD({k}, 0{}) ", String::from_iter((0..row.rank()).map(term)))
            };
            let template = template
                .define("LEN", len)
                .define("RANK", rank.unwrap_or(0))
                .define("LOADS", String::from_iter((0..len).map(load)))
                .define("NETWORK", String::from_iter(steps.iter().map(|[i, j]| format!("ORDER({i}, {j}) "))));
            // SAFETY: the layout lies in the input, and the other buffers have an element for each row and rank.
            return unsafe { self.launch(template.include(SHORT), rows.div_ceil(items), (&uses, None), &fields) }
                .map(|()| output);
        }
        let jobs = rows * width;
        let share =
            len.div_ceil((GROUPS_PER_UNIT * self.runtime.specs.compute_units / jobs).clamp(1, len.div_ceil(PART)));
        let (parts, is_shared) = (len.div_ceil(share), share < len);
        let tallies =
            if is_shared { self.cleared((jobs * key.size() * BINS).div_ceil(2)) } else { self.buffer(1, DType::U32) }?;
        let template = template
            .define("WITHIN(n)", format!("({})", offset_text(&row, starts.rank())))
            .flag("IS_SHARED", is_shared)
            .with_group_sums();
        let (template, uses) = (template.include(LONG), [uses[0], uses[1], uses[2], (&tallies, true)]);
        fields.extend([("len", len), ("share", share), ("rank", rank.unwrap_or(0))]);
        for counted in 0..=if is_shared { key.size() } else { 0 } {
            let parts = if counted < key.size() { parts } else { 1 };
            let fields = [&fields[..], &[("parts", parts), ("counted", counted)]].concat();
            // SAFETY: as above, and the tallies have the bins of each byte of each job.
            unsafe { self.launch(template.clone(), jobs * parts, (&uses, None), &fields) }?;
        }
        Ok(output)
    }
}
