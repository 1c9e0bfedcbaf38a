//! 128-bit Arm vectors.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::primitives::{Primitives, primitives};
use super::{Isa, Portable, Simd};

/// Proof that the processor has NEON, and its dot-product extension if `DOT`.
#[derive(Clone, Copy, Debug)]
pub struct Neon<const DOT: bool>(());

impl<const DOT: bool> Simd for Neon<DOT> {
    const ISA: Isa = if DOT { Isa::NeonDot } else { Isa::Neon };

    #[inline(always)]
    fn new() -> Self {
        assert!(Self::ISA.is_supported(), "this processor lacks {}", Self::ISA);
        Self(())
    }

    #[inline(never)]
    fn outlined<R>(self, body: impl FnOnce(Self) -> R) -> R {
        #[target_feature(enable = "neon,dotprod")]
        fn dot<S, R>(s: S, body: impl FnOnce(S) -> R) -> R {
            body(s)
        }
        // SAFETY: the token proves that the processor has these features.
        if DOT { unsafe { dot(self, body) } } else { body(self) }
    }
}

type Floats = float32x4_t;
type Ints = int32x4_t;
type Flags = uint32x4_t;

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sum: Ints, a: Ints, b: Ints) -> Ints {
    // SAFETY: the instruction touches only its operands. Its intrinsic is not stable.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack),
        );
    }
    sum
}

impl<const DOT: bool> Primitives for Neon<DOT> {
    type Floats = Floats;
    type Ints = Ints;
    type Flags = Flags;

    primitives! {
        s;
        f32_splat(value: f32) -> Floats = vdupq_n_f32(value);
        f32_add(a: Floats, b: Floats) -> Floats = vaddq_f32(a, b);
        f32_sub(a: Floats, b: Floats) -> Floats = vsubq_f32(a, b);
        f32_mul(a: Floats, b: Floats) -> Floats = vmulq_f32(a, b);
        f32_div(a: Floats, b: Floats) -> Floats = vdivq_f32(a, b);
        f32_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = vfmaq_f32(c, a, b);
        f32_min(a: Floats, b: Floats) -> Floats = vbslq_f32(vcltq_f32(a, b), a, b);
        f32_max(a: Floats, b: Floats) -> Floats = vbslq_f32(vcgtq_f32(a, b), a, b);
        f32_sqrt(a: Floats) -> Floats = vsqrtq_f32(a);
        f32_round(a: Floats) -> Floats = vrndnq_f32(a);
        f32_floor(a: Floats) -> Floats = vrndmq_f32(a);
        f32_eq(a: Floats, b: Floats) -> Flags = vceqq_f32(a, b);
        f32_lt(a: Floats, b: Floats) -> Flags = vcltq_f32(a, b);
        f32_le(a: Floats, b: Floats) -> Flags = vcleq_f32(a, b);
        f32_select(flags: Flags, set: Floats, clear: Floats) -> Floats = vbslq_f32(flags, set, clear);
        f32_zip(a: Floats, b: Floats) -> [Floats; 2] = [vzip1q_f32(a, b), vzip2q_f32(a, b)];
        f32_unzip(a: Floats, b: Floats) -> [Floats; 2] = [vuzp1q_f32(a, b), vuzp2q_f32(a, b)];
        f32_swap(a: Floats, distance: usize) -> Floats =
            if distance == 1 { vrev64q_f32(a) } else { vextq_f32::<2>(a, a) };
        f32_to_i32(a: Floats) -> Ints = vcvtnq_s32_f32(a);

        i32_add(a: Ints, b: Ints) -> Ints = vaddq_s32(a, b);
        i32_sub(a: Ints, b: Ints) -> Ints = vsubq_s32(a, b);
        i32_mul(a: Ints, b: Ints) -> Ints = vmulq_s32(a, b);
        i32_and(a: Ints, b: Ints) -> Ints = vandq_s32(a, b);
        i32_or(a: Ints, b: Ints) -> Ints = vorrq_s32(a, b);
        i32_xor(a: Ints, b: Ints) -> Ints = veorq_s32(a, b);
        i32_min(a: Ints, b: Ints) -> Ints = vminq_s32(a, b);
        i32_max(a: Ints, b: Ints) -> Ints = vmaxq_s32(a, b);
        i32_shl(a: Ints, bits: i32) -> Ints = vshlq_s32(a, vdupq_n_s32(bits));
        i32_shr(a: Ints, bits: i32) -> Ints = vshlq_s32(a, vdupq_n_s32(-bits));
        i32_shr_logical(a: Ints, bits: i32) -> Ints = cast(vshlq_u32(cast(a), vdupq_n_s32(-bits)));
        i32_eq(a: Ints, b: Ints) -> Flags = vceqq_s32(a, b);
        i32_gt(a: Ints, b: Ints) -> Flags = vcgtq_s32(a, b);
        i32_to_f32(a: Ints) -> Floats = vcvtq_f32_s32(a);
        i32_dot_i16(sum: Ints, a: Ints, b: Ints) -> Ints = {
            let low = vmull_s16(vget_low_s16(cast(a)), vget_low_s16(cast(b)));
            vaddq_s32(sum, vpaddq_s32(low, vmull_high_s16(cast(a), cast(b))))
        };
        i32_dot_u8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = {
            // The top bit weighs 128 in an unsigned byte and -128 in a signed one.
            let top_bits = vandq_s32(a, cast(vdupq_n_u8(0x80)));
            vsubq_s32(s.i32_dot_i8_i8(sum, veorq_s32(a, top_bits), b), s.i32_dot_i8_i8(vdupq_n_s32(0), top_bits, b))
        };
        i32_dot_u7_i8(sum: Ints, a: Ints, b: Ints) -> Ints = s.i32_dot_i8_i8(sum, a, b);
        i32_dot_i8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = if DOT {
            sdot(sum, a, b)
        } else {
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(cast(a)), vget_low_s8(cast(b))));
            vaddq_s32(sum, vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(cast(a), cast(b)))))
        };

        flags_and(a: Flags, b: Flags) -> Flags = vandq_u32(a, b);
        flags_or(a: Flags, b: Flags) -> Flags = vorrq_u32(a, b);
        flags_not(a: Flags) -> Flags = vmvnq_u32(a);
        flags_bits(a: Flags) -> u32 = vaddvq_u32(vandq_u32(a, cast([1u32, 2, 4, 8])));

        @unsafe:
        f32_read_partial(source: *const f32, count: usize) -> Floats =
            if count == 4 { vld1q_f32(source) } else { cast(Portable.f32_read_partial(source, count)) };
        f32_write_partial(target: *mut f32, count: usize, a: Floats) -> () =
            if count == 4 { vst1q_f32(target, a) } else { Portable.f32_write_partial(target, count, cast(a)) };
        f32_read_f16(source: *const u16) -> Floats = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source)));
        i32_read_u8(source: *const u8) -> Ints = cast(Portable.i32_read_u8(source));
        i32_read_u16(source: *const u16) -> Ints = cast(vmovl_u16(vld1_u16(source)));
        i32_write_low_8(target: *mut u8, a: Ints) -> () = Portable.i32_write_low_8(target, cast(a));
        i32_write_low_16(target: *mut u16, a: Ints) -> () = vst1_u16(target, vmovn_u32(cast(a)));
    }
}
