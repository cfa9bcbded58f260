//! Random kernels as plain data. None has a race: each write to shared memory stands between two barriers.

use crate::samples::Random;

pub const GLOBAL: [usize; 2] = [12, 4];
pub const LOCAL: [usize; 2] = [4, 2];
pub const ITEMS: usize = GLOBAL[0] * GLOBAL[1];
pub const GROUP_ITEMS: usize = LOCAL[0] * LOCAL[1];
pub const PRIVATE_LEN: usize = 3;
pub const LOCAL_LEN: usize = GROUP_ITEMS + 3;
pub const TABLE: [i64; 5] = [3, -7, 2, 11, 0];
pub const SCALARS: [i64; 2] = [2, -5];

/// What a value may differ with.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Host,
    Group,
    Item,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    Xor,
    Minimum,
    RemFloor,
    Less,
}

/// An index is taken modulo its array's length. Names count all that the enclosing blocks have declared.
#[derive(Debug)]
pub enum Expr {
    Constant(i64),
    Scalar(usize),
    Item,
    LocalItem,
    Group,
    Name(usize),
    Binary(Operation, Box<[Expr; 2]>),
    Table(Box<Expr>),
    Shared(Box<Expr>),
    Element(usize, Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    Local,
    Global,
}

/// A condition holds where its expression is odd, and a count is taken modulo 3.
#[derive(Debug)]
pub enum Statement {
    Let(Expr),
    LetByte(Expr),
    Var(Expr),
    Private,
    Local,
    Assign(usize, Expr),
    SetPrivate(usize, Expr, Expr),
    /// Folds a value into the work-item's own output.
    Emit(Expr),
    AddToTotals(Expr, Expr),
    Barrier(Barrier),
    /// Between barriers, and under a condition, each work-item writes the element `shift` after its own: of a local
    /// array, or of the shared one. With `adds` it adds atomically to an element that others may take too.
    Exchange {
        array: Option<usize>,
        barriers: [Barrier; 2],
        shift: i64,
        adds: bool,
        condition: Expr,
        value: Expr,
    },
    If(Expr, Vec<Statement>, Vec<Statement>),
    /// Both declare the index. The second has a head, which runs before each test, and whose names the body sees.
    For(Expr, Vec<Statement>),
    While(Expr, Vec<Statement>, Vec<Statement>),
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Value,
    Variable,
    Private,
    Local,
}

struct Author {
    random: Random,
    names: Vec<(Kind, Level)>,
    /// Each makes a kernel to compile.
    global_barriers: usize,
}

pub fn random_kernel(seed: u64, global_barriers: usize) -> Vec<Statement> {
    let mut author = Author { random: Random(seed), names: Vec::new(), global_barriers };
    let mut block = author.statements(Level::Host, 3, 14);
    block.extend((0..3).map(|_| Statement::Emit(author.expr(Level::Item, 2))));
    block
}

impl Author {
    fn name(&mut self, is_wanted: impl Fn(Kind, Level) -> bool) -> Option<usize> {
        let fitting: Vec<usize> =
            (0..self.names.len()).filter(|&k| is_wanted(self.names[k].0, self.names[k].1)).collect();
        (!fitting.is_empty()).then(|| self.random.pick(&fitting))
    }

    fn level(&mut self) -> Level {
        self.random.pick(&[Level::Host, Level::Host, Level::Group, Level::Item, Level::Item])
    }

