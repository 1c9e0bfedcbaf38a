//! A chain of elementwise operators, as the last rewrites make it.

use saltus_kernels::math::{Program, Step};
use smallvec::SmallVec;

use super::operands::*;
use crate::ops::prelude::*;

impl Op for Program {
    fn name(&self) -> &str {
        "Elementwise"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..inputs.slots())?;
        ensure!(dtype == DType::F32, Type, "a fused chain takes float32, not {dtype}");
        Ok(vec![broadcast_inputs(inputs, self.inputs(), dtype)?])
    }
}

impl Kernel for Program {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_or_overwrite(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let mut inputs = SmallVec::<[_; 4]>::new();
        for slot in 0..self.inputs() {
            inputs.push(operand(call, slot)?);
        }
        self.run(call.cpu(), &inputs, call.output(0)?.typed()?);
        Ok(())
    }

    fn describe(&self) -> String {
        let names = self.steps().iter().map(|step| match step {
            Step::Unary(function, _) => function.name(),
            Step::Binary(function, ..) => function.name(),
        });
        names.collect::<Vec<_>>().join(", ")
    }
}
