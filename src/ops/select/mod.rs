//! Medians, quantiles and the greatest elements, by selection.

mod network;
mod routine;
mod top;
mod twin;

use std::sync::Arc;

use ndarray::Axis;

use self::routine::{Selection, is_short};
use crate::array::{Float, OffloadArray, Over, Real, nearest};
use crate::dtype::DType;
use crate::error::{Error, OrPanic};
use crate::handle::Caller;
use crate::ir::Op;
use crate::layout::{Layout, Shape, permute};
use crate::runtime::Overwrites;

/// How far quantiles lie from one order statistic to the next, in units of 2⁻⁶⁴.
type Fractions = OffloadArray<u64>;

const HALF: u64 = 1 << 63;

impl<T: Real> Over<'_, T> {
    /// The middle element, or the mean of the middle two, which for integers is rounded down. It is NaN if an element is, or if there
    /// are none; for integers that panics. It selects, and does not sort. [`windows`](OffloadArray::windows) are read where they lie.
    #[track_caller]
    #[doc(alias = "nanmedian")]
    pub fn median(self) -> OffloadArray<T> {
        self.quantile(0.5)
    }

    /// The value that a share `q` of the elements lies below, by linear interpolation between two of them, as in NumPy. For integers
    /// that is rounded to the nearest, and halves down. The rest is as for [`median`](Self::median).
    ///
    /// # Panics
    /// Unless `q` is from 0 to 1, and each result has fewer than 2³² elements.
    #[track_caller]
    #[doc(alias("percentile", "nanquantile"))]
    pub fn quantile(self, q: f64) -> OffloadArray<T> {
        let (_caller, name, array, len) = (Caller::pin(), "take a quantile of", self.array, self.folded_len());
        assert!((0.0..=1.0).contains(&q), "{}", Error::argument("take a quantile", format!("{q} is not from 0 to 1")));
        assert!(
            u32::try_from(len).is_ok(),
            "{}",
            Error::shape(name, array.shape(), "a result must have fewer than 2³² elements")
        );
        if !T::DTYPE.is_float() {
            self.insist_on_elements(name);
        }
        let (plain, stream) = (Self { keeps_axes: false, ..self }, array.stream());
        if array.is_empty() {
            return if len == 0 { self.sum() * nearest::<T>(f64::NAN) } else { self.sum() };
        }
        let (ends, fractions) = if self.skips_nan && q > 0.0 && q < 1.0 {
            let (last, share) = ((plain.numbers() - 1).maximum(0).cast::<u64>(), (q * 2_f64.powi(64)) as u64);
            // A position within rounding of a whole number is that number, as it would be in floating point.
            let (exact, slack) = (&last * share, &last << 11);
            let rough = &exact + &slack;
            let ranks = last.binary::<u64>(name, Op::MulHigh, share) + rough.less(&exact).cast::<u64>();
            (plain.selected(None, 2, Some(&ranks.cast())), rough.less_equal(slack << 1).if_else(0, exact))
        } else if q == 0.0 || q == 1.0 {
            return if q == 0.0 { self.min() } else { self.max() };
        } else {
            let position = q * (len - 1) as f64;
            let mut ends = plain.selected(Some(position as usize), 1 + usize::from(position.fract() > 0.0), None);
            if ends.len() == 1 {
                return self.shaped(ends.remove(0));
            }
            (ends, stream.full((), (position.fract() * 2_f64.powi(64)) as u64).or_panic())
        };
        let [low, high] = [&ends[0], &ends[1]];
        self.shaped(if const { matches!(T::DTYPE, DType::F64) } {
            between::<f64>([low.cast(), high.cast()], &fractions).cast()
        } else if const { T::DTYPE.is_float() } {
            between::<f32>([low.cast(), high.cast()], &fractions).cast()
        } else {
            let gaps = high.cast::<u64>() - low.cast::<u64>();
            let steps =
                gaps.binary::<u64>(name, Op::MulHigh, &fractions) + (&gaps * &fractions).greater(HALF).cast::<u64>();
            low + steps.cast::<T>()
        })
    }
}

