//! Whole products: batches, threads and the choice of how to read the right operand.

use std::ops::Range;

use super::block::{MAX_PASS_DEPTH, MIN_ROWS_WIDENED, Rows, Target, multiply_block, multiply_converted};
use super::converted::Converter;
use super::cut::{Extent, Grid};
use super::dots::multiply_columns;
use super::lookahead::NextRows;
use super::micro::Terms;
use super::panels::{Format, PanelCut, Panels};
use super::{Epilogue, Output, PackedMatrix, pack_into};
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View};

/// The elements of the left operand that a block keeps in the level 2 cache.
const CACHED_LEFT: usize = 192 << 10;
/// With no more rows than this, packing the right operand costs more than it saves.
const MAX_ROWS_IN_PLACE: usize = 12;
/// With so few rows and such depth, a dot product for each element is quicker than transposing the right operand.
const MAX_ROWS_OF_DOTS: usize = 2;
const MIN_DEPTH_OF_DOTS: usize = 64;
/// Reading the right operand from memory takes at least as long as multiplying this many rows by it.
const MAX_ROWS_BOUND_BY_WEIGHTS: usize = 4;
/// Fewer rows wait on memory too much to gain from pairing their sums.
const MIN_ROWS_PAIRED: usize = 48;
/// The most weights that stay in the level 2 cache beside two blocks of streamed rows.
pub(crate) const MAX_RESIDENT_WEIGHTS: usize = 64 << 10;
/// With fewer rows, the first reading of the weights is what there is to hide.
const MIN_ROWS_STREAMED: usize = 512;
/// The elements of the left operand and the output in a block of streamed rows.
const STREAMED_BLOCK: usize = 32 << 10;

/// `out[.., m, n] = epilogue(a[.., m, k] · b[k, n])`. The columns of `out` are adjacent; all else may be strided.
pub fn multiply_packed<'o>(cpu: Cpu, a: &View<f32>, b: &PackedMatrix, epilogue: &Epilogue, out: impl Into<Output<'o>>) {
    by_packed(cpu, a, b, epilogue, out.into());
}

fn by_packed(cpu: Cpu, a: &View<f32>, b: &PackedMatrix, epilogue: &Epilogue, out: Output) {
    let panels = b.panels();
    assert_eq!(panels.isa.without_dot(), cpu.isa.without_dot(), "packed for another instruction set");
    let product = Product::new(a, [b.depth(), b.columns()], epilogue, &out, true);
    // Small weights stay in the cache, so memory is better spent on streaming short blocks of rows.
    let streams_rows =
        b.depth() * b.columns() <= MAX_RESIDENT_WEIGHTS && product.rows >= MIN_ROWS_STREAMED && product.a.step == 1;
    let block_rows = (STREAMED_BLOCK / (b.depth() + b.columns()).max(1)).max(MIN_ROWS_PAIRED);
    let product = if streams_rows { Product { max_rows: block_rows, ..product } } else { product };
    let Some((cpu, grid)) = product.cut(cpu) else { return };
    // A few rows are bound by reading the weights, so they gain only from a form that is shorter.
    let min_rows = match (b.has_int16(), b.format()) {
        (true, Format::F32) => 1,
        (true, _) => 2 * MAX_ROWS_BOUND_BY_WEIGHTS,
        (false, Format::F16) => MIN_ROWS_WIDENED,
        (false, _) => MIN_ROWS_PAIRED,
    };
    let quick = b.quick(&product.a, &product.target).filter(|_| product.rows >= min_rows);
    let converter = quick.as_ref().map(Converter::new);
    product.for_each(cpu, grid, |Block { batch, first_row, a, columns, target }| {
        let next_rows =
            (streams_rows && grid.column_blocks == 1).then(|| NextRows::new(&a, &target, panels.cut.count()));
        // SAFETY: `Product` checked the shapes, the blocks are distinct, and a place names one set of rows.
        unsafe {
            match &converter {
                Some(converter) => {
                    converter.multiply_block([batch, first_row], &a, columns, &target, next_rows.as_ref())
                }
                None => multiply_converted(&a, Terms::NONE, &panels, columns, &target, next_rows.as_ref()),
            }
        }
    });
}

