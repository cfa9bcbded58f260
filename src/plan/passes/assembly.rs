//! Puts a pass into the IR, and its lengths and offsets into words.

use std::ops::Range;

use super::super::tune::NARROW_LIMIT;
use super::frame::{Block, Frame, points_in};
use super::placing::{Direct, Placed, Source, Torus};
use super::schedule::Schedule;
use super::tiling::Tiling;
use crate::dtype::DType;
use crate::ir::pass::{Field, Memory, Pass, Read, Shift, Stage, X, Y, Z, head};
use crate::ir::{Buffer, Expr, Inst, Op, Word, header};

/// A pass with the arguments and the size of its launch. Its buffers are the inputs, and then the outputs.
pub(crate) struct PlannedPass {
    pub pass: Pass,
    /// Its scalars are still to be set.
    pub words: Vec<u64>,
    pub groups: usize,
    /// By the numbers that the chain's caller has given them.
    pub inputs: Vec<usize>,
    pub output_bytes: Vec<usize>,
    pub sweeps: Vec<Covered>,
}

/// One of the sweeps that a pass stands for.
pub(crate) struct Covered {
    pub scalars: Range<Word>,
    /// For each of its results, the output that has it. `None` for one that is gone when the pass ends.
    pub outputs: Vec<Option<usize>>,
}

/// For each axis that a window limits, its points there.
type Limits = [Option<Range<usize>>; 3];

struct Assembler<'a> {
    torus: &'a Torus<'a>,
    schedule: &'a Schedule,
    words: Vec<u64>,
    /// The number of each of the torus's fields among those that are needed.
    numbers: Vec<usize>,
    inputs: Vec<(usize, DType)>,
    frames: Vec<(Frame, Word)>,
    windows: Vec<(Limits, [Option<Word>; 3])>,
}

pub(super) fn assemble(torus: &Torus<'_>, schedule: &Schedule, tiling: &Tiling) -> PlannedPass {
    let mut words = vec![0; head::LEN];
    words[head::PERIOD..][..3].copy_from_slice(&schedule.period.map(|len| len as u64));
    (words[head::TILES_ACROSS], words[head::TILES]) =
        (tiling.tiles[1] as u64, (tiling.tiles[0] * tiling.tiles[1]) as u64);
    words[head::ROWS] = tiling.rows as u64;
    let numbers = schedule.timings.iter().scan(0, |next, own| Some((*next, *next += usize::from(own.is_some())).0));
    let (inputs, frames, windows) = Default::default();
    let mut own = Assembler { torus, schedule, words, numbers: numbers.collect(), inputs, frames, windows };

    let (mut stages, mut sweeps, mut longest) = (Vec::new(), Vec::new(), schedule.period.iter().product());
    for (number, placed) in torus.stages[..schedule.stages].iter().enumerate() {
        let scalars = own.words.len()..own.words.len() + placed.sweep.scalar_words;
        own.words.resize(scalars.end, 0);
        stages.extend(schedule.needs(placed).then(|| own.stage(number, scalars.start)));
        let output = |field: &usize| schedule.kept.iter().position(|kept| kept == field);
        sweeps.push(Covered { scalars, outputs: placed.results.iter().map(output).collect() });
        longest = placed.sweep.furthest_offset().max(longest);
    }
    let needed = (0..schedule.timings.len()).filter(|&field| schedule.timings[field].is_some());
    // All inputs get their numbers before the outputs do.
    for field in needed.clone().map(|field| &torus.fields[field]) {
        field.input.inspect(|&buffer| _ = own.input((buffer, field.dtype)));
    }
    let fields = needed.map(|field| own.field(field)).collect();
    let shifts = schedule.shifts.iter().map(|&shift| Shift { field: own.numbers[shift.field], ..shift }).collect();
    let outputs = schedule.kept.iter().map(|&field| &torus.fields[field]);
    let buffers = own.inputs.iter().map(|&(_, dtype)| Buffer { dtype, written: false });
    let pass = Pass {
        stages,
        fields,
        shifts,
        buffers: buffers.chain(outputs.clone().map(|field| Buffer { dtype: field.dtype, written: true })).collect(),
        windows: own.windows.iter().map(|window| window.1).collect(),
        tile: tiling.tile,
        lead: schedule.lead,
        trail: schedule.trail,
        course: torus.home.course,
        narrow: longest < NARROW_LIMIT / 2,
        words: own.words.len(),
    };
    PlannedPass {
        pass,
        words: own.words,
        groups: tiling.tiles[0] * tiling.tiles[1] * schedule.period[Z].div_ceil(tiling.rows),
        inputs: own.inputs.iter().map(|input| input.0).collect(),
        output_bytes: outputs.map(|field| field.frame.len() * field.dtype.size()).collect(),
        sweeps,
    }
}

