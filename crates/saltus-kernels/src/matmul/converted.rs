//! Products whose left operand is first scaled row by row, as [`super::convert`] does it.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::block::{Rows, Target, multiply_block, multiply_converted, passes};
use super::lookahead::NextRows;
use super::micro::Terms;
use super::pairing::Scaling;
use super::panels::Panels;
use crate::Buffer;
use crate::simd::MAX_LANES;
use crate::threads::with_scratch;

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
    pub(super) fn is_paired(&self) -> bool {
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
        // SAFETY: the caller's promise.
        unsafe { self.with_converted(place, a, None, |rows| rows.multiply(a, columns, target, next_rows)) }
    }

    /// Multiplies `a` times `gates`, which has an element for each of its columns, by `columns` of a rounded matrix.
    /// If a row cannot be rounded, writes nothing and returns false.
    ///
    /// # Safety
    /// As for [`Converter::multiply_block`].
    pub(super) unsafe fn multiply_gated(self, a: &Rows, gates: &[f32], columns: Range<usize>, target: &Target) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            self.with_converted([0, 0], a, Some(gates), |rows| {
                are_all_scaled(rows.scales(a.count)).then(|| rows.multiply(a, columns, target, None)).is_some()
            })
        }
    }

    unsafe fn with_converted<R>(
        &self,
        place: [usize; 2],
        a: &Rows,
        gates: Option<&[f32]>,
        work: impl FnOnce(Converted) -> R,
    ) -> R {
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
            if tag.replace((self.serial, place)) != Some((self.serial, place)) {
                // SAFETY: the caller's promise, and the room is this thread's alone.
                unsafe { converted.fill(a, gates) };
            }
            work(converted)
        })
    }
}

/// Converted rows, in borrowed memory.
#[derive(Clone, Copy)]
pub(super) struct Converted<'a> {
    pub(super) b: &'a Quick<'a>,
    pub(super) words: *mut f32,
    pub(super) stride: usize,
    /// A scale of NaN marks a row that is multiplied as it came.
    pub(super) terms: Terms,
}

impl Converted<'_> {
    /// The scales of the first `count` rows, which are filled.
    unsafe fn scales(&self, count: usize) -> &[f32] {
        // SAFETY: the scales were written with the rows.
        unsafe { std::slice::from_raw_parts(self.terms.scales, count) }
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
        // SAFETY: the rows are filled.
        let scales = unsafe { self.scales(a.count) };
        if are_all_scaled(scales) {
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

fn are_all_scaled(scales: &[f32]) -> bool {
    !scales.iter().fold(false, |any, scale| any | scale.is_nan())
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
