//! Convolution of each channel with a filter of its own.

use super::job::Job;
use super::sweep::{Fold, Row, for_each_row};
use crate::math::Activation;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Buffer, Cpu, Isa};

/// Weights as `[channels / MAX_LANES][taps][MAX_LANES]`, so that a vector of channels finds its taps together.
pub(super) struct Depthwise {
    taps: usize,
    weights: Buffer<f32>,
}

#[inline(always)]
fn position(taps: usize, tap: usize, channel: usize) -> usize {
    (channel / MAX_LANES * taps + tap) * MAX_LANES + channel % MAX_LANES
}

impl Depthwise {
    /// Packs row-major `[channels, taps]` weights.
    pub fn new(source: &[f32], channels: usize, taps: usize) -> Self {
        let mut weights = Buffer::zeroed(channels.next_multiple_of(MAX_LANES) * taps);
        for (channel, filter) in source.chunks_exact(taps).enumerate() {
            filter.iter().enumerate().for_each(|(tap, &weight)| weights[position(taps, tap, channel)] = weight);
        }
        Self { taps, weights }
    }

    pub fn run(&self, cpu: Cpu, job: &Job) {
        let (input, output) = (job.input.channels_last(), &job.output);
        let unbounded = [f32::NEG_INFINITY, f32::INFINITY];
        // Clamping is cheap enough for the loop itself. Anything else takes a second pass over the row.
        let bounds = match job.activation {
            _ if job.residual.is_some() => None,
            Activation::Identity => Some(unbounded),
            Activation::Relu => Some([0.0, f32::INFINITY]),
            Activation::Clip { low, high } => Some([low, high]),
            _ => None,
        };
        let fold =
            Weighted { weights: &self.weights, taps: self.taps, bias: job.bias, bounds: bounds.unwrap_or(unbounded) };
        let padded = output.channels.next_multiple_of(cpu.isa.lanes());
        for_each_row(cpu, &input, &job.window, output.sizes, &|row| {
            if bounds.is_some() {
                // SAFETY: no other task has this part of the output.
                return unsafe { fold.row(cpu.isa, row, output.at(row.first), output.strides[3]) };
            }
            // SAFETY: the scratch holds the row, and no other task has this part of the output.
            with_scratch(row.len * padded, |sums: &mut [f32]| unsafe {
                let sums = sums.as_mut_ptr();
                fold.row(cpu.isa, row, sums, padded);
                dispatch!(cpu.isa, |s| job.finish(s, sums, row.first, [row.len, 1], 0..output.channels));
            });
        });
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a> {
    weights: &'a [f32],
    taps: usize,
    bias: &'a [f32],
    bounds: [f32; 2],
}

impl Weighted<'_> {
    /// # Safety
    /// As for [`Row::fold`], and the row has as many channels and taps as the filters.
    unsafe fn row(&self, isa: Isa, row: &Row, target: *mut f32, pixel_stride: usize) {
        macro_rules! fold {
            ($taps:literal, $stride:literal) => {
                // SAFETY: the caller's promise.
                dispatch!(isa, |s| unsafe { row.fold::<_, $taps, $stride>(s, self, target, pixel_stride) })
            };
        }
        match row.dense_shape() {
            Some((3, 1)) => fold!(3, 1),
            Some((3, 2)) => fold!(3, 2),
            Some((5, 1)) => fold!(5, 1),
            Some((5, 2)) => fold!(5, 2),
            Some((7, 1)) => fold!(7, 1),
            _ => fold!(1, 1),
        }
    }
}

impl Fold for Weighted<'_> {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S> {
        // SAFETY: the bias of a job can be read in whole vectors.
        unsafe { s.read(self.bias.as_ptr().add(channel)) }
    }

    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, tap: usize, channel: usize) -> F32<S> {
        // SAFETY: the caller of `Weighted::row` answers for the tap and the channel, which starts a vector.
        unsafe { s.read(self.weights.as_ptr().add(position(self.taps, tap, channel))) }
    }

    #[inline(always)]
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, weight: F32<S>) -> F32<S> {
        input.mul_add(weight, value)
    }

    #[inline(always)]
    fn end<S: Simd>(&self, value: F32<S>, _column: usize) -> F32<S> {
        value.clamp(self.bounds[0], self.bounds[1])
    }
}
