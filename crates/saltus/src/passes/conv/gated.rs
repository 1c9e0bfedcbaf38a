//! Scaling each channel of each sample, as squeeze-and-excitation does, moves into the pointwise convolution after it.

use super::{constant_weights, has_plain_residual, slots};
use crate::ops::conv::{Conv, GatedConv};
use crate::ops::math::Binary;
use crate::passes::prelude::*;

pub(super) fn fuse(patch: &mut Patch, node: &Node) -> Option<()> {
    let (conv, [input, weights, bias, residual]) = (node.op.downcast::<Conv>()?, slots(node));
    let product = patch.made_only_for_reader::<Binary>(input?).filter(|it| *it.op() == Binary::Mul)?;
    let (a, b) = (product.input(0)?, product.input(1)?);
    let gates_image =
        |&(image, gates): &(ValueId, ValueId)| match (patch.fact(image).shape(), patch.fact(gates).shape()) {
            (Some(image), Some(gates)) if image.len() > 2 && image.len() == gates.len() => {
                image[..2] == gates[..2] && gates[2..].iter().all(|size| *size == 1)
            }
            _ => false,
        };
    let (image, gates) = [(a, b), (b, a)].into_iter().find(gates_image)?;
    require(constant_weights(patch, node).is_some() && has_plain_residual(patch, conv, node))?;
    let output = patch.add(GatedConv { conv: conv.clone() }, [Some(image), weights, bias, residual, Some(gates)])?;
    patch.replace(node.output(), output)
}
