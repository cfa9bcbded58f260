//! Random kernels with nested loops, conditions and barriers agree with an interpreter that does not split them.

use std::cell::RefCell;
use std::ops::Range;

use offload_array::portable::{Buf, BufMut, Builder, Portable, Step, Val, Var};
use offload_array::prelude::*;

use super::interpreter::{Memory, interpret};
use super::syntax::*;
use crate::support::{Outcome, each_device, has_wide_atomics};

type Parameters = (BufMut<i64>, BufMut<i64>, BufMut<i64>, Buf<i64>, Val<i64>, Val<i64>);

#[derive(Clone, Copy)]
enum Named {
    Value(Val<i64>),
    Byte(Val<u8>),
    Variable(Var<i64>),
    Array(BufMut<i32>),
}

struct Tracer {
    k: Builder,
    parameters: Parameters,
    names: RefCell<Vec<Named>>,
}

fn at<T: offload_array::Element>(array: &Buf<T>, index: Val<i64>) -> Val<i64> {
    index.rem_floor(array.len())
}

impl Tracer {
    fn name(&self, name: usize) -> Named {
        self.names.borrow()[name]
    }

    fn array(&self, name: usize) -> BufMut<i32> {
        if let Named::Array(array) = self.name(name) { array } else { unreachable!() }
    }

    fn declare(&self, named: Named) {
        self.names.borrow_mut().push(named);
    }

    fn expr(&self, expr: &Expr) -> Val<i64> {
        let (k, (_, shared, _, table, first, second)) = (self.k, self.parameters);
        match expr {
            Expr::Constant(number) => k.constant(*number),
            Expr::Scalar(number) => [first, second][*number],
            Expr::Item => k.global_id(1) * k.global_size(0) + k.global_id(0),
            Expr::LocalItem => k.local_id(1) * k.local_size(0) + k.local_id(0),
            Expr::Group => k.group_id(1) * k.group_count(0) + k.group_id(0),
            Expr::Table(index) => table.get(at(&table, self.expr(index))),
            Expr::Shared(index) => shared.get(at(&shared, self.expr(index))),
            Expr::Element(name, index) => self.array(*name).get(at(&self.array(*name), self.expr(index))).cast(),
            Expr::Name(name) => match self.name(*name) {
                Named::Value(value) => value,
                Named::Byte(byte) => byte.cast(),
                Named::Variable(variable) => variable.get(),
                Named::Array(_) => unreachable!(),
            },
            Expr::Binary(operation, operands) => {
                let (a, b) = (self.expr(&operands[0]), self.expr(&operands[1]));
                match operation {
                    Operation::Add => a + b,
                    Operation::Sub => a - b,
                    Operation::Mul => a * b,
                    Operation::Xor => a ^ b,
                    Operation::Minimum => a.minimum(b),
                    Operation::RemFloor => a.rem_floor(b),
                    Operation::Less => a.less(b).cast(),
                }
            }
        }
    }

    fn scope(&self, work: impl FnOnce()) {
        let outer = self.names.borrow().len();
        work();
        self.names.borrow_mut().truncate(outer);
    }

