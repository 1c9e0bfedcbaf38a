//! The micro-kernel: a tile of sums that stays in registers for its whole depth.
//!
//! Each step broadcasts one 32-bit word from each row of the left operand and loads one row of a panel. What a
//! word holds (a float, two `i16`, four bytes) is the business of an [`Operands`] type.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

use super::block::{Rows, Target};
use super::epilogue::Finish;
pub(crate) use super::lookahead::Lookahead;
pub(crate) use super::operands::Operands;
use super::operands::add_sums;
use super::panels::Panel;
use crate::simd::{F32, I32, MAX_LANES, Simd, opaque, prefetch_far, prefetch_to_write};

/// The elements that wait to be finished together, which spreads the cost of that call over several small tiles.
const STAGED_LEN: usize = 64 * MAX_LANES;

/// The part of the depth that one call sums: `len` words from each of `segments`, starting `skipped` words in.
#[derive(Clone, Copy)]
pub(crate) struct Depth<'a> {
    pub(crate) segments: &'a [usize],
    pub(crate) skipped: usize,
    pub(crate) len: usize,
}

/// The sums of `R` rows of `a`, from `first_row`, times `V` vectors of a panel. Rows from `end_row` on repeat the last.
///
/// # Safety
/// The rows are readable in `a` to this depth, and the panel has as many rows of `V` vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
pub(crate) unsafe fn sums<S: Simd, O: Operands, const R: usize, const V: usize>(
    s: S,
    a: &Rows,
    Range { start: first_row, end: end_row }: Range<usize>,
    depth: Depth,
    panel: Panel,
    ahead: &mut Lookahead,
) -> [[I32<S>; V]; R] {
    let mut rows = [a.start; R];
    let last = end_row - 1 - first_row;
    match a.offsets {
        None => rows = row_starts(a.start.wrapping_add(first_row * a.stride), a.stride, last),
        Some(offsets) => {
            let offsets = &offsets[first_row..=first_row + last];
            for r in 0..R {
                rows[r] = a.start.wrapping_add(offsets[r.min(last)]);
            }
        }
    }
    let mut sums = [[s.splat_i32(0); V]; R];
    let (mut b_row, step) = (panel.start, a.step);
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    let Depth { segments, mut skipped, mut len } = depth;
    #[cfg(target_arch = "x86_64")]
    if O::PAIRED && len >= 3 {
        let mut starts = [a.start; super::paired_loop::HEIGHT];
        for r in 0..R {
            starts[r] = rows[r].wrapping_add(skipped);
        }
        // SAFETY: the caller's promise. Paired rows were converted, so each is one segment of adjacent words.
        unsafe {
            let paired = super::paired_loop::sum_triples::<O, R>(starts, b_row, len / 3, ahead);
            for r in 0..R {
                for v in 0..V {
                    sums[r][v] = s.read_bits(&raw const paired[r][v]);
                }
            }
        }
        let done = len - len % 3;
        (b_row, skipped, len) = (b_row.wrapping_add(done * panel.row_bytes), skipped + done, len - done);
    }
    for &segment in segments {
        let mut word = segment + skipped * step;
        for _ in 0..len >> O::WOVEN as usize {
            let mut b = [s.splat_i32(0); V];
            for v in 0..V {
                // SAFETY: the caller's promise.
                b[v] = unsafe { O::read(s, b_row, v) };
            }
            for line in 0..const { lines_ahead(R, V * S::LANES) } {
                prefetch_far(ahead.next.wrapping_add(line * 64));
            }
            for r in 0..R {
                // SAFETY: the caller's promise.
                let a = unsafe {
                    if O::WOVEN { s.read_pairs(rows[r].add(word)) } else { s.splat(rows[r].add(word).read_unaligned()) }
                }
                .to_bits();
                for v in 0..V {
                    sums[r][v] = O::add_product(sums[r][v], a, b[v]);
                }
            }
            word = opaque(word + if O::WOVEN { 2 } else { step });
            b_row = b_row.wrapping_add(panel.row_bytes);
            ahead.next = ahead.next.wrapping_add(ahead.step);
        }
    }
    sums
}

/// The starts of `R` rows, of which those after row `last` repeat it.
#[inline(always)]
fn row_starts<const R: usize>(first: *const f32, stride: usize, last: usize) -> [*const f32; R] {
    let mut starts = [first; R];
    for r in 1..R {
        starts[r] = starts[r - 1].wrapping_add(if r <= last { stride } else { 0 });
    }
    starts
}

