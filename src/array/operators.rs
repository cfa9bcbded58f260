//! Rust's operators on arrays, with their `try_`, assigning and slice forms.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign, Mul, MulAssign,
    Neg, Not, Rem, RemAssign, Shl, ShlAssign, Shr, ShrAssign, Sub, SubAssign,
};

use num_complex::Complex;
use num_traits::Pow;

use super::{Bits, Element, Factor, Float, Integer, IntoSlice, Mirror, Number, OffloadArray, Operand, Real, ViewMut};
use crate::error::{OrPanic, Result};
use crate::ir::Op;

/// `array op right`, for each way to hold the array.
macro_rules! array_on_the_left {
    ($trait:ident $method:ident $name:literal $op:ident $element:ident $right:ident) => {
        array_on_the_left!(@one [] OffloadArray<T>, $trait $method $name $op $element $right);
        array_on_the_left!(@one [] &OffloadArray<T>, $trait $method $name $op $element $right);
        array_on_the_left!(@one [] &mut OffloadArray<T>, $trait $method $name $op $element $right);
        array_on_the_left!(@one [H: ?Sized] &Mirror<'_, T, H>, $trait $method $name $op $element $right);
    };
    (@one [$($generics:tt)*] $left:ty, $trait:ident $method:ident $name:literal $op:ident $element:ident $right:ident) => {
        impl<T: $element, R: $right<T>, $($generics)*> $trait<R> for $left {
            type Output = OffloadArray<T>;
            #[track_caller]
            fn $method(self, right: R) -> OffloadArray<T> {
                self.binary($name, Op::$op, right)
            }
        }
    };
}

macro_rules! operators {
    ($(
        $sign:literal $name:literal $op:ident, $element:ident $right:ident, $trait:ident $method:ident $try:ident,
        $assign_trait:ident $assign:ident $try_assign:ident $slice_assign:ident $try_slice_assign:ident;
    )*) => {$(
        array_on_the_left!($trait $method $name $op $element $right);

        impl<T: $element, R: $right<T>> $assign_trait<R> for OffloadArray<T> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                self.$try_assign(right).or_panic();
            }
        }

        impl<T: $element, R: $right<T>> $assign_trait<R> for ViewMut<'_, T> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                self.$try_assign(right).or_panic();
            }
        }

        impl<T: $element, H: ?Sized, R: $right<T>> $assign_trait<R> for Mirror<'_, T, H> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                self.$try_assign(right).or_panic();
            }
        }

        impl<T: $element> OffloadArray<T> {
            #[doc = concat!("`self ", $sign, " right`, with an error in place of a panic.")]
            #[track_caller]
            pub fn $try(&self, right: impl $right<T>) -> Result<Self> {
                self.try_binary($name, Op::$op, &right)
            }

            #[doc = concat!("`self ", $sign, "= right`, with an error in place of a panic.")]
            #[track_caller]
            pub fn $try_assign(&mut self, right: impl $right<T>) -> Result<()> {
                self.overwrite(self.changed($name, Op::$op, &right)?);
                Ok(())
            }

            #[doc = concat!("`", $sign, "=` on a slice. The right side may be computed from this array.")]
            #[track_caller]
            pub fn $slice_assign(&mut self, slice: impl IntoSlice, right: impl $right<T>) {
                self.$try_slice_assign(slice, right).or_panic();
            }

            #[doc = concat!("`", $sign, "=` on a slice, with an error in place of a panic.")]
            #[track_caller]
            pub fn $try_slice_assign(&mut self, slice: impl IntoSlice, right: impl $right<T>) -> Result<()> {
                self.try_slice_mut(slice)?.$try_assign(right)
            }
        }

        impl<T: $element> ViewMut<'_, T> {
            #[doc = concat!("`self ", $sign, "= right`, for a view that has no name.")]
            #[track_caller]
            #[allow(clippy::should_implement_trait, reason = "the trait is implemented too, but needs an import")]
            pub fn $assign(&mut self, right: impl $right<T>) {
                self.$try_assign(right).or_panic();
            }

            #[doc = concat!("`self ", $sign, "= right`, with an error in place of a panic.")]
            #[track_caller]
            pub fn $try_assign(&mut self, right: impl $right<T>) -> Result<()> {
                self.change($name, Op::$op, &right)
            }
        }
    )*};
}
operators! {
    "+" "add" Add, Number Operand, Add add try_add, AddAssign add_assign try_add_assign slice_add_assign try_slice_add_assign;
    "-" "subtract" Sub, Number Operand, Sub sub try_sub, SubAssign sub_assign try_sub_assign slice_sub_assign try_slice_sub_assign;
    "*" "multiply" Mul, Number Factor, Mul mul try_mul, MulAssign mul_assign try_mul_assign slice_mul_assign try_slice_mul_assign;
    "/" "divide" Div, Number Factor, Div div try_div, DivAssign div_assign try_div_assign slice_div_assign try_slice_div_assign;
    "%" "take the remainder of" Rem, Real Operand, Rem rem try_rem,
        RemAssign rem_assign try_rem_assign slice_rem_assign try_slice_rem_assign;
    "&" "take the `&` of" And, Bits Operand, BitAnd bitand try_bitand,
        BitAndAssign bitand_assign try_bitand_assign slice_bitand_assign try_slice_bitand_assign;
    "|" "take the `|` of" Or, Bits Operand, BitOr bitor try_bitor,
        BitOrAssign bitor_assign try_bitor_assign slice_bitor_assign try_slice_bitor_assign;
    "^" "take the `^` of" Xor, Bits Operand, BitXor bitxor try_bitxor,
        BitXorAssign bitxor_assign try_bitxor_assign slice_bitxor_assign try_slice_bitxor_assign;
    "<<" "shift" Shl, Integer Operand, Shl shl try_shl, ShlAssign shl_assign try_shl_assign slice_shl_assign try_slice_shl_assign;
    ">>" "shift" Shr, Integer Operand, Shr shr try_shr, ShrAssign shr_assign try_shr_assign slice_shr_assign try_slice_shr_assign;
}
// Only for a shared borrow: for an owned array it would hide the method `pow`, and move the array.
array_on_the_left!(@one [] &OffloadArray<T>, Pow pow "take the power of" Pow Number Operand);

