//! Keys and values as scaled `i16`, block by block, for products at twice the rate.
//!
//! Each key and each query is scaled to a fixed norm, and so is each channel of a block's values. Weights are relative
//! to the block's own peak. By the Cauchy-Schwarz inequality no sum can then overflow.

use super::fetch::Strip;
use super::job::Job;
use crate::Isa;
use crate::matmul::int16;
use crate::simd::{F32, I32, Simd};

/// The norm of a rounded key or query, at which every element fits.
const NORM: f32 = 32_000.0;
/// The rounded weight of a block's best key.
pub(super) const FULL_WEIGHT: f32 = 16_383.0;
/// The most that the norms of a key and a scaled query may multiply to: a score's error is about 1e-5 of this.
const MAX_NORMS: f32 = 256.0;
/// The least ratio of mean magnitude to root mean square in a block's values. Below it, a few take all the bits.
const MIN_DENSITY: f32 = 0.2;
/// A smaller square of a norm has lost its precision.
const TINY: f32 = 1e-30;

/// Whether rounding a job's keys and values repays its cost.
pub(super) fn suits(isa: Isa, job: &Job) -> bool {
    job.rounds && int16::is_quicker(isa) && job.rows() >= 96 && job.keys >= 96 && job.depth.min(job.value_depth) >= 32
}

/// Two vectors of floats, as the low and the high `i16` of each word.
#[inline(always)]
pub(super) fn pair<S: Simd>(low: F32<S>, high: F32<S>) -> F32<S> {
    let words: I32<S> = low.round_to_i32() & 0xffff | high.round_to_i32() << 16;
    words.bits_as_f32()
}

/// What one step is worth in vectors whose squared norms are these, once they are scaled to `norm`.
#[inline(always)]
fn step_for<S: Simd>(squares: F32<S>, norm: f32) -> F32<S> {
    squares.simd().splat(TINY).max(squares).sqrt() * norm.recip()
}

/// Rounds `queries`, `[depth][width]`, into `words` and `steps`. Returns the greatest norm of a key that they suit.
#[inline(always)]
pub(super) fn round_queries<S: Simd>(s: S, queries: &[f32], words: &mut [f32], steps: &mut [f32]) -> f32 {
    let (width, mut greatest) = (steps.len(), s.zero());
    let depth = queries.len() / width;
    for lane in (0..width).step_by(S::LANES) {
        let mut squares = s.zero();
        for channel in 0..depth {
            let query = s.load(&queries[channel * width + lane..]);
            squares = query.mul_add(query, squares);
        }
        let step = step_for(squares, NORM);
        let factor = s.splat(1.0) / step;
        for word in 0..depth.div_ceil(2) {
            let low = s.load(&queries[2 * word * width + lane..]);
            let high = if 2 * word + 1 < depth { s.load(&queries[(2 * word + 1) * width + lane..]) } else { s.zero() };
            pair(low * factor, high * factor).store(&mut words[word * width + lane..]);
        }
        step.store(&mut steps[lane..]);
        greatest = step.is_nan().select(f32::INFINITY, step).max(greatest);
    }
    MAX_NORMS / (greatest.reduce_max() * NORM)
}

/// Where the parts of a rounded block lie in its memory. Words are held as the floats that have their bits.
#[derive(Clone, Copy)]
pub(super) struct BlockLayout {
    /// The words of each key, which come first. Each holds two neighbouring channels.
    pub key_words: usize,
    /// The start of a row of words for each two keys. Each holds one channel of both values.
    pub values: usize,
    /// The start of each key's step.
    pub key_steps: usize,
    /// The start of each channel's step.
    pub value_steps: usize,
    /// The place of the greatest norm of a key, which is infinite if the block must stay in floats.
    pub norm: usize,
    pub len: usize,
}

