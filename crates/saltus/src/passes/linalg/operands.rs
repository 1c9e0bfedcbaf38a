//! Reshapes and axes that exporters put around a product, and that would hide it from other rules.

use crate::ops::linalg::MatMul;
use crate::ops::math::Binary;
use crate::ops::shape::Reshape;
use crate::passes::prelude::*;

/// `reshape(reshape(x, [-1, k])·w + b, [.., n])` is `x·w + b`: how a linear layer is exported as a Gemm.
pub(super) fn drop_flattening(patch: &mut Patch, node: &Node) -> Option<()> {
    node.op.downcast::<Reshape>()?;
    let flat_result = node.input(0)?;
    let (product, bias) = match patch.made_only_for_reader::<Binary>(flat_result) {
        Some(sum) if *sum.op() == Binary::Add => (sum.input(0)?, Some(sum.input(1)?)),
        _ => (flat_result, None),
    };
    let product = patch.made_only_for_reader::<MatMul>(product)?;
    let (flat, weights) = (product.input(0)?, product.input(1)?);
    let x = patch.made_by::<Reshape>(flat)?.input(0)?;
    let (([_, flat_depth], [_, columns]), (depth, leading)) =
        ((as_matrix(patch, flat)?, as_matrix(patch, weights)?), patch.fact(x).shape()?.split_last()?);
    require(*product.op() == MatMul::default() && product.input(2).is_none() && depth == flat_depth)?;
    require(patch.fact(node.output()).shape()?.split_last() == Some((columns, leading)))?;
    require(bias.is_none_or(|bias| patch.fact(bias).shape() == Some(std::slice::from_ref(columns))))?;
    let product = patch.add(MatMul::default(), [x, weights])?;
    let result = bias.map_or(Some(product), |bias| patch.add(Binary::Add, [product, bias]))?;
    patch.replace(node.output(), result)
}

fn as_matrix(graph: &Graph, value: ValueId) -> Option<&[Dim; 2]> {
    graph.fact(value).shape()?.try_into().ok()
}

/// Constant weights `[1, .., k, n]` become a matrix, which can be packed.
pub(super) fn drop_weight_batches(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = *node.op.downcast::<MatMul>()?;
    let weights = patch.constant(node.input(1)?)?;
    let (batches, matrix) = weights.shape().split_last_chunk::<2>()?;
    require(!batches.is_empty() && batches.iter().all(|&size| size == 1))?;
    require(patch.fact(node.input(0)?).rank()? >= weights.rank())?;
    let (matrix, mut inputs) = (weights.reshape(matrix).ok()?, node.inputs.clone());
    inputs[1] = Some(patch.add_constant(matrix));
    let product = patch.add(op, inputs)?;
    patch.replace(node.output(), product)
}