impl<T: Number> OffloadArray<T> {
    /// [`pow`](Self::pow), with an error in place of a panic.
    #[track_caller]
    pub fn try_pow(&self, exponent: impl Operand<T>) -> Result<Self> {
        self.try_binary("take the power of", Op::Pow, &exponent)
    }
}

impl OffloadArray<bool> {
    /// `then` where this mask is true and `otherwise` where it is false. All three broadcast.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let x = Device::best()?.new_stream()?.array(&[-1.0_f32, 2.0])?;
    /// assert_eq!(x.greater(0.0).if_else(&x, 0.0).to_vec()?, [0.0, 2.0]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("where"))]
    pub fn if_else<T: Element>(&self, then: impl Operand<T>, otherwise: impl Operand<T>) -> OffloadArray<T> {
        self.ternary("choose between", Op::Select, then, otherwise)
    }
}

/// `left op array`, where the left side is a scalar.
macro_rules! scalar_on_the_left {
    ([$($generics:tt)*] $left:ty, $element:ty: $trait:ident $method:ident $op:ident) => {
        scalar_on_the_left!(@one [$($generics)*] $left, OffloadArray<$element>, $element: $trait $method $op);
        scalar_on_the_left!(@one [$($generics)*] $left, &OffloadArray<$element>, $element: $trait $method $op);
        scalar_on_the_left!(@one [$($generics)*] $left, &mut OffloadArray<$element>, $element: $trait $method $op);
        scalar_on_the_left!(@one [H: ?Sized, $($generics)*] $left, &Mirror<'_, $element, H>, $element: $trait $method $op);
    };
    (@one [$($generics:tt)*] $left:ty, $right:ty, $element:ty: $trait:ident $method:ident $op:ident) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = OffloadArray<$element>;
            #[track_caller]
            fn $method(self, right: $right) -> OffloadArray<$element> {
                right.reflected(stringify!($method), Op::$op, self)
            }
        }
    };
}

/// Calls `$each` with the generics, the scalar, the element and the operator of each case where a scalar may stand on
/// the left.
macro_rules! for_scalars_on_the_left {
    ($each:ident) => {
        for_scalars_on_the_left!($each: i8, i16, i32, i64, u8, u16, u32, u64, half::f16, half::bf16, f32, f64:
            [Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, Pow pow Pow]);
        for_scalars_on_the_left!($each: i8, i16, i32, i64, u8, u16, u32, u64: [Shl shl Shl, Shr shr Shr]);
        for_scalars_on_the_left!($each: bool, i8, i16, i32, i64, u8, u16, u32, u64:
            [BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor]);
        for_scalars_on_the_left!(@ $each [F: Float] Complex<F>, Complex<F>:
            [Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Pow pow Pow]);
        for_scalars_on_the_left!(@ $each [] f32, Complex<f32>: [Mul mul Mul, Div div Div]);
        for_scalars_on_the_left!(@ $each [] f64, Complex<f64>: [Mul mul Mul, Div div Div]);
    };
    ($each:ident: $($type:ty),*: $operators:tt) => {$(for_scalars_on_the_left!(@ $each [] $type, $type: $operators);)*};
    (@ $each:ident $generics:tt $left:ty, $element:ty: [$($trait:ident $method:ident $op:ident),*]) => {
        $($each!($generics $left, $element: $trait $method $op);)*
    };
}
pub(crate) use for_scalars_on_the_left;

for_scalars_on_the_left!(scalar_on_the_left);

macro_rules! unary_operators {
    ($([$($generics:tt)*] $array:ty),*) => {$(
        impl<T: Number + Neg, $($generics)*> Neg for $array {
            type Output = OffloadArray<T>;
            #[track_caller]
            fn neg(self) -> OffloadArray<T> {
                self.unary("negate", Op::Neg)
            }
        }

        impl<T: Bits, $($generics)*> Not for $array {
            type Output = OffloadArray<T>;
            #[track_caller]
            fn not(self) -> OffloadArray<T> {
                self.unary("invert", Op::Not)
            }
        }
    )*};
}
unary_operators!([] OffloadArray<T>, [] &OffloadArray<T>, [] &mut OffloadArray<T>, [H: ?Sized] &Mirror<'_, T, H>);
