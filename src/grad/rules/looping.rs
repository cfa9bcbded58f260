//! The rule of `iterate`. The loop has kept only its first state. Its steps are taken again to leave a *checkpoint* at the start of
//! each *segment*. From the last segment on, each is then run once more to leave its *history*, and walked back through that.
//!
//! All of this is made of other loops on the device, so it has a gradient in turn.

use std::sync::Arc;

use super::Call;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::exec::Steps;
use crate::grad::backward::Backward;
use crate::grad::total::Reach;
use crate::grad::value::Value;
use crate::handle::{Caller, Handle, Tape, TapedBody, TapedLoop};
use crate::ir::Op;
use crate::layout::Shape;

/// Each array of a history costs a write at each step. Beyond a few, that counts as much as so many bytes.
const FEW_RESIDUALS: usize = 32;
const WRITE_BYTES: usize = 16 << 10;
/// More would not fit an inner loop.
const MAX_RESIDUALS: usize = 2048;

type Values = Vec<Value>;
/// The body of a loop whose state is two lists. It gets the index.
type Body<'a> = &'a mut dyn FnMut(&Value, [Values; 2]) -> Result<[Values; 2]>;

fn handles(values: &[Value]) -> Vec<Handle> {
    values.iter().map(|own| own.0.clone()).collect()
}

/// Takes the cotangents of a step's outputs to those of the wanted inputs. `sums` are added to.
fn pull_back(
    body: &TapedBody,
    is_wanted: &[bool],
    [constants, residuals]: [&[Value]; 2],
    [cotangents, sums]: [Vec<(usize, Value)>; 2],
) -> Result<Vec<Option<Value>>> {
    let tape = Arc::new(Tape::default());
    let [inputs, outputs] = body.entries(&tape, is_wanted, [&handles(constants), &handles(residuals)]);
    let mut backward = Backward::new(tape);
    for (origins, values) in [(&inputs, sums), (&outputs, cotangents)] {
        for (number, g) in values {
            origins[number].iter().for_each(|origin| backward.add(origin, Reach::All, g.clone()));
        }
    }
    drop(outputs);
    backward.run(&inputs)
}

fn give_all(call: &mut Call<'_>, cotangents: impl IntoIterator<Item = (usize, Value)>) {
    cotangents.into_iter().for_each(|(input, g)| call.give(input, |_| g));
}

fn numbered(values: impl IntoIterator<Item = Option<Value>>) -> Vec<(usize, Value)> {
    values.into_iter().enumerate().filter_map(|(number, own)| Some((number, own?))).collect()
}

pub(super) fn one_step(body: &TapedBody, mut call: Call<'_>) -> Result<()> {
    let kept = Vec::from_iter((0..call.kept.len()).map(|own| call.kept(own)));
    let is_wanted = Vec::from_iter((0..call.parents.len()).map(|input| call.wants(input)));
    let cotangents = [numbered(call.cotangents.drain(..)), Vec::new()];
    let cotangents = pull_back(body, &is_wanted, kept.split_at(kept.len() - body.residuals.len()).into(), cotangents)?;
    give_all(&mut call, numbered(cotangents));
    Ok(())
}

pub(super) fn whole_loop(TapedLoop { body, steps }: &TapedLoop, mut call: Call<'_>) -> Result<()> {
    let (states, inputs) = (body.state_len(), body.outlines.len());
    let (first, constants) =
        [0..states, states..inputs].map(|own| Vec::from_iter(own.map(|own| call.kept(own)))).into();

    // An input's cotangent is carried if it depends on a wanted one, and leads to an output that has been used.
    let is_wanted = Vec::from_iter((0..inputs).map(|input| call.wants(input)));
    let (depends, mut is_carried) = (body.dependents(&is_wanted), vec![false; inputs]);
    let mut found = Vec::from_iter((0..states).filter(|&own| call.cotangents[own].is_some()));
    while let Some(input) = found.pop() {
        if (is_wanted[input] || depends.get(input) == Some(&true)) && !std::mem::replace(&mut is_carried[input], true) {
            found.extend(body.sources[..states].get(input).into_iter().flatten());
        }
    }
    let carried = Vec::from_iter((0..inputs).filter(|&input| is_carried[input]));
    if carried.is_empty() {
        return Ok(());
    }
    let like = call.cotangents.iter().flatten().next().expect("an output has been used").clone();
    let reversal = Reversal { body, constants, is_carried, carried, like: like.filled(&[], 0.0) };
    drop(like);
    let last =
        |&input: &usize| call.cotangents.get_mut(input).and_then(Option::take).unwrap_or_else(|| reversal.zeros(input));
    let last = reversal.carried.iter().map(last).collect();
    let cotangents = match *steps {
        Steps::Over(ref indices) => {
            reversal.counted(indices.start, indices.end.abs_diff(indices.start) as usize, first, last)?
        }
        Steps::AtMost(limit) if Caller::is_in_a_body() => reversal.uncounted(&call.kept(inputs), limit, first, last)?,
        Steps::AtMost(limit) => {
            reversal.counted(0, call.kept(inputs).of::<i64>().item()?.min(limit) as usize, first, last)?
        }
    };
    give_all(&mut call, reversal.carried.iter().copied().zip(cotangents));
    Ok(())
}

