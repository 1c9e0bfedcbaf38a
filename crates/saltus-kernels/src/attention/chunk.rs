//! A few queries against one chunk of keys, with channels in the lanes.
#![expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]

use std::ops::Range;

use super::fetch::Strip;
use super::job::{Job, Row};
use crate::Isa;
use crate::math::functions::{exp_nonpositive, tanh};
use crate::simd::{F32, MAX_LANES, Simd, dispatch};

/// The most keys in a chunk, whose keys and values fit the first-level cache at the usual depths.
pub(super) const CHUNK: usize = 64;
/// The most rows that share each load of a key or a value.
pub(super) const MAX_ROWS: usize = 4;
/// The keys, or the vectors of a value, that each row sums at once.
const SUMS: usize = 4;

/// Some keys of one unit, and their values.
pub(super) struct Chunk {
    pub keys: Range<usize>,
    /// Where the keys are read, and where the values are.
    pub strips: [Strip; 2],
}

impl Chunk {
    pub fn emptied(&self) -> Self {
        Self { keys: 0..0, strips: self.strips.map(|strip| Strip { count: 0, ..strip }) }
    }

    /// Fills an equal part of `parts` for each row: the weighted sum of values, then the peak that the weights are
    /// relative to, then their sum. Meanwhile fetches the keys and values in `ahead`.
    pub fn attend(&self, isa: Isa, job: &Job, rows: &[Row], parts: &mut [f32], ahead: &mut [Strip; 2]) {
        dispatch!(isa, |s| match rows.len() {
            1 => self.attend_rows::<_, 1>(s, job, rows, parts, ahead),
            2 => self.attend_rows::<_, 2>(s, job, rows, parts, ahead),
            3 => self.attend_rows::<_, 3>(s, job, rows, parts, ahead),
            _ => self.attend_rows::<_, MAX_ROWS>(s, job, rows, parts, ahead),
        });
    }

    #[inline(always)]
    fn attend_rows<S: Simd, const R: usize>(
        &self,
        s: S,
        job: &Job,
        rows: &[Row],
        parts: &mut [f32],
        ahead: &mut [Strip; 2],
    ) {
        let (rows, part_len, [mut keys_ahead, mut values_ahead]) = (&rows[..R], parts.len() / R, *ahead);
        let seen = |all: Range<usize>, row: &Row| all.start.min(row.span.start)..all.end.max(row.span.end);
        let seen = rows.iter().fold(job.keys..0, seen);
        let keys = seen.start.max(self.keys.start)..seen.end.min(self.keys.end);
        let [key, value] =
            self.strips.map(|strip| Strip { count: keys.len(), ..strip.skip(keys.start - self.keys.start) });
        let mut weights = [[0.0; CHUNK]; R];
        for vector in 0..key.count.div_ceil(S::LANES) {
            // SAFETY: the rows and the chunk lie in the job's operands.
            let scores = unsafe { products::<S, R>(s, rows, key.skip(vector * S::LANES), &mut keys_ahead) };
            for r in 0..R {
                scores[r].store(&mut weights[r][vector * S::LANES..]);
            }
        }
        for r in 0..R {
            let summary = s.outlined(
                #[inline(always)]
                |s| weigh(s, job, &rows[r], keys.clone(), &mut weights[r]),
            );
            parts[r * part_len + value.len..][..2].copy_from_slice(&summary);
        }
        // SAFETY: as above.
        unsafe { add_up(s, &weights, value, parts, &mut values_ahead) };
        *ahead = [keys_ahead, values_ahead];
    }
}