    fn expr(&mut self, level: Level, depth: usize) -> Expr {
        let is_item = level == Level::Item;
        let inner = |author: &mut Self| Box::new(author.expr(level, depth - 1));
        match self.random.below(14) {
            0..4 if depth > 0 => {
                use Operation::*;
                let operation = self.random.pick(&[Add, Add, Sub, Mul, Xor, Minimum, RemFloor, Less]);
                Expr::Binary(operation, Box::new([*inner(self), *inner(self)]))
            }
            4 if depth > 0 && level > Level::Host => Expr::Table(inner(self)),
            5 if depth > 0 && is_item => Expr::Shared(inner(self)),
            6 | 7 if depth > 0 && is_item => match self.name(|kind, _| matches!(kind, Kind::Private | Kind::Local)) {
                Some(array) => Expr::Element(array, inner(self)),
                None => Expr::Item,
            },
            8 if is_item => {
                if self.random.below(2) == 0 {
                    Expr::Item
                } else {
                    Expr::LocalItem
                }
            }
            8 if level == Level::Group => Expr::Group,
            9 => Expr::Scalar(self.random.below(2)),
            _ => match self.name(|kind, own| matches!(kind, Kind::Value | Kind::Variable) && own <= level) {
                Some(name) if self.random.below(8) > 0 => Expr::Name(name),
                _ if self.random.below(6) == 0 => {
                    Expr::Constant(self.random.pick(&[1 << 30, -40_000, i32::MAX.into()]))
                }
                _ => Expr::Constant(self.random.below(9) as i64 - 2),
            },
        }
    }

    fn barrier(&mut self, control: Level) -> Barrier {
        let is_global = control == Level::Host && self.global_barriers > 0 && self.random.below(3) > 0;
        self.global_barriers -= usize::from(is_global);
        if is_global { Barrier::Global } else { Barrier::Local }
    }

    fn statements(&mut self, control: Level, depth: usize, most: usize) -> Vec<Statement> {
        (0..most / 2 + self.random.below(most / 2 + 1)).map(|_| self.statement(control, depth)).collect()
    }

    fn block(&mut self, control: Level, depth: usize) -> Vec<Statement> {
        let outer = self.names.len();
        let block = self.statements(control, depth, 5);
        self.names.truncate(outer);
        block
    }

    fn declare(&mut self, kind: Kind, level: Level, statement: Statement) -> Statement {
        self.names.push((kind, level));
        statement
    }

    fn statement(&mut self, control: Level, depth: usize) -> Statement {
        let (level, is_together) = (self.level(), control < Level::Item);
        let (value, any) = (self.expr(level, 2), self.expr(Level::Item, 2));
        let inner = if level > control { level } else { control };
        match self.random.below(23) {
            0 | 1 => self.declare(Kind::Value, level, Statement::Let(value)),
            2 => self.declare(Kind::Value, level, Statement::LetByte(value)),
            3 | 4 => self.declare(Kind::Variable, inner, Statement::Var(value)),
            5 => self.declare(Kind::Private, Level::Item, Statement::Private),
            6 if is_together => self.declare(Kind::Local, Level::Item, Statement::Local),
            7..11 => match self.name(|kind, own| kind == Kind::Variable && own >= inner) {
                Some(name) => Statement::Assign(
                    name,
                    Expr::Binary(Operation::Add, Box::new([value, self.expr(self.names[name].1, 1)])),
                ),
                None => self.declare(Kind::Variable, inner, Statement::Var(value)),
            },
            11 | 12 => match self.name(|kind, _| kind == Kind::Private) {
                Some(array) => Statement::SetPrivate(array, value, any),
                None => Statement::AddToTotals(value, any),
            },
            13 if is_together => Statement::Barrier(self.barrier(control)),
            14..17 if is_together => {
                let (barriers, array) =
                    ([self.barrier(control), self.barrier(control)], self.name(|kind, _| kind == Kind::Local));
                let (shift, adds) = (self.random.below(20) as i64, self.random.below(4) == 0);
                match (array, barriers) {
                    (None, [Barrier::Local, _] | [_, Barrier::Local]) => {
                        self.declare(Kind::Local, Level::Item, Statement::Local)
                    }
                    _ => Statement::Exchange { array, barriers, shift, adds, condition: value, value: any },
                }
            }
            17 | 18 if depth > 0 => Statement::If(value, self.block(inner, depth - 1), self.block(inner, depth - 1)),
            19..22 if depth > 0 => {
                let outer = self.names.len();
                self.names.push((Kind::Value, inner));
                let head = (self.random.below(3) == 0).then(|| self.statements(inner, depth - 1, 2));
                let body = self.block(inner, depth - 1);
                self.names.truncate(outer);
                match head {
                    Some(head) => Statement::While(value, head, body),
                    None => Statement::For(value, body),
                }
            }
            _ => Statement::Emit(any),
        }
    }
}
