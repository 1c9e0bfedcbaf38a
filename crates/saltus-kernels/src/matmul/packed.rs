//! Constant right operands, packed once, in 16 bits where that loses nothing.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::block::{Rows, Target, multiply_converted};
use super::converted::{Converter, Quick};
use super::int16::{self, Int16Matrix};
use super::lookahead::NextRows;
use super::micro::Terms;
use super::pack::Piece;
use super::pairing::Pairing;
use super::panels::{Format, PanelCut, Panels};
use super::stored::{Stored, read_block, sample_fits};
use super::woven::weave;
use crate::simd::dispatch;
use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Isa, View};

/// Smaller matrices stay in `f32`: they live in the cache, where widening would only cost time.
const MIN_NARROWED_LEN: usize = 1 << 14;
/// The elements that one task packs, which stay in the level 2 cache from being fetched to being placed.
const TASK_LEN: usize = 1 << 16;
/// The longest run of adjacent elements in a task.
const TASK_RUN: usize = 1 << 12;

/// A constant right operand, packed once for one instruction set.
pub struct PackedMatrix {
    isa: Isa,
    depth: usize,
    columns: usize,
    format: Format,
    data: Buffer<u8>,
    rounded: Option<Int16Matrix>,
    /// Of the rounded matrix, if there is one.
    pairing: Option<Pairing>,
    /// Likewise.
    woven: Option<Buffer<u32>>,
}

impl PackedMatrix {
    /// Packs a `[depth, columns]` matrix of any strides, in 16 bits if every element fits exactly.
    pub fn new(cpu: Cpu, matrix: &View<f32>) -> Self {
        assert_eq!(matrix.rank(), 2, "a matrix has two axes");
        Self::side_by_side(cpu, &[matrix])
    }

    /// Packs matrices of one depth as if they were joined along their columns.
    pub fn side_by_side(cpu: Cpu, parts: &[&dyn Stored]) -> Self {
        let (depth, columns) = (parts[0].sizes()[0], parts.iter().map(|part| part.sizes()[1]).sum());
        assert!(parts.iter().all(|part| part.sizes()[0] == depth), "matrices of one depth");
        let narrow = depth * columns >= MIN_NARROWED_LEN && PanelCut::new(cpu.isa, columns).standard_end > 0;
        [Format::Bf16, Format::F16, Format::F32]
            .into_iter()
            .filter(|&format| format == Format::F32 || narrow && parts.iter().all(|&part| sample_fits(part, format)))
            .find_map(|format| Self::pack_as(cpu, parts, format, depth, columns))
            .expect("every float fits f32")
            .paired_if(cpu, cpu.isa.has_spare_adders())
    }

    /// A matrix of floats that starts `data`, laid out as [`PanelCut::ranges`] says. It has no quicker form yet.
    pub(crate) fn from_panels(isa: Isa, data: Buffer<u8>, depth: usize, columns: usize) -> Self {
        Self { isa, depth, columns, format: Format::F32, data, rounded: None, pairing: None, woven: None }
    }

