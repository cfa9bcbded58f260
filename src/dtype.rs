//! Element types, and single values of them with the type erased.

use std::fmt;

use half::{bf16, f16};

/// The pattern of `bool` and the integers, so that a match need not end in `_`, and a new type must be handled.
macro_rules! exact_types {
    () => {
        $crate::dtype::DType::Bool
            | $crate::dtype::DType::I8
            | $crate::dtype::DType::I16
            | $crate::dtype::DType::I32
            | $crate::dtype::DType::I64
            | $crate::dtype::DType::U8
            | $crate::dtype::DType::U16
            | $crate::dtype::DType::U32
            | $crate::dtype::DType::U64
    };
}
pub(crate) use exact_types;

/// The element type of an array, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`
    Bool,
    /// `i8`
    I8,
    /// `i16`
    I16,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// `u8`
    U8,
    /// `u16`
    U16,
    /// `u32`
    U32,
    /// `u64`
    U64,
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// `Complex<f32>`
    Complex32,
    /// `Complex<f64>`
    Complex64,
    /// [`f16`](struct@f16), IEEE's binary16
    F16,
    /// [`bf16`], the upper half of an `f32`
    Bf16,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::Complex32 => 8,
            Self::Complex64 => 16,
        }
    }

    pub(crate) const fn bits(self) -> u32 {
        self.size() as u32 * 8
    }

    pub(crate) const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub(crate) const fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64) || self.is_half()
    }

    /// Whether it is a float of 16 bits. Devices only move and convert those, and compute in `f32`.
    pub(crate) const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// The unsigned integer of the same size, for a type of up to 8 bytes.
    pub(crate) const fn unsigned(self) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.size().ilog2() as usize]
    }

    pub(crate) const fn is_complex(self) -> bool {
        matches!(self, Self::Complex32 | Self::Complex64)
    }

    /// The type of a complex number's parts; any other type itself.
    pub(crate) const fn real(self) -> Self {
        match self {
            Self::Complex32 => Self::F32,
            Self::Complex64 => Self::F64,
            other => other,
        }
    }

    /// The least and the greatest value of an integer type or `bool`.
    pub(crate) const fn integer_range(self) -> (i128, i128) {
        match self {
            Self::Bool => (0, 1),
            _ if self.is_signed_integer() => (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variant = format!("{self:?}");
        f.pad(&if self.is_complex() { variant } else { variant.to_lowercase() })
    }
}

/// One element of any type: its bytes, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scalar {
    pub(crate) dtype: DType,
    bits: [u64; 2],
}

impl Scalar {
    pub(crate) fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let mut bits = [0; 2];
        bytemuck::bytes_of_mut(&mut bits)[..dtype.size()].copy_from_slice(bytes);
        Self { dtype, bits }
    }

    /// The integer `value`, wrapped or rounded to `dtype`.
    pub(crate) fn integer(dtype: DType, value: i128) -> Self {
        if dtype.real().is_float() {
            return Self::float(dtype, value as f64);
        }
        Self::from_bytes(dtype, &value.to_le_bytes()[..dtype.size()])
    }

    /// The real number `value` in a floating-point or complex `dtype`.
    pub(crate) fn float(dtype: DType, value: f64) -> Self {
        let real = match dtype.real() {
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            exact_types!() | DType::Complex32 | DType::Complex64 => unreachable!("{dtype} is no float"),
        };
        Self { dtype, bits: [real, 0] }
    }

    /// −0 in each floating-point part, and 0 for other types.
    pub(crate) fn negative_zero(dtype: DType) -> Self {
        let mut bytes = [0; 16];
        if dtype.real().is_float() {
            bytes.chunks_mut(dtype.real().size()).for_each(|part| part[part.len() - 1] = 0x80);
        }
        Self::from_bytes(dtype, &bytes[..dtype.size()])
    }

    /// The real and imaginary parts of a floating-point or complex value.
    pub(crate) fn parts(&self) -> Option<[f64; 2]> {
        match self.dtype.real() {
            DType::F16 => Some([f16::from_bits(self.bits[0] as u16).into(), 0.0]),
            DType::Bf16 => Some([bf16::from_bits(self.bits[0] as u16).into(), 0.0]),
            DType::F32 => Some(bytemuck::cast::<u64, [f32; 2]>(self.bits[0]).map(f64::from)),
            DType::F64 => Some(self.bits.map(f64::from_bits)),
            exact_types!() | DType::Complex32 | DType::Complex64 => None,
        }
    }

    /// The value of an integer or a `bool`.
    pub(crate) fn as_integer(&self) -> Option<i128> {
        let (bits, unused) = (self.bits[0], 64_u32.saturating_sub(self.dtype.bits()));
        let value =
            if self.dtype.is_signed_integer() { ((bits << unused) as i64 >> unused).into() } else { bits.into() };
        (!self.dtype.real().is_float()).then_some(value)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.bits)[..self.dtype.size()]
    }

    /// The value as the 64-bit words that a generated kernel receives.
    pub(crate) fn words(&self) -> &[u64] {
        &self.bits[..self.dtype.size().div_ceil(8)]
    }

    pub(crate) fn into_words(self) -> impl Iterator<Item = u64> {
        self.bits.into_iter().take(self.words().len())
    }
}

/// Prints a literal such as `2.5_f32`.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, bits) = (self.dtype, self.bits[0]);
        let part =
            |part: f64| if dtype.real() != DType::F64 { format!("{:?}", part as f32) } else { format!("{part:?}") };
        match self.parts() {
            Some([re, im]) if dtype.is_complex() => write!(f, "{dtype}({}, {})", part(re), part(im)),
            Some([re, _]) => write!(f, "{}_{dtype}", part(re)),
            None if dtype == DType::Bool => write!(f, "{}", bits != 0),
            None => write!(f, "{}_{dtype}", self.as_integer().unwrap_or_default()),
        }
    }
}
