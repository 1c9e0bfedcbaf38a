//! The inner loop of paired sums. It fills all 32 registers, which the compiler cannot do without spilling.

use std::arch::asm;
use std::arch::x86_64::{__m512i, _mm512_setzero_si512};

use super::micro::Lookahead;
use super::operands::Operands;
use super::panels::Format;

/// The most rows that the registers hold.
pub(super) const HEIGHT: usize = 5;

/// Sums `triples` times three steps of the first `R` of `rows` by a standard panel that starts at `b`.
///
/// # Safety
/// The processor has AVX-512 with VNNI, `triples` is not zero, and the rows and the panel are that deep.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
pub(super) unsafe fn sum_triples<O: Operands, const R: usize>(
    rows: [*const f32; HEIGHT],
    b: *const u8,
    triples: usize,
    ahead: &mut Lookahead,
) -> [[__m512i; 4]; HEIGHT] {
    let mut s = [[_mm512_setzero_si512(); 4]; HEIGHT];
    // SAFETY: the caller's promise. The code reads its operands and writes only the registers that it names.
    unsafe {
        asm!(
            // Loads row `k` of the triple from the panel into four registers.
            ".macro load k, b0, b1, b2, b3",
            ".if {bf16}",
            "    vpslld zmm\\b0, [{b} + 128 * \\k], 16",
            "    vmovdqu16 zmm\\b1 {{k1}}{{z}}, [{b} + 128 * \\k]",
            "    vpslld zmm\\b2, [{b} + 128 * \\k + 64], 16",
            "    vmovdqu16 zmm\\b3 {{k1}}{{z}}, [{b} + 128 * \\k + 64]",
            ".else",
            "    vmovups zmm\\b0, [{b} + 256 * \\k]",
            "    vmovups zmm\\b1, [{b} + 256 * \\k + 64]",
            "    vmovups zmm\\b2, [{b} + 256 * \\k + 128]",
            "    vmovups zmm\\b3, [{b} + 256 * \\k + 192]",
            ".endif",
            "    prefetcht1 [{ahead}]",
            "    add {ahead}, {step}",
            ".endm",
            ".macro add_words to, x, y",
            ".if {integer}; vpaddw zmm\\to, zmm\\x, zmm\\y; .else; vaddps zmm\\to, zmm\\x, zmm\\y; .endif",
            ".endm",
            ".macro add_product to, x, y",
            ".if {integer}; vpdpwssd zmm\\to, zmm\\x, zmm\\y; .else; vfmadd231ps zmm\\to, zmm\\x, zmm\\y; .endif",
            ".endm",
            // sum += (a0 + b1)(a1 + b0), with a0 and a1 in registers 28 and 29.
            ".macro pair sum, b0, b1",
            "    add_words 30, 28, \\b1; add_words 31, 29, \\b0; add_product \\sum, 30, 31",
            ".endm",
            ".macro paired_row a, s0, s1, s2, s3",
            "    vbroadcastss zmm28, dword ptr [\\a + {word}]",
            "    vbroadcastss zmm29, dword ptr [\\a + {word} + 4]",
            "    pair \\s0, 20, 24; pair \\s1, 21, 25; pair \\s2, 22, 26; pair \\s3, 23, 27",
            ".endm",
            ".macro plain_row a, s0, s1, s2, s3",
            "    vbroadcastss zmm28, dword ptr [\\a + {word} + 8]",
            "    add_product \\s0, 28, 20; add_product \\s1, 28, 21",
            "    add_product \\s2, 28, 22; add_product \\s3, 28, 23",
            ".endm",
            ".macro each_row action",
            "    \\action {a0}, 0, 1, 2, 3",
            "    \\action {a1}, 4, 5, 6, 7",
            "    \\action {a2}, 8, 9, 10, 11",
            "    \\action {a3}, 12, 13, 14, 15",
            "    .if {rows} > 4; \\action {a4}, 16, 17, 18, 19; .endif",
            ".endm",

            ".p2align 6",
            "2:",
            "    load 0, 20, 21, 22, 23",
            "    load 1, 24, 25, 26, 27",
            "    each_row paired_row",
            "    load 2, 20, 21, 22, 23",
            "    each_row plain_row",
            "    add {b}, {triple_bytes}",
            "    add {word}, 12",
            "    dec {triples}",
            "    jnz 2b",

            ".irp name, load, add_words, add_product, pair, paired_row, plain_row, each_row; .purgem \\name; .endr",
            bf16 = const matches!(O::FORMAT, Format::Bf16) as u8,
            integer = const O::INTEGER as u8,
            triple_bytes = const 3 * 64 * O::FORMAT.bytes(),
            rows = const R,
            a0 = in(reg) rows[0], a1 = in(reg) rows[1], a2 = in(reg) rows[2],
            a3 = in(reg) rows[3], a4 = in(reg) rows[4],
            word = inout(reg) 0usize => _,
            b = inout(reg) b => _,
            triples = inout(reg) triples => _,
            ahead = inout(reg) ahead.next,
            step = in(reg) ahead.step,
            in("k1") 0xaaaa_aaaa_u32,
            inout("zmm0") s[0][0], inout("zmm1") s[0][1], inout("zmm2") s[0][2], inout("zmm3") s[0][3],
            inout("zmm4") s[1][0], inout("zmm5") s[1][1], inout("zmm6") s[1][2], inout("zmm7") s[1][3],
            inout("zmm8") s[2][0], inout("zmm9") s[2][1], inout("zmm10") s[2][2], inout("zmm11") s[2][3],
            inout("zmm12") s[3][0], inout("zmm13") s[3][1], inout("zmm14") s[3][2], inout("zmm15") s[3][3],
            inout("zmm16") s[4][0], inout("zmm17") s[4][1], inout("zmm18") s[4][2], inout("zmm19") s[4][3],
            out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _, out("zmm24") _, out("zmm25") _,
            out("zmm26") _, out("zmm27") _, out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
            options(nostack, readonly),
        );
    }
    s
}
