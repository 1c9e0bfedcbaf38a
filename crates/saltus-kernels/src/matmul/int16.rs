//! Products in `i16` with `i32` sums, at twice the rate of `f32`.
//!
//! Each row of the left operand and each column of the right one is scaled so that its elements fit `i16` and its
//! 2-norm is below √2³¹. By the Cauchy-Schwarz inequality no sum can then overflow. A row that cannot be scaled so,
//! or that would lose too much, is multiplied as floats.

use std::ops::Range;

use super::block::{Rows, Target, multiply_block, multiply_scaled};
use super::panels::{PanelCut, Panels};
use crate::simd::{F32, MAX_LANES, Mask, Simd, dispatch};
use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Isa};

/// Short of √2³¹ by more than a norm summed in `f32` over [`MAX_DEPTH`] elements can be wrong.
const MAX_NORM: f32 = 46_000.0;
const MAX_DEPTH: usize = 1 << 20;
/// Below this, squares underflow and the norm cannot be trusted.
const MIN_MAGNITUDE: f32 = 1e-15;
/// Scaled elements below this are a row's small ones.
const SMALL: f32 = 1024.0;
/// If most elements are small, and their mean is below this, then outliers have starved them of bits.
const MIN_MEAN_OF_SMALL: f32 = 16.0;

/// A right operand in `i16`: each word holds two neighbouring rows of one column.
pub(super) struct Int16Matrix {
    words: Buffer<u8>,
    /// What one step of each column is worth.
    scales: Buffer<f32>,
}

impl Int16Matrix {
    /// Rounds `exact`, unless that would be no faster or its elements do not scale well.
    pub(super) fn new(cpu: Cpu, exact: &Panels) -> Option<Self> {
        let (cut, depth) = (exact.cut, exact.depth());
        if !gains(cpu.isa, depth, cut) {
            return None;
        }
        // SAFETY: the tasks below write every word.
        let words = unsafe { Buffer::<u8>::try_unfilled(depth.div_ceil(2) * cut.padded * 4) }?;
        let (scales, starved) = (Buffer::<f32>::zeroed(cut.padded), Buffer::<f32>::zeroed(cut.padded));
        let outputs = (SharedPtr(words.start().cast::<i32>()), SharedPtr(scales.start()), SharedPtr(starved.start()));
        cpu.for_work(depth * cut.padded).for_each(cut.count(), |panel| {
            let (first, width) = (cut.start(panel), cut.width_at(cut.start(panel)));
            // SAFETY: the panel's words and columns are this task's alone.
            dispatch!(cpu.isa, |s| unsafe {
                for place in (0..width).step_by(cpu.isa.lanes()) {
                    let words = outputs.0.get().add(first * depth.div_ceil(2) + place);
                    let (scale, is_starved) = round_columns(s, exact, first, place, words);
                    scale.write(outputs.1.get().add(first + place));
                    is_starved.select(1.0, 0.0).write(outputs.2.get().add(first + place));
                }
            });
        });
        let sound = !scales.iter().any(|scale| scale.is_nan()) && starved.iter().sum::<f32>() * 4.0 < cut.padded as f32;
        sound.then_some(Self { words, scales })
    }

    pub(super) fn panels(&self, isa: Isa, depth: usize) -> Panels<'_> {
        Panels::int16(isa, &self.words, &self.scales, depth.div_ceil(2))
    }
}

/// Whether the cheaper products repay converting each row. AVX-512 without VNNI and NEON are no faster in `i16`.
fn gains(isa: Isa, depth: usize, cut: PanelCut) -> bool {
    let min_columns = match isa {
        Isa::Avx512Vnni | Isa::Avx2Vnni => 48,
        Isa::Avx2 => 96,
        _ => return false,
    };
    (32..=MAX_DEPTH).contains(&depth) && cut.padded >= min_columns
}

/// The factor that scales vectors of `depth` elements into range, and its inverse: 0 for zeros, NaN if there is none.
#[inline(always)]
fn factor_and_scale<S: Simd>(largest: F32<S>, squares: F32<S>, depth: usize) -> (F32<S>, F32<S>) {
    // Rounding moves each element by up to a half.
    let max_norm = MAX_NORM - 0.5 * (depth as f32).sqrt();
    let scale = (largest * (1.0 / 32_766.0)).max(squares.sqrt() * (1.0 / max_norm));
    let scalable = squares.lt(f32::INFINITY) & largest.ge(MIN_MAGNITUDE);
    let zeros = squares.eq(0.0) & largest.eq(0.0);
    (scalable.select(scale.simd().splat(1.0) / scale, 0.0), (scalable | zeros).select(scale, f32::NAN))
}

/// Counts what tells whether outliers leave the other elements too few bits. Zeros lose nothing and do not count.
#[derive(Clone, Copy)]
struct Census<S: Simd> {
    small_count: F32<S>,
    small_sum: F32<S>,
    large_count: F32<S>,
}

