//! The micro-kernel for a left operand of bytes: integer sums within a block, float sums across blocks.

use std::ops::Range;

use super::rows::{ByteRows, MAX_REFINED_ROWS};
use super::{BlockMatrix, LEAD, VECTORS};
use crate::Isa;
use crate::simd::{self, I32, MAX_LANES, Simd, prefetch, prefetch_far};

struct Run<'a> {
    matrix: &'a BlockMatrix,
    panel: &'a [u32],
    a: &'a ByteRows<'a>,
    row: usize,
    tile: &'a mut [f32],
    /// The memory to fetch, and the words to move on by at each step.
    ahead: (*const u32, usize),
}

type Kernel = (usize, unsafe fn(&mut Run));

macro_rules! kernels {
    ($simd:ty, $nibbles:expr; $($height:literal),+) => {
        if $nibbles { &[$(($height, kernel::<$simd, $height, true>)),+] } else { &[$(($height, kernel::<$simd, $height, false>)),+] }
    };
}

/// The kernels with the rows that each takes, tallest first.
fn kernels(isa: Isa, nibbles: bool) -> &'static [Kernel] {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512Vnni => kernels!(simd::Avx512<true>, nibbles; 6, 5, 4, 2, 1),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => kernels!(simd::Avx512<false>, nibbles; 6, 2, 1),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2Vnni => kernels!(simd::Avx2<true>, nibbles; 3, 2, 1),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => kernels!(simd::Avx2<false>, nibbles; 3, 2, 1),
        #[cfg(target_arch = "aarch64")]
        Isa::NeonDot => kernels!(simd::Neon<true>, nibbles; 6, 2, 1),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => kernels!(simd::Neon<false>, nibbles; 3, 2, 1),
        _ => kernels!(simd::Portable, nibbles; 1),
    }
}

/// Adds the product of some rows of `a`, with their remainders if it has those, and one panel to `tile`.
pub(super) fn accumulate(matrix: &BlockMatrix, panel: &[u32], a: &ByteRows, rows: Range<usize>, tile: &mut [f32]) {
    if !a.has_remainders {
        return accumulate_rows(matrix, panel, a, rows, tile);
    }
    assert_eq!(2 * rows.len() * matrix.format.blocks(), a.scales.len(), "so few rows are never split");
    let mut both = [0.0; 2 * MAX_REFINED_ROWS * VECTORS * MAX_LANES];
    let both = &mut both[..2 * tile.len()];
    accumulate_rows(matrix, panel, a, 0..2 * rows.len(), both);
    let (coarse, fine) = both.split_at(tile.len());
    for index in 0..tile.len() {
        tile[index] += coarse[index] + fine[index];
    }
}

fn accumulate_rows(matrix: &BlockMatrix, panel: &[u32], a: &ByteRows, rows: Range<usize>, tile: &mut [f32]) {
    let (format, width) = (matrix.format, VECTORS * matrix.isa.lanes());
    assert!(rows.end * format.blocks() * format.block <= a.codes.len() && tile.len() == rows.len() * width);
    let kernels = kernels(matrix.isa, format.bits < 8);
    // Many tiles share out the fetching of the next panel. A lone tile runs just ahead of itself.
    let step = panel.len().div_ceil((format.blocks() * format.block / STEP).max(1));
    let mut ahead = match rows.len().div_ceil(kernels[0].0) {
        _ if rows.len() <= 2 => (panel.as_ptr().wrapping_add(LEAD), step),
        count => (panel.as_ptr_range().end, step.div_ceil(count)),
    };
    let mut row = rows.start;
    while row < rows.end {
        // Tiles of even heights, as a low one is bound by its loads.
        let even = (rows.end - row).div_ceil((rows.end - row).div_ceil(kernels[0].0));
        let &(height, kernel) = kernels.iter().find(|kernel| kernel.0 <= even).expect("a kernel for one row");
        let mut run = Run { matrix, panel, a, row, tile: &mut tile[(row - rows.start) * width..], ahead };
        // SAFETY: these rows lie in `a` and in the tile.
        unsafe { kernel(&mut run) };
        (row, ahead) = (row + height, run.ahead);
    }
}

