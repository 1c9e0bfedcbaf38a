//! The element types that arithmetic runs on.

use bytemuck::Pod;

use super::reduce::{Fold, Rows};
use super::{Binary, Unary, binary, reduce, unary};
use crate::Isa;

/// `f32`, `f64` or an integer of 8 to 64 bits. Integer arithmetic wraps. Kernels hold a truth value as a `u8` of 0 or 1.
pub trait Number: Pod + PartialOrd + Send + Sync + num_traits::Num + Slices {
    /// The least value: minus infinity for a float.
    const LOWEST: Self;
    /// The greatest value: infinity for a float.
    const HIGHEST: Self;

    /// The sum.
    fn plus(self, other: Self) -> Self;
    /// The product.
    fn times(self, other: Self) -> Self;
    /// The absolute value.
    fn magnitude(self) -> Self;
    /// The nearest `f64`.
    fn widen(self) -> f64;
    /// As by `value as Self`.
    fn narrow(value: f64) -> Self;

    /// Whether this is NaN.
    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The greater, or NaN if either is.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if self > other || self.is_unordered() { self } else { other }
    }

    /// The lesser, or NaN if either is.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        if self < other || self.is_unordered() { self } else { other }
    }
}

/// Each type's loops, compiled once, in this crate.
pub trait Slices: Sized {
    fn unary(isa: Isa, function: Unary, x: &[Self], y: &mut [Self]);
    fn binary(isa: Isa, function: Binary, a: &[Self], b: &[Self], y: &mut [Self]);
    fn fold(isa: Isa, fold: Fold, rows: Rows<Self>, totals: &mut [Self]);
}

macro_rules! numbers {
    ($kind:ident, $lowest:ident..$highest:ident, $plus:path, $times:path, $fold:ident: $($type:ident),*) => {$(
        impl Number for $type {
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline(always)]
            fn magnitude(self) -> Self {
                numbers!(@magnitude $kind self)
            }

            #[inline(always)]
            fn widen(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }
        }

        impl Slices for $type {
            fn unary(isa: Isa, function: Unary, x: &[Self], y: &mut [Self]) {
                unary::$kind(isa, function, x, y);
            }

            fn binary(isa: Isa, function: Binary, a: &[Self], b: &[Self], y: &mut [Self]) {
                binary::$kind(isa, function, a, b, y);
            }

            fn fold(isa: Isa, fold: Fold, rows: Rows<Self>, totals: &mut [Self]) {
                reduce::$fold(isa, fold, rows, totals);
            }
        }
    )*};
    (@magnitude integers $value:ident) => { $value.abs_diff(0) as Self };
    (@magnitude $float:ident $value:ident) => { $value.abs() };
}

numbers!(singles, NEG_INFINITY..INFINITY, std::ops::Add::add, std::ops::Mul::mul, fold_vectors: f32);
numbers!(doubles, NEG_INFINITY..INFINITY, std::ops::Add::add, std::ops::Mul::mul, fold_doubles: f64);
numbers!(integers, MIN..MAX, Self::wrapping_add, Self::wrapping_mul, fold_integers: i8, i16, i32, i64, u8, u16, u32, u64);
