//! Copying a right operand into panels, in 16 bits where that loses nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use half::f16;

use super::panels::{Format, PanelCut, Panels};
use crate::simd::{F32, I32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Buffer, Cpu, Isa, View};

/// Smaller matrices stay in `f32`: they live in the cache, where widening would only cost time.
const MIN_NARROWED_LEN: usize = 1 << 14;
/// A task packs this many rows of [`TASK_PANELS`] panels, which keeps its reads and its writes in long runs.
const TASK_ROWS: usize = 128;
const TASK_PANELS: usize = 4;

/// A constant right operand, packed once for one instruction set.
pub struct PackedMatrix {
    isa: Isa,
    depth: usize,
    columns: usize,
    format: Format,
    data: Buffer<u8>,
}

impl PackedMatrix {
    /// Packs a `[depth, columns]` matrix of any strides, in 16 bits if every element fits exactly.
    pub fn new(cpu: Cpu, matrix: &View<f32>) -> Self {
        Self::side_by_side(cpu, std::slice::from_ref(matrix))
    }

    /// Packs matrices of one depth as if they were joined along their columns.
    pub fn side_by_side(cpu: Cpu, parts: &[View<f32>]) -> Self {
        let depth = parts[0].shape()[0];
        assert!(parts.iter().all(|part| part.rank() == 2 && part.shape()[0] == depth), "matrices of one depth");
        let sources: Vec<_> = parts.iter().map(Source::new).collect();
        let columns = sources.iter().map(|source| source.columns).sum();
        let narrow = depth * columns >= MIN_NARROWED_LEN && PanelCut::new(cpu.isa, columns).standard_end > 0;
        [Format::Bf16, Format::F16, Format::F32]
            .into_iter()
            .filter(|&format| format == Format::F32 || narrow && parts.iter().all(|part| sample_fits(part, format)))
            .find_map(|format| Self::pack_as(cpu, &sources, format, depth, columns))
            .expect("every float fits f32")
    }

    fn pack_as(cpu: Cpu, sources: &[Source], format: Format, depth: usize, columns: usize) -> Option<Self> {
        let cut = PanelCut::new(cpu.isa, columns);
        // SAFETY: the tasks below write every byte, or the buffer is dropped unread.
        let data = unsafe { Buffer::try_unfilled(Panels::packed_bytes(cut, format, depth)) }.expect("out of memory");
        let packed = Self { isa: cpu.isa, depth, columns, format, data };
        let (target, lossy) = (crate::threads::SharedPtr(packed.data.start()), AtomicBool::new(false));
        let row_tasks = depth.div_ceil(TASK_ROWS);
        cpu.for_work(depth * columns).for_each(cut.count().div_ceil(TASK_PANELS) * row_tasks, |task| {
            let (first_panel, first_row) = (task / row_tasks * TASK_PANELS, task % row_tasks * TASK_ROWS);
            let rows = TASK_ROWS.min(depth - first_row);
            for column in (first_panel..cut.count().min(first_panel + TASK_PANELS)).map(|panel| cut.start(panel)) {
                let width = cut.width_at(column);
                let stored = if column < cut.standard_end { format } else { Format::F32 };
                let offset = column * depth * format.bytes() + first_row * width * stored.bytes();
                let piece = Piece { first_row, rows, column, width };
                // SAFETY: the piece lies in the sources, and its place in the buffer is this task's alone.
                if !lossy.load(Relaxed) && !unsafe { piece.store(cpu.isa, sources, stored, target.get().add(offset)) } {
                    lossy.store(true, Relaxed);
                }
            }
        });
        (!lossy.into_inner()).then_some(packed)
    }

    /// The number of rows, which a product sums over.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// How the elements are stored.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Copies out one column, so that a table of embeddings can share the matrix that projects onto it.
    pub fn read_column(&self, column: usize, target: &mut [f32]) {
        assert!(column < self.columns && target.len() == self.depth);
        let (panels, lanes) = (self.panels(), self.isa.lanes());
        let first = (column - column % panels.cut.width).min(panels.cut.standard_end);
        let (panel, place) = (panels.panel(first, 0), column - first);
        for (row, element) in target.iter_mut().enumerate() {
            // SAFETY: the row and the place lie in the panel.
            *element = unsafe {
                let row = panel.start.add(row * panel.row_bytes);
                match panel.format {
                    Format::F32 => row.cast::<f32>().add(place).read(),
                    Format::F16 => row.cast::<f16>().add(place).read().to_f32(),
                    Format::Bf16 => {
                        let word = row.cast::<u32>().add(place / (2 * lanes) * lanes + place % lanes).read();
                        f32::from_bits(if place / lanes % 2 == 0 { word << 16 } else { word & 0xffff_0000 })
                    }
                }
            };
        }
    }

    pub(crate) fn panels(&self) -> Panels<'_> {
        Panels::formatted(self.isa, &self.data, self.format, self.depth, self.columns)
    }
}

/// Packs a `[depth, columns]` matrix of any strides as `f32`, on this thread, into [`Panels::packed_len`] elements.
pub(crate) fn pack_into<'a>(isa: Isa, matrix: &View<f32>, target: &'a mut [f32]) -> Panels<'a> {
    let (source, depth) = (Source::new(matrix), matrix.shape()[0]);
    assert!(target.len() >= Panels::packed_len(isa, depth, source.columns));
    for panel in PanelCut::new(isa, source.columns).ranges() {
        let piece = Piece { first_row: 0, rows: depth, column: panel.start, width: panel.len() };
        // SAFETY: the piece lies in the matrix, and the target holds every panel.
        unsafe { piece.gather(isa, std::slice::from_ref(&source), target.as_mut_ptr().add(panel.start * depth)) };
    }
    Panels::packed(isa, target, depth, source.columns)
}

/// Whether a few scattered elements fit `format`, which spares most matrices a doomed attempt.
fn sample_fits(matrix: &View<f32>, format: Format) -> bool {
    let (depth, columns) = (matrix.shape()[0], matrix.shape()[1]);
    matrix.is_empty()
        || (0..32).map(|i| *matrix.get(&[i * 7 % depth, i * 13 % columns])).all(|value| match format {
            Format::Bf16 => value.to_bits() as u16 == 0,
            _ => f16::from_f32(value).to_f32() == value,
        })
}

/// A matrix to pack.
struct Source {
    start: *const f32,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

// SAFETY: the pointer is only read, while the view that it came from is borrowed.
unsafe impl Sync for Source {}

impl Source {
    fn new(matrix: &View<f32>) -> Self {
        let (&[_, columns], &[row_stride, column_stride]) = (matrix.shape(), matrix.strides()) else {
            panic!("a matrix has two axes");
        };
        Self { start: matrix.as_ptr(), columns, row_stride, column_stride }
    }
}

/// Some rows of one panel.
struct Piece {
    first_row: usize,
    rows: usize,
    column: usize,
    width: usize,
}

impl Piece {
    /// Writes the piece in `format`, and says whether that lost nothing.
    ///
    /// # Safety
    /// The rows lie in the sources, and `target` has room for the piece.
    unsafe fn store(&self, isa: Isa, sources: &[Source], format: Format, target: *mut u8) -> bool {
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
            let start = source.start.wrapping_add(self.first_row * source.row_stride + skipped * source.column_stride);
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
