//! Runs a loop on a device and on the host together, and compares what is left.
//! Invariant: only the statements `Read`, `Eval`, `Flush` and `ToStream` ask for work to start before the loop ends.

use std::collections::VecDeque;

use ndarray::{ArrayD, SliceInfoElem};
use offload_array::prelude::*;

use super::body::{Action, Assignment, Expression, Indices, Operator, Program, Reducer, Region, factor_axes};
use super::course::{Clock, Cut, shape_at, slice_at};
use super::twin::{Picks, Twin, Whole};
use crate::samples::Random;
use crate::support::Outcome;

const MAX_KEPT: usize = 5;

struct Machine<T> {
    streams: [Stream; 2],
    arrays: Vec<Twin<T>>,
    /// The latest values of `Keep`, each with its step.
    kept: VecDeque<(usize, Twin<T>)>,
    /// The sum of the earlier ones. It shows a wrong value that later steps have overwritten.
    ledger: Twin<T>,
    clock: Clock,
}

impl<T: Whole> Machine<T> {
    fn picks(&self, indices: &Indices, count: usize, len: usize) -> Picks {
        match indices {
            Indices::Computed(values) => self.value(values, &[count]).into_picks(len),
            Indices::Uploaded(seed) => {
                let mut random = Random(seed + self.clock.step as u64);
                let picks = Vec::from_iter((0..count).map(|_| random.below(len)));
                (self.streams[0].array(&Vec::from_iter(picks.iter().map(|&pick| pick as i64))).unwrap(), picks)
            }
        }
    }

    fn view(&self, whole: Twin<T>, cuts: &[Cut], shape: &[usize]) -> Twin<T> {
        let slice = slice_at(cuts, whole.host.shape(), shape, self.clock);
        let axes = cuts.iter().filter_map(|cut| if let Cut::Window { axis, .. } = cut { Some(*axis) } else { None });
        whole.slice(&slice).spread(&Vec::from_iter(axes), shape)
    }

    fn value(&self, expression: &Expression, shape: &[usize]) -> Twin<T> {
        let (clock, alike, mut inner) = (self.clock, |part| self.value(part, shape), shape.to_vec());
        match expression {
            Expression::View { array, instead, cuts } => {
                let whole = &self.arrays[*array];
                let whole = instead.as_ref().map_or_else(|| whole.clone(), |own| self.value(own, whole.host.shape()));
                self.view(whole, cuts, shape)
            }
            Expression::Scaled(course, of) => {
                let scalar = course.at(clock, 8) as i64;
                alike(of).scaled(2 * scalar - 3, scalar + 1)
            }
            Expression::Binary(operator, parts) => alike(&parts[0]).combine(*operator, alike(&parts[1])),
            Expression::IfElse(parts) => alike(&parts[0]).if_less(alike(&parts[1]), alike(&parts[2])),
            Expression::Centred(of) => {
                let value = alike(of);
                value.clone().combine(Operator::Subtract, value.reduce_all(Reducer::Sum))
            }
            Expression::Broadcast(axis, of) => {
                inner.remove(*axis);
                self.value(of, &inner).spread(&Vec::from_iter((0..shape.len()).filter(|own| own != axis)), shape)
            }
            Expression::Reduce { reducer, axis, extent, of } => {
                inner.insert(*axis, extent.at(clock));
                self.value(of, &inner).reduce(*reducer, Axis(*axis))
            }
            Expression::ReduceAll { reducer, extents, of } => {
                self.value(of, &shape_at(extents, clock)).reduce_all(*reducer)
            }
            Expression::Product { depth, vector_first, factors } => {
                let [left, right] = factor_axes(shape, depth.at(clock), *vector_first);
                self.value(&factors[0], &left).product(self.value(&factors[1], &right), depth.at(clock), shape)
            }
            Expression::Roll { axis, shift, of } => alike(of).roll(Axis(*axis), shift.at(clock, 8) as isize - 1),
            Expression::Concatenate { axis, seam, parts } => {
                alike(&parts[0]).join(alike(&parts[1]), Axis(*axis), seam.at(clock, shape[*axis]))
            }
            Expression::Select { axis, extent, indices, of } => {
                inner[*axis] = extent.at(clock);
                self.value(of, &inner).select(Axis(*axis), self.picks(indices, shape[*axis], inner[*axis]))
            }
            Expression::Cumsum(axis, of) => alike(of).cumsum(Axis(*axis)),
            Expression::Cast(through, of) => alike(of).cast_through(*through),
        }
    }

    /// A region's slice and shape at this step.
    fn locate(&self, region: &Region) -> (Vec<SliceInfoElem>, Vec<usize>) {
        let shape = shape_at(&region.extents, self.clock);
        (slice_at(&region.cuts, self.arrays[region.array].host.shape(), &shape, self.clock), shape)
    }

    /// Makes the values of a slice small, if adding half the type's limit could take them beyond it.
    fn make_room(&mut self, array: usize, slice: &[SliceInfoElem]) {
        let Twin { array, host } = &mut self.arrays[array];
        if host.slice(slice).iter().any(|value| value.abs() > T::LIMIT / 2) {
            array.slice_rem_assign(slice, T::small(251));
            host.slice_mut(slice).mapv_inplace(|value| value % 251);
        }
    }

