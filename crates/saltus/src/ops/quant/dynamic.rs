//! DynamicQuantizeLinear.

use saltus_kernels::quant::{Coding, quantize, range_with_zero};

use crate::ops::math::Cast;
use crate::ops::prelude::*;

/// Quantises input 0 to `uint8` over its own range. The outputs are the codes, the scale and the zero point.
///
/// Input 1, if there is one, is that range as its producer measured it: the least and the greatest of it and zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DynamicQuantize;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let x = Cast::if_needed(node, node.input(0)?, DType::F32)?;
    node.add_all(DynamicQuantize, [x])
}

impl Op for DynamicQuantize {
    fn name(&self) -> &str {
        "DynamicQuantize"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..2)?;
        ensure!(dtype == DType::F32, Type, "only float32 is quantised dynamically, not {dtype}");
        ensure!(inputs.optional(1).is_none_or(|range| range.len() == Some(2)), Shape, "a range has two elements");
        Ok(vec![inputs.get(0)?.like(DType::U8), Fact::scalar(DType::F32), Fact::scalar(DType::U8)])
    }
}

impl Kernel for DynamicQuantize {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if let Some(x) = arrangement.input(0).filter(|x| x.is_dense() && !x.is_contiguous()) {
            arrangement.accept(0);
            arrangement.output_order(0, &x.order());
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x) = (call.cpu(), call.input(0)?.typed::<f32>()?);
        let range = match call.optional(1) {
            Some(range) => range.as_slice().map(|range| [range[0], range[1]])?,
            None => range_with_zero(cpu, x.clone().permuted(&x.order()).as_slice().expect("arranged without gaps")),
        };
        let coding = Coding::spanning(range);
        quantize(cpu, x, coding, call.output(0)?.typed()?);
        call.output_slice(1)?[0] = coding.scale;
        call.output_slice(2)?[0] = coding.zero as u8;
        Ok(())
    }
}
