//! Inlines a root, and everything pending below it, into a kernel.

use smallvec::SmallVec;

use super::kernel::{KernelBuilder, Obstacle, Walk, kept_axes};
use super::pieces::Piece;
use crate::dtype::DType;
use crate::graph::Kind;
use crate::ir::{Expr, Guard, Op, Value};
use crate::layout::{Layout, Strides, compose};
use crate::plan::notes::{Notes, SPARSE};
use crate::plan::outline::{Slot, Status, ViewSlot};
use crate::plan::terms::Term;
use crate::plan::work::{Operand, Work};

/// A search for a node that a kernel has visited gives up after so many.
const NEAR: usize = 32;

/// A visit whose operands are being visited.
struct Frame {
    node: Slot,
    walk: Walk,
    /// Whether its operands' own layouts are the walks through them.
    is_direct: bool,
    first_inst: usize,
    values: SmallVec<[Value; 3]>,
    /// Of a join, the pieces that the walk meets.
    pieces: Vec<Piece>,
}

enum Next {
    Scalar((Slot, usize), DType),
    Node(Slot, Walk),
}

impl<'a> KernelBuilder<'a> {
    /// Starts a kernel for `root`. That of a narrow write has the points of its region.
    pub fn begin(work: &'a Work<'a>, notes: &Notes, root: Slot) -> Result<Self, Obstacle> {
        let (node, terms) = (&work[root], &work.terms);
        let dense_like =
            |layout: Term<Layout>| Self::new(work, terms.derive(layout, |layout| Layout::dense(&layout.shape)));
        let (mut builder, walk) = match (work.kind(root), node.region) {
            (Kind::Update { .. }, _) if node.is_indexed_write() => {
                (dense_like(work[node.view(2).expect("an index is an array")].layout), node.positions.map(Walk::plain))
            }
            (Kind::Update { is_wide: false }, Some(region)) => {
                let target = terms.derive((region, node.shape), |(region, shape)| region.layout(shape).squeezed());
                (dense_like(target), Some(Walk::plain(target)))
            }
            (Kind::Reduce(_, axes), _) => {
                let mut builder = dense_like(work[node.view(0).expect("an array is folded")].layout);
                builder.reduced = axes;
                let walk = builder.output_walk();
                (builder, Some(walk))
            }
            _ => (Self::new(work, terms.derive(node.shape, |shape| Layout::dense(shape))), None),
        };
        builder.inline(notes, root, walk.unwrap_or(builder.dense)).map(|()| builder)
    }

    /// Whether another root may read a node that the kernel has. That is far quicker to rule out than to inline the root.
    pub fn may_share(&self, root: Slot) -> bool {
        let (mut nodes, mut next) = (SmallVec::<[Slot; NEAR]>::from_elem(root, 1), 0);
        while let Some(&node) = nodes.get(next) {
            for operand in self.work[node].operand_views().map(|view| self.work[view].node) {
                if self.visits_of(operand).next().is_some() || nodes.len() == NEAR {
                    return true;
                } else if self.work[operand].is_pending() {
                    nodes.push(operand);
                }
            }
            next += 1;
        }
        false
    }

    /// Computes another root. After an obstacle the builder must be rewound.
    pub fn add_root(&mut self, notes: &Notes, root: Slot) -> Result<(), Obstacle> {
        let (work, dense, reduced) = (self.work, self.dense.layout, self.reduced);
        let (node, terms, question) = (&work[root], &work.terms, "have two roots the same points");
        let is_per_output = || {
            terms.holds(question, (node.shape, dense), move |(shape, dense)| {
                *shape == dense.permuted(&kept_axes(&dense.shape, reduced)).shape
            })
        };
        let walk = match work.kind(root) {
            Kind::Reduce(_, axes) => {
                let inputs = (work[node.view(0).expect("an array is folded")].layout, dense);
                if ![0, axes].contains(&reduced)
                    || !terms.holds(question, inputs, |(own, dense)| own.shape == dense.shape)
                {
                    return Err(Obstacle::Unfit);
                }
                self.reduced = axes;
                self.output_walk()
            }
            Kind::Update { is_wide: false } | Kind::Call(_) => return Err(Obstacle::Unfit),
            _ if terms.holds(question, (node.shape, dense), |(shape, dense)| *shape == dense.shape) => self.dense,
            Kind::Update { .. } => return Err(Obstacle::Unfit),
            _ if reduced != 0 && is_per_output() => self.output_walk(),
            _ => return Err(Obstacle::Unfit),
        };
        self.oldest_shared = usize::MAX;
        self.inline(notes, root, walk)
    }

