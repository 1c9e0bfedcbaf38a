//! Vectors and their operators. Wherever a vector is an operand, a scalar stands for itself in every lane.

use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, MulAssign, Neg, Not, Shl, Shr, Sub, SubAssign};

use bytemuck::cast;

use super::Simd;

/// [`Simd::LANES`] floats.
#[derive(Clone, Copy)]
pub struct F32<S: Simd>(pub(super) S, pub(super) S::Floats);

/// [`Simd::LANES`] 32-bit integers, whose arithmetic wraps.
#[derive(Clone, Copy)]
pub struct I32<S: Simd>(pub(super) S, pub(super) S::Ints);

/// A truth value for each lane.
#[derive(Clone, Copy)]
pub struct Mask<S: Simd>(S, S::Flags);

/// A vector of type `V`, or a scalar to repeat across one.
pub trait Operand<S, V> {
    /// The operand as a vector.
    fn vector(self, s: S) -> V;
}

macro_rules! operand {
    ($($operand:ty as $vector:ident = |$s:pat_param, $value:ident| $body:expr;)*) => {$(
        impl<S: Simd> Operand<S, $vector<S>> for $operand {
            #[inline(always)]
            fn vector(self, $s: S) -> $vector<S> {
                let $value = self;
                $body
            }
        }
    )*};
}

operand! {
    f32 as F32 = |s, value| s.splat(value);
    i32 as I32 = |s, value| s.splat_i32(value);
    F32<S> as F32 = |_, value| value;
    I32<S> as I32 = |_, value| value;
    Mask<S> as Mask = |_, value| value;
}

macro_rules! operators {
    ($vector:ident: $($trait:ident $method:ident $primitive:ident $(, $assign_trait:ident $assign:ident)?;)*) => {$(
        impl<S: Simd, R: Operand<S, Self>> $trait<R> for $vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: R) -> Self {
                Self(self.0, self.0.$primitive(self.1, other.vector(self.0).1))
            }
        }
        $(impl<S: Simd, R: Operand<S, Self>> $assign_trait<R> for $vector<S> {
            #[inline(always)]
            fn $assign(&mut self, other: R) {
                *self = self.$method(other);
            }
        })?
    )*};
}

operators! { F32:
    Add add f32_add, AddAssign add_assign;
    Sub sub f32_sub, SubAssign sub_assign;
    Mul mul f32_mul, MulAssign mul_assign;
    Div div f32_div;
}
operators! { I32:
    Add add i32_add, AddAssign add_assign;
    Sub sub i32_sub, SubAssign sub_assign;
    Mul mul i32_mul;
    BitAnd bitand i32_and;
    BitOr bitor i32_or;
    BitXor bitxor i32_xor;
}
operators! { Mask:
    BitAnd bitand flags_and;
    BitOr bitor flags_or;
}

/// Methods that are one primitive each.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($argument:ident),*) -> $result:ident = $primitive:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(self, $($argument: impl Operand<S, Self>),*) -> $result<S> {
            $result(self.0, self.0.$primitive(self.1, $($argument.vector(self.0).1),*))
        }
    )*};
}

/// Combines all lanes by halves, so the order is fixed for an instruction set.
macro_rules! reduce {
    ($vector:expr, |$a:ident, $b:ident| $combined:expr) => {{
        let mut $a = $vector;
        for level in (0..S::LANES.ilog2()).rev() {
            let $b = F32($a.0, $a.0.f32_swap($a.1, 1 << level));
            $a = $combined;
        }
        $a.lanes()[0]
    }};
}

impl<S: Simd> F32<S> {
    methods! {
        /// `self * factor + addend`, rounded once except on [`super::Portable`].
        mul_add(factor, addend) -> F32 = f32_mul_add;
        /// The smaller, or `other` if either is NaN: `bound.min(x)` keeps a NaN in `x`, `x.min(bound)` drops it.
        min(other) -> F32 = f32_min;
        /// The larger, or `other` if either is NaN: `bound.max(x)` keeps a NaN in `x`, `x.max(bound)` drops it.
        max(other) -> F32 = f32_max;
        /// The square root.
        sqrt() -> F32 = f32_sqrt;
        /// The nearest whole number, ties to even.
        round() -> F32 = f32_round;
        /// The largest whole number that is not greater.
        floor() -> F32 = f32_floor;
        /// `self * 2^exponent` for a whole `exponent` in -252..=254, overflowing and underflowing as it should.
        scale(exponent) -> F32 = f32_scale;
        /// The nearest integer, ties to even. NaN and values out of range give what the processor likes.
        round_to_i32() -> I32 = f32_to_i32;
        /// `self == other`; false for NaN.
        eq(other) -> Mask = f32_eq;
        /// `self < other`; false for NaN.
        lt(other) -> Mask = f32_lt;
        /// `self <= other`; false for NaN.
        le(other) -> Mask = f32_le;
    }

