//! One thread's state, and the statements that touch no array.
//! Invariant: an access is made only for lanes whose guard holds, so each active one is in range.

use super::affine::{Affine, Known};
use super::races::Races;
use super::{Lockstep, global};
use crate::backend::cpu::loops::{GROUP, Source, loop_for, splat};
use crate::backend::cpu::scratch::Scratch;
use crate::dtype::DType;
use crate::ir::procedure::{Formula, Id, Site, Space, Statement};
use crate::ir::{Fault, Op, Value};

/// What a register stands for.
#[derive(Clone, Copy)]
struct Held {
    /// In the register, or in an array that nothing writes. `None` until an affine value is written out.
    source: Option<Source>,
    affine: Option<Affine>,
    /// Of a variable: the number of lanes that were active when it was made. No other lane ever reads it.
    owners: usize,
}

pub(super) struct Runner<'a> {
    pub program: &'a Lockstep,
    words: &'a [u64],
    /// The registers, then the local and private arrays.
    scratch: Scratch,
    held: Vec<Held>,
    pub arrays: Vec<*mut u8>,
    pub origin: [usize; 3],
    pub extents: [usize; 3],
    pub lanes: usize,
    /// 1 for each lane that runs the present statement, and their number.
    pub mask: Vec<u8>,
    pub active: usize,
    spare_masks: Vec<Vec<u8>>,
    pub races: Option<Races>,
    /// The block's first fault.
    pub fault: Option<Fault>,
}

impl<'a> Runner<'a> {
    /// # Safety
    /// The buffers and the words must be those of a launch of the program.
    pub unsafe fn new(program: &'a Lockstep, buffers: &[usize], words: &'a [u64]) -> Self {
        let Lockstep { procedure, registers, capacity, element_bytes, .. } = program;
        let (mut bytes, mut buffers) = (registers.count * capacity * element_bytes, buffers.iter());
        let places = procedure.arrays.iter().map(|array| {
            let start = bytes;
            bytes += match array.space {
                Space::Private(len) => len * capacity * array.dtype.size(),
                _ => array.local_bytes(),
            };
            (array.space, start)
        });
        let (places, scratch) = (places.collect::<Vec<_>>(), Scratch::new(bytes));
        let address = |(space, start): (Space, usize)| match space {
            Space::Global { .. } => *buffers.next().expect("each global array has a buffer") as *mut u8,
            _ => scratch.start.wrapping_add(start),
        };
        Self {
            program,
            words,
            arrays: places.into_iter().map(address).collect(),
            scratch,
            held: vec![Held { source: None, affine: None, owners: 0 }; registers.count],
            origin: [0; 3],
            extents: [0; 3],
            lanes: 0,
            mask: vec![1; *capacity],
            active: 0,
            spare_masks: Vec::new(),
            fault: None,
            races: procedure.finds_races.then(|| Races::new(global(words))),
        }
    }

    pub fn run_block(&mut self, origin: [usize; 3], extents: [usize; 3]) -> Option<Fault> {
        (self.origin, self.extents, self.lanes) = (origin, extents, extents.iter().product());
        self.active = self.lanes;
        for register in 0..self.program.registers.variables {
            let source = Some(Source { start: self.address(register), mask: 0 });
            self.held[register] = Held { source, affine: None, owners: self.lanes };
        }
        self.races.iter_mut().for_each(Races::start_block);
        self.run(&self.program.procedure.body);
        self.fault.take()
    }

    fn address(&self, register: usize) -> *mut u8 {
        self.scratch.start.wrapping_add(register * self.program.capacity * self.program.element_bytes)
    }

    pub fn register(&self, value: Value) -> *mut u8 {
        self.address(self.program.registers.of[value])
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.program.procedure.types[value]
    }

    fn held(&mut self, value: Value) -> &mut Held {
        &mut self.held[self.program.registers.of[value]]
    }

