//! Rewrites that move work into convolutions, or spare them some.

mod affine;
mod chain;
mod epilogue;
mod gated;
mod padding;
mod siblings;
#[cfg(test)]
mod tests;
mod upsampled;

use saltus_kernels::conv::WindowAxis;

use super::prelude::*;
use crate::ops::conv::{Conv, Padding, Sliding, conv_shape};

pub(super) const RULES: &[Rule] = &[
    Rule::new("fold zero padding into a window", Stage::Fuse, padding::fold),
    Rule::new("fold a scale or shift into the convolution before it", Stage::Fuse, affine::fold_backwards),
    Rule::new("fold a scale or shift into the convolution after it", Stage::Fuse, affine::fold_forwards),
    Rule::new("activate in a convolution", Stage::Fuse, epilogue::fuse_activation),
    Rule::new("combine a residual in a convolution", Stage::Fuse, epilogue::fuse_residual),
    Rule::new("mix channels before upsampling", Stage::Merge, upsampled::convolve_first),
    Rule::new("merge sibling convolutions", Stage::Merge, siblings::merge),
    Rule::new("gate a convolution's input as it is read", Stage::Finish, gated::fuse).cpu_only(),
    Rule::new("run convolutions in strips", Stage::Finish, chain::extend).cpu_only(),
    Rule::new("run small separable convolutions in a strip for each thread", Stage::Finish, chain::extend_small)
        .cpu_only(),
    Rule::new("run transposed convolutions in strips", Stage::Finish, chain::spread).cpu_only(),
    Rule::new("run branches and their join in strips", Stage::Finish, chain::fork).cpu_only(),
];

/// The weights of a convolution's node, if they are `float32` and they and any bias are constant.
fn constant_weights<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Tensor> {
    require(
        node.input(2).is_none_or(|bias| graph.constant(bias).is_some()) && graph.fact(node.output()).rank().is_some(),
    )?;
    graph.constant(node.input(1)?).filter(|weights| weights.dtype() == DType::F32 && !weights.is_empty())
}

/// Whether no window reaches outside the input.
fn is_unpadded(sliding: &Sliding, kernel: &[usize]) -> bool {
    let is_explicit = matches!(sliding.padding, Padding::Explicit(_));
    sliding.axes(kernel).all(|axis| axis.pads == [0, 0] && (is_explicit || axis.kernel == 1))
}

/// Whether each output pixel mixes all channels of the input pixel in its place, and nothing else.
fn is_pointwise(conv: &Conv, weights: &Tensor) -> bool {
    let is_point = |axis: WindowAxis| WindowAxis { dilation: 1, ..axis } == WindowAxis::POINT;
    conv.groups == 1 && conv.sliding.axes(&weights.shape()[2..]).all(is_point)
}

/// Whether a convolution's residual, if it has one, is sure to have the shape of the result, with no broadcast.
fn has_plain_residual(graph: &Graph, conv: &Conv, node: &Node) -> bool {
    let [Some(input), Some(weights), _, Some(residual)] = slots(node) else { return true };
    let result = conv_shape(&conv.sliding, conv.groups, graph.fact(input), graph.fact(weights));
    result.ok().flatten().is_some_and(|result| graph.fact(residual).shape() == Some(&result[..]))
}

/// The inputs of a convolution's node, with a slot for each that it can have.
fn slots(node: &Node) -> [Option<ValueId>; 4] {
    [0, 1, 2, 3].map(|slot| node.input(slot))
}
