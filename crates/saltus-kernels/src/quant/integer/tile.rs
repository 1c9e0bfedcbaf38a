//! The micro-kernels: the float product's inner loop over words of four bytes.

use std::ops::Range;

use super::columns::Columns;
use crate::Isa;
use crate::matmul::block::Rows;
use crate::matmul::micro::{Depth, Lookahead, Operands, sums};
use crate::matmul::panels::Panel;
use crate::simd::{self, I32, Simd};

/// The most rows in a tile.
pub(super) const MAX_HEIGHT: usize = 8;
/// With no weight larger than this, two products fit in 16 bits.
pub(super) const SMALL_WEIGHT: i32 = 64;

/// What the kernels of an instruction set take off every input byte: Arm multiplies only signed by signed.
#[inline]
pub(super) const fn input_shift(isa: Isa) -> i32 {
    if matches!(isa, Isa::Neon | Isa::NeonDot) { 128 } else { 0 }
}

/// Whether the kernels of an instruction set are quick enough to repay a copy of the epilogue in each.
#[inline]
pub(super) const fn can_finish(isa: Isa) -> bool {
    matches!(isa, Isa::Avx512Vnni | Isa::Avx2Vnni | Isa::NeonDot)
}

struct AnyWeights;

impl Operands for AnyWeights {
    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        if const { input_shift(S::ISA) == 0 } {
            sum.dot_u8_i8(a, b)
        } else {
            sum.dot_i8_i8(a ^ 0x8080_8080_u32 as i32, b)
        }
    }
}

/// Weights up to [`SMALL_WEIGHT`]. On x86 the quick product fails only where two products overflow 16 bits.
#[cfg(target_arch = "x86_64")]
struct SmallWeights;

#[cfg(target_arch = "x86_64")]
impl Operands for SmallWeights {
    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        sum.dot_u7_i8(a, b)
    }
}

/// Some rows times one panel.
pub(super) struct Run<'a> {
    pub a: &'a Rows<'a>,
    pub rows: Range<usize>,
    pub panel: Panel,
    pub ahead: Lookahead,
    /// Takes the rows one after another, and has room for [`MAX_HEIGHT`] more.
    pub sums: *mut i32,
    /// Takes the sums in its place, with the output's row for row 0, if [`can_finish`].
    pub columns: Option<(&'a Columns<'a>, usize)>,
}

/// # Safety
/// The rows are readable, and the panel has their depth and `V` vectors.
unsafe fn kernel<S: Simd, O: Operands, const R: usize, const V: usize>(run: &mut Run) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let depth = Depth { segments: run.a.segments, skipped: 0, len: run.a.len };
            let (mut row, mut ahead, mut target) = (run.rows.start, run.ahead, run.sums);
            while row < run.rows.end {
                // SAFETY: the caller's promise.
                unsafe {
                    let tile = sums::<S, O, R, V>(s, run.a, row..run.rows.end, depth, run.panel, &mut ahead);
                    if const { can_finish(S::ISA) }
                        && let Some((columns, first)) = run.columns
                    {
                        columns.finish_registers(s, tile, first + row..first + run.rows.end);
                    } else {
                        #[expect(clippy::needless_range_loop, reason = "plain loops over constants unroll reliably")]
                        for r in 0..R {
                            for v in 0..V {
                                tile[r][v].write_bits(target.add((r * V + v) * S::LANES));
                            }
                        }
                    }
                    (row, target) = (row + R, target.wrapping_add(R * V * S::LANES));
                }
            }
            run.ahead = ahead;
        },
    );
}

/// The micro-kernels for panels of one width, each with the rows that it takes at a time, lowest first.
#[derive(Clone, Copy)]
pub(super) struct Tiles(&'static [Tile]);

type Tile = (usize, unsafe fn(&mut Run));

macro_rules! tiles {
    ($simd:ty, $operands:ty; $($vectors:literal: [$($height:literal),*]),+) => {
        &[$(&[$(($height, kernel::<$simd, $operands, $height, $vectors>)),*]),+]
    };
}

impl Tiles {
    /// The kernels for panels `vectors` wide, whose weights are all `small` or not.
    pub fn new(isa: Isa, small: bool, vectors: usize) -> Self {
        let table: &[&[Tile]] = match (isa, small) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512Vnni, _) => {
                tiles!(simd::Avx512<true>, AnyWeights; 1: [8], 2: [8], 3: [8], 4: [1, 2, 4, 5, 6], 5: [4])
            }
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, true) => tiles!(simd::Avx512<false>, SmallWeights; 1: [8], 2: [8], 3: [6], 4: [1, 6], 5: [4]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, false) => tiles!(simd::Avx512<false>, AnyWeights; 1: [8], 2: [8], 3: [6], 4: [1, 4], 5: [3]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2Vnni, _) => tiles!(simd::Avx2<true>, AnyWeights; 1: [8], 2: [1, 5, 6], 3: [4]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, true) => tiles!(simd::Avx2<false>, SmallWeights; 1: [8], 2: [1, 4], 3: [3]),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, false) => tiles!(simd::Avx2<false>, AnyWeights; 1: [8], 2: [1, 4], 3: [2]),
            #[cfg(target_arch = "aarch64")]
            (Isa::NeonDot, _) => tiles!(simd::Neon<true>, AnyWeights; 1: [8], 2: [8], 3: [8], 4: [1, 4, 6], 5: [4]),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, _) => tiles!(simd::Neon<false>, AnyWeights; 1: [8], 2: [8], 3: [6], 4: [1, 4], 5: [4]),
            _ => tiles!(simd::Portable, AnyWeights; 1: [2], 2: [2], 3: [2]),
        };
        Self(table[vectors - 1])
    }

    /// The rows of the tallest tile.
    #[inline]
    pub fn height(self) -> usize {
        self.0[self.0.len() - 1].0
    }

    /// The number of tiles that cover `rows`.
    #[inline]
    pub fn count(self, rows: usize) -> usize {
        rows.div_ceil(self.height())
    }

    /// Covers the run's rows with as few tiles as possible, of two neighbouring heights so that little is wasted.
    ///
    /// # Safety
    /// The rows are readable, and the panel has their depth and these kernels' `width`.
    #[inline]
    pub unsafe fn run(self, run: &mut Run, width: usize) {
        let (rows, count) = (run.rows.clone(), self.count(run.rows.len()));
        let mut index = self.0.len() - 1;
        while index > 0 && self.0[index - 1].0 * count >= rows.len() {
            index -= 1;
        }
        let (tall, short) = (self.0[index], self.0[index.saturating_sub(1)]);
        let spare = count * tall.0 - rows.len();
        let split = if spare == 0 || index == 0 { rows.end } else { rows.end - spare / (tall.0 - short.0) * short.0 };
        let sums = run.sums;
        for ((_, kernel), part) in [(tall, rows.start..split), (short, split..rows.end)] {
            if !part.is_empty() {
                (run.sums, run.rows) = (sums.wrapping_add((part.start - rows.start) * width), part);
                // SAFETY: the caller's promise.
                unsafe { kernel(run) };
            }
        }
    }
}
