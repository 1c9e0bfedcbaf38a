//! Constant right operands, packed at load.

use std::sync::Arc;

use saltus_kernels::matmul::{Format, PackedMatrix};

use crate::ops::prelude::*;

/// The value, if it is a constant `float32` matrix that is worth packing: not empty, and not a broadcast.
pub(super) fn packable(fact: &Fact) -> Option<&Tensor> {
    let suits = |tensor: &&Tensor| tensor.rank() == 2 && !tensor.is_empty() && !tensor.layout().may_repeat();
    fact.constant().filter(suits).filter(|_| fact.dtype == DType::F32)
}

/// Packs matrices of one depth side by side.
pub(super) fn pack(parts: &[&Tensor], prepare: &Prepare) -> Result<Arc<PackedMatrix>> {
    let views = parts.iter().map(|part| part.view().typed()).collect::<Result<Vec<View<f32>>>>()?;
    let packed = PackedMatrix::side_by_side(prepare.cpu, &views);
    Ok(Arc::new(if prepare.precision == Precision::Fast { packed.with_int16(prepare.cpu) } else { packed }))
}

/// The form of packed weights, for plans.
pub(super) fn describe(weights: &PackedMatrix) -> String {
    let format = match weights.format() {
        _ if weights.has_int16() => "int16",
        Format::F16 => "float16",
        Format::Bf16 => "bfloat16",
        Format::F32 | Format::Int16 => "float32",
    };
    format!("packed {format}{}", if weights.is_paired() { ", paired" } else { "" })
}
