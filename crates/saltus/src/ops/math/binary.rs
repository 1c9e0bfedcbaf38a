//! Arithmetic on two tensors.

use saltus_kernels::math::{self, Binary};

use super::Cast;
use super::operands::*;
use crate::ops::prelude::*;

impl Op for Binary {
    fn name(&self) -> &str {
        variant_name!(self, Binary: Add Sub Mul Div Pow Min Max Mod Rem PRelu And Or Xor ShiftLeft ShiftRight)
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..2)?;
        if !(dtype == DType::Bool && matches!(self, Self::And | Self::Or | Self::Xor | Self::Min | Self::Max)) {
            require_number(dtype)?;
            ensure!(!self.is_bitwise() || dtype.is_integer(), Type, "expected integers, got {dtype}");
        }
        let result = broadcast_inputs(inputs, 2, dtype)?;
        Ok(vec![track(inputs, result, |[a, b]| on_sizes(*self, a, b))])
    }
}

fn on_sizes(function: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
    if let Some((a, b)) = a.known().zip(b.known()) {
        return Some(function.apply(a, b).into());
    }
    // Truncating and rounding down agree when nothing is negative.
    let divides = || a.is_at_least(0) && b.is_at_least(1);
    match function {
        Binary::Add => Some(a + b),
        Binary::Sub => Some(a - b),
        Binary::Mul => Some(a * b),
        Binary::Min => Some(a.at_most(b)),
        Binary::Max => Some(a.at_least(b)),
        Binary::Div if divides() => Some(a.div_floor(b)),
        Binary::Rem if divides() => Some(a - a.div_floor(b) * b),
        Binary::Mod if b.is_at_least(1) => Some(a - a.div_floor(b) * b),
        _ => None,
    }
}

impl Kernel for Binary {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_or_overwrite(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let y = call.output(0)?;
        dispatch_number!(as_number(y.dtype()), T => {
            math::binary::<T>(call.cpu(), *self, operand(call, 0)?, operand(call, 1)?, y.bits()?);
        });
        Ok(())
    }
}

/// Folds `function` over any number of inputs.
pub(super) fn build_variadic(node: &mut NodeBuilder, function: Binary) -> Result<Vec<ValueId>> {
    let mut total = node.input(0)?;
    for slot in 1..node.inputs().len() {
        total = node.add(function, [total, node.input(slot)?])?;
    }
    Ok(vec![total])
}

pub(super) fn build_mean(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let sum = build_variadic(node, Binary::Add)?[0];
    let count = node.scalar(node.inputs().len() as f64, node.fact(sum).dtype)?;
    node.add_all(Binary::Div, [sum, count])
}

pub(super) fn build_mod(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let truncates = node.attribute_or("fmod", false)?;
    node.apply(if truncates { Binary::Rem } else { Binary::Mod })
}

pub(super) fn build_shift(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    match node.required::<String>("direction")?.as_str() {
        "LEFT" => node.apply(Binary::ShiftLeft),
        "RIGHT" => node.apply(Binary::ShiftRight),
        other => bail!(InvalidModel, "attribute direction is {other:?}, but must be LEFT or RIGHT"),
    }
}

/// Base and exponent may differ in type. They meet in one that loses nothing of either.
pub(super) fn build_pow(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let (result, other) = (node.fact(base).dtype, node.fact(exponent).dtype);
    if result == other {
        return node.apply(Binary::Pow);
    }
    require_number(result).and(require_number(other))?;
    let small_whole = |value: &f64| value.fract() == 0.0 && value.abs() <= 256.0;
    let is_small_whole = node.fact(exponent).f64s().is_some_and(|values| values.iter().all(small_whole));
    let common = match result.is_float() {
        true if is_small_whole => result,
        true if result != DType::F64 && other.bits() <= if other.is_float() { 32 } else { 16 } => DType::F32,
        false if is_small_whole || other.is_integer() => DType::I64,
        _ => DType::F64,
    };
    let operands = [Cast::if_needed(node, base, common)?, Cast::if_needed(node, exponent, common)?];
    let power = node.add(Binary::Pow, operands)?;
    Ok(vec![Cast::if_needed(node, power, result)?])
}