/// `out[.., m, n] = epilogue(a[.., m, k] · b[.., k, n])`, where all have the same leading axes.
/// The columns of `out` are adjacent; all else may be strided or broadcast.
pub fn multiply<'o>(cpu: Cpu, a: &View<f32>, b: &View<f32>, epilogue: &Epilogue, out: impl Into<Output<'o>>) {
    by_strided(cpu, a, b, epilogue, out.into());
}

fn by_strided(cpu: Cpu, a: &View<f32>, b: &View<f32>, epilogue: &Epilogue, out: Output) {
    let (batch_shape, &[depth, columns]) = b.shape().split_last_chunk().expect("a matrix has two axes");
    assert!(a.rank() == b.rank() && a.shape().starts_with(batch_shape), "the batches differ");
    let (batches, [row_stride, column_stride]) = split_batches(b);
    let shared = batches.axes().all(|(size, stride)| size == 1 || stride == 0);
    let product = Product::new(a, [depth, columns], epilogue, &out, shared);
    // The last vector of a row may reach past its end, into elements that must then be the operand's own.
    let reach = depth.saturating_sub(1) * row_stride + columns.next_multiple_of(cpu.isa.lanes());
    let room = if columns.is_multiple_of(cpu.isa.lanes()) { usize::MAX } else { b.len() * usize::from(b.is_dense()) };
    let in_place = column_stride == 1 && product.rows <= MAX_ROWS_IN_PLACE;
    let by_dots =
        row_stride == 1 && product.a.step == 1 && product.rows <= MAX_ROWS_OF_DOTS && depth >= MIN_DEPTH_OF_DOTS;
    let cut = PanelCut::new(cpu.isa, columns);
    let Some((cpu, grid)) = product.cut(cpu) else { return };
    product.for_each(cpu, grid, |Block { batch, ref a, columns: block, ref target, .. }| {
        let position = batches.nth_position(batch);
        let start = b.as_ptr().wrapping_add(position);
        if by_dots {
            // SAFETY: these columns lie in `b`, `Product` checked the shapes, and the blocks are distinct.
            return unsafe { multiply_columns(cpu.isa, a, start, column_stride, block, target) };
        }
        if in_place && position + reach <= room {
            // SAFETY: whole vectors lie in `b`, `Product` checked the shapes, and the blocks are distinct.
            return unsafe {
                multiply_block(a, &Panels::in_place(cpu.isa, start, row_stride, depth, columns), block, target);
            };
        }
        let mut first = block.start;
        while first < block.end {
            let width = cut.width_at(first).min(block.end - first);
            let layout = Layout::new(&[depth, width], &[row_stride, column_stride], first * column_stride);
            // SAFETY: these columns lie in `b`, `Product` checked the shapes, and the blocks are distinct.
            with_scratch(Panels::packed_len(cpu.isa, depth, width), |scratch| unsafe {
                let panel = pack_into(cpu.isa, &View::from_raw(start, std::borrow::Cow::Owned(layout)), scratch);
                multiply_block(a, &panel, 0..width, &target.offset(0, first));
            });
            first += width;
        }
    });
}

/// The leading axes of a batch of matrices, from position 0, and the strides of its last two.
fn split_batches(layout: &Layout) -> (Layout, [usize; 2]) {
    let (leading, &last) = layout.strides().split_last_chunk().expect("a matrix has two axes");
    (Layout::new(&layout.shape()[..leading.len()], leading, 0), last)
}

/// Where the matrices of one operand lie.
struct Batches<'a> {
    shape: &'a [usize],
    strides: &'a [usize],
    row_stride: usize,
}

impl Batches<'_> {
    fn position(&self, mut batch: usize, row: usize) -> usize {
        let mut position = row * self.row_stride;
        for (size, stride) in self.shape.iter().zip(self.strides).rev() {
            position += batch % size * stride;
            batch /= size;
        }
        position
    }
}

/// The left operand, the output and the epilogue of a product, with their shapes checked.
struct Product<'a> {
    a: Rows<'a>,
    target: Target,
    /// Of the left operand, the output and the residual.
    batches: [Batches<'a>; 3],
    rows: usize,
    max_rows: usize,
    columns: usize,
}

// SAFETY: the pointers are those of borrowed views, and tasks write distinct blocks through them.
unsafe impl Sync for Product<'_> {}

