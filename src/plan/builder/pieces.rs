//! Finds which points of a kernel fall in each piece of a join.

use smallvec::SmallVec;

use super::{KernelBuilder, Obstacle, Walk, WalkId};
use crate::graph::{Graph, NodeId, State, ViewId, risks};
use crate::ir::Guard;
use crate::layout::{Layout, Region, Span, place};

pub(crate) struct Piece {
    pub view: ViewId,
    /// The walk through the join, limited to the piece's points.
    pub walk: WalkId,
    /// The piece's layout, continued over the whole join.
    pub layout: Layout,
}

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

impl KernelBuilder {
    /// The pieces that a walk meets. Each one's points must be a box. A piece that it does not meet still passes on its
    /// failure, so that piece's checks of indices must have been run.
    pub fn pieces(
        &mut self,
        graph: &Graph,
        id: NodeId,
        axis: usize,
        walk: WalkId,
    ) -> Result<SmallVec<[Piece; 3]>, Obstacle> {
        let (frame, points, mut pieces) = (&graph[id].shape, self.points_of(walk), SmallVec::new());
        let visited = self.layout_of(walk);
        let placement =
            place(&visited.shape, &visited.strides, visited.offset as isize, frame).ok_or(Obstacle::Needs(id))?;
        let mut crossing = (0..points.0.len()).filter(|&own| placement.steps[own][axis] != 0);
        let (crossing, None) = (crossing.next(), crossing.next()) else { return Err(Obstacle::Needs(id)) };
        let (step, len) = crossing.map_or((0, 1), |own| (placement.steps[own][axis], points.0[own].len));
        let mut start = 0;
        for view in graph.recipe(id).views() {
            let mut layout = graph[view].layout.clone();
            let end = start + std::mem::replace(&mut layout.shape[axis], frame[axis]) as isize;
            layout.offset = layout.offset.wrapping_add_signed(-start * layout.strides[axis]);
            match (steps_within(placement.origin[axis], step, len, (start, end)), crossing) {
                ((_, 0), _) => {
                    risks(graph, graph[view].node).into_iter().try_for_each(|risk| match &graph[risk].state {
                        State::Failed(error) => Err(Obstacle::Inherited((**error).clone())),
                        _ => Err(Obstacle::Needs(risk)),
                    })?
                }
                ((first, count), Some(own)) if count < len => {
                    let mut window: Region = points.clone();
                    window.0[own] = Span { start: points.0[own].start + first, step: 1, len: count };
                    let guard = Guard::Inside(self.window(&window));
                    let walk = self.intern(Walk { guard, ..self.walks[walk].clone() });
                    pieces.push(Piece { view, walk, layout });
                }
                _ => pieces.push(Piece { view, walk, layout }),
            }
            start = end;
        }
        Ok(pieces)
    }
}
