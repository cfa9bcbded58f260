//! Places what is saved across barriers in a few buffers. Holdings that are never live together share their slots.

use std::collections::BTreeMap;

use super::liveness::{Holding, Live};
use super::split::Stretch;
use super::trace::Trace;
use crate::dtype::DType;
use crate::ir::procedure::Space;

/// A buffer with so many elements for each work-item, or for each group.
#[derive(Clone, Copy)]
pub(super) struct Shelf {
    pub dtype: DType,
    pub per_group: bool,
    pub slots: usize,
}

/// Some consecutive slots of a shelf.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub shelf: usize,
    pub start: usize,
    pub len: usize,
}

#[derive(Default)]
pub(super) struct Saving {
    pub shelves: Vec<Shelf>,
    pub homes: BTreeMap<Holding, Home>,
}

impl Saving {
    pub fn arrange(trace: &Trace, stretches: &[Stretch]) -> Self {
        let mut rivals: BTreeMap<Holding, Vec<&Live>> = BTreeMap::new();
        for stretch in stretches.iter().filter(|stretch| !stretch.saves.is_empty()) {
            stretch.live.iter().for_each(|&holding| rivals.entry(holding).or_default().push(&stretch.live));
        }
        let mut saving = Self::default();
        for holding in stretches.iter().flat_map(|stretch| &stretch.saves).copied().collect::<Live>() {
            let (dtype, space) = match holding {
                Holding::Value(value) => (trace.types[value], Space::Private(1)),
                Holding::Array(array) => (trace.arrays[array].array.dtype, trace.arrays[array].array.space),
            };
            let (Space::Local(len) | Space::Private(len)) = space else { unreachable!("an argument is not held") };
            let shelf = saving.shelf(dtype, matches!(space, Space::Local(_)));
            let homes = rivals[&holding].iter().copied().flatten().filter_map(|rival| saving.homes.get(rival));
            let mut taken: Vec<&Home> = homes.filter(|home| home.shelf == shelf).collect();
            taken.sort_unstable_by_key(|home| home.start);
            let start =
                taken.iter().fold(
                    0,
                    |start, home| if start + len <= home.start { start } else { start.max(home.start + home.len) },
                );
            saving.shelves[shelf].slots = saving.shelves[shelf].slots.max(start + len);
            saving.homes.insert(holding, Home { shelf, start, len });
        }
        saving
    }

    fn shelf(&mut self, dtype: DType, per_group: bool) -> usize {
        self.shelves.iter().position(|shelf| (shelf.dtype, shelf.per_group) == (dtype, per_group)).unwrap_or_else(
            || {
                self.shelves.push(Shelf { dtype, per_group, slots: 0 });
                self.shelves.len() - 1
            },
        )
    }
}
