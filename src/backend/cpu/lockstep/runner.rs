//! One thread's state, and the statements that touch no array.
//! Invariant: an access is made only for lanes whose guard holds, so each active one is in range.

use super::affine::{Affine, Known};
use super::packing::MAX_PACKINGS;
use super::races::Races;
use super::{Lockstep, global};
use crate::backend::cpu::loops::{GROUP, Source, splat};
use crate::backend::cpu::scratch::Scratch;
use crate::backend::cpu::simd::vectorised;
use crate::dtype::DType;
use crate::ir::procedure::{Formula, Id, Site, Space, Statement};
use crate::ir::{Fault, Op, Value};

/// What a register stands for.
#[derive(Clone, Copy)]
pub(super) struct Held {
    /// In the register, or in an array that nothing writes. `None` until an affine value is written out.
    pub source: Option<Source>,
    pub affine: Option<Affine>,
    /// Of a variable: the number of lanes that were active when it was made. No other lane ever reads it.
    pub owners: usize,
}

pub(super) struct Runner<'a> {
    pub program: &'a Lockstep,
    words: &'a [u64],
    /// A set of registers for each depth of packing, then the local and private arrays.
    scratch: Scratch,
    pub held: Vec<Held>,
    pub arrays: Vec<*mut u8>,
    pub origin: [usize; 3],
    block: [usize; 3],
    /// How the lanes lie: as the block, or in a row if they are packed.
    pub extents: [usize; 3],
    pub lanes: usize,
    /// How often the lanes have been packed, and if at all, the number of each in the block.
    pub packings: usize,
    pub origins: Vec<u32>,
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
        let sets = 1 + program.loops.len().min(MAX_PACKINGS);
        let (mut bytes, mut buffers) = (sets * registers.count * capacity * element_bytes, buffers.iter());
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
            block: [0; 3],
            extents: [0; 3],
            packings: 0,
            origins: Vec::new(),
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
        (self.block, self.active) = (extents, self.lanes);
        for register in 0..self.program.registers.variables {
            let source = Some(Source { start: self.address(register), mask: 0 });
            self.held[register] = Held { source, affine: None, owners: self.lanes };
        }
        self.races.iter_mut().for_each(Races::start_block);
        self.run(&self.program.procedure.body);
        self.fault.take()
    }

    #[inline(always)]
    fn address(&self, register: usize) -> *mut u8 {
        let register = self.packings * self.program.registers.count + register;
        self.scratch.start.wrapping_add(register * self.program.capacity * self.program.element_bytes)
    }

    pub fn register(&self, value: Value) -> *mut u8 {
        self.address(self.program.registers.of[value])
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.program.procedure.types[value]
    }

    #[inline(always)]
    fn held(&mut self, value: Value) -> &mut Held {
        &mut self.held[self.program.registers.of[value]]
    }

    #[inline(always)]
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

    #[inline(always)]
    pub fn affine(&mut self, value: Value) -> Option<Affine> {
        let (is_index, Held { source, affine, .. }) = (self.dtype(value) == DType::I64, *self.held(value));
        let single = || source.filter(|source| is_index && source.mask == 0);
        // SAFETY: the source holds an `i64`.
        affine.or_else(|| single().map(|source| Affine::uniform(unsafe { source.element(0) })))
    }

    /// A value's lanes, written out if they are not yet.
    #[inline(always)]
    pub fn source(&mut self, value: Value) -> Source {
        self.held(value).source.unwrap_or_else(|| self.write_out(value))
    }

    /// Whether a value is known only lane by lane.
    #[inline(always)]
    fn is_listed(&mut self, value: Value) -> bool {
        let held = self.held(value);
        held.affine.is_none() && held.source.is_some_and(|source| source.mask != 0)
    }

    fn write_out(&mut self, value: Value) -> Source {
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
    pub fn truth(&mut self, condition: Value) -> Option<bool> {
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

    pub fn run(&mut self, block: &[Statement]) {
        for statement in block {
            match self.fault.as_ref().and_then(|_| statement.element()?.guard) {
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

    #[inline(always)]
    fn step(&mut self, statement: &Statement) {
        if let Some(element) = self.races.as_ref().filter(|_| self.fault.is_none()).and_then(|_| statement.element()) {
            self.watch(statement, element);
        }
        match statement {
            &Statement::Let(value, Formula::Copy(original)) if self.register(value) == self.register(original) => (),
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
            Statement::Loop { .. } => self.masked(&mut |runner| runner.run_loop(statement)),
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
        saved.clear();
        saved.extend_from_slice(&self.mask[..self.lanes]);
        work(self);
        self.mask[..saved.len()].copy_from_slice(&saved);
        self.spare_masks.push(saved);
        self.active = active;
    }

    /// Stops the lanes whose condition, which is not uniform, is not `wanted`. Tells whether any is left.
    pub fn narrow(&mut self, condition: Value, wanted: u8) -> bool {
        // SAFETY: the source holds a byte for each lane.
        let truths = unsafe { std::slice::from_raw_parts(self.source(condition).start, self.lanes) };
        let (mut active, mask) = (0_u32, &mut self.mask);
        vectorised(
            #[inline(always)]
            || {
                // A block has far fewer than 2¹⁶ lanes.
                let (mut count, wanted) = (0_u16, wanted);
                for (flag, &truth) in mask.iter_mut().zip(truths) {
                    *flag &= u8::from(truth == wanted);
                    count += u16::from(*flag);
                }
                active = count.into();
            },
        );
        self.active = active as usize;
        active > 0
    }

    #[inline(always)]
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
            && !self.is_listed(operands[0])
            && !self.is_listed(operands[1])
            && let (Some(left), Some(right)) = (self.affine(operands[0]), self.affine(operands[1]))
            && let Some(known) = left.combine(op, right, self.extents)
        {
            return self.set_known(value, known);
        }
        let first = self.source(operands[0]);
        let second = if op.arity() > 1 { self.source(operands[1]) } else { first };
        let sources = [first, second, if op.arity() > 2 { self.source(operands[2]) } else { second }];
        let (mask, register) = (first.mask | second.mask | sources[2].mask, self.register(value));
        let apply = self.program.operations[value].expect("it is an operation's result");
        // SAFETY: every source and the register hold the lanes, rounded up to whole groups.
        unsafe { apply(if mask == 0 { GROUP } else { self.lanes }, &sources, register, std::ptr::null()) };
        self.set(value, Source { start: register, mask });
    }

    #[inline(never)]
    fn identify(&mut self, value: Value, id: Id, axis: usize) {
        let (global, local) = (global(self.words)[axis], self.program.procedure.group[axis]);
        let (origin, block) = (self.origin[axis], self.block);
        let is_in_one_group = origin % local + block[axis] <= local;
        let is_in_place = self.packings == 0 || block[axis] == 1;
        let affine = match id {
            Id::Global if is_in_place => Affine::along(axis, origin, block),
            Id::Local if is_in_place && is_in_one_group => Affine::along(axis, origin % local, block),
            Id::Group if is_in_one_group => Affine::uniform((origin / local) as i64),
            Id::Global | Id::Local | Id::Group => {
                let (register, step) = (self.register(value), block[..axis].iter().product::<usize>());
                let is_row = block[axis] == block.iter().product();
                for lane in 0..self.lanes {
                    let own = self.origins.get(lane).map_or(lane, |&own| own as usize);
                    let number = origin + if is_row { own } else { own / step % block[axis] };
                    let part = match id {
                        Id::Local => number % local,
                        Id::Group => number / local,
                        _ => number,
                    };
                    // SAFETY: the register holds an `i64` for each lane.
                    unsafe { register.cast::<i64>().add(lane).write(part as i64) };
                }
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
        if !self.is_listed(original)
            && let Some(affine) = self.affine(original)
        {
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
        let choose = self.program.choices[variable].expect("it is a variable");
        let mask = Source { start: self.mask.as_ptr(), mask: usize::MAX };
        // SAFETY: all hold the lanes, rounded up to whole groups, and the register overlaps an operand only as a whole.
        unsafe { choose(self.lanes, &[mask, new, old], register, std::ptr::null()) };
        self.set(variable, Source { start: register, mask: usize::MAX });
    }

    /// Whether each active lane's index is from 0 up to a length.
    fn are_below(&mut self, index: Value, len: i64) -> bool {
        let (mut buffer, mut strays) = (Vec::new(), 0);
        // SAFETY: the source holds an `i64` for each lane.
        let (indices, mask) = (unsafe { self.source(index).elements::<i64>(self.lanes, &mut buffer) }, &self.mask);
        vectorised(
            #[inline(always)]
            || {
                // The sign is set if the index is negative or too large.
                let (last, both) = (len - 1, indices.iter().zip(mask));
                strays =
                    both.fold(0, |any, (&index, &flag)| any | (index | last.wrapping_sub(index)) & -i64::from(flag));
            },
        );
        strays >= 0
    }

    #[inline(never)]
    fn check(&mut self, holds: Value, index: Value, len: Value, site: Site) {
        let len = self.affine(len).and_then(Affine::constant).expect("a length is the same in every lane");
        let (bounds, mut stray) = (self.affine(index).and_then(|affine| affine.bounds(self.extents)), None);
        if !bounds.map_or_else(|| self.are_below(index, len), |(least, greatest)| least >= 0 && greatest < len) {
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