/// Turns a row's products with `keys` into weights. Returns the peak that they are relative to, and their sum.
#[inline(always)]
fn weigh<S: Simd>(s: S, job: &Job, row: &Row, keys: Range<usize>, weights: &mut [f32; CHUNK]) -> [f32; 2] {
    let (mut peak, vectors, seen) = (s.splat(f32::MIN), keys.len().div_ceil(S::LANES), row.span.within(keys.clone()));
    for vector in 0..vectors {
        let (key, weights) = (keys.start + vector * S::LANES, &mut weights[vector * S::LANES..]);
        let mut scores = s.load(weights) * job.scoring.scale;
        if let Some(cap) = job.scoring.cap {
            scores = tanh(scores * cap.recip()) * cap;
        }
        if row.biased {
            // SAFETY: spans end within the mask.
            scores += unsafe { s.read_partial(row.mask.add(key), keys.end - key) };
        }
        let is_seen = s.first(seen.end.saturating_sub(key)) & !s.first(seen.start.saturating_sub(key));
        scores = is_seen.select(scores, f32::NEG_INFINITY);
        peak = scores.max(peak);
        scores.store(weights);
    }
    let (peak, mut sum) = (peak.reduce_max(), s.zero());
    for vector in 0..vectors {
        let weight = exp_nonpositive(s.load(&weights[vector * S::LANES..]) - peak);
        weight.store(&mut weights[vector * S::LANES..]);
        sum += weight;
    }
    [peak, sum.reduce_sum()]
}

/// The sums of neighbouring lanes, of `a` and then of `b`.
#[inline(always)]
fn add_neighbours<S: Simd>(a: F32<S>, b: F32<S>) -> F32<S> {
    let [even, odd] = a.unzip(b);
    even + odd
}

/// The products of each row's query with one of `keys` in each lane. Spare lanes repeat the last.
///
/// # Safety
/// The queries and the keys are readable.
#[inline(always)]
unsafe fn products<S: Simd, const R: usize>(s: S, rows: &[Row], keys: Strip, ahead: &mut Strip) -> [F32<S>; R] {
    let mut groups = [[s.zero(); MAX_LANES / SUMS]; R];
    for group in 0..S::LANES / SUMS {
        ahead.fetch(SUMS);
        let (mut sums, mut first) = ([[s.zero(); SUMS]; R], 0);
        while first < keys.len {
            let (mut key, left) = ([s.zero(); SUMS], keys.len - first);
            for index in 0..SUMS {
                let row = (group * SUMS + index).min(keys.count - 1);
                // SAFETY: the caller's promise; the read is cut to the depth.
                key[index] = unsafe { s.read_partial(keys.start.add(row * keys.stride + first), left) };
            }
            for r in 0..R {
                // SAFETY: as above.
                let query = unsafe { s.read_partial(rows[r].query.add(first), left) };
                for index in 0..SUMS {
                    sums[r][index] = key[index].mul_add(query, sums[r][index]);
                }
            }
            first += S::LANES;
        }
        for r in 0..R {
            let [a, b, c, d] = sums[r];
            groups[r][group] = add_neighbours(add_neighbours(a, b), add_neighbours(c, d));
        }
    }
    let mut products = [s.zero(); R];
    for r in 0..R {
        let [a, b, c, d] = groups[r];
        products[r] = match S::LANES / SUMS {
            1 => a,
            2 => add_neighbours(a, b),
            _ => add_neighbours(add_neighbours(a, b), add_neighbours(c, d)),
        };
    }
    products
}

/// Starts each row's equal part of `parts` with its weighted sum of `values`.
///
/// # Safety
/// The values are readable.
#[inline(always)]
unsafe fn add_up<S: Simd, const R: usize>(
    s: S,
    weights: &[[f32; CHUNK]; R],
    values: Strip,
    parts: &mut [f32],
    ahead: &mut Strip,
) {
    let vectors = if S::REGISTERS < 32 && R > 2 { SUMS / 2 } else { SUMS };
    let (depth, part_len, mut first) = (values.len, parts.len() / R, 0);
    while first < depth {
        let mut sums = [[s.zero(); SUMS]; R];
        for key in 0..values.count.min(CHUNK) {
            ahead.fetch(1);
            for index in 0..vectors {
                let column = depth.min(first + index * S::LANES);
                // SAFETY: the caller's promise; the read is cut to the depth.
                let value = unsafe { s.read_partial(values.start.add(key * values.stride + column), depth - column) };
                for r in 0..R {
                    sums[r][index] = value.mul_add(weights[r][key], sums[r][index]);
                }
            }
        }
        for r in 0..R {
            for index in 0..vectors {
                sums[r][index].store_partial(&mut parts[r * part_len..][depth.min(first + index * S::LANES)..depth]);
            }
        }
        first += vectors * S::LANES;
    }
}
