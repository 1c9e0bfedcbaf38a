//! Convolution of each channel with a filter of its own, alone or within a group of a few neighbours.

use smallvec::SmallVec;

use super::image::{Block, Pixel};
use super::job::Job;
use super::planar::{self, PlaneFold};
use super::sweep::{Fold, Group, MAX_MEMBERS, PATCH_PIXELS, Sweep, Weight};
use crate::math::Activation;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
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
        let sweep = Sweep::new(cpu, job.input, job.window, job.output);
        let activation = if is_staged { Activation::Identity } else { job.activation };
        sweep.for_each_part(|block, channels| {
            let padded = channels.len().next_multiple_of(cpu.isa.lanes());
            with_scratch(if is_staged { PATCH_PIXELS * padded } else { 0 }, |sums: &mut [f32]| {
                let staged = is_staged.then_some((sums.as_mut_ptr(), padded));
                let (weights, taps, bias, span) =
                    (&self.weights[..], self.taps, job.bias, [channels.start, channels.end]);
                macro_rules! fold {
                    ($members:literal, $taps:literal, $stride:literal, $sure:literal) => {{
                        let fold =
                            Weighted::<$members> { weights, taps, bias, activation, staged, channels: span, job };
                        // SAFETY: these outputs and the scratch, which holds a patch, are this task's alone.
                        dispatch!(cpu.isa, |s| unsafe { fold.run::<_, $taps, $stride, $sure>(s, sweep, block) })
                    }};
                }
                match (self.members, sweep.dense_shape()) {
                    (1, Some((3, 1, 7..))) => fold!(1, 3, 1, 7),
                    (1, Some((3, 1, 3..))) => fold!(1, 3, 1, 3),
                    (1, Some((3, 2, 7..))) => fold!(1, 3, 2, 7),
                    (1, Some((3, 2, 3..))) => fold!(1, 3, 2, 3),
                    (1, Some((5, 1, 3..))) => fold!(1, 5, 1, 3),
                    (1, Some((5, 2, 3..))) => fold!(1, 5, 2, 3),
                    (1, Some((7, 1, 7..))) => fold!(1, 7, 1, 7),
                    (1, _) => fold!(1, 1, 1, 1),
                    (2, _) => fold!(2, 1, 1, 1),
                    _ => fold!(4, 1, 1, 1),
                }
            });
        });
    }
}

#[derive(Clone, Copy)]
struct Weighted<'a, const MEMBERS: usize> {
    weights: &'a [f32],
    taps: usize,
    bias: &'a [f32],
    /// One that is cheap enough for the loop itself.
    activation: Activation,
    /// Where sums wait for any other activation or a residual, and the distance between their pixels.
    staged: Option<(*mut f32, usize)>,
    /// The bounds of this task's channels.
    channels: [usize; 2],
    job: &'a Job<'a>,
}

impl<const MEMBERS: usize> Weighted<'_, MEMBERS> {
    /// # Safety
    /// As for [`Sweep::fold`].
    #[inline(always)]
    unsafe fn run<S: Simd, const TAPS: usize, const STRIDE: usize, const SURE: usize>(
        self,
        s: S,
        sweep: Sweep,
        block: Block,
    ) {
        assert!(const { MEMBERS == 1 || has_quick_picks(S::ISA) });
        // SAFETY: the caller's promise.
        unsafe { sweep.fold::<_, TAPS, STRIDE, SURE>(s, self, block, self.channels[0]..self.channels[1]) }
    }
}

impl<const MEMBERS: usize> Fold for Weighted<'_, MEMBERS> {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S> {
        // SAFETY: the bias of a job can be read in whole vectors.
        unsafe { s.read(self.bias.as_ptr().add(channel)) }
    }

    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, tap: usize, channel: usize) -> Weight<S> {
        let mut weight = [s.zero(); MAX_MEMBERS];
        for (member, weight) in weight[..MEMBERS].iter_mut().enumerate() {
            let at = position(MEMBERS * self.taps, member * self.taps + tap, channel);
            // SAFETY: the job's window has the tap, and the channel starts a vector.
            *weight = unsafe { s.read(self.weights.as_ptr().add(at)) };
        }
        weight
    }

    #[inline(always)]
    fn step<S: Simd>(&self, mut value: F32<S>, input: F32<S>, weight: &Weight<S>) -> F32<S> {
        let firsts = input.simd().lane_numbers() & -(MEMBERS as i32);
        for (member, &weight) in weight[..MEMBERS].iter().enumerate() {
            value = if MEMBERS == 1 { input } else { input.pick(firsts + member as i32) }.mul_add(weight, value);
        }
        value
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
    fn staged(&self) -> Option<(*mut f32, usize)> {
        self.staged.map(|(sums, padded)| (sums.wrapping_sub(self.channels[0]), padded))
    }

    #[inline(always)]
    fn written<S: Simd>(&self, s: S, results: *mut f32, first: Pixel, len: usize) {
        let [start, end] = self.channels;
        // SAFETY: the sums are those of these pixels, which are this task's alone.
        unsafe { self.job.finish(s, results.wrapping_add(start), first, [len, 1], start..end) };
    }
}
