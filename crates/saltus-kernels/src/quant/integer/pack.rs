//! Packing weights into panels in which a word holds four neighbouring channels of one tap.

use std::ops::Range;

use super::Codes;
use crate::copy::copy;
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, View, ViewMut};

/// Fills `panel`, which is `[taps][channels / 4][width]`, with the weights of `outputs` as `i8`, and `sums` with the
/// sum of each of its columns. Unsigned weights lose 128. Returns the largest magnitude.
pub(super) fn pack_panel(cpu: Cpu, weights: &Codes, outputs: Range<usize>, panel: &mut [i32], sums: &mut [i32]) -> i32 {
    let (channels, taps, width) = (weights.bytes.shape()[1], weights.bytes.shape()[2], sums.len());
    let source = weights.bytes.clone().narrowed(0, outputs.start, outputs.len());
    // Words are transposed far more quickly than bytes.
    let words = source
        .as_slice()
        .filter(|_| (channels * taps).is_multiple_of(4))
        .and_then(|it| bytemuck::try_cast_slice::<_, u32>(it).ok());
    with_scratch(channels * taps * width, |rows: &mut [u8]| {
        if outputs.len() < width {
            rows.fill(if weights.signed { 0 } else { 0x80 });
        }
        if let Some(words) = words {
            let (count, depth) = (outputs.len(), channels * taps / 4);
            let target = ViewMut::contiguous(bytemuck::cast_slice_mut(rows), &[depth, width]).narrowed(1, 0, count);
            copy(cpu, View::contiguous(words, &[count, depth]).swapped(0, 1), target);
        } else {
            let target = ViewMut::contiguous(&mut *rows, &[channels, taps, width]).narrowed(2, 0, outputs.len());
            copy(cpu, source.clone().permuted(&[1, 2, 0]), target);
        }
        dispatch!(cpu.isa, |s| join_channels(s, (rows, words.is_some()), [channels, taps], weights.signed, panel, sums))
    })
}

/// `rows` is `[channels × taps][width]` bytes, or if `in_words` a quarter as many rows of words.
#[inline(always)]
fn join_channels<S: Simd>(
    s: S,
    (rows, in_words): (&[u8], bool),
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
                            let row = (4 * word + byte) * taps + tap;
                            let code = match in_words {
                                true => {
                                    s.read_bits(rows.as_ptr().add(4 * (row / 4 * width + column)))
                                        >> (row % 4 * 8) as i32
                                        & 0xff
                                }
                                false => s.read_u8(rows.as_ptr().add(row * width + column)),
                            };
                            let weight = (code ^ flip) - 128;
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
