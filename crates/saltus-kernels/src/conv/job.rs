//! One call of a convolution: its operands, and the way that sums become outputs.

use std::ops::Range;
use std::ptr::null;

use super::image::{Image, Pixel};
use super::window::{Window, WindowAxis};
use crate::math::Activation;
use crate::matmul::Combine;
use crate::matmul::block::Target;
use crate::simd::Simd;

/// Operands whose shapes fit each other, and whose views outlive the job.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub window: Window,
    pub input: Image<f32>,
    pub output: Image<f32>,
    /// Can be read in whole vectors from any output channel.
    pub bias: &'a [f32],
    pub activation: Activation,
    pub residual: Option<(Combine, Image<f32>)>,
}

impl Job<'_> {
    /// Whether each output pixel depends on the input pixel in the same place, and no other.
    pub fn is_matrix_product(&self) -> bool {
        let is_point = |axis: &WindowAxis| (axis.kernel, axis.stride, axis.pads[0]) == (1, 1, 0);
        self.window.0.iter().all(is_point) && self.input.sizes == self.output.sizes
    }

    /// A job that [is a matrix product](Job::is_matrix_product), with each sample as one row if the strides allow.
    pub fn flattened(&self) -> Self {
        let flat = |image: Image<f32>| {
            let sample = Image { sizes: [1, image.sizes[1], image.sizes[2], image.sizes[3]], ..image };
            let strides = [image.strides[0], 0, 0, sample.pixel_stride()?];
            Some(Image { sizes: [image.sizes[0], 1, 1, sample.pixels()], strides, ..image })
        };
        let all = || {
            let residual = self.residual.map_or(Some(None), |(combine, image)| Some(Some((combine, flat(image)?))))?;
            Some(Self { input: flat(self.input)?, output: flat(self.output)?, residual, ..*self })
        };
        all().unwrap_or(*self)
    }

    /// The part of the job that one of `groups` groups of channels makes.
    pub fn group(&self, group: usize, groups: usize) -> Self {
        let part = |image: Image<f32>| {
            let channels = image.channels / groups;
            image.with_channels(group * channels..(group + 1) * channels)
        };
        Self {
            input: part(self.input),
            output: part(self.output),
            bias: &self.bias[group * (self.output.channels / groups)..],
            residual: self.residual.map(|(combine, image)| (combine, part(image))),
            ..*self
        }
    }

    /// The way to write pixels from `first` on, which lie `stride(image)` apart in the output and the residual.
    #[inline(always)]
    pub fn target(&self, first: Pixel, stride: impl Fn(&Image<f32>) -> usize) -> Target {
        let (combine, residual, residual_stride) = match &self.residual {
            Some((combine, image)) => (*combine, image.at(first).cast_const(), stride(image)),
            None => (Combine::AddBefore, null(), 0),
        };
        let plain = Target::plain(self.output.at(first), stride(&self.output));
        Target { bias: self.bias.as_ptr(), activation: self.activation, residual, residual_stride, combine, ..plain }
    }

    /// Makes `channels` of `count` outputs, `step` columns apart from `first`, of sums that already hold the bias.
    ///
    /// # Safety
    /// `sums` holds the pixels one after another, each in whole vectors, and no other task has these outputs.
    #[inline(always)]
    pub unsafe fn finish<S: Simd>(
        &self,
        s: S,
        sums: *mut f32,
        first: Pixel,
        [count, step]: [usize; 2],
        channels: Range<usize>,
    ) {
        let target = self.target(first, |image| step * image.strides[3]).offset(0, channels.start);
        let (len, mut sum) = (channels.len(), sums);
        // SAFETY: the caller's promise, and the residual has the output's shape.
        unsafe {
            if !target.residual.is_null() && target.adds_residual_first() {
                for pixel in 0..count {
                    for channel in (0..len).step_by(S::LANES) {
                        let residual = target.residual.add(pixel * target.residual_stride + channel);
                        (s.read(sum) + s.read_partial(residual, len - channel)).write(sum);
                        sum = sum.add(S::LANES);
                    }
                }
            }
            target.finish(s, sums, 0..count, len);
        }
    }
}
