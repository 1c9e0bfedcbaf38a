//! One block of a product on one thread: the entry for kernels that cut their own work.

use std::ops::Range;
use std::ptr::null;

use super::cut::ROW_UNIT;
use super::epilogue::{Combine, Finish};
use super::lookahead::{NextRows, Span};
use super::micro::{Depth, Lookahead, Run, Terms};
use super::panels::{Format, Panel, Panels};
use super::tiles::{Tile, paired_tiles, tiles, woven_tiles};
use super::woven;
use crate::Isa;
use crate::math::Activation;
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;

/// The most of the depth that is summed in one pass, so that a panel and the next fit the level 2 cache.
pub(super) const MAX_PASS_DEPTH: usize = 768;
/// This many rows repay widening a 16-bit panel once, where fewer widen it in registers for every tile.
pub(crate) const MIN_ROWS_WIDENED: usize = 96;
/// How many bytes ahead a product of very few rows fetches its weights.
const LONE_TILE_LEAD: usize = 4096;

/// A left operand, read where it lies: element `s * len + k` of row `r` is at `row(r) + segments[s] + k * step`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows<'a> {
    pub(crate) start: *const f32,
    pub(crate) count: usize,
    /// The distance between rows, unless there are `offsets`.
    pub(crate) stride: usize,
    /// The distance from `start` to each row.
    pub(crate) offsets: Option<&'a [usize]>,
    /// The distance from a row's start to each of its runs, such as the taps of a convolution.
    pub(crate) segments: &'a [usize],
    /// The elements in each segment.
    pub(crate) len: usize,
    /// The distance between neighbours in a segment.
    pub(crate) step: usize,
}

impl<'a> Rows<'a> {
    /// `count` rows of `depth` adjacent elements, `stride` apart.
    #[inline]
    pub(crate) fn strided(start: *const f32, count: usize, stride: usize, depth: usize) -> Self {
        Self { start, count, stride, offsets: None, segments: &[0], len: depth, step: 1 }
    }

    /// A row at each of `offsets`, made of `len` adjacent elements at each of `segments`.
    #[inline]
    pub(crate) fn indirect(start: *const f32, offsets: &'a [usize], segments: &'a [usize], len: usize) -> Self {
        Self { start, count: offsets.len(), stride: 0, offsets: Some(offsets), segments, len, step: 1 }
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> *const f32 {
        self.start.wrapping_add(self.offset(row))
    }

    #[inline(always)]
    pub(super) fn offset(&self, row: usize) -> usize {
        match self.offsets {
            Some(offsets) => offsets[row],
            None => row * self.stride,
        }
    }

    /// The depth in passes of about equal size, none far above `limit`.
    #[inline]
    fn passes(&self, limit: usize) -> impl Iterator<Item = Depth<'a>> + use<'a> {
        let (segments, len) = (self.segments, self.len);
        let (segments_each, len_each) = if segments.len() * len <= limit {
            (segments.len(), len)
        } else if len <= limit {
            (segments.len().div_ceil((segments.len() * len).div_ceil(limit)), len)
        } else {
            (1, len.div_ceil(len.div_ceil(limit)))
        };
        let (mut segment, mut skipped) = (0, 0);
        std::iter::from_fn(move || {
            let segments = segments.get(segment..).filter(|rest| !rest.is_empty())?;
            let segments = &segments[..segments_each.min(segments.len())];
            let pass = Depth { segments, skipped, len: len_each.min(len - skipped) };
            skipped += len_each;
            if skipped >= len {
                (segment, skipped) = (segment + segments_each, 0);
            }
            Some(pass)
        })
    }
}

/// The words that each pass sums, for rows of `depth` adjacent words.
#[inline]
pub(super) fn passes(depth: usize) -> impl Iterator<Item = Range<usize>> {
    Rows::strided(null(), 0, 0, depth).passes(MAX_PASS_DEPTH).map(|pass| pass.skipped..pass.skipped + pass.len)
}

/// Where a block goes, and its epilogue. Every pointer is to the block's first row and the matrix's first column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) out: *mut f32,
    pub(crate) stride: usize,
    pub(crate) alpha: f32,
    /// One element for each column, or null.
    pub(crate) bias: *const f32,
    pub(crate) activation: Activation,
    /// A matrix to combine with the result, or null. It may be the output itself, with the same stride.
    pub(crate) residual: *const f32,
    pub(crate) residual_stride: usize,
    pub(crate) combine: Combine,
}

