//! How many work-items run a user's kernel.

use crate::backend::{Grid, Specs};

/// Groups are guessed no larger than this.
const USUAL_ITEMS: usize = 256;

/// The work-items of a launch, along 1 to 3 axes. Axis 0 is x.
///
/// Their number is rounded up to whole groups, so a kernel must check its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch {
    global: [usize; 3],
    local: Option<[usize; 3]>,
    rank: usize,
}

fn padded<const N: usize>(sizes: [usize; N]) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "a launch has 1 to 3 axes") };
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))
}

impl Launch {
    /// So many work-items in all, in groups of a size that the library picks.
    pub fn global<const N: usize>(items: [usize; N]) -> Self {
        Self { global: padded(items), local: None, rank: N }
    }

    /// Sets the number of work-items in a group.
    pub fn local<const N: usize>(self, items: [usize; N]) -> Self {
        Self { local: Some(padded(items)), rank: self.rank.max(N), ..self }
    }

    /// Doubles the axes in turn, while they are shorter than the launch and the group has room.
    fn guess(&self, specs: &Specs, max_items: usize) -> [usize; 3] {
        let mut items = [1; 3];
        for axis in (0..3).cycle().take(3 * USUAL_ITEMS.ilog2() as usize) {
            let has_room = 2 * items.iter().product::<usize>() <= max_items.min(USUAL_ITEMS);
            if has_room && items[axis] < self.global[axis] && 2 * items[axis] <= specs.max_extents[axis] {
                items[axis] *= 2;
            }
        }
        items
    }

    /// The groups for a kernel that takes `max_items` in each, or why there can be none.
    pub(super) fn grid(&self, specs: &Specs, max_items: usize) -> Result<Grid, String> {
        let items = self.local.unwrap_or_else(|| self.guess(specs, max_items));
        let (shown, count) = (&items[..self.rank], items.iter().fold(1, |count: usize, &n| count.saturating_mul(n)));
        if count == 0 {
            return Err(format!("a group of {shown:?} has no work-items"));
        }
        if count > max_items {
            return Err(format!(
                "a group of {shown:?} has {count} work-items, and the kernel takes at most {max_items}"
            ));
        }
        let groups: [usize; 3] = std::array::from_fn(|axis| self.global[axis].div_ceil(items[axis]));
        for (what, sizes, limits) in
            [("work-items a group", items, specs.max_extents), ("groups", groups, specs.max_groups)]
        {
            if let Some(axis) = (0..3).find(|&axis| sizes[axis] > limits[axis]) {
                return Err(format!(
                    "axis {axis} has {} {what}, and the device takes at most {}",
                    sizes[axis], limits[axis]
                ));
            }
        }
        Ok(Grid { groups, items, rank: self.rank })
    }
}
