//! Pooling and depthwise convolution of images that lie in planes, with vectors along their rows.
//!
//! A model's input comes so, and transposing it there and back would cost more than the window itself.

use super::image::{Block, Blocks, Image, Pixel};
use super::stage::{Staged, with_staged};
use super::window::Window;
use crate::simd::{F32, Simd, dispatch};
use crate::{Cpu, Layout};

/// The outputs whose inputs stay in the level 1 cache.
const BLOCK_PIXELS: usize = 1 << 10;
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
    /// A bias, plus each element times the weight of its tap, or else times 1.
    Sum(f32, Option<&'a [f32]>),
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
    let mut rows = staged.windows.chunks_exact(block.sizes[3]);
    block.for_each_row(|row| {
        let (windows, first) = (rows.next().unwrap_or_default(), block.place(row));
        let (source, is_strided) = (staged.start.wrapping_add(windows[0]), windows.get(1) == Some(&(windows[0] + 2)));
        // SAFETY: the caller's promise, and the windows of a row are one or two elements apart.
        unsafe {
            let results = std::slice::from_raw_parts_mut(output.at(first), windows.len());
            dispatch!(cpu.isa, |s| fold_row(s, staged, (source, is_strided), fold, results));
            finish(first, results);
        }
    });
}

/// # Safety
/// There is a window for each result, from `source` on.
#[inline(always)]
unsafe fn fold_row<S: Simd>(
    s: S,
    staged: &Staged<f32>,
    (source, is_strided): (*const f32, bool),
    fold: PlaneFold,
    results: &mut [f32],
) {
    for (index, results) in results.chunks_mut(GROUP * S::LANES).enumerate() {
        let source = source.wrapping_add((index * GROUP * S::LANES) << usize::from(is_strided));
        let reach = if is_strided { 2 * results.len() - 1 } else { results.len() };
        let mut values = [s.splat(if let PlaneFold::Sum(bias, _) = fold { bias } else { f32::NEG_INFINITY }); GROUP];
        for (segment, &offset) in staged.segments.iter().enumerate() {
            for tap in 0..staged.len {
                let read = {
                    #[inline(always)]
                    |vector: usize| -> F32<S> {
                        let at = vector * S::LANES;
                        // SAFETY: the read is cut to what the windows of these results reach.
                        unsafe { s.read_partial(source.wrapping_add(offset + tap + at), reach.saturating_sub(at)) }
                    }
                };
                for (vector, value) in values.iter_mut().enumerate() {
                    let input = if is_strided { read(2 * vector).unzip(read(2 * vector + 1))[0] } else { read(vector) };
                    *value = match fold {
                        PlaneFold::Largest => input.max(*value),
                        PlaneFold::Sum(_, None) => *value + input,
                        PlaneFold::Sum(_, Some(weights)) => input.mul_add(weights[segment * staged.len + tap], *value),
                    };
                }
            }
        }
        for (vector, value) in values.iter().enumerate() {
            value.store_partial(results.get_mut(vector * S::LANES..).unwrap_or_default());
        }
    }
}
