//! Inlines a root, and everything pending below it, into a kernel.

use smallvec::SmallVec;

use super::{DENSE, Frame, Jump, KernelBuilder, Obstacle, Walk, WalkId};
use crate::dtype::{DType, Scalar};
use crate::graph::{Fold, Graph, Kind, NodeId, Operand, State, ViewId, is_wide};
use crate::ir::{Expr, Guard, Op, Value};
use crate::layout::{Layout, Region, Strides, compose};
use crate::plan::notes::Notes;
use crate::plan::roots::SPARSE;

impl KernelBuilder {
    fn enter(&mut self, node: NodeId, walk: WalkId) {
        self.stack.push(Frame { node, walk, first_inst: self.insts.len(), values: SmallVec::new() });
    }

    /// Computes a root and everything pending below it, depth first.
    pub(super) fn inline(&mut self, graph: &Graph, notes: &Notes, root: NodeId, walk: WalkId) -> Result<(), Obstacle> {
        self.roots.push(root);
        self.enter(root, walk);
        while let Some(frame) = self.stack.last() {
            let next = self.next_operand(graph, frame.node, frame.walk, frame.values.len());
            let value = match next.map_err(|obstacle| self.below_gather(graph, obstacle))? {
                Some(Next::Scalar(source, scalar)) => self.argument(source, scalar),
                Some(Next::Node(node, walk)) => match self.reach(graph, notes, node, walk)? {
                    Some(value) => value,
                    None => continue,
                },
                None => self.leave(graph),
            };
            match self.stack.last_mut() {
                Some(frame) => frame.values.push(value),
                None => self.is_resident |= walk == DENSE && self.is_late[value],
            }
            if !self.has_room(self.roots.len()) {
                self.split(graph).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    /// Where a gather cannot reach through a large part of its source, the source is stored, and not each such part.
    fn below_gather(&self, graph: &Graph, obstacle: Obstacle) -> Obstacle {
        let source = self.stack.iter().find(|frame| self.walks[frame.walk].jump.is_some()).map(|frame| frame.node);
        match (obstacle, source) {
            (Obstacle::Needs(part), Some(source)) if graph[part].len() > graph[source].len() / SPARSE => {
                Obstacle::Needs(source)
            }
            (obstacle, _) => obstacle,
        }
    }

    /// Where to cut a kernel that has grown too large, if it can be cut.
    fn split(&self, graph: &Graph) -> Option<Obstacle> {
        if self.roots.len() > 1 {
            return Some(Obstacle::Unfit);
        }
        let inlined =
            self.visits.iter().filter(|visit| graph[visit.node].recipe().is_some() && visit.node != self.roots[0]);
        let largest = inlined.max_by_key(|visit| visit.size);
        let middle = self.stack.get(1..).and_then(|frames| frames.get(frames.len() / 2)).map(|frame| frame.node);
        let large = largest.filter(|visit| 4 * visit.size >= self.insts.len() || middle.is_none());
        large.map(|visit| visit.node).or(middle).map(Obstacle::Needs)
    }

    /// The value of a node along a walk; `None` if its operands must be visited first.
    fn reach(
        &mut self,
        graph: &Graph,
        notes: &Notes,
        node: NodeId,
        mut walk: WalkId,
    ) -> Result<Option<Value>, Obstacle> {
        let Walk { strides, offset, guard, .. } = &self.walks[walk];
        let is_dense = || *offset == 0 && *strides == self.walks[DENSE].strides;
        // Where every point has an element, a guard only spares loads: those of a write's old values inside its region.
        // Dropping it lets this visit be shared with the node's others.
        if *guard != Guard::Always && is_dense() && graph[node].len() == self.shape.iter().product() {
            let is_loaded = self.visits_of(node).any(|visit| self.visits[visit].walk == DENSE);
            if matches!(guard, Guard::Inside(_)) || is_loaded || graph[node].recipe().is_some() {
                walk = DENSE;
            }
        }
        self.oldest_shared = self.visits_of(node).fold(self.oldest_shared, usize::min);
        if let Some(visit) = self.visits_of(node).find(|&visit| self.visits[visit].walk == walk) {
            return Ok(Some(self.visits[visit].value));
        }
        match &graph[node].state {
            State::Pending(recipe) if notes[node].is_root || !recipe.kind.is_inlined() => Err(Obstacle::Needs(node)),
            State::Pending(_) => {
                self.enter(node, walk);
                Ok(None)
            }
            State::Stored(_) => {
                let buffer = self.buffer_of(node, graph[node].dtype);
                let access = self.access(Some(buffer), walk);
                let load = self.walks[walk].jump.map_or(Expr::Load(access), |jump| Expr::Gather(access, [jump.index]));
                let value = self.emit(load, graph[node].dtype);
                self.note_visit(node, walk, value, 1);
                Ok(Some(value))
            }
            State::Failed(error) => Err(Obstacle::Inherited((**error).clone())),
            State::Empty => unreachable!("no operand is empty"),
        }
    }

    /// What a node needs after `done` of its operands. An update visits its new values before its base.
    fn next_operand(&mut self, graph: &Graph, id: NodeId, walk: WalkId, done: usize) -> Result<Option<Next>, Obstacle> {
        let (node, recipe) = (&graph[id], graph.recipe(id));
        let (operand, guard) = match (&recipe.kind, done) {
            (Kind::Update(region), 0) if is_wide(region, node) => (1, Guard::Inside(self.window(region))),
            (Kind::Update(region), 1) if is_wide(region, node) => (0, Guard::Outside(self.window(region))),
            (Kind::Update(_), 0) => (1, Guard::Always),
            (Kind::Update(_), _) => return Ok(None),
            (Kind::Join(_), _) if self.walks[walk].jump.is_some() => return Err(Obstacle::Needs(id)),
            (Kind::Join(join), _) => return self.next_piece(graph, (id, join.axis), walk, done),
            (Kind::Check(_), 0) if !self.covers(walk, node.len()) => return Err(Obstacle::Needs(id)),
            (Kind::Gather, 0) if self.walks[walk].guard != Guard::Always => return Err(Obstacle::Needs(id)),
            (Kind::Gather, 1) => return self.gathered(graph, recipe.view(1).expect("a gather has a source")).map(Some),
            // A check runs in every work-item, but only the first of a team is sure to have a reduction's result.
            (Kind::Check(_), 1) if self.stack.last().is_some_and(|frame| self.is_late[frame.values[0]]) => {
                return Err(Obstacle::Unfit);
            }
            _ => (done, Guard::Always),
        };
        let view = match recipe.operands.get(operand) {
            Some(Operand::View(view)) => *view,
            Some(Operand::Scalar(scalar)) => return Ok(Some(Next::Scalar((id, operand), *scalar))),
            None => return Ok(None),
        };
        let layout = &graph[view].layout;
        let walk = if recipe.kind.is_inlined() && (walk != DENSE || node.shape != self.shape) {
            self.through(walk, layout).ok_or(Obstacle::Needs(id))?
        } else {
            let offset = layout.offset as isize - self.lead(guard, &layout.strides);
            self.intern(Walk { guard, ..Walk::plain(&layout.strides, offset) })
        };
        Ok(Some(Next::Node(graph[view].node, walk)))
    }

    /// Whether a walk is sure to reach each of so many elements.
    fn covers(&self, walk: WalkId, len: usize) -> bool {
        matches!(self.walks[walk], Walk { guard: Guard::Always, jump: None, .. })
            && self.layout_of(walk).distinct().len() == len
    }

    fn next_piece(
        &mut self,
        graph: &Graph,
        (id, axis): (NodeId, usize),
        walk: WalkId,
        done: usize,
    ) -> Result<Option<Next>, Obstacle> {
        // Pieces are chosen point by point, which a value with one element for each output cannot be.
        if self.is_per_output {
            return Err(Obstacle::Unfit);
        }
        let pieces = self.pieces(graph, id, axis, walk)?;
        let Some(piece) = pieces.get(done) else { return Ok(None) };
        let walk = self.through(piece.walk, &piece.layout).ok_or(Obstacle::Needs(id))?;
        Ok(Some(Next::Node(graph[piece.view].node, walk)))
    }

    /// The walk through the source of the gather on top of the stack, whose indices are known.
    fn gathered(&mut self, graph: &Graph, source: ViewId) -> Result<Next, Obstacle> {
        let frame = self.stack.last().expect("a visit is open");
        let (id, walk, index) = (frame.node, frame.walk, frame.values[0]);
        let mut layout = graph[source].layout.clone();
        let jump = layout.strides.pop().zip(layout.shape.pop()).map(|(stride, len)| Jump { index, stride, len });
        let walk = self.through(walk, &layout.broadcast(&graph[id].shape));
        // A walk jumps along one axis at most.
        let walk = walk.filter(|&walk| self.walks[walk].jump.is_none()).ok_or(Obstacle::Needs(id))?;
        Ok(Next::Node(graph[source].node, self.intern(Walk { jump, ..self.walks[walk].clone() })))
    }

    pub fn window(&mut self, region: &Region) -> usize {
        self.windows.iter().position(|window| window == region).unwrap_or_else(|| {
            self.windows.push(region.clone());
            self.windows.len() - 1
        })
    }

    /// How far strides lead from the first point to the first that a guard is sure to let through.
    pub fn lead(&self, guard: Guard, strides: &[isize]) -> isize {
        let Guard::Inside(window) = guard else { return 0 };
        self.windows[window].0.iter().zip(strides).map(|(span, stride)| span.start as isize * stride).sum()
    }

    /// Continues a walk through a node into one of its operands, if fixed strides can.
    fn through(&mut self, walk: WalkId, operand: &Layout) -> Option<WalkId> {
        let (visited, guard) = (self.layout_of(walk), self.walks[walk].guard);
        let (mut strides, first) = compose(&visited.shape, &visited.strides, visited.offset as isize, operand)?;
        let jump = self.walks[walk].jump.and_then(|jump| Some(Jump { stride: strides.pop()?, ..jump }));
        let offset = first - self.lead(guard, &strides);
        Some(self.intern(Walk { strides, offset, guard, jump: jump.filter(|jump| jump.stride != 0) }))
    }

    /// Ends the visit on top of the stack, whose operands are all known.
    fn leave(&mut self, graph: &Graph) -> Value {
        let Frame { node, walk, first_inst, values } = self.stack.pop().expect("a visit is open");
        let dtype = graph[node].dtype;
        let value = match &graph.recipe(node).kind {
            Kind::Map(Op::Cast) if self.insts[values[0]].dtype == dtype => values[0],
            Kind::Map(op) => self.emit(Expr::Apply(*op, std::array::from_fn(|k| *values.get(k).unwrap_or(&0))), dtype),
            Kind::Indices => self.offsets(walk),
            Kind::Reduce(fold) => {
                let Fold { reducer, positions, .. } = &**fold;
                self.is_resident |= self.is_late[values[0]];
                let walk = || Walk::plain(positions, 0);
                let positions = reducer.locates().then(|| self.intern(walk())).map_or(0, |walk| self.offsets(walk));
                self.emit(Expr::Reduce(*reducer, [values[0], positions]), dtype)
            }
            Kind::Gather => values[1],
            Kind::Check(_) => {
                self.checks.push(node);
                self.emit(Expr::Check(self.checks.len() - 1, [values[0], values[1]]), dtype)
            }
            Kind::Join(join) => {
                let Ok(pieces) = self.pieces(graph, node, join.axis, walk) else {
                    unreachable!("they have been visited")
                };
                pieces.iter().zip(&values).skip(1).fold(values[0], |others, (piece, &value)| {
                    let Guard::Inside(window) = self.walks[piece.walk].guard else { unreachable!("it is not alone") };
                    let inside = self.emit(Expr::Inside(window), DType::Bool);
                    self.emit(Expr::Apply(Op::Select, [inside, value, others]), dtype)
                })
            }
            Kind::Update(_) if values.len() == 1 => values[0],
            Kind::Update(region) => {
                let window = self.window(region);
                let inside = self.emit(Expr::Inside(window), DType::Bool);
                self.emit(Expr::Apply(Op::Select, [inside, values[0], values[1]]), dtype)
            }
        };
        self.note_visit(node, walk, value, self.insts.len() - first_inst);
        value
    }

    /// The offsets themselves, as `i64`.
    fn offsets(&mut self, walk: WalkId) -> Value {
        let Some(Jump { index, stride, .. }) = self.walks[walk].jump else {
            let access = self.access(None, walk);
            return self.emit(Expr::Offset(access), DType::I64);
        };
        // The stride becomes an argument as the offset of a walk that stands still. An offset has no sign.
        let still = Walk::plain(&Strides::filled(0, self.shape.len()), stride.abs());
        let [first, step] = [Walk { jump: None, ..self.walks[walk].clone() }, still].map(|walk| {
            let walk = self.intern(walk);
            self.offsets(walk)
        });
        let distance = self.emit(Expr::Apply(Op::Mul, [index, step, 0]), DType::I64);
        self.emit(Expr::Apply(if stride < 0 { Op::Sub } else { Op::Add }, [first, distance, 0]), DType::I64)
    }
}

enum Next {
    Scalar((NodeId, usize), Scalar),
    Node(NodeId, WalkId),
}
