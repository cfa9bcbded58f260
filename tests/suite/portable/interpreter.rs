//! The reference for random kernels: it never splits one, but runs each statement for all work-items before the next.

use super::syntax::*;

#[derive(Debug, PartialEq)]
pub struct Memory {
    pub outputs: Vec<i64>,
    pub shared: Vec<i64>,
    pub totals: Vec<i64>,
}

impl Memory {
    pub fn initial() -> Self {
        Self { outputs: vec![0; ITEMS], shared: (0..ITEMS as i64).map(|k| k * k % 17).collect(), totals: vec![0; 4] }
    }
}

/// A number for each work-item, or an array for each work-item or group.
enum Named {
    Numbers(Vec<i64>),
    Private(Vec<[i32; PRIVATE_LEN]>),
    Local(Vec<[i32; LOCAL_LEN]>),
}

struct Machine {
    memory: Memory,
    names: Vec<Named>,
}

pub fn interpret(kernel: &[Statement]) -> Memory {
    let mut machine = Machine { memory: Memory::initial(), names: Vec::new() };
    machine.block(kernel, &(0..ITEMS).collect::<Vec<_>>());
    machine.memory
}

/// A work-item's group, and its number in that.
fn place(item: usize) -> (usize, usize) {
    let (x, y) = (item % GLOBAL[0], item / GLOBAL[0]);
    (y / LOCAL[1] * (GLOBAL[0] / LOCAL[0]) + x / LOCAL[0], y % LOCAL[1] * LOCAL[0] + x % LOCAL[0])
}

fn wrapped(index: i64, len: usize) -> usize {
    index.rem_euclid(len as i64) as usize
}

impl Machine {
    fn expr(&self, expr: &Expr, item: usize) -> i64 {
        match expr {
            Expr::Constant(number) => *number,
            Expr::Scalar(k) => SCALARS[*k],
            Expr::Item => item as i64,
            Expr::LocalItem => place(item).1 as i64,
            Expr::Group => place(item).0 as i64,
            Expr::Table(index) => TABLE[wrapped(self.expr(index, item), TABLE.len())],
            Expr::Shared(index) => self.memory.shared[wrapped(self.expr(index, item), ITEMS)],
            Expr::Name(name) | Expr::Element(name, _) => match (&self.names[*name], expr) {
                (Named::Private(own), Expr::Element(_, index)) => {
                    own[item][wrapped(self.expr(index, item), PRIVATE_LEN)].into()
                }
                (Named::Local(own), Expr::Element(_, index)) => {
                    own[place(item).0][wrapped(self.expr(index, item), LOCAL_LEN)].into()
                }
                (Named::Numbers(numbers), _) => numbers[item],
                _ => unreachable!(),
            },
            Expr::Binary(operation, operands) => {
                let (a, b) = (self.expr(&operands[0], item), self.expr(&operands[1], item));
                match operation {
                    Operation::Add => a.wrapping_add(b),
                    Operation::Sub => a.wrapping_sub(b),
                    Operation::Mul => a.wrapping_mul(b),
                    Operation::Xor => a ^ b,
                    Operation::Minimum => a.min(b),
                    Operation::RemFloor if b == 0 => 0,
                    Operation::RemFloor => ((i128::from(a) % i128::from(b) + i128::from(b)) % i128::from(b)) as i64,
                    Operation::Less => (a < b).into(),
                }
            }
        }
    }

    fn all(&self, expr: &Expr) -> Vec<i64> {
        (0..ITEMS).map(|item| self.expr(expr, item)).collect()
    }

    fn block(&mut self, block: &[Statement], active: &[usize]) {
        let outer = self.names.len();
        block.iter().for_each(|statement| self.statement(statement, active));
        self.names.truncate(outer);
    }

    fn statement(&mut self, statement: &Statement, active: &[usize]) {
        let those =
            |holds: &dyn Fn(usize) -> bool| active.iter().copied().filter(|&item| holds(item)).collect::<Vec<_>>();
        match statement {
            Statement::Let(value) | Statement::Var(value) => self.names.push(Named::Numbers(self.all(value))),
            Statement::LetByte(value) => {
                self.names.push(Named::Numbers(self.all(value).iter().map(|value| value & 255).collect()))
            }
            Statement::Private => self.names.push(Named::Private(vec![[0; _]; ITEMS])),
            Statement::Local => self.names.push(Named::Local(vec![[0; _]; ITEMS / GROUP_ITEMS])),
            Statement::Assign(name, value) => {
                let values = self.all(value);
                let Named::Numbers(numbers) = &mut self.names[*name] else { unreachable!() };
                active.iter().for_each(|&item| numbers[item] = values[item]);
            }
            Statement::SetPrivate(name, index, value) => {
                let (indices, values) = (self.all(index), self.all(value));
                let Named::Private(own) = &mut self.names[*name] else { unreachable!() };
                active.iter().for_each(|&item| own[item][wrapped(indices[item], PRIVATE_LEN)] = values[item] as i32);
            }
            Statement::Emit(value) => {
                let (values, outputs) = (self.all(value), &mut self.memory.outputs);
                active
                    .iter()
                    .for_each(|&item| outputs[item] = outputs[item].wrapping_mul(31).wrapping_add(values[item]));
            }
            Statement::AddToTotals(index, value) => {
                let (indices, values) = (self.all(index), self.all(value));
                for &item in active {
                    let total = &mut self.memory.totals[wrapped(indices[item], 4)];
                    *total = total.wrapping_add(values[item]);
                }
            }
            Statement::Barrier(_) => (),
            &Statement::Exchange { array, shift, adds, ref condition, ref value, .. } => {
                let (conditions, values) = (self.all(condition), self.all(value));
                for item in those(&|item| conditions[item] & 1 == 1) {
                    let target =
                        |own: usize, len: usize| wrapped((if adds { own / 3 } else { own }) as i64 + shift, len);
                    if let Some(Named::Local(own)) = array.map(|array| &mut self.names[array]) {
                        let element = &mut own[place(item).0][target(place(item).1, LOCAL_LEN)];
                        *element = (values[item] as i32).wrapping_add(if adds { *element } else { 0 });
                    } else {
                        let element = &mut self.memory.shared[target(item, ITEMS)];
                        *element = values[item].wrapping_add(if adds { *element } else { 0 });
                    }
                }
            }
            Statement::If(condition, then, otherwise) => {
                let conditions = self.all(condition);
                self.block(then, &those(&|item| conditions[item] & 1 == 1));
                self.block(otherwise, &those(&|item| conditions[item] & 1 == 0));
            }
            Statement::For(count, body) | Statement::While(count, _, body) => {
                let (counts, outer) = (self.all(count), self.names.len());
                for index in 0..3 {
                    self.names.push(Named::Numbers(vec![index; ITEMS]));
                    if let Statement::While(_, head, _) = statement {
                        let arrived = those(&|item| index <= counts[item].rem_euclid(3));
                        head.iter().for_each(|statement| self.statement(statement, &arrived));
                    }
                    self.block(body, &those(&|item| index < counts[item].rem_euclid(3)));
                    self.names.truncate(outer);
                }
            }
        }
    }
}
