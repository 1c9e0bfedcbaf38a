//! Cast, CastLike and BitCast.

use saltus_kernels::math;

use super::operands::*;
use crate::ops::prelude::*;
use crate::tensor::{Narrowing, Rounding, convert_with, sub_byte};

/// Converts elements to another type.
#[derive(Clone, Debug, PartialEq)]
pub struct Cast {
    /// The element type of the result.
    pub to: DType,
    /// What becomes of numbers that an 8-bit float cannot hold.
    pub narrowing: Narrowing,
}

impl Cast {
    /// A cast with ONNX's default rounding and saturation.
    pub fn to(to: DType) -> Self {
        Self { to, narrowing: Narrowing::default() }
    }

    /// `value` as a `dtype`, with no node if it is one.
    pub fn if_needed(node: &mut NodeBuilder, value: ValueId, dtype: DType) -> Result<ValueId> {
        if node.fact(value).dtype == dtype { Ok(value) } else { node.add(Self::to(dtype), [value]) }
    }
}

fn build_to(node: &mut NodeBuilder, to: DType) -> Result<Vec<ValueId>> {
    let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
    let narrowing =
        Narrowing { saturate: node.attribute_or("saturate", true)?, rounding: node.choice("round_mode", &modes)? };
    let x = node.input(0)?;
    let changes_nothing = node.fact(x).dtype == to && is_number(as_number(to));
    if changes_nothing { Ok(vec![x]) } else { node.add_all(Cast { to, narrowing }, [x]) }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let to = DType::from_onnx(node.required("to")?)?;
    build_to(node, to)
}

pub(super) fn build_like(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    build_to(node, node.fact(node.input(1)?).dtype)
}

impl Op for Cast {
    fn name(&self) -> &str {
        "Cast"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let result = broadcast_inputs(inputs, 1, self.to)?;
        Ok(vec![match self.to {
            DType::I64 | DType::I32 => track(inputs, result, |[x]| Some(x.clone())),
            DType::Bool => track(inputs, result, |[x]| match x.known() {
                Some(x) => Some(i64::from(x != 0).into()),
                None => x.is_at_least(1).then(|| 1.into()),
            }),
            _ => result,
        }])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }
}

impl Kernel for Cast {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if self.to != DType::String && !holds_strings(arrangement) {
            follow_inputs(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        convert_with(call.cpu(), &call.input(0)?, call.output(0)?, self.narrowing)
    }
}

/// Reads each element's bits as another type of the same width.
#[derive(Clone, Debug, PartialEq)]
pub struct BitCast {
    /// The element type of the result.
    pub to: DType,
}

pub(super) fn build_bits(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let to = DType::from_onnx(node.required("to")?)?;
    node.apply(BitCast { to })
}

impl Op for BitCast {
    fn name(&self) -> &str {
        "BitCast"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (from, to) = (inputs.get(0)?.dtype, self.to);
        ensure!(from.bits() == to.bits() && to != DType::String, Type, "the bits of {from} cannot be read as {to}");
        Ok(vec![broadcast_inputs(inputs, 1, to)?])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }
}

impl Kernel for BitCast {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_inputs(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x, y) = (call.cpu(), call.input(0)?, call.output(0)?);
        if self.to.bits() >= 8 && self.to != DType::Bool {
            dispatch_width!(self.to, T => saltus_kernels::copy::copy::<T>(cpu, x.bits()?, y.bits()?));
            return Ok(());
        }
        let valid = |byte: u8| if self.to == DType::Bool { byte.min(1) } else { sub_byte(self.to, byte) };
        math::map(cpu, 1, x.bits::<u8>()?.into(), y.bits()?, |x, y| math::each(x, y, valid));
        Ok(())
    }
}
