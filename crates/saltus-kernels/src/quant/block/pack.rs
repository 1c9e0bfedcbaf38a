//! Packing block weights, and reading single columns back.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{BlockFormat, BlockMatrix, BlockWeights, Header, VECTORS};
use crate::matmul::Format;
use crate::simd::{I32, MAX_LANES, Simd, dispatch};
use crate::{Buffer, Cpu};

impl BlockMatrix {
    /// Packs `weights`. With `values`, they are the gate of a gated layer.
    pub fn new(cpu: Cpu, format: BlockFormat, weights: BlockWeights, values: Option<BlockWeights>) -> Self {
        assert!([2, 4, 8].contains(&format.bits) && format.block > 0 && format.block.is_multiple_of(16));
        let (sources, blocks) = ([weights, values.unwrap_or(weights)], format.columns * format.blocks());
        let distinct = &sources[..1 + usize::from(values.is_some())];
        for source in distinct {
            assert!(source.codes.len() == blocks * format.block * format.bits / 8 && source.scales.len() == blocks);
            assert!(source.zeros.is_none_or(|zeros| zeros.len() == blocks));
        }
        let centre = format.centre() as f32;
        let zeros = || distinct.iter().filter_map(|source| source.zeros).flatten();
        let is_whole = |zero: &f32| f32::from(*zero as u8) == *zero;
        let holds_scales = |format: &Format| distinct.iter().all(|source| is_lossless(*format, source.scales));
        let narrow = [Format::Bf16, Format::F16].into_iter().find(holds_scales).filter(|_| zeros().all(is_whole));
        let header = Header { format: narrow.unwrap_or(Format::F32), has_shifts: zeros().any(|&zero| zero != centre) };
        let mut matrix = Self { isa: cpu.isa, format, gated: values.is_some(), header, words: Buffer::zeroed(0) };
        let panel_words = format.blocks() * matrix.block_words();
        let mut words = Buffer::lasting(matrix.panels() * panel_words);
        cpu.for_work(words.len()).for_each_chunk(&mut words, panel_words.max(1), |index, panel| {
            for (vector, source) in sources.iter().enumerate() {
                let first = index * matrix.panel_columns() + if matrix.gated { 0 } else { vector * cpu.isa.lanes() };
                dispatch!(cpu.isa, |s| {
                    matrix.pack_codes(s, source.codes, first, vector, panel);
                    matrix.pack_header(s, source.scales, false, first, vector, panel);
                    if let Some(zeros) = source.zeros.filter(|_| header.has_shifts) {
                        matrix.pack_header(s, zeros, true, first, VECTORS + vector, panel);
                    }
                });
            }
        });
        matrix.words = words;
        matrix
    }

    /// Fills one vector of each row of codes, from the columns that start at `first`.
    #[inline(always)]
    fn pack_codes<S: Simd>(&self, s: S, codes: &[u8], first: usize, vector: usize, panel: &mut [u32]) {
        let (format, block_words) = (self.format, self.block_words());
        let (rows_in_block, mut square) = (format.block * format.packed_bits() / 32, [s.zero(); MAX_LANES]);
        let column_bytes = format.blocks() * format.block * format.bits / 8;
        let (mut at, mut row_in_block) = ((self.header.words() + vector) * S::LANES, 0);
        for start in (0..column_bytes / 4).step_by(S::LANES) {
            let count = S::LANES.min(column_bytes / 4 - start);
            for (lane, words) in square[..S::LANES].iter_mut().enumerate() {
                let column = &codes[(first + lane).min(format.columns - 1) * column_bytes..][..column_bytes];
                // SAFETY: these words lie in the column, and only their bits matter.
                *words = unsafe { s.read_partial(column[4 * start..].as_ptr().cast(), count) };
            }
            s.transpose(&mut square);
            for source in &square[..count] {
                let source = source.to_bits();
                let rows = match format.bits {
                    2 => [halves_to_nibbles(source & 0xffff), halves_to_nibbles(source.shr_logical(16))],
                    _ => [source; 2],
                };
                for &row in &rows[..format.packed_bits() / format.bits] {
                    let row = if format.bits == 8 { row } else { interleave_nibbles(row) };
                    row.bits_as_f32().store(bytemuck::cast_slice_mut(&mut panel[at..]));
                    (at, row_in_block) = (at + VECTORS * S::LANES, row_in_block + 1);
                    if row_in_block == rows_in_block {
                        (at, row_in_block) = (at + block_words - rows_in_block * VECTORS * S::LANES, 0);
                    }
                }
            }
        }
    }

