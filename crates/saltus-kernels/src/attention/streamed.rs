//! Attention for a few queries, which is bound by memory.
//!
//! The keys are cut into chunks, so that even one head keeps every thread busy. Each chunk is read once for all the
//! queries that share it, and has a softmax of its own. These are merged at the end.

use std::ops::Range;

use super::job::{Heads, Job, Row};
use crate::math::functions::{exp_nonpositive, tanh};
use crate::simd::{F32, MAX_LANES, Simd, dispatch, prefetch};
use crate::threads::with_scratch;
use crate::{Cpu, Isa, View, ViewMut};

/// The keys in a chunk, whose keys and values fit the first-level cache at the usual depths.
const CHUNK: usize = 64;
/// The vectors of a result that are summed at once.
const VALUE_VECTORS: usize = 4;

/// Whether a unit of this many rows is too small to fill the lanes of a panel.
pub(super) fn suits(isa: Isa, rows: usize) -> bool {
    rows <= isa.lanes() / 2
}

/// Keys and values that have yet to be copied to the start of those that the job reads.
pub(super) struct Past {
    len: usize,
    sources: [Heads; 2],
    targets: [Heads; 2],
}

impl Past {
    pub fn new(past: &[View<f32>; 2], present: &[ViewMut<f32>; 2]) -> Self {
        let len = past[0].shape()[2];
        assert!(past.iter().zip(present).all(|(past, present)| past.shape() == present.narrow(2, 0, len).shape()));
        let targets = present.each_ref().map(|present| Heads::new(present.as_mut_ptr(), present));
        Self { len, sources: past.each_ref().map(Heads::of), targets }
    }

    /// # Safety
    /// No other task uses these keys of this unit.
    unsafe fn copy(&self, job: &Job, unit: usize, keys: Range<usize>) {
        let ((batch, group), count) = (job.locate(unit), keys.end.min(self.len).saturating_sub(keys.start));
        for ((source, target), depth) in self.sources.iter().zip(&self.targets).zip([job.depth, job.value_depth]) {
            let is_dense = source.row_stride() == depth && target.row_stride() == depth;
            let (runs, len) = if is_dense { (count.min(1), count * depth) } else { (count, depth) };
            for key in keys.start..keys.start + runs {
                // SAFETY: `new` checked the shapes, and the caller's promise.
                unsafe { target.row(batch, group, key).copy_from_nonoverlapping(source.row(batch, group, key), len) };
            }
        }
    }
}

pub(super) fn run(cpu: Cpu, job: &Job, past: Option<Past>) {
    let chunks = job.keys.div_ceil(CHUNK).max(1);
    // What one chunk gives one row: the weighted sum of values, the greatest score and the sum of weights.
    let part_len = (job.value_depth + 2).next_multiple_of(MAX_LANES);
    let task_len = job.rows() * part_len;
    with_scratch(job.units * chunks * task_len, |parts: &mut [f32]| {
        cpu.for_work(job.work_per_score().saturating_mul(job.keys)).for_each_chunk(parts, task_len, |task, parts| {
            let (unit, start) = (task / chunks, task % chunks * CHUNK);
            if let Some(past) = &past {
                // SAFETY: each task has its own chunk.
                unsafe { past.copy(job, unit, start..start + CHUNK) };
            }
            let rows = parts.chunks_exact_mut(part_len).zip(job.rows_from(unit, 0));
            dispatch!(cpu.isa, |s| for (part, row) in rows {
                attend(s, job, unit, &row, row.span.within(start..start + CHUNK), part);
            });
        });
        cpu.for_work(parts.len()).for_each(job.units, |unit| {
            let parts = &parts[unit * chunks * task_len..][..chunks * task_len];
            dispatch!(cpu.isa, |s| for (index, row) in job.rows_from(unit, 0).take(job.rows()).enumerate() {
                merge(s, job, &row, parts[index * part_len..].chunks(task_len));
            });
        });
    });
}

