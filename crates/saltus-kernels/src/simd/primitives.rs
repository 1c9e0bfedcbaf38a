//! What each instruction set supplies. Kernels use it through [`super::Simd`] and the vector types.

use std::slice::{from_mut, from_ref};

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};

/// Operations on bare registers. Having a value of the implementing type proves that the processor runs them.
///
/// A pointer argument must be valid for one vector's worth of its elements, or for `count` of them,
/// where `count` is at most the number of lanes. No alignment beyond the element's is needed.
pub trait Primitives: Copy + Send + Sync + 'static {
    type Floats: Pod;
    type Ints: Pod;
    type Flags: Copy;

    fn f32_splat(self, value: f32) -> Self::Floats;
    fn f32_add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    fn f32_min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn f32_sqrt(self, a: Self::Floats) -> Self::Floats;
    fn f32_round(self, a: Self::Floats) -> Self::Floats;
    fn f32_floor(self, a: Self::Floats) -> Self::Floats;
    #[inline(always)]
    fn f32_scale(self, a: Self::Floats, exponent: Self::Floats) -> Self::Floats {
        // Two half steps, as one power of two might not be a normal number.
        let exponent = self.f32_to_i32(exponent);
        let half = self.i32_shr(exponent, 1);
        let one = cast(self.f32_splat(1.0));
        let first = self.i32_add(self.i32_shl(half, 23), one);
        let second = self.i32_add(self.i32_shl(self.i32_sub(exponent, half), 23), one);
        self.f32_mul(self.f32_mul(a, cast(first)), cast(second))
    }
    fn f32_eq(self, a: Self::Floats, b: Self::Floats) -> Self::Flags;
    fn f32_lt(self, a: Self::Floats, b: Self::Floats) -> Self::Flags;
    fn f32_le(self, a: Self::Floats, b: Self::Floats) -> Self::Flags;
    fn f32_select(self, flags: Self::Flags, set: Self::Floats, clear: Self::Floats) -> Self::Floats;
    fn f32_zip(self, a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2];
    fn f32_unzip(self, a: Self::Floats, b: Self::Floats) -> [Self::Floats; 2];
    /// Exchanges lane `i` with lane `i ^ distance`, for a power of two below the number of lanes.
    fn f32_swap(self, a: Self::Floats, distance: usize) -> Self::Floats;
    #[inline(always)]
    fn f32_pick(self, a: Self::Floats, lanes: Self::Ints) -> Self::Floats {
        let (table, mut picked): (&[i32], _) = (cast_slice(from_ref(&a)), lanes);
        for lane in cast_slice_mut::<_, i32>(from_mut(&mut picked)) {
            *lane = table[*lane as usize % table.len()];
        }
        cast(picked)
    }
    fn f32_to_i32(self, a: Self::Floats) -> Self::Ints;
    unsafe fn f32_read_partial(self, source: *const f32, count: usize) -> Self::Floats;
    unsafe fn f32_write_partial(self, target: *mut f32, count: usize, a: Self::Floats);
    /// The two floats at `source`, over and over.
    #[inline(always)]
    unsafe fn f32_read_pairs(self, source: *const f32) -> Self::Floats {
        // SAFETY: the caller's promise.
        unsafe { self.f32_zip(self.f32_splat(*source), self.f32_splat(*source.add(1)))[0] }
    }
    unsafe fn f32_read_f16(self, source: *const u16) -> Self::Floats;

    fn i32_add(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_sub(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_mul(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_min(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_max(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_shl(self, a: Self::Ints, bits: i32) -> Self::Ints;
    fn i32_shr(self, a: Self::Ints, bits: i32) -> Self::Ints;
    fn i32_shr_logical(self, a: Self::Ints, bits: i32) -> Self::Ints;
    fn i32_eq(self, a: Self::Ints, b: Self::Ints) -> Self::Flags;
    fn i32_gt(self, a: Self::Ints, b: Self::Ints) -> Self::Flags;
    fn i32_to_f32(self, a: Self::Ints) -> Self::Floats;
    fn i32_dot_i16(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_dot_u8_i8(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_dot_u7_i8(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn i32_dot_i8_i8(self, sum: Self::Ints, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    unsafe fn i32_read_u8(self, source: *const u8) -> Self::Ints;
    unsafe fn i32_read_u16(self, source: *const u16) -> Self::Ints;
    unsafe fn i32_write_low_8(self, target: *mut u8, a: Self::Ints);
    unsafe fn i32_write_low_16(self, target: *mut u16, a: Self::Ints);

    fn flags_and(self, a: Self::Flags, b: Self::Flags) -> Self::Flags;
    fn flags_or(self, a: Self::Flags, b: Self::Flags) -> Self::Flags;
    fn flags_not(self, a: Self::Flags) -> Self::Flags;
    fn flags_bits(self, a: Self::Flags) -> u32;
}

/// Writes the methods of [`Primitives`] as a table of one-line definitions. Unsafe ones follow the `@unsafe:` mark.
macro_rules! primitives {
    (
        $s:ident;
        $($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*
        @unsafe:
        $($raw_name:ident($($raw_argument:ident: $raw_type:ty),*) -> $raw_result:ty = $raw_body:expr;)*
    ) => {
        $(
            #[inline(always)]
            #[allow(unused_unsafe, unused_variables)]
            fn $name(self, $($argument: $type),*) -> $result {
                let $s = self;
                // SAFETY: the token proves that the processor has these instructions.
                unsafe { $body }
            }
        )*
        $(
            #[inline(always)]
            #[allow(unused_variables)]
            unsafe fn $raw_name(self, $($raw_argument: $raw_type),*) -> $raw_result {
                let $s = self;
                // SAFETY: as above, and the caller answers for the pointer.
                unsafe { $raw_body }
            }
        )*
    };
}
pub(super) use primitives;