    /// The token, to make more vectors with.
    #[inline(always)]
    pub fn simd(self) -> S {
        self.0
    }

    /// `self > other`; false for NaN.
    #[inline(always)]
    pub fn gt(self, other: impl Operand<S, Self>) -> Mask<S> {
        other.vector(self.0).lt(self)
    }

    /// `self >= other`; false for NaN.
    #[inline(always)]
    pub fn ge(self, other: impl Operand<S, Self>) -> Mask<S> {
        other.vector(self.0).le(self)
    }

    /// Which lanes are NaN.
    #[inline(always)]
    pub fn is_nan(self) -> Mask<S> {
        !self.eq(self)
    }

    /// Raised to `low`, then lowered to `high`. NaN stays NaN.
    #[inline(always)]
    pub fn clamp(self, low: impl Operand<S, Self>, high: impl Operand<S, Self>) -> Self {
        high.vector(self.0).min(low.vector(self.0).max(self))
    }

    /// The smallest whole number that is not less.
    #[inline(always)]
    pub fn ceil(self) -> Self {
        -(-self).floor()
    }

    /// The magnitude.
    #[inline(always)]
    pub fn abs(self) -> Self {
        (self.to_bits() & i32::MAX).bits_as_f32()
    }

    /// This magnitude with the sign of `sign`.
    #[inline(always)]
    pub fn copysign(self, sign: Self) -> Self {
        (self.abs().to_bits() | (sign.to_bits() & i32::MIN)).bits_as_f32()
    }

    /// The same bits as integers.
    #[inline(always)]
    pub fn to_bits(self) -> I32<S> {
        I32(self.0, cast(self.1))
    }

    /// The lanes of `self` and `other` in turn, across two vectors.
    #[inline(always)]
    pub fn zip(self, other: Self) -> [Self; 2] {
        let [first, second] = self.0.f32_zip(self.1, other.1);
        [Self(self.0, first), Self(self.0, second)]
    }

    /// The even lanes and the odd lanes of `self` followed by `other`: the inverse of [`F32::zip`].
    #[inline(always)]
    pub fn unzip(self, other: Self) -> [Self; 2] {
        let [even, odd] = self.0.f32_unzip(self.1, other.1);
        [Self(self.0, even), Self(self.0, odd)]
    }

    /// The lanes that the low bits of `lanes` name. One instruction with AVX2 and AVX-512, and slow elsewhere.
    #[inline(always)]
    pub fn pick(self, lanes: I32<S>) -> Self {
        Self(self.0, self.0.f32_pick(self.1, lanes.1))
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn reduce_sum(self) -> f32 {
        reduce!(self, |a, b| a + b)
    }

    /// The largest lane. A NaN may or may not be kept.
    #[inline(always)]
    pub fn reduce_max(self) -> f32 {
        reduce!(self, |a, b| a.max(b))
    }

    /// The smallest lane. A NaN may or may not be kept.
    #[inline(always)]
    pub fn reduce_min(self) -> f32 {
        reduce!(self, |a, b| a.min(b))
    }

    /// The lanes.
    #[inline(always)]
    pub fn lanes(&self) -> &[f32] {
        bytemuck::cast_slice(std::slice::from_ref(&self.1))
    }

    /// Fills the first `LANES` elements of `target`.
    #[inline(always)]
    pub fn store(self, target: &mut [f32]) {
        // SAFETY: the slice is cut to a vector's length.
        unsafe { self.write(target[..S::LANES].as_mut_ptr()) }
    }

    /// Fills up to `LANES` elements of `target`.
    #[inline(always)]
    pub fn store_partial(self, target: &mut [f32]) {
        // SAFETY: no more is written than the slice holds.
        unsafe { self.write_partial(target.as_mut_ptr(), target.len()) }
    }

    /// Writes every lane.
    ///
    /// # Safety
    /// `LANES` elements are writable at `target`.
    #[inline(always)]
    pub unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { target.cast::<S::Floats>().write_unaligned(self.1) }
    }

    /// Writes the first `count` lanes, or all if there are fewer.
    ///
    /// # Safety
    /// That many elements are writable at `target`.
    #[inline(always)]
    pub unsafe fn write_partial(self, target: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.f32_write_partial(target, count.min(S::LANES), self.1) }
    }

    /// As [`F32::write_partial`], for a `count` that often fills the vector: some AVX2 processors mask stores slowly.
    ///
    /// # Safety
    /// `count` elements, or `LANES` if that is less, are writable at `target`.
    #[inline(always)]
    pub unsafe fn write_up_to(self, target: *mut f32, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if S::LANES < 16 && count >= S::LANES { self.write(target) } else { self.write_partial(target, count) }
        }
    }
}