    /// Fills vector `index` of each header with scales, or with the shifts of zero points.
    #[inline(always)]
    fn pack_header<S: Simd>(
        &self,
        s: S,
        values: &[f32],
        are_zeros: bool,
        first: usize,
        index: usize,
        panel: &mut [u32],
    ) {
        let (blocks, mut square) = (self.format.blocks(), [s.zero(); MAX_LANES]);
        for start in (0..blocks).step_by(S::LANES) {
            for (lane, vector) in square[..S::LANES].iter_mut().enumerate() {
                *vector =
                    s.load_partial(&values[(first + lane).min(self.format.columns - 1) * blocks..][start..blocks]);
            }
            s.transpose(&mut square);
            for (block, &vector) in (start..blocks).zip(&square[..S::LANES]) {
                let vector = if are_zeros { s.splat(self.format.centre() as f32) - vector } else { vector };
                let header = &mut panel[block * self.block_words()..];
                let halves: &mut [f16] = &mut bytemuck::cast_slice_mut(header)[index * S::LANES..][..S::LANES];
                match self.header.format {
                    // SAFETY: the slice has a vector's length.
                    Format::Bf16 => unsafe { (vector.to_bits() >> 16).write_low_16(halves.as_mut_ptr().cast()) },
                    Format::F16 => halves.convert_from_f32_slice(vector.lanes()),
                    _ => vector.store(bytemuck::cast_slice_mut(&mut header[index * S::LANES..])),
                }
            }
        }
    }

    /// Fills `values` with the weights of one column: an embedding that is tied to this matrix.
    pub fn read_column(&self, column: usize, values: &mut [f32]) {
        assert!(!self.gated && column < self.format.columns && values.len() == self.format.depth);
        let (lanes, width, bits) = (self.isa.lanes(), self.panel_columns(), self.format.packed_bits());
        let (panel, column) = (self.panel(column / width), column % width);
        for (block, values) in panel.chunks_exact(self.block_words()).zip(values.chunks_mut(self.format.block)) {
            let (header, codes) = block.split_at(self.header.words() * lanes);
            let read = |index: usize| match self.header.format {
                Format::Bf16 => bytemuck::cast_slice::<_, half::bf16>(header)[index].to_f32(),
                Format::F16 => bytemuck::cast_slice::<_, f16>(header)[index].to_f32(),
                _ => f32::from_bits(header[index]),
            };
            let shift = if self.header.has_shifts { read(width + column) } else { 0.0 };
            let (scale, zero) = (read(column), self.format.centre() as f32 - shift);
            for (word, values) in codes[column..].iter().step_by(width).zip(values.chunks_mut(32 / bits)) {
                for (index, value) in values.iter_mut().enumerate() {
                    *value = ((word >> place_in_word(index) & ((1 << bits) - 1)) as f32 - zero) * scale;
                }
            }
        }
    }
}

/// The lowest bit of weight `index` of a word. Four neighbours share the same half of four bytes.
#[inline(always)]
pub(super) const fn place_in_word(index: usize) -> usize {
    index % 4 * 8 + index / 4 * 4
}

/// Moves nibble `i` of each word to [`place_in_word`].
#[inline(always)]
fn interleave_nibbles<S: Simd>(mut words: I32<S>) -> I32<S> {
    for (mask, distance) in [(0x0000_ff00, 8), (0x00f0_00f0, 4)] {
        let differences = (words ^ words >> distance) & mask;
        words = words ^ differences ^ differences << distance;
    }
    words
}

/// Gives each two bits of the low half of a word a nibble of their own.
#[inline(always)]
fn halves_to_nibbles<S: Simd>(mut words: I32<S>) -> I32<S> {
    for (mask, distance) in [(0x00ff_00ff, 8), (0x0f0f_0f0f, 4), (0x3333_3333, 2)] {
        words = (words | words << distance) & mask;
    }
    words
}

fn is_lossless(format: Format, values: &[f32]) -> bool {
    let (mut halves, mut restored) = ([f16::ZERO; 256], [0.0; 256]);
    values.chunks(halves.len()).all(|values| {
        if format == Format::Bf16 {
            return values.iter().fold(0, |bits, value| bits | value.to_bits()) as u16 == 0;
        }
        halves[..values.len()].convert_from_f32_slice(values);
        halves.convert_to_f32_slice(&mut restored);
        restored[..values.len()] == *values
    })
}
