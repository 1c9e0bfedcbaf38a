//! Scales, biases, activations and residuals move into the product before them.

use saltus_kernels::math::Activation;

use crate::ops::linalg::{Combine, MatMul};
use crate::ops::math::{Binary, Unary};
use crate::passes::prelude::*;

/// A `float32` product of matrices that only one node reads.
struct Product {
    op: MatMul,
    operands: [ValueId; 2],
    bias: Option<ValueId>,
    residual: Option<ValueId>,
    rank: usize,
    columns: Dim,
}

impl Product {
    fn of(patch: &Patch, value: ValueId) -> Option<Self> {
        let node = patch.made_only_for_reader::<MatMul>(value)?;
        let (operands, shape) = ([node.input(0)?, node.input(1)?], patch.fact(value).shape()?);
        require(patch.fact(value).dtype == DType::F32 && operands.iter().all(|&it| patch.fact(it).rank() >= Some(2)))?;
        let (bias, residual, columns) = (node.input(2), node.input(3), shape.last()?.clone());
        Some(Self { op: *node.op(), operands, bias, residual, rank: shape.len(), columns })
    }

    /// Each operand of `node` that is such a product, with the other operand, if that adds no axes.
    fn among_operands(patch: &Patch, node: &Node) -> impl Iterator<Item = (Self, ValueId)> {
        [(0, 1), (1, 0)].into_iter().filter_map(|(own, other)| {
            let (product, other) = (Self::of(patch, node.input(own)?)?, node.input(other)?);
            (patch.fact(other).rank()? <= product.rank).then_some((product, other))
        })
    }

    fn is_linear(&self) -> bool {
        self.op.activation == Activation::Identity && self.residual.is_none()
    }

    fn has_columns_of(&self, fact: &Fact) -> bool {
        fact.shape().and_then(<[Dim]>::last) == Some(&self.columns)
    }

    fn replace(self, patch: &mut Patch, node: &Node) -> Option<()> {
        let fused = patch.add(self.op, [Some(self.operands[0]), Some(self.operands[1]), self.bias, self.residual])?;
        patch.replace(node.output(), fused)
    }
}

/// `(x·w + b) * c` is `c·x·w + b * c`, and so for `/ c`.
pub(super) fn fuse_scale(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = *node.op.downcast::<Binary>().filter(|op| matches!(op, Binary::Mul | Binary::Div))?;
    let (mut product, factor) = Product::among_operands(patch, node).next()?;
    let value = patch.fact(factor).single()?;
    require(product.is_linear() && (op == Binary::Mul || node.input(1) == Some(factor)))?;
    product.op.alpha = (f64::from(product.op.alpha) * if op == Binary::Div { value.recip() } else { value }) as f32;
    require(product.op.alpha.is_normal())?;
    if let Some(bias) = product.bias {
        let factor = patch.scalar(value, DType::F32)?;
        product.bias = Some(patch.add(op, [bias, factor])?);
    }
    product.replace(patch, node)
}

/// `x·w + b`, where `b` has one element for each column.
pub(super) fn fuse_bias(patch: &mut Patch, node: &Node) -> Option<()> {
    require(node.op.downcast::<Binary>() == Some(&Binary::Add))?;
    let (mut product, bias) = Product::among_operands(patch, node).find(|(product, bias)| {
        let bias = patch.fact(*bias);
        let is_row = bias.shape().is_some_and(|shape| shape.iter().rev().skip(1).all(|size| *size == 1));
        product.is_linear() && is_row && product.has_columns_of(bias)
    })?;
    let bias = patch.reshape(bias, &[-1])?;
    product.bias = Some(product.bias.map_or(Some(bias), |first| patch.add(Binary::Add, [first, bias]))?);
    product.replace(patch, node)
}

/// `activation(x·w + b + r)`.
pub(super) fn fuse_activation(patch: &mut Patch, node: &Node) -> Option<()> {
    let &Unary::Activation(activation) = node.op.downcast::<Unary>()? else { return None };
    let mut product = Product::of(patch, node.input(0)?)?;
    require(product.op.activation == Activation::Identity)?;
    require(matches!(product.op.residual, None | Some(Combine::AddBefore)))?;
    product.op.activation = activation;
    product.replace(patch, node)
}

/// `activation(x·w + b) + r`, and `activation(x·w + b) * r` as in a gated linear unit.
pub(super) fn fuse_residual(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = *node.op.downcast::<Binary>().filter(|op| matches!(op, Binary::Add | Binary::Mul))?;
    let (mut product, residual) = Product::among_operands(patch, node)
        .find(|(product, residual)| product.residual.is_none() && product.has_columns_of(patch.fact(*residual)))?;
    product.residual = Some(residual);
    product.op.residual = Some(match (op, product.op.activation) {
        (Binary::Mul, _) => Combine::MultiplyAfter,
        (_, Activation::Identity) => Combine::AddBefore,
        _ => Combine::AddAfter,
    });
    product.replace(patch, node)
}
