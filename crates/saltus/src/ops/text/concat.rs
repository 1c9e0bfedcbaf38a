//! StringConcat.

use super::strings;
use crate::ops::prelude::*;

/// Each string of input 0 followed by that of input 1, with broadcasting.
#[derive(Clone, Debug, PartialEq)]
pub struct StringConcat;

impl Op for StringConcat {
    fn name(&self) -> &str {
        "StringConcat"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![match strings(inputs, 0)?.shape().zip(strings(inputs, 1)?.shape()) {
            Some((a, b)) => Fact::new(DType::String, broadcast(a, b)?),
            None => Fact::unranked(DType::String),
        }])
    }
}

impl Kernel for StringConcat {
    fn run(&self, call: &mut Call) -> Result<()> {
        let output = call.output(0)?;
        let operand = |slot| -> Result<_> {
            let input = call.input(slot)?;
            let layout = Layout::contiguous(input.shape()).broadcast(output.shape());
            Ok((input.as_slice::<String>()?, layout.expect("checked by the shape rule")))
        };
        let operands = [operand(0)?, operand(1)?];
        for (index, joined) in output.into_slice::<String>()?.iter_mut().enumerate() {
            let [a, b] = operands.each_ref().map(|(texts, layout)| &texts[layout.nth_position(index)]);
            *joined = String::with_capacity(a.len() + b.len()) + a + b;
        }
        Ok(())
    }
}
