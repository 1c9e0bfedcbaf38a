//! Gemm and FusedMatMul, which are built from transposes, a product and elementwise steps that rewrites fuse again.

use super::MatMul;
use crate::ops::math::{Binary, Cast};
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;

/// The version from which the left operand of Gemm need not be a matrix.
const ANY_RANK_SINCE: i64 = 29;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (alpha, beta) = (node.attribute_or("alpha", 1f32)?, node.attribute_or("beta", 1f32)?);
    node.ignore("broadcast");
    let (mut a, mut b) = (node.input(0)?, node.input(1)?);
    for (operand, may_have_any_rank) in [(a, node.opset >= ANY_RANK_SINCE), (b, false)] {
        let fact = node.fact(operand);
        ensure!(may_have_any_rank || fact.rank().is_none_or(|rank| rank == 2), Shape, "{fact} is not a matrix");
    }
    if node.attribute_or("transA", false)? {
        a = node.add(Transpose::last_two(node.fact(a).rank().unwrap_or(2)), [a])?;
    }
    if node.attribute_or("transB", false)? {
        b = node.add(Transpose::last_two(2), [b])?;
    }
    let operands = [a, b];
    let product = node.add(MatMul::default(), operands)?;
    let addend = node.optional(2).filter(|_| beta != 0.0);
    if let Some(addend) = addend {
        let (product, addend) = (node.fact(product), node.fact(addend));
        let stays = |(sum, own): (&Dim, &Dim)| *own == 1 || unify(sum, own).is_some();
        let fits =
            |(sum, own): (&[Dim], &[Dim])| own.len() <= sum.len() && sum.iter().rev().zip(own.iter().rev()).all(stays);
        ensure!(product.shape().zip(addend.shape()).is_none_or(fits), Shape, "cannot add {addend} to {product}");
    }

    // Integers meet a fractional factor as floats, and only the sum is truncated.
    let dtype = node.fact(product).dtype;
    let widens = dtype.is_integer() && [alpha, beta].iter().any(|factor| factor.fract() != 0.0 || *factor < 0.0);
    let mut term = |value, factor| {
        let value = if widens { node.add(Cast::to(DType::F64), [value])? } else { value };
        scaled(node, value, factor)
    };
    let (product, addend) = (term(product, alpha)?, addend.map(|addend| term(addend, beta)).transpose()?);
    let sum = addend.map_or(Ok(product), |addend| node.add(Binary::Add, [product, addend]))?;
    Ok(vec![if widens { node.add(Cast::to(dtype), [sum])? } else { sum }])
}

pub(super) fn build_fused(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let alpha = node.attribute_or("alpha", 1f32)?;
    let mut operand = |slot: usize, transposed: &str, rows_first: &str| {
        let (transposed, rows_first) = (node.attribute_or(transposed, false)?, node.attribute_or(rows_first, false)?);
        let value = node.input(slot)?;
        let rank = match node.fact(value).rank() {
            _ if !transposed && !rows_first => return Ok(value),
            Some(0 | 1) => return Ok(value),
            Some(rank) => rank,
            None => bail!(Shape, "the rank of input {slot} must be known for it to be transposed"),
        };
        let mut axes: Dims = (0..rank).collect();
        if rows_first {
            axes[..rank - 1].rotate_left(1);
        }
        if transposed {
            axes.swap(rank - 2, rank - 1);
        }
        node.add(Transpose::new(&axes), [value])
    };
    let operands = [operand(0, "transA", "transBatchA")?, operand(1, "transB", "transBatchB")?];
    let product = node.add(MatMul::default(), operands)?;
    Ok(vec![scaled(node, product, alpha)?])
}

fn scaled(node: &mut NodeBuilder, value: ValueId, factor: f32) -> Result<ValueId> {
    if factor == 1.0 {
        return Ok(value);
    }
    let factor = node.scalar(factor.into(), node.fact(value).dtype)?;
    node.add(Binary::Mul, [value, factor])
}
