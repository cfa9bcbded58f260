//! How many work-items run a user's kernel.

use crate::backend::{Grid, Profile, Specs};

/// A guessed group has at most this many work-items, unless the device prefers a larger multiple.
const USUAL_ITEMS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    Items([usize; 3]),
    Groups([usize; 3]),
}

/// The work-items of a launch, along 1 to 3 axes. Axis 0 is x.
///
/// Their number is rounded up to whole groups, so an invoked kernel must check its index. A portable one runs
/// exactly those asked for. A launch of none does nothing.
///
/// ```
/// # use offload_array::Launch;
/// let guessed = Launch::global([1920, 1080]);
/// let as_in_opencl = Launch::global([1920, 1080]).local([16, 16]);
/// let as_in_cuda = Launch::grid([120, 68]).block([16, 16]).local_bytes(4096);
/// assert_eq!(Launch::covering(1000, 256), Launch::grid([4]).block([256]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch {
    extent: Extent,
    local: Option<[usize; 3]>,
    rank: usize,
    local_bytes: usize,
}

/// The sizes that a kernel ran with, along x, y and z. Made by [`Kernel::last_launch`](crate::Kernel::last_launch).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchSizes {
    /// All work-items, after rounding up.
    pub global: [usize; 3],
    /// The work-items of a group.
    pub local: [usize; 3],
    /// The groups.
    pub groups: [usize; 3],
    /// The local memory of a group, static and dynamic.
    pub total_local_bytes: usize,
}

fn padded<const N: usize>(sizes: [usize; N]) -> [usize; 3] {
    const { assert!(N >= 1 && N <= 3, "a launch has 1 to 3 axes") };
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))
}

impl Launch {
    /// So many work-items in all. Without [`local`](Self::local), the library picks a group that suits the kernel.
    pub fn global<const N: usize>(items: [usize; N]) -> Self {
        Self { extent: Extent::Items(padded(items)), local: None, rank: N, local_bytes: 0 }
    }

    /// So many groups, in CUDA's spelling. It needs a [`block`](Self::block).
    pub fn grid<const N: usize>(groups: [usize; N]) -> Self {
        Self { extent: Extent::Groups(padded(groups)), local: None, rank: N, local_bytes: 0 }
    }

    /// Just enough groups for `elements`, at `per_group` in each. A group has as many work-items, unless
    /// [`block`](Self::block) gives it fewer that take several elements each.
    pub fn covering(elements: usize, per_group: usize) -> Self {
        Self::grid([elements.div_ceil(per_group.max(1))]).block([per_group])
    }

    /// Sets the number of work-items in a group.
    pub fn local<const N: usize>(self, items: [usize; N]) -> Self {
        Self { local: Some(padded(items)), rank: self.rank.max(N), ..self }
    }

    /// [`local`](Self::local), in CUDA's spelling.
    pub fn block<const N: usize>(self, items: [usize; N]) -> Self {
        self.local(items)
    }

    /// Gives each group dynamic local memory: CUDA's `extern __shared__` array, or an OpenCL kernel's only `local`
    /// pointer, which then takes no argument. The CPU device ignores it.
    pub fn local_bytes(self, bytes: usize) -> Self {
        Self { local_bytes: bytes, ..self }
    }

    pub(super) fn dynamic_bytes(&self) -> usize {
        self.local_bytes
    }

    pub(super) fn group(&self) -> Option<[usize; 3]> {
        self.local
    }

    /// The work-items that were asked for, given those of a group.
    pub(super) fn items(&self, group: [usize; 3]) -> [usize; 3] {
        match self.extent {
            Extent::Items(items) => items,
            Extent::Groups(groups) => std::array::from_fn(|axis| groups[axis].saturating_mul(group[axis])),
        }
    }

