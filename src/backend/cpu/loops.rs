//! One loop for each scalar operation and type, compiled for each SIMD level that `pulp` picks from at run time.
//! Invariant: a loop works on whole groups of [`GROUP`] elements, so there is no tail that could round differently.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_traits::Float;

use super::maths;
use super::simd::vectorised;
use crate::dtype::{DType, Scalar};
use crate::host::memory::prefetch;
use crate::ir::Op;

pub(super) const GROUP: usize = 16;

/// Where a block's values are: all in a row, or one group of copies of a single value.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub start: *const u8,
    /// All ones for a row, and 0 for a single value.
    pub mask: usize,
}

impl Source {
    /// # Safety
    /// It must hold a `T` at `index`.
    #[inline(always)]
    pub unsafe fn element<T: Copy>(self, index: usize) -> T {
        // SAFETY: the caller vouches for it.
        unsafe { self.start.cast::<T>().add(index & self.mask).read() }
    }

    /// Its elements in a row: where they lie, or copies of a single value in `buffer`.
    ///
    /// # Safety
    /// It must hold so many of `T`, aligned.
    pub unsafe fn elements<T: Copy>(self, len: usize, buffer: &mut Vec<T>) -> &[T] {
        if self.mask != 0 {
            // SAFETY: the caller vouches for it.
            return unsafe { std::slice::from_raw_parts(self.start.cast(), len) };
        }
        buffer.clear();
        // SAFETY: as above.
        buffer.resize(len, unsafe { self.element(0) });
        buffer
    }
}

/// Fills one group of a register with the element at `from`.
pub(super) fn splat(size: usize, from: *const u8, register: *mut u8) -> Source {
    self::with_bits!(size, T => {
        // SAFETY: callers pass one element of this size, and every register holds at least a group.
        unsafe { register.cast::<[T; GROUP]>().write([from.cast::<T>().read_unaligned(); GROUP]) }
    });
    Source { start: register, mask: 0 }
}

/// Computes `len` results, rounded up to whole groups. The output may be an operand, but not overlap one otherwise.
/// Meanwhile it asks for 8 bytes a result from `ahead` on, unless that is null, so that memory works while it computes.
pub(super) type Loop = unsafe fn(len: usize, operands: &[Source; 3], output: *mut u8, ahead: *const u8);

/// `f` may decline an element, which `rare` then takes.
///
/// # Safety
/// Each operand and the output must be valid for `len` elements of its type, rounded up to whole groups.
#[inline(always)]
unsafe fn groups<A: Copy, B: Copy, C: Copy, R>(
    (len, &[a, b, c], output, ahead): (usize, &[Source; 3], *mut u8, *const u8),
    f: impl Fn(A, B, C) -> (R, bool),
    rare: impl Fn(A, B, C) -> R,
) {
    for at in (0..len.div_ceil(GROUP)).map(|group| group * GROUP) {
        if !ahead.is_null() {
            prefetch(ahead.wrapping_add(8 * at));
            prefetch(ahead.wrapping_add(8 * at + 64));
        }
        // SAFETY: the caller vouches for the ranges. A whole group is read before any of it is written.
        unsafe {
            let a = a.start.cast::<A>().add(at & a.mask).cast::<[A; GROUP]>().read_unaligned();
            let b = b.start.cast::<B>().add(at & b.mask).cast::<[B; GROUP]>().read_unaligned();
            let c = c.start.cast::<C>().add(at & c.mask).cast::<[C; GROUP]>().read_unaligned();
            let (output, mut all_hold) = (output.cast::<R>().add(at), true);
            for k in 0..GROUP {
                let (result, holds) = f(a[k], b[k], c[k]);
                output.add(k).write_unaligned(result);
                all_hold &= holds;
            }
            for k in 0..if all_hold { 0 } else { GROUP } {
                if !f(a[k], b[k], c[k]).1 {
                    output.add(k).write_unaligned(rare(a[k], b[k], c[k]));
                }
            }
        }
    }
}

