//! The cache lines that a worker's products fetch for what it does next.

use std::ops::Range;

use super::Worker;
use crate::conv::image::Image;
use crate::conv::winograd::transform::{Grid, SLICE};

/// Larger images fit no level 2 cache, and repay being fetched ahead.
const MAX_CACHED_ELEMENTS: usize = 768 << 10;

impl Worker<'_> {
    /// Lists the weights that follow `len` elements of each of `taps`: the next panel's, after the last pass.
    pub(super) fn expect_taps(&mut self, taps: Grid, len: usize, is_last: bool) {
        let count = self.job.window.taps();
        let start = taps.at(0, if is_last { count - 1 } else { 0 }).wrapping_add(len);
        self.expect(start, [count, taps.column_stride], len);
    }

    /// Lists the outputs of `block` and the inputs of `next`, unless the images are small enough to be in the cache.
    pub(super) fn expect_images(&mut self, [block, next]: [&Range<usize>; 2], columns: &Range<usize>) {
        let elements = |image: &Image<f32>| image.pixels() * image.channels;
        if elements(&self.job.input) + elements(&self.job.output) > MAX_CACHED_ELEMENTS {
            self.expect_outputs(block.clone(), columns);
            self.expect_inputs(next.clone());
        }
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
