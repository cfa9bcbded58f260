//! The ranges that spare a portable kernel its checks, against the CPU device's arithmetic.

use crate::backend::cpu;
use crate::dtype::{DType, Scalar};
use crate::ir::{Op, Range};

#[test]
fn a_range_holds_every_result_of_its_operation() {
    use Op::*;
    let shared = [And, Or, Xor, Not, Less, LessEqual, Equal, NotEqual];
    let arithmetic = [Neg, Abs, Add, Sub, Mul, Div, Rem, Shl, Shr, Minimum, Maximum];
    let ends: [&[i128]; 3] = [&[0, 1], &[-128, -127, -9, -1, 0, 1, 2, 7, 8, 127], &[0, 1, 3, 7, 8, 16, 255]];
    for (dtype, ends) in [DType::Bool, DType::I8, DType::U8].into_iter().zip(ends) {
        let ranges: Vec<Range> =
            ends.iter().flat_map(|&a| ends.iter().map(move |&b| Range(a, b))).filter(|r| r.0 <= r.1).collect();
        let members = |range: Range| (range.0..=range.1).filter(move |value| value % 29 == 3 || ends.contains(value));
        for &op in shared.iter().chain(arithmetic.iter().filter(|_| dtype != DType::Bool)) {
            let result = if op >= Equal { DType::Bool } else { dtype };
            for (&a, &b) in ranges.iter().flat_map(|a| ranges.iter().map(move |b| (a, b))) {
                let known = Range::after(op, [a, b, b], result).filter(|&range| Range::whole(result).holds(range));
                for (x, y) in members(a).flat_map(|x| members(b).map(move |y| (x, y))) {
                    let found = Range::of(cpu::apply(op, [x, y, y].map(|value| Scalar::integer(dtype, value)), result));
                    assert!(known.is_none_or(|range| range.holds(found)), "{op:?} of {x} in {a:?} and {y} in {b:?}");
                }
            }
        }
    }
}
