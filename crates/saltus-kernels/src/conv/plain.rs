//! Convolution straight from its definition, for the floats that have no tuned kernels.

use num_traits::Float;

use super::image::{Image, Pixel};
use super::pool::{for_each_input, for_each_pixel};
use super::window::Window;
use crate::{Cpu, View, ViewMut};

/// Contiguous weights, a bias for each output if any, and the number of groups.
type Operands<'a, T> = (&'a [T], Option<&'a [T]>, usize);

/// Convolves with `[outputs, inputs / groups, kernel…]` weights. Both images have their channels innermost.
pub fn convolve_plain<T: Float + Send + Sync>(
    cpu: Cpu,
    window: &Window,
    input: View<T>,
    parameters: Operands<T>,
    output: ViewMut<T>,
) {
    let taps = window.taps();
    let strides = |inputs: usize, _| [taps, inputs * taps];
    sum_windows(cpu, taps, input, parameters, output, strides, |input, pixel, add| {
        for_each_input(input, window, pixel, |tap, _, channels| add(tap, channels));
    });
}

/// The transpose of [`convolve_plain`], with `[inputs, outputs / groups, kernel…]` weights.
pub fn convolve_transposed_plain<T: Float + Send + Sync>(
    cpu: Cpu,
    window: &Window,
    input: View<T>,
    parameters: Operands<T>,
    output: ViewMut<T>,
) {
    let taps = window.taps();
    let strides = |_, outputs: usize| [outputs * taps, taps];
    sum_windows(cpu, taps, input, parameters, output, strides, |input, [sample, z, y, x], add| {
        window.for_each_source([z, y, x], input.spatial(), |tap, [z, y, x]| {
            // SAFETY: the position is inside the input, whose channels are neighbours.
            add(tap, unsafe { std::slice::from_raw_parts(input.at([sample, z, y, x]), input.channels) });
        });
    });
}

/// `strides` gives, from a group's numbers of inputs and outputs, the distances between their weights.
/// `sources` calls back with each tap and input pixel that reach an output pixel.
fn sum_windows<T: Float + Send + Sync>(
    cpu: Cpu,
    taps: usize,
    input: View<T>,
    (weights, bias, groups): Operands<T>,
    output: ViewMut<T>,
    strides: impl Fn(usize, usize) -> [usize; 2],
    sources: impl Fn(&Image<T>, Pixel, &mut dyn FnMut(usize, &[T])) + Sync,
) {
    assert!(input.rank() == output.rank() && input.shape()[0] == output.shape()[0], "the batches differ");
    let (input, output) = (Image::input(&input).channels_last(), Image::output(&output).channels_last());
    let (inputs, outputs) = (input.channels / groups, output.channels / groups);
    assert_eq!(weights.len(), output.channels * inputs * taps, "the weights do not fit");
    let [input_stride, output_stride] = strides(inputs, outputs);
    for_each_pixel(cpu, &output, inputs * taps, |pixel, sums| {
        match bias {
            Some(bias) => sums.copy_from_slice(bias),
            None => sums.fill(T::zero()),
        }
        sources(&input, pixel, &mut |tap, channels| {
            for (channel, sum) in sums.iter_mut().enumerate() {
                let group = channel / outputs;
                let first = group * inputs * outputs * taps + channel % outputs * output_stride + tap;
                let terms = channels[group * inputs..][..inputs].iter().enumerate();
                *sum = terms.fold(*sum, |sum, (i, &x)| sum + x * weights[first + i * input_stride]);
            }
        });
    });
}
