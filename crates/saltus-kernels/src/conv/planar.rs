//! Pooling and depthwise convolution of images that lie in planes, with vectors along their rows.
//!
//! A model's input comes so, and transposing it there and back would cost more than the window itself.

use super::image::{Block, Blocks, Image, Pixel};
use super::stage::{Staged, with_staged};
use super::window::Window;
use crate::simd::{Simd, dispatch};
use crate::{Cpu, Layout};

/// The outputs whose inputs stay in the level 1 cache.
const BLOCK_PIXELS: usize = 4 << 10;
/// The vectors of outputs that are in registers together.
const GROUP: usize = 4;

/// Whether an image of this layout is better taken in planes, by a window with this stride along its rows.
pub fn suits_planes(input: &Layout, stride: usize) -> bool {
    let last = input.rank() - 1;
    (!input.is_unit_stride(1) || input.shape()[1] == 1)
        && input.strides()[last] == 1
        && input.shape()[last] >= 16
        && stride <= 2
}

/// Whether the input suits planes, and the output lies so too.
pub(super) fn applies(input: &Layout, window: &Window, output: &Layout) -> bool {
    suits_planes(input, window.0[2].stride) && output.is_unit_stride(output.rank() - 1)
}

/// What becomes of the elements of one plane under a window.
#[derive(Clone, Copy)]
pub(super) enum PlaneFold<'a> {
    Largest,
    /// A bias, plus each element times the weight of its tap, which is 1 if there are none.
    Sum(f32, &'a [f32]),
}

/// Folds each plane of `input` into that of `output`, whose rows are runs. `plane` lends the fold of a channel to
/// its second argument, and `finish` sees each part of a row after it is written.
pub(super) fn run(
    cpu: Cpu,
    (input, window, output): (&Image<f32>, &Window, &Image<f32>),
    plane: impl Fn(usize, &dyn Fn(PlaneFold)) + Sync,
    finish: &(dyn Fn(Pixel, &mut [f32]) + Sync),
) {
    let is_run = |image: &Image<f32>| image.strides[3] == 1 || image.sizes[3] <= 1;
    assert!(window.0[2].stride <= 2 && is_run(input) && is_run(output), "rows must be runs");
    let (blocks, channels) = (Blocks::new(output.sizes, BLOCK_PIXELS), output.channels);
    let cpu = cpu.for_work((output.pixels() * channels).saturating_mul(window.taps()) / 2);
    cpu.for_each(channels * blocks.count(), |task| {
        let (channel, block) = (task / blocks.count(), blocks.get(task % blocks.count()));
        let [input, output] =
            [input, output].map(|it| Image { channel_stride: 1, ..it.with_channels(channel..channel + 1) });
        plane(channel, &|fold| {
            let padding = if matches!(fold, PlaneFold::Largest) { f32::NEG_INFINITY } else { 0.0 };
            // SAFETY: the images have the same samples, and no other task has this block of this plane.
            unsafe {
                with_staged(cpu.isa, &input, (window, 1), &block, padding, |staged| {
                    fold_block(cpu, staged, fold, (&block, &output), finish);
                });
            }
        });
    });
}

/// # Safety
/// `staged` holds the windows of `block`, and no other task has its outputs.
unsafe fn fold_block(
    cpu: Cpu,
    staged: &Staged<f32>,
    fold: PlaneFold,
    (block, output): (&Block, &Image<f32>),
    finish: &dyn Fn(Pixel, &mut [f32]),
) {
    let is_strided = block.sizes[3] > 1 && staged.windows[1] == staged.windows[0] + 2;
    let mut rows = staged.windows.chunks_exact(block.sizes[3]);
    dispatch!(cpu.isa, |s| block.for_each_row(
        #[inline(always)]
        |row| {
            let (windows, first) = (rows.next().unwrap_or_default(), block.place(row));
            let source = staged.start.wrapping_add(windows[0]);
            // SAFETY: the caller's promise, and the windows of a row are one or two elements apart.
            unsafe {
                let results = std::slice::from_raw_parts_mut(output.at(first), windows.len());
                match (is_strided, fold) {
                    (false, PlaneFold::Largest) => fold_row::<_, 1, true>(s, staged, source, (0.0, &[]), results),
                    (true, PlaneFold::Largest) => fold_row::<_, 2, true>(s, staged, source, (0.0, &[]), results),
                    (false, PlaneFold::Sum(bias, weights)) => {
                        fold_row::<_, 1, false>(s, staged, source, (bias, weights), results)
                    }
                    (true, PlaneFold::Sum(bias, weights)) => {
                        fold_row::<_, 2, false>(s, staged, source, (bias, weights), results)
                    }
                }
                finish(first, results);
            }
        },
    ));
}

/// # Safety
/// There is a window for each result, `STRIDE` apart from `source` on.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn fold_row<S: Simd, const STRIDE: usize, const LARGEST: bool>(
    s: S,
    staged: &Staged<f32>,
    source: *const f32,
    (bias, weights): (f32, &[f32]),
    results: &mut [f32],
) {
    let (segments, len) = (staged.segments, staged.len);
    for (index, results) in results.chunks_mut(GROUP * S::LANES).enumerate() {
        let (source, reach) =
            (source.wrapping_add(index * GROUP * S::LANES * STRIDE), (results.len() - 1) * STRIDE + 1);
        let mut values = [s.splat(if LARGEST { f32::NEG_INFINITY } else { bias }); GROUP];
        for (segment, &offset) in segments.iter().enumerate() {
            for tap in 0..len {
                let weight = s.splat(weights.get(segment * len + tap).copied().unwrap_or(1.0));
                for vector in 0..GROUP {
                    let mut inputs = [s.zero(); 2];
                    for half in 0..STRIDE {
                        let at = (vector * STRIDE + half) * S::LANES;
                        // SAFETY: the read is cut to what the windows of these results reach.
                        inputs[half] =
                            unsafe { s.read_partial(source.wrapping_add(offset + tap + at), reach.saturating_sub(at)) };
                    }
                    let input = if STRIDE == 2 { inputs[0].unzip(inputs[1])[0] } else { inputs[0] };
                    values[vector] =
                        if LARGEST { input.max(values[vector]) } else { input.mul_add(weight, values[vector]) };
                }
            }
        }
        for vector in 0..GROUP {
            values[vector].store_partial(results.get_mut(vector * S::LANES..).unwrap_or_default());
        }
    }
}
