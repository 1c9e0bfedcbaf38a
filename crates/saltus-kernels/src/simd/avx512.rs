//! 512-bit x86 vectors.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::primitives::{Primitives, primitives};
use super::{Isa, Simd};

/// Proof that the processor has AVX-512, and its VNNI extension if `VNNI`.
#[derive(Clone, Copy, Debug)]
pub struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const ISA: Isa = if VNNI { Isa::Avx512Vnni } else { Isa::Avx512 };

    #[inline(always)]
    fn new() -> Self {
        assert!(Self::ISA.is_supported(), "this processor lacks {}", Self::ISA);
        Self(())
    }

    #[inline(always)]
    fn outlined<R>(self, body: impl FnOnce(Self) -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2")]
        fn plain<S, R>(s: S, body: impl FnOnce(S) -> R) -> R {
            body(s)
        }
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,avx512vnni")]
        fn vnni<S, R>(s: S, body: impl FnOnce(S) -> R) -> R {
            body(s)
        }
        // SAFETY: the token proves that the processor has these features.
        unsafe { if VNNI { vnni(self, body) } else { plain(self, body) } }
    }
}

type Floats = __m512;
type Ints = __m512i;
type Flags = __mmask16;

/// Where each lane of a result comes from, counting through two vectors.
const ZIP: [[i32; 16]; 2] = [
    [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23],
    [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31],
];
const UNZIP: [[i32; 16]; 2] = [
    [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30],
    [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31],
];

#[inline(always)]
fn first_lanes(count: usize) -> Flags {
    ((1u32 << count) - 1) as Flags
}

impl<const VNNI: bool> Primitives for Avx512<VNNI> {
    type Floats = Floats;
    type Ints = Ints;
    type Flags = Flags;

