//! A panel of queries, one in each lane, with its running softmax.
//!
//! Queries, scores and results are all held transposed. So the softmax never combines lanes, and keys and values are
//! the left operands of the two products, which are read where they lie.

use std::ops::Range;

use super::job::{Job, Row};
use crate::Isa;
use crate::math::functions::{exp_nonpositive, tanh};
use crate::matmul::block::{Rows, Target, multiply_block};
use crate::matmul::panels::Panels;
use crate::simd::{F32, MAX_LANES, Simd, dispatch, prefetch_far};

pub(super) struct Panel<'a> {
    isa: Isa,
    job: &'a Job<'a>,
    rows: Vec<Row>,
    /// The number of rows, rounded up to whole vectors. Spare lanes repeat the last row.
    width: usize,
    key: *const f32,
    value: *const f32,
    /// The keys that some row weighs, and those that every row does.
    seen_by_any: Range<usize>,
    seen_by_all: Range<usize>,
    biased: bool,
    /// Whether `totals` holds anything yet.
    started: bool,
    /// `[depth][width]`, scaled.
    queries: &'a mut [f32],
    /// `[value depth][width]`: the weighted sums of values.
    totals: &'a mut [f32],
    /// Each row's greatest score so far, which its weights are relative to.
    peaks: &'a mut [f32],
    /// The sum of each row's weights.
    sums: &'a mut [f32],
    /// The start of each row's span, and then the end of each.
    bounds: &'a mut [i32],
}

impl<'a> Panel<'a> {
    /// The working memory that a panel takes.
    pub fn floats_per_row(job: &Job) -> usize {
        job.depth + job.value_depth + 4
    }

    /// The panel of `lanes` of a unit's rows. It takes its memory from the front of `room`.
    pub fn new(isa: Isa, job: &'a Job<'a>, unit: usize, lanes: Range<usize>, room: &mut &'a mut [f32]) -> Self {
        let width = lanes.len();
        let rows: Vec<Row> = job.rows_from(unit, lanes.start).take(width.min(job.rows() - lanes.start)).collect();
        let mut take = |len: usize| room.split_off_mut(..len * width).expect("the room is large enough");
        let (queries, totals, peaks, sums) = (take(job.depth), take(job.value_depth), take(1), take(1));
        let bounds: &mut [i32] = bytemuck::cast_slice_mut(take(2));
        let (mut seen_by_any, mut seen_by_all) = (job.keys..0, 0..job.keys);
        for lane in 0..width {
            let Row { span, start, .. } = rows[lane.min(rows.len() - 1)];
            (peaks[lane], sums[lane]) = start;
            (bounds[lane], bounds[width + lane]) = (span.start as i32, span.end as i32);
            seen_by_any = seen_by_any.start.min(span.start as usize)..seen_by_any.end.max(span.end as usize);
            seen_by_all = span.within(seen_by_all);
        }
        let (batch, group) = job.locate(unit);
        let mut panel = Self {
            isa,
            job,
            width,
            key: job.key.row(batch, group, 0),
            value: job.value.row(batch, group, 0),
            seen_by_any,
            seen_by_all,
            biased: rows.iter().any(|row| row.span.biased),
            started: false,
            rows,
            queries,
            totals,
            peaks,
            sums,
            bounds,
        };
        dispatch!(isa, |s| panel.load_queries(s));
        panel
    }

    /// The columns `first..first + count` of the rows in one vector of lanes, transposed.
    ///
    /// # Safety
    /// Those columns are readable from each row's `source`.
    #[inline(always)]
    unsafe fn transposed<S: Simd>(
        s: S,
        rows: &[Row],
        source: fn(&Row) -> *const f32,
        first: usize,
        count: usize,
    ) -> [F32<S>; MAX_LANES] {
        let mut square = [s.zero(); MAX_LANES];
        for (lane, vector) in square.iter_mut().enumerate().take(S::LANES) {
            // SAFETY: the caller's promise.
            *vector = unsafe { s.read_partial(source(&rows[lane.min(rows.len() - 1)]).add(first), count) };
        }
        s.transpose(&mut square);
        square
    }

    #[inline(always)]
    fn load_queries<S: Simd>(&mut self, s: S) {
        let (depth, scale) = (self.job.depth, self.job.scoring.scale);
        for lane in (0..self.width).step_by(S::LANES) {
            for first in (0..depth).step_by(S::LANES) {
                // SAFETY: these columns lie in the queries.
                let square = unsafe { Self::transposed(s, &self.rows[lane..], |row| row.query, first, depth - first) };
                for (index, &vector) in square.iter().enumerate().take(S::LANES) {
                    if first + index < depth {
                        (vector * scale).store(&mut self.queries[(first + index) * self.width + lane..]);
                    }
                }
            }
        }
    }

    /// Takes in the keys and values of one block, with `scores` as working memory.
    pub fn attend(&mut self, block: Range<usize>, scores: &mut [f32]) {
        let keys = block.start.max(self.seen_by_any.start)..block.end.min(self.seen_by_any.end);
        if keys.is_empty() {
            return;
        }
        let (job, isa, width, count) = (self.job, self.isa, self.width, keys.len());
        let (key_stride, value_stride) = (job.key.row_stride(), job.value.row_stride());
        let scores = &mut scores[..count * width];
        let key = Rows::strided(self.key.wrapping_add(keys.start * key_stride), count, key_stride, job.depth);
        let queries = Panels::packed(isa, self.queries, job.depth, width);
        // SAFETY: the keys lie in their operand, and `scores` has a row for each.
        unsafe { multiply_block(&key, &queries, 0..width, &Target::plain(scores.as_mut_ptr(), width)) };

        let is_cut = keys.start < self.seen_by_all.start || keys.end > self.seen_by_all.end;
        if is_cut || self.biased || job.scoring.cap.is_some() {
            dispatch!(isa, |s| self.adjust(s, keys.clone(), is_cut, scores));
        }
        dispatch!(isa, |s| self.weigh(s, keys.start, scores));

        let value = Rows::strided(self.value.wrapping_add(keys.start * value_stride), job.value_depth, 1, count);
        let (value, weights) = (Rows { step: value_stride, ..value }, Panels::packed(isa, scores, count, width));
        let target = if self.started { Target::accumulate } else { Target::plain };
        // SAFETY: the values lie in their operand, and `totals` has a row for each of their columns.
        unsafe { multiply_block(&value, &weights, 0..width, &target(self.totals.as_mut_ptr(), width)) };
        self.started = true;
    }