impl BlockLayout {
    pub fn new(job: &Job, block_keys: usize) -> Self {
        let key_words = job.depth.div_ceil(2);
        let values = block_keys * key_words;
        let key_steps = values + block_keys.div_ceil(2) * job.value_depth;
        let (value_steps, norm) = (key_steps + block_keys, key_steps + block_keys + job.value_depth);
        Self { key_words, values, key_steps, value_steps, norm, len: (norm + 1).next_multiple_of(16) }
    }

    /// Rounds one block.
    ///
    /// # Safety
    /// The strips are readable.
    #[inline(always)]
    pub unsafe fn fill<S: Simd>(&self, s: S, [keys, values]: [Strip; 2], block: &mut [f32]) {
        // SAFETY: the caller's promise.
        let (norm, is_dense) =
            unsafe { (self.round_keys(s, keys, values, block), self.round_values(s, values, block)) };
        block[self.norm] = if is_dense { norm } else { f32::INFINITY };
    }

    /// Returns the greatest norm. Meanwhile fetches `ahead`.
    #[inline(always)]
    unsafe fn round_keys<S: Simd>(&self, s: S, keys: Strip, mut ahead: Strip, block: &mut [f32]) -> f32 {
        let (vectors, mut greatest, mut later) = (keys.len.div_ceil(S::LANES), s.zero(), keys);
        later.fetch(8);
        for index in 0..keys.count {
            later.fetch(1);
            ahead.fetch(1);
            // SAFETY: the caller's promise.
            let (key, mut squares) = (unsafe { keys.row(index) }, s.zero());
            for vector in 0..vectors {
                let channels = s.load_partial(&key[vector * S::LANES..]);
                squares = channels.mul_add(channels, squares);
            }
            let step = step_for(s.splat(squares.reduce_sum()), NORM);
            let (factor, words) = (s.splat(1.0) / step, &mut block[index * self.key_words..][..self.key_words]);
            for word in (0..vectors.div_ceil(2)).map(|vector| vector * S::LANES) {
                let second = key.len().min(2 * word + S::LANES);
                let [even, odd] = s.load_partial(&key[2 * word..]).unzip(s.load_partial(&key[second..]));
                pair(even * factor, odd * factor).store_partial(&mut words[word..]);
            }
            block[self.key_steps + index] = step.lanes()[0];
            greatest = step.is_nan().select(f32::INFINITY, step).max(greatest);
        }
        greatest.lanes()[0] * NORM
    }

    /// Returns whether the values are finite, and have no outliers.
    #[inline(always)]
    unsafe fn round_values<S: Simd>(&self, s: S, values: Strip, block: &mut [f32]) -> bool {
        let (depth, root) = (values.len, (values.count as f32).sqrt());
        let norm = (2e9 / (FULL_WEIGHT * root)).min(NORM);
        let (mut magnitudes, mut norms) = (s.zero(), s.zero());
        for first in (0..depth).step_by(S::LANES) {
            let mut squares = s.zero();
            for key in 0..values.count {
                // SAFETY: the caller's promise.
                let channels = s.load_partial(unsafe { &values.row(key)[first..] });
                (squares, magnitudes) = (channels.mul_add(channels, squares), magnitudes + channels.abs());
            }
            let step = step_for(squares, norm);
            let factor = s.splat(1.0) / step;
            for word in 0..values.count.div_ceil(2) {
                // An odd key's partner has no weight.
                // SAFETY: the caller's promise.
                let (low, high) = unsafe { (values.row(2 * word), values.row((2 * word + 1).min(values.count - 1))) };
                pair(s.load_partial(&low[first..]) * factor, s.load_partial(&high[first..]) * factor)
                    .store_partial(&mut block[self.values + word * depth..][first..depth]);
            }
            step.store_partial(&mut block[self.value_steps..][first..depth]);
            norms += step * norm;
        }
        let (magnitudes, norms) = (magnitudes.reduce_sum(), norms.reduce_sum());
        norms.is_finite() && magnitudes >= MIN_DENSITY * norms * root
    }
}

/// One rounded block.
#[derive(Clone, Copy)]
pub(super) struct Rounded<'a> {
    pub layout: &'a BlockLayout,
    pub data: &'a [f32],
}
