//! Attention for a few queries, which is bound by memory.
//!
//! The keys are cut into chunks, so that even one head keeps every thread busy. Each chunk is read once for all the
//! queries that share it, and has a softmax of its own. These are merged at the end.

use std::ops::Range;

use super::fetch::Strip;
use super::job::{Heads, Job, Row};
use super::past::Past;
use crate::math::functions::{exp_nonpositive, tanh};
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, Isa};

/// The most keys in a chunk, whose keys and values fit the first-level cache at the usual depths.
const CHUNK: usize = 64;
/// The vectors of a result that are summed at once.
const VALUE_VECTORS: usize = 4;

/// Whether a unit of this many rows is too small to fill the lanes of a panel.
pub(super) fn suits(isa: Isa, rows: usize) -> bool {
    rows <= isa.lanes() / 2
}

/// Some keys of one unit, and their values.
struct Chunk {
    unit: usize,
    keys: Range<usize>,
    /// Where the keys are read, and where the values are.
    strips: [Strip; 2],
}

pub(super) fn run(cpu: Cpu, job: &Job, past: Option<Past>) {
    let chunks = job.keys.div_ceil(CHUNK).max(1);
    let chunk_keys = job.keys.div_ceil(chunks).next_multiple_of(MAX_LANES);
    let chunk = |task: usize| {
        let (unit, start) = (task / chunks, job.keys.min(task % chunks * chunk_keys));
        let ((batch, group), keys) = (job.locate(unit), start..job.keys.min(start + chunk_keys));
        let [key, value]: [Heads; 2] =
            past.as_ref().filter(|past| keys.end <= past.len).map_or([job.key, job.value], |past| past.sources);
        let strips = [
            key.strip(batch, group, keys.clone(), job.depth),
            value.strip(batch, group, keys.clone(), job.value_depth),
        ];
        Chunk { unit, keys, strips }
    };
    // What one chunk gives one row: the weighted sum of values, the greatest score and the sum of weights.
    let part_len = (job.value_depth + 2).next_multiple_of(MAX_LANES);
    let (tasks, task_len) = (job.units * chunks, job.rows() * part_len);
    with_scratch(tasks * task_len, |parts: &mut [f32]| {
        cpu.for_work(job.work_per_score().saturating_mul(job.keys)).for_each_chunk(parts, task_len, |task, parts| {
            let (this, next) = (chunk(task), chunk((task + 1).min(tasks - 1)));
            if let Some(past) = &past {
                // SAFETY: each task has its own chunk.
                unsafe { past.copy(job, this.unit, this.keys.clone()) };
            }
            // The first row fetches this chunk's values, and then the rows share out the next chunk, which is likely
            // this thread's too.
            let (rows, mut ahead) = (job.rows_in(this.unit, 0..job.rows()), next.strips);
            let mut values = Strip { count: if past.is_some() { 0 } else { this.keys.len() }, ..this.strips[1] };
            dispatch!(cpu.isa, |s| for (index, row) in rows.iter().enumerate() {
                let keys = row.span.within(this.keys.clone());
                let (weights, peak, sum) = weigh(s, job, row, &this, keys.clone(), &mut values);
                let part = &mut parts[index * part_len..][..job.value_depth + 2];
                (part[job.value_depth], part[job.value_depth + 1]) = (peak, sum);
                let Strip { start, stride, .. } = this.strips[1];
                let first_value = start.wrapping_add((keys.start - this.keys.start) * stride);
                let (totals, ahead) = (&mut part[..job.value_depth], &mut ahead[index.min(1)]);
                // SAFETY: these values lie in the chunk.
                unsafe { add_up(s, &weights[..keys.len()], first_value, stride, totals, ahead) };
            });
        });
        cpu.for_work(parts.len()).for_each(job.units, |unit| {
            let (parts, rows) =
                (&parts[unit * chunks * task_len..][..chunks * task_len], job.rows_in(unit, 0..job.rows()));
            dispatch!(cpu.isa, |s| for (index, row) in rows.iter().enumerate() {
                merge(s, job, row, &parts[index * part_len..], task_len);
            });
        });
    });
}

