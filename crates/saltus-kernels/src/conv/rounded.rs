//! Rounds the inputs under a block of windows to `i16` once, with one scale.
//!
//! Rounding each window on its own handles an input as often as it has taps over it, which few outputs do not repay.
//! The scale suits the block's largest window, so sums cannot overflow: see [`crate::matmul::int16`].

use std::ops::{Add, Range};

use super::image::{Block, Image};
use super::job::Job;
use super::stage::{Staged, with_staged};
use super::window::{Window, WindowAxis, steps_inside};
use crate::Isa;
use crate::matmul::int16::{self, Census};
use crate::simd::{F32, MAX_LANES, Simd, dispatch, reduce_each};
use crate::threads::with_scratch;

/// With more outputs, windows that are rounded apart and pair their sums are quicker, or else Winograd's algorithm is.
const MAX_OUTPUTS: usize = 48;
const MAX_OUTPUTS_OF_FEW_TAPS: usize = 64;
/// Shallower products spend on their epilogue what they gain.
const MIN_DEPTH: usize = 48;
/// Samples with fewer outputs are better multiplied several at a time.
const MIN_PIXELS: usize = 64;
/// The distance between the pixels that a census takes.
const CENSUS_STEP: usize = 11;
/// A window that is not all zeros keeps at least this root mean square, or else others have starved it of bits.
const MIN_ROUNDED_SIZE: f32 = 32.0;

/// Whether this beats both floats and rounding each window, given the numbers of inputs and outputs.
pub(super) fn suits(isa: Isa, window: &Window, [inputs, outputs]: [usize; 2]) -> bool {
    let ([depth, height, width], taps) = (window.0, window.taps());
    let overlaps = taps > depth.stride.saturating_mul(height.stride).saturating_mul(width.stride);
    // On these, Winograd's algorithm saves more in floats than `i16` does.
    let is_square = height.kernel > 2 && height.stride == 1 && width.kernel > 2 && depth == WindowAxis::POINT;
    matches!(isa, Isa::Avx512Vnni | Isa::Avx2Vnni)
        && (overlaps && !is_square && depth.dilation == 1 && height.dilation == 1)
        && (inputs.is_multiple_of(2) && (MIN_DEPTH..=int16::MAX_DEPTH).contains(&(inputs * taps)))
        && outputs <= if taps <= 3 { MAX_OUTPUTS_OF_FEW_TAPS } else { MAX_OUTPUTS }
}

/// Whether a job whose layer [`suits`] has images that do.
pub(super) fn applies(job: &Job) -> bool {
    job.input.channel_stride == 1 && job.output.spatial().iter().product::<usize>() >= MIN_PIXELS
}

/// The box of positions under a block's windows, padding included.
struct Cover<'a> {
    input: &'a Image<f32>,
    sample: usize,
    first: [isize; 3],
    sizes: [usize; 3],
}

