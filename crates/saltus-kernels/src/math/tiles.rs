//! The engine under elementwise and row-wise kernels: it shows them any strided operands as packed tiles.
//!
//! An operand whose tile is already packed is used where it lies. Any other is staged in a buffer that stays
//! in cache, and a broadcast operand is staged once for as long as its tile repeats. So the arithmetic is
//! written for slices alone, and none of this code is generic.

use std::ptr::null_mut;

use crate::copy::tile::{Plane, copier};
use crate::copy::walk::{Axis, Cursor, MAX_OPERANDS, Walk, split_range};
use crate::threads::with_scratch;
use crate::{Cpu, Isa, Layout, ViewMut};

/// The bytes in a tile of the widest operand.
const TILE_BYTES: usize = 8 << 10;
/// With more operands than this, tiles are halved to keep them all in the first-level cache.
const FEW_OPERANDS: usize = 4;
/// Rows this long repay a call each, where taking several at once would need a copy.
const LONG_ROW: usize = 192;
/// The rows in a transposed tile: enough to use whole cache lines.
const TRANSPOSED_ROWS: usize = 32;

/// An operand without its element type.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) start: *mut u8,
    pub(super) layout: &'a Layout,
    pub(super) width: usize,
    pub(super) written: bool,
}

// SAFETY: operands hold plain data, and the engine gives each tile of a written one to one thread.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    #[inline]
    pub(super) fn written<T>(view: &'a ViewMut<T>) -> Self {
        Self { start: view.as_mut_ptr().cast(), layout: view, width: size_of::<T>(), written: true }
    }
}

/// Takes each operand's packed tile, and the tile's number of rows and of elements. Written tiles overlap no other.
pub(super) type TileKernel<'a> = &'a (dyn Fn(&[*mut u8], usize, usize) + Sync);

/// Whether `operand` is read from the place where another is written.
#[inline]
fn is_overwritten(operand: &Operand, operands: &[Operand]) -> bool {
    !operand.written && operands.iter().any(|other| other.written && other.start == operand.start)
}

/// Runs `kernel` over tiles of any shape. The first operand is the one written, and the others broadcast to it.
///
/// # Safety
/// The operands are valid for the call, and share no element unless they are the same in every way.
pub(super) unsafe fn for_elements(cpu: Cpu, cost: usize, operands: &[Operand], kernel: TileKernel) {
    let shape = operands[0].layout.shape();
    let len = operands[0].layout.len();
    let mut plain = true;
    for operand in operands {
        let own = operand.layout.shape();
        let added = shape.len().checked_sub(own.len());
        let fits = added.is_some_and(|added| (0..own.len()).all(|at| own[at] == 1 || own[at] == shape[added + at]));
        assert!(fits, "{own:?} does not broadcast to {shape:?}");
        plain = plain && operand.layout.len() == len && operand.layout.is_contiguous();
        plain = plain && !is_overwritten(operand, operands);
    }
    if len == 0 {
        return;
    }
    let cpu = cpu.for_work(len.saturating_mul(cost));
    if plain {
        const GRAIN: usize = 64;
        return split_range(cpu, len.div_ceil(GRAIN), &|grains| {
            let (first, end) = (grains.start * GRAIN, len.min(grains.end * GRAIN));
            let mut starts = [null_mut(); MAX_OPERANDS];
            for (number, operand) in operands.iter().enumerate() {
                starts[number] = operand.start.wrapping_add(first * operand.width);
            }
            kernel(&starts[..operands.len()], 1, end - first);
        });
    }
    let mut walk = Walk::new(&layouts(operands)[..operands.len()], |_| true);
    let transposed = walk.choose_rows();
    let (columns, area) = (walk.inner[0].size, tile_area(operands));
    let tile = if len <= area {
        [columns, walk.inner[1].size]
    } else if transposed {
        transposed_tile(&mut walk, area)
    } else {
        let tile_columns = columns.div_ceil(columns.div_ceil(area)).next_multiple_of(16).min(columns);
        [tile_columns, rows_per_tile(&walk, operands.len(), area)]
    };
    Tiles::new(cpu.isa, operands, &walk, tile).run(cpu, &mut walk, kernel);
}

