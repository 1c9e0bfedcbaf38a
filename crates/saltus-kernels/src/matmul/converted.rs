//! Left operands that are scaled row by row before a product: rounded to `i16`, readied for pairing, or both.

use std::cell::RefCell;
use std::ops::{Add, Range};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::block::{Rows, Target, multiply_block, multiply_converted, passes};
use super::int16::{self, Census, MIN_MAGNITUDE};
use super::lookahead::NextRows;
use super::micro::Terms;
use super::operands::{Floats, Int16Pairs, Operands, add_sums};
use super::pairing::{Scaling, negate};
use super::panels::Panels;
use crate::Buffer;
use crate::simd::{F32, MAX_LANES, Simd, dispatch, reduce_each};
use crate::threads::with_scratch;

/// Paired rows keep at least this share of their energy when weighed by influence. An outlier that meets tiny
/// weights would set the error and add little to the result.
const MIN_TELLING_SHARE: f32 = 1.0 / 64.0;

/// A right operand in a form that is quicker to multiply by, once the left one is converted to match.
#[derive(Clone, Copy)]
pub(super) struct Quick<'a> {
    /// For rows that cannot be converted.
    pub(super) exact: Panels<'a>,
    pub(super) panels: Panels<'a>,
    /// How rows are scaled as floats, or `None` if they are rounded to `i16`.
    pub(super) scaling: Option<&'a Scaling>,
}

impl Quick<'_> {
    fn is_paired(&self) -> bool {
        !self.panels.terms.corrections.is_null()
    }
}

/// Names the rows that a thread converted last: a [`Converter`] and a place in its left operand.
type Tag = (u64, [usize; 2]);

thread_local! {
    static LAST_CONVERTED: RefCell<(Option<Tag>, Buffer<f32>)> = RefCell::new((None, Buffer::zeroed(0)));
}

/// Converts the rows of one product. Each thread does so for itself, once for all its blocks that share them, which
/// is quicker than waiting for the other threads and fetching from their caches.
pub(super) struct Converter<'a> {
    b: &'a Quick<'a>,
    serial: u64,
}

impl<'a> Converter<'a> {
    pub(super) fn new(b: &'a Quick<'a>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { b, serial: MADE.fetch_add(1, Relaxed) }
    }

    /// As [`multiply_block`] by the exact matrix.
    ///
    /// # Safety
    /// As for [`Converted::fill`] and [`Converted::multiply`], and calls with one `place` have the same rows.
    pub(super) unsafe fn multiply_block(
        &self,
        place: [usize; 2],
        a: &Rows,
        columns: Range<usize>,
        target: &Target,
        next_rows: Option<&NextRows>,
    ) {
        let (count, depth) = (a.count, self.b.panels.depth());
        // A spare vector takes the spill of the last store, and an odd number of cache lines spreads rows over sets.
        let stride = ((depth + MAX_LANES).div_ceil(16) | 1) * 16;
        let len = count * (stride + 1 + passes(depth).count());
        LAST_CONVERTED.with_borrow_mut(|(tag, room)| {
            if room.len() < len {
                *room = Buffer::zeroed(len + len / 4);
            }
            let terms = terms_at(room.start().wrapping_add(count * stride), count);
            let converted = Converted { b: self.b, words: room.start(), stride, terms };
            // SAFETY: the caller's promise, and the room is this thread's alone.
            unsafe {
                if tag.replace((self.serial, place)) != Some((self.serial, place)) {
                    converted.fill(a);
                }
                converted.multiply(a, columns, target, next_rows);
            }
        });
    }
}

/// Converted rows, in borrowed memory.
#[derive(Clone, Copy)]
struct Converted<'a> {
    b: &'a Quick<'a>,
    words: *mut f32,
    stride: usize,
    /// A scale of NaN marks a row that is multiplied as it came.
    terms: Terms,
}