    fn statements(&self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn barrier(&self, barrier: Barrier) {
        if barrier == Barrier::Global { self.k.global_barrier() } else { self.k.local_barrier() }
    }

    fn statement(&self, statement: &Statement) {
        let (k, (outputs, shared, totals, ..)) = (self.k, self.parameters);
        let holds = |condition| (self.expr(condition) & 1).equal(1);
        match statement {
            Statement::Let(value) => self.declare(Named::Value(self.expr(value))),
            Statement::LetByte(value) => self.declare(Named::Byte(self.expr(value).cast())),
            Statement::Var(value) => self.declare(Named::Variable(k.var(self.expr(value)))),
            Statement::Private => self.declare(Named::Array(k.private(PRIVATE_LEN))),
            Statement::Local => self.declare(Named::Array(k.local(LOCAL_LEN))),
            Statement::Assign(name, value) => {
                let Named::Variable(variable) = self.name(*name) else { unreachable!() };
                variable.set(self.expr(value));
            }
            Statement::SetPrivate(name, index, value) => {
                self.array(*name).set(at(&self.array(*name), self.expr(index)), self.expr(value).cast::<i32>());
            }
            Statement::Emit(value) => {
                let item = self.expr(&Expr::Item);
                outputs.set(item, outputs.get(item) * 31 + self.expr(value));
            }
            Statement::AddToTotals(index, value) => {
                _ = totals.atomic_add(at(&totals, self.expr(index)), self.expr(value))
            }
            Statement::Barrier(barrier) => self.barrier(*barrier),
            &Statement::Exchange { array, barriers, shift, adds, ref condition, ref value } => {
                let (condition, value) = (holds(condition), self.expr(value));
                let own = self.expr(if array.is_some() { &Expr::LocalItem } else { &Expr::Item });
                let index = if adds { own / 3 } else { own } + shift;
                self.barrier(barriers[0]);
                k.when(condition, || match (array.map(|array| self.array(array)), adds) {
                    (Some(array), true) => _ = array.atomic_add(at(&array, index), value.cast::<i32>()),
                    (Some(array), false) => array.set(at(&array, index), value.cast::<i32>()),
                    (None, true) => _ = shared.atomic_add(at(&shared, index), value),
                    (None, false) => shared.set(at(&shared, index), value),
                });
                self.barrier(barriers[1]);
            }
            Statement::If(condition, then, otherwise) => k.when_else(
                holds(condition),
                || self.scope(|| self.statements(then)),
                || self.scope(|| self.statements(otherwise)),
            ),
            Statement::For(count, body) => k.for_range(0, self.expr(count).rem_floor(3), |index| {
                self.scope(|| {
                    self.declare(Named::Value(index));
                    self.statements(body);
                });
            }),
            Statement::While(count, head, body) => self.scope(|| {
                let (count, index) = (self.expr(count).rem_floor(3), k.var(0_i64));
                let test = || {
                    self.declare(Named::Value(index.get()));
                    self.statements(head);
                    index.get().less(count)
                };
                k.while_loop(test, || {
                    self.statements(body);
                    index.set(index + 1);
                });
            }),
        }
    }
}

fn traced(kernel: &[Statement]) -> Outcome<Portable<Parameters>> {
    Ok(Portable::new("random", |k, parameters| Tracer { k, parameters, names: RefCell::default() }.statements(kernel))?)
}

fn outcome(stream: &Stream, portable: &Portable<Parameters>) -> Outcome<Memory> {
    let mut memory = Memory::initial();
    let arguments = (&mut memory.outputs, &mut memory.shared, &mut memory.totals, &TABLE, SCALARS[0], SCALARS[1]);
    stream.run(portable, Launch::global(GLOBAL).local(LOCAL), arguments)?;
    Ok(memory)
}

/// `OFFLOAD_TEST_KERNELS` is a count, or a range of seeds.
fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("OFFLOAD_TEST_KERNELS") else { return 0..usual };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    each_device(|stream| {
        let is_cpu = stream.device().backend() == Backend::Cpu;
        for seed in seeds(if is_cpu { 2000 } else { 4 }) {
            let kernel = random_kernel(seed, if is_cpu { 30 } else { 5 });
            let portable = traced(&kernel).map_err(|error| format!("seed {seed}: {error}"))?;
            let (found, expected) = (outcome(stream, &portable), interpret(&kernel));
            if !has_wide_atomics(stream)
                && found.as_ref().is_err_and(|error| error.to_string().contains("32-bit atomics"))
            {
                continue;
            }
            assert_eq!(found?, expected, "seed {seed}: {kernel:#?}\n{}", portable.schedule());
            if is_cpu {
                assert_eq!(outcome(stream, &portable.checking_races())?, expected, "seed {seed}");
            }
        }
        Ok(())
    });
}

#[test]
fn random_kernels_reach_every_part_of_the_split() -> Outcome {
    let mut counts = [0; 5];
    for seed in 0..100 {
        let schedule = traced(&random_kernel(seed, 30))?.schedule();
        let found = [
            schedule.steps.iter().any(|step| matches!(step, Step::Loop { .. })),
            schedule.steps.iter().any(|step| matches!(step, Step::Branch { .. })),
            schedule.saved.iter().any(|saved| saved.len == 1),
            schedule.saved.iter().any(|saved| saved.len == PRIVATE_LEN),
            schedule.saved.iter().any(|saved| saved.per_group),
        ];
        counts.iter_mut().zip(found).for_each(|(count, found)| *count += usize::from(found));
    }
    assert!(counts.iter().all(|&count| count >= 3), "{counts:?}");
    Ok(())
}
