//! Draws a loop from a seed.

use super::body::{
    Action, Assignment, Expression, Indices, Operator, Program, Reducer, Region, Through, When, factor_axes,
};
use super::course::{Course, Cut, Extent, Motion};
use crate::samples::Random;

const MIN_STEPS: usize = 30;
const MAX_STEPS: usize = 400;
/// Three times what a stream leaves pending. A short body gets more steps, to come near so many operations.
const ENOUGH_OPERATIONS: usize = 1500;

/// The sizes of a test's loops.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The rows and columns from which a loop's shapes are made.
    pub sides: fn(&mut Random) -> [usize; 2],
    /// No array or operand has more.
    pub most_elements: usize,
    /// The most statements that compute.
    pub statements: usize,
    /// The most steps of a long body.
    pub steps: usize,
}

struct Drawer {
    random: Random,
    most_elements: usize,
    shapes: Vec<Vec<usize>>,
    /// No course turns later than this step.
    horizon: usize,
    /// The loop's counters. Most offsets and lengths that move lie beside one of them.
    counters: Vec<Course>,
    /// Of four offsets or lengths, so many move.
    restlessness: usize,
    /// Whether expressions hold anything but views and arithmetic.
    has_routines: bool,
    /// The array that the current statement writes.
    target: usize,
    operations: usize,
}

fn fixed(shape: &[usize]) -> Vec<Extent> {
    shape.iter().map(|&len| Extent::Fixed(len)).collect()
}

impl Drawer {
    fn one_in(&mut self, count: usize) -> bool {
        self.random.below(count) == 0
    }

    fn array(&mut self) -> usize {
        self.random.below(self.shapes.len())
    }

    fn motion(&mut self) -> Motion {
        match self.random.below(10) {
            0 | 1 => Motion::Cycling { rate: self.random.pick(&[1, 1, 1, 2, 5]), hold: 1 },
            2 => Motion::Cycling { rate: 1, hold: self.random.pick(&[2, 7, 16]) },
            3 => Motion::Rising(0),
            4 => Motion::Rising(self.random.below(self.horizon)),
            5 => Motion::Bouncing,
            6 | 7 => Motion::Crossing,
            8 => Motion::Leaping(self.random.bits() >> 1),
            _ => Motion::Still(self.random.below(4)),
        }
    }

    /// One step, a few, or all from some step on.
    fn stretch(&mut self) -> std::ops::Range<usize> {
        let first = self.random.below(self.horizon);
        first..first + self.random.pick(&[1, 5, 1000, 1000])
    }

    fn new_course(&mut self) -> Course {
        let detour = self.one_in(2).then(|| (self.stretch(), self.motion()));
        Course { motion: self.motion(), detour, nudge: 0, from_end: self.one_in(3) }
    }

    fn moving(&mut self) -> Course {
        if self.one_in(5) {
            return self.new_course();
        }
        let counter = self.random.below(self.counters.len());
        Course { nudge: self.random.pick(&[0, 0, 0, -1, 1, 2]), ..self.counters[counter].clone() }
    }

    /// An offset from 0 to `room`.
    fn offset(&mut self, room: usize) -> Course {
        // A stencil's offsets mostly stay, however the others move.
        if self.random.below(if room > 2 { 4 } else { 16 }) < self.restlessness {
            return self.moving();
        }
        let at = if self.one_in(4) { self.random.below(room + 1) } else { self.random.pick(&[0, 0, 1, 2]) };
        let detour = self.one_in(8).then(|| (self.stretch(), Motion::Still(self.random.below(room + 1))));
        Course { detour, from_end: self.one_in(3), ..Course::still(at) }
    }

    /// A length from `least` to `len`.
    fn extent(&mut self, least: usize, len: usize) -> Extent {
        let most = match self.random.below(6) {
            0 | 1 => len,
            2 | 3 => len.saturating_sub(1 + self.random.below(2)),
            4 => len / 2,
            _ => 1 + self.random.below(len),
        };
        if self.random.below(6) < self.restlessness {
            Extent::Varying { least, most: most.max(1), course: self.moving() }
        } else {
            Extent::Fixed(most.max(1))
        }
    }