/// Runs `kernel` over tiles whose rows are the whole of `axis`. The first operand has the full shape, and the
/// others broadcast to it, except that a written one may have one element for each row.
///
/// # Safety
/// As for [`for_elements`].
pub(super) unsafe fn for_rows(cpu: Cpu, cost: usize, operands: &[Operand], axis: usize, kernel: TileKernel) {
    let shape = operands[0].layout.shape();
    for operand in operands {
        let own = operand.layout.shape();
        let fits = |at: usize| own[at] == shape[at] || (own[at] == 1 && at == axis);
        assert!(own.len() == shape.len() && (0..own.len()).all(fits), "{own:?} does not match {shape:?}");
    }
    if operands[0].layout.is_empty() {
        return;
    }
    let mut walk = Walk::along(&layouts(operands)[..operands.len()], axis);
    let transposed = walk.choose_rows();
    let (columns, area) = (walk.inner[0].size, tile_area(operands));
    let rows = if transposed {
        (area / columns).max(1).next_multiple_of(16)
    } else {
        rows_per_tile(&walk, operands.len(), area)
    };
    let cpu = cpu.for_work(operands[0].layout.len().saturating_mul(cost));
    Tiles::new(cpu.isa, operands, &walk, [columns, rows]).run(cpu, &mut walk, kernel);
}

#[inline]
fn layouts<'a>(operands: &[Operand<'a>]) -> [&'a Layout; MAX_OPERANDS] {
    let mut layouts = [operands[0].layout; MAX_OPERANDS];
    operands.iter().enumerate().for_each(|(number, operand)| layouts[number] = operand.layout);
    layouts
}

#[inline]
fn tile_area(operands: &[Operand]) -> usize {
    let widest = operands.iter().fold(1, |widest, operand| operand.width.max(widest));
    let bytes = if operands.len() <= FEW_OPERANDS { TILE_BYTES } else { TILE_BYTES / 2 };
    bytes >> widest.ilog2()
}

/// Where one side has short packed rows, such as the pixels of an image, tiles take those whole and use them in place.
fn transposed_tile(walk: &mut Walk, area: usize) -> [usize; 2] {
    let has_short_rows = |along: &Axis, across: &Axis| {
        along.size <= LONG_ROW
            && along.strides.iter().zip(across.strides).any(|(&step, pitch)| (step, pitch) == (1, along.size))
    };
    if walk.inner[1].size < walk.inner[0].size && has_short_rows(&walk.inner[1], &walk.inner[0]) {
        walk.inner.reverse();
    }
    let [columns, rows] = &walk.inner;
    let widest = if has_short_rows(columns, rows) { LONG_ROW } else { area / rows.size.min(TRANSPOSED_ROWS) };
    let width = columns.size.min(widest.next_multiple_of(16));
    [width, (area / width).next_multiple_of(TRANSPOSED_ROWS)]
}

#[inline]
fn rows_per_tile(walk: &Walk, operands: usize, area: usize) -> usize {
    let columns = walk.inner[0].size;
    let has_gaps =
        |operand| walk.inner[0].strides[operand] == 1 && ![0, columns].contains(&walk.inner[1].strides[operand]);
    if columns >= LONG_ROW && (0..operands).any(has_gaps) { 1 } else { (area / columns).max(1) }
}

/// How one operand's tiles reach the kernel.
#[derive(Clone, Copy, Default)]
struct Port {
    row_stride: usize,
    column_stride: usize,
    /// Where its staging buffer starts in the scratch memory, if it has one.
    buffer: Option<usize>,
}

/// What a staging buffer holds: the offset that it was read from, and its rows and columns.
#[derive(Clone, Copy, Default)]
struct Staged(usize, usize, usize);

impl Staged {
    fn covers(self, Self(offset, rows, columns): Self) -> bool {
        offset == self.0 && rows <= self.1 && (columns == self.2 || (rows == 1 && columns < self.2))
    }
}

