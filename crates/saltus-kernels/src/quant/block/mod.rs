//! Products of floats and weights that stay in blocks of 4 or 8 bits, each with a scale and perhaps a zero point.
//!
//! A panel is two vectors wide, and is one stream of memory: for each block its scales, then its zero points if the
//! matrix has any, then rows of words that each hold 4 or 8 neighbouring weights of one column. A gated layer's panel
//! is one vector of the gate and one of the values, so its two products meet in the cache.

mod bytes;
mod floats;
mod pack;
mod rows;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::rows::ByteRows;
use crate::conv::image::share;
use crate::math::Activation;
use crate::matmul::Format;
use crate::quant::cut::Cut;
use crate::simd::{F32, Simd, dispatch};
use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Isa};

/// The vectors in a panel.
const VECTORS: usize = 2;
/// How far a product with a row or two fetches ahead of itself, in words.
const LEAD: usize = 2048;
/// The rows of the left operand that stay in the level 2 cache take this many bytes, as bytes.
const CACHED_ROWS_BYTES: usize = 256 << 10;
/// The fewest rows that repay reading the weights, and the fewest that repay widening them.
const MIN_ROWS: usize = 24;
const MIN_FLOAT_ROWS: usize = 96;
/// The most rows that meet a panel at a time.
const MAX_ROWS: usize = 192;

/// The sizes of a `[depth, columns]` matrix in blocks along its depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockFormat {
    /// The number of rows.
    pub depth: usize,
    /// The number of columns.
    pub columns: usize,
    /// The weights in a block: a multiple of 16.
    pub block: usize,
    /// The bits of a weight: 2, 4 or 8.
    pub bits: usize,
}

impl BlockFormat {
    /// The blocks in a column. The last may reach past the depth.
    #[inline]
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The bits of a packed weight.
    #[inline(always)]
    fn packed_bits(&self) -> usize {
        self.bits.max(4)
    }

    /// The zero point where none is given.
    #[inline(always)]
    fn centre(&self) -> i32 {
        1 << (self.bits - 1)
    }
}

/// A matrix to pack, column after column.
#[derive(Clone, Copy, Debug)]
pub struct BlockWeights<'a> {
    /// Unsigned codes in whole blocks, the first in the lowest bits of a byte.
    pub codes: &'a [u8],
    /// One for each block.
    pub scales: &'a [f32],
    /// One for each block. The default is the middle code.
    pub zeros: Option<&'a [f32]>,
}

/// The arithmetic of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// The weights are widened to floats.
    Floats,
    /// The left operand is rounded to bytes, with a scale for each block. A row or two keep a second byte.
    Bytes,
}

/// `activation(product + bias)`, which multiplies the second product of a gated matrix.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockEpilogue<'a> {
    /// One element for each column.
    pub bias: Option<&'a [f32]>,
    /// Follows the bias.
    pub activation: Activation,
}

/// Block weights, packed for one instruction set.
pub struct BlockMatrix {
    isa: Isa,
    format: BlockFormat,
    gated: bool,
    header: Header,
    words: Buffer<u32>,
}

/// What precedes the codes of a block.
#[derive(Clone, Copy)]
struct Header {
    /// Of the scales and the shifts: 16 bits where that loses nothing.
    format: Format,
    /// Whether each scale is followed by the middle code less the zero point.
    has_shifts: bool,
}

impl Header {
    /// The words that it takes for each lane.
    #[inline(always)]
    fn words(self) -> usize {
        (1 + usize::from(self.has_shifts)) * VECTORS * self.format.bytes() / 4
    }

    /// Vector `index` of the scales, followed by the shifts.
    ///
    /// # Safety
    /// `start` is the start of such a header, which has that vector.
    #[inline(always)]
    unsafe fn read<S: Simd>(self, s: S, start: *const u32, index: usize) -> F32<S> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.format {
                Format::Bf16 => s.read_bf16(start.add(index * S::LANES / 2).cast()),
                Format::F16 => s.read_f16(start.add(index * S::LANES / 2).cast()),
                _ => s.read(start.add(index * S::LANES).cast()),
            }
        }
    }
}

impl BlockMatrix {
    /// The sizes.
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// The output columns that a panel makes.
    #[inline]
    fn panel_columns(&self) -> usize {
        self.isa.lanes() * if self.gated { 1 } else { VECTORS }
    }

    fn panels(&self) -> usize {
        self.format.columns.div_ceil(self.panel_columns())
    }

    /// The words of one block of a panel.
    #[inline(always)]
    fn block_words(&self) -> usize {
        (self.header.words() + VECTORS * self.format.block * self.format.packed_bits() / 32) * self.isa.lanes()
    }

    #[inline]
    fn panel(&self, index: usize) -> &[u32] {
        let len = self.format.blocks() * self.block_words();
        &self.words[index * len..][..len]
    }

