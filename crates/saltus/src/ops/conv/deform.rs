//! DeformConv, as a pointwise convolution of windows that are sampled first.

use num_traits::Float;
use saltus_kernels::conv::WindowAxis;

use super::{Conv, Sliding};
use crate::ops::prelude::*;
use crate::ops::shape::Reshape;

/// Samples input 0 under each tap of each window, moved by the offsets in input 1 and scaled by the mask in input 2.
/// The result is `[batch, channels × taps, windows…]`.
#[derive(Clone, Debug, PartialEq)]
pub struct DeformedWindows {
    /// The number of taps along each spatial axis.
    pub kernel: Vec<usize>,
    /// How the window moves.
    pub sliding: Sliding,
    /// The number of groups of channels that have offsets of their own.
    pub offset_groups: usize,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (Conv { sliding, groups, .. }, weights) = (Conv::from_attributes(node, 1)?, node.input(1)?);
    let kernel = node.fact(weights).shape().and_then(|shape| shape.get(2..)?.iter().map(Dim::size).collect());
    let Some(kernel): Option<Vec<usize>> = kernel else {
        bail!(Shape, "the weights must have a fixed window, but are {}", node.fact(weights));
    };
    let flat = node.ints(&[0, -1].into_iter().chain(kernel.iter().map(|_| 1)).collect::<Vec<_>>());
    let sampling = DeformedWindows { kernel, sliding, offset_groups: node.attribute_or("offset_group", 1)? };
    let windows = node.add(sampling, [0, 2, 4].map(|slot| node.optional(slot)))?;
    let weights = node.add(Reshape::To { allow_zero: false }, [weights, flat])?;
    node.add_all(Conv::new(Sliding::default(), groups), [Some(windows), Some(weights), node.optional(3)])
}

impl Op for DeformedWindows {
    fn name(&self) -> &str {
        "DeformedWindows"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, dtype, groups) = (inputs.get(0)?, inputs.common_dtype(0..3)?, self.offset_groups);
        let Some(shape) = input.shape() else { return Ok(vec![Fact::with_rank(dtype, self.kernel.len() + 2)]) };
        let spatial = self.sliding.output_sizes(&self.kernel, shape.get(2..).unwrap_or_default())?;
        let divides = groups > 0 && shape[1].size().is_none_or(|channels| channels.is_multiple_of(groups));
        ensure!(divides, Shape, "the channels of {input} do not form {groups} offset groups");
        let taps: usize = self.kernel.iter().product();
        let with_channels =
            |channels: Dim| Fact::new(dtype, [shape[0].clone(), channels].into_iter().chain(spatial.clone()));
        for (name, fact, each) in
            [("offsets", Some(inputs.get(1)?), self.kernel.len()), ("mask", inputs.optional(2), 1)]
        {
            let expected = with_channels((groups * taps * each).into());
            if let Some(fact) = fact {
                ensure!(fact.agrees_with(&expected), Shape, "the {name} must be {expected}, not {fact}");
            }
        }
        Ok(vec![with_channels(&shape[1] * taps)])
    }
}

impl Kernel for DeformedWindows {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let order = Layout::channels_last_order(self.kernel.len() + 2);
        (0..3).for_each(|slot| arrangement.require_order(slot, &order));
        arrangement.output_order(0, &order);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.sample::<T>(call))
    }
}

impl DeformedWindows {
    fn sample<T: Element + Float>(&self, call: &mut Call) -> Result<()> {
        let (rank, order) = (self.kernel.len(), Layout::channels_last_order(self.kernel.len() + 2));
        let misplaced = || error!(Internal, "an operand does not have its channels last");
        let pixels = |slot: usize| call.input(slot)?.typed::<T>()?.permuted(&order).as_slice().ok_or_else(misplaced);
        let input = call.input(0)?;
        let (image, offsets, mask) = (pixels(0)?, pixels(1)?, call.optional(2).map(|_| pixels(2)).transpose()?);
        let output = call.output(0)?.typed::<T>()?;
        let (channels, sizes, counts) = (input.shape()[1], &input.shape()[2..], Dims::from(&output.shape()[2..]));
        let window = self.sliding.window(&self.kernel, sizes);
        let (axes, taps, group_len) =
            (&window.0[window.0.len() - rank..], window.taps(), channels / self.offset_groups);
        let (windows, sample_len): (usize, usize) = (counts.iter().product(), input.len() / input.shape()[0]);
        let output = output.permuted(&order).into_slice().ok_or_else(misplaced)?;
        call.cpu().for_work(8 * output.len()).for_each_chunk(output, channels * taps, |pixel, samples| {
            let (image, place) = (&image[pixel / windows * sample_len..][..sample_len], unravel(pixel, &counts));
            samples.fill(T::zero());
            for (group, samples) in samples.chunks_exact_mut(group_len * taps).enumerate() {
                for tap in 0..taps {
                    let at = (pixel * self.offset_groups + group) * taps + tap;
                    let (scale, tap_place) = (mask.map_or(T::one(), |mask| mask[at]), unravel(tap, &self.kernel));
                    let position =
                        |axis: usize| moved(&axes[axis], place[axis], tap_place[axis], offsets[at * rank + axis]);
                    for_each_corner(sizes, position, |corner, weight: T| {
                        let values = &image[corner * channels + group * group_len..][..group_len];
                        for (sample, &value) in samples[tap..].iter_mut().step_by(taps).zip(values) {
                            *sample = *sample + scale * weight * value;
                        }
                    });
                }
            }
        });
        Ok(())
    }
}

/// The coordinates of a row-major index, which wraps around.
fn unravel(mut index: usize, sizes: &[usize]) -> [usize; 3] {
    let mut place = [0; 3];
    for (axis, size) in sizes.iter().enumerate().rev() {
        (place[axis], index) = (index % size, index / size);
    }
    place
}

fn moved<T: Float>(axis: &WindowAxis, output: usize, tap: usize, offset: T) -> f64 {
    axis.position(output, tap) as f64 + offset.to_f64().unwrap_or(f64::NAN)
}

/// Calls `visit` with the row-major index and the interpolation weight of each pixel around a position.
fn for_each_corner<T: Float>(sizes: &[usize], position: impl Fn(usize) -> f64, mut visit: impl FnMut(usize, T)) {
    for corner in 0..1usize << sizes.len() {
        let found = sizes.iter().enumerate().try_fold((0, 1.0), |(index, weight), (axis, &size)| {
            let exact = position(axis);
            let whole = exact.floor() + (corner >> axis & 1) as f64;
            (whole >= 0.0 && whole < size as f64)
                .then(|| (index * size + whole as usize, weight * (1.0 - (exact - whole).abs())))
        });
        if let Some((index, Some(weight))) = found.map(|(index, weight)| (index, T::from(weight))) {
            visit(index, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn taps_interpolate_and_fade_into_the_padding() {
        let op = DeformedWindows { kernel: vec![2], sliding: Sliding::default(), offset_groups: 1 };
        let input = Tensor::new(vec![4f32, 8.0], &[1, 1, 2]).unwrap();
        let offsets = Tensor::new(vec![0.25f32, 0.5], &[1, 2, 1]).unwrap();
        assert_eq!(run(&op, &[&input, &offsets]).unwrap()[0].to_vec::<f32>().unwrap(), [5.0, 4.0]);
    }
}