impl Target {
    /// The bare product, in rows `stride` apart.
    #[inline]
    pub(crate) fn plain(out: *mut f32, stride: usize) -> Self {
        let (activation, combine) = (Activation::Identity, Combine::AddBefore);
        Self { out, stride, alpha: 1.0, bias: null(), activation, residual: null(), residual_stride: 0, combine }
    }

    /// The product added to what the output holds.
    #[inline]
    pub(crate) fn accumulate(out: *mut f32, stride: usize) -> Self {
        Self { residual: out, residual_stride: stride, ..Self::plain(out, stride) }
    }

    /// Whether partial sums can wait in the output, which they cannot if it holds a residual that is needed last.
    #[inline]
    pub(super) fn can_hold_sums(&self) -> bool {
        self.residual != self.out || self.adds_residual_first()
    }

    /// The same target from a later row and column.
    #[inline]
    pub(crate) fn offset(mut self, row: usize, column: usize) -> Self {
        self.out = self.out.wrapping_add(row * self.stride + column);
        if !self.bias.is_null() {
            self.bias = self.bias.wrapping_add(column);
        }
        if !self.residual.is_null() {
            self.residual = self.residual.wrapping_add(row * self.residual_stride + column);
        }
        self
    }
}

/// Multiplies `a` by the first rows of `b`, and writes `columns` of the result through `target`.
///
/// `columns` starts where a panel does. It may end anywhere in an `f32` matrix, else where a panel or the matrix does.
/// The memory after the last panel is fetched ahead, so matrices that are used in turn should lie in turn.
///
/// # Safety
/// The rows of `a` are readable, and the target is valid for as many rows and for `columns`.
pub(crate) unsafe fn multiply_block(a: &Rows, b: &Panels, columns: Range<usize>, target: &Target) {
    // SAFETY: the caller's promise, and floats as they came need no terms.
    unsafe { multiply_converted(a, Terms::NONE, b, columns, target, None) }
}

/// As [`multiply_block`], for operands that may have been scaled, rounded or readied for pairing.
/// It fetches `next_rows`, if there are any, in place of the next panel.
pub(super) unsafe fn multiply_converted(
    a: &Rows,
    terms: Terms,
    b: &Panels,
    columns: Range<usize>,
    target: &Target,
    next_rows: Option<&NextRows>,
) {
    let depth = a.segments.len() * a.len;
    assert!(!a.segments.is_empty() && depth <= b.depth() && columns.end <= b.cut.padded);
    if a.count == 0 {
        return;
    }
    let adds_residual_first = target.adds_residual_first();

    let mut done = 0;
    for (index, pass) in a.passes(if target.can_hold_sums() { MAX_PASS_DEPTH } else { usize::MAX }).enumerate() {
        let steps = pass.segments.len() * pass.len;
        let is_last = done + steps == depth;
        let finish = if is_last { target.last_step() } else { Finish::Nothing };
        let mut column = columns.start;
        while column < columns.end {
            let next_column = column + b.cut.width_at(column);
            let next = match (next_column < columns.end, is_last) {
                (true, _) => b.panel(next_column, done),
                (false, false) => b.panel(columns.start, done + steps),
                (false, true) => b.panel(next_column, 0),
            };
            let (panel, target) = (b.panel(column, done), target.offset(0, column));
            let next = match next_rows.filter(|_| is_last) {
                Some(rows) => Some(rows.during(column / b.cut.width)),
                None => b.is_packed().then_some(Span { start: next.start, bytes: steps * panel.row_bytes }),
            };
            let (bias, addend) = match (done, adds_residual_first) {
                (0, true) => (target.bias, (target.residual, target.residual_stride)),
                (0, false) => (target.bias, (null(), 0)),
                _ => (null(), (target.out.cast_const(), target.stride)),
            };
            let columns = next_column.min(columns.end) - column;
            let ahead = Lookahead { next: panel.start, step: 0 };
            let (row_terms, column_terms) = (terms.offset(index, 0), b.terms.offset(index, column));
            let mut run = Run {
                a,
                rows: 0..a.count,
                depth: pass,
                panel,
                ahead,
                columns,
                target,
                bias,
                addend,
                finish,
                row_terms,
                column_terms,
            };
            let form = match b.woven {
                Some((words, all))
                    if all == columns && steps == b.depth() && a.step == 1 && a.len.is_multiple_of(2) =>
                {
                    run.panel =
                        Panel { start: words.as_ptr().cast(), row_bytes: size_of_val(words) / (steps / 2), ..panel };
                    Form::Woven
                }
                _ if !b.terms.corrections.is_null() && column < b.cut.standard_end => Form::Paired,
                _ => Form::Plain,
            };
            // SAFETY: the caller's promise, and the depth and the columns lie in `b`.
            unsafe {
                if let Some(besides) = next_rows.filter(|_| is_last).and_then(NextRows::besides) {
                    let half = a.count.div_ceil(2).next_multiple_of(ROW_UNIT).min(a.count);
                    run_panel(b.isa, &mut Run { rows: 0..half, ..run }, form, next);
                    run_panel(b.isa, &mut Run { rows: half..a.count, ..run }, form, Some(besides));
                } else {
                    run_panel(b.isa, &mut run, form, next);
                }
            }
            column = next_column;
        }
        done += steps;
    }
}