    /// Computes a root and everything pending below it, depth first.
    fn inline(&mut self, notes: &Notes, root: Slot, walk: Walk) -> Result<(), Obstacle> {
        let is_own_walk = matches!(self.work.kind(root), Kind::Reduce(..) | Kind::Update { .. });
        let is_per_output = walk != self.dense && !is_own_walk;
        self.roots.push(root);
        let mut stack = vec![self.frame(root, walk, !is_per_output)];
        while let Some(frame) = stack.last_mut() {
            let next = self.next_operand(frame, is_per_output);
            let value = match next.map_err(|obstacle| self.below_gather(&stack, obstacle))? {
                Some(Next::Scalar(source, dtype)) => self.argument(source, dtype),
                Some(Next::Node(node, walk)) => match self.reach(notes, node, walk, &mut stack)? {
                    Some(value) => value,
                    None => continue,
                },
                None => self.leave(stack.pop().expect("a visit is open")),
            };
            match stack.last_mut() {
                Some(frame) => frame.values.push(value),
                None => self.is_resident |= walk == self.dense && self.is_late[value],
            }
            if !self.has_room(self.roots.len()) {
                self.split(&stack).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    fn frame(&self, node: Slot, walk: Walk, is_direct: bool) -> Frame {
        Frame { node, walk, is_direct, first_inst: self.insts.len(), values: SmallVec::new(), pieces: Vec::new() }
    }

    /// Where a gather cannot reach through a large part of its source, the source is stored, and not each such part.
    fn below_gather(&self, stack: &[Frame], obstacle: Obstacle) -> Obstacle {
        let source = stack.iter().find(|frame| frame.walk.index.is_some()).map(|frame| frame.node);
        let is_large_part = |part: Slot, source: Slot| {
            let lens = (self.work[part].len, self.work[source].len);
            self.work.terms.holds("is a part of a gather's source large", lens, |(&part, all)| part > all / SPARSE)
        };
        match (obstacle, source) {
            (Obstacle::Needs(part), Some(source)) if is_large_part(part, source) => Obstacle::Needs(source),
            (obstacle, _) => obstacle,
        }
    }

    /// Where to cut a kernel that has grown too large, if it can be cut.
    fn split(&self, stack: &[Frame]) -> Option<Obstacle> {
        if self.roots.len() > 1 {
            return Some(Obstacle::Unfit);
        }
        let inlined =
            self.visits.iter().filter(|visit| self.work[visit.node].is_pending() && visit.node != self.roots[0]);
        let largest = inlined.max_by_key(|visit| visit.size);
        let middle = stack.get(1..).and_then(|frames| frames.get(frames.len() / 2)).map(|frame| frame.node);
        let large = largest.filter(|visit| 4 * visit.size >= self.insts.len() || middle.is_none());
        large.map(|visit| visit.node).or(middle).map(Obstacle::Needs)
    }

    /// Where every point has an element, a guard only spares loads: those of a write's old values inside its region.
    /// Dropping it lets the visit be shared with the node's others.
    fn without_needless_guard(&self, node: Slot, walk: Walk) -> Walk {
        let is_dense = || {
            let inputs = (walk.layout, self.points_of(walk.guard), self.dense.layout, self.work[node].len);
            self.work.terms.holds("is a guarded view its whole array's", inputs, |(own, points, dense, &len)| {
                len == dense.len() && own.strides == dense.strides && own.offset as isize == points.lead(&dense.strides)
            })
        };
        let is_shared = || self.work[node].is_pending() || self.visit_along(node, self.dense).is_some();
        match walk.guard {
            Guard::Inside(_) if is_dense() => self.dense,
            Guard::Outside(_) if is_shared() && is_dense() => self.dense,
            _ => walk,
        }
    }

    /// The value of a node along a walk; `None` if its operands must be visited first.
    fn reach(
        &mut self,
        notes: &Notes,
        node: Slot,
        walk: Walk,
        stack: &mut Vec<Frame>,
    ) -> Result<Option<Value>, Obstacle> {
        let (work, walk) = (self.work, self.without_needless_guard(node, walk));
        self.oldest_shared = self.visits_of(node).fold(self.oldest_shared, usize::min);
        if let Some(visit) = self.visit_along(node, walk) {
            return Ok(Some(visit.value));
        }
        match work[node].status.expect("an operand is alive") {
            Status::Pending(kind) if notes[node].root.is_some() || !kind.is_inlined() => Err(Obstacle::Needs(node)),
            Status::Pending(_) => {
                let is_direct = walk == Walk::plain(walk.layout)
                    && work.terms.holds(
                        "is a value read as it lies",
                        (walk.layout, work[node].shape),
                        |(own, shape)| own.offset == 0 && own.shape == *shape && own.is_contiguous(),
                    );
                stack.push(self.frame(node, if is_direct { self.dense } else { walk }, is_direct));
                Ok(None)
            }
            Status::Stored { .. } => {
                let buffer = self.buffer_of(node, work[node].dtype);
                let access = self.access(Some(buffer), walk);
                let load = walk.index.map_or(Expr::Load(access), |index| Expr::Gather(access, [index]));
                let value = self.emit(load, work[node].dtype);
                self.note_visit(node, walk, value, 1);
                Ok(Some(value))
            }
            Status::Failed => Err(Obstacle::Inherited(node)),
        }
    }

    /// What an open visit needs next. An update visits its new values before its base.
    fn next_operand(&mut self, frame: &mut Frame, is_per_output: bool) -> Result<Option<Next>, Obstacle> {
        let (work, id, walk, done) = (self.work, frame.node, frame.walk, frame.values.len());
        let mut window = || self.window(work[id].region.expect("an update has a region"));
        let (operand, guard) = match (work.kind(id), done) {
            (Kind::Update { is_wide: true }, 0) => (1, Guard::Inside(window())),
            (Kind::Update { is_wide: true }, 1) => (0, Guard::Outside(window())),
            (Kind::Update { .. }, 0) => (1, Guard::Always),
            (Kind::Update { .. }, 1) if work[id].is_indexed_write() => (2, Guard::Always),
            (Kind::Update { .. }, _) => return Ok(None),
            (Kind::Join { .. }, _) if walk.index.is_some() => return Err(Obstacle::Needs(id)),
            // Pieces are chosen point by point, which a value with one element for each output cannot be.
            (Kind::Join { .. }, _) if is_per_output => return Err(Obstacle::Unfit),
            (Kind::Join { axis, .. }, _) => return self.next_piece(frame, axis.into()),
            (Kind::Check, 0) if !frame.is_direct && !self.covers(walk, id) => return Err(Obstacle::Needs(id)),
            (Kind::Gather, 0) if walk.guard != Guard::Always => return Err(Obstacle::Needs(id)),
            (Kind::Gather, 1) => {
                return self.gathered(frame, work[id].view(1).expect("a gather has a source")).map(Some);
            }
            // A check runs in every work-item, but only the first of a team is sure to have a reduction's result.
            (Kind::Check, 1) if self.is_late[frame.values[0]] => return Err(Obstacle::Unfit),
            _ => (done, Guard::Always),
        };
        let view = match work[id].operands.get(operand) {
            Some(&Operand::View(view)) => &work[view],
            Some(&Operand::Scalar(dtype)) => return Ok(Some(Next::Scalar((id, operand), dtype))),
            None => return Ok(None),
        };
        let walk = match frame.is_direct {
            true => Walk { guard, ..Walk::plain(view.layout) },
            false => self.through(walk, view.layout).ok_or(Obstacle::Needs(id))?,
        };
        Ok(Some(Next::Node(view.node, walk)))
    }

    /// Whether a walk is sure to reach each element of a node.
    fn covers(&self, walk: Walk, node: Slot) -> bool {
        let inputs = (walk.layout, self.work[node].len);
        walk == Walk::plain(walk.layout)
            && self.work.terms.holds("are all indices read", inputs, |(own, &len)| own.distinct().len() == len)
    }

    fn next_piece(&mut self, frame: &mut Frame, axis: usize) -> Result<Option<Next>, Obstacle> {
        if frame.values.is_empty() {
            frame.pieces = self.pieces(frame.node, axis, frame.walk)?;
        }
        let Some(piece) = frame.pieces.get(frame.values.len()) else { return Ok(None) };
        let walk = self.through(piece.walk, piece.layout).ok_or(Obstacle::Needs(frame.node))?;
        Ok(Some(Next::Node(piece.node, walk)))
    }

    /// The walk through the source of a gather whose indices are known.
    fn gathered(&mut self, frame: &Frame, source: ViewSlot) -> Result<Next, Obstacle> {
        let (work, source) = (self.work, &self.work[source]);
        let first = work.terms.derive((source.layout, work[frame.node].shape), |(source, shape)| {
            without_last_axis(source).broadcast(shape)
        });
        // A walk follows one index at most.
        let walk =
            self.through(frame.walk, first).filter(|walk| walk.index.is_none()).ok_or(Obstacle::Needs(frame.node))?;
        let layout = work.terms.derive((walk.layout, source.layout), |(first, source)| {
            let mut layout = first.clone();
            layout.shape.push(source.shape[source.rank() - 1]);
            layout.strides.push(source.strides[source.rank() - 1]);
            layout
        });
        Ok(Next::Node(source.node, Walk { layout, index: Some(frame.values[0]), ..walk }))
    }

    /// Continues a walk through a node into one of its operands, if fixed strides can.
    fn through(&self, walk: Walk, operand: Term<Layout>) -> Option<Walk> {
        let terms = &self.work.terms;
        let layout =
            terms.try_derive("has a view of a view fixed strides", (walk.layout, operand), |(own, operand)| {
                let (strides, offset) = compose(&own.shape, &own.strides, own.offset as isize, operand)?;
                Some(Layout { shape: own.shape.clone(), strides, offset: offset as usize })
            })?;
        let stands_still = |layout: &Layout| layout.strides.last() == Some(&0);
        if walk.index.is_some() && terms.holds("is the indexed axis broadcast", layout, stands_still) {
            return Some(Walk { layout: terms.derive(layout, without_last_axis), index: None, ..walk });
        }
        Some(Walk { layout, ..walk })
    }

    /// Ends a visit whose operands are all known.
    fn leave(&mut self, Frame { node, mut walk, first_inst, values, pieces, .. }: Frame) -> Value {
        let (own, dtype) = (&self.work[node], self.work[node].dtype);
        let value = match self.work.kind(node) {
            Kind::Map(Op::Cast) if self.insts[values[0]].dtype == dtype => values[0],
            Kind::Map(op) => self.emit(Expr::Apply(op, std::array::from_fn(|k| *values.get(k).unwrap_or(&0))), dtype),
            Kind::Indices => self.offsets(walk),
            Kind::Reduce(reducer, _) => {
                self.is_resident |= self.is_late[values[0]];
                let positions = own.positions.map_or(0, |positions| self.offsets(Walk::plain(positions)));
                self.emit(Expr::Reduce(reducer, [values[0], positions]), dtype)
            }
            Kind::Gather => values[1],
            Kind::Check => {
                self.checks.push(node);
                self.emit(Expr::Check(self.checks.len() - 1, [values[0], values[1]]), dtype)
            }
            Kind::Join { .. } => pieces.iter().zip(&values).skip(1).fold(values[0], |others, (piece, &value)| {
                let Guard::Inside(window) = piece.walk.guard else { unreachable!("it is not alone") };
                self.choose(window, [value, others], dtype)
            }),
            Kind::Update { is_wide: false } => {
                walk.index = values.get(1).copied();
                values[0]
            }
            Kind::Update { is_wide: true } => {
                let window = self.window(own.region.expect("an update has a region"));
                self.choose(window, [values[0], values[1]], dtype)
            }
            Kind::Call(_) => unreachable!("a routine is a step of its own"),
        };
        self.note_visit(node, walk, value, self.insts.len() - first_inst);
        value
    }

    /// The first value inside a window, and the second outside.
    fn choose(&mut self, window: usize, [inside, outside]: [Value; 2], dtype: DType) -> Value {
        let is_inside = self.emit(Expr::Inside(window), DType::Bool);
        self.emit(Expr::Apply(Op::Select, [is_inside, inside, outside]), dtype)
    }

    /// The offsets themselves, as `i64`.
    fn offsets(&mut self, walk: Walk) -> Value {
        let Some(index) = walk.index else {
            let access = self.access(None, walk);
            return self.emit(Expr::Offset(access), DType::I64);
        };
        let (terms, stride) = (&self.work.terms, |layout: &Layout| layout.strides[layout.rank() - 1]);
        // The stride becomes an argument as the offset of a walk that stands still. An offset has no sign.
        let still = terms.derive(walk.layout, move |own| Layout {
            strides: Strides::filled(0, own.rank() - 1),
            offset: stride(own).unsigned_abs(),
            ..without_last_axis(own)
        });
        let is_backward = terms.holds("does the indexed axis run backward", walk.layout, move |own| stride(own) < 0);
        let [first, step] =
            [terms.derive(walk.layout, without_last_axis), still].map(|own| self.offsets(Walk::plain(own)));
        let distance = self.emit(Expr::Apply(Op::Mul, [index, step, 0]), DType::I64);
        self.emit(Expr::Apply(if is_backward { Op::Sub } else { Op::Add }, [first, distance, 0]), DType::I64)
    }
}

fn without_last_axis(layout: &Layout) -> Layout {
    let mut layout = layout.clone();
    layout.index_axis(layout.rank() - 1, 0);
    layout
}
