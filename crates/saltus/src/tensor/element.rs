//! The Rust types of elements, and the step from a [`DType`] to one of them.

use std::fmt::{Debug, Display};

use half::{bf16, f16};
use num_traits::{AsPrimitive, Bounded, NumAssign};

use super::DType;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors hold.
pub trait Element: sealed::Sealed + Clone + Default + PartialEq + Debug + Display + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

/// An element type that operators compute in: `f32`, `f64` and the integers.
pub trait Number:
    Element + bytemuck::Pod + PartialOrd + NumAssign + Bounded + AsPrimitive<f64> + AsPrimitive<i64>
{
    /// `value as Self`.
    fn from_f64(value: f64) -> Self;
    /// `value as Self`.
    fn from_i64(value: i64) -> Self;
    /// `self as f64`.
    #[inline]
    fn to_f64(self) -> f64 {
        self.as_()
    }
    /// `self as i64`.
    #[inline]
    fn to_i64(self) -> i64 {
        self.as_()
    }
}

macro_rules! elements {
    ($($type:ty = $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

macro_rules! numbers {
    ($($type:ty = $dtype:ident),*) => {$(
        elements!($type = $dtype);
        impl Number for $type {
            #[inline]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
            #[inline]
            fn from_i64(value: i64) -> Self {
                value as Self
            }
        }
    )*};
}

elements!(bool = Bool, f16 = F16, bf16 = BF16, String = String);
numbers!(f32 = F32, f64 = F64, i8 = I8, i16 = I16, i32 = I32, i64 = I64, u8 = U8, u16 = U16, u32 = U32, u64 = U64);

/// Evaluates `$body` with `$T` as the listed type that matches `$dtype`; any other is a type error, returned with `?`.
macro_rules! dispatch {
    ($dtype:expr, [$($type:ty),+], $T:ident => $body:expr) => {
        match $dtype {
            $(<$type as $crate::Element>::DTYPE => {
                type $T = $type;
                $body
            })+
            other => bail!(Type, "element type {other} is not supported here"),
        }
    };
}

/// [`dispatch!`] over every [`Number`].
macro_rules! dispatch_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        dispatch!($dtype, [f32, f64, i8, i16, i32, i64, u8, u16, u32, u64], $T => $body)
    };
}

/// For code that only moves elements: `$T` is the unsigned integer of `$dtype`'s width, or `String`.
macro_rules! dispatch_width {
    ($dtype:expr, $T:ident => $body:expr) => {
        dispatch!($crate::DType::carrier($dtype), [u8, u16, u32, u64, String], $T => $body)
    };
}

impl DType {
    /// The type that moves elements of this one without looking at them.
    #[inline]
    pub(crate) const fn carrier(self) -> DType {
        match self.size() {
            _ if matches!(self, Self::String) => self,
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}
