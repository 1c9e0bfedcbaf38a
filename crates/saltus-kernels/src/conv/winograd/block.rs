//! One block of tiles on one thread: transform, multiply, transform back.

use std::ops::Range;

use super::Plan;
use super::outliers::{ORDINARY, convolve_tile, spoils_tile};
use super::products::{Products, SPARE_TILES, height};
use super::tiles::Run;
use super::transform::{Grid, SLICE, Spectrum};
use crate::Isa;
use crate::conv::filters::GroupFilters;
use crate::conv::image::{Image, pieces};
use crate::conv::job::Job;
use crate::simd::dispatch;
use crate::threads::with_scratch;

/// The sums that wait for the epilogue, in the level 1 cache.
const STAGED_ELEMENTS: usize = 4 << 10;
/// Larger images come from main memory, and repay being fetched ahead.
const MAX_CACHED_ELEMENTS: usize = 3 << 20;

/// A distance of at least `len` at which many lines do not compete for the same sets of a cache.
fn spaced(len: usize) -> usize {
    (len.div_ceil(SLICE) | 1) * SLICE
}

/// A thread's working memory for one job.
pub(super) struct Worker<'a> {
    isa: Isa,
    plan: &'a Plan,
    job: &'a Job<'a>,
    filters: GroupFilters<'a>,
    inputs: Spectrum,
    /// For one panel.
    sums: Spectrum,
    /// The transformed filters, as `[panels][factors][input channels][columns]`.
    factors: *mut f32,
    /// The panels whose factors are kept.
    kept_panels: Range<usize>,
    staged: *mut f32,
    /// The tiles of the block that must be computed directly.
    spoiled: Vec<usize>,
    /// Cache lines for the products to fetch, which has them arrive while the multipliers are busy.
    upcoming: Vec<*const f32>,
}

impl<'a> Worker<'a> {
    /// Lends a worker for tasks of up to `panels` panels.
    pub fn with(
        isa: Isa,
        plan: &'a Plan,
        job: &'a Job,
        filters: GroupFilters<'a>,
        panels: usize,
        work: impl FnOnce(&mut Self),
    ) {
        let tile_stride = spaced(plan.tiles.points() * SLICE);
        let slice_stride = spaced((plan.block_tiles.min(plan.tiles.count()) + SPARE_TILES) * tile_stride);
        let widest = plan.cut.ranges().map(|columns| columns.len()).max().unwrap_or(0);
        let [inputs_len, sums_len] =
            [job.input.channels, widest].map(|channels| channels.div_ceil(SLICE) * slice_stride);
        let factors_len =
            plan.tiles.factors() * spaced(plan.pass_inputs * widest) * if plan.keeps_factors { panels } else { 1 };
        with_scratch(STAGED_ELEMENTS + inputs_len + sums_len + factors_len, |scratch: &mut [f32]| {
            let staged = scratch.as_mut_ptr();
            let inputs = Spectrum { start: staged.wrapping_add(STAGED_ELEMENTS), slice_stride, tile_stride };
            let sums = Spectrum { start: inputs.start.wrapping_add(inputs_len), ..inputs };
            let (factors, kept_panels) = (sums.start.wrapping_add(sums_len), 0..0);
            let (spoiled, upcoming) = (Vec::new(), Vec::new());
            work(&mut Self { isa, plan, job, filters, inputs, sums, factors, kept_panels, staged, spoiled, upcoming });
        });
    }

