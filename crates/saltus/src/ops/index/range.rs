//! Range.

use super::{TASK_LEN, check_scalar};
use crate::ops::prelude::*;

/// The numbers from input 0 up to, but not including, input 1, in steps of input 2.
#[derive(Clone, Debug, PartialEq)]
pub struct Range;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    // Floats are always computed in float64, which is as wide as this can ask for.
    node.ignore("stash_type");
    node.apply(Range)
}

fn integer_range(dtype: DType, [start, limit, step]: [&Fact; 3]) -> Result<Option<Fact>> {
    let only = |fact: &Fact| fact.ints()?.pop();
    let (Some(start), Some(limit), Some(step)) = (only(start), only(limit), only(step)) else { return Ok(None) };
    let len = match (start.known(), limit.known(), step.known()) {
        (_, _, Some(0)) => bail!(Value, "the step of a range cannot be 0"),
        (Some(start), Some(limit), Some(step)) if (limit > start) == (step > 0) => {
            i64::try_from(limit.abs_diff(start).div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX).into()
        }
        (Some(_), Some(_), Some(_)) => 0.into(),
        (_, _, Some(1..)) => (&limit - &start).at_least(0).div_ceil(&step),
        (_, _, Some(_)) => (&start - &limit).at_least(0).div_ceil(Dim::from(0) - &step),
        (_, _, None) => return Ok(None),
    };
    let ints = len.size().filter(|&len| len <= Fact::SMALL).map(|len| (0..len).map(|i| &start + &step * i).collect());
    Ok(Some(Fact::new(dtype, [len]).with_ints(ints)))
}

fn float_range(dtype: DType, operands: [&Fact; 3]) -> Result<Option<Fact>> {
    let [Some(start), Some(limit), Some(step)] = operands.map(Fact::single) else { return Ok(None) };
    let len = ((limit - start) / step).ceil();
    ensure!(len.is_finite(), Value, "the range from {start} to {limit} in steps of {step} has no finite length");
    Ok(Some(Fact::new(dtype, [len.max(0.0) as i64])))
}

impl Op for Range {
    fn name(&self) -> &str {
        "Range"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (dtype, operands) = (inputs.common_dtype(0..3)?, [inputs.get(0)?, inputs.get(1)?, inputs.get(2)?]);
        ["start", "limit", "delta"].iter().zip(operands).try_for_each(|(name, fact)| check_scalar(name, fact))?;
        let range = match dtype {
            DType::I16 | DType::I32 | DType::I64 => integer_range(dtype, operands)?,
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => float_range(dtype, operands)?,
            _ => bail!(Type, "a range cannot be of {dtype}"),
        };
        Ok(vec![range.unwrap_or_else(|| Fact::with_rank(dtype, 1))])
    }
}

fn fill<T: Number>(call: &mut Call) -> Result<()> {
    let (start, step, output) = (call.slice::<T>(0)?[0], call.slice::<T>(2)?[0], call.output_slice::<T>(0)?);
    let (floats, integers) = ((start.to_f64(), step.to_f64()), (start.to_i64(), step.to_i64()));
    call.cpu().for_work(output.len()).for_each_chunk(output, TASK_LEN, move |chunk, elements| {
        for (offset, element) in elements.iter_mut().enumerate() {
            let index = (chunk * TASK_LEN + offset) as i64;
            *element = match const { T::DTYPE.is_float() } {
                true => T::from_f64(floats.0 + floats.1 * index as f64),
                false => T::from_i64(integers.0.wrapping_add(integers.1.wrapping_mul(index))),
            };
        }
    });
    Ok(())
}

impl Kernel for Range {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64, i16, i32, i64], T => fill::<T>(call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn integers_are_exact_across_the_whole_type() {
        let [start, limit, step] = [i64::MAX, i64::MIN, -i64::MAX].map(Tensor::scalar);
        assert_eq!(run(&Range, &[&start, &limit, &step]).unwrap(), [Tensor::vector([i64::MAX, 0, -i64::MAX])]);
        assert!(run(&Range, &[&start, &limit, &Tensor::scalar(0i64)]).is_err());
    }

    #[test]
    fn the_length_follows_a_symbolic_limit() {
        let length = Dim::named("length");
        let limit = Fact::scalar(DType::I64).with_ints(Some(vec![length.clone()]));
        let [start, step] = [0i64, 1].map(|value| Fact::from(Tensor::scalar(value)));
        let output = Range.infer(Facts(&[Some(&start), Some(&limit), Some(&step)])).unwrap();
        assert_eq!(output[0].shape(), Some(&[length][..]));
    }
}
