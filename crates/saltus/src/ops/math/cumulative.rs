//! CumSum, CumProd and LogCumSumExp.

use saltus_kernels::math::{Cumulative, Running};

use super::operands::*;
use crate::ops::prelude::*;

/// Running totals of input 0 along the axis that input 1 holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Accumulate {
    /// What is totalled, and how.
    pub cumulative: Cumulative,
}

pub(super) fn build(node: &mut NodeBuilder, running: Running) -> Result<Vec<ValueId>> {
    let (exclusive, reverse) = (node.attribute_or("exclusive", false)?, node.attribute_or("reverse", false)?);
    node.apply(Accumulate { cumulative: Cumulative { running, exclusive, reverse } })
}

pub(super) fn build_log_sum_exp(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = Tensor::scalar(node.attribute_or("axis", 0i64)?);
    let inputs = [node.input(0)?, node.constant(axis)];
    let cumulative = Cumulative { running: Running::LogSumExp, exclusive: false, reverse: false };
    node.add_all(Accumulate { cumulative }, inputs)
}

impl Op for Accumulate {
    fn name(&self) -> &str {
        match self.cumulative.running {
            Running::Sum => "CumSum",
            Running::Product => "CumProd",
            Running::LogSumExp => "LogCumSumExp",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (x, axis) = (inputs.get(0)?, inputs.get(1)?);
        if self.cumulative.running == Running::LogSumExp { require_float(x.dtype) } else { require_number(x.dtype) }?;
        ensure!(axis.dtype.is_integer(), Type, "the axis must be an integer, but is {axis}");
        ensure!(axis.len().is_none_or(|len| len == 1), Shape, "expected one axis, got {axis}");
        if let Some((axis, rank)) = axis.i64s().zip(x.rank()) {
            resolve_axis(axis[0], rank)?;
        }
        Ok(vec![x.like(x.dtype)])
    }
}

impl Kernel for Accumulate {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let y = call.output(0)?;
        let axis = resolve_axis(call.input(1)?.to_i64s()?[0], y.rank())?;
        dispatch_number!(y.dtype(), T => self.cumulative.run::<T>(call.cpu(), axis, operand(call, 0)?, y.typed()?));
        Ok(())
    }
}