impl<S: Simd> Neg for F32<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        (self.to_bits() ^ i32::MIN).bits_as_f32()
    }
}

impl<S: Simd> I32<S> {
    methods! {
        /// The smaller.
        min(other) -> I32 = i32_min;
        /// The larger.
        max(other) -> I32 = i32_max;
        /// `self == other`.
        eq(other) -> Mask = i32_eq;
        /// `self > other`.
        gt(other) -> Mask = i32_gt;
        /// The nearest float.
        to_f32() -> F32 = i32_to_f32;
        /// Adds to each lane the products of the two `i16` in that lane of `a` and of `b`.
        dot_i16(a, b) -> I32 = i32_dot_i16;
        /// Adds to each lane the products of the four `u8` of `a` and the four `i8` of `b`.
        /// Exact everywhere; one instruction with VNNI.
        dot_u8_i8(a, b) -> I32 = i32_dot_u8_i8;
        /// As [`I32::dot_u8_i8`] where every byte of `a` is below 128, which is quicker without VNNI.
        dot_u7_i8(a, b) -> I32 = i32_dot_u7_i8;
        /// As [`I32::dot_u8_i8`] with both operands signed: one instruction with Arm's dot products, slow on x86.
        dot_i8_i8(a, b) -> I32 = i32_dot_i8_i8;
    }

    /// The same bits as floats.
    #[inline(always)]
    pub fn bits_as_f32(self) -> F32<S> {
        F32(self.0, cast(self.1))
    }

    /// Shifts zeros in from the left, where `>>` repeats the sign.
    #[inline(always)]
    pub fn shr_logical(self, bits: i32) -> Self {
        Self(self.0, self.0.i32_shr_logical(self.1, bits))
    }

    /// The sum of the lanes.
    #[inline(always)]
    pub fn reduce_sum(self) -> i32 {
        reduce!(self.bits_as_f32(), |a, b| (a.to_bits() + b.to_bits()).bits_as_f32()).to_bits() as i32
    }

    /// The lanes.
    #[inline(always)]
    pub fn lanes(&self) -> &[i32] {
        bytemuck::cast_slice(std::slice::from_ref(&self.1))
    }

    /// Writes every lane.
    ///
    /// # Safety
    /// `4 * LANES` bytes are writable at `target`.
    #[inline(always)]
    pub unsafe fn write_bits<T>(self, target: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { target.cast::<S::Ints>().write_unaligned(self.1) }
    }

    /// Writes the low byte of every lane.
    ///
    /// # Safety
    /// `LANES` elements are writable at `target`.
    #[inline(always)]
    pub unsafe fn write_low_8(self, target: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.0.i32_write_low_8(target, self.1) }
    }

    /// Writes the low half of every lane.
    ///
    /// # Safety
    /// `LANES` elements are writable at `target`.
    #[inline(always)]
    pub unsafe fn write_low_16(self, target: *mut u16) {
        // SAFETY: the caller's promise.
        unsafe { self.0.i32_write_low_16(target, self.1) }
    }
}

impl<S: Simd> Shl<i32> for I32<S> {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: i32) -> Self {
        Self(self.0, self.0.i32_shl(self.1, bits))
    }
}

impl<S: Simd> Shr<i32> for I32<S> {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: i32) -> Self {
        Self(self.0, self.0.i32_shr(self.1, bits))
    }
}

impl<S: Simd> Mask<S> {
    /// `set` in the true lanes and `clear` in the others.
    #[inline(always)]
    pub fn select(self, set: impl Operand<S, F32<S>>, clear: impl Operand<S, F32<S>>) -> F32<S> {
        F32(self.0, self.0.f32_select(self.1, set.vector(self.0).1, clear.vector(self.0).1))
    }

    /// Bit `i` is lane `i`.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0.flags_bits(self.1)
    }

    /// Whether some lane is true.
    #[inline(always)]
    pub fn any(self) -> bool {
        self.bits() != 0
    }

    /// Whether every lane is true.
    #[inline(always)]
    pub fn all(self) -> bool {
        self.bits() == (1 << S::LANES) - 1
    }
}

impl<S: Simd> Not for Mask<S> {
    type Output = Self;

    #[inline(always)]
    fn not(self) -> Self {
        Self(self.0, self.0.flags_not(self.1))
    }
}
