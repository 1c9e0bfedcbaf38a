//! The arithmetic of each operand type, which is all that tells one micro-kernel from another.

use std::marker::PhantomData;

use super::panels::Format;
use crate::simd::{I32, Simd};

/// The arithmetic of one operand type. Vectors travel as bits, whatever they hold.
pub(crate) trait Operands {
    /// Whether the sums are integers, to be scaled by row and by column.
    const INTEGER: bool = false;
    /// Whether the sums hold surplus terms that must be taken out again.
    const PAIRED: bool = false;
    /// Whether a step takes two words from each row, and each column has two sums.
    const WOVEN: bool = false;
    /// How the right operand is stored, which only paired sums need to be told.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const FORMAT: Format = if Self::INTEGER { Format::Int16 } else { Format::F32 };

    /// Vector `index` of a panel's row.
    ///
    /// # Safety
    /// The row holds that vector.
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { s.read_bits(row.add(index * 4 * S::LANES)) }
    }

    /// `sum + a * b`.
    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        a.bits_as_f32().mul_add(b.bits_as_f32(), sum.bits_as_f32()).to_bits()
    }
}

/// Floats on both sides.
pub(crate) struct Floats;
impl Operands for Floats {}

/// Floats times [`super::Format::F16`].
pub(super) struct F16Weights;
impl Operands for F16Weights {
    const FORMAT: Format = Format::F16;

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { s.read_f16(row.add(index * 2 * S::LANES).cast()) }.to_bits()
    }
}

/// Floats times [`super::Format::Bf16`].
pub(super) struct Bf16Weights;
impl Operands for Bf16Weights {
    const FORMAT: Format = Format::Bf16;

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        let pair = unsafe { s.read_bits(row.add(index / 2 * 4 * S::LANES)) };
        if index.is_multiple_of(2) { pair << 16 } else { pair & !0xffff }
    }
}

/// Pairs of `i16` on both sides.
pub(crate) struct Int16Pairs;
impl Operands for Int16Pairs {
    const INTEGER: bool = true;

    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        sum.dot_i16(a, b)
    }
}

/// The same operands, with two steps in every three taken as one multiplication: see [`super::pairing`].
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(super) struct Paired<O>(PhantomData<O>);
impl<O: Operands> Operands for Paired<O> {
    const INTEGER: bool = O::INTEGER;
    const PAIRED: bool = true;
    const FORMAT: Format = O::FORMAT;

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { O::read(s, row, index) }
    }

    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        O::add_product(sum, a, b)
    }
}

/// The same operands, two steps at a time: see [`super::woven`].
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(super) struct Woven<O>(PhantomData<O>);
impl<O: Operands> Operands for Woven<O> {
    const INTEGER: bool = O::INTEGER;
    const WOVEN: bool = true;

    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        O::add_product(sum, a, b)
    }
}

/// Adds two vectors of sums.
#[inline(always)]
pub(super) fn add_sums<S: Simd, O: Operands>(a: I32<S>, b: I32<S>) -> I32<S> {
    if O::INTEGER { a + b } else { (a.bits_as_f32() + b.bits_as_f32()).to_bits() }
}
