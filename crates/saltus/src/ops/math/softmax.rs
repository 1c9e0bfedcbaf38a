//! Softmax, LogSoftmax and Hardmax.

use saltus_kernels::math::{self, Extreme};

use super::operands::*;
use crate::ops::prelude::*;

/// What a [`Softmax`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SoftmaxKind {
    /// Shares that add up to one.
    Plain,
    /// Their logarithms.
    Log,
    /// One for the first greatest element, and zero for the others.
    Hard,
}

/// Turns scores into shares along an axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Softmax {
    /// The axis, from the end if negative.
    pub axis: i64,
    /// What it gives.
    pub kind: SoftmaxKind,
    /// Whether the axis and all after it count as one, as before opset 13.
    pub flatten: bool,
}

pub(super) fn build(node: &mut NodeBuilder, kind: SoftmaxKind) -> Result<Vec<ValueId>> {
    let old = node.opset < 13;
    let axis = node.attribute_or("axis", if old { 1 } else { -1 })?;
    let is_last = axis == -1 || node.fact(node.input(0)?).rank().is_some_and(|rank| axis == rank as i64 - 1);
    node.apply(Softmax { axis, kind, flatten: old && !is_last })
}

impl Op for Softmax {
    fn name(&self) -> &str {
        match self.kind {
            SoftmaxKind::Plain => "Softmax",
            SoftmaxKind::Log => "LogSoftmax",
            SoftmaxKind::Hard => "Hardmax",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let x = inputs.get(0)?;
        require_float(x.dtype)?;
        x.rank().map(|rank| resolve_axis(self.axis, rank)).transpose()?;
        Ok(vec![x.like(x.dtype)])
    }
}

impl Softmax {
    /// The input and the output, with the axes that count as one merged.
    fn operands<'a, T: Element>(
        &self,
        call: &mut Call<'a>,
        axis: usize,
    ) -> Result<(math::Input<'a, T>, ViewMut<'a, T>)> {
        let (x, y) = (call.input(0)?.typed()?, call.output(0)?.typed()?);
        if !self.flatten {
            return Ok((x.into(), y));
        }
        let shape: Dims = x.shape()[..axis].iter().copied().chain([x.shape()[axis..].iter().product()]).collect();
        let merged = x.reshaped(&shape).map(Into::into).zip(y.reshaped(&shape));
        merged.ok_or_else(|| error!(Internal, "a flattened softmax needs row-major operands"))
    }
}

impl Kernel for Softmax {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if !self.flatten {
            follow_first(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, scores) = (call.cpu(), call.input(0)?);
        let (axis, log) = (resolve_axis(self.axis, scores.rank())?, self.kind == SoftmaxKind::Log);
        match (self.kind, scores.dtype()) {
            (SoftmaxKind::Hard, dtype) => dispatch!(dtype, [f32, f64], T => {
                let (x, y) = self.operands::<T>(call, axis)?;
                Extreme { greatest: true, last: false }.mark(cpu, axis, x, y);
                Ok(())
            }),
            (_, DType::F64) => self.operands(call, axis).map(|(x, y)| math::softmax_f64(cpu, axis, log, x, y)),
            _ => self.operands(call, axis).map(|(x, y)| math::softmax(cpu, axis, log, x, y)),
        }
    }
}