    fn write(&mut self, region: &Region, assignment: Assignment, value: &Expression) {
        let (slice, shape) = self.locate(region);
        let (slice, mut value) = (&slice[..], self.value(value, &shape));
        if assignment != Assignment::Set {
            value = value.summable(2);
            self.make_room(region.array, slice);
        }
        // A view of the target would make ndarray copy all of it.
        let (right, values) = (value.array, value.host.to_owned());
        drop(value.host);
        let Twin { array, host } = &mut self.arrays[region.array];
        let is_whole = slice.iter().zip(host.shape()).all(|(cut, &len)| *cut == (0..len).into());
        match assignment {
            Assignment::Set => array.slice_assign(slice, right),
            Assignment::Add if is_whole => *array += right,
            Assignment::Add => array.slice_add_assign(slice, right),
            Assignment::Subtract if is_whole => *array -= right,
            Assignment::Subtract => array.slice_sub_assign(slice, right),
        }
        host.slice_mut(slice).zip_mut_with(&values, |old, &new| match assignment {
            Assignment::Set => *old = new,
            Assignment::Add => *old += new,
            Assignment::Subtract => *old -= new,
        });
    }

    fn keep(&mut self, value: Twin<T>) {
        self.kept.push_back((self.clock.step, value));
        if self.kept.len() > MAX_KEPT {
            let (_, oldest) = self.kept.pop_front().unwrap();
            self.ledger = self.ledger.clone().combine(Operator::Add, oldest.reduce_all(Reducer::Sum));
        }
    }

    fn perform(&mut self, action: &Action) -> Outcome {
        match action {
            Action::Write(region, assignment, value) => self.write(region, *assignment, value),
            Action::Fill(region, course) => {
                let ((slice, _), scalar) = (self.locate(region), course.at(self.clock, 100) as i64);
                let Twin { array, host } = &mut self.arrays[region.array];
                array.slice_assign(&slice[..], T::small(scalar));
                host.slice_mut(&slice[..]).fill(scalar);
            }
            Action::ScatterAdd { region, axis, count, indices, values } => {
                let ((slice, mut shape), count, axis) = (self.locate(region), count.at(self.clock), Axis(*axis));
                let (indices, picks) = self.picks(indices, count, std::mem::replace(&mut shape[axis.0], count));
                let values = self.value(values, &shape).summable(2 * count);
                self.make_room(region.array, &slice);
                let Twin { array, host } = &mut self.arrays[region.array];
                array.slice_mut(&slice[..]).scatter_add(axis, indices, values.array);
                let mut part = host.slice_mut(&slice[..]);
                for (pick, lane) in picks.into_iter().zip(values.host.axis_iter(axis)) {
                    part.index_axis_mut(axis, pick).zip_mut_with(&lane, |sum, value| *sum += value);
                }
            }
            Action::Bind(array, value) => self.arrays[*array] = self.value(value, self.arrays[*array].host.shape()),
            Action::Swap(first, second) => self.arrays.swap(*first, *second),
            Action::Keep(extents, value) => self.keep(self.value(value, &shape_at(extents, self.clock))),
            Action::Read(array) => {
                self.arrays[*array].check(&format!("array {array}, at step {},", self.clock.step))?
            }
            Action::Eval(array) => self.arrays[*array].array.eval()?,
            Action::Flush(stream) => self.streams[*stream].flush()?,
            Action::ToStream { array, stream } => {
                let array = &mut self.arrays[*array].array;
                *array = array.to_stream(&self.streams[*stream])?;
            }
        }
        Ok(())
    }
}

pub fn run<T: Whole>(device: &Device, program: &Program) -> Outcome {
    let (streams, mut random) = ([device.new_stream()?, device.new_stream()?], Random(!program.seed));
    let mut create = |shape: &[usize], stream: usize| {
        Twin::upload(&streams[stream], ArrayD::from_shape_simple_fn(shape, || random.below(201) as i64 - 100))
    };
    let arrays = program.shapes.iter().zip(&program.streams).map(|(shape, &stream)| create(shape, stream));
    let (arrays, ledger) = (arrays.collect::<Outcome<_>>()?, create(&[], 0)?);
    let clock = Clock { step: 0, steps: program.steps };
    let mut machine = Machine::<T> { streams, arrays, kept: VecDeque::new(), ledger, clock };
    for step in 0..program.steps {
        machine.clock.step = step;
        for (_, action) in program.body.iter().filter(|(when, _)| when.holds(step)) {
            machine.perform(action)?;
        }
    }
    // The kept values come last, so that the writes which they must not see have been done.
    for (number, array) in machine.arrays.iter().enumerate() {
        array.check(&format!("array {number}"))?;
    }
    for (step, value) in &machine.kept {
        value.check(&format!("the value kept at step {step}"))?;
    }
    machine.ledger.check("the sum of the values kept earlier")?;
    Ok(machine.streams.iter().try_for_each(Stream::sync)?)
}
