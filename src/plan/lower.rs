//! Turns a built kernel into the IR and its arguments: merges axes, orders them, and picks the loop shape.

use smallvec::SmallVec;

use super::builder::KernelBuilder;
use super::lowered::{Geometry, Lowered};
use super::tune;
use crate::backend::{Backend, Specs};
use crate::ir::{Access, Buffer, Guard, Nest, Route, Stride, Tuning, Word, header};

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

impl KernelBuilder {
    fn stride(&self, access: usize, axis: Axis) -> isize {
        axis.ends.map_or(0, |(_, fastest)| self.walks[self.accesses[access].walk].strides[fastest])
    }

    /// Appends the kept or the reduced axes.
    fn merge_axes(&self, reduced: bool, axes: &mut Axes) {
        let first = axes.len();
        for number in (0..self.shape.len()).filter(|&axis| self.is_reduced(axis) == reduced) {
            let axis = Axis { len: self.shape[number], ends: Some((number, number)) };
            let follows = |outer: Axis| {
                let step = |access: usize| self.stride(access, axis).checked_mul(axis.len as isize);
                (0..self.accesses.len()).all(|access| step(access) == Some(self.stride(access, outer)))
                    && self.windows.iter().all(|window| window.0[number].len == axis.len)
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
            let walk = &self.walks[self.accesses[access].walk];
            self.accesses[access].buffer.is_some() && walk.guard == Guard::Always && walk.jump.is_none()
        };
        let mut jumping =
            (0..self.accesses.len()).filter(is_plain).filter(|&access| self.stride(access, last).abs() > 1);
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
        let nest = if self.reduced != 0 {
            self.merge_axes(true, &mut axes);
            if self.is_reduced(self.shape.len() - 1) { Nest::Rows } else { Nest::Columns }
        } else if let Some(axis) = self.transposed_axis(&axes) {
            axes[axis..kept - 1].rotate_left(1);
            Nest::Tiles
        } else {
            Nest::Map
        };
        (axes, kept, nest)
    }
}

/// Writes a kernel into `lowered`, whose memory it reuses. Its groups have at most `max_items` work-items.
pub(crate) fn lower(builder: &KernelBuilder, specs: &Specs, max_items: usize, lowered: &mut Lowered) -> Geometry {
    lowered.describe(builder);
    match specs.backend {
        Backend::Cpu => Geometry::default(),
        _ => tune::tune(lowered, specs, max_items, builder.is_resident),
    }
}

impl Lowered {
    fn describe(&mut self, builder: &KernelBuilder) {
        let (axes, kept, nest) = builder.arrange();
        let points = |axes: &[Axis]| axes.iter().map(|axis| axis.len as u64).product();
        self.words.clear();
        // The scalars are filled in at the launch.
        self.words.resize(header::LEN + builder.scalar_words, 0);
        (self.words[header::KEPT], self.words[header::REDUCED]) = (points(&axes[..kept]), points(&axes[kept..]));

        let kernel = &mut self.kernel;
        (kernel.rank, kernel.kept, kernel.nest, kernel.tuning) = (axes.len(), kept, nest, Tuning::default());
        (kernel.first_axis_word, kernel.checks) = (self.words.len(), builder.checks.len());
        kernel.insts.clone_from(&builder.insts);
        kernel.stores.clone_from(&builder.stores);
        kernel.buffers.clear();
        kernel
            .buffers
            .extend(builder.buffers.iter().map(|buffer| Buffer { dtype: buffer.dtype, written: buffer.written }));
        axes.iter().for_each(|axis| self.words.extend([axis.len as u64, 0, 0]));
        self.add_windows(builder, &axes);
        self.add_accesses(builder, &axes);
        self.kernel.words = self.words.len();
    }

    fn add_word(&mut self, word: u64) -> Word {
        self.words.push(word);
        self.words.len() - 1
    }

    fn add_windows(&mut self, builder: &KernelBuilder, axes: &[Axis]) {
        self.kernel.windows.clear();
        for (window, axis) in builder.windows.iter().flat_map(|window| axes.iter().map(move |axis| (window, axis))) {
            let limit = axis.ends.map(|(slowest, _)| (window.0[slowest], builder.shape[slowest]));
            let word = limit.filter(|&(span, len)| span.len < len).map(|(span, len)| {
                self.words.extend([span.start, span.len].map(|steps| (steps * (axis.len / len)) as u64));
                self.words.len() - 2
            });
            self.kernel.windows.push(word);
        }
    }

    fn add_accesses(&mut self, builder: &KernelBuilder, axes: &[Axis]) {
        self.kernel.accesses.clear();
        self.kernel.strides.clear();
        for (index, access) in builder.accesses.iter().enumerate() {
            let is_alike =
                |&other: &usize| axes.iter().all(|&axis| builder.stride(other, axis) == builder.stride(index, axis));
            let pattern =
                (0..index).find(is_alike).map(|other| self.kernel.accesses[other].pattern).unwrap_or_else(|| {
                    for &axis in axes {
                        let stride = match builder.stride(index, axis) {
                            0 => Stride::Zero,
                            1 => Stride::Forward,
                            -1 => Stride::Backward,
                            stride => Stride::Any(self.add_word(stride as u64)),
                        };
                        self.kernel.strides.push(stride);
                    }
                    self.kernel.strides.len() / axes.len() - 1
                });
            let walk = &builder.walks[access.walk];
            let offset = self.add_word(walk.offset as u64);
            let jump = walk.jump.map(|jump| [jump.stride as u64, jump.len as u64].map(|word| self.add_word(word))[0]);
            self.kernel.accesses.push(Access {
                buffer: access.buffer,
                pattern,
                offset,
                jump,
                guard: walk.guard,
                route: Route::Scalar,
            });
        }
    }
}
