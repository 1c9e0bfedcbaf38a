//! One block of tiles on one thread: transform, multiply, transform back.

mod upcoming;

use std::ops::Range;

use super::Plan;
use super::outliers::{ORDINARY, convolve_tile, spoils_tile};
use super::products::{Products, SPARE_TILES, height};
use super::rounded::{RoundedFactors, TILE_SCALES, round_tile};
use super::tiles::Run;
use super::transform::{Grid, SLICE, Spectrum};
use crate::Isa;
use crate::conv::filters::GroupFilters;
use crate::conv::image::pieces;
use crate::conv::job::Job;
use crate::simd::dispatch;
use crate::threads::with_scratch;

/// The sums that wait for the epilogue, in the level 1 cache.
const STAGED_ELEMENTS: usize = 4 << 10;

/// A distance of at least `len` at which many lines do not compete for the same sets of a cache.
fn spaced(len: usize) -> usize {
    (len.div_ceil(SLICE) | 1) * SLICE
}

/// A thread's working memory for one job.
pub(super) struct Worker<'a> {
    isa: Isa,
    plan: &'a Plan<'a>,
    job: &'a Job<'a>,
    filters: GroupFilters<'a>,
    inputs: Spectrum,
    /// The inputs as words of `i16`, and the scales of their points, if the plan rounds.
    words: Spectrum,
    scales: &'a mut [f32],
    /// The tiles of the block that a plan that rounds has to multiply as floats.
    unrounded: Vec<usize>,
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

