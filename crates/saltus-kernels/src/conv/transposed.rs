//! Transposed convolution, as an ordinary convolution for each phase of the output.
//!
//! Input `i` and tap `t` reach the output `i * stride + t * dilation - pad`. So outputs that are `stride` apart
//! all use the same taps, on neighbouring inputs, and no product is spent on the zeros between inputs.
//!
//! Where the phases along a row have equally many taps, they read the same windows and write neighbouring pixels.
//! They are then one convolution, whose channels are those of `stride` pixels.

use std::borrow::Cow;

use super::strips::{Region, Strips, for_each_strip};
use super::window::{MAX_SPATIAL_AXES, Window, WindowAxis};
use super::{Convolution, Fused, Parameters};
use crate::copy::copy;
use crate::math::Activation;
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View, ViewMut};

/// With more input channels times output channels, a phase is long enough to run on its own.
const MAX_STRIP_MATRIX: usize = 1024;

/// The weights and the bias of a transposed convolution, packed for one instruction set, stride and dilation.
pub struct TransposedConvolution {
    pub(super) window: Window,
    phases: Vec<Phase>,
    /// How many phases along a row each of those stands for: all, or one.
    joined: usize,
    bias: Vec<f32>,
}

struct Phase {
    /// Along each axis. The phase's other taps follow at even distances.
    first_taps: [usize; MAX_SPATIAL_AXES],
    window: Window,
    convolution: Convolution,
}

/// The distance between the taps of one phase, which is also the number of phases that can have any.
fn tap_step(axis: &WindowAxis) -> usize {
    let (mut a, mut b) = (axis.stride, axis.dilation);
    while b > 0 {
        (a, b) = (b, a % b);
    }
    axis.stride / a
}

impl TransposedConvolution {
    /// Packs `[inputs, outputs / groups, kernel…]` weights. The window's pads do not matter yet.
    pub fn new(cpu: Cpu, window: &Window, parameters: &Parameters) -> Self {
        let &Parameters { ref weights, bias, groups, .. } = parameters;
        let ([inputs, group_outputs], [depth, height, width]) =
            ([0, 1].map(|axis| weights.shape()[axis]), window.kernel());
        let shape = [groups, inputs / groups, group_outputs, depth, height, width];
        let weights = weights.clone().reshaped(&shape).expect("weights that fit the window").swapped(1, 2);
        let along_rows = window.0[2];
        let joins = groups == 1 && along_rows.dilation == 1 && width.is_multiple_of(along_rows.stride);
        let joined = if joins { along_rows.stride } else { 1 };
        let mut counts = window.0.map(|axis| tap_step(&axis).min(axis.kernel));
        counts[2] /= joined;
        let bias = bias.map_or_else(|| vec![0.0; groups * group_outputs], <[f32]>::to_vec);
        let joined_bias = bias.repeat(joined);
        let phases = (0..counts.iter().product()).map(|index: usize| {
            let first_taps = [index / counts[2] / counts[1], index / counts[2] % counts[1], index % counts[2]];
            let taps_from = |first_taps: [usize; 3]| {
                (0..MAX_SPATIAL_AXES).fold(weights.clone(), |taps, axis| {
                    let (first, step) = (first_taps[axis], tap_step(&window.0[axis]));
                    taps.sliced(3 + axis, first, (window.0[axis].kernel - first).div_ceil(step), step)
                })
            };
            let taps = taps_from(first_taps);
            let mut filters = vec![0.0; joined * taps.len()];
            for (phase, filters) in filters.chunks_exact_mut(taps.len().max(1)).enumerate() {
                let source = taps_from([first_taps[0], first_taps[1], first_taps[2] + phase]);
                copy(cpu, source, ViewMut::contiguous(filters, taps.shape()));
            }
            let kernel = &taps.shape()[3..];
            // Later taps take earlier inputs.
            filters.chunks_exact_mut(kernel.iter().product()).for_each(<[f32]>::reverse);
            let shape = [joined * groups * group_outputs, inputs / groups, kernel[0], kernel[1], kernel[2]];
            let unpadded = Window([0, 1, 2].map(|axis| {
                let along = &window.0[axis];
                WindowAxis {
                    kernel: kernel[axis],
                    dilation: tap_step(along) * along.dilation / along.stride,
                    ..WindowAxis::POINT
                }
            }));
            let parameters =
                Parameters { weights: View::contiguous(&filters, &shape), bias: Some(&joined_bias), ..*parameters };
            Phase { first_taps, window: unpadded, convolution: Convolution::new(cpu, &unpadded, &parameters) }
        });
        Self { window: *window, phases: phases.collect(), joined, bias }
    }