/// A loop from a closure of one to three operands. `call` marks one that calls the maths library, where SIMD is no
/// help. One of `maths` is followed by what takes its rare arguments.
macro_rules! loop_of {
    ($($call:ident)? |$a:ident: $A:ty| $($body:expr),+) => { loop_of!($($call)? |$a: $A, _b: (), _c: ()| $($body),+) };
    ($($call:ident)? |$a:ident: $A:ty, $b:ident: $B:ty| $($body:expr),+) => {
        loop_of!($($call)? |$a: $A, $b: $B, _c: ()| $($body),+)
    };
    (call |$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr) => {
        // SAFETY: whoever calls a `Loop` vouches for its operands.
        |len, operands, output, ahead| unsafe {
            groups((len, operands, output, ahead), |$a: $A, $b: $B, $c: $C| ($body, true), |_, _, _| unreachable!())
        }
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr) => {
        loop_of!(@ $a $A, $b $B, $c $C, ($body, true), |_, _, _| unreachable!())
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $body:expr, $rare:expr) => {
        loop_of!(@ $a $A, $b $B, $c $C, $body, |$a, $b, $c| $rare)
    };
    (@ $a:ident $A:ty, $b:ident $B:ty, $c:ident $C:ty, $body:expr, $rare:expr) => {
        |len, operands, output, ahead| {
            vectorised(
                #[inline(always)]
                // SAFETY: whoever calls a `Loop` vouches for its operands.
                move || unsafe {
                    groups((len, operands, output, ahead), #[inline(always)] |$a: $A, $b: $B, $c: $C| $body, $rare)
                },
            )
        }
    };
}

/// A loop from a closure that fills the results of a whole group of one operand.
macro_rules! by_groups {
    (|$a:ident: $A:ty, $results:ident: $R:ty| $body:expr) => {
        |len, &[operand, ..], output, _| {
            for at in (0..len).step_by(GROUP) {
                // SAFETY: whoever calls a `Loop` vouches for its operands.
                unsafe {
                    let $a = &operand.start.cast::<$A>().add(at & operand.mask).cast::<[$A; GROUP]>().read_unaligned();
                    let $results = &mut [<$R>::default(); GROUP];
                    $body;
                    output.cast::<$R>().add(at).cast::<[$R; GROUP]>().write_unaligned(*$results);
                }
            }
        }
    };
}

/// Expands `$body` with `$T` as the Rust type of a real `$dtype` other than a half float. A `bool` is a `u8` that is 0 or 1.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::cpu::with_real!(@ $dtype, $T, $body, I8 i8, I16 i16, I32 i32, I64 i64, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => { type $T = $type; $body })*
            DType::Bool | DType::U8 => { type $T = u8; $body }
            other @ (DType::F16 | DType::Bf16 | DType::Complex32 | DType::Complex64) => unreachable!("{other} has no loop"),
        }
    };
}
pub(crate) use with_real;

/// Expands `$body` with `$T` as an unsigned integer of `$size` bytes.
macro_rules! with_bits {
    ($size:expr, $T:ident => $body:expr) => { $crate::backend::cpu::with_bits!(@ $size, $T, $body, 1 u8, 2 u16, 4 u32, 8 u64) };
    (@ $size:expr, $T:ident, $body:expr, $($bytes:literal $type:ty),*) => {
        match $size {
            $($bytes => { type $T = $type; $body })*
            _ => { type $T = u128; $body }
        }
    };
}
pub(crate) use with_bits;

#[inline(always)]
pub(crate) fn minimum<F: Float>(a: F, b: F) -> F {
    if (a < b) | a.is_nan() | (a == b) & a.is_sign_negative() { a } else { b }
}

#[inline(always)]
pub(crate) fn maximum<F: Float>(a: F, b: F) -> F {
    if (a > b) | a.is_nan() | (a == b) & a.is_sign_positive() { a } else { b }
}

