//! The order of keys, which are held as the unsigned integer of their size. `keys.h` has the same for devices.

use num_traits::PrimInt;

use crate::dtype::{DType, Scalar};
use crate::runtime::Template;

const KEYS: &str = include_str!("../../../device-kernels/keys.h");

/// Keys of a real type.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Keys(pub DType);

impl Keys {
    /// The bits of ∞, or 0 for an integer.
    fn infinity(self) -> u64 {
        if self.0.is_float() { Scalar::float(self.0, f64::INFINITY).words()[0] } else { 0 }
    }

    pub fn defined(self, template: Template) -> Template {
        let template = template.define("KEY", self.0.unsigned()).define("INFINITE", format!("{:#x}", self.infinity()));
        template.flag("IS_SIGNED", self.0.is_signed_integer()).include(KEYS)
    }

    pub fn order<K: PrimInt>(self) -> Order<K> {
        let (sign, infinity) = (!(K::max_value() >> 1), K::from(self.infinity()).unwrap_or(K::zero()));
        Order { sign, infinity, flip: if self.0.is_signed_integer() || self.0.is_float() { sign } else { K::zero() } }
    }
}

/// Converts between keys and their *orders*: numbers that compare as the keys do.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Order<K> {
    sign: K,
    infinity: K,
    flip: K,
}

impl<K: PrimInt> Order<K> {
    #[inline(always)]
    pub fn of(self, key: K) -> K {
        match key & !self.sign {
            _ if self.infinity.is_zero() => key ^ self.flip,
            magnitude if magnitude > self.infinity => K::max_value(),
            magnitude if key >= self.sign => self.sign - magnitude,
            magnitude => self.sign + magnitude,
        }
    }

    /// Whether other keys have the same order, but for +0.
    #[inline(always)]
    pub fn is_lost(self, key: K) -> bool {
        !self.infinity.is_zero() & ((key == self.sign) | (key & !self.sign > self.infinity))
    }

    /// A zero is positive.
    #[inline(always)]
    pub fn key(self, order: K) -> K {
        if self.infinity.is_zero() || order >= self.sign { order ^ self.flip } else { self.sign | (self.sign - order) }
    }
}