    /// One more axis for an expression, which is about as long as some array's.
    fn extra_extent(&mut self, least: usize, beside: &[Extent]) -> Extent {
        let room = self.most_elements / beside.iter().map(Extent::most).product::<usize>();
        let len = self.random.pick(&self.shapes.concat());
        self.extent(least, len.min(room).max(1))
    }

    fn window(&mut self, axis: usize, extent: &Extent, len: usize) -> Cut {
        let mut stride = || self.random.pick(&[1, 1, 1, 1, 1, 1, 2, 3, -1, -1, -2]);
        let (first, second) = (stride(), stride());
        let strides = [first, if self.one_in(6) { second } else { first }];
        let room = if let Extent::Fixed(count) = extent { len - count } else { len };
        Cut::Window { axis, start: self.offset(room), strides, turn: self.random.below(self.horizon) }
    }

    fn region(&mut self, least: usize) -> Region {
        let (array, mut extents, mut cuts) = (self.target, Vec::new(), Vec::new());
        // A block, an element, or some rows and columns.
        let indices_in_two = self.random.pick(&[0, 0, 1, 1, 2]);
        for len in self.shapes[array].clone() {
            if self.random.below(2) < indices_in_two {
                cuts.push(Cut::Index(self.offset(len - 1)));
            } else {
                let extent = self.extent(least, len);
                cuts.push(self.window(extents.len(), &extent, len));
                extents.push(extent);
            }
        }
        Region { array, extents, cuts }
    }

    /// For each axis of an array, the axis of the expression that it gives, if any.
    fn pair_axes(&mut self, array: usize, extents: &[Extent]) -> Vec<Option<usize>> {
        let (shape, is_transposed) = (self.shapes[array].clone(), self.one_in(5));
        let mut given = vec![None; shape.len()];
        for (axis, extent) in extents.iter().enumerate().rev() {
            let free =
                Vec::from_iter((0..shape.len()).filter(|&own| given[own].is_none() && shape[own] >= extent.most()));
            if let Some(&last) = free.last() {
                given[if is_transposed || extents.len() < shape.len() { self.random.pick(&free) } else { last }] =
                    Some(axis);
            }
        }
        given
    }

    fn view(&mut self, extents: &[Extent], depth: usize) -> Expression {
        // The better of two tries, so that few views are mere broadcasts.
        let tries = [if self.one_in(2) { self.target } else { self.array() }, self.array()];
        let tries = tries.map(|array| (array, self.pair_axes(array, extents)));
        let (array, given) = tries.into_iter().rev().max_by_key(|(_, given)| given.iter().flatten().count()).unwrap();
        let shape = self.shapes[array].clone();
        let cut = |(axis, &len): (Option<usize>, &usize)| match axis {
            Some(axis) => self.window(axis, &extents[axis], len),
            None => Cut::Index(self.offset(len - 1)),
        };
        let cuts = given.into_iter().zip(&shape).map(cut).collect();
        let instead = (depth > 0).then(|| self.boxed(&fixed(&shape), depth - 1));
        Expression::View { array, instead, cuts }
    }

    fn indices(&mut self, count: &Extent) -> Indices {
        if self.one_in(4) {
            return Indices::Uploaded(self.random.bits() >> 1);
        }
        Indices::Computed(self.boxed(std::slice::from_ref(count), 0))
    }

    fn boxed(&mut self, extents: &[Extent], depth: usize) -> Box<Expression> {
        Box::new(self.expression(extents, depth))
    }

    fn several<const N: usize>(&mut self, extents: &[Extent], depth: usize) -> Box<[Expression; N]> {
        Box::new([(); N].map(|()| self.expression(extents, depth)))
    }

