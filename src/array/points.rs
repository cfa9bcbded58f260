//! Elements picked by an index on each of several axes, and the values between them.

use ndarray::Axis;
use smallvec::smallvec;

use super::{
    Element, Float, Floating, Indices, Integer, IntoShape, OffloadArray, RealFloating, Wide, WideFloat, WidePart,
    broadcast_shapes, nearest, zeroed,
};
use crate::dtype::DType;
use crate::error::{Error, OrPanic};
use crate::handle::{Caller, Kept, Rule};
use crate::ir::Op;
use crate::layout::{Layout, c_order, checked_len};

/// A sample reads 2ⁿ elements.
const MAX_SAMPLED_AXES: usize = 8;

/// Along one axis: the offsets of the elements on both sides of each point, and how far it is from the first.
type Step<T, I> = ([OffloadArray<I>; 2], OffloadArray<WidePart<T>>);

/// All elements of some leading axes, which one offset each picks.
struct Line<T> {
    array: OffloadArray<T>,
    /// The leading axes of `array` that the offsets count.
    axes: usize,
    /// The offset of each element.
    places: Layout,
}

impl<T: Element> Line<T> {
    #[track_caller]
    fn pick(&self, offsets: &OffloadArray<i64>) -> OffloadArray<T> {
        if self.axes == 1 { self.array.pick(0, offsets) } else { self.array.pick_points(self.axes, offsets) }
    }
}

impl<T: Element> OffloadArray<T> {
    /// The elements at some points, which have [`Indices`] for each leading axis: NumPy's `a[i, j]`. The indices broadcast, and their
    /// axes take the place of those. It fuses into its consumers.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut m = Device::best()?.new_stream()?.arange(0, 6, 1)?.reshape([2, 3])?;
    /// assert_eq!(m.select_points(&[&[0, 1], &[2, 0]]).to_vec()?, [2, 3]);
    /// m.put_points(&[&[0, 1], &[2, 0]], -1);
    /// assert_eq!(m.to_vec()?, [0, 1, -1, -1, 4, 5]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn select_points(&self, indices: &[impl Indices]) -> Self {
        let _caller = Caller::pin();
        let indices = self.checked_points("select from", indices);
        let line = self.lined_up(indices.len());
        line.pick(&offsets(&indices, &line.places))
    }

    /// The same for numbers in the C order of so many leading axes, which are known to be in range.
    #[track_caller]
    pub(crate) fn pick_points(&self, axes: usize, numbers: &OffloadArray<i64>) -> Self {
        let line = self.detach().lined_up(axes);
        let picked = line.pick(&offsets(&numbers.unravelled(&self.shape()[..axes]), &line.places)).handle;
        Self::new(picked.noted([&self.handle], || (Rule::Points(axes), smallvec![Kept::array(&numbers.handle)])))
    }

    /// If the axes do not merge, the line runs through the memory between them. A gradient knows nothing of that, so then they stay.
    fn lined_up(&self, count: usize) -> Line<T> {
        let mut places = Layout::dense(&self.shape()[..count]);
        if self.handle.is_tracked() {
            return match self.handle.reshaped_view(&[&[places.len()], &self.shape()[count..]].concat()) {
                Some(merged) => Line { array: Self::new(merged), axes: 1, places },
                None => Line { array: self.clone(), axes: count, places },
            };
        }
        let array = self.rearranged(|layout| {
            if let Some(merged) = layout.reshaped(&[&[places.len()], &layout.shape[count..]].concat()) {
                return *layout = merged;
            }
            places = layout.permuted(&c_order(count));
            let (least, greatest) = places.bounds().expect("an empty array takes any shape");
            (1..count).for_each(|_| layout.index_axis(0, 0));
            (layout.shape[0], layout.strides[0], layout.offset) = (greatest - least + 1, 1, least);
            places.offset -= least;
        });
        Line { array, axes: 1, places }
    }

    /// With so many leading axes as one.
    #[track_caller]
    pub(crate) fn with_merged_axes(&self, count: usize) -> Self {
        let (merged, rest) = self.shape().split_at(count);
        self.reshape([&[merged.iter().product()], rest].concat()).or_panic()
    }

    /// Indices that broadcast, and are in range or else have failed.
    #[track_caller]
    pub(crate) fn checked_points(&self, name: &'static str, indices: &[impl Indices]) -> Vec<OffloadArray<i64>> {
        self.check_point_axes(name, indices.len(), self.ndim());
        let mut checked = Vec::new();
        for (axis, own) in indices.iter().enumerate() {
            checked.push(self.checked_indices(name, Axis(axis), own));
        }
        broadcast_shapes(&Vec::from_iter(checked.iter().map(OffloadArray::shape))).or_panic();
        checked
    }

    #[track_caller]
    fn check_point_axes(&self, name: &'static str, count: usize, most: usize) {
        if !(1..=most).contains(&count) {
            let reason = format!("its points must have from 1 to {most} coordinates, and have {count}");
            panic!("{}", Error::shape(name, self.shape(), reason));
        }
    }
}

/// Where the points with these indices lie in a layout.
pub(crate) fn offsets(indices: &[OffloadArray<i64>], places: &Layout) -> OffloadArray<i64> {
    let terms = indices.iter().zip(&places.strides).map(|(own, &stride)| own * stride as i64);
    terms.reduce(|sum, term| sum + term).expect("there is an axis") + places.offset as i64
}

