//! Tiles that Winograd's algorithm would spoil, and their direct computation.
//!
//! Every input of a tile enters every output, and cancels from those whose window does not hold it only in exact
//! arithmetic. An infinity or a NaN never cancels, and a huge value leaves its rounding error behind.

use super::tiles::Tiles;
use super::transform::{Grid, Patch};
use crate::Isa;
use crate::conv::image::Pixel;
use crate::conv::job::Job;
use crate::conv::pool::for_each_input;
use crate::simd::dispatch;

/// Inputs up to this size are taken as they come.
pub(super) const ORDINARY: f32 = 4096.0;
/// Larger ones may be this many times the largest channel of the tile's faintest pixel.
const MAX_CONTRAST: f32 = 64.0;
/// The transforms of inputs above this could overflow.
const HUGE: f32 = 1e24;

/// Whether the inputs of a tile would spoil outputs that should not see them.
///
/// # Safety
/// The pixels that the patch says exist are readable.
pub(super) unsafe fn spoils_tile(isa: Isa, patch: &Patch) -> bool {
    // As integers, the bits of magnitudes keep their order, and NaN is the largest.
    let (mut least, mut largest) = (i32::MAX, 0);
    dispatch!(isa, |_| for y in patch.rows.clone() {
        for x in patch.columns.clone() {
            // SAFETY: the caller's promise.
            let channels = unsafe { std::slice::from_raw_parts(patch.pixels.at(y, x), patch.channels) };
            let magnitude = channels.iter().fold(0, |magnitude, value| magnitude.max(value.abs().to_bits() as i32));
            (least, largest) = (least.min(magnitude), largest.max(magnitude));
        }
    });
    let [least, largest] = [least, largest].map(|bits| f32::from_bits(bits as u32));
    largest.is_nan() || largest > HUGE || largest > ORDINARY && largest > MAX_CONTRAST * least
}

/// Sums the windows of the tile whose first output is `first`, for one panel of `weights` and its `bias`.
///
/// # Safety
/// `sums` has a pixel as long as the bias for each output of the tile.
pub(super) unsafe fn convolve_tile(
    isa: Isa,
    job: &Job,
    tiles: &Tiles,
    first: Pixel,
    (weights, bias): (&[f32], &[f32]),
    sums: Grid,
) {
    let width = bias.len();
    for y in 0..tiles.rows.outputs_from(first[2], 1) {
        for x in 0..tiles.columns.outputs_from(first[3], 1) {
            // SAFETY: the caller's promise.
            let sums = unsafe { std::slice::from_raw_parts_mut(sums.at(y, x), width) };
            sums.copy_from_slice(bias);
            let (row, column) =
                (first[2] + y * tiles.rows.window.dilation, first[3] + x * tiles.columns.window.dilation);
            for_each_input(&job.input, &job.window, [first[0], first[1], row, column], |tap, _, inputs| {
                let rows = weights[tap * inputs.len() * width..].chunks_exact(width);
                dispatch!(isa, |_| for (&input, row) in inputs.iter().zip(rows.clone()) {
                    sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += input * weight);
                });
            });
        }
    }
}