/// NumPy's interpolation, which is exact at both ends. An infinity, or a gap that overflows, takes another formula.
fn between<F: Float>([low, high]: [OffloadArray<F>; 2], fractions: &Fractions) -> OffloadArray<F> {
    let share = |bits: &Fractions| bits.cast::<F>() * F::of(0.5_f64.powi(64));
    let (gone, left, gaps) = (share(fractions), share(&(0 - fractions)), &high - &low);
    let near = fractions.less(HALF).if_else(&low + &gaps * &gone, &high - &gaps * &left);
    let weighted = (gaps.is_finite() & fractions.not_equal(HALF)).if_else(near, &low * left + &high * gone);
    // Equal ends still share a gradient.
    let is_flat = if low.handle.is_tracked() { low.equal(&high) & low.is_infinite() } else { low.equal(&high) };
    (fractions.equal(0) | is_flat).if_else(&low, weighted)
}

impl<T: Real> Over<'_, T> {
    /// The same as [`selected`](Self::selected), by a sort, which has a gradient.
    fn sorted_out(self, rank: Option<usize>, width: usize, ranks: Option<&OffloadArray<i64>>) -> Vec<OffloadArray<T>> {
        let (array, len) = (self.array, self.folded_len());
        let (folded, kept): (Vec<_>, Vec<_>) = (0..array.ndim()).partition(|&axis| self.axes >> axis & 1 == 1);
        let rows = array.permuted_axes([&kept[..], &folded].concat()).reshape([array.len() / len, len]).or_panic();
        let first = ranks
            .cloned()
            .unwrap_or_else(|| array.stream().full((), rank.unwrap_or(0) as i64).or_panic())
            .flatten()
            .insert_axis(Axis(1));
        let (sorted, shape) = (rows.sort(Axis(1)), permute(array.shape(), &kept));
        let at = |step: usize| sorted.take_along_axis(Axis(1), (&first + step as i64).minimum(len as i64 - 1));
        (0..width).map(|step| at(step).reshape(&shape[..]).or_panic()).collect()
    }

    /// So many neighbouring order statistics, from one rank on, or from each result's own.
    fn selected(self, rank: Option<usize>, width: usize, ranks: Option<&OffloadArray<i64>>) -> Vec<OffloadArray<T>> {
        if self.array.handle.is_tracked() {
            return self.sorted_out(rank, width, ranks);
        }
        let (array, layout) = (self.array, self.array.handle.layout());
        let (folded, kept): (Vec<_>, Vec<_>) =
            layout.axis_order().iter().partition(|&&axis| self.axes >> axis & 1 == 1);
        let mut rows = array.permuted_axes([&kept[..], &folded].concat());
        // A long row is read several times, so it should have no gaps. But windows are never stored.
        let has_gaps = folded.iter().all(|&axis| layout.shape[axis] == 1 || layout.strides[axis].abs() > 1);
        let overlaps = layout.bounds().is_some_and(|(least, greatest)| greatest - least + 1 < array.len());
        if has_gaps && !overlaps && !is_short(self.folded_len(), T::DTYPE) {
            rows = rows.contiguous();
        }
        // Axis `k` of the routine's results is axis `order[k]` of the caller's.
        let order = Vec::from_iter(kept.iter().map(|axis| kept.iter().filter(|&own| own < axis).count()));
        let shape: Shape = permute(array.shape(), &kept);
        let input = rows.handle.isolated();
        let ranks = ranks.map_or_else(|| input.clone(), |ranks| ranks.permuted_axes(&order).handle.packed());
        let (selection, count) = (Selection { key: T::DTYPE, kept: kept.len(), rank, width }, shape.iter().product());
        let found = OffloadArray::<T>::new(array.handle.stream().call_closure(
            ("select", Overwrites::default()),
            [&input, &ranks],
            (Layout::dense(&[width, count]), T::DTYPE),
            move |context, [input, ranks]| context.select(selection, input, &ranks.allocation).map(Arc::new),
        ));
        let back = Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&own| own == axis)));
        found.axis_iter(Axis(0)).map(|own| own.reshape(&shape[..]).or_panic().permuted_axes(&back)).collect()
    }
}
