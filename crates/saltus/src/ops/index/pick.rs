//! GatherElements and GatherND.

use std::sync::OnceLock;

use super::addressing::Parts;
use super::{Addressing, TASK_LEN};
use crate::ops::prelude::*;

/// Takes the parts of input 0 that input 1 names.
#[derive(Clone, Debug, PartialEq)]
pub struct Pick(pub Addressing);

pub(super) fn build_elements(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.attribute_or("axis", 0)?;
    node.apply(Pick(Addressing::Elements { axis }))
}

pub(super) fn build_slices(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let batch_axes = node.attribute_or("batch_dims", 0)?;
    node.apply(Pick(Addressing::Slices { batch_axes }))
}

impl Op for Pick {
    fn name(&self) -> &str {
        match self.0 {
            Addressing::Elements { .. } => "GatherElements",
            Addressing::Slices { .. } => "GatherND",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![self.0.parts(inputs.get(0)?, inputs.get(1)?)?])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

fn pick_typed<T: Element>(cpu: Cpu, data: &[T], parts: &Parts, output: &mut [T]) -> Result<()> {
    let (len, failure) = (parts.len, OnceLock::new());
    let per_task = if len == 1 { TASK_LEN } else { TASK_LEN.div_ceil(len).min(Parts::BATCH) };
    cpu.for_work(output.len() + 4 * parts.count()).for_each_chunk(output, per_task * len, |task, output| {
        let picked = if len == 1 {
            parts.visit(task * per_task, output, move |element, start| element.clone_from(&data[start]))
        } else {
            let starts = &mut [0; Parts::BATCH][..output.len() / len];
            parts.starts(task * per_task, starts).map(|()| {
                output.chunks_mut(len).zip(starts).for_each(|(to, start)| to.clone_from_slice(&data[*start..][..len]));
            })
        };
        picked.unwrap_or_else(|error| drop(failure.set(error)));
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Copies `parts` of row-major data to a row-major output.
pub(super) fn pick(cpu: Cpu, data: &TensorView, parts: &Parts, output: TensorMut) -> Result<()> {
    dispatch_width!(data.dtype(), T => pick_typed::<T>(cpu, data.as_bits()?, parts, output.into_bits()?))
}

impl Kernel for Pick {
    fn run(&self, call: &mut Call) -> Result<()> {
        let data = call.input(0)?;
        pick(call.cpu(), &data, &self.0.locate(data.shape(), &call.input(1)?)?, call.output(0)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn indices_name_elements_or_slices() {
        let data = Tensor::new((0..6).collect::<Vec<i32>>(), &[2, 3]).unwrap();
        let indices = Tensor::new(vec![-1i64, 0], &[2, 1]).unwrap();
        let picked = |addressing| run(&Pick(addressing), &[&data, &indices]).unwrap()[0].to_vec::<i32>().unwrap();
        assert_eq!(picked(Addressing::Elements { axis: 1 }), [2, 3]);
        assert_eq!(picked(Addressing::Slices { batch_axes: 0 }), [3, 4, 5, 0, 1, 2]);
        assert_eq!(picked(Addressing::Slices { batch_axes: 1 }), [2, 3]);
    }
}