struct Tiles<'a> {
    isa: Isa,
    operands: &'a [Operand<'a>],
    ports: [Port; MAX_OPERANDS],
    /// Columns and rows: of the operands, and of a whole tile.
    size: [usize; 2],
    tile: [usize; 2],
    scratch_bytes: usize,
}

impl<'a> Tiles<'a> {
    #[inline(always)]
    fn new(isa: Isa, operands: &'a [Operand<'a>], walk: &Walk, tile: [usize; 2]) -> Self {
        let size = [walk.inner[0].size, walk.inner[1].size];
        let tile @ [columns, rows] = [tile[0], tile[1].min(size[1])];
        let (mut ports, mut scratch_bytes) = ([Port::default(); MAX_OPERANDS], 0);
        for (number, operand) in operands.iter().enumerate() {
            let (column_stride, row_stride) = (walk.inner[0].strides[number], walk.inner[1].strides[number]);
            let columns = if operand.written && column_stride == 0 { 1 } else { columns };
            let packed = (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
            let buffer = (!packed || is_overwritten(operand, operands)).then_some(scratch_bytes);
            if buffer.is_some() {
                // The extra lines keep the buffers from sharing cache sets.
                scratch_bytes += (rows * columns * operand.width + 128).next_multiple_of(64);
            }
            ports[number] = Port { row_stride, column_stride, buffer };
        }
        Self { isa, operands, ports, size, tile, scratch_bytes }
    }

    #[inline]
    fn run(&self, cpu: Cpu, walk: &mut Walk, kernel: TileKernel) {
        walk.tile(self.tile);
        walk.split(cpu, &|cursor| match self.scratch_bytes {
            0 => self.visit(cursor, null_mut(), kernel),
            bytes => with_scratch(bytes, |scratch| self.visit(cursor, scratch.as_mut_ptr(), kernel)),
        });
    }

    fn visit(&self, cursor: &mut Cursor, scratch: *mut u8, kernel: TileKernel) {
        let (mut starts, mut staged) = ([scratch; MAX_OPERANDS], [Staged::default(); MAX_OPERANDS]);
        while let Some((index, offsets)) = cursor.advance() {
            let extent = |axis: usize| self.tile[axis].min(self.size[axis] - index[axis] * self.tile[axis]);
            let (columns, rows) = (extent(0), extent(1));
            let mut stages_output = false;
            for (number, operand) in self.operands.iter().enumerate() {
                let Some(buffer) = self.ports[number].buffer else {
                    starts[number] = operand.start.wrapping_add(offsets[number] * operand.width);
                    continue;
                };
                starts[number] = scratch.wrapping_add(buffer);
                stages_output |= operand.written;
                let wanted = Staged(offsets[number], rows, columns);
                if !operand.written && !staged[number].covers(wanted) {
                    self.transfer(number, wanted, starts[number]);
                    staged[number] = wanted;
                }
            }
            kernel(&starts[..self.operands.len()], rows, rows * columns);
            for (number, operand) in self.operands.iter().enumerate().take_while(|_| stages_output) {
                if operand.written && self.ports[number].buffer.is_some() {
                    self.transfer(number, Staged(offsets[number], rows, columns), starts[number]);
                }
            }
        }
    }

    /// Copies a tile of an operand into its buffer, or back out of that if the operand is written.
    #[inline(always)]
    fn transfer(&self, number: usize, Staged(offset, rows, columns): Staged, buffer: *mut u8) {
        let (operand, Port { row_stride, column_stride, .. }) = (&self.operands[number], self.ports[number]);
        let columns = if operand.written && column_stride == 0 { 1 } else { columns };
        let place = Plane { start: operand.start.wrapping_add(offset * operand.width), row_stride, column_stride };
        let buffer = Plane::packed(buffer, columns);
        let (source, target) = if operand.written { (buffer, place) } else { (place, buffer) };
        let copy = copier(operand.width).expect("elements are as wide as an integer");
        // SAFETY: the tile is in the operand, no other thread has it, and the buffer has room for a whole one.
        unsafe { copy(self.isa, source, target, rows, columns) };
    }
}
