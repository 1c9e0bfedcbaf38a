//! Depthwise convolution with windows so small that their weights stay in registers.
//!
//! A vector of channels slides along a row. Each column is loaded once and added to the sums of the windows that hold
//! it, so the loop has little in it but the multiplications. A sweep spends more on going from row to row.

use std::ops::Range;

use super::{Depthwise, position};
use crate::conv::image::{Block, Blocks, Image, Pixel, pieces, share};
use crate::conv::job::Job;
use crate::conv::window::{Window, WindowAxis, steps_inside};
use crate::math::Activation;
use crate::matmul::cut::MIN_OWN_ROWS;
use crate::simd::{F32, MAX_LANES, Simd, dispatch, prefetch_far, prefetch_to_write};
use crate::threads::with_scratch;
use crate::{Cpu, Isa};

/// The outputs that one vector of channels makes before the next has its turn.
const SLIDE_ROWS: usize = 4;
const SLIDE_COLUMNS: usize = 64;
/// A thread's share of outputs up to this stays in its cache, where taking some over would cost more than it evens out.
const MAX_UNSHARED_LEN: usize = 128 << 10;
const MAX_SIDE: usize = 7;
static PADDING: [f32; MAX_LANES] = [0.0; MAX_LANES];

/// The side of the [`Slide`] that takes such a window, if one does. Missing rows are multiplied as zeros.
pub(super) fn side(isa: Isa, Window([depth, height, width]): &Window) -> Option<usize> {
    let suits = match (height.kernel, width.kernel, width.stride) {
        _ if isa == Isa::Portable => false,
        (..=3, 3, 1 | 2) | (3..=5, 5, 1 | 2) => true,
        // These weights fit no registers, but with 16 a sweep does worse still.
        (7, 7, 1) => isa.registers() < 32,
        _ => false,
    };
    (*depth == WindowAxis::POINT && suits && width.dilation == 1).then_some(width.kernel)
}

impl Depthwise {
    pub(super) fn run_slides(&self, cpu: Cpu, job: &Job, side: usize, is_staged: bool) {
        let (pixels, channels) = (job.output.pixels(), job.output.channels);
        let cpu = cpu.for_work((pixels * channels).saturating_mul(self.taps) / 2);
        // Threads divide the work as the products before and after do, so that each finds its input in its own cache.
        let lines = channels.div_ceil(MAX_LANES);
        let parts = if pixels < cpu.threads * MIN_OWN_ROWS && lines >= 2 * cpu.threads { cpu.threads } else { 1 };
        let tasks = if pixels * channels > MAX_UNSHARED_LEN * cpu.threads && cpu.threads > 1 {
            2 * cpu.threads
        } else {
            cpu.threads
        };
        let blocks = Blocks::new(job.output.sizes, if parts > 1 { pixels } else { pixels.div_ceil(tasks) });
        let staged_len = if is_staged { SLIDE_ROWS * SLIDE_COLUMNS * lines * MAX_LANES } else { 0 };
        cpu.for_each(parts * blocks.count(), |task| {
            let (block, lines) = (blocks.get(task / parts), share(lines, parts, task % parts));
            let channels = lines.start * MAX_LANES..channels.min(lines.end * MAX_LANES);
            with_scratch(staged_len, |sums| {
                macro_rules! slide {
                    ($side:literal, $stride:literal) => {
                        // SAFETY: these channels of the block are this task's alone.
                        dispatch!(cpu.isa, |s| unsafe {
                            self.slide::<_, $side, $stride>(s, job, (block, channels), sums)
                        })
                    };
                }
                match (side, job.window.0[2].stride) {
                    (3, 1) => slide!(3, 1),
                    (3, _) => slide!(3, 2),
                    (5, 1) => slide!(5, 1),
                    (5, _) => slide!(5, 2),
                    _ => slide!(7, 1),
                }
            });
        });
    }

