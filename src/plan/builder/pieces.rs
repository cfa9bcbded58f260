//! Finds which points of a kernel fall in each piece of a join.

use super::kernel::{KernelBuilder, Obstacle, Walk};
use crate::ir::Guard;
use crate::layout::{Layout, Shape, Span, place};
use crate::plan::outline::{Slot, Status};
use crate::plan::terms::{Size, Term};

pub(super) struct Piece {
    pub node: Slot,
    /// The walk through the join, limited to the piece's points.
    pub walk: Walk,
    /// The piece's layout, continued over the whole join.
    pub layout: Term<Layout>,
}

/// Which of a walk's points lie in a piece.
#[derive(Clone, Copy, PartialEq)]
enum Share<Part> {
    None,
    Some(Part),
    All,
    /// They are no box.
    Scattered,
}

/// Along one axis of a walk, the first of some points and their number.
type Run = (usize, usize, usize);

/// The steps of `0..len` at which `origin + step · k` lies in `start..end`: the first, and their number.
fn steps_within(origin: isize, step: isize, len: usize, (start, end): (isize, isize)) -> (usize, usize) {
    let (first, last) = match step {
        0 if (start..end).contains(&origin) => return (0, len),
        0 => return (0, 0),
        1.. => (start - origin, end - 1 - origin),
        _ => (origin - (end - 1), origin - start),
    };
    let (first, end) = ((first + step.abs() - 1).div_euclid(step.abs()).max(0), last.div_euclid(step.abs()) + 1);
    (first as usize, (end.min(len as isize) - first).max(0) as usize)
}

/// Which points of a walk through a dense `frame` lie in `start..start + len` of one of its axes.
fn share(walk: &Layout, frame: &[usize], axis: usize, start: usize, len: usize) -> Share<Run> {
    let Some(placement) = place(&walk.shape, &walk.strides, walk.offset as isize, frame) else {
        return Share::Scattered;
    };
    let mut crossing = (0..walk.rank()).filter(|&own| placement.steps[own][axis] != 0);
    let (crossing, None) = (crossing.next(), crossing.next()) else { return Share::Scattered };
    let (step, steps) = crossing.map_or((0, 1), |own| (placement.steps[own][axis], walk.shape[own]));
    match (steps_within(placement.origin[axis], step, steps, (start as isize, (start + len) as isize)), crossing) {
        ((_, 0), _) => Share::None,
        ((first, count), Some(own)) if count < steps => Share::Some((own, first, count)),
        _ => Share::All,
    }
}

impl KernelBuilder<'_> {
    /// The pieces that a walk meets. Each one's points must be a box. A piece that it does not meet still passes on its
    /// failure, so whatever may fail in that piece must have been run.
    pub(super) fn pieces(&mut self, join: Slot, axis: usize, walk: Walk) -> Result<Vec<Piece>, Obstacle> {
        let (work, terms, frame) = (self.work, &self.work.terms, self.work[join].shape);
        let (mut pieces, mut start, points) = (Vec::new(), Size::default(), self.points_of(walk.guard));
        for view in work[join].operand_views().map(|view| &work[view]) {
            let len = terms.derive(view.layout, move |piece| piece.shape[axis]);
            let layout = terms.derive((view.layout, frame, start), move |(piece, frame, &start)| {
                let offset = piece.offset.wrapping_add_signed(-(start as isize) * piece.strides[axis]);
                Layout { shape: frame.clone(), strides: piece.strides.clone(), offset }
            });
            let inputs = (walk.layout, frame, start, len);
            let kind = move |(walk, frame, &start, &len): (&Layout, &Shape, &usize, &usize)| match share(
                walk, frame, axis, start, len,
            ) {
                Share::None => Share::None,
                Share::Some(_) => Share::Some(()),
                Share::All => Share::All,
                Share::Scattered => Share::Scattered,
            };
            match terms.ask("how much of a piece is read", inputs, kind) {
                Share::Scattered => return Err(Obstacle::Needs(join)),
                Share::None => match work.risk_below(view.node) {
                    Some(risk) if work[risk].status == Some(Status::Failed) => return Err(Obstacle::Inherited(risk)),
                    Some(risk) => return Err(Obstacle::Needs(risk)),
                    None => (),
                },
                Share::Some(()) => {
                    let region = terms.derive((inputs, points), move |((walk, frame, &start, &len), points)| {
                        let Share::Some((own, first, len)) = share(walk, frame, axis, start, len) else {
                            unreachable!("that is a fact")
                        };
                        let mut region = points.clone();
                        region.0[own] = Span { start: points.0[own].start + first, step: 1, len };
                        region
                    });
                    let narrowed = terms.derive((walk.layout, points, region), |(walk, points, region)| Layout {
                        shape: region.shape(),
                        strides: walk.strides.clone(),
                        offset: walk
                            .offset
                            .wrapping_add_signed(region.lead(&walk.strides) - points.lead(&walk.strides)),
                    });
                    let walk = Walk { guard: Guard::Inside(self.window(region)), ..Walk::plain(narrowed) };
                    pieces.push(Piece { node: view.node, walk, layout });
                }
                Share::All => pieces.push(Piece { node: view.node, walk, layout }),
            }
            start = terms.sum(start, len);
        }
        Ok(pieces)
    }
}
