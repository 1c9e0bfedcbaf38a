//! Products with weights in blocks, and what moves into them.

use saltus_kernels::quant::{BlockFormat, Operands};

use super::coded::computed;
use super::epilogue::operands;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Activation, Binary, Cast, Unary};
use crate::ops::quant::{BlockMatMul, Dequantize, Pack, Packing};
use crate::ops::shape::Transpose;
use crate::passes::prelude::*;

/// Smaller weights are quicker as floats, and take little memory either way.
const MIN_WEIGHTS: usize = 1 << 16;

/// `x · dequantize(w)`, where the weights are quantised in blocks along their depth, needs no copy of them as floats.
pub(super) fn keep_in_blocks(patch: &mut Patch, node: &Node) -> Option<()> {
    require(node.op.downcast() == Some(&MatMul::default()) && node.input(2).is_none())?;
    let w = patch.made_only_for_reader::<Dequantize>(node.input(1)?)?;
    let (codes, block) = (patch.constant(w.input(0)?)?.clone(), w.op().0.block);
    let (&[depth, columns], dtype) = (codes.shape(), codes.dtype()) else { return None };
    require(
        dtype.is_integer()
            && dtype.bits() <= 8
            && codes.len() >= MIN_WEIGHTS
            && patch.fact(w.output()).dtype == DType::F32,
    )?;
    require(
        resolve_axis(w.op().0.axis, 2).ok()? == 0
            && block > 0
            && block.is_multiple_of(16)
            && depth.is_multiple_of(block),
    )?;
    let format = BlockFormat { depth, columns, block, bits: dtype.bits() };
    require(
        w.inputs[1..]
            .iter()
            .flatten()
            .all(|&it| patch.constant(it).is_some_and(|it| it.shape() == [format.blocks(), columns])),
    )?;

    let centre = if dtype.is_signed_integer() { 1u8 << (format.bits - 1) } else { 0 };
    let unsigned = |patch: &Patch, codes: Tensor| {
        let bytes = computed(patch, &Cast::to(DType::U8), vec![Some(codes)])?;
        computed(patch, &Binary::Add, vec![Some(bytes), Some(Tensor::scalar(centre))])
    };
    let zeros =
        w.input(2).map_or(Tensor::zeros(dtype, &[format.blocks(), columns]).ok(), |it| patch.constant(it).cloned())?;
    let zeros = unsigned(patch, zeros)?.cast(DType::F32, patch.cpu).ok()?;
    let pack = Pack { packing: Packing { axis: 0, ..Packing::of_bits(format.bits) }, to: DType::U8 };
    let codes = computed(patch, &pack, vec![Some(unsigned(patch, codes)?)])?;
    let matrix = [patch.add_constant(codes), w.input(1)?, patch.add_constant(zeros)];
    let matrix = matrix.map(|part| patch.add(Transpose::last_two(2), [part]));
    let op = BlockMatMul { format, operands: Operands::Floats, activation: Activation::Identity };
    let product = patch.add(op, [node.input(0)].into_iter().chain(matrix))?;
    patch.replace(node.output(), product)
}

/// A product that is not gated and that only one node reads, with its inputs up to the bias.
fn product(patch: &Patch, value: ValueId) -> Option<(BlockMatMul, [Option<ValueId>; BlockMatMul::VALUES])> {
    let node =
        patch.made_only_for_reader::<BlockMatMul>(value).filter(|node| node.input(BlockMatMul::VALUES).is_none())?;
    Some((*node.op(), std::array::from_fn(|slot| node.input(slot))))
}

pub(super) fn fuse_bias(patch: &mut Patch, node: &Node) -> Option<()> {
    let ((op, mut inputs), bias) =
        operands(node, Binary::Add).find_map(|(own, bias)| Some((product(patch, own)?, bias)))?;
    require(op.activation == Activation::Identity && patch.fact(bias).sizes()?[..] == [op.format.columns])?;
    require(inputs[BlockMatMul::BIAS].replace(bias).is_none())?;
    let fused = patch.add(op, inputs)?;
    patch.replace(node.output(), fused)
}

pub(super) fn fuse_activation(patch: &mut Patch, node: &Node) -> Option<()> {
    let &Unary::Activation(activation) = node.op.downcast()? else { return None };
    let (op, inputs) = product(patch, node.input(0)?).filter(|(op, _)| op.activation == Activation::Identity)?;
    let fused = patch.add(BlockMatMul { activation, ..op }, inputs)?;
    patch.replace(node.output(), fused)
}

/// `activation(x · gate) * (x · values)`.
pub(super) fn join_gate(patch: &mut Patch, node: &Node) -> Option<()> {
    let (op, gate, values) = operands(node, Binary::Mul).find_map(|(gate, values)| {
        let ((op, gate), (plain, values)) = (product(patch, gate)?, product(patch, values)?);
        let is_alike = plain == BlockMatMul { activation: Activation::Identity, ..op } && gate[0] == values[0];
        (is_alike && values[BlockMatMul::BIAS].is_none()).then_some((op, gate, values))
    })?;
    let joined =
        patch.add(op, gate.into_iter().chain(values[BlockMatMul::WEIGHTS..BlockMatMul::BIAS].iter().copied()))?;
    patch.replace(node.output(), joined)
}
