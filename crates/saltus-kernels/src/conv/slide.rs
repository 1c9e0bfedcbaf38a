//! Depthwise convolution with windows so small that their weights stay in registers.
//!
//! A vector of channels slides along a row. Each column is loaded once and added to the sums of the windows that hold
//! it, so the loop has little in it but the multiplications. A [`super::sweep`] spends more on going from row to row.

use super::image::{Block, Image, Pixel};
use super::window::{Window, WindowAxis, steps_inside};
use crate::Isa;
use crate::math::Activation;
use crate::simd::{F32, MAX_LANES, Simd, prefetch_far, prefetch_to_write};

const MAX_SIDE: usize = 7;
static PADDING: [f32; MAX_LANES] = [0.0; MAX_LANES];

/// The side of the [`Slide`] that takes such a window, if one does. Missing rows are multiplied as zeros.
pub(super) fn side(isa: Isa, Window([depth, height, width]): &Window) -> Option<usize> {
    let suits = match (height.kernel, width.kernel, width.stride) {
        (..=3, 3, 1 | 2) | (3..=5, 5, 1 | 2) => true,
        // These weights fit no registers, but with 16 a sweep does worse still.
        (7, 7, 1) => isa.registers() < 32,
        _ => false,
    };
    (*depth == WindowAxis::POINT && suits && width.dilation == 1).then_some(width.kernel)
}

/// One vector of channels, and their filters.
pub(super) struct Slide<'a, S: Simd, const SIDE: usize> {
    pub input: &'a Image<f32>,
    pub window: &'a Window,
    pub channel: usize,
    pub weights: [[F32<S>; SIDE]; SIDE],
    pub bias: F32<S>,
}

impl<S: Simd, const SIDE: usize> Slide<'_, S, SIDE> {
    /// Writes the sums of `block`, which lies in one layer, from `target` on with these distances between
    /// rows and pixels. They are kept within `bounds` or, without any, pass through a hard swish. Meanwhile fetches
    /// the inputs that are `ahead` of those it reads.
    ///
    /// # Safety
    /// The input's view is alive and has the block's sample and layer, and nothing else uses the target.
    #[inline(always)]
    pub unsafe fn run<const STRIDE: usize>(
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
