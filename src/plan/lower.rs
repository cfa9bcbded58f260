//! Gives a kernel its loops and arguments for one run's lengths and offsets: merges axes, orders them, and picks the loop shape.

use smallvec::SmallVec;

use super::lowered::{Geometry, Lowered};
use super::merging::Merging;
use super::program::{self, Fused};
use super::terms::Values;
use super::tune;
use crate::backend::{Backend, Specs};
use crate::graph::AxisSet;
use crate::ir::{Access, Buffer, Guard, Kernel, Nest, Route, Stride, Tuning, header};
use crate::layout::{Layout, Shape, Span};

/// Tiles pay only if a row of the output has this many points.
const MIN_TILED_LEN: usize = 8;

/// One or more of the kernel's axes, which every access walks as one.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    /// The slowest and the fastest of them; `None` for the axis that stands in where none is kept.
    ends: Option<(u8, u8)>,
}

type Axes = SmallVec<[Axis; 4]>;

/// An access, but for its strides.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reach {
    pub buffer: Option<usize>,
    pub guard: Guard,
    /// At the kernel's first point, even if the guard does not hold there.
    pub offset: isize,
    /// Of a gather: the stride and the length of the indexed axis.
    pub jump: Option<[u64; 2]>,
}

/// The points of a kernel, and what each of them reaches.
#[derive(Default)]
pub(super) struct Space {
    /// It has no axis of length 1.
    pub shape: Shape,
    pub reduced: AxisSet,
    /// For each window, a span on each axis.
    pub windows: Vec<Span>,
    pub reaches: Vec<Reach>,
    /// For each access, a stride on each axis.
    pub strides: Vec<isize>,
}

impl Space {
    pub fn reset(&mut self, shape: &Shape, reduced: AxisSet) {
        self.shape.clone_from(shape);
        self.reduced = reduced;
        self.windows.clear();
        self.reaches.clear();
        self.strides.clear();
    }

    /// Becomes that of a kernel.
    pub fn take(&mut self, fused: &Fused, values: &Values) {
        let points = &values[fused.points];
        self.reset(&points.shape, fused.reduced);
        fused.windows.iter().for_each(|&window| self.windows.extend_from_slice(&values[window].0));
        for access in &fused.accesses {
            self.reaches.push(self.reach(access, &values[access.layout]));
            self.strides.extend_from_slice(&values[access.layout].strides[..points.rank()]);
        }
    }

    pub fn differs_only_in_offsets(&self, other: &Self) -> bool {
        let is_alike = |(a, b): (&Reach, &Reach)| (a.buffer, a.guard, a.jump) == (b.buffer, b.guard, b.jump);
        (&self.shape, self.reduced, self.reaches.len()) == (&other.shape, other.reduced, other.reaches.len())
            && (&self.strides, &self.windows) == (&other.strides, &other.windows)
            && self.reaches.iter().zip(&other.reaches).all(is_alike)
    }

    pub fn strides_of(&self, access: usize) -> &[isize] {
        &self.strides[access * self.shape.len()..][..self.shape.len()]
    }

    /// How far some strides lead from the first point to the first that a guard lets through.
    #[inline]
    pub fn lead(&self, guard: Guard, strides: &[isize]) -> isize {
        let Guard::Inside(window) = guard else { return 0 };
        let spans = &self.windows[window * self.shape.len()..][..self.shape.len()];
        spans.iter().zip(strides).map(|(span, stride)| span.start as isize * stride).sum()
    }

    fn reach(&self, access: &program::Access, Layout { shape, strides, offset }: &Layout) -> Reach {
        let jump = access.is_gather.then(|| [strides[shape.len() - 1] as u64, shape[shape.len() - 1] as u64]);
        let offset = *offset as isize - self.lead(access.guard, strides);
        Reach { buffer: access.buffer, guard: access.guard, offset, jump }
    }

    fn stride(&self, access: usize, axis: Axis) -> isize {
        axis.ends.map_or(0, |(_, fastest)| self.strides[access * self.shape.len() + usize::from(fastest)])
    }

    fn is_reduced(&self, axis: usize) -> bool {
        self.reduced >> axis & 1 != 0
    }

