//! Products with a left operand of floats: the weights are widened in registers for one row, and a panel at a
//! time into the cache for more.

use super::pack::place_in_word;
use super::{BlockMatrix, LEAD, VECTORS};
use crate::conv::image::{pieces, share};
use crate::matmul::block::{Rows, Target, multiply_block};
use crate::matmul::panels::Panels;
use crate::simd::{F32, Simd, dispatch, prefetch, prefetch_far};
use crate::threads::with_scratch;

/// The rows that are multiplied by a widened panel at a time.
const BAND: usize = 16;
/// The bits of 2²³, in whose mantissa a small integer stands for itself.
const WHOLE: i32 = 0x4b00_0000;

/// Adds the product of the rows in `a` and one panel to `tile`.
pub(super) fn accumulate(matrix: &BlockMatrix, panel: &[u32], a: &[f32], tile: &mut [f32]) {
    let (isa, format) = (matrix.isa, matrix.format);
    let (width, depth, padded) = (VECTORS * isa.lanes(), format.depth, format.blocks() * format.block);
    let rows = tile.len() / width;
    assert!(a.len() == rows * depth && panel.len() == format.blocks() * matrix.block_words());
    macro_rules! by_bits {
        ($function:ident($($argument:expr),*)) => {
            // SAFETY: the panel is one of the matrix's.
            dispatch!(isa, |s| unsafe {
                if format.bits == 8 { $function::<_, 8>(s, $($argument),*) } else { $function::<_, 4>(s, $($argument),*) }
            })
        };
    }
    if rows == 1 && depth == padded {
        return by_bits!(multiply_row(matrix, panel, a, tile));
    }
    with_scratch(padded * width, |widened: &mut [f32]| {
        by_bits!(widen(matrix, panel, widened));
        let (b, bands) = (Panels::packed(isa, widened, padded, width), rows.div_ceil(BAND));
        for (index, band) in pieces(0..rows, BAND).enumerate() {
            // The bands share out the fetching of the next panel.
            for word in share(panel.len(), bands, index).step_by(16) {
                prefetch_far(panel.as_ptr_range().end.wrapping_add(word));
            }
            let a = Rows::strided(a[band.start * depth..].as_ptr(), band.len(), depth, depth);
            let target = Target::accumulate(tile[band.start * width..].as_mut_ptr(), width);
            // SAFETY: the rows lie in `a` and in the tile.
            unsafe { multiply_block(&a, &b, 0..width, &target) };
        }
    });
}

/// One block of a panel.
struct Block<S: Simd> {
    scales: [F32<S>; VECTORS],
    /// The middle code less the zero point.
    shifts: [F32<S>; VECTORS],
    codes: *const u32,
}

impl<S: Simd> Block<S> {
    /// # Safety
    /// `words` are a block of the matrix.
    #[inline(always)]
    unsafe fn new(s: S, matrix: &BlockMatrix, words: &[u32]) -> Self {
        let (header, start) = (matrix.header, words.as_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            let shifts =
                if header.has_shifts { [header.read(s, start, 2), header.read(s, start, 3)] } else { [s.zero(); 2] };
            let scales = [header.read(s, start, 0), header.read(s, start, 1)];
            Self { scales, shifts, codes: start.add(header.words() * S::LANES) }
        }
    }

    /// Weight `index` of a vector of words, less `centre`, to which [`WHOLE`] was added.
    ///
    /// # Safety
    /// The block has that row.
    #[inline(always)]
    unsafe fn centred<const BITS: usize>(&self, [row, vector, index]: [usize; 3], centre: F32<S>) -> F32<S> {
        // SAFETY: the caller's promise.
        let words = unsafe { centre.simd().read_bits(self.codes.add((row * VECTORS + vector) * S::LANES)) };
        (words.shr_logical(place_in_word(index) as i32) & ((1 << BITS) - 1) | WHOLE).bits_as_f32() - centre
    }
}

#[inline(always)]
fn centre<S: Simd>(s: S, matrix: &BlockMatrix) -> F32<S> {
    s.splat_i32(WHOLE + matrix.format.centre()).bits_as_f32()
}

#[inline(always)]
unsafe fn widen<S: Simd, const BITS: usize>(s: S, matrix: &BlockMatrix, panel: &[u32], widened: &mut [f32]) {
    let (centre, mut targets) = (centre(s, matrix), widened.chunks_exact_mut(32 / BITS * VECTORS * S::LANES));
    for words in panel.chunks_exact(matrix.block_words()) {
        // SAFETY: the caller's promise.
        unsafe {
            let block = Block::new(s, matrix, words);
            let offsets = [block.shifts[0] * block.scales[0], block.shifts[1] * block.scales[1]];
            for (row, target) in (0..matrix.format.block * BITS / 32).zip(&mut targets) {
                for index in 0..32 / BITS {
                    for v in 0..VECTORS {
                        let weight =
                            block.centred::<BITS>([row, v, index], centre).mul_add(block.scales[v], offsets[v]);
                        weight.store(&mut target[(index * VECTORS + v) * S::LANES..]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn multiply_row<S: Simd, const BITS: usize>(
    s: S,
    matrix: &BlockMatrix,
    panel: &[u32],
    a: &[f32],
    tile: &mut [f32],
) {
    let (centre, mut totals) = (centre(s, matrix), [s.load(tile), s.load(&tile[S::LANES..])]);
    for (words, a) in panel.chunks_exact(matrix.block_words()).zip(a.chunks_exact(matrix.format.block)) {
        let mut sums = [[s.zero(); 2]; VECTORS];
        // SAFETY: the caller's promise.
        let block = unsafe { Block::new(s, matrix, words) };
        for (row, a) in a.chunks_exact(32 / BITS).enumerate() {
            for v in 0..VECTORS {
                prefetch(block.codes.wrapping_add((row * VECTORS + v) * S::LANES + LEAD));
                for index in 0..32 / BITS {
                    // SAFETY: the block has a row for these inputs.
                    let weight = unsafe { block.centred::<BITS>([row, v, index], centre) };
                    sums[v][index % 2] = weight.mul_add(a[index], sums[v][index % 2]);
                }
            }
        }
        let mut inputs = s.zero();
        if matrix.header.has_shifts {
            for vector in a.chunks_exact(S::LANES) {
                inputs += s.load(vector);
            }
            inputs = s.splat(inputs.reduce_sum());
        }
        for v in 0..VECTORS {
            totals[v] = block.shifts[v].mul_add(inputs, sums[v][0] + sums[v][1]).mul_add(block.scales[v], totals[v]);
        }
    }
    totals[0].store(tile);
    totals[1].store(&mut tile[S::LANES..]);
}