    /// Computes the outputs of `panels` for the tiles of `block`. The tiles of `next` are likely to follow.
    ///
    /// # Safety
    /// No other task has these outputs, and neither range is longer than the worker was made for.
    pub unsafe fn run(&mut self, block: Range<usize>, next: Range<usize>, panels: Range<usize>) {
        let (plan, channels) = (self.plan, self.job.input.channels);
        if block.is_empty() || panels.is_empty() {
            return;
        }
        // SAFETY: the block fits the worker.
        unsafe { self.transform_inputs(block.clone()) };
        let are_kept = plan.keeps_factors && self.kept_panels == panels;
        let elements = |image: &Image<f32>| image.pixels() * image.channels;
        let is_large = elements(&self.job.input) + elements(&self.job.output) > MAX_CACHED_ELEMENTS;
        let mut factors = self.factors;
        for panel in panels.clone() {
            let columns = plan.cut.start(panel)..plan.cut.start(panel + 1);
            let (weights, width) = (self.filters.panel(&columns), columns.len());
            let factor_stride = spaced(plan.pass_inputs * width);
            for pass in pieces(0..channels, plan.pass_inputs) {
                let (start, column_stride) = (weights[pass.start * width..].as_ptr().cast_mut(), channels * width);
                let taps = Grid { start, row_stride: plan.tiles.columns.scheme.taps * column_stride, column_stride };
                self.upcoming.clear();
                if !are_kept {
                    self.expect_taps(taps, pass.len() * width, pass.end == channels);
                }
                if pass.end == channels && is_large {
                    self.expect_outputs(block.clone(), &columns);
                }
                if pass.end == channels && panel + 1 == panels.end && is_large {
                    self.expect_inputs(next.clone());
                }
                let products = Products {
                    schemes: plan.tiles.schemes(),
                    tiles: block.len(),
                    depth: pass.len(),
                    columns: width,
                    inputs: self.inputs.shifted(0, pass.start),
                    factors: (factors, factor_stride),
                    sums: self.sums,
                    accumulates: pass.start > 0,
                    upcoming: &self.upcoming,
                };
                // SAFETY: the pass lies in the panel, and the worker has room for its factors and its sums.
                unsafe {
                    if !are_kept {
                        (plan.transforms.filters)(taps, pass.len() * width, (factors, factor_stride));
                    }
                    products.run(self.isa);
                }
            }
            if plan.keeps_factors {
                factors = factors.wrapping_add(plan.tiles.factors() * factor_stride);
            }
            // SAFETY: the caller's promise, and the sums are those of this block and panel.
            unsafe { self.write_outputs(block.clone(), columns) };
        }
        self.kept_panels = panels;
    }

    /// # Safety
    /// The block fits the worker.
    unsafe fn transform_inputs(&mut self, block: Range<usize>) {
        let (plan, input) = (self.plan, &self.job.input);
        self.spoiled.clear();
        for run in plan.tiles.runs(block.clone(), usize::MAX) {
            for tile in 0..run.len {
                let patch = plan.tiles.patch(input, plan.tiles.first_of(&run, tile), 1);
                // SAFETY: the patch says which of its pixels exist, and the block fits the worker.
                unsafe {
                    if (plan.transforms.inputs)(&patch, self.inputs.shifted(run.tile + tile, 0), ORDINARY)
                        && spoils_tile(self.isa, &patch)
                    {
                        self.spoiled.push(run.tile + tile);
                    }
                }
            }
        }
        // Leftovers in the spare tiles could be subnormal, which is slow.
        let widths = [plan.cut.width_at(0), plan.cut.width_at(plan.cut.start(plan.cut.count() - 1))];
        let [first, last] = widths.map(|columns| block.len().next_multiple_of(height(self.isa, block.len(), columns)));
        for channel in (0..input.channels).step_by(SLICE) {
            // SAFETY: the worker has room for the spare tiles.
            unsafe {
                self.inputs
                    .at(block.len(), channel)
                    .write_bytes(0, (first.max(last) - block.len()) * self.inputs.tile_stride)
            };
        }
    }

    /// # Safety
    /// The sums are those of `block` and the panel of `columns`, and no other task has their outputs.
    unsafe fn write_outputs(&self, block: Range<usize>, columns: Range<usize>) {
        let (tiles, job, width) = (&self.plan.tiles, self.job, columns.len());
        let [vertical, horizontal] = tiles.schemes();
        let (bias, channels) =
            (job.bias[columns.start..].as_ptr(), columns.start..columns.end.min(job.output.channels));
        for run in tiles.runs(block, STAGED_ELEMENTS / (vertical.outputs * horizontal.outputs * width)) {
            let staged =
                Grid { start: self.staged, row_stride: run.len * horizontal.outputs * width, column_stride: width };
            let pixels = [tiles.columns.outputs_from(run.first[3], run.len), tiles.columns.window.dilation];
            // SAFETY: the caller's promise; the run fits the staged memory, and only outputs that exist are written.
            unsafe {
                (self.plan.transforms.outputs)(self.sums.shifted(run.tile, 0), [run.len, width], bias, staged);
                if !self.spoiled.is_empty() {
                    self.repair(&run, staged, &columns);
                }
                dispatch!(self.isa, |s| for row in 0..tiles.rows.outputs_from(run.first[2], 1) {
                    let mut first = run.first;
                    first[2] += row * tiles.rows.window.dilation;
                    job.finish(s, staged.at(row, 0), first, pixels, channels.clone());
                });
            }
        }
    }

