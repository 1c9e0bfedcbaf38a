//! Cast.

use crate::ops::prelude::*;
use crate::tensor::convert;

/// Converts elements to another type.
#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    /// The element type of the result.
    pub to: DType,
}

impl Cast {
    /// A cast with ONNX's default rounding and saturation.
    pub fn to(to: DType) -> Self {
        Self { to }
    }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let to = node.required("to")?;
    node.apply(Cast::to(to))
}

impl Op for Cast {
    fn name(&self) -> &str {
        "Cast"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let input = inputs.get(0)?;
        let ints = input.symbolic().filter(|_| self.to != DType::Bool).map(<[Dim]>::to_vec);
        Ok(vec![input.like(self.to).with_ints(ints)])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }
}

impl Kernel for Cast {
    fn run(&self, call: &mut Call) -> Result<()> {
        convert(call.cpu(), &call.input(0)?, call.output(0)?)
    }
}
