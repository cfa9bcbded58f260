//! Einstein's summation, as products of two operands at a time in a cheap order.

use ndarray::Axis;

use super::subscripts::{Label, Subscripts};
use crate::array::{Number, OffloadArray};
use crate::error::{Error, Result};
use crate::handle::Caller;

const MAX_OPERANDS: usize = 64;
/// Up to so many operands, all orders are compared. More are first thinned out greedily.
const SEARCHED: usize = 8;

/// A bit for each label.
type Labels = u128;

fn set_of(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, &label| set | 1 << label)
}

/// An array whose axes have distinct labels.
struct Term<T> {
    array: OffloadArray<T>,
    labels: Vec<Label>,
}

impl<T: Number> Term<T> {
    /// Axes of length 1 go, since they broadcast. Those of one label become their diagonal.
    fn new(array: &OffloadArray<T>, labels: &[Label]) -> Self {
        let (mut array, mut labels) = (array.clone(), labels.to_vec());
        for axis in (0..labels.len()).rev() {
            array = match labels[..axis].iter().position(|&own| own == labels[axis]) {
                _ if array.shape()[axis] == 1 => array.index_axis(Axis(axis), 0),
                Some(first) => array.diagonal_of(first, axis),
                None => continue,
            };
            labels.remove(axis);
        }
        Self { array, labels }
    }

    /// Summed over all other labels.
    fn keeping(mut self, kept: Labels) -> Self {
        while let Some(axis) = self.labels.iter().rposition(|label| kept >> label & 1 == 0) {
            self.array = self.array.sum_axis(Axis(axis));
            self.labels.remove(axis);
        }
        self
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    /// Each label must be in both, or be kept.
    fn times(&self, other: &Self, kept: Labels) -> Result<Self> {
        let among = |term: &Self, set: Labels| {
            Vec::from_iter(term.labels.iter().copied().filter(|label| set >> label & 1 == 1))
        };
        let both = set_of(&self.labels) & set_of(&other.labels);
        let [batch, rows, summed, columns] =
            [among(self, both & kept), among(self, !both), among(self, both & !kept), among(other, !both)];
        let (own, others) = (
            [&batch, &rows, &summed].map(|group| self.axes(group)),
            [&batch, &summed, &columns].map(|group| other.axes(group)),
        );
        let array = self.array.contracted(
            own.each_ref().map(Vec::as_slice),
            &other.array,
            others.each_ref().map(Vec::as_slice),
        )?;
        Ok(Self { array, labels: [batch, rows, columns].concat() })
    }
}

/// The operands that are left, by their labels.
struct Network<'a> {
    terms: Vec<Labels>,
    output: Labels,
    lens: &'a [usize; 128],
}

impl Network<'_> {
    fn size(&self, mut labels: Labels) -> f64 {
        let mut size = 1.0;
        while labels != 0 {
            size *= self.lens[labels.trailing_zeros() as usize] as f64;
            labels &= labels - 1;
        }
        size
    }

    /// The labels of the product of a group of terms, which has a bit for each.
    fn labels_of(&self, group: u64) -> Labels {
        let union =
            |group: u64| (0..self.terms.len()).filter(|k| group >> k & 1 == 1).fold(0, |set, k| set | self.terms[k]);
        union(group) & (union(!group) | self.output)
    }

    /// Two terms to multiply next, the earlier first.
    fn next_pair(&self) -> [usize; 2] {
        let count = self.terms.len();
        if count > SEARCHED {
            // The cheapest product, less the memory that it frees. Outer products come last.
            let cost = |[i, j]: [usize; 2]| {
                let (first, second) = (self.terms[i], self.terms[j]);
                let growth = self.size(self.labels_of(1 << i | 1 << j)) - self.size(first) - self.size(second);
                (first & second == 0, self.size(first | second) + growth, [i, j])
            };
            let pairs = (0..count).flat_map(|j| (0..j).map(move |i| [i, j])).map(cost);
            return pairs.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).expect("there are two").2;
        }
        // For each group: the fewest multiplications that make its product, and a pair that they can begin with.
        let labels = Vec::from_iter((0..1 << count).map(|group| self.labels_of(group)));
        let mut best = vec![(0.0, None); labels.len()];
        for group in (1..labels.len()).filter(|group| !group.is_power_of_two()) {
            let parts =
                std::iter::successors(Some(group), |part| Some((part - 1) & group).filter(|&part| part > 0)).skip(1);
            let ways = parts.map(|part| (part, group ^ part)).filter(|(part, rest)| part < rest).map(|(part, rest)| {
                let pair = best[part].1.or(best[rest].1).or(Some([part, rest].map(|own| own.ilog2() as usize)));
                (best[part].0 + best[rest].0 + self.size(labels[part] | labels[rest]), pair)
            });
            best[group] = ways.min_by(|a: &(f64, _), b| a.0.total_cmp(&b.0)).expect("a group of two can be split");
        }
        best[labels.len() - 1].1.expect("there are two")
    }
}

