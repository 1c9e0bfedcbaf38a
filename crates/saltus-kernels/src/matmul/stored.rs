//! Matrices that are fetched a block at a time while they are packed, so that no whole unpacked copy is needed.

use std::ops::Range;

use half::f16;

use super::pack::Source;
use super::panels::Format;
use crate::copy::copy;
use crate::{Cpu, Isa, Layout, View, ViewMut};

/// A matrix that is kept elsewhere, such as in a file.
pub trait Stored: Sync {
    /// The numbers of rows and of columns.
    fn sizes(&self) -> [usize; 2];

    /// Whether the elements of a column are adjacent, and not those of a row.
    fn is_column_major(&self) -> bool;

    /// Fills `target` with these rows and columns, in the matrix's own order and without gaps.
    fn read(&self, block: [Range<usize>; 2], target: &mut [f32]);
}

impl Stored for View<'_, f32> {
    fn sizes(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.shape()[axis])
    }

    fn is_column_major(&self) -> bool {
        self.strides()[0] < self.strides()[1]
    }

    fn read(&self, [rows, columns]: [Range<usize>; 2], target: &mut [f32]) {
        let block = self.clone().narrowed(0, rows.start, rows.len()).narrowed(1, columns.start, columns.len());
        let layout =
            Layout::ordered(&[rows.len(), columns.len()], if self.is_column_major() { &[1, 0] } else { &[0, 1] });
        copy(Cpu { isa: Isa::Portable, threads: 1 }, block, ViewMut::new(target, layout));
    }
}

/// Whether a few elements fit `format`, which spares most matrices a doomed attempt.
pub(super) fn sample_fits(matrix: &dyn Stored, format: Format) -> bool {
    let ([depth, columns], mut sample) = (matrix.sizes(), [0.0; 32]);
    let [rows, columns] = [depth, columns].map(|size| size / 2..size.min(size / 2 + sample.len()));
    let first = |range: Range<usize>| range.start..range.end.min(range.start + 1);
    let block = if matrix.is_column_major() { [rows, first(columns)] } else { [first(rows), columns] };
    let sample = &mut sample[..block[0].len() * block[1].len()];
    matrix.read(block, sample);
    sample.iter().all(|&value| match format {
        Format::Bf16 => value.to_bits() as u16 == 0,
        _ => f16::from_f32(value).to_f32() == value,
    })
}

/// Reads a block of matrices that lie side by side into `room`, and returns the piece of each that it holds.
pub(super) fn read_block(
    parts: &[&dyn Stored],
    [rows, columns]: [Range<usize>; 2],
    mut room: &mut [f32],
) -> Vec<Source> {
    let (mut first, mut sources) = (0, Vec::new());
    for part in parts {
        let width = part.sizes()[1];
        let own = columns.start.saturating_sub(first)..columns.end.saturating_sub(first).min(width);
        first += width;
        if !own.is_empty() {
            let target = room.split_off_mut(..rows.len() * own.len()).expect("the room holds the block");
            part.read([rows.clone(), own.clone()], target);
            let (row_stride, column_stride) = if part.is_column_major() { (1, rows.len()) } else { (own.len(), 1) };
            sources.push(Source { start: target.as_ptr(), columns: own.len(), row_stride, column_stride });
        }
    }
    sources
}