impl Cover<'_> {
    fn pixels(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The columns of each row that the input has.
    fn columns(&self) -> Range<usize> {
        steps_inside(self.first[2], 1, self.sizes[2], self.input.sizes[3])
    }

    /// The first pixel of [`Cover::columns`] in a row, unless the row is padding.
    #[inline(always)]
    fn row(&self, row: usize) -> Option<*const f32> {
        let [z, y, x] = [row / self.sizes[1], row % self.sizes[1], self.columns().start];
        let pixel = [
            self.sample,
            z.wrapping_add_signed(self.first[0]),
            y.wrapping_add_signed(self.first[1]),
            x.wrapping_add_signed(self.first[2]),
        ];
        (pixel[1] < self.input.sizes[1] && pixel[2] < self.input.sizes[2]).then(|| self.input.at(pixel).cast_const())
    }

    /// Rounds the pixels that the input has into their places among the `words` of the box.
    ///
    /// # Safety
    /// The words have a spare vector. A store spills zeros into it, or into padding or what is written later.
    #[inline(always)]
    unsafe fn write<S: Simd>(&self, s: S, factor: f32, words: *mut u16) {
        let (columns, channels, step) = (self.columns(), self.input.channels, self.input.strides[3]);
        let (pieces, len) = if step == channels { (1, columns.len() * channels) } else { (columns.len(), channels) };
        for row in 0..self.sizes[0] * self.sizes[1] {
            let Some(start) = self.row(row) else { continue };
            for piece in 0..pieces {
                let (source, first) =
                    (start.wrapping_add(piece * step), (row * self.sizes[2] + columns.start + piece) * channels);
                let mut at = 0;
                // SAFETY: the caller's promise, and reads are cut to the piece.
                unsafe {
                    while at + S::LANES <= len {
                        int16::round(s.read(source.add(at)), factor).write_low_16(words.add(first + at));
                        at += S::LANES;
                    }
                    if at < len {
                        int16::round(s.read_partial(source.add(at), len - at), factor)
                            .write_low_16(words.add(first + at));
                    }
                }
            }
        }
    }

    /// Whether some channels starve the others of bits. If they did so in only a part of the box, the windows elsewhere
    /// would be too small, so a sample of the pixels tells.
    #[inline(always)]
    unsafe fn has_starved_channels<S: Simd>(&self, s: S, factor: f32) -> bool {
        let (mut census, channels, len) = (Census::new(s), self.input.channels, self.columns().len());
        for row in 0..self.sizes[0] * self.sizes[1] {
            let Some(start) = self.row(row) else { continue };
            for column in (row % CENSUS_STEP.min(len.max(1))..len).step_by(CENSUS_STEP) {
                for channel in (0..channels).step_by(S::LANES) {
                    // SAFETY: the caller's promise, and the read is cut to the channels.
                    let value = unsafe {
                        s.read_partial(start.add(column * self.input.strides[3] + channel), channels - channel)
                    };
                    census.add(value * factor);
                }
            }
        }
        census.pooled(s).is_starved().any()
    }

    /// Writes each pixel's sum of squares, and returns the largest magnitude.
    #[inline(always)]
    unsafe fn measure<S: Simd>(&self, s: S, squares: &mut [f32]) -> f32 {
        let (columns, channels, step) = (self.columns(), self.input.channels, self.input.strides[3]);
        let mut largest = [s.zero(); 4];
        squares.fill(0.0);
        for row in 0..self.sizes[0] * self.sizes[1] {
            let Some(start) = self.row(row) else { continue };
            for first in (0..columns.len()).step_by(S::LANES) {
                let (count, mut sums) = (S::LANES.min(columns.len() - first), [s.zero(); MAX_LANES]);
                for lane in (0..S::LANES).step_by(4) {
                    let (mut pixels, mut four) = ([start; 4], [s.zero(); 4]);
                    for (r, pixel) in pixels.iter_mut().enumerate() {
                        *pixel = start.wrapping_add((first + (lane + r).min(count - 1)) * step);
                    }
                    let mut channel = 0;
                    while channel < channels {
                        for r in 0..4 {
                            // SAFETY: the caller's promise, and the read is cut to the channels.
                            let value = unsafe { s.read_partial(pixels[r].add(channel), channels - channel) };
                            four[r] = value.mul_add(value, four[r]);
                            largest[r] = largest[r].max(value.abs());
                        }
                        channel += S::LANES;
                    }
                    [sums[lane], sums[lane + 1], sums[lane + 2], sums[lane + 3]] = four;
                }
                s.first(count)
                    .select(reduce_each(&sums, F32::add), 0.0)
                    .store(&mut squares[row * self.sizes[2] + columns.start + first..]);
            }
        }
        largest[0].max(largest[1]).max(largest[2].max(largest[3])).reduce_max()
    }

    /// The least sum of `squares` over a window that is not zero, and the largest. Along a row, windows at any stride
    /// count.
    #[inline(always)]
    fn window_sums<S: Simd>(&self, s: S, squares: &[f32], Window([depth, height, width]): &Window) -> [f32; 2] {
        let (mut least, mut most) = (s.splat(f32::INFINITY), s.zero());
        let starts = |axis: usize, along: &WindowAxis| self.sizes[axis] + 1 - along.extent();
        for z in (0..starts(0, depth)).step_by(depth.stride) {
            for y in (0..starts(1, height)).step_by(height.stride) {
                for x in (0..starts(2, width)).step_by(S::LANES) {
                    let mut sums = s.zero();
                    for layer in z..z + depth.kernel {
                        for row in y..y + height.kernel {
                            let first = (layer * self.sizes[1] + row) * self.sizes[2] + x;
                            (0..width.kernel).for_each(
                                #[inline(always)]
                                |tap| sums += s.load(&squares[first + tap * width.dilation..]),
                            );
                        }
                    }
                    let counts = s.first(starts(2, width) - x) & sums.gt(0.0);
                    (least, most) = (least.min(counts.select(sums, f32::INFINITY)), most.max(counts.select(sums, 0.0)));
                }
            }
        }
        [least.reduce_min(), most.reduce_max()]
    }

    /// Fills `words`, and returns what a step of them is worth, unless one scale does not suit all windows.
    #[inline(always)]
    unsafe fn round<S: Simd>(&self, s: S, window: &Window, squares: &mut [f32], words: &mut [u16]) -> Option<f32> {
        // This spares compiling what no layer suits.
        assert!(const { S::LANES >= 8 });
        let (channels, columns) = (self.input.channels, self.columns());
        let depth = channels * window.taps();
        // SAFETY: the caller's promise.
        let largest = unsafe { self.measure(s, squares) };
        let mut total = s.zero();
        for vector in squares.chunks_exact(S::LANES) {
            total += s.load(vector);
        }
        let (total, [least, most]) = (total.reduce_sum(), self.window_sums(s, squares, window));
        // These may take the whole range, since they are never paired.
        let (factor, scale) = int16::factor_and_scale(s.splat(0.5 * largest), s.splat(most), depth);
        let (factor, scale) = (factor.lanes()[0], scale.lanes()[0]);
        let is_quiet = least * factor * factor < MIN_ROUNDED_SIZE.powi(2) * depth as f32;
        // SAFETY: the caller's promise.
        if !total.is_finite() || scale.is_nan() || is_quiet || unsafe { self.has_starved_channels(s, factor) } {
            return None;
        }
        for (row, words) in
            words.chunks_exact_mut(self.sizes[2] * channels).enumerate().take(self.sizes[0] * self.sizes[1])
        {
            let filled = if self.row(row).is_some() { columns.clone() } else { 0..0 };
            words[..filled.start * channels].fill(0);
            words[filled.end * channels..].fill(0);
        }
        // SAFETY: the caller's promise.
        unsafe { self.write(s, factor, words.as_mut_ptr()) };
        Some(scale)
    }
}

