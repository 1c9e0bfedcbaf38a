//! Products in `i16` with `i32` sums, at twice the rate of `f32`.
//!
//! Each row of the left operand and each column of the right one is scaled so that its elements fit `i16` and its
//! 2-norm is below √2³¹. By the Cauchy-Schwarz inequality no sum can then overflow. A row that cannot be scaled so,
//! or that would lose too much, is multiplied as floats.

use super::panels::{PanelCut, Panels};
use crate::simd::{F32, Mask, Simd, dispatch};
use crate::threads::SharedPtr;
use crate::{Buffer, Cpu, Isa};

/// Short of √2³¹ by more than a norm summed in `f32` over [`MAX_DEPTH`] elements can be wrong.
const MAX_NORM: f32 = 46_000.0;
const MAX_DEPTH: usize = 1 << 20;
/// Below this, squares underflow and the norm cannot be trusted.
pub(super) const MIN_MAGNITUDE: f32 = 1e-15;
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
        let words = Buffer::<u8>::lasting(depth.div_ceil(2) * cut.padded * 4);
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
    // Converting a row costs about as much as 16 more columns, and 2,560 more products besides.
    (32..=MAX_DEPTH).contains(&depth) && cut.padded >= min_columns && depth * (cut.padded - 16) >= 2560
}

/// The factor that scales vectors of `depth` elements into range, and its inverse: 0 for zeros, NaN if there is none.
#[inline(always)]
pub(super) fn factor_and_scale<S: Simd>(largest: F32<S>, squares: F32<S>, depth: usize) -> (F32<S>, F32<S>) {
    // Rounding moves each element by up to a half.
    let max_norm = MAX_NORM - 0.5 * (depth as f32).sqrt();
    // Half the range is left, so that a pair of elements can be added.
    let scale = (largest * (1.0 / 16_383.0)).max(squares.sqrt() * (1.0 / max_norm));
    let scalable = squares.lt(f32::INFINITY) & largest.ge(MIN_MAGNITUDE);
    let zeros = squares.eq(0.0) & largest.eq(0.0);
    (scalable.select(scale.simd().splat(1.0) / scale, 0.0), (scalable | zeros).select(scale, f32::NAN))
}

/// Counts what tells whether outliers leave the other elements too few bits. Zeros lose nothing and do not count.
#[derive(Clone, Copy)]
pub(super) struct Census<S: Simd> {
    small_count: F32<S>,
    small_sum: F32<S>,
    large_count: F32<S>,
}

impl<S: Simd> Census<S> {
    #[inline(always)]
    pub(super) fn new(s: S) -> Self {
        Self { small_count: s.zero(), small_sum: s.zero(), large_count: s.zero() }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, scaled: F32<S>) {
        let magnitude = scaled.abs();
        let is_large = magnitude.ge(SMALL);
        let small = is_large.select(0.0, magnitude);
        self.small_sum += small;
        self.small_count += small.gt(0.0).select(1.0, 0.0);
        self.large_count += is_large.select(1.0, 0.0);
    }

    /// The census of all lanes together, in every lane.
    #[inline(always)]
    pub(super) fn pooled(self, s: S) -> Self {
        Self {
            small_count: s.splat(self.small_count.reduce_sum()),
            small_sum: s.splat(self.small_sum.reduce_sum()),
            large_count: s.splat(self.large_count.reduce_sum()),
        }
    }

    #[inline(always)]
    pub(super) fn is_starved(self) -> Mask<S> {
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