    /// All that [`PackedMatrix::from_panels`] was given.
    pub(crate) fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(&self.data)
    }

    /// What a row costs in vector multiply-adds, its rounding included.
    pub(crate) fn row_cost(&self) -> usize {
        let (lanes, vectors) = (self.isa.lanes(), self.columns.div_ceil(self.isa.lanes()));
        let tenths = match (self.has_int16(), self.is_paired(), self.isa) {
            (false, ..) => return self.depth * vectors,
            (true, true, _) => 4,
            (true, false, Isa::Avx2) => 6,
            (true, false, _) => 5,
        };
        self.depth * vectors * tenths / 10 + 8 * self.depth.div_ceil(lanes) + 4 * vectors
    }

    /// Pairs the sums of products where `wanted`, which takes AVX-512 with VNNI, and where the matrix suits that.
    pub(super) fn paired_if(mut self, cpu: Cpu, wanted: bool) -> Self {
        self.pairing = match &self.rounded {
            _ if !wanted => None,
            Some(rounded) => Pairing::of_integers(cpu, &rounded.panels(self.isa, self.depth)),
            None => Pairing::of_floats(cpu, &self.panels()),
        };
        self
    }

    /// Lets products run in `i16` wherever that is faster, at an error of about 1e-4 of a typical result.
    ///
    /// The exact matrix is kept too, for rows that hold NaN, infinity or outliers.
    #[must_use]
    pub fn with_int16(self, cpu: Cpu) -> Self {
        if int16::gains(cpu.isa, self.depth, self.panels().cut) { self.rounded(cpu) } else { self }
    }

    /// As [`PackedMatrix::with_int16`], even if rounding rows one by one would not pay. The set must gain from `i16`.
    pub(crate) fn rounded(mut self, cpu: Cpu) -> Self {
        assert_eq!(cpu.isa, self.isa, "packed for another instruction set");
        self.rounded = Int16Matrix::new(cpu, &self.panels());
        if self.has_int16() { self.paired_if(cpu, cpu.isa.has_spare_adders()) } else { self }
    }

    /// Weaves a narrow matrix in the form that it has by now. Every segment of a left operand must then have an even
    /// length, or else how it is cut would change bits.
    pub(crate) fn woven(mut self) -> Self {
        self.woven = weave(&self.rounded_panels().unwrap_or(self.panels()), self.columns);
        self
    }

    /// Whether products may run in `i16`.
    pub fn has_int16(&self) -> bool {
        self.rounded.is_some()
    }

    fn pack_as(cpu: Cpu, parts: &[&dyn Stored], format: Format, depth: usize, columns: usize) -> Option<Self> {
        let cut = PanelCut::new(cpu.isa, columns);
        let data = Buffer::lasting(Panels::packed_bytes(cut, format, depth));
        let packed = Self { format, ..Self::from_panels(cpu.isa, data, depth, columns) };
        let (target, lossy) = (SharedPtr(packed.data.start()), AtomicBool::new(false));
        let task_rows = match parts[0].is_column_major() {
            true => depth.clamp(1, TASK_LEN / cut.width),
            false => (TASK_LEN / cut.padded.clamp(1, TASK_RUN)).next_power_of_two().min(depth.max(1)),
        };
        let (task_panels, row_tasks) = ((TASK_LEN / task_rows).div_ceil(cut.width), depth.div_ceil(task_rows));
        let task_panels =
            if cut.padded <= TASK_RUN && !parts[0].is_column_major() { cut.count().max(1) } else { task_panels };
        cpu.for_work(depth * columns).for_each(cut.count().div_ceil(task_panels) * row_tasks, |task| {
            let (first_panel, first_row) = (task / row_tasks * task_panels, task % row_tasks * task_rows);
            let (panels, rows) =
                (first_panel..cut.count().min(first_panel + task_panels), task_rows.min(depth - first_row));
            let block = cut.start(panels.start)..cut.start(panels.end);
            if lossy.load(Relaxed) {
                return;
            }
            with_scratch(rows * block.len(), |room| {
                let sources = read_block(parts, [first_row..first_row + rows, block.clone()], room);
                for column in panels.map(|panel| cut.start(panel)) {
                    let width = cut.width_at(column);
                    let stored = if column < cut.standard_end { format } else { Format::F32 };
                    let offset = column * depth * format.bytes() + first_row * width * stored.bytes();
                    let piece = Piece { rows, column: column - block.start, width };
                    // SAFETY: the piece lies in the sources, and its place in the buffer is this task's alone.
                    if !unsafe { piece.store(cpu.isa, &sources, stored, target.get().add(offset)) } {
                        lossy.store(true, Relaxed);
                    }
                }
            });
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
        dispatch!(self.isa, |s| for (row, element) in target.iter_mut().enumerate() {
            // SAFETY: the row and the place lie in the panel.
            *element = unsafe { panel.read(s, row, place / lanes) }.lanes()[place % lanes];
        });
    }

    /// As [`multiply_converted`] over the whole depth, in the quickest form that the matrix has.
    ///
    /// Every call converts `a` anew, so a call should cover many columns. It ends where a panel or the matrix does.
    ///
    /// # Safety
    /// As for [`multiply_converted`].
    pub(crate) unsafe fn multiply_block(
        &self,
        a: &Rows,
        columns: Range<usize>,
        target: &Target,
        next: Option<&NextRows>,
    ) {
        assert_eq!(a.segments.len() * a.len, self.depth);
        // SAFETY: the caller's promise.
        unsafe {
            match self.quick(a, target) {
                Some(quick) => Converter::new(&quick).multiply_block([0, 0], a, columns, target, next),
                None => multiply_converted(a, Terms::NONE, &self.panels(), columns, target, next),
            }
        }
    }

    /// As [`PackedMatrix::multiply_block`] for `a` times `gates`, which has an element for each of its columns.
    /// Gates cost little where rows are rounded anyway. If any is not, this writes nothing and returns false.
    ///
    /// # Safety
    /// As for [`multiply_converted`].
    pub(crate) unsafe fn multiply_gated(
        &self,
        a: &Rows,
        gates: &[f32],
        columns: Range<usize>,
        target: &Target,
    ) -> bool {
        assert!(a.segments.len() * a.len == self.depth && gates.len() == self.depth);
        let rounded = self.quick(a, target).filter(|_| self.has_int16());
        // SAFETY: the caller's promise.
        rounded.is_some_and(|quick| unsafe { Converter::new(&quick).multiply_gated(a, gates, columns, target) })
    }

    /// As [`PackedMatrix::multiply_block`] for rows that are rounded already, with what a step of each is worth.
    ///
    /// # Safety
    /// As for [`multiply_converted`].
    pub(crate) unsafe fn multiply_rounded(
        &self,
        (words, scales): (&Rows, &[f32]),
        columns: Range<usize>,
        target: &Target,
        next: Option<&NextRows>,
    ) {
        assert!(2 * words.segments.len() * words.len == self.depth && scales.len() >= words.count);
        let (terms, panels) =
            (Terms { scales: scales.as_ptr(), ..Terms::NONE }, self.rounded_panels().expect("a rounded matrix"));
        // SAFETY: the caller's promise.
        unsafe { multiply_converted(words, terms, &panels, columns, target, next) }
    }

    fn rounded_panels(&self) -> Option<Panels<'_>> {
        Some(self.rounded.as_ref()?.panels(self.isa, self.depth).or_woven(self.woven.as_deref(), self.columns))
    }

    /// Whether sums are paired, which makes large products about a quarter faster.
    pub fn is_paired(&self) -> bool {
        self.pairing.is_some()
    }

    /// The quicker form of the matrix, if it has one that suits such rows and such a target.
    pub(super) fn quick(&self, a: &Rows, target: &Target) -> Option<Quick<'_>> {
        let (exact, pairing) = (self.panels(), self.pairing.as_ref().filter(|_| target.can_hold_sums()));
        let (panels, scaling) = match self.rounded_panels() {
            _ if a.step != 1 => return None,
            Some(rounded) => (rounded, None),
            None => (exact, pairing?.scaling.as_ref()),
        };
        Some(Quick { exact, panels: pairing.map_or(panels, |pairing| panels.paired(&pairing.corrections)), scaling })
    }

    pub(crate) fn panels(&self) -> Panels<'_> {
        let woven = self.woven.as_deref().filter(|_| !self.has_int16());
        Panels::formatted(self.isa, &self.data, self.format, self.depth, self.columns).or_woven(woven, self.columns)
    }
}
