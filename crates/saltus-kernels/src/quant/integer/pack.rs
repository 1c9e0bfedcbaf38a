//! Packing weights into panels in which a word holds four neighbouring channels of one tap.

use std::ops::Range;

use super::Codes;
use crate::copy::copy;
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, ViewMut};

/// Fills `panel`, which is `[taps][channels / 4][width]`, with the weights of `outputs` as `i8`, and `sums` with the
/// sum of each of its columns. Unsigned weights lose 128. Returns the largest magnitude.
pub(super) fn pack_panel(cpu: Cpu, weights: &Codes, outputs: Range<usize>, panel: &mut [i32], sums: &mut [i32]) -> i32 {
    let (channels, taps, width) = (weights.bytes.shape()[1], weights.bytes.shape()[2], sums.len());
    with_scratch(channels * taps * width, |rows: &mut [u8]| {
        if outputs.len() < width {
            rows.fill(if weights.signed { 0 } else { 0x80 });
        }
        let target = ViewMut::contiguous(&mut *rows, &[channels, taps, width]).narrowed(2, 0, outputs.len());
        copy(cpu, weights.bytes.clone().narrowed(0, outputs.start, outputs.len()).permuted(&[1, 2, 0]), target);
        dispatch!(cpu.isa, |s| join_channels(s, rows, [channels, taps], weights.signed, panel, sums))
    })
}

/// `rows` is `[channels][taps][width]`.
#[inline(always)]
fn join_channels<S: Simd>(
    s: S,
    rows: &[u8],
    [channels, taps]: [usize; 2],
    signed: bool,
    panel: &mut [i32],
    sums: &mut [i32],
) -> i32 {
    let (width, words, flip) = (sums.len(), channels.div_ceil(4), if signed { 0x80 } else { 0 });
    assert!(
        width.is_multiple_of(S::LANES) && rows.len() == channels * taps * width && panel.len() == taps * words * width
    );
    let zero = s.splat_i32(0);
    let mut largest = zero;
    for word in 0..words {
        for tap in 0..taps {
            for column in (0..width).step_by(S::LANES) {
                let (mut joined, mut sum) = (zero, s.load_i32(&sums[column..]));
                // SAFETY: the sizes were checked, and a column starts a whole vector.
                unsafe {
                    for byte in 0..4 {
                        if 4 * word + byte < channels {
                            let row = rows.as_ptr().add(((4 * word + byte) * taps + tap) * width);
                            let weight = (s.read_u8(row.add(column)) ^ flip) - 128;
                            joined = joined | (weight & 0xff) << (8 * byte as i32);
                            (sum, largest) = (sum + weight, largest.max(weight).max(zero - weight));
                        }
                    }
                    joined.write_bits(panel.as_mut_ptr().add((tap * words + word) * width + column));
                    sum.write_bits(sums.as_mut_ptr().add(column));
                }
            }
        }
    }
    largest.to_f32().reduce_max() as i32
}