    pub fn set(&mut self, value: Value, source: Source) {
        (self.held(value).source, self.held(value).affine) = (Some(source), None);
    }

    #[inline(always)]
    fn set_known(&mut self, value: Value, known: Known) {
        match known {
            Known::Number(affine) => (self.held(value).source, self.held(value).affine) = (None, Some(affine)),
            Known::Truth(truth) => self.set(value, splat(1, &u8::from(truth), self.register(value))),
        }
    }

    pub fn affine(&mut self, value: Value) -> Option<Affine> {
        let (is_index, Held { source, affine, .. }) = (self.dtype(value) == DType::I64, *self.held(value));
        let single = || source.filter(|source| is_index && source.mask == 0);
        // SAFETY: the source holds an `i64`.
        affine.or_else(|| single().map(|source| Affine::uniform(unsafe { source.element(0) })))
    }

    /// A value's lanes, written out if they are not yet.
    pub fn source(&mut self, value: Value) -> Source {
        let (register, extents, held) = (self.register(value), self.extents, self.held(value));
        *held.source.get_or_insert_with(|| {
            let affine = held.affine.expect("a value is set before it is used");
            if let Some(constant) = affine.constant() {
                return splat(size_of::<i64>(), (&raw const constant).cast(), register);
            }
            // SAFETY: the register holds an `i64` for each lane.
            affine.for_each(extents, |lane, number| unsafe { register.cast::<i64>().add(lane).write(number) });
            Source { start: register, mask: usize::MAX }
        })
    }

    /// The value of a condition that is the same in every lane.
    fn truth(&mut self, condition: Value) -> Option<bool> {
        // SAFETY: the source holds a byte.
        Some(self.source(condition))
            .filter(|source| source.mask == 0)
            .map(|source| unsafe { source.element::<u8>(0) } != 0)
    }

    /// Calls `each` with each active lane and its index, scaled and moved on by `step` for each lane.
    #[inline(always)]
    pub fn for_each_index(&mut self, index: Value, (scale, step): (i64, i64), mut each: impl FnMut(usize, i64)) {
        if let Some(affine) = self.affine(index).filter(|_| self.active == self.lanes) {
            return affine.times(scale).plus(Affine::lanes(self.extents).times(step)).for_each(self.extents, each);
        }
        let indices = self.source(index);
        for lane in (0..self.lanes).filter(|&lane| self.mask[lane] != 0) {
            // SAFETY: the source holds an `i64` for each lane.
            each(lane, unsafe { indices.element::<i64>(lane) } * scale + lane as i64 * step);
        }
    }

    fn run(&mut self, block: &[Statement]) {
        for statement in block {
            match statement.element().and_then(|element| element.guard).filter(|_| self.fault.is_some()) {
                Some(guard) => self.run_guarded(statement, guard),
                None => self.step(statement),
            }
        }
    }

    /// Runs an access in a block that has failed a check. Lanes that are out of range get 0.
    #[cold]
    fn run_guarded(&mut self, statement: &Statement, guard: Value) {
        if let Statement::Let(value, _) = *statement {
            let register = self.register(value);
            // SAFETY: the register holds so many bytes.
            unsafe { register.write_bytes(0, self.program.capacity * self.dtype(value).size()) };
            self.set(value, Source { start: register, mask: usize::MAX });
        }
        self.run_where(guard, true, &mut |runner| runner.step(statement));
    }

