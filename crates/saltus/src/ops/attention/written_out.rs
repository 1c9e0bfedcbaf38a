//! Attention from common operators, for `float64` and for models that read or change the scores.

use super::Attention;
use super::heads::*;
use crate::ops::linalg::MatMul;
use crate::ops::math::{
    Activation, Axes, Binary, Cast, Comparison, Reduce, Reduction, Softmax, SoftmaxKind, Unary, Where,
};
use crate::ops::prelude::*;
use crate::ops::shape::{Concat, Expand, Reshape, Transpose};

/// How far scores are on their way to weights.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Scaled, Self::Capped, Self::Masked, Self::Weights];
}

/// `left · right` for each head of `left`, where neighbouring heads share one of `right`.
pub(super) fn grouped_product(node: &mut NodeBuilder, left: ValueId, right: ValueId) -> Result<ValueId> {
    let reshaped = |node: &mut NodeBuilder, value, parts: &[ValueId]| {
        let shape = node.add(Concat { axis: 0 }, parts.iter().copied())?;
        node.add(Reshape::To { allow_zero: true }, [value, shape])
    };
    let by_group = [sizes(node, left, 0..1)?, sizes(node, right, 1..2)?, node.ints(&[-1]), sizes(node, left, 3..4)?];
    let by_head = [sizes(node, left, 0..3)?, sizes(node, right, 3..4)?];
    let stacked = reshaped(node, left, &by_group)?;
    let product = node.add(MatMul::default(), [stacked, right])?;
    reshaped(node, product, &by_head)
}

/// `scale · query · keyᵀ`.
pub(super) fn scaled_scores(
    node: &mut NodeBuilder,
    query: ValueId,
    key: ValueId,
    scale: Option<f32>,
) -> Result<ValueId> {
    let (dtype, transposed) = (node.fact(query).dtype, node.add(Transpose::last_two(4), [key])?);
    let products = grouped_product(node, query, transposed)?;
    if let Some(scale) = scale {
        let scale = node.scalar(scale.into(), dtype)?;
        return node.add(Binary::Mul, [products, scale]);
    }
    let depth = sizes(node, query, 3..4)?;
    let depth = node.add(Cast::to(dtype), [depth])?;
    let root = node.add(Unary::Sqrt, [depth])?;
    node.add(Binary::Div, [products, root])
}

/// The softmax of each row, or zeros where every score is -∞.
pub(super) fn weights_of(node: &mut NodeBuilder, scores: ValueId) -> Result<ValueId> {
    let dtype = node.fact(scores).dtype;
    let weights = node.add(Softmax { axis: -1, kind: SoftmaxKind::Plain, flatten: false }, [scores])?;
    let peaks =
        node.add(Reduce { reduction: Reduction::Max, axes: Axes::Listed(vec![-1]), keep_dims: true }, [scores])?;
    let (lowest, zero) = (node.scalar(f64::NEG_INFINITY, dtype)?, node.scalar(0.0, dtype)?);
    let is_masked = node.add(Comparison::Equal, [peaks, lowest])?;
    node.add(Where, [is_masked, zero, weights])
}

/// What [`super::standard::attend`] returns, for an operator that has no sinks and does not place its keys.
pub(super) fn write_out(
    node: &mut NodeBuilder,
    op: Attention,
    inputs: &[Option<ValueId>],
    shown: Option<Stage>,
) -> Result<Vec<ValueId>> {
    let input = |slot: usize| inputs.get(slot).copied().flatten();
    let required = |slot| input(slot).ok_or_else(|| error!(InvalidModel, "input {slot} is required, but missing"));
    let (query, mut key, mut value) = (required(0)?, required(1)?, required(2)?);
    let (dtype, queries) = (node.fact(query).dtype, position_count(node, query)?);
    let mut first_query = node.constant(Tensor::scalar(0i64));
    if let Some(past) = input(Attention::PAST_KEY) {
        first_query = position_count(node, past)?;
        key = node.add(Concat { axis: 2 }, [past, key])?;
        value = node.add(Concat { axis: 2 }, [required(Attention::PAST_VALUE)?, value])?;
    }
    let keys = position_count(node, key)?;
    let key_numbers = count_up(node, keys)?;
    let mut conditions = Vec::new();
    if let Some(lengths) = input(Attention::LENGTHS) {
        let lengths = reshape(node, lengths, &[-1, 1, 1, 1])?;
        first_query = node.add(Binary::Sub, [lengths, queries])?;
        conditions.push(node.add(Comparison::Less, [key_numbers, lengths])?);
    }
    let query_numbers = count_up(node, queries)?;
    let query_numbers = unsqueeze(node, query_numbers, &[1])?;
    let positions = node.add(Binary::Add, [query_numbers, first_query])?;
    for (reach, operands) in [(op.window.before, [positions, key_numbers]), (op.window.after, [key_numbers, positions])]
    {
        if let Some(reach) = reach {
            let distance = node.add(Binary::Sub, operands)?;
            conditions.push(with_integer(node, Comparison::LessOrEqual, distance, reach as i64)?);
        }
    }

    let scaled = scaled_scores(node, query, key, op.scale)?;
    let capped = op.cap.map_or(Ok(scaled), |cap| capped(node, scaled, cap))?;
    let mask = input(Attention::MASK).map(|mask| padded(node, mask, keys)).transpose()?;
    let mut masked = sum(node, Some(capped), mask)?.unwrap_or(capped);
    for is_visible in conditions {
        let lowest = node.scalar(f64::NEG_INFINITY, dtype)?;
        masked = node.add(Where, [is_visible, masked, lowest])?;
    }
    let (weights, wide_value) = (weights_of(node, masked)?, Cast::if_needed(node, value, dtype)?);
    let mut outputs = vec![grouped_product(node, weights, wide_value)?, key, value];
    outputs.extend(shown.map(|stage| [scaled, capped, masked, weights][stage as usize]));
    Ok(outputs)
}

fn capped(node: &mut NodeBuilder, scores: ValueId, cap: f32) -> Result<ValueId> {
    let cap = node.scalar(cap.into(), node.fact(scores).dtype)?;
    let shrunk = node.add(Binary::Div, [scores, cap])?;
    let bounded = node.add(Unary::Activation(Activation::Tanh), [shrunk])?;
    node.add(Binary::Mul, [bounded, cap])
}

/// `mask` with -∞ for the keys past its end, unless it has one column for all.
fn padded(node: &mut NodeBuilder, mask: ValueId, keys: ValueId) -> Result<ValueId> {
    if node.fact(mask).rank() == Some(0) || node.fact(mask).size(-1) == Some(1) {
        return Ok(mask);
    }
    let (leading, width) =
        (sizes(node, mask, std::ops::Range { start: 0, end: -1 })?, sizes(node, mask, -1..i64::MAX)?);
    let missing = node.add(Binary::Sub, [keys, width])?;
    let shape = node.add(Concat { axis: 0 }, [leading, missing])?;
    let lowest = node.scalar(f64::NEG_INFINITY, node.fact(mask).dtype)?;
    let padding = node.add(Expand, [lowest, shape])?;
    node.add(Concat { axis: -1 }, [mask, padding])
}