impl<T: Integer> OffloadArray<T> {
    /// For numbers of elements in the C order of a shape, their index on each of its axes. One that is out of range fails the results,
    /// as [`Indices`] do.
    #[track_caller]
    pub fn unravel_index(&self, shape: impl IntoShape) -> Vec<OffloadArray<i64>> {
        let (_caller, shape) = (Caller::pin(), shape.lengths());
        let len = checked_len("unravel indices of", &shape, DType::U8).or_panic();
        OffloadArray::<i64>::new(self.cast::<i64>().handle.checked_number(len)).unravelled(&shape)
    }
}

impl OffloadArray<i64> {
    /// The same for numbers that are known to be in range.
    pub(crate) fn unravelled(&self, shape: &[usize]) -> Vec<Self> {
        let step = |axis: usize| shape[axis + 1..].iter().product::<usize>() as i64;
        let on_axis =
            |axis: usize| if shape.len() == 1 { self.clone() } else { self / step(axis) % shape[axis] as i64 };
        (0..shape.len()).map(on_axis).collect()
    }
}

impl<T: Floating> OffloadArray<T> {
    /// The values at points between the elements, by linear interpolation: SciPy's `map_coordinates` of order 1. There are coordinates
    /// for each of up to 8 leading axes, as in [`select_points`](Self::select_points). A point outside the array gives 0, and one that
    /// is NaN gives NaN. It fuses into its consumers.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let stream = Device::best()?.new_stream()?;
    /// let image = stream.array(&array![[0.0_f32, 2.0], [4.0, 6.0]])?;
    /// let (rows, columns) = (stream.array(&[0.5_f32, 1.0, 1.5])?, stream.full((), 0.5)?);
    /// assert_eq!(image.sample(&[&rows, &columns]).to_vec()?, [3.0, 5.0, 0.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("map_coordinates", "grid_sample", "bilinear"))]
    pub fn sample<C: RealFloating>(&self, coordinates: &[impl AsRef<OffloadArray<C>>]) -> Self {
        let (_caller, name, count) = (Caller::pin(), "sample", coordinates.len());
        self.check_point_axes(name, count, self.ndim().min(MAX_SAMPLED_AXES));
        let coordinates = Vec::from_iter(coordinates.iter().map(|own| own.as_ref().cast::<WideFloat<C>>()));
        coordinates.iter().try_for_each(|own| self.handle.stream().check_device(name, own.handle.stream())).or_panic();
        broadcast_shapes(&Vec::from_iter(coordinates.iter().map(OffloadArray::shape))).or_panic();
        let line = self.lined_up(count);
        // A GPU takes a tenth longer with offsets of 64 bits.
        match line.array.shape()[0].max(line.places.len()) < i32::MAX as usize && !self.is_empty() {
            true => line.sampled::<_, i32>(&coordinates),
            false => line.sampled::<_, i64>(&coordinates),
        }
    }
}

impl<T: Floating> Line<T> {
    /// `I` holds any offset.
    fn sampled<C: Float, I: Integer>(&self, coordinates: &[OffloadArray<C>]) -> OffloadArray<T> {
        let (Self { array, places, .. }, rank) = (self, self.array.ndim() + 1 - self.axes);
        let (zero, whole) = (C::zero(), |number: i64| I::from(number).expect("it has been chosen to fit"));
        let (mut steps, mut outsides) = (Vec::new(), Vec::new());
        for (x, (len, stride)) in coordinates.iter().zip(places.axes()) {
            let (last, stride) = (len as i64 - 1, if len > 1 { stride } else { 0 });
            let (floor, ceiling) = (x.floor(), x.ceil().cast::<I>());
            outsides.push(x.less(zero) | ceiling.greater(whole(last)));
            // A derivative needs the two ends of a cell, even at a whole coordinate.
            let (floor, ceiling) = match x.handle.is_tracked() {
                true => (floor.minimum(C::of((last - 1).max(0) as f64)), floor.cast::<I>() + I::one()),
                false => (floor, ceiling),
            };
            let offsets = [floor.cast::<I>(), ceiling]
                .map(|index| index.minimum(whole(last)).maximum(I::zero()) * whole(stride as i64));
            steps.push((offsets, (x - floor).cast::<WidePart<T>>().along(0, rank)));
        }
        let is_outside = outsides.into_iter().reduce(|any, own| any | own).expect("there is an axis");
        let values = self.blended(&array.stream().full((), whole(places.offset as i64)).or_panic(), &steps);
        OffloadArray::new(
            is_outside
                .along(0, rank)
                .if_else(zeroed::<Wide<T>>(), values)
                .cast::<T>()
                .handle
                .moved_to(array.handle.stream()),
        )
    }

    /// Interpolates along the axes that are left, from the offsets of those before.
    fn blended<I: Integer>(&self, start: &OffloadArray<I>, steps: &[Step<T, I>]) -> OffloadArray<Wide<T>> {
        let Some(((offsets, fraction), rest)) = steps.split_first() else {
            return self.pick(&start.cast()).cast();
        };
        let [low, high] = offsets.each_ref().map(|own| self.blended(&(start + own), rest));
        let weighted = |values: &OffloadArray<Wide<T>>, weights: &OffloadArray<_>| {
            values.combined::<Wide<T>>("sample", Op::Mul, weights.input()).or_panic()
        };
        let blend = weighted(&low, &(nearest::<WidePart<T>>(1.0) - fraction)) + weighted(&high, fraction);
        // A weight of 0 would turn an infinity into NaN.
        let is_whole = fraction.equal(zeroed::<WidePart<T>>());
        if fraction.handle.is_tracked() { is_whole & !high.is_finite() } else { is_whole }.if_else(low, blend)
    }
}
