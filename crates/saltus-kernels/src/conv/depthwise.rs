//! Convolution of each channel with a filter of its own.

use smallvec::SmallVec;

use super::image::{Image, Pixel};
use super::job::Job;
use super::planar::{self, PlaneFold};
use super::sweep::{Fold, Group, Sweep};
use crate::math::Activation;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Buffer, Cpu};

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

    /// Runs a job without a residual, whose images lie in planes.
    pub fn run_in_planes(&self, cpu: Cpu, job: &Job) {
        let plane = |channel: usize, lend: &dyn Fn(PlaneFold)| {
            let filter: SmallVec<[f32; 64]> =
                (0..self.taps).map(|tap| self.weights[position(self.taps, tap, channel)]).collect();
            lend(PlaneFold::Sum(job.bias[channel], &filter));
        };
        planar::run(cpu, (&job.input, &job.window, &job.output), plane, &|_, sums| {
            job.activation.apply_slice(cpu.isa, sums)
        });
    }

    pub fn run(&self, cpu: Cpu, job: &Job) {
        let sweep = Sweep { input: job.input.channels_last(), window: job.window, output: job.output };
        let is_cheap = matches!(
            job.activation,
            Activation::Identity | Activation::Relu | Activation::Clip { .. } | Activation::HardSwish
        );
        let is_staged = !is_cheap || job.residual.is_some();
        let padded = job.output.channels.next_multiple_of(cpu.isa.lanes());
        sweep.for_each_block(cpu, |block| {
            with_scratch(if is_staged { sweep.strip() * padded } else { 0 }, |sums: &mut [f32]| {
                let activation = if is_staged { Activation::Identity } else { job.activation };
                let staged = is_staged.then_some((sums.as_mut_ptr(), padded));
                let fold =
                    Weighted { weights: &self.weights, taps: self.taps, bias: job.bias, activation, staged, job };
                macro_rules! fold {
                    ($taps:literal, $stride:literal) => {
                        // SAFETY: the block and the scratch, which holds a strip, are this task's alone.
                        dispatch!(cpu.isa, |s| unsafe { sweep.fold::<_, $taps, $stride>(s, fold, block) })
                    };
                }
                match sweep.dense_shape() {
                    Some((3, 1)) => fold!(3, 1),
                    Some((3, 2)) => fold!(3, 2),
                    Some((5, 1)) => fold!(5, 1),
                    Some((5, 2)) => fold!(5, 2),
                    Some((7, 1)) => fold!(7, 1),
                    _ => fold!(1, 1),
                }
            });
        });
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a> {
    weights: &'a [f32],
    taps: usize,
    bias: &'a [f32],
    /// One that is cheap enough for the loop itself.
    activation: Activation,
    /// Where sums wait for any other activation or a residual, and the distance between their pixels.
    staged: Option<(*mut f32, usize)>,
    job: &'a Job<'a>,
}

impl Fold for Weighted<'_> {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S> {
        // SAFETY: the bias of a job can be read in whole vectors.
        unsafe { s.read(self.bias.as_ptr().add(channel)) }
    }

    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, tap: usize, channel: usize) -> F32<S> {
        // SAFETY: the job's window has the tap, and the channel starts a vector.
        unsafe { s.read(self.weights.as_ptr().add(position(self.taps, tap, channel))) }
    }

    #[inline(always)]
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, weight: F32<S>) -> F32<S> {
        input.mul_add(weight, value)
    }

    #[inline(always)]
    fn end<S: Simd>(&self, values: &mut Group<S>, _first: Pixel) {
        macro_rules! apply {
            ($activation:expr) => {
                for value in values {
                    *value = $activation.apply(*value);
                }
            };
        }
        match self.activation {
            Activation::Relu => apply!(Activation::Relu),
            Activation::Clip { low, high } => apply!(Activation::Clip { low, high }),
            Activation::HardSwish => apply!(Activation::HardSwish),
            _ => {}
        }
    }

    #[inline(always)]
    fn target(&self, output: &Image<f32>, first: Pixel) -> (*mut f32, usize) {
        self.staged.unwrap_or((output.at(first), output.strides[3]))
    }

    #[inline(always)]
    fn written<S: Simd>(&self, s: S, first: Pixel, len: usize) {
        if let Some((sums, _)) = self.staged {
            // SAFETY: the sums are those of these pixels, which are this task's alone.
            unsafe { self.job.finish(s, sums, first, [len, 1], 0..self.job.output.channels) };
        }
    }
}
