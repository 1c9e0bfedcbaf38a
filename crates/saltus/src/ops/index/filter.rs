//! NonZero and Compress, whose sizes depend on which elements are true.

use saltus_kernels::sample::{AxisMap, remap};

use super::{out_of_range, sizes_of};
use crate::graph::Context;
use crate::ops::prelude::*;

/// The positions of the elements that are not zero, false or empty: a row for each axis.
#[derive(Clone, Debug, PartialEq)]
pub struct NonZero;

/// The entries of input 0 for which input 1 is true.
#[derive(Clone, Debug, PartialEq)]
pub struct Compress {
    /// The axis, from the end if negative. Without one, the input is flattened.
    pub axis: Option<i64>,
}

pub(super) fn build_compress(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.attribute("axis")?;
    node.apply(Compress { axis })
}

/// The positions of the bytes that are 1, among bytes of 0 and 1.
fn true_positions(context: &Context, truths: &[u8]) -> Result<Vec<usize>> {
    let count = truths.chunks(255).map(|chunk| usize::from(chunk.iter().sum::<u8>())).sum::<usize>();
    context.check_allocation(DType::U64, count)?;
    // Writing every position, and moving on only from a true one, needs no branch.
    let (mut positions, mut found) = (vec![0; count + 1], 0);
    for (block, truths) in truths.chunks(32).enumerate().filter(|(_, truths)| truths.iter().sum::<u8>() > 0) {
        for (position, &truth) in (block * 32..).zip(truths) {
            positions[found] = position;
            found += usize::from(truth);
        }
    }
    positions.pop();
    Ok(positions)
}

/// What is left of `data` when some entries of `axis`, or of all its elements in a row, are chosen.
pub(super) fn chosen(data: &Fact, axis: Option<i64>) -> Result<Fact> {
    let Some(axis) = axis else { return Ok(Fact::with_rank(data.dtype, 1)) };
    let Some(mut shape) = data.shape().map(Shape::from) else { return Ok(Fact::unranked(data.dtype)) };
    let axis = resolve_axis(axis, shape.len())?;
    shape[axis] = Dim::unknown();
    Ok(Fact::new(data.dtype, shape))
}

/// The shape of `data` and `axis` of it, or, without an axis, those of all its elements in a row.
pub(super) fn along(data: &Layout, axis: Option<i64>) -> Result<(Dims, usize)> {
    match axis {
        Some(axis) => Ok((Dims::from_slice(data.shape()), resolve_axis(axis, data.rank())?)),
        None => Ok((Dims::from_elem(data.len(), 1), 0)),
    }
}

/// The listed entries of row-major data, [`along`] an axis.
pub(super) fn choose(context: &Context, data: &TensorView, axis: Option<i64>, entries: Vec<usize>) -> Result<Tensor> {
    let (shape, axis) = along(data, axis)?;
    if let Some(&entry) = entries.last().filter(|&&entry| entry >= shape[axis]) {
        return Err(out_of_range(entry as i64, shape[axis]));
    }
    let mut chosen = shape.clone();
    chosen[axis] = entries.len();
    let map = AxisMap { head: entries.into(), ..AxisMap::default() };
    context.build(data.dtype(), Layout::contiguous(&chosen), |output| {
        dispatch_width!(data.dtype(), T => {
            let input = View::contiguous(data.as_bits::<T>()?, &shape);
            remap(context.cpu, input, &[(axis, &map)], &T::default(), output.bits()?);
        });
        Ok(())
    })
}

impl Op for NonZero {
    fn name(&self) -> &str {
        "NonZero"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let rank = inputs.get(0)?.rank().map_or_else(Dim::unknown, Dim::from);
        Ok(vec![Fact::new(DType::I64, [rank, Dim::unknown()])])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

/// Writes the entry of an axis at each of the ascending row-major `positions`.
fn write_entries(positions: &[usize], (size, stride): (usize, usize), entries: &mut [i64]) {
    // A division is needed only on leaving a block: a run of the axis if it is the last, or else one entry of it.
    let (block, step) = if stride == 1 { (size, 1) } else { (stride, 0) };
    let (mut start, mut first) = (0, 0);
    for (entry, &position) in entries.iter_mut().zip(positions) {
        if position - start >= block {
            start = position - position % block;
            first = start / stride % size;
        }
        *entry = (first + (position - start) * step) as i64;
    }
}

impl Kernel for NonZero {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (context, input) = (call.context, call.input(0)?);
        let layout = Layout::contiguous(input.shape());
        let truths = context.build(DType::Bool, layout.clone(), |truths| match input.dtype() {
            DType::Bool => context.copy(&input, truths),
            DType::String => {
                let pairs = truths.into_bits::<u8>()?.iter_mut().zip(input.as_slice::<String>()?);
                pairs.for_each(|(truth, text)| *truth = u8::from(!text.is_empty()));
                Ok(())
            }
            _ => crate::tensor::convert(context.cpu, &input, truths),
        })?;
        let positions = true_positions(context, truths.view().as_bits()?)?;
        let output = context.build(DType::I64, Layout::contiguous(&[input.rank(), positions.len()]), |output| {
            context.cpu.for_work(output.len()).for_each_chunk(
                output.into_slice()?,
                positions.len(),
                |axis, entries| {
                    write_entries(&positions, (layout.shape()[axis], layout.strides()[axis]), entries);
                },
            );
            Ok(())
        })?;
        call.supply(0, output)
    }
}

impl Op for Compress {
    fn name(&self) -> &str {
        "Compress"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let condition = inputs.get(1)?;
        ensure!(condition.dtype == DType::Bool, Type, "the condition must be bool, but is {condition}");
        sizes_of::<1>("the condition", condition)?;
        Ok(vec![chosen(inputs.get(0)?, self.axis)?])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Compress {
    fn run(&self, call: &mut Call) -> Result<()> {
        let entries = true_positions(call.context, call.input(1)?.as_bits()?)?;
        call.supply(0, choose(call.context, &call.input(0)?, self.axis, entries)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn nan_is_not_zero_and_negative_zero_is() {
        let data = Tensor::new(vec![0.0, f32::NAN, -0.0, 2.0, 0.0, 3.0], &[2, 3, 1]).unwrap();
        let expected = Tensor::new(vec![0i64, 1, 1, 1, 0, 2, 0, 0, 0], &[3, 3]).unwrap();
        assert_eq!(run(&NonZero, &[&data]).unwrap(), [expected]);
    }
}