impl<'a> Product<'a> {
    /// If all batches have one `shared` right operand, those that lie evenly are taken as more rows.
    fn new(
        a: &'a View<f32>,
        [depth, columns]: [usize; 2],
        epilogue: &'a Epilogue,
        &Output { view: ref out, holds_residual }: &'a Output,
        shared: bool,
    ) -> Self {
        let last = a.rank() - 1;
        let expected: Dims = a.shape()[..last].iter().copied().chain([columns]).collect();
        assert!(last > 0 && a.shape()[last] == depth && out.shape() == &expected[..], "the shapes do not multiply");
        let residual: &Layout = epilogue.residual.as_ref().map_or(out, |(_, residual)| residual);
        assert!(residual.shape() == out.shape() && epilogue.bias.is_none_or(|bias| bias.len() == columns));
        let adjacent = out.strides()[last] == 1 && residual.strides()[last] == 1;
        assert!(adjacent || columns == 1 || out.is_empty(), "the columns of the output are not adjacent");

        let layouts: [&Layout; 3] = [a, out, residual];
        let (mut batch_axes, mut row_axis, mut rows) = (last - 1, last - 1, a.shape()[last - 1]);
        while shared && batch_axes > 0 {
            let (axis, size) = (batch_axes - 1, a.shape()[batch_axes - 1]);
            if rows == 1 {
                row_axis = axis;
            } else if size > 1 && layouts.iter().any(|it| it.strides()[axis] != rows * it.strides()[row_axis]) {
                break;
            }
            (batch_axes, rows) = (axis, rows * size);
        }
        let batches = layouts.map(|layout| Batches {
            shape: &layout.shape()[..batch_axes],
            strides: &layout.strides()[..batch_axes],
            row_stride: layout.strides()[row_axis],
        });
        let mut target = epilogue.target(out.as_mut_ptr(), batches[1].row_stride, batches[2].row_stride);
        if let Some(combine) = holds_residual {
            assert!(epilogue.residual.is_none(), "there is one residual");
            (target.residual, target.combine) = (target.out, combine);
        }
        Self {
            a: Rows { step: a.strides()[last], ..Rows::strided(a.as_ptr(), rows, batches[0].row_stride, depth) },
            target,
            batches,
            rows,
            max_rows: CACHED_LEFT / depth.clamp(MAX_PASS_DEPTH / 2, MAX_PASS_DEPTH),
            columns,
        }
    }

    fn batch_count(&self) -> usize {
        self.batches[0].shape.iter().product()
    }

    /// The threads that the product repays, and its blocks, unless it is empty.
    fn cut(&self, cpu: Cpu) -> Option<(Cpu, Grid)> {
        let (cut, batches, rows) = (PanelCut::new(cpu.isa, self.columns), self.batch_count(), self.rows);
        let work = batches * rows.max(MAX_ROWS_BOUND_BY_WEIGHTS) * cut.padded;
        let cpu = cpu.for_work(work.saturating_mul(self.a.len.max(8)) / 8);
        let extent = Extent { batches, rows, max_rows: self.max_rows, panels: cut.count(), panel_width: cut.width };
        (rows > 0 && work > 0).then(|| (cpu, Grid::new(cpu.threads, extent)))
    }

    fn for_each(&self, cpu: Cpu, grid: Grid, task: impl Fn(Block) + Sync) {
        let cut = PanelCut::new(cpu.isa, self.columns);
        grid.for_each(cpu, |batch, rows, panels| {
            let this = self;
            let [a_at, out_at, residual_at] = this.batches.each_ref().map(|it| it.position(batch, rows.start));
            let a = Rows { start: this.a.start.wrapping_add(a_at), count: rows.len(), ..this.a };
            let mut target = Target { out: this.target.out.wrapping_add(out_at), ..this.target };
            if !target.residual.is_null() {
                target.residual = target.residual.wrapping_add(residual_at);
            }
            let columns = cut.start(panels.start)..cut.start(panels.end).min(this.columns);
            task(Block { batch, first_row: rows.start, a, columns, target });
        });
    }
}

/// One task's share of a product.
struct Block<'a> {
    batch: usize,
    first_row: usize,
    a: Rows<'a>,
    columns: Range<usize>,
    target: Target,
}
