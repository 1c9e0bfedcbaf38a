//! Convolution of each channel with a filter of its own, alone or within a group of a few neighbours.

mod slide;
mod swept;

use smallvec::SmallVec;

use super::job::Job;
use super::planar::{self, PlaneFold};
use crate::math::Activation;
use crate::simd::MAX_LANES;
use crate::{Buffer, Cpu, Isa};

/// Weights as `[channels / MAX_LANES][members][taps][MAX_LANES]`, so that a vector of channels finds its taps together.
pub(super) struct Depthwise {
    /// The channels in a group.
    pub members: usize,
    taps: usize,
    weights: Buffer<f32>,
}

#[inline(always)]
fn position(taps: usize, tap: usize, channel: usize) -> usize {
    (channel / MAX_LANES * taps + tap) * MAX_LANES + channel % MAX_LANES
}

const fn has_quick_picks(isa: Isa) -> bool {
    isa.lanes() >= 8
}

impl Depthwise {
    /// Whether groups of this many inputs and as many outputs are better mixed within vectors than as matrices.
    pub fn suits(isa: Isa, groups: usize, members: usize) -> bool {
        matches!(members, 2 | 4) && has_quick_picks(isa) && groups * members >= isa.lanes()
    }

    /// Packs row-major `[channels, members, taps]` weights.
    pub fn new(source: &[f32], [channels, members, taps]: [usize; 3]) -> Self {
        let len = members * taps;
        let mut weights = Buffer::zeroed(channels.next_multiple_of(MAX_LANES) * len);
        for (channel, filter) in source.chunks_exact(len).enumerate() {
            filter.iter().enumerate().for_each(|(tap, &weight)| weights[position(len, tap, channel)] = weight);
        }
        Self { members, taps, weights }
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
        let job = &Job { input: job.input.channels_last(), ..*job };
        // The loops apply only the cheapest activations themselves. Otherwise sums are staged for the epilogue.
        let is_cheap = job.activation.as_bounds().is_some() || job.activation == Activation::HardSwish;
        let is_staged = !is_cheap || job.residual.is_some();
        match slide::side(cpu.isa, &job.window).filter(|_| self.members == 1) {
            Some(side) => self.run_slides(cpu, job, side, is_staged),
            None => self.run_sweep(cpu, job, is_staged),
        }
    }
}
