//! Convolution of each channel with a filter of its own, alone or within a group of a few neighbours.

use std::ops::Range;

use smallvec::SmallVec;

use super::image::{Block, Blocks, Image, Pixel, pieces, share};
use super::job::Job;
use super::planar::{self, PlaneFold};
use super::slide::{self, Slide};
use super::sweep::{Fold, Group, MAX_MEMBERS, Sweep, Weight};
use crate::math::Activation;
use crate::matmul::cut::MIN_OWN_ROWS;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Buffer, Cpu, Isa};

/// The outputs that one vector of channels makes before the next has its turn.
const SLIDE_ROWS: usize = 4;
const SLIDE_COLUMNS: usize = 64;
/// A thread's share of outputs up to this stays in its cache, where taking some over would cost more than it evens out.
const MAX_UNSHARED_LEN: usize = 128 << 10;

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
        let sweep = Sweep { input: job.input.channels_last(), window: job.window, output: job.output };
        let is_cheap = job.activation.as_bounds().is_some() || job.activation == Activation::HardSwish;
        let is_staged = !is_cheap || job.residual.is_some();
        let padded = job.output.channels.next_multiple_of(cpu.isa.lanes());
        if let Some(side) = slide::side(cpu.isa, &job.window).filter(|_| self.members == 1) {
            return self.run_slides(cpu, job, side, is_staged);
        }
        sweep.for_each_block(cpu, |block| {
            with_scratch(if is_staged { sweep.strip() * padded } else { 0 }, |sums: &mut [f32]| {
                let activation = if is_staged { Activation::Identity } else { job.activation };
                let staged = is_staged.then_some((sums.as_mut_ptr(), padded));
                let (weights, taps) = (&self.weights[..], self.taps);
                macro_rules! fold {
                    ($members:literal, $taps:literal) => {{
                        let fold = Weighted::<$members> { weights, taps, bias: job.bias, activation, staged, job };
                        // SAFETY: the block and the scratch, which holds a strip, are this task's alone.
                        dispatch!(cpu.isa, |s| unsafe { fold.run::<_, $taps>(s, sweep, block) })
                    }};
                }
                match (self.members, sweep.dense_shape()) {
                    (1, Some((7, 1))) => fold!(1, 7),
                    (1, _) => fold!(1, 1),
                    (2, _) => fold!(2, 1),
                    _ => fold!(4, 1),
                }
            });
        });
    }
}

impl Depthwise {
    fn run_slides(&self, cpu: Cpu, job: &Job, side: usize, is_staged: bool) {
        let (pixels, channels) = (job.output.pixels(), job.output.channels);
        let cpu = cpu.for_work((pixels * channels).saturating_mul(self.taps) / 2);
        // Threads divide the work as the products before and after do, so that each finds its input in its own cache.
        let lines = channels.div_ceil(MAX_LANES);
        let parts = if pixels < cpu.threads * MIN_OWN_ROWS && lines >= 2 * cpu.threads { cpu.threads } else { 1 };
        let tasks = if pixels * channels > MAX_UNSHARED_LEN * cpu.threads && cpu.threads > 1 {
            2 * cpu.threads
        } else {
            cpu.threads
        };
        let blocks = Blocks::new(job.output.sizes, if parts > 1 { pixels } else { pixels.div_ceil(tasks) });
        let staged_len = if is_staged { SLIDE_ROWS * SLIDE_COLUMNS * lines * MAX_LANES } else { 0 };
        cpu.for_each(parts * blocks.count(), |task| {
            let (block, lines) = (blocks.get(task / parts), share(lines, parts, task % parts));
            let channels = lines.start * MAX_LANES..channels.min(lines.end * MAX_LANES);
            with_scratch(staged_len, |sums| {
                macro_rules! slide {
                    ($side:literal, $stride:literal) => {
                        // SAFETY: these channels of the block are this task's alone.
                        dispatch!(cpu.isa, |s| unsafe {
                            self.slide::<_, $side, $stride>(s, job, (block, channels), sums)
                        })
                    };
                }
                match (side, job.window.0[2].stride) {
                    (3, 1) => slide!(3, 1),
                    (3, _) => slide!(3, 2),
                    (5, 1) => slide!(5, 1),
                    (5, _) => slide!(5, 2),
                    _ => slide!(7, 1),
                }
            });
        });
    }

    /// Makes some channels of a block, in a job with this [`slide::side`]. Unless `staged` is empty, sums wait there for the epilogue.
    ///
    /// # Safety
    /// No other task has the block.
    #[inline(always)]
    unsafe fn slide<S: Simd, const SIDE: usize, const STRIDE: usize>(
        &self,
        s: S,
        job: &Job,
        (block, channels): (Block, Range<usize>),
        staged: &mut [f32],
    ) {
        assert!(const { SIDE < 7 || S::REGISTERS < 32 });
        let (input, output, window) = (&job.input, &job.output, &job.window);
        let (padded, ahead) =
            (channels.len().next_multiple_of(S::LANES), SLIDE_ROWS * window.0[1].stride * input.strides[2]);
        let activation = if staged.is_empty() { job.activation } else { Activation::Identity };
        let bounds = activation.as_bounds();
        for plane in 0..block.sizes[0] * block.sizes[1] {
            for rows in pieces(0..block.sizes[2], SLIDE_ROWS) {
                for columns in pieces(0..block.sizes[3], SLIDE_COLUMNS) {
                    let first =
                        block.place([plane / block.sizes[1], plane % block.sizes[1], rows.start, columns.start]);
                    let part = Block { first, sizes: [1, 1, rows.len(), columns.len()] };
                    let (start, strides) = match staged {
                        [] => (output.at(first).wrapping_add(channels.start), [output.strides[2], output.strides[3]]),
                        _ => (staged.as_mut_ptr(), [columns.len() * padded, padded]),
                    };
                    for channel in channels.clone().step_by(S::LANES) {
                        let mut weights = [[s.zero(); SIDE]; SIDE];
                        for (tap, weight) in weights.as_flattened_mut().iter_mut().enumerate() {
                            if tap < self.taps {
                                *weight = s.load(&self.weights[position(self.taps, tap, channel)..]);
                            }
                        }
                        let slide = Slide { input, window, channel, weights, bias: s.load(&job.bias[channel..]) };
                        let target = (start.wrapping_add(channel - channels.start), strides);
                        // SAFETY: the caller's promise.
                        unsafe { slide.run::<STRIDE>(&part, target, ahead, bounds) };
                    }
                    for row in (0..rows.len()).filter(|_| !staged.is_empty()) {
                        let (sums, first) = (start.wrapping_add(row * strides[0]), part.place([0, 0, row, 0]));
                        // SAFETY: the sums are those of this row.
                        unsafe { job.finish(s, sums, first, [columns.len(), 1], channels.clone()) };
                    }
                }
            }
        }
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
    job: &'a Job<'a>,
}

const fn has_quick_picks(isa: Isa) -> bool {
    isa.lanes() >= 8
}

impl<const MEMBERS: usize> Weighted<'_, MEMBERS> {
    /// # Safety
    /// As for [`Sweep::fold`].
    #[inline(always)]
    unsafe fn run<S: Simd, const TAPS: usize>(self, s: S, sweep: Sweep, block: Block) {
        assert!(const { MEMBERS == 1 || has_quick_picks(S::ISA) });
        // SAFETY: the caller's promise.
        unsafe { sweep.fold::<_, TAPS, 1>(s, self, block) }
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