    /// Appends the kept or the reduced axes.
    fn merge_axes(&self, reduced: bool, axes: &mut Axes) {
        let (first, rank) = (axes.len(), self.shape.len());
        for number in (0..rank).filter(|&axis| self.is_reduced(axis) == reduced) {
            let axis = Axis { len: self.shape[number], ends: Some((number as u8, number as u8)) };
            let follows = |outer: Axis| {
                let step = |access: usize| self.stride(access, axis).checked_mul(axis.len as isize);
                (0..self.reaches.len()).all(|access| step(access) == Some(self.stride(access, outer)))
                    && self.windows.iter().skip(number).step_by(rank).all(|span| span.len == axis.len)
            };
            match axes[first..].last_mut() {
                Some(outer) if follows(*outer) => {
                    let ends = outer.ends.map(|(slowest, _)| (slowest, number as u8));
                    *outer = Axis { len: outer.len * axis.len, ends };
                }
                _ => axes.push(axis),
            }
        }
    }

    /// An axis along which some load runs through memory, while it jumps along the last.
    fn transposed_axis(&self, axes: &[Axis]) -> Option<usize> {
        let (&last, others) =
            axes.split_last().filter(|(last, others)| last.len >= MIN_TILED_LEN && !others.is_empty())?;
        let is_plain = |&access: &usize| {
            let Reach { buffer, guard, jump, .. } = self.reaches[access];
            buffer.is_some() && guard == Guard::Always && jump.is_none()
        };
        let mut jumping =
            (0..self.reaches.len()).filter(is_plain).filter(|&access| self.stride(access, last).abs() > 1);
        jumping.find_map(|access| others.iter().position(|&axis| self.stride(access, axis).abs() == 1))
    }

    /// The kernel's axes, how many of them are kept, and its loop shape.
    fn arrange(&self, may_tile: bool) -> (Axes, usize, Nest) {
        let mut axes = Axes::new();
        self.merge_axes(false, &mut axes);
        if axes.is_empty() {
            axes.push(Axis { len: 1, ends: None });
        }
        let kept = axes.len();
        let nest = if self.reduced != 0 {
            self.merge_axes(true, &mut axes);
            if self.is_reduced(self.shape.len() - 1) { Nest::Rows } else { Nest::Columns }
        } else if let Some(axis) = may_tile.then(|| self.transposed_axis(&axes)).flatten() {
            axes[axis..kept - 1].rotate_left(1);
            Nest::Tiles
        } else {
            Nest::Map
        };
        (axes, kept, nest)
    }
}

/// One kernel of a program as it was last lowered.
pub(crate) struct Lowering {
    pub lowered: Lowered,
    /// `None` for a step of a merged launch.
    pub geometry: Option<Geometry>,
    space: Space,
}

impl Lowering {
    /// One that is still to be [lowered](Self::lower).
    pub fn new(fused: &Fused) -> Self {
        let kernel = Kernel {
            insts: fused.insts.clone(),
            stores: fused.stores.clone(),
            buffers: fused
                .buffers
                .iter()
                .map(|buffer| Buffer { dtype: buffer.dtype, written: buffer.written })
                .collect(),
            checks: fused.checks.len(),
            ..Kernel::default()
        };
        Self { lowered: Lowered { kernel, words: Vec::new() }, geometry: None, space: Space::default() }
    }

    pub fn points(&self) -> usize {
        self.space.shape.iter().product()
    }

    /// A launch of its own gets groups of at most `max_items` work-items.
    pub fn lower(&mut self, fused: &Fused, values: &Values, specs: &Specs, max_items: usize) {
        let (points, Self { lowered, space, .. }) = (&values[fused.points], &mut *self);
        space.take(fused, values);
        lowered.words.clear();
        // The scalars are filled in at the launch.
        lowered.words.resize(header::LEN + fused.scalar_words, 0);
        let merging = Merging::on_device(specs).filter(|own| !fused.is_resident && points.len() <= own.points);
        if let Some(merging) = merging {
            lowered.describe(space, false);
            if merging.generalise(lowered) {
                self.geometry = None;
                return;
            }
            lowered.words.truncate(header::LEN + fused.scalar_words);
        }
        lowered.describe(space, true);
        self.geometry = Some(match specs.backend {
            Backend::Cpu => Geometry::default(),
            _ => tune::tune(lowered, specs, max_items, fused.is_resident),
        });
    }