/// Calls `work` with the windows of `block` as words of `i16`, and what a step of each is worth. Returns false in
/// place of that if one scale does not suit them all.
///
/// # Safety
/// The view of `input` is alive, has its channels innermost, and has the block's one sample.
pub(super) unsafe fn with_rounded(
    isa: Isa,
    input: &Image<f32>,
    window: &Window,
    block: &Block,
    work: impl Fn(&Staged<f32>, &[f32]),
) -> bool {
    let first = [0, 1, 2].map(|axis| window.0[axis].position(block.first[axis + 1], 0));
    let sizes = [0, 1, 2].map(|axis| (block.sizes[axis + 1] - 1) * window.0[axis].stride + window.0[axis].extent());
    let (cover, channels) = (Cover { input, sample: block.first[0], first, sizes }, input.channels);
    // Widely dilated windows skip most of what they cover.
    if cover.pixels() > block.pixels() * window.taps() {
        return false;
    }
    with_scratch((cover.pixels() + MAX_LANES).next_multiple_of(MAX_LANES), |squares: &mut [f32]| {
        with_scratch(cover.pixels() * channels + MAX_LANES, |words: &mut [u16]| {
            // SAFETY: the caller's promise, and both buffers have a spare vector.
            let Some(scale) = dispatch!(isa, |s| unsafe { cover.round(s, window, squares, words) }) else {
                return false;
            };
            let scales = &mut squares[..block.pixels()];
            scales.fill(scale);
            let (channels, [depth, height, width]) = (channels / 2, sizes);
            let strides = [0, height * width * channels, width * channels, channels];
            let image = Image {
                start: words.as_mut_ptr().cast(),
                channels,
                channel_stride: 1,
                sizes: [1, depth, height, width],
                strides,
            };
            let unpadded = Window(window.0.map(|axis| WindowAxis { pads: [0, 0], ..axis }));
            // SAFETY: the words hold every window of the block.
            unsafe {
                with_staged(isa, &image, (&unpadded, 1), &Block { first: [0; 4], ..*block }, 0.0, |staged| {
                    work(staged, scales)
                })
            };
            true
        })
    })
}
