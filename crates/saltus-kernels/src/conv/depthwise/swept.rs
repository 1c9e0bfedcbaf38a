//! Any window, and groups of a few channels, on the loop that pooling uses.

use super::{Depthwise, has_quick_picks, position};
use crate::Cpu;
use crate::conv::image::{Block, Image, Pixel};
use crate::conv::job::Job;
use crate::conv::sweep::{Fold, Group, MAX_MEMBERS, Sweep, Weight};
use crate::math::Activation;
use crate::simd::{F32, Simd, dispatch};
use crate::threads::with_scratch;

impl Depthwise {
    pub(super) fn run_sweep(&self, cpu: Cpu, job: &Job, is_staged: bool) {
        let sweep = Sweep { input: job.input, window: job.window, output: job.output };
        let padded = job.output.channels.next_multiple_of(cpu.isa.lanes());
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
                    (1, Some((7, 1))) if cpu.isa.registers() == 32 => fold!(1, 7),
                    (1, _) => fold!(1, 1),
                    (2, _) => fold!(2, 1),
                    _ => fold!(4, 1),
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
    job: &'a Job<'a>,
}

impl<const MEMBERS: usize> Weighted<'_, MEMBERS> {
    /// # Safety
    /// As for [`Sweep::fold`].
    #[inline(always)]
    unsafe fn run<S: Simd, const TAPS: usize>(self, s: S, sweep: Sweep, block: Block) {
        assert!(const { (MEMBERS == 1 || has_quick_picks(S::ISA)) && (TAPS == 1 || S::REGISTERS == 32) });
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
