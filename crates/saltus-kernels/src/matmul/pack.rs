//! Copying a right operand into panels.

use super::panels::{Format, PanelCut, Panels};
use crate::simd::{F32, I32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Isa, View};

/// Packs a `[depth, columns]` matrix of any strides as `f32`, on this thread, into [`Panels::packed_len`] elements.
pub(crate) fn pack_into<'a>(isa: Isa, matrix: &View<f32>, target: &'a mut [f32]) -> Panels<'a> {
    let (source, depth) = (Source::new(matrix), matrix.shape()[0]);
    assert!(target.len() >= Panels::packed_len(isa, depth, source.columns));
    for panel in PanelCut::new(isa, source.columns).ranges() {
        let piece = Piece { rows: depth, column: panel.start, width: panel.len() };
        // SAFETY: the piece lies in the matrix, and the target holds every panel.
        unsafe { piece.gather(isa, std::slice::from_ref(&source), target.as_mut_ptr().add(panel.start * depth)) };
    }
    Panels::packed(isa, target, depth, source.columns)
}

/// A matrix to pack.
pub(super) struct Source {
    pub(super) start: *const f32,
    pub(super) columns: usize,
    pub(super) row_stride: usize,
    pub(super) column_stride: usize,
}

impl Source {
    fn new(matrix: &View<f32>) -> Self {
        let (&[_, columns], &[row_stride, column_stride]) = (matrix.shape(), matrix.strides()) else {
            panic!("a matrix has two axes");
        };
        Self { start: matrix.as_ptr(), columns, row_stride, column_stride }
    }
}

/// The columns of one panel, in all the rows of the matrices that they are taken from.
pub(super) struct Piece {
    pub(super) rows: usize,
    pub(super) column: usize,
    pub(super) width: usize,
}

impl Piece {
    /// Writes the piece in `format`, and says whether that lost nothing.
    ///
    /// # Safety
    /// The rows lie in the sources, and `target` has room for the piece.
    pub(super) unsafe fn store(&self, isa: Isa, sources: &[Source], format: Format, target: *mut u8) -> bool {
        if format == Format::F32 {
            // SAFETY: the caller's promise.
            unsafe { self.gather(isa, sources, target.cast()) };
            return true;
        }
        with_scratch(self.rows * self.width, |wide: &mut [f32]| {
            // SAFETY: the caller's promise, and the scratch holds the piece.
            unsafe {
                self.gather(isa, sources, wide.as_mut_ptr());
                dispatch!(isa, |s| narrow(s, wide, format, target.cast()))
            }
        })
    }

    /// Writes the piece as `[rows][width]` floats, with zeros past the last column.
    ///
    /// # Safety
    /// The rows lie in the sources, and `target` has room for the piece.
    unsafe fn gather(&self, isa: Isa, sources: &[Source], target: *mut f32) {
        let (mut skipped, mut filled) = (self.column, 0);
        for source in sources {
            let columns = source.columns.saturating_sub(skipped).min(self.width - filled);
            let start = source.start.wrapping_add(skipped * source.column_stride);
            let part = Source { start, columns, ..*source };
            // SAFETY: these columns lie in the source, and in the piece from `filled` on.
            dispatch!(isa, |s| unsafe {
                copy(s, &part, self.rows, target.wrapping_add(filled), self.width, self.width - filled)
            });
            (skipped, filled) = (skipped.saturating_sub(source.columns), filled + columns);
        }
    }
}

/// Copies `rows` rows to `target`, whose rows are `stride` apart, and pads each with zeros to whole vectors
/// within its `room`.
///
/// # Safety
/// The rows are readable in `source`, and `room` elements are writable in each row of `target`.
#[inline(always)]
unsafe fn copy<S: Simd>(s: S, source: &Source, rows: usize, target: *mut f32, stride: usize, room: usize) {
    let &Source { start, columns, row_stride, column_stride } = source;
    // SAFETY: the caller's promise; every read and write is cut to the rows, the columns and the room.
    unsafe {
        if column_stride == 1 {
            for row in 0..rows {
                for column in (0..columns).step_by(S::LANES) {
                    let vector = s.read_partial(start.add(row * row_stride + column), columns - column);
                    vector.write_up_to(target.add(row * stride + column), room - column);
                }
            }
            return;
        }
        for column in (0..columns).step_by(S::LANES) {
            let (start, target) = (start.add(column * column_stride), target.add(column));
            let (count, room) = (S::LANES.min(columns - column), room - column);
            if row_stride != 1 {
                for row in 0..rows {
                    for lane in 0..S::LANES.min(room) {
                        let value =
                            if lane < count { *start.add(row * row_stride + lane * column_stride) } else { 0.0 };
                        *target.add(row * stride + lane) = value;
                    }
                }
                continue;
            }
            for row in (0..rows).step_by(S::LANES) {
                let mut square = [s.zero(); MAX_LANES];
                for (lane, vector) in square.iter_mut().enumerate().take(S::LANES) {
                    let readable = if lane < count { rows - row } else { 0 };
                    *vector = s.read_partial(start.wrapping_add(lane * column_stride + row), readable);
                }
                s.transpose(&mut square);
                for (lane, vector) in square.iter().enumerate().take(S::LANES) {
                    if row + lane < rows {
                        vector.write_up_to(target.add((row + lane) * stride), room);
                    }
                }
            }
        }
    }
}

/// Writes `wide`, whole pairs of vectors, in a 16-bit `format`, and says whether that lost nothing.
///
/// # Safety
/// `target` has room for as many elements.
#[inline(always)]
unsafe fn narrow<S: Simd>(s: S, wide: &[f32], format: Format, target: *mut u16) -> bool {
    let mut lost = s.splat_i32(0);
    for (index, pair) in wide.chunks_exact(2 * S::LANES).enumerate() {
        let (first, second) = (s.load(pair), s.load(&pair[S::LANES..]));
        // SAFETY: the caller's promise.
        unsafe {
            let target = target.add(index * 2 * S::LANES);
            if format == Format::Bf16 {
                lost = lost | (first.to_bits() | second.to_bits()) & 0xffff;
                (first.to_bits().shr_logical(16) | second.to_bits()).write_bits(target);
            } else {
                for (vector, target) in [(first, target), (second, target.add(S::LANES))] {
                    f16_bits_if_exact(vector).write_low_16(target);
                    lost = lost | s.read_f16(target.cast()).to_bits() ^ vector.to_bits();
                }
            }
        }
    }
    lost.eq(0).all()
}

/// The half-precision bits of each finite lane that has them. Other lanes give bits that widen to another value.
#[inline(always)]
fn f16_bits_if_exact<S: Simd>(value: F32<S>) -> I32<S> {
    const SMALLEST_NORMAL: f32 = 1.0 / (1 << 14) as f32;
    let normal = (value.abs().to_bits() - ((127 - 15) << 23)) >> 13;
    let subnormal = (value.abs() * (1 << 24) as f32).round_to_i32();
    let magnitude = value.abs().lt(SMALLEST_NORMAL).select(subnormal.bits_as_f32(), normal.bits_as_f32()).to_bits();
    magnitude & 0x7fff | value.to_bits().shr_logical(16) & 0x8000
}