/// Runs `body` on each vector of a row of `a`, with its place in the row. Zeros pad the last of each segment.
macro_rules! for_each_vector {
    ($s:ident, $a:ident, $row:expr, |$at:pat_param, $value:ident| $body:expr) => {
        let (start, whole) = ($a.row($row), $a.len - $a.len % S::LANES);
        for (index, &segment) in $a.segments.iter().enumerate() {
            let (source, mut k) = (start.add(segment), 0);
            while k < whole {
                let ($at, $value) = (index * $a.len + k, $s.read(source.add(k)));
                $body;
                k += S::LANES;
            }
            if k < $a.len {
                let ($at, $value) = (index * $a.len + k, $s.read_partial(source.add(k), $a.len - k));
                $body;
            }
        }
    };
}

impl Converted<'_> {
    /// Converts the rows of `a`, whose step is 1.
    ///
    /// # Safety
    /// The rows are readable and as deep as the right operand, and nothing else uses their room.
    unsafe fn fill(self, a: &Rows) {
        // SAFETY: the caller's promise.
        dispatch!(self.b.exact.isa, |s| unsafe { self.fill_groups(s, *a) });
    }

    /// Takes a vector's worth of rows at a time, so that one row is one lane when scales and corrections are found.
    #[inline(always)]
    unsafe fn fill_groups<S: Simd>(self, s: S, a: Rows) {
        for first in (0..a.count).step_by(S::LANES) {
            let rows = first..a.count.min(first + S::LANES);
            // SAFETY: the caller's promise.
            unsafe {
                if let Some(scaling) = self.b.scaling {
                    self.scale(s, &a, rows.clone(), scaling);
                    self.correct::<S, Floats>(s, rows);
                } else {
                    self.round(s, &a, rows.clone());
                    if self.b.is_paired() {
                        self.correct::<S, Int16Pairs>(s, rows);
                    }
                }
            }
        }
    }

    /// Copies rows, each times the power of two that brings its norm nearest to `norm`.
    #[inline(always)]
    unsafe fn scale<S: Simd>(self, s: S, a: &Rows, rows: Range<usize>, Scaling { norm, influence }: &Scaling) {
        // SAFETY: the caller's promise. A store may spill into the next segment, which is written later, or the spare.
        unsafe {
            let Sizes { largest, squares, other: telling } = Sizes::new::<true>(s, a, rows.clone(), influence);
            let nearest = (s.splat(norm * std::f32::consts::SQRT_2) / squares.sqrt()).to_bits() & 0x7f80_0000;
            let scalable =
                squares.lt(f32::INFINITY) & largest.ge(MIN_MAGNITUDE) & telling.ge(squares * MIN_TELLING_SHARE);
            let factors = scalable.select(nearest.bits_as_f32(), 0.0);
            let otherwise = (squares.eq(0.0) & largest.eq(0.0)).select(0.0, f32::NAN);
            self.set_scales(scalable.select(s.splat(1.0) / factors, otherwise), &rows);
            for (lane, row) in rows.enumerate() {
                let (factor, target) = (factors.lanes()[lane], self.words.add(row * self.stride));
                for_each_vector!(s, a, row, |at, value| (value * factor).write(target.add(at)));
            }
        }
    }

    /// Rounds rows to `i16`.
    #[inline(always)]
    unsafe fn round<S: Simd>(self, s: S, a: &Rows, rows: Range<usize>) {
        let depth = a.segments.len() * a.len;
        // SAFETY: as in `scale`.
        unsafe {
            let Sizes { largest, squares, other: magnitudes } = Sizes::new::<false>(s, a, rows.clone(), &[]);
            let (factors, scales) = int16::factor_and_scale(largest, squares, depth);
            self.set_scales(scales, &rows);
            // Only rows with their energy in under a tenth of their elements need a closer look.
            let peaked = (magnitudes * magnitudes).lt(squares * (0.1 * depth as f32)).bits();
            for (lane, row) in rows.enumerate() {
                let (factor, target) = (factors.lanes()[lane], self.words.add(row * self.stride).cast::<u16>());
                if peaked >> lane & 1 == 0 {
                    for_each_vector!(s, a, row, |at, value| int16::round(value, factor).write_low_16(target.add(at)));
                    continue;
                }
                let mut census = Census::new(s);
                for_each_vector!(s, a, row, |at, value| {
                    census.add(value * factor);
                    int16::round(value, factor).write_low_16(target.add(at));
                });
                if census.pooled(s).is_starved().any() {
                    self.set_scales(s.splat(f32::NAN), &(row..row + 1));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn set_scales<S: Simd>(self, scales: F32<S>, rows: &Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { scales.write_partial(self.terms.scales.cast_mut().add(rows.start), rows.len()) }
    }

    /// Sums the product of the first two words of every three, for each pass over converted rows.
    #[inline(always)]
    unsafe fn correct<S: Simd, O: Operands>(self, s: S, rows: Range<usize>) {
        // Every lane multiplies a word by the next; those that start a triple are picked at the end.
        let span = S::LANES / 3 * 3;
        let starts_triple =
            s.load(&[1., 0., 0., 1., 0., 0., 1., 0., 0., 1., 0., 0., 1., 0., 0., 0.]).gt(0.0) & s.first(span);
        for (index, pass) in passes(self.b.panels.depth()).enumerate() {
            let (mut surplus, end) = ([s.splat_i32(0); MAX_LANES], pass.end - pass.len() % 3);
            // SAFETY: the caller's promise, and reads are cut to the pass.
            unsafe {
                for word in (pass.start..end).step_by(span) {
                    for (lane, surplus) in surplus.iter_mut().enumerate().take(S::LANES) {
                        let source = self.words.add((rows.start + lane).min(rows.end - 1) * self.stride + word);
                        let (first, second) =
                            (s.read_partial(source, end - word), s.read_partial(source.add(1), end - word - 1));
                        *surplus = O::add_product(*surplus, first.to_bits(), second.to_bits());
                    }
                }
                let mut picked = [s.zero(); MAX_LANES];
                for (picked, surplus) in picked.iter_mut().zip(&surplus) {
                    *picked = starts_triple.select(surplus.bits_as_f32(), 0.0);
                }
                let totals = reduce_each(
                    &picked,
                    #[inline(always)]
                    |a, b| add_sums::<S, O>(a.to_bits(), b.to_bits()).bits_as_f32(),
                );
                let corrections = negate::<S, O>(s, totals.to_bits());
                corrections
                    .bits_as_f32()
                    .write_partial(self.terms.offset(index, rows.start).corrections.cast_mut(), rows.len());
            }
        }
    }

    /// Multiplies these rows, converted from `a`, as [`multiply_block`] would multiply `a` by the exact matrix.
    ///
    /// # Safety
    /// As for [`multiply_block`], and the target can hold sums if they are paired.
    unsafe fn multiply(self, a: &Rows, mut columns: Range<usize>, target: &Target, next_rows: Option<&NextRows>) {
        let Quick { exact, panels, scaling } = self.b;
        if scaling.is_some() && columns.end > exact.cut.standard_end {
            // SAFETY: the caller's promise.
            unsafe { multiply_block(a, exact, exact.cut.standard_end..columns.end, target) };
            columns.end = exact.cut.standard_end;
        }
        let words = Rows::strided(self.words, a.count, self.stride, panels.depth());
        // SAFETY: the scales were written with the rows.
        let scales = unsafe { std::slice::from_raw_parts(self.terms.scales, a.count) };
        if !scales.iter().fold(false, |any, scale| any | scale.is_nan()) {
            // SAFETY: the caller's promise.
            return unsafe { multiply_converted(&words, self.terms, panels, columns, target, next_rows) };
        }
        let (unscaled, scaled): (Vec<_>, Vec<_>) = (0..a.count).partition(|&row| scales[row].is_nan());
        let offsets = |of: &Rows, rows: &[usize]| rows.iter().map(|&row| of.offset(row)).collect::<Vec<_>>();
        // SAFETY: the caller's promise. The terms of each pass follow the scales, as far apart as there are rows.
        unsafe {
            multiply_apart(&unscaled, &columns, target, |aside| {
                let offsets = offsets(a, &unscaled);
                multiply_block(&Rows::indirect(a.start, &offsets, a.segments, a.len), exact, columns.clone(), aside);
            });
            multiply_apart(&scaled, &columns, target, |aside| {
                let all = std::slice::from_raw_parts(self.terms.scales, a.count * (1 + passes(words.len).count()));
                let kept: Vec<f32> =
                    all.chunks(a.count).flat_map(|terms| scaled.iter().map(|&row| terms[row])).collect();
                let offsets = offsets(&words, &scaled);
                let rows = Rows::indirect(self.words, &offsets, &[0], words.len);
                multiply_converted(&rows, terms_at(kept.as_ptr(), scaled.len()), panels, columns.clone(), aside, None);
            });
        }
    }
}

/// The terms of `count` rows: their scales, and then their corrections for each pass.
fn terms_at(scales: *const f32, count: usize) -> Terms {
    Terms { scales, corrections: scales.wrapping_add(count), pass_stride: count }
}

/// Has `multiply` write some scattered `rows` of the target as if they were neighbours.
///
/// # Safety
/// The target is valid for these rows and columns, and `multiply` keeps to as many.
unsafe fn multiply_apart(rows: &[usize], columns: &Range<usize>, target: &Target, multiply: impl FnOnce(&Target)) {
    let (first, width) = (columns.start, columns.len());
    // SAFETY: the caller's promise, and the scratch holds the columns of each row.
    with_scratch(rows.len() * width, |apart: &mut [f32]| unsafe {
        let apart = apart.as_mut_ptr();
        let mut aside = Target { out: apart.wrapping_sub(first), stride: width, ..*target };
        // The residual shares the output's place just when the target's does, so that the passes are the same.
        let residuals_len =
            if target.residual.is_null() || target.residual == target.out { 0 } else { rows.len() * width };
        with_scratch(residuals_len, |residuals: &mut [f32]| {
            if !target.residual.is_null() {
                let residuals = if residuals.is_empty() { apart } else { residuals.as_mut_ptr() };
                for (index, &row) in rows.iter().enumerate() {
                    residuals.add(index * width).copy_from(target.offset(row, first).residual, width);
                }
                (aside.residual, aside.residual_stride) = (residuals.wrapping_sub(first), width);
            }
            multiply(&aside);
        });
        for (index, &row) in rows.iter().enumerate() {
            target.offset(row, first).out.copy_from(apart.add(index * width), width);
        }
    });
}

/// Three norms of some rows, a row to a lane.
struct Sizes<S: Simd> {
    largest: F32<S>,
    squares: F32<S>,
    /// The sum of squares after weighing each element if `WEIGHED`, or else the sum of magnitudes.
    other: F32<S>,
}

impl<S: Simd> Sizes<S> {
    #[inline(always)]
    unsafe fn new<const WEIGHED: bool>(s: S, a: &Rows, rows: Range<usize>, weights: &[f32]) -> Self {
        let [mut largest, mut others, mut squares] = [[s.zero(); MAX_LANES]; 3];
        for (lane, row) in rows.enumerate() {
            let [mut most, mut other, mut square, mut next_square] = [s.zero(); 4];
            // SAFETY: the caller's promise.
            unsafe {
                for_each_vector!(s, a, row, |at, value| {
                    most = most.max(value.abs());
                    other += if WEIGHED {
                        let weighed = value * s.read(weights.as_ptr().add(at));
                        weighed * weighed
                    } else {
                        value.abs()
                    };
                    (square, next_square) = (next_square, value.mul_add(value, square));
                });
            }
            (largest[lane], others[lane], squares[lane]) = (most, other, square + next_square);
        }
        Self {
            // Floats without a sign are ordered as their bits are.
            largest: reduce_each(
                &largest,
                #[inline(always)]
                |a, b| a.to_bits().max(b.to_bits()).bits_as_f32(),
            ),
            other: reduce_each(&others, F32::add),
            squares: reduce_each(&squares, F32::add),
        }
    }
}
