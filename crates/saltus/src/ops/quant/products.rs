//! The operators that multiply or convolve bytes, each built around exact integer sums.

use super::wrapped::quantised;
use super::{DynamicQuantize, IntegerProduct, is_byte, reshaped};
use crate::ops::conv::Conv;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Binary, Cast};
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;

/// Bytes, and their zero points.
type Operand = (ValueId, Option<ValueId>);

fn operand(node: &NodeBuilder, bytes: usize, zeros: usize) -> Result<Operand> {
    Ok((node.input(bytes)?, node.optional(zeros)))
}

/// A parameter of the left operand, in which a list has an element for each row.
fn by_rows(node: &mut NodeBuilder, parameter: ValueId) -> Result<ValueId> {
    match node.fact(parameter) {
        fact if fact.len() == Some(1) => reshaped(node, parameter, &[]),
        fact if fact.rank() == Some(1) => reshaped(node, parameter, &[-1, 1]),
        _ => Ok(parameter),
    }
}

/// Adds the matrix product of two operands less their zero points, as `int32` or `float32`.
fn sums(node: &mut NodeBuilder, (a, a_zero): Operand, (b, b_zeros): Operand, dtype: DType) -> Result<ValueId> {
    let (left, right) = (node.fact(a), node.fact(b));
    ensure!(is_byte(left.dtype) && is_byte(right.dtype), Type, "expected bytes, got {left} and {right}");
    let is_single = |zero: Option<ValueId>| zero.is_none_or(|zero| node.fact(zero).len() == Some(1));
    let is_list = b_zeros.is_some_and(|zeros| node.fact(zeros).rank() == Some(1));
    if right.rank() == Some(2) && is_single(a_zero) && (is_single(b_zeros) || is_list) {
        let sums = node.add(IntegerProduct::default(), [Some(a), Some(b), a_zero, b_zeros])?;
        return Cast::if_needed(node, sums, dtype);
    }
    // Batches of matrices, and a zero point for each row, take the general product.
    let a_zero = a_zero.map(|zero| by_rows(node, zero)).transpose()?;
    let mut centred = |bytes: ValueId, zeros: Option<ValueId>| {
        let wide = node.add(Cast::to(dtype), [bytes])?;
        let zeros = zeros.map(|zeros| node.add(Cast::to(dtype), [zeros])).transpose()?;
        zeros.map_or(Ok(wide), |zeros| node.add(Binary::Sub, [wide, zeros]))
    };
    let operands = [centred(a, a_zero)?, centred(b, b_zeros)?];
    node.add(MatMul::default(), operands)
}

/// Adds `sums · a_scale · b_scales + bias`.
fn scaled(
    node: &mut NodeBuilder,
    sums: ValueId,
    [a_scale, b_scales]: [ValueId; 2],
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let a_scale = by_rows(node, a_scale)?;
    let scales = [Cast::if_needed(node, a_scale, DType::F32)?, Cast::if_needed(node, b_scales, DType::F32)?];
    let factor = node.add(Binary::Mul, scales)?;
    let product = node.add(Binary::Mul, [sums, factor])?;
    let bias = bias.map(|bias| Cast::if_needed(node, bias, DType::F32)).transpose()?;
    bias.map_or(Ok(product), |bias| node.add(Binary::Add, [product, bias]))
}

pub(super) fn matmul_integer(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    Ok(vec![sums(node, operand(node, 0, 2)?, operand(node, 1, 3)?, DType::I32)?])
}

pub(super) fn linear_matmul(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let sums = sums(node, operand(node, 0, 2)?, operand(node, 3, 5)?, DType::F32)?;
    let values = scaled(node, sums, [node.input(1)?, node.input(4)?], None)?;
    quantised(node, values, 6, node.input(0)?)
}

pub(super) fn matmul_to_float(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let sums = sums(node, operand(node, 0, 4)?, operand(node, 1, 5)?, DType::F32)?;
    let values = scaled(node, sums, [node.input(2)?, node.input(3)?], node.optional(6))?;
    Ok(vec![Cast::if_needed(node, values, node.fact(node.input(2)?).dtype)?])
}

pub(super) fn dynamic_matmul(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let a = node.add_all(DynamicQuantize, [node.input(0)?])?;
    let sums = sums(node, (a[0], Some(a[2])), operand(node, 1, 3)?, DType::F32)?;
    Ok(vec![scaled(node, sums, [a[1], node.input(2)?], node.optional(4))?])
}

pub(super) fn gemm(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut matrix = |slot: usize, attribute: &str| {
        let axes = if node.attribute_or(attribute, false)? { [1, 0] } else { [0, 1] };
        Ok::<_, Error>((node.add(Transpose::new(&axes), [node.input(slot)?])?, node.optional(slot + 2)))
    };
    let (a, b) = (matrix(0, "transA")?, matrix(3, "transB")?);
    let mut sums = sums(node, a, b, DType::I32)?;
    if let Some(bias) = node.optional(6) {
        sums = node.add(Binary::Add, [sums, bias])?;
    }
    let (sums, alpha) = (node.add(Cast::to(DType::F32), [sums])?, node.attribute_or("alpha", 1f32)?);
    let alpha = node.scalar(alpha.into(), DType::F32)?;
    let a_scale = node.add(Binary::Mul, [alpha, node.input(1)?])?;
    let values = scaled(node, sums, [a_scale, node.input(4)?], None)?;
    if node.optional(7).is_some() { quantised(node, values, 7, a.0) } else { Ok(vec![values]) }
}

pub(super) fn conv_integer(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = IntegerProduct { conv: Some(Conv::from_attributes(node, 1)?), ..IntegerProduct::default() };
    node.add_all(op, [0, 1, 2, 3].map(|slot| node.optional(slot)))
}

pub(super) fn linear_conv(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = IntegerProduct { conv: Some(Conv::from_attributes(node, 3)?), ..IntegerProduct::default() };
    let mut scale = |slot: usize| Cast::if_needed(node, node.input(slot)?, DType::F32);
    let scales = [Some(scale(1)?), Some(scale(4)?)];
    let values = node.add(op, [0, 3, 2, 5, 8].map(|slot| node.optional(slot)).into_iter().chain(scales))?;
    quantised(node, values, 6, node.input(0)?)
}
