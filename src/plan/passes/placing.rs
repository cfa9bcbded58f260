//! Lays sweeps on one torus. A stage's point is the element that it stores, and a load is a *tap* if it reads a field at a fixed,
//! short distance from that. Rolls and periodic edges are taps too, since distances wrap around.

use rustc_hash::FxHashMap;

use super::frame::{Block, Frame, Home, points_in};
use super::sweep::Sweep;
use crate::dtype::DType;
use crate::ir::pass::{X, Y, Z};
use crate::ir::{Expr, Guard, Inst, Op, Store, Value};

/// The longest distance of a tap along an axis.
const MAX_RADIUS: usize = 16;

/// What a buffer holds at some time during a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    /// What the buffer of this number held before the pass.
    Input(usize),
    /// A stage's result, by the number of its field.
    Result(usize),
    Nothing,
}

pub(super) struct Field {
    pub dtype: DType,
    pub frame: Frame,
    /// The buffer that it is loaded from. `None` for a result.
    pub input: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tap {
    pub field: usize,
    pub by: [isize; 3],
}

impl Tap {
    /// Whether it reads another point of the tile.
    pub fn is_shifted(&self) -> bool {
        self.by[Y] != 0 || self.by[X] != 0
    }
}

/// A load from an input that is no tap, or with no input an offset. It counts from the torus's origin.
pub(super) struct Direct {
    pub input: Option<(usize, DType)>,
    pub offset: isize,
    pub strides: [isize; 3],
    /// The points that may load, unless all may.
    pub inside: Option<Block>,
    pub outside: Option<Block>,
}

pub(super) enum Source {
    Tap(Tap),
    Direct(Box<Direct>),
}

/// A sweep on the torus.
pub(super) struct Placed<'a> {
    pub sweep: &'a Sweep,
    /// Its points, in the frame of its results.
    pub block: Block,
    pub windows: Vec<Block>,
    /// By access, but for the stores.
    pub sources: Vec<Source>,
    /// For a write to a part of an array: the field that has the rest.
    pub base: Option<Tap>,
    /// The field of each store.
    pub results: Vec<usize>,
    /// Those of its values that are operations, without repeats.
    pub operations: Vec<Value>,
}

/// Both pieces of a roll are one tap, so a compiler drops the operations on one of them, and the choice between them.
fn distinct_operations(insts: &[Inst], sources: &[Source]) -> Vec<Value> {
    let (mut firsts, mut known, mut distinct) = (Vec::<Value>::new(), FxHashMap::default(), Vec::new());
    let is_alike = |own: usize, other: usize| matches!((&sources[own], &sources[other]), (Source::Tap(a), Source::Tap(b)) if a == b);
    for (value, inst) in insts.iter().enumerate() {
        let expr = match inst.expr.map_operands(|operand| firsts[operand]) {
            Expr::Load(access) => Expr::Load((0..access).find(|&other| is_alike(access, other)).unwrap_or(access)),
            expr => expr,
        };
        firsts.push(match expr {
            Expr::Apply(Op::Select, [_, a, b]) if a == b => a,
            _ => *known.entry(Inst { expr, ..*inst }).or_insert(value),
        });
        distinct.extend((firsts[value] == value && matches!(expr, Expr::Apply(..))).then_some(value));
    }
    distinct
}

impl Placed<'_> {
    pub fn taps(&self) -> impl Iterator<Item = Tap> {
        let tap = |source: &Source| if let Source::Tap(tap) = source { Some(*tap) } else { None };
        self.sources.iter().filter_map(tap).chain(self.base)
    }
}

pub(super) struct Torus<'a> {
    pub home: Home,
    /// The greatest lengths of its arrays.
    pub period: [usize; 3],
    /// Whether a tap reaches around an axis, whose period can then grow no more.
    is_closed: [bool; 3],
    pub fields: Vec<Field>,
    pub stages: Vec<Placed<'a>>,
}

/// How a sweep's points lie on the torus.
struct Walk<'a> {
    sweep: &'a Sweep,
    /// The torus's axis for each of the sweep's.
    axes: Vec<usize>,
    block: Block,
    windows: Vec<Block>,
}

