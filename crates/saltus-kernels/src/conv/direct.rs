//! Convolution as a matrix product whose rows are the windows, read from the image without being unfolded.

use std::ops::Range;

use smallvec::SmallVec;

use super::filters::Filters;
use super::image::{Block, Blocks, Image, share};
use super::job::Job;
use super::narrow::Narrow;
use super::rounded::{self, with_rounded};
use super::stage::{Staged, with_staged};
use crate::Cpu;
use crate::matmul::block::{Rows, Target, multiply_block};
use crate::matmul::lookahead::NextRows;
use crate::matmul::panels::PanelCut;
use crate::matmul::{MAX_RESIDENT_WEIGHTS, PackedMatrix};
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;

/// The inputs and outputs that a block keeps in the level 2 cache.
const BLOCK_ELEMENTS: usize = 48 << 10;
/// The fewest pixels that repay reading the weights.
const MIN_BLOCK_PIXELS: usize = 96;
/// Larger inputs are fetched a block ahead.
const MAX_CACHED_INPUT: usize = 256 << 10;
const TASKS_PER_THREAD: usize = 2;
/// The blocks that a sample has at least, if they decide its scales and so may not depend on the threads.
const ROUNDED_BLOCKS: usize = 8;

/// A `[taps × inputs, outputs]` matrix for each group.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    Matrix(&'a PackedMatrix),
    /// One whose input is [`rounded`] a block at a time.
    Rounded(&'a PackedMatrix),
    Filters(&'a Filters),
    Narrow(&'a Narrow),
}

/// The blocks of a job whose outputs form so many `panels`, and the parts that those are cut into.
fn cut_job(threads: usize, job: &Job, panels: usize, rounds: bool) -> (Blocks, usize) {
    let (pixels, sample_pixels) = (job.output.pixels(), job.output.spatial().iter().product::<usize>());
    let fresh_inputs: usize = job.window.0.iter().map(|axis| axis.stride.min(axis.kernel)).product();
    let cached_pixels = BLOCK_ELEMENTS / (fresh_inputs * job.input.channels + job.output.channels);
    let tasks = if threads > 1 { TASKS_PER_THREAD * threads } else { 1 };
    // Threads share out the weights where those are larger than the pixels, and else the pixels.
    let heavy = job.output.channels >= 2 * pixels && panels >= threads;
    let block_pixels = if rounds {
        cached_pixels.min(sample_pixels.div_ceil(ROUNDED_BLOCKS)).max(2 * MIN_BLOCK_PIXELS).min(sample_pixels)
    } else if heavy {
        2 * MIN_BLOCK_PIXELS + 4
    } else {
        let shared_pixels = pixels.div_ceil(tasks).max(MIN_BLOCK_PIXELS.min(pixels.div_ceil(tasks.div_ceil(panels))));
        cached_pixels.max(MIN_BLOCK_PIXELS).min(shared_pixels)
    };
    let blocks = Blocks::new(job.output.sizes, block_pixels);
    // Each part stages its inputs anew.
    let has_enough = blocks.count() >= tasks || !heavy && blocks.count().is_multiple_of(threads);
    (blocks, if has_enough { 1 } else { threads.min(panels) })
}

/// Runs `job`, whose channels form `groups` groups.
pub(super) fn run(cpu: Cpu, job: &Job, groups: usize, weights: Weights) {
    let (pixels, outputs) = (job.output.pixels(), job.output.channels / groups);
    let cut = PanelCut::new(cpu.isa, outputs);
    let cpu = cpu.for_work((pixels.max(4) * cut.padded).saturating_mul(job.window.taps() * job.input.channels) / 8);
    let (rounds, panels) = (matches!(weights, Weights::Rounded(_)) && rounded::applies(job), groups * cut.count());
    let (blocks, parts) = cut_job(cpu.threads, job, panels, rounds);
    cpu.for_each(parts * blocks.count(), |task| {
        let (block, panels) = (blocks.get(task % blocks.count()), share(panels, parts, task / blocks.count()));
        let multiply_groups = |staged: &Staged<f32>, scales: &[f32]| {
            if let Weights::Narrow(weights) = weights {
                // SAFETY: there is one panel, so no other task has this block.
                return unsafe { weights.multiply(cpu.isa, job, &block, staged) };
            }
            for group in panels.start / cut.count()..panels.end.div_ceil(cut.count()) {
                let column = |panel: usize| cut.start(panel.saturating_sub(group * cut.count())).min(outputs);
                let staged = Staged { start: staged.start.wrapping_add(group * staged.group_stride), ..*staged };
                let columns = column(panels.start)..column(panels.end);
                // SAFETY: no other task has these columns of this block.
                unsafe { multiply(&job.group(group, groups), &block, (&staged, scales), (weights, group), columns) };
            }
        };
        let multiply_floats = |staged: &Staged<f32>| multiply_groups(staged, &[]);
        // SAFETY: the block has the input's samples, and just one if it rounds.
        unsafe {
            if !(rounds && with_rounded(cpu.isa, &job.input, &job.window, &block, multiply_groups)) {
                with_staged(cpu.isa, &job.input, (&job.window, groups), &block, 0.0, multiply_floats);
            }
        }
    });
}

/// Runs a pointwise `job` on its input times `gates`, which has an element for each channel of each sample.
pub(super) fn run_gated(cpu: Cpu, job: &Job, gates: &[f32], matrix: &PackedMatrix) {
    let (job, channels) = (job.flattened(), job.input.channels_last().channels);
    let pixels = job.output.pixels();
    let cpu = cpu.for_work(pixels * channels * job.output.channels / 8);
    let tasks =
        (pixels * channels).div_ceil(BLOCK_ELEMENTS.max(MIN_BLOCK_PIXELS * channels)).next_multiple_of(cpu.threads);
    let blocks = Blocks::new(job.output.sizes, pixels.div_ceil(tasks.max(1)));
    cpu.for_each(blocks.count(), |index| {
        let block = blocks.get(index);
        if block.sizes[..3] == [1; 3] {
            let rows = Rows::strided(job.input.at(block.first), block.sizes[3], job.input.strides[3], channels);
            let (gates, target) =
                (&gates[block.first[0] * channels..][..channels], job.target(block.first, |it| it.strides[3]));
            // SAFETY: the input has the output's pixels, and no other task has this block.
            if unsafe { matrix.multiply_gated(&rows, gates, 0..job.output.channels, &target) } {
                return;
            }
        }
        let (lanes, padded) = (cpu.isa.lanes(), channels.next_multiple_of(cpu.isa.lanes()));
        let windows: SmallVec<[usize; 256]> = (0..block.pixels()).map(|pixel| pixel * padded).collect();
        with_scratch(block.pixels() * padded, |gated: &mut [f32]| {
            let mut targets = gated.chunks_exact_mut(padded.max(1));
            dispatch!(cpu.isa, |s| block.for_each_row(
                #[inline(always)]
                |row| {
                    let first = block.place(row);
                    let (source, gates) = (job.input.at(first), &gates[first[0] * channels..][..channels]);
                    for (column, target) in (0..block.sizes[3]).zip(&mut targets) {
                        let (pixel, mut at) = (source.wrapping_add(column * job.input.strides[3]), 0);
                        while at < channels {
                            // SAFETY: the input has the output's pixels, and reads are cut to their channels.
                            unsafe {
                                let gates = s.read_partial(gates.as_ptr().add(at), channels - at);
                                (s.read_partial(pixel.add(at), channels - at) * gates)
                                    .write(target.as_mut_ptr().add(at));
                            }
                            at += lanes;
                        }
                    }
                },
            ));
            let staged =
                Staged { start: gated.as_ptr(), windows: &windows, segments: &[0], len: channels, group_stride: 0 };
            // SAFETY: no other task has this block.
            unsafe { multiply(&job, &block, (&staged, &[]), (Weights::Matrix(matrix), 0), 0..job.output.channels) };
        });
    });
}

/// If the windows are words of `i16`, they have `scales`, which are all the same.
///
/// # Safety
/// `staged` holds the windows of `block`, and no other task has these outputs.
unsafe fn multiply(
    job: &Job,
    block: &Block,
    (staged, scales): (&Staged<f32>, &[f32]),
    (weights, group): (Weights, usize),
    columns: Range<usize>,
) {
    let pixel_stride = |image: &Image<f32>| Image { sizes: block.sizes, ..*image }.pixel_stride();
    let multiply_rows = |windows: &[usize], first, is_whole: bool| {
        let rows = Rows::indirect(staged.start, windows, staged.segments, staged.len);
        let target = job.target(first, |image| pixel_stride(image).unwrap_or(image.strides[3]));
        // SAFETY: the caller's promise.
        unsafe {
            match weights {
                Weights::Narrow(_) => unreachable!("dot products are not a matrix"),
                Weights::Matrix(matrix) | Weights::Rounded(matrix) => {
                    let is_streamed = is_whole && columns.len() == matrix.columns();
                    let next = is_streamed.then(|| next_block(job, block, matrix, &target)).flatten();
                    match scales {
                        [] => matrix.multiply_block(&rows, columns.clone(), &target, next.as_ref()),
                        _ => matrix.multiply_rounded((&rows, scales), columns.clone(), &target, next.as_ref()),
                    }
                }
                Weights::Filters(filters) => {
                    multiply_block(&rows, &filters.group(group).panels(), columns.clone(), &target)
                }
            }
        }
    };
    if pixel_stride(&job.output).is_some() && job.residual.is_none_or(|(_, image)| pixel_stride(&image).is_some()) {
        return multiply_rows(staged.windows, block.first, true);
    }
    let mut rows = staged.windows.chunks_exact(block.sizes[3]);
    block.for_each_row(|row| multiply_rows(rows.next().unwrap_or_default(), block.place(row), false));
}

/// What the next block will read and write, if the image is large and the weights are too small to need fetching.
fn next_block(job: &Job, block: &Block, matrix: &PackedMatrix, target: &Target) -> Option<NextRows> {
    let (input, axes) = (&job.input, job.window.0);
    let is_large = input.pixels() * input.channels > MAX_CACHED_INPUT && input.channel_stride == 1;
    let skips_inputs = axes.iter().any(|axis| axis.stride > axis.kernel);
    if !is_large || skips_inputs || matrix.depth() * matrix.columns() > MAX_RESIDENT_WEIGHTS {
        return None;
    }
    let mut last = block.place(block.sizes.map(|size| size - 1));
    for (position, axis) in last[1..].iter_mut().zip(axes) {
        *position = axis.position(*position, axis.kernel - 1) as usize;
    }
    let len = axes.iter().fold(block.pixels() * input.strides[3], |len, axis| len.saturating_mul(axis.stride));
    Some(NextRows::reading(input.at(last), len, block.pixels(), target, matrix.panels().cut.count()))
}