    primitives! {
        s;
        f32_splat(value: f32) -> Floats = _mm512_set1_ps(value);
        f32_add(a: Floats, b: Floats) -> Floats = _mm512_add_ps(a, b);
        f32_sub(a: Floats, b: Floats) -> Floats = _mm512_sub_ps(a, b);
        f32_mul(a: Floats, b: Floats) -> Floats = _mm512_mul_ps(a, b);
        f32_div(a: Floats, b: Floats) -> Floats = _mm512_div_ps(a, b);
        f32_mul_add(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fmadd_ps(a, b, c);
        f32_min(a: Floats, b: Floats) -> Floats = _mm512_min_ps(a, b);
        f32_max(a: Floats, b: Floats) -> Floats = _mm512_max_ps(a, b);
        f32_sqrt(a: Floats) -> Floats = _mm512_sqrt_ps(a);
        f32_round(a: Floats) -> Floats = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a);
        f32_floor(a: Floats) -> Floats = _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a);
        f32_scale(a: Floats, exponent: Floats) -> Floats = _mm512_scalef_ps(a, exponent);
        f32_eq(a: Floats, b: Floats) -> Flags = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        f32_lt(a: Floats, b: Floats) -> Flags = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        f32_le(a: Floats, b: Floats) -> Flags = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b);
        f32_select(flags: Flags, set: Floats, clear: Floats) -> Floats = _mm512_mask_blend_ps(flags, clear, set);
        f32_zip(a: Floats, b: Floats) -> [Floats; 2] = [
            _mm512_permutex2var_ps(a, cast(ZIP[0]), b),
            _mm512_permutex2var_ps(a, cast(ZIP[1]), b),
        ];
        f32_unzip(a: Floats, b: Floats) -> [Floats; 2] = [
            _mm512_permutex2var_ps(a, cast(UNZIP[0]), b),
            _mm512_permutex2var_ps(a, cast(UNZIP[1]), b),
        ];
        f32_swap(a: Floats, distance: usize) -> Floats = match distance {
            1 => _mm512_permute_ps::<0b10_11_00_01>(a),
            2 => _mm512_permute_ps::<0b01_00_11_10>(a),
            4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
            _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
        };
        f32_pick(a: Floats, lanes: Ints) -> Floats = _mm512_permutexvar_ps(lanes, a);
        f32_to_i32(a: Floats) -> Ints = _mm512_cvtps_epi32(a);

        i32_add(a: Ints, b: Ints) -> Ints = _mm512_add_epi32(a, b);
        i32_sub(a: Ints, b: Ints) -> Ints = _mm512_sub_epi32(a, b);
        i32_mul(a: Ints, b: Ints) -> Ints = _mm512_mullo_epi32(a, b);
        i32_and(a: Ints, b: Ints) -> Ints = _mm512_and_si512(a, b);
        i32_or(a: Ints, b: Ints) -> Ints = _mm512_or_si512(a, b);
        i32_xor(a: Ints, b: Ints) -> Ints = _mm512_xor_si512(a, b);
        i32_min(a: Ints, b: Ints) -> Ints = _mm512_min_epi32(a, b);
        i32_max(a: Ints, b: Ints) -> Ints = _mm512_max_epi32(a, b);
        i32_shl(a: Ints, bits: i32) -> Ints = _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits));
        i32_shr(a: Ints, bits: i32) -> Ints = _mm512_sra_epi32(a, _mm_cvtsi32_si128(bits));
        i32_shr_logical(a: Ints, bits: i32) -> Ints = _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits));
        i32_eq(a: Ints, b: Ints) -> Flags = _mm512_cmpeq_epi32_mask(a, b);
        i32_gt(a: Ints, b: Ints) -> Flags = _mm512_cmpgt_epi32_mask(a, b);
        i32_to_f32(a: Ints) -> Floats = _mm512_cvtepi32_ps(a);
        i32_dot_i16(sum: Ints, a: Ints, b: Ints) -> Ints =
            if VNNI { _mm512_dpwssd_epi32(sum, a, b) } else { _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)) };
        i32_dot_u8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = if VNNI {
            _mm512_dpbusd_epi32(sum, a, b)
        } else {
            let even = s.i32_dot_i16(sum, _mm512_and_si512(a, _mm512_set1_epi16(0xff)), s.even_bytes(b));
            s.i32_dot_i16(even, _mm512_srli_epi16::<8>(a), _mm512_srai_epi16::<8>(b))
        };
        i32_dot_u7_i8(sum: Ints, a: Ints, b: Ints) -> Ints = if VNNI {
            _mm512_dpbusd_epi32(sum, a, b)
        } else {
            s.i32_dot_i16(sum, _mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1))
        };
        i32_dot_i8_i8(sum: Ints, a: Ints, b: Ints) -> Ints = {
            let even = s.i32_dot_i16(sum, s.even_bytes(a), s.even_bytes(b));
            s.i32_dot_i16(even, _mm512_srai_epi16::<8>(a), _mm512_srai_epi16::<8>(b))
        };

        flags_and(a: Flags, b: Flags) -> Flags = a & b;
        flags_or(a: Flags, b: Flags) -> Flags = a | b;
        flags_not(a: Flags) -> Flags = !a;
        flags_bits(a: Flags) -> u32 = a.into();

        @unsafe:
        f32_read_partial(source: *const f32, count: usize) -> Floats =
            _mm512_maskz_loadu_ps(first_lanes(count), source);
        f32_write_partial(target: *mut f32, count: usize, a: Floats) -> () =
            _mm512_mask_storeu_ps(target, first_lanes(count), a);
        f32_read_pairs(source: *const f32) -> Floats = cast(_mm512_set1_pd(source.cast::<f64>().read_unaligned()));
        f32_read_f16(source: *const u16) -> Floats = _mm512_cvtph_ps(_mm256_loadu_si256(source.cast()));
        i32_read_u8(source: *const u8) -> Ints = _mm512_cvtepu8_epi32(_mm_loadu_si128(source.cast()));
        i32_read_u16(source: *const u16) -> Ints = _mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()));
        i32_write_low_8(target: *mut u8, a: Ints) -> () = _mm_storeu_si128(target.cast(), _mm512_cvtepi32_epi8(a));
        i32_write_low_16(target: *mut u16, a: Ints) -> () =
            _mm256_storeu_si256(target.cast(), _mm512_cvtepi32_epi16(a));
    }
}

impl<const VNNI: bool> Avx512<VNNI> {
    primitives! {
        s;
        even_bytes(a: Ints) -> Ints = _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(a));
        @unsafe:
    }
}
