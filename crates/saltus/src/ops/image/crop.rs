//! CenterCropPad.

use crate::ops::index::{PadMode, as_size, listed_axes, remap};
use crate::ops::math::follow_first;
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Crops input 0, or pads it with zeros, evenly at both ends, to the sizes in input 1.
#[derive(Clone, Debug, PartialEq)]
pub struct CenterCropPad {
    /// The axes that the sizes are for; all of them if `None`.
    pub axes: Option<Vec<i64>>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axes = node.attribute("axes")?;
    node.apply(CenterCropPad { axes })
}

impl Op for CenterCropPad {
    fn name(&self) -> &str {
        "CenterCropPad"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let Some((shape, sizes)) = data.shape().zip(listed_sizes(inputs.get(1)?)?) else {
            return Ok(vec![Fact::unranked(data.dtype)]);
        };
        let (mut shape, axes) = (Shape::from(shape), listed_axes(self.axes.as_deref(), shape.len())?);
        ensure!(axes.len() == sizes.len(), Shape, "{} axes take as many sizes, not {}", axes.len(), sizes.len());
        axes.iter().zip(sizes).for_each(|(&axis, size)| shape[axis] = as_size(size));
        Ok(vec![Fact::new(data.dtype, shape)])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for CenterCropPad {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?, call.output(0)?);
        let mut maps = Vec::new();
        for (axis, (&size, &len)) in input.shape().iter().zip(output.shape()).enumerate() {
            if size != len {
                maps.push((axis, PadMode::Constant.map(call.context, size, (len as i64 - size as i64) / 2, len)?));
            }
        }
        remap(call.cpu(), &input, &maps, None, output)
    }
}