    /// Makes some channels of a block, in a job with this [`side`].
    /// Unless `staged` is empty, sums wait there for the epilogue.
    ///
    /// # Safety
    /// No other task has these outputs.
    #[inline(always)]
    unsafe fn slide<S: Simd, const SIDE: usize, const STRIDE: usize>(
        &self,
        s: S,
        job: &Job,
        (block, channels): (Block, Range<usize>),
        staged: &mut [f32],
    ) {
        // This spares compiling the slides that `side` never picks.
        assert!(const { !matches!(S::ISA, Isa::Portable) && (SIDE < 7 || S::REGISTERS < 32) });
        let (input, output, window) = (&job.input, &job.output, &job.window);
        let (padded, ahead) =
            (channels.len().next_multiple_of(S::LANES), SLIDE_ROWS * window.0[1].stride * input.strides[2]);
        let activation = if staged.is_empty() { job.activation } else { Activation::Identity };
        let bounds = activation.as_bounds();
        for plane in 0..block.sizes[0] * block.sizes[1] {
            for rows in pieces(0..block.sizes[2], SLIDE_ROWS) {
                for columns in pieces(0..block.sizes[3], SLIDE_COLUMNS) {
                    let first =
                        block.place([plane / block.sizes[1], plane % block.sizes[1], rows.start, columns.start]);
                    let part = Block { first, sizes: [1, 1, rows.len(), columns.len()] };
                    let (start, strides) = match staged {
                        [] => (output.at(first).wrapping_add(channels.start), [output.strides[2], output.strides[3]]),
                        _ => (staged.as_mut_ptr(), [columns.len() * padded, padded]),
                    };
                    for channel in channels.clone().step_by(S::LANES) {
                        let mut weights = [[s.zero(); SIDE]; SIDE];
                        for (tap, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
                            if tap < self.taps {
                                *weight = s.load(&self.weights[position(self.taps, tap, channel)..]);
                            }
                        }
                        let slide = Slide { input, window, channel, weights, bias: s.load(&job.bias[channel..]) };
                        let target = (start.wrapping_add(channel - channels.start), strides);
                        // SAFETY: the caller's promise.
                        unsafe { slide.run::<STRIDE>(&part, target, ahead, bounds) };
                    }
                    for row in (0..rows.len()).filter(|_| !staged.is_empty()) {
                        let (sums, first) = (start.wrapping_add(row * strides[0]), part.place([0, 0, row, 0]));
                        // SAFETY: the sums are those of this row.
                        unsafe { job.finish(s, sums, first, [columns.len(), 1], channels.clone()) };
                    }
                }
            }
        }
    }
}

/// One vector of channels, and their filters.
struct Slide<'a, S: Simd, const SIDE: usize> {
    input: &'a Image<f32>,
    window: &'a Window,
    channel: usize,
    weights: [[F32<S>; SIDE]; SIDE],
    bias: F32<S>,
}

impl<S: Simd, const SIDE: usize> Slide<'_, S, SIDE> {
    /// Writes the sums of `block`, which lies in one layer, from `target` on with these distances between
    /// rows and pixels. They are kept within `bounds` or, without any, pass through a hard swish. Meanwhile fetches
    /// the inputs that are `ahead` of those it reads.
    ///
    /// # Safety
    /// The input's view is alive and has the block's sample and layer, and nothing else uses the target.
    #[inline(always)]
    unsafe fn run<const STRIDE: usize>(
        &self,
        block: &Block,
        (target, [row_stride, pixel_stride]): (*mut f32, [usize; 2]),
        ahead: usize,
        bounds: Option<(f32, f32)>,
    ) {
        let (input, [_, height, width]) = (self.input, &self.window.0);
        let (s, lanes, len) = (self.bias.simd(), input.channels - self.channel, block.sizes[3]);
        let (x, columns) = (width.position(block.first[3], 0), (len - 1) * STRIDE + SIDE);
        let inside = steps_inside(x, 1, columns, input.sizes[3]);
        for row in 0..block.sizes[2] {
            let (mut sources, mut steps) = ([PADDING.as_ptr(); SIDE], [0; SIDE]);
            for tap in 0..SIDE {
                let y = height.position(block.first[2] + row, tap) as usize;
                if tap < height.kernel && y < input.sizes[2] {
                    let pixel: Pixel =
                        [block.first[0], block.first[1], y, x.wrapping_add_unsigned(inside.start) as usize];
                    (sources[tap], steps[tap]) = (input.at(pixel).wrapping_add(self.channel), input.strides[3]);
                }
            }
            let (mut target, mut column) = (target.wrapping_add(row * row_stride), 0usize);
            // The windows that the column is in, the latest first.
            let mut sums = [self.bias; MAX_SIDE];
            // Adds the next column, which is the tap `$phase` of the latest window.
            macro_rules! take {
                ($phase:expr) => {
                    if column.wrapping_sub(inside.start) < inside.len() {
                        prefetch_far(sources[SIDE - 1].wrapping_add(ahead));
                        for y in 0..SIDE {
                            // SAFETY: this column of this row exists, or else the padding is read.
                            let value = unsafe { s.read_partial(sources[y], lanes) };
                            sources[y] = sources[y].wrapping_add(steps[y]);
                            for age in 0..(SIDE - $phase).div_ceil(STRIDE) {
                                sums[age] = value.mul_add(self.weights[y][age * STRIDE + $phase], sums[age]);
                            }
                        }
                    }
                    column += 1;
                };
            }
            let oldest = (SIDE - 1) / STRIDE;
            for step in 0..oldest + len {
                take!(0);
                if step >= oldest {
                    let result = match bounds {
                        Some((low, high)) => sums[oldest].clamp(low, high),
                        None => Activation::HardSwish.apply(sums[oldest]),
                    };
                    prefetch_to_write::<S>(target.wrapping_add(row_stride));
                    // SAFETY: the caller's promise.
                    unsafe { result.write_up_to(target, lanes) };
                    target = target.wrapping_add(pixel_stride);
                }
                if STRIDE == 2 {
                    take!(1);
                }
                sums = [self.bias, sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]];
            }
        }
    }
}
