//! Cutting a reduction into tiles of outputs by terms, whatever its element type.
//!
//! The cut depends on the layout alone, so the order of the arithmetic, and with it every bit of the result,
//! is the same at any thread count.

use crate::copy::tile::{CopyTile, Plane, copier};
use crate::copy::walk::Walk;
use crate::threads::{SharedPtr, with_scratch};
use crate::{Cpu, Isa, Layout};

/// The elements in a tile that is read where it lies.
const TILE: usize = 16 << 10;
/// The elements in a tile that is first copied.
const STAGED_TILE: usize = 4 << 10;
/// Reductions with fewer tiles of outputs than this are also cut along the reduced axes.
const MIN_TASKS: usize = 64;

/// What a reduction does with the bytes of its totals.
pub(super) trait Arithmetic: Sync {
    /// Sets each to the total of no terms.
    fn start(&self, totals: &mut [u8]);

    /// Adds each row of a tile to a total of its own if `along_rows`, and otherwise each column.
    ///
    /// # Safety
    /// The tile is readable, and its rows have no gaps.
    unsafe fn add(&self, isa: Isa, tile: Plane, rows_and_columns: [usize; 2], along_rows: bool, totals: &mut [u8]);

    /// Joins each of `partial` to its total.
    fn merge(&self, totals: &mut [u8], partial: &[u8]);

    /// Turns totals of `count` terms into results.
    fn finish(&self, totals: &mut [u8], count: usize);
}

/// How a reduction is cut up.
pub(super) struct Plan {
    isa: Isa,
    copy: CopyTile,
    element_bytes: usize,
    /// Tiles of outputs: offsets in the input and in the output.
    kept: Walk,
    /// The tiles that one tile of outputs totals: offsets in the input.
    reduced: Walk,
    /// Along the innermost kept axis and the innermost reduced one: the size, a tile's size and the input's stride.
    outputs: Extent,
    terms: Extent,
    output_stride: usize,
    /// Whether a tile has a row for each output, and not a column.
    along_rows: bool,
    /// The parts that the reduced tiles are split into, each with totals of its own.
    segments: usize,
    /// The number of elements behind each output.
    count: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    tile: usize,
    stride: usize,
}

impl Extent {
    fn of_tile(self, index: usize) -> usize {
        self.tile.min(self.size - index * self.tile)
    }
}

impl Plan {
    #[inline(always)]
    pub(super) fn new(isa: Isa, x: &Layout, y: &Layout, element_bytes: usize) -> Self {
        let mut kept = Walk::new(&[x, y], |axis| y.shape()[axis] != 1);
        let mut reduced = Walk::new(&[x], |axis| y.shape()[axis] == 1);
        let extent = |walk: &Walk| Extent { size: walk.inner[0].size, tile: 0, stride: walk.inner[0].strides[0] };
        let (mut outputs, mut terms) = (extent(&kept), extent(&reduced));
        // Vectors run along the axis that lies innermost in memory, unless it is too short to fill them.
        let (inner, outer) = if terms.stride == 1 { (terms, outputs) } else { (outputs, terms) };
        let too_short = inner.size < if terms.stride == 1 { 16 } else { 5 } && outer.size > inner.size;
        let along_rows = (terms.stride == 1) != too_short;
        let (along, across) = if along_rows { (&mut terms, &mut outputs) } else { (&mut outputs, &mut terms) };
        let (area, longest) = match (along.stride, along_rows) {
            (1, true) => (TILE / 2, TILE),
            (1, false) => (TILE, 512),
            _ => (STAGED_TILE, 512),
        };
        along.tile = along.size.min(longest);
        across.tile = (area / along.tile).clamp(1, across.size);
        let (count, output_stride) = (reduced.len(), kept.inner[0].strides[1]);
        kept.tile([outputs.tile, 1]);
        reduced.tile([terms.tile, 1]);
        let segments = (MIN_TASKS / kept.len()).min(count * outputs.tile / TILE).clamp(1, reduced.len());
        let copy = copier(element_bytes).expect("numbers are as wide as an integer");
        Self { isa, copy, element_bytes, kept, reduced, outputs, terms, output_stride, along_rows, segments, count }
    }