/// Fills `part` with what `keys`, at most a chunk of them, give `row`.
#[inline(always)]
fn attend<S: Simd>(s: S, job: &Job, unit: usize, row: &Row, keys: Range<usize>, part: &mut [f32]) {
    let ((batch, group), count) = (job.locate(unit), keys.len());
    let (mut weights, mut peak) = ([0.0; CHUNK], s.splat(f32::MIN));
    for first in (0..count).step_by(S::LANES) {
        let (key, left) = (keys.start + first, count - first);
        let (keys, values) = (job.key.row(batch, group, key), job.value.row(batch, group, key));
        // SAFETY: a span lies within the keys, and within the mask if there is one.
        let scores = unsafe {
            let mut scores = products(s, job, row.query, keys, values, left) * job.scoring.scale;
            if let Some(cap) = job.scoring.cap {
                scores = tanh(scores * cap.recip()) * cap;
            }
            if row.span.biased { scores + s.read_partial(row.mask.add(key), left) } else { scores }
        };
        let scores = s.first(left).select(scores, f32::NEG_INFINITY);
        peak = scores.max(peak);
        scores.store(&mut weights[first..]);
    }
    let (peak, mut sum) = (peak.reduce_max(), s.zero());
    for weights in weights[..count.next_multiple_of(S::LANES)].chunks_exact_mut(S::LANES) {
        let weight = exp_nonpositive(s.load(weights) - peak);
        weight.store(weights);
        sum += weight;
    }
    let (values, stride, depth) = (job.value.row(batch, group, keys.start), job.value.row_stride(), job.value_depth);
    for first in (0..depth).step_by(VALUE_VECTORS * S::LANES) {
        let mut totals = [s.zero(); VALUE_VECTORS];
        for (key, &weight) in weights[..count].iter().enumerate() {
            for (index, total) in totals.iter_mut().enumerate() {
                let column = depth.min(first + index * S::LANES);
                // SAFETY: the read is cut to a row of the values.
                let value = unsafe { s.read_partial(values.add(key * stride + column), depth - column) };
                *total = value.mul_add(weight, *total);
            }
        }
        for (index, total) in totals.iter().enumerate() {
            total.store_partial(&mut part[depth.min(first + index * S::LANES)..depth]);
        }
    }
    (part[depth], part[depth + 1]) = (peak, sum.reduce_sum());
}

/// The products of `query` with one key in each lane, of which only the first `count` exist. Fetches their values.
///
/// # Safety
/// The query and those keys are readable.
#[inline(always)]
unsafe fn products<S: Simd>(
    s: S,
    job: &Job,
    query: *const f32,
    keys: *const f32,
    values: *const f32,
    count: usize,
) -> F32<S> {
    let mut sums = [s.zero(); MAX_LANES];
    for first in (0..job.depth).step_by(S::LANES) {
        // SAFETY: the caller's promise; reads are cut to the depth.
        unsafe {
            let query = s.read_partial(query.add(first), job.depth - first);
            for (lane, sum) in sums.iter_mut().enumerate().take(S::LANES) {
                prefetch(values.wrapping_add(lane * job.value.row_stride() + first));
                let key = keys.add(lane.min(count - 1) * job.key.row_stride() + first);
                *sum = s.read_partial(key, job.depth - first).mul_add(query, *sum);
            }
        }
    }
    for level in (0..S::LANES.ilog2()).rev() {
        for index in 0..1 << level {
            let [even, odd] = sums[2 * index].unzip(sums[2 * index + 1]);
            sums[index] = even + odd;
        }
    }
    sums[0]
}

/// Writes a row of the output from what each chunk gave it.
#[inline(always)]
fn merge<'a, S: Simd>(s: S, job: &Job, row: &Row, parts: impl Iterator<Item = &'a [f32]> + Clone) {
    let (depth, (first_peak, first_sum)) = (job.value_depth, row.start);
    // SAFETY: this row of the output is the task's alone.
    let output = unsafe { std::slice::from_raw_parts_mut(row.output, depth) };
    let peak = parts.clone().fold(first_peak, |peak, part| peak.max(part[depth]));
    let mut sum = exp_nonpositive(s.splat(first_peak - peak)) * first_sum;
    output.fill(0.0);
    for part in parts {
        let share = exp_nonpositive(s.splat(part[depth] - peak));
        sum = share.mul_add(part[depth + 1], sum);
        for (output, part) in output.chunks_mut(S::LANES).zip(part.chunks(S::LANES)) {
            s.load(part).mul_add(share, s.load_partial(output)).store_partial(output);
        }
    }
    let sum = sum.lanes()[0];
    match job.filler(sum) {
        Some(filler) => output.fill(filler),
        None => output.iter_mut().for_each(|total| *total /= sum),
    }
}
