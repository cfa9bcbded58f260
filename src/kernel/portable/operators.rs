//! Rust's operators on traced values and variables.

use std::ops::{
    Add, AddAssign, BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, BitXorAssign, Div, DivAssign, Mul, MulAssign,
    Neg, Not, Rem, RemAssign, Shl, ShlAssign, Shr, ShrAssign, Sub, SubAssign,
};

use num_complex::Complex;
use num_traits::Pow;

use super::{Factor, Operand, Val, Var};
use crate::array::{Bits, Float, Integer, Number, Real, for_scalars_on_the_left};
use crate::ir::Op;

macro_rules! on_the_left {
    ($trait:ident $method:ident $op:ident $element:ident $right:ident: $($left:ty),*) => {$(
        impl<T: $element, R: $right<T>> $trait<R> for $left {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self, right: R) -> Val<T> {
                Val::<T>::of(&self).binary("", Op::$op, right)
            }
        }
    )*};
}

macro_rules! operators {
    ($($op:ident, $element:ident $right:ident, $trait:ident $method:ident, $assign_trait:ident $assign:ident;)*) => {$(
        on_the_left!($trait $method $op $element $right: Val<T>, &Val<T>, Var<T>);

        impl<T: $element, R: $right<T>> $assign_trait<R> for Val<T> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                self.refuse_to_carry();
                *self = self.binary("", Op::$op, right);
            }
        }

        impl<T: $element, R: $right<T>> $assign_trait<R> for Var<T> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                self.set(self.get().binary::<T>("", Op::$op, right));
            }
        }
    )*};
}

operators! {
    Add, Number Operand, Add add, AddAssign add_assign;
    Sub, Number Operand, Sub sub, SubAssign sub_assign;
    Mul, Number Factor, Mul mul, MulAssign mul_assign;
    Div, Number Factor, Div div, DivAssign div_assign;
    Rem, Real Operand, Rem rem, RemAssign rem_assign;
    And, Bits Operand, BitAnd bitand, BitAndAssign bitand_assign;
    Or, Bits Operand, BitOr bitor, BitOrAssign bitor_assign;
    Xor, Bits Operand, BitXor bitxor, BitXorAssign bitxor_assign;
    Shl, Integer Operand, Shl shl, ShlAssign shl_assign;
    Shr, Integer Operand, Shr shr, ShrAssign shr_assign;
}

macro_rules! scalar_on_the_left {
    ($generics:tt $left:ty, $element:ty: $trait:ident $method:ident $op:ident) => {
        scalar_on_the_left!(@one $generics $left, Val<$element>, $element: $trait $method $op);
        scalar_on_the_left!(@one $generics $left, &Val<$element>, $element: $trait $method $op);
        scalar_on_the_left!(@one $generics $left, Var<$element>, $element: $trait $method $op);
    };
    (@one [$($generics:tt)*] $left:ty, $right:ty, $element:ty: $trait:ident $method:ident $op:ident) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Val<$element>;

            #[track_caller]
            fn $method(self, right: $right) -> Val<$element> {
                Val::<$element>::of(&right).reflected("", Op::$op, self)
            }
        }
    };
}

for_scalars_on_the_left!(scalar_on_the_left);

macro_rules! unary_operators {
    ($($value:ty),*) => {$(
        impl<T: Number + Neg> Neg for $value {
            type Output = Val<T>;

            #[track_caller]
            fn neg(self) -> Val<T> {
                Val::<T>::of(&self).unary("", Op::Neg)
            }
        }

        impl<T: Bits> Not for $value {
            type Output = Val<T>;

            #[track_caller]
            fn not(self) -> Val<T> {
                Val::<T>::of(&self).unary("", Op::Not)
            }
        }
    )*};
}

unary_operators!(Val<T>, &Val<T>, Var<T>);
