//! Sibling products as one: queries, keys and values, for instance.

use std::sync::Arc;

use saltus_kernels::matmul::{Epilogue, PackedMatrix, multiply, multiply_packed};

use super::matmul::{arrange_rows, product_flops, product_shape};
use super::weights::{self, Weights};
use crate::ops::prelude::*;

const FIRST_MATRIX: usize = 2;

/// `a` times several `float32` matrices that are joined along their columns, plus a bias for all those columns.
///
/// The inputs are `a`, the optional bias, and the matrices. They are joined only as they are packed, which spares a
/// copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JointMatMul;

impl Op for JointMatMul {
    fn name(&self) -> &str {
        "JointMatMul"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (a, dtype) = (inputs.get(0)?, inputs.common_dtype(0..inputs.slots())?);
        ensure!(dtype == DType::F32, Type, "only float32 products can be joined, not {dtype} ones");
        let a = a.shape().filter(|a| a.len() >= 2).ok_or_else(|| error!(Shape, "{a} is not a matrix"))?;
        let mut columns = Dim::from(0);
        for slot in FIRST_MATRIX..inputs.slots().max(FIRST_MATRIX + 1) {
            let b = inputs.get(slot)?;
            let Some(b @ [_, width]) = b.shape() else { bail!(Shape, "{b} is not a matrix") };
            product_shape(a, b)?;
            columns = columns + width;
        }
        if let Some(bias) = inputs.optional(1) {
            ensure!(
                bias.shape() == Some(std::slice::from_ref(&columns)),
                Shape,
                "{bias} is no bias for {columns} columns"
            );
        }
        Ok(vec![Fact::new(dtype, a[..a.len() - 1].iter().chain([&columns]))])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let slots = FIRST_MATRIX..inputs.slots();
        let parts: Option<Vec<_>> = slots.clone().map(|slot| Weights::of(inputs.optional(slot)?)).collect();
        parts.map(|parts| Ok(Prepared::new(Packed(weights::pack(parts, prepare)?), slots))).transpose()
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        product_flops(inputs, outputs)
    }
}

fn bias<'a>(call: &Call<'a>) -> Result<Option<&'a [f32]>> {
    call.optional(1).map(|bias| bias.as_slice()).transpose()
}

impl Kernel for JointMatMul {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (a, bias, mut out) = (call.input(0)?.typed()?, bias(call)?, call.output(0)?.typed()?);
        let (last, mut first) = (a.rank() - 1, 0);
        for slot in FIRST_MATRIX..call.slots() {
            let b = call.input(slot)?.typed()?;
            let (width, shape) = (b.shape()[1], [&a.shape()[..last - 1], b.shape()].concat());
            let b = b.broadcasted(&shape).ok_or_else(|| error!(Internal, "a matrix broadcasts to any batch"))?;
            let epilogue = Epilogue { bias: bias.map(|bias| &bias[first..first + width]), ..Epilogue::default() };
            multiply(call.cpu(), &a, &b, &epilogue, out.reborrow().narrowed(last, first, width));
            first += width;
        }
        Ok(())
    }
}

struct Packed(Arc<PackedMatrix>);

impl Kernel for Packed {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrange_rows(arrangement, true);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let epilogue = Epilogue { bias: bias(call)?, ..Epilogue::default() };
        multiply_packed(call.cpu(), &call.input(0)?.typed()?, &self.0, &epilogue, call.output(0)?.typed()?);
        Ok(())
    }

    fn describe(&self) -> String {
        weights::describe(&self.0)
    }
}
