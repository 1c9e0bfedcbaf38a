//! TensorScatter.

use super::scatter::output_from_input;
use super::{check_indices, could_be, index_list};
use crate::ops::math::follow_first;
use crate::ops::prelude::*;

/// The cache in input 0, with input 1 written into it from the positions in input 2, one for each batch entry.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorScatter {
    /// The sequence axis, from the end if negative.
    pub axis: i64,
    /// Whether positions past the end wrap round to the start.
    pub circular: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    let axis = node.attribute_or("axis", -2)?;
    node.apply(TensorScatter { axis, circular })
}

impl Op for TensorScatter {
    fn name(&self) -> &str {
        "TensorScatter"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (cache, update) = (inputs.get(0)?, inputs.get(1)?);
        inputs.common_dtype([0, 1])?;
        if let Some(mut shape) = cache.shape().map(Shape::from) {
            let axis = resolve_axis(self.axis, shape.len())?;
            ensure!(axis > 0, Shape, "the sequence axis cannot be the batch axis");
            let room = std::mem::replace(&mut shape[axis], Dim::unknown());
            let fits = could_be(update, &shape) && room.size().zip(update.size(self.axis)).is_none_or(|(a, b)| a >= b);
            ensure!(fits, Shape, "the update {update} does not fit the cache {cache}");
            if let Some(positions) = inputs.optional(2) {
                check_indices(positions)?;
                ensure!(could_be(positions, &shape[..1]), Shape, "write indices {positions} do not fit {cache}");
            }
        }
        Ok(vec![cache.outline()])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for TensorScatter {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
        arrangement.accept(1);
        arrangement.may_overwrite(0);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (update, mut cache) = (call.input(1)?, output_from_input(call)?);
        let positions = call.optional(2).map(|positions| index_list(&positions)).transpose()?;
        let axis = resolve_axis(self.axis, cache.rank())?;
        let (room, len) = (cache.shape()[axis], update.shape()[axis]);
        for batch in 0..cache.shape()[0] {
            let position = positions.as_ref().map_or(0, |positions| positions[batch]);
            let fits = self.circular || (0..=(room - len) as i64).contains(&position);
            ensure!(fits, Value, "{len} entries from index {position} are out of range for an axis of size {room}");
            let start = position.rem_euclid(room as i64) as usize;
            let before_end = len.min(room - start);
            for (from, to, len) in [(0, start, before_end), (before_end, 0, len - before_end)] {
                let part = update.clone().narrowed(axis, from, len).selected(0, batch);
                call.context.copy(&part, cache.reborrow().narrowed(axis, to, len).selected(0, batch))?;
            }
        }
        Ok(())
    }
}
