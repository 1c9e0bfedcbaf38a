//! Tiles that Winograd's algorithm would spoil, and their direct computation.
//!
//! Every input of a tile enters every output, and cancels from those whose window does not hold it only in exact
//! arithmetic. An infinity or a NaN never cancels, and a huge value leaves its rounding error behind.

use super::tiles::{TileAxis, Tiles};
use super::transform::Lines;
use crate::Isa;
use crate::conv::image::Pixel;
use crate::conv::job::Job;
use crate::conv::pool::for_each_input;
use crate::simd::dispatch;

/// Inputs up to this size are taken as they come.
const ORDINARY: f32 = 4096.0;
/// Larger ones may be this many times the largest channel of the tile's faintest pixel.
const MAX_CONTRAST: f32 = 64.0;
/// The transforms of inputs above this could overflow.
const HUGE: f32 = 1e24;
/// Every input above [`ORDINARY`] makes the transform report at least this.
pub(super) const SUSPECT_ENERGY: f32 = ORDINARY * ORDINARY / 2.0;

/// Whether the inputs of the tile whose first output is `first` would spoil outputs that should not see them.
#[cold]
pub(super) fn spoils_tile(job: &Job, tiles: &Tiles, first: Pixel) -> bool {
    let (rows, columns) = (&tiles.rows, &tiles.columns);
    let ((top, rows_inside), (left, columns_inside)) =
        (rows.inputs_from(first[2], 1), columns.inputs_from(first[3], 1));
    let place =
        |axis: &TileAxis, start: isize, index: usize| (start + (index * axis.window.dilation) as isize) as usize;
    // As integers, the bits of magnitudes keep their order, and NaN is the largest.
    let (mut least, mut largest) = (i32::MAX, 0);
    for y in rows_inside {
        for x in columns_inside.clone() {
            let pixel = job.input.at([first[0], first[1], place(rows, top, y), place(columns, left, x)]);
            // SAFETY: the pixel is inside the input, whose channels are neighbours.
            let channels = unsafe { std::slice::from_raw_parts(pixel, job.input.channels) };
            let magnitude = channels.iter().fold(0, |magnitude, value| magnitude.max(value.abs().to_bits() as i32));
            (least, largest) = (least.min(magnitude), largest.max(magnitude));
        }
    }
    let [least, largest] = [least, largest].map(|bits| f32::from_bits(bits as u32));
    largest.is_nan() || largest > HUGE || largest > ORDINARY && largest > MAX_CONTRAST * least
}

/// Sums the windows of the tile whose first output is `first`, for one panel of `weights` and its `bias`.
///
/// # Safety
/// `sums` has a line for each output row of the tile, and an item as long as the bias for each column.
pub(super) unsafe fn convolve_tile(
    isa: Isa,
    job: &Job,
    tiles: &Tiles,
    first: Pixel,
    (weights, bias): (&[f32], &[f32]),
    sums: Lines,
) {
    let width = bias.len();
    for y in 0..tiles.rows.outputs_from(first[2], 1) {
        for x in 0..tiles.columns.outputs_from(first[3], 1) {
            // SAFETY: the caller's promise.
            let sums = unsafe { std::slice::from_raw_parts_mut(sums.start.add(y * sums.line + x * sums.item), width) };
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