    /// The groups of a kernel, or why there can be none.
    pub(super) fn to_grid(self, specs: &Specs, profile: &Profile) -> Result<Grid, String> {
        let items = match (self.local.or(profile.required_items), self.extent) {
            (Some(items), _) => items,
            (None, Extent::Items(_)) if profile.max_items == usize::MAX => [1; 3],
            (None, Extent::Items(global)) => guess(global, specs.max_extents, profile),
            (None, Extent::Groups(_)) => return Err("its grid has no `block`".into()),
        };
        let rank = self.rank.max(items.iter().rposition(|&items| items > 1).map_or(1, |axis| axis + 1));
        let (shown, count) = (&items[..rank], items.iter().fold(1, |count: usize, &n| count.saturating_mul(n)));
        if count == 0 {
            return Err(format!("a group of {shown:?} has no work-items"));
        }
        if let Some(required) = profile.required_items.filter(|&required| required != items) {
            return Err(format!("its source requires groups of {required:?}, not {items:?}"));
        }
        if count > profile.max_items {
            return Err(format!(
                "a group of {shown:?} has {count} work-items; the kernel allows {}",
                profile.max_items
            ));
        }
        let groups = match self.extent {
            Extent::Items(global) => std::array::from_fn(|axis| global[axis].div_ceil(items[axis])),
            Extent::Groups(groups) => groups,
        };
        let most_groups = if groups.contains(&0) { [usize::MAX; 3] } else { specs.max_groups };
        for (what, sizes, limits) in [("work-items a group", items, specs.max_extents), ("groups", groups, most_groups)]
        {
            if let Some(axis) = (0..3).find(|&axis| sizes[axis] > limits[axis]) {
                return Err(format!("axis {axis} has {} {what}; {} allows {}", sizes[axis], specs.name, limits[axis]));
            }
        }
        Ok(Grid { groups, items, rank, local_bytes: 0 })
    }
}

/// A group of the kernel's preferred multiple, as square as it can be with x ≥ y ≥ z.
fn guess(global: [usize; 3], max_extents: [usize; 3], profile: &Profile) -> [usize; 3] {
    let most = profile.max_items.min(max_extents[0]).min(USUAL_ITEMS.max(profile.multiple));
    let mut items = [if most < profile.multiple { most } else { most - most % profile.multiple }, 1, 1];
    loop {
        let can_grow = |axis: usize| {
            let (grown, above) = (2 * items[axis], if axis == 1 { items[0] / 2 } else { items[1].min(items[0] / 2) });
            let keeps_order = grown <= above && items[1] <= items[0] / 2;
            items[0].is_multiple_of(2) && keeps_order && items[axis] < global[axis] && grown <= max_extents[axis]
        };
        let Some(axis) = [2, 1].into_iter().find(|&axis| can_grow(axis)) else { return items };
        (items[0], items[axis]) = (items[0] / 2, 2 * items[axis]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guessed(global: [usize; 3], max_items: usize, multiple: usize) -> [usize; 3] {
        guess(global, [1024, 1024, 64], &Profile { max_items, multiple, ..Profile::unlimited(String::new()) })
    }

    #[test]
    fn a_guessed_group_is_balanced() {
        assert_eq!(guessed([9999, 1, 1], 1024, 32), [256, 1, 1]);
        assert_eq!(guessed([9999, 9999, 1], 1024, 32), [16, 16, 1]);
        assert_eq!(guessed([9999, 9999, 9999], 1024, 32), [8, 8, 4]);
        assert_eq!(guessed([9999, 2, 1], 1024, 32), [128, 2, 1]);
        assert_eq!(guessed([9999, 9999, 1], 200, 64), [24, 8, 1]);
    }

    #[test]
    fn a_guessed_group_keeps_the_kernels_limits() {
        for (max_items, multiple) in (1..700).flat_map(|max_items| [1, 7, 8, 32, 64, 512].map(|k| (max_items, k))) {
            for global in [[1, 1, 1], [3, 900, 1], [900, 1, 900], [900, 900, 900]] {
                let [x, y, z] = guessed(global, max_items, multiple);
                assert!(x >= y && y >= z && z >= 1 && x * y * z <= max_items, "{x} {y} {z}");
                assert!(multiple > max_items || (x * y * z).is_multiple_of(multiple), "{x} {y} {z}");
            }
        }
    }
}