/// The weights of a column that one turn of the inner loop takes.
const STEP: usize = 16;

/// # Safety
/// `R` rows from the run's first lie in its operand and its tile, and the panel is one of the matrix's.
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn kernel<S: Simd, const R: usize, const NIBBLES: bool>(run: &mut Run) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let (format, header) = (run.matrix.format, run.matrix.header);
            let (blocks, width, (mut ahead, ahead_step)) = (format.blocks(), VECTORS * S::LANES, run.ahead);
            let (depth, tile, mut weights) = (blocks * format.block, run.tile.as_mut_ptr(), run.panel.as_ptr());
            // SAFETY: the caller's promise.
            unsafe {
                let mut codes = run.a.codes.as_ptr().add(run.row * depth);
                let (scales, starts) =
                    (run.a.scales.as_ptr().add(run.row * blocks), run.a.starts.as_ptr().add(run.row * blocks));
                let mut totals = [[s.zero(); VECTORS]; R];
                for block in 0..blocks {
                    let block_header = weights;
                    weights = weights.add(header.words() * S::LANES);
                    let mut sums = [[s.splat_i32(0); VECTORS]; R];
                    for r in 0..R {
                        sums[r] = [s.splat_i32(*starts.add(r * blocks + block)); VECTORS];
                    }
                    for _ in 0..format.block / STEP {
                        if R <= 2 {
                            for line in 0..=(if NIBBLES { 2 } else { 4 }) * width / 16 {
                                prefetch(ahead.wrapping_add(16 * line));
                            }
                        } else {
                            prefetch_far(ahead);
                            prefetch_far(ahead.wrapping_add(ahead_step / 2));
                        }
                        ahead = ahead.wrapping_add(ahead_step);
                        for word in 0..STEP / 4 {
                            let mut b = [s.splat_i32(0); VECTORS];
                            for v in 0..VECTORS {
                                b[v] = s.read_bits(
                                    weights.add(if NIBBLES { word / 2 } else { word } * width + v * S::LANES),
                                );
                                if NIBBLES {
                                    b[v] = (if word % 2 == 0 { b[v] } else { b[v].shr_logical(4) }) & 0x0f0f_0f0f;
                                }
                            }
                            for r in 0..R {
                                let a = s.splat_i32(codes.add(r * depth + 4 * word).cast::<i32>().read_unaligned());
                                for v in 0..VECTORS {
                                    sums[r][v] = add_product::<S, NIBBLES>(sums[r][v], b[v], a);
                                }
                            }
                        }
                        (weights, codes) = (weights.add(if NIBBLES { 2 } else { 4 } * width), codes.add(STEP));
                    }
                    let steps = [header.read(s, block_header, 0), header.read(s, block_header, 1)];
                    for r in 0..R {
                        let scale = s.splat(*scales.add(r * blocks + block));
                        for v in 0..VECTORS {
                            totals[r][v] = sums[r][v].to_f32().mul_add(steps[v] * scale, totals[r][v]);
                        }
                    }
                }
                // Zero points off the middle make a small product of their own, with the sums of the blocks' inputs.
                for block in 0..if header.has_shifts { blocks } else { 0 } {
                    let block_header = run.panel.as_ptr().add(block * run.matrix.block_words());
                    for v in 0..VECTORS {
                        let shift = header.read(s, block_header, VECTORS + v) * header.read(s, block_header, v);
                        let shift = shift * (-1.0 / format.centre() as f32);
                        for r in 0..R {
                            let inputs = *starts.add(r * blocks + block) as f32 * *scales.add(r * blocks + block);
                            totals[r][v] = shift.mul_add(inputs, totals[r][v]);
                        }
                    }
                }
                for r in 0..R {
                    for v in 0..VECTORS {
                        let target = tile.add(r * width + v * S::LANES);
                        (s.read(target) + totals[r][v]).write(target);
                    }
                }
            }
            run.ahead.0 = ahead;
        },
    );
}

#[inline(always)]
fn add_product<S: Simd, const NIBBLES: bool>(sum: I32<S>, weights: I32<S>, a: I32<S>) -> I32<S> {
    if NIBBLES { sum.dot_u7_i8(weights, a) } else { sum.dot_u8_i8(weights, a) }
}