    fn step(&mut self, statement: &Statement) {
        if let Some(element) = statement.element().filter(|_| self.races.is_some() && self.fault.is_none()) {
            self.watch(statement, element);
        }
        match statement {
            &Statement::Let(value, formula) => {
                self.compute(value, formula);
                self.held(value).owners = self.active;
            }
            &Statement::Assign(variable, value) => self.assign(variable, value),
            &Statement::Store(element, value) => self.store(element, value),
            Statement::If { condition, then, otherwise } => {
                for (truth, branch) in [(true, then), (false, otherwise)].into_iter().filter(|own| !own.1.is_empty()) {
                    self.run_where(*condition, truth, &mut |runner| runner.run(branch));
                }
            }
            Statement::Loop { head, condition, body, ends_on_fault } => self.masked(&mut |runner| {
                runner.run(head);
                let has_ended = |runner: &Self| *ends_on_fault && runner.fault.is_some();
                while !has_ended(runner) && runner.truth(*condition).unwrap_or_else(|| runner.narrow(*condition, 1)) {
                    runner.run(body);
                    runner.run(head);
                }
            }),
            Statement::Barrier(_) => self.races.iter_mut().for_each(Races::pass_barrier),
            Statement::Clear(_) => unreachable!("it has become a loop"),
        }
    }

    /// Runs `work` for the active lanes whose condition is as wanted, if there are any.
    fn run_where(&mut self, condition: Value, wanted: bool, work: &mut dyn FnMut(&mut Self)) {
        match self.truth(condition) {
            Some(truth) if truth == wanted => work(self),
            Some(_) => (),
            None => self.masked(&mut |runner| {
                if runner.narrow(condition, wanted.into()) {
                    work(runner);
                }
            }),
        }
    }

    /// Runs `work`, and then makes the lanes that it has stopped active again.
    fn masked(&mut self, work: &mut dyn FnMut(&mut Self)) {
        let (mut saved, active) = (self.spare_masks.pop().unwrap_or_default(), self.active);
        saved.clone_from(&self.mask);
        work(self);
        self.spare_masks.push(std::mem::replace(&mut self.mask, saved));
        self.active = active;
    }

    /// Stops the lanes whose condition, which is not uniform, is not `wanted`. Tells whether any is left.
    fn narrow(&mut self, condition: Value, wanted: u8) -> bool {
        // SAFETY: the source holds a byte for each lane.
        let truths = unsafe { std::slice::from_raw_parts(self.source(condition).start, self.lanes) };
        let mut active = 0_u32;
        for (flag, &truth) in self.mask.iter_mut().zip(truths) {
            *flag &= u8::from(truth == wanted);
            active += u32::from(*flag);
        }
        self.active = active as usize;
        active > 0
    }

    fn compute(&mut self, value: Value, formula: Formula) {
        let (size, register) = (self.dtype(value).size(), self.register(value));
        match formula {
            Formula::Apply(op, operands) => self.apply(value, op, operands),
            Formula::Literal(scalar) => self.set(value, splat(size, scalar.words().as_ptr().cast(), register)),
            Formula::Argument(word) => self.set(value, splat(size, self.words[word..].as_ptr().cast(), register)),
            Formula::Id(id, axis) => self.identify(value, id, axis),
            Formula::Copy(original) => self.copy(value, original),
            Formula::Check { index, len, site } => self.check(value, index, len, site),
            Formula::Load(element) => self.load(value, element),
            Formula::Atomic(op, element, operand) => self.change(value, op, element, operand),
        }
    }

    fn apply(&mut self, value: Value, op: Op, operands: [Value; 3]) {
        if op == Op::Select
            && let Some(truth) = self.truth(operands[0])
        {
            return self.copy(value, operands[if truth { 1 } else { 2 }]);
        }
        if op.arity() == 2
            && let (Some(left), Some(right)) = (self.affine(operands[0]), self.affine(operands[1]))
            && let Some(known) = left.combine(op, right, self.extents)
        {
            return self.set_known(value, known);
        }
        let sources: [Source; 3] = std::array::from_fn(|k| self.source(operands[k.min(op.arity() - 1)]));
        let (mask, register) = (sources.iter().fold(0, |mask, source| mask | source.mask), self.register(value));
        let apply = loop_for(op, self.dtype(operands[0]), self.dtype(value));
        // SAFETY: every source and the register hold the lanes, rounded up to whole groups.
        unsafe { apply(if mask == 0 { GROUP } else { self.lanes }, &sources, register, std::ptr::null()) };
        self.set(value, Source { start: register, mask });
    }