    fn expression(&mut self, extents: &[Extent], depth: usize) -> Expression {
        if depth == 0 {
            return self.view(extents, 0);
        }
        self.operations += 1;
        let depth = if self.one_in(2) { depth - 1 } else { self.random.below(depth) };
        if self.has_routines && self.one_in(2) {
            return self.routine(extents, depth);
        }
        match self.random.below(14) {
            0..3 => Expression::Scaled(self.offset(8), self.boxed(extents, depth)),
            3 => Expression::IfElse(self.several(extents, depth)),
            4 => {
                let through = self.random.pick(&[Through::Bool, Through::U8, Through::I16, Through::F32]);
                Expression::Cast(through, self.boxed(extents, depth))
            }
            5 => self.view(extents, depth + 1),
            6 if !extents.is_empty() => {
                let (mut fewer, axis) = (extents.to_vec(), self.random.below(extents.len()));
                fewer.remove(axis);
                Expression::Broadcast(axis, self.boxed(&fewer, depth + 1))
            }
            _ => {
                use Operator::{Add, Maximum, Minimum, Multiply, Subtract};
                let operator = self.random.pick(&[Add, Add, Add, Subtract, Subtract, Multiply, Minimum, Maximum]);
                Expression::Binary(operator, self.several(extents, depth))
            }
        }
    }

    /// An expression whose elements each need several of its operand's, or one from elsewhere.
    fn routine(&mut self, extents: &[Extent], depth: usize) -> Expression {
        let reducer =
            self.random.pick(&[Reducer::Sum, Reducer::Sum, Reducer::Sum, Reducer::Min, Reducer::Max, Reducer::Argmin]);
        // An extreme of no elements is an error.
        let least = usize::from(reducer != Reducer::Sum);
        let (mut inner, axis) = (extents.to_vec(), self.random.below(extents.len().max(1)));
        match self.random.below(if extents.is_empty() { 6 } else { 12 }) {
            0..3 if extents.len() <= 3 => {
                let (depth_extent, vector_first) = (self.extra_extent(0, extents), self.one_in(2));
                let factors =
                    factor_axes(extents, depth_extent.clone(), vector_first).map(|own| self.expression(&own, depth));
                Expression::Product { depth: depth_extent, vector_first, factors: Box::new(factors) }
            }
            3 | 4 if extents.is_empty() => {
                for _ in 0..1 + self.random.below(3) {
                    inner.push(self.extra_extent(least, &inner));
                }
                Expression::ReduceAll { reducer, of: self.boxed(&inner, depth), extents: inner }
            }
            0..6 => {
                let (extent, axis) = (self.extra_extent(least, extents), self.random.below(extents.len() + 1));
                inner.insert(axis, extent.clone());
                Expression::Reduce { reducer, axis, extent, of: self.boxed(&inner, depth) }
            }
            6 => Expression::Centred(self.boxed(extents, depth)),
            7 => Expression::Roll { axis, shift: self.offset(8), of: self.boxed(extents, depth) },
            8 => Expression::Concatenate { axis, seam: self.offset(8), parts: self.several(extents, depth) },
            9 => Expression::Cumsum(axis, self.boxed(extents, depth)),
            _ => {
                let count = inner.remove(axis);
                let extent = self.extra_extent(1, &inner);
                inner.insert(axis, extent.clone());
                Expression::Select { axis, extent, indices: self.indices(&count), of: self.boxed(&inner, depth) }
            }
        }
    }

    fn scatter_add(&mut self, depth: usize) -> Option<Action> {
        let region = self.region(1);
        let mut extents = Some(region.extents.clone()).filter(|extents| !extents.is_empty())?;
        let axis = self.random.below(extents.len());
        extents.remove(axis);
        let count = self.extra_extent(0, &extents);
        extents.insert(axis, count.clone());
        let (indices, values) = (self.indices(&count), self.expression(&extents, depth));
        Some(Action::ScatterAdd { region, axis, count, indices, values })
    }

