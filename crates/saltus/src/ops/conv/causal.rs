//! CausalConvWithState, as a depthwise convolution over the past and the input joined.

use saltus_kernels::math::Activation;

use super::{Conv, Sliding};
use crate::ops::prelude::*;
use crate::ops::shape::{Concat, Expand, ShapeOf, Slice};

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let activations = [("none", Activation::Identity), ("silu", Activation::Silu), ("swish", Activation::Silu)];
    let (activation, dilation) = (node.choice("activation", &activations)?, node.attribute_or("dilation", 1)?);
    let (input, weights) = (node.input(0)?, node.input(1)?);
    let Some(&[channels, 1, taps]) = node.fact(weights).sizes().as_deref() else {
        bail!(Shape, "the weights must have a fixed shape [channels, 1, taps], but are {}", node.fact(weights));
    };
    let sliding = Sliding { dilations: vec![dilation], ..Sliding::default() };
    sliding.check(&[taps])?;
    let history = ((taps - 1) * dilation) as i64;
    let past = match node.optional(3) {
        Some(past) => past,
        None => {
            let sizes = [node.add(ShapeOf { start: 0, end: 2, product: false }, [input])?, node.ints(&[history])];
            let inputs = [node.scalar(0.0, node.fact(input).dtype)?, node.add(Concat { axis: 0 }, sizes)?];
            node.add(Expand, inputs)?
        }
    };
    let fits = node.fact(past).size(2).is_none_or(|len| len as i64 == history);
    ensure!(fits, Shape, "the state must hold {history} samples, but is {}", node.fact(past));
    let joined = node.add(Concat { axis: 2 }, [past, input])?;
    let conv = Conv { activation, ..Conv::new(sliding, channels.max(1)) };
    let output = node.add(conv, [Some(joined), Some(weights), node.optional(2)])?;
    let [start, end, axis] = [-history, if history == 0 { 0 } else { i64::MAX }, 2].map(|it| node.ints(&[it]));
    Ok(vec![output, node.add(Slice, [joined, start, end, axis])?])
}
