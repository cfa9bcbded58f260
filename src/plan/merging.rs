//! Which kernels become steps of merged launches, and how a step's points are shared among groups.
//! Invariant: the order in which a step folds depends on its lengths alone, and not on what else its launch holds.

use super::lowered::Lowered;
use super::tune::{MAX_RUN, floor_power, is_narrow};
use crate::backend::{Backend, Specs};
use crate::ir::merged::{Capacity, Merged, board, head, run};
use crate::ir::{Kernel, MAX_COMPILE_COST, Nest, Tuning, header};

/// A kernel is small if it has at most so many points for each compute unit of a GPU.
const POINTS_PER_UNIT: usize = 4096;
/// The same in all on the CPU device, and the most points of a tiny one there.
const HOST_POINTS: usize = 1 << 18;
const TINY_HOST_POINTS: usize = 1 << 14;
/// Work-items in a group: on NVIDIA's GPUs, and on others. An OpenCL device that is no GPU gets one.
const NVIDIA_ITEMS: usize = 512;
const ITEMS: usize = 256;
/// A step stays in one group while each work-item has at most so many points. Sharing it costs a wait, or else a launch.
const POINTS_WORTH_A_WAIT: usize = 4;
const POINTS_WORTH_A_LAUNCH: usize = 32;
/// A reduction that is worth at most `CHEAP` additions loads `TERMS` terms at once.
const CHEAP: usize = 16;
const TERMS: usize = 4;
/// Its outputs are split among groups if each work-item would else take more than so many turns.
const TURNS: usize = 4;
/// The neighbouring columns that a group folds, at least.
const COLUMNS: usize = 8;
/// A kernel of so many instructions is a step whatever they are.
const FEW_INSTS: usize = 12;
/// The most bytes of one output's partial results.
const PARTIAL_BYTES: usize = 32;
/// A launch's cost grows with its parameters, so on NVIDIA's GPUs one of few steps takes few.
const SHORT: Capacity = Capacity { buffers: 6, cells: 64 };
const MIDDLE: Capacity = Capacity { buffers: 12, cells: 320 };
const MAX_BUFFERS: usize = 48;
const MAX_PARAMETER_BYTES: usize = 4000;

/// The sizes of a device's merged launches.
#[derive(Clone, Copy)]
pub(crate) struct Merging {
    /// The most points of a step.
    pub points: usize,
    /// The most points of one that costs little more than none: on a GPU, it stays in one group.
    pub tiny_points: usize,
    pub items: usize,
    /// The most groups that share a step.
    pub groups: usize,
    /// Whether a step can wait for others in its launch that other groups run.
    pub can_wait: bool,
    /// Whether tables are copied to the device. Not every driver can index a parameter: Mesa's cannot.
    pub copies_tables: bool,
    /// From the least to the greatest.
    pub capacities: [Capacity; 3],
}

/// How one step is shared.
#[derive(Clone, Copy)]
pub(crate) struct Division {
    pub groups: usize,
    /// Of a reduction: the work-items that fold one output, the teams that share it, and the terms that each of those takes.
    pub team: usize,
    pub splits: usize,
    pub share: usize,
    /// The groups that then fold the partial results, if it has several splits.
    pub finishing_groups: usize,
}

impl Division {
    /// That of a step which one group does, with no team.
    pub const WHOLE: Self = Self { groups: 1, team: 1, splits: 1, share: 1, finishing_groups: 0 };
}

impl Merging {
    /// `None` if every kernel has a launch of its own.
    pub fn of(specs: &Specs) -> Option<Self> {
        let can_wait = specs.has_warps();
        let wanted = if can_wait {
            NVIDIA_ITEMS
        } else if specs.is_gpu {
            ITEMS
        } else {
            1
        };
        let items = floor_power(wanted.min(specs.max_items).min(specs.local_bytes / (PARTIAL_BYTES + 8)));
        let bytes = specs.parameter_bytes.min(MAX_PARAMETER_BYTES);
        let buffers = MAX_BUFFERS.min(bytes / 40);
        let copies_tables = specs.is_gpu && specs.ptx.is_none();
        let table_bytes =
            if copies_tables { board::BYTES - board::TABLE } else { bytes.saturating_sub(8 * (buffers + 2)) };
        let long = Capacity { buffers, cells: table_bytes / 8 * 2 };
        let is_useful = |own: &Capacity| can_wait && own.cells < long.cells && own.buffers < long.buffers;
        let capacities = [SHORT, MIDDLE, long].map(|own| Some(own).filter(is_useful).unwrap_or(long));
        let (points, tiny_points) = match specs.backend {
            Backend::Cpu => (HOST_POINTS, TINY_HOST_POINTS),
            _ if items == 1 => (POINTS_PER_UNIT, POINTS_PER_UNIT),
            _ => (
                POINTS_PER_UNIT * specs.compute_units,
                items * if can_wait { POINTS_WORTH_A_WAIT } else { POINTS_WORTH_A_LAUNCH },
            ),
        };
        let groups = if items == 1 { 1 } else { specs.compute_units };
        (specs.merges && long.cells >= SHORT.cells && buffers >= SHORT.buffers).then_some(Self {
            points,
            tiny_points,
            items,
            groups,
            can_wait,
            copies_tables,
            capacities,
        })
    }

