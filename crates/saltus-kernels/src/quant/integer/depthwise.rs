//! Convolution of each channel with a filter of its own, a byte to a lane.

use super::columns::{Columns, Corrections, Sums};
use super::{Codes, Job};
use crate::Cpu;
use crate::conv::image::{Blocks, Image, pieces};
use crate::conv::stage::{Staged, with_staged};
use crate::simd::{Simd, dispatch_dot};
use crate::threads::with_scratch;

/// The pixels whose sums are in registers together.
const GROUP: usize = 8;
/// The pixels whose sums are finished together.
const BAND: usize = 4 * GROUP;
/// The vectors of channels whose sums are finished together.
const VECTORS: usize = 4;
/// The outputs of a block, whose inputs then stay in the level 2 cache.
const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct Depthwise {
    /// `[taps][channels]`, less their zero points.
    weights: Vec<i32>,
    /// The sum of each channel's weights.
    sums: Vec<i32>,
}

impl Depthwise {
    pub fn new(source: &Codes) -> Self {
        let (channels, taps) = (source.bytes.shape()[0], source.bytes.shape()[2]);
        let (mut weights, mut sums) = (vec![0; taps * channels], vec![0i32; channels]);
        for (index, &byte) in source.bytes.iter().enumerate() {
            let (channel, code) = (index / taps, if source.signed { i32::from(byte as i8) } else { i32::from(byte) });
            let weight = code - source.zeros[channel % source.zeros.len()];
            weights[index % taps * channels + channel] = weight;
            sums[channel] = sums[channel].wrapping_add(weight);
        }
        Self { weights, sums }
    }

    pub fn run(&self, cpu: Cpu, input: &Image<u8>, job: &Job) {
        let (pixels, channels, lanes) = (job.sizes.iter().product::<usize>(), self.sums.len(), cpu.isa.lanes());
        let cpu = cpu.for_work(pixels.saturating_mul(self.weights.len()) / 4);
        let shared = pixels.div_ceil(if cpu.threads > 1 { 2 * cpu.threads } else { 1 });
        let blocks = Blocks::new(job.sizes, shared.min(BLOCK_BYTES / channels).max(GROUP));
        // Channels past the last whole vector are made together with some of those before them.
        let whole = channels - channels % lanes;
        let strips = pieces(0..whole, VECTORS * lanes).chain((whole < channels).then_some(channels - lanes..channels));
        cpu.for_each(blocks.count(), |index| {
            let block = blocks.get(index);
            let first_row = job.row_of(block.first);
            let convolve = |staged: &Staged<u8>, tile: &mut [i32]| {
                for strip in strips.clone() {
                    let weight_sums = &self.sums[strip.clone()];
                    let corrections = Corrections { input_zero: job.zero.into(), weight_sums, weight_zeros: None };
                    let mut columns = Columns::new(&job.finisher, strip.clone(), &corrections);
                    for band in pieces(0..staged.windows.len(), BAND) {
                        let (windows, rows) =
                            (&staged.windows[band.clone()], first_row + band.start..first_row + band.end);
                        // SAFETY: the windows are staged, and no other task has this block.
                        unsafe {
                            dispatch_dot!(cpu.isa, |s| self.sum(s, staged, windows, [strip.start, strip.len()], tile));
                            columns.finish(Sums { tile: &mut tile[..rows.len() * strip.len()], of_inputs: &[], rows });
                        }
                    }
                }
            };
            // SAFETY: the block has the input's samples.
            with_scratch(BAND * VECTORS * lanes, |tile| unsafe {
                with_staged(cpu.isa, input, (&job.window, channels), &block, job.zero, |staged| convolve(staged, tile));
            });
        });
    }

    /// Fills `tile` with the sums of `width` channels from `first`, for each window.
    ///
    /// # Safety
    /// The windows are staged with a segment for each tap, and the channels are whole vectors of the input's.
    #[inline(always)]
    unsafe fn sum<S: Simd>(
        &self,
        s: S,
        staged: &Staged<u8>,
        windows: &[usize],
        [first, width]: [usize; 2],
        tile: &mut [i32],
    ) {
        let channels = self.sums.len();
        assert!(
            staged.segments.len() * channels == self.weights.len()
                && tile.len() >= windows.len().next_multiple_of(GROUP) * width
        );
        for (index, group) in windows.chunks(GROUP).enumerate() {
            let mut starts = [staged.start; GROUP];
            for (pixel, start) in starts.iter_mut().enumerate() {
                *start = start.wrapping_add(group[pixel.min(group.len() - 1)] + first);
            }
            for channel in (0..width).step_by(S::LANES) {
                let mut sums = [s.splat_i32(0); GROUP];
                // SAFETY: the caller's promise, and the sizes were checked.
                unsafe {
                    let mut weights = self.weights.as_ptr().add(first + channel);
                    for &tap in staged.segments {
                        // The upper half of each input lane is zero, so only the lower halves multiply.
                        let weight = s.read_bits(weights);
                        for pixel in 0..GROUP {
                            sums[pixel] = sums[pixel].dot_i16(s.read_u8(starts[pixel].add(tap + channel)), weight);
                        }
                        weights = weights.wrapping_add(channels);
                    }
                    for (pixel, sum) in sums.into_iter().enumerate() {
                        sum.write_bits(tile.as_mut_ptr().add((index * GROUP + pixel) * width + channel));
                    }
                }
            }
        }
    }
}
