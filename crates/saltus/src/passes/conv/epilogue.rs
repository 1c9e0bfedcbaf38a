//! Activations and residuals are applied while a convolution's results are still in the cache.

use saltus_kernels::matmul::Combine;

use super::slots;
use crate::ops::conv::{Conv, ConvTranspose};
use crate::ops::math::{Activation, Binary, Unary};
use crate::passes::prelude::*;

pub(super) fn fuse_activation(patch: &mut Patch, node: &Node) -> Option<()> {
    let (&Unary::Activation(activation), input) = (node.op.downcast()?, node.input(0)?) else { return None };
    let output = if let Some(conv) = patch.made_only_for_reader::<ConvTranspose>(input) {
        require(conv.op().activation == Activation::Identity)?;
        patch.add(ConvTranspose { activation, ..conv.op().clone() }, conv.inputs.clone())?
    } else {
        let conv = patch.made_only_for_reader::<Conv>(input)?;
        let comes_last = conv.op().residual.is_none_or(|combine| combine == Combine::AddBefore);
        require(conv.op().activation == Activation::Identity && comes_last)?;
        patch.add(Conv { activation, ..conv.op().clone() }, conv.inputs.clone())?
    };
    patch.replace(node.output(), output)
}

pub(super) fn fuse_residual(patch: &mut Patch, node: &Node) -> Option<()> {
    let (&function, a, b) = (node.op.downcast()?, node.input(0)?, node.input(1)?);
    let (conv, residual) = [(a, b), (b, a)].into_iter().find_map(|(result, other)| {
        let conv = patch.made_only_for_reader::<Conv>(result).filter(|conv| conv.op().residual.is_none())?;
        is_alike(patch.fact(result), patch.fact(other))?.then_some((conv, other))
    })?;
    let combine = match function {
        Binary::Add if conv.op().is_linear() => Combine::AddBefore,
        Binary::Add => Combine::AddAfter,
        Binary::Mul => Combine::MultiplyAfter,
        _ => return None,
    };
    let [input, weights, bias, _] = slots(&conv);
    let output =
        patch.add(Conv { residual: Some(combine), ..conv.op().clone() }, [input, weights, bias, Some(residual)])?;
    patch.replace(node.output(), output)
}

/// Whether `other` has the channels of `result`, and is not known to be longer or likely to be.
fn is_alike(result: &Fact, other: &Fact) -> Option<bool> {
    let (shape, other_shape) = (result.shape()?, other.shape()?);
    let is_repeated = |(size, other): (&Dim, &Dim)| *size == 1 && *other != 1;
    let same_channels = shape.len() == other_shape.len() && result.size(1)? == other.size(1)?;
    Some(same_channels && !shape.iter().zip(other_shape).any(is_repeated))
}
