//! How the right operand is cut into panels: runs of columns that one micro-kernel holds across its registers.

use std::marker::PhantomData;
use std::ops::Range;

use super::micro::Terms;
use super::operands::{Bf16Weights, F16Weights, Floats, Operands};
use crate::Isa;
use crate::simd::{F32, Simd};

/// How the elements of a packed matrix are stored. The 16-bit floats are used only where they lose nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// As they came.
    F32,
    /// IEEE half precision.
    F16,
    /// The top half of each float. Two vectors share the words of one, which makes widening one instruction.
    Bf16,
    /// Scaled integers. A word holds two neighbouring rows, and counts as one step of depth.
    Int16,
}

impl Format {
    /// The bytes that one column takes for one step of depth.
    #[inline]
    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::F32 | Self::Int16 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// The panels of a matrix: as many standard ones as fit, then at most one of another width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelCut {
    /// The columns in a standard panel, a power of two.
    pub(crate) width: usize,
    /// Where the standard panels end.
    pub(crate) standard_end: usize,
    /// The number of columns, rounded up to whole vectors.
    pub(crate) padded: usize,
}

impl PanelCut {
    #[inline]
    pub(crate) fn new(isa: Isa, columns: usize) -> Self {
        let lanes = isa.lanes();
        let width = lanes * isa.registers() / 8;
        let padded = (columns + lanes - 1) & !(lanes - 1);
        let mut standard_end = padded & !(width - 1);
        // A panel of one vector is bound by its loads, so a lone vector joins the panel before it.
        if padded - standard_end == lanes {
            standard_end = standard_end.saturating_sub(width);
        }
        Self { width, standard_end, padded }
    }

    /// The number of panels.
    pub(crate) fn count(&self) -> usize {
        self.standard_end / self.width + usize::from(self.standard_end < self.padded)
    }

    /// The first column of panel `index`, or the padded end for the panel after the last.
    pub(crate) fn start(&self, index: usize) -> usize {
        if index < self.count() { index * self.width } else { self.padded }
    }

    /// The padded width of the panel that starts at `column`.
    #[inline]
    pub(crate) fn width_at(&self, column: usize) -> usize {
        if column < self.standard_end { self.width } else { self.padded - column }
    }

    /// The padded columns of each panel. Packed, a panel is `[depth][width]` and starts at element `start * depth`.
    pub(crate) fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |index| self.start(index)..self.start(index + 1))
    }
}

