//! Writes a kernel of the IR as C text, in OpenCL's or CUDA's dialect.
//!
//! A work-item holds each value as an array `[chunks][lanes]` whose loops are unrolled, so it lives in registers.
//! It first issues all its loads, then computes, then stores. Points beyond the end are computed too, from zeros;
//! a mask with one bit a lane keeps them out of memory and out of reductions.

mod access;
mod atomic;
mod map;
mod merged;
mod pass;
mod procedure;
mod reduction;
mod scalar;
mod scope;

pub(crate) use merged::generate_merged;
pub(crate) use pass::generate_pass;
pub(crate) use procedure::generate_procedure;
pub(crate) use scalar::memory_type;

use crate::dtype::DType;
use crate::ir::{Buffer, Expr, Finish, Inst, Kernel, Level, Nest, Op, Procedure, Stage};

/// What differs between the dialects, beyond the macros of their headers.
pub(crate) struct Dialect {
    header: &'static str,
    /// Builds a vector, given its type and its parts.
    vector: fn(&str, &str) -> String,
    /// What a maths function's name ends in for `f32`.
    single_suffix: &'static str,
    /// The function that makes an atomic change to an element, if there is one.
    atomic: fn(Op, DType) -> Option<&'static str>,
    /// The most local memory that a kernel can declare. One that needs more gets it at its launch.
    static_local_bytes: usize,
    /// Whether work-items run in warps of 32, whose lanes can read one another's registers.
    has_shuffles: bool,
}

pub(crate) const OPENCL: Dialect = Dialect {
    header: include_str!("../../device-kernels/opencl.h"),
    vector: |name, parts| format!("(({name})({parts}))"),
    single_suffix: "",
    atomic: |op, dtype| match (op, dtype.size()) {
        _ if dtype.is_float() => None,
        (Op::Add, 8) => Some("atom_add"),
        (_, 8) => None,
        (Op::Add, _) => Some("atomic_add"),
        _ => Some(if op == Op::Minimum { "atomic_min" } else { "atomic_max" }),
    },
    static_local_bytes: usize::MAX,
    has_shuffles: false,
};

pub(crate) const CUDA: Dialect = Dialect {
    header: include_str!("../../device-kernels/cuda.h"),
    vector: |name, parts| format!("({name}{{{parts}}})"),
    single_suffix: "f",
    atomic: |op, dtype| match op {
        Op::Add => Some("atomicAdd"),
        _ if dtype.is_float() => None,
        _ => Some(if op == Op::Minimum { "atomicMin" } else { "atomicMax" }),
    },
    static_local_bytes: 48 << 10,
    has_shuffles: true,
};

const INTEGER_HEADER: &str = include_str!("../../device-kernels/integer.h");
const HALVES_HEADER: &str = include_str!("../../device-kernels/halves.h");
const FAULTS_HEADER: &str = include_str!("../../device-kernels/faults.h");
const PHILOX_HEADER: &str = include_str!("../../device-kernels/philox.h");
const POWER_HEADER: &str = include_str!("../../device-kernels/power.h");

impl Dialect {
    /// The local memory that a procedure's launch must ask for.
    pub fn dynamic_local_bytes(&self, procedure: &Procedure) -> usize {
        Some(procedure.local_bytes()).filter(|&bytes| bytes > self.static_local_bytes).unwrap_or(0)
    }

    /// The headers that some operations need. Offsets are unsigned, so that negative strides and masked points wrap.
    fn begin(&self, offset_bits: u32, operations: &[(Op, DType)], has_checks: bool) -> Text {
        let mut text = Text { lines: self.header.into(), depth: 0 };
        emit!(text, "typedef u{offset_bits} count;\ntypedef i{offset_bits} offset;\n\n{INTEGER_HEADER}{HALVES_HEADER}");
        let headers = [
            (POWER_HEADER, operations.contains(&(Op::Pow, DType::F64))),
            (PHILOX_HEADER, operations.iter().any(|(op, _)| matches!(op, Op::PhiloxLow | Op::PhiloxHigh))),
            (FAULTS_HEADER, has_checks),
        ];
        text.lines.extend(headers.into_iter().filter(|header| header.1).map(|header| header.0));
        text
    }

