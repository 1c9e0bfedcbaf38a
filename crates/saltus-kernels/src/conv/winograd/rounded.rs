//! Winograd's products in `i16`. The transforms stay in `f32`.
//!
//! At each point, a tile's channels are one row of a product and a filter's factors one column, and each is scaled
//! as [`crate::matmul::int16`] describes. Rounding takes too long to repeat, so these factors are made at load.

use std::ops::{Add, Range};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::algorithms;
use super::scheme::{MAX_POINTS, Scheme};
use super::transform::{Grid, Patch, SLICE, Spectrum, Transforms};
use crate::conv::filters::GroupFilters;
use crate::conv::window::Window;
use crate::matmul::int16::{self, Census};
use crate::matmul::panels::{PanelCut, Panels};
use crate::simd::{F32, MAX_LANES, Simd, reduce_each};
use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Isa};

/// With fewer inputs or outputs, rounding costs what the products save.
const MIN_INPUTS: usize = 48;
const MIN_OUTPUTS: usize = 24;
/// Beyond this many inputs times outputs, the 36 factors of large tiles take longer to fetch than to multiply by.
const MAX_FILTERS_OF_LARGE_TILES: usize = 256 * 256;
/// The same for the 16 factors of small tiles, beside the 9 taps of a plain matrix.
const MAX_FILTERS: usize = 512 * 512;

/// The transformed filters of one algorithm.
pub(in crate::conv) struct RoundedFactors {
    pub(super) schemes: [Scheme; 2],
    /// `[panels][factors][pairs of inputs][columns]`.
    words: Buffer<i32>,
    /// What one step is worth, as `[panels][factors][columns]`.
    scales: Buffer<f32>,
    depth: usize,
}

/// The algorithm that runs in `i16` for such a window and such numbers of inputs and outputs, if any does.
fn algorithm(isa: Isa, window: &Window, [inputs, outputs]: [usize; 2]) -> Option<([Scheme; 2], Transforms)> {
    let side = if inputs * outputs <= MAX_FILTERS_OF_LARGE_TILES { 4 } else { 2 };
    let gains =
        int16::is_quicker(isa) && inputs >= MIN_INPUTS && outputs >= MIN_OUTPUTS && inputs * outputs <= MAX_FILTERS;
    algorithms(isa, *window).find(|&(schemes, _)| gains && schemes == [Scheme::new(side, 3, 1); 2])
}

impl RoundedFactors {
    /// Transforms and rounds `filters`, unless that would be no faster or they do not scale well.
    pub fn new(cpu: Cpu, window: &Window, filters: GroupFilters, [inputs, outputs]: [usize; 2]) -> Option<Self> {
        let (schemes, transforms) = algorithm(cpu.isa, window, [inputs, outputs])?;
        let (cut, depth) = (PanelCut::new(cpu.isa, outputs), inputs.div_ceil(2));
        let factors = schemes[0].factors() * schemes[1].factors();
        let (words, scales) =
            (Buffer::<i32>::lasting(factors * depth * cut.padded), Buffer::<f32>::zeroed(factors * cut.padded));
        let (targets, starved) = ((SharedPtr(words.start()), SharedPtr(scales.start())), AtomicUsize::new(0));
        cpu.for_each(cut.count(), |panel| {
            let columns = cut.start(panel)..cut.start(panel + 1);
            let (start, len) = (filters.panel(&columns).as_ptr().cast_mut(), inputs * columns.len());
            let taps = Grid { start, row_stride: schemes[1].taps * len, column_stride: len };
            // SAFETY: the scratch has room for every factor, and this panel's words and scales are this task's alone.
            with_scratch(factors * len, |exact: &mut [f32]| unsafe {
                (transforms.filters)(taps, len, (exact.as_mut_ptr(), len));
                for (factor, exact) in exact.chunks_exact(len).enumerate() {
                    let at = columns.start * factors + factor * columns.len();
                    let exact = Panels::packed(cpu.isa, exact, inputs, columns.len());
                    let (words, scales) = (targets.0.get().add(at * depth), targets.1.get().add(at));
                    starved.fetch_add(int16::round_panel(&exact, 0, words, scales), Relaxed);
                }
            });
        });
        int16::is_sound(&scales, starved.into_inner()).then_some(Self { schemes, words, scales, depth })
    }

    /// The words and the scales of the panel of these padded columns.
    pub(super) fn panel(&self, columns: &Range<usize>) -> (*const f32, *const f32) {
        let first = columns.start * self.schemes[0].factors() * self.schemes[1].factors();
        (self.words[first * self.depth..].as_ptr().cast(), self.scales[first..].as_ptr())
    }
}

/// The room that the scales of one tile take.
pub(super) const TILE_SCALES: usize = (MAX_POINTS * MAX_POINTS).next_multiple_of(MAX_LANES);

/// Rounds the first tile of `exact`, which is the transform of `patch`, into that of `words`, and sets its `scales`.
/// Returns false if the tile has to stay in floats.
///
/// # Safety
/// The spectra have a tile of `points`, and the pixels that the patch says exist are readable.
#[inline(always)]
pub(super) unsafe fn round_tile<S: Simd>(
    s: S,
    patch: &Patch,
    points: usize,
    [exact, words]: [Spectrum; 2],
    scales: &mut [f32],
) -> bool {
    let (mut factors, mut coarsest, mut is_scalable) = ([0.0; TILE_SCALES], s.zero(), true);
    // SAFETY: the caller's promise. The exact tile has whole vectors of channels, padded with zeros.
    unsafe {
        for first in (0..points).step_by(S::LANES) {
            let mut squares = [s.zero(); MAX_LANES];
            for channel in (0..patch.channels).step_by(S::LANES) {
                let source = exact.at(0, channel);
                for (lane, squares) in squares.iter_mut().enumerate().take(S::LANES) {
                    let value = s.read(source.add((first + lane).min(points - 1) * SLICE));
                    *squares = value.mul_add(value, *squares);
                }
            }
            let squares = reduce_each(&squares, F32::add);
            // No element exceeds the norm, and these may take the whole range, since they are never paired.
            let (factor, scale) = int16::factor_and_scale(squares.sqrt() * 0.5, squares, patch.channels);
            factor.store(&mut factors[first..]);
            scale.store(&mut scales[first..]);
            (coarsest, is_scalable) = (scale.max(coarsest), is_scalable && !scale.is_nan().any());
        }
        for channel in (0..patch.channels).step_by(S::LANES) {
            let (source, target) = (exact.at(0, channel), words.at(0, channel / 2));
            for (point, &factor) in factors[..points].iter().enumerate() {
                int16::round(s.read(source.add(point * SLICE)), factor).write_low_16(target.add(point * SLICE).cast());
            }
        }
        // An outlier anywhere coarsens every output. The pixels on a diagonal tell what that leaves of the others.
        let (mut census, factor) = (Census::new(s), coarsest.reduce_max().max(int16::MIN_MAGNITUDE).recip());
        for (y, x) in patch.rows.clone().zip(patch.columns.clone()) {
            for channel in (0..patch.channels).step_by(S::LANES) {
                census.add(s.read_partial(patch.pixels.at(y, x).add(channel), patch.channels - channel) * factor);
            }
        }
        is_scalable && !census.pooled(s).is_starved().any()
    }
}
