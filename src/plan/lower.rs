//! Gives a program's kernel its loops and arguments for one run's lengths and offsets: merges axes, orders them, and picks the loop shape.

use smallvec::SmallVec;

use super::lowered::{Geometry, Lowered};
use super::program::Fused;
use super::terms::Values;
use super::tune;
use crate::backend::{Backend, Specs};
use crate::ir::{Access, Buffer, Guard, Kernel, Nest, Route, Stride, Tuning, Word, header};
use crate::layout::{Layout, Region, Shape};

/// Tiles pay only if a row of the output has this many points.
const MIN_TILED_LEN: usize = 8;

/// One or more of the kernel's axes, which every access walks as one.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    /// The slowest and the fastest of them; `None` for the axis that stands in where none is kept.
    ends: Option<(usize, usize)>,
}

type Axes = SmallVec<[Axis; 4]>;

/// The values of a kernel's terms: its shape, its windows, and each access's layout.
#[derive(Default)]
struct Sizes {
    shape: Shape,
    windows: Vec<Region>,
    layouts: Vec<Layout>,
}

/// A kernel with those.
#[derive(Clone, Copy)]
struct Instance<'a> {
    fused: &'a Fused,
    sizes: &'a Sizes,
}

impl Instance<'_> {
    fn stride(&self, access: usize, axis: Axis) -> isize {
        axis.ends.map_or(0, |(_, fastest)| self.sizes.layouts[access].strides[fastest])
    }

    fn is_reduced(&self, axis: usize) -> bool {
        self.fused.reduced >> axis & 1 != 0
    }

    /// Appends the kept or the reduced axes.
    fn merge_axes(&self, reduced: bool, axes: &mut Axes) {
        let first = axes.len();
        for number in (0..self.sizes.shape.len()).filter(|&axis| self.is_reduced(axis) == reduced) {
            let axis = Axis { len: self.sizes.shape[number], ends: Some((number, number)) };
            let follows = |outer: Axis| {
                let step = |access: usize| self.stride(access, axis).checked_mul(axis.len as isize);
                (0..self.fused.accesses.len()).all(|access| step(access) == Some(self.stride(access, outer)))
                    && self.sizes.windows.iter().all(|window| window.0[number].len == axis.len)
            };
            match axes[first..].last_mut() {
                Some(outer) if follows(*outer) => {
                    *outer = Axis { len: outer.len * axis.len, ends: outer.ends.map(|(slowest, _)| (slowest, number)) };
                }
                _ => axes.push(axis),
            }
        }
    }

    /// An axis along which some load runs through memory, while it jumps along the last.
    fn transposed_axis(&self, axes: &[Axis]) -> Option<usize> {
        let (&last, others) = axes.split_last().filter(|(last, _)| last.len >= MIN_TILED_LEN)?;
        let is_plain = |&access: &usize| {
            let access = self.fused.accesses[access];
            access.buffer.is_some() && access.guard == Guard::Always && !access.is_gather
        };
        let mut jumping =
            (0..self.fused.accesses.len()).filter(is_plain).filter(|&access| self.stride(access, last).abs() > 1);
        jumping.find_map(|access| others.iter().position(|&axis| self.stride(access, axis).abs() == 1))
    }

    /// The kernel's axes, how many of them are kept, and its loop shape.
    fn arrange(&self) -> (Axes, usize, Nest) {
        let mut axes = Axes::new();
        self.merge_axes(false, &mut axes);
        if axes.is_empty() {
            axes.push(Axis { len: 1, ends: None });
        }
        let kept = axes.len();
        let nest = if self.fused.reduced != 0 {
            self.merge_axes(true, &mut axes);
            if self.is_reduced(self.sizes.shape.len() - 1) { Nest::Rows } else { Nest::Columns }
        } else if let Some(axis) = self.transposed_axis(&axes) {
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
    pub geometry: Geometry,
    sizes: Sizes,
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
        Self { lowered: Lowered { kernel, words: Vec::new() }, geometry: Geometry::default(), sizes: Sizes::default() }
    }

    pub fn points(&self) -> usize {
        self.sizes.shape.iter().product()
    }

    /// Its groups get at most `max_items` work-items.
    pub fn lower(&mut self, fused: &Fused, values: &Values, specs: &Specs, max_items: usize) {
        let Sizes { shape, windows, layouts } = &mut self.sizes;
        shape.clone_from(&values[fused.points].shape);
        windows.clear();
        windows.extend(fused.windows.iter().map(|&window| values[window].clone()));
        layouts.clear();
        layouts.extend(fused.accesses.iter().map(|access| values[access.layout].clone()));
        self.lowered.describe(Instance { fused, sizes: &self.sizes });
        if specs.backend != Backend::Cpu {
            self.geometry = tune::tune(&mut self.lowered, specs, max_items, fused.is_resident);
        }
    }

    /// Takes new offsets, if lowering would change nothing else. If it would, it must be lowered again.
    pub fn shift(&mut self, fused: &Fused, values: &Values, specs: &Specs) -> bool {
        let Self { lowered, sizes, .. } = self;
        if sizes.shape != values[fused.points].shape
            || sizes.windows.iter().zip(&fused.windows).any(|(old, &new)| *old != values[new])
        {
            return false;
        }
        let is_tuned = specs.backend != Backend::Cpu;
        for (number, (old, access)) in sizes.layouts.iter_mut().zip(&fused.accesses).enumerate() {
            let new = &values[access.layout];
            let distance = new.offset.wrapping_sub(old.offset);
            if (&old.shape, &old.strides) != (&new.shape, &new.strides)
                || (is_tuned && !tune::keeps_alignment(lowered, number, distance))
            {
                return false;
            }
            let word = &mut lowered.words[lowered.kernel.accesses[number].offset];
            (*word, old.offset) = (word.wrapping_add_signed(distance as isize as i64), new.offset);
        }
        !is_tuned || tune::is_narrow(lowered) == lowered.kernel.tuning.narrow
    }
}