/// The weights that `row` gives `keys`, which lie in `chunk`; the peak that they are relative to; and their sum.
#[inline(always)]
fn weigh<S: Simd>(
    s: S,
    job: &Job,
    row: &Row,
    chunk: &Chunk,
    keys: Range<usize>,
    ahead: &mut Strip,
) -> ([f32; CHUNK], f32, f32) {
    let (mut weights, mut peak, vectors) = ([0.0; CHUNK], s.splat(f32::MIN), keys.len().div_ceil(S::LANES));
    let Strip { start, stride, .. } = chunk.strips[0];
    for vector in 0..vectors {
        let key = keys.start + vector * S::LANES;
        let strip = Strip {
            start: start.wrapping_add((key - chunk.keys.start) * stride),
            count: keys.end - key,
            ..chunk.strips[0]
        };
        // SAFETY: a span lies within the keys, and within the mask if there is one.
        let scores = unsafe {
            let mut scores = products(s, row.query, strip) * job.scoring.scale;
            if let Some(cap) = job.scoring.cap {
                scores = tanh(scores * cap.recip()) * cap;
            }
            if row.span.biased { scores + s.read_partial(row.mask.add(key), strip.count) } else { scores }
        };
        ahead.fetch(S::LANES);
        let scores = s.first(strip.count).select(scores, f32::NEG_INFINITY);
        peak = scores.max(peak);
        scores.store(&mut weights[vector * S::LANES..]);
    }
    let (peak, mut sum) = (peak.reduce_max(), s.zero());
    for vector in 0..vectors {
        let weight = exp_nonpositive(s.load(&weights[vector * S::LANES..]) - peak);
        weight.store(&mut weights[vector * S::LANES..]);
        sum += weight;
    }
    (weights, peak, sum.reduce_sum())
}

/// The products of `query` with one of `keys` in each lane. Spare lanes repeat the last.
///
/// # Safety
/// The query and the keys are readable.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn products<S: Simd>(s: S, query: *const f32, keys: Strip) -> F32<S> {
    let (mut sums, mut first) = ([s.zero(); MAX_LANES], 0);
    while first < keys.len {
        // SAFETY: the caller's promise; reads are cut to the depth.
        unsafe {
            let query = s.read_partial(query.add(first), keys.len - first);
            for lane in 0..S::LANES {
                let key = keys.start.add(lane.min(keys.count - 1) * keys.stride + first);
                sums[lane] = s.read_partial(key, keys.len - first).mul_add(query, sums[lane]);
            }
        }
        first += S::LANES;
    }
    for level in (0..S::LANES.ilog2()).rev() {
        for index in 0..MAX_LANES / 2 {
            if index < 1 << level {
                let [even, odd] = sums[2 * index].unzip(sums[2 * index + 1]);
                sums[index] = even + odd;
            }
        }
    }
    sums[0]
}

/// Fills `totals` with the weighted sum of rows that are `stride` apart.
///
/// # Safety
/// There is a row as long as `totals` for each weight.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn add_up<S: Simd>(
    s: S,
    weights: &[f32],
    rows: *const f32,
    stride: usize,
    totals: &mut [f32],
    ahead: &mut Strip,
) {
    let (depth, mut first) = (totals.len(), 0);
    while first < depth {
        let mut sums = [s.zero(); VALUE_VECTORS];
        for key in 0..weights.len() {
            ahead.fetch(1);
            for index in 0..VALUE_VECTORS {
                let column = depth.min(first + index * S::LANES);
                // SAFETY: the caller's promise; the read is cut to the row.
                let value = unsafe { s.read_partial(rows.add(key * stride + column), depth - column) };
                sums[index] = value.mul_add(weights[key], sums[index]);
            }
        }
        for index in 0..VALUE_VECTORS {
            sums[index].store_partial(&mut totals[depth.min(first + index * S::LANES)..]);
        }
        first += VALUE_VECTORS * S::LANES;
    }
}

/// Writes a row of the output from what each chunk gave it. Those parts are `stride` apart.
#[inline(always)]
fn merge<S: Simd>(s: S, job: &Job, row: &Row, parts: &[f32], stride: usize) {
    let (depth, (first_peak, first_sum), chunks) = (job.value_depth, row.start, parts.len().div_ceil(stride));
    // SAFETY: this row of the output is the task's alone.
    let output = unsafe { std::slice::from_raw_parts_mut(row.output, depth) };
    let mut peak = first_peak;
    for chunk in 0..chunks {
        peak = peak.max(parts[chunk * stride + depth]);
    }
    let mut sum = exp_nonpositive(s.splat(first_peak - peak)) * first_sum;
    for chunk in 0..chunks {
        let part = &parts[chunk * stride..];
        let share = exp_nonpositive(s.splat(part[depth] - peak));
        sum = share.mul_add(part[depth + 1], sum);
        for first in (0..depth.div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
            let earlier = if chunk == 0 { s.zero() } else { s.load_partial(&output[first..]) };
            let total = s.load(&part[first..]).mul_add(share, earlier);
            if chunk + 1 == chunks { total / sum } else { total }.store_partial(&mut output[first..]);
        }
    }
    if let Some(filler) = job.filler(sum.lanes()[0]) {
        output.fill(filler);
    }
}
