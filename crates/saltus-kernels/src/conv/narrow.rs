//! Convolution with so few output channels that vectors had better run along the inputs, as dot products.

use std::ops::Add;

use super::filters::by_tap;
use super::image::Block;
use super::job::Job;
use super::stage::Staged;
use crate::matmul::Combine;
use crate::simd::{F32, MAX_LANES, Simd, dispatch, prefetch_far, reduce_each};
use crate::threads::with_scratch;
use crate::{Buffer, Cpu, Isa};

/// A larger input is fetched so many elements ahead.
const MAX_CACHED_INPUT: usize = 768 << 10;
const FETCHED_AHEAD: usize = 2048;

/// A filter of `[taps][inputs]` weights for each output channel.
pub(super) struct Narrow {
    weights: Buffer<f32>,
}

impl Narrow {
    /// Whether dot products beat a matrix product for these numbers of channels.
    pub fn suits(isa: Isa, inputs: usize, outputs: usize) -> bool {
        4 * outputs <= isa.lanes() && inputs >= 8 * outputs.max(1)
    }

    /// Packs row-major weights of the shape `[outputs, inputs, taps]`.
    pub fn new(cpu: Cpu, source: &[f32], shape: [usize; 3]) -> Self {
        Self { weights: by_tap(cpu, source, shape) }
    }

    /// # Safety
    /// `staged` holds the windows of `block`, and no other task has its outputs.
    pub unsafe fn multiply(&self, isa: Isa, job: &Job, block: &Block, staged: &Staged<f32>) {
        let filters = self.weights.chunks_exact(staged.segments.len() * staged.len);
        let is_large = job.input.pixels() * job.input.channels > MAX_CACHED_INPUT;
        with_scratch(block.pixels().next_multiple_of(MAX_LANES), |sums: &mut [f32]| {
            for (channel, filter) in filters.enumerate() {
                // SAFETY: the caller's promise, and the residual has the output's shape.
                unsafe {
                    dispatch!(isa, |s| dot_products(
                        s,
                        staged,
                        (filter, job.bias[channel]),
                        is_large && channel == 0,
                        sums
                    ));
                    let combine = |sums: &mut [f32], is_before: bool| match job.residual {
                        Some((combine, image)) if is_before == (combine == Combine::AddBefore) => {
                            let is_product = combine == Combine::MultiplyAfter;
                            block.zip(&image, channel, sums, |sum, at| {
                                *sum = if is_product { *sum * *at } else { *sum + *at }
                            });
                        }
                        _ => {}
                    };
                    combine(sums, true);
                    job.activation.apply_slice(isa, &mut sums[..block.pixels()]);
                    combine(sums, false);
                    block.zip(&job.output, channel, sums, |sum, at| *at = *sum);
                }
            }
        });
    }
}

/// Fills `sums`, in whole vectors, with `bias` plus the product of each window and `filter`.
///
/// # Safety
/// The windows are readable.
#[inline(always)]
unsafe fn dot_products<S: Simd>(
    s: S,
    staged: &Staged<f32>,
    (filter, bias): (&[f32], f32),
    fetches: bool,
    sums: &mut [f32],
) {
    for (windows, sums) in staged.windows.chunks(S::LANES).zip(sums.chunks_exact_mut(S::LANES)) {
        let (mut starts, mut partial) = ([staged.start; MAX_LANES], [s.zero(); MAX_LANES]);
        for i in 0..S::LANES {
            starts[i] = staged.start.wrapping_add(windows[i.min(windows.len() - 1)]);
        }
        if let (true, &[first, .., last], Some(&segment)) = (fetches, windows, staged.segments.last()) {
            // The processor does not foresee that the windows, which are read side by side, move on in one direction.
            let ahead = staged.start.wrapping_add(segment + staged.len + FETCHED_AHEAD);
            for at in (first..last + last.saturating_sub(first) / S::LANES).step_by(16).take(staged.len) {
                prefetch_far(ahead.wrapping_add(at));
            }
        }
        let mut weights = filter;
        for &segment in staged.segments {
            let mut at = 0;
            while at < staged.len {
                let weight = s.load_partial(&weights[at..staged.len]);
                for i in 0..S::LANES {
                    // SAFETY: the caller's promise, and the read is cut to the segment.
                    partial[i] = unsafe { s.read_partial(starts[i].add(segment + at), staged.len - at) }
                        .mul_add(weight, partial[i]);
                }
                at += S::LANES;
            }
            weights = &weights[staged.len..];
        }
        (reduce_each(&partial, F32::add) + bias).store(sums);
    }
}