    /// Totals one segment, for the outputs whose first term is at `offset` from `x`.
    unsafe fn total(&self, arithmetic: &dyn Arithmetic, x: *mut u8, offset: usize, segment: usize, totals: &mut [u8]) {
        arithmetic.start(totals);
        let boundary = |segment| self.reduced.len() * segment / self.segments;
        let mut cursor = self.reduced.cursor(boundary(segment)..boundary(segment + 1));
        let (along, across) = if self.along_rows { (self.terms, self.outputs) } else { (self.outputs, self.terms) };
        let outputs = totals.len() >> self.element_bytes.ilog2();
        while let Some((index, offsets)) = cursor.advance() {
            let terms = self.terms.of_tile(index[0]);
            let size @ [rows, columns] = if self.along_rows { [outputs, terms] } else { [terms, outputs] };
            let start = x.wrapping_add((offset + offsets[0]) * self.element_bytes);
            let tile = Plane { start, row_stride: across.stride, column_stride: along.stride };
            // SAFETY: the tile is in the input, and the scratch memory has room for a copy of it.
            unsafe {
                if along.stride == 1 || columns == 1 {
                    arithmetic.add(self.isa, tile, size, self.along_rows, totals);
                    continue;
                }
                with_scratch(rows * columns * self.element_bytes, |scratch: &mut [u8]| {
                    let staged = Plane::packed(scratch.as_mut_ptr(), columns);
                    (self.copy)(self.isa, tile, staged, rows, columns);
                    arithmetic.add(self.isa, staged, size, self.along_rows, totals);
                });
            }
        }
    }

    /// Finishes the totals of the outputs at `offset` from `y`, and writes them there.
    unsafe fn deliver(&self, arithmetic: &dyn Arithmetic, y: *mut u8, offset: usize, totals: &mut [u8]) {
        arithmetic.finish(totals, self.count);
        let start = y.wrapping_add(offset * self.element_bytes);
        let target = Plane { start, row_stride: 0, column_stride: self.output_stride };
        let outputs = totals.len() >> self.element_bytes.ilog2();
        // SAFETY: these are the outputs of one tile, which is delivered once.
        unsafe { (self.copy)(self.isa, Plane::packed(totals.as_mut_ptr(), 0), target, 1, outputs) };
    }

    /// # Safety
    /// The input and the output that the plan was made for start at `x` and `y`, and suit the arithmetic.
    pub(super) unsafe fn run(&self, cpu: Cpu, [x, y]: &[SharedPtr<u8>; 2], arithmetic: &dyn Arithmetic) {
        let bytes = |index: [usize; 2]| self.outputs.of_tile(index[0]) * self.element_bytes;
        // Whole cache lines keep the threads' totals apart.
        let (tiles, pitch) = (self.kept.len(), bytes([0, 0]).next_multiple_of(64));
        // SAFETY: the caller's promise; the offsets come from the plan's own walk.
        unsafe {
            if self.segments == 1 {
                return self.kept.split(cpu, &|cursor| {
                    with_scratch(pitch, |totals| {
                        while let Some((index, offsets)) = cursor.advance() {
                            self.total(arithmetic, x.get(), offsets[0], 0, &mut totals[..bytes(index)]);
                            self.deliver(arithmetic, y.get(), offsets[1], &mut totals[..bytes(index)]);
                        }
                    });
                });
            }
            with_scratch(self.segments * tiles * pitch, |partials: &mut [u8]| {
                cpu.for_each_chunk(partials, pitch, |task, totals| {
                    if let Some((index, offsets)) = self.kept.cursor(task % tiles..tiles).advance() {
                        self.total(arithmetic, x.get(), offsets[0], task / tiles, &mut totals[..bytes(index)]);
                    }
                });
                let (first, later) = partials.split_at_mut(tiles * pitch);
                later.chunks(first.len()).for_each(|partial| arithmetic.merge(first, partial));
                let (mut cursor, mut merged) = (self.kept.cursor(0..tiles), first.chunks_mut(pitch));
                while let Some(((index, offsets), totals)) = cursor.advance().zip(merged.next()) {
                    self.deliver(arithmetic, y.get(), offsets[1], &mut totals[..bytes(index)]);
                }
            });
        }
    }
}
