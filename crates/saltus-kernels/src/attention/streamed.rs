//! Attention for a few queries, which is bound by memory.
//!
//! The keys are cut into chunks, so that even one head keeps every thread busy. Each chunk is read once for all the
//! queries that share it, and has a softmax of its own. These are merged at the end.

use super::chunk::{CHUNK, Chunk, MAX_ROWS};
use super::job::{Job, Row};
use super::past::Past;
use crate::math::functions::exp_nonpositive;
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, Isa};

/// A task takes chunks in a row, so that it can fetch each during the one before: its thread's share, or this many.
const TASK_CHUNKS: usize = 16;

/// Whether a unit of this many rows is too small to fill the lanes of a panel.
pub(super) fn suits(isa: Isa, rows: usize) -> bool {
    rows <= isa.lanes() / 2
}

pub(super) fn run(cpu: Cpu, job: &Job, past: Option<Past>) {
    let chunks = job.keys.div_ceil(CHUNK).max(1);
    let chunk_keys = job.keys.div_ceil(chunks).next_multiple_of(MAX_LANES);
    let chunk = |index: usize| {
        let ((batch, group), start) = (job.locate(index / chunks), job.keys.min(index % chunks * chunk_keys));
        let keys = start..job.keys.min(start + chunk_keys);
        let [key, value] =
            past.as_ref().filter(|past| keys.end <= past.len).map_or([job.key, job.value], |past| past.sources);
        let strips = [
            key.strip(batch, group, keys.clone(), job.depth),
            value.strip(batch, group, keys.clone(), job.value_depth),
        ];
        Chunk { keys, strips }
    };
    // What one chunk gives one row: the weighted sum of values, the greatest score and the sum of weights.
    let part_len = (job.value_depth + 2).next_multiple_of(MAX_LANES);
    let (total, chunk_len) = (job.units * chunks, job.rows() * part_len);
    let cpu = cpu.for_work(job.work_per_score().saturating_mul(job.keys));
    let task_chunks = total.div_ceil(cpu.threads * total.div_ceil(cpu.threads * TASK_CHUNKS));
    with_scratch(total * chunk_len, |parts: &mut [f32]| {
        cpu.for_each_chunk(parts, task_chunks * chunk_len, |task, parts| {
            let indices = task * task_chunks..total.min((task + 1) * task_chunks);
            let (mut this, mut rows) = (chunk(indices.start), job.rows_in(indices.start / chunks, 0..job.rows()));
            this.strips.into_iter().for_each(|mut strip| strip.fetch(CHUNK));
            for index in indices.clone() {
                if index > indices.start && index % chunks == 0 {
                    rows = job.rows_in(index / chunks, 0..job.rows());
                }
                let next = if index + 1 < indices.end { chunk(index + 1) } else { this.emptied() };
                let (mut ahead, parts) = (next.strips, &mut parts[(index - indices.start) * chunk_len..]);
                if let Some(past) = &past {
                    // SAFETY: each task has its own chunks.
                    unsafe { past.copy(job, index / chunks, this.keys.clone()) };
                }
                for (group, rows) in rows.chunks(MAX_ROWS).enumerate() {
                    this.attend(
                        cpu.isa,
                        job,
                        rows,
                        &mut parts[group * MAX_ROWS * part_len..][..rows.len() * part_len],
                        &mut ahead,
                    );
                }
                this = next;
            }
        });
        cpu.for_work(parts.len()).for_each(job.units, |unit| {
            let (parts, rows) =
                (&parts[unit * chunks * chunk_len..][..chunks * chunk_len], job.rows_in(unit, 0..job.rows()));
            dispatch!(cpu.isa, |s| for (index, row) in rows.iter().enumerate() {
                merge(s, job, row, &parts[index * part_len..], chunk_len);
            });
        });
    });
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
