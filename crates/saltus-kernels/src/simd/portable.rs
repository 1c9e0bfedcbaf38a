//! Four lanes in the vectors that every processor of the target has, such as SSE2, or else in an array.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;
use wide::{f32x4, i16x8, i32x4};

use super::primitives::{Primitives, primitives};
use super::{Isa, Simd};

/// The instruction set that every processor has.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

impl Simd for Portable {
    const ISA: Isa = Isa::Portable;

    #[inline(always)]
    fn new() -> Self {
        Self
    }

    #[inline(never)]
    fn outlined<R>(self, body: impl FnOnce(Self) -> R) -> R {
        body(self)
    }
}

type Floats = f32x4;
type Ints = i32x4;
type Flags = f32x4;

// What takes many instructions is a call, since kernels repeat it hundreds of times.

/// Adds to each lane of `sum` the products of the four bytes that the same lane of `a` and `b` holds.
#[inline(never)]
fn dot<A: Into<i32> + Copy>(sum: Ints, a: [[A; 4]; 4], b: [[i8; 4]; 4]) -> Ints {
    sum + Ints::from_array(from_fn(|i| (0..4).map(|part| a[i][part].into() * i32::from(b[i][part])).sum()))
}

#[inline(never)]
fn floor(values: Floats) -> Floats {
    values.to_array().map(f32::floor).into()
}

#[inline(never)]
fn widen(halves: [u16; 4]) -> Floats {
    halves.map(|bits| f16::from_bits(bits).to_f32_const()).into()
}

#[inline(never)]
unsafe fn read_few(source: *const f32, count: usize) -> Floats {
    // SAFETY: the caller answers for `count` elements.
    Floats::from_array(from_fn(|i| if i < count { unsafe { *source.add(i) } } else { 0.0 }))
}

#[inline(never)]
unsafe fn write_few(target: *mut f32, count: usize, values: Floats) {
    // SAFETY: as above.
    unsafe { target.copy_from(values.as_array().as_ptr(), count) }
}

/// Rounds to even by adding a number so large that no fraction is left.
#[inline(always)]
fn round(values: Floats) -> Floats {
    let no_fraction = Floats::splat((1 << 23) as f32);
    values.abs().simd_lt(no_fraction).select((values.abs() + no_fraction - no_fraction).copysign(values), values)
}

/// Lanes of `a` and `b` in this order, counting through both.
#[inline(always)]
fn shuffle(a: Floats, b: Floats, order: [usize; 4]) -> Floats {
    let lanes: [f32; 8] = cast([a, b]);
    Floats::from_array([lanes[order[0]], lanes[order[1]], lanes[order[2]], lanes[order[3]]])
}

impl Primitives for Portable {
    type Floats = Floats;
    type Ints = Ints;
    type Flags = Flags;

    primitives! {
        s;
        f32_splat(value: f32) -> Floats = Floats::splat(value);
        f32_add(a: Floats, b: Floats) -> Floats = a + b;
        f32_sub(a: Floats, b: Floats) -> Floats = a - b;
        f32_mul(a: Floats, b: Floats) -> Floats = a * b;
        f32_div(a: Floats, b: Floats) -> Floats = a / b;
        f32_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = a * b + c;
        f32_min(a: Floats, b: Floats) -> Floats = a.simd_lt(b).select(a, b);
        f32_max(a: Floats, b: Floats) -> Floats = a.simd_gt(b).select(a, b);
        f32_sqrt(a: Floats) -> Floats = a.sqrt();
        f32_round(a: Floats) -> Floats = round(a);
        f32_floor(a: Floats) -> Floats = floor(a);
        f32_eq(a: Floats, b: Floats) -> Flags = a.simd_eq(b);
        f32_lt(a: Floats, b: Floats) -> Flags = a.simd_lt(b);
        f32_le(a: Floats, b: Floats) -> Flags = a.simd_le(b);
        f32_select(flags: Flags, set: Floats, clear: Floats) -> Floats = flags.select(set, clear);
        f32_zip(a: Floats, b: Floats) -> [Floats; 2] = [shuffle(a, b, [0, 4, 1, 5]), shuffle(a, b, [2, 6, 3, 7])];
        f32_unzip(a: Floats, b: Floats) -> [Floats; 2] = [shuffle(a, b, [0, 2, 4, 6]), shuffle(a, b, [1, 3, 5, 7])];
        f32_swap(a: Floats, distance: usize) -> Floats =
            shuffle(a, a, [distance, 1 ^ distance, 2 ^ distance, 3 ^ distance]);
        f32_to_i32(a: Floats) -> Ints = round(a).fast_trunc_int();

        i32_add(a: Ints, b: Ints) -> Ints = a + b;
        i32_sub(a: Ints, b: Ints) -> Ints = a - b;
        i32_mul(a: Ints, b: Ints) -> Ints = a * b;
        i32_and(a: Ints, b: Ints) -> Ints = a & b;
        i32_or(a: Ints, b: Ints) -> Ints = a | b;
        i32_xor(a: Ints, b: Ints) -> Ints = a ^ b;
        i32_min(a: Ints, b: Ints) -> Ints = a.min(b);
        i32_max(a: Ints, b: Ints) -> Ints = a.max(b);
        i32_shl(a: Ints, bits: i32) -> Ints = a << bits;
        i32_shr(a: Ints, bits: i32) -> Ints = a >> bits;
        i32_shr_logical(a: Ints, bits: i32) -> Ints = (a.cast_unsigned() >> bits).cast_signed();
        i32_eq(a: Ints, b: Ints) -> Flags = cast(a.simd_eq(b));
        i32_gt(a: Ints, b: Ints) -> Flags = cast(a.simd_gt(b));
        i32_to_f32(a: Ints) -> Floats = a.round_float();
        i32_dot_i16(sum: Ints, a: Ints, b: Ints) -> Ints = sum + cast::<_, i16x8>(a).dot(cast(b));
        i32_dot_u8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = dot::<u8>(sum, cast(a), cast(b));
        i32_dot_u7_i8(sum: Ints, a: Ints, b: Ints) -> Ints = s.i32_dot_u8_i8(sum, a, b);
        i32_dot_i8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = dot::<i8>(sum, cast(a), cast(b));

        flags_and(a: Flags, b: Flags) -> Flags = a & b;
        flags_or(a: Flags, b: Flags) -> Flags = a | b;
        flags_not(a: Flags) -> Flags = !a;
        flags_bits(a: Flags) -> u32 = a.to_bitmask();

        @unsafe:
        f32_read_partial(source: *const f32, count: usize) -> Floats =
            if count == 4 { source.cast::<Floats>().read_unaligned() } else { read_few(source, count) };
        f32_write_partial(target: *mut f32, count: usize, a: Floats) -> () =
            if count == 4 { target.cast::<Floats>().write_unaligned(a) } else { write_few(target, count, a) };
        f32_read_f16(source: *const u16) -> Floats = widen(source.cast::<[u16; 4]>().read());
        i32_read_u8(source: *const u8) -> Ints = Ints::from_array(source.cast::<[u8; 4]>().read().map(i32::from));
        i32_read_u16(source: *const u16) -> Ints = Ints::from_array(source.cast::<[u16; 4]>().read().map(i32::from));
        i32_write_low_8(target: *mut u8, a: Ints) -> () = target.cast::<[u8; 4]>().write(a.to_array().map(|it| it as u8));
        i32_write_low_16(target: *mut u16, a: Ints) -> () =
            target.cast::<[u16; 4]>().write(a.to_array().map(|it| it as u16));
    }
}
