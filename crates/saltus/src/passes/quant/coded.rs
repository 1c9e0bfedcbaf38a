//! Reading the parameters of quantisation and dequantisation.

use crate::graph::{Context, Op, evaluate};
use crate::ops::quant::{Coding, Dequantize, Granularity, Quantize};
use crate::passes::prelude::*;

/// The coding of a Quantize or a Dequantize node whose bytes all share a constant, ordinary scale and zero point.
pub(super) fn coding_of(patch: &Patch, node: &Node) -> Option<Coding> {
    let bytes = if node.op.downcast::<Quantize>().is_some() { node.output() } else { node.input(0)? };
    let (dtype, scale) = (patch.fact(bytes).dtype, patch.fact(node.input(1)?));
    require(matches!(dtype, DType::U8 | DType::I8) && scale.dtype == DType::F32)?;
    let zero = node.input(2).map_or(Some(0.0), |zero| patch.fact(zero).single())?;
    let scale = scale.single().filter(|scale| (1e-18..1e18).contains(scale))?;
    Some(Coding { scale: scale as f32, zero: zero as i32, signed: dtype == DType::I8 })
}

/// The coding of a node that is such a Quantize.
pub(super) fn quantises(patch: &Patch, node: &Node) -> Option<Coding> {
    node.op.downcast::<Quantize>().and_then(|_| coding_of(patch, node))
}

/// The bytes that `value` is dequantised from, and their coding.
pub(super) fn decoded(patch: &Patch, value: ValueId) -> Option<(ValueId, Coding)> {
    let node = patch.made_by::<Dequantize>(value)?;
    node.input(0).zip(coding_of(patch, &node))
}

/// Runs an operator now.
pub(super) fn computed(patch: &Patch, op: &dyn Op, inputs: Vec<Option<Tensor>>) -> Option<Tensor> {
    let inputs = inputs.into_iter().map(|input| input.map(Into::into));
    evaluate(op, inputs, &Context::new(patch.cpu)).ok()?.remove(0).into_tensor().ok()
}

/// `value` as a constant, if it is one or is dequantised from constants.
pub(super) fn constant(patch: &Patch, value: ValueId) -> Option<Tensor> {
    let Some(node) = patch.made_by::<Dequantize>(value) else { return patch.constant(value).cloned() };
    require(node.inputs.iter().flatten().all(|&input| patch.constant(input).is_some()))?;
    computed(patch, node.op(), node.inputs.iter().map(|input| patch.constant((*input)?).cloned()).collect())
}

pub(super) fn fold_constants(patch: &mut Patch, node: &Node) -> Option<()> {
    node.op.downcast::<Dequantize>()?;
    let values = constant(patch, node.output())?;
    let values = patch.add_constant(values);
    patch.replace(node.output(), values)
}

/// Kernels multiply unsigned inputs, and codes that are only ever dequantised may as well be 128 higher.
pub(super) fn make_unsigned(patch: &mut Patch, node: &Node) -> Option<()> {
    let coding = quantises(patch, node).filter(|coding| coding.signed)?;
    let readers: Vec<_> = patch.read_by::<Dequantize>(node.output()).collect();
    require(readers.len() == patch.uses(node.output()))?;
    require(readers.iter().all(|reader| coding_of(patch, reader) == Some(coding)))?;
    let zero = Some(patch.add_constant(Tensor::scalar((coding.zero + 128) as u8)));
    let codes = patch.add(Quantize::to(DType::U8), [node.input(0), node.input(1), zero])?;
    let values = patch.add(Dequantize(Granularity::TENSOR), [Some(codes), node.input(1), zero])?;
    readers.iter().try_for_each(|reader| patch.replace(reader.output(), values))
}
