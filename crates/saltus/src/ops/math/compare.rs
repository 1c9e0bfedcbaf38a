//! Comparisons, and choosing by their results.

use saltus_kernels::math::{self, Comparison};

use super::operands::*;
use crate::ops::prelude::*;

impl Op for Comparison {
    fn name(&self) -> &str {
        variant_name!(self, Comparison: Equal NotEqual Less LessOrEqual Greater GreaterOrEqual)
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..2)?;
        if dtype != DType::String {
            require_number(as_number(dtype))?;
        }
        let result = broadcast_inputs(inputs, 2, DType::Bool)?;
        Ok(vec![track(inputs, result, |[a, b]| {
            // The signs that `a - b` may have. The answer is known if they all agree on it.
            let possible = match a.known().zip(b.known()) {
                Some((a, b)) => [a < b, a == b, a > b],
                None => [!a.is_at_least(b), !a.is_at_least(b + 1) && !b.is_at_least(a + 1), !b.is_at_least(a)],
            };
            let mut answers = (-1..=1).zip(possible).filter(|&(_, may)| may).map(|(sign, _)| self.holds(sign, 0));
            let answer = answers.next()?;
            answers.all(|other| other == answer).then(|| i64::from(answer).into())
        })])
    }
}

impl Kernel for Comparison {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if !holds_strings(arrangement) {
            follow_inputs(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (dtype, y) = (call.input(0)?.dtype(), call.output(0)?);
        if dtype == DType::String {
            let (a, b) = (spread::<String>(call, 0, &y)?, spread::<String>(call, 1, &y)?);
            y.into_slice()?.iter_mut().zip(a.iter().zip(b.iter())).for_each(|(y, (a, b))| *y = self.holds(a, b));
            return Ok(());
        }
        dispatch_number!(as_number(dtype), T => {
            math::compare::<T>(call.cpu(), *self, operand(call, 0)?, operand(call, 1)?, y.bits()?);
        });
        Ok(())
    }
}

/// Takes input 1 where input 0 is true, and input 2 elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Where;

impl Op for Where {
    fn name(&self) -> &str {
        "Where"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let condition = inputs.get(0)?;
        ensure!(condition.dtype == DType::Bool, Type, "the condition must be bool, but is {condition}");
        let result = broadcast_inputs(inputs, 3, inputs.common_dtype(1..3)?)?;
        Ok(vec![track(inputs, result, |[condition, a, b]| Some(if condition.known()? != 0 { a } else { b }.clone()))])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Where {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if !holds_strings(arrangement) {
            follow_or_overwrite(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let y = call.output(0)?;
        if y.dtype() == DType::String {
            let (condition, a, b) = (spread::<bool>(call, 0, &y)?, spread(call, 1, &y)?, spread(call, 2, &y)?);
            let chosen = condition.iter().zip(a.iter().zip(b.iter())).map(|(&first, (a, b))| if first { a } else { b });
            y.into_slice::<String>()?.iter_mut().zip(chosen).for_each(|(y, chosen)| y.clone_from(chosen));
            return Ok(());
        }
        dispatch!(y.dtype().carrier(), [u8, u16, u32, u64], T => {
            math::select::<T>(call.cpu(), operand(call, 0)?, operand(call, 1)?, operand(call, 2)?, y.bits()?);
        });
        Ok(())
    }
}

/// An input broadcast to the shape of `output`.
fn spread<'a, T: Element>(call: &Call<'a>, slot: usize, output: &Layout) -> Result<View<'a, T>> {
    let spread = call.input(slot)?.typed()?.broadcasted(output.shape());
    spread.ok_or_else(|| error!(Internal, "input {slot} does not broadcast to the output"))
}
