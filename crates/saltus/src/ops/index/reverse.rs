//! ReverseSequence.

use saltus_kernels::sample::AxisMap;

use super::{check_indices, could_be, index_list, remap};
use crate::ops::math::follow_first;
use crate::ops::prelude::*;

/// Reverses as many leading steps of each sequence in input 0 as input 1 says.
#[derive(Clone, Debug, PartialEq)]
pub struct ReverseSequence {
    /// The axis of the batch, 0 or 1. The other of those two is time.
    pub batch_axis: usize,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (batch_axis, time_axis) = (node.attribute_or("batch_axis", 1usize)?, node.attribute_or("time_axis", 0usize)?);
    ensure!(batch_axis + time_axis == 1, InvalidModel, "of batch_axis and time_axis, one must be 0 and the other 1");
    node.apply(ReverseSequence { batch_axis })
}

impl Op for ReverseSequence {
    fn name(&self) -> &str {
        "ReverseSequence"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, lengths) = (inputs.get(0)?, inputs.get(1)?);
        check_indices(lengths)?;
        let fits = |shape: &[Dim]| shape.len() >= 2 && could_be(lengths, &shape[self.batch_axis..=self.batch_axis]);
        ensure!(data.shape().is_none_or(fits), Shape, "lengths {lengths} do not fit the sequences {data}");
        Ok(vec![data.outline()])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for ReverseSequence {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (data, mut output) = (call.input(0)?, call.output(0)?);
        let steps = data.shape()[1 - self.batch_axis];
        for (batch, &length) in index_list(&call.input(1)?)?.iter().enumerate() {
            ensure!((0..=steps as i64).contains(&length), Value, "length {length} is out of range for {steps} steps");
            let length = length as usize;
            let maps = [(0, AxisMap { head: (0..length).rev().collect(), run: length..steps, tail: Dims::new() })];
            let sequence = data.clone().selected(self.batch_axis, batch);
            remap(call.cpu(), &sequence, &maps, None, output.reborrow().selected(self.batch_axis, batch))?;
        }
        Ok(())
    }
}
