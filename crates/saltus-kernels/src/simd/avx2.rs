//! 256-bit x86 vectors.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::primitives::{Primitives, primitives};
use super::{Isa, Simd};

/// Proof that the processor has AVX2, FMA and F16C, and AVX-VNNI if `VNNI`.
#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const ISA: Isa = if VNNI { Isa::Avx2Vnni } else { Isa::Avx2 };

    #[inline(always)]
    fn new() -> Self {
        assert!(Self::ISA.is_supported(), "this processor lacks {}", Self::ISA);
        Self(())
    }

    #[inline(always)]
    fn outlined<R>(self, body: impl FnOnce(Self) -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
        fn plain<S, R>(s: S, body: impl FnOnce(S) -> R) -> R {
            body(s)
        }
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,avxvnni")]
        fn vnni<S, R>(s: S, body: impl FnOnce(S) -> R) -> R {
            body(s)
        }
        // SAFETY: the token proves that the processor has these features.
        unsafe { if VNNI { vnni(self, body) } else { plain(self, body) } }
    }
}

type Floats = __m256;
type Ints = __m256i;
type Flags = __m256;

impl<const VNNI: bool> Primitives for Avx2<VNNI> {
    type Floats = Floats;
    type Ints = Ints;
    type Flags = Flags;

    primitives! {
        s;
        f32_splat(value: f32) -> Floats = _mm256_set1_ps(value);
        f32_add(a: Floats, b: Floats) -> Floats = _mm256_add_ps(a, b);
        f32_sub(a: Floats, b: Floats) -> Floats = _mm256_sub_ps(a, b);
        f32_mul(a: Floats, b: Floats) -> Floats = _mm256_mul_ps(a, b);
        f32_div(a: Floats, b: Floats) -> Floats = _mm256_div_ps(a, b);
        f32_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fmadd_ps(a, b, c);
        f32_min(a: Floats, b: Floats) -> Floats = _mm256_min_ps(a, b);
        f32_max(a: Floats, b: Floats) -> Floats = _mm256_max_ps(a, b);
        f32_sqrt(a: Floats) -> Floats = _mm256_sqrt_ps(a);
        f32_round(a: Floats) -> Floats = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        f32_floor(a: Floats) -> Floats = _mm256_round_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
        f32_eq(a: Floats, b: Floats) -> Flags = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        f32_lt(a: Floats, b: Floats) -> Flags = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        f32_le(a: Floats, b: Floats) -> Flags = _mm256_cmp_ps::<_CMP_LE_OQ>(a, b);
        f32_select(flags: Flags, set: Floats, clear: Floats) -> Floats = _mm256_blendv_ps(clear, set, flags);
        f32_zip(a: Floats, b: Floats) -> [Floats; 2] = {
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)]
        };
        f32_unzip(a: Floats, b: Floats) -> [Floats; 2] = {
            let (low, high) = (_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
            [_mm256_shuffle_ps::<0b10_00_10_00>(low, high), _mm256_shuffle_ps::<0b11_01_11_01>(low, high)]
        };
        f32_swap(a: Floats, distance: usize) -> Floats = match distance {
            1 => _mm256_permute_ps::<0b10_11_00_01>(a),
            2 => _mm256_permute_ps::<0b01_00_11_10>(a),
            _ => _mm256_permute2f128_ps::<1>(a, a),
        };
        f32_pick(a: Floats, lanes: Ints) -> Floats = _mm256_permutevar8x32_ps(a, lanes);
        f32_to_i32(a: Floats) -> Ints = _mm256_cvtps_epi32(a);

        i32_add(a: Ints, b: Ints) -> Ints = _mm256_add_epi32(a, b);
        i32_sub(a: Ints, b: Ints) -> Ints = _mm256_sub_epi32(a, b);
        i32_mul(a: Ints, b: Ints) -> Ints = _mm256_mullo_epi32(a, b);
        i32_and(a: Ints, b: Ints) -> Ints = _mm256_and_si256(a, b);
        i32_or(a: Ints, b: Ints) -> Ints = _mm256_or_si256(a, b);
        i32_xor(a: Ints, b: Ints) -> Ints = _mm256_xor_si256(a, b);
        i32_min(a: Ints, b: Ints) -> Ints = _mm256_min_epi32(a, b);
        i32_max(a: Ints, b: Ints) -> Ints = _mm256_max_epi32(a, b);
        i32_shl(a: Ints, bits: i32) -> Ints = _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits));
        i32_shr(a: Ints, bits: i32) -> Ints = _mm256_sra_epi32(a, _mm_cvtsi32_si128(bits));
        i32_shr_logical(a: Ints, bits: i32) -> Ints = _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits));
        i32_eq(a: Ints, b: Ints) -> Flags = cast(_mm256_cmpeq_epi32(a, b));
        i32_gt(a: Ints, b: Ints) -> Flags = cast(_mm256_cmpgt_epi32(a, b));
        i32_to_f32(a: Ints) -> Floats = _mm256_cvtepi32_ps(a);
        i32_dot_i16(sum: Ints, a: Ints, b: Ints) -> Ints =
            if VNNI { _mm256_dpwssd_avx_epi32(sum, a, b) } else { _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)) };
        i32_dot_u8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = if VNNI {
            _mm256_dpbusd_avx_epi32(sum, a, b)
        } else {
            let even = s.i32_dot_i16(sum, _mm256_and_si256(a, _mm256_set1_epi16(0xff)), s.even_bytes(b));
            s.i32_dot_i16(even, _mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b))
        };
        i32_dot_u7_i8(sum: Ints, a: Ints, b: Ints) -> Ints = if VNNI {
            _mm256_dpbusd_avx_epi32(sum, a, b)
        } else {
            s.i32_dot_i16(sum, _mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1))
        };
        i32_dot_i8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = {
            let even = s.i32_dot_i16(sum, s.even_bytes(a), s.even_bytes(b));
            s.i32_dot_i16(even, _mm256_srai_epi16::<8>(a), _mm256_srai_epi16::<8>(b))
        };

        flags_and(a: Flags, b: Flags) -> Flags = _mm256_and_ps(a, b);
        flags_or(a: Flags, b: Flags) -> Flags = _mm256_or_ps(a, b);
        flags_not(a: Flags) -> Flags = _mm256_xor_ps(a, cast(_mm256_set1_epi32(-1)));
        flags_bits(a: Flags) -> u32 = _mm256_movemask_ps(a) as u32;

        @unsafe:
        f32_read_partial(source: *const f32, count: usize) -> Floats = _mm256_maskload_ps(source, s.first_lanes(count));
        f32_write_partial(target: *mut f32, count: usize, a: Floats) -> () =
            _mm256_maskstore_ps(target, s.first_lanes(count), a);
        f32_read_f16(source: *const u16) -> Floats = _mm256_cvtph_ps(_mm_loadu_si128(source.cast()));
        i32_read_u8(source: *const u8) -> Ints = _mm256_cvtepu8_epi32(_mm_loadu_si64(source));
        i32_read_u16(source: *const u16) -> Ints = _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()));
        i32_write_low_8(target: *mut u8, a: Ints) -> () = {
            let halves = s.narrow(a, 0xff);
            _mm_storeu_si64(target, _mm_packus_epi16(halves, halves));
        };
        i32_write_low_16(target: *mut u16, a: Ints) -> () = _mm_storeu_si128(target.cast(), s.narrow(a, 0xffff));
    }
}

impl<const VNNI: bool> Avx2<VNNI> {
    primitives! {
        s;
        even_bytes(a: Ints) -> Ints = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(a));
        first_lanes(count: usize) -> Ints =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        narrow(a: Ints, kept_bits: i32) -> __m128i = {
            let kept = _mm256_and_si256(a, _mm256_set1_epi32(kept_bits));
            _mm_packus_epi32(_mm256_castsi256_si128(kept), _mm256_extracti128_si256::<1>(kept))
        };
        @unsafe:
    }
}