/// How the sums over a panel are taken.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Paired,
    Woven,
}

/// Runs the rows against one panel, and fetches the `next` meanwhile.
#[inline]
unsafe fn run_panel(isa: Isa, run: &mut Run, form: Form, next: Option<Span>) {
    if run.rows.is_empty() {
        return;
    }
    let (panel, vectors) = (run.panel, (run.columns + isa.lanes() - 1) >> isa.lanes().ilog2());
    // Widening half-precision floats takes the very adders that pairing uses.
    let widens = panel.format.bytes() == 2 && run.a.count >= MIN_ROWS_WIDENED
        || form == Form::Paired && panel.format == Format::F16;
    let format = if widens { Format::F32 } else { panel.format };
    let tiles = match form {
        Form::Plain => tiles(isa, format, vectors),
        Form::Paired => paired_tiles(format),
        Form::Woven => woven_tiles(format, woven::vectors(run.columns)),
    };
    let count = run.rows.len().div_ceil(tiles[tiles.len() - 1].height);
    let (steps, width) = (run.depth.segments.len() * run.depth.len, vectors * isa.lanes());
    run.ahead = match next {
        // Many tiles share out the fetching of what comes next. A lone tile runs just ahead of itself.
        Some(_) if count == 1 => Lookahead { next: panel.start.wrapping_add(LONE_TILE_LEAD), step: panel.row_bytes },
        Some(next) => next.over((count * steps) >> usize::from(form == Form::Woven)),
        None => run.ahead,
    };
    if !widens {
        // SAFETY: the caller's promise.
        return unsafe { run_tiles(run, tiles, count) };
    }
    // SAFETY: the caller's promise, and the scratch holds this pass over the panel.
    with_scratch(steps * width, |wide: &mut [f32]| unsafe {
        dispatch!(isa, |s| widen(s, panel, vectors, wide));
        run.panel = Panel { start: wide.as_ptr().cast(), row_bytes: width * size_of::<f32>(), format };
        run_tiles(run, tiles, count);
    });
}

/// Fills `wide` with the first `vectors` of the panel's rows.
#[inline(always)]
unsafe fn widen<S: Simd>(s: S, panel: Panel, vectors: usize, wide: &mut [f32]) {
    for (row, target) in wide.chunks_exact_mut(vectors * S::LANES).enumerate() {
        for index in (0..S::REGISTERS / 8).take_while(|&index| index < vectors) {
            // SAFETY: the caller's promise.
            unsafe { panel.read(s, row, index) }.store(&mut target[index * S::LANES..]);
        }
    }
}

/// Covers the rows with `count` tiles, of two neighbouring heights so that little is wasted.
#[inline]
unsafe fn run_tiles(run: &mut Run, tiles: &[Tile], count: usize) {
    let (Range { start, end }, rows) = (run.rows.clone(), run.rows.len());
    let index = tiles.partition_point(|tile| tile.height * count < rows);
    let (tall, short) = (&tiles[index], &tiles[index.saturating_sub(1)]);
    let short_count = (count * tall.height - rows).checked_div(tall.height - short.height).unwrap_or(0);
    let split = end - short_count * short.height;
    for (tile, rows) in [(tall, start..split), (short, split..end)] {
        if !rows.is_empty() {
            run.rows = rows;
            // SAFETY: the caller's promise.
            unsafe { (tile.kernel)(run) };
        }
    }
}