macro_rules! float_loop {
    ($op:expr, $F:ty, $width:ident) => {
        match $op {
            Op::Neg => loop_of!(|a: $F| -a),
            Op::Abs => loop_of!(|a: $F| a.abs()),
            Op::Floor => loop_of!(|a: $F| a.floor()),
            Op::Ceil => loop_of!(|a: $F| a.ceil()),
            Op::Trunc => loop_of!(|a: $F| a.trunc()),
            Op::Round => loop_of!(|a: $F| a.round()),
            Op::RoundTiesEven => loop_of!(|a: $F| a.round_ties_even()),
            Op::Sqrt => loop_of!(|a: $F| a.sqrt()),
            Op::Cbrt => loop_of!(call |a: $F| a.cbrt()),
            Op::Exp => loop_of!(|a: $F| maths::$width::exp(a), a.exp()),
            Op::Exp2 => loop_of!(call |a: $F| a.exp2()),
            Op::ExpM1 => loop_of!(call |a: $F| a.exp_m1()),
            Op::Ln => loop_of!(|a: $F| maths::$width::ln(a), a.ln()),
            Op::Log2 => loop_of!(call |a: $F| a.log2()),
            Op::Log10 => loop_of!(call |a: $F| a.log10()),
            Op::Ln1p => loop_of!(call |a: $F| a.ln_1p()),
            Op::Sin => loop_of!(|a: $F| maths::$width::sin(a), a.sin()),
            Op::Cos => loop_of!(|a: $F| maths::$width::cos(a), a.cos()),
            Op::Tan => loop_of!(call |a: $F| a.tan()),
            Op::Asin => loop_of!(call |a: $F| a.asin()),
            Op::Acos => loop_of!(call |a: $F| a.acos()),
            Op::Atan => loop_of!(call |a: $F| a.atan()),
            Op::Sinh => loop_of!(call |a: $F| a.sinh()),
            Op::Cosh => loop_of!(call |a: $F| a.cosh()),
            Op::Tanh => loop_of!(|a: $F| maths::$width::tanh(a), a.tanh()),
            // The standard library's own inverse hyperbolic functions lose digits, and overflow early.
            Op::Asinh => loop_of!(call |a: $F| libm::Libm::<$F>::asinh(a)),
            Op::Acosh => loop_of!(call |a: $F| if a < 1.0 { <$F>::NAN } else { libm::Libm::<$F>::acosh(a) }),
            Op::Atanh => loop_of!(call |a: $F| libm::Libm::<$F>::atanh(a)),
            Op::Erf => loop_of!(call |a: $F| libm::Libm::<$F>::erf(a)),
            Op::Erfc => loop_of!(call |a: $F| libm::Libm::<$F>::erfc(a)),
            Op::LnGamma => loop_of!(call |a: $F| libm::Libm::<$F>::lgamma(a)),
            Op::Add => loop_of!(|a: $F, b: $F| a + b),
            Op::Sub => loop_of!(|a: $F, b: $F| a - b),
            Op::Mul => loop_of!(|a: $F, b: $F| a * b),
            Op::Scale => loop_of!(|a: $F, b: $F| if a == 0.0 { a } else { a * b }),
            Op::Div => loop_of!(|a: $F, b: $F| a / b),
            Op::Rem => loop_of!(call |a: $F, b: $F| a % b),
            // The C library makes an exception of signalling NaNs, which GPUs do not.
            Op::Pow => {
                loop_of!(|a: $F, b: $F| maths::$width::pow(a, b), if a == 1.0 || b == 0.0 { 1.0 } else { a.powf(b) })
            }
            Op::Atan2 => loop_of!(call |a: $F, b: $F| a.atan2(b)),
            Op::Hypot => loop_of!(|a: $F, b: $F| maths::$width::hypot(a, b), maths::$width::scaled_hypot(a, b)),
            Op::CopySign => loop_of!(|a: $F, b: $F| a.copysign(b)),
            Op::Minimum => loop_of!(|a: $F, b: $F| minimum(a, b)),
            Op::Maximum => loop_of!(|a: $F, b: $F| maximum(a, b)),
            Op::MulAdd => loop_of!(|a: $F, b: $F, c: $F| a.mul_add(b, c)),
            Op::Complex => loop_of!(|a: $F, b: $F| [a, b]),
            Op::Re => loop_of!(|z: [$F; 2]| z[0]),
            Op::Im => loop_of!(|z: [$F; 2]| z[1]),
            op => unreachable!("the element traits offer no floating-point {op:?}"),
        }
    };
}

