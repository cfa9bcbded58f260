//! Convolutions through the FFT, by overlap-save: each tile of the signal is convolved cyclically, and its spoilt rim is dropped.

use ndarray::{Axis, Slice};
use num_complex::Complex;

use crate::array::{Float, Number, OffloadArray, stack};
use crate::backend::Direction;
use crate::error::OrPanic;
use crate::layout::Layout;

/// Along an axis, a tile is at least so many times as long as the weights, unless the signal is shorter.
const TILE_RATIO: usize = 8;
/// A longer tile wastes less on its rim. One of a single axis has at least so many points.
const LONG_TILE: usize = 4096;

impl<T: Number> OffloadArray<T> {
    /// The results, of some shape, that `Valid` would give with so many zeros `before` this array. `F` is the type of an element's parts.
    pub(super) fn by_transforms<F: Float>(&self, weights: &Self, before: &[isize], shape: &[usize]) -> Self {
        let (rank, taps) = (self.ndim(), weights.shape());
        let filtered = Vec::from_iter((0..rank).filter(|&axis| taps[axis] > 1));
        let tile = |axis: usize| {
            let wanted = (TILE_RATIO * taps[axis]).max(if filtered.len() == 1 { LONG_TILE } else { 0 });
            if taps[axis] == 1 { 1 } else { wanted.min(shape[axis] + taps[axis] - 1).next_power_of_two() }
        };
        let tile = Vec::from_iter((0..rank).map(tile));
        let steps = Vec::from_iter((0..rank).map(|axis| tile[axis] - taps[axis] + 1));
        let mut counts = Vec::from_iter((0..rank).map(|axis| shape[axis].div_ceil(steps[axis])));
        // Real tiles are transformed two at a time, as the parts of a complex one. Those share their errors, so they are neighbours.
        let paired = filtered
            .iter()
            .copied()
            .max_by_key(|&axis| counts[axis])
            .filter(|&axis| !T::DTYPE.is_complex() && counts[axis] > 1);
        paired.into_iter().for_each(|axis| counts[axis] = counts[axis].next_multiple_of(2));

        let lens = Vec::from_iter((0..rank).map(|axis| counts[axis] * steps[axis] + taps[axis] - 1));
        let tiles = self.framed(before, &lens).rearranged(|layout| {
            let between = layout.strides.iter().zip(&steps).map(|(stride, &step)| stride * step as isize);
            let strides = between.chain(layout.strides.iter().copied()).collect();
            *layout = Layout { shape: counts.iter().chain(&tile).copied().collect(), strides, offset: layout.offset };
        });
        let signal = paired.map_or_else(
            || tiles.cast::<Complex<F>>(),
            |axis| {
                let every_other = |first| tiles.slice_axis(Axis(axis), Slice::new(first, None, 2)).cast::<F>();
                every_other(0).to_complex(every_other(1))
            },
        );
        let axes = Vec::from_iter(filtered.iter().map(|&axis| rank + axis));
        let filter = weights.framed(&vec![0; rank], &tile).cast::<Complex<F>>().fftn();
        let filter = filter * F::of(1.0 / tile.iter().product::<usize>() as f64);
        let cyclic = (signal.contiguous().unscaled_on(&axes, Direction::Forward) * filter)
            .unscaled_on(&axes, Direction::Inverse);

        let kept = (0..rank).fold(cyclic, |kept, axis| kept.span(rank + axis, taps[axis] - 1, tile[axis]));
        let kept = kept.permuted_axes(Vec::from_iter((0..rank).flat_map(|axis| [axis, rank + axis])));
        let whole = paired.map_or_else(
            || kept.cast::<T>(),
            |axis| stack(Axis(2 * axis + 1), &[kept.re(), kept.im()]).or_panic().cast(),
        );
        let whole = whole.reshape(Vec::from_iter((0..rank).map(|axis| counts[axis] * steps[axis]))).or_panic();
        (0..rank).fold(whole, |part, axis| part.span(axis, 0, shape[axis]))
    }
}