    /// `out = epilogue(a · self)`, where both are row-major.
    pub fn multiply(&self, cpu: Cpu, a: &[f32], operands: Operands, epilogue: &BlockEpilogue, out: &mut [f32]) {
        let BlockFormat { depth, columns, .. } = self.format;
        assert_eq!(self.isa, cpu.isa, "packed for another instruction set");
        let rows = out.len().checked_div(columns).unwrap_or(0);
        assert!(out.len() == rows * columns && epilogue.bias.is_none_or(|bias| bias.len() == columns));
        if rows == 0 {
            return;
        }
        assert_eq!(a.len(), rows * depth, "the shapes do not multiply");
        match operands {
            Operands::Floats => self.for_each_tile(cpu, MIN_FLOAT_ROWS, epilogue, out, &|panel, rows, tile| {
                floats::accumulate(self, panel, &a[rows.start * depth..rows.end * depth], tile);
            }),
            Operands::Bytes => ByteRows::with(cpu, a, rows, self.format, |a| {
                self.for_each_tile(cpu, MIN_ROWS, epilogue, out, &|panel, rows, tile| {
                    bytes::accumulate(self, panel, a, rows, tile)
                });
            }),
        }
    }

    /// Has `accumulate` add the product of some rows and a panel to a tile, until the output is complete.
    /// A thread takes no fewer rows than `fewest`, unless others would idle.
    fn for_each_tile(
        &self,
        cpu: Cpu,
        fewest: usize,
        epilogue: &BlockEpilogue,
        out: &mut [f32],
        accumulate: &Accumulate,
    ) {
        let (BlockFormat { depth, columns, .. }, width) = (self.format, VECTORS * self.isa.lanes());
        let (rows, panels, out) = (out.len() / columns, self.panels(), SharedPtr(out.as_mut_ptr()));
        let work = (rows.max(4) * panels * width).saturating_mul(depth.max(32)) / 16;
        let cached = (CACHED_ROWS_BYTES / depth.max(1)).clamp(MAX_ROWS / 3, MAX_ROWS);
        let cut = Cut::new(cpu, work, rows, [fewest, cached], panels);
        let blocks = rows.div_ceil(cut.block_rows);
        cut.for_each(blocks, |block, panels| {
            let rows = share(rows, blocks, block);
            with_scratch(2 * rows.len() * width, |scratch: &mut [f32]| {
                for panel in panels {
                    let first = panel * self.panel_columns();
                    let count = self.panel_columns().min(columns - first);
                    let bias = epilogue.bias.map_or(&[][..], |bias| &bias[first..first + count]);

                    let (tile, spare) = scratch.split_at_mut(rows.len() * width);
                    dispatch!(cpu.isa, |s| start_tile(s, bias, tile));
                    accumulate(self.panel(panel), rows.clone(), tile);
                    let target = out.get().wrapping_add(rows.start * columns + first);
                    // SAFETY: these rows and columns lie in the output, and no other task has them.
                    dispatch!(cpu.isa, |s| unsafe { self.finish(s, epilogue.activation, tile, spare, target, count) });
                }
            });
        });
    }

    /// # Safety
    /// `count` columns of each row of the tile are writable from `target`.
    #[inline(always)]
    unsafe fn finish<S: Simd>(
        &self,
        s: S,
        activation: Activation,
        tile: &mut [f32],
        spare: &mut [f32],
        target: *mut f32,
        count: usize,
    ) {
        let gates = &mut spare[..if self.gated { tile.len() / VECTORS } else { 0 }];
        for row in 0..gates.len() / S::LANES {
            s.load(&tile[row * VECTORS * S::LANES..]).store(&mut gates[row * S::LANES..]);
        }
        activation.apply_slice(S::ISA, if self.gated { gates } else { tile });
        for (index, row) in tile.chunks_exact(VECTORS * S::LANES).enumerate() {
            let (target, second) = (target.wrapping_add(index * self.format.columns), s.load(&row[S::LANES..]));
            let first = if self.gated { s.load(&spare[index * S::LANES..]) * second } else { s.load(row) };
            // SAFETY: the caller's promise.
            unsafe {
                first.write_up_to(target, count);
                if count > S::LANES {
                    second.write_up_to(target.add(S::LANES), count - S::LANES);
                }
            }
        }
    }
}

type Accumulate<'a> = dyn Fn(&[u32], Range<usize>, &mut [f32]) + Sync + 'a;

#[inline(always)]
fn start_tile<S: Simd>(s: S, bias: &[f32], tile: &mut [f32]) {
    let (first, second) = bias.split_at(bias.len().min(S::LANES));
    let (first, second) =
        if bias.is_empty() { (s.zero(), s.zero()) } else { (s.load_partial(first), s.load_partial(second)) };
    for row in tile.chunks_exact_mut(VECTORS * S::LANES) {
        first.store(row);
        second.store(&mut row[S::LANES..]);
    }
}