impl<S: Simd> Census<S> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self { small_count: s.zero(), small_sum: s.zero(), large_count: s.zero() }
    }

    #[inline(always)]
    fn add(&mut self, scaled: F32<S>) {
        let magnitude = scaled.abs();
        let is_large = magnitude.ge(SMALL);
        let small = is_large.select(0.0, magnitude);
        self.small_sum += small;
        self.small_count += small.gt(0.0).select(1.0, 0.0);
        self.large_count += is_large.select(1.0, 0.0);
    }

    /// The census of all lanes together, in every lane.
    #[inline(always)]
    fn pooled(self, s: S) -> Self {
        Self {
            small_count: s.splat(self.small_count.reduce_sum()),
            small_sum: s.splat(self.small_sum.reduce_sum()),
            large_count: s.splat(self.large_count.reduce_sum()),
        }
    }

    #[inline(always)]
    fn is_starved(self) -> Mask<S> {
        self.small_count.gt(self.large_count) & self.small_sum.lt(self.small_count * MIN_MEAN_OF_SMALL)
    }
}

/// Rounds one vector of columns, `place` into the panel at `first`. Returns their scales and which are starved.
///
/// # Safety
/// The vector lies in the panel, and `words` is its place in a panel of the same width.
#[inline(always)]
unsafe fn round_columns<S: Simd>(
    s: S,
    exact: &Panels,
    first: usize,
    place: usize,
    words: *mut i32,
) -> (F32<S>, Mask<S>) {
    let (panel, depth, width) = (exact.panel(first, 0), exact.depth(), exact.cut.width_at(first));
    let (mut largest, mut squares, mut census) = (s.zero(), s.zero(), Census::new(s));
    // SAFETY: the caller's promise, and rows are below the depth.
    unsafe {
        for row in 0..depth {
            let value = panel.read(s, row, place / S::LANES);
            (largest, squares) = (largest.max(value.abs()), value.mul_add(value, squares));
        }
        // A column of negligible weights, as training leaves in dead channels, rounds to zero.
        let dead = largest.lt(MIN_MAGNITUDE) & !squares.is_nan();
        let (factor, scale) = factor_and_scale(dead.select(0.0, largest), dead.select(0.0, squares), depth);
        for row in (0..depth).step_by(2) {
            let even = panel.read(s, row, place / S::LANES) * factor;
            let odd = if row + 1 < depth { panel.read(s, row + 1, place / S::LANES) * factor } else { s.zero() };
            census.add(even);
            census.add(odd);
            (even.round_to_i32() & 0xffff | odd.round_to_i32() << 16).write_bits(words.add(row / 2 * width));
        }
        (scale, census.is_starved())
    }
}

/// Rows of a left operand in `i16`, in borrowed memory.
#[derive(Clone, Copy)]
pub(super) struct Int16Rows {
    words: *mut f32,
    stride: usize,
    /// What one step of each row is worth, or NaN for a row that must stay in floats.
    scales: *mut f32,
}

// SAFETY: tasks write distinct rows, and read them only after all are written.
unsafe impl Sync for Int16Rows {}

impl Int16Rows {
    /// Lends room for `count` rows of `depth` elements.
    #[inline]
    pub(super) fn with_room(count: usize, depth: usize, work: impl FnOnce(Self)) {
        // A spare vector takes the spill of the last store, and an odd number of cache lines spreads rows over sets.
        let stride = ((depth + MAX_LANES).div_ceil(32) | 1) * 16;
        with_scratch(count * (stride + 1), |room: &mut [f32]| {
            let (words, scales) = room.split_at_mut(count * stride);
            work(Self { words: words.as_mut_ptr(), stride, scales: scales.as_mut_ptr() });
        });
    }

    /// The same rows from `row` on.
    pub(super) fn skip(self, row: usize) -> Self {
        Self { words: self.words.wrapping_add(row * self.stride), scales: self.scales.wrapping_add(row), ..self }
    }

    /// Converts the rows of `a`, whose step is 1.
    ///
    /// # Safety
    /// The rows are readable, and there is room for them that nothing else uses.
    pub(super) unsafe fn fill(self, isa: Isa, a: &Rows) {
        // SAFETY: the caller's promise.
        dispatch!(isa, |s| unsafe { self.fill_groups(s, *a) });
    }

    #[inline(always)]
    unsafe fn fill_groups<S: Simd>(self, s: S, a: Rows) {
        for first in (0..a.count).step_by(S::LANES) {
            // SAFETY: the caller's promise.
            unsafe { self.fill_group(s, &a, first..a.count.min(first + S::LANES)) };
        }
    }

