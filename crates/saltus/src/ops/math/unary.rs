//! Functions and tests of one element.

use saltus_kernels::math::{self, Activation, Binary, Unary};

use super::operands::*;
use crate::ops::prelude::*;

impl Op for Unary {
    fn name(&self) -> &str {
        variant_name!(self, Unary:
            Neg Abs Sign Square Sqrt Reciprocal Floor Ceil Round Exp Expm1 Log Log1p Erf Sin Cos Tan Asin Acos Atan Sinh
            Cosh Asinh Acosh Atanh Softplus Softsign Mish Elu ThresholdedRelu Shrink Not BitNot;
            Self::Activation(activation) => variant_name!(activation, Activation:
                Identity Relu LeakyRelu Clip Sigmoid Tanh Silu HardSigmoid HardSwish Gelu GeluTanh QuickGelu))
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.get(0)?.dtype;
        if (*self, dtype) != (Self::Not, DType::Bool) {
            require_number(dtype)?;
        }
        ensure!(*self != Self::BitNot || dtype.is_integer(), Type, "expected integers, got {dtype}");
        let result = broadcast_inputs(inputs, 1, dtype)?;
        Ok(vec![track(inputs, result, |[x]| match (self, x.known()) {
            (Self::Not, Some(x)) => Some(i64::from(x == 0).into()),
            (Self::Neg, Some(x)) => Some(x.wrapping_neg().into()),
            (Self::Neg, None) => Some(Dim::from(0) - x),
            (Self::Abs, None) => x.is_at_least(0).then(|| x.clone()),
            _ => None,
        })])
    }
}

impl Kernel for Unary {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_or_overwrite(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let y = call.output(0)?;
        dispatch_number!(as_number(y.dtype()), T => math::unary::<T>(call.cpu(), *self, operand(call, 0)?, y.bits()?));
        Ok(())
    }
}

/// Tells which floats are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Classify {
    /// True for NaN.
    Nan,
    /// True for the infinities that are asked for.
    Infinite {
        /// Whether plus infinity counts.
        positive: bool,
        /// Whether minus infinity counts.
        negative: bool,
    },
}

impl Op for Classify {
    fn name(&self) -> &str {
        if *self == Self::Nan { "IsNaN" } else { "IsInf" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        require_float(inputs.get(0)?.dtype)?;
        Ok(vec![broadcast_inputs(inputs, 1, DType::Bool)?])
    }
}

impl Kernel for Classify {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_inputs(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x, y) = (call.cpu(), call.input(0)?, call.output(0)?.bits()?);
        dispatch!(x.dtype(), [f32, f64], T => math::map(cpu, 1, x.typed::<T>()?.into(), y, |x, y: &mut [u8]| {
            saltus_kernels::dispatch!(cpu.isa, |_| match *self {
                Self::Nan => math::each(x, y, |x| x.is_nan().into()),
                Self::Infinite { positive, negative } => {
                    math::each(x, y, |x| (positive & (x == T::INFINITY) | negative & (x == T::NEG_INFINITY)).into());
                }
            });
        }));
        Ok(())
    }
}

pub(super) fn build_classify(node: &mut NodeBuilder, op: Classify) -> Result<Vec<ValueId>> {
    let mut x = node.input(0)?;
    if node.fact(x).dtype.bits() <= 8 {
        x = node.add(super::Cast::to(DType::F32), [x])?;
    }
    node.add_all(op, [x])
}

pub(super) fn build_is_inf(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (positive, negative) =
        (node.attribute_or("detect_positive", true)?, node.attribute_or("detect_negative", true)?);
    build_classify(node, Classify::Infinite { positive, negative })
}

pub(super) fn build_clip(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut x = node.input(0)?;
    let dtype = node.fact(x).dtype;
    let mut bound = |slot, name| match node.attribute::<f32>(name)? {
        Some(bound) => node.scalar(bound.into(), dtype).map(Some),
        None => Ok(node.optional(slot)),
    };
    let (low, high) = (bound(1, "min")?, bound(2, "max")?);
    let constant = |bound: Option<ValueId>, default: f32| match bound {
        Some(bound) => node.fact(bound).single().filter(|&b| f64::from(b as f32) == b).map(|b| b as f32),
        None => Some(default),
    };
    if let Some((low, high)) = constant(low, f32::NEG_INFINITY).zip(constant(high, f32::INFINITY))
        && dtype.is_float()
    {
        return node.add_all(Unary::Activation(Activation::Clip { low, high }), [x]);
    }
    for (function, bound) in [(Binary::Max, low), (Binary::Min, high)] {
        if let Some(bound) = bound {
            x = node.add(function, [x, bound])?;
        }
    }
    Ok(vec![x])
}
