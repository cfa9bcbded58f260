//! Calls that all ranks make together.
//! Invariant: no element travels before all ranks know that they make the same call, and that none has failed in it.

use std::hash::{DefaultHasher, Hash, Hasher};

use mpi::collective::SystemOperation;
use mpi::traits::{CommunicatorCollectives, Destination, Root, Source};
use ndarray::Axis;

use super::post::{COLLECTIVE_TAG, PIECE};
use super::{World, describe};
use crate::array::{Element, IntoShape, OffloadArray, lengths_and_order};
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::layout::share;
use crate::layout::{Layout, check_axis};
use crate::stream::Stream;

/// Ranks that disagree tell each other so many bytes.
const REPORT_BYTES: usize = 512;

/// The axes of a shape with one of them first. In that order the ranks' parts lie end to end.
fn leading(axis: usize, shape: &[usize]) -> Vec<usize> {
    [axis].into_iter().chain((0..shape.len()).filter(|&own| own != axis)).collect()
}

impl World {
    /// `ready`, if every rank is ready and makes the same call. Else every rank gets an error.
    pub(super) fn agree<R>(&self, call: &str, ready: Result<R>) -> Result<R> {
        Caller::note_a_host_call();
        let (mut hasher, mut greatest) = (DefaultHasher::new(), [0_i64; 3]);
        call.hash(&mut hasher);
        let own = [hasher.finish() as i64, !hasher.finish() as i64, ready.is_err().into()];
        self.post.ranks.all_reduce_into(&own[..], &mut greatest[..], SystemOperation::max());
        if greatest[0] == !greatest[1] && greatest[2] == 0 {
            return ready;
        }
        let mut report = ready
            .as_ref()
            .map_or_else(|error| format!("has failed: {error}"), |_| format!("is at {call}"))
            .into_bytes();
        report.resize(REPORT_BYTES, b' ');
        let mut reports = vec![0_u8; REPORT_BYTES * self.size()];
        self.post.ranks.all_gather_into(&report[..], &mut reports[..]);
        ready?;
        let others = || reports.chunks(REPORT_BYTES).enumerate().filter(|(_, other)| **other != report);
        let culprit = others().find(|(_, other)| other.starts_with(b"has failed")).or(others().next());
        let (rank, other) = culprit.unwrap_or((0, &reports[..REPORT_BYTES]));
        let reason = format!("{}, and this rank is at {call}", String::from_utf8_lossy(other).trim_end());
        Err(Error::Peer { rank, reason })
    }

    /// Waits until every rank has called it. It does not wait for any device.
    pub fn barrier(&self) -> Result<()> {
        self.agree("`barrier`", Ok(()))
    }

    /// Overwrites every rank's array with that of `root`. They must have one shape.
    pub fn broadcast<T: Element>(&self, array: &mut OffloadArray<T>, root: usize) -> Result<()> {
        let (stream, is_root) = (array.stream(), self.rank() == root);
        let ready = self.check_rank("broadcast", root).and_then(|()| {
            if is_root { self.post.download(array) } else { self.post.parcel::<T>(&stream, array.shape()) }
        });
        let mut parcel =
            self.agree(&format!("`broadcast` of {} from rank {root}", describe::<T>(array.shape())), ready)?;
        parcel.bytes_mut().chunks_mut(PIECE).for_each(|piece| self.post.process(root).broadcast_into(piece));
        if !is_root {
            *array = parcel.upload(&stream, Layout::dense(array.shape()))?;
        }
        Ok(())
    }