/// The cache lines that one step of a tile fetches ahead. Narrow tiles have no loads to spare.
const fn lines_ahead(height: usize, width: usize) -> usize {
    if height <= 3 { width / 16 } else { width.div_ceil(16).div_ceil(2) - (width <= 8) as usize }
}

/// What turns the sums of converted operands into products, for each row or for each column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// What a sum of 1 is worth. Null for floats as they came.
    pub(super) scales: *const f32,
    /// What cancels the surplus of paired sums, as floats or as integers. Null if they are not paired.
    pub(super) corrections: *const f32,
    /// The distance from the corrections for one pass over the depth to those for the next.
    pub(super) pass_stride: usize,
}

impl Terms {
    pub(super) const NONE: Self = Self { scales: null(), corrections: null(), pass_stride: 0 };

    /// The terms for a later pass, from a later row or column on.
    #[inline]
    pub(super) fn offset(self, pass: usize, index: usize) -> Self {
        let corrections = self.corrections.wrapping_add(pass * self.pass_stride + index);
        Self { scales: self.scales.wrapping_add(index), corrections, ..self }
    }
}

/// One call of a micro-kernel: some rows times one panel.
pub(super) struct Run<'a> {
    pub(super) a: &'a Rows<'a>,
    pub(super) rows: Range<usize>,
    pub(super) depth: Depth<'a>,
    pub(super) panel: Panel,
    pub(super) ahead: Lookahead,
    /// The columns to write, which reach into the panel's last vector.
    pub(super) columns: usize,
    /// Starts at the panel's first column. The kernel itself uses only its output and `alpha`.
    pub(super) target: Target,
    /// Added to every row, unless null.
    pub(super) bias: *const f32,
    /// A matrix to add, and its stride, unless null.
    pub(super) addend: (*const f32, usize),
    pub(super) finish: Finish,
    pub(super) row_terms: Terms,
    /// Starts at the panel's first column.
    pub(super) column_terms: Terms,
}

/// Multiplies and stores a run, `R` rows at a time. `U` vectors of sums make `V` of results: as many, unless woven.
///
/// # Safety
/// Everything that the run points to is valid for its rows, depth and columns.
pub(super) unsafe fn kernel<S: Simd, O: Operands, const R: usize, const V: usize, const U: usize>(run: &mut Run) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let (mut ahead, width) = (run.ahead, V * S::LANES);
            let mut staged = Staged(MaybeUninit::uninit());
            let staged = staged.0.as_mut_ptr().cast::<f32>();
            let Range { start: mut row, end } = run.rows;
            let mut first_staged = row;
            claim::<S, V>(&run.target, row..end.min(row + R));
            while row < end {
                claim::<S, V>(&run.target, row + R..end.min(row + 2 * R));
                // SAFETY: the caller's promise, and staged rows are finished before another tile could overflow them.
                unsafe {
                    let sums = sums::<S, O, R, U>(s, run.a, row..end, run.depth, run.panel, &mut ahead);
                    let tile = complete::<S, O, R, V>(s, run, row, joined::<S, O, R, V, U>(sums));
                    let (out, stride, tail) = match run.finish {
                        Finish::Apart => (staged.add((row - first_staged) * width), width, S::LANES),
                        _ => (
                            run.target.out.add(row * run.target.stride),
                            run.target.stride,
                            run.columns + S::LANES - width,
                        ),
                    };
                    store(tile, row_starts(out, stride, end - 1 - row), tail);
                    row = end.min(row + R);
                    if matches!(run.finish, Finish::Apart)
                        && (row == end || (row - first_staged + R) * width > STAGED_LEN)
                    {
                        run.target.finish(s, staged, first_staged..row, run.columns);
                        first_staged = row;
                    }
                }
            }
            run.ahead = ahead;
        },
    );
}

