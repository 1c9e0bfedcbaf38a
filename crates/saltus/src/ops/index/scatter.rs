//! Scatter, ScatterElements and ScatterND.

use saltus_kernels::math::Number as Arithmetic;

use super::Addressing;
use super::addressing::Parts;
use crate::ops::prelude::*;

/// Input 0, with the parts that input 1 names updated from input 2, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// How the indices name parts.
    pub addressing: Addressing,
    /// What an element and its updates become.
    pub combine: Combine,
}

/// What a [`Scatter`] makes of an element and its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// The last update.
    Replace,
    /// Their sum.
    Add,
    /// Their product.
    Mul,
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// Their mean, rounded down for integers.
    Mean,
}

fn build(node: &mut NodeBuilder, addressing: Addressing) -> Result<Vec<ValueId>> {
    use Combine::*;
    let choices = [("none", Replace), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min), ("mean", Mean)];
    let combine = node.choice("reduction", &choices)?;
    node.apply(Scatter { addressing, combine })
}

pub(super) fn build_elements(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.attribute_or("axis", 0)?;
    build(node, Addressing::Elements { axis })
}

pub(super) fn build_slices(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    build(node, Addressing::Slices { batch_axes: 0 })
}

impl Op for Scatter {
    fn name(&self) -> &str {
        match self.addressing {
            Addressing::Elements { .. } => "ScatterElements",
            Addressing::Slices { .. } => "ScatterND",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, updates) = (inputs.get(0)?, inputs.get(2)?);
        let parts = self.addressing.parts(data, inputs.get(1)?)?;
        inputs.common_dtype([0, 2])?;
        ensure!(parts.agrees_with(updates), Shape, "the indices call for updates {parts}, not {updates}");
        let has_no_target = data.len() == Some(0) && updates.len().is_some_and(|len| len > 0);
        ensure!(!has_no_target, Value, "every index is out of range for {data}, which is empty");
        Ok(vec![data.outline()])
    }

    fn halves(&self) -> Halves {
        if self.combine == Combine::Replace { Halves::Either } else { Halves::Widened }
    }
}

/// Output 0, holding the elements of input 0, whose place it may have taken.
pub(super) fn output_from_input<'a>(call: &mut Call<'a>) -> Result<TensorMut<'a>> {
    let mut output = call.output(0)?;
    if call.overwritten().is_none() {
        call.context.copy(&call.input(0)?, output.reborrow())?;
    }
    Ok(output)
}

fn update<T>(parts: &Parts, updates: &[T], output: &mut [T], combine: impl Fn(&mut T, &T)) -> Result<()> {
    let mut starts = [0; Parts::BATCH];
    for (batch, updates) in updates.chunks(Parts::BATCH * parts.len).enumerate() {
        let starts = &mut starts[..updates.len() / parts.len];
        parts.starts(batch * Parts::BATCH, starts)?;
        match parts.len {
            1 => starts.iter().zip(updates).for_each(|(&start, update)| combine(&mut output[start], update)),
            len => starts.iter().zip(updates.chunks(len)).for_each(|(&start, part)| {
                output[start..].iter_mut().zip(part).for_each(|(element, update)| combine(element, update));
            }),
        }
    }
    Ok(())
}

/// The start and the number of each part, with those that coincide next to each other.
fn grouped(parts: &Parts) -> Result<Vec<(usize, usize)>> {
    let mut starts = vec![0; parts.count()];
    parts.starts(0, &mut starts)?;
    let mut numbered: Vec<_> = starts.into_iter().zip(0..).collect();
    numbered.sort_unstable();
    Ok(numbered)
}

fn average<T: Number>(parts: &Parts, updates: &[T], output: &mut [T]) -> Result<()> {
    let exact = |value: T| match T::DTYPE {
        DType::U64 => i128::from(value.to_i64() as u64),
        _ => i128::from(value.to_i64()),
    };
    for group in grouped(parts)?.chunk_by(|a, b| a.0 == b.0) {
        for (offset, element) in output[group[0].0..][..parts.len].iter_mut().enumerate() {
            let values = group.iter().map(|&(_, part)| updates[part * parts.len + offset]).chain([*element]);
            *element = match T::DTYPE.is_float() {
                true => T::from_f64(values.map(|value| value.to_f64() / (group.len() + 1) as f64).sum()),
                false => T::from_i64(values.map(exact).sum::<i128>().div_euclid(group.len() as i128 + 1) as i64),
            };
        }
    }
    Ok(())
}

fn reduce<T: Number + Arithmetic>(combine: Combine, parts: &Parts, updates: &[T], output: &mut [T]) -> Result<()> {
    match combine {
        Combine::Add => update(parts, updates, output, |a, &b| *a = a.plus(b)),
        Combine::Mul => update(parts, updates, output, |a, &b| *a = a.times(b)),
        Combine::Max => update(parts, updates, output, |a, &b| *a = a.greater(b)),
        Combine::Min => update(parts, updates, output, |a, &b| *a = a.lesser(b)),
        Combine::Mean => average(parts, updates, output),
        Combine::Replace => unreachable!("replacing needs no arithmetic"),
    }
}

impl Kernel for Scatter {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(0);
        arrangement.may_overwrite(0);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        use Combine::*;
        let (updates, output) = (call.input(2)?, output_from_input(call)?);
        let parts = self.addressing.locate(output.shape(), &call.input(1)?)?;
        match (self.combine, output.dtype()) {
            (Replace, dtype) => {
                dispatch_width!(dtype, T => update(&parts, updates.as_bits()?, output.into_bits()?, T::clone_from))
            }
            (Add | Max, DType::Bool) => reduce::<u8>(Max, &parts, updates.as_bits()?, output.into_bits()?),
            (Mul | Min, DType::Bool) => reduce::<u8>(Min, &parts, updates.as_bits()?, output.into_bits()?),
            (combine, dtype) => {
                dispatch_number!(dtype, T => reduce::<T>(combine, &parts, updates.as_slice()?, output.into_slice()?))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn repeated_indices_combine() {
        use Combine::*;
        let inputs = [&Tensor::vector([5, 2]), &Tensor::vector([1i64, -1]), &Tensor::vector([-7, 3])];
        for (combine, expected) in [(Replace, 3), (Add, -2), (Mul, -42), (Max, 3), (Min, -7), (Mean, -1)] {
            let op = Scatter { addressing: Addressing::Elements { axis: 0 }, combine };
            assert_eq!(run(&op, &inputs).unwrap(), [Tensor::vector([5, expected])], "{combine:?}");
        }
    }
}
