//! Slides a window over each channel on its own: the loop under depthwise convolution and pooling.
//!
//! Vectors run along the channels. Several neighbouring outputs are kept in registers, so that where the
//! window's width and stride are known at compile time, each input is loaded once for all that use it.

use std::ops::Range;

use super::image::{Block, Image, Pixel, for_each_block, pieces};
use super::window::{Window, steps_inside};
use crate::Cpu;
use crate::simd::{F32, Simd, prefetch_far};

/// The number of neighbouring outputs in registers.
const GROUP: usize = 8;
/// The input that a strip of columns may keep in the first-level cache while it moves down.
const STRIP_ELEMENTS: usize = 8 << 10;
/// How many output rows ahead a strip fetches, since the processor does not foresee its jumps from row to row.
const ROWS_AHEAD: usize = 2;

/// How the elements under a window combine. Padding takes no part.
pub(super) trait Fold: Copy {
    /// The value before the first tap.
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S>;

    /// What [`Fold::step`] needs to know of a tap.
    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, _tap: usize, _channel: usize) -> Weight<S> {
        [s.zero(); MAX_MEMBERS]
    }

    /// Takes in one element.
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, weight: &Weight<S>) -> F32<S>;

    /// Turns the values of the pixels from `first` on into results.
    #[inline(always)]
    fn end<S: Simd>(&self, _values: &mut Group<S>, _first: Pixel) {}

    /// Where the results for the pixels from `first` on go, and the distance between them.
    #[inline(always)]
    fn target(&self, output: &Image<f32>, first: Pixel) -> (*mut f32, usize) {
        (output.at(first), output.strides[3])
    }

    /// Follows the writing of `len` pixels from `first` on.
    #[inline(always)]
    fn written<S: Simd>(&self, _s: S, _first: Pixel, _len: usize) {}
}

/// The most channels that an output may mix.
pub(super) const MAX_MEMBERS: usize = 4;
/// A weight for each of the channels that an output mixes, and then some that mean nothing.
pub(super) type Weight<S> = [F32<S>; MAX_MEMBERS];

/// One vector of channels in neighbouring pixels.
pub(super) type Group<S> = [F32<S>; GROUP];

/// Images with the same samples and channels, the latter innermost, and a window between them.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub input: Image<f32>,
    pub window: Window,
    pub output: Image<f32>,
}