/// Sums of products in Einstein's notation, as NumPy's `einsum`. Each operand's axes get letters, and those that the result lacks are
/// summed over. A letter that repeats in one operand takes a diagonal, `...` stands for any further axes, and axes of length 1
/// broadcast. Without `->`, the result has `...` and then the letters that occur once, in alphabetical order, capitals first.
///
/// It multiplies two operands at a time, in the order that needs the fewest multiplications; beyond eight operands, in a good one.
///
/// ```
/// # use offload_array::{einsum, prelude::*};
/// let a = Device::best()?.new_stream()?.arange(0, 8, 1)?.reshape([2, 2, 2])?;
/// assert_eq!(einsum("bij,bjk->bik", &[&a, &a])?.to_vec()?, a.matmul(&a).to_vec()?);
/// assert_eq!(einsum("...ii", &[&a])?.to_vec()?, [3, 11]);
/// # Ok::<(), offload_array::Error>(())
/// ```
///
/// # Errors
/// [`Error::Argument`] if the subscripts are malformed or do not fit the shapes, or if there are more than 64 operands.
#[track_caller]
pub fn einsum<T: Number>(subscripts: &str, operands: &[impl AsRef<OffloadArray<T>>]) -> Result<OffloadArray<T>> {
    let (_caller, arrays) = (Caller::pin(), Vec::from_iter(operands.iter().map(AsRef::as_ref)));
    if const { T::DTYPE.is_half() } {
        let wide = Vec::from_iter(arrays.iter().map(|array| array.cast::<f32>()));
        return Ok(summed(subscripts, &Vec::from_iter(&wide))?.cast());
    }
    summed(subscripts, &arrays)
}

fn summed<T: Number>(subscripts: &str, arrays: &[&OffloadArray<T>]) -> Result<OffloadArray<T>> {
    let name = "apply `einsum`";
    if arrays.len() > MAX_OPERANDS {
        return Err(Error::argument(
            name,
            format!("it takes up to {MAX_OPERANDS} operands, and is given {}", arrays.len()),
        ));
    }
    let Subscripts { inputs, output, lens } =
        Subscripts::parse(subscripts, &Vec::from_iter(arrays.iter().map(|array| array.shape())))?;
    arrays.iter().try_for_each(|array| arrays[0].handle.stream().check_device(name, array.handle.stream()))?;
    let terms = Vec::from_iter(arrays.iter().zip(&inputs).map(|(array, labels)| Term::new(array, labels)));
    let network = |terms: &[Term<T>]| Network {
        terms: terms.iter().map(|term| set_of(&term.labels)).collect(),
        output: set_of(&output),
        lens: &lens,
    };
    let first = network(&terms);
    let mut terms =
        Vec::from_iter(terms.into_iter().enumerate().map(|(k, term)| term.keeping(first.labels_of(1 << k))));
    while terms.len() > 1 {
        let network = network(&terms);
        let [i, j] = network.next_pair();
        let other = terms.remove(j);
        terms[i] = terms[i].times(&other, network.labels_of(1 << i | 1 << j))?;
    }
    let shape = Vec::from_iter(output.iter().map(|&label| lens[usize::from(label)]));
    terms[0].array.permuted_axes(terms[0].axes(&output)).reshape(shape)
}
