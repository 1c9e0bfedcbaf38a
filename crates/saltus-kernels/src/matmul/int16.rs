//! Products in `i16` with `i32` sums, at twice the rate of `f32`.
//!
//! Each row of the left operand and each column of the right one is scaled so that its elements fit `i16` and its
//! 2-norm is below √2³¹. By the Cauchy-Schwarz inequality no sum can then overflow. A row that cannot be scaled so,
//! or that would lose too much, is multiplied as floats.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::panels::{PanelCut, Panels};
use crate::math::functions::ROUNDER;
use crate::simd::{F32, I32, Mask, Simd, dispatch};
use crate::threads::SharedPtr;
use crate::{Buffer, Cpu, Isa};

/// Short of √2³¹ by more than a norm summed in `f32` over [`MAX_DEPTH`] elements can be wrong.
const MAX_NORM: f32 = 46_000.0;
pub(crate) const MAX_DEPTH: usize = 1 << 20;
/// Below this, squares underflow and the norm cannot be trusted.
pub(crate) const MIN_MAGNITUDE: f32 = 1e-15;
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
    /// Rounds `exact`, unless its elements do not scale well.
    pub(super) fn new(cpu: Cpu, exact: &Panels) -> Option<Self> {
        let (cut, depth) = (exact.cut, exact.depth());
        let words = Buffer::<u8>::lasting(depth.div_ceil(2) * cut.padded * 4);
        let scales = Buffer::<f32>::zeroed(cut.padded);
        let (targets, starved) =
            ((SharedPtr(words.start().cast::<i32>()), SharedPtr(scales.start())), AtomicUsize::new(0));
        cpu.for_work(depth * cut.padded).for_each(cut.count(), |panel| {
            let first = cut.start(panel);
            // SAFETY: the panel's words and scales are this task's alone.
            let count = unsafe {
                round_panel(exact, first, targets.0.get().add(first * depth.div_ceil(2)), targets.1.get().add(first))
            };
            starved.fetch_add(count, Relaxed);
        });
        is_sound(&scales, starved.into_inner()).then_some(Self { words, scales })
    }

    pub(super) fn panels(&self, isa: Isa, depth: usize) -> Panels<'_> {
        Panels::int16(isa, &self.words, &self.scales, depth.div_ceil(2))
    }
}

/// Whether a set multiplies `i16` faster than floats. AVX-512 without VNNI and NEON do not.
pub(crate) const fn is_quicker(isa: Isa) -> bool {
    matches!(isa, Isa::Avx512Vnni | Isa::Avx2Vnni | Isa::Avx2)
}

/// Whether columns with these scales, of which so many are starved, may stand in for the exact ones.
pub(crate) fn is_sound(scales: &[f32], starved: usize) -> bool {
    !scales.iter().any(|scale| scale.is_nan()) && 4 * starved < scales.len()
}

/// Whether the cheaper products repay converting each row.
pub(super) fn gains(isa: Isa, depth: usize, cut: PanelCut) -> bool {
    let min_columns = if isa == Isa::Avx2 { 96 } else { 32 };
    // Converting a row costs about as much as 16 more columns, and 2,048 more products besides.
    is_quicker(isa)
        && (24..=MAX_DEPTH).contains(&depth)
        && cut.padded >= min_columns
        && depth * (cut.padded - 16) >= 2048
}

/// The factor that scales vectors of `depth` elements into range, and its inverse: 0 for zeros, NaN if there is none.
#[inline(always)]
pub(crate) fn factor_and_scale<S: Simd>(largest: F32<S>, squares: F32<S>, depth: usize) -> (F32<S>, F32<S>) {
    // Rounding moves each element by up to a half.
    let max_norm = MAX_NORM - 0.5 * (depth as f32).sqrt();
    // Half the range is left, so that a pair of elements can be added.
    let scale = (largest * (1.0 / 16_383.0)).max(squares.sqrt() * (1.0 / max_norm));
    let scalable = squares.lt(f32::INFINITY) & largest.ge(MIN_MAGNITUDE);
    let zeros = squares.eq(0.0) & largest.eq(0.0);
    (scalable.select(scale.simd().splat(1.0) / scale, 0.0), (scalable | zeros).select(scale, f32::NAN))
}

/// `value * factor`, rounded, in the low half of each lane.
#[inline(always)]
pub(crate) fn round<S: Simd>(value: F32<S>, factor: f32) -> I32<S> {
    value.mul_add(factor, ROUNDER).to_bits()
}

/// Whether `len` elements have their energy in under a tenth of them. Only then do they need a [`Census`].
#[inline(always)]
pub(super) fn is_peaked<S: Simd>(magnitudes: F32<S>, squares: F32<S>, len: usize) -> Mask<S> {
    (magnitudes * magnitudes).lt(squares * (0.1 * len as f32))
}

/// Counts what tells whether outliers leave the other elements too few bits. Zeros lose nothing and do not count.
#[derive(Clone, Copy)]
pub(crate) struct Census<S: Simd> {
    small_count: F32<S>,
    small_sum: F32<S>,
    large_count: F32<S>,
}

impl<S: Simd> Census<S> {
    #[inline(always)]
    pub(crate) fn new(s: S) -> Self {
        Self { small_count: s.zero(), small_sum: s.zero(), large_count: s.zero() }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, scaled: F32<S>) {
        let magnitude = scaled.abs();
        let is_large = magnitude.ge(SMALL);
        let small = is_large.select(0.0, magnitude);
        self.small_sum += small;
        self.small_count += small.gt(0.0).select(1.0, 0.0);
        self.large_count += is_large.select(1.0, 0.0);
    }

    /// The census of all lanes together, in every lane.
    #[inline(always)]
    pub(crate) fn pooled(self, s: S) -> Self {
        Self {
            small_count: s.splat(self.small_count.reduce_sum()),
            small_sum: s.splat(self.small_sum.reduce_sum()),
            large_count: s.splat(self.large_count.reduce_sum()),
        }
    }

    #[inline(always)]
    pub(crate) fn is_starved(self) -> Mask<S> {
        self.small_count.gt(self.large_count) & self.small_sum.lt(self.small_count * MIN_MEAN_OF_SMALL)
    }
}

/// Rounds the panel at the column `first`. Returns the number of its columns that are starved.
///
/// # Safety
/// `words` and `scales` have room for a panel of that width, and nothing else uses them.
pub(crate) unsafe fn round_panel(exact: &Panels, first: usize, words: *mut i32, scales: *mut f32) -> usize {
    let mut starved = 0;
    // SAFETY: the caller's promise.
    dispatch!(exact.isa, |s| unsafe {
        for place in (0..exact.cut.width_at(first)).step_by(exact.isa.lanes()) {
            let (scale, is_starved) = round_columns(s, exact, first, place, words.add(place));
            scale.write(scales.add(place));
            starved += is_starved.bits().count_ones() as usize;
        }
    });
    starved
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
