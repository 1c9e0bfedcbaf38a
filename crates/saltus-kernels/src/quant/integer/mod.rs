//! Products and convolutions of bytes, with exact 32-bit sums.
//!
//! A matrix product is a convolution of one tap, so there is one driver. It reads four channels as a word, which
//! lets it share the float convolution's staging and the float product's inner loop. Zero points never enter
//! that loop: `Σ (a - za)(b - zb)` is `Σ ab - za Σ (b - zb) - zb Σ a`, and the epilogue takes off the last two.

mod columns;
mod dense;
mod depthwise;
mod epilogue;
mod pack;
#[cfg(test)]
mod tests;
mod tile;
mod unsigned;

pub use epilogue::{IntegerEpilogue, Output, Residual};

use self::dense::Dense;
use self::depthwise::Depthwise;
use self::epilogue::Finisher;
use crate::conv::image::{Image, Pixel};
use crate::conv::{Window, WindowAxis};
use crate::{Cpu, Isa, View};

/// Bytes, with the codes that stand for zero.
#[derive(Clone, Debug)]
pub struct Codes<'a> {
    /// The bytes, with any strides.
    pub bytes: View<'a, u8>,
    /// Whether they are `i8`.
    pub signed: bool,
    /// One zero point, or for weights one for each output.
    pub zeros: &'a [i32],
}

/// The weights of a product or a convolution, packed for one instruction set.
pub struct IntegerWeights {
    isa: Isa,
    inputs: usize,
    outputs: usize,
    taps: usize,
    form: Form,
}

enum Form {
    Dense(Dense),
    Depthwise(Depthwise),
}

/// One call, whose shapes fit each other and whose views outlive it.
struct Job<'a> {
    window: Window,
    /// The output's.
    sizes: Pixel,
    /// The input's zero point in unsigned order.
    zero: u8,
    finisher: Finisher<'a>,
}

impl IntegerWeights {
    /// Packs `[outputs, inputs / groups, taps]` weights.
    pub fn new(cpu: Cpu, weights: &Codes, groups: usize) -> Self {
        let &[outputs, group_inputs, taps] = weights.bytes.shape() else { panic!("weights have three axes") };
        assert!(groups > 0 && outputs.is_multiple_of(groups), "the outputs do not divide into groups");
        assert!(weights.zeros.len() == 1 || weights.zeros.len() == outputs, "the zero points do not fit");
        let form = if group_inputs == 1 && outputs == groups && outputs >= cpu.isa.lanes() {
            Form::Depthwise(Depthwise::new(weights))
        } else {
            Form::Dense(Dense::new(cpu, weights, groups))
        };
        Self { isa: cpu.isa, inputs: groups * group_inputs, outputs, taps, form }
    }

    /// Convolves a `[batch, channels, spatial…]` input, which is quickest with its channels innermost.
    ///
    /// The output and the residual have their channels innermost and their pixels evenly spaced.
    /// Returns the least and the greatest of zero and the outputs if the epilogue asks for that, and else zeros.
    pub fn convolve(
        &self,
        cpu: Cpu,
        window: &Window,
        input: Codes,
        epilogue: &IntegerEpilogue,
        output: Output,
    ) -> [f32; 2] {
        assert_eq!(self.isa, cpu.isa, "packed for another instruction set");
        let (shape, sizes) = (output.layout().shape(), output.sizes());
        assert!(input.bytes.rank() == shape.len() && input.bytes.shape()[0] == shape[0], "the batches differ");
        assert!((input.bytes.shape()[1], shape[1], window.taps()) == (self.inputs, self.outputs, self.taps));
        if output.layout().is_empty() {
            return [0.0; 2];
        }
        let zero = (input.zeros[0] + if input.signed { 128 } else { 0 }) as u8;
        let job = Job { window: *window, sizes, zero, finisher: Finisher::new(cpu.isa, epilogue, &output) };
        match &self.form {
            Form::Dense(dense) => unsigned::with_words(cpu, &input, dense.groups, |words| dense.run(cpu, words, &job)),
            Form::Depthwise(depthwise) => unsigned::with_bytes(cpu, &input, |bytes| depthwise.run(cpu, &bytes, &job)),
        }
        job.finisher.range.get()
    }

    /// The number of output channels.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Whether the output may take the place of the residual.
    pub fn can_overwrite_residual(&self) -> bool {
        matches!(self.form, Form::Dense(_))
    }

    /// The name of the algorithm.
    pub fn algorithm(&self) -> &'static str {
        match &self.form {
            Form::Dense(_) => "int8",
            Form::Depthwise(_) => "int8 depthwise",
        }
    }
}

impl Job<'_> {
    /// The place of a pixel of the output in row-major order.
    fn row_of(&self, pixel: Pixel) -> usize {
        (0..4).fold(0, |row, axis| row * self.sizes[axis] + pixel[axis])
    }

    /// The input as one line of pixels, if each output reads only the pixel in its own place.
    fn as_line<T>(&self, input: &Image<T>) -> Option<Image<T>> {
        let is_point = |axis: &WindowAxis| (axis.kernel, axis.stride, axis.pads[0]) == (1, 1, 0);
        let stride =
            input.pixel_stride().filter(|_| self.window.0.iter().all(is_point) && input.sizes == self.sizes)?;
        Some(Image { sizes: [1, 1, 1, input.pixels()], strides: [0, 0, 0, stride], ..*input })
    }
}