    /// Replaces the sums of the spoiled tiles of `run` with direct ones.
    ///
    /// # Safety
    /// `sums` has a pixel for each output of the run.
    #[cold]
    unsafe fn repair(&self, run: &Run, sums: Grid, columns: &Range<usize>) {
        let tiles = &self.plan.tiles;
        let weights = (self.filters.panel(columns), &self.job.bias[columns.start..columns.end]);
        for tile in (0..run.len).filter(|tile| self.spoiled.binary_search(&(run.tile + tile)).is_ok()) {
            let sums = Grid { start: sums.at(0, tile * tiles.columns.scheme.outputs), ..sums };
            // SAFETY: the caller's promise.
            unsafe { convolve_tile(self.isa, self.job, tiles, tiles.first_of(run, tile), weights, sums) };
        }
    }

    /// Lists the weights that follow `len` elements of each of `taps`: the next panel's, after the last pass.
    fn expect_taps(&mut self, taps: Grid, len: usize, is_last: bool) {
        let count = self.job.window.taps();
        let start = taps.at(0, if is_last { count - 1 } else { 0 }).wrapping_add(len);
        self.expect(start, [count, taps.column_stride], len);
    }

    fn expect_inputs(&mut self, block: Range<usize>) {
        let (tiles, input) = (&self.plan.tiles, &self.job.input);
        for run in tiles.runs(block, usize::MAX) {
            let patch = tiles.patch(input, run.first, run.len);
            // The tiles above have read the first rows.
            for row in patch.rows.start.max(tiles.rows.scheme.taps - tiles.rows.scheme.stride)..patch.rows.end {
                let pixels = [patch.columns.len(), patch.pixels.column_stride];
                self.expect(patch.pixels.at(row, patch.columns.start), pixels, input.channels);
            }
        }
    }

    fn expect_outputs(&mut self, block: Range<usize>, columns: &Range<usize>) {
        let (tiles, job) = (&self.plan.tiles, self.job);
        let is_apart = |image: &Image<f32>| image.start != job.output.start;
        for image in job.residual.map(|(_, image)| image).filter(is_apart).into_iter().chain([job.output]) {
            for run in tiles.runs(block.clone(), usize::MAX) {
                let pixels = [
                    tiles.columns.outputs_from(run.first[3], run.len),
                    tiles.columns.window.dilation * image.strides[3],
                ];
                for row in 0..tiles.rows.outputs_from(run.first[2], 1) {
                    let start = image.at(run.first).wrapping_add(row * tiles.rows.window.dilation * image.strides[2]);
                    self.expect(start.wrapping_add(columns.start), pixels, columns.len());
                }
            }
        }
    }

    /// Lists the cache lines of `count` runs of `len` elements, `stride` apart.
    #[inline]
    fn expect(&mut self, start: *const f32, [count, stride]: [usize; 2], len: usize) {
        let lines = len.div_ceil(SLICE);
        let mut list = |start: *const f32, count: usize, step: usize| {
            self.upcoming.extend((0..count).map(|index| start.wrapping_add(index * step)));
        };
        if stride == len {
            list(start, (count * len).div_ceil(SLICE), SLICE);
        } else if lines < count {
            (0..lines).for_each(|line| list(start.wrapping_add(line * SLICE), count, stride));
        } else {
            (0..count).for_each(|run| list(start.wrapping_add(run * stride), lines, SLICE));
        }
    }
}