    /// Takes new offsets, if lowering would change nothing else. If it would, it must be lowered again.
    pub fn shift(&mut self, fused: &Fused, values: &Values, specs: &Specs) -> bool {
        let Self { lowered, space, geometry } = self;
        let windows = fused.windows.iter().flat_map(|&window| &values[window].0);
        if space.shape != values[fused.points].shape || !windows.eq(&space.windows) {
            return false;
        }
        let is_tuned = specs.backend != Backend::Cpu;
        for (number, access) in fused.accesses.iter().enumerate() {
            let layout = &values[access.layout];
            let (old, new) = (space.reaches[number], space.reach(access, layout));
            let distance = new.offset.wrapping_sub(old.offset) as usize;
            if !layout.strides.iter().zip(space.strides_of(number)).all(|(new, old)| new == old)
                || new.jump != old.jump
                || (is_tuned && geometry.is_some() && !tune::keeps_alignment(lowered, number, distance))
            {
                return false;
            }
            (lowered.words[lowered.kernel.accesses[number].offset], space.reaches[number]) = (new.offset as u64, new);
        }
        !is_tuned || tune::is_narrow(lowered) == lowered.kernel.tuning.narrow
    }
}

impl Lowered {
    /// Gives the kernel its axes, windows and accesses. Its words hold the header and the scalars.
    pub(super) fn describe(&mut self, space: &Space, may_tile: bool) {
        let (axes, kept, nest) = space.arrange(may_tile);
        let points = |axes: &[Axis]| axes.iter().map(|axis| axis.len as u64).product();
        (self.words[header::KEPT], self.words[header::REDUCED]) = (points(&axes[..kept]), points(&axes[kept..]));
        let kernel = &mut self.kernel;
        (kernel.rank, kernel.kept, kernel.nest, kernel.tuning) = (axes.len(), kept, nest, Tuning::default());
        kernel.first_axis_word = self.words.len();
        axes.iter().for_each(|axis| self.words.extend_from_slice(&[axis.len as u64, 0, 0]));
        self.add_windows(space, &axes);
        self.add_accesses(space, &axes);
        self.kernel.words = self.words.len();
    }

    fn add_windows(&mut self, space: &Space, axes: &[Axis]) {
        self.kernel.windows.clear();
        if space.windows.is_empty() {
            return;
        }
        for window in space.windows.chunks(space.shape.len()) {
            for axis in axes {
                let limit =
                    axis.ends.map(|(slowest, _)| (window[usize::from(slowest)], space.shape[usize::from(slowest)]));
                let word = limit.filter(|&(span, len)| span.len < len).map(|(span, len)| {
                    self.words.extend([span.start, span.len].map(|steps| (steps * (axis.len / len)) as u64));
                    self.words.len() - 2
                });
                self.kernel.windows.push(word);
            }
        }
    }

    fn add_accesses(&mut self, space: &Space, axes: &[Axis]) {
        let Self { kernel, words } = self;
        let mut add_word = |word: u64| (words.len(), words.push(word)).0;
        kernel.accesses.clear();
        kernel.strides.clear();
        // Where the strides of each pattern's first access start, and for each axis which of those counts.
        let mut firsts = SmallVec::<[usize; 8]>::new();
        let fastest = || axes.iter().filter_map(|axis| Some(usize::from(axis.ends?.1)));
        let (strides, rank) = (&space.strides[..], space.shape.len());
        for (index, &Reach { buffer, guard, offset, jump }) in space.reaches.iter().enumerate() {
            let is_alike = |&other: &usize| fastest().all(|axis| strides[other + axis] == strides[index * rank + axis]);
            let pattern = firsts.iter().position(is_alike).unwrap_or_else(|| {
                for &axis in axes {
                    kernel.strides.push(match space.stride(index, axis) {
                        0 => Stride::Zero,
                        1 => Stride::Forward,
                        -1 => Stride::Backward,
                        stride => Stride::Any(add_word(stride as u64)),
                    });
                }
                firsts.push(index * rank);
                firsts.len() - 1
            });
            let (offset, jump) = (add_word(offset as u64), jump.map(|words| words.map(&mut add_word)[0]));
            kernel.accesses.push(Access { buffer, pattern, offset, jump, guard, route: Route::Scalar });
        }
    }
}