impl Walk<'_> {
    /// The points that an access's guard may let through.
    fn block_of(&self, access: usize) -> &Block {
        if let Guard::Inside(window) = self.sweep.space.reaches[access].guard {
            &self.windows[window]
        } else {
            &self.block
        }
    }

    /// The block of a frame that an access reaches, if it steps through that as through its own points.
    fn reach(&self, access: usize, frame: &Frame) -> Option<Block> {
        let (space, lens) = (&self.sweep.space, self.block_of(access).clone().map(|range| range.len()));
        let (reach, strides) = (space.reaches[access], space.strides_of(access));
        let is_along = |(&axis, &stride): (&usize, &isize)| lens[axis] == 1 || frame.axis_of(stride) == Some(axis);
        let is_parallel = self.axes.iter().zip(strides).all(is_along);
        frame.block_at(reach.offset + space.lead(reach.guard, strides), lens).filter(|_| is_parallel)
    }

    fn direct(&self, access: usize, input: Option<(usize, DType)>) -> Source {
        let (space, mut strides) = (&self.sweep.space, [0; 3]);
        self.axes.iter().zip(space.strides_of(access)).for_each(|(&axis, &stride)| strides[axis] = stride);
        let lead: isize = self.block.iter().zip(strides).map(|(range, stride)| range.start as isize * stride).sum();
        let reach = space.reaches[access];
        let outside = if let Guard::Outside(window) = reach.guard { Some(self.windows[window].clone()) } else { None };
        let inside = (strides != [0; 3] || outside.is_some()).then(|| self.block_of(access).clone());
        Source::Direct(Box::new(Direct { input, offset: reach.offset - lead, strides, inside, outside }))
    }
}

impl<'a> Torus<'a> {
    pub fn new(home: Home) -> Self {
        Self { home, period: [1; 3], is_closed: [false; 3], fields: Vec::new(), stages: Vec::new() }
    }

    /// The field that has some content, if any does yet.
    fn known(&self, content: Content) -> Option<usize> {
        match content {
            Content::Input(buffer) => self.fields.iter().position(|field| field.input == Some(buffer)),
            Content::Result(field) => Some(field),
            Content::Nothing => None,
        }
    }

    /// The frame of the buffer that an access reaches.
    fn frame_of(&self, sweep: &Sweep, access: usize, contents: &[Content]) -> Option<Frame> {
        let buffer = sweep.space.reaches[access].buffer?;
        let judged = || self.home.frame_of(sweep.lens[buffer], sweep.space.strides_of(access));
        self.known(contents[buffer]).map(|field| self.fields[field].frame).or_else(judged)
    }

    fn add_field(&mut self, field: Field) -> Option<usize> {
        if (0..3).any(|axis| self.is_closed[axis] && field.frame.lens[axis] > self.period[axis]) {
            return None;
        }
        self.period = [Z, Y, X].map(|axis| self.period[axis].max(field.frame.lens[axis]));
        self.fields.push(field);
        Some(self.fields.len() - 1)
    }

    /// The field of some content. An input becomes one.
    fn field_of(&mut self, content: Content, dtype: DType, frame: Frame) -> Option<usize> {
        let Content::Input(buffer) = content else { return self.known(content) };
        self.known(content).or_else(|| self.add_field(Field { dtype, frame, input: Some(buffer) }))
    }

    /// The short way from a block of points to the block that they read.
    fn distance(&mut self, from: &Block, to: &Block) -> Option<[isize; 3]> {
        let (mut by, mut is_closed) = ([0; 3], self.is_closed);
        for axis in [Z, Y, X] {
            by[axis] = to[axis].start as isize - from[axis].start as isize;
            if 2 * by[axis].unsigned_abs() > self.period[axis] {
                by[axis] -= by[axis].signum() * self.period[axis] as isize;
                is_closed[axis] = true;
            }
        }
        by.iter().all(|by| by.unsigned_abs() <= MAX_RADIUS).then(|| (self.is_closed = is_closed, by).1)
    }