    fn identify(&mut self, value: Value, id: Id, axis: usize) {
        let (global, local) = (global(self.words)[axis], self.program.procedure.group[axis]);
        let (origin, extents) = (self.origin[axis], self.extents);
        let is_in_one_group = origin % local + extents[axis] <= local;
        let affine = match id {
            Id::Global => Affine::along(axis, origin, extents),
            Id::Local if is_in_one_group => Affine::along(axis, origin % local, extents),
            Id::Group if is_in_one_group => Affine::uniform((origin / local) as i64),
            Id::Local | Id::Group => {
                let (register, local) = (self.register(value), local as i64);
                Affine::along(axis, origin, extents).for_each(extents, |lane, number| {
                    let part = if id == Id::Local { number % local } else { number / local };
                    // SAFETY: the register holds an `i64` for each lane.
                    unsafe { register.cast::<i64>().add(lane).write(part) };
                });
                return self.set(value, Source { start: register, mask: usize::MAX });
            }
            Id::GlobalSize => Affine::uniform(global as i64),
            Id::LocalSize => Affine::uniform(local as i64),
            Id::GroupCount => Affine::uniform(global.div_ceil(local) as i64),
        };
        self.set_known(value, Known::Number(affine));
    }

    /// Sets all lanes of one value to those of another.
    fn copy(&mut self, value: Value, original: Value) {
        if let Some(affine) = self.affine(original) {
            return self.set_known(value, Known::Number(affine));
        }
        let (mut source, register) = (self.source(original), self.register(value));
        if source.start == self.register(original) {
            let bytes = if source.mask == 0 { GROUP } else { self.lanes } * self.dtype(value).size();
            // SAFETY: both registers hold so many bytes.
            unsafe { register.copy_from(source.start, bytes) };
            source.start = register;
        }
        self.set(value, source);
    }

    fn assign(&mut self, variable: Value, value: Value) {
        if self.held(variable).owners == self.active {
            return self.copy(variable, value);
        }
        let (dtype, register) = (self.dtype(variable), self.register(variable));
        let (new, mut old, mut single) = (self.source(value), self.source(variable), [0_u128; GROUP]);
        if old.mask == 0 {
            // The result is about to overwrite it.
            old = splat(dtype.size(), old.start, single.as_mut_ptr().cast());
        }
        let mask = Source { start: self.mask.as_ptr(), mask: usize::MAX };
        // SAFETY: all hold the lanes, rounded up to whole groups, and the register overlaps an operand only as a whole.
        unsafe { loop_for(Op::Select, DType::Bool, dtype)(self.lanes, &[mask, new, old], register, std::ptr::null()) };
        self.set(variable, Source { start: register, mask: usize::MAX });
    }

    fn check(&mut self, holds: Value, index: Value, len: Value, site: Site) {
        let len = self.affine(len).and_then(Affine::constant).expect("a length is the same in every lane");
        let (bounds, mut stray) = (self.affine(index).and_then(|affine| affine.bounds(self.extents)), None);
        if !bounds.is_some_and(|(least, greatest)| least >= 0 && greatest < len) {
            self.for_each_index(index, (1, 0), |_, index| {
                if !(0..len).contains(&index) {
                    stray.get_or_insert(index);
                }
            });
        }
        let Some(stray) = stray else { return self.set_known(holds, Known::Truth(true)) };
        self.fault.get_or_insert(Fault { site, index: stray, ..Fault::default() });
        let register = self.register(holds);
        // SAFETY: the register holds a byte for each lane.
        self.for_each_index(index, (1, 0), |lane, index| unsafe {
            register.add(lane).write((0..len).contains(&index).into())
        });
        self.set(holds, Source { start: register, mask: usize::MAX });
    }
}
