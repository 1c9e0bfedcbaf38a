//! One form for each simple piece of arithmetic, so that later rules have fewer to know.

use super::algebra::{argument_of, as_binary, as_unary, scalar_beside, with_scalar};
use crate::ops::math::{Activation, Binary, Cast, Reduce, Reduction, Unary};
use crate::passes::prelude::*;

/// Adding a float zero stays, since it turns a negative zero positive.
pub(super) fn drop_neutral(patch: &mut Patch, node: &Node) -> Option<()> {
    let (function, x, number) = with_scalar(patch, node)?;
    require(match function {
        Binary::Mul | Binary::Div | Binary::Pow => number == 1.0,
        Binary::Add => number == 0.0 && patch.fact(x).dtype.is_integer(),
        Binary::Sub => number.to_bits() == 0,
        _ => false,
    })?;
    patch.replace(node.output(), x)
}

pub(super) fn to_unary(patch: &mut Patch, node: &Node) -> Option<()> {
    let (function, a, b) = as_binary(node)?;
    let dtype = patch.fact(a).dtype;
    require(dtype.is_float())?;
    let (unary, x) = match function {
        Binary::Mul if a == b => (Unary::Square, a),
        Binary::Div if scalar_beside(patch, a, b) == Some(1.0) => (Unary::Reciprocal, b),
        Binary::Max | Binary::Min | Binary::PRelu if dtype == DType::F32 => {
            let (_, x, number) = with_scalar(patch, node).filter(|found| !found.2.is_nan())?;
            let activation = match function {
                Binary::Max => clip(number as f32, f32::INFINITY),
                Binary::Min => clip(f32::NEG_INFINITY, number as f32),
                _ => Activation::LeakyRelu(number as f32),
            };
            (Unary::Activation(activation), x)
        }
        _ => return None,
    };
    let result = patch.add(unary, [x])?;
    patch.replace(node.output(), result)
}

fn clip(low: f32, high: f32) -> Activation {
    if (low, high) == (0.0, f32::INFINITY) { Activation::Relu } else { Activation::Clip { low, high } }
}

/// An upper bound on what has only a lower one.
pub(super) fn merge_clips(patch: &mut Patch, node: &Node) -> Option<()> {
    let &Unary::Activation(Activation::Clip { low: f32::NEG_INFINITY, high }) = node.op.downcast()? else {
        return None;
    };
    let raised = node.input(0).filter(|&raised| patch.uses(raised) == 1)?;
    let (low, x) = match as_unary(patch, raised)? {
        (Unary::Activation(Activation::Relu), x) => (0.0, x),
        (Unary::Activation(Activation::Clip { low, high: f32::INFINITY }), x) => (low, x),
        _ => return None,
    };
    let result = patch.add(Unary::Activation(clip(low, high)), [x])?;
    patch.replace(node.output(), result)
}

pub(super) fn small_power(patch: &mut Patch, node: &Node) -> Option<()> {
    let (Binary::Pow, x, exponent) = with_scalar(patch, node)? else { return None };
    let is_float = patch.fact(x).dtype.is_float();
    let steps: &[Unary] = match exponent {
        2.0 | 3.0 => &[Unary::Square],
        4.0 => &[Unary::Square, Unary::Square],
        0.5 => &[Unary::Sqrt],
        -0.5 => &[Unary::Sqrt, Unary::Reciprocal],
        -1.0 if is_float => &[Unary::Reciprocal],
        -2.0 if is_float => &[Unary::Reciprocal, Unary::Square],
        _ => return None,
    };
    let mut power = steps.iter().try_fold(x, |value, &step| patch.add(step, [value]))?;
    if exponent == 3.0 {
        power = patch.add(Binary::Mul, [power, x])?;
    }
    patch.replace(node.output(), power)
}

/// Whether every `from` is some `to`.
fn holds_all(to: DType, from: DType) -> bool {
    use DType::*;
    match (from, to) {
        (Bool, F16 | F32 | F64) | (F16 | BF16, F32 | F64) | (F32, F64) => true,
        (Bool, _) => to.is_integer(),
        (_, F32 | F64) => from.is_integer() && from.bits() <= to.bits() / 2,
        _ if from.is_integer() && to.is_integer() => {
            to.bits() > from.bits() && (to.is_signed_integer() || !from.is_signed_integer())
        }
        _ => false,
    }
}

pub(super) fn skip_exact_cast(patch: &mut Patch, node: &Node) -> Option<()> {
    let outer = node.op.downcast::<Cast>()?;
    let inner = patch.made_by::<Cast>(node.input(0)?)?;
    let (x, middle) = (inner.input(0)?, inner.op().to);
    let from = patch.fact(x).dtype;
    // Floats saturate where integers wrap, and print in another way.
    let acts_alike = outer.to != DType::String && (from.is_float() == middle.is_float() || !outer.to.is_integer());
    require(holds_all(middle, from) && (acts_alike || outer.to == from))?;
    let result = if outer.to == from { x } else { patch.add(outer.clone(), [x])? };
    patch.replace(node.output(), result)
}

pub(super) fn square_in_reduction(patch: &mut Patch, node: &Node) -> Option<()> {
    let reduce = node.op.downcast::<Reduce>()?;
    let reduction = match reduce.reduction {
        Reduction::Sum => Reduction::SumSquare,
        Reduction::Mean => Reduction::MeanSquare,
        _ => return None,
    };
    let mut inputs = node.inputs.clone();
    inputs[0] = Some(argument_of(patch, Unary::Square, node.input(0)?)?);
    let result = patch.add(Reduce { reduction, ..reduce.clone() }, inputs)?;
    patch.replace(node.output(), result)
}