    fn walk(&self, sweep: &'a Sweep, frame: &Frame) -> Option<Walk<'a>> {
        let (space, store, mut lens) = (&sweep.space, sweep.kernel.stores[0].access, [1; 3]);
        let axes: Vec<usize> = space.strides_of(store).iter().map(|&own| frame.axis_of(own)).collect::<Option<_>>()?;
        axes.iter().zip(sweep.shape()).for_each(|(&axis, &len)| lens[axis] = len);
        let block = frame.block_at(space.reaches[store].offset, lens).filter(|own| points_in(own) == sweep.points())?;
        let mut windows = Vec::new();
        for spans in space.windows.chunks(axes.len().max(1)) {
            let mut window = block.clone();
            for (&axis, span) in axes.iter().zip(spans) {
                window[axis] = block[axis].start + span.start..block[axis].start + span.start + span.len;
            }
            windows.push(Some(window).filter(|window| points_in(window) > 0)?);
        }
        (windows.len() == sweep.windows).then_some(Walk { sweep, axes, block, windows })
    }

    fn tap(&mut self, walk: &Walk<'_>, access: usize, contents: &[Content]) -> Option<Tap> {
        let (sweep, frame) = (walk.sweep, self.frame_of(walk.sweep, access, contents)?);
        let (buffer, reached) = (sweep.space.reaches[access].buffer?, walk.reach(access, &frame)?);
        let field = self.field_of(contents[buffer], sweep.kernel.buffers[buffer].dtype, frame)?;
        Some(Tap { field, by: self.distance(walk.block_of(access), &reached)? })
    }

    /// What each load of a sweep reads. One that takes little of an input goes straight to memory, unless its tap costs nothing more.
    fn sources(&mut self, walk: &Walk<'_>, contents: &[Content]) -> Option<Vec<Source>> {
        let (sweep, all) = (walk.sweep, self.period.iter().product::<usize>());
        let loads = &sweep.space.reaches[..sweep.space.reaches.len() - sweep.kernel.stores.len()];
        let is_wide = |access: usize| {
            !matches!(loads[access].guard, Guard::Outside(_)) && 2 * points_in(walk.block_of(access)) > all
        };
        let taps = Vec::from_iter((0..loads.len()).map(|access| self.tap(walk, access, contents)));
        let wide = Vec::from_iter((0..loads.len()).filter(|&access| is_wide(access)).filter_map(|access| taps[access]));
        let is_free = |tap: &Tap| {
            let mut earlier = self.stages.iter().flat_map(Placed::taps).chain(wide.iter().copied());
            wide.contains(tap) || (tap.by == [0; 3] && earlier.any(|other| other.field == tap.field))
        };
        let source = |access: usize| {
            let Some(buffer) = loads[access].buffer else { return Some(walk.direct(access, None)) };
            let Content::Input(input) = contents[buffer] else { return taps[access].map(Source::Tap) };
            let direct = || walk.direct(access, Some((input, sweep.kernel.buffers[buffer].dtype)));
            Some(taps[access].filter(is_free).map_or_else(direct, Source::Tap))
        };
        (0..loads.len()).map(source).collect()
    }

    /// Adds a stage, given what each of its buffers holds, unless it does not fit. The earlier ones stay valid either way.
    pub fn add(&mut self, sweep: &'a Sweep, contents: &[Content]) -> Option<&Placed<'a>> {
        let (stores, dtype) = (&sweep.kernel.stores, |buffer: usize| sweep.kernel.buffers[buffer].dtype);
        let frame = self.frame_of(sweep, stores[0].access, contents)?;
        let walk = self.walk(sweep, &frame)?;
        let is_alike = |(store, target): (&Store, usize)| {
            sweep.lens[target] == frame.len() && walk.reach(store.access, &frame).as_ref() == Some(&walk.block)
        };
        let is_whole = walk.block == frame.whole();
        if !stores.iter().zip(sweep.targets()).all(is_alike) || !(is_whole || stores.len() == 1) {
            return None;
        }
        let result = |target: usize| self.add_field(Field { dtype: dtype(target), frame, input: None });
        let results = sweep.targets().map(result).collect::<Option<_>>()?;
        let base = match sweep.targets().next().filter(|_| !is_whole) {
            Some(target) => Some(Tap { field: self.field_of(contents[target], dtype(target), frame)?, by: [0; 3] }),
            None => None,
        };
        let sources = self.sources(&walk, contents)?;
        let operations = distinct_operations(&sweep.kernel.insts, &sources);
        self.stages.push(Placed {
            operations,
            sweep,
            block: walk.block,
            windows: walk.windows,
            sources,
            base,
            results,
        });
        self.stages.last()
    }
}