    /// On `root`, all ranks' arrays end to end along an axis, in the order of the ranks; elsewhere `None`.
    /// They must agree on all other axes.
    pub fn gather<T: Element>(
        &self,
        array: &OffloadArray<T>,
        axis: Axis,
        root: usize,
    ) -> Result<Option<OffloadArray<T>>> {
        let Axis(axis) = axis;
        let (stream, order) = (array.stream(), leading(axis, array.shape()));
        let ready = self.check_rank("gather", root).and_then(|()| check_axis("gather", array.shape(), axis));
        let ready = ready.and_then(|()| self.post.download(&array.permuted_axes(&order[..])));
        let others: Vec<usize> = order[1..].iter().map(|&own| array.shape()[own]).collect();
        let call = format!("`gather` of slices {} along axis {axis} to rank {root}", describe::<T>(&others));
        let part = self.agree(&call, ready)?;

        let (mut shape, mut lens) = (array.shape().to_vec(), vec![0_u64; self.size()]);
        self.post.ranks.all_gather_into(&(shape[axis] as u64), &mut lens[..]);
        shape[axis] = lens.iter().fold(0, |total: usize, &len| total.saturating_add(len as usize));
        let whole = (self.rank() == root).then(|| self.post.parcel::<T>(&stream, &shape)).transpose();
        let Some(mut whole) = self.agree(&call, whole)? else {
            part.bytes().chunks(PIECE).for_each(|piece| self.post.process(root).send_with_tag(piece, COLLECTIVE_TAG));
            return Ok(None);
        };
        let (slice_bytes, mut rest) = (whole.len() / shape[axis].max(1), whole.bytes_mut());
        for (rank, len) in lens.into_iter().enumerate() {
            let room = rest.split_off_mut(..len as usize * slice_bytes).expect("the parts add up to the whole");
            if rank == root {
                room.copy_from_slice(part.bytes());
            } else {
                room.chunks_mut(PIECE)
                    .for_each(|piece| _ = self.post.process(rank).receive_into_with_tag(piece, COLLECTIVE_TAG));
            }
        }
        whole.upload(&stream, Layout::dense_in(&shape, &order)).map(Some)
    }

    /// This rank's part of an array of `root`, which is cut along an axis into nearly equal parts, the longer ones first.
    /// Every rank gives the whole array's shape, and only `root` the array.
    pub fn scatter<T: Element>(
        &self,
        stream: &Stream,
        whole: Option<&OffloadArray<T>>,
        shape: impl IntoShape,
        axis: Axis,
        root: usize,
    ) -> Result<OffloadArray<T>> {
        let Axis(axis) = axis;
        let (shape, is_root) = (lengths_and_order(shape).0, self.rank() == root);
        let (order, mut own_shape) = (leading(axis, &shape), shape.clone());
        let ready = || {
            self.check_rank("scatter", root).and_then(|()| check_axis("scatter", &shape, axis))?;
            own_shape[axis] = share(shape[axis], self.rank(), self.size()).len();
            let whole = match whole.filter(|_| is_root) {
                None if is_root => return Err(Error::argument("scatter", "the root gives no array")),
                Some(whole) if shape != *whole.shape() => {
                    return Err(Error::mismatch("scatter between", whole.shape(), &shape, "they must be equal"));
                }
                whole => whole.map(|whole| self.post.download(&whole.permuted_axes(&order[..]))).transpose()?,
            };
            Ok((whole, self.post.parcel::<T>(stream, &own_shape)?))
        };
        let call = format!("`scatter` of {} along axis {axis} from rank {root}", describe::<T>(&shape));
        let (whole, mut part) = self.agree(&call, { ready }())?;
        match whole {
            None => part.bytes_mut().chunks_mut(PIECE).for_each(|piece| {
                self.post.process(root).receive_into_with_tag(piece, COLLECTIVE_TAG);
            }),
            Some(whole) => (0..self.size()).for_each(|rank| {
                let (slices, slice_bytes) = (share(shape[axis], rank, self.size()), whole.len() / shape[axis].max(1));
                let bytes = &whole.bytes()[slices.start * slice_bytes..slices.end * slice_bytes];
                if rank == root {
                    part.bytes_mut().copy_from_slice(bytes);
                } else {
                    bytes.chunks(PIECE).for_each(|piece| self.post.process(rank).send_with_tag(piece, COLLECTIVE_TAG));
                }
            }),
        }
        part.upload(stream, Layout::dense_in(&own_shape, &order))
    }
}