/// `$I` is the type itself, and `$U` its unsigned twin, which serves wherever the sign does not matter.
macro_rules! integer_loop {
    ($op:expr, $I:ty, $U:ty) => {
        match $op {
            Op::Abs => loop_of!(|a: $I| if a.leading_zeros() == 0 && <$I>::MIN != 0 { a.wrapping_neg() } else { a }),
            Op::Div => loop_of!(call |a: $I, b: $I| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Op::Rem => loop_of!(call |a: $I, b: $I| if b == 0 { 0 } else { a.wrapping_rem(b) }),
            Op::Pow => loop_of!(call |a: $I, b: $I| wrapping_power(a.into(), b.into()) as $I),
            Op::Shr => loop_of!(|a: $I, b: $U| if b < <$U>::BITS as $U { a >> b } else { a >> (<$U>::BITS - 1) >> 1 }),
            Op::Minimum => loop_of!(|a: $I, b: $I| a.min(b)),
            Op::Maximum => loop_of!(|a: $I, b: $I| a.max(b)),
            op => signless(op, size_of::<$U>()),
        }
    };
}

fn signless(op: Op, size: usize) -> Loop {
    with_bits!(size, U => match op {
        Op::Neg => loop_of!(|a: U| a.wrapping_neg()),
        Op::Not => loop_of!(|a: U| !a),
        Op::Add => loop_of!(|a: U, b: U| a.wrapping_add(b)),
        Op::Sub => loop_of!(|a: U, b: U| a.wrapping_sub(b)),
        Op::Mul => loop_of!(|a: U, b: U| a.wrapping_mul(b)),
        Op::And => loop_of!(|a: U, b: U| a & b),
        Op::Or => loop_of!(|a: U, b: U| a | b),
        Op::Xor => loop_of!(|a: U, b: U| a ^ b),
        Op::Shl => loop_of!(|a: U, b: U| if b < size_of::<U>() as U * 8 { a << b } else { 0 }),
        Op::Select => loop_of!(|condition: u8, a: U, b: U| if condition != 0 { a } else { b }),
        op => unreachable!("the element traits offer no integer {op:?}"),
    })
}

fn wrapping_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut square, mut exponent, mut result) = (base as u64, exponent as u64, 1_u64);
    while exponent != 0 {
        result = result.wrapping_mul(if exponent & 1 == 1 { square } else { 1 });
        (square, exponent) = (square.wrapping_mul(square), exponent >> 1);
    }
    result
}

/// As in `device-kernels/philox.h`. Each word has 64 bits, of which products read the lower 32, so that it vectorises.
#[inline(always)]
fn philox(counter_low: u64, counter_high: u64, key: u64) -> [u64; 2] {
    let word = |wide: u64| wide & u64::from(u32::MAX);
    let [mut a, mut b, mut c, mut d] = [counter_low, counter_low >> 32, counter_high, counter_high >> 32];
    for round in 0..10 {
        let (first, second) = (word(a) * 0xD251_1F53, word(c) * 0xCD9E_8D57);
        a = second >> 32 ^ b ^ (word(key) + round * 0x9E37_79B9);
        c = first >> 32 ^ d ^ ((key >> 32) + round * 0xBB67_AE85);
        (b, d) = (second, first);
    }
    [b << 32 | word(a), d << 32 | word(c)]
}

/// Built with LLVM 20, as by Rust 1.90, Arm's vector code takes a 64-bit integer to `f32` through `f64`, and rounds twice.
const MAY_ROUND_TWICE: bool = cfg!(target_arch = "aarch64");

/// `value as f32`. The bits that `f64` may lack are first merged into the one above them, so that step is exact.
#[inline(always)]
fn rounded_once(value: u64) -> f32 {
    const LOW: u64 = (1 << (u64::BITS - f64::MANTISSA_DIGITS)) - 1;
    let merged = (value | ((value & LOW) + LOW)) & !LOW;
    (if value >> f64::MANTISSA_DIGITS == 0 { value } else { merged }) as f64 as f32
}