impl Worker<'_> {
    /// Lends a worker for tasks of up to `panels` panels.
    pub fn with(
        isa: Isa,
        plan: &Plan,
        job: &Job,
        filters: GroupFilters,
        panels: usize,
        work: impl FnOnce(&mut Worker),
    ) {
        let tile_stride = spaced(plan.tiles.points() * SLICE);
        let tiles = plan.block_tiles.min(plan.tiles.count()) + SPARE_TILES;
        let slice_stride = spaced(tiles * tile_stride);
        let widest = plan.cut.ranges().map(|columns| columns.len()).max().unwrap_or(0);
        let (words, scales_len) =
            if plan.rounded.is_some() { (job.input.channels.div_ceil(2), tiles * TILE_SCALES) } else { (0, 0) };
        let [inputs_len, words_len, sums_len] =
            [job.input.channels, words, widest].map(|channels| channels.div_ceil(SLICE) * slice_stride);
        let factors_len =
            plan.tiles.factors() * spaced(plan.pass_inputs * widest) * if plan.keeps_factors { panels } else { 1 };
        let len = scales_len + STAGED_ELEMENTS + inputs_len + words_len + sums_len + factors_len;
        with_scratch(len, |scratch: &mut [f32]| {
            let (scales, rest) = scratch.split_at_mut(scales_len);
            let staged = rest.as_mut_ptr();
            let inputs = Spectrum { start: staged.wrapping_add(STAGED_ELEMENTS), slice_stride, tile_stride };
            let words = Spectrum { start: inputs.start.wrapping_add(inputs_len), ..inputs };
            let sums = Spectrum { start: words.start.wrapping_add(words_len), ..inputs };
            let (factors, kept_panels) = (sums.start.wrapping_add(sums_len), 0..0);
            let (unrounded, spoiled, upcoming) = (Vec::new(), Vec::new(), Vec::new());
            work(&mut Worker {
                isa,
                plan,
                job,
                filters,
                inputs,
                words,
                scales,
                unrounded,
                sums,
                factors,
                kept_panels,
                staged,
                spoiled,
                upcoming,
            });
        });
    }

    /// Computes the outputs of `panels` for the tiles of `block`. The tiles of `next` are likely to follow.
    ///
    /// # Safety
    /// No other task has these outputs, and neither range is longer than the worker was made for.
    pub unsafe fn run(&mut self, block: Range<usize>, next: Range<usize>, panels: Range<usize>) {
        let plan = self.plan;
        if block.is_empty() || panels.is_empty() {
            return;
        }
        // Each tile is zero in one form, so its sums do not depend on which forms the others of its block need.
        // SAFETY: the block fits the worker.
        let has_floats = plan.rounded.is_none() || !unsafe { self.round_inputs(block.clone()) };
        let rounded = plan.rounded.filter(|_| self.unrounded.len() < block.len());
        self.spoiled.clear();
        if has_floats {
            // SAFETY: as above.
            unsafe { self.transform_inputs(block.clone()) };
        }
        let are_kept = plan.keeps_factors && self.kept_panels == panels;
        let mut factors = self.factors;
        for panel in panels.clone() {
            let columns = plan.cut.start(panel)..plan.cut.start(panel + 1);
            let next = if panel + 1 == panels.end { next.clone() } else { 0..0 };
            // SAFETY: the caller's promise, and the sums are those of this block and panel.
            unsafe {
                if has_floats {
                    factors = self.multiply_floats([&block, &next], &columns, factors, are_kept);
                }
                if let Some(rounded) = rounded {
                    self.multiply_rounded([&block, &next], &columns, rounded, has_floats);
                }
                self.write_outputs(block.clone(), columns);
            }
        }
        self.kept_panels = panels;
    }

    /// Multiplies by one panel, whose factors are made at `factors` unless they `are_kept` there. Returns the place of
    /// the next panel's.
    ///
    /// # Safety
    /// The inputs are those of `block`, and the worker has room for the factors.
    unsafe fn multiply_floats(
        &mut self,
        [block, next]: [&Range<usize>; 2],
        columns: &Range<usize>,
        factors: *mut f32,
        are_kept: bool,
    ) -> *mut f32 {
        let (plan, channels) = (self.plan, self.job.input.channels);
        let (weights, width) = (self.filters.panel(columns), columns.len());
        let factor_stride = spaced(plan.pass_inputs * width);
        for pass in pieces(0..channels, plan.pass_inputs) {
            let (start, column_stride) = (weights[pass.start * width..].as_ptr().cast_mut(), channels * width);
            let taps = Grid { start, row_stride: plan.tiles.columns.scheme.taps * column_stride, column_stride };
            self.upcoming.clear();
            if !are_kept {
                self.expect_taps(taps, pass.len() * width, pass.end == channels);
            }
            if pass.end == channels {
                self.expect_images([block, next], columns);
            }
            let products = Products {
                schemes: plan.tiles.schemes(),
                tiles: block.len(),
                depth: pass.len(),
                columns: width,
                inputs: self.inputs.shifted(0, pass.start),
                factors: (factors, factor_stride),
                scales: None,
                sums: self.sums,
                accumulates: pass.start > 0,
                upcoming: &self.upcoming,
            };
            // SAFETY: the caller's promise, and the pass lies in the panel.
            unsafe {
                if !are_kept {
                    (plan.transforms.filters)(taps, pass.len() * width, (factors, factor_stride));
                }
                products.run(self.isa);
            }
        }
        factors.wrapping_add(if plan.keeps_factors { plan.tiles.factors() * factor_stride } else { 0 })
    }

    /// # Safety
    /// The words are those of `block`.
    unsafe fn multiply_rounded(
        &mut self,
        [block, next]: [&Range<usize>; 2],
        columns: &Range<usize>,
        rounded: &RoundedFactors,
        accumulates: bool,
    ) {
        self.upcoming.clear();
        self.expect_images([block, next], columns);
        let ((factors, column_scales), depth) = (rounded.panel(columns), self.job.input.channels.div_ceil(2));
        let products = Products {
            schemes: rounded.schemes,
            tiles: block.len(),
            depth,
            columns: columns.len(),
            inputs: self.words,
            factors: (factors, depth * columns.len()),
            scales: Some([self.scales.as_ptr(), column_scales]),
            sums: self.sums,
            accumulates,
            upcoming: &self.upcoming,
        };
        // SAFETY: the caller's promise.
        unsafe { products.run(self.isa) };
    }

    /// Transforms and rounds the tiles of `block`, and returns whether all of them could be.
    ///
    /// # Safety
    /// The block fits the worker.
    unsafe fn round_inputs(&mut self, block: Range<usize>) -> bool {
        let (plan, input) = (self.plan, &self.job.input);
        self.unrounded.clear();
        for run in plan.tiles.runs(block.clone(), usize::MAX) {
            for tile in run.tile..run.tile + run.len {
                let patch = plan.tiles.patch(input, plan.tiles.first_of(&run, tile - run.tile), 1);
                let spectra = [self.inputs, self.words.shifted(tile, 0)];
                let scales = &mut self.scales[tile * TILE_SCALES..][..TILE_SCALES];
                // SAFETY: the patch says which of its pixels exist, and the block fits the worker.
                let is_rounded = unsafe {
                    !((plan.transforms.inputs)(&patch, self.inputs, ORDINARY) && spoils_tile(self.isa, &patch))
                        && dispatch!(self.isa, |s| round_tile(s, &patch, plan.tiles.points(), spectra, scales))
                };
                if !is_rounded {
                    scales.fill(0.0);
                    self.unrounded.push(tile);
                }
            }
        }
        self.scales[block.len() * TILE_SCALES..][..SPARE_TILES * TILE_SCALES].fill(0.0);
        self.unrounded.is_empty()
    }

    /// Transforms the tiles of `block`, but for those that were rounded.
    ///
    /// # Safety
    /// The block fits the worker.
    unsafe fn transform_inputs(&mut self, block: Range<usize>) {
        let (plan, input, inputs) = (self.plan, &self.job.input, self.inputs);
        let clear = |tiles: Range<usize>| {
            for channel in (0..input.channels).step_by(SLICE) {
                // SAFETY: the worker has room for the block and the spare tiles.
                unsafe { inputs.at(tiles.start, channel).write_bytes(0, tiles.len() * inputs.tile_stride) };
            }
        };
        for run in plan.tiles.runs(block.clone(), usize::MAX) {
            for tile in run.tile..run.tile + run.len {
                if plan.rounded.is_some() && self.unrounded.binary_search(&tile).is_err() {
                    clear(tile..tile + 1);
                    continue;
                }
                let patch = plan.tiles.patch(input, plan.tiles.first_of(&run, tile - run.tile), 1);
                // SAFETY: the patch says which of its pixels exist, and the block fits the worker.
                if unsafe {
                    (plan.transforms.inputs)(&patch, inputs.shifted(tile, 0), ORDINARY) && spoils_tile(self.isa, &patch)
                } {
                    self.spoiled.push(tile);
                }
            }
        }
        // Leftovers in the spare tiles could be subnormal, which is slow.
        let widths = [plan.cut.width_at(0), plan.cut.width_at(plan.cut.start(plan.cut.count() - 1))];
        let [first, last] = widths.map(|columns| block.len().next_multiple_of(height(self.isa, block.len(), columns)));
        clear(block.len()..first.max(last));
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
}
