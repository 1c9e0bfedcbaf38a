//! OneHot.

use super::{index_list, resolve_index, scalar_size};
use crate::ops::math::Cast;
use crate::ops::prelude::*;

/// Adds an axis of the size in input 1, on which each index in input 0 marks one entry.
///
/// Input 2 holds the value of the other entries, and then the mark. An index out of range marks nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct OneHot {
    /// The place of the new axis, from the end if negative.
    pub axis: i64,
    /// Whether a negative index counts from the end, as it does from opset 11.
    pub wraps: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = OneHot { axis: node.attribute_or("axis", -1)?, wraps: node.opset >= 11 };
    let indices = Cast::if_needed(node, node.input(0)?, DType::I64)?;
    node.add_all(op, [indices, node.input(1)?, node.input(2)?])
}

impl Op for OneHot {
    fn name(&self) -> &str {
        "OneHot"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (depth, values) = (scalar_size("depth", inputs.get(1)?)?, inputs.get(2)?);
        ensure!(values.len().is_none_or(|len| len == 2), Shape, "expected an off and an on value, got {values}");
        let Some(mut shape) = inputs.get(0)?.shape().map(Shape::from) else {
            return Ok(vec![Fact::unranked(values.dtype)]);
        };
        shape.insert(resolve_axis(self.axis, shape.len() + 1)?, depth);
        Ok(vec![Fact::new(values.dtype, shape)])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl OneHot {
    fn mark<T: Element>(&self, cpu: Cpu, indices: &[i64], values: &[T], depth: usize, inner: usize, output: &mut [T]) {
        let per_task = super::TASK_LEN.div_ceil(depth * inner);
        cpu.for_work(output.len()).for_each_chunk(output, per_task * depth * inner, |task, output| {
            output.fill(values[0].clone());
            for (block, indices) in output.chunks_mut(depth * inner).zip(indices.chunks(inner).skip(task * per_task)) {
                let lowest = if self.wraps { -(depth as i64) } else { 0 };
                for (offset, &index) in indices.iter().enumerate() {
                    if (lowest..depth as i64).contains(&index)
                        && let Ok(entry) = resolve_index(index, depth)
                    {
                        block[entry * inner + offset].clone_from(&values[1]);
                    }
                }
            }
        });
    }
}

impl Kernel for OneHot {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (indices, values, output) = (index_list(&call.input(0)?)?, call.input(2)?, call.output(0)?);
        let axis = resolve_axis(self.axis, output.rank())?;
        let (depth, inner) = (output.shape()[axis], output.shape()[axis + 1..].iter().product());
        dispatch_width!(values.dtype(), T => {
            self.mark::<T>(call.cpu(), &indices, values.as_bits()?, depth, inner, output.into_bits()?);
        });
        Ok(())
    }
}
