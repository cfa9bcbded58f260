//! Prints an array as ndarray does, and reads only the elements that are shown.

use std::fmt::{self, Formatter};

use super::{Element, OffloadArray};
use crate::error::Result;
use crate::layout::{Layout, Shape, Strides, checked_len};

/// An array of fewer elements is shown whole.
const MANY: usize = 500;
/// The longest axis that is shown whole: one of the last two, and any other. A longer one shows half of that at each end.
const INNER_LIMIT: usize = 11;
const OUTER_LIMIT: usize = 6;

/// What is shown of an axis: all of it, or so many places at each end.
#[derive(Clone, Copy)]
enum Shown {
    All(usize),
    Ends(usize),
}

type Print<T> = fn(&T, &mut Formatter<'_>) -> fmt::Result;

impl<T: Element> OffloadArray<T> {
    /// The elements that are shown, in C order.
    fn read_shown(&self, axes: &[Shown]) -> Result<Vec<T>> {
        let view = self.detach().rearranged(|layout| {
            let split = layout.axes().zip(axes).flat_map(|((len, stride), shown)| match *shown {
                Shown::All(_) => [(1, 0), (len, stride)],
                Shown::Ends(edge) => [(2, (len - edge) as isize * stride), (edge, stride)],
            });
            let long: Vec<_> = split.filter(|axis| axis.0 != 1).collect();
            let (shape, strides): (Shape, Strides) =
                (long.iter().map(|axis| axis.0).collect(), long.iter().map(|axis| axis.1).collect());
            *layout = Layout { shape, strides, offset: layout.offset };
        });
        checked_len("print", view.shape(), T::DTYPE)?;
        view.to_vec()
    }

    fn print(&self, f: &mut Formatter<'_>, element: Print<T>) -> fmt::Result {
        let is_whole = f.alternate() || self.len() < MANY;
        let shown = |(axis, &len): (usize, &usize)| {
            let limit = if axis + 2 >= self.ndim() { INNER_LIMIT } else { OUTER_LIMIT };
            if is_whole || len <= limit { Shown::All(len) } else { Shown::Ends(limit / 2) }
        };
        let axes: Vec<Shown> = self.shape().iter().enumerate().map(shown).collect();
        match self.read_shown(&axes) {
            Ok(_) if self.is_empty() => write!(f, "{}{}", "[".repeat(self.ndim()), "]".repeat(self.ndim())),
            Ok(elements) => print_block(f, &elements, (&axes, 0), element),
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

/// The block lies inside `depth` brackets, and has these axes.
fn print_block<T>(
    f: &mut Formatter<'_>,
    elements: &[T],
    (axes, depth): (&[Shown], usize),
    element: Print<T>,
) -> fmt::Result {
    let Some((&shown, inner)) = axes.split_first() else { return element(&elements[0], f) };
    let (count, gap) = match shown {
        Shown::All(len) => (len, None),
        Shown::Ends(edge) => (2 * edge, Some(edge)),
    };
    let separator = match inner.len() {
        0 => ", ".into(),
        lines => format!(",{}{}", "\n".repeat(lines), " ".repeat(depth + 1)),
    };
    for (place, block) in elements.chunks(elements.len() / count).enumerate() {
        f.write_str(if place == 0 { "[" } else { &separator })?;
        if Some(place) == gap {
            write!(f, "...{separator}")?;
        }
        print_block(f, block, (inner, depth + 1), element)?;
    }
    f.write_str("]")
}

/// Prints the array as ndarray does, and a failed one as its error. Of a large array it shows, and reads, only the ends
/// of each axis; `{:#}` shows all.
///
/// ```
/// # use offload_array::prelude::*;
/// let a = Device::best()?.new_stream()?.arange(0.0_f32, 1000.0, 1.0)?;
/// assert_eq!(format!("{a}"), "[0, 1, 2, 3, 4, ..., 995, 996, 997, 998, 999]");
/// assert_eq!(format!("{:.1e}", a.slice(s![..;400])), "[0.0e0, 4.0e2, 8.0e2]");
/// # Ok::<(), offload_array::Error>(())
/// ```
impl<T: Element> fmt::Display for OffloadArray<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, fmt::Display::fmt)
    }
}

/// As `Display`, with `{:e}`.
impl<T: Element + fmt::LowerExp> fmt::LowerExp for OffloadArray<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, fmt::LowerExp::fmt)
    }
}

/// As `Display`, with `{:E}`.
impl<T: Element + fmt::UpperExp> fmt::UpperExp for OffloadArray<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, fmt::UpperExp::fmt)
    }
}