/// A borrowed right operand, packed or read in place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels<'a> {
    pub(crate) isa: Isa,
    pub(crate) cut: PanelCut,
    start: *const u8,
    /// The format of the standard panels. A last panel of another width is never in 16-bit floats.
    format: Format,
    /// The bytes from one standard panel to the next, for each of its columns.
    column_bytes: usize,
    depth: usize,
    /// The bytes from one row to the next, if the matrix is not packed.
    row_bytes: Option<usize>,
    /// The same words, [woven](super::woven), and their number of columns.
    pub(super) woven: Option<(&'a [u32], usize)>,
    /// Paired sums have corrections only for the standard panels.
    pub(super) terms: Terms,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: `Panels` is a shared borrow of plain data.
unsafe impl Sync for Panels<'_> {}

/// One panel, from some row on.
#[derive(Clone, Copy)]
pub(crate) struct Panel {
    pub(crate) start: *const u8,
    pub(crate) row_bytes: usize,
    pub(crate) format: Format,
}

impl Panel {
    /// Vector `index` of a row, widened.
    ///
    /// # Safety
    /// The vector lies in the panel.
    #[inline(always)]
    pub(super) unsafe fn read<S: Simd>(&self, s: S, row: usize, index: usize) -> F32<S> {
        // SAFETY: the caller's promise.
        let bits = unsafe {
            let row = self.start.add(row * self.row_bytes);
            match self.format {
                Format::F16 => F16Weights::read(s, row, index),
                Format::Bf16 => Bf16Weights::read(s, row, index),
                Format::F32 | Format::Int16 => Floats::read(s, row, index),
            }
        };
        bits.bits_as_f32()
    }
}

impl<'a> Panels<'a> {
    /// The number of `f32` that a packed `[depth, columns]` matrix takes.
    pub(crate) fn packed_len(isa: Isa, depth: usize, columns: usize) -> usize {
        depth * PanelCut::new(isa, columns).padded
    }

    /// A `[depth, columns]` matrix that is laid out as [`PanelCut::ranges`] says, as by [`super::pack_into`].
    #[inline]
    pub(crate) fn packed(isa: Isa, data: &'a [f32], depth: usize, columns: usize) -> Self {
        Self::formatted(isa, bytemuck::cast_slice(data), Format::F32, depth, columns)
    }

    #[inline]
    pub(super) fn formatted(isa: Isa, data: &'a [u8], format: Format, depth: usize, columns: usize) -> Self {
        let cut = PanelCut::new(isa, columns);
        assert!(data.len() >= Self::packed_bytes(cut, format, depth), "the packed matrix is too short");
        let (start, column_bytes) = (data.as_ptr(), depth * format.bytes());
        Self {
            isa,
            cut,
            start,
            format,
            column_bytes,
            depth,
            row_bytes: None,
            woven: None,
            terms: Terms::NONE,
            borrow: PhantomData,
        }
    }

    pub(super) fn int16(isa: Isa, words: &'a [u8], scales: &'a [f32], depth: usize) -> Self {
        let terms = Terms { scales: scales.as_ptr(), ..Terms::NONE };
        Self { terms, ..Self::formatted(isa, words, Format::Int16, depth, scales.len()) }
    }

    #[inline]
    pub(super) fn packed_bytes(cut: PanelCut, format: Format, depth: usize) -> usize {
        depth * (cut.standard_end * format.bytes() + (cut.padded - cut.standard_end) * size_of::<f32>())
    }

    /// A row-major `[depth, columns]` matrix where it lies, which suits products with few rows.
    ///
    /// # Safety
    /// For `'a`, `columns` rounded up to whole vectors are readable in each row.
    #[inline]
    pub(crate) unsafe fn in_place(isa: Isa, start: *const f32, stride: usize, depth: usize, columns: usize) -> Self {
        let (cut, start, column_bytes) = (PanelCut::new(isa, columns), start.cast(), size_of::<f32>());
        let row_bytes = Some(stride * size_of::<f32>());
        Self {
            isa,
            cut,
            start,
            format: Format::F32,
            column_bytes,
            depth,
            row_bytes,
            woven: None,
            terms: Terms::NONE,
            borrow: PhantomData,
        }
    }

    /// The same matrix, for paired sums.
    pub(super) fn paired(self, corrections: &'a [f32]) -> Self {
        Self {
            terms: Terms { corrections: corrections.as_ptr(), pass_stride: self.cut.standard_end, ..self.terms },
            ..self
        }
    }

    /// The same matrix, which has this woven form of its `columns` if any.
    pub(super) fn or_woven(self, words: Option<&'a [u32]>, columns: usize) -> Self {
        Self { woven: words.map(|words| (words, columns)), ..self }
    }

    /// The number of rows.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Whether each panel is one run of memory.
    #[inline]
    pub(super) fn is_packed(&self) -> bool {
        self.row_bytes.is_none()
    }

    /// The panel that starts at `column`, from `row` on.
    #[inline]
    pub(super) fn panel(&self, column: usize, row: usize) -> Panel {
        let format = if column < self.cut.standard_end || self.format.bytes() == 4 { self.format } else { Format::F32 };
        let row_bytes = self.row_bytes.unwrap_or(self.cut.width_at(column) * format.bytes());
        let start = self.start.wrapping_add(column * self.column_bytes + row * row_bytes);
        Panel { start, row_bytes, format }
    }
}