    /// The same for the kernels of programs. The CPU device gains nothing from merging those, unless they are sweeps.
    pub fn on_device(specs: &Specs) -> Option<Self> {
        Self::of(specs).filter(|_| specs.backend != Backend::Cpu)
    }

    pub fn on_host(specs: &Specs) -> Option<Self> {
        (specs.backend == Backend::Cpu).then(|| Self::of(specs)).flatten()
    }

    pub fn merged(&self, kinds: Vec<Kernel>, capacity: Capacity) -> Merged {
        Merged { kinds, capacity, items: self.items, can_wait: self.can_wait, has_copied_table: self.copies_tables }
    }

    /// Makes a small kernel that has been described a kind of step, if it can be one.
    pub(super) fn generalise(&self, lowered: &mut Lowered) -> bool {
        let kernel = &mut lowered.kernel;
        let is_reduction = kernel.nest != Nest::Map;
        if is_reduction && kernel.partial_bytes() > PARTIAL_BYTES {
            return false;
        }
        let is_cheap = is_reduction && self.items > 1 && kernel.cost() <= CHEAP;
        kernel.tuning = Tuning::general(if is_cheap { TERMS } else { 1 });
        lowered.count_steps(|_| 1);
        is_narrow(lowered) && self.has_room(&lowered.kernel)
    }

    /// Whether a launch can take a step of this kind, and a module its code.
    fn has_room(&self, kernel: &Kernel) -> bool {
        let Capacity { buffers, cells } = self.capacities[2];
        let fits = |own: usize| head::LEN + run::LEN + own <= cells;
        kernel.buffers.len() <= buffers
            && (fits(kernel.leading_cells() + 2 * kernel.words) || fits(kernel.cells()))
            && (kernel.insts.len() <= FEW_INSTS || kernel.compile_cost_as_kind() <= MAX_COMPILE_COST / 2)
    }

    pub fn divide(&self, kernel: &Kernel, words: &[u64]) -> Division {
        let [kept, reduced] = [header::KEPT, header::REDUCED].map(|word| words[word] as usize);
        let (items, chunks) = (self.items, kernel.tuning.chunks);

        let groups = if kept * reduced <= self.tiny_points { 1 } else { self.groups };
        if kernel.nest == Nest::Map {
            let groups = if groups == 1 { 1 } else { groups.min(kept.div_ceil(items)) };
            return Division { groups, ..Division::WHOLE };
        }
        let columns = if kernel.nest == Nest::Columns { kept.next_power_of_two().min(COLUMNS) } else { 1 };
        let loads = reduced.div_ceil(chunks);
        let to_fill = floor_power(items * groups / kept).max(loads.div_ceil(MAX_RUN).next_power_of_two());
        let team = loads.next_power_of_two().min(to_fill).min((items / columns).max(1));
        let (blocks, turns) = ((kept * team).div_ceil(items), loads.div_ceil(team));
        let mut own = Division { groups: groups.min(blocks), team, splits: 1, share: reduced, finishing_groups: 0 };
        if turns > TURNS {
            let room = board::SCRATCH_BYTES / PARTIAL_BYTES / kept;
            let splits = (groups / blocks).min(turns).max(turns.div_ceil(MAX_RUN)).min(room).max(1);
            own.share = turns.div_ceil(splits) * team * chunks;
            own.splits = reduced.div_ceil(own.share);
            (own.groups, own.finishing_groups) = (groups.min(blocks * own.splits), own.groups);
        }
        own
    }
}
