//! The micro-kernel: a tile of sums that stays in registers for its whole depth.
//!
//! Each step broadcasts one 32-bit word from each row of the left operand and loads one row of a panel. What a
//! word holds (a float, two `i16`, four bytes) is the business of an [`Operands`] type.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::block::{Rows, Target};
use super::epilogue::Finish;
use super::panels::Panel;
use crate::simd::{F32, I32, MAX_LANES, Simd, prefetch_far};

/// The most rows and columns in a tile.
const MAX_HEIGHT: usize = 8;
const MAX_WIDTH: usize = 5 * MAX_LANES;

/// The arithmetic of one operand type. Vectors travel as bits, whatever they hold.
pub(crate) trait Operands {
    /// Whether the sums are integers, to be scaled by row and by column.
    const INTEGER: bool = false;

    /// Vector `index` of a panel's row.
    ///
    /// # Safety
    /// The row holds that vector.
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { s.read_bits(row.add(index * 4 * S::LANES)) }
    }

    /// `sum + a * b`.
    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        a.bits_as_f32().mul_add(b.bits_as_f32(), sum.bits_as_f32()).to_bits()
    }
}

/// Floats on both sides.
pub(super) struct Floats;
impl Operands for Floats {}

/// Floats times [`super::Format::F16`].
pub(super) struct F16Weights;
impl Operands for F16Weights {
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { s.read_f16(row.add(index * 2 * S::LANES).cast()) }.to_bits()
    }
}

/// Floats times [`super::Format::Bf16`].
pub(super) struct Bf16Weights;
impl Operands for Bf16Weights {
    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, row: *const u8, index: usize) -> I32<S> {
        // SAFETY: the caller's promise.
        let pair = unsafe { s.read_bits(row.add(index / 2 * 4 * S::LANES)) };
        if index.is_multiple_of(2) { pair << 16 } else { pair & !0xffff }
    }
}

/// Pairs of `i16` on both sides.
#[cfg(target_arch = "x86_64")]
pub(super) struct Int16Pairs;
#[cfg(target_arch = "x86_64")]
impl Operands for Int16Pairs {
    const INTEGER: bool = true;

    #[inline(always)]
    fn add_product<S: Simd>(sum: I32<S>, a: I32<S>, b: I32<S>) -> I32<S> {
        sum.dot_i16(a, b)
    }
}

/// The part of the depth that one call sums: `len` words from each of `segments`, starting `skipped` words in.
#[derive(Clone, Copy)]
pub(crate) struct Depth<'a> {
    pub(crate) segments: &'a [usize],
    pub(crate) skipped: usize,
    pub(crate) len: usize,
}

/// Memory that will be needed next. Each step of the depth fetches from `next` and moves it on by `step` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    pub(crate) next: *const u8,
    pub(crate) step: usize,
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
    for r in 0..R {
        rows[r] = a.row((first_row + r).min(end_row - 1));
    }
    let mut sums = [[s.splat_i32(0); V]; R];
    let (mut b_row, step) = (panel.start, a.step);
    for &segment in depth.segments {
        let mut word = segment + depth.skipped * step;
        for _ in 0..depth.len {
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
                let a = s.splat(unsafe { rows[r].add(word).read_unaligned() }).to_bits();
                for v in 0..V {
                    sums[r][v] = O::add_product(sums[r][v], a, b[v]);
                }
            }
            word += step;
            b_row = b_row.wrapping_add(panel.row_bytes);
            ahead.next = ahead.next.wrapping_add(ahead.step);
        }
    }
    sums
}

/// The cache lines that one step of a tile fetches ahead. Narrow tiles have no loads to spare.
const fn lines_ahead(height: usize, width: usize) -> usize {
    if height <= 3 { width / 16 } else { width.div_ceil(16).div_ceil(2) - (width <= 8) as usize }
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
    /// What one step of an integer sum is worth: a factor for each row, and one for each of the panel's columns.
    pub(super) scales: [*const f32; 2],
}

/// Multiplies and stores a run, `R` rows at a time.
///
/// # Safety
/// Everything that the run points to is valid for its rows, depth and columns.
pub(super) unsafe fn kernel<S: Simd, O: Operands, const R: usize, const V: usize>(run: &mut Run) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let mut ahead = run.ahead;
            let mut row = run.rows.start;
            while row < run.rows.end {
                // SAFETY: the caller's promise.
                unsafe {
                    let sums = sums::<S, O, R, V>(s, run.a, row..run.rows.end, run.depth, run.panel, &mut ahead);
                    store::<S, O, R, V>(s, run, row, sums);
                }
                row += R;
            }
            run.ahead = ahead;
        },
    );
}

/// Applies the epilogue to the tile that starts at `row`, and writes it.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn store<S: Simd, O: Operands, const R: usize, const V: usize>(
    s: S,
    run: &Run,
    row: usize,
    sums: [[I32<S>; V]; R],
) {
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
    // SAFETY: the caller's promise; reads and writes are cut to the run's rows and columns.
    unsafe {
        update!(|r, v| if O::INTEGER { sums[r][v].to_f32() } else { sums[r][v].bits_as_f32() });
        if O::INTEGER {
            let [row_scales, column_scales] = run.scales;
            update!(|r, v| tile[r][v] * s.read(column_scales.add(v * S::LANES)));
            update!(|r, v| tile[r][v] * (*row_scales.add(row + r.min(last)) * target.alpha));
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
            update!(|r, v| tile[r][v] + read_vector::<S, V>(s, addend.add((row + r.min(last)) * stride), v, tail));
        }
        if let Finish::Clamp(low, high) = run.finish {
            update!(|r, v| tile[r][v].clamp(low, high));
        }
        let mut staged = Staged(MaybeUninit::uninit());
        let (out, stride, written) = match run.finish {
            Finish::Apart => (staged.0.as_mut_ptr().cast(), V * S::LANES, S::LANES),
            _ => (target.out.add(row * target.stride), target.stride, tail),
        };
        // Rows that repeat the last one write the same values to the same place, which needs no branch.
        for r in 0..R {
            let out = out.add(r.min(last) * stride);
            for v in 0..V - 1 {
                tile[r][v].write(out.add(v * S::LANES));
            }
            tile[r][V - 1].write_up_to(out.add((V - 1) * S::LANES), written);
        }
        if let Finish::Apart = run.finish {
            target.finish(s, out, row..row + R.min(last + 1), run.columns);
        }
    }
}

#[repr(align(64))]
struct Staged(MaybeUninit<[f32; MAX_HEIGHT * MAX_WIDTH]>);

/// Vector `index` of a row of `V` vectors, of which the last holds `tail` elements.
#[inline(always)]
unsafe fn read_vector<S: Simd, const V: usize>(s: S, row: *const f32, index: usize, tail: usize) -> F32<S> {
    // SAFETY: the caller's promise.
    unsafe {
        let source = row.add(index * S::LANES);
        if index + 1 < V { s.read(source) } else { s.read_partial(source, tail) }
    }
}
