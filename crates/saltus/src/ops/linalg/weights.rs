//! Constant right operands, packed at load straight from the model's file.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use saltus_kernels::matmul::{Format, PackedMatrix, Stored};

use crate::ops::prelude::*;

/// A constant `float32` matrix that is read a block at a time, and so never has to be in memory whole.
pub(crate) struct Weights<'a> {
    tensor: &'a Tensor,
    failure: Mutex<Option<Error>>,
}

impl<'a> Weights<'a> {
    /// Unless the tensor is no such matrix, is empty, or has no axis whose elements are adjacent.
    pub fn new(tensor: &'a Tensor) -> Option<Self> {
        let (layout, is_matrix) = (tensor.layout(), tensor.rank() == 2 && tensor.dtype() == DType::F32);
        let suits = is_matrix && !layout.is_empty() && !layout.may_repeat() && layout.strides().contains(&1);
        suits.then(|| Self { tensor, failure: Mutex::default() })
    }

    /// As [`Weights::new`], for a value that may not be constant.
    pub fn of(fact: &'a Fact) -> Option<Self> {
        Self::new(fact.constant()?)
    }

    /// The first failure to read, after which blocks hold arbitrary values.
    pub fn finish(self) -> Result<()> {
        self.failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }
}

impl Stored for Weights<'_> {
    fn sizes(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.tensor.shape()[axis])
    }

    fn is_column_major(&self) -> bool {
        self.tensor.layout().strides()[1] != 1
    }

    fn read(&self, block: [Range<usize>; 2], target: &mut [f32]) {
        let (layout, outer) = (self.tensor.layout(), usize::from(self.is_column_major()));
        let (lines, along, stride) = (&block[outer], &block[1 - outer], layout.strides()[outer]);
        let run = if along.len() == stride { target.len() } else { along.len() };
        for (line, target) in lines.clone().zip(target.chunks_mut(run.max(1))) {
            let first = layout.offset() + line * stride + along.start;
            if let Err(error) = self.tensor.read_run(first, bytemuck::cast_slice_mut(target)) {
                self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            }
        }
    }
}

/// Packs matrices of one depth side by side, once for all the nodes that use them.
pub(super) fn pack(parts: Vec<Weights>, prepare: &Prepare) -> Result<Arc<PackedMatrix>> {
    let packed = prepare.shared(&parts.iter().map(|part| part.tensor).collect::<Vec<_>>(), || {
        let parts: Vec<_> = parts.iter().map(|part| part as &dyn Stored).collect();
        let packed = PackedMatrix::side_by_side(prepare.cpu, &parts);
        if prepare.precision == Precision::Fast { packed.with_int16(prepare.cpu) } else { packed }
    });
    parts.into_iter().try_for_each(Weights::finish)?;
    Ok(packed)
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
