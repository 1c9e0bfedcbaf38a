//! Cuts a sweep's output into parts for threads, those into patches that stay in the cache, and patches into runs.

use std::ops::Range;

use super::{MAX_INPUTS, RUN, Sweep};
use crate::conv::image::{Block, Blocks, Pixel, pieces, share};
use crate::conv::window::steps_inside;
use crate::matmul::cut::MIN_OWN_ROWS;
use crate::simd::MAX_LANES;

/// The runs that one vector of channels makes before the next has its turn, and the fewest rows that they lie in.
const PATCH_RUNS: usize = 32;
pub(super) const PATCH_ROWS: usize = 4;
pub(in crate::conv) const PATCH_PIXELS: usize = PATCH_RUNS * RUN;
/// A thread's share of outputs up to this stays in its cache, where taking some over would cost more than it evens out.
const MAX_UNSHARED_LEN: usize = 128 << 10;

/// One row of a patch of outputs, and where its windows lie.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub first: Pixel,
    /// Column 0 of the input under the first tap, which may be padding.
    pub source: *const f32,
    /// The bounds of the taps that fall on the input, in depth and in height.
    pub layers: [usize; 2],
    pub taps: [usize; 2],
    pub target: *mut f32,
}

impl Row {
    /// Reads and writes nothing.
    pub const NONE: Self = Self {
        first: [0; 4],
        source: std::ptr::null(),
        layers: [usize::MAX, 0],
        taps: [usize::MAX, 0],
        target: std::ptr::null_mut(),
    };
}

/// The columns of a run, in any row of a patch.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub first: usize,
    /// The distances from a row's source and target.
    pub source: usize,
    pub target: usize,
    /// Has a bit for each column that is read, from the first tap on.
    pub inputs: u32,
    /// Has a bit for each output that is written.
    pub outputs: u32,
}

/// Takes the rows, the runs and the width of a patch.
type Visit<'a> = &'a dyn Fn(&[Row], &[Run], usize);

impl Sweep {
    /// Calls `visit` with blocks and channels that together cover the output, on as many threads as pays.
    pub fn for_each_part(&self, visit: impl Fn(Block, Range<usize>) + Sync) {
        let (cpu, pixels, channels) = (self.cpu, self.output.pixels(), self.output.channels);
        // Threads divide the work as the products before and after do, so that each finds its input in its own cache.
        let lines = channels.div_ceil(MAX_LANES);
        let parts = if pixels < cpu.threads * MIN_OWN_ROWS && lines >= 2 * cpu.threads { cpu.threads } else { 1 };
        let is_shared = pixels * channels > MAX_UNSHARED_LEN * cpu.threads && cpu.threads > 1;
        let tasks = if is_shared { 2 * cpu.threads } else { cpu.threads };
        let blocks = Blocks::new(self.output.sizes, if parts > 1 { pixels } else { pixels.div_ceil(tasks) });
        cpu.for_each(parts * blocks.count(), |task| {
            let lines = share(lines, parts, task % parts);
            visit(blocks.get(task / parts), lines.start * MAX_LANES..channels.min(lines.end * MAX_LANES));
        });
    }

    /// Visits each patch of `block`. The last run of a row starts early if it would not have `sure` outputs.
    pub(super) fn for_each_patch(&self, block: &Block, staged: Option<(*mut f32, usize)>, sure: usize, visit: Visit) {
        let (input, output, [depth, height, width]) = (&self.input, &self.output, &self.window.0);
        let (mut rows, mut runs) = ([Row::NONE; 2 * PATCH_ROWS], [Run::default(); PATCH_RUNS]);
        let pixel_stride = staged.map_or(output.strides[3], |(_, stride)| stride);
        let is_narrow = 2 * PATCH_ROWS * block.sizes[3] <= PATCH_PIXELS;
        let patch_rows = block.sizes[2].clamp(1, if is_narrow { 2 * PATCH_ROWS } else { PATCH_ROWS });
        let along = |axis: usize, len: usize| pieces(block.first[axis]..block.first[axis] + block.sizes[axis], len);
        for plane in 0..block.sizes[0] * block.sizes[1] {
            let [sample, layer, ..] = block.place([plane / block.sizes[1], plane % block.sizes[1], 0, 0]);
            let (layers, z) = (depth.taps_inside(layer, input.sizes[1]), depth.position(layer, 0) as usize);
            for band in along(2, patch_rows) {
                for strip in along(3, PATCH_RUNS / patch_rows * RUN) {
                    for (index, row) in band.clone().enumerate() {
                        let (first, taps) =
                            ([sample, layer, row, strip.start], height.taps_inside(row, input.sizes[2]));
                        let in_stage =
                            |(start, _): (*mut f32, _)| start.wrapping_add(index * strip.len() * pixel_stride);
                        rows[index] = Row {
                            first,
                            source: input.at([sample, z, height.position(row, 0) as usize, 0]),
                            layers: [layers.start, layers.end],
                            taps: [taps.start, taps.end],
                            target: staged.map_or(output.at(first), in_stage),
                        };
                    }
                    for (run, columns) in runs.iter_mut().zip(pieces(strip.clone(), RUN)) {
                        let first = columns.start.min(output.sizes[3] - sure);
                        let x = width.position(first, 0);
                        *run = Run {
                            first,
                            source: (x as usize).wrapping_mul(input.strides[3]),
                            target: first.wrapping_sub(strip.start).wrapping_mul(pixel_stride),
                            inputs: bits(steps_inside(x, 1, MAX_INPUTS, input.sizes[3])),
                            outputs: bits(columns.start - first..columns.end - first),
                        };
                    }
                    visit(&rows[..band.len()], &runs[..strip.len().div_ceil(RUN)], strip.len());
                }
            }
        }
    }
}

/// The bits with these numbers, which are below 32.
#[inline(always)]
pub(super) fn bits(numbers: Range<usize>) -> u32 {
    ((1u64 << numbers.end) - 1) as u32 & u32::MAX << numbers.start
}
