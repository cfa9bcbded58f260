//! Ranks on a Cartesian grid, and the exchange of their halos.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use ndarray::{Axis, SliceInfoElem};

use super::post::HALO_TAG;
use super::{World, describe};
use crate::array::{Element, OffloadArray, concatenate};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::layout::share;

/// A rank has up to 3ⁿ − 1 neighbours.
const MAX_AXES: usize = 4;
/// Each direction of so many exchanges in a row has a tag of its own. MPI promises 32,767 tags.
const MAX_EXCHANGES: usize = 400;

/// The ranks on a grid of `N` axes, in C order. Made by [`World::grid`].
///
/// ```no_run
/// # use offload_array::prelude::*;
/// # offload_array::mpi::run(|world| {
/// let grid = world.grid([0, 0], [true, true])?;
/// let [rows, columns] = grid.block([4096, 4096], world.rank());
/// let mut field = world.device()?.new_stream()?.zeros::<f64>([rows.len() + 2, columns.len() + 2])?;
/// let exchange = grid.start_exchange(&field, 1)?;
/// // … start the work that needs no halo …
/// exchange.finish(&mut field)?;
/// # Ok::<(), offload_array::Error>(())
/// # }).unwrap();
/// ```
#[derive(Clone, Copy)]
pub struct Grid<'a, const N: usize> {
    world: &'a World,
    shape: [usize; N],
    is_periodic: [bool; N],
}

impl World {
    /// Lays all ranks out on a grid of 1 to 4 axes. Every rank must make the same call.
    ///
    /// `shape` has the number of ranks along each axis. Where it has 0, they are spread as evenly as can be. On an axis
    /// that is periodic, the first rank and the last are neighbours.
    pub fn grid<const N: usize>(&self, shape: [usize; N], is_periodic: [bool; N]) -> Result<Grid<'_, N>> {
        const { assert!(N >= 1 && N <= MAX_AXES, "a grid has 1 to 4 axes") };
        self.agree(&format!("`grid` of {shape:?} ranks, periodic on {is_periodic:?}"), Ok(()))?;
        let given = shape.iter().fold(1, |ranks: usize, &len| ranks.saturating_mul(len.max(1)));
        if !self.size().is_multiple_of(given) || !shape.contains(&0) && given != self.size() {
            return Err(Error::argument(
                "make a grid",
                format!("{} ranks do not fill the shape {shape:?}", self.size()),
            ));
        }
        let mut lens = shape.map(|len| len as i32);
        // SAFETY: the list has `N` entries, and those that are given divide the number of ranks.
        unsafe { mpi::ffi::MPI_Dims_create(self.size() as i32, N as i32, lens.as_mut_ptr()) };
        Ok(Grid { world: self, shape: lens.map(|len| len as usize), is_periodic })
    }
}

/// A rank that this one touches by a face, an edge or a corner.
struct Neighbour {
    rank: usize,
    /// The tags of the messages to it and from it.
    outward: i32,
    inward: i32,
    /// The elements of the field that it is sent, and those that it fills. Both have `shape`.
    edge: Vec<SliceInfoElem>,
    halo: Vec<SliceInfoElem>,
    shape: Vec<usize>,
}

impl Neighbour {
    fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

impl<'a, const N: usize> Grid<'a, N> {
    /// The number of ranks along each axis.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// Where a rank lies on the grid. Panics if there is no such rank.
    #[track_caller]
    pub fn coordinates(&self, rank: usize) -> [usize; N] {
        assert!(rank < self.world.size(), "there is no rank {rank} among {}", self.world.size());
        std::array::from_fn(|axis| rank / self.shape[axis + 1..].iter().product::<usize>() % self.shape[axis])
    }

    /// A rank's indices of a whole field that is cut into nearly equal blocks. Panics if there is no such rank.
    #[track_caller]
    pub fn block(&self, whole: [usize; N], rank: usize) -> [Range<usize>; N] {
        let coordinates = self.coordinates(rank);
        std::array::from_fn(|axis| share(whole[axis], coordinates[axis], self.shape[axis]))
    }

    /// The neighbours of the next exchange. Their slices are of use only if the field is large enough for its halo.
    fn neighbours(&self, field: &[usize], width: usize) -> Vec<Neighbour> {
        let (own, directions) = (self.coordinates(self.world.rank()), 3_usize.pow(N as u32));
        let number = self.world.exchanges.replace((self.world.exchanges.get() + 1) % MAX_EXCHANGES);
        let tag = |direction: usize| HALO_TAG + (number * 3_usize.pow(MAX_AXES as u32) + direction) as i32;
        let neighbour = |direction: usize| {
            let steps: [isize; N] = std::array::from_fn(|axis| (direction / 3_usize.pow(axis as u32) % 3) as isize - 1);
            let mut rank = 0;
            for (axis, &len) in self.shape.iter().enumerate() {
                let at = own[axis] as isize + steps[axis];
                (self.is_periodic[axis] || (0..len as isize).contains(&at)).then_some(())?;
                rank = rank * len + at.rem_euclid(len as isize) as usize;
            }
            let (outward, inward) = (tag(direction), tag(directions - 1 - direction));
            let mut neighbour =
                Neighbour { rank, outward, inward, edge: Vec::new(), halo: Vec::new(), shape: Vec::new() };
            for (axis, &len) in field.iter().enumerate() {
                let inner_end = len.saturating_sub(width);
                let (edge, halo) = match steps.get(axis) {
                    None => (0..len, 0..len),
                    Some(-1) => (width..width.saturating_mul(2), 0..width),
                    Some(0) => (width..inner_end, width..inner_end),
                    Some(_) => (inner_end.saturating_sub(width)..inner_end, inner_end..len),
                };
                neighbour.shape.push(halo.len());
                neighbour.edge.push(edge.into());
                neighbour.halo.push(halo.into());
            }
            Some(neighbour)
        };
        (0..directions).filter(|&direction| direction != directions / 2).filter_map(neighbour).collect()
    }

