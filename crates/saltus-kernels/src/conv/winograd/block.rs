//! One block of tiles on one thread: transform, multiply, transform back.

use std::ops::Range;
use std::ptr::null;

use super::outliers::{SUSPECT_ENERGY, convolve_tile, spoils_tile};
use super::products::{Products, SPARE_TILES};
use super::tiles::Run;
use super::transform::{Lines, to_factors, to_outputs, to_points, whole_to_points};
use super::{Plan, knob};
use crate::Isa;
use crate::conv::filters::GroupFilters;
use crate::conv::image::pieces;
use crate::conv::job::Job;
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::threads::with_scratch;

/// The elements between the two passes of a transform, which stay in the level 1 cache.
const HALFWAY_ELEMENTS: usize = 12 << 10;
/// The input channels that are transformed together.
const CHANNELS_TOGETHER: usize = 64;

/// A distance of at least `len` at which many lines do not compete for the same sets of a cache.
fn spaced(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

/// A thread's working memory for one job.
pub(super) struct Worker<'a> {
    isa: Isa,
    plan: &'a Plan,
    job: &'a Job<'a>,
    filters: GroupFilters<'a>,
    /// The transformed inputs: a line for each point, and an item for each tile.
    inputs: Lines,
    /// The products for one panel, as `[points][tiles][columns]`.
    products: *mut f32,
    /// The transformed filters, as `[panels][factors][input channels][columns]`.
    factors: *mut f32,
    /// The panels whose factors are kept.
    kept_panels: Range<usize>,
    halfway: *mut f32,
    /// The tiles of the block that must be computed directly.
    spoiled: Vec<usize>,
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
        let (points, block_tiles) = (plan.tiles.points(), plan.block_tiles.min(plan.tiles.count()));
        let widest = plan.cut.ranges().map(|columns| columns.len()).max().unwrap_or(0);
        let tile_inputs = job.input.channels.next_multiple_of(isa.lanes());
        let lens = [
            points * spaced(block_tiles * tile_inputs),
            points * spaced((block_tiles + SPARE_TILES) * widest),
            plan.tiles.factors() * spaced(plan.pass_inputs * widest) * if plan.keeps_factors { panels } else { 1 },
        ];
        with_scratch(HALFWAY_ELEMENTS + lens.iter().sum::<usize>(), |scratch: &mut [f32]| {
            let halfway = scratch.as_mut_ptr();
            let start = halfway.wrapping_add(HALFWAY_ELEMENTS);
            let inputs = Lines { start, line: lens[0] / points, item: tile_inputs };
            let (products, factors) = (start.wrapping_add(lens[0]), start.wrapping_add(lens[0] + lens[1]));
            let (kept_panels, spoiled) = (0..0, Vec::new());
            work(&mut Self { isa, plan, job, filters, inputs, products, factors, kept_panels, halfway, spoiled });
        });
    }

    /// Computes the outputs of `panels` for the tiles of `block`.
    ///
    /// # Safety
    /// No other task has these outputs, and neither range is longer than the worker was made for.
    pub unsafe fn run(&mut self, block: Range<usize>, panels: Range<usize>) {
        let (plan, isa) = (self.plan, self.isa);
        let (schemes, tap_count) = (plan.tiles.schemes(), self.job.window.taps());
        // SAFETY: the block fits the worker.
        dispatch!(isa, |s| unsafe { self.transform_inputs(s, block.clone()) });
        let are_kept = plan.keeps_factors && self.kept_panels == panels;
        let mut next_factors = self.factors;
        for panel in panels.clone() {
            let columns = plan.cut.start(panel)..plan.cut.start(panel + 1);
            let (weights, width) = (self.filters.panel(&columns), columns.len());
            let products =
                Lines { start: self.products, line: spaced((block.len() + SPARE_TILES) * width), item: width };
            let factors = Lines { start: next_factors, line: spaced(plan.pass_inputs * width), item: width };
            let taps = Lines { start: weights.as_ptr().cast_mut(), line: self.job.input.channels * width, item: width };
            for pass in pieces(0..self.job.input.channels, plan.pass_inputs) {
                let (taps, len) = (taps.shifted(pass.start * width), pass.len() * width);
                let upcoming = if are_kept {
                    (plan.tiles.factors(), factors.shifted(factors.line))
                } else if pass.end < self.job.input.channels {
                    (tap_count, taps.shifted(len))
                } else {
                    (tap_count, taps.shifted(len + (tap_count - 1) * taps.line))
                };
                let upcoming = if knob("PF", 1) == 1 { upcoming } else { (0, taps) };
                let (inputs, accumulates) = (self.inputs.shifted(pass.start), pass.start > 0);
                let (tiles, depth, sums) = (block.len(), pass.len(), products);
                // SAFETY: the pass lies in the panel, and the worker has room for its factors and its products.
                unsafe {
                    if !are_kept {
                        dispatch!(isa, |s| to_factors(s, schemes, taps, factors, len));
                    }
                    Products { schemes, tiles, depth, inputs, factors, sums, accumulates, upcoming }.run(isa);
                }
            }
            if plan.keeps_factors {
                next_factors = next_factors.wrapping_add(plan.tiles.factors() * factors.line);
            }
            // SAFETY: the caller's promise, and the products are those of this block and panel.
            dispatch!(isa, |s| unsafe { self.write_outputs(s, block.clone(), products, columns.clone()) });
        }
        self.kept_panels = panels;
    }

    /// # Safety
    /// The block fits the worker.
    #[inline(always)]
    unsafe fn transform_inputs<S: Simd>(&mut self, s: S, block: Range<usize>) {
        let (tiles, input) = (&self.plan.tiles, &self.job.input);
        let ([vertical, horizontal], [rows, columns]) = (tiles.schemes(), [&tiles.rows, &tiles.columns]);
        let (row_stride, column_stride) = (input.strides[2], input.strides[3]);
        let pixel = self.inputs.item.min(CHANNELS_TOGETHER);
        let longest = ((knob("HIN", 6) << 10) / (vertical.points() * pixel)).saturating_sub(horizontal.points())
            / horizontal.hop()
            + 1;
        self.spoiled.clear();
        for run in tiles.runs(block, longest) {
            let [sample, layer, row, column] = run.first;
            let ((y, rows_inside), (x, inside)) = (rows.inputs_from(row, 1), columns.inputs_from(column, run.len));
            let source = Lines {
                start: input.at([sample, layer, y as usize, x as usize]),
                line: rows.window.dilation * row_stride,
                item: columns.window.dilation * column_stride,
            };
            let reach = columns.reach(run.len);
            let halfway = Lines { start: self.halfway, line: reach * pixel, item: pixel };
            let mut energy = s.zero();
            for channels in pieces(0..input.channels, CHANNELS_TOGETHER) {
                let padded = channels.len().next_multiple_of(S::LANES);
                let source = (source.shifted(inside.start * source.item + channels.start), rows_inside.clone());
                let target = self.inputs.shifted(run.tile * self.inputs.item + channels.start);
                // SAFETY: only pixels inside the input are read, the run fits the halfway memory, and the block
                // fits the worker.
                unsafe {
                    let counts = [inside.len(), channels.len()];
                    energy += to_points(s, vertical, source, halfway.shifted(inside.start * pixel), counts);
                    for point in 0..vertical.points() {
                        let line = halfway.shifted(point * halfway.line).start;
                        for outside in [0..inside.start, inside.end..reach] {
                            (outside.start * pixel..outside.end * pixel).step_by(S::LANES).for_each(
                                #[inline(always)]
                                |at| s.zero().write(line.add(at)),
                            );
                        }
                        let source = Lines { start: line, line: pixel, item: horizontal.hop() * pixel };
                        let target = target.shifted(point * horizontal.points() * target.line);
                        whole_to_points(s, horizontal, source, target, [run.len, padded]);
                    }
                }
            }
            if !energy.lt(SUSPECT_ENERGY).all() {
                let spoiled = (0..run.len).filter(|&tile| spoils_tile(self.job, tiles, tiles.first_of(&run, tile)));
                self.spoiled.extend(spoiled.map(|tile| run.tile + tile));
            }
        }
    }

    /// # Safety
    /// `products` are those of `block` and the panel of `columns`, and no other task has their outputs.
    #[inline(always)]
    unsafe fn write_outputs<S: Simd>(&self, s: S, block: Range<usize>, products: Lines, columns: Range<usize>) {
        let (tiles, job, width) = (&self.plan.tiles, self.job, columns.len());
        let [vertical, horizontal] = tiles.schemes();
        let (bias, is_flat) = (job.bias[columns.start..].as_ptr(), vertical.pairs == 0);
        let channels = columns.start..columns.end.min(job.output.channels);
        let longest = ((knob("HOUT", 3) << 10) / (vertical.points() * horizontal.outputs * width)).max(1);
        for run in tiles.runs(block, longest) {
            let pixels = tiles.columns.outputs_from(run.first[3], run.len);
            let halfway = Lines { start: self.halfway, line: run.len * horizontal.outputs * width, item: width };
            // SAFETY: the caller's promise; the run fits the halfway memory, and only outputs that exist are written.
            unsafe {
                for point in 0..vertical.points() {
                    let source = products.shifted(point * horizontal.points() * products.line + run.tile * width);
                    let start = halfway.shifted(point * halfway.line).start;
                    let target = Lines { start, line: width, item: horizontal.outputs * width };
                    to_outputs(s, horizontal, (source, if is_flat { bias } else { null() }), target, [run.len, width]);
                }
                if !is_flat {
                    to_outputs(s, vertical, (halfway, bias), halfway, [pixels, width]);
                }
                if !self.spoiled.is_empty() {
                    self.repair(&run, halfway, &columns);
                }
                for row in 0..tiles.rows.outputs_from(run.first[2], 1) {
                    let mut first = run.first;
                    first[2] += row * tiles.rows.window.dilation;
                    let sums = halfway.shifted(row * halfway.line).start;
                    job.finish(s, sums, first, [pixels, tiles.columns.window.dilation], channels.clone());
                }
            }
        }
    }

    /// Replaces the sums of the spoiled tiles of `run` with direct ones.
    ///
    /// # Safety
    /// `sums` has a line for each output row of the run, and an item for each column.
    #[cold]
    unsafe fn repair(&self, run: &Run, sums: Lines, columns: &Range<usize>) {
        let tiles = &self.plan.tiles;
        let weights = (self.filters.panel(columns), &self.job.bias[columns.start..columns.end]);
        for tile in (0..run.len).filter(|tile| self.spoiled.binary_search(&(run.tile + tile)).is_ok()) {
            let sums = sums.shifted(tile * tiles.columns.scheme.outputs * sums.item);
            // SAFETY: the caller's promise.
            unsafe { convolve_tile(self.isa, self.job, tiles, tiles.first_of(run, tile), weights, sums) };
        }
    }
}