/// Repeats a block for each number that an input of a group can have. A loop this large would not be unrolled.
macro_rules! for_each_input {
    (|$index:ident| $body:block) => {
        for_each_input!($index $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($index:ident $body:block $($number:literal)*) => {$({
        const $index: usize = $number;
        $body
    })*};
}

impl Sweep {
    /// Calls `visit` with blocks that together cover the output, on as many threads as pays.
    pub fn for_each_block(&self, cpu: Cpu, visit: impl Fn(Block) + Sync) {
        let pixels = self.output.pixels();
        let cpu = cpu.for_work((pixels * self.output.channels).saturating_mul(self.window.taps()) / 2);
        for_each_block(cpu, self.output.sizes, visit);
    }

    /// The window's width and stride, if it has no gaps.
    pub fn dense_shape(&self) -> Option<(usize, usize)> {
        let width = &self.window.0[2];
        (width.dilation == 1).then_some((width.kernel, width.stride))
    }

    /// The most pixels that are written between two calls of [`Fold::written`].
    pub fn strip(&self) -> usize {
        let [depth, height, width] = &self.window.0;
        let column = (depth.kernel * height.kernel + 1).saturating_mul(width.stride * self.input.channels.max(1));
        (STRIP_ELEMENTS / column / GROUP).max(1) * GROUP
    }

    /// Folds the windows of `block`.
    ///
    /// `(TAPS, STRIDE)` is the [`Sweep::dense_shape`], or `(1, 1)`, which takes any window tap by tap.
    ///
    /// # Safety
    /// The images' views are alive, and no other task has the block or the fold's targets.
    #[inline(always)]
    pub unsafe fn fold<S: Simd, const TAPS: usize, const STRIDE: usize>(self, s: S, fold: impl Fold, block: Block) {
        const { assert!((GROUP - 1) * STRIDE + TAPS <= 19) };
        for columns in pieces(0..block.sizes[3], self.strip()) {
            block.for_each_row(
                #[inline(always)]
                |[sample, layer, row, _]| {
                    let first = block.place([sample, layer, row, columns.start]);
                    let (target, pixel_stride) = fold.target(&self.output, first);
                    for group in pieces(0..columns.len(), GROUP) {
                        let pixel = [first[0], first[1], first[2], first[3] + group.start];
                        let target = (target.wrapping_add(group.start * pixel_stride), pixel_stride);
                        // SAFETY: the caller's promise.
                        unsafe { self.fold_group::<S, TAPS, STRIDE>(s, &fold, pixel, group.len(), target) };
                    }
                    fold.written(s, first, columns.len());
                },
            );
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn fold_group<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        s: S,
        fold: &impl Fold,
        first: Pixel,
        len: usize,
        (target, pixel_stride): (*mut f32, usize),
    ) {
        let (input, [depth, height, width]) = (&self.input, &self.window.0);
        let (passes, input_step) = if TAPS == 1 { (width.kernel, width.stride) } else { (1, 1) };
        let (layers, rows) =
            (depth.taps_inside(first[1], input.sizes[1]), height.taps_inside(first[2], input.sizes[2]));
        let (z, y, x) = (depth.position(first[1], 0), height.position(first[2], 0), width.position(first[3], 0));
        let corner = input.at([first[0], z as usize, y as usize, x as usize]).cast_const();
        let [layer_step, row_step, tap_step] =
            [depth.dilation * input.strides[1], height.dilation * input.strides[2], width.dilation * input.strides[3]];
        let (step, inputs) = (input_step * input.strides[3], (len - 1) * STRIDE + TAPS);
        // The rows that a later group is the first to read.
        let fresh_rows = if input.sizes[2] > 1 { height.stride.min(height.kernel) } else { 0 };
        let fresh = corner.wrapping_add((ROWS_AHEAD * height.stride + height.extent() - fresh_rows) * input.strides[2]);
        let mut channel = 0;
        while channel < input.channels {
            let lanes = input.channels - channel;
            let mut values = [fold.start(s, channel); GROUP];
            for layer in layers.clone() {
                for row in rows.clone() {
                    for pass in 0..passes {
                        let (tap, offset) =
                            ((layer * height.kernel + row) * width.kernel + pass, layer * layer_step + row * row_step);
                        let inside =
                            steps_inside(x + (pass * width.dilation) as isize, input_step, inputs, input.sizes[3]);
                        let mut weights = [[s.zero(); MAX_MEMBERS]; TAPS];
                        for i in 0..TAPS {
                            weights[i] = fold.weight(s, tap + i, channel);
                        }
                        let source = corner.wrapping_add(offset + pass * tap_step + channel);
                        // SAFETY: the row is inside the input, as are the columns that are read.
                        unsafe {
                            take_row::<S, TAPS, STRIDE>(fold, &mut values, &weights, (source, step, lanes), inside)
                        };
                    }
                }
            }
            for row in 0..fresh_rows {
                let mut line = fresh.wrapping_add(row * input.strides[2] + channel);
                for _ in 0..GROUP * STRIDE {
                    prefetch_far(line);
                    line = line.wrapping_add(step);
                }
            }
            fold.end(&mut values, first);
            let mut to = target.wrapping_add(channel);
            for index in 0..GROUP {
                if index < len {
                    // SAFETY: the caller of `fold` answers for the target.
                    unsafe { values[index].write_up_to(to, lanes) };
                    to = to.wrapping_add(pixel_stride);
                }
            }
            channel += S::LANES;
        }
    }
}

/// Gives each input of a row, `step` apart from `source`, to the outputs whose window holds it.
///
/// # Safety
/// The inputs that are `inside` have `lanes` elements to read.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn take_row<S: Simd, const TAPS: usize, const STRIDE: usize>(
    fold: &impl Fold,
    values: &mut Group<S>,
    weights: &[Weight<S>; TAPS],
    (source, step, lanes): (*const f32, usize, usize),
    inside: Range<usize>,
) {
    let s = values[0].simd();
    for_each_input!(|INPUT| {
        if const { INPUT < (GROUP - 1) * STRIDE + TAPS } {
            let index = INPUT;
            if index >= inside.end {
                return;
            }
            if index >= inside.start {
                // SAFETY: the caller's promise.
                let input = unsafe { s.read_partial(source.wrapping_add(step.wrapping_mul(index)), lanes) };
                for tap in 0..TAPS {
                    let start = index.wrapping_sub(tap);
                    if start.is_multiple_of(STRIDE) && start / STRIDE < GROUP {
                        values[start / STRIDE] = fold.step(values[start / STRIDE], input, &weights[tap]);
                    }
                }
            }
        }
    });
}