    fn action(&mut self) -> Action {
        if self.one_in(2) {
            self.target = self.array();
        }
        self.operations += 1;
        let (target, depth) = (self.target, self.random.pick(&[0, 1, 1, 2, 2, 3]));
        let (other, shape) = (self.array(), self.shapes[target].clone());
        match self.random.below(16) {
            0 => Action::Fill(self.region(0), self.offset(8)),
            1 if other != target && self.shapes[other] == shape => Action::Swap(target, other),
            2 | 3 => Action::Bind(target, self.expression(&fixed(&shape), depth)),
            choice => {
                let scatter = if choice == 4 && self.has_routines { self.scatter_add(depth) } else { None };
                scatter.unwrap_or_else(|| {
                    let assignment = self.random.pick(&[Assignment::Set, Assignment::Add, Assignment::Subtract]);
                    let region = self.region(0);
                    let value = self.expression(&region.extents, depth);
                    Action::Write(region, assignment, value)
                })
            }
        }
    }

    fn statement(&mut self) -> (When, Action) {
        let when = match self.random.below(12) {
            0 => When::Every(self.random.pick(&[2, 3, 10])),
            1 => When::During(self.stretch()),
            _ => When::Always,
        };
        (when, self.action())
    }

    /// A statement that holds a value.
    fn keeper(&mut self) -> (When, Action) {
        self.target = self.array();
        let extents = if self.one_in(3) { fixed(&self.shapes[self.target]) } else { self.region(0).extents };
        let depth = self.random.below(3);
        let value = self.expression(&extents, depth);
        (When::Every(self.random.pick(&[1, 3, 7, 19, 29])), Action::Keep(extents, value))
    }

    /// A statement that starts work, though seldom.
    fn starter(&mut self, streams: usize) -> (When, Action) {
        let (array, stream, step) = (self.array(), self.random.below(streams), self.random.below(self.horizon));
        let when =
            if self.one_in(2) { When::During(step..step + 1) } else { When::Every(self.random.pick(&[13, 50, 97])) };
        let action = match self.random.below(2 + streams) {
            0 => Action::Read(array),
            1 => Action::Eval(array),
            2 => Action::Flush(stream),
            _ => Action::ToStream { array, stream },
        };
        (when, action)
    }
}

fn shapes(scale: Scale, random: &mut Random) -> Vec<Vec<usize>> {
    let [rows, columns] = (scale.sides)(random);
    let others: [&[usize]; 9] = [
        &[rows, columns],
        &[rows, columns],
        &[columns, rows],
        &[rows + 2, columns + 2],
        &[rows * columns],
        &[3, rows, columns.div_ceil(3)],
        &[rows, 1],
        &[columns],
        &[],
    ];
    let first = random.pick(&others[..6]);
    [first].into_iter().chain((0..random.below(5)).map(|_| random.pick(&others))).map(<[_]>::to_vec).collect()
}

pub fn program(scale: Scale, seed: u64) -> Program {
    let mut random = Random(seed);
    let shapes = shapes(scale, &mut random);
    let stream_count = random.pick(&[1, 1, 1, 1, 1, 2]);
    let streams = shapes.iter().map(|_| random.below(stream_count)).collect();
    let horizon = MIN_STEPS + random.below(scale.steps - MIN_STEPS + 1);
    let mut drawer = Drawer {
        most_elements: scale.most_elements,
        shapes,
        horizon,
        counters: Vec::new(),
        restlessness: random.pick(&[0, 1, 2, 3, 4]),
        has_routines: random.below(3) > 0,
        target: 0,
        operations: 0,
        random,
    };
    drawer.counters = vec![drawer.new_course(), drawer.new_course()];

    let mut body = vec![(When::Always, drawer.action())];
    body.extend((0..drawer.random.below(scale.statements)).map(|_| drawer.statement()));
    let steps = horizon.max(ENOUGH_OPERATIONS / drawer.operations).min(MAX_STEPS);
    let mut extras = Vec::from_iter((0..drawer.random.below(3)).map(|_| drawer.keeper()));
    extras.extend((0..drawer.random.pick(&[0, 0, 0, 1, 2])).map(|_| drawer.starter(stream_count)));
    for extra in extras {
        body.insert(drawer.random.below(body.len() + 1), extra);
    }
    Program { seed, shapes: drawer.shapes, streams, steps, body }
}
