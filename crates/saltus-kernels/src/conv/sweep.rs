//! Slides a window over each channel on its own: the loop under depthwise convolution and pooling.
//!
//! Vectors run along the channels. Several neighbouring outputs are kept in registers, so that where the
//! window's width and stride are known at compile time, each input is loaded once for all that use it.

use std::ops::Range;

use smallvec::SmallVec;

use super::image::{Block, Blocks, Image, Pixel, pieces};
use super::window::{Window, steps_inside};
use crate::Cpu;
use crate::simd::{F32, Simd};

/// The number of neighbouring outputs in registers.
const GROUP: usize = 8;
/// The input that a strip of columns may keep in the first-level cache while it moves down.
const STRIP_ELEMENTS: usize = 8 << 10;

/// How the elements under a window combine. Padding takes no part.
pub(super) trait Fold: Copy {
    /// The value before the first tap.
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S>;

    /// What [`Fold::step`] needs to know of a tap.
    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, _tap: usize, _channel: usize) -> F32<S> {
        s.zero()
    }

    /// Takes in one element.
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, weight: F32<S>) -> F32<S>;

    /// The output in `column`.
    fn end<S: Simd>(&self, value: F32<S>, column: usize) -> F32<S>;
}

/// Part of an output row, with the input rows that it reads.
pub(super) struct Row<'a> {
    input: &'a Image<f32>,
    window: &'a Window,
    /// The start of each input row under the window, and the number of its first tap.
    lines: &'a [(*const f32, usize)],
    /// The first output.
    pub first: Pixel,
    /// The number of outputs.
    pub len: usize,
}

/// Calls `visit` with parts of rows that together cover an output of `sizes`, on as many threads as pays.
pub(super) fn for_each_row(cpu: Cpu, input: &Image<f32>, window: &Window, sizes: Pixel, visit: &(dyn Fn(&Row) + Sync)) {
    let pixels: usize = sizes.iter().product();
    let cpu = cpu.for_work((pixels * input.channels).saturating_mul(window.taps()) / 2);
    let tasks = if cpu.threads > 1 { 4 * cpu.threads } else { 1 };
    let blocks = Blocks::new(sizes, pixels.div_ceil(tasks).next_multiple_of(GROUP));
    cpu.for_each(blocks.count(), |index| visit_block(input, window, blocks.get(index), visit));
}

/// Calls `visit` with parts of rows that together cover `block`.
fn visit_block(input: &Image<f32>, window: &Window, block: Block, visit: &dyn Fn(&Row)) {
    let [depth, height, width] = &window.0;
    let column_elements = (depth.kernel * height.kernel + 1).saturating_mul(width.stride * input.channels.max(1));
    let strip = (STRIP_ELEMENTS / column_elements / GROUP).max(1) * GROUP;
    let mut lines = SmallVec::<[_; 16]>::new();
    for columns in pieces(0..block.sizes[3], strip) {
        block.for_each_row(|[sample, layer, row, _]| {
            let first = block.place([sample, layer, row, columns.start]);
            lines.clear();
            for z in depth.taps_inside(first[1], input.sizes[1]) {
                for y in height.taps_inside(first[2], input.sizes[2]) {
                    let line =
                        [first[0], depth.position(first[1], z) as usize, height.position(first[2], y) as usize, 0];
                    lines.push((input.at(line).cast_const(), (z * height.kernel + y) * width.kernel));
                }
            }
            visit(&Row { input, window, lines: &lines, first, len: columns.len() });
        });
    }
}

/// Repeats a block for each number that an input of a group can have. A loop this large would not be unrolled.
macro_rules! for_each_input {
    (|$index:ident| $body:block) => {
        for_each_input!($index $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20)
    };
    ($index:ident $body:block $($number:literal)*) => {$({
        const $index: usize = $number;
        $body
    })*};
}

impl Row<'_> {
    /// The window's width and stride, if it has no gaps.
    pub fn dense_shape(&self) -> Option<(usize, usize)> {
        let width = &self.window.0[2];
        (width.dilation == 1).then_some((width.kernel, width.stride))
    }

    /// Folds the row's windows into pixels `pixel_stride` apart from `target`.
    ///
    /// `(TAPS, STRIDE)` is the row's [`Row::dense_shape`], or `(1, 1)`, which takes any window tap by tap.
    ///
    /// # Safety
    /// Those pixels are writable, and the input's view is alive.
    #[inline(always)]
    pub unsafe fn fold<S: Simd, const TAPS: usize, const STRIDE: usize>(
        &self,
        s: S,
        fold: &impl Fold,
        target: *mut f32,
        pixel_stride: usize,
    ) {
        let (width, channels) = (self.window.0[2], self.input.channels);
        let (input_width, column_stride) = (self.input.sizes[3], self.input.strides[3]);
        let (passes, input_step) = if TAPS == 1 { (width.kernel, width.stride) } else { (1, 1) };
        let (lines, fold) = (self.lines, *fold);
        let fold = &fold;
        for group in pieces(0..self.len, GROUP) {
            let column = self.first[3] + group.start;
            let (first, inputs) = (width.position(column, 0), (group.len() - 1) * STRIDE + TAPS);
            for channel in (0..channels).step_by(S::LANES) {
                let lanes = (channels - channel).min(S::LANES);
                let mut values = [fold.start(s, channel); GROUP];
                for &(line, first_tap) in lines {
                    for pass in 0..passes {
                        let first = first + (pass * width.dilation) as isize;
                        let inside = bits(steps_inside(first, input_step, inputs, input_width));
                        let mut weights = [s.zero(); TAPS];
                        for (tap, weight) in weights.iter_mut().enumerate() {
                            *weight = fold.weight(s, first_tap + pass + tap, channel);
                        }
                        let source =
                            line.wrapping_offset(first.wrapping_mul(column_stride as isize)).wrapping_add(channel);
                        for_each_input!(|INPUT| {
                            if const { INPUT < (GROUP - 1) * STRIDE + TAPS } && inside & 1 << INPUT != 0 {
                                let source = source.wrapping_add((input_step * column_stride).wrapping_mul(INPUT));
                                // SAFETY: the column is inside the input, as the line is.
                                let input = unsafe { s.read_partial(source, lanes) };
                                spread::<S, TAPS, STRIDE>(fold, &mut values, &weights, input, INPUT);
                            }
                        });
                    }
                }
                for (index, value) in values.into_iter().enumerate() {
                    if index < group.len() {
                        let (value, at) = (fold.end(value, column + index), (group.start + index) * pixel_stride);
                        // SAFETY: the caller's promise.
                        unsafe { value.write_up_to(target.add(at + channel), lanes) };
                    }
                }
            }
        }
    }
}

/// Gives input number `index` of a group to each output whose window holds it.
#[inline(always)]
fn spread<S: Simd, const TAPS: usize, const STRIDE: usize>(
    fold: &impl Fold,
    values: &mut [F32<S>; GROUP],
    weights: &[F32<S>; TAPS],
    input: F32<S>,
    index: usize,
) {
    for (tap, &weight) in weights.iter().enumerate() {
        let start = index.wrapping_sub(tap);
        if start.is_multiple_of(STRIDE) && start / STRIDE < GROUP {
            values[start / STRIDE] = fold.step(values[start / STRIDE], input, weight);
        }
    }
}

#[inline(always)]
fn bits(range: Range<usize>) -> u32 {
    (1 << range.end) - (1 << range.start)
}
