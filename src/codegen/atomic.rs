//! Atomic changes: the dialect's own function where it gives Rust's result, and else a loop that swaps.

use super::scalar::to_bits;
use super::{Dialect, Text, emit};
use crate::dtype::DType;
use crate::ir::Op;

/// A function of a pointer and a value, which returns the old element.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Atomic {
    pub op: Op,
    pub dtype: DType,
    pub is_local: bool,
}

impl Atomic {
    pub fn name(self) -> String {
        format!("{}_{:?}_{}", if self.is_local { "local" } else { "global" }, self.op, self.dtype).to_lowercase()
    }

    pub fn define(self, dialect: &Dialect, text: &mut Text) {
        let Self { op, dtype, is_local } = self;
        let space = if is_local { "LOCAL_POINTER" } else { "GLOBAL" };
        emit!(text, "FUNCTION {dtype} {}({space} {dtype} *place, {dtype} value) {{", self.name());
        match (dialect.atomic)(op, dtype) {
            Some(native) if dtype == DType::F32 => {
                // The hardware flushes subnormals, which neither change nor come from a sum with a term this large.
                emit!(text, "if (!(value > -0x1p-100f && value < 0x1p-100f)) return {native}(place, value);");
                self.swap(space, dialect, text);
            }
            Some(native) => {
                let carrier = if (op, dtype) == (Op::Add, DType::I64) { DType::U64 } else { dtype };
                emit!(text, "return {native}(({space} {carrier} *)place, ({carrier})value);");
            }
            None => self.swap(space, dialect, text),
        }
        text.line("}\n");
    }

    /// The first swap guesses that the element is 0, and so serves as its load.
    fn swap(self, space: &str, dialect: &Dialect, text: &mut Text) {
        let (Self { op, dtype, .. }, bits) = (self, self.dtype.bits());
        emit!(text, "u{bits} expected = 0;");
        text.line("for (bool is_guess = true;; is_guess = false) {");
        emit!(text, "const {dtype} old = {};", dialect.value_of_bits(dtype, &|_| "expected".into()));
        emit!(text, "const {dtype} next = {};", dialect.operation(op, &["old".into(), "value".into()], dtype, dtype));
        emit!(text, "const u{bits} wanted = {};", to_bits(dtype, "next"));
        text.line("if (!is_guess && wanted == expected) return old;");
        emit!(text, "const u{bits} found = swap_if{bits}(({space} u{bits} *)place, expected, wanted);");
        text.line("if (found == expected) return old;");
        text.line("expected = found;");
        text.line("}");
    }
}