impl Lowered {
    fn describe(&mut self, instance: Instance<'_>) {
        let (axes, kept, nest) = instance.arrange();
        let points = |axes: &[Axis]| axes.iter().map(|axis| axis.len as u64).product();
        self.words.clear();
        // The scalars are filled in at the launch.
        self.words.resize(header::LEN + instance.fused.scalar_words, 0);
        (self.words[header::KEPT], self.words[header::REDUCED]) = (points(&axes[..kept]), points(&axes[kept..]));

        let kernel = &mut self.kernel;
        (kernel.rank, kernel.kept, kernel.nest, kernel.tuning) = (axes.len(), kept, nest, Tuning::default());
        kernel.first_axis_word = self.words.len();
        axes.iter().for_each(|axis| self.words.extend([axis.len as u64, 0, 0]));
        self.add_windows(instance, &axes);
        self.add_accesses(instance, &axes);
        self.kernel.words = self.words.len();
    }

    fn add_word(&mut self, word: u64) -> Word {
        self.words.push(word);
        self.words.len() - 1
    }

    fn add_windows(&mut self, instance: Instance<'_>, axes: &[Axis]) {
        self.kernel.windows.clear();
        for (window, axis) in
            instance.sizes.windows.iter().flat_map(|window| axes.iter().map(move |axis| (window, axis)))
        {
            let limit = axis.ends.map(|(slowest, _)| (window.0[slowest], instance.sizes.shape[slowest]));
            let word = limit.filter(|&(span, len)| span.len < len).map(|(span, len)| {
                self.words.extend([span.start, span.len].map(|steps| (steps * (axis.len / len)) as u64));
                self.words.len() - 2
            });
            self.kernel.windows.push(word);
        }
    }

    fn add_accesses(&mut self, instance: Instance<'_>, axes: &[Axis]) {
        self.kernel.accesses.clear();
        self.kernel.strides.clear();
        for (index, access) in instance.fused.accesses.iter().enumerate() {
            let is_alike =
                |&other: &usize| axes.iter().all(|&axis| instance.stride(other, axis) == instance.stride(index, axis));
            let pattern =
                (0..index).find(is_alike).map(|other| self.kernel.accesses[other].pattern).unwrap_or_else(|| {
                    for &axis in axes {
                        let stride = match instance.stride(index, axis) {
                            0 => Stride::Zero,
                            1 => Stride::Forward,
                            -1 => Stride::Backward,
                            stride => Stride::Any(self.add_word(stride as u64)),
                        };
                        self.kernel.strides.push(stride);
                    }
                    self.kernel.strides.len() / axes.len() - 1
                });
            // The kernel counts from its first point, even if the guard does not hold there.
            let (Layout { shape, strides, offset }, windows) =
                (&instance.sizes.layouts[index], &instance.sizes.windows);
            let lead = if let Guard::Inside(window) = access.guard { windows[window].lead(strides) } else { 0 };
            let offset = self.add_word((*offset as isize - lead) as u64);
            let jump = access.is_gather.then(|| {
                [strides[shape.len() - 1] as u64, shape[shape.len() - 1] as u64].map(|word| self.add_word(word))[0]
            });
            self.kernel.accesses.push(Access {
                buffer: access.buffer,
                pattern,
                offset,
                jump,
                guard: access.guard,
                route: Route::Scalar,
            });
        }
    }
}