    /// Fills a field's halo from the neighbouring ranks: [`start_exchange`](Self::start_exchange), and its `finish`.
    pub fn exchange<T: Element>(&self, field: &mut OffloadArray<T>, width: usize) -> Result<()> {
        self.start_exchange(field, width)?.finish(field)
    }

    /// Sends a field's edges to the neighbouring ranks, which must all call it too. It waits for the edges, and not for
    /// the neighbours. Work that is started before [`Exchange::finish`] runs while the halo travels.
    ///
    /// The field's first `N` axes are the grid's. On each it has `width` elements of halo at both ends, around at least
    /// as many of its own. Corners are exchanged too. A halo with no neighbour behind it is left as it is.
    ///
    /// Up to 400 exchanges may be under way at once. All ranks must start them in one order.
    pub fn start_exchange<T: Element>(&self, field: &OffloadArray<T>, width: usize) -> Result<Exchange<'a, T>> {
        let (post, shape) = (&self.world.post, field.shape());
        let neighbours = self.neighbours(shape, width);
        post.make_room();
        let parcel = if shape.len() < N || shape[..N].iter().any(|&len| len / 3 < width) {
            let reason = format!("its first {N} axes must each be at least three times the halo's width, {width}");
            Err(Error::shape("exchange the halo of", shape, reason))
        } else {
            let edges: Vec<_> = neighbours.iter().map(|neighbour| field.slice(&neighbour.edge[..]).flatten()).collect();
            let edges = if edges.is_empty() { field.stream().zeros(0) } else { concatenate(Axis(0), &edges) };
            edges.and_then(|edges| post.download(&edges))
        };
        let mut end = 0;
        for neighbour in &neighbours {
            let contents = parcel.as_ref().map(|parcel| {
                let start = end;
                end += neighbour.len() * size_of::<T>();
                (parcel, start..end)
            });
            post.send((neighbour.rank, neighbour.outward), &describe::<T>(&neighbour.shape), contents);
        }
        let exchange = Exchange { world: self.world, shape: shape.to_vec(), neighbours, element: PhantomData };
        parcel.map(|_| exchange)
    }
}

/// A halo that is on its way. Made by [`Grid::start_exchange`]. Dropping it waits for the halo, and discards that.
#[must_use = "the halo arrives in `finish`"]
pub struct Exchange<'a, T> {
    world: &'a World,
    shape: Vec<usize>,
    /// Those whose message has not been received.
    neighbours: Vec<Neighbour>,
    element: PhantomData<T>,
}

impl<T: Element> Exchange<'_, T> {
    /// Waits for the halo, and writes it into a field of the shape that the exchange was started with.
    ///
    /// # Errors
    /// [`Error::Peer`] if a neighbour has failed, or if its edge has another type or shape than the halo that it fills.
    /// The field is then as it was.
    pub fn finish(mut self, field: &mut OffloadArray<T>) -> Result<()> {
        if field.shape() != self.shape {
            return Err(Error::mismatch("exchange a halo between", &self.shape, field.shape(), "they must be equal"));
        }
        let (post, stream, len) = (&self.world.post, field.stream(), self.neighbours.iter().map(Neighbour::len).sum());
        let mut parcel = post.parcel::<T>(&stream, &[len])?;
        let (neighbours, mut rest, mut outcome) = (std::mem::take(&mut self.neighbours), parcel.bytes_mut(), Ok(()));
        for neighbour in &neighbours {
            let room = rest.split_off_mut(..neighbour.len() * size_of::<T>()).expect("the parts add up to the whole");
            let sender = (neighbour.rank, neighbour.inward);
            outcome = outcome.and(post.receive(sender, &describe::<T>(&neighbour.shape), Ok(room)));
        }
        let (halo, mut start) = (outcome.and_then(|()| parcel.upload::<T>(&stream, Layout::dense(&[len])))?, 0);
        for neighbour in &neighbours {
            let part = halo.slice(ndarray::s![start..start + neighbour.len()]).reshape(&neighbour.shape[..])?;
            field.try_slice_assign(&neighbour.halo[..], part)?;
            start += neighbour.len();
        }
        Ok(())
    }
}

impl<T> Drop for Exchange<'_, T> {
    fn drop(&mut self) {
        // A rank that panics ends the job, and its neighbours may never send.
        for neighbour in self.neighbours.iter().filter(|_| !std::thread::panicking()) {
            let _ = self.world.post.receive((neighbour.rank, neighbour.inward), "nothing", Ok(&mut []));
        }
    }
}

impl<const N: usize> fmt::Debug for Grid<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grid of {:?} ranks, periodic on {:?}", self.shape, self.is_periodic)
    }
}

impl<T> fmt::Debug for Exchange<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exchange of the halo of {:?} with {} neighbours", self.shape, self.neighbours.len())
    }
}