    /// Converts a vector's worth of rows, whose scales are then found all at once.
    #[inline(always)]
    unsafe fn fill_group<S: Simd>(self, s: S, a: &Rows, rows: Range<usize>) {
        /// Runs `body` on each vector of a row, with its place in the row.
        macro_rules! for_each_vector {
            ($row:expr, |$at:pat_param, $value:ident| $body:expr) => {
                let (start, whole) = (a.row($row), a.len - a.len % S::LANES);
                for (index, &segment) in a.segments.iter().enumerate() {
                    let (source, mut k) = (start.add(segment), 0);
                    while k < whole {
                        let ($at, $value) = (index * a.len + k, s.read(source.add(k)));
                        $body;
                        k += S::LANES;
                    }
                    if k < a.len {
                        let ($at, $value) = (index * a.len + k, s.read_partial(source.add(k), a.len - k));
                        $body;
                    }
                }
            };
        }
        let depth = a.segments.len() * a.len;
        let [mut largest, mut squares, mut magnitudes] = [[s.zero(); MAX_LANES]; 3];
        // SAFETY: the caller's promise. A store may spill into the next segment, which is written later, or the spare.
        unsafe {
            for (lane, row) in rows.clone().enumerate() {
                let [mut most, mut square, mut other_square, mut magnitude] = [s.zero(); 4];
                for_each_vector!(row, |_, value| {
                    (most, magnitude) = (most.max(value.abs()), magnitude + value.abs());
                    (square, other_square) = (other_square, value.mul_add(value, square));
                });
                (largest[lane], squares[lane], magnitudes[lane]) = (most, square + other_square, magnitude);
            }
            let (squares, magnitudes) = (fold_rows::<S, false>(squares), fold_rows::<S, false>(magnitudes));
            let (factors, scales) = factor_and_scale(fold_rows::<S, true>(largest), squares, depth);
            // Only rows with their energy in under a tenth of their elements need a closer look.
            let peaked = (magnitudes * magnitudes).lt(squares * (0.1 * depth as f32)).bits();
            scales.write_partial(self.scales.add(rows.start), rows.len());
            for (lane, row) in rows.enumerate() {
                let (factor, target) = (factors.lanes()[lane], self.words.add(row * self.stride).cast::<u16>());
                if peaked >> lane & 1 == 0 {
                    for_each_vector!(row, |at, value| (value * factor).round_to_i32().write_low_16(target.add(at)));
                    continue;
                }
                let mut census = Census::new(s);
                for_each_vector!(row, |at, value| {
                    census.add(value * factor);
                    (value * factor).round_to_i32().write_low_16(target.add(at));
                });
                if census.pooled(s).is_starved().any() {
                    self.scales.add(row).write(f32::NAN);
                }
            }
        }
    }

    /// Multiplies these rows, converted from `a`, as [`multiply_block`] would multiply `a` by `exact`.
    ///
    /// # Safety
    /// As for [`multiply_block`], and `rounded` is `exact` in `i16`.
    pub(super) unsafe fn multiply(
        self,
        a: &Rows,
        [exact, rounded]: [&Panels; 2],
        columns: Range<usize>,
        target: &Target,
    ) {
        let words = Rows::strided(self.words, a.count, self.stride, rounded.depth());
        // SAFETY: the scales were written with the rows.
        let scales = unsafe { std::slice::from_raw_parts(self.scales, a.count) };
        if !scales.iter().fold(false, |any, scale| any | scale.is_nan()) {
            // SAFETY: the caller's promise.
            return unsafe { multiply_scaled(&words, self.scales, rounded, columns, target) };
        }
        // Rows that stay in floats are multiplied together, and first, as the output may hold their residual.
        let unscaled: Vec<_> = (0..a.count).filter(|&row| scales[row].is_nan()).collect();
        let offsets: Vec<_> = unscaled.iter().map(|&row| a.offset(row)).collect();
        let (first, width) = (columns.start, columns.len());
        // SAFETY: the caller's promise, and the scratch holds `columns` of each such row.
        with_scratch(unscaled.len() * width, |apart: &mut [f32]| unsafe {
            let apart = apart.as_mut_ptr();
            let mut aside = Target { out: apart.wrapping_sub(first), stride: width, ..*target };
            if !target.residual.is_null() {
                for (index, &row) in unscaled.iter().enumerate() {
                    apart.add(index * width).copy_from(target.offset(row, first).residual, width);
                }
                (aside.residual, aside.residual_stride) = (aside.out, width);
            }
            let floats = Rows::indirect(a.start, &offsets, a.segments, a.len);
            multiply_block(&floats, exact, columns.clone(), &aside);
            if unscaled.len() < a.count {
                multiply_scaled(&words, self.scales, rounded, columns, target);
            }
            for (index, &row) in unscaled.iter().enumerate() {
                target.offset(row, first).out.copy_from(apart.add(index * width), width);
            }
        });
    }
}

/// Lane `i` of the result is the sum, or the `LARGEST`, of the lanes of `rows[i]`.
#[inline(always)]
fn fold_rows<S: Simd, const LARGEST: bool>(mut rows: [F32<S>; MAX_LANES]) -> F32<S> {
    for level in (0..S::LANES.ilog2()).rev() {
        for index in 0..1 << level {
            let [even, odd] = rows[2 * index].unzip(rows[2 * index + 1]);
            rows[index] = if LARGEST { even.max(odd) } else { even + odd };
        }
    }
    rows[0]
}
