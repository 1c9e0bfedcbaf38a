//! Vectors as arrays, which the compiler maps to whatever the target has.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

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

type Floats = [f32; 4];
type Ints = [i32; 4];
type Flags = [i32; 4];

macro_rules! each {
    (|$lane:ident| $value:expr) => {
        [each!($lane = 0, $value), each!($lane = 1, $value), each!($lane = 2, $value), each!($lane = 3, $value)]
    };
    ($lane:ident = $index:literal, $value:expr) => {{
        let $lane: usize = $index;
        $value
    }};
}

/// Adds to each lane of `sum` the products of the `PARTS` narrow integers that the same lane of `a` and `b` holds.
#[inline]
fn dot<A: Into<i32> + Copy, B: Into<i32> + Copy, const PARTS: usize>(
    sum: Ints,
    a: [[A; PARTS]; 4],
    b: [[B; PARTS]; 4],
) -> Ints {
    from_fn(|i| (0..PARTS).fold(sum[i], |sum, part| sum.wrapping_add(a[i][part].into() * b[i][part].into())))
}

/// Rounds to even by adding a number so large that no fraction is left. The library's rounding is a call per lane.
#[inline]
fn round(value: f32) -> f32 {
    const NO_FRACTION: f32 = (1 << 23) as f32;
    if value.abs() < NO_FRACTION { (value.abs() + NO_FRACTION - NO_FRACTION).copysign(value) } else { value }
}

impl Primitives for Portable {
    type Floats = Floats;
    type Ints = Ints;
    type Flags = Flags;

    primitives! {
        s;
        f32_splat(value: f32) -> Floats = [value; 4];
        f32_add(a: Floats, b: Floats) -> Floats = each!(|i| a[i] + b[i]);
        f32_sub(a: Floats, b: Floats) -> Floats = each!(|i| a[i] - b[i]);
        f32_mul(a: Floats, b: Floats) -> Floats = each!(|i| a[i] * b[i]);
        f32_div(a: Floats, b: Floats) -> Floats = each!(|i| a[i] / b[i]);
        f32_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = each!(|i| a[i] * b[i] + c[i]);
        f32_min(a: Floats, b: Floats) -> Floats = each!(|i| if a[i] < b[i] { a[i] } else { b[i] });
        f32_max(a: Floats, b: Floats) -> Floats = each!(|i| if a[i] > b[i] { a[i] } else { b[i] });
        f32_sqrt(a: Floats) -> Floats = each!(|i| a[i].sqrt());
        f32_round(a: Floats) -> Floats = each!(|i| round(a[i]));
        f32_floor(a: Floats) -> Floats = each!(|i| a[i].floor());
        f32_eq(a: Floats, b: Floats) -> Flags = each!(|i| -i32::from(a[i] == b[i]));
        f32_lt(a: Floats, b: Floats) -> Flags = each!(|i| -i32::from(a[i] < b[i]));
        f32_le(a: Floats, b: Floats) -> Flags = each!(|i| -i32::from(a[i] <= b[i]));
        f32_select(flags: Flags, set: Floats, clear: Floats) -> Floats =
            each!(|i| if flags[i] != 0 { set[i] } else { clear[i] });
        f32_zip(a: Floats, b: Floats) -> [Floats; 2] = [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]];
        f32_unzip(a: Floats, b: Floats) -> [Floats; 2] = [[a[0], a[2], b[0], b[2]], [a[1], a[3], b[1], b[3]]];
        f32_swap(a: Floats, distance: usize) -> Floats = each!(|i| a[i ^ distance]);
        f32_to_i32(a: Floats) -> Ints = each!(|i| round(a[i]) as i32);

        i32_add(a: Ints, b: Ints) -> Ints = each!(|i| a[i].wrapping_add(b[i]));
        i32_sub(a: Ints, b: Ints) -> Ints = each!(|i| a[i].wrapping_sub(b[i]));
        i32_mul(a: Ints, b: Ints) -> Ints = each!(|i| a[i].wrapping_mul(b[i]));
        i32_and(a: Ints, b: Ints) -> Ints = each!(|i| a[i] & b[i]);
        i32_or(a: Ints, b: Ints) -> Ints = each!(|i| a[i] | b[i]);
        i32_xor(a: Ints, b: Ints) -> Ints = each!(|i| a[i] ^ b[i]);
        i32_min(a: Ints, b: Ints) -> Ints = each!(|i| a[i].min(b[i]));
        i32_max(a: Ints, b: Ints) -> Ints = each!(|i| a[i].max(b[i]));
        i32_shl(a: Ints, bits: i32) -> Ints = each!(|i| a[i] << bits);
        i32_shr(a: Ints, bits: i32) -> Ints = each!(|i| a[i] >> bits);
        i32_shr_logical(a: Ints, bits: i32) -> Ints = each!(|i| (a[i] as u32 >> bits) as i32);
        i32_eq(a: Ints, b: Ints) -> Flags = each!(|i| -i32::from(a[i] == b[i]));
        i32_gt(a: Ints, b: Ints) -> Flags = each!(|i| -i32::from(a[i] > b[i]));
        i32_to_f32(a: Ints) -> Floats = each!(|i| a[i] as f32);
        i32_dot_i16(sum: Ints, a: Ints, b: Ints) -> Ints = dot::<i16, i16, 2>(sum, cast(a), cast(b));
        i32_dot_u8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = dot::<u8, i8, 4>(sum, cast(a), cast(b));
        i32_dot_u7_i8(sum: Ints, a: Ints, b: Ints) -> Ints = s.i32_dot_u8_i8(sum, a, b);
        i32_dot_i8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = dot::<i8, i8, 4>(sum, cast(a), cast(b));

        flags_and(a: Flags, b: Flags) -> Flags = s.i32_and(a, b);
        flags_or(a: Flags, b: Flags) -> Flags = s.i32_or(a, b);
        flags_not(a: Flags) -> Flags = each!(|i| !a[i]);
        flags_bits(a: Flags) -> u32 = (a[0] & 1 | a[1] & 2 | a[2] & 4 | a[3] & 8) as u32;

        @unsafe:
        f32_read_partial(source: *const f32, count: usize) -> Floats =
            each!(|i| if i < count { *source.add(i) } else { 0.0 });
        f32_write_partial(target: *mut f32, count: usize, a: Floats) -> () = target.copy_from(a.as_ptr(), count);
        f32_read_f16(source: *const u16) -> Floats = each!(|i| f16::from_bits(*source.add(i)).to_f32_const());
        i32_read_u8(source: *const u8) -> Ints = each!(|i| i32::from(*source.add(i)));
        i32_read_u16(source: *const u16) -> Ints = each!(|i| i32::from(*source.add(i)));
        i32_write_low_8(target: *mut u8, a: Ints) -> () = target.cast::<[u8; 4]>().write(each!(|i| a[i] as u8));
        i32_write_low_16(target: *mut u16, a: Ints) -> () = target.cast::<[u16; 4]>().write(each!(|i| a[i] as u16));
    }
}
