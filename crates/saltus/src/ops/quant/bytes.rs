//! Elementwise operators from bytes to bytes, which rewrites make of float ones between quantisations.

use saltus_kernels::quant::{Coding, Table, combine, look_up};

use super::{dtype_of, is_byte};
use crate::ops::math::{follow_first, follow_inputs};
use crate::ops::prelude::*;

/// Any function of one byte.
#[derive(Clone, Debug, PartialEq)]
pub struct LookUp {
    /// The bits of the result for the bits of each input.
    pub table: Box<Table>,
    /// The element type of the result.
    pub to: DType,
}

impl Op for LookUp {
    fn name(&self) -> &str {
        "LookUp"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let x = inputs.get(0)?;
        ensure!(is_byte(x.dtype) && is_byte(self.to), Type, "a table maps bytes to bytes, not {x} to {}", self.to);
        Ok(vec![x.like(self.to)])
    }
}

impl Kernel for LookUp {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        look_up(call.cpu(), call.input(0)?.bits()?, &self.table, call.output(0)?.bits()?);
        Ok(())
    }
}

/// The code of the sum or the product of what two tensors of bytes stand for. They broadcast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteBinary {
    /// Whether it multiplies.
    pub product: bool,
    /// Those of the two inputs and of the result.
    pub codings: [Coding; 3],
}

impl Op for ByteBinary {
    fn name(&self) -> &str {
        if self.product { "ByteMul" } else { "ByteAdd" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (a, b, [of_a, of_b, to]) = (inputs.get(0)?, inputs.get(1)?, self.codings.map(dtype_of));
        ensure!((a.dtype, b.dtype) == (of_a, of_b), Type, "expected {of_a} and {of_b}, got {a} and {b}");
        let shape = a.shape().zip(b.shape()).map(|(a, b)| broadcast(a, b)).transpose()?;
        Ok(vec![shape.map_or(Fact::unranked(to), |shape| Fact::new(to, shape))])
    }
}

impl Kernel for ByteBinary {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_inputs(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let inputs = [call.input(0)?.bits()?, call.input(1)?.bits()?];
        combine(call.cpu(), self.product, inputs, self.codings, call.output(0)?.bits()?);
        Ok(())
    }
}