    /// Spreads `input` over `output`, both with their channels innermost. The window's pads crop the output.
    pub fn run(&self, cpu: Cpu, window: &Window, input: View<f32>, activation: Activation, mut output: ViewMut<f32>) {
        let unpadded = |window: &Window| window.0.map(|axis| (axis.kernel, axis.stride, axis.dilation));
        assert!(unpadded(window) == unpadded(&self.window), "packed for another window");
        if output.is_empty() {
            return;
        }
        if window.0.iter().any(|axis| tap_step(axis).min(axis.kernel) < axis.stride) {
            self.fill_with_bias(cpu, activation, output.reborrow());
        }
        // In strips, all phases find their input in the cache and fill the same lines of the output.
        let elements = (input.len() + output.len()) / output.shape()[0];
        let is_short = input.shape()[1] * output.shape()[1] <= MAX_STRIP_MATRIX;
        let strips = Strips::cached(elements, output.shape(), 2).filter(|_| is_short);
        for_each_strip(cpu, output, strips, |cpu, Region { samples, spatial }, strip| {
            let mut window = *window;
            window.0.iter_mut().zip(spatial).for_each(|(axis, positions)| axis.pads[0] += positions.start as isize);
            self.run_phases(cpu, &window, &input.clone().narrowed(0, samples.start, samples.len()), activation, strip);
        });
    }

    pub(super) fn outputs(&self) -> usize {
        self.bias.len()
    }

    fn run_phases(
        &self,
        cpu: Cpu,
        window: &Window,
        input: &View<f32>,
        activation: Activation,
        mut output: ViewMut<f32>,
    ) {
        let skipped = MAX_SPATIAL_AXES + 2 - output.rank();
        for phase in &self.phases {
            let (mut target, mut phase_window) = (output.reborrow(), phase.window);
            for (axis, along) in window.0.iter().enumerate().take(if self.joined > 1 { 2 } else { 3 }).skip(skipped) {
                let (reach, stride) = (phase.window.0[axis].extent() as isize - 1, along.stride as isize);
                // The output that the first input reaches through the phase's first tap.
                let origin = (phase.first_taps[axis] * along.dilation) as isize - along.pads[0];
                phase_window.0[axis].pads[0] = reach + origin.div_euclid(stride);
                let (axis, first) = (axis + 2 - skipped, origin.rem_euclid(stride) as usize);
                let len = target.shape()[axis].saturating_sub(first).div_ceil(along.stride);
                target = target.sliced(axis, first, len, along.stride);
            }
            let convolve = |window: &Window, target: ViewMut<f32>| {
                phase.convolution.run(cpu, window, input.clone(), &Fused { activation, residual: None }, target);
            };
            match self.joined {
                1 => convolve(&phase_window, target),
                _ => run_joined(cpu, window.0[2], phase_window, &convolve, target),
            }
        }
    }

    /// Gives every output the value of those that no tap reaches.
    fn fill_with_bias(&self, cpu: Cpu, activation: Activation, output: ViewMut<f32>) {
        let mut values = self.bias.clone();
        activation.apply_slice(cpu.isa, &mut values);
        let strides: Dims = (0..output.rank()).map(|axis| usize::from(axis == 1)).collect();
        copy(cpu, View::new(&values, Layout::new(output.shape(), &strides, 0)), output);
    }
}

/// Fills the rows of `output`, along which the phases of `along` are one convolution with this `window`.
fn run_joined(
    cpu: Cpu,
    along: WindowAxis,
    mut window: Window,
    convolve: &dyn Fn(&Window, ViewMut<f32>),
    mut output: ViewMut<f32>,
) {
    let (last, stride) = (output.rank() - 1, along.stride);
    let (len, channels) = (output.shape()[last], output.shape()[1]);
    // Cropping can cut the first and the last run of `stride` pixels short.
    let start = ((-along.pads[0]).rem_euclid(stride as isize) as usize).min(len);
    let end = len - (len - start) % stride;
    for (pixels, is_whole) in [(0..start, false), (start..end, true), (end..len, false)] {
        let target = output.reborrow().narrowed(last, pixels.start, pixels.len());
        if target.is_empty() {
            continue;
        }
        let uncropped = pixels.start as isize + along.pads[0];
        window.0[2].pads[0] = window.0[2].kernel as isize - 1 - uncropped.div_euclid(stride as isize);
        let (mut shape, mut strides) = (Dims::from_slice(target.shape()), Dims::from_slice(target.strides()));
        (shape[1], shape[last]) = (stride * channels, pixels.len().div_ceil(stride));
        if is_whole && strides[last] == channels {
            (strides[1], strides[last]) = (1, stride * channels);
            let layout = Cow::Owned(Layout::new(&shape, &strides, 0));
            // SAFETY: the pixels of a row are adjacent, so these are the target's own elements.
            convolve(&window, unsafe { ViewMut::from_raw(target.as_mut_ptr(), layout) });
            continue;
        }
        with_scratch(shape.iter().product(), |runs: &mut [f32]| {
            convolve(&window, ViewMut::new(runs, Layout::channels_last(&shape)));
            (shape[1], shape[last]) = (channels, shape[last] * stride);
            let skipped = uncropped.rem_euclid(stride as isize) as usize;
            copy(cpu, View::new(runs, Layout::channels_last(&shape)).narrowed(last, skipped, pixels.len()), target);
        });
    }
}