    /// Applies the cap, the mask and, if some row's span ends among these keys, the spans.
    #[inline(always)]
    fn adjust<S: Simd>(&self, s: S, keys: Range<usize>, is_cut: bool, scores: &mut [f32]) {
        if let Some(cap) = self.job.scoring.cap {
            for scores in scores.chunks_exact_mut(S::LANES) {
                (tanh(s.load(scores) * cap.recip()) * cap).store(scores);
            }
        }
        for lane in (0..self.width).step_by(S::LANES) {
            for first in keys.clone().step_by(S::LANES).filter(|_| self.biased) {
                let (rows, count) = (&self.rows[lane..], keys.end - first);
                // SAFETY: spans end within the mask.
                let square = unsafe { Self::transposed(s, rows, |row| row.mask, first, count) };
                for (index, &bias) in square.iter().enumerate().take(S::LANES) {
                    if index < count {
                        let scores = &mut scores[(first - keys.start + index) * self.width + lane..];
                        (s.load(scores) + bias).store(scores);
                    }
                }
            }
            if is_cut {
                let (start, end) = (s.load_i32(&self.bounds[lane..]), s.load_i32(&self.bounds[self.width + lane..]));
                for (key, scores) in keys.clone().zip(scores.chunks_exact_mut(self.width)) {
                    let is_seen = end.gt(key as i32) & !start.gt(key as i32);
                    is_seen.select(s.load(&scores[lane..]), f32::NEG_INFINITY).store(&mut scores[lane..]);
                }
            }
        }
    }

    /// Turns scores into weights relative to each row's new peak, and rescales what was relative to the old one.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, s: S, first_key: usize, scores: &mut [f32]) {
        let (job, width, count) = (self.job, self.width, scores.len() / self.width);
        let (key_stride, value_stride) = (job.key.row_stride(), job.value.row_stride());
        let next_keys = self.key.wrapping_add((first_key + count) * key_stride);
        let values = self.value.wrapping_add(first_key * value_stride);
        for lane in (0..width).step_by(S::LANES) {
            let (column, old_peak) = (scores[lane..].as_mut_ptr(), s.load(&self.peaks[lane..]));
            // SAFETY: each of the `count` rows of `scores` has this vector of lanes.
            let (peak, sum) = unsafe {
                let mut peaks = [old_peak; 4];
                for key in (0..count).step_by(peaks.len()) {
                    for (index, peak) in peaks.iter_mut().enumerate() {
                        *peak = s.read(column.add((key + index).min(count - 1) * width)).max(*peak);
                    }
                }
                let (peak, mut sum) = (peaks[0].max(peaks[1]).max(peaks[2].max(peaks[3])), s.zero());
                for key in 0..count {
                    // These loads would otherwise wait for memory inside the products.
                    prefetch_far(values.wrapping_add(key * value_stride + lane));
                    prefetch_far(next_keys.wrapping_add(key * key_stride + lane));
                    let weight = exp_nonpositive(s.read(column.add(key * width)) - peak);
                    weight.write(column.add(key * width));
                    sum += weight;
                }
                (peak, sum)
            };
            let shrink = exp_nonpositive(old_peak - peak);
            peak.store(&mut self.peaks[lane..]);
            s.load(&self.sums[lane..]).mul_add(shrink, sum).store(&mut self.sums[lane..]);
            if self.started && !shrink.eq(1.0).all() {
                for totals in self.totals.chunks_exact_mut(width) {
                    (s.load(&totals[lane..]) * shrink).store(&mut totals[lane..]);
                }
            }
        }
    }

    /// Writes the rows of the output.
    pub fn finish(&mut self) {
        if !self.started {
            self.totals.fill(0.0);
        }
        dispatch!(self.isa, |s| self.store(s));
        for (row, &sum) in self.rows.iter().zip(&*self.sums) {
            if let Some(filler) = self.job.filler(sum) {
                // SAFETY: this row of the output is the panel's alone.
                unsafe { std::slice::from_raw_parts_mut(row.output, self.job.value_depth) }.fill(filler);
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd>(&self, s: S) {
        let depth = self.job.value_depth;
        for lane in (0..self.width).step_by(S::LANES) {
            let (rows, factor) = (&self.rows[lane..], s.splat(1.0) / s.load(&self.sums[lane..]));
            for first in (0..depth).step_by(S::LANES) {
                let mut square = [s.zero(); MAX_LANES];
                for (index, vector) in square.iter_mut().enumerate().take(S::LANES) {
                    *vector = s.load(&self.totals[(first + index).min(depth - 1) * self.width + lane..]) * factor;
                }
                s.transpose(&mut square);
                for (index, vector) in square.iter().enumerate().take(S::LANES) {
                    if let Some(row) = rows.get(index) {
                        // SAFETY: these columns lie in a row of the output that is the panel's alone.
                        unsafe { vector.write_up_to(row.output.add(first), depth - first) };
                    }
                }
            }
        }
    }
}