/// The loop for `op` with a first operand of type `from` and a result of type `to`.
#[allow(clippy::unnecessary_cast, clippy::cast_lossless, reason = "one expression serves every pair of types")]
pub(super) fn loop_for(op: Op, from: DType, to: DType) -> Loop {
    match (op, from.real()) {
        (Op::Select, _) => signless(op, to.size()),
        (Op::PhiloxLow, _) => loop_of!(|low: u64, high: u64, key: u64| philox(low, high, key)[0]),
        (Op::PhiloxHigh, _) => loop_of!(|low: u64, high: u64, key: u64| philox(low, high, key)[1]),
        (Op::Not, DType::Bool) => loop_of!(|a: u8| a ^ 1),
        (Op::Reinterpret, _) => with_bits!(to.size(), T => loop_of!(|a: T| a)),
        (Op::Cast, DType::F16) => by_groups!(|a: f16, results: f32| a.convert_to_f32_slice(results)),
        (Op::Cast, _) if to == DType::F16 => by_groups!(|a: f32, results: f16| results.convert_from_f32_slice(a)),
        (Op::Cast, DType::Bf16) => loop_of!(|a: bf16| a.to_f32()),
        (Op::Cast, _) if to == DType::Bf16 => loop_of!(|a: f32| bf16::from_f32(a)),
        (Op::Cast, _) if to == DType::Bool => with_real!(from, A => loop_of!(|a: A| u8::from(a != 0 as A))),
        (Op::Cast, DType::U64) if MAY_ROUND_TWICE && to == DType::F32 => loop_of!(|a: u64| rounded_once(a)),
        (Op::Cast, DType::I64) if MAY_ROUND_TWICE && to == DType::F32 => {
            loop_of!(|a: i64| rounded_once(a.unsigned_abs()) * if a < 0 { -1.0 } else { 1.0 })
        }
        (Op::Cast, _) => with_real!(from, A => with_real!(to, R => loop_of!(|a: A| a as R))),
        (Op::Equal, _) => with_real!(from, A => loop_of!(|a: A, b: A| u8::from(a == b))),
        (Op::NotEqual, _) => with_real!(from, A => loop_of!(|a: A, b: A| u8::from(a != b))),
        (Op::Less, _) => with_real!(from, A => loop_of!(|a: A, b: A| u8::from(a < b))),
        (Op::LessEqual, _) => with_real!(from, A => loop_of!(|a: A, b: A| u8::from(a <= b))),
        (_, DType::F32) => float_loop!(op, f32, single),
        (_, DType::F64) => float_loop!(op, f64, double),
        (_, DType::I8) => integer_loop!(op, i8, u8),
        (_, DType::I16) => integer_loop!(op, i16, u16),
        (_, DType::I32) => integer_loop!(op, i32, u32),
        (_, DType::I64) => integer_loop!(op, i64, u64),
        (_, DType::U16) => integer_loop!(op, u16, u16),
        (_, DType::U32) => integer_loop!(op, u32, u32),
        (_, DType::U64) => integer_loop!(op, u64, u64),
        (_, DType::Bool | DType::U8) => integer_loop!(op, u8, u8),
        (_, DType::F16 | DType::Bf16 | DType::Complex32 | DType::Complex64) => unreachable!("{op:?} has been expanded"),
    }
}

/// One operation that back ends implement, on single values.
pub(crate) fn apply(op: Op, operands: [Scalar; 3], to: DType) -> Scalar {
    let mut groups = [[0_u128; GROUP]; 4];
    let [sources @ .., result] = groups.each_mut().map(|group| group.as_mut_ptr().cast::<u8>());
    let source = |k: usize| splat(operands[k].dtype.size(), operands[k].words().as_ptr().cast(), sources[k]);
    // SAFETY: each holds a group of the widest type.
    unsafe { loop_for(op, operands[0].dtype, to)(GROUP, &std::array::from_fn(source), result, std::ptr::null()) };
    Scalar::from_bytes(to, &bytemuck::bytes_of(&groups[3])[..to.size()])
}