struct Reversal<'a> {
    body: &'a Arc<TapedBody>,
    constants: Values,
    /// For each input, and the numbers of those. The backward loops carry their cotangents, in that order.
    is_carried: Vec<bool>,
    carried: Vec<usize>,
    /// An array of the stream.
    like: Value,
}

/// Arrays with one more axis in front, which hold an array of each of several steps.
struct Stacks(Values);

impl Stacks {
    fn put(self, place: &Value, arrays: &[Value]) -> Self {
        let put = |(stack, array): (Value, &Value)| match array.len() {
            0 => stack,
            _ => Value(stack.0.with_block(&[(0, &place.0)], &array.insert_axis(0).0)),
        };
        Self(self.0.into_iter().zip(arrays).map(put).collect())
    }

    fn get(&self, place: &Value) -> Values {
        self.0.iter().map(|stack| stack.select(0, place)).collect()
    }
}

impl Reversal<'_> {
    fn zeros(&self, input: usize) -> Value {
        let (shape, dtype) = &self.body.outlines[input];
        self.like.full(shape, Scalar::integer(*dtype, 0))
    }

    fn stacks(&self, len: usize, outlines: &[(Shape, DType)]) -> Stacks {
        let stack =
            |(shape, dtype): &(Shape, DType)| Value(self.like.0.stream().blank(&[&[len], &shape[..]].concat(), *dtype));
        Stacks(outlines.iter().map(stack).collect())
    }

    fn iterate(&self, steps: Steps, [mut first, second]: [Values; 2], body: Body<'_>) -> Result<[Values; 2]> {
        if matches!(&steps, Steps::Over(indices) if indices.is_empty()) {
            return Ok([first, second]);
        }
        let len = first.len();
        let split = |arrays: Vec<Handle>| {
            let mut arrays = arrays.into_iter().map(Value);
            [arrays.by_ref().take(len).collect(), arrays.collect()]
        };
        first.extend(second);
        let state =
            self.like.0.stream().iterate(steps, first.into_iter().map(|own| own.0).collect(), |index, state| {
                Ok(body(&Value(index.clone()), split(state))?.into_iter().flatten().map(|own| own.0).collect())
            });
        state.map(split)
    }

    /// The next state, and the residuals.
    fn forward(&self, index: &Value, state: &[Value]) -> [Values; 2] {
        let mut outputs =
            Vec::from_iter(self.body.step(&index.0, &handles(state), &handles(&self.constants)).into_iter().map(Value));
        let residuals = outputs.split_off(state.len());
        [outputs, residuals]
    }

    fn backward(&self, residuals: &[Value], carried: Values) -> Result<Values> {
        let (cotangents, sums) =
            self.carried.iter().copied().zip(carried).partition(|own| own.0 < self.body.state_len());
        let mut earlier = pull_back(self.body, &self.is_carried, [&self.constants, residuals], [cotangents, sums])?;
        Ok(self.carried.iter().map(|&input| earlier[input].take().unwrap_or_else(|| self.zeros(input))).collect())
    }

    /// For a known number of steps, from the index `start` on.
    fn counted(&self, start: i64, count: usize, first: Values, last: Values) -> Result<Values> {
        let over = |count: usize| Steps::Over(0..count as i64);
        let number = |number: i64| Scalar::integer(DType::I64, number.into());
        let bytes =
            |outlines: &[(Shape, DType)]| outlines.iter().map(|own| own.0.product() * own.1.size()).sum::<usize>();
        let states = &self.body.outlines[..first.len()];
        let residuals =
            Vec::from_iter(self.body.residuals.iter().map(|(distinct, _, dtype)| (distinct.clone(), *dtype)));
        let writes = residuals.len().saturating_sub(FEW_RESIDUALS) * WRITE_BYTES;
        let holds_states = bytes(&residuals) + writes > bytes(states) || residuals.len() > MAX_RESIDUALS;
        let held = if holds_states { states } else { &residuals };

        // With this length the checkpoints take as much memory as the history does.
        let len =
            ((count as f64 * bytes(states) as f64 / bytes(held) as f64).sqrt().ceil() as usize).clamp(1, count.max(1));
        let earlier = count.saturating_sub(1) / len;
        let start_of = |segment: &Value| segment * number(len as i64) + number(start);
        let mut advance = |segment: &Value, [state, checkpoints]: [Values; 2]| {
            let checkpoints = Stacks(checkpoints).put(segment, &state).0;
            let mut step = |k: &Value, [state, none]: [Values; 2]| {
                Ok([self.forward(&(start_of(segment) + k), &state)[0].clone(), none])
            };
            let [state, _] = self.iterate(over(len), [state, Vec::new()], &mut step)?;
            Ok([state, checkpoints])
        };
        let [state, checkpoints] =
            self.iterate(over(earlier), [first, self.stacks(earlier, states).0], &mut advance)?;

        let reverse = |segment: &Value, len: usize, state: Values, [carried, history]: [Values; 2]| {
            let mut record = |k: &Value, [state, history]: [Values; 2]| {
                let [next, residuals] = self.forward(&(start_of(segment) + k), &state);
                let distinct =
                    |(own, (shape, _)): (&Value, &(Shape, _))| own.rearranged(|layout| layout.shape.clone_from(shape));
                let kept = if holds_states { state } else { residuals.iter().zip(held).map(distinct).collect() };
                Ok([next, Stacks(history).put(k, &kept).0])
            };
            let steps = over(if held.is_empty() { 0 } else { len });
            let history = Stacks(self.iterate(steps, [state, history], &mut record).map(|[_, history]| history)?);
            let mut step = |k: &Value, [carried, none]: [Values; 2]| {
                let k = (len - 1) as f64 - k;
                let residuals = match history.get(&k) {
                    state if holds_states => self.forward(&(start_of(segment) + k), &state)[1].clone(),
                    kept => {
                        kept.iter().zip(&self.body.residuals).map(|(own, outline)| own.broadcast(&outline.1)).collect()
                    }
                };
                Ok([self.backward(&residuals, carried)?, none])
            };
            let [carried, _] = self.iterate(over(len), [carried, Vec::new()], &mut step)?;
            Ok([carried, history.0])
        };
        let (checkpoints, last_segment) = (Stacks(checkpoints), self.like.full(&[], number(earlier as i64)));
        let carried = reverse(&last_segment, count - earlier * len, state, [last, self.stacks(len, held).0])?;
        let [carried, _] = self.iterate(over(earlier), carried, &mut |done, carried| {
            let segment = (earlier - 1) as f64 - done;
            reverse(&segment, len, checkpoints.get(&segment), carried)
        })?;
        Ok(carried)
    }

    /// In the body of another loop, the number of steps is not known. So each state is computed anew from the first.
    fn uncounted(&self, wanted: &Value, limit: i64, first: Values, last: Values) -> Result<Values> {
        let count = wanted.binary(Op::Minimum, Scalar::integer(DType::I64, limit.into()));
        let [_, carried] = self.iterate(Steps::AtMost(limit), [vec![count], last], &mut |done, [count, carried]| {
            let index = &count[0] - 1.0 - done;
            let mut step = |k: &Value, [count, state]: [Values; 2]| Ok([count, self.forward(k, &state)[0].clone()]);
            let [_, state] = self.iterate(Steps::AtMost(limit), [vec![index.clone()], first.clone()], &mut step)?;
            Ok([count, self.backward(&self.forward(&index, &state)[1], carried)?])
        })?;
        Ok(carried)
    }
}
