//! Narrow matrices with two steps of depth in each row of vectors.
//!
//! With 16 lanes, 8, 24 or 40 columns leave half a vector idle, and 16 need a load for every product. Woven, each
//! column has two neighbouring lanes, one for the even steps and one for the odd. A row of the left operand gives two
//! words in one broadcast, and the two sums are added at the end.

use super::block::MAX_PASS_DEPTH;
use super::panels::Panels;
use crate::Buffer;
use crate::simd::MAX_LANES;

/// Shallower products would spend what they gain on adding the sums.
const MIN_DEPTH: usize = 8;

/// The vectors in a woven row of so many columns.
pub(super) fn vectors(columns: usize) -> usize {
    (2 * columns).div_ceil(MAX_LANES)
}

/// The words of a matrix with these `columns`, woven, if that is quicker.
pub(super) fn weave(b: &Panels, columns: usize) -> Option<Buffer<u32>> {
    let (panel, depth, width) = (b.panel(0, 0), b.depth(), vectors(columns) * MAX_LANES);
    let has_tiles = matches!(vectors(columns), 1 | 2 | 3 | 5);
    if b.isa.lanes() < MAX_LANES
        || !has_tiles
        || !depth.is_multiple_of(2)
        || !(MIN_DEPTH..=MAX_PASS_DEPTH).contains(&depth)
    {
        return None;
    }
    // SAFETY: so few columns are one packed panel of 32-bit words.
    let words = unsafe { std::slice::from_raw_parts(panel.start.cast::<u32>(), depth * b.cut.padded) };
    let mut woven = Buffer::zeroed(depth / 2 * width);
    for (step, row) in words.chunks_exact(b.cut.padded).enumerate() {
        let lanes = woven[step / 2 * width + step % 2..].iter_mut().step_by(2);
        lanes.zip(&row[..columns]).for_each(|(lane, &word)| *lane = word);
    }
    Some(woven)
}