    /// What hand-written device code can rely on.
    pub fn prelude(&self, offset_bits: u32) -> String {
        self.begin(offset_bits, &[], false).lines
    }
}

/// Source that is indented by its braces.
struct Text {
    lines: String,
    depth: usize,
}

impl Text {
    fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        self.lines.extend([&"    ".repeat(self.depth), line, "\n"]);
        self.depth += usize::from(line.ends_with('{'));
    }

    fn buffer_parameters(&mut self, buffers: &[Buffer]) {
        for (index, buffer) in buffers.iter().enumerate() {
            let constness = if buffer.written { "" } else { "const " };
            self.line(&format!("    GLOBAL {constness}{} *RESTRICT buffer{index},", memory_type(buffer.dtype)));
        }
    }
}

struct Writer<'a> {
    kernel: &'a Kernel,
    dialect: &'a Dialect,
    stages: Vec<Stage>,
    text: Text,
}

/// Appends one formatted line.
macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $writer.line(&line)
    }};
}
use emit;

impl<'a> Writer<'a> {
    /// One that goes on with some text. The kernel has been expanded.
    fn new(kernel: &'a Kernel, dialect: &'a Dialect, text: Text) -> Self {
        Self { kernel, dialect, stages: kernel.stages(), text }
    }

    fn written(mut self, write: impl FnOnce(&mut Self)) -> Text {
        write(&mut self);
        self.text
    }

    fn line(&mut self, line: &str) {
        self.text.line(line);
    }

    /// A loop of `variable` over `0..count` that the compiler unrolls.
    fn unrolled(&mut self, variable: &str, count: usize, body: impl FnOnce(&mut Self)) {
        // A kind of step has many loops of one turn, and compiles sooner without them.
        if count == 1 && self.kernel.tuning.is_general() {
            self.line("{");
            emit!(self, "const u32 {variable} = 0;");
        } else {
            self.line("#pragma unroll");
            emit!(self, "for (u32 {variable} = 0; {variable} < {count}; {variable}++) {{");
        }
        body(self);
        self.line("}");
    }

    fn signature(&mut self, name: &str) {
        let kernel = self.kernel;
        emit!(self, "typedef struct {{ u64 word[{}]; }} Words;\n", kernel.words);
        match self.crowd() {
            Some(groups) => emit!(self, "CROWDED_KERNEL({}, {groups}) {name}(", kernel.tuning.items),
            None => emit!(self, "KERNEL({}) {name}(", kernel.tuning.items),
        }
        self.text.buffer_parameters(&kernel.buffers);
        match kernel.tuning.finish {
            Finish::Alone => (),
            Finish::Relaunch => self.line("    GLOBAL u8 *RESTRICT scratch,"),
            Finish::LastGroup => self.line("    GLOBAL u8 *scratch, GLOBAL u32 *tickets,"),
        }
        if kernel.checks > 0 {
            self.line("    GLOBAL Fault *records,");
        }
        self.line("    const Words args) {");
        self.line("const count item = ITEM, group = GROUP;");
    }
}

/// A word of the arguments, as a size or an offset.
fn word(word: usize) -> String {
    format!("(count)args.word[{word}]")
}

/// Each operation among some instructions, with the type of its result.
fn operations<'a>(insts: impl IntoIterator<Item = &'a Inst>) -> Vec<(Op, DType)> {
    let operation = |inst: &Inst| if let Expr::Apply(op, _) = inst.expr { Some((op, inst.dtype)) } else { None };
    insts.into_iter().filter_map(operation).collect()
}

/// The source of a kernel, whose function has the kernel's [name](Kernel::name).
pub(crate) fn generate(kernel: &Kernel, dialect: &Dialect) -> String {
    let (name, kernel) = (kernel.name(), &kernel.expanded());
    let text = dialect.begin(if kernel.tuning.narrow { 32 } else { 64 }, &operations(&kernel.insts), kernel.checks > 0);
    let mut writer = Writer::new(kernel, dialect, text);
    writer.folds(&mut Vec::new());
    writer.signature(&name);
    writer.section(Level::Launch, 0);
    match kernel.nest {
        Nest::Map => writer.map(),
        Nest::Tiles => writer.tiles(),
        Nest::Rows | Nest::Columns => writer.reduction(),
    }
    writer.line("}");
    writer.text.lines
}
