//! The weights of convolutions that mix channels over a window, as the right operand of a matrix product.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::window::Window;
use super::winograd::RoundedFactors;
use crate::copy::copy;
use crate::matmul::panels::{PanelCut, Panels};
use crate::matmul::{PackedMatrix, pack_into};
use crate::simd::dispatch;
use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Isa, View, ViewMut};

/// The input channels that one task packs.
const TASK_INPUTS: usize = 32;

/// For each group, a packed `[taps × inputs, outputs]` matrix. Direct and Winograd convolution both read it.
pub(super) struct Filters {
    isa: Isa,
    taps: usize,
    inputs: usize,
    outputs: usize,
    /// That of the first group, followed by the others.
    pub matrix: PackedMatrix,
    /// Whether there is no infinity and no NaN.
    pub is_finite: bool,
    /// For Winograd convolution in `i16`, of a single group.
    pub rounded: Option<RoundedFactors>,
}

impl Filters {
    /// Packs row-major weights of the shape `[groups, outputs, inputs, taps]`.
    pub fn new(cpu: Cpu, weights: &[f32], [groups, outputs, inputs, taps]: [usize; 4]) -> Self {
        let (cut, depth) = (PanelCut::new(cpu.isa, outputs), taps * inputs);
        let data = Buffer::<u8>::lasting(groups * depth * cut.padded * size_of::<f32>());
        let (target, is_finite) = (SharedPtr(data.start().cast::<f32>()), AtomicBool::new(true));
        let source = View::contiguous(weights, &[groups, outputs, depth]).swapped(1, 2);
        let pieces = inputs.div_ceil(TASK_INPUTS);
        cpu.for_work(weights.len()).for_each(groups * cut.count() * pieces, |task| {
            let (group, panel, first) =
                (task / pieces / cut.count(), task / pieces % cut.count(), task % pieces * TASK_INPUTS);
            let (column, len) = (cut.start(panel), TASK_INPUTS.min(inputs - first));
            let width = cut.width_at(column);
            let piece = source.clone().selected(0, group).narrowed(0, first * taps, len * taps);
            with_scratch(len * taps * width, |rows: &mut [f32]| {
                pack_into(cpu.isa, &piece.narrowed(1, column, width.min(outputs - column)), rows);
                if !dispatch!(cpu.isa, |_| rows.iter().fold(true, |all, weight| all & weight.is_finite())) {
                    is_finite.store(false, Relaxed);
                }
                for (index, row) in rows.chunks_exact(width).enumerate() {
                    let at =
                        (group * cut.padded + column) * depth + (index % taps * inputs + first + index / taps) * width;
                    // SAFETY: this row of this panel lies in the buffer, and no other task has it.
                    unsafe { target.get().add(at).copy_from_nonoverlapping(row.as_ptr(), width) };
                }
            });
        });
        let matrix = PackedMatrix::from_panels(cpu.isa, data, depth, outputs);
        Self { isa: cpu.isa, taps, inputs, outputs, matrix, is_finite: is_finite.into_inner(), rounded: None }
    }

    /// Adds a form in `i16` to the filters of a single group: for Winograd's algorithm, or else as a matrix.
    pub fn with_int16(self, cpu: Cpu, window: &Window) -> Self {
        match RoundedFactors::new(cpu, window, self.group(0), [self.inputs, self.outputs]) {
            None => Self { matrix: self.matrix.with_int16(cpu), ..self },
            rounded => Self { rounded, ..self },
        }
    }

    pub fn group(&self, group: usize) -> GroupFilters<'_> {
        let len = Panels::packed_len(self.isa, self.taps * self.inputs, self.outputs);
        GroupFilters { all: self, data: &self.matrix.floats()[group * len..][..len] }
    }
}

/// Packs row-major weights of the shape `[outputs, inputs, taps]` as a `[taps × inputs, outputs]` matrix.
pub(super) fn matrix(cpu: Cpu, weights: &[f32], [outputs, inputs, taps]: [usize; 3]) -> PackedMatrix {
    let pack = |rows: &[f32]| PackedMatrix::new(cpu, &View::contiguous(rows, &[outputs, taps * inputs]).swapped(0, 1));
    if taps == 1 { pack(weights) } else { pack(&by_tap(cpu, weights, [outputs, inputs, taps])) }
}

/// Row-major `[outputs, inputs, taps]` weights as `[outputs, taps, inputs]`.
pub(super) fn by_tap(cpu: Cpu, weights: &[f32], [outputs, inputs, taps]: [usize; 3]) -> Buffer<f32> {
    let mut reordered = Buffer::zeroed(weights.len());
    let target = ViewMut::contiguous(&mut reordered, &[outputs, taps, inputs]);
    copy(cpu, View::contiguous(weights, &[outputs, inputs, taps]).swapped(1, 2), target);
    reordered
}

/// The matrix of one group.
#[derive(Clone, Copy)]
pub(super) struct GroupFilters<'a> {
    all: &'a Filters,
    data: &'a [f32],
}

impl<'a> GroupFilters<'a> {
    pub fn panels(self) -> Panels<'a> {
        Panels::packed(self.all.isa, self.data, self.all.taps * self.all.inputs, self.all.outputs)
    }

    /// The `[taps][inputs][columns]` weights of the panel of these padded columns.
    pub fn panel(self, columns: &Range<usize>) -> &'a [f32] {
        let depth = self.all.taps * self.all.inputs;
        &self.data[columns.start * depth..columns.end * depth]
    }
}
