//! A panel of queries, one in each lane, with its running softmax.
//!
//! Queries, scores and results are all held transposed. So the softmax never combines lanes, and keys and values are
//! the left operands of the two products, which are read where they lie.

use std::ops::Range;

use super::fetch::Fetcher;
use super::job::{Job, Row};
use super::product::{Epilogue, Product};
use super::rounded::{FULL_WEIGHT, Rounded, pair, round_queries};
use crate::Isa;
use crate::math::functions::{exp_nonpositive, tanh};
use crate::matmul::block::Rows;
use crate::simd::{F32, MAX_LANES, Simd};

/// The most lanes in a panel.
const MAX_WIDTH: usize = 4 * MAX_LANES;

pub(super) struct Panel<'a> {
    job: &'a Job<'a>,
    rows: Vec<Row>,
    /// The number of rows, rounded up to whole vectors. Spare lanes repeat the last row.
    width: usize,
    key: *const f32,
    value: *const f32,
    /// The keys that some row weighs, and those that every row does.
    pub seen_by_any: Range<usize>,
    seen_by_all: Range<usize>,
    biased: bool,
    /// Whether `totals` holds anything yet.
    started: bool,
    /// `[depth][width]`, scaled.
    queries: &'a mut [f32],
    /// The same as `i16`, what a step of each is worth, and the greatest norm of a key that they may meet.
    rounded_queries: &'a mut [f32],
    query_steps: &'a mut [f32],
    max_key_norm: f32,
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
        job.depth + job.depth.div_ceil(2) + job.value_depth + 5
    }

    /// The panel of `lanes` of a unit's rows. It takes its memory from the front of `room`.
    pub fn new(job: &'a Job<'a>, unit: usize, lanes: Range<usize>, room: &mut &'a mut [f32]) -> Self {
        let width = lanes.len();
        let rows = job.rows_in(unit, lanes.start..lanes.end.min(job.rows()));
        let mut take = |len: usize| room.split_off_mut(..len * width).expect("the room is large enough");
        let (queries, totals, peaks, sums) = (take(job.depth), take(job.value_depth), take(1), take(1));
        let (rounded_queries, query_steps) = (take(job.depth.div_ceil(2)), take(1));
        let bounds: &mut [i32] = bytemuck::cast_slice_mut(take(2));
        let (mut seen_by_any, mut seen_by_all) = (job.keys..0, 0..job.keys);
        for lane in 0..width {
            let Row { span, start, .. } = rows[lane.min(rows.len() - 1)];
            (peaks[lane], sums[lane]) = start;
            (bounds[lane], bounds[width + lane]) = (span.start as i32, span.end as i32);
            seen_by_any = seen_by_any.start.min(span.start)..seen_by_any.end.max(span.end);
            seen_by_all = span.within(seen_by_all);
        }
        let (batch, group) = job.locate(unit);
        Self {
            job,
            width,
            key: job.key.row(batch, group, 0),
            value: job.value.row(batch, group, 0),
            seen_by_any,
            seen_by_all,
            biased: rows.iter().any(|row| row.biased),
            started: false,
            rows,
            queries,
            rounded_queries,
            query_steps,
            max_key_norm: 0.0,
            totals,
            peaks,
            sums,
            bounds,
        }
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

    /// Reads the queries, which comes before any keys.
    #[inline(always)]
    pub fn load_queries<S: Simd>(&mut self, s: S, rounds: bool) {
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
        if rounds {
            self.max_key_norm = round_queries(s, self.queries, self.rounded_queries, self.query_steps);
        }
    }

    /// Takes in the keys and values of one block, with `scores` as working memory.
    #[inline(always)]
    pub fn attend<S: Simd>(
        &mut self,
        s: S,
        isa: Isa,
        block: Range<usize>,
        rounded: Option<Rounded>,
        scores: &mut [f32],
        fetcher: &mut Fetcher,
    ) {
        let keys = block.start.max(self.seen_by_any.start)..block.end.min(self.seen_by_any.end);
        if keys.is_empty() {
            return;
        }
        let rounded = rounded.filter(|Rounded { layout, data }| data[layout.norm] < self.max_key_norm);
        // Rounded values come in pairs.
        let keys = keys.start - if rounded.is_some() { (keys.start - block.start) % 2 } else { 0 }..keys.end;
        let (job, width, count, skipped) = (self.job, self.width, keys.len(), keys.start - block.start);
        let is_cut = keys.start < self.seen_by_all.start || keys.end > self.seen_by_all.end;
        let is_adjusted = is_cut || self.biased || job.scoring.cap.is_some();
        let (scores, mut block_peaks) = (&mut scores[..count * width], [f32::MIN; MAX_WIDTH]);

        let (key, value) = (job.key.row_stride(), job.value.row_stride());
        let (left, right, steps) = match rounded {
            None => {
                (Rows::strided(self.key.wrapping_add(keys.start * key), count, key, job.depth), &*self.queries, None)
            }
            Some(Rounded { layout, data }) => (
                Rows::strided(data[skipped * layout.key_words..].as_ptr(), count, layout.key_words, layout.key_words),
                &*self.rounded_queries,
                Some([&data[layout.key_steps + skipped..], &*self.query_steps]),
            ),
        };
        let epilogue = if is_adjusted { Epilogue::Nothing } else { Epilogue::Raise(&mut block_peaks) };
        // SAFETY: the keys lie in their operand, or in the block.
        unsafe { Product { left, right, width, output: scores, epilogue, steps }.run(isa, fetcher) };
        if is_adjusted {
            self.adjust(s, keys.clone(), scores, &mut block_peaks);
        }

        let [shrinks, weight_steps] = self.weigh(s, &block_peaks, rounded.is_some(), scores);
        let (start, len, step, steps) = match rounded {
            None => (self.value.wrapping_add(keys.start * value), count, value, None),
            Some(Rounded { layout, data }) => (
                data[layout.values + skipped / 2 * job.value_depth..].as_ptr(),
                count.div_ceil(2),
                job.value_depth,
                Some([&data[layout.value_steps..], &weight_steps]),
            ),
        };
        let left = Rows { step, ..Rows::strided(start, job.value_depth, 1, len) };
        let epilogue = if self.started { Epilogue::Add(&shrinks) } else { Epilogue::Nothing };
        // SAFETY: the values lie in their operand, or in the block.
        unsafe { Product { left, right: scores, width, output: self.totals, epilogue, steps }.run(isa, fetcher) };
        self.started = true;
    }

    /// Applies the cap, the mask and the spans, and finds the peaks.
    #[inline(always)]
    fn adjust<S: Simd>(&self, s: S, keys: Range<usize>, scores: &mut [f32], peaks: &mut [f32]) {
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
            let (start, end) = (s.load_i32(&self.bounds[lane..]), s.load_i32(&self.bounds[self.width + lane..]));
            let mut peak = s.load(&peaks[lane..]);
            for (key, scores) in keys.clone().zip(scores.chunks_exact_mut(self.width)) {
                let is_seen = end.gt(key as i32) & !start.gt(key as i32);
                let score = is_seen.select(s.load(&scores[lane..]), f32::NEG_INFINITY);
                score.store(&mut scores[lane..]);
                peak = score.max(peak);
            }
            peak.store(&mut peaks[lane..]);
        }
    }

    /// Turns a block's scores into weights, and raises the peaks.
    ///
    /// Returns the factors of what was relative to the old peaks, and what a step of a rounded weight is worth.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, s: S, block_peaks: &[f32], rounds: bool, scores: &mut [f32]) -> [[f32; MAX_WIDTH]; 2] {
        let (width, count) = (self.width, scores.len() / self.width);
        let [mut shrinks, mut steps] = [[0.0; MAX_WIDTH]; 2];
        for lane in (0..width).step_by(S::LANES) {
            let (old_peak, block_peak) = (s.load(&self.peaks[lane..]), s.load(&block_peaks[lane..]));
            let (peak, mut sum) = (block_peak.max(old_peak), s.zero());
            let column = scores[lane..].as_mut_ptr();
            // SAFETY: each of the `count` rows of `scores` has this vector of lanes.
            unsafe {
                if rounds {
                    for word in 0..count.div_ceil(2) {
                        let low = exp_nonpositive(s.read(column.add(2 * word * width)) - block_peak);
                        let high = match 2 * word + 1 < count {
                            true => exp_nonpositive(s.read(column.add((2 * word + 1) * width)) - block_peak),
                            false => s.zero(),
                        };
                        pair(low * FULL_WEIGHT, high * FULL_WEIGHT).write(column.add(word * width));
                        sum += low + high;
                    }
                    let share = exp_nonpositive(block_peak - peak);
                    (share * FULL_WEIGHT.recip()).store(&mut steps[lane..]);
                    sum *= share;
                } else {
                    for key in 0..count {
                        let weight = exp_nonpositive(s.read(column.add(key * width)) - peak);
                        weight.write(column.add(key * width));
                        sum += weight;
                    }
                }
            }
            let shrink = exp_nonpositive(old_peak - peak);
            shrink.store(&mut shrinks[lane..]);
            peak.store(&mut self.peaks[lane..]);
            s.load(&self.sums[lane..]).mul_add(shrink, sum).store(&mut self.sums[lane..]);
        }
        [shrinks, steps]
    }

    /// Writes the rows of the output.
    #[inline(always)]
    pub fn finish<S: Simd>(&mut self, s: S) {
        if !self.started {
            self.totals.fill(0.0);
        }
        self.store(s);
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