/// The place of the first item that `is_it`. If there is none, one is added.
fn place_in<T>(items: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    items.iter().position(is_it).unwrap_or_else(|| (items.len(), items.push(new())).0)
}

/// Appends some words, and gives the first.
fn add_words(words: &mut Vec<u64>, new: impl IntoIterator<Item = usize>) -> Word {
    (words.len(), words.extend(new.into_iter().map(|word| word as u64))).0
}

impl Assembler<'_> {
    fn input(&mut self, input: (usize, DType)) -> usize {
        place_in(&mut self.inputs, |own| *own == input, || input)
    }

    fn field(&mut self, number: usize) -> Field {
        let (field, timing) = (&self.torus.fields[number], self.schedule.timing(number));
        let output = self.schedule.kept.iter().position(|&kept| kept == number).map(|own| self.inputs.len() + own);
        let memory = output.or_else(|| Some(self.input((field.input?, field.dtype)))).map(|buffer| {
            let new =
                || (field.frame, add_words(&mut self.words, field.frame.lens.into_iter().chain(field.frame.strides)));
            let place = place_in(&mut self.frames, |own| own.0 == field.frame, new);
            Memory { buffer, frame: self.frames[place].1 }
        });
        Field { dtype: field.dtype, lag: timing.lag, depth: timing.depth, shown: timing.shown, memory }
    }

    /// The window that tells a block from the rest of another. Stages share it, and with it their tests.
    fn window(&mut self, block: &Block, within: &Block) -> usize {
        debug_assert!(points_in(block) <= points_in(within));
        let limits = [Z, Y, X].map(|axis| Some(block[axis].clone()).filter(|range| *range != within[axis]));
        let words = |range: Option<Range<usize>>| range.map(|own| add_words(&mut self.words, [own.start, own.len()]));
        place_in(&mut self.windows, |own| own.0 == limits, || (limits.clone(), limits.clone().map(words)))
    }

    fn read(&mut self, placed: &Placed<'_>, source: &Source) -> Read {
        let Direct { input, offset, strides, inside, outside } = match source {
            Source::Direct(direct) => &**direct,
            Source::Tap(tap) => {
                return match self.schedule.read(placed, *tap) {
                    Read::Field(field, age) => Read::Field(self.numbers[field], age),
                    shift => shift,
                };
            }
        };
        Read::Direct {
            buffer: input.map(|input| self.input(input)),
            words: add_words(&mut self.words, [offset].into_iter().chain(strides).map(|&word| word as usize)),
            inside: inside.as_ref().map(|block| self.window(block, &self.schedule.period.map(|len| 0..len))),
            outside: outside.as_ref().map(|block| self.window(block, &placed.block)),
        }
    }

    fn stage(&mut self, number: usize, first_scalar: Word) -> Stage {
        let (placed, trades) = (&self.torus.stages[number], self.schedule.trades.iter());
        let shown = trades.filter(|trade| trade.0 == number).flat_map(|trade| &trade.1);
        let shows = shown.map(|&field| self.numbers[field]).collect();
        let kernel = &placed.sweep.kernel;
        let mut reads = Vec::from_iter(placed.sources.iter().map(|source| self.read(placed, source)));
        let mut insts = kernel.insts.clone();
        for inst in &mut insts {
            match &mut inst.expr {
                Expr::Argument(word) => *word += first_scalar - header::LEN,
                Expr::Inside(window) => *window = self.window(&placed.windows[*window], &placed.block),
                _ => (),
            }
        }
        let results =
            placed.results.iter().zip(&kernel.stores).map(|(&field, store)| (self.numbers[field], store.value));
        let mut results = Vec::from_iter(results);
        if let Some(base) = placed.base {
            let (field, first) = (&self.torus.fields[base.field], insts.len());
            insts.extend([
                Inst { expr: Expr::Inside(self.window(&placed.block, &field.frame.whole())), dtype: DType::Bool },
                Inst { expr: Expr::Load(reads.len()), dtype: field.dtype },
                Inst { expr: Expr::Apply(Op::Select, [first, results[0].1, first + 1]), dtype: field.dtype },
            ]);
            reads.push(self.read(placed, &Source::Tap(base)));
            results[0].1 = first + 2;
        }
        Stage { shows, insts, reads, results }
    }
}