/// One sum for each column.
#[inline(always)]
fn joined<S: Simd, O: Operands, const R: usize, const V: usize, const U: usize>(
    sums: [[I32<S>; U]; R],
) -> [[I32<S>; V]; R] {
    let mut joined = [[sums[0][0]; V]; R];
    for r in 0..R {
        for v in 0..V {
            joined[r][v] = if O::WOVEN {
                let [even, odd] = sums[r][2 * v].bits_as_f32().unzip(sums[r][(2 * v + 1).min(U - 1)].bits_as_f32());
                add_sums::<S, O>(even.to_bits(), odd.to_bits())
            } else {
                sums[r][v]
            };
        }
    }
    joined
}

/// Asks for the lines of output that a tile will write.
#[inline(always)]
fn claim<S: Simd, const V: usize>(target: &Target, rows: Range<usize>) {
    for row in rows {
        for line in 0..(V * S::LANES).div_ceil(16) {
            prefetch_to_write::<S>(target.out.wrapping_add(opaque(row) * target.stride + line * 16));
        }
    }
}

/// Writes a tile whose last vectors hold `tail` elements. Rows that repeat write the same values to the same place.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn store<S: Simd, const R: usize, const V: usize>(tile: [[F32<S>; V]; R], rows: [*const f32; R], tail: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        for r in 0..R {
            for v in 0..V - 1 {
                tile[r][v].write(rows[r].cast_mut().add(v * S::LANES));
            }
        }
        if tail == S::LANES {
            for r in 0..R {
                tile[r][V - 1].write(rows[r].cast_mut().add((V - 1) * S::LANES));
            }
        } else {
            for r in 0..R {
                tile[r][V - 1].write_partial(rows[r].cast_mut().add((V - 1) * S::LANES), tail);
            }
        }
    }
}

/// The tile that starts at `row`, with all of its epilogue that is done in registers.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn complete<S: Simd, O: Operands, const R: usize, const V: usize>(
    s: S,
    run: &Run,
    row: usize,
    sums: [[I32<S>; V]; R],
) -> [[F32<S>; V]; R] {
    let (target, last) = (&run.target, run.rows.end - 1 - row);
    let tail = run.columns - (V - 1) * S::LANES;
    let mut tile = [[s.zero(); V]; R];
    macro_rules! update {
        (|$r:ident, $v:ident| $value:expr) => {
            for $r in 0..R {
                for $v in 0..V {
                    tile[$r][$v] = $value;
                }
            }
        };
    }
    // SAFETY: the caller's promise; reads are cut to the run's rows and columns.
    unsafe {
        let (row_terms, column_terms) = (run.row_terms.offset(0, row), run.column_terms);
        update!(|r, v| {
            let mut sum = sums[r][v];
            if O::PAIRED {
                sum = add_sums::<S, O>(sum, s.splat(*row_terms.corrections.add(r.min(last))).to_bits());
                sum = add_sums::<S, O>(sum, s.read_bits(column_terms.corrections.add(v * S::LANES)));
            }
            if O::INTEGER { sum.to_f32() * s.read(column_terms.scales.add(v * S::LANES)) } else { sum.bits_as_f32() }
        });
        if O::INTEGER || O::PAIRED {
            update!(|r, v| tile[r][v] * (*row_terms.scales.add(r.min(last)) * target.alpha));
        } else if target.alpha != 1.0 {
            update!(|r, v| tile[r][v] * target.alpha);
        }
        if !run.bias.is_null() {
            let mut bias = [s.zero(); V];
            for v in 0..V {
                bias[v] = read_vector::<S, V>(s, run.bias, v, tail);
            }
            update!(|r, v| tile[r][v] + bias[v]);
        }
        let (addend, stride) = run.addend;
        if !addend.is_null() {
            let addends = row_starts::<R>(addend.add(row * stride), stride, last);
            update!(|r, v| tile[r][v] + read_vector::<S, V>(s, addends[r], v, tail));
        }
        if let Finish::Clamp(low, high) = run.finish {
            update!(|r, v| tile[r][v].clamp(low, high));
        }
    }
    tile
}

#[repr(align(64))]
struct Staged(MaybeUninit<[f32; STAGED_LEN]>);

/// Vector `index` of a row of `V` vectors, of which the last holds `tail` elements.
#[inline(always)]
unsafe fn read_vector<S: Simd, const V: usize>(s: S, row: *const f32, index: usize, tail: usize) -> F32<S> {
    // SAFETY: the caller's promise.
    unsafe {
        let source = row.add(index * S::LANES);
        if index + 1 < V { s.read(source) } else { s.read_partial(source, tail) }
    }
}
